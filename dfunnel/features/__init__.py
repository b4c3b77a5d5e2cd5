"""What the methods see of an image: the feature sources, and the kernels that they share."""

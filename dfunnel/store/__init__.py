"""What dfunnel keeps: saved models, and a run's folder, lease, checkpoints and working arrays."""

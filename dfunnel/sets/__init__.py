"""Training sets: which rows `export` takes and how it frames them, what a sample holds, and the three formats."""

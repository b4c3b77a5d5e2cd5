"""The jobs. Each reads from top to bottom as its steps, and is the same from the command line and from Python."""

"""A file to a command. Each job is the four steps of `pipeline/job.py`, and returns data."""

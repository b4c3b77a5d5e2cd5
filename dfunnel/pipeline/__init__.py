"""The steps that the jobs share. `job.py` runs them: check, learn, apply, publish."""

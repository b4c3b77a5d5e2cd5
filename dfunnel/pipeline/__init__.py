"""What every job is made of: check, learn, apply, publish."""

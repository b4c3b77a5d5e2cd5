"""What dfunnel keeps: saved funnels and models, output folders, and a job's scratch space."""

"""Read where a job's threads are: their states in `/proc`, and Python's stacks in their memory."""

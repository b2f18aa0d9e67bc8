"""Ask Slurm about jobs, and submit them."""

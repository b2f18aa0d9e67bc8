"""All that profjob knows of Slurm."""

"""What users write for Slurm: job scripts, and the options of sbatch and srun."""

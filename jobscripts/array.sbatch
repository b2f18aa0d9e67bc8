#!/bin/bash
# One job for each problem size. --set labels each run.
#
#   sbatch array.sbatch
#   profjob compare --name array --by size
#SBATCH --job-name=array
#SBATCH --array=1-3
#SBATCH --cpus-per-task=1
#SBATCH --mem=500M
#SBATCH --time=00:10:00

profjob --set size="$SLURM_ARRAY_TASK_ID" -- python3 workload.py "$SLURM_ARRAY_TASK_ID"

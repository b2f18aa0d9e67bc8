#!/bin/bash
# Four tasks on two nodes, as for an MPI program. profjob comes after srun, so it runs on each node.
#
#   sbatch --partition=PARTITION multi-node.sbatch
#   profjob report last
#SBATCH --job-name=multi-node
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --mem=1G
#SBATCH --time=00:10:00

srun profjob -- python3 workload.py

#!/bin/bash
# One program on one core.
#
#   sbatch serial.sbatch
#   profjob show last
#SBATCH --job-name=serial
#SBATCH --cpus-per-task=1
#SBATCH --mem=500M
#SBATCH --time=00:10:00

profjob -- python3 workload.py

"""Divide a list among a step's tasks."""

import os


def own_part(entries):
    return entries[int(os.environ["SLURM_PROCID"]) :: int(os.environ["SLURM_NTASKS"])]

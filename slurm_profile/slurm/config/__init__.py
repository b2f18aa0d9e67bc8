"""How the cluster is set up: slurm.conf, its partitions and its nodes."""

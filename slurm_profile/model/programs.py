"""Programs whose name says nothing of the work that they do."""

INTERPRETERS = ("python", "bash", "sh", "Rscript", "julia", "perl", "env", "time", "uv")
MPI_LAUNCHERS = ("mpirun", "mpiexec", "mpiexec.hydra", "orterun", "prterun")
LAUNCHERS = ("srun", *MPI_LAUNCHERS)
MPI_DAEMONS = ("hydra", "hydra_pmi_proxy", "orted", "prted")

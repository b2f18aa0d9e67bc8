"""Programs whose name says nothing of the work that they do, or says that they do none."""

INTERPRETERS = ("python", "bash", "sh", "Rscript", "julia", "perl", "env", "time", "uv")
MPI_LAUNCHERS = ("mpirun", "mpiexec", "mpiexec.hydra", "orterun", "prterun")
LAUNCHERS = ("srun", *MPI_LAUNCHERS)
MPI_DAEMONS = ("hydra", "hydra_pmi_proxy", "orted", "prted")

SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish")
# These run the command that they are given, and wait for it.
STARTERS = (
    *LAUNCHERS,
    *MPI_DAEMONS,
    *("slurmstepd", "time", "timeout", "env", "nice", "nohup", "stdbuf", "taskset", "numactl"),
    *("xargs", "flock", "uv", "pixi", "apptainer", "singularity", "Apptainer", "Singularity"),
)
# These run a script, which is then the program.
SCRIPT_RUNNERS = ("python", "pypy", "Rscript", "R", "julia", "perl", "java", "node", "ruby", "lua")
COPIERS = (
    *("cp", "mv", "rsync", "scp", "sftp", "tar", "unzip", "dd", "sbcast", "curl", "wget", "lftp"),
    *("rclone", "aws", "s3cmd", "s5cmd", "gsutil", "azcopy", "globus", "globus-url-copy", "xrdcp"),
    *("iget", "iput", "ascp", "aria2c", "dcp", "dsync"),
)
SLEEPERS = ("sleep",)
# The options by which programs take their number of threads.
THREAD_OPTION = r"(?:-ntomp|-nt|-t|-T|-@|-j|--?(?:num[-_]|n)?(?:threads|workers))"
SCRIPT_ENDINGS = (".py", ".R", ".r", ".Rmd", ".pl", ".jl", ".jar", ".java", ".js", ".rb", ".lua")


def runs_scripts(program: str) -> bool:
    return program.rstrip("0123456789.") in SCRIPT_RUNNERS


def program_in(word: str) -> str:
    """The name in a command's first word. By a slip, that may be `KEY=value` or a whole line."""
    path = word.partition("=")[0].partition(" -")[0]
    return path.rpartition("/")[2].partition(" ")[0]


def script_in(arguments: list[str]) -> str:
    """The script or the module among the arguments of a program that runs scripts, or nothing."""
    has_plain_word = False
    for before, word in zip(["", *arguments], arguments, strict=False):
        if word in ("-c", "-e"):
            break
        word = word.removeprefix("--file=")
        if (before == "-m" and not has_plain_word) or (
            word.endswith(SCRIPT_ENDINGS) and "=" not in word
        ):
            return word.rpartition("/")[2]
        has_plain_word = has_plain_word or not (word.startswith("-") or before in ("-X", "-W"))
    return ""


def is_general(program: str) -> bool:
    """Whether it runs anything at all."""
    return runs_scripts(program) or program in (*SHELLS, *STARTERS, "profjob")

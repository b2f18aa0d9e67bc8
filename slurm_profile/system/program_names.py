"""Programs whose name says nothing of the work that they do, or says that they do none."""

INTERPRETERS = ("python", "bash", "sh", "Rscript", "julia", "perl", "env", "time", "uv")
MPI_LAUNCHERS = ("mpirun", "mpiexec", "mpiexec.hydra", "orterun", "prterun")
LAUNCHERS = ("srun", *MPI_LAUNCHERS)
MPI_DAEMONS = ("hydra", "hydra_pmi_proxy", "orted", "prted")
# These have Slurm's daemons run a program or write a file, outside the present job.
SLURM_SUBMITTERS = ("sbatch", "salloc", "sbcast", "scrontab", "strigger")
CONTAINER_RUNTIMES = (
    *("apptainer", "singularity", "podman", "podman-hpc", "docker"),
    *("enroot", "sarus", "shifter", "ch-run"),
)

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
# By language, the letters of its options that give code, that take a value, and that name a script.
_SHORT_OPTIONS = {
    "python": ("c", "XW", "m"),
    "sh": ("cs", "oO", ""),
    "perl": ("eE", "I", ""),
    "ruby": ("e", "Ir", ""),
    "node": ("ep", "r", ""),
    "julia": ("eE", "tpJL", ""),
    "R": ("e", "", "f"),
}
_INLINE_OPTIONS = ("--eval", "--print", "--command", "--args")
_JAVA_PATHS = ("-cp", "-classpath", "-p")


def runs_scripts(program: str) -> bool:
    return program.rstrip("0123456789.") in SCRIPT_RUNNERS


def program_in(word: str) -> str:
    """The name in a command's first word. By a slip, that may be `KEY=value` or a whole line."""
    path = word.partition("=")[0].partition(" -")[0]
    return path.rpartition("/")[2].partition(" ")[0]


def script_place(program: str, arguments: list[str]) -> int | None:
    """Where the script or module stands among an interpreter's arguments.

    None if it runs code from its command line or its input. All that follows may be a secret.
    """
    language = "sh" if program in SHELLS else program.rstrip("0123456789.")
    language = language.replace("pypy", "python")
    inline, valued, naming = _SHORT_OPTIONS.get(language, ("eE", "", ""))
    before = ""
    for index, word in enumerate(arguments):
        is_short = before[:1] == "-" and before[1:].isalpha() and language != "java"
        if word == "-" or word.partition("=")[0] in _INLINE_OPTIONS:
            return None
        if word.startswith("--file=") or before == "-jar" or (is_short and before[-1] in naming):
            return index
        if word.startswith("-"):
            letters = word[1:] if word[1:].isalpha() and language != "java" else ""
            if any(letter in inline for letter in letters):
                return None
        elif before in _JAVA_PATHS or (is_short and before[-1] in valued):
            word = ""  # It is that option's value.
        elif before.startswith("--") and "=" not in before and not word.endswith(SCRIPT_ENDINGS):
            word = ""  # It may be.
        else:
            return index
        before = word
    return None


def script_in(program: str, arguments: list[str]) -> str:
    """The name of that script or module, or nothing."""
    index = script_place(program, arguments)
    if index is None:
        return ""
    name = arguments[index].removeprefix("--file=").rpartition("/")[2]
    return name if is_plain_name(name) else ""


def is_plain_name(word: str) -> bool:
    """Whether it could be a file's name, and is no code, address or assignment."""
    return bool(word) and all(character.isalnum() or character in "._+-" for character in word)


def is_general(program: str) -> bool:
    """Whether it runs anything at all."""
    return runs_scripts(program) or program in (*SHELLS, *STARTERS, "profjob")

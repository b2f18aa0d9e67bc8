"""Programs whose name says nothing of the work that they do, or says that they do none."""

INTERPRETERS = ("python", "bash", "sh", "Rscript", "julia", "perl", "env", "time", "uv")
MPI_LAUNCHERS = ("mpirun", "mpiexec", "mpiexec.hydra", "orterun", "prterun")
LAUNCHERS = ("srun", *MPI_LAUNCHERS)
MPI_DAEMONS = ("hydra", "hydra_pmi_proxy", "orted", "prted")
# These have Slurm's daemons run a program or write a file, outside the present job.
SLURM_SUBMITTERS = ("sbatch", "salloc", "sbcast", "scrontab", "strigger")
CONTAINER_RUNTIMES = (
    "apptainer",
    "singularity",
    "podman",
    "podman-hpc",
    "docker",
    "enroot",
    "sarus",
    "shifter",
    "ch-run",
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
# How profjob's calls of py-spy begin. It tells them from a user's by this.
PY_SPY_ARGUMENTS = ["record", "--nonblocking", "--full-filenames", "--format=raw"]
# The options by which programs take their number of threads.
THREAD_OPTION = r"(?:-ntomp|-nt|-t|-T|-@|-j|--?(?:num[-_]|n)?(?:threads|workers))"
SCRIPT_ENDINGS = (".py", ".R", ".r", ".Rmd", ".pl", ".jl", ".jar", ".java", ".js", ".rb", ".lua")
# By language, the letters of its options that give code, that take a value, and that name a script.
_SHORT_OPTIONS = {
    "python": ("c", "XW", "m"),
    "sh": ("cs", "oO", ""),
    "perl": ("eE", "IMm", ""),
    "ruby": ("e", "Ir", ""),
    "node": ("ep", "r", ""),
    "julia": ("eE", "tpJL", ""),
    "R": ("e", "", "f"),
}
_INLINE_OPTIONS = ("--eval", "--print", "--command", "--args")
_LONG_SWITCHES = ("--", "--login", "--norc", "--noprofile", "--posix", "--vanilla", "--project")
_JAVA_VALUED = (
    "-cp",
    "-classpath",
    "--class-path",
    "-p",
    "--module-path",
    "--add-modules",
    "--add-opens",
    "--add-exports",
)


def runs_scripts(program: str) -> bool:
    return program.rstrip("0123456789.") in SCRIPT_RUNNERS


def program_in(word: str) -> str:
    """The name in a command's first word. By a slip, that may be `KEY=value` or a whole line."""
    first, *rest = word.partition("=")[0].split(" ")
    path = first
    if "/" in first:  # The names of its folders may have spaces.
        for part in rest:
            if part.startswith(("-", "/", ".", "~")) or ":" in part:
                break
            path += f" {part}"
    return path.rpartition("/")[2].partition(" ")[0]


def script_in(program: str, arguments: list[str]) -> str:
    """The name of the script or module among an interpreter's arguments, or nothing."""
    return find_script(program, arguments)[0]


def find_script(program: str, arguments: list[str]) -> tuple[str, list[str]]:
    """The name of that script or module, and its own arguments.

    The name is empty where that is not certain, and if the interpreter runs code from its command
    line or its input. Any other word may be a secret.
    """
    language = "sh" if program in SHELLS else program.rstrip("0123456789.")
    language = language.replace("pypy", "python")
    inline, valued, naming = _SHORT_OPTIONS.get(language, ("eE", "", ""))
    is_certain = True
    words = iter(arguments)
    for word in words:
        path = None
        if word == "-" or word.partition("=")[0] in _INLINE_OPTIONS:
            break
        if word.startswith("--file="):
            path = word.removeprefix("--file=")
        elif word == "-jar":
            path = next(words, "")
        elif language == "java" and word in _JAVA_VALUED:
            next(words, "")
        elif word.startswith("--"):
            # The next word is either this option's value, or the script.
            is_certain = is_certain and ("=" in word or word in _LONG_SWITCHES)
        elif not word.startswith("-"):
            if is_certain or word.endswith((*SCRIPT_ENDINGS, ".sh")):
                path = word
        elif language != "java":
            letter, value = _option_with_value(word, inline + valued + naming)
            if letter and letter in inline:
                break
            if letter and letter in naming:
                path = value or next(words, "")
            elif letter and not value:
                next(words, "")
        if path is not None:
            name = path.rpartition("/")[2]
            return name if is_plain_name(name) else "", list(words)
    return "", []


def _option_with_value(word: str, letters: str) -> tuple[str, str]:
    """The first of these letters in a group of options such as `-umpkg`, and what follows it."""
    for index, letter in enumerate(word):
        if letter in letters:
            return letter, word[index + 1 :]
    return "", ""


def is_plain_name(word: str) -> bool:
    """Whether it could be a file's name, and is no code, address or assignment."""
    return bool(word) and all(character.isalnum() or character in "._+-" for character in word)


def is_general(program: str) -> bool:
    """Whether it runs anything at all."""
    return runs_scripts(program) or program in (*SHELLS, *STARTERS, "profjob")

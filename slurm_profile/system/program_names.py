"""Programs whose name says nothing of the work that they do, or says that they do none."""

from collections.abc import Iterator

INTERPRETERS = ("python", "bash", "sh", "Rscript", "julia", "perl", "env", "time", "uv")
MPI_LAUNCHERS = ("mpirun", "mpiexec", "mpiexec.hydra", "orterun", "prterun")
LAUNCHERS = ("srun", *MPI_LAUNCHERS)
MPI_DAEMONS = ("hydra", "hydra_pmi_proxy", "orted", "prted")
MPI_LIBRARIES = (b"/libmpi.", b"/libmpi_", b"/libmpich")
# The variables in which Open MPI's and MPICH's launchers give a rank, and the number of ranks.
MPI_RANK_VARIABLES = (("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"), ("PMI_RANK", "PMI_SIZE"))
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
    "slurmstepd",
    "time",
    "timeout",
    "env",
    "nice",
    "nohup",
    "stdbuf",
    "taskset",
    "numactl",
    "xargs",
    "flock",
    "uv",
    "pixi",
    "apptainer",
    "singularity",
    "Apptainer",
    "Singularity",
)
# These run a script, which is then the program.
SCRIPT_RUNNERS = ("python", "pypy", "Rscript", "R", "julia", "perl", "java", "node", "ruby", "lua")
COPIERS = (
    "cp",
    "mv",
    "rsync",
    "scp",
    "sftp",
    "tar",
    "unzip",
    "dd",
    "sbcast",
    "curl",
    "wget",
    "lftp",
    "rclone",
    "aws",
    "s3cmd",
    "s5cmd",
    "gsutil",
    "azcopy",
    "globus",
    "globus-url-copy",
    "xrdcp",
    "iget",
    "iput",
    "ascp",
    "aria2c",
    "dcp",
    "dsync",
)
SLEEPERS = ("sleep",)
# The shell's own commands, and the small tools with which a job script sets up and tidies up.
_HOUSEKEEPERS = """. : [ } alias break case cd continue declare done echo esac exit export false fi
for function local popd printf pushd pwd read readonly return set shift shopt source test trap true
type typeset ulimit umask unset wait basename cat chmod cp cut date df dirname du find free git grep
gunzip gzip head hostname id kill ln ls lscpu mkdir mktemp mv nproc printenv rm rmdir rsync scp sed
sleep stat sync tail tar tee touch tr uname unzip uptime wc which whoami module ml nvidia-smi
awk bc expr readlink realpath seq rocm-smi
sacct sbatch sbcast scancel scontrol seff sinfo squeue sstat"""
_PACKAGE_MANAGERS = ("conda", "mamba", "micromamba", "pip", "pip3", "spack")
_LIGHT_SUBCOMMANDS = ("activate", "deactivate", "freeze", "info", "list", "load", "shell", "show")
# What `profjob stacks` runs on each node.
STACKS_MODULE = "slurm_profile.record.profile.stacks_step"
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
_USUAL_SHORT_OPTIONS = ("eE", "", "")
_INLINE_OPTIONS = ("--eval", "--print", "--command", "--args")
_LONG_SWITCHES = ("--", "--login", "--norc", "--noprofile", "--posix", "--vanilla", "--project")
JAVA_VALUED = (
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
    """The program's name in a command's first word, even if that is `KEY=value` or a whole line."""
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
    """The name of the script or module that an interpreter runs, and the script's own arguments.

    The name is empty if it is not certain, or if the interpreter runs code from its command line or
    its input. Nothing is guessed, since any other word may be a secret.
    """
    path, rest = script_path(program, arguments)
    name = path.rpartition("/")[2]
    return name if is_plain_name(name) else "", rest


def script_path(
    program: str, arguments: list[str], may_guess: bool = False
) -> tuple[str, list[str]]:
    """The word that names an interpreter's script, or nothing, and the script's own arguments.

    A word after an unknown long option may be that option's value. It is passed over unless it has
    a script's ending, or `may_guess` is true.
    """
    language = "sh" if program in SHELLS else program.rstrip("0123456789.")
    language = language.replace("pypy", "python")
    is_certain = True
    words = iter(arguments)
    for word in words:
        path = None
        if _gives_code(word, language):
            break
        if word.startswith("--file="):
            path = word.removeprefix("--file=")
        elif word == "-jar":
            path = next(words, "")
        elif language == "java" and word in JAVA_VALUED:
            next(words, "")
        elif word.startswith("--"):
            # The next word is either this option's value, or the script.
            is_certain = is_certain and ("=" in word or word in _LONG_SWITCHES)
        elif not word.startswith("-"):
            is_script = is_certain or may_guess or word.endswith((*SCRIPT_ENDINGS, ".sh"))
            path = word if is_script else None
        elif language != "java":
            path = _script_of_short_options(word, words, language)
        if path is not None:
            return path, list(words)
    return "", []


def is_shell_code(command: list[str], index: int, shells: tuple[str, ...]) -> bool:
    """Whether the word at `index` is the code after the `-c` of one of these shells."""
    start = index  # Go back over the options before it, and the values of any `-o`.
    while start > 0 and command[start - 1].rpartition("/")[2] not in shells:
        before = command[start - 2] if start > 1 else ""
        is_value = _is_option_group(before) and before.endswith("o")
        if not (command[start - 1].startswith("-") or is_value):
            break
        start -= 1
    is_shell = start > 0 and command[start - 1].rpartition("/")[2] in shells
    return is_shell and any(_is_option_group(word) and "c" in word for word in command[start:index])


def _is_option_group(word: str) -> bool:
    """Whether a word is one or more small letters after a dash, such as `-ec`."""
    return word.startswith("-") and word[1:].isalpha() and word.islower()


def _gives_code(word: str, language: str) -> bool:
    """Whether this argument makes an interpreter run code from its command line or its input."""
    if word == "-" or word.partition("=")[0] in _INLINE_OPTIONS:
        return True
    is_short = word.startswith("-") and not word.startswith("--") and word != "-jar"
    if language == "java" or not is_short:
        return False
    inline, valued, naming = _SHORT_OPTIONS.get(language, _USUAL_SHORT_OPTIONS)
    letter, _ = _option_with_value(word, inline + valued + naming)
    return bool(letter) and letter in inline


def _script_of_short_options(word: str, following: Iterator[str], language: str) -> str | None:
    """The script that a group of short options names, if any.

    If an option's value is the next word, that word is taken from `following`.
    """
    _, valued, naming = _SHORT_OPTIONS.get(language, _USUAL_SHORT_OPTIONS)
    letter, value = _option_with_value(word, valued + naming)
    if not letter:
        return None
    value = value or next(following, "")
    return value if letter in naming else None


def _option_with_value(word: str, letters: str) -> tuple[str, str]:
    """The first of these letters in a group of options such as `-umpkg`, and what follows it."""
    for index, letter in enumerate(word):
        if letter in letters:
            return letter, word[index + 1 :]
    return "", ""


def is_plain_name(word: str) -> bool:
    """Whether it could be a file's name, and is no code, address or assignment."""
    return bool(word) and all(character.isalnum() or character in "._+-" for character in word)


def is_housekeeping(words: list[str]) -> bool:
    """Whether a command of a job script needs next to no memory or cores."""
    if not words or words == ["env"] or words[1:] in (["--version"], ["-version"], ["-V"]):
        return True
    program = words[0].rpartition("/")[2]
    if program == "exec":
        return is_housekeeping(words[1:])
    if program == "find" and "-exec" in words:
        return is_housekeeping(words[words.index("-exec") + 1 :])
    if program in _PACKAGE_MANAGERS:
        return len(words) == 1 or words[1].partition(".")[0] in _LIGHT_SUBCOMMANDS
    # What `eval "$(conda shell.bash hook)"` runs only sets variables.
    return program in _HOUSEKEEPERS.split() or (program == "eval" and "$(" in words[-1])


def is_general(program: str) -> bool:
    """Whether a program is an interpreter, shell or starter, which may run anything at all."""
    return runs_scripts(program) or program in (*SHELLS, *STARTERS, "profjob")

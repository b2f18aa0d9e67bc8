"""What a command line sets for its own program: Java's heap, a buffer, a number of threads.

Only numbers leave this module, since any other argument may be a secret.
"""

import os
from collections.abc import Callable, Iterator, Mapping

from slurm_profile.model.recording import BUFFER_BYTES, HEAP_BYTES, THREADS
from slurm_profile.system.program_names import JAVA_VALUED, MPI_LAUNCHERS

# These may set much and yet use almost no CPU time, so their command lines are read at once.
READ_AT_ONCE = ("java", "sort", "samtools", "xargs", "make", *MPI_LAUNCHERS)

# The options that give a number of threads or workers in any program, without `-` and `_`.
_COUNT_OPTIONS = {
    "threads",
    "nthreads",
    "numthreads",
    "runthreadn",
    "workers",
    "nworkers",
    "numworkers",
    "njobs",
    "nprocpernode",
    "ntomp",
}
# The options that give it in these programs. In others, `-t` may be a time or a temperature.
_OWN_COUNT_OPTIONS = {
    **dict.fromkeys(MPI_LAUNCHERS, ("-np", "--np", "-n", "--n")),
    **dict.fromkeys(("bwa", "bwa-mem2", "minimap2", "sambamba"), ("-t",)),
    **dict.fromkeys(("gmx", "gmx_d", "gmx_mpi", "gmx_mpi_d"), ("-nt",)),
    **dict.fromkeys(("samtools", "bgzip"), ("-@",)),
    **dict.fromkeys(("xz", "zstd"), ("-T",)),
    "make": ("-j", "--jobs"),
    "pigz": ("-p", "--processes"),
    "sort": ("--parallel",),
    "xargs": ("-P", "--max-procs"),
}
_DOUBTFUL_COUNT_OPTIONS = ("-t", "-T", "-j", "-nt", "-@")
_MOST_THREADS = 1 << 16
_MOST_WORDS = 2000
_UNIT_BYTES = {"b": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}


def own_settings(words: list[str], environment: Callable[[], Mapping[str, str]]) -> dict[str, int]:
    """The settings in a command line. `environment` is called only for Java."""
    program = os.path.basename(words[0]).removesuffix(".openmpi").removesuffix(".mpich")
    arguments = words[1:_MOST_WORDS]
    found = {THREADS: _threads(program, arguments)}
    if program == "java":
        found[HEAP_BYTES] = _heap_bytes(arguments, environment())
    elif program == "sort":
        sizes = _values(arguments, ("-S", "--buffer-size"))
        found[BUFFER_BYTES] = max((_size_bytes(size, "k") for size in sizes), default=0)
    elif program == "samtools" and arguments[:1] == ["sort"]:
        sizes = _values(arguments, ("-m",))
        found[BUFFER_BYTES] = _size_bytes(sizes[-1], "b") * max(found[THREADS], 1) if sizes else 0
    return {key: amount for key, amount in found.items() if amount}


def doubtful_threads(words: list[str]) -> int:
    """The number after an option such as `-t`, or 0. It counts once so many threads are seen."""
    return _last_count(_values(words[1:_MOST_WORDS], _DOUBTFUL_COUNT_OPTIONS))


def _threads(program: str, arguments: list[str]) -> int:
    own = _values(arguments, _OWN_COUNT_OPTIONS.get(program, ()))
    # These run a command, whose own options follow theirs.
    if program in (*MPI_LAUNCHERS, "xargs"):
        return _last_count(own[:1])
    names = {word.partition("=")[0] for word in arguments if word.startswith("-")}
    usual = [n for n in names if n.replace("-", "").replace("_", "").lower() in _COUNT_OPTIONS]
    return max([_last_count(own), *(_last_count(_values(arguments, (name,))) for name in usual)])


def _values(arguments: list[str], options: tuple[str, ...]) -> list[str]:
    """The values of these options, written as `-t 4`, `-t4`, `--threads 4` or `--threads=4`."""
    values = []
    for index, word in enumerate(arguments):
        name, has_value, value = word.partition("=")
        if name in options and has_value:
            values.append(value)
        elif name in options:
            values += arguments[index + 1 : index + 2]
        elif word[:2] in options and word[2:3].isdecimal():
            values.append(word[2:])
    return values


def _last_count(values: list[str]) -> int:
    count = _number(values[-1]) if values else 0
    return count if count <= _MOST_THREADS else 0


def _number(text: str) -> int:
    return int(text) if text.isascii() and text.isdecimal() and len(text) <= 15 else 0


def _size_bytes(text: str, default_unit: str) -> int:
    """A size such as `3g`. 0 if it is none, or is a share of the machine's memory."""
    unit = text[-1:].lower()
    if unit in _UNIT_BYTES:
        return _number(text[:-1]) * _UNIT_BYTES[unit]
    return _number(text) * _UNIT_BYTES[default_unit]


def _heap_bytes(arguments: list[str], environment: Mapping[str, str]) -> int:
    """Java reads its options in this order, and the last size counts."""

    def variable(name: str) -> list[str]:
        return [word.strip("'\"") for word in environment.get(name, "").split()]

    options = [
        *variable("JAVA_TOOL_OPTIONS"),
        *variable("JDK_JAVA_OPTIONS"),
        *_java_options(arguments),
        *variable("_JAVA_OPTIONS"),
    ]
    size_bytes = 0
    for option in options:
        if option.startswith(("-Xmx", "-XX:MaxHeapSize=")):
            size = option.removeprefix("-Xmx").removeprefix("-XX:MaxHeapSize=")
            size_bytes = _size_bytes(size, "b")
        elif option.startswith(("@", "-XX:VMOptionsFile=")):  # That file may set another size.
            size_bytes = 0
    return size_bytes


def _java_options(arguments: list[str]) -> Iterator[str]:
    """The options of Java itself. What follows the class or the jar is the program's."""
    words = iter(arguments)
    for word in words:
        if word in JAVA_VALUED:
            next(words, "")
        elif word.startswith(("-", "@")) and not word.startswith("--module="):
            yield word
        else:
            return

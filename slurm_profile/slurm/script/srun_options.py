"""Read a command line of srun, in Slurm 22.05 to 26.05: its options, and where its programs are."""

import os

# The letters of the short options that need a value, that may have one, and that have none.
_SHORT_VALUED = "ABCDFGJLMNSTWbcdeimnopqrtwx"
_SHORT_OPTIONAL = "IKk"
_SHORT_PLAIN = "EHOQXZlsuv"
_LONG_NAMES = {"D": "chdir", "J": "job-name", "W": "wait"}
_VALUED = """accel-bind account acctg-freq bb bbf begin chdir cluster cluster-constraint clusters
comment constraint context core-spec cores-per-socket cpu-bind cpu-freq cpu_bind cpus-per-gpu
cpus-per-task deadline delay-boot dependency distribution epilog error exclude export extra
extra-node-info gid gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres
gres-flags het-group hint ignore-signals input job-name jobid licenses mail-type mail-user
mcs-label mem mem-bind mem-per-cpu mem-per-gpu mem-update mincpus mpi msg-timeout network nodefile
nodelist nodes ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket
ntasks-per-tres open-mode output pack-group partition power prefer priority profile prolog qos
relative reservation resources segment signal slurmd-debug sockets-per-node switches task-epilog
task-prolog tasks-per-node thread-spec threads threads-per-core time time-min tmp treewidth
tres-bind tres-per-task uid wait wckey"""
# Any value of these must follow a `=`.
_PLAIN = """async consolidate-segments contiguous disable-status exact exclusive external-launcher
hold immediate kill-on-bad-exit label nice no-allocate no-kill oom-kill-step overcommit overlap
oversubscribe parsable preserve-env propagate pty quiet quit-on-interrupt reboot resv-ports
spread-job spread-segments stepmgr unbuffered use-min-nodes verbose wait-for-children whole x11"""
# With these options the program's word is no program, or is copied to the nodes, or runs where
# profjob is not installed.
_UNSUITED = "bcast container container-id container-image container-name multi-prog uenv"


class Part:
    """The options and the program of one part of a job. Only a heterogeneous job has several.

    `start` and `program` are places among srun's arguments. A part without a program runs that of
    a later one. `options` has each option under its whole long name, where we know that.
    """

    def __init__(self, start: int) -> None:
        self.start = start
        self.program: int | None = None
        self.options: dict[str, str] = {}


def read_parts(words: list[str]) -> list[Part]:
    """The parts of these arguments of srun. Empty if it is not certain where the programs are."""
    parts = [Part(0)]
    index = 0
    while index < len(words):
        word = words[index]
        if word == ":":
            index += 1
            parts.append(Part(index))
        elif word == "--" or not word.startswith("-"):
            if word == "--":
                index += 1
            if index < len(words):
                parts[-1].program = index
            index += [*words[index:], ":"].index(":")
        else:
            option = _read_option(words, index)
            if option is None:
                return []
            name, value, length = option
            if name in _UNSUITED.split():
                return []
            parts[-1].options[name] = value
            index += length
    return parts


def wait_option(words: list[str]) -> int | None:
    """The seconds of `--wait` in these arguments of srun, which may have a site's own options."""
    wait_s = None
    for index, word in enumerate(words):
        if os.path.basename(word) == "profjob":
            break
        if not word.startswith("-"):
            continue
        option = _read_option(words, index)
        if option and option[0] == "wait" and option[1].isdecimal():
            wait_s = int(option[1])
    return wait_s


def _read_option(words: list[str], index: int) -> tuple[str, str, int] | None:
    """The option's name, its value and how many words it takes up. None if that is not certain."""
    word = words[index]
    following = words[index + 1] if index + 1 < len(words) else ""
    if word.startswith("--"):
        return _read_long(word, following)
    return _read_short(word, following)


def _read_long(word: str, following: str) -> tuple[str, str, int] | None:
    name, equals, value = word[2:].partition("=")
    known = [*_VALUED.split(), *_PLAIN.split(), *_UNSUITED.split()]
    if name not in known:
        wholes = [whole for whole in known if whole.startswith(name)]  # A name may be cut short.
        if len(wholes) == 1:
            name = wholes[0]
        elif wholes or not equals:  # A site's plugin may add options, whose kind we can't know.
            return None
    if name in _VALUED.split() and not equals:
        return name, following, 2
    return name, value, 1


def _read_short(word: str, following: str) -> tuple[str, str, int] | None:
    if word == "-":
        return None
    rest = word[1:].lstrip(_SHORT_PLAIN)
    if not rest or rest[0] in _SHORT_OPTIONAL:
        return word, "", 1
    if rest[0] not in _SHORT_VALUED:
        return None
    name = _LONG_NAMES.get(rest[0], rest[0])
    if rest[1:]:
        return name, rest[1:], 1
    return name, following, 2

"""Where the program stands on a command line of srun, in Slurm 22.05 to 26.05."""

_SHORT_VALUED, _SHORT_OPTIONAL, _SHORT_PLAIN = "ABCDFGJLMNSTWbcdeimnopqrtwx", "IKk", "EHOQXZlsuv"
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
# With these the word is no program, is copied to the nodes, or runs where we are not installed.
_UNSUITED = "bcast container container-id container-image container-name multi-prog uenv"


def program_places(words: list[str]) -> list[int]:
    """Where each part's program stands among srun's arguments. Empty if that is not certain."""
    places, index = [], 0
    while index < len(words):
        word = words[index]
        if word == ":":  # The next part of a heterogeneous job.
            index += 1
        elif word == "--" or not word.startswith("-"):
            index += word == "--"
            places += [index] * (index < len(words))
            index += [*words[index:], ":"].index(":")
        elif length := _long_length(word) if word.startswith("--") else _short_length(word):
            index += length
        else:
            return []
    return places


def _long_length(word: str) -> int:
    """How many words the option takes up, or 0. A name may be cut short."""
    name, equals, _ = word[2:].partition("=")
    lengths = dict.fromkeys(_VALUED.split(), 1 if equals else 2) | dict.fromkeys(_PLAIN.split(), 1)
    lengths |= dict.fromkeys(_UNSUITED.split(), 0)
    if name in lengths:
        return lengths[name]
    found = {length for whole, length in lengths.items() if whole.startswith(name)}
    # A site's plugin may add options, whose kind we can't know.
    return found.pop() if len(found) == 1 else int(bool(equals) and not found)


def _short_length(word: str) -> int:
    rest = word[1:].lstrip(_SHORT_PLAIN)
    if not rest or rest[0] in _SHORT_OPTIONAL:
        return int(word != "-")
    return (1 if rest[1:] else 2) if rest[0] in _SHORT_VALUED else 0

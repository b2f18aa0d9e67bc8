"""The wrapper's options. Parsed by hand: every task of every job would pay for argparse."""

from slurm_profile.errors import ProfjobError
from slurm_profile.text.words import parse_float, printable, storable

# Faster than this, sampling would be noticed.
MIN_INTERVAL_S = 0.01
MAX_INTERVAL_S = 86400
MAX_WORK = 1e18
FLAGS = ("--name", "--interval", "--work", "--unit", "--rate", "--set", "--mail")
SWITCHES = ("--quiet", "--profile", "--no-profile", "--counters")
# The following options are internal. This one marks a wrapper that profjob has put after srun. Its
# value is the id of the wrapper around srun, or 0.
INSERTED = "--inserted"
# Passed by the `srun` that a wrapper has put on PATH. Its value names that wrapper's process.
CAUGHT_BY = "--caught-by"
# Passed after srun: the seconds of its `--wait`, and a variable for the recorder but not the task.
SRUN_WAIT = "--srun-wait"
OWN = "--own"
# Marks a probe, which is to be stopped with SIGTERM.
PROBE = "--as-probe"
# Marks a trial. Its value is the file that says where the trial may write.
CONFINED = "--confined"


class Options:
    def __init__(self, words: list[str]) -> None:
        """`words` is what comes before `--`."""
        self.name: str | None = None
        self.interval_s: float | None = None
        self.work: float | None = None
        self.unit: str | None = None
        self.rate: str | None = None
        self.parameters: dict[str, str] = {}
        self.mail: list[str] = []
        self.quiet = self.is_probe = False
        self.profile: bool | None = None
        self.counters = False
        self.inserted_by: int | None = None
        self.caught_by: str | None = None
        self.srun_wait_s: int | None = None
        self.own_variables: dict[str, str] = {}
        self.confined: str | None = None
        rest = iter(words)
        for word in rest:
            flag, equals, value = word.partition("=")
            if self._take_switch(word) or self._take_internal(flag, value):
                continue
            if flag in FLAGS:
                self._take(flag, value if equals else next(rest, ""))
            elif word.startswith("-"):
                raise ProfjobError(
                    f"unknown option {printable(word)}\n"
                    f"The wrapper takes {', '.join(FLAGS + SWITCHES)}."
                )
            else:
                raise ProfjobError(
                    f"unexpected `{printable(word)}`\n"
                    "Put `--` before the command: profjob [OPTIONS] -- COMMAND"
                )

    @property
    def is_inserted_task(self) -> bool:
        """Whether profjob itself has put this wrapper before one of srun's tasks."""
        return self.inserted_by is not None and self.caught_by is None

    def wants_profile(self, by_default: bool) -> bool:
        return by_default if self.profile is None else self.profile

    def _take_switch(self, word: str) -> bool:
        if word in ("--quiet", "-q"):
            self.quiet = True
        elif word == PROBE:
            self.is_probe = True
        elif word == "--counters":
            self.counters = True
        elif word in ("--profile", "--no-profile"):
            self.profile = word == "--profile"
        else:
            return False
        return True

    def _take_internal(self, flag: str, value: str) -> bool:
        if flag == INSERTED and value.isdecimal():
            self.inserted_by = int(value)
        elif flag == CAUGHT_BY:
            self.caught_by = value
        elif flag == SRUN_WAIT and value.isdecimal():
            self.srun_wait_s = int(value)
        elif flag == OWN:
            name, _, text = value.partition("=")
            self.own_variables[name] = text
        elif flag == CONFINED and value:
            self.confined = value
        else:
            return False
        return True

    def _take(self, flag: str, value: str) -> None:
        if not value:
            raise ProfjobError(f"{flag} needs a value")
        if flag == "--name":
            self.name = storable(value)
        elif flag == "--work":
            self.work = _amount(value)
        elif flag == "--unit":
            self.unit = storable(value)
        elif flag == "--rate":
            self.rate = _pattern(value)
        elif flag == "--mail":
            from slurm_profile.mail.addresses import checked_addresses

            self.mail += checked_addresses(value)
        elif flag == "--set":
            key, equals, text = storable(value).partition("=")
            if not (key and equals):
                raise ProfjobError(f"--set needs KEY=VALUE, not `{printable(value)}`")
            self.parameters[key] = text
        else:
            self.interval_s = _seconds(value)


def _amount(text: str) -> float:
    if 0 < (amount := parse_float(text)) < MAX_WORK:
        return amount
    raise ProfjobError(
        f"--work needs a number above 0, such as 5000 or 2.5e9, not `{printable(text)}`\n"
        "Give its unit with --unit. Past 1e18, choose a larger unit."
    )


def _pattern(text: str) -> str:
    import re

    try:
        re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        raise ProfjobError(
            f"--rate needs a regular expression: {printable(str(error))} in `{printable(text)}`\n"
            "The words before the number are enough, as in --rate 'Iterations per second:'"
        ) from None
    return text


def _seconds(text: str) -> float:
    if MIN_INTERVAL_S <= (seconds := parse_float(text)) <= MAX_INTERVAL_S:
        return seconds
    raise ProfjobError(
        f"--interval needs seconds from {MIN_INTERVAL_S} to {MAX_INTERVAL_S}, "
        f"not `{printable(text)}`"
    )

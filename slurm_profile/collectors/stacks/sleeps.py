"""Learn the lines at which a thread does nothing but sleep."""

from slurm_profile.collectors.stacks.waits import ThreadState
from slurm_profile.model.job_profile import Frame
from slurm_profile.model.wall import SLEEP

_MOST_FRAMES = 200
# A thread that waits in these waits for an event, and takes no data in.
_WAITING_FILES = ("/selectors.py", "/threading.py")
# A thread that sleeps this many times as often as it runs at a line does no work there.
_SLEEP_FACTOR = 2


class Sleeps:
    """One sample proves little: the thread may fall asleep just after its stack was read."""

    def __init__(self) -> None:
        self._evidence: dict[Frame, int] = {}

    def only_sleeps(self, innermost: Frame) -> bool:
        return self._evidence.get(innermost, 0) >= _SLEEP_FACTOR

    def add(self, innermost: Frame, state: ThreadState) -> None:
        is_known = innermost in self._evidence
        if state.letter == "R":
            if is_known:
                self._evidence[innermost] -= _SLEEP_FACTOR
            return
        is_asleep = state.kind == SLEEP or innermost.file.endswith(_WAITING_FILES)
        if is_asleep and (is_known or len(self._evidence) < _MOST_FRAMES):
            self._evidence[innermost] = self._evidence.get(innermost, 0) + 1

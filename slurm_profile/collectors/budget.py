"""CPU time that may be spent on dear counters."""

import time


class Budget:
    """It starts full, saves up to `most_s`, and goes into debt for a reading that costs more."""

    def __init__(self, most_s: float) -> None:
        self.left_s = self._most_s = most_s
        self._began_s = 0.0

    def earn(self, seconds: float) -> None:
        self.left_s = min(self.left_s + seconds, self._most_s)

    def __enter__(self) -> None:
        self._began_s = time.thread_time()

    def __exit__(self, *_: object) -> None:
        self.left_s -= time.thread_time() - self._began_s

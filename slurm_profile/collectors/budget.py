"""A limit on the CPU time that goes on counters which are slow to read."""

import time


class Budget:
    """The CPU time that is left for readings: at most `most_s`, and below 0 after a long one."""

    def __init__(self, most_s: float) -> None:
        self.left_s = self._most_s = most_s
        self._began_s = 0.0

    def add(self, seconds: float) -> None:
        self.left_s = min(self.left_s + seconds, self._most_s)

    def __enter__(self) -> None:
        self._began_s = time.thread_time()

    def __exit__(self, *_: object) -> None:
        self.left_s -= time.thread_time() - self._began_s

"""Values that are slow to get, and that readers need not wait for."""

import logging
import math
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from slurm_profile.errors import cause

_T = TypeVar("_T")
# A reader may wait for a value that is this quick to renew.
_QUICK_S = 0.15
# A value that is slow to renew stays usable for this many times the pause between renewals.
_LATEST = 4

log = logging.getLogger(__name__)


class Kept(Generic[_T]):
    """A cached value.

    Once it is older than `fresh_s`, it is renewed while readers get the old one. Once it is older
    than `usable_s`, they wait. Renewing takes at most about one part in `spared` of the time.
    """

    def __init__(
        self, make: Callable[[], _T], fresh_s: float, usable_s: float, spared: int = 10
    ) -> None:
        self._make = make
        self._fresh_s = fresh_s
        self._usable_s = usable_s
        self._spared = spared
        self._making = threading.Lock()
        self._made_s = -math.inf
        self._took_s = 0.0
        self._value: _T

    def get(self) -> _T:
        made_s = self._made_s
        age_s = time.monotonic() - made_s
        if age_s < max(self._fresh_s, self._spared * self._took_s):
            return self._value
        is_too_old = age_s > max(self._usable_s, _LATEST * self._spared * self._took_s)
        if is_too_old or (self._took_s < _QUICK_S and not self._making.locked()):
            self._renew(made_s)
        elif not self._making.locked():
            threading.Thread(target=self._renew_aside, args=[made_s], daemon=True).start()
        return self._value

    def _renew(self, made_s: float) -> None:
        with self._making:
            if self._made_s == made_s:  # Or another thread has just done it.
                began_s = time.monotonic()
                self._value = self._make()
                self._made_s = time.monotonic()
                self._took_s = self._made_s - began_s

    def _renew_aside(self, made_s: float) -> None:
        try:
            self._renew(made_s)
        except Exception as error:  # noqa: BLE001 - a reader hears of it once the value is too old
            log.warning("%s", cause(error))

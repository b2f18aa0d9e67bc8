"""Which jobs a question is about."""

from collections.abc import Sequence
from typing import NamedTuple


class Choice(NamedTuple):
    """A job must have run at some time from `since` to before `until`, and match every list.

    An empty list matches all.
    """

    since: float | None = None
    until: float | None = None
    users: Sequence[str] = ()
    accounts: Sequence[str] = ()
    partitions: Sequence[str] = ()
    states: Sequence[str] = ()
    nodes: Sequence[str] = ()
    programs: Sequence[str] = ()
    names: Sequence[str] = ()

    @property
    def lists(self) -> dict[str, Sequence[str]]:
        """The lists that are not empty, by the singular of their names."""
        return {name[:-1]: getattr(self, name) for name in self._fields[2:] if getattr(self, name)}

"""What a session needs of a part that works between its samples, such as a helper process."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol


class Background(Protocol):
    """A part of a recording that is asked at each sample, and answers later on `descriptor`.

    `subject` names it to users. After the last sample it is awaited until `deadline_s`, on the
    monotonic clock, or until it `is_over`.
    """

    subject: str
    descriptor: int
    deadline_s: float
    is_over: bool

    def ask(self, last: bool) -> None:
        """Begin the work for a sample. It must not wait."""

    def receive(self) -> Iterator[tuple[float, dict[Any, Any]]]:
        """Any readings that have come, with their times. Call it when `descriptor` can be read."""

    def problem(self) -> str | None:
        """Why some of its figures are unknown, if the job's output should say so."""

    def details(self) -> dict[str, dict[str, str]]:
        """Texts for the recording's details, by their kind and key."""
        return {}

    def tables(self) -> dict[type[Any], Sequence[Any]]:
        """Rows for the recording, by their type. They are asked for whenever it is saved."""
        return {}

    def published_tables(self) -> dict[type[Any], Sequence[Any]]:
        """Rows that are costly to work out, and so are asked for only before publishing."""
        return {}

    def stop(self, problem: str | None = None) -> None:
        """Stop waiting for answers. `problem` says why, in case one was still due."""

    def close(self) -> None:
        """Release its descriptors."""

"""Rows of figures, with a column for each metric. None is unknown."""

from collections import namedtuple
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

from slurm_profile.model.metrics import GPU, METRICS, Label


class MetricTable:
    """The metrics that have one label, or none: their row, and their two tables in a recording.

    A row with a label begins with the label's value, `t_s` and `dt_s`.
    """

    def __init__(self, label: Label | None) -> None:
        self.label = label
        self.metrics = {m.name: m for m in METRICS if m.label == label}
        self.samples, self.totals = (
            f"{label.name}_{table}" if label else table for table in ("samples", "totals")
        )
        first = {label.name: label.kind, "t_s": float, "dt_s": float} if label else {}
        self.sample_columns = (*(first or ("t_s", "dt_s")), *self.metrics)
        types = first | {name: m.unit.kind | None for name, m in self.metrics.items()}
        self.row: Any = namedtuple("Row", types, defaults=[None] * len(self.metrics))  # type: ignore[misc]
        self.row.__annotations__ = types
        self._kinds = [(n, round if m.unit.kind is int else float) for n, m in self.metrics.items()]

    def values(self, named: Mapping[str, float | None]) -> list[Any]:
        """Its metrics' columns of a row, each of its stored type."""
        return [None if (v := named.get(name)) is None else kind(v) for name, kind in self._kinds]


UNLABELLED = MetricTable(None)
LABELLED = {
    each.name: MetricTable(each) for each in dict.fromkeys(m.label for m in METRICS) if each
}
GPUS = LABELLED[GPU.name]
# The labels that need no code of their own to be merged and shown.
PLAIN_LABELLED = {name: table for name, table in LABELLED.items() if table is not GPUS}

if TYPE_CHECKING:

    class Row(tuple[Any, ...]):
        """What the type checker knows of a named tuple whose fields come from the table."""

        _fields: ClassVar[tuple[str, ...]]

        def __new__(cls, *values: Any, **named: Any) -> Self: ...
        def __getattr__(self, name: str) -> float | None: ...
        @classmethod
        def _make(cls, values: Iterable[Any]) -> Self: ...
        def _replace(self, **named: Any) -> Self: ...
        def _asdict(self) -> dict[str, Any]: ...

    class LabelledUse(Row):
        """The use of one card, rank or mount, over the `dt_s` that end at `t_s`."""

        t_s: float
        dt_s: float

    GpuUse = LabelledUse
else:
    Row = UNLABELLED.row
    LabelledUse = tuple
    GpuUse = GPUS.row


class Usage(Row):
    """Use over a span of time: one sample's, a recording's or a job's."""

    __slots__ = ()
    __annotations__ = Row.__annotations__

    @property
    def cpu_s(self) -> float | None:
        if self.cpu_user_s is None or self.cpu_system_s is None:
            return None
        return self.cpu_user_s + self.cpu_system_s

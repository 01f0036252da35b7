"""The row type of the `calls` and `cost_records` tables, and the dimensions by which rows are grouped."""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

# The index's time resolution. In every time zone an hour starts on a slot boundary.
SLOT_SECONDS = 300

# Maps a UTC time to the name of its period, or to None if the time is outside the selected range.
type TimeClassifier = Callable[[float], str | None]


class Dimensions(NamedTuple):
    """The attributes of a call that are columns of the index. Each is also a value of `--by`."""

    model: str | None
    # The agent's type, or None for the main agent.
    agent: str | None
    version: str | None
    trigger: str | None = None


class Rollup(Struct, array_like=True, gc=False):
    """The calls or the cost records of one session that have the same dimensions."""

    dimensions: Dimensions
    # The UTC start times of the first and the last call.
    first_time: float
    last_time: float
    # The encoded records, summed over that whole time.
    records: bytes
    # The encoded breakdown by slot. It is decoded only if a range or a period ends inside the rollup.
    slots: bytes
    # Set if `records` are a share of sums that other triggers or versions have the rest of: the start times
    # of the first and the last call of those sums. A share is an estimate unless all are added up again.
    shared_first_time: float | None = None
    shared_last_time: float | None = None

    def to_row(self) -> tuple[object, ...]:
        return (*self.dimensions, *astuple(self)[1:])

    @classmethod
    def from_row(cls, row: tuple[Any, ...]) -> "Rollup":
        return cls(Dimensions._make(row[:_DIMENSION_COUNT]), *row[_DIMENSION_COUNT:])


_DIMENSION_COUNT = len(Dimensions._fields)
ROLLUP_COLUMNS = (*Dimensions._fields, *Rollup.__struct_fields__[1:])


class Partition[Record](Struct, gc=False):
    """The records of one rollup that are in one group of a query."""

    group_name: str | None
    dimensions: Dimensions
    first_time: float
    last_time: float
    records: list[Record]

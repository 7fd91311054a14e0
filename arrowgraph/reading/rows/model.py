"""Checked rows, in the one shape that every kind of source is brought to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from arrowgraph.reading.gather import take_rows
from arrowgraph.timedelta import TimeDeltaDG

# A type as the source gives it: a name, or the very number that it must keep.
TypeLabel = str | int


@dataclass(frozen=True)
class Rows:
    """Rows of one chunk, bound for the dataset's table `table`.

    `own` has `row` (the place in the file), `type` (a position in `type_labels`) and, as the table
    needs them, `weight`, `time` and `removed_at`, the last two in ticks of `time_unit`. `keys` has
    the source and destination, or the one node, each as its key space and its int64 or string
    keys. `values` has the user's columns; `features`, `labels` and `categorical` name some of them.
    `time_optional` says that all times being 0 means "no times", as in DeepGNN.
    """

    table: str
    own: pa.Table
    keys: Sequence[tuple[int, pa.Array]]
    type_labels: Sequence[TypeLabel]
    values: pa.Table = field(default_factory=lambda: pa.table({}))
    time_unit: TimeDeltaDG | None = None
    time_optional: bool = False
    features: Sequence[str] = ()
    labels: Sequence[str] = ()
    categorical: Sequence[str] = ()

    def only(self, chosen: np.ndarray) -> Rows:
        """The rows where `chosen` is true."""
        if chosen.all():
            return self
        rows = np.flatnonzero(chosen)
        return replace(
            self,
            own=take_rows(self.own, rows),
            keys=[(space, keys.take(rows)) for space, keys in self.keys],
            values=take_rows(self.values, rows),
        )


@dataclass(frozen=True)
class CheckedChunk:
    """What one chunk of a source came to. `from_records` says that it held graph records."""

    rows: Sequence[Rows]
    origin: str
    unit: str
    rejects: pa.Table
    from_records: bool = False
    notices: Sequence[str] = ()
    progress: float | None = None

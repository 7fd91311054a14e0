"""Rows from in-memory tables that have a dataset's own columns already."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from arrowgraph.reading.base import Chunk
from arrowgraph.reading.rows.measures import read_types
from arrowgraph.reading.rows.model import CheckedChunk, Rows
from arrowgraph.reading.rows.rejects import Screen
from arrowgraph.reading.rows.values import plain
from arrowgraph.storage.views import OWN_COLUMNS
from arrowgraph.timedelta import TimeDeltaDG


@dataclass(frozen=True)
class RawRules:
    """How chunks of the dataset's table `table` become rows. A static graph has no `time_unit`."""

    table: str
    features: Sequence[str]
    time_unit: TimeDeltaDG | None

    def __call__(self, chunk: Chunk) -> CheckedChunk:
        columns = {name: plain(chunk.table[name]) for name in chunk.table.schema.names}
        screen = Screen(chunk.origin, chunk.unit, chunk.rows)
        types = columns.get("type", pa.array(np.zeros(len(screen.places), np.int32)))
        codes, labels = read_types(types, "type", screen)
        own = {"row": screen.places, "type": codes}
        timed = ["time", "removed_at"] if self.time_unit else []
        for name in {"weight", *timed} & columns.keys() & {*OWN_COLUMNS[self.table]}:
            own[name] = columns[name].cast(pa.float64() if name == "weight" else pa.int64())
        ends = ("src", "dst") if self.table == "edges" else ("id",)
        rows = Rows(
            self.table,
            pa.table(own),
            [(0, columns[end].cast(pa.int64())) for end in ends],
            labels,
            pa.table(
                {name: columns[name] for name in columns if name not in OWN_COLUMNS[self.table]}
            ),
            self.time_unit,
            features=self.features,
        )
        return CheckedChunk([rows.only(screen.good)], screen.origin, screen.unit, screen.rejects)

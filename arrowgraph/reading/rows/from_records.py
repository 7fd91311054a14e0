"""Rows from DeepGNN's graph records."""

from dataclasses import dataclass

import pyarrow as pa

from arrowgraph.reading.records import RecordChunk, slot_of
from arrowgraph.reading.rows.measures import read_types, read_weights
from arrowgraph.reading.rows.model import CheckedChunk, Rows
from arrowgraph.reading.rows.rejects import Screen
from arrowgraph.reading.rows.ticks import lifetime_notices
from arrowgraph.reading.rows.values import plain
from arrowgraph.timedelta import TimeDeltaDG


@dataclass(frozen=True)
class RecordRules:
    """How chunks of records, whose times are ticks of `time_unit`, become rows."""

    time_unit: TimeDeltaDG

    def __call__(self, chunk: RecordChunk) -> CheckedChunk:
        rows, rejects, notices = [], [], list[str]()
        for table, records, unread in (
            ("nodes", chunk.nodes, chunk.rejects),
            ("edges", chunk.edges, ()),
        ):
            screen = Screen(chunk.origin, chunk.unit, records["row"].to_numpy(), unread)
            rows.append(self._rows(table, records, screen, notices).only(screen.good))
            rejects.append(screen.rejects)
        notices += lifetime_notices(rows[-1])
        return CheckedChunk(
            rows, chunk.origin, chunk.unit, pa.concat_tables(rejects), True, notices, chunk.progress
        )

    def _rows(self, table: str, records: pa.Table, screen: Screen, notices: list[str]) -> Rows:
        types, labels = read_types(plain(records["type"]), "type", screen)
        weights = read_weights(plain(records["weight"]), "weight", screen, notices)
        own = {"row": screen.places, "type": types, "weight": weights}
        slots = [index for index, each in enumerate(records.schema) if slot_of(each) is not None]
        ends = ("src", "dst") if table == "edges" else ("src",)
        keys = [(0, plain(records[end])) for end in ends]
        if table == "nodes":
            for name in ("created_at", "removed_at"):
                if records[name].null_count < records.num_rows:
                    slots.append(records.schema.names.index(name))
            return Rows(table, pa.table(own), keys, labels, records.select(slots))
        own["time"] = records["created_at"].fill_null(0)
        own["removed_at"] = records["removed_at"]
        values = records.select(slots)
        return Rows(table, pa.table(own), keys, labels, values, self.time_unit, time_optional=True)

"""The tables of a graph, and the columns that every graph has."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from arrowgraph.storage.columns import Column
from arrowgraph.storage.meta import Meta

EDGES, NODE_EVENTS, NODE_LABELS, NODES = "edges", "node_events", "node_labels", "nodes"
# In the order that events of one time take.
EVENT_TABLES = (EDGES, NODE_EVENTS, NODE_LABELS)

EARLIEST, LATEST = -(2**63), 2**63 - 1


class _NoTime(Column):
    """The times of a static graph."""

    def extract(self, rows: pa.Table | pa.RecordBatch) -> np.ndarray:
        return np.zeros(rows.num_rows, self.dtype)


class OwnColumns:
    """The columns that every graph has."""

    def __init__(self, meta: Meta) -> None:
        int32, int64 = np.dtype(np.int32), np.dtype(np.int64)
        self.id_dtype = int32 if meta.max_node_id <= np.iinfo(np.int32).max else int64
        self.eid = {table: Column(table, ("eid",), int64) for table in EVENT_TABLES}
        self.time = {table: Column(table, ("time",), int64, EARLIEST) for table in EVENT_TABLES}
        if not meta.temporal:
            self.time[EDGES] = _NoTime(EDGES, ("eid",), int64)
        self.created_at = None
        if meta.has_created_at:
            self.created_at = Column(NODES, ("created_at",), int64, EARLIEST)
        self.id = {
            table: Column(table, ("id",), self.id_dtype)
            for table in (NODE_EVENTS, NODE_LABELS, NODES)
        }
        self.type = {table: Column(table, ("type",), int32) for table in (EDGES, NODES)}
        self.src = Column(EDGES, ("src",), self.id_dtype)
        self.dst = Column(EDGES, ("dst",), self.id_dtype)
        self.weight = Column(EDGES, ("weight",), np.dtype(np.float64), missing=0)
        removals = meta.temporal and "removed_at" in meta.tables[EDGES].schema.names
        self.removed_at = Column(EDGES, ("removed_at",), int64, LATEST) if removals else None

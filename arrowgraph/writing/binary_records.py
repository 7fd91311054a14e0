"""A dataset's Parquet rows as the records of its binaries."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.binary.encoding import encode_slots
from arrowgraph.binary.layout import NEVER, NODE, RECORDS
from arrowgraph.storage.features import MISSING_CATEGORY, category_codes
from arrowgraph.storage.meta import DataFile, TableMeta
from arrowgraph.storage.snapshot import Snapshot

_NEEDED = {
    "nodes": ("id", "type", "weight", "declared"),
    "edges": ("src", "dst", "type", "weight", "time", "removed_at"),
}
# A slot's size takes 8 bytes even where its value takes one, or none.
_SLOTS_AT_ONCE = 1 << 20


def binary_records(snapshot: Snapshot, table: str, files: Sequence[DataFile]) -> Iterator[pa.Table]:
    """The edges or declared nodes of `files`, in file order, as tables of `RECORDS`."""
    stored = snapshot.meta.tables[table]
    wanted = {*_NEEDED[table], *(feature.column for feature in stored.features)}
    step = max(1, _SLOTS_AT_ONCE // max(1, len(stored.features)))
    for batch in snapshot.scan(
        table, [name for name in stored.schema.names if name in wanted], files
    ):
        rows = batch.filter(batch["declared"]) if table == "nodes" else batch
        for start in range(0, rows.num_rows, step):
            yield _records(rows.slice(start, step), table, stored)


def _records(rows: pa.RecordBatch, table: str, stored: TableMeta) -> pa.Table:
    def own(name: str, default: int) -> pa.Array:
        if name in _NEEDED[table] and name in rows.schema.names:
            return rows[name].fill_null(default)
        return pa.array(np.full(rows.num_rows, default, np.int64))

    slot_sizes, payload = encode_slots(_slots(rows, stored), rows.num_rows)
    src = rows["src" if table == "edges" else "id"]
    lifetime = own("time", 0), own("removed_at", NEVER)
    columns = [src, own("dst", NODE), rows["type"], rows["weight"], *lifetime, slot_sizes, payload]
    return pa.table(columns, schema=RECORDS)


def _slots(rows: pa.RecordBatch, stored: TableMeta) -> list[list[pa.Array]]:
    count = max((feature.slot + 1 for feature in stored.features), default=0)
    slots: list[list[pa.Array]] = [[] for _ in range(count)]
    for feature in stored.features:
        column = rows[feature.column]
        if column.null_count == len(column):
            continue
        absent = np.zeros(len(column), bool)
        if feature.types is not None:
            absent = ~np.isin(rows["type"].to_numpy(), feature.types)
        if feature.kind == "category":
            column = category_codes(column, stored.categories[feature.column])
            absent |= np.asarray(pc.equal(column, MISSING_CATEGORY))
        if absent.any():
            column = column.take(pa.array(np.arange(len(column)), mask=absent))
        slots[feature.slot].append(column)
    return slots

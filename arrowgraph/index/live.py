"""A version with a few more segments, in memory.

An addition makes a new store and changes no other, so its readers need no lock. A table's newest
segment is made anew with each addition while it is small. Full ones merge like those on disk, so a
row is copied about log(rows) times, and a seed has few segments to look into.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.index.arrays import Array, ArrayWriter, Cache
from arrowgraph.index.columns import NODES
from arrowgraph.index.folder import Parts
from arrowgraph.index.parts import Draft, Part, Recipe
from arrowgraph.index.store import DiskStore, Store
from arrowgraph.storage.meta import ALWAYS, DataFile, Meta
from arrowgraph.storage.segments import Segment
from arrowgraph.storage.snapshot import conform
from arrowgraph.storage.views import view_statements
from arrowgraph.writing.pending.keys import PendingKeys
from arrowgraph.writing.pending.state import MARK, Addition

FULL_ROWS = 128
_GROWTH = 16  # a full segment swallows the next once that has this fraction of its rows

_numbers = itertools.count()


@dataclass(frozen=True)
class LiveSegment(Segment):
    """Its rows are `batch`, in the order of a file. `built` has its parts."""

    batch: pa.RecordBatch = field(repr=False, compare=False)
    built: Cache[Any, Any] = field(default_factory=Cache, repr=False, compare=False)

    @cached_property
    def ends(self) -> list[tuple[int, int]]:
        """The `(time, eid)` of its first and its last event, unless all are timeless."""
        eids, file = self.batch.column(0), self.files[0]
        if file.timeless == self.rows:
            return []
        first, last = eids[file.timeless].as_py(), eids[-1].as_py()
        return [(file.min_time or 0, first), (file.max_time or 0, last)]


class LiveStore(Store):
    """`base`, and for some tables the segments `pending`. `keys` has the nodes of both."""

    def __init__(
        self,
        base: DiskStore,
        keys: PendingKeys,
        pending: Mapping[str, tuple[LiveSegment, ...]],
        like: LiveStore | None = None,
    ) -> None:
        self.base, self._keys, self.pending, self.reads = base, keys, pending, base.reads
        self.parts: _LiveParts = like.parts if like else _LiveParts(base.parts)
        self._stored: dict[str, tuple[list[Segment], Segment]] = like._stored if like else {}
        tables = dict(keys.meta.tables)
        for name, segments in pending.items():
            files = (*tables[name].files, *(segment.files[0] for segment in segments))
            tables[name] = replace(tables[name], files=files, live_span=None)
        self.meta = replace(keys.meta, tables=tables) if pending else keys.meta

    @property
    def keys(self) -> PendingKeys:
        return self._keys

    def extended(self, addition: Addition) -> LiveStore:
        """Its `keys` do not have the addition's nodes until those are entered."""
        meta, pending = addition.meta, dict(self.pending)
        for table, segments in () if addition.is_alike else self.pending.items():
            schema = meta.tables[table].schema.append(MARK)
            pending[table] = tuple(
                replace(each, batch=_conformed(each.batch, schema), built=Cache())
                for each in segments
            )
        for table, rows in addition.rows.items():
            first_row = sum(segment.rows for segment in self._on_disk(table)[0])
            pending[table] = _with_rows(pending.get(table, ()), rows, table, first_row, meta)
        return LiveStore(self.base, self.keys.following(meta), pending, self)

    def pending_rows(self) -> dict[str, pa.Table]:
        return {
            table: pa.Table.from_batches([each.batch for each in segments])
            for table, segments in self.pending.items()
        }

    def opened_parts(self) -> set[str]:
        """The names of the parts on disk that its readers have used."""
        return {name for _, name in list(self.parts.opened)}

    def segments(self, table: str) -> list[Segment]:
        return [*self._on_disk(table)[0], *self.pending.get(table, ())]

    def deletes(self, table: str) -> Segment:
        """What tombstones make necessary may depend on the pending rows, so it stays with them."""
        deletes = self._on_disk(table)[1]
        if not (deletes.rows and table in self.pending):
            return deletes
        last = self.pending[table][-1]
        return LiveSegment("deletes", deletes.files, 0, deletes.rows, last.batch, last.built)

    def cursor(self) -> duckdb.DuckDBPyConnection:
        cursor = self.base.cursor()
        for table, rows in self.pending_rows().items():
            cursor.register(f"pending_{table}", _for_sql(table, rows))
        sources = {table: self.table_sql(table) for table in self.meta.tables}
        cursor.execute(";".join(view_statements(self.meta, sources, temporary=True)))
        return cursor

    def table_sql(self, table: str) -> str:
        if table not in self.base.meta.tables:
            return f"pending_{table}"
        stored = self.base.table_sql(table)
        if table not in self.pending:
            return stored
        kept = f" WHERE id NOT IN (SELECT id FROM pending_{table})" * (table == NODES)
        return f"(FROM {stored}{kept} UNION ALL BY NAME FROM pending_{table})"

    def scan(
        self, table: str, columns: Sequence[str], files: Sequence[DataFile]
    ) -> Iterator[pa.RecordBatch]:
        for segment in self.pending.get(table, ()):
            if segment.files is files:
                return iter([segment.batch.select(columns)])
        schema = pa.schema(map(self.meta.tables[table].schema.field, columns))
        return self.base.snapshot.read(files, schema)

    def tombstones(self, table: str) -> pa.Table:
        return self.base.tombstones(table)

    def check_current(self) -> None:
        self.base.check_current()

    def _on_disk(self, table: str) -> tuple[list[Segment], Segment]:
        if table not in self._stored:
            if table in self.base.meta.tables:
                self._stored[table] = self.base.segments(table), self.base.deletes(table)
            else:
                self._stored[table] = [], Segment("", (), 0, 0)
        return self._stored[table]


class _LiveParts(Parts):
    """A stored segment's parts are the dataset's, and stay open from one addition to the next."""

    def __init__(self, stored: Parts) -> None:
        self._stored = stored
        self.opened: Cache[tuple[str, str], Part] = Cache()

    def get(self, recipes: Sequence[tuple[Segment, Recipe]]) -> list[Part]:
        found = []
        for segment, recipe in recipes:
            is_live, name = isinstance(segment, LiveSegment), (segment.name, recipe.name)
            known = segment.built if isinstance(segment, LiveSegment) else self.opened
            if (part := known.get(name)) is None:
                part = built(recipe.build) if is_live else self._stored.get([(segment, recipe)])[0]
                part = known.setdefault(name, part)
            found.append(part)
        return found

    def temporary(self, recipe: Recipe) -> Part:
        return self._stored.temporary(recipe)

    def scratch(self, dtype: Any, row_shape: tuple[int, ...] = ()) -> ArrayWriter:
        return self._stored.scratch(dtype, row_shape)

    def free_disk(self) -> int:
        return self._stored.free_disk()

    def keep_alive(self) -> None:
        self._stored.keep_alive()


def built(build: Callable[[Draft], None]) -> Part:
    """A part in memory, with no file behind it."""
    draft = _ListDraft(lambda name: -1)
    build(draft)
    return draft.finish()


class _ListDraft(Draft):
    def writer(self, name: str, dtype: Any, row_shape: tuple[int, ...] = ()) -> ArrayWriter:
        self.writers[name] = ListWriter(dtype, row_shape)
        return self.writers[name]


class ListWriter(ArrayWriter):
    """Writes to memory."""

    def __init__(self, dtype: Any, row_shape: tuple[int, ...] = ()) -> None:
        self._pieces, self.rows = [np.empty((0, *row_shape), dtype)], 0

    def append(self, values: Any) -> None:
        self._pieces.append(np.ascontiguousarray(values, self._pieces[0].dtype))
        self.rows += len(self._pieces[-1])

    def finish(self) -> Array:
        if len(self._pieces) > 2:
            self._pieces[1:] = [np.concatenate(self._pieces)]
        return Array.of(self._pieces[-1])


def _with_rows(
    segments: tuple[LiveSegment, ...], rows: pa.RecordBatch, table: str, first_row: int, meta: Meta
) -> tuple[LiveSegment, ...]:
    kept, batches, count = list(segments), [rows], len(rows)
    while kept and (
        kept[-1].rows < FULL_ROWS or (count >= FULL_ROWS and count * _GROWTH >= kept[-1].rows)
    ):
        batches.insert(0, kept.pop().batch)
        count += len(batches[0])
    batch = rows if len(batches) == 1 else pa.concat_batches(batches)
    first, last, timeless = None, None, 0
    if table != NODES and meta.temporal:
        times = batch["time"].to_numpy()
        if (times[1:] < times[:-1]).any():
            # Later rows have the higher eids, and the sort is stable.
            order = np.argsort(times, kind="stable")
            batch, times = batch.take(order), times[order]
        if (timeless := int(times.searchsorted(ALWAYS, "right"))) < count:
            first, last = int(times[timeless]), int(times[-1])
    name = f"pending-{next(_numbers)}"
    file = DataFile(name, 0, name, meta.version, count, first, last, timeless=timeless)
    first_row += sum(each.rows for each in kept)
    return *kept, LiveSegment(name, (file,), first_row, count, batch)


def _conformed(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    return conform(pa.table(batch), schema).combine_chunks().to_batches()[0]


def _for_sql(table: str, rows: pa.Table) -> pa.Table:
    if table == NODES:  # a row that declares a node takes the place of the one that mentioned it
        ids = rows["id"].to_numpy()
        rows = rows.take(len(ids) - 1 - np.unique(ids[::-1], return_index=True)[1])
    elif "time" in rows.schema.names:
        times = pc.if_else(pc.equal(rows["time"], ALWAYS), None, rows["time"])
        rows = rows.set_column(rows.schema.get_field_index("time"), "time", times)
    return rows.drop_columns(MARK.name)

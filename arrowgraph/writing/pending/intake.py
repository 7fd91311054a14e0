"""Any source as an `Addition`, by the very steps of an append, up to where that writes files."""

from __future__ import annotations

import shutil
import tempfile
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import tee
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.exceptions import ArgumentError, ArrowGraphError, InputError
from arrowgraph.reading.source import counted
from arrowgraph.reading.specs import Edges
from arrowgraph.reading.streams import RowStream
from arrowgraph.storage.commit import Transaction
from arrowgraph.storage.connection import Database
from arrowgraph.storage.graph_schema import CREATED_AT
from arrowgraph.storage.key_index import Key
from arrowgraph.storage.meta import ALWAYS, DataFile, Meta, TableMeta
from arrowgraph.storage.snapshot import Snapshot, conform
from arrowgraph.storage.spill import Scratch, Spill
from arrowgraph.writing.assembly import Assembled, Assembler, PlacedRows
from arrowgraph.writing.catalog import Catalog
from arrowgraph.writing.job import Item, Job, Result
from arrowgraph.writing.key_spaces import row_key_of
from arrowgraph.writing.pending.keys import Node
from arrowgraph.writing.pending.numbering import Numbering
from arrowgraph.writing.pending.state import FORM_BITS, MARK, Addition, Pending
from arrowgraph.writing.row_keys import settle_keys
from arrowgraph.writing.schema import check_widening
from arrowgraph.writing.settings import Settings
from arrowgraph.writing.sources import Sources, listed_tables
from arrowgraph.writing.staging import Staged, stage
from arrowgraph.writing.version import VersionWriter, settle_roles

_MEMORY_FOR_READING = 512 << 20  # which decides how large a chunk is
_REPLACED = "pending"


@dataclass(frozen=True)
class Taken:
    """An addition, and how it came about: its source's streams, and each chunk with its form."""

    addition: Addition
    streams: Sequence[RowStream]
    chunks: Sequence[tuple[PlacedRows, int]]


def take_in(pending: Pending, spec: Edges, decoder: Any = None) -> Taken | None:
    """None if there is nothing new. It changes nothing that `Pending.accept` does."""
    tables = listed_tables(spec)
    if decoder is not None and tables:
        raise ArgumentError("A decoder reads files or records, so it goes without Edges and Nodes.")
    with job_in_memory(pending) as job:
        catalog = Catalog(pending.meta, {})
        sources = Sources(job, catalog)
        try:
            opened, again = tee(sources.streams(spec, tables, decoder))
            staged = stage(job, opened, sources.mirror)
        except ArrowGraphError as error:
            error.args = (sources.mirror.reword(str(error)),)
            raise
        writer = PendingWriter(job, catalog, staged, pending)
        addition = writer.addition()
        return Taken(addition, list(again), writer.chunks) if addition else None


@contextmanager
def job_in_memory(pending: Pending) -> Iterator[Job]:
    """An append's job that takes no lock. Only row keys and downloads may need its folder."""
    meta = pending.meta
    folder = Path(tempfile.gettempdir()) / f"arrowgraph-{uuid.uuid4().hex}"
    work = _NoTransaction(Snapshot(pending.base.path, meta), folder, pending.base.meta.version + 1)
    settings = Settings(
        "append", meta.ids, binary=False, memory_limit=_MEMORY_FOR_READING, workers=1
    )
    scratch = _BoundedScratch(folder, pending)
    folder.mkdir(0o700)
    try:
        yield _InlineJob(cast(Transaction, work), settings, pending.reporter, scratch, None)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@dataclass(frozen=True)
class _NoTransaction:
    previous: Snapshot
    scratch: Path
    version: int


class _InlineJob(Job):
    def map_here(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return map(task, items)


class _BoundedScratch(Scratch):
    """A source that is too large is refused before all of it is read."""

    def __init__(self, folder: Path, pending: Pending) -> None:
        super().__init__(folder)
        self._pending, self._held = pending, 0

    def put(self, table: pa.Table) -> Spill:
        self._held += table.nbytes
        self._pending.check_room(self._held // 2)  # a filtered chunk is put twice
        return Spill(self, table, 0)


class PendingWriter(VersionWriter):
    """With `is_replay`, the rows' `row` is the number of their first arrival."""

    def __init__(
        self, job: Job, catalog: Catalog, staged: Staged, pending: Pending, is_replay: bool = False
    ) -> None:
        settle_roles(catalog, staged)
        super().__init__(job, catalog, staged, job.work.previous, None)
        self._pending, self._is_replay = pending, is_replay
        self._arrivals: dict[int, np.ndarray] = {}
        self._row_keys: list[tuple[int, Key]] = []
        self._rows: dict[str, pa.RecordBatch] = {}
        self.chunks: list[tuple[PlacedRows, int]] = []

    def addition(self) -> Addition | None:
        before = self._pending.meta
        if self.temporal != before.temporal and before.tables["edges"].eids_used:
            raise InputError(
                "These rows would give the dataset its first times, which a live graph cannot do. "
                "Append them to the dataset, and call refresh()."
            )
        with self.job.database() as database:
            settle_keys(self.job, self.catalog, self.staged, database, None)
            self._skip_known_row_keys()
            if not self.staged.rows:
                return None
            meta = self.write(database)
        base = self._pending.base
        if any(table.schema != meta.tables[name].schema for name, table in before.tables.items()):
            check_widening(base, meta.tables)
        nodes = []
        if (rows := self._rows.get("nodes")) is not None:
            names = "key" if meta.ids == "dense" else "id", "id", "type", "declared"
            columns = [rows[name] for name in names]
            columns += [rows[CREATED_AT].fill_null(ALWAYS)] if meta.has_created_at else []
            nodes = list(map(Node, *(column.to_pylist() for column in columns)))
        count = sum(each.count for each in self.staged.rows)
        is_alike = _layout(meta) == _layout(before)
        return Addition(meta, self._rows, nodes, self._row_keys, count, is_alike)

    def _skip_known_row_keys(self) -> None:
        left, skipped = [], 0
        for chunk in self.staged.rows:
            place = row_key_of(chunk, self.catalog, "append") if chunk.table == "edges" else None
            if place is not None:
                key, values = self.catalog.row_keys["edges"][place], chunk.key_and_sequence()[0]
                new = ~self._pending.has_row_keys(place, str(key.column), key.types, values)
                self._row_keys += [(place, each) for each in values.filter(new).to_pylist()]
                skipped += int((~new).sum())
                left.append(chunk.only(new, self.job.scratch))
            else:
                left.append(chunk)
        self.staged.rows = [chunk for chunk in left if chunk is not None]
        if skipped and not self._is_replay:
            self.job.reporter.notice(
                f"{counted(skipped, 'row')} skipped: the graph has had the same row key before."
            )

    def _mapped_keys(self, database: Database) -> Any:
        pending = self._pending
        for chunk in self.staged.rows:
            if self._is_replay:
                self._arrivals[id(chunk)] = chunk.read()[1]["row"].to_numpy()
            else:
                self._arrivals[id(chunk)] = pending.arrivals + np.arange(chunk.count)
                pending.arrivals += chunk.count
        assert self.previous is not None
        arrivals = list(self._arrivals.values())
        given = self.previous, self.staged.rows, arrivals, self.job.scratch
        return Numbering(pending.keys, *given, redeclares=self._is_replay)

    def _assembler(self, table: str, schema: pa.Schema) -> Assembler:
        given = table, schema.append(MARK), self.time_unit, self.job.scratch, self.job.settings
        return _MarkingAssembler(*given, self._marks)

    def _marks(self, chunk: PlacedRows) -> np.ndarray:
        own = chunk.staged.read()[1].schema.names
        self.chunks.append((chunk, self._pending.form_number(chunk.staged, own, chunk.names)))
        return self._arrivals[id(chunk.staged)] << FORM_BITS | self.chunks[-1][1]

    def _linked(self, database: Database, tables: Mapping[str, TableMeta]) -> Assembled:
        """`links.linked` adds them afterwards, for additions of any making."""
        return Assembled()

    def _write_table(
        self, table: str, stored: TableMeta, done: Assembled, resort: Any
    ) -> TableMeta:
        self.counts.setdefault(table, Counter()).update(done.counts)
        earlier = self.earlier.get(table, TableMeta(stored.schema))
        next_eid = None if table == "nodes" else earlier.eids_used
        replacing: list[pa.Table] = [each for runs in done.replacing.values() for each in runs]
        if tables := [*done.runs, *replacing]:
            rows = pa.concat_tables(tables)
            # The copy also parts them from the caller's memory.
            rows = rows.take(pc.sort_indices(rows[MARK.name])).combine_chunks()
            if next_eid is not None:
                rows = rows.set_column(0, rows.field(0), [next_eid + np.arange(len(rows))])
                next_eid += len(rows)
            [self._rows[table]] = rows.to_batches()
        deletes = earlier.deletes
        if replaced := sum(map(len, replacing)):
            # It only keeps the count of live nodes right, since a node's last row hides the others.
            own = [file.rows or 0 for file in deletes if file.path == _REPLACED]
            file = DataFile(_REPLACED, 0, "", self.job.work.version, replaced + sum(own))
            deletes = (*(each for each in deletes if each.path != _REPLACED), file)
        return replace(
            stored,
            files=earlier.files,
            deletes=deletes,
            row_keys=tuple(self.catalog.row_keys.get(table, ())),
            next_eid=next_eid,
            live_span=earlier.live_span,
        )


@dataclass(frozen=True)
class _MarkingAssembler(Assembler):
    """Its runs are the tables themselves."""

    marks: Callable[[PlacedRows], np.ndarray]

    def runs(self, tables: Iterator[pa.Table], *, replaces: bool = False) -> list[Any]:
        return [conform(table, self.schema) for table in tables if table.num_rows]

    def _rows(self, chunk: PlacedRows, result: Assembled) -> tuple[pa.Table, np.ndarray | None]:
        rows, replaces = super()._rows(chunk, result)
        return rows.append_column(MARK, [self.marks(chunk)]), replaces


def _layout(meta: Meta) -> Any:
    """All that a graph's columns follow from."""
    tables = {
        name: replace(table, next_eid=None, row_keys=(), deletes=())
        for name, table in meta.tables.items()
    }
    counts = {"node_counts": (), "edge_counts": (), "max_node_id": 0}
    return replace(meta, version=0, tables=tables, options={}, sources=(), **counts)  # type: ignore[arg-type]

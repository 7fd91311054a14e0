"""A smaller dataset. DuckDB chooses the rows, and they are copied in their stored types."""

import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

import numpy as np
import pyarrow as pa

from arrowgraph.exceptions import ArgumentError, DestinationError
from arrowgraph.inspection.queries import Connection, Selection, connected
from arrowgraph.storage.features import category_codes
from arrowgraph.storage.live_rows import LiveRows, among
from arrowgraph.storage.location import Location, absolute
from arrowgraph.storage.meta import Meta, TableMeta
from arrowgraph.storage.meta_file import is_dataset
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.writing.assembly import count_types, rewrite_table, sort_keys
from arrowgraph.writing.binaries import with_binaries
from arrowgraph.writing.job import Job, writing_job
from arrowgraph.writing.settings import Settings
from arrowgraph.writing.sorting import write_runs


def write_subset(
    snapshot: Snapshot,
    dest: Location,
    selection: Selection,
    overwrite: bool,
    memory_limit: int | str | None,
) -> int:
    """Keys, types, features and kept ids stay. Dense ids, `eid`s and codes close ranks."""
    meta = snapshot.meta
    if absolute(dest) == snapshot.path:
        raise DestinationError(
            f"{dest} is the dataset that is being exported. Choose another folder."
        )
    if is_dataset(dest) and not overwrite:
        raise DestinationError(
            f"{dest} holds a dataset already. Choose another folder, or replace it with "
            "--overwrite (overwrite=True)."
        )
    settings = Settings(
        mode="overwrite" if overwrite else "create",
        partitions=meta.options.get("partitions"),
        memory_limit=memory_limit,
    )
    with writing_job(dest, settings, progress=False) as job:
        with connected(snapshot, settings.database_bytes, checked=meta.tables) as connection:
            copier = _Copier(job, snapshot, connection, selection)
        subset = copier.copy()
        if meta.options.get("binary"):
            subset = with_binaries(job, subset, extend=False)
        job.work.commit(subset)
    return subset.tables["edges"].rows


class _Copier:
    def __init__(
        self, job: Job, snapshot: Snapshot, connection: Connection, selection: Selection
    ) -> None:
        self.job, self.snapshot, self.whole = job, snapshot, selection.is_whole
        self.counts = {table: Counter[int]() for table in snapshot.meta.tables}
        # Whether a copied row has each category. The others would give away rows that are left out.
        self.used = {
            (table, name): np.full(len(values), self.whole)
            for table, stored in snapshot.meta.tables.items()
            for name, values in stored.categories.items()
        }
        selection.fix(connection)
        first, last, edges = connection.sql(
            'SELECT min("time"), max("time"), count(*) FROM chosen_edges'
        ).fetchall()[0]
        if not edges and not self.whole:
            raise ArgumentError("No edge is chosen, so there is no dataset to write.")
        self.span = None if self.whole or first is None else (first, last)
        queries = {
            "edges": "SELECT eid FROM chosen_edges",
            "nodes": "SELECT id FROM chosen_nodes",
            **{
                table: f"SELECT eid FROM {snapshot.table_sql(table)} "
                f"WHERE {selection.events_filter(connection, snapshot, table)}"
                for table in ("node_events", "node_labels")
                if table in snapshot.meta.tables
            },
        }
        self.chosen = {table: self._sorted(connection, query) for table, query in queries.items()}

    def copy(self) -> Meta:
        meta, ids = self.snapshot.meta, self.chosen["nodes"]
        tables = {table: self._copy_table(table) for table in self.chosen}
        highest = int(ids[-1]) if len(ids) and meta.ids == "keep" else len(ids) - 1
        return replace(
            meta,
            dataset_id=uuid.uuid4().hex,
            version=self.job.work.version,
            base_version=self.job.work.version,
            max_node_id=highest,
            node_counts=tuple(self.counts["nodes"][n] for n in range(len(meta.node_types))),
            edge_counts=tuple(self.counts["edges"][n] for n in range(len(meta.edge_types))),
            tables=tables,
            sources=(),
            split=meta.split if self.whole else None,
            binary_files=(),
            deepgnn=None,
        )

    def _sorted(self, connection: Connection, query: str) -> np.ndarray:
        """The query's one int64 column, ascending, in a mapped scratch file."""
        path = self.job.work.scratch / uuid.uuid4().hex
        with path.open("wb") as file:
            for batch in connection.sql(f"{query} ORDER BY 1").to_arrow_reader():
                file.write(batch.column(0).to_numpy().data)
        return np.memmap(path, np.int64, "r") if path.stat().st_size else np.empty(0, np.int64)

    def _copy_table(self, table: str) -> TableMeta:
        job, stored = self.job, self.snapshot.meta.tables[table]
        keys = sort_keys(table, stored.schema, any(file.replaces for file in stored.files))
        runs = write_runs(self._rows(table), keys, job.scratch, job.settings.part_bytes)
        files = rewrite_table(job, table, stored.schema, keys, runs)
        categories = {
            name: tuple(compress(values, self.used[table, name]))
            for name, values in stored.categories.items()
        }
        return replace(
            stored,
            files=tuple(files),
            categories=categories,
            deletes=(),
            next_eid=None,
            live_span=None,
            row_keys=tuple(replace(key, deleted=()) for key in stored.row_keys),
        )

    def _rows(self, table: str) -> Iterator[pa.Table]:
        files = [
            file
            for file in self.snapshot.meta.tables[table].files
            if self.span is None
            or table != "edges"
            or file.timeless
            or file.min_time is None
            or file.max_time is None
            or (file.min_time <= self.span[1] and file.max_time >= self.span[0])
        ]
        for batch in LiveRows(self.snapshot, table).scan(files=files):
            numbers = batch["id" if table == "nodes" else "eid"].to_numpy()
            rows = pa.table(batch).filter(among(numbers, self.chosen[table]))
            self.counts[table] += count_types(rows["type"].to_numpy())
            for name, values in self.snapshot.meta.tables[table].categories.items():
                present = rows[name].unique().drop_null()
                self.used[table, name][category_codes(present, values).to_numpy()] = True
            yield self._renumbered(table, rows)

    def _renumbered(self, table: str, rows: pa.Table) -> pa.Table:
        orders = {} if table == "nodes" else {"eid": self.chosen[table]}
        if self.snapshot.meta.ids == "dense":
            ends = ("src", "dst") if table == "edges" else ("id",)
            orders |= dict.fromkeys(ends, self.chosen["nodes"])
        for name, order in orders.items():
            place = rows.schema.get_field_index(name)
            ranks = pa.array(np.searchsorted(order, rows[name].to_numpy()), pa.int64())
            rows = rows.set_column(place, rows.field(place), ranks)
        return rows

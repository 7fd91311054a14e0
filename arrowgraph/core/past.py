"""A graph as it would be if its dataset ended at some time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import duckdb
import pyarrow as pa

from arrowgraph.core import cuts
from arrowgraph.core.engine import Engine
from arrowgraph.core.graph import DGraph
from arrowgraph.core.sql_engine import SqlEngine
from arrowgraph.exceptions import UnsupportedError
from arrowgraph.index.columns import EVENT_TABLES
from arrowgraph.index.store import Store
from arrowgraph.storage.meta import DataFile
from arrowgraph.storage.views import view_statements


def without_future(view: DGraph, last_time: int) -> DGraph:
    """The same view, of a dataset without any later event, in its SQL views too.

    What remains keeps its positions. Nothing is copied or indexed: every read is a query.
    """
    store = _PastStore(view._engine.store, last_time)

    def past(engine: Engine, *bounds: cuts.Cut) -> tuple[Engine, tuple[cuts.Cut, ...]]:
        end = cuts.at_time(engine, last_time + 1)
        kept = tuple(cuts.clamp(each, cuts.BEGINNING, end) for each in bounds)
        return _PastEngine(store, engine.predicate), kept

    engine, (start, stop) = past(view._engine, view._start, view._stop)
    unfiltered, base = past(view._unfiltered, *view._base)
    return view._with(
        _engine=engine,
        _unfiltered=unfiltered if engine.predicate else engine,
        _base=base,
        _start=start,
        _stop=stop,
        _history=None if view._history is None else without_future(view._history, last_time),
    )


class _PastStore(Store):
    def __init__(self, store: Store, last_time: int) -> None:
        self.meta, self.parts, self.reads = store.meta, store.parts, store.reads
        self._store, self._last_time = store, last_time

    def cursor(self) -> duckdb.DuckDBPyConnection:
        cursor = self._store.cursor()
        sources = {table: self.table_sql(table) for table in self.meta.tables}
        cursor.execute(";".join(view_statements(self.meta, sources, temporary=True)))
        return cursor

    def table_sql(self, table: str) -> str:
        source = self._store.table_sql(table)
        if table not in EVENT_TABLES:
            return source
        columns, last = "*", self._last_time
        if "removed_at" in self.meta.tables[table].schema.names:  # a removal is an event too
            columns += (
                f" REPLACE (CASE WHEN removed_at <= {last + 1} THEN removed_at END AS removed_at)"
            )
        return f'(SELECT {columns} FROM {source} WHERE "time" <= {last} OR "time" IS NULL)'

    def scan(
        self, table: str, columns: Sequence[str], files: Sequence[DataFile]
    ) -> Iterator[pa.RecordBatch]:
        raise UnsupportedError("The past of a dataset has no files to index.")

    def check_current(self) -> None:
        self._store.check_current()


class _PastEngine(SqlEngine):
    """It counts rows, since the dataset's own numbers include the future."""

    def filtered(self, predicate: str) -> _PastEngine:
        return _PastEngine(self.store, predicate)

    def count(self, table: str) -> int:
        if ("past", table) not in self.cache:
            exists = table in self.store.meta.tables
            self.cache["past", table] = self._count(self.rows_sql(table)) if exists else 0
        return self.cache["past", table]

"""Where a graph's tables are: a dataset on disk, or Arrow tables in memory."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import duckdb
import pyarrow as pa

from arrowgraph.exceptions import QueryError, UsageError
from arrowgraph.index.folder import IndexFolder, Parts
from arrowgraph.index.reads import Mode, Reads
from arrowgraph.storage.connection import Database
from arrowgraph.storage.key_index import KeyIndex
from arrowgraph.storage.key_lookup import Keys
from arrowgraph.storage.meta import DataFile, Meta
from arrowgraph.storage.segments import Segment, deletes_of, segments_of
from arrowgraph.storage.sizes import parse_size
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.views import view_statements

_DEFAULT_MEMORY_LIMIT = "2GB"
_LEAST_FOR_DUCKDB = 128 << 20

# Stores in memory bring their tables to each cursor, so they can all share one database.
_shared_database = Database()


class Store(ABC):
    """The raw tables that `meta` describes, the `parts` derived from them, and their `reads`."""

    meta: Meta
    parts: Parts
    reads: Reads

    @property
    def keys(self) -> Keys:
        raise UsageError("A graph in memory has only ids. Keys belong to a dataset.")

    def segments(self, table: str) -> list[Segment]:
        return segments_of(self.meta, table)

    def deletes(self, table: str) -> Segment:
        """The home of the parts that depend on the table's tombstones."""
        return deletes_of(self.meta, table)

    @abstractmethod
    def cursor(self) -> duckdb.DuckDBPyConnection:
        """A new connection with the dataset's views."""

    @abstractmethod
    def table_sql(self, table: str) -> str:
        """A FROM expression, valid on `cursor()`, for the table's raw columns."""

    @abstractmethod
    def scan(
        self, table: str, columns: Sequence[str], files: Sequence[DataFile]
    ) -> Iterator[pa.RecordBatch]:
        """The rows of `files`, in file order."""

    def tombstones(self, table: str) -> pa.Table:
        """See `Snapshot.tombstones`. Only a table on disk has any."""
        raise NotImplementedError

    @abstractmethod
    def check_current(self) -> None:
        """Raise if the tables were replaced after they were opened."""

    @contextmanager
    def session(self, **tables: pa.Table) -> Iterator[duckdb.DuckDBPyConnection]:
        """A cursor that also has `tables`, and whose errors are ours."""
        self.check_current()
        with query_errors(), self.cursor() as cursor:
            for name, table in tables.items():
                cursor.register(name, table)
            yield cursor

    def query(self, sql: str, **tables: pa.Table) -> pa.Table:
        with self.session(**tables) as cursor:
            return cursor.sql(sql).to_arrow_table()


class DiskStore(Store):
    def __init__(
        self, snapshot: Snapshot, reads: Mode = "auto", progress: bool | None = None
    ) -> None:
        self.snapshot = snapshot
        self.meta = snapshot.meta
        limit = self.meta.options.get("memory_limit") or _DEFAULT_MEMORY_LIMIT
        # The other half is for torch, the Parquet reader and the chunks on their way to disk.
        self._duckdb_bytes = max(parse_size(limit) // 2, _LEAST_FOR_DUCKDB)
        self.parts = IndexFolder(snapshot, progress)
        self.reads = Reads(reads, parse_size(limit))

    @cached_property
    def keys(self) -> Keys:
        return KeyIndex(self.snapshot)

    @cached_property
    def _database(self) -> Database:
        return self.snapshot.connect(self._duckdb_bytes)

    def cursor(self) -> duckdb.DuckDBPyConnection:
        return self._database.cursor()

    def table_sql(self, table: str) -> str:
        return self.snapshot.table_sql(table)

    def scan(
        self, table: str, columns: Sequence[str], files: Sequence[DataFile]
    ) -> Iterator[pa.RecordBatch]:
        return self.snapshot.scan(table, columns, files)

    def tombstones(self, table: str) -> pa.Table:
        return self.snapshot.tombstones(table)

    def check_current(self) -> None:
        self.snapshot.check_current()
        self.parts.keep_alive()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_database"}


class MemoryStore(Store):
    """`tables` have a dataset's raw columns and row order. `meta` lists each as one file."""

    def __init__(self, meta: Meta, tables: Mapping[str, pa.Table]) -> None:
        self.meta = meta
        self.tables = tables
        self.parts = Parts()
        self.reads = Reads("mapped", parse_size(_DEFAULT_MEMORY_LIMIT))

    def cursor(self) -> duckdb.DuckDBPyConnection:
        cursor = _shared_database.cursor()
        sources = {table: self.table_sql(table) for table in self.tables}
        for table, source in sources.items():
            cursor.register(source, self.tables[table])
        cursor.execute(";".join(view_statements(self.meta, sources, temporary=True)))
        return cursor

    def table_sql(self, table: str) -> str:
        return f"raw_{table}"

    def scan(
        self, table: str, columns: Sequence[str], files: Sequence[DataFile]
    ) -> Iterator[pa.RecordBatch]:
        return iter(self.tables[table].select(columns).to_batches(max_chunksize=1 << 16))

    def check_current(self) -> None:
        """Nothing else can reach these tables."""


@contextmanager
def query_errors() -> Iterator[None]:
    """Raise DuckDB's errors as `QueryError`."""
    try:
        yield
    except duckdb.Error as error:
        raise QueryError(str(error)) from None

"""Views that read a long run of small files once, since DuckDB opens each anew for every query."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import duckdb

from arrowgraph.storage.bundles import bundle_of, small_tail
from arrowgraph.storage.macros import all_statements
from arrowgraph.storage.meta import DataFile
from arrowgraph.storage.snapshot import FILE, Snapshot, tombstone_schema
from arrowgraph.storage.sql import read_parquet
from arrowgraph.storage.views import view_statements

_SCHEMA = "arrowgraph_small_files"


def define_for_many_queries(snapshot: Snapshot, connection: duckdb.DuckDBPyConnection) -> None:
    """Run `all_statements`, with views that have the same rows in the same order."""
    if isinstance(snapshot.path, Path):  # from a store, a query fetches only what it needs
        snapshot = _Loading(snapshot.path, snapshot.meta, snapshot.erasures, connection)
    for statement in all_statements(snapshot):
        connection.execute(statement)


def with_plain_views(
    cursor: duckdb.DuckDBPyConnection, snapshot: Snapshot
) -> duckdb.DuckDBPyConnection:
    """For a caller who needs the same order each time, and goes by a query's plan for that."""
    tables = snapshot.meta.tables
    loaded = cursor.sql(f"FROM duckdb_schemas() WHERE schema_name = '{_SCHEMA}'").fetchall()
    if loaded or any(table.deletes for table in tables.values()):
        sources = {table: _in_stored_order(snapshot, table) for table in tables}
        for statement in view_statements(snapshot.meta, sources, temporary=True):
            cursor.execute(statement)
    return cursor


def _in_stored_order(snapshot: Snapshot, table: str) -> str:
    """Leaving out dead rows is a join, after which DuckDB's threads decide the order."""
    stored = snapshot.meta.tables[table]
    if not stored.deletes:
        return snapshot.table_sql(table)
    time = '"time" NULLS FIRST, ' * ("time" in tombstone_schema(stored).names)
    rows = snapshot.table_sql(table, located=True)
    return f"(FROM {rows} ORDER BY {FILE}, {time}{stored.number})"


@dataclass(frozen=True)
class _Loading(Snapshot):
    connection: Any = None
    tables: dict[tuple[str, int], tuple[str, int]] = field(default_factory=dict)

    def files_sql(
        self, files: Sequence[DataFile], path_column: str | None = None, by_name: bool = True
    ) -> str:
        if small_tail(files) == len(files):
            return super().files_sql(files, path_column, by_name)
        if (key := (files[-1].path, len(files))) not in self.tables:
            self.tables[key] = self._load(files, by_name)
        table, start = self.tables[key]
        named = f", {FILE} AS {path_column}" if path_column else ""
        small = f"SELECT * EXCLUDE ({FILE}){named} FROM {table}"
        if not start:
            return f"({small})"
        large = super().files_sql(files[:start], path_column, by_name)
        return f"(FROM {large} UNION ALL BY NAME {small})"

    def _load(self, files: Sequence[DataFile], by_name: bool) -> tuple[str, int]:
        """A table with the rows of the last files, and the place of the first of those."""
        assert isinstance(self.path, Path)
        table = f"{_SCHEMA}.part_{len(self.tables)}"
        create = f"CREATE SCHEMA IF NOT EXISTS {_SCHEMA}; CREATE TABLE {table} AS FROM"
        if bundle := bundle_of(self.path, files):
            rows = read_parquet([bundle.path])
            if later := files[bundle.stop :]:
                rows += f" UNION ALL BY NAME FROM {super().files_sql(later, FILE, by_name)}"
            with suppress(duckdb.IOException):  # a writer has just replaced it
                self.connection.execute(f"{create} {rows}")
                return table, bundle.start
        start = small_tail(files)
        self.connection.execute(f"{create} {super().files_sql(files[start:], FILE, by_name)}")
        return table, start

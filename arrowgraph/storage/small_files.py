"""Views that read a long run of small files once, since DuckDB opens each anew for every query."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import duckdb

from arrowgraph.storage.macros import all_statements
from arrowgraph.storage.meta import DataFile
from arrowgraph.storage.snapshot import Snapshot

_SCHEMA = "arrowgraph_small_files"
_FEWEST_FILES = 8
_FILE_BYTES = 1 << 20
_TABLE_BYTES = 16 << 20


def statements_for_many_queries(snapshot: Snapshot) -> list[str]:
    """As `all_statements`, with the same rows in the same order."""
    if not isinstance(snapshot.path, Path):  # from a store, a query fetches only what it needs
        return all_statements(snapshot)
    loading = _Loading(snapshot.path, snapshot.meta, snapshot.erasures)
    views = all_statements(loading)
    tables = [f"CREATE TABLE {name} AS FROM {source}" for source, name in loading.tables.items()]
    return [f"CREATE SCHEMA {_SCHEMA}", *tables, *views] if tables else views


def with_plain_views(
    cursor: duckdb.DuckDBPyConnection, snapshot: Snapshot
) -> duckdb.DuckDBPyConnection:
    """For a caller who goes by a query's plan, which must not depend on the files' sizes."""
    if cursor.sql(f"FROM duckdb_schemas() WHERE schema_name = '{_SCHEMA}'").fetchall():
        for statement in snapshot.view_statements(temporary=True):
            cursor.execute(statement)
    return cursor


@dataclass(frozen=True)
class _Loading(Snapshot):
    tables: dict[str, str] = field(default_factory=dict)  # by their FROM expressions

    def files_sql(
        self, files: Sequence[DataFile], path_column: str | None = None, by_name: bool = True
    ) -> str:
        start, room = len(files), _TABLE_BYTES
        while start and files[start - 1].size <= min(_FILE_BYTES, room):
            start -= 1
            room -= files[start].size
        if len(files) - start < _FEWEST_FILES:
            return super().files_sql(files, path_column, by_name)
        small = super().files_sql(files[start:], path_column, by_name)
        table = self.tables.setdefault(small, f"{_SCHEMA}.part_{len(self.tables)}")
        if not start:
            return f"(FROM {table})"
        large = super().files_sql(files[:start], path_column, by_name)
        return f"(FROM {large} UNION ALL BY NAME FROM {table})"

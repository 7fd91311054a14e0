"""What a `Dataset` holds between calls: its version, its database, and what it has checked."""

from __future__ import annotations

from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from arrowgraph.exceptions import StaleDatasetError
from arrowgraph.storage.connection import Database, register_remote_files
from arrowgraph.storage.macros import all_statements, tables_read
from arrowgraph.storage.small_files import define_for_many_queries, with_plain_views
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.typed_views import attach_typed_views

if TYPE_CHECKING:
    from arrowgraph.storage.key_index import KeyIndex


class OpenVersion:
    """One version, which it follows into the files that an erasure has cleaned. It pickles."""

    def __init__(self, snapshot: Snapshot, memory_limit: int | str | None) -> None:
        self.snapshot, self.memory_limit = snapshot.with_memory_limit(memory_limit), memory_limit
        self._checked: set[str] = set()  # what has been read for damage already

    def __reduce__(self) -> tuple[Any, ...]:
        return OpenVersion, (self.snapshot, self.memory_limit)

    def current(self) -> Snapshot:
        """The version as it is stored now. Raises if it has been vacuumed or overwritten."""
        try:
            self.snapshot.check_stored()
        except StaleDatasetError:
            self.snapshot.check_same_dataset()
            again = Snapshot.open(self.snapshot.path, self.snapshot.meta.version)
            self.snapshot = again.with_memory_limit(self.memory_limit)
            self._checked.clear()
            vars(self).pop("_database", None)
            vars(self).pop("_keys", None)
        return self.snapshot

    def cursor(self) -> duckdb.DuckDBPyConnection:
        """A connection of the caller's own, with the views and macros."""
        self.current()
        return self._database.cursor()

    def keys(self) -> KeyIndex:
        self.current()
        return self._keys

    def training_cursor(self, query: str) -> duckdb.DuckDBPyConnection:
        """As `cursor`, with the query's tables read for damage, and a plan that never varies."""
        for table in tables_read(self.current().meta, query):
            if table not in self._checked:
                self.snapshot.check_contents(table)
                self._checked.add(table)
        return with_plain_views(self.cursor(), self.snapshot)

    def attach(self, connection: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
        statements = all_statements(self.current(), temporary=True)
        if not isinstance(self.snapshot.path, Path):
            register_remote_files(connection)
        for statement in statements:
            connection.execute(statement)
        attach_typed_views(connection, self.snapshot.meta)
        return connection

    @cached_property
    def _keys(self) -> KeyIndex:
        from arrowgraph.storage.key_index import KeyIndex  # `info` and `sql` do without it

        return KeyIndex(self.snapshot)

    @cached_property
    def _database(self) -> Database:
        define = partial(define_for_many_queries, self.snapshot)
        return Database(prepare=define, memory_limit=self.memory_limit)

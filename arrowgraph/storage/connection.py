"""DuckDB connections that stay offline, keep UTC, spill to disk and survive a fork."""

from __future__ import annotations

import ctypes
import gc
import os
import tempfile
import threading
import uuid
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

import duckdb

from arrowgraph._machine import cores
from arrowgraph.storage.sizes import parse_size
from arrowgraph.storage.sql import REMOTE_PROTOCOL

# Each of DuckDB's threads needs room of its own; with less, sorts fail instead of spilling.
_BYTES_A_THREAD = 128 << 20

_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_serving_remote_files = False


class Database:
    """An in-memory DuckDB database that on first use is opened, given `statements`, and `prepare`d.

    A forked child opens its own. It never touches its parent's: using, closing or dropping an
    inherited connection hangs or crashes.
    """

    _connection: duckdb.DuckDBPyConnection | None
    _cursors: weakref.WeakSet[duckdb.DuckDBPyConnection]
    _lock: threading.Lock

    def __init__(
        self,
        statements: Sequence[str] = (),
        *,
        prepare: Callable[[duckdb.DuckDBPyConnection], None] | None = None,
        memory_limit: int | str | None = None,
        spill_folder: Path | None = None,
        threads: int | None = None,
    ) -> None:
        self._statements, self._prepare = statements, prepare
        self._memory_limit = None if memory_limit is None else parse_size(memory_limit)
        self._spill_folder, self._threads = spill_folder, threads
        self._reset()
        _databases.add(self)

    def cursor(self) -> duckdb.DuckDBPyConnection:
        """A connection of the caller's own, so that open results never get in each other's way."""
        with self._lock:
            if self._connection is None:
                self._connection = self._open()
            register_remote_files(self._connection)
            cursor = self._connection.cursor()
            self._cursors.add(cursor)
            return cursor

    def close(self) -> None:
        """Free the memory and spill files now. Cursors stop working."""
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    def __enter__(self) -> Database:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _reset(self) -> None:
        self._connection = None
        self._cursors = weakref.WeakSet()
        self._lock = threading.Lock()

    def _open(self) -> duckdb.DuckDBPyConnection:
        # DuckDB makes the spill folder when it needs it, and removes it on closing.
        spill = Path(self._spill_folder or tempfile.gettempdir()) / f"arrowgraph-{uuid.uuid4().hex}"
        config: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": str(spill),
        }
        if self._memory_limit is not None:
            config["memory_limit"] = f"{self._memory_limit}B"
            most = max(1, self._memory_limit // _BYTES_A_THREAD)
            config["threads"] = min(self._threads or cores(), most)
        connection = duckdb.connect(config=config)
        connection.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'")
        # Otherwise a table name in a query could resolve to one of our own Python variables.
        connection.execute("SET GLOBAL python_enable_replacements = false")
        register_remote_files(connection)
        for statement in self._statements:
            connection.execute(statement)
        if self._prepare is not None:
            self._prepare(connection)
        return connection

    def _abandon(self) -> None:
        for inherited in (self._connection, *self._cursors):
            # A reference that is never given back outlives even the interpreter's shutdown.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))
        self._reset()


def serve_remote_files() -> None:
    """From now on, let connections read object stores. Until then they spare the import."""
    global _serving_remote_files
    _serving_remote_files = True


def register_remote_files(connection: duckdb.DuckDBPyConnection) -> None:
    if _serving_remote_files and not connection.filesystem_is_registered(REMOTE_PROTOCOL):
        from arrowgraph.storage.remote_sql import DatasetFiles

        connection.register_filesystem(DatasetFiles())


def _abandon_inherited() -> None:
    gc.freeze()  # the parent's garbage may hold connections that no Database knows
    for database in list(_databases):
        database._abandon()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_inherited)

"""A connection for looking at a dataset."""

from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from arrowgraph.exceptions import ArrowGraphError, QueryError
from arrowgraph.storage.connection import Database
from arrowgraph.storage.macros import all_statements
from arrowgraph.storage.snapshot import Snapshot

Connection = duckdb.DuckDBPyConnection


@contextmanager
def connected(snapshot: Snapshot, memory_limit: int | str | None = None) -> Iterator[Connection]:
    """A connection with the views and macros. In the block, DuckDB's errors become `QueryError`."""
    snapshot.check_current()
    try:
        with Database(all_statements(snapshot), memory_limit=memory_limit) as database:
            yield database.cursor()
    except (duckdb.Error, OSError) as error:
        # An Arrow stream passes DuckDB's message on in an OSError that has no error number.
        if isinstance(error, ArrowGraphError) or getattr(error, "errno", None) is not None:
            raise
        snapshot.check_current()
        raise QueryError(str(error)) from error

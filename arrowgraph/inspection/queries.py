"""A connection for looking at a dataset."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from arrowgraph.exceptions import ArrowGraphError, QueryError
from arrowgraph.storage.connection import Database
from arrowgraph.storage.macros import all_statements
from arrowgraph.storage.meta import Meta
from arrowgraph.storage.snapshot import Snapshot

Connection = duckdb.DuckDBPyConnection
# The column of a view that a source's column with each role becomes.
_ROLE_COLUMNS = {
    "src": "src_key",
    "dst": "dst_key",
    "type": "type_name",
    **{role: role for role in ("key", "time", "weight", "removed_at")},
}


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
        raise QueryError(str(error) + _hint(str(error), snapshot.meta)) from error


def _hint(message: str, meta: Meta) -> str:
    """What DuckDB's message cannot know: how the views differ from the source."""
    if re.search(r"Table with name .* does not exist", message):
        return f"\nThe views are: {', '.join([*meta.tables, 'degrees'])}."
    if missing := re.search(r'Referenced column "(.*)" (?:was )?not found', message):
        for table in meta.options.get("tables", ()):
            for role, column in _ROLE_COLUMNS.items():
                if table.get(role) and table[role].casefold() == missing[1].casefold() != column:
                    return f"\nThe source's column {table[role]!r} is called {column} here."
    has_moments = meta.temporal and meta.time_unit.is_time_ordered
    if has_moments and re.search(r"convert string '\d{4}-\d\d-.*' to INT64", message):
        return "\nThe column time holds ticks. Compare dates with timestamp."
    return ""

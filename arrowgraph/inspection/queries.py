"""A connection for looking at a dataset, and the part of the graph that is looked at."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import duckdb

from arrowgraph.exceptions import ArgumentError, ArgumentTypeError, ArrowGraphError, QueryError
from arrowgraph.inspection.wording import counted, is_untyped, shortened
from arrowgraph.storage.connection import Database
from arrowgraph.storage.macros import all_statements
from arrowgraph.storage.meta import Meta
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.views import OWN_COLUMNS, timestamp_sql

Connection = duckdb.DuckDBPyConnection
EVENT_ORDER = '"time" NULLS FIRST, eid'
# The column of a view that a source's column with each role becomes.
_ROLE_COLUMNS = {
    "src": "src_key",
    "dst": "dst_key",
    "type": "type_name",
    **{role: role for role in ("key", "time", "weight", "removed_at")},
}


@contextmanager
def connected(
    snapshot: Snapshot, memory_limit: int | str | None = None, *, checked: Iterable[str] = ()
) -> Iterator[Connection]:
    """A connection with the views and macros. In the block, DuckDB's errors become `QueryError`.

    The `checked` tables are first read for damage, which DuckDB would not notice.
    """
    snapshot.check_stored()
    for table in checked:
        snapshot.check_contents(table)
    try:
        with Database(all_statements(snapshot), memory_limit=memory_limit) as database:
            yield database.cursor()
    except (duckdb.Error, OSError) as error:
        # An Arrow stream passes DuckDB's message on in an OSError that has no error number.
        if isinstance(error, ArrowGraphError) or getattr(error, "errno", None) is not None:
            raise
        snapshot.check_stored()
        raise QueryError(str(error) + _hint(str(error), snapshot.meta)) from error


def _typed_views(meta: Meta) -> str:
    names = [f"node.{name}" for name in meta.node_types]
    names += [f"edge.{name}" for name in dict.fromkeys(meta.edge_types)]
    return f" By type: {shortened(names, 24)}." if len(names) > 2 else ""


def _hint(message: str, meta: Meta) -> str:
    """What DuckDB's message cannot know: how the views differ from the source."""
    if re.search(r"Table with name .* does not exist", message):
        return f"\nThe views are: {', '.join([*meta.tables, 'degrees'])}.{_typed_views(meta)}"
    if missing := re.search(r'Referenced column "(.*)" (?:was )?not found', message):
        for table in meta.options.get("tables", ()):
            for role, column in _ROLE_COLUMNS.items():
                if table.get(role) and table[role].casefold() == missing[1].casefold() != column:
                    return f"\nThe source's column {table[role]!r} is called {column} here."
    has_moments = meta.temporal and meta.time_unit.is_time_ordered
    if has_moments and re.search(r"convert string '\d{4}-\d\d-.*' to INT64", message):
        return "\nThe column time holds ticks. Compare dates with timestamp."
    return ""


@dataclass(frozen=True)
class Selection:
    """The edges that pass `where`, an SQL predicate on the `edges` view; the first `limit` of them.

    With either, the nodes are those edges' ends. With neither, they are all nodes.
    """

    where: str | None = None
    limit: int | None = None

    def __post_init__(self) -> None:
        if self.where is not None and not isinstance(self.where, str):
            raise ArgumentTypeError(
                f"where must be SQL text like 'weight > 1', not {self.where!r}."
            )
        if self.where is not None and not self.where.strip():
            raise ArgumentError(
                "where is empty. Give a predicate like 'weight > 1', or leave it out."
            )
        if self.limit is not None and not (isinstance(self.limit, int) and self.limit >= 0):
            raise ArgumentError(f"limit must be an int from 0 up, not {self.limit!r}.")

    @property
    def is_whole(self) -> bool:
        return self.where is None and self.limit is None

    def edges_sql(self) -> str:
        """A query for the rows of the `edges` view, in no particular order."""
        # The line break ends a comment in the predicate.
        where = "" if self.where is None else f" WHERE ({self.where}\n)"
        first = "" if self.limit is None else f" ORDER BY {EVENT_ORDER} LIMIT {self.limit:d}"
        return f"SELECT * FROM edges{where}{first}"

    def fix(self, connection: Connection) -> None:
        """Define `chosen_edges(eid, src, dst, time)`, and `chosen_nodes` like the `nodes` view.

        The predicate runs once, so the two agree even if it calls `random()`.
        """
        kind = "VIEW" if self.is_whole else "TABLE"
        ends = "WHERE id IN (SELECT unnest([src, dst]) FROM chosen_edges)"
        connection.sql(self.edges_sql())  # so that an error quotes no SQL of ours
        connection.execute(f"""
            CREATE TEMPORARY {kind} chosen_edges AS
                SELECT eid, src, dst, "time" FROM ({self.edges_sql()});
            CREATE TEMPORARY VIEW chosen_nodes AS FROM nodes {"" if self.is_whole else ends}""")

    def edges_filter(self) -> str:
        """After `fix`, a predicate for the chosen edges."""
        return "true" if self.is_whole else "eid IN (SELECT eid FROM chosen_edges)"

    def events_filter(self, connection: Connection, snapshot: Snapshot, table: str) -> str:
        """After `fix`, a predicate for the chosen rows of `node_events` or `node_labels`.

        They are the chosen nodes', at the times that the selection takes in. Each node's last
        event before the first chosen edge is among them too, as its state at the start.
        """
        if self.is_whole:
            return "true"
        rows = f"""(
            SELECT eid, id, "time" FROM {snapshot.table_sql(table)}
            WHERE id IN (SELECT id FROM chosen_nodes))"""
        first, last = (f'(SELECT {end}("time") FROM chosen_edges)' for end in ("min", "max"))
        before, after = (
            self._also_takes(connection, snapshot.meta, rows, side) for side in ("min", "max")
        )
        query = f"""
            SELECT eid FROM {rows} WHERE CASE
                WHEN "time" < {first} THEN {before}
                WHEN "time" > {last} THEN {after}
                ELSE true END"""
        if table == "node_events":
            query += f"""
                UNION SELECT arg_max(eid, ("time", eid)) FROM {rows}
                WHERE "time" < {first} GROUP BY id"""
        connection.execute(f"CREATE TEMPORARY TABLE chosen_{table} AS {query}")
        if left_out := _count(connection, rows) - _count(connection, f"chosen_{table}"):
            noun = table.removesuffix("s").replace("_", " ")
            warnings.warn(
                f"Left out {counted(left_out, noun)} of the chosen nodes, at times that --where or "
                "--limit (where=, limit=) rule out.",
                stacklevel=2,
            )
        return f"eid IN (SELECT eid FROM chosen_{table})"

    def _also_takes(self, connection: Connection, meta: Meta, rows: str, side: str) -> str:
        """A predicate for the times of `rows` that are wanted beyond the chosen edges' on one side.

        Those are the times at which the edge at that end ("min" or "max") would be chosen too.
        """
        is_cut_short = self.limit == _count(connection, "chosen_edges") < meta.tables["edges"].rows
        if side == "max" and is_cut_short:
            return "false"
        moments = {'"time"': 'other."time"'}
        if meta.time_unit.is_time_ordered:
            moments['"timestamp"'] = timestamp_sql('other."time"', meta.time_unit)
        where = f"WHERE ({self.where or 'true'}\n)"
        try:
            connection.sql(
                f"FROM (SELECT * EXCLUDE ({', '.join(moments)}) FROM edges) edges {where}"
            )
        except duckdb.BinderException:  # so it asks about time
            moved = ", ".join(f"{value} AS {name}" for name, value in moments.items())
            return f""""time" IN (SELECT "time" FROM (
                SELECT edge.* REPLACE ({moved})
                FROM (SELECT DISTINCT "time" FROM {rows}) other, edges edge
                WHERE eid = (
                    SELECT arg_{side}(eid, ("time", eid)) FROM chosen_edges WHERE "time" NOT NULL)
            ) edges {where})"""
        return "true"


def _count(connection: Connection, source: str) -> int:
    return int(connection.sql(f"SELECT count(*) FROM {source}").fetchall()[0][0])


def user_columns(meta: Meta, table: str, wanted: Sequence[str] | str | None = None) -> list[str]:
    """The user's own columns of a table: `wanted`, checked, or else all."""
    names = [name for name in meta.tables[table].schema.names if name not in OWN_COLUMNS[table]]
    if wanted is None:
        return names
    chosen = [wanted] if isinstance(wanted, str) else list(dict.fromkeys(wanted))
    for name in chosen:
        if name not in names:
            raise ArgumentError(
                f"{name!r} is not one of your own columns of {table}, which are: "
                f"{', '.join(names) or 'none'}."
            )
    return chosen


def type_sql(names: Sequence[str]) -> str | None:
    """The view's column that says a row's type as the source did; None if there are no types."""
    if is_untyped(names):
        return None
    return "type" if all(name == str(number) for number, name in enumerate(names)) else "type_name"

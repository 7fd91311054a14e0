"""The part of a graph that an export takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from arrowgraph.exceptions import ArgumentError, ArgumentTypeError
from arrowgraph.inspection.queries import Connection
from arrowgraph.inspection.wording import is_untyped
from arrowgraph.storage.meta import Meta
from arrowgraph.storage.views import OWN_COLUMNS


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
        first = "" if self.limit is None else f' ORDER BY "time", eid LIMIT {self.limit:d}'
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

    def rows_filter(self, table: str) -> str:
        """After `fix`, a predicate for a table's chosen rows.

        Node events and labels are those of the chosen nodes, within the chosen edges' times.
        """
        if self.is_whole:
            return "true"
        if table == "edges":
            return "eid IN (SELECT eid FROM chosen_edges)"
        of_nodes = "id IN (SELECT id FROM chosen_nodes)"
        if table == "nodes":
            return of_nodes
        first, last = (f'(SELECT {end}("time") FROM chosen_edges)' for end in ("min", "max"))
        return f'{of_nodes} AND "time" BETWEEN {first} AND {last}'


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

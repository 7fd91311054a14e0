"""Each relation's size, and the rows that point at nothing or at something younger."""

from __future__ import annotations

from dataclasses import dataclass

from arrowgraph.inspection.queries import Connection
from arrowgraph.storage.graph_schema import FORWARD, RELATIONS_SQL, Relation, with_found
from arrowgraph.storage.meta import Meta
from arrowgraph.storage.sql import quote_name

_ENDS = "edges e JOIN nodes s ON s.id = e.src JOIN nodes d ON d.id = e.dst"
_OLDER = '(e."time" < s.created_at OR e."time" < d.created_at)'


@dataclass(frozen=True)
class Rows:
    """`sql` lists them."""

    count: int = 0
    sql: str | None = None


_NONE = Rows()


@dataclass(frozen=True)
class RelationFacts:
    """`label` is the relation's name or, for a link, its column's.

    `older` are a link's rows that were created before their parent, or the edges that are earlier
    than one of their nodes.
    """

    relation: Relation
    label: str
    edges: int
    timed: int
    dangling: Rows = _NONE
    older: Rows = _NONE


def measure_relations(connection: Connection, meta: Meta) -> list[RelationFacts]:
    """Of all but the links' reverses."""
    relations = meta.relations
    if not meta.knows_relations and len(meta.node_types) == 1:  # which needs no join
        relations = with_found(relations, ((0, n, 0) for n in range(len(meta.edge_types))))
    elif not meta.knows_relations:
        relations = with_found(relations, connection.sql(RELATIONS_SQL).fetchall())
    counts = _counts(connection, meta, len({r.type for r in relations}) < len(relations))
    measured = []
    for relation in (each for each in relations if not each.reverse):
        label, found = meta.edge_types[relation.type], {}
        ends = relation.src, relation.type, relation.dst
        edges, timed, older = counts.get(ends) or counts.get((relation.type,), (0, 0, 0))
        if relation.link:
            label, found = label.removeprefix(FORWARD), _link_rows(connection, meta, relation)
        elif older:
            chosen = f"(s.type, e.type, d.type) = {ends}"
            found["older"] = Rows(older, f"SELECT e.* FROM {_ENDS} WHERE {chosen} AND {_OLDER}")
        measured.append(RelationFacts(relation, label, edges, timed, **found))
    return measured


def _counts(
    connection: Connection, meta: Meta, by_ends: bool
) -> dict[tuple[int, ...], tuple[int, ...]]:
    """The edges, the timed and the older ones: by type or, if that takes the nodes, by relation."""
    tests_age = meta.has_created_at and not all(each.link for each in meta.relations)
    older = f"count(*) FILTER ({_OLDER})" if tests_age else "0"
    keys, source = (
        ("s.type, e.type, d.type", _ENDS) if by_ends or tests_age else ("e.type", "edges e")
    )
    query = f'SELECT {keys}, count(*), count(e."time"), {older} FROM {source} GROUP BY {keys}'
    return {row[:-3]: row[-3:] for row in connection.sql(query).fetchall()}


def _link_rows(connection: Connection, meta: Meta, link: Relation) -> dict[str, Rows]:
    column = f"c.{quote_name(str(link.link))}"
    joined = (
        f"nodes c LEFT JOIN (FROM nodes WHERE nodes.type = {link.dst}) p "
        f"ON p.key::VARCHAR = {column}::VARCHAR WHERE c.type = {link.src}"
    )
    checks = {"dangling": (column, f"{column} IS NOT NULL AND p.id IS NULL")}
    if {link.src, link.dst} <= meta.timed_node_types:
        shown = f"{column}, c.created_at, p.created_at AS parent_created_at"
        checks["older"] = shown, "c.created_at < p.created_at"
    counts = ", ".join(f"count(*) FILTER ({condition})" for _, condition in checks.values())
    found = connection.sql(f"SELECT {counts} FROM {joined}").fetchall()[0]
    return {
        name: Rows(count, f"SELECT c.key, {shown} FROM {joined} AND {condition}")
        for (name, (shown, condition)), count in zip(checks.items(), found, strict=True)
    }

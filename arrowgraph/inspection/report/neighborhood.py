"""A neighbourhood that is small enough to draw."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import duckdb

from arrowgraph.exceptions import UnknownKeyError
from arrowgraph.inspection.queries import Connection

_FIRST_RING = 8
_EACH_IN_SECOND_RING = 4


@dataclass(frozen=True)
class Neighborhood:
    """`branches` maps the centre's busiest neighbours to theirs, each node appearing once.

    `links` counts the edges of each (src, dst) pair of these nodes that has an end at the centre
    or in the first ring. `keys` and `types` are by node id.
    """

    center: int
    neighbors: int
    branches: dict[int, list[int]]
    links: dict[tuple[int, int], int]
    keys: dict[int, str]
    types: dict[int, str | None]


def typical_node(connection: Connection) -> int | None:
    """A node that is busy but no hub, from `active_nodes`; None if there are no edges."""
    found = connection.sql("""
        SELECT id FROM active_nodes
        ORDER BY abs(ln(out_degree + in_degree) - ln(100)), id LIMIT 1""").fetchall()
    return found[0][0] if found else None


def node_with_key(connection: Connection, key: int | str, node_type: str | None) -> int:
    query = "SELECT id FROM k_hop(?, 0, node_type := ?)"
    with suppress(duckdb.ConversionException):  # text, where the keys are numbers
        if found := connection.execute(query, [key, node_type]).fetchall():
            return int(found[0][0])
    raise UnknownKeyError(f"No node has the key {key!r}. `SELECT key FROM nodes` lists the keys.")


def measure_neighborhood(connection: Connection, center: int) -> Neighborhood:
    _gather_links(connection, [center])
    met = _busiest(connection, [center], _FIRST_RING)
    query = "SELECT count(DISTINCT other) FROM ends WHERE own = $1 AND other != $1"
    neighbors = connection.execute(query, [center]).fetchall()[0][0]
    branches: dict[int, list[int]] = {other: [] for _, other in met}
    shown = {center, *branches}
    if branches:
        _gather_links(connection, shown)
        for own, other in _busiest(connection, shown, _FIRST_RING * _EACH_IN_SECOND_RING):
            has_room = own in branches and len(branches[own]) < _EACH_IN_SECOND_RING
            if has_room and other not in shown:
                branches[own].append(other)
                shown.add(other)
    ids = _listed(shown)
    links = connection.sql(f"FROM links WHERE src IN {ids} AND dst IN {ids} ORDER BY ALL")
    nodes = connection.sql(f'SELECT id, "key", type_name FROM nodes WHERE id IN {ids}').fetchall()
    return Neighborhood(
        center,
        neighbors,
        branches,
        links={(src, dst): edges for src, dst, edges in links.fetchall()},
        keys={node: str(key) for node, key, _ in nodes},
        types={node: type_name for node, _, type_name in nodes},
    )


def _gather_links(connection: Connection, nodes: Iterable[int]) -> None:
    ids = _listed(nodes)
    connection.execute(f"""
        CREATE OR REPLACE TEMPORARY TABLE links AS
        SELECT src, dst, count(*) AS edges FROM edges WHERE src IN {ids} OR dst IN {ids}
        GROUP BY src, dst;
        CREATE OR REPLACE TEMPORARY VIEW ends AS
        SELECT src AS own, dst AS other, edges FROM links
        UNION ALL SELECT dst, src, edges FROM links""")


def _busiest(connection: Connection, nodes: Iterable[int], most: int) -> list[tuple[int, int]]:
    """(node, neighbour) for each node's `most` busiest neighbours outside `nodes`, best first."""
    ids = _listed(nodes)
    return connection.sql(f"""
        SELECT own, other FROM (
            SELECT own, other,
                row_number() OVER (PARTITION BY own ORDER BY sum(edges) DESC, other) AS place
            FROM ends WHERE own IN {ids} AND other NOT IN {ids} GROUP BY own, other)
        WHERE place <= {most} ORDER BY place, own""").fetchall()


def _listed(nodes: Iterable[int]) -> str:
    return f"({', '.join(map(str, sorted(nodes)))})"

"""The chosen edges and nodes, as Arrow tables."""

from collections.abc import Sequence

import pyarrow as pa

from arrowgraph._machine import total_memory
from arrowgraph.exceptions import ArgumentError
from arrowgraph.inspection.queries import connected
from arrowgraph.inspection.selection import Selection
from arrowgraph.storage.sizes import format_size
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.sql import quote_name


def load(
    snapshot: Snapshot,
    selection: Selection,
    edge_columns: Sequence[str],
    node_columns: Sequence[str],
    *,
    bytes_an_edge: int,
) -> tuple[pa.Table, pa.Table]:
    """These columns of the views: the edges in event order, and the nodes by id."""
    edge_names, node_names = (
        ", ".join(map(quote_name, dict.fromkeys(names))) for names in (edge_columns, node_columns)
    )
    with connected(snapshot) as connection:
        selection.fix(connection)
        _check_room(
            connection.sql("SELECT count(*) FROM chosen_edges").fetchall()[0][0], bytes_an_edge
        )
        edges = connection.sql(
            f"SELECT {edge_names} FROM edges WHERE {selection.rows_filter('edges')} "
            'ORDER BY "time", eid'
        )
        nodes = connection.sql(f"SELECT {node_names} FROM chosen_nodes ORDER BY id")
        return edges.to_arrow_table(), nodes.to_arrow_table()


def _check_room(edges: int, bytes_an_edge: int) -> None:
    memory = total_memory()
    if edges * bytes_an_edge > memory:
        raise ArgumentError(
            f"{edges:,} edges would take about {format_size(edges * bytes_an_edge)}, and this "
            f"machine has {format_size(memory)}. Choose fewer with where= or limit=."
        )

"""`to_networkx`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgraph._optional import require
from arrowgraph.inspection.in_memory.loading import load
from arrowgraph.inspection.selection import Selection, type_sql, user_columns
from arrowgraph.storage.snapshot import Snapshot

_BYTES_AN_EDGE = 700
_BYTES_A_VALUE = 32


def to_networkx(
    snapshot: Snapshot,
    *,
    where: str | None = None,
    limit: int | None = None,
    columns: Sequence[str] | None = None,
) -> Any:
    """A `MultiDiGraph` of the edges that pass `where`, or of the first `limit` of them.

    A node is its key, or `(type, key)` if several types have their own key spaces. An edge's key
    is its `eid`. Attributes are `weight`, `type`, `time` and `removed_at` where the dataset has
    them, the nodes' own columns, and the edges' own `columns` (left out: all). A null is left out.
    """
    networkx = require("networkx", "to_networkx", "networkx")
    meta = snapshot.meta
    stored = meta.tables["edges"]
    own = user_columns(meta, "edges", columns)
    times = [name for name in ("time", "removed_at") if name in stored.schema.names]
    edge_attributes = _attributes(type_sql(meta.edge_types), [*times, *own])
    node_attributes = _attributes(type_sql(meta.node_types), user_columns(meta, "nodes"))
    values = sum(stored.widths.get(name, 1) for name in own)
    edges, nodes = load(
        snapshot,
        Selection(where, limit),
        ["eid", "src", "dst", *edge_attributes],
        ["id", "key", "type_name", *node_attributes],
        bytes_an_edge=_BYTES_AN_EDGE + _BYTES_A_VALUE * values,
    )
    names = nodes["key"].to_pylist()
    if meta.typed_keys and len(meta.node_types) > 1:
        names = list(zip(nodes["type_name"].to_pylist(), names, strict=True))
    sources, destinations = (
        map(names.__getitem__, np.searchsorted(nodes["id"], edges[end]).tolist())
        for end in ("src", "dst")
    )
    graph = networkx.MultiDiGraph()
    graph.add_nodes_from(zip(names, _dicts(nodes, node_attributes), strict=True))
    eids, attributes = edges["eid"].to_pylist(), _dicts(edges, edge_attributes)
    graph.add_edges_from(zip(sources, destinations, eids, attributes, strict=True))
    return graph


def _attributes(type_column: str | None, more: Sequence[str]) -> dict[str, str]:
    """For each column, the name of its attribute."""
    typed = {} if type_column is None else {type_column: "type"}
    return {**typed, "weight": "weight", **{name: name for name in more}}


def _dicts(table: pa.Table, attributes: dict[str, str]) -> list[dict[str, Any]]:
    chosen = table.select(list(attributes)).rename_columns(list(attributes.values()))
    rows: list[dict[str, Any]] = chosen.to_pylist()
    if any(column.null_count for column in chosen.columns):
        return [{name: value for name, value in row.items() if value is not None} for row in rows]
    return rows

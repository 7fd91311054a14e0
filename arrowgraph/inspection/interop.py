"""The edges as the objects of other libraries: Arrow tables, NetworkX graphs, Dask frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgraph._machine import total_memory
from arrowgraph._optional import require
from arrowgraph.exceptions import ArgumentError
from arrowgraph.inspection.queries import EVENT_ORDER, Selection, connected, type_sql, user_columns
from arrowgraph.storage.connection import Database
from arrowgraph.storage.live_rows import LiveRows
from arrowgraph.storage.macros import tables_read
from arrowgraph.storage.meta import DataFile
from arrowgraph.storage.parquet_files import without_always
from arrowgraph.storage.sizes import format_size
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.sql import quote_name
from arrowgraph.storage.views import view_query

# In a NetworkX graph.
_BYTES_AN_EDGE = 700
_BYTES_A_VALUE = 32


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
    tables = tables_read(snapshot.meta, "edges nodes", selection.where)
    with connected(snapshot, checked=tables) as connection:
        selection.fix(connection)
        _check_room(
            connection.sql("SELECT count(*) FROM chosen_edges").fetchall()[0][0], bytes_an_edge
        )
        chosen = selection.edges_filter()
        edges = connection.sql(
            f"SELECT {edge_names} FROM edges WHERE {chosen} ORDER BY {EVENT_ORDER}"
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


def to_dask(snapshot: Snapshot) -> Any:
    frames = require("dask.dataframe", "to_dask()", "'dask[dataframe]'")
    read = _EdgeReader(snapshot)
    files = list(snapshot.meta.tables["edges"].files)
    return frames.from_map(read, files, meta=read(None), label="edges", enforce_metadata=False)


@dataclass(frozen=True)
class _EdgeReader:
    snapshot: Snapshot

    def __dask_tokenize__(self) -> tuple[str, str, int]:
        return str(self.snapshot.path), self.snapshot.meta.dataset_id, self.snapshot.meta.version

    def __call__(self, file: DataFile | None, columns: Sequence[str] | None = None) -> Any:
        """One file's rows of the `edges` view. Arrow dtypes are the same with and without nulls."""
        import pandas

        meta = self.snapshot.meta
        if file:
            self.snapshot.check_checksum(file)
        batches = LiveRows(self.snapshot, "edges").scan(files=[file] if file else [])
        with Database() as database:
            cursor = database.cursor()
            stored = pa.Table.from_batches(batches, meta.tables["edges"].schema)
            cursor.register("stored", without_always(stored) if meta.timeless_edges else stored)
            rows = cursor.sql(view_query(meta, "edges", "stored")).to_arrow_table()
        return (rows if columns is None else rows.select(columns)).to_pandas(
            types_mapper=lambda kind: (
                None if pa.types.is_dictionary(kind) else pandas.ArrowDtype(kind)
            )
        )

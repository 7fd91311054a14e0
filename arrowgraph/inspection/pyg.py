"""The edges as one of PyG's graphs, in memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgraph._optional import require
from arrowgraph.exceptions import ArgumentError
from arrowgraph.inspection.interop import load
from arrowgraph.inspection.queries import Selection
from arrowgraph.storage.chosen import inputs_and_labels
from arrowgraph.storage.columns import label_column
from arrowgraph.storage.computed import feature_column, sources_of
from arrowgraph.storage.features import (
    feature_width,
    features_by_type,
)
from arrowgraph.storage.graph_schema import CREATED_AT
from arrowgraph.storage.meta import ALWAYS, Feature, Meta
from arrowgraph.storage.snapshot import Snapshot, with_always

_KINDS = {"data": "Data", "hetero": "HeteroData", "heterodata": "HeteroData"}
_KINDS |= {"temporal": "TemporalData", "temporaldata": "TemporalData"}
_BYTES_AN_EDGE = 120
_BYTES_A_VALUE = 12
_NO_LABEL = -1

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class _Rows:
    table: pa.Table
    meta: Meta
    name: str
    features: Sequence[Feature]
    labels: Sequence[Feature]

    def __getitem__(self, column: str) -> np.ndarray:
        return np.asarray(self.table[column].to_numpy())

    def of_type(self, number: int, positions: np.ndarray) -> _Rows:
        """The rows at `positions`, which all have this type, with only that type's columns."""
        features, labels = (
            by_type.get(number, by_type[None])
            for by_type in map(features_by_type, (self.features, self.labels))
        )
        return _Rows(self.table.take(positions), self.meta, self.name, features, labels)

    def arrays(self, features_name: str, labels_name: str) -> Arrays:
        found = {}
        if (matrix := feature_column(self.meta, self.name, self.features)) is not None:
            found[features_name] = matrix.extract(self.table)
        if feature_width(self.labels):
            found[labels_name] = self._label_array()
        return found

    def created_at(self, name: str) -> Arrays:
        """Of nodes, if any of them has one."""
        if not self.meta.has_created_at or self.table[CREATED_AT].null_count == len(self.table):
            return {}
        return {name: self.table[CREATED_AT].fill_null(ALWAYS).to_numpy()}

    def _label_array(self) -> np.ndarray:
        column = label_column(self.meta, self.name, self.labels)
        assert column is not None
        values = column.extract(self.table)
        if values.ndim == 1:
            return values
        width = feature_width(self.labels)  # a type's own may be below the column's
        return values[:, :width] if width > 1 else values[:, 0]


def to_pyg(
    snapshot: Snapshot,
    kind: str | type | None = None,
    *,
    where: str | None = None,
    limit: int | None = None,
    features: Sequence[str] | str | None = None,
    label: str | None = None,
) -> Any:
    """The edges that pass `where`, or the first `limit` of them, in event order, for PyG.

    `kind` is "data", "hetero" or "temporal", or PyG's class. Left out, it is `HeteroData` with
    several node types, `TemporalData` for other graphs with times, and else `Data`. `features` and
    `label` name edge columns. The tensors are the caller's own.

    `node_id` has the dataset's id of each node. Outside `HeteroData`, a node's number is that id
    wherever the ids fill at least half of 0..max; otherwise it is the id's rank.
    """
    meta = snapshot.meta
    name = _class_name(meta, kind)
    data = getattr(require("torch_geometric.data", "to_pyg", "torch_geometric"), name)()
    selection = Selection(where, limit)
    edges, nodes = _load(snapshot, selection, features, label)
    if name == "TemporalData" and meta.timeless_edges and (edges["time"] == ALWAYS).any():
        raise ArgumentError(
            "TemporalData has no room for timeless edges. Leave them out with "
            "where='time IS NOT NULL', or use kind='hetero'."
        )
    if name == "HeteroData":
        _fill_hetero(data, meta, edges, nodes)
        return data
    node_arrays = {"node_id": nodes["id"], **nodes.arrays("x", "y" if name == "Data" else "node_y")}
    if len(meta.node_types) > 1:
        node_arrays["node_type"] = nodes["type"].astype(np.int64)
    node_arrays = _with_gaps(node_arrays | nodes.created_at("node_time"))
    src, dst = (np.searchsorted(node_arrays["node_id"], edges[end]) for end in ("src", "dst"))
    if name == "Data":
        data.num_nodes = len(node_arrays["node_id"])
        edge_arrays = _edge_arrays(edges, src, dst)
    else:
        edge_arrays = {"src": src, "dst": dst, "t": edges["time"], **_edge_extras(edges)}
        edge_arrays |= {"msg": np.zeros((len(src), 0), np.float32), **edges.arrays("msg", "y")}
    if len(meta.edge_types) > 1:
        edge_arrays["edge_type"] = edges["type"].astype(np.int64)
    _assign(data, node_arrays | edge_arrays)
    return data


def _class_name(meta: Meta, kind: str | type | None) -> str:
    if kind is None:
        kind = "temporal" if meta.temporal else "data"
        kind = "hetero" if len(meta.node_types) > 1 or meta.timeless_edges else kind
    name = _KINDS.get(str(getattr(kind, "__name__", kind)).lower())
    if name is None:
        raise ArgumentError(f"kind must be 'data', 'hetero' or 'temporal', not {kind!r}.")
    if name == "TemporalData" and not meta.temporal:
        raise ArgumentError("This graph is static, so it makes no TemporalData. Use kind='data'.")
    return name


def _load(
    snapshot: Snapshot,
    selection: Selection,
    features: Sequence[str] | str | None,
    label: str | None,
) -> tuple[_Rows, _Rows]:
    meta, nodes = snapshot.meta, snapshot.meta.tables["nodes"]
    chosen, labels = inputs_and_labels(meta, features, label)

    def names(*features: Feature) -> list[str]:
        return [name for feature in features if feature.width for name in sources_of(feature)]

    times = ["time"] * meta.temporal
    edge_table, node_table = load(
        snapshot,
        selection,
        ["eid", "src", "dst", "type", "weight", *times, *names(*chosen, *labels)],
        ["id", "type", *[CREATED_AT] * meta.has_created_at, *names(*nodes.features, *nodes.labels)],
        bytes_an_edge=_BYTES_AN_EDGE + _BYTES_A_VALUE * feature_width(chosen),
    )
    edges = _Rows(with_always(edge_table) if times else edge_table, meta, "edges", chosen, labels)
    return edges, _Rows(node_table, meta, "nodes", nodes.features, nodes.labels)


def _with_gaps(arrays: Arrays) -> Arrays:
    """The arrays with a row for every id up to the highest, if that at most doubles them."""
    ids = arrays["node_id"]
    count = int(ids[-1]) + 1 if len(ids) else 0
    if not len(ids) < count <= 2 * len(ids):
        return arrays
    padded = {}
    for name, array in arrays.items():
        fill = _NO_LABEL if array.dtype == np.int64 else 0
        padded[name] = np.full((count, *array.shape[1:]), fill, array.dtype)
        padded[name][ids] = array
    return padded | {"node_id": np.arange(count)}


def _edge_extras(edges: _Rows) -> Arrays:
    return {"edge_id": edges["eid"], "edge_weight": edges["weight"].astype(np.float32)}


def _edge_arrays(edges: _Rows, src: np.ndarray, dst: np.ndarray) -> Arrays:
    times = {"time": edges["time"]} if "time" in edges.table.schema.names else {}
    values = edges.arrays("edge_attr", "edge_label")
    return {"edge_index": np.stack([src, dst]), **_edge_extras(edges), **times, **values}


def _fill_hetero(data: Any, meta: Meta, edges: _Rows, nodes: _Rows) -> None:
    node_types, links = nodes["type"], {each.type for each in meta.relations if each.link}
    type_names = {-1: "unknown", **dict(enumerate(meta.node_types))}
    numbers = np.empty(len(node_types), np.int64)  # each node's, within its type
    for (number,), positions in _groups(node_types):
        own = nodes.of_type(number, positions)
        numbers[positions] = np.arange(len(positions))
        data[type_names[number]].num_nodes = len(positions)
        arrays = {"node_id": own["id"], **own.arrays("x", "y"), **own.created_at("time")}
        _assign(data[type_names[number]], arrays)
    src, dst = (np.searchsorted(nodes["id"], edges[end]) for end in ("src", "dst"))
    for (start, number, end), positions in _groups(node_types[src], edges["type"], node_types[dst]):
        own = edges.of_type(number, positions)
        arrays = _edge_arrays(own, numbers[src[positions]], numbers[dst[positions]])
        # PyG takes times on nodes or on edges, and a link's time is that of its ends.
        if number in links or (meta.timeless_edges and (arrays["time"] == ALWAYS).all()):
            arrays.pop("time", None)
        _assign(data[type_names[start], meta.edge_types[number], type_names[end]], arrays)


def _groups(*keys: np.ndarray) -> list[tuple[list[int], np.ndarray]]:
    """Each distinct row of `keys`, with the ascending positions that have it."""
    order = np.lexsort(keys[::-1])
    changes = np.any([np.diff(key[order]) != 0 for key in keys], axis=0)
    parts = np.split(order, np.flatnonzero(changes) + 1) if len(order) else []
    return [([int(key[part[0]]) for key in keys], part) for part in parts]


def _assign(store: Any, arrays: Arrays) -> None:
    import torch

    for name, array in arrays.items():
        store[name] = torch.from_numpy(np.require(array, requirements=["C", "W"]))

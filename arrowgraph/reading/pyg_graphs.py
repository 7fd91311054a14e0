"""PyG's `Data`, `HeteroData`, `TemporalData` and a bare `edge_index` as `Nodes` and `Edges`.

A node's key is its number, within its type. Every attribute with one row a node or an edge becomes
a column under PyG's name.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgraph.exceptions import ArgumentError, InputError
from arrowgraph.reading.memory import is_instance
from arrowgraph.reading.specs import Edges, Nodes

Notify = Callable[[str], None]

# The attributes that play each role; the first that is there does.
_EDGE_ROLES = {
    "time": ("t", "edge_time", "time"),
    "type": ("edge_type",),
    "weight": ("edge_weight",),
}
_EDGE_FEATURES = ("edge_attr", "msg")
_STRUCTURE = {"edge_index", "src", "dst", "num_nodes"}


def pyg_tables(spec: Edges, notify: Notify) -> list[Edges | Nodes]:
    """The tables of `spec.source`, with `spec`'s arguments for the edges, if it is a graph."""
    data = spec.source
    if not is_instance(data, "torch_geometric.data", "Data", "HeteroData", "TemporalData"):
        return []
    if spec.src_type or spec.dst_type:
        raise ArgumentError("PyG's graphs have their own node types, so leave those out.")
    left_out: list[str] = []
    tables: list[Edges | Nodes]
    if is_instance(data, "torch_geometric.data", "HeteroData"):
        tables = [
            _nodes(store, store.keys(), store.num_nodes, name, left_out)
            for name, store in data.node_items()
            if store.num_nodes
        ]
        for (src_type, edge_type, dst_type), store in data.edge_items():
            typed = replace(spec, src_type=src_type, dst_type=dst_type, edge_type=edge_type)
            tables.append(_edges(typed, store, store.keys(), left_out))
        left_out += data.stores[0].keys()
        if empty := [name for name, store in data.edge_items() if not store.num_edges]:
            notify(
                f"The graph's {', '.join(map(str, empty))} have no edges, so the dataset and its "
                "batches lack those relations. Build a model from a batch's metadata()."
            )
    else:
        store = data.stores[0]
        if is_instance(data, "torch_geometric.data", "TemporalData"):
            of_nodes = [name for name in store if name in ("x", "node_y", "node_id", "node_type")]
            count = len(store[of_nodes[0]]) if of_nodes else 0
        else:
            of_nodes = [name for name in store if _is_of_nodes(store, name)]
            count = data.num_nodes
        tables = [_nodes(store, of_nodes, count, None, left_out)] if count else []
        tables.append(
            _edges(spec, store, [name for name in store if name not in of_nodes], left_out)
        )
    if left_out:
        notify(
            f"The graph's {', '.join(map(repr, dict.fromkeys(left_out)))} have no dense row for "
            "each node or edge, and are left out."
        )
    return _with_times(tables, spec)


def _with_times(tables: list[Edges | Nodes], spec: Edges) -> list[Edges | Nodes]:
    """As in PyG's samplers, a time that the user names may lie on nodes, or on some relations."""
    timed = [each for each in tables if (each.time or spec.time) in each.source.schema.names]
    on_nodes = not any(isinstance(each, Edges) for each in timed)
    settled = []
    for table in tables:
        if isinstance(table, Nodes) and table in timed and on_nodes:
            table = replace(table, created_at=spec.time, time_unit=spec.time_unit)
        elif isinstance(table, Edges) and timed and table not in timed and table.time == spec.time:
            table = replace(table, time=False, time_unit=None, time_format=None)
        settled.append(table)
    return settled


def with_edge_index(spec: Edges, notify: Notify) -> Edges:
    """`spec` with an array of [2, E] integers as its two ends, unless it names more columns."""
    array = spec.source
    if is_instance(array, "torch", "Tensor"):
        array = array.detach().cpu().numpy()
    if not isinstance(array, np.ndarray) or array.ndim != 2 or array.dtype.kind not in "iu":
        return spec
    has_columns = spec._given().keys() & {"names", "features", "categorical"}
    has_roles = any(
        role is not None and role is not False for role in (spec.time, spec.type, spec.weight)
    )
    if len(array) != 2 or array.shape[1] == 2 or has_columns or has_roles:
        return spec
    if {spec.src, spec.dst} - {0, 1, None, "src", "dst"}:  # also an append's, from earlier rows
        return spec
    if {spec.src, spec.dst} & {0, 1}:
        raise ArgumentError(
            f"The array has the shape {list(array.shape)}, like PyG's edge_index. If it is one, "
            "transpose it or leave out src and dst. If it has two edges, name its columns (names=)."
        )
    notify(f"The array of shape {list(array.shape)} is read as PyG's edge_index, an edge a column.")
    return replace(spec, source={"src": array[0], "dst": array[1]})


def _is_of_nodes(store: Any, name: str) -> bool:
    if name == "time" and store.num_nodes == store.num_edges:
        return False  # PyG would say so only by default
    return name not in _STRUCTURE and bool(store.is_node_attr(name))


def _nodes(
    store: Any, names: Iterable[str], count: int, node_type: str | None, left_out: list[str]
) -> Nodes:
    table = _table({"key": pa.array(np.arange(count))}, store, names, left_out)
    present = table.schema.names
    label = next((name for name in ("y", "node_y") if name in present), None)
    features = ["x"] if "x" in present else []
    return Nodes(table, key=0, node_type=node_type, features=features, label=label)


def _edges(spec: Edges, store: Any, names: Iterable[str], left_out: list[str]) -> Edges:
    ends = store["edge_index"] if "edge_index" in store else [store.get("src"), store.get("dst")]
    if len(ends) != 2 or ends[0] is None or ends[1] is None:
        raise InputError("The graph needs an edge_index of shape [2, E], or src and dst.")
    own = {"src": _column(ends[0], len(ends[0])), "dst": _column(ends[1], len(ends[0]))}
    table = _table(own, store, names, left_out)
    present = table.schema.names
    found: dict[str, Any] = {
        role: next((name for name in usual if name in present), None)
        for role, usual in _EDGE_ROLES.items()
    }
    if spec.edge_type:
        found["type"] = False
    found["features"] = [name for name in _EDGE_FEATURES if name in present]
    found |= {"src": "src", "dst": "dst", "node_rows": False}
    given = spec._given().keys() | spec._emptied()
    return replace(spec, source=table, **{key: found[key] for key in found.keys() - given})


def _table(
    own: dict[str, pa.Array], store: Any, names: Iterable[str], left_out: list[str]
) -> pa.Table:
    count = len(next(iter(own.values())))
    columns = {name: _column(store[name], count) for name in names if name not in _STRUCTURE}
    left_out += [name for name, column in columns.items() if column is None]
    kept = {name: column for name, column in columns.items() if column is not None}
    kept = {name: column for name, column in kept.items() if column.type != pa.null()}
    return pa.table([*own.values(), *kept.values()], [*own, *kept])


def _column(value: Any, count: int) -> pa.Array | None:
    """One value a row, or one vector. None for anything else, and nulls for vectors of nothing."""
    if is_instance(value, "torch", "Tensor"):
        import torch

        dense = value.detach().cpu().to_dense()
        value = (dense.float() if dense.dtype == torch.bfloat16 else dense).numpy()
    if not isinstance(value, np.ndarray | list | tuple) or getattr(value, "ndim", 1) == 0:
        return None
    if len(value) != count:
        return None
    try:
        if not isinstance(value, np.ndarray) or value.ndim == 1:
            return pa.array(value)
        if not value.size:
            return pa.nulls(count)
        return pa.FixedSizeListArray.from_arrays(pa.array(value.ravel()), value.size // count)
    except pa.ArrowException:
        return None

"""To and from the graphs of DGL and PyG. Neither is imported until it is asked for.

A `graph` here is any `GraphParts`, and `graphs` a `GraphBatch`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from arrowgraph._optional import require
from arrowgraph.batching.annotations import Annotation, field_annotations
from arrowgraph.batching.batch import Batch
from arrowgraph.batching.tensors import unwrap
from arrowgraph.exceptions import ArgumentError, ArgumentTypeError, UnsupportedError


def to_dgl(
    graph: Any,
    node_counts: np.ndarray | None = None,
    edge_counts: np.ndarray | None = None,
) -> Any:
    dgl = require("dgl", "dgl()", "dgl==1.1.3 packaging")
    ids = torch.int32 if max(graph.num_nodes, graph.num_edges) < 2**31 else torch.int64
    converted = dgl.graph(tuple(graph.edge_index.to(ids)), num_nodes=graph.num_nodes, idtype=ids)
    converted.ndata.update(_flat_tensors(graph.ndata))
    converted.edata.update(_flat_tensors(graph.edata))
    if node_counts is not None:
        converted.set_batch_num_nodes(torch.tensor(node_counts, device=converted.device))
        converted.set_batch_num_edges(torch.tensor(edge_counts, device=converted.device))
    return converted


def to_pyg(graph: Any, graph_fields: dict[str, Any]) -> Any:
    nodes, edges = _pyg_tensors(graph, graph_fields)
    whole = {name: unwrap(value) for name, value in graph_fields.items()}
    return _pyg().Data.from_dict(nodes | edges | whole | _pyg_structure(graph))


def to_pyg_batch(graphs: Any) -> Any:
    whole = {name: unwrap(value) for name, value in graphs._graph_fields().items()}
    nodes, edges = _pyg_tensors(graphs, whole)
    node_offsets = torch.tensor(graphs._node_offsets)
    slices = dict.fromkeys(nodes, node_offsets)
    slices |= dict.fromkeys([*edges, "edge_index"], torch.tensor(graphs._edge_offsets))
    for name, value in whole.items():
        slices[name] = torch.arange(len(graphs) + 1)
        if isinstance(value, Tensor) and value.ndim > 1:  # PyG concatenates where we stack
            slices[name] *= value.shape[1]
            whole[name] = value.flatten(0, 1)
    converted = _pyg().Batch(_base_cls=_pyg().Data)
    for name, value in (nodes | edges | whole | _pyg_structure(graphs)).items():
        converted[name] = value
    converted.batch, converted.ptr = graphs.batch, graphs.ptr
    # What `from_data_list` records, and `to_data_list` needs. PyG has no public way to set it.
    converted._num_graphs = len(graphs)
    converted._slice_dict = slices
    converted._inc_dict = dict.fromkeys(slices) | {"edge_index": node_offsets[:-1]}
    converted._store._num_nodes = node_offsets.diff().tolist()
    return converted


def is_pyg_batch(data: Any) -> bool:
    return isinstance(data, _pyg().Batch)


def pyg_fields(data: Any, node_type: type, edge_type: type) -> list[dict[str, Any]]:
    """The attributes of a `Graph`, for each graph in a PyG `Data` or `Batch`."""
    if not isinstance(data, _pyg().Data):
        raise ArgumentTypeError(
            f"from_pyg takes a Data or a Batch of them, not a {type(data).__name__}. A HeteroData "
            "becomes one with to_homogeneous()."
        )
    graphs = data.to_data_list() if is_pyg_batch(data) else [data]
    names = [name for name in graphs[0].to_dict() if name not in ("edge_index", "num_nodes")]
    of_nodes = [name for name in names if _rows_match(graphs, name, lambda each: each.num_nodes)]
    of_edges = [name for name in names if _rows_match(graphs, name, lambda each: each.num_edges)]
    node_fields, edge_fields = field_annotations(node_type), field_annotations(edge_type)
    node_names: dict[str, str] = {}
    edge_names: dict[str, str] = {}
    for name in names:
        field = name.partition("/")[0]
        renamed = field not in edge_fields and field.removeprefix("edge_") in edge_fields
        if name in of_nodes and field in node_fields:
            node_names[name] = name
        elif name in of_edges and (renamed or field in edge_fields):
            edge_names[name] = name.removeprefix("edge_") if renamed else name
        elif name in of_edges and (name not in of_nodes or "edge" in name):
            edge_names[name] = name
        elif name in of_nodes:
            node_names[name] = name
    converted = []
    for graph in graphs:
        edge_index = graph.edge_index
        if edge_index is None:
            edge_index = torch.empty((2, 0), dtype=torch.int64)
        nodes = {ours: graph[theirs] for theirs, ours in node_names.items()}
        edges = {ours: graph[theirs] for theirs, ours in edge_names.items()}
        has_edata = edges or edge_fields
        converted.append(
            {
                "ndata": _nested(node_type, graph.num_nodes or 0, nodes),
                "edata": _nested(edge_type, edge_index.shape[1], edges) if has_edata else None,
                "edge_index": edge_index.long(),
            }
            | {name: graph[name] for name in names if name not in node_names | edge_names}
        )
    return converted


def _pyg() -> Any:
    return require("torch_geometric.data", "Converting to or from PyG", "torch_geometric")


def _pyg_structure(graph: Any) -> dict[str, Any]:
    return {"edge_index": graph.edge_index, "num_nodes": graph.num_nodes}


def _pyg_tensors(
    graph: Any, graph_fields: dict[str, Any]
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    nodes, edges = _flat_tensors(graph.ndata), _flat_tensors(graph.edata)
    edge_names = [f"edge_{name}" if name in nodes else name for name in edges]
    names = [*nodes, *edge_names, *graph_fields, "edge_index", "num_nodes", "batch", "ptr"]
    if clashes := [name for name in names if names.count(name) > 1]:
        raise ArgumentError(f"{clashes[0]!r} would name two things in PyG. Rename the field.")
    return nodes, dict(zip(edge_names, edges.values(), strict=True))


def _flat_tensors(batch: Batch[Any] | None, prefix: str = "") -> dict[str, Tensor]:
    flat: dict[str, Tensor] = {}
    for name, value in ({} if batch is None else vars(batch)).items():
        if isinstance(value, Batch):
            flat |= _flat_tensors(value, f"{prefix}{name}/")
        elif isinstance(value, Tensor):
            flat[prefix + name] = unwrap(value)
        else:
            raise UnsupportedError(
                f"Field {prefix + name!r} is a {type(value).__name__}; DGL and PyG take tensors."
            )
    return flat


def _nested(item_type: type, length: int, flat: dict[str, Tensor]) -> Batch[Any]:
    declared = field_annotations(item_type)
    fields: dict[str, Any] = {}
    for path, value in flat.items():
        name, slash, rest = path.partition("/")
        fields[name] = fields.get(name, {}) | {rest: value} if slash else value
    for name, value in fields.items():
        if isinstance(value, dict):
            fields[name] = _nested(declared.get(name, Annotation()).item_type(), length, value)
    if absent := [name for name in declared if name not in fields]:
        raise ArgumentError(
            f"{item_type.__name__}.{absent[0]} needs an attribute of that name with {length} rows, "
            "and the PyG graph has none."
        )
    return Batch._of(item_type, length, fields)


def _rows_match(graphs: Sequence[Any], name: str, count: Callable[[Any], int]) -> bool:
    return all(
        isinstance(value := graph[name], Tensor)
        and value.shape[:1] == (count(graph),)
        and (value.ndim == 1 or graph.__cat_dim__(name, value) == 0)
        for graph in graphs
    )

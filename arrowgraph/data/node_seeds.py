"""The nodes that a `NodeLoader` serves, from tensors or from a query."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from arrowgraph.batching.from_arrow import column_tensor
from arrowgraph.core import DGraph
from arrowgraph.core.arguments import as_int64, seed_ticks
from arrowgraph.core.lookups import cursor, dataset_meta, id_dtype, max_node_id
from arrowgraph.data.stream import in_fixed_order
from arrowgraph.exceptions import ArgumentError, InvalidNodeIDError
from arrowgraph.index.store import query_errors
from arrowgraph.storage.expressions import reads_only_typed_views
from arrowgraph.storage.graph_schema import CREATED_AT
from arrowgraph.storage.meta import Meta
from arrowgraph.storage.views import OWN_COLUMNS


@dataclass(frozen=True)
class NodeSeeds:
    """`ids` in the graph's id dtype, int64 `times` and `labels`, a row a seed and owned by this."""

    ids: np.ndarray
    times: np.ndarray | None
    labels: Tensor | None


def read_seeds(
    dg: DGraph, nodes: Any, times: Any, labels: Any, argument: str = "times"
) -> NodeSeeds:
    """See `NodeLoader` for the arguments. `argument` is the caller's name for `times`."""
    if isinstance(nodes, str | duckdb.DuckDBPyRelation | pa.Table | pa.RecordBatch):
        nodes, times, labels = _from_table(
            _as_table(dg, nodes), times, labels, dataset_meta(dg), argument
        )
    elif _names(labels):
        raise ArgumentError("labels= can name columns only if the nodes are a query or a table.")
    ids = _checked_ids(dg, nodes)
    ticks = None if times is None else _ticks(dg, times, len(ids))
    if labels is not None:
        labels = labels.detach().clone() if torch.is_tensor(labels) else _label_tensor(labels)
        if labels.shape[:1] != ids.shape:
            raise ArgumentError(
                f"There are {len(ids)} nodes, but labels has shape {list(labels.shape)}. It needs "
                "a row for each of them, in their order."
            )
        if dg.device.type != "cpu":  # they reach it with their batch; no worker may touch it
            labels = labels.cpu()
    return NodeSeeds(ids, ticks, labels)


def _as_table(dg: DGraph, nodes: Any) -> pa.Table:
    if isinstance(nodes, pa.Table | pa.RecordBatch):
        return pa.table(nodes)
    with query_errors():
        relation = in_fixed_order(cursor(dg), nodes) if isinstance(nodes, str) else nodes
        table = relation.to_arrow_table()
    has_own_ids = dataset_meta(dg).ids != "keep"
    if has_own_ids and reads_only_typed_views(
        nodes if isinstance(nodes, str) else nodes.sql_query()
    ):
        raise ArgumentError(
            "The seeds come from `node.` and `edge.` views, which have your own keys and not the "
            "dataset's ids. Select `n.id` after `JOIN nodes n ON n.key = <your key> AND "
            "n.type_name = '<its type>'`."
        )
    return table


def _from_table(
    table: pa.Table, times: Any, labels: Any, meta: Meta, argument: str
) -> tuple[Any, Any, Any]:
    names, temporal = table.column_names, meta.temporal

    def column(name: str) -> pa.ChunkedArray:
        if names.count(name) != 1:
            raise ArgumentError(
                f"The seeds need one column named {name!r}. Theirs are: {', '.join(names)}."
            )
        return table[name]

    id_name = "id" if "id" in names or len(names) > 1 else names[0]
    if id_name == "key":
        raise ArgumentError("Select the nodes' `id`, not their `key`.")
    ids = column_tensor(id_name, column(id_name))
    if times is None and temporal:
        times = _time_column(table.schema, argument)
    used = {id_name, "time", *(["timestamp"] if temporal else []), *OWN_COLUMNS["nodes"]}
    used |= {CREATED_AT} if meta.has_created_at else set()
    if isinstance(times, str) and (times in names or times.isidentifier()):
        used.add(times)
        ticks, kind = column_tensor(times, column(times)), column(times).type
        times = column(times).to_numpy() if _is_moment(kind) else ticks
    is_whole_view = set(OWN_COLUMNS["nodes"]) <= set(names)  # as from `SELECT * FROM nodes`
    if labels is None and "label" in names:
        labels = "label"
    elif labels is None and not is_whole_view:
        labels = [name for name in names if name not in used] or None
    if chosen := _names(labels):
        parts = [_widened(column_tensor(name, column(name))) for name in chosen]
        labels = parts[0] if len(parts) == 1 else torch.column_stack(parts).float()
    return ids, times, labels


def _time_column(schema: pa.Schema, argument: str) -> str | None:
    for name in ("time", "timestamp"):
        if name in schema.names:
            return name
    if dates := [field.name for field in schema if _is_moment(field.type)]:
        warnings.warn(
            "These seeds have no column `time` or `timestamp`, so they see the graph up to its "
            f"end. If {dates[0]!r} is their time, pass {argument}={dates[0]!r}.",
            stacklevel=5,
        )
    return None


def _is_moment(kind: pa.DataType) -> bool:
    return pa.types.is_timestamp(kind) or pa.types.is_date(kind)


def _names(labels: Any) -> Sequence[str]:
    if isinstance(labels, list | tuple) and all(isinstance(each, str) for each in labels):
        return labels
    return [labels] if isinstance(labels, str) else []


def _label_tensor(labels: Any) -> Tensor:
    array = np.array(labels)
    if array.dtype.kind not in "biuf":
        raise ArgumentError(f"labels must be numbers, not {array.dtype}.")
    return _widened(torch.from_numpy(array))


def _widened(labels: Tensor) -> Tensor:
    """The dtypes that torch's losses take."""
    return labels.float() if labels.is_floating_point() else labels.long()


def _checked_ids(dg: DGraph, nodes: Any) -> np.ndarray:
    if str(getattr(nodes, "dtype", "")).endswith("bool"):
        raise ArgumentError("nodes must be ids, not a mask. Pass dg.node_ids()[mask].")
    ids = as_int64(nodes, "nodes")
    if ids.ndim != 1:
        raise ArgumentError(f"nodes must be 1-D, but has shape {list(ids.shape)}.")
    highest = max_node_id(dg)
    if len(outside := ids[(ids < 0) | (ids > highest)]):
        raise InvalidNodeIDError(
            f"There is no node {outside[0]}: the ids run from 0 to {highest}. If it is one of "
            "your own keys, ds.to_ids(keys) gives the ids."
        )
    return ids.astype(id_dtype(dg))


def _ticks(dg: DGraph, times: Any, count: int) -> np.ndarray:
    ticks = seed_ticks(times, dataset_meta(dg))
    if ticks.shape not in ((), (count,)):
        raise ArgumentError(f"There are {count} nodes, but times has shape {list(ticks.shape)}.")
    return np.broadcast_to(ticks, count).copy()

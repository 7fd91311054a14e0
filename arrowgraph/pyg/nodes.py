"""The nodes that `NeighborLoader` serves."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from arrowgraph.core import DGraph
from arrowgraph.core.arguments import as_int64, seed_ticks, type_number
from arrowgraph.core.lookups import creation_times, dataset_meta, node_types
from arrowgraph.core.positions import node_numbering
from arrowgraph.core.subgraphs import horizon_of
from arrowgraph.data.node_seeds import read_seeds
from arrowgraph.exceptions import ArgumentError, InvalidNodeIDError
from arrowgraph.index.columns import LATEST
from arrowgraph.pyg.sampling import Seeds
from arrowgraph.pyg.stores import Stores


@dataclass(frozen=True, eq=False)
class NodeInputs:
    """`store` names the seeds' own. `input_id` is None where it is the row."""

    ids: np.ndarray
    times: np.ndarray | None
    type: int
    store: str | None
    input_id: np.ndarray | None = None
    labels: Tensor | None = None

    def seeds(self, view: DGraph, rows: np.ndarray, key: int) -> Seeds:
        times = None if self.times is None else self.times[rows]
        return Seeds(self.ids[rows].astype(np.int64), np.full(len(rows), self.type), times)

    def describe(self, stores: Stores, rows: np.ndarray, seeds: Seeds, places: np.ndarray) -> None:
        own = stores[self.store]
        own["input_id"] = rows.copy() if self.input_id is None else self.input_id[rows]
        own["batch_size"] = len(rows)
        if self.times is not None:
            own["seed_time"] = self.times[rows]
        if self.labels is not None:
            own["y"] = self.labels[torch.from_numpy(rows)]


def node_inputs(
    dg: DGraph, input_nodes: Any, input_time: Any, time_attr: str | None, is_hetero: bool
) -> NodeInputs:
    meta, name, nodes = dataset_meta(dg), None, input_nodes
    if isinstance(nodes, tuple | list) and len(nodes) == 2 and isinstance(nodes[0], str):
        name, nodes = nodes
    elif isinstance(nodes, str) and (nodes in meta.node_types or len(nodes.split()) < 2):
        name, nodes = nodes, None
    type = None if name is None else type_number(name, meta.node_types, "node")
    is_hetero, input_id, labels = is_hetero or name is not None, None, None
    if isinstance(nodes, str | duckdb.DuckDBPyRelation | pa.Table | pa.RecordBatch):
        seeds = read_seeds(dg, nodes, input_time, None, "input_time")
        ids, times, labels = seeds.ids, seeds.times, seeds.labels
        type = _common_type(dg, ids, type)
    else:
        if type is None and len(meta.node_types) > 1:
            raise ArgumentError(
                "This graph has several node types, so input_nodes must name one, as in "
                f"({meta.node_types[0]!r}, positions). They are: {', '.join(meta.node_types)}."
            )
        type = type or 0
        ids, input_id = _chosen(dg, type, nodes)
        times = None if input_time is None else checked_times(dg, input_time, "input_time")
        if (
            times is not None
            and input_id is not None
            and len(ids) != len(times) == node_numbering(dg, type).count
        ):
            times = times[input_id]  # one for each node of the type
        if times is not None and len(times) != len(ids):
            raise ArgumentError(f"There are {len(ids)} input_nodes, but {len(times)} input_time.")
    if times is None and time_attr is not None:
        if type not in meta.timed_node_types:
            raise ArgumentError(
                f"time_attr={time_attr!r} needs input_time, since the input nodes have no times of "
                "their own."
            )
        times = creation_times(dg, ids)
    store = meta.node_types[type] if is_hetero else None
    return NodeInputs(ids, times, type, store, input_id, labels)


def ids_at(dg: DGraph, type: int, positions: Any, argument: str) -> np.ndarray:
    ids, positions = node_numbering(dg, type), as_int64(positions, argument)
    if len(outside := positions[(positions < 0) | (positions >= ids.count)]):
        raise InvalidNodeIDError(
            f"{argument} has {outside[0]}, but its type has {ids.count:,} nodes. It counts from 0 "
            "within a type, in the order of dg.node_ids(type)."
        )
    return ids.at(positions)


def checked_times(dg: DGraph, times: Any, argument: str) -> np.ndarray:
    ticks = np.array(seed_ticks(times, dataset_meta(dg)))
    if ticks.ndim != 1:
        raise ArgumentError(f"{argument} must be 1-D, but has shape {list(ticks.shape)}.")
    return ticks


def _chosen(dg: DGraph, type: int, nodes: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """The ids and, for a mask, their positions. By default, those that exist by the view's end."""
    ids = node_numbering(dg, type)
    if nodes is None:
        every, horizon = ids.at(np.arange(ids.count)), horizon_of(dg)
        if horizon == LATEST or type not in dataset_meta(dg).timed_node_types:
            return every, None
        nodes = creation_times(dg, every) < horizon
    given = nodes.numpy(force=True) if isinstance(nodes, Tensor) else np.asarray(nodes)
    if given.ndim != 1:
        raise ArgumentError(f"input_nodes must be 1-D, but has shape {list(given.shape)}.")
    if given.dtype != bool:
        return ids_at(dg, type, given, "input_nodes"), None
    if len(given) != ids.count:
        raise ArgumentError(
            f"input_nodes is a mask of {len(given):,} nodes, but their type has {ids.count:,}."
        )
    return ids.at(positions := np.flatnonzero(given)), positions


def _common_type(dg: DGraph, ids: np.ndarray, named: int | None) -> int:
    names = dataset_meta(dg).node_types
    if len(names) <= 1:
        return 0
    types = set(np.unique(node_types(dg, ids)).tolist()) | (set() if named is None else {named})
    if len(types) != 1 or -1 in types:
        found = ", ".join(names[each] if each >= 0 else "undeclared" for each in sorted(types))
        raise ArgumentError(
            f"input_nodes must be of one type, but they are: {found or 'none at all'}. "
            "A query gives the dataset's ids, and (type, query) names their type."
        )
    return types.pop()

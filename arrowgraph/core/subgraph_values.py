"""Sampled subgraphs as our own graphs, with their types and features."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from arrowgraph.batching import Batch, DFRow, Graph, GraphBatch
from arrowgraph.core.context import history_of
from arrowgraph.core.node_features import node_reader, node_width
from arrowgraph.core.static_nodes import NodeView
from arrowgraph.core.subgraphs import Subgraph, SubgraphSampler, in_turn
from arrowgraph.core.view import CPU
from arrowgraph.index.columns import Column
from arrowgraph.sampling.numbering import by_label

Arrays = dict[str, np.ndarray]


def as_graphs(
    view: NodeView,
    sampler: SubgraphSampler,
    subgraphs: Sequence[Subgraph],
    node_features: bool,
    edge_features: bool,
) -> Iterator[tuple[Any, Tensor]]:
    """Each as a `Graph` or a `GraphBatch`, with its seeds' rows. Features come in their turn."""
    graph = history_of(view)
    types = [each.relation.type for each in sampler.channels(graph) if each.relation]
    listed = [_Listed(each, not sampler.merge) for each in subgraphs]
    x = edge_attr = None
    if node_features and node_width(view, as_of=True):
        ids, times = [each.ids for each in listed], [each.times for each in listed]
        x = node_rows(view, None, ids, times, sampler.inclusive)
    if edge_features and (column := graph._fields.events.get("edge_x")) is not None:
        edge_attr = edge_rows(graph, column, [each.edges("rows") for each in listed])
    while listed:
        own = listed.pop(0)
        nodes = {"n_id": own.ids.astype(graph._engine.own.id_dtype)}
        nodes["node_type"] = view._node_types(own.ids)
        edges = {"e_id": own.edges("eids")}
        edges["edge_type"] = np.array(types, np.int32)[own.edges("channels")]
        if graph._engine.store.meta.temporal:
            edges["edge_time"] = own.edges("times")
        if x is not None:
            nodes["x"] = next(x)
        if edge_attr is not None:
            edges["edge_attr"] = next(edge_attr)
        parts = _batch(nodes), _batch(edges), torch.from_numpy(own.edge_index)
        result: Any = (
            Graph._of_parts(*parts) if sampler.merge else GraphBatch._of_parts(*parts, *own.offsets)
        )
        seed_index = torch.from_numpy(own.seed_index)
        if view._device != CPU:
            result, seed_index = result.to(view._device), seed_index.to(view._device)
        yield result, seed_index


def node_rows(
    view: NodeView,
    type: int | None,
    ids: Sequence[np.ndarray],
    times: Sequence[np.ndarray] | None,
    inclusive: bool,
) -> Iterator[np.ndarray]:
    """Each batch's node features: as of `times`, or without them the static ones."""
    if times is None:
        return in_turn(partial(node_reader, view, type=type), ids)
    return in_turn(lambda ids, times: node_reader(view, ids, type, times, inclusive), ids, times)


def edge_rows(graph: NodeView, column: Column, rows: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """Each batch's values of an edge column, at the `rows` of `Drawn`."""
    return in_turn(partial(graph._engine.edge_features, column), rows)


class _Listed:
    """A subgraph's nodes and edges hop by hop or, if `by_part`, part by part."""

    def __init__(self, subgraph: Subgraph, by_part: bool) -> None:
        self._subgraph, parts = subgraph, subgraph.parts
        self.ids, self.seed_index = subgraph.ids, subgraph.seed_index
        self.edge_index, self._order = subgraph.edge_index(), None
        self.offsets = np.array([0, len(parts)]), np.array([0, self.edge_index.shape[1]])
        if by_part and (count := len(subgraph.times)) != 1:
            nodes, places, node_starts = by_label(parts, count, self.offsets[0])
            self._order, _, starts = by_label(parts[self.edge_index[1]], count, self.offsets[1])
            self.ids, self.seed_index, parts = self.ids[nodes], places[:count].copy(), parts[nodes]
            self.edge_index = places[self.edge_index.take(self._order, axis=1)]
            self.offsets = np.append(0, node_starts[:, 1]), np.append(0, starts[:, 1])
        self.times = subgraph.times[parts]

    def edges(self, field: str) -> np.ndarray:
        values = self._subgraph.edges(field)
        return values if self._order is None else values[self._order]


def _batch(arrays: Arrays) -> Batch[Any]:
    tensors = {name: torch.from_numpy(each) for name, each in arrays.items()}
    return Batch._of(DFRow, len(next(iter(arrays.values()))), tensors)

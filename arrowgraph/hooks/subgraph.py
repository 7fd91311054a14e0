"""Sampled neighbourhoods as graphs that message-passing layers take."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from arrowgraph._jit import kernel
from arrowgraph._random import mix
from arrowgraph.batching import Batch, DFRow, Graph, GraphBatch
from arrowgraph.batching.ragged import offsets_of
from arrowgraph.constants import PADDED_NODE_ID
from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.lookups import is_temporal, node_types
from arrowgraph.core.node_features import NodeFeatures, checked_choice, is_as_of, node_width
from arrowgraph.hooks.base import StatelessHook, as_array, as_settings, as_tensor
from arrowgraph.hooks.contract import HookContract
from arrowgraph.hooks.registry import hook

_SAMPLED = ("seed_nids", "nbr_nids", "nbr_eids", "nbr_edge_time", "nbr_edge_x")


@hook
class SubgraphHook(StatelessHook):
    """Turns a neighbour hook's output into `subgraph`, with nodes numbered from 0 and no padding.

    `subgraph` is a `GraphBatch` with a graph for each seed or, with `merge`, one `Graph` in which
    each node occurs once. Seeds come first in their graph, and `seed_index` (int64 `[S]`) has each
    seed's row in `subgraph.ndata`. An edge points from the neighbour to the node that it was
    sampled for, and occurs once in that direction however often it was drawn.

    `ndata` has `n_id`, `node_type` and, unless there are none or `node_features` is False, the
    static features `x`. With `node_features="as_of"`, `x` goes on with the values of each node's
    last event strictly before its seed's time; if merged, that of the earliest seed that drew it.
    `edata` has `e_id`, `edge_time` in a temporal graph, and `edge_attr` and `edge_type` if the
    neighbour hook gathered features and types.

    Merging lets a seed reach edges that were sampled for a later one. Where seeds have different
    times and that matters, do not merge. `neighbors_id` is the `id` of the neighbour hook to read.
    """

    _cls_produces = {"subgraph", "seed_index"}

    def __init__(
        self,
        merge: bool = False,
        *,
        node_features: NodeFeatures = True,
        neighbors_id: str | None = None,
        id: str | None = None,
    ) -> None:
        self._arguments = as_settings(locals())
        self._merge = merge
        self._node_features = checked_choice(node_features)
        self._suffix = f"_{neighbors_id}" if neighbors_id else ""
        self._sources = [name + self._suffix for name in _SAMPLED]
        self._requires.update(self._sources)
        self._id = id

    def __hook_contract__(self) -> HookContract:
        return HookContract(pure=True, prepare=self._prepare, settings=self._arguments)

    def _prepare(self, view: DGraph) -> None:
        """Build the node columns before any worker starts."""
        times = 0 if is_as_of(view, self._node_features) else None
        self._node_fields(view, torch.empty(0, dtype=torch.int64), times)

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        seeds, nodes, eids, times, features = (getattr(batch, name) for name in self._sources)
        count = len(seeds[0])
        ids = np.concatenate([as_array(each) for each in (seeds[0], *nodes)], axis=None)
        widths = np.array([each.shape[1] if count else 0 for each in nodes], np.int64)
        edge_ids = np.concatenate([as_array(each) for each in eids], axis=None)
        node_slots, edge_slots, ends, seed_index, node_counts, edge_counts, numbers = _relabel(
            ids, edge_ids, count, widths, self._merge
        )
        edges = {"e_id": as_tensor(edge_ids[edge_slots], batch)}
        if is_temporal(dg):
            edges["edge_time"] = _at([each.flatten() for each in times], edge_slots, batch)
        if features[0].shape[-1]:
            edges["edge_attr"] = _at([each.flatten(0, -2) for each in features], edge_slots, batch)
        if (types := vars(batch).get("nbr_edge_type" + self._suffix)) is not None:
            edges["edge_type"] = _at([each.flatten() for each in types], edge_slots, batch)
        node_times = None
        if is_as_of(dg, self._node_features):
            own = as_array(getattr(batch, "seed_times" + self._suffix)[0])
            by_slot = np.concatenate([own.repeat(each) for each in (1, *np.cumprod(widths))])
            node_times = by_slot[node_slots]
            if self._merge:
                drawn = ids != PADDED_NODE_ID
                np.minimum.at(node_times, numbers[drawn], by_slot[drawn])
        by_node = self._node_fields(dg, as_tensor(ids[node_slots], batch), node_times)
        # Not the public constructors, whose checks these tensors would pass at a cost.
        parts: tuple[Batch[Any], Batch[Any], Tensor] = (
            Batch._of(DFRow, len(node_slots), by_node),  # noqa: SLF001
            Batch._of(DFRow, len(edge_slots), edges),  # noqa: SLF001
            as_tensor(np.ascontiguousarray(ends), batch),
        )
        if self._merge:
            subgraph: Any = Graph._of_parts(*parts)  # noqa: SLF001
        else:
            offsets = offsets_of(node_counts), offsets_of(edge_counts)
            subgraph = GraphBatch._of_parts(*parts, *offsets)  # noqa: SLF001
        self.add_batch_attribute(batch, "subgraph", subgraph)
        self.add_batch_attribute(batch, "seed_index", as_tensor(seed_index, batch))
        return batch

    def _node_fields(self, dg: DGraph, ids: Tensor, times: Any = None) -> dict[str, Tensor]:
        fields = {"n_id": ids, "node_type": torch.from_numpy(node_types(dg, ids)).to(ids.device)}
        if self._node_features and node_width(dg, as_of=times is not None):
            fields["x"] = dg.node_features(ids, times=times).to(ids.device)
        return fields


def _at(hops: list[Tensor], slots: np.ndarray, batch: DGBatch) -> Tensor:
    """The rows at `slots` of the hops' values, laid end to end."""
    joined = hops[0] if len(hops) == 1 else torch.cat(hops)
    return joined.index_select(0, as_tensor(slots, batch))


@kernel
def _relabel(
    ids: np.ndarray, edge_ids: np.ndarray, seeds: int, widths: np.ndarray, merge: bool
) -> tuple[np.ndarray, ...]:
    """Number the distinct nodes and edges of each graph, in order of first appearance.

    `ids` has the seeds and then each hop's neighbours, `widths[hop]` for each slot of the hop
    before; `edge_ids` has the hops alone. Gives each node's slot in `ids`, each edge's in
    `edge_ids`, the edges' two ends, the seeds' numbers, each graph's node and edge count, and the
    number of each slot that is no padding.
    """
    graphs = 1 if merge else seeds
    size = 2
    while size < 2 * len(ids):
        size *= 2
    node_table, edge_table = np.full(size, -1, np.int64), np.full(size, -1, np.int64)
    node_keys, edge_keys = np.empty((len(ids), 2), np.int64), np.empty((len(ids), 2), np.int64)
    numbers = np.empty(len(ids), np.int64)
    node_slots, edge_slots = np.empty(len(ids), np.int64), np.empty(len(edge_ids), np.int64)
    ends = np.empty((2, len(edge_ids)), np.int64)
    node_counts, edge_counts = np.zeros(graphs, np.int64), np.zeros(graphs, np.int64)
    nodes = edges = 0
    for graph in range(graphs):
        # A hop's slots start at `start`, and each graph has `span` of them in a row.
        start, span, parents = 0, seeds if merge else 1, 0
        for hop in range(len(widths) + 1):
            first = start + graph * span
            for slot in range(first, first + span):
                if hop and ids[slot] == PADDED_NODE_ID:
                    continue
                numbers[slot] = _number(node_table, node_keys, nodes, graph, ids[slot])
                if numbers[slot] == nodes:
                    node_slots[nodes] = slot
                    nodes += 1
                    node_counts[graph] += 1
                if not hop:
                    continue
                target = numbers[parents + (slot - start) // widths[hop - 1]]
                if _number(edge_table, edge_keys, edges, target, edge_ids[slot - seeds]) == edges:
                    edge_slots[edges] = slot - seeds
                    ends[0, edges], ends[1, edges] = numbers[slot], target
                    edges += 1
                    edge_counts[graph] += 1
            if hop < len(widths):
                parents, start, span = start, start + span * graphs, span * widths[hop]
    seed_index = numbers[:seeds].copy()
    return (
        node_slots[:nodes],
        edge_slots[:edges],
        ends[:, :edges],
        seed_index,
        node_counts,
        edge_counts,
        numbers,
    )


@kernel
def _number(table: np.ndarray, keys: np.ndarray, fresh: int, first: int, second: int) -> int:
    """The number of the pair in a hash table; `fresh` if it was not there, and now is."""
    mask = len(table) - 1
    place = np.int64(mix(mix(np.uint64(first)) ^ np.uint64(second)) >> np.uint64(1)) & mask
    while table[place] >= 0:
        if keys[table[place], 0] == first and keys[table[place], 1] == second:
            return table[place]
        place = (place + 1) & mask
    table[place] = fresh
    keys[fresh, 0], keys[fresh, 1] = first, second
    return fresh

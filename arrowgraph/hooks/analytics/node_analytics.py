"""Running statistics of chosen nodes."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from arrowgraph.core import DGBatch, DGraph
from arrowgraph.exceptions import ArgumentError
from arrowgraph.hooks.base import StatefulHook, as_array, as_settings
from arrowgraph.hooks.contract import HookContract
from arrowgraph.hooks.registry import hook
from arrowgraph.sampling.sorted_rows import distinct

__all__ = ["NodeAnalyticsHook"]

_PAIR_SETS = ("pairs", "neighbors", "node_times")
_BY_NODE = ("appearances", "first_seen", "last_seen")


@hook
class NodeAnalyticsHook(StatefulHook):
    """Statistics over the edges and node events that it has been given since the last reset.

    A node counts as seen at the latest time of each batch that has it.

    - `node_stats[id]`, for each tracked node seen so far: `degree` and `new_neighbors` in this
      batch; `appearances` (its distinct times), `activity` (their share of all distinct times),
      `lifetime` and `time_since_last_seen`.
    - `node_macro_stats`: `new_node_count` (tracked nodes that are first seen in this batch and
      have a node event in it) and `node_novelty` (that over the batch's node events).
    - `edge_stats`: `new_edge_count` (ordered pairs not seen before), `edge_novelty` (that over
      the batch's E edges) and `edge_density` (E / (n (n - 1)) for n endpoints).

    It keeps every distinct pair and time in memory, and in a checkpoint.
    """

    _cls_requires = {"edge_src", "edge_dst", "edge_time", "node_x_time", "node_x_nids"}
    _cls_produces = {"node_stats", "node_macro_stats", "edge_stats"}

    _times: set[int]

    def __init__(
        self, tracked_nodes: Tensor | Sequence[int], num_nodes: int, id: str | None = None
    ) -> None:
        self._arguments = as_settings(locals())
        if num_nodes <= 0:
            raise ArgumentError(f"num_nodes must be positive, not {num_nodes}")
        self.tracked_nodes = torch.as_tensor(tracked_nodes, dtype=torch.int64).unique()
        self.num_nodes = num_nodes
        self._id = id
        self._tracked = as_array(self.tracked_nodes)
        if outside := self._tracked[(self._tracked < 0) | (self._tracked >= num_nodes)].tolist():
            raise ArgumentError(f"Tracked node {outside[0]} is not in 0..{num_nodes - 1}")
        self._forget()

    def __hook_contract__(self) -> HookContract:
        return HookContract(settings=self._arguments)

    def reset_state(self) -> None:
        self._forget()

    def state_dict(self) -> dict[str, Tensor]:
        """Everything seen since the last reset, as tensors."""
        values = {name: sorted(getattr(self, f"_{name}")) for name in ("times", *_PAIR_SETS)}
        values |= {name: getattr(self, f"_{name}") for name in ("now", *_BY_NODE)}
        return {name: torch.tensor(value, dtype=torch.int64) for name, value in values.items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Go on from a `state_dict()`."""
        self._now, self._times = int(state["now"]), set(state["times"].tolist())
        for name in _PAIR_SETS:
            setattr(self, f"_{name}", set(map(tuple, state[name].tolist())))
        for name in _BY_NODE:
            setattr(self, f"_{name}", as_array(state[name]).copy())

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        src, dst, time = map(as_array, (batch.edge_src, batch.edge_dst, batch.edge_time))
        event_nodes, event_time = as_array(batch.node_x_nids), as_array(batch.node_x_time)
        endpoints = np.concatenate([src, dst])
        nodes = np.concatenate([endpoints, event_nodes])
        times = np.concatenate([time, time, event_time])

        new_nodes = int(np.count_nonzero(self._count(event_nodes) * (self._appearances == 0)))
        self._record_appearances(nodes, times)
        new_neighbors = self._count_new(self._neighbors, endpoints, np.concatenate([dst, src]))
        macro = {"new_node_count": new_nodes, "node_novelty": new_nodes / max(len(event_nodes), 1)}

        node_stats = self._node_stats(self._count(endpoints), new_neighbors)
        self.add_batch_attribute(batch, "node_stats", node_stats)
        self.add_batch_attribute(batch, "node_macro_stats", macro)
        self.add_batch_attribute(batch, "edge_stats", self._edge_stats(src, dst))
        return batch

    def _forget(self) -> None:
        self._now = 0
        self._times = set()
        self._pairs: set[tuple[int, int]] = set()
        self._neighbors: set[tuple[int, int]] = set()
        self._node_times: set[tuple[int, int]] = set()
        self._appearances = np.zeros(len(self._tracked), np.int64)
        self._first_seen = np.zeros(len(self._tracked), np.int64)
        self._last_seen = np.zeros(len(self._tracked), np.int64)

    def _is_tracked(self, nodes: np.ndarray) -> np.ndarray:
        return self._tracked.searchsorted(nodes, "right") > self._tracked.searchsorted(nodes)

    def _count(self, nodes: np.ndarray) -> np.ndarray:
        """How often each tracked node occurs."""
        slots = self._tracked.searchsorted(nodes[self._is_tracked(nodes)])
        return np.bincount(slots, minlength=len(self._tracked))

    def _count_new(
        self, known: set[tuple[int, int]], nodes: np.ndarray, values: np.ndarray
    ) -> np.ndarray:
        """For each tracked node, its (node, value) pairs that `known` lacked, and now has."""
        tracked = self._is_tracked(nodes)
        return self._count(_add_pairs(known, nodes[tracked], values[tracked]))

    def _record_appearances(self, nodes: np.ndarray, times: np.ndarray) -> None:
        if not len(nodes):
            return
        self._now = int(times.max())
        self._times.update(times.tolist())
        present = self._count(nodes) > 0
        self._first_seen[present & (self._appearances == 0)] = self._now
        self._last_seen[present] = self._now
        self._appearances += self._count_new(self._node_times, nodes, times)

    def _node_stats(
        self, degree: np.ndarray, new_neighbors: np.ndarray
    ) -> dict[int, dict[str, float]]:
        seen = self._appearances > 0
        columns = {
            "degree": degree,
            "new_neighbors": new_neighbors,
            "appearances": self._appearances,
            "activity": self._appearances / max(len(self._times), 1),
            "lifetime": self._last_seen - self._first_seen,
            "time_since_last_seen": self._now - self._last_seen,
        }
        rows = zip(*(column[seen].tolist() for column in columns.values()), strict=True)
        return {
            node: dict(zip(columns, row, strict=True))
            for node, row in zip(self._tracked[seen].tolist(), rows, strict=True)
        }

    def _edge_stats(self, src: np.ndarray, dst: np.ndarray) -> dict[str, float]:
        new_edges = len(_add_pairs(self._pairs, src, dst))
        endpoints = len(distinct(src, dst))
        return {
            "new_edge_count": new_edges,
            "edge_novelty": new_edges / max(len(src), 1),
            "edge_density": len(src) / (endpoints * (endpoints - 1)) if endpoints > 1 else 0.0,
        }


def _add_pairs(known: set[tuple[int, int]], first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Add the pairs to `known`; returns the first member of each that was new."""
    new = set(zip(first.tolist(), second.tolist(), strict=True)) - known
    known |= new
    return np.array(list(new), np.int64).reshape(-1, 2)[:, 0]

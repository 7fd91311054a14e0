"""Each seed's most recent neighbours."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta

from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.neighbors import NeighborSampler
from arrowgraph.core.step import step_of
from arrowgraph.exceptions import ArgumentError
from arrowgraph.hooks.base import StatefulHook
from arrowgraph.hooks.neighbors import NeighborHook
from arrowgraph.hooks.registry import hook
from arrowgraph.hooks.visited_graphs import VisitedGraphs
from arrowgraph.timedelta import TimeDeltaDG


@hook
class RecencyNeighborHook(NeighborHook, StatefulHook):
    """The last `num_nbrs[h]` neighbours of each seed at hop h: oldest first, padded on the left.

    A seed sees edges that are strictly before its time and, unless `include_batch`, before the
    batch. `directed` keeps only outgoing edges, `edge_types` only those types (names or numbers),
    and `lookback` only edges at most that much earlier (ticks or a timedelta). Without
    `features`, `nbr_edge_x` has width 0. `num_nodes` only bounds the seeds' ids.

    The seeds are the batch attributes in `seed_nodes_keys`, at the times in `seed_times_keys`;
    left out, source, destination and any negatives. The output is described in `Neighbors`, and
    `seed_node_nbr_mask` has each key's rows in hop 0.

    The only state: separately built graphs that the hook has run on stay history for one another
    until `reset_state()`.
    """

    _state_is_set_in_prepare = True

    def __init__(
        self,
        num_nodes: int | None = None,
        num_nbrs: int | Sequence[int] = (),
        seed_nodes_keys: Sequence[str] | None = None,
        seed_times_keys: Sequence[str | None] | None = None,
        directed: bool = False,
        id: str | None = None,
        *,
        include_batch: bool = False,
        edge_types: str | int | Sequence[str | int] | None = None,
        lookback: int | timedelta | TimeDeltaDG | None = None,
        features: bool = True,
    ) -> None:
        if isinstance(num_nodes, Sequence):
            raise ArgumentError(f"The first argument is num_nodes. Write num_nbrs={num_nodes}.")
        sampler = NeighborSampler(
            num_nbrs, "recent", directed, edge_types, lookback, features, num_nodes
        )
        super().__init__(sampler, seed_nodes_keys, seed_times_keys, include_batch, id)
        self._graphs = VisitedGraphs()

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        return self._add_neighbors(dg, batch, earlier=self._graphs.visit(step_of(dg).view))

    def _prepare(self, view: DGraph) -> None:
        super()._prepare(view)
        self._graphs.visit(view)

    def reset_state(self) -> None:
        self._graphs = VisitedGraphs()

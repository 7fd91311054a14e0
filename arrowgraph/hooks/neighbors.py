"""Each seed's neighbours: the most recent ones, or a random sample."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from datetime import timedelta
from itertools import pairwise
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.context import (
    hidden_edges,
    history_of,
    is_shared,
    visible_edges,
)
from arrowgraph.core.graph import pinned
from arrowgraph.core.neighbors import Neighbors, NeighborSampler
from arrowgraph.exceptions import ArgumentError
from arrowgraph.hooks.base import StatefulHook, StatelessHook, as_settings
from arrowgraph.hooks.contract import HookContract
from arrowgraph.hooks.graph_state import VisitedGraphs
from arrowgraph.hooks.registry import hook
from arrowgraph.hooks.seeds import BlockSeeds, SeedingHook
from arrowgraph.index.adjacency import Strategy
from arrowgraph.sampling.seeds import first_occurrences
from arrowgraph.timedelta import TimeDeltaDG
from arrowgraph.util.settings import default_seed

Unique = bool | Literal["history"]

_MOST_CHECKS = 32  # of an empty hop, for equal times


class NeighborHook(SeedingHook):
    """Finds the seeds on a batch, and puts their neighbours on it."""

    whole_step = True
    _cls_produces = {
        *("seed_nids", "seed_times", "seed_node_nbr_mask"),
        *("nbr_nids", "nbr_edge_time", "nbr_edge_x", "nbr_eids"),
    }

    def __init__(
        self,
        sampler: NeighborSampler,
        nodes_keys: Sequence[str] | None,
        times_keys: Sequence[str | None] | None,
        include_batch: bool,
        unique: Unique,
        id: str | None,
    ) -> None:
        if unique not in (False, True, "history"):
            raise ArgumentError(f"unique must be False, True or 'history', not {unique!r}.")
        super().__init__(nodes_keys, times_keys)
        self._unique = unique
        self._sampler = sampler
        self._include_batch = include_batch
        self._id = id
        if unique:
            self._produces.add("seed_inverse")
        if sampler.return_types:
            self._produces.add("nbr_edge_type")
        # For each later hop that has been empty so far, the checks that are left.
        self.__unproven = dict.fromkeys(range(1, len(sampler.num_nbrs)), _MOST_CHECKS)

    @property
    def num_nbrs(self) -> list[int]:
        """How many neighbours a seed gets, for each hop."""
        return self._sampler.num_nbrs

    def _prepare(self, view: DGraph) -> None:
        """Build the index before a pass, so that workers share it."""
        nothing = np.empty(0, np.int64)
        self._sampler.sample(history_of(view).to("cpu"), 0, nothing, nothing)

    def _add_neighbors(
        self, dg: DGraph, batch: DGBatch, key: int = 0, earlier: Sequence[DGraph] = ()
    ) -> DGBatch:
        return next(iter(self._add_block_neighbors([pinned(dg)], [batch], [key], earlier)))

    def _add_block_neighbors(
        self,
        views: Sequence[DGraph],
        batches: Sequence[DGBatch],
        keys: Sequence[int],
        earlier: Sequence[DGraph] = (),
    ) -> Iterable[DGBatch]:
        seeds, graph = self._seeds(views, batches), history_of(views[0])
        end_edges = [visible_edges(dg, self._include_batch) for dg in views]
        if self._unique:
            self.__keep_distinct(seeds, graph, end_edges, self._unique == "history" and not earlier)
        hidden = None if self._include_batch else hidden_edges(views)
        found = self._sampler.sample_block(
            graph, *seeds.joined(), seeds.bounds, end_edges, keys, earlier, hidden
        )
        return map(self.__set_neighbors, views, batches, found, seeds.rows, seeds.inverses)

    def __keep_distinct(
        self, seeds: BlockSeeds, graph: DGraph, end_edges: Sequence[int], by_history: bool
    ) -> None:
        (all_nodes, all_times), bounds = seeds.joined(), seeds.bounds
        seeds.nodes, seeds.times, seeds.bounds, seeds.inverses = [], [], [0], []
        for (start, stop), end_edge in zip(pairwise(bounds), end_edges, strict=True):
            nodes, times = all_nodes[start:stop], all_times[start:stop]
            if by_history:
                times = self._sampler.earliest_alike(graph, end_edge, times)
            firsts, inverse = first_occurrences(nodes, times)
            seeds.nodes.append(nodes[firsts])
            seeds.times.append(times[firsts])
            seeds.bounds.append(seeds.bounds[-1] + len(firsts))
            seeds.inverses.append(inverse)

    def __set_neighbors(
        self,
        dg: DGraph,
        batch: DGBatch,
        found: Neighbors,
        rows: dict[str, tuple[int, int]],
        inverse: np.ndarray | None,
    ) -> DGBatch:
        if self.__unproven:
            self.__check_hops(dg, found)
        # In TGM, a batch without seeds has flat empty tensors. A rank's share keeps its shape.
        flat = not found.seed_nids[0].numel() and not is_shared(dg)
        for name, hops in vars(found).items():
            self.add_batch_attribute(batch, name, list(map(_flat, hops)) if flat else hops)
        if inverse is None:
            mask = {name: torch.from_numpy(np.arange(*span)) for name, span in rows.items()}
        else:
            mask = {name: torch.from_numpy(inverse[a:b].copy()) for name, (a, b) in rows.items()}
            self.add_batch_attribute(batch, "seed_inverse", torch.from_numpy(inverse).to(dg.device))
        if not found.seed_nids[0].is_cpu:
            mask = {name: each.to(dg.device) for name, each in mask.items()}
        self.add_batch_attribute(batch, "seed_node_nbr_mask", mask)
        return batch

    def __check_hops(self, dg: DGraph, found: Neighbors) -> None:
        """Warn once if equal times leave a whole hop empty. One that has had an edge is let be."""
        for depth, left in list(self.__unproven.items()):
            if not left or depth >= len(found.nbr_eids) or (found.nbr_eids[depth] >= 0).any():
                self.__unproven.pop(depth, None)
            elif (found.nbr_eids[depth - 1] >= 0).any():
                self.__unproven[depth] = left - 1
                end = visible_edges(dg, self._include_batch)
                if self._sampler.is_cut_off_by_ties(history_of(dg), end, found, depth):
                    self.__unproven.clear()
                    warnings.warn(
                        f"Hop {depth + 1} of {type(self).__name__} is empty: it takes only edges "
                        "strictly earlier than the one that led there, and these have the same "
                        "time, as a row's foreign keys do. SubgraphSamplerHook and arrowgraph.pyg "
                        "compare every hop with the seed's time instead.",
                        stacklevel=2,
                    )
                    return


@hook
class RecencyNeighborHook(NeighborHook, StatefulHook):
    """The last `num_nbrs[h]` neighbours of each seed at hop h: oldest first, padded on the left.

    A seed sees edges that are strictly before its time and, unless `include_batch`, before the
    batch; in a static graph, all but the batch's own.

    `directed` keeps only outgoing edges, `edge_types` only those types (names or numbers),
    and `lookback` only edges at most that much earlier (ticks or a timedelta). Without
    `features`, `nbr_edge_x` has width 0. `return_types` adds `nbr_edge_type`. `num_nodes` only
    bounds the seeds' ids.

    The seeds are the batch attributes in `seed_nodes_keys`, at the times in `seed_times_keys`;
    left out, source, destination and any negatives. The output is described in `Neighbors`, and
    `seed_node_nbr_mask` has each key's rows in hop 0.

    With `unique`, hop 0 has one row for each distinct (node, time), and `seed_inverse` has each
    seed's row. With `unique="history"`, a node's seeds also share a row where their times differ
    but they see the same edges; that row's `seed_times` is the earliest time that sees them.

    The only state: separately built graphs that the hook has run on stay history for one another
    until `reset_state()`.
    """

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
        unique: Unique = False,
        return_types: bool = False,
    ) -> None:
        self._arguments = as_settings(locals(), unique=False, return_types=False)
        if isinstance(num_nodes, Sequence):
            raise ArgumentError(f"The first argument is num_nodes. Write num_nbrs={num_nodes}.")
        sampler = NeighborSampler(
            num_nbrs,
            "recent",
            directed,
            edge_types,
            lookback,
            features,
            num_nodes,
            return_types=return_types,
        )
        super().__init__(sampler, seed_nodes_keys, seed_times_keys, include_batch, unique, id)
        self._graphs = VisitedGraphs()

    def __hook_contract__(self) -> HookContract:
        return HookContract(
            pure=True,
            prepare=self._prepare,
            call_block=self.__sample_for_block,
            watch=lambda: (*self._sampler.num_nbrs, self._graphs.revision),
            settings=self._arguments,
            state=self._graphs,
        )

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        return self._add_neighbors(dg, batch, earlier=self._graphs.visit(dg.context.view))

    def __sample_for_block(
        self, views: Sequence[DGraph], batches: Sequence[DGBatch]
    ) -> Iterable[DGBatch]:
        earlier = self._graphs.visit(views[0].context.view)
        return self._add_block_neighbors(views, batches, [0] * len(views), earlier)

    def _prepare(self, view: DGraph) -> None:
        super()._prepare(view)
        self._graphs.visit(view)

    def reset_state(self) -> None:
        self._graphs = VisitedGraphs()


@hook
class NeighborSamplerHook(NeighborHook, StatelessHook):
    """Up to `num_nbrs[h]` of each seed's edges at hop h, drawn at random and padded on the right.

    The draw is without replacement, and uniform or, if `weighted`, by edge weight; an edge whose
    weight is not positive is then never drawn. If there are no more candidates than places, they
    come in event order. Draws depend only on `seed`, the epoch and the batch's position, and
    repeated seeds with the same candidates get the same row. The other arguments and the output
    are `RecencyNeighborHook`'s.

    With `replace`, every place is an independent draw, also where two seeds of a later hop are the
    same; `num_nbrs=[w, 1, 1]` gives w walks back in time. `decay` draws an edge in proportion to
    `exp(-decay * age)`, with its age in ticks.
    """

    def __init__(
        self,
        num_nbrs: int | Sequence[int],
        seed_nodes_keys: Sequence[str] | None = None,
        seed_times_keys: Sequence[str | None] | None = None,
        directed: bool = False,
        id: str | None = None,
        *,
        weighted: bool = False,
        include_batch: bool = False,
        edge_types: str | int | Sequence[str | int] | None = None,
        lookback: int | timedelta | TimeDeltaDG | None = None,
        features: bool = True,
        seed: int | None = None,
        unique: Unique = False,
        replace: bool = False,
        decay: float = 0.0,
        return_types: bool = False,
    ) -> None:
        self._arguments = as_settings(
            locals(), unique=False, replace=False, decay=0, return_types=False
        )
        strategy: Strategy = "weighted" if weighted else "uniform"
        sampler = NeighborSampler(
            num_nbrs,
            strategy,
            directed,
            edge_types,
            lookback,
            features,
            replace=replace,
            decay=decay,
            return_types=return_types,
        )
        super().__init__(sampler, seed_nodes_keys, seed_times_keys, include_batch, unique, id)
        self.seed = default_seed() if seed is None else seed

    def __hook_contract__(self) -> HookContract:
        return HookContract(
            pure=True,
            prepare=self._prepare,
            call_block=self.__sample_for_block,
            watch=self._sampler.num_nbrs.copy,
            settings=self._arguments,
            seeded=True,
        )

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        return self._add_neighbors(dg, batch, dg.context.key(self.seed))

    def __sample_for_block(
        self, views: Sequence[DGraph], batches: Sequence[DGBatch]
    ) -> Iterable[DGBatch]:
        keys = [dg.context.key(self.seed) for dg in views]
        return self._add_block_neighbors(views, batches, keys)


def _flat(empty: Tensor) -> Tensor:
    return empty.flatten(0, 1) if empty.dim() > 1 else empty

"""A random sample of each seed's neighbours."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta

from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.engine import Strategy
from arrowgraph.core.neighbors import NeighborSampler
from arrowgraph.core.step import draw_key
from arrowgraph.hooks.base import StatelessHook
from arrowgraph.hooks.neighbors import NeighborHook
from arrowgraph.hooks.registry import hook
from arrowgraph.timedelta import TimeDeltaDG
from arrowgraph.util.settings import default_seed


@hook
class NeighborSamplerHook(NeighborHook, StatelessHook):
    """Up to `num_nbrs[h]` of each seed's edges at hop h, drawn at random and padded on the right.

    The draw is without replacement, and uniform or, if `weighted`, by edge weight; an edge whose
    weight is not positive is then never drawn. If there are no more candidates than places, they
    come in event order. Draws depend only on `seed`, the epoch and the batch's position, and
    repeated seeds with the same candidates get the same row. The other arguments and the output
    are `RecencyNeighborHook`'s.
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
    ) -> None:
        strategy: Strategy = "weighted" if weighted else "uniform"
        sampler = NeighborSampler(num_nbrs, strategy, directed, edge_types, lookback, features)
        super().__init__(sampler, seed_nodes_keys, seed_times_keys, include_batch, id)
        self.seed = default_seed() if seed is None else seed

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        return self._add_neighbors(dg, batch, draw_key(self.seed, dg))

"""Sampling a subgraph around each batch's seeds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from itertools import chain, pairwise
from typing import Any, Literal, get_args

from torch import Tensor

from arrowgraph._random import hash_key
from arrowgraph.batching import Graph, GraphBatch
from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.channels import Direction, checked_fanouts
from arrowgraph.core.context import hidden_edges, visible_edges, visible_end
from arrowgraph.core.graph import pinned
from arrowgraph.core.neighbors import check_lookback, given_seeds
from arrowgraph.core.subgraph_values import as_graphs
from arrowgraph.core.subgraphs import Request, Subgraph, SubgraphSampler, together
from arrowgraph.exceptions import ArgumentError
from arrowgraph.hooks.base import StatelessHook, as_settings
from arrowgraph.hooks.contract import HookContract
from arrowgraph.hooks.registry import hook
from arrowgraph.hooks.seeds import SeedingHook
from arrowgraph.timedelta import TimeDeltaDG
from arrowgraph.util.settings import default_seed

_Result = tuple[Graph[Any, Any] | GraphBatch[Any, Any], Tensor]


@hook
class SubgraphSamplerHook(SeedingHook, StatelessHook):
    """Samples `subgraph` around the seeds. Every hop sees what was there before the seed's time.

    `num_nbrs[h]` counts the edges that a node of hop h draws from each relation, with -1 for all.
    As a dict, it has such a list for each relation to follow: by the name of its edge type, or as
    (source type, name, destination type). A node is expanded once, in the hop after it is first
    drawn. `strategy` is "uniform", without replacement, or "recent". `direction` is "in", "out" or
    "both", which does not follow a relation twice if its reverse is stored.

    `inclusive` also shows what has the seed's very time, and `lookback` only edges at most that
    much earlier. The seeds, `include_batch` and `seed` are as in `NeighborSamplerHook`.

    `subgraph` is a `GraphBatch` with a graph for each seed or, with `merge`, one `Graph` in which
    seeds of the same time share their nodes. `seed_index` has each seed's row. An edge points from
    the neighbour to the node that drew it. `ndata` has `n_id`, `node_type` and, with
    `node_features`, `x` as of the seed's time. `edata` has `e_id`, `edge_type`, `edge_time` in a
    temporal graph and, with `features`, `edge_attr`.
    """

    whole_step = True
    _cls_produces = {"subgraph", "seed_index"}

    def __init__(
        self,
        num_nbrs: int | Sequence[int] | Mapping[Any, Sequence[int]],
        seed_nodes_keys: Sequence[str] | None = None,
        seed_times_keys: Sequence[str | None] | None = None,
        *,
        strategy: Literal["uniform", "recent"] = "uniform",
        merge: bool = False,
        direction: Direction = "both",
        inclusive: bool = False,
        lookback: int | timedelta | TimeDeltaDG | None = None,
        include_batch: bool = False,
        features: bool = True,
        node_features: bool = True,
        seed: int | None = None,
        id: str | None = None,
    ) -> None:
        self._arguments = as_settings(locals())
        super().__init__(seed_nodes_keys, seed_times_keys)
        if strategy not in ("uniform", "recent"):
            raise ArgumentError(f"strategy must be 'uniform' or 'recent', not {strategy!r}.")
        if direction not in get_args(Direction):
            raise ArgumentError(f"direction must be 'both', 'in' or 'out', not {direction!r}.")
        check_lookback(lookback)
        fanouts = checked_fanouts(num_nbrs, "num_nbrs")
        self._sampler = SubgraphSampler(
            fanouts, strategy, direction, bool(merge), bool(inclusive), lookback
        )
        self._include_batch = include_batch
        self._features = bool(node_features), bool(features)
        self._id = id
        self.seed = default_seed() if seed is None else seed

    def __hook_contract__(self) -> HookContract:
        return HookContract(
            pure=True,
            prepare=self.__prepare,
            call_block=self.__sample_for_block,
            settings=self._arguments,
            seeded=True,
        )

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        return next(iter(self.__sample_for_block([pinned(dg)], [batch])))

    def sample(self, dg: DGraph, ids: Any, times: Any = None) -> _Result:
        """`subgraph` and `seed_index` for these nodes, without a loader.

        `times` has one time for each id or one for all; None means up to the view's end.
        """
        dg = pinned(dg)
        request = Request(*given_seeds(dg, ids, times), visible_end(dg), hash_key(self.seed))
        return next(self.__with_values(dg, self._sampler.sample(dg, [request])))

    def __prepare(self, view: DGraph) -> None:
        view = view.to("cpu")
        next(self.__with_values(view, self._sampler.prepare(view)))

    def __sample_for_block(
        self, views: Sequence[DGraph], batches: Sequence[DGBatch]
    ) -> Iterable[DGBatch]:
        results = (self.__sampled(views[own], batches[own]) for own in together(len(views)))
        for batch, (subgraph, seed_index) in zip(
            batches, chain.from_iterable(results), strict=True
        ):
            self.add_batch_attribute(batch, "subgraph", subgraph)
            self.add_batch_attribute(batch, "seed_index", seed_index)
            yield batch

    def __sampled(self, views: Sequence[DGraph], batches: Sequence[DGBatch]) -> Iterator[_Result]:
        seeds, view = self._seeds(views, batches), views[0].context.view
        nodes, times = seeds.joined()
        requests = [
            Request(
                nodes[start:stop],
                times[start:stop],
                visible_edges(dg, self._include_batch),
                dg.context.key(self.seed),
            )
            for dg, (start, stop) in zip(views, pairwise(seeds.bounds), strict=True)
        ]
        hidden = None if self._include_batch else hidden_edges(views)
        return self.__with_values(view, self._sampler.sample(view, requests, hidden))

    def __with_values(self, view: DGraph, subgraphs: Sequence[Subgraph]) -> Iterator[_Result]:
        return as_graphs(view, self._sampler, subgraphs, *self._features)

"""Uniformly random negatives."""

import operator
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import accumulate, pairwise

import numpy as np

from arrowgraph._random import hash_key
from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.context import history_of, history_through, through, whole
from arrowgraph.core.lookups import (
    destinations,
    first_as_destination,
    first_events,
    id_dtype,
    is_temporal,
    node_types,
)
from arrowgraph.exceptions import ArgumentError, ArgumentTypeError
from arrowgraph.hooks.base import StatelessHook, as_array, as_settings, as_tensor
from arrowgraph.hooks.contract import HookContract
from arrowgraph.hooks.graph_state import ViewCache
from arrowgraph.hooks.negatives.by_edge import draw_by_edge, edges_by_time
from arrowgraph.hooks.negatives.pools import EXCLUSIONS, Pool
from arrowgraph.hooks.registry import hook
from arrowgraph.sampling.draws import hashed
from arrowgraph.sampling.sorted_rows import distinct
from arrowgraph.util.settings import default_seed


@hook
class NegativeEdgeSamplerHook(StatelessHook):
    """Gives `neg`, uniformly random destinations, and `neg_time`, the times of their positives.

    Both are 1-D. `neg.view(-1, num_negatives)[i]` belongs to edge i, and may repeat a node
    unless `replace` is False. With `neg_ratio` below 1, only that share of the batch's edges, the
    first ones, get negatives.

    They are drawn from the destinations of the graph's edges up to the end of the loader's view,
    or else from one of: the ids `low <= id < high`; the nodes of `node_type` (a name or number);
    with `same_type`, the nodes of the type of each positive's destination. With `existing`,
    only from those that, at or before the edge's time, have been a destination or, for the other
    three, have had any edge or node event.

    `exclude` rules out the edge's own destination ("positive"), or every destination that its
    source has in this batch ("batch"), up to its end ("history") or at any time ("graph").
    Where that leaves no node, `neg` is -1.

    Draws are a function of `seed` (default: from torch's generator), the epoch and the batch's
    position. With `fixed` they are one of `seed` (default: 0) and the edge's source, destination
    and time alone. The destinations are then those of all times, and "batch" and "history" mean
    at the edge's time and up to it.
    """

    _cls_produces = {"neg", "neg_time"}

    def __init__(
        self,
        low: int | None = None,
        high: int | None = None,
        neg_ratio: float = 1.0,
        id: str | None = None,
        *,
        num_negatives: int = 1,
        exclude: str | None = None,
        node_type: str | int | None = None,
        same_type: bool = False,
        seed: int | None = None,
        replace: bool = True,
        fixed: bool = False,
        existing: bool = False,
    ) -> None:
        self._arguments = as_settings(locals(), replace=True, fixed=False, existing=False)
        self.low, self.high = _id_range(low, high)
        if (high is not None) + (node_type is not None) + same_type > 1:
            raise ArgumentError("Give at most one of low and high, node_type and same_type")
        if not 0 < neg_ratio <= 1:
            raise ArgumentError(
                f"neg_ratio must be above 0 and at most 1, not {neg_ratio}. For several "
                "negatives an edge, use num_negatives."
            )
        if fixed and neg_ratio < 1:
            raise ArgumentError("With fixed=True every edge gets negatives; leave neg_ratio out.")
        if _integer("num_negatives", num_negatives) < 1:
            raise ArgumentError(f"num_negatives must be at least 1, not {num_negatives}")
        if exclude is not None and exclude not in EXCLUSIONS:
            raise ArgumentError(
                f"exclude must be None or one of {list(EXCLUSIONS)}, not {exclude!r}"
            )
        self.neg_ratio = neg_ratio
        self.num_negatives = num_negatives
        self.exclude = exclude
        self.node_type = node_type
        self.same_type = same_type
        if seed is None:
            seed = 0 if fixed else default_seed()
        self.seed = _integer("seed", seed)
        self._replace, self._fixed, self._only_existing = replace, fixed, existing
        self._by_edge = fixed or existing or not replace
        self._id = id
        self._pool: ViewCache[Pool] = ViewCache()
        self._pools_by_type: ViewCache[dict[int, Pool]] = ViewCache()

    def __hook_contract__(self) -> HookContract:
        return HookContract(
            pure=True,
            prepare=self._prepare,
            call_block=self.__draw_for_block,
            ranks="share" if self._fixed else "edges" if self.neg_ratio == 1 else "apart",
            settings=self._arguments,
            seeded=True,
        )

    def _prepare(self, view: DGraph) -> None:
        """Build what the draws need now, so that workers inherit it."""
        if not self.same_type:
            self._pool.get(view, self._make_pool)
        if self.exclude:
            nobody = np.empty(0, id_dtype(view))
            EXCLUSIONS[self.exclude](view, nobody, nobody)(nobody, nobody)

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        key = dg.context.key(self.seed)
        time = self._for_each_negative(as_array(batch.edge_time))
        if self.exclude or self.same_type or self._by_edge:
            neg = self._draw_by_positive(key, dg, batch)
        else:
            neg = self._pool.get(dg.context.view, self._make_pool).draw(key, len(time))
        return self.__add_negatives(batch, neg, time)

    def __draw_for_block(
        self, views: Sequence[DGraph], batches: Sequence[DGBatch]
    ) -> Iterable[DGBatch]:
        if self.exclude or self.same_type or self._by_edge:
            return map(self, views, batches)
        times = [self._for_each_negative(as_array(batch.edge_time)) for batch in batches]
        bounds = [0, *accumulate(map(len, times))]
        pool = self._pool.get(views[0].context.view, self._make_pool)
        drawn = pool.draw_block([dg.context.key(self.seed) for dg in views], bounds)
        # Copies, so that a batch which is kept does not hold the block's memory.
        negatives = (drawn[start:stop].copy() for start, stop in pairwise(bounds))
        return map(self.__add_negatives, batches, negatives, times)

    def __add_negatives(self, batch: DGBatch, neg: np.ndarray, time: np.ndarray) -> DGBatch:
        self.add_batch_attribute(batch, "neg", as_tensor(neg, batch))
        self.add_batch_attribute(batch, "neg_time", as_tensor(time, batch))
        return batch

    def _for_each_negative(self, by_edge: np.ndarray) -> np.ndarray:
        # In NumPy, whose calls cost less than torch's once a batch has evicted them from cache.
        if self.neg_ratio < 1:
            by_edge = by_edge[: round(self.neg_ratio * len(by_edge))]
        return by_edge.copy() if self.num_negatives == 1 else by_edge.repeat(self.num_negatives)

    def _make_pool(self, view: DGraph) -> Pool:
        if self.high is not None:
            return self._existing(view, Pool.between(self.low, self.high, id_dtype(view)))
        if self.node_type is None:
            return self._destinations(view)
        pool = Pool.of(as_array(view.node_ids(self.node_type)))
        if not pool.size:
            raise ArgumentError(f"The graph has no node of type {self.node_type!r} to draw from")
        return self._existing(view, pool)

    def _destinations(self, view: DGraph) -> Pool:
        # Fixed draws must not depend on where the view ends, and existing ones need not.
        to_the_end = self._fixed or self._only_existing
        own, history = whole(view) if to_the_end else through(view), None
        if history_of(view) is not view:
            history = whole(history_of(view)) if to_the_end else history_through(view)
        elif not self._only_existing:
            return Pool.of(destinations(own))
        ids, since = first_as_destination(own, history)
        return Pool(ids, 0, len(ids), since) if self._only_existing else Pool.of(np.sort(ids))

    def _existing(self, view: DGraph, pool: Pool) -> Pool:
        if not self._only_existing or not is_temporal(view):
            return pool
        return pool.existing(*first_events(view))

    def _draw_by_positive(self, key: int, dg: DGraph, batch: DGBatch) -> np.ndarray:
        count = round(self.neg_ratio * len(batch.edge_src))
        ends = batch.edge_src, batch.edge_dst, batch.edge_time
        edges, view = [as_array(each)[:count] for each in ends], dg.context.view
        if not self.same_type:
            return self._draw(self._pool.get(view, self._make_pool), key, dg, *edges).reshape(-1)
        neg = np.empty((count, self.num_negatives), edges[1].dtype)
        types, pools = node_types(view, edges[1]), self._pools_by_type.get(view, lambda view: {})
        for node_type in distinct(types).tolist():
            if node_type not in pools:
                pools[node_type] = self._existing(view, Pool.of(_nodes_of_type(view, node_type)))
            rows, type_key = types == node_type, hash_key(key, node_type)
            neg[rows] = self._draw(pools[node_type], type_key, dg, *(each[rows] for each in edges))
        return neg.reshape(-1)

    def _draw(
        self, pool: Pool, key: int, dg: DGraph, src: np.ndarray, dst: np.ndarray, time: np.ndarray
    ) -> np.ndarray:
        """`[edges, num_negatives]`."""
        each = self.num_negatives
        if not self._by_edge:
            if self.exclude is None:
                return pool.draw(key, len(src) * each).reshape(-1, each)
            rule = EXCLUSIONS[self.exclude](dg, src.repeat(each), dst.repeat(each))
            return pool.draw_allowed(key, len(src) * each, rule).reshape(-1, each)
        if self._fixed:
            keys = reduce(hashed, (src, dst, time), np.array(hash_key(self.seed)))
        else:
            keys = hashed(key, np.arange(len(src)))
        excluded = None
        if self._fixed and self.exclude in ("batch", "history"):
            excluded = edges_by_time(dg, src, time, earlier=self.exclude == "history")
        elif self.exclude is not None:
            excluded = EXCLUSIONS[self.exclude](dg, src, dst)
        return draw_by_edge(pool, keys, time, each, self._replace, excluded)


RandomNegativeEdgeSamplerHook = NegativeEdgeSamplerHook


def _nodes_of_type(view: DGraph, node_type: int) -> np.ndarray:
    """Also for -1, the type of nodes that were never declared."""
    if node_type >= 0:
        return as_array(view.node_ids(node_type))
    everyone = as_array(view.node_ids())
    return everyone[node_types(view, everyone) == node_type]


def _id_range(low: int | None, high: int | None) -> tuple[int, int | None]:
    if high is None:
        if low is not None:
            raise ArgumentError(f"low={low} needs a high. Leave out both for real destinations.")
        return 0, None
    low, high = _integer("low", 0 if low is None else low), _integer("high", high)
    if not 0 <= low < high < 2**63:
        raise ArgumentError(f"Need 0 <= low < high < 2**63, but low is {low} and high is {high}")
    return low, high


def _integer(name: str, value: int) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise ArgumentTypeError(f"{name} must be an integer, not {value!r}") from None

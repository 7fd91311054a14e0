"""The historical and inductive protocols of Poursafaei et al. (2022)."""

import tempfile
from datetime import date
from functools import partial

import numpy as np

from arrowgraph.core import DGBatch, DGraph
from arrowgraph.core.context import before, history_of, history_through, through, whole
from arrowgraph.core.lookups import count_edges, cursor, destinations, edges_at, edges_sql, id_dtype
from arrowgraph.hooks.base import StatelessHook, as_array, as_settings, as_tensor
from arrowgraph.hooks.contract import HookContract
from arrowgraph.hooks.graph_state import ViewCache
from arrowgraph.hooks.negatives.pools import Pool, edges_of
from arrowgraph.hooks.registry import hook
from arrowgraph.index.store import query_errors
from arrowgraph.util.settings import default_seed


@hook
class HistoricalNegativePairSamplerHook(StatelessHook):
    """Gives E pairs (`neg_src`, `neg`) that were an edge before this batch, and are none now.

    "Now" runs from the batch's first edge time to its last. The pairs are distinct, and all are
    equally likely. If there are too few, each remaining row gets its edge's source and a random
    destination, which is no edge now either (-1 if there is none), and is marked in
    `random_neg_mask`. `neg_time` is the edge's time. All four are `[E]`.

    Draws are a function of `seed` (default: from torch's generator), the epoch and the batch's
    position.
    """

    _cls_requires = {"edge_src", "edge_dst", "edge_time"}
    _cls_produces = {"neg_src", "neg", "neg_time", "random_neg_mask"}

    def __init__(self, id: str | None = None, *, seed: int | None = None) -> None:
        self._arguments = as_settings(locals())
        self.seed = default_seed() if seed is None else seed
        self._id = id
        self._candidates: ViewCache[tuple[np.ndarray, Pool]] = ViewCache()

    def __hook_contract__(self) -> HookContract:
        return HookContract(
            pure=True,
            prepare=self._prepare,
            call_block=partial(map, self),
            ranks="edges",
            settings=self._arguments,
            seeded=True,
        )

    def _prepare(self, view: DGraph) -> None:
        """Find the distinct pairs and build the index now, so that workers inherit them."""
        self._candidates.get(view, self._find_candidates)
        nobody = np.empty(0, id_dtype(view))
        count_edges(view, nobody, nobody)

    def __call__(self, dg: DGraph, batch: DGBatch) -> DGBatch:
        src, dst, time = map(as_array, (batch.edge_src, batch.edge_dst, batch.edge_time))
        neg_src, neg, found = src.copy(), dst.copy(), 0
        if len(time):
            key = dg.context.key(self.seed)
            first_rows, pool = self._candidates.get(dg.context.view, self._find_candidates)
            past = dg.context.history
            graphs = [dg] if history_of(dg) is dg else [dg, history_of(dg)]
            now = [whole(each).slice_time(int(time.min()), int(time.max()) + 1) for each in graphs]
            earlier = first_rows[: first_rows.searchsorted(past.num_edge_events)]
            pair_src, pair_dst = _draw_pairs(key, past, earlier, now, len(time))
            found = len(pair_src)
            neg_src[:found], neg[:found] = pair_src, pair_dst
            if found < len(time):
                neg[found:] = pool.draw_allowed(key, len(time) - found, edges_of(src[found:], *now))
        is_random = np.arange(len(time)) >= found
        self.add_batch_attribute(batch, "neg_src", as_tensor(neg_src, batch))
        self.add_batch_attribute(batch, "neg", as_tensor(neg, batch))
        self.add_batch_attribute(batch, "neg_time", batch.edge_time.clone())
        self.add_batch_attribute(batch, "random_neg_mask", as_tensor(is_random, batch))
        return batch

    def _observed_edges(self, view: DGraph) -> int:
        """How many of the graph's first edges have pairs that are never drawn."""
        return 0

    def _find_candidates(self, view: DGraph) -> tuple[np.ndarray, Pool]:
        first_rows = _first_rows(history_through(view), self._observed_edges(view))
        return first_rows, Pool.of(destinations(through(view)))


@hook
class InductiveNegativePairSamplerHook(HistoricalNegativePairSamplerHook):
    """As `HistoricalNegativePairSamplerHook`, with only the pairs that training never saw.

    Those are the pairs whose first edge lies inside the loader's view or, if `new_since` is given
    (ticks, a datetime or an ISO string), at or after that time.
    """

    def __init__(
        self,
        new_since: int | date | str | None = None,
        id: str | None = None,
        *,
        seed: int | None = None,
    ) -> None:
        super().__init__(id, seed=seed)
        self._arguments = as_settings(locals())
        self._new_since = new_since

    def __hook_contract__(self) -> HookContract:
        return super().__hook_contract__()  # it holds with the method below too

    def _observed_edges(self, view: DGraph) -> int:
        if self._new_since is None:
            return before(view).num_edge_events
        return whole(history_of(view)).slice_time(None, self._new_since).num_edge_events


def _first_rows(view: DGraph, least: int) -> np.ndarray:
    """The rows, from `least` up, at which a pair first occurs in `view`; ascending, on disk."""
    query = f"""
        SELECT min(place) AS first_place
        FROM (SELECT src, dst, row_number() OVER (ORDER BY "time", eid) - 1 AS place
              FROM ({edges_sql(view)}))
        GROUP BY src, dst HAVING first_place >= {least} ORDER BY first_place"""
    with tempfile.TemporaryFile() as file, cursor(view) as connection, query_errors():
        for chunk in connection.sql(query).to_arrow_reader():
            file.write(chunk[0].to_numpy().tobytes())
        file.flush()
        return np.asarray(np.memmap(file, np.int64, "r")) if file.tell() else np.empty(0, np.int64)


def _draw_pairs(
    key: int, past: DGraph, rows: np.ndarray, now: list[DGraph], count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` of `past`'s edges at `rows`, without replacement, that are no edge of `now`."""
    generator = np.random.default_rng(key)
    tries = count
    while True:
        tries = min(2 * tries, len(rows))
        src, dst = edges_at(past, rows[generator.choice(len(rows), tries, replace=False)])
        absent = np.flatnonzero(~edges_of(src, *now)(np.arange(tries), dst))[:count]
        if len(absent) == count or tries == len(rows):
            return src[absent], dst[absent]

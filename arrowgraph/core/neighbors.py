"""Neighbourhoods of several hops, for the hooks and for `DGraph.neighbors`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, cast, get_args

import numpy as np
import torch
from torch import Tensor

from arrowgraph._random import hash_key
from arrowgraph.batching.transfer import TensorHolder
from arrowgraph.core import cuts
from arrowgraph.core.arguments import as_int64, edge_type_numbers, seed_ticks
from arrowgraph.core.context import history_of, visible_end
from arrowgraph.core.engine import Engine
from arrowgraph.core.static_nodes import NodeView
from arrowgraph.core.view import CPU
from arrowgraph.exceptions import ArgumentError
from arrowgraph.index.adjacency import Hop, Sampling, Seeds, Strategy
from arrowgraph.index.columns import EARLIEST, EDGES, LATEST
from arrowgraph.index.reads import current_span
from arrowgraph.index.rows import Reader
from arrowgraph.sampling.draws import hashed
from arrowgraph.sampling.gather import copy_ids
from arrowgraph.sampling.seeds import first_occurrences
from arrowgraph.sampling.sorted_rows import as_rows, floor_rows
from arrowgraph.storage.meta import Meta
from arrowgraph.timedelta import TimeDeltaDG

_SEED_BYTES, _NEIGHBOR_BYTES = 40, 28  # what a hop holds until its batch is finished


@dataclass(eq=False)
class Neighbors(TensorHolder):
    """Lists with one tensor for each hop. A hop's seeds are the hop before's neighbours, flattened.

    For S seeds and k neighbours each: `seed_nids` and `seed_times` are `[S]`; `nbr_nids`,
    `nbr_edge_time` and `nbr_eids` are `[S, k]`, padded with -1, 0 and -1; `nbr_edge_x` is float32
    `[S, k, D]`, padded with zeros. A timeless edge is given the tick before its seed's time, and
    the next hop goes on from the seed's time itself. `nbr_edge_type` is int64 `[S, k]`, padded with
    -1; None without `return_types`.
    """

    seed_nids: list[Tensor]
    seed_times: list[Tensor]
    nbr_nids: list[Tensor]
    nbr_edge_time: list[Tensor]
    nbr_edge_x: list[Tensor]
    nbr_eids: list[Tensor]
    nbr_edge_type = cast(list[Tensor] | None, None)  # no field, so a batch has it only if asked


class NeighborSampler:
    """The checked options of a neighbour hook. It belongs to no graph and has no state."""

    def __init__(
        self,
        num_nbrs: int | Sequence[int],
        strategy: Strategy,
        directed: bool,
        edge_types: str | int | Sequence[str | int] | None,
        lookback: int | timedelta | TimeDeltaDG | None,
        features: bool,
        num_nodes: int | None = None,
        *,
        replace: bool = False,
        decay: float = 0.0,
        return_types: bool = False,
    ) -> None:
        counts = _as_list(num_nbrs)
        if not counts or not all(isinstance(k, Integral) and int(k) > 0 for k in counts):
            raise ArgumentError(
                f"num_nbrs must hold a positive int for each hop, such as [10], not {num_nbrs!r}."
            )
        if strategy not in get_args(Strategy):
            raise ArgumentError(f"strategy must be one of {get_args(Strategy)}, not {strategy!r}.")
        if edge_types is not None and not _as_list(edge_types):
            raise ArgumentError(
                "edge_types is empty. Name at least one type, or pass None for all."
            )
        check_lookback(lookback)
        _check_draws(strategy, replace, decay)
        self.num_nbrs = [int(k) for k in counts]
        self._plain = Sampling(strategy, bool(directed), None, None, bool(replace), float(decay))
        self._edge_types = None if edge_types is None else _as_list(edge_types)
        self._lookback = lookback
        self._features, self.return_types = features, bool(return_types)
        self._num_nodes = num_nodes

    def sample(
        self,
        graph: NodeView,
        end_edge: int,
        nodes: np.ndarray,
        times: np.ndarray,
        key: int = 0,
        earlier: Sequence[NodeView] = (),
        hidden: np.ndarray | None = None,
    ) -> Neighbors:
        """Sample among the edge rows before `end_edge`; `nodes` and `times` are given away.

        Recent neighbours also come from the `earlier` graphs, each up to its end. `hidden` has
        sorted `(batch, node, eid)` rows: a static graph's edges that the batch's nodes do not see.
        """
        batch = (0, len(nodes)), [end_edge], [key]
        return next(self.sample_block(graph, nodes, times, *batch, earlier, hidden))

    def sample_block(
        self,
        graph: NodeView,
        nodes: np.ndarray,
        times: np.ndarray,
        bounds: Sequence[int],
        end_edges: Sequence[int],
        keys: Sequence[int],
        earlier: Sequence[NodeView] = (),
        hidden: np.ndarray | None = None,
    ) -> Iterator[Neighbors]:
        """`sample` for each batch i, whose seeds are `bounds[i]:bounds[i + 1]`.

        All are sampled now. A batch gets arrays of its own, and its features, in its turn.
        """
        ids = _checked_ids(nodes, graph._engine.own.id_dtype, self._num_nodes)
        batches = np.zeros(len(nodes), np.int64)
        if len(keys) > 1:
            batches = np.arange(len(keys)).repeat(np.diff(bounds))
        seeds = Seeds(nodes, times, batches, np.zeros(len(keys), np.int64), np.array(end_edges))
        paths = nodes if self._plain.replace else None
        hops: list[tuple[Hop, Reader]] = []
        for depth, k in enumerate(self.num_nbrs):
            if depth:
                last = hops[-1][0]
                nodes, owners = (
                    last.nodes.astype(np.int64),
                    seeds.batches.repeat(last.nodes.shape[1]),
                )
                seeds = Seeds(nodes.reshape(-1), last.times.reshape(-1), owners, *seeds[3:5])
                if paths is not None:  # so that walks which meet go on independently
                    paths = hashed(paths[:, None], np.arange(nodes.shape[1])).reshape(-1)
            if paths is not None:
                seeds = seeds._replace(paths=paths)
            if self._plain.strategy != "recent":
                seeds.keys[:] = [hash_key(key, depth) for key in keys]
            hops.append(self._hop(graph, seeds, k, hidden))
            if earlier:
                older = [
                    self._hop(
                        history_of(old),
                        seeds._replace(end_edges=np.full(len(keys), visible_end(old))),
                        k,
                    )
                    for old in earlier
                ]
                hops[-1] = _most_recent([*older, hops[-1]], k)
            if graph._engine.store.meta.timeless_edges:
                found_times = hops[-1][0].times
                np.copyto(found_times, seeds.times[:, None], where=found_times == EARLIEST)
        if (span := current_span.get()) is not None:
            sampled = _nodes_by_batch(ids, [hop.nodes for hop, _ in hops], bounds)
            span.nodes += sampled
            span.times += [[times[start:stop] for start, stop in pairwise(bounds)]] * len(sampled)
        found = [(hop.nodes, hop.times, hop.eids, features) for hop, features in hops]
        batches_found = _divided(ids, times, found, bounds, graph._engine.own.id_dtype)
        if self.return_types:
            batches_found = _with_types(batches_found, [hop.rows for hop, _ in hops])
        if graph._engine.store.meta.timeless_edges:
            batches_found = map(_strictly_earlier, batches_found)
        if graph._device == CPU:
            return batches_found
        return (each.to(graph._device) for each in batches_found)

    def is_cut_off_by_ties(self, graph: NodeView, end: int, found: Neighbors, depth: int) -> bool:
        """Whether the hop `depth` misses other edges of the very time that led to its seeds."""
        engine, first = graph._engine, graph._engine.timeless()
        if not engine.store.meta.temporal or end <= first:
            return False
        earliest, last, latest = (
            engine.key(EDGES, row)[0] for row in (first, end - 1, engine.count(EDGES) - 1)
        )
        if earliest == last < latest:  # a pass has only just begun
            return False
        nodes, times = (
            as_int64(each[depth], "seeds") for each in (found.seed_nids, found.seed_times)
        )
        one = np.zeros(len(nodes), np.int64), np.zeros(1, np.int64), np.array([end])
        sampling = replace(self._sampling(graph), strategy="recent", replace=False, decay=0.0)
        hop = engine.sample(sampling, Seeds(nodes, np.minimum(times, LATEST - 1) + 1, *one), 3)
        came_from = found.seed_nids[depth - 1].numpy(force=True).repeat(self.num_nbrs[depth - 1])
        leads_on = (hop.eids >= 0) & (hop.nodes != came_from[:, None])
        return bool((leads_on & (hop.times == times[:, None])).any())

    def earliest_alike(self, graph: NodeView, end_edge: int, times: np.ndarray) -> np.ndarray:
        """`times`, with one time for all that lie after every visible edge, and so see the same."""
        engine = graph._engine
        if self._lookback is not None or engine.own.removed_at is not None or not len(times):
            return times
        if engine.store.meta.timeless_edges:  # they are given their seed's time
            return times
        latest = engine.key(EDGES, end_edge - 1)[0] + 1 if end_edge else int(times.min())
        return np.minimum(times, min(latest, LATEST))

    def _hop(
        self, graph: NodeView, seeds: Seeds, k: int, hidden: np.ndarray | None = None
    ) -> tuple[Hop, Reader]:
        engine, sampling = graph._engine, self._sampling(graph)
        if not engine.store.meta.temporal:
            if sampling.decay:
                raise ArgumentError("This graph has no times, so decay= cannot apply to it.")
            seeds = seeds._replace(times=np.ones(len(seeds.nodes), np.int64))
        elif sampling.decay and engine.timeless():
            _check_timed(graph, sampling.types)
        if (span := current_span.get()) is not None:
            span.reserve(len(seeds.nodes) * (_SEED_BYTES + k * _NEIGHBOR_BYTES))
        if hidden is None:
            hop = engine.sample(sampling, seeds, k)
        else:
            hop = _sample_around(hidden, engine, sampling, seeds, k)
        column = graph._fields.events.get("edge_x") if self._features else None
        features = None if column is None else engine.edge_features(column, hop.rows)
        if self.return_types:  # they take the place of the rows, which have served their purpose
            types = engine.edge_features(engine.own.type[EDGES], hop.rows)(0, len(hop.rows))
            hop = hop._replace(rows=np.where(hop.eids < 0, np.int64(-1), types))
        return hop, features or (lambda start, stop: np.empty((stop - start, k, 0), np.float32))

    def _sampling(self, graph: NodeView) -> Sampling:
        if self._edge_types is None and self._lookback is None:
            return self._plain
        meta, types = graph._engine.store.meta, None
        if self._edge_types is not None:
            types = edge_type_numbers(self._edge_types, meta)
        return replace(self._plain, types=types, lookback=lookback_ticks(self._lookback, meta))


def lookback_ticks(lookback: int | timedelta | TimeDeltaDG | None, meta: Meta) -> int | None:
    if lookback is not None and not meta.temporal:
        raise ArgumentError("This graph has no times, so lookback= cannot apply to it.")
    if isinstance(lookback, timedelta):
        lookback = lookback // timedelta(microseconds=1) * 1000 // meta.time_unit.nanoseconds
    elif isinstance(lookback, TimeDeltaDG):
        lookback = lookback.nanoseconds // meta.time_unit.nanoseconds
    return None if lookback is None else min(int(lookback), LATEST)


def time_after(view: NodeView) -> int:
    """The time of a seed that has none: just after the view's end. 0 in a static graph.

    A view that runs to the dataset's end also takes in the nodes created after its last event.
    """
    if not view._engine.store.meta.temporal:
        return 0
    end = view.end_time
    if end is None:
        end = (cuts.time_span(view._engine, cuts.BEGINNING, view._stop) or (0, -1))[1]
    engine = view._engine
    if engine.own.created_at and view._times[1] is None and view._stop == cuts.end_of(engine):
        end = engine.last_created(end)
    return min(max(end + 1, EARLIEST), LATEST)


def given_seeds(view: NodeView, ids: Any, times: Any) -> tuple[np.ndarray, np.ndarray]:
    """New int64 arrays of the ids and times that a caller passed in any form."""
    nodes = np.array(as_int64(ids, "ids"), ndmin=1)
    if nodes.ndim != 1:
        raise ArgumentError(f"ids must be one-dimensional, not of shape {list(nodes.shape)}.")
    ticks_given = seed_ticks(time_after(view) if times is None else times, view._engine.store.meta)
    if ticks_given.ndim and ticks_given.shape != nodes.shape:
        raise ArgumentError(
            f"There are {len(nodes)} ids, but times has shape {list(ticks_given.shape)}."
        )
    return nodes, np.full(len(nodes), ticks_given)


def _sample_around(
    hidden: np.ndarray, engine: Engine, sampling: Sampling, seeds: Seeds, k: int
) -> Hop:
    """Repeated seeds are sampled once: a hub is often a seed, and has many edges to hide."""
    names = seeds.nodes if seeds.paths is None else seeds.paths
    firsts, inverse = first_occurrences(names, seeds.batches)
    seeds = seeds.at(firsts)
    return Hop(*(each[inverse] for each in engine.sample(sampling, hiding(hidden, seeds), k)))


def hiding(hidden: np.ndarray, seeds: Seeds) -> Seeds:
    """The seeds with their own of the sorted `(batch, node, eid)` rows."""
    eids = (np.full(len(seeds.nodes), eid) for eid in (-1, LATEST))
    own = (floor_rows(hidden, as_rows(seeds.batches, seeds.nodes, eid)) + 1 for eid in eids)
    return seeds._replace(hidden=as_rows(*own), hidden_eids=hidden[:, 2])


def _checked_ids(nodes: np.ndarray, id_dtype: np.dtype, num_nodes: int | None) -> np.ndarray:
    """A copy in the graph's id dtype, unless a seed that is no node of the graph would not fit."""
    seeds = np.empty(len(nodes), id_dtype)
    lowest, highest = copy_ids(nodes, seeds)
    if lowest < -1:
        raise ArgumentError(f"A seed has the id {lowest}. Only -1, for padding, may be negative.")
    if num_nodes is not None and highest >= num_nodes:
        raise ArgumentError(
            f"A seed has the id {highest}, but num_nodes is {num_nodes}. "
            "Pass the whole graph's num_nodes, or leave it out."
        )
    return seeds if highest < 2**31 else nodes


def _divided(
    ids: np.ndarray,
    times: np.ndarray,
    hops: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray, Reader]],
    bounds: Sequence[int],
    id_dtype: np.dtype,
) -> Iterator[Neighbors]:
    tensor, is_shared = torch.from_numpy, len(bounds) > 2
    for start, stop in pairwise(bounds):
        seed_ids, seed_times = ids[start:stop], times[start:stop]
        if seed_ids.dtype != id_dtype:  # for the sake of another batch, perhaps
            seed_ids = _checked_ids(seed_ids, id_dtype, None)
        result = Neighbors([], [], [], [], [], [])
        for nodes, edge_times, eids, features in hops:
            result.seed_nids.append(tensor(seed_ids.flatten()))
            result.seed_times.append(tensor(seed_times.flatten()))
            if is_shared:
                nodes, edge_times = nodes[start:stop].copy(), edge_times[start:stop].copy()
                eids = eids[start:stop].copy()
            result.nbr_nids.append(tensor(nodes))
            result.nbr_edge_time.append(tensor(edge_times))
            result.nbr_eids.append(tensor(eids))
            result.nbr_edge_x.append(tensor(features(start, stop)))
            seed_ids, seed_times = nodes, edge_times
            start, stop = start * nodes.shape[1], stop * nodes.shape[1]
        yield result


def _with_types(batches: Iterator[Neighbors], hops: Sequence[np.ndarray]) -> Iterator[Neighbors]:
    starts = [0] * len(hops)
    for found in batches:
        stops = [start + len(seeds) for start, seeds in zip(starts, found.seed_nids, strict=True)]
        ranges = zip(hops, starts, stops, strict=True)
        found.nbr_edge_type = [torch.from_numpy(types[a:b].copy()) for types, a, b in ranges]
        starts = stops
        yield found


def _strictly_earlier(found: Neighbors) -> Neighbors:
    """Only a timeless edge can have its seed's time."""
    hops = zip(found.nbr_edge_time, found.seed_times, found.nbr_eids, strict=True)
    found.nbr_edge_time = [
        times - ((times == seed_times[:, None]) & (eids >= 0)).long()
        for times, seed_times, eids in hops
    ]
    return found


def _check_timed(graph: NodeView, types: Sequence[int] | None) -> None:
    engine = graph._engine
    if "timeless types" not in engine.cache:
        found = engine.distinct(engine.own.type[EDGES], 0, engine.timeless())
        engine.cache["timeless types"] = found.tolist()
    for number in engine.cache["timeless types"]:
        if types is None or number in types:
            raise ArgumentError(
                f"decay goes by an edge's age, and edges of the type "
                f"{engine.store.meta.edge_types[number]!r} have no time. Name the others in "
                "edge_types=."
            )


def _nodes_by_batch(
    ids: np.ndarray, hops: Sequence[np.ndarray], bounds: Sequence[int]
) -> list[list[np.ndarray]]:
    """For the seeds and for each hop, each batch's nodes."""
    by_seed = (each.reshape(len(ids), -1) for each in (ids, *hops) if len(ids))
    return [[each[start:stop] for start, stop in pairwise(bounds)] for each in by_seed]


def _most_recent(hops: Sequence[tuple[Hop, Reader]], k: int) -> tuple[Hop, Reader]:
    """Each seed's last k among several graphs' edges. At equal times, a later graph is newer."""
    if len(widths := {features(0, 0).shape[2] for _, features in hops}) > 1:
        raise ArgumentError(
            f"The hook has seen graphs with edge features of widths {sorted(widths)}, so it cannot "
            "use one as the other's history. Call reset_state() between them."
        )
    parts = zip(*(hop for hop, _ in hops), strict=True)
    joined = Hop(*(np.concatenate(each, axis=1) for each in parts))
    columns = np.lexsort((joined.times, joined.eids >= 0))[:, -k:]

    def read(start: int, stop: int) -> np.ndarray:
        values = np.concatenate([features(start, stop) for _, features in hops], axis=1)
        return values[np.arange(stop - start)[:, None], columns[start:stop]]

    return Hop(*(part[np.arange(len(columns))[:, None], columns] for part in joined)), read


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, np.ndarray | Tensor):
        value = value.tolist()
    return [value] if isinstance(value, str) or not hasattr(value, "__iter__") else list(value)


def _check_draws(strategy: Strategy, replace: bool, decay: Any) -> None:
    if not isinstance(decay, Real) or not 0 <= float(decay) < np.inf:
        raise ArgumentError(f"decay must be a rate for each tick, such as 1e-6, not {decay!r}.")
    if decay and strategy != "uniform":
        raise ArgumentError(f"decay applies to uniform draws, not to {strategy} neighbours.")
    if replace and strategy == "recent":
        raise ArgumentError("replace applies to random draws. Pass strategy='uniform'.")


def check_lookback(lookback: Any) -> None:
    if lookback is None or isinstance(lookback, TimeDeltaDG):
        return
    if isinstance(lookback, timedelta) and lookback >= timedelta(0):
        return
    if not isinstance(lookback, Integral) or int(lookback) < 0:
        raise ArgumentError(
            f"lookback must be a number of ticks, a timedelta or a TimeDeltaDG, and not "
            f"negative; got {lookback!r}."
        )

"""Subgraphs around seeds, in which a node is expanded once and every hop has the seed's time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

import numpy as np

from arrowgraph._random import hash_key
from arrowgraph.core import cuts
from arrowgraph.core.channels import Channel, Direction, Fanouts, channels_of, limits_of
from arrowgraph.core.context import history_of
from arrowgraph.core.neighbors import hiding, lookback_ticks, time_after
from arrowgraph.core.static_nodes import NodeView
from arrowgraph.index.adjacency import Seeds
from arrowgraph.index.by_nodes import Triple
from arrowgraph.index.columns import EARLIEST, EDGES, LATEST
from arrowgraph.index.expansion import Drawn, Expansion, chosen_among
from arrowgraph.index.reads import current_span
from arrowgraph.index.rows import Reader
from arrowgraph.index.sorting import stable_order
from arrowgraph.sampling import fanout
from arrowgraph.sampling.draws import hashed
from arrowgraph.sampling.numbering import number_nodes
from arrowgraph.storage.meta import Meta
from arrowgraph.timedelta import TimeDeltaDG

_NODE_BYTES = 64  # what a node that is being expanded holds
_NOBODY = np.empty(0, np.int64)


class Request(NamedTuple):
    """A batch's int64 seeds and times, the edge row at which its history ends, and its key."""

    nodes: np.ndarray
    times: np.ndarray
    end_edge: int
    key: int


class Subgraph:
    """One batch's sample. A *part* of it has one time, and no node twice.

    Nodes are numbered hop by hop: hop h's are `node_bounds[h]:node_bounds[h + 1]`, and the seeds
    are hop 0. Each has its `ids` and `parts`, and each part its `times`. For each later hop, `hops`
    has the edges, whose `owners` are node numbers; `sources` the numbers of their other ends; and
    `firsts` the edges that brought its nodes.
    """

    def __init__(self, request: Request, merge: bool, keeps_repeats: bool) -> None:
        nodes, times, _, key = request
        self.ids, self.times = nodes, times
        self.parts = self.seed_index = np.arange(len(nodes))
        if merge:
            self.times, self.parts = np.unique(times, return_inverse=True)
            self.keys = np.full(len(self.times), key)
        else:  # so that subgraphs draw apart, and alike wherever their seed stands in a batch
            self.keys = hashed(hashed(key, nodes), times)
        if merge and not keeps_repeats:
            self.seed_index, firsts = number_nodes(
                _NOBODY, self.parts, len(self.times), nodes, self.seed_index
            )
            self.ids, self.parts = nodes[firsts], self.parts[firsts]
        self.node_bounds = [0, len(self.ids)]
        self.hops: list[Drawn] = []
        self.sources: list[np.ndarray] = []
        self.firsts: list[np.ndarray] = []

    @property
    def edge_bounds(self) -> list[int]:
        return [0, *accumulate(map(len, self.sources))]

    def edges(self, field: str) -> np.ndarray:
        """A field of `Drawn`, for all hops, in a new array."""
        return np.concatenate([_NOBODY, *(getattr(hop, field) for hop in self.hops)])

    def edge_index(self) -> np.ndarray:
        """`[2, edges]`, from each neighbour to the node that it was drawn for."""
        ends = np.empty((2, self.edge_bounds[-1]), np.int64)
        np.concatenate([_NOBODY, *self.sources], out=ends[0])
        np.concatenate([_NOBODY, *(hop.owners for hop in self.hops)], out=ends[1])
        return ends

    def frontier(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The last hop's nodes, with their times and keys."""
        first = self.node_bounds[-2]
        return self.ids[first:], self.times[self.parts[first:]], self.keys[self.parts[first:]]

    def grow(self, drawn: Drawn, first_owner: int) -> None:
        """Add the frontier's edges, whose `owners` count its nodes from `first_owner`."""
        drawn.owners[:] += self.node_bounds[-2] - first_owner
        found = drawn.nodes.astype(np.int64, copy=False)
        sources, firsts = number_nodes(self.ids, self.parts, len(self.times), found, drawn.owners)
        self.ids = np.concatenate([self.ids, found[firsts]])
        if len(self.times) == 1:
            self.parts = np.zeros(len(self.ids), np.int64)
        else:
            self.parts = np.concatenate([self.parts, self.parts[drawn.owners[firsts]]])
        self.node_bounds.append(len(self.ids))
        self.hops.append(drawn)
        self.sources.append(sources)
        self.firsts.append(firsts)


class _Hop(NamedTuple):
    """What the engine is asked. The neighbours of the channels in `tested` must then be shown to
    exist. Of those in `sifted` it takes all, which are then chosen from by `rules`.
    """

    expansion: Expansion
    tested: np.ndarray | None
    sifted: np.ndarray | None
    rules: np.ndarray


@dataclass(frozen=True)
class SubgraphSampler:
    """Checked options. It belongs to no graph and has no state.

    `pooled` counts the fan-out over all relations together. Unless `timed`, the seeds' times say
    nothing about which nodes exist. `keeps_repeats` gives every seed a node of its own, also when
    merging. `free_seeds` lets a seed follow its foreign keys before it exists itself.
    """

    fanouts: Fanouts
    strategy: Literal["uniform", "recent"] = "uniform"
    direction: Direction = "both"
    merge: bool = False
    inclusive: bool = False
    lookback: int | timedelta | TimeDeltaDG | None = None
    replace: bool = False
    pooled: bool = False
    timed: bool = True
    keeps_repeats: bool = False
    free_seeds: bool = False

    def channels(self, view: NodeView) -> tuple[Channel, ...]:
        cache, key = view._engine.plans, ("channels", self.direction, self.pooled)
        if key not in cache:
            cache[key] = channels_of(view, self.direction, self.pooled)
        return cache[key]

    def prepare(self, view: NodeView) -> list[Subgraph]:
        """Build what it needs of the index, by sampling for no seeds."""
        return self.sample(view, [Request(_NOBODY, _NOBODY, 0, 0)])

    def sample(
        self, view: NodeView, requests: Sequence[Request], hidden: np.ndarray | None = None
    ) -> list[Subgraph]:
        """Each hop is read once for all requests, from the history of the loader's `view`.

        `hidden` has sorted `(request, node, eid)` rows: edges that those nodes do not see.
        """
        graph = history_of(view)
        engine, horizon = graph._engine, horizon_of(view)
        subgraphs = [Subgraph(each, self.merge, self.keeps_repeats) for each in requests]
        end_edges = np.array([each.end_edge for each in requests])
        for hop in self._hops(graph, self.timed or horizon < LATEST):
            frontiers = [each.frontier() for each in subgraphs]
            nodes, times, keys = map(joined, zip(*frontiers, strict=True))
            bounds = [0, *accumulate(len(each[0]) for each in frontiers)]
            if (span := current_span.get()) is not None:
                span.reserve(len(nodes) * _NODE_BYTES)
            batches = np.arange(len(requests)).repeat([b - a for a, b in pairwise(bounds)])
            if not engine.store.meta.temporal:
                times = np.ones(len(nodes), np.int64)
            seeds = Seeds(nodes, times, batches, _NOBODY, end_edges, keys)
            expansion = hop.expansion
            if expansion.timeless and horizon < LATEST:
                expansion = replace(expansion, horizon=horizon)
            drawn = engine.expand(expansion, seeds if hidden is None else hiding(hidden, seeds))
            if hop.tested is not None:
                drawn = self._existing(graph, hop, seeds, drawn, horizon)
            if engine.store.meta.timeless_edges:  # as the neighbour hooks give them
                always = np.flatnonzero(drawn.times == EARLIEST)
                drawn.times[always] = np.maximum(times[drawn.owners[always]], EARLIEST + 1) - 1
            edge_bounds = pairwise(drawn.owners.searchsorted(bounds).tolist())
            for subgraph, first, (start, stop) in zip(subgraphs, bounds, edge_bounds, strict=False):
                subgraph.grow(drawn.at(slice(start, stop)), first)
        return subgraphs

    def _existing(
        self, graph: NodeView, hop: _Hop, seeds: Seeds, drawn: Drawn, horizon: int
    ) -> Drawn:
        """Without the neighbours that were created too late."""
        engine = graph._engine
        assert hop.tested is not None and engine.own.created_at is not None
        created, tested = np.full(len(drawn.nodes), EARLIEST), hop.tested[drawn.channels]
        ids = drawn.nodes[tested].astype(np.int64)
        created[tested] = engine.node_values(engine.own.created_at, ids)
        bounds = np.minimum(hop.expansion.bounds(seeds.times), horizon)
        kept = np.flatnonzero(created < (bounds[drawn.owners] if self.timed else horizon))
        drawn = drawn.at(kept)
        if hop.sifted is None:
            return drawn
        since = np.where(drawn.times == EARLIEST, created[kept], drawn.times)
        since *= hop.sifted[drawn.channels]  # the others keep their order
        order = stable_order([np.cumsum(drawn.opens_group()), since])
        return chosen_among(drawn.at(order), hop.rules, seeds)

    def _hops(self, graph: NodeView, tests_nodes: bool) -> list[_Hop]:
        cache, key = graph._engine.plans, (self, tests_nodes)
        if key not in cache:
            cache[key] = list(self._plan(graph, tests_nodes))
        return cache[key]

    def _plan(self, graph: NodeView, tests_nodes: bool) -> Iterator[_Hop]:
        meta, channels = graph._engine.store.meta, self.channels(graph)
        lookback = lookback_ticks(self.lookback, meta)
        facts = np.array([_facts(meta, each) for each in channels], bool).reshape(-1, 4)
        far_is_timed, is_link, to_parent, is_timeless = facts.T
        far_is_timed = far_is_timed & tests_nodes
        triples, places = _rows(channels)
        # Their edges do not tell which neighbours exist. Unless the engine can, all are read.
        sifted, created = far_is_timed & is_timeless & ~is_link, np.zeros(len(channels), bool)
        is_mixed = self.pooled and meta.timeless_edges < meta.tables[EDGES].rows
        if graph._engine.orders_by_creation and not is_mixed:
            sifted, created = created, np.isin(places, np.array(places, np.int64)[sifted])
        timeless = tuple(np.unique(np.array(places, np.int64)[created]).tolist())
        has_order = np.where(is_link | is_timeless, far_is_timed, True) | (not meta.temporal)
        random = fanout.WITH_REPLACEMENT if self.replace else fanout.WITHOUT_REPLACEMENT
        ways = np.where(has_order & (self.strategy == "recent"), fanout.LAST, random)
        salts = np.array([hash_key(*_identity(each)) >> 1 for each in channels], np.int64)
        is_pooled = self.pooled or (len(meta.edge_types) <= 1 and triples is None)
        for depth, limits in enumerate(limits_of(meta, channels, self.fanouts)):
            table = np.full((max(places, default=0) + 1, 2), -1)
            for number in np.flatnonzero(limits).tolist():
                channel = channels[number]
                table[places[number], [channel.outgoing, channel.incoming]] = number
            untimed = to_parent & (self.free_seeds and not depth)
            tested = far_is_timed & (untimed | ~is_link) & ~created & (limits > 0)
            early, late = (
                np.stack([np.where(is_later, fanout.ALL, limits), ways, salts], axis=1)
                for is_later in (sifted, ~sifted)
            )
            expansion = Expansion(
                table,
                is_pooled,
                triples,
                early,
                untimed if untimed.any() else None,
                lookback,
                self.inclusive,
                created if timeless else None,
                timeless,
            )
            yield _Hop(
                expansion,
                tested if tested.any() else None,
                sifted if (sifted & tested).any() else None,
                late,
            )


def joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def in_turn(reader: Callable[..., Reader], *by_batch: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """Each batch's values from one `reader` of all their arrays, which a span reads right now."""
    read = reader(*map(joined, by_batch))
    return (read(*each) for each in pairwise([0, *accumulate(map(len, by_batch[0]))]))


def together(count: int) -> list[slice]:
    """Which of a block's batches to sample at once. Outside a span, one stays in the cache."""
    if current_span.get() is not None:
        return [slice(0, count)]
    return [slice(number, number + 1) for number in range(count)]


def horizon_of(view: NodeView) -> int:
    """Nodes that were created from then on lie past the end of the view or of its history."""
    if view._engine.own.created_at is None:
        return LATEST
    cut = (
        each
        for each in (view, history_of(view))
        if each._times[1] is not None or each._stop != cuts.end_of(each._engine)
    )
    return min(map(time_after, cut), default=LATEST)


def _facts(meta: Meta, channel: Channel) -> tuple[bool, bool, bool, bool]:
    """Whether its neighbours have times; it is a link; that leads to the row that a foreign key
    names; and some of its edges may have no time.
    """
    far_is_timed, relation = channel.far in meta.timed_node_types, channel.relation
    if relation is None:
        is_link = meta.knows_relations and all(each.link for each in meta.relations)
        return far_is_timed, is_link, False, meta.timeless_edges > 0
    is_link = relation.link is not None
    return (
        far_is_timed,
        is_link,
        is_link and relation.reverse == channel.incoming,
        relation.timeless,
    )


def _identity(channel: Channel) -> tuple[int, ...]:
    """The same in every version, whatever other relations it has."""
    type = -1 if channel.relation is None else channel.relation.type
    return type, channel.near, channel.far, channel.incoming


def _rows(channels: Sequence[Channel]) -> tuple[tuple[Triple, ...] | None, list[int]]:
    """An `Expansion`'s relations, if edge types do not tell them apart, and each channel's row."""
    own = [(r.type, r.src, r.dst) if (r := each.relation) else (0, 0, 0) for each in channels]
    distinct = sorted(set(own))
    if len({type for type, _, _ in distinct}) == len(distinct):
        return None, [type for type, _, _ in own]
    places = {each: place for place, each in enumerate(distinct)}
    return tuple((src, type, dst) for type, src, dst in distinct), [places[each] for each in own]

"""One hop of a subgraph: each node's edges in several channels, with a limit for each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from arrowgraph.index.adjacency import Adjacency, Seeds
from arrowgraph.index.by_nodes import Triple
from arrowgraph.index.columns import EARLIEST, LATEST
from arrowgraph.index.reads import current_span
from arrowgraph.index.sorting import stable_order
from arrowgraph.sampling import fanout, merge, search, threads
from arrowgraph.sampling.seeds import without_rows

_EDGE_BYTES = 96  # what a chosen edge and the node that it brings hold until their batch is done
_SEEDS_A_THREAD = 1024
_USUAL_CHOICES = 16  # of a node; it only sizes the pieces of a sweep


@dataclass(frozen=True, eq=False)
class Expansion:
    """Which edges share a fan-out, and how they are chosen.

    `channels[row]` has the channel of outgoing and of incoming edges, or -1 for none. If `pooled`,
    its one row stands for all edges; otherwise a row is one of `relations`, if given, or an edge
    type. `rules` are those of `sampling.fanout`. Channels marked `untimed` see edges of any time.

    Those marked `created` are all channels of the rows `timeless`, whose edges have no times. They
    go by when their neighbours were created, which must also be before `horizon`. Only an engine
    that `orders_by_creation` is given any.
    """

    channels: np.ndarray
    pooled: bool
    relations: tuple[Triple, ...] | None
    rules: np.ndarray
    untimed: np.ndarray | None = None
    lookback: int | None = None
    inclusive: bool = False
    created: np.ndarray | None = None
    timeless: tuple[int, ...] = ()
    horizon: int = LATEST

    @cached_property
    def ignores_kinds(self) -> bool:
        return self.pooled and self.channels[0, 0] == self.channels[0, 1]

    @cached_property
    def interleaves(self) -> bool:
        """Whether a channel has both directions of a relation, which an adjacency lists apart."""
        outgoing, incoming = self.channels.T
        return not self.ignores_kinds and bool(((outgoing == incoming) & (outgoing >= 0)).any())

    @cached_property
    def kinds(self) -> np.ndarray:
        return fanout.kinds_of(self.channels.reshape(-1)[: 1 if self.ignores_kinds else None])

    def bounds(self, times: np.ndarray) -> np.ndarray:
        """What comes strictly before these is seen."""
        return np.minimum(times, LATEST - 1) + 1 if self.inclusive else times


class Drawn(NamedTuple):
    """1-D arrays with an item for each chosen edge, by seed and then by channel.

    `owners` has the seed's position, and `nodes` the edge's other end. `rows` are a `Hop`'s.
    """

    owners: np.ndarray
    channels: np.ndarray
    nodes: np.ndarray
    times: np.ndarray
    eids: np.ndarray
    rows: np.ndarray

    def at(self, places: np.ndarray | slice) -> Drawn:
        return Drawn(*(each[places] for each in self))

    def opens_group(self) -> np.ndarray:
        """Whether each is the first of its seed's channel."""
        return (np.diff(self.owners, prepend=-1) != 0) | (np.diff(self.channels, prepend=-1) != 0)

    @classmethod
    def joined(cls, pieces: Sequence[Drawn]) -> Drawn:
        """Of pieces that have different seeds."""
        whole = cls(*map(np.concatenate, zip(*pieces, strict=True)))
        return whole.at(stable_order([whole.owners]))


def chosen_among(candidates: Drawn, rules: np.ndarray, seeds: Seeds) -> Drawn:
    """What `expand` would choose of these, which are oldest first within a seed's channel."""
    starts = np.flatnonzero(candidates.opens_group())
    owners, channels = candidates.owners[starts], candidates.channels[starts]
    counts = np.diff(starts, append=len(candidates.owners))
    offsets, ranks = _choose_ranks(rules, seeds, owners, channels, counts)
    return candidates.at(fanout.repeated(starts, offsets) + ranks)


def _choose_ranks(
    rules: np.ndarray, seeds: Seeds, owners: np.ndarray, channels: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and ranks for groups with these counts. `seeds.paths` are the draws' keys."""
    assert seeds.paths is not None
    offsets = fanout.offsets_for(counts, channels, rules)
    nodes, keys = seeds.nodes[owners], seeds.paths[owners]
    return offsets, fanout.draw_ranks(counts, channels, rules, nodes, keys, offsets)


def expand(adjacency: Adjacency, expansion: Expansion, seeds: Seeds) -> Drawn:
    """The adjacency's kinds must be the rows of `expansion.channels`, unless it ignores them."""
    seeds, ends = adjacency._in_rows(seeds)
    pieces: dict[int, Drawn] = {}

    def expand_share(places: slice) -> None:
        own = seeds if places.stop - places.start == len(seeds.nodes) else seeds.at(places)
        runs = adjacency._runs(own.nodes)
        drawn = _expand(adjacency, adjacency._table, expansion, own, ends, runs)
        if places.start:
            drawn.owners[:] += places.start
        pieces[places.start] = adjacency._with_eids(drawn)

    if not adjacency._reads_at_once(len(seeds.nodes)):
        for places, table, runs in adjacency._in_file_order(seeds.nodes, _USUAL_CHOICES):
            piece = _expand(adjacency, table, expansion, seeds.at(places), ends, runs)
            pieces[len(pieces)] = piece._replace(owners=places[piece.owners])
        return adjacency._with_eids(Drawn.joined(list(pieces.values())))
    if len(seeds.nodes) < 2 * _SEEDS_A_THREAD or current_span.get() is not None:
        expand_share(slice(0, len(seeds.nodes)))
    else:
        threads.in_shares(expand_share, len(seeds.nodes), _SEEDS_A_THREAD)
    if len(pieces) == 1:
        return pieces[0]
    return Drawn(*map(np.concatenate, zip(*map(pieces.get, sorted(pieces)), strict=True)))


def _expand(
    adjacency: Adjacency,
    table: np.ndarray,
    expansion: Expansion,
    seeds: Seeds,
    ends: np.ndarray,
    runs: np.ndarray,
) -> Drawn:
    owners, channels, firsts, spans = fanout.find_groups(table, runs, expansion.kinds)
    is_plain = adjacency._is_plain and not expansion.interleaves
    created = None if expansion.created is None else expansion.created[channels]
    is_plain = is_plain and (created is None or len(table) == 1)
    runs, times = spans if is_plain else spans.copy(), seeds.times[owners]
    timeline = adjacency._timeline
    if timeline.store.meta.temporal or seeds.end_edges.min(initial=LATEST) < timeline.rows:
        bounds = expansion.bounds(times)
        if expansion.untimed is not None:
            bounds = np.where(expansion.untimed[channels], LATEST, bounds)
        if created is not None:
            bounds = np.where(created, np.minimum(bounds, expansion.horizon), bounds)
        search.keep_visible(table, firsts, spans, bounds, seeds.batches[owners], ends)
    if expansion.lookback is not None:
        since = times if created is None else np.where(created, EARLIEST, times)
        firsts, runs, spans = adjacency._look_back(
            table, firsts, runs, spans, since, expansion.lookback
        )
    if seeds.hidden is not None:
        hidden = seeds.hidden[owners], seeds.hidden_eids
        firsts, spans, old = without_rows(table, firsts, spans, *hidden)
        runs = runs[old]
    candidates = table, firsts, runs, spans, times
    counts = (
        fanout.count_entries(firsts, spans) if is_plain else merge.count_candidates(*candidates)
    )
    offsets, chosen = _choose_ranks(expansion.rules, seeds, owners, channels, counts)
    if (span := current_span.get()) is not None:
        span.reserve(len(chosen) * _EDGE_BYTES)
    if is_plain:
        fanout.to_entries(firsts, spans, offsets, chosen)
    else:
        merge.select_ragged(*candidates, offsets, chosen)
    if not adjacency._reads.resident:
        adjacency._request_chosen(table, chosen)
    found = (each.reshape(-1) for each in adjacency._gather(table, chosen.reshape(-1, 1)))
    drawn = Drawn(fanout.repeated(owners, offsets), fanout.repeated(channels, offsets), *found)
    if expansion.created is not None:
        drawn.times[expansion.created[drawn.channels]] = EARLIEST
    return drawn

"""Each node's edges, in one run for each segment, and sampling from them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from arrowgraph.index import reads
from arrowgraph.index.arrays import Array, chunk_ranges
from arrowgraph.index.columns import EARLIEST, EDGES, LATEST
from arrowgraph.index.packing import (
    Chunk,
    EdgeSource,
    Order,
    listed,
    sort_keys,
    table_row,
    write_trees,
)
from arrowgraph.index.parts import Draft, Part, Recipe
from arrowgraph.index.reads import Ranges, current_span, request, sweep
from arrowgraph.index.sorting import stable_order
from arrowgraph.index.timeline import Timeline
from arrowgraph.sampling import buffers, choose, draws, merge, search, threads
from arrowgraph.sampling import entries as layout
from arrowgraph.sampling.gather import gather_entries
from arrowgraph.sampling.removals import LEAF
from arrowgraph.sampling.seeds import without_rows

Strategy = Literal["recent", "uniform", "weighted"]

_INT64 = np.dtype(np.int64)
_SEEDS_A_THREAD = 4096
_DELETES = {"hubs": layout.DEAD_HUBS, "trees": layout.DEAD_TREES, "leaves": layout.DEAD_LEAVES}


@dataclass(frozen=True)
class Sampling:
    """Which edges are candidates, and how to choose among them.

    `lookback` is in ticks, and `decay` a rate for each tick.
    """

    strategy: Strategy = "recent"
    directed: bool = False
    types: tuple[int, ...] | None = None
    lookback: int | None = None
    replace: bool = False
    decay: float = 0.0


class Seeds(NamedTuple):
    """C-contiguous int64 arrays: each seed's node, time and batch; each batch's key for its draws,
    and the edge row before which its history ends.

    Seed i never gets the edges with the ascending eids `hidden_eids[hidden[i, 0]:hidden[i, 1]]`,
    which only a static graph has. With replacement, its draws depend on `paths[i]`, not its node.
    """

    nodes: np.ndarray
    times: np.ndarray
    batches: np.ndarray
    keys: np.ndarray
    end_edges: np.ndarray
    paths: np.ndarray | None = None
    hidden: np.ndarray | None = None
    hidden_eids: np.ndarray = np.empty(0, np.int64)

    def at(self, places: np.ndarray | slice) -> Seeds:
        own = ("nodes", "times", "batches", "paths", "hidden")
        given = ((name, getattr(self, name)) for name in own)
        return self._replace(**{name: each[places] for name, each in given if each is not None})

    def states(self) -> np.ndarray:
        """Each seed's key for the choices in `draws`."""
        names = self.nodes if self.paths is None else self.paths
        return draws.hashed(self.keys[self.batches], names)


class Hop(NamedTuple):
    """`[seeds, k]` arrays, padded with -1, 0, -1 and -1. `rows` is how an engine finds features."""

    nodes: np.ndarray
    times: np.ndarray
    eids: np.ndarray
    rows: np.ndarray


class Adjacency:
    """A part for each segment of the edges' timeline, listed in one `Order`.

    If the parts have deleted edges in them, `deletes` has one more for each, that marks those.
    """

    def __init__(
        self, timeline: Timeline, order: Order, parts: Sequence[Part], deletes: Sequence[Part] = ()
    ) -> None:
        self._timeline, self._order, self._parts, self._deletes = timeline, order, parts, deletes
        self._reads = timeline.store.reads
        self._reads.add(array for part in parts for array in part.arrays.values())
        firsts = [segment.first_row for segment in timeline.segments]
        self._table = np.stack(list(map(table_row, parts, firsts)))
        self._has_eids = all("eid" in part.notes["packing"] for part in parts)
        has_removals = any("removed" in part.notes["packing"] for part in parts)
        self._is_plain = timeline.in_order and not has_removals and not deletes
        self._outgoing = np.arange(0, max(part.notes["highest_kind"] for part in parts) + 1, 2)
        if not self._has_eids:
            self._reads.add(eids := timeline[timeline.own.eid[EDGES]].arrays)
            self._table[:, layout.EIDS : layout.EIDS + 2] = [(e.address, e.rows) for e in eids]
        for row, part in zip(self._table, deletes, strict=False):
            for column, value in listed(part, _DELETES).items():
                row[column] = value

    @classmethod
    def of(
        cls, timeline: Timeline, order: Order, rows: Array | None, edges: EdgeSource | None = None
    ) -> Adjacency:
        """Of all edges, from the index; or a temporary one of just these ascending rows."""
        edges = edges or EdgeSource(timeline, order, rows)
        label = "the neighbours"
        if rows is None:
            parts = timeline.parts(order.name, label, edges.build)
            stored = cls(timeline, order, parts)
            if not timeline.deletes.rows:
                return stored
            marks = (partial(stored._mark_deleted, edges, number) for number in range(len(parts)))
            deletes = [
                timeline.deletes_part(f"{order.name}-{number}", "the deleted neighbours", mark)
                for number, mark in enumerate(marks)
            ]
            return cls(timeline, order, parts, deletes)
        recipes = (
            Recipe(order.name, partial(edges.build, number), label, min(rows.rows, segment.rows))
            for number, segment in enumerate(timeline.segments)
        )
        return cls(timeline, order, list(map(timeline.store.parts.temporary, recipes)))

    def extended(
        self, timeline: Timeline, parts: Sequence[Part], rows: Sequence[np.ndarray]
    ) -> Adjacency:
        """For a timeline with more segments, in memory, whose `parts` have these `table_row`s."""
        parts_then, notes = [*self._parts, *parts], [part.notes for part in parts]
        if not all("eid" in each["packing"] for each in notes):
            return Adjacency(timeline, self._order, parts_then, self._deletes)
        longer = object.__new__(Adjacency)
        vars(longer).update(vars(self), _timeline=timeline, _parts=parts_then)
        longer._table = np.array([*self._table, *rows])
        has_removals = any("removed" in each["packing"] for each in notes)
        longer._is_plain = self._is_plain and timeline.in_order and not has_removals
        highest = max((each["highest_kind"] for each in notes), default=0)
        if highest >= 2 * len(self._outgoing):
            longer._outgoing = np.arange(0, highest + 1, 2)
        return longer

    def sample(self, sampling: Sampling, seeds: Seeds, k: int) -> Hop:
        """Up to `k` of each seed's edges that lie before its time and its batch's end."""
        seeds, ends = self._in_rows(seeds)
        if not self._reads_at_once(len(seeds.nodes)):
            hop = self._sample_in_file_order(sampling, seeds, ends, k)
        elif len(seeds.nodes) >= 2 * _SEEDS_A_THREAD:
            hop = self._sample_in_shares(sampling, seeds, ends, k)
        else:
            chosen = self._choose(self._table, sampling, seeds, ends, self._runs(seeds.nodes), k)
            hop = self._gather(self._table, chosen)
        return self._with_eids(hop)

    def count_edges(self, src: np.ndarray, dst: np.ndarray | None, rows: np.ndarray) -> np.ndarray:
        """Each source's edges between two `rows`; with `dst`, in an adjacency by neighbour."""
        firsts, runs, spans = self._outgoing_between(src, dst, rows)
        if self._deletes:
            before_removals = np.full(len(src), EARLIEST)
            return merge.count_candidates(self._table, firsts, runs, spans, before_removals)
        return np.diff(np.append(0, np.cumsum(spans[:, 1] - spans[:, 0]))[firsts])

    def nth_destination(self, src: np.ndarray, n: np.ndarray, rows: np.ndarray) -> np.ndarray:
        chosen, before_removals = n.reshape(-1, 1).copy(), np.full(len(src), EARLIEST)
        candidates = self._outgoing_between(src, None, rows)
        merge.select_ranks(self._table, *candidates, before_removals, chosen)
        return self._gather(self._table, chosen).nodes[:, 0]

    def __reduce__(self) -> tuple[Any, ...]:
        return Adjacency, (self._timeline, self._order, self._parts, self._deletes)

    def _mark_deleted(self, edges: EdgeSource, number: int, draft: Draft) -> None:
        found = [self._entries_of(number, chunk) for chunk in edges.deleted(number)]
        dead, origins, ends = np.concatenate([np.empty((3, 0), np.int64), *found], axis=1)
        dead, places = np.unique(dead, return_index=True)
        origins, ends = origins[places], ends[places]
        bits = (dead - origins) % LEAF
        leaves, firsts = np.unique((dead - bits) & layout.NUMBER_MASK, return_index=True)
        masks = np.bitwise_or.reduceat(1 << bits, firsts)
        draft.writer("leaves", np.int64, (2,)).append(np.stack([leaves, masks], axis=1))
        runs = np.stack([origins, ends], axis=1)[np.diff(origins, prepend=-1) != 0]
        write_trees(draft, self._table, [runs], dead)

    def _entries_of(self, number: int, edges: Chunk) -> np.ndarray:
        """`[3, n]`: each entry of these edges of one segment, and the bounds of its run."""
        keys, rows = sort_keys(self._order, edges), edges["row"].repeat(self._order.ends)
        runs = self._runs(keys[0].astype(np.int64))[number :: len(self._parts)].copy()
        if self._order.has_kinds:
            self._keep_equal(runs, layout.KIND, keys[1])
        spans = runs.copy()
        if self._order.by == "neighbor":
            self._keep_equal(spans, layout.NEIGHBOR, keys[1])
        self._keep_equal(spans, layout.ROW, rows)
        # A loop has two entries in one run, and an edge without weight may have none.
        firsts_and_lasts = [(entries, *runs.T) for entries in (spans[:, 0], spans[:, 1] - 1)]
        return np.hstack(
            [np.stack(each)[:, spans[:, 0] < spans[:, 1]] for each in firsts_and_lasts]
        )

    def _keep_equal(self, spans: np.ndarray, name: int, values: np.ndarray) -> None:
        values = values.astype(np.int64)
        search.narrow(self._table, spans, name, values, 0)
        search.narrow(self._table, spans, name, np.minimum(values, LATEST - 1) + 1, 1)

    def _in_rows(self, seeds: Seeds) -> tuple[Seeds, np.ndarray]:
        """The seeds with their hidden edges named by rows, and their batches' `_ends`."""
        if seeds.hidden is not None:
            seeds = seeds._replace(hidden_eids=self._own_rows(seeds.hidden_eids))
        return seeds, self._ends(seeds.end_edges)

    def _reads_at_once(self, seeds: int) -> bool:
        return seeds <= reads.FEW or (self._reads.resident and not current_span.get())

    def _with_eids(self, hop: Any) -> Any:
        """`hop` is a named tuple with `rows` and `eids`."""
        if self._has_eids:
            return hop
        eids = self._timeline[self._timeline.own.eid[EDGES]].take(hop.rows)
        return hop._replace(eids=np.where(hop.rows < 0, -1, eids))

    def _ends(self, rows: np.ndarray) -> np.ndarray:
        """`[rows, segments]`: each bound on rows, as one on each segment's own."""
        if len(self._parts) == 1 and not self._timeline.deletes.rows:
            return rows.reshape(-1, 1)
        if len(rows) == 1:
            return np.array([self._timeline.cuts(int(rows[0]))], np.int64)
        return np.stack(self._timeline.cuts(rows), axis=1)

    def _own_rows(self, eids: np.ndarray) -> np.ndarray:
        """`[eids, segments]`: a static graph's edges as rows from each segment's first one."""
        ascending, inverse = np.unique(eids, return_inverse=True)
        rows = self._timeline.ranks(np.zeros_like(ascending), ascending)[inverse]
        return self._timeline.stored_rows(rows)[:, None] - self._table[:, layout.FIRST_ROW]

    def _runs(self, nodes: np.ndarray, scattered: bool = True) -> np.ndarray:
        """`[nodes * segments, 2]`, whose pages are on their way if the reads are scattered."""
        spans, segments = np.empty((len(nodes) * len(self._parts), 2), np.int64), len(self._parts)
        search.find_slots(self._table, nodes, spans)
        is_resident = self._reads.resident
        for number, part in enumerate(() if is_resident else self._parts):
            starts, slots = part.arrays["starts"], spans[number::segments]
            starts.request(slots[:, 0] * starts.row_bytes, (slots[:, 1] + 1) * starts.row_bytes)
        search.find_runs(self._table, spans)
        if scattered and not is_resident:
            for ranges in self._ranges(spans):
                request(ranges)
        return spans

    def _ranges(self, spans: np.ndarray) -> list[Ranges]:
        bounds = (spans & layout.NUMBER_MASK).reshape(-1, len(self._parts), 2)
        return [
            Ranges(part.arrays["entries"], *(bounds[:, number] * part.notes["width"]).T)
            for number, part in enumerate(self._parts)
        ]

    def _sample_in_shares(self, sampling: Sampling, seeds: Seeds, ends: np.ndarray, k: int) -> Hop:
        hop = self._empty_hop((len(seeds.nodes), k), buffers.empty)

        def fill(places: slice) -> None:
            own = seeds.at(places)
            chosen = self._choose(self._table, sampling, own, ends, self._runs(own.nodes), k)
            gather_entries(self._table, chosen, *(each[places] for each in hop))

        threads.in_shares(fill, len(seeds.nodes), _SEEDS_A_THREAD)
        return hop

    def _sample_in_file_order(
        self, sampling: Sampling, seeds: Seeds, ends: np.ndarray, k: int
    ) -> Hop:
        hop = self._empty_hop((len(seeds.nodes), k), np.empty)
        for places, table, spans in self._in_file_order(seeds.nodes, k):
            chosen = self._choose(table, sampling, seeds.at(places), ends, spans, k)
            for whole, part in zip(hop, self._gather(table, chosen), strict=True):
                whole[places] = part
        return hop

    def _in_file_order(
        self, nodes: np.ndarray, k: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Go through the entries once: some of the nodes' places, a table, and their runs in it."""
        order, segments = stable_order([nodes]), len(self._parts)

        def windows() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for first, end in chunk_ranges(0, len(order), 16 * max(k, 4 * segments)):
                spans = self._runs(nodes[order[first:end]], scattered=False)
                window = sum(each.starts for each in self._ranges(spans)) // reads.WINDOW_BYTES
                cuts = np.flatnonzero(np.diff(window, prepend=-1, append=-1)).tolist()
                for start, stop in pairwise(cuts):
                    places = order[first + start : first + stop]
                    yield places, spans[start * segments : stop * segments]

        for (places, spans), addresses in sweep(windows(), lambda step: self._ranges(step[1])):
            table = self._table.copy()
            table[:, layout.ENTRIES] = addresses
            yield places, table, spans

    def _choose(
        self,
        table: np.ndarray,
        sampling: Sampling,
        seeds: Seeds,
        ends: np.ndarray,
        spans: np.ndarray,
        k: int,
    ) -> np.ndarray:
        nodes, times, batches = seeds[:3]
        kinds = self._kinds(sampling)
        firsts, spans = self._split(table, spans, kinds)
        is_plain = self._is_plain and (kinds is None or len(kinds) == 1)
        is_plain = is_plain and not (sampling.replace or sampling.decay)
        runs = spans if is_plain and sampling.strategy != "weighted" else spans.copy()
        search.keep_visible(table, firsts, spans, times, batches, ends)
        if sampling.lookback is not None:
            firsts, runs, spans = self._look_back(
                table, firsts, runs, spans, times, sampling.lookback
            )
        if seeds.hidden is not None:
            firsts, spans, old = without_rows(table, firsts, spans, seeds.hidden, seeds.hidden_eids)
            runs = runs[old]
        chosen = buffers.empty((len(nodes), k), _INT64)
        candidates = table, firsts, runs, spans, times
        if sampling.decay:
            draws.choose_by_age(
                candidates, sampling.decay, sampling.replace, seeds.states(), chosen
            )
        elif sampling.replace:
            weighted = sampling.strategy == "weighted"
            draws.choose_with_replacement(candidates, weighted, seeds.states(), chosen)
        elif sampling.strategy == "weighted":
            merge.choose_weighted(*candidates, nodes, seeds.keys[batches], chosen)
        elif sampling.strategy == "recent" and is_plain:
            choose.choose_recent(firsts, spans, chosen)
        elif sampling.strategy == "recent":
            merge.choose_recent(*candidates, chosen)
        elif is_plain:
            choose.choose_uniform(firsts, spans, nodes, seeds.keys[batches], chosen)
        else:
            ranks = np.zeros((len(nodes), 2), np.int64)
            ranks[:, 1] = merge.count_candidates(*candidates)
            each = np.arange(len(nodes) + 1)
            choose.choose_uniform(each, ranks, nodes, seeds.keys[batches], chosen)
            merge.select_ranks(*candidates, chosen)
        if sampling.strategy != "recent" and not self._reads.resident:
            self._request_chosen(table, chosen)
        return chosen

    def _look_back(
        self,
        table: np.ndarray,
        firsts: np.ndarray,
        runs: np.ndarray,
        spans: np.ndarray,
        times: np.ndarray,
        lookback: int,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Without the entries that are too old. The timeless ones stay, in spans of their own."""
        earliest = (np.maximum(times, EARLIEST + lookback) - lookback).repeat(np.diff(firsts))
        if not self._timeline.store.meta.timeless_edges:
            search.narrow(table, spans, layout.TIME, earliest, 0)
            return firsts, runs, spans
        always = spans.copy()
        search.narrow(table, always, layout.TIME, np.full(len(spans), EARLIEST + 1), 1)
        search.narrow(table, spans, layout.TIME, np.maximum(earliest, EARLIEST + 1), 0)
        return 2 * firsts, runs.repeat(2, axis=0), np.hstack([always, spans]).reshape(-1, 2)

    def _request_chosen(self, table: np.ndarray, chosen: np.ndarray) -> None:
        """Those in long runs lie on pages that nothing has asked for yet."""
        for number, part in enumerate(self._parts):
            entries, width = part.arrays["entries"], part.notes["width"]
            if table[number, layout.ENTRIES] == entries.address:
                own = chosen[chosen >> layout.SEGMENT_SHIFT == number] & layout.NUMBER_MASK
                entries.request(own * width, (own + 1) * width)

    def _kinds(self, sampling: Sampling) -> np.ndarray | None:
        if sampling.types is None:
            return self._outgoing if sampling.directed else None
        ways = (0,) if sampling.directed else (0, 1)
        return np.array([2 * type + way for type in sampling.types for way in ways])

    def _split(
        self, table: np.ndarray, runs: np.ndarray, kinds: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        if kinds is None:
            return np.arange(0, len(runs) + 1, len(self._parts)), runs
        return search.split_kinds(table, runs, kinds)

    def _outgoing_between(
        self, src: np.ndarray, dst: np.ndarray | None, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        table, kinds = self._table, self._outgoing if dst is None else None
        firsts, runs = self._split(table, self._runs(src), kinds)
        spans = runs.copy()
        if dst is not None:
            self._keep_equal(spans, layout.NEIGHBOR, dst.repeat(len(self._parts)))
        for side, ends in enumerate(self._ends(rows)):
            search.narrow(table, spans, layout.ROW, ends[spans[:, 0] >> layout.SEGMENT_SHIFT], side)
        return firsts, runs, spans

    def _empty_hop(self, shape: tuple[int, ...], empty: Callable[..., np.ndarray]) -> Hop:
        dtypes = self._timeline.own.id_dtype, _INT64, _INT64, _INT64
        return Hop(*(empty(shape, dtype) for dtype in dtypes))

    def _gather(self, table: np.ndarray, chosen: np.ndarray) -> Hop:
        hop = self._empty_hop(chosen.shape, buffers.empty)
        gather_entries(table, chosen, *hop)
        return hop

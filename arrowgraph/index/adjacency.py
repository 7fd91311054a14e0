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
from arrowgraph.index.packing import Chunk, Order, build_adjacency, table_row
from arrowgraph.index.parts import Draft, Part, Recipe
from arrowgraph.index.reads import Ranges, current_span, request, sweep
from arrowgraph.index.sorting import stable_order
from arrowgraph.index.timeline import Timeline
from arrowgraph.sampling import buffers, choose, merge, search
from arrowgraph.sampling import entries as layout
from arrowgraph.sampling.gather import gather_entries

Strategy = Literal["recent", "uniform", "weighted"]

_INT64 = np.dtype(np.int64)
_BYTES_TO_SORT_AN_EDGE = 1024  # of the memory limit; sorting one takes about a quarter of this


@dataclass(frozen=True)
class Sampling:
    """Which edges are candidates, and how to choose among them. `lookback` is in ticks."""

    strategy: Strategy = "recent"
    directed: bool = False
    types: tuple[int, ...] | None = None
    lookback: int | None = None


class Seeds(NamedTuple):
    """C-contiguous int64 arrays: each seed's node, time and batch; each batch's key for its draws,
    and the edge row before which its history ends.
    """

    nodes: np.ndarray
    times: np.ndarray
    batches: np.ndarray
    keys: np.ndarray
    end_edges: np.ndarray


class Hop(NamedTuple):
    """`[seeds, k]` arrays, padded with -1, 0, -1 and -1. `rows` is how an engine finds features."""

    nodes: np.ndarray
    times: np.ndarray
    eids: np.ndarray
    rows: np.ndarray


class Adjacency:
    """A part for each segment of the edges' timeline, listed in one `Order`."""

    def __init__(self, timeline: Timeline, order: Order, parts: Sequence[Part]) -> None:
        self._timeline, self._order, self._parts = timeline, order, parts
        self._reads = timeline.store.reads
        self._reads.add(array for part in parts for array in part.arrays.values())
        firsts = [segment.first_row for segment in timeline.segments]
        self._table = np.stack(list(map(table_row, parts, firsts)))
        self._has_eids = all("eid" in part.notes["packing"] for part in parts)
        has_removals = any("removed" in part.notes["packing"] for part in parts)
        self._is_plain = timeline.in_order and not has_removals
        self._outgoing = np.arange(0, max(part.notes["highest_kind"] for part in parts) + 1, 2)
        if not self._has_eids:
            self._reads.add(timeline[timeline.own.eid[EDGES]].arrays)

    @classmethod
    def of(cls, timeline: Timeline, order: Order, rows: Array | None) -> Adjacency:
        """Of all edges, from the index; or a temporary one of just these ascending rows."""
        edges = _Edges(timeline, order, rows)
        label = "the neighbours"
        if rows is None:
            return cls(timeline, order, timeline.parts(order.name, label, edges.build))
        recipes = (
            Recipe(order.name, partial(edges.build, number), label, min(rows.rows, segment.rows))
            for number, segment in enumerate(timeline.segments)
        )
        return cls(timeline, order, list(map(timeline.store.parts.temporary, recipes)))

    def sample(self, sampling: Sampling, seeds: Seeds, k: int) -> Hop:
        """Up to `k` of each seed's edges that lie before its time and its batch's end."""
        ends = self._ends(seeds.end_edges)
        if len(seeds.nodes) <= reads.FEW or (self._reads.resident and not current_span.get()):
            hop = self._sample(self._table, sampling, seeds, ends, self._runs(seeds.nodes), k)
        else:
            hop = self._sample_in_file_order(sampling, seeds, ends, k)
        if not self._has_eids:
            eids = self._timeline[self._timeline.own.eid[EDGES]].take(hop.rows)
            hop = hop._replace(eids=np.where(hop.rows < 0, -1, eids))
        return hop

    def count_edges(self, src: np.ndarray, dst: np.ndarray | None, rows: np.ndarray) -> np.ndarray:
        """Each source's edges between two `rows`; with `dst`, in an adjacency by neighbour."""
        firsts, _, spans = self._outgoing_between(src, dst, rows)
        return np.diff(np.append(0, np.cumsum(spans[:, 1] - spans[:, 0]))[firsts])

    def nth_destination(self, src: np.ndarray, n: np.ndarray, rows: np.ndarray) -> np.ndarray:
        chosen, before_removals = n.reshape(-1, 1).copy(), np.full(len(src), EARLIEST)
        candidates = self._outgoing_between(src, None, rows)
        merge.select_ranks(self._table, *candidates, before_removals, chosen)
        return self._gather(self._table, chosen).nodes[:, 0]

    def __reduce__(self) -> tuple[Any, ...]:
        return Adjacency, (self._timeline, self._order, self._parts)

    def _ends(self, rows: np.ndarray) -> np.ndarray:
        """`[rows, segments]`: each bound on rows, as one on each segment's own."""
        if len(self._parts) == 1:
            return rows.reshape(-1, 1)
        return np.stack(self._timeline.cuts(rows), axis=1)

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

    def _sample_in_file_order(
        self, sampling: Sampling, seeds: Seeds, ends: np.ndarray, k: int
    ) -> Hop:
        """Go through the entries once, with the seeds in the order of their nodes."""
        hop, segments = self._empty_hop((len(seeds.nodes), k), np.empty), len(self._parts)
        order = stable_order([seeds.nodes])

        def windows() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for first, end in chunk_ranges(0, len(order), 16 * max(k, 4 * segments)):
                spans = self._runs(seeds.nodes[order[first:end]], scattered=False)
                window = sum(each.starts for each in self._ranges(spans)) // reads.WINDOW_BYTES
                cuts = np.flatnonzero(np.diff(window, prepend=-1, append=-1)).tolist()
                for start, stop in pairwise(cuts):
                    places = order[first + start : first + stop]
                    yield places, spans[start * segments : stop * segments]

        for (places, spans), addresses in sweep(windows(), lambda step: self._ranges(step[1])):
            table = self._table.copy()
            table[:, layout.ENTRIES] = addresses
            some = Seeds(*(each[places] for each in seeds[:3]), *seeds[3:])
            found = self._sample(table, sampling, some, ends, spans, k)
            for whole, part in zip(hop, found, strict=True):
                whole[places] = part
        return hop

    def _sample(
        self,
        table: np.ndarray,
        sampling: Sampling,
        seeds: Seeds,
        ends: np.ndarray,
        spans: np.ndarray,
        k: int,
    ) -> Hop:
        nodes, times, batches = seeds[:3]
        kinds = self._kinds(sampling)
        firsts, spans = self._split(table, spans, kinds)
        is_plain = self._is_plain and (kinds is None or len(kinds) == 1)
        runs = spans if is_plain and sampling.strategy != "weighted" else spans.copy()
        search.keep_visible(table, firsts, spans, times, batches, ends)
        if sampling.lookback is not None:
            earliest = np.maximum(times, EARLIEST + sampling.lookback) - sampling.lookback
            search.narrow(table, spans, layout.TIME, earliest.repeat(np.diff(firsts)), 0)
        chosen = buffers.empty((len(nodes), k), _INT64)
        candidates = table, firsts, runs, spans, times
        if sampling.strategy == "weighted":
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
        return self._gather(table, chosen)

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
            neighbors = dst.repeat(len(self._parts))
            search.narrow(table, spans, layout.NEIGHBOR, neighbors, 0)
            search.narrow(table, spans, layout.NEIGHBOR, np.minimum(neighbors, LATEST - 1) + 1, 1)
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


class _Edges:
    """What an adjacency is built from: the timeline's columns, or only some `rows` of them."""

    def __init__(self, timeline: Timeline, order: Order, rows: Array | None) -> None:
        own, self._timeline, self._order, self._rows = timeline.own, timeline, order, rows
        needed = {"src": own.src, "dst": own.dst, "time": own.time[EDGES], "eid": own.eid[EDGES]}
        if order.by == "kind" and len(timeline.store.meta.edge_types) > 1:
            needed["type"] = own.type[EDGES]
        if order.weighted:
            needed["weight"] = own.weight
        if own.removed_at is not None and order.by != "neighbor":
            needed["removed"] = own.removed_at
        self._columns = {name: timeline[column].arrays for name, column in needed.items()}
        timeline.cuts(0)  # so that nothing is built from within a build

    def build(self, segment: int, draft: Draft) -> None:
        chunks = partial(self._chunks, segment)
        build_adjacency(self._order, chunks, self._timeline.store.parts, draft)

    def _chunks(self, segment: int) -> Iterator[Chunk]:
        timeline, rows = self._timeline, self._rows
        size = max(1, timeline.store.reads.memory_limit // _BYTES_TO_SORT_AN_EDGE)
        first, count = timeline.segments[segment].first_row, timeline.segments[segment].rows
        for start in range(0, count if rows is None else rows.rows, size):
            if rows is None:
                own = np.arange(start, min(start + size, count))
            else:
                own = (
                    timeline.stored_rows(rows.private(start, min(start + size, rows.rows))) - first
                )
                own = own[(own >= 0) & (own < count)]
            if len(own):
                edges = {"row": own}
                for name, arrays in self._columns.items():
                    stretch = arrays[segment].private(int(own[0]), int(own[-1]) + 1)
                    edges[name] = stretch if len(stretch) == len(own) else stretch[own - own[0]]
                yield edges

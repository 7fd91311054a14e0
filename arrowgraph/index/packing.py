"""Building one segment of an adjacency. `sampling.entries` says how kernels read it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from arrowgraph.index.arrays import Array, chunk_ranges, rows_per_chunk
from arrowgraph.index.columns import EDGES, LATEST
from arrowgraph.index.folder import Parts
from arrowgraph.index.parts import Draft, Part
from arrowgraph.index.sorting import sort_chunks
from arrowgraph.index.timeline import Timeline
from arrowgraph.sampling import entries as layout
from arrowgraph.sampling.entries import PADDING_BYTES, Packing, pack_fields, put_field
from arrowgraph.sampling.removals import LEAF, build_trees
from arrowgraph.sampling.search import split_kinds

Chunk = dict[str, np.ndarray]

# Ids that fill at least this share of their range each get a slot, and need no search.
_DIRECT_SHARE = 0.25
# A wider entry leaves the eid to the timeline, which costs each neighbour one more read.
_WIDEST_WITH_EID = 13
_BYTES_TO_SORT_AN_EDGE = 1024  # of the memory limit; sorting one takes about a quarter of this
_TREES = {"hubs": layout.HUBS, "trees": layout.TREES}


@dataclass(frozen=True)
class Order:
    """How a node's entries are listed, before event order.

    `by` is None for that alone; "kind" for type and direction first; "direction" for the same
    with one type for all; "neighbor" for outgoing edges only, by where they lead. `weighted` adds
    running totals, and leaves out the edges that have no positive weight. `of` names other types
    than the stored ones, which a subclass of `EdgeSource` gives.
    """

    by: str | None = None
    weighted: bool = False
    of: str = ""
    by_entry_time: bool = False

    @property
    def has_kinds(self) -> bool:
        return self.by in ("kind", "direction")

    @property
    def ends(self) -> int:
        """The entries of an edge."""
        return 1 if self.by == "neighbor" else 2

    @property
    def name(self) -> str:
        name = f"adjacency{'-weighted' * self.weighted}{f'-by-{self.by}' if self.by else ''}"
        return f"{name}-of-{self.of}" if self.of else name


class EdgeSource:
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
        if rows is not None or timeline.deletes.rows:
            timeline.cuts(0)  # so that nothing is built from within a build

    def build(self, segment: int, draft: Draft) -> None:
        chunks = partial(self._chunks, segment)
        _build(self._order, chunks, self._timeline.store.parts, draft)

    def deleted(self, segment: int) -> Iterator[Chunk]:
        first, count = (
            self._timeline.segments[segment].first_row,
            self._timeline.segments[segment].rows,
        )
        for stored in self._timeline.deleted_rows():
            own = stored[(stored >= first) & (stored < first + count)] - first
            names = self._columns.keys() & {"src", "dst", "type"}
            yield {"row": own} | {name: self._columns[name][segment].values[own] for name in names}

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


def table_row(part: Part, first_row: int) -> np.ndarray:
    """The part's row of a kernels' table, with the addresses of its maps."""
    notes, arrays = part.notes, part.arrays
    settings = {
        layout.ENTRIES: arrays["entries"].address,
        layout.SIZE: notes["entries"],
        layout.WIDTH: notes["width"],
        layout.FIRST_ROW: first_row,
        layout.HORIZON: notes["horizon"],
    }
    if (starts := arrays.get("starts")) is not None:
        settings |= {layout.STARTS: starts.address, layout.START_BYTES: starts.row_bytes}
        settings |= {layout.SLOTS: starts.rows - 2, layout.LOWEST: notes["lowest"]}
    if (nodes := arrays.get("nodes")) is not None:
        settings |= {layout.NODES: nodes.address, layout.NODE_BYTES: nodes.row_bytes}
    return layout.table_row(notes["packing"], settings | listed(part, _TREES))


def listed(part: Part, columns: Mapping[str, int]) -> dict[int, int]:
    """The address and the count of each of these arrays that the part has, by their columns."""
    return {
        columns[name] + offset: value
        for name, array in part.arrays.items()
        if name in columns
        for offset, value in enumerate((array.address, array.rows))
    }


def _build(order: Order, edges: Callable[[], Iterator[Chunk]], parts: Parts, draft: Draft) -> None:
    """`edges()` gives chunks in event order: `row`, `src`, `dst`, `time` and `eid`, and where
    they matter `type`, `weight` and `removed`. In an order `by_entry_time`, `entry_time` has a
    time for each entry, by which its run is sorted.
    """
    count, ranges, horizon = _measure(order, map(_usable, edges()))
    packing, width = pack_fields(ranges)
    if width > _WIDEST_WITH_EID + 8 * order.weighted and ranges["eid"][0] < ranges["eid"][1]:
        del ranges["eid"]
        packing, width = pack_fields(ranges)
    draft.notes.update(entries=count, packing=packing, width=width, horizon=horizon)
    draft.notes["highest_kind"] = ranges.get("kind", (0, 0))[1]
    done = 0

    def packed() -> Iterator[list[np.ndarray]]:
        nonlocal done
        for chunk in map(_usable, edges()):
            yield (columns := _pack(order, chunk, packing, width, horizon))
            done += len(columns[0])
            draft.progress(done / max(2 * count, 1))

    output = draft.writer("entries", np.uint8)
    nodes, starts = parts.scratch(np.int64), parts.scratch(np.int64)
    last_keys, total = [-1, -1], 0.0
    key_count = 1 + bool(order.by) + order.by_entry_time
    for *keys, block in sort_chunks(packed(), key_count, parts.scratch):
        opens = [
            np.diff(key, prepend=last) != 0 for key, last in zip(keys, last_keys, strict=False)
        ]
        nodes.append(keys[0][opens[0]])
        starts.append(output.rows // width + np.flatnonzero(opens[0]))
        if order.weighted:
            weights = block[:, -8:].copy().view(np.float64)[:, 0]
            totals = layout.running_totals(weights, opens[0] | opens[-1], total)
            block[:, -8:], total = totals[:, None].view(np.uint8), totals[-1]
        output.append(block.reshape(-1))
        last_keys = [int(key[-1]) for key in keys]
        draft.progress((done + output.rows // width) / (2 * count))
    output.append(np.zeros(PADDING_BYTES))
    starts.append([count])
    bounds = starts.finish()
    if "removed" in packing:
        table = table_row(Part({"entries": output.finish()}, draft.notes), 0)[None]
        write_trees(draft, table, _all_runs(table, bounds, draft.notes["highest_kind"]))
    _write_slots(draft, nodes.finish(), bounds)


def _usable(edges: Chunk) -> Chunk:
    if "weight" not in edges:
        return edges
    drawable = (edges["weight"] > 0) & np.isfinite(edges["weight"])
    return {name: column[drawable] for name, column in edges.items()}


def _measure(order: Order, chunks: Iterator[Chunk]) -> tuple[int, dict[str, tuple[int, int]], int]:
    """The entries, each field's range, and the last time of a removal."""
    ranges: dict[str, tuple[int, int]] = {}
    count = 0

    def include(name: str, values: np.ndarray) -> None:
        if len(values):
            lowest, highest = int(values.min()), int(values.max())
            known = ranges.get(name, (lowest, highest))
            ranges[name] = min(known[0], lowest), max(known[1], highest)

    for edges in chunks:
        count += len(edges["row"]) * order.ends
        include("time", edges["entry_time" if order.by_entry_time else "time"])
        include("row", edges["row"])
        include("neighbor", edges["src"])
        include("neighbor", edges["dst"])
        include("eid", edges["eid"] - edges["row"])
        if order.has_kinds:
            include("kind", np.array([0, 2 * edges.get("type", np.zeros(1)).max(initial=0) + 1]))
        if "removed" in edges:
            include("removed", edges["removed"][edges["removed"] < LATEST])
    ranges.setdefault("eid", (0, 0))
    horizon = ranges.get("removed", (0, 0))[1]
    if "removed" in ranges:  # one more value, for never
        ranges["removed"] = ranges["removed"][0], horizon + 1
    if order.weighted:  # last, and so in the entry's last 8 bytes
        ranges["total"] = -(2**63), 2**63 - 1
    return count, ranges, horizon


def sort_keys(order: Order, edges: Chunk) -> list[np.ndarray]:
    """Each entry's node, and what it is listed by: the source's entry, then the destination's."""
    nodes = _by_end(order, edges["src"], edges["dst"])
    if order.has_kinds:
        types = edges.get("type", np.zeros(len(edges["row"]), np.int32))
        return [nodes, _by_end(order, 2 * types, 2 * types + 1)]
    return [nodes, edges["dst"]] if order.by else [nodes]


def _by_end(order: Order, outgoing: np.ndarray, incoming: np.ndarray) -> np.ndarray:
    return np.stack([outgoing, incoming][: order.ends], axis=1).reshape(-1)


def _pack(
    order: Order, edges: Chunk, packing: Packing, width: int, horizon: int
) -> list[np.ndarray]:
    """The sort keys and the bytes of the edges' entries."""
    keys = sort_keys(order, edges)
    by_end = {"neighbor": _by_end(order, edges["dst"], edges["src"]), "kind": keys[-1]}
    if order.by_entry_time:
        by_end["time"] = edges["entry_time"]
        keys.append(edges["entry_time"])
    words = np.zeros((len(keys[0]), -(-width // 8)), np.uint64)
    for name, place in packing.items():
        values = by_end[name] if name in by_end else _field(name, edges, horizon).repeat(order.ends)
        put_field(words, values.astype(np.int64, copy=False), *place)
    return [*keys, np.ascontiguousarray(words.view(np.uint8)[:, :width])]


def _field(name: str, edges: Mapping[str, np.ndarray], horizon: int) -> np.ndarray:
    if name == "eid":
        return edges["eid"] - edges["row"]
    if name == "removed":
        return np.minimum(edges["removed"], horizon + 1)
    return edges["weight"].view(np.int64) if name == "total" else edges[name]


def _all_runs(table: np.ndarray, starts: Array, highest_kind: int) -> Iterator[np.ndarray]:
    for first, end in chunk_ranges(0, starts.rows - 1, 16):
        bounds = starts.private(first, end + 1)
        runs = np.stack([bounds[:-1], bounds[1:]], axis=1)[np.diff(bounds) > LEAF]
        yield split_kinds(table, runs, np.arange(highest_kind + 1))[1] if highest_kind else runs


def write_trees(
    draft: Draft, table: np.ndarray, runs: Iterable[np.ndarray], dead: np.ndarray | None = None
) -> None:
    """For those of a segment's ascending runs that are long, with removed or `dead` entries."""
    hubs, trees = draft.writer("hubs", np.int64, (2,)), draft.writer("trees", np.int64)
    dead = np.empty(0, np.int64) if dead is None else dead
    for chunk in runs:
        long = chunk[chunk[:, 1] - chunk[:, 0] > LEAF]
        # A tree takes some tens of words for each entry while it is built.
        pieces = np.cumsum(long[:, 1] - long[:, 0]) // rows_per_chunk(64)
        for piece in np.split(long, np.flatnonzero(np.diff(pieces)) + 1):
            found, words = build_trees(table, piece, dead, trees.rows)
            hubs.append(found)
            trees.append(words)


def _write_slots(draft: Draft, nodes: Array, starts: Array) -> None:
    """Each file ends with one number more than it needs, as padding."""
    ids, count = nodes.values, draft.notes["entries"]
    lowest, highest = (int(ids[0]), int(ids[-1])) if len(ids) else (0, -1)
    is_direct = len(ids) >= _DIRECT_SHARE * (highest - lowest + 1)
    draft.notes["lowest"] = lowest
    output = draft.writer("starts", np.uint32 if count < 2**32 else np.int64)
    if is_direct:
        for start, stop in chunk_ranges(0, highest - lowest + 1, 16):
            output.append(starts.values[ids.searchsorted(lowest + np.arange(start, stop))])
    else:
        listed = draft.writer("nodes", np.uint32 if highest < 2**32 else np.int64)
        for start, stop in chunk_ranges(0, len(ids), 16):
            listed.append(ids[start:stop])
            output.append(starts.values[start:stop])
        listed.append([0])
    output.append([count, 0])

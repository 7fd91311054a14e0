"""The adjacency of a version with live segments."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from arrowgraph._jit import borrowing
from arrowgraph.index.adjacency import Adjacency
from arrowgraph.index.arrays import Array
from arrowgraph.index.live import FULL_ROWS, LiveSegment, built
from arrowgraph.index.packing import EdgeSource, Order, table_row
from arrowgraph.index.parts import Part
from arrowgraph.index.timeline import Timeline
from arrowgraph.sampling import entries as layout

Source = Callable[[Timeline, Order, None], EdgeSource]

# A small segment is built too often to measure and pack it: each field has a word of its own.
_FIELDS = ("time", "row", "neighbor", "eid", "kind")
_PACKING = {name: (64 * place, 64, 0) for place, name in enumerate(_FIELDS)}
_NOTES = {"packing": _PACKING, "width": 8 * len(_FIELDS), "horizon": 0, "lowest": 0}
_SETTINGS = {layout.WIDTH: 8 * len(_FIELDS), layout.START_BYTES: 8, layout.NODE_BYTES: 8}
_ROW = layout.table_row(_PACKING, _SETTINGS)
_FILLED = np.array(
    [layout.ENTRIES, layout.SIZE, layout.FIRST_ROW, layout.STARTS, layout.NODES, layout.SLOTS]
)
# What a node's entries are listed by: the factors of the type, and of whether the edge comes in.
_KINDS = {None: (0, 0), "direction": (0, 1), "kind": (2, 1)}


def live_adjacency(
    stored: Adjacency, timeline: Timeline, order: Order, source: Source = EdgeSource
) -> Adjacency:
    """`stored` is that of the segments on disk."""
    parts, rows = [], []
    for number, segment in enumerate(timeline.segments):
        if isinstance(segment, LiveSegment):
            if (found := segment.built.get(order)) is None:
                found = _build(timeline, order, source, number, segment)
                found = segment.built.setdefault(order, found)
            parts.append(found.part)
            rows.append(found.row)
    return stored.extended(timeline, parts, rows)


class _Built:
    """A part and its row of the kernels' table, whose addresses no other process may inherit."""

    def __init__(self, part: Part, first_row: int, row: np.ndarray | None = None) -> None:
        self.part, self._first_row = part, first_row
        self.row = table_row(part, first_row) if row is None else row

    def __reduce__(self) -> tuple[type, tuple[Part, int]]:
        return _Built, (self.part, self._first_row)


def _build(
    timeline: Timeline, order: Order, source: Source, number: int, segment: LiveSegment
) -> _Built:
    edges = segment.batch
    has_removals = timeline.own.removed_at is not None and edges["removed_at"].null_count < len(
        edges
    )
    is_plain = order.by in _KINDS and not (order.weighted or order.of or has_removals)
    if segment.rows > 2 * FULL_ROWS or not is_plain:
        build = partial(source(timeline, order, None).build, number)
        return _Built(built(build), segment.first_row)
    return _unpacked(edges, order, segment.first_row, timeline.store.meta.temporal)


def _unpacked(edges: pa.RecordBatch, order: Order, first_row: int, temporal: bool) -> _Built:
    count = 2 * len(edges)
    src, dst, eids, types = (edges[name].to_numpy() for name in ("src", "dst", "eid", "type"))
    times = edges["time"].to_numpy() if temporal else np.broadcast_to(0, len(edges)).copy()
    times.flags.writeable = False  # as the others are, which spares compiling the kernel again
    entries = np.zeros((count + 1, len(_FIELDS)), np.int64)
    nodes, starts, spare = np.zeros((3, count + 2), np.int64)
    slots, highest = _fill(
        src, dst, times, eids, types, *_KINDS[order.by], entries, nodes, starts, spare
    )
    arrays = {
        "entries": Array.of(entries.reshape(-1).view(np.uint8)),
        "nodes": Array.of(nodes[: slots + 1]),
        "starts": Array.of(starts[: slots + 2]),
    }
    part, row = Part(arrays, _NOTES | {"entries": count, "highest_kind": highest}), _ROW.copy()
    at = nodes.ctypes.data
    row[_FILLED] = entries.ctypes.data, count, first_row, at + nodes.nbytes, at, slots
    return _Built(part, first_row, row)


@borrowing
def _fill(
    src: np.ndarray,
    dst: np.ndarray,
    times: np.ndarray,
    eids: np.ndarray,
    types: np.ndarray,
    by_type: int,
    by_way: int,
    entries: np.ndarray,
    nodes: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
) -> tuple[int, int]:
    """Fill the arrays of a part, and give its slots and highest kind. An end is `2 * row + way`."""
    count, highest = 2 * len(src), 0
    for end in range(count):  # an insertion sort, with each entry's kind in `starts` meanwhile
        node = dst[end >> 1] if end & 1 else src[end >> 1]
        kind, at = by_type * types[end >> 1] + by_way * (end & 1), end
        while at and (nodes[at - 1] > node or (nodes[at - 1] == node and starts[at - 1] > kind)):
            nodes[at], starts[at], ends[at] = nodes[at - 1], starts[at - 1], ends[at - 1]
            at -= 1
        nodes[at], starts[at], ends[at], highest = node, kind, end, max(highest, kind)
    slots = 0
    for at in range(count):
        row = ends[at] >> 1
        entries[at, 0], entries[at, 1] = times[row], row
        entries[at, 2] = src[row] if ends[at] & 1 else dst[row]
        entries[at, 3], entries[at, 4] = eids[row] - row, starts[at]
        if not slots or nodes[at] != nodes[slots - 1]:
            nodes[slots], starts[slots] = nodes[at], at
            slots += 1
    starts[slots] = count
    return slots, highest

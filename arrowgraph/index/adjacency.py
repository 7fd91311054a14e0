"""Each node's edges in one run, as the kernels of `core.kernels.search` read them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import xxhash

from arrowgraph.index.arrays import ArrayWriter, MappedArray, chunk_ranges
from arrowgraph.index.columns import EDGES
from arrowgraph.index.shelf import Built, Draft, Recipe
from arrowgraph.index.timeline import Timeline
from arrowgraph.sampling.choose import stack_weights
from arrowgraph.sampling.search import ENTRY

_INT64 = np.dtype(np.int64)
_ARRAYS = {
    "entries": (_INT64, (len(ENTRY),)),
    "nodes": (_INT64, ()),
    "starts": (_INT64, ()),
    "intervals": (np.dtype(np.float64), (2,)),
}
# Ids that fill at least this share of their range each get a slot, and need no search.
_DIRECT_SHARE = 0.25
# Each segment costs every seed a look-up, and each merge leaves its inputs as dead space.
_SEGMENTS_BEFORE_MERGING = 6


@dataclass(frozen=True)
class Variant:
    """Which edges a node lists, and whether by neighbour first and not in event order."""

    directed: bool = False
    types: tuple[int, ...] | None = None
    weighted: bool = False
    by_neighbor: bool = False


class Adjacency:
    """One segment of the edges for the first build, and one more for each catch-up.

    `segments` has a row `(first edge, end edge, first slot, slots)` each. A slot has a node in
    `nodes`, ascending within its segment, whose run of `entries` is `starts[slot:slot + 2]`. An
    entry is `(edge row, time, neighbour, eid)`, so that a sample reads nothing else but features.
    If weighted, `intervals` has each entry's share of its run's running total.
    """

    def __init__(self, built: Built) -> None:
        self._built = built

    @cached_property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """`segments, nodes, starts, entries`."""
        segments = np.array(self._built.notes["segments"], np.int64).reshape(-1, 4)
        mapped = self._built.arrays
        return segments, mapped["nodes"].values, mapped["starts"].values, mapped["entries"].values

    @property
    def entries(self) -> np.ndarray:
        return self.arrays[3]

    @property
    def intervals(self) -> np.ndarray:
        return self._built.arrays["intervals"].values

    @cached_property
    def cursors(self) -> np.ndarray:
        """Where each slot's last search ended. Only hints: no answer depends on them."""
        return np.zeros(self._built.arrays["starts"].rows, np.int64)

    def __reduce__(self) -> tuple[Any, ...]:
        return Adjacency, (self._built,)


def build_adjacency(timeline: Timeline, variant: Variant, rows: MappedArray | None) -> Adjacency:
    """The adjacency of all edges, from the shelf; or one of just the edges in `rows`."""
    own = timeline.own
    needed = {"src": own.src, "dst": own.dst, "time": own.time[EDGES], "eid": own.eid[EDGES]}
    if variant.types is not None:
        needed["type"] = own.type[EDGES]
    if variant.weighted:
        needed["weight"] = own.weight
    columns = {name: timeline[column].values for name, column in needed.items()}
    recipe = Recipe(
        f"adjacency-{xxhash.xxh3_64_hexdigest(repr(variant).encode())}",
        timeline.files(EDGES),
        _ARRAYS,
        _Builder(timeline, variant, columns, None if rows is None else rows.values).add_segment,
        partial(timeline.continues, EDGES),
    )
    shelf = timeline.store.shelf
    return Adjacency(shelf.get(recipe) if rows is None else shelf.build_unnamed(recipe))


@dataclass(frozen=True)
class _Builder:
    timeline: Timeline
    variant: Variant
    columns: dict[str, np.ndarray]
    rows: np.ndarray | None

    def add_segment(self, draft: Draft) -> None:
        segments = draft.notes.setdefault("segments", [])
        first, end = self.timeline.rows_in(EDGES, draft.done), len(self.columns["src"])
        if len(segments) >= _SEGMENTS_BEFORE_MERGING:
            # Segments of like size merge, so an edge is sorted again only log(appends) times.
            while len(segments) > 1 and segments[-1][1] - segments[-1][0] <= 2 * (end - first):
                first = segments.pop()[0]
        nodes, starts = self._write_entries(draft, first, end)
        if len(nodes):
            first_slot = draft.writers["starts"].rows
            _write_slots(draft.writers["nodes"], draft.writers["starts"], nodes, starts)
            segments.append([first, end, first_slot, draft.writers["starts"].rows - first_slot - 1])

    def _write_entries(self, draft: Draft, first: int, end: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the distinct nodes, and where their runs start, with the last one's end."""
        shelf, entries = self.timeline.store.shelf, draft.writers["entries"]
        nodes, starts = shelf.scratch(_INT64), shelf.scratch(_INT64)
        order = "node, neighbor, edge" if self.variant.by_neighbor else "node, edge"
        last_node, total = -1, 0.0
        for chunk in shelf.sort(f"FROM unsorted ORDER BY {order}", self._entries(first, end)):
            node = chunk["node"]
            opens_run = np.diff(node, prepend=last_node) != 0
            nodes.append(node[opens_run])
            starts.append(entries.rows + np.flatnonzero(opens_run))
            entries.append(np.stack([chunk[name] for name in ENTRY], axis=1))
            if self.variant.weighted:
                intervals = stack_weights(chunk["weight"], opens_run, total)
                draft.writers["intervals"].append(intervals)
                total = intervals[-1, 1]
            last_node = node[-1]
        starts.append([entries.rows])
        return nodes.finish().values, starts.finish().values

    def _entries(self, first: int, end: int) -> Iterator[dict[str, np.ndarray]]:
        for edges in self._chunks(first, end):
            if self.variant.weighted:
                edges = _only(edges, (edges["weight"] > 0) & np.isfinite(edges["weight"]))
            src, dst = edges.pop("src"), edges.pop("dst")
            yield {"node": src, "neighbor": dst, **edges}
            if not self.variant.directed:
                yield {"node": dst, "neighbor": src, **edges}

    def _chunks(self, first: int, end: int) -> Iterator[dict[str, np.ndarray]]:
        for start, stop in chunk_ranges(first, end if self.rows is None else len(self.rows), 64):
            edge = np.arange(start, stop) if self.rows is None else self.rows[start:stop]
            where = slice(start, stop) if self.rows is None else edge
            edges = {"edge": edge, **{name: each[where] for name, each in self.columns.items()}}
            if self.variant.types is not None:
                edges = _only(edges, np.isin(edges.pop("type"), self.variant.types))
            yield edges


def _only(columns: dict[str, np.ndarray], mask: np.ndarray) -> dict[str, np.ndarray]:
    return {name: column[mask] for name, column in columns.items()}


def _write_slots(
    node_file: ArrayWriter, start_file: ArrayWriter, nodes: np.ndarray, starts: np.ndarray
) -> None:
    lowest, span = int(nodes[0]), int(nodes[-1]) - int(nodes[0]) + 1
    direct = len(nodes) >= _DIRECT_SHARE * span
    for start, stop in chunk_ranges(0, span if direct else len(nodes), 16):
        ids = lowest + np.arange(start, stop) if direct else nodes[start:stop]
        node_file.append(ids)
        start_file.append(starts[np.searchsorted(nodes, ids)])
    node_file.append([-1])
    start_file.append(starts[-1:])

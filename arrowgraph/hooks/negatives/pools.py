"""Sets of nodes to draw from, and draws that avoid true edges."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from arrowgraph._jit import kernel
from arrowgraph._random import STEP, below, mix
from arrowgraph.constants import PADDED_NODE_ID
from arrowgraph.core import DGraph
from arrowgraph.core.context import history_of, history_through, through, whole
from arrowgraph.core.lookups import count_edges

_REDRAWS = 24

# Given the numbers of some positives, and a candidate for each: must it be drawn again?
Exclusion = Callable[[np.ndarray, np.ndarray], np.ndarray]


def edges_of(src: np.ndarray, *views: DGraph) -> Exclusion:
    """Rules out the destinations that a positive's source has in any of the views."""
    return lambda rows, candidates: np.logical_or.reduce(
        [count_edges(view, src[rows], candidates) > 0 for view in views]
    )


def _with_history(dg: DGraph, own: DGraph, history: Callable[[], DGraph]) -> list[DGraph]:
    return [own] if history_of(dg) is dg else [own, history()]


# Each makes the rule for one batch from its slice, and its positives' sources and destinations.
EXCLUSIONS: dict[str, Callable[[DGraph, np.ndarray, np.ndarray], Exclusion]] = {
    "positive": lambda dg, src, dst: lambda rows, candidates: candidates == dst[rows],
    "batch": lambda dg, src, dst: edges_of(src, dg),
    "history": lambda dg, src, dst: edges_of(
        src, *_with_history(dg, through(dg), lambda: history_through(dg))
    ),
    "graph": lambda dg, src, dst: edges_of(
        src, *_with_history(dg, whole(dg), lambda: whole(history_of(dg)))
    ),
}


@dataclass(frozen=True)
class Pool:
    """The nodes `ids`, or, if that is empty, the `size` ids from `low` up.

    With `since`, the ascending time from which each of `ids` exists.
    """

    ids: np.ndarray
    low: int
    size: int
    since: np.ndarray | None = None

    @classmethod
    def of(cls, ids: np.ndarray) -> "Pool":
        return cls(ids, 0, len(ids))

    @classmethod
    def between(cls, low: int, high: int, id_dtype: np.dtype) -> "Pool":
        dtype = id_dtype if high - 1 <= np.iinfo(id_dtype).max else np.dtype(np.int64)
        return cls(np.empty(0, dtype), low, high - low)

    def existing(self, nodes: np.ndarray, since: np.ndarray) -> "Pool":
        """Those among `nodes`, which come in the order of `since`."""
        if len(self.ids):
            kept = np.isin(nodes, self.ids)
        else:
            kept = (nodes >= self.low) & (nodes - self.low < self.size)
        return Pool(nodes[kept].astype(self.ids.dtype), 0, int(kept.sum()), since[kept])

    def sizes_at(self, times: np.ndarray) -> np.ndarray:
        """How many of the first nodes exist by each time."""
        if self.since is None:
            return np.full(len(times), self.size)
        return self.since.searchsorted(times, "right")

    def at(self, places: np.ndarray) -> np.ndarray:
        """The nodes at these places; -1 stays."""
        nodes = self.ids[places] if len(self.ids) else (self.low + places).astype(self.ids.dtype)
        nodes[places < 0] = PADDED_NODE_ID
        return nodes

    def draw(self, key: int, count: int) -> np.ndarray:
        """`count` independent, uniform draws; all -1 if the pool is empty."""
        return self.draw_block([key], [0, count])

    def draw_block(self, keys: Sequence[int], bounds: Sequence[int]) -> np.ndarray:
        """`draw` for each key, side by side: that of `keys[i]` is at `bounds[i]:bounds[i + 1]`."""
        drawn = np.empty(bounds[-1], self.ids.dtype)
        _draw(np.array(keys), np.array(bounds), self.ids, self.low, self.size, drawn)
        return drawn

    def draw_allowed(self, key: int, count: int, excluded: Exclusion) -> np.ndarray:
        """For each positive, a uniform draw among the nodes not excluded for it; -1 if all are."""
        drawn = np.empty(count, self.ids.dtype)
        rows = np.arange(count)
        for attempt in range(_REDRAWS):
            drawn[rows] = self.draw(key ^ attempt, len(rows))
            rows = rows[excluded(rows, drawn[rows])]
            if not len(rows):
                return drawn
        # Only a source that is joined to most of the pool gets here, so listing it is affordable.
        everyone = self.ids if len(self.ids) else np.arange(self.low, self.low + self.size)
        for row in rows.tolist():
            allowed = Pool.of(everyone[~excluded(np.full(self.size, row), everyone)])
            drawn[row] = allowed.draw(key ^ (_REDRAWS + row), 1)[0]
        return drawn


@kernel
def _draw(
    keys: np.ndarray, bounds: np.ndarray, ids: np.ndarray, low: int, size: int, drawn: np.ndarray
) -> None:
    if size == 0:
        drawn[:] = PADDED_NODE_ID
        return
    for batch in range(len(keys)):
        stream, first = mix(np.uint64(keys[batch])), bounds[batch]
        for index in range(bounds[batch + 1] - first):
            position = below(mix(stream + STEP * np.uint64(index)), size)
            drawn[first + index] = ids[position] if len(ids) else low + position


@kernel
def draw_below(key: int, sizes: np.ndarray) -> np.ndarray:
    """For each positive size, a uniform int64 in 0..size-1."""
    drawn = np.empty(len(sizes), np.int64)
    stream = mix(np.uint64(key))
    for index in range(len(sizes)):
        drawn[index] = below(mix(stream + STEP * np.uint64(index)), sizes[index])
    return drawn

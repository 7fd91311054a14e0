"""Sets of nodes to draw from, and draws that avoid true edges."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from arrowgraph._jit import kernel
from arrowgraph._random import STEP, below, mix
from arrowgraph.constants import PADDED_NODE_ID
from arrowgraph.core import DGraph
from arrowgraph.core.context import through, whole
from arrowgraph.core.lookups import count_edges

_REDRAWS = 24

# Given each positive's source and destination and a candidate for it: must it be drawn again?
Exclusion = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def edges_of(view: DGraph) -> Exclusion:
    return lambda src, dst, candidate: count_edges(view, src, candidate) > 0


# Each makes the rule for one batch from its slice.
EXCLUSIONS: dict[str, Callable[[DGraph], Exclusion]] = {
    "positive": lambda dg: lambda src, dst, candidate: candidate == dst,
    "batch": edges_of,
    "history": lambda dg: edges_of(through(dg)),
    "graph": lambda dg: edges_of(whole(dg)),
}


@dataclass(frozen=True)
class Pool:
    """The nodes `ids`, or, if that is empty, the `size` ids from `low` up."""

    ids: np.ndarray
    low: int
    size: int

    @classmethod
    def of(cls, ids: np.ndarray) -> "Pool":
        return cls(ids, 0, len(ids))

    @classmethod
    def between(cls, low: int, high: int, id_dtype: np.dtype) -> "Pool":
        dtype = id_dtype if high - 1 <= np.iinfo(id_dtype).max else np.dtype(np.int64)
        return cls(np.empty(0, dtype), low, high - low)

    def draw(self, key: int, count: int) -> np.ndarray:
        """`count` independent, uniform draws; all -1 if the pool is empty."""
        return self.draw_block([key], [0, count])

    def draw_block(self, keys: Sequence[int], bounds: Sequence[int]) -> np.ndarray:
        """`draw` for each key, side by side: that of `keys[i]` is at `bounds[i]:bounds[i + 1]`."""
        drawn = np.empty(bounds[-1], self.ids.dtype)
        _draw(np.array(keys), np.array(bounds), self.ids, self.low, self.size, drawn)
        return drawn

    def draw_allowed(
        self, key: int, src: np.ndarray, dst: np.ndarray, excluded: Exclusion
    ) -> np.ndarray:
        """For each positive, a uniform draw among the nodes not excluded for it; -1 if all are."""
        drawn = np.empty(len(src), self.ids.dtype)
        rows = np.arange(len(src))
        for attempt in range(_REDRAWS):
            drawn[rows] = self.draw(key ^ attempt, len(rows))
            rows = rows[excluded(src[rows], dst[rows], drawn[rows])]
            if not len(rows):
                return drawn
        # Only a source that is joined to most of the pool gets here, so listing it is affordable.
        everyone = self.ids if len(self.ids) else np.arange(self.low, self.low + self.size)
        for row in rows.tolist():
            positive = np.full(self.size, src[row]), np.full(self.size, dst[row])
            allowed = Pool.of(everyone[~excluded(*positive, everyone)])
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

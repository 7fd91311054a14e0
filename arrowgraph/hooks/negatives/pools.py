"""Sets of nodes to draw from, and draws that avoid true edges."""

from dataclasses import dataclass

import numpy as np

from arrowgraph._jit import kernel
from arrowgraph._random import STEP, below, mix
from arrowgraph.constants import PADDED_NODE_ID
from arrowgraph.hooks.negatives.exclusion import Exclusion

_REDRAWS = 24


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
        drawn = np.empty(count, self.ids.dtype)
        _draw(key, self.ids, self.low, self.size, drawn)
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
def _draw(key: int, ids: np.ndarray, low: int, size: int, drawn: np.ndarray) -> None:
    if size == 0:
        drawn[:] = PADDED_NODE_ID
        return
    stream = mix(np.uint64(key))
    for index in range(len(drawn)):
        position = below(mix(stream + STEP * np.uint64(index)), size)
        drawn[index] = ids[position] if len(ids) else low + position


@kernel
def draw_below(key: int, sizes: np.ndarray) -> np.ndarray:
    """For each positive size, a uniform int64 in 0..size-1."""
    drawn = np.empty(len(sizes), np.int64)
    stream = mix(np.uint64(key))
    for index in range(len(sizes)):
        drawn[index] = below(mix(stream + STEP * np.uint64(index)), sizes[index])
    return drawn

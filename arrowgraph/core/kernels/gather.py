"""Copying what was chosen. A position that is -1, or outside its array, gives padding."""

import numpy as np

from arrowgraph._jit import kernel
from arrowgraph.core.kernels.memory import copy_items, prefetch
from arrowgraph.core.kernels.search import EDGE, EID, ENTRY_SIZE, NEIGHBOR, TIME

_AHEAD = 48  # cache lines between a prefetch and its use
_NARROW = 4  # up to this width, a loop beats a call to memcpy
_LINE = 16  # float32 values in a cache line


@kernel
def gather_entries(
    chosen: np.ndarray,
    entries: np.ndarray,
    neighbors: np.ndarray,
    times: np.ndarray,
    eids: np.ndarray,
) -> None:
    """Fill the last three arrays, and turn `chosen` into edge rows. All have one shape."""
    rows, neighbors = chosen.reshape(-1), neighbors.reshape(-1)
    times, eids = times.reshape(-1), eids.reshape(-1)
    for at in range(len(rows)):
        prefetch(entries, ENTRY_SIZE * max(rows[min(at + _AHEAD, len(rows) - 1)], 0))
        entry = rows[at]
        if 0 <= entry < len(entries):
            neighbors[at], times[at] = entries[entry, NEIGHBOR], entries[entry, TIME]
            rows[at], eids[at] = entries[entry, EDGE], entries[entry, EID]
        else:
            neighbors[at], times[at], rows[at], eids[at] = -1, 0, -1, -1


@kernel
def gather_rows(
    matrix: np.ndarray, positions: np.ndarray, output: np.ndarray, start: int, stop: int
) -> None:
    """`output[...] = matrix[positions]` for a range of the flat positions; zeros for padding."""
    rows, flat, width = positions.reshape(-1), output.reshape(-1), matrix.shape[1]
    if width <= _NARROW:
        for at in range(start, stop):
            prefetch(matrix, width * max(rows[min(at + _AHEAD, stop - 1)], 0))
            row = rows[at]
            for column in range(width):
                flat[at * width + column] = matrix[row, column] if 0 <= row < len(matrix) else 0
        return
    zeros = np.zeros(width, matrix.dtype)
    ahead = max(1, _AHEAD * _LINE // max(width, _LINE))
    for at in range(start, stop):
        coming = width * max(rows[min(at + ahead, stop - 1)], 0)
        for offset in range(0, min(width + _LINE - 1, _AHEAD * _LINE), _LINE):
            prefetch(matrix, coming + offset)
            prefetch(flat, (at + ahead) * width + offset)
        if 0 <= rows[at] < len(matrix):
            copy_items(flat, at * width, matrix, rows[at] * width, width)
        else:
            copy_items(flat, at * width, zeros, 0, width)


@kernel
def copy_ids(ids: np.ndarray, output: np.ndarray) -> tuple[int, int]:
    """Copy into another dtype, and return the lowest and highest of the ids and -1."""
    lowest = highest = -1
    for at in range(len(ids)):
        output[at] = ids[at]
        lowest, highest = min(lowest, ids[at]), max(highest, ids[at])
    return lowest, highest

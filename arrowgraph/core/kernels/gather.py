"""Copying what was chosen. A position that is -1, or outside its array, gives padding."""

import numpy as np

from arrowgraph._jit import kernel
from arrowgraph.core.kernels.memory import copy_items, prefetch
from arrowgraph.core.kernels.search import EDGE, NEIGHBOR, TIME

_AHEAD = 32  # positions between a prefetch and its use
_NARROW = 4  # up to this width, a loop beats a call to memcpy
_LINE = 16  # float32 values in a cache line


@kernel
def gather_entries(
    chosen: np.ndarray,
    entries: np.ndarray,
    eid: np.ndarray,
    neighbors: np.ndarray,
    times: np.ndarray,
    eids: np.ndarray,
) -> None:
    """Fill the last three arrays, and turn `chosen` into edge rows. All have one shape."""
    rows, neighbors = chosen.reshape(-1), neighbors.reshape(-1)
    times, eids = times.reshape(-1), eids.reshape(-1)
    for at in range(len(rows)):
        prefetch(entries, 3 * rows[min(at + _AHEAD, len(rows) - 1)] + 1)
        entry = rows[at]
        if 0 <= entry < len(entries):
            neighbors[at], times[at] = entries[entry, NEIGHBOR], entries[entry, TIME]
            rows[at] = entries[entry, EDGE]
        else:
            neighbors[at], times[at], rows[at] = -1, 0, -1
    for at, row in enumerate(rows):
        prefetch(eid, rows[min(at + _AHEAD, len(rows) - 1)])
        eids[at] = eid[row] if 0 <= row < len(eid) else -1


@kernel
def gather_rows(matrix: np.ndarray, positions: np.ndarray, output: np.ndarray) -> None:
    """`output[...] = matrix[positions]`, with zeros for padding."""
    rows, flat, width = positions.reshape(-1), output.reshape(-1), matrix.shape[1]
    if width <= _NARROW:
        for at, row in enumerate(rows):
            prefetch(matrix, width * rows[min(at + _AHEAD, len(rows) - 1)])
            for column in range(width):
                flat[at * width + column] = matrix[row, column] if 0 <= row < len(matrix) else 0
        return
    zeros = np.zeros(width, matrix.dtype)
    ahead = max(2, _AHEAD * _LINE // max(width, _LINE))
    for at, row in enumerate(rows):
        coming = rows[min(at + ahead, len(rows) - 1)]
        if coming >= 0:
            for offset in range(0, min(width, 16 * _LINE), _LINE):
                prefetch(matrix, width * coming + offset)
        if 0 <= row < len(matrix):
            copy_items(flat, at * width, matrix, row * width, width)
        else:
            copy_items(flat, at * width, zeros, 0, width)

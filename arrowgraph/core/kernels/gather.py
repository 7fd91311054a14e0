"""Copying what was chosen. A position that is -1, or outside its array, gives padding."""

import numpy as np

from arrowgraph.core.kernels.memory import borrowing, clear_items, copy_items, prefetch
from arrowgraph.core.kernels.search import EDGE, EID, ENTRY_SIZE, NEIGHBOR, TIME

_AHEAD = 48  # cache lines between a prefetch and its use
_LINE = 16  # float32 values in a cache line


@borrowing
def gather_entries(
    chosen: np.ndarray,
    entries: np.ndarray,
    neighbors: np.ndarray,
    times: np.ndarray,
    eids: np.ndarray,
) -> None:
    """Fill the last three arrays, and turn `chosen` into edge rows. All have one shape."""
    rows, last = chosen.flat, chosen.size - 1
    for at in range(chosen.size):
        prefetch(entries, ENTRY_SIZE * max(rows[min(at + _AHEAD, last)], 0))
        entry = rows[at]
        edge, time, neighbor, eid = -1, 0, -1, -1
        if 0 <= entry < len(entries):
            edge, time = entries[entry, EDGE], entries[entry, TIME]
            neighbor, eid = entries[entry, NEIGHBOR], entries[entry, EID]
        rows[at], times.flat[at], neighbors.flat[at], eids.flat[at] = edge, time, neighbor, eid


@borrowing
def gather_rows(
    matrix: np.ndarray, positions: np.ndarray, output: np.ndarray, start: int, stop: int
) -> None:
    """`output[...] = matrix[positions]` for a range of the flat positions; zeros for padding."""
    rows, width = positions.flat, matrix.shape[1]
    ahead = max(1, _AHEAD * _LINE // max(width, _LINE))
    prefetched = 0 if width <= _LINE else min(width + _LINE - 1, _AHEAD * _LINE)
    for at in range(start, stop):
        coming = width * max(rows[min(at + ahead, stop - 1)], 0)
        prefetch(matrix, coming)
        for offset in range(0, prefetched, _LINE):
            prefetch(matrix, coming + offset)
            prefetch(output, (at + ahead) * width + offset)
        if 0 <= rows[at] < len(matrix):
            copy_items(output, at * width, matrix, rows[at] * width, width)
        else:
            clear_items(output, at * width, width)


@borrowing
def copy_ids(ids: np.ndarray, output: np.ndarray) -> tuple[int, int]:
    """Copy into another dtype, and return the lowest and highest of the ids and -1."""
    lowest = highest = -1
    for at in range(len(ids)):
        output[at] = ids[at]
        lowest, highest = min(lowest, ids[at]), max(highest, ids[at])
    return lowest, highest

"""Copying what was chosen. A position that is -1, or outside its array, gives padding."""

import numpy as np

from arrowgraph._jit import borrowing
from arrowgraph._memory import prefetch_item
from arrowgraph.sampling.search import EDGE, EID, ENTRY_SIZE, NEIGHBOR, TIME

_AHEAD = 96  # entries between a prefetch and its use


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
        prefetch_item(entries, ENTRY_SIZE * max(rows[min(at + _AHEAD, last)], 0))
        entry = rows[at]
        edge, time, neighbor, eid = -1, 0, -1, -1
        if 0 <= entry < len(entries):
            edge, time = entries[entry, EDGE], entries[entry, TIME]
            neighbor, eid = entries[entry, NEIGHBOR], entries[entry, EID]
        rows[at], times.flat[at], neighbors.flat[at], eids.flat[at] = edge, time, neighbor, eid


@borrowing
def copy_ids(ids: np.ndarray, output: np.ndarray) -> tuple[int, int]:
    """Copy into another dtype, and return the lowest and highest of the ids and -1."""
    lowest = highest = -1
    for at in range(len(ids)):
        output[at] = ids[at]
        lowest, highest = min(lowest, ids[at]), max(highest, ids[at])
    return lowest, highest

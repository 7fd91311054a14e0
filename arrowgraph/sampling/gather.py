"""Copying what was chosen. A position that is -1, or outside its array, gives padding."""

import numpy as np

from arrowgraph._jit import borrowing
from arrowgraph._memory import prefetch
from arrowgraph.sampling.entries import (
    EID,
    ENTRIES,
    FIRST_ROW,
    NEIGHBOR,
    NUMBER_MASK,
    ROW,
    SEGMENT_SHIFT,
    TIME,
    WIDTH,
    read,
    reader,
)

_AHEAD = 96  # entries between a prefetch and its use


@borrowing
def gather_entries(
    table: np.ndarray,
    chosen: np.ndarray,
    neighbors: np.ndarray,
    times: np.ndarray,
    eids: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Fill the last four arrays from the entries `chosen`, with stored rows. All have one shape."""
    handles, last = chosen.flat, chosen.size - 1
    for segment in range(len(table)):
        entries, width = table[segment, ENTRIES], table[segment, WIDTH]
        time, row_field = reader(table, segment, TIME), reader(table, segment, ROW)
        neighbor, eid = reader(table, segment, NEIGHBOR), reader(table, segment, EID)
        first_row, nowhere = table[segment, FIRST_ROW], np.int64(table.ctypes.data)
        for at in range(chosen.size):
            is_here = handles[at] >> SEGMENT_SHIFT == segment
            if segment and not is_here:
                continue
            prefetch(entries + width * (handles[min(at + _AHEAD, last)] & NUMBER_MASK))
            # Padding reads the table instead, which spares a branch that cannot be predicted.
            address = entries + width * (handles[at] & NUMBER_MASK) if is_here else nowhere
            row, keep = read(address, row_field), -np.int64(is_here)
            rows.flat[at] = (first_row + row) | ~keep
            times.flat[at] = read(address, time) & keep
            neighbors.flat[at] = read(address, neighbor) | ~keep
            eids.flat[at] = (read(address, eid) + row) | ~keep


@borrowing
def copy_ids(ids: np.ndarray, output: np.ndarray) -> tuple[int, int]:
    """Copy into another dtype, and return the lowest and highest of the ids and -1."""
    lowest = highest = -1
    for at in range(len(ids)):
        output[at] = ids[at]
        lowest, highest = min(lowest, ids[at]), max(highest, ids[at])
    return lowest, highest

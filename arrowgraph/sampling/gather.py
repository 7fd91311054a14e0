"""Copying what was chosen. A position that is -1, or outside its array, gives padding."""

import numpy as np

from arrowgraph._jit import borrowing
from arrowgraph._memory import int64_at, prefetch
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
    unpack,
)

_PIECE = 512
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
        for at in range(chosen.size if segment else 0):
            if handles[at] >> SEGMENT_SHIFT == segment:
                address = entries + width * (handles[at] & NUMBER_MASK)
                row = read(address, row_field)
                rows.flat[at], times.flat[at] = first_row + row, read(address, time)
                neighbors.flat[at], eids.flat[at] = (
                    read(address, neighbor),
                    read(address, eid) + row,
                )
        # The first segment has most. Its words are copied, and then unpacked several at a time.
        for start in range(0, 0 if segment else chosen.size, _PIECE):
            piece = range(np.uint64(start), np.uint64(min(start + _PIECE, chosen.size)))
            for at in piece:
                prefetch(entries + width * handles[min(at + np.uint64(_AHEAD), np.uint64(last))])
                # Padding reads the table instead, which spares a branch that cannot be predicted.
                is_here = -np.int64(handles[at] >> SEGMENT_SHIFT == 0)
                address = nowhere + ((entries + width * handles[at] - nowhere) & is_here)
                rows.flat[at] = int64_at(address + row_field[0])
                times.flat[at] = int64_at(address + time[0])
                eids.flat[at] = int64_at(address + eid[0])
                neighbors.flat[at] = read(address, neighbor) | ~is_here
            for at in piece:
                is_here = -np.int64(handles[at] >> SEGMENT_SHIFT == 0)
                row = unpack(rows.flat[at], row_field)
                rows.flat[at] = row | ~is_here
                times.flat[at] = unpack(times.flat[at], time) & is_here
                eids.flat[at] = (unpack(eids.flat[at], eid) + row) | ~is_here


@borrowing
def copy_ids(ids: np.ndarray, output: np.ndarray) -> tuple[int, int]:
    """Copy into another dtype, and return the lowest and highest of the ids and -1."""
    lowest = highest = -1
    for at in range(len(ids)):
        output[at] = ids[at]
        lowest, highest = min(lowest, ids[at]), max(highest, ids[at])
    return lowest, highest

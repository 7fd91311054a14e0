"""How kernels read an adjacency: entries of packed bits, described by a `table`.

The table is int64, with a row for each segment. It says where the segment's arrays are in memory,
so the same kernels read a map of a file or a buffer that holds a stretch of it. An entry is named
by a handle: its segment in the high bits, and its number there in the low ones.
"""

from collections.abc import Mapping

import numpy as np

from arrowgraph._jit import borrowing, inline, kernel, subroutine
from arrowgraph._memory import float64_at, int64_at

SEGMENT_SHIFT = 48
NUMBER_MASK = (1 << SEGMENT_SHIFT) - 1
PADDING_BYTES = 8  # after the last item of a packed array, since any field is read as 8 bytes

# The entries: their address, count and bytes each, and the first stored row of the segment.
ENTRIES, SIZE, WIDTH, FIRST_ROW = range(4)
# Slot i has the entries `starts[i]:starts[i + 1]`, of node `nodes[i]`, or else of `LOWEST + i`.
STARTS, START_BYTES, NODES, NODE_BYTES, SLOTS, LOWEST = range(4, 10)
# See `removals`. Nothing in the segment is removed after `HORIZON`. Each of the others begins two
# columns, an address and a count: the segment's hubs and trees, and those of the version's deletes.
HORIZON, HUBS, TREES, DEAD_HUBS, DEAD_TREES, DEAD_LEAVES = 10, *range(11, 21, 2)
EIDS = 21  # likewise: the timeline's, if the entries have none
# Each field has four columns: its byte, shift, mask and base. EID is the eid less the row, KIND
# twice the type plus 1 if the edge comes in, and TOTAL the run's weight up to and with this entry.
TIME, ROW, NEIGHBOR, EID, KIND, REMOVED, TOTAL = range(23, 51, 4)
COLUMNS = TOTAL + 4
FIELDS = {
    "time": TIME,
    "row": ROW,
    "neighbor": NEIGHBOR,
    "eid": EID,
    "kind": KIND,
    "removed": REMOVED,
    "total": TOTAL,
}

# A field's first bit, its number of bits, and the value that 0 stands for.
Packing = Mapping[str, tuple[int, int, int]]


def pack_fields(ranges: Mapping[str, tuple[int, int]]) -> tuple[Packing, int]:
    """The narrowest packing for fields with these inclusive ranges, and an entry's bytes."""
    packing, used = {}, 0
    for name, (lowest, highest) in ranges.items():
        bits = (highest - lowest).bit_length()
        if bits > 56:  # with a shift, it would not fit one load
            used += -used % 8
        if bits > 62:
            bits, lowest = 64, 0
        packing[name] = used if bits else 0, bits, lowest
        used += bits
    return packing, max(-(-used // 8), 1)


def table_row(packing: Packing, settings: Mapping[int, int]) -> np.ndarray:
    """One segment's row. A field that it lacks reads as 0, and none of its edges as removed."""
    row = np.zeros(COLUMNS, np.int64)
    row[REMOVED + 3] = 1
    for name, (first, bits, base) in packing.items():
        mask = -1 if bits == 64 else (1 << bits) - 1
        row[FIELDS[name] : FIELDS[name] + 4] = first // 8, first % 8, mask, base
    row[list(settings)] = list(settings.values())
    return row


@borrowing
def put_field(words: np.ndarray, values: np.ndarray, first: int, bits: int, base: int) -> None:
    """Add a field to entries that are rows of uint64."""
    word, shift = first >> 6, first & 63
    for at in range(len(values) if bits else 0):
        code = np.uint64(values[at] - base)
        words[at, word] |= code << np.uint64(shift)
        if shift + bits > 64:
            words[at, word + 1] |= code >> np.uint64(64 - shift)


@kernel
def running_totals(weights: np.ndarray, opens_run: np.ndarray, total: float) -> np.ndarray:
    """Each run's weight so far. `total` is that of a run that began before these."""
    totals = np.empty(len(weights))
    for at in range(len(weights)):
        total = totals[at] = weights[at] + (0.0 if opens_run[at] else total)
    return totals


@inline
def table_address(table: np.ndarray) -> int:
    """What the functions below take: one number is cheaper to pass around than an array."""
    return int(np.int64(table.ctypes.data))


@subroutine
def setting(table: int, entry: int, column: int) -> int:
    """A column of the entry's segment."""
    return int64_at(table + 8 * ((entry >> SEGMENT_SHIFT) * COLUMNS + column))


@subroutine
def entry_address(table: int, entry: int) -> int:
    return setting(table, entry, ENTRIES) + (entry & NUMBER_MASK) * setting(table, entry, WIDTH)


@subroutine
def field(table: int, entry: int, name: int) -> int:
    word = int64_at(entry_address(table, entry) + setting(table, entry, name))
    code = (word >> setting(table, entry, name + 1)) & setting(table, entry, name + 2)
    return code + setting(table, entry, name + 3)


@subroutine
def eid_of(table: int, entry: int) -> int:
    row, count = field(table, entry, ROW), setting(table, entry, EIDS + 1)
    if not count:
        return field(table, entry, EID) + row
    return int64_at(setting(table, entry, EIDS) + 8 * min(max(row, 0), count - 1))


@subroutine
def total_before(table: int, origin: int, entry: int) -> float:
    """The weight of the entries before this one, in the run that starts at `origin`."""
    if entry <= origin:
        return 0.0
    return float64_at(entry_address(table, entry - 1) + setting(table, entry, TOTAL))


@subroutine
def first_at_least(table: int, name: int, value: int, start: int, stop: int) -> int:
    """In entries along which the field ascends."""
    count = stop - start
    while count > 0:
        half = (count + 1) >> 1
        start += half * (field(table, start + half - 1, name) < value)
        count -= half
    return start


@inline
def reader(table: np.ndarray, segment: int, name: int) -> tuple[int, int, int, int]:
    """A field's columns as plain values, for `read` in a loop over one segment."""
    row = table[segment]
    return row[name], row[name + 1], row[name + 2], row[name + 3]


@inline
def read(address: int, how: tuple[int, int, int, int]) -> int:
    return unpack(int64_at(address + how[0]), how)


@inline
def unpack(word: int, how: tuple[int, int, int, int]) -> int:
    """The field, from the 8 bytes in which it begins."""
    return ((word >> how[1]) & how[2]) + how[3]

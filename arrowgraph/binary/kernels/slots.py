"""Finding feature slots and copying their bytes. Offsets are checked as they are read.

A batch's slots are two `[items, features]` arrays: the address of each one's bytes, and its size.
"""

import numpy as np

from arrowgraph._jit import inline, kernel
from arrowgraph._memory import (
    AHEAD,
    borrow,
    copy_bytes,
    int32_at,
    int64_at,
    prefetch,
    prefetch_item,
)
from arrowgraph.binary.kernels.edges import NO_EDGE, ROW_BITS, first_slot_of

# One partition's node or edge features: the address and the length of its index and of its data.
STORE = np.dtype([("index", np.int64), ("slots", np.int64), ("data", np.int64), ("size", np.int64)])

# A node row's slots.
ROW = np.dtype([("partition", np.int64), ("first", np.int64), ("count", np.int64)])

# In place of a size, with the partition in place of the address.
BAD_INDEX, BAD_ROW = -1, -2

_PREFETCHED_BYTES = 512  # of a slot; the processor's own prefetcher takes over from there


@inline
def _slot(stores: np.ndarray, partition: int, slot: int) -> tuple[int, int]:
    store = stores[partition]
    start, stop = int64_at(store.index + 8 * slot), int64_at(store.index + 8 * slot + 8)
    if 0 <= start <= stop <= store.size:
        return store.data + start, stop - start
    return partition, BAD_INDEX


@kernel
def node_slots(
    stores: np.ndarray,
    nodes: np.ndarray,
    rows: np.ndarray,
    entries: np.ndarray,
    features: np.ndarray,
    pass_empty: bool,
) -> tuple[np.ndarray, np.ndarray, bool]:
    """From each node's first row that has the slot; with `pass_empty`, that has bytes in it.

    The last result says whether every offset was sound.
    """
    stores, rows = borrow((stores, rows))
    addresses = np.zeros((len(entries), len(features)), np.int64)
    sizes, sound = np.zeros_like(addresses), True
    for item, entry in enumerate(entries):
        if item + 2 * AHEAD < len(entries) and len(features):
            prefetch_item(rows, nodes[entries[item + 2 * AHEAD]].rows)
            soon = nodes[entries[item + AHEAD]].rows
            if soon < len(rows):
                store = stores[rows[soon]["partition"]]
                prefetch(store["index"] + 8 * (rows[soon].first + features[0]))
        for column, feature in enumerate(features):
            for number in range(nodes[entry].rows, nodes[entry + 1].rows):
                row = rows[number]
                if 0 <= feature < row.count:
                    address, size = _slot(stores, row.partition, row.first + feature)
                    addresses[item, column], sizes[item, column] = address, size
                    sound &= size >= 0
                    if size or not pass_empty:
                        break
    return addresses, sizes, sound


@kernel
def edge_slots(
    stores: np.ndarray, partitions: np.ndarray, edges: np.ndarray, features: np.ndarray
) -> tuple[np.ndarray, np.ndarray, bool]:
    stores, partitions = borrow((stores, partitions))
    addresses = np.zeros((len(edges), len(features)), np.int64)
    sizes, sound = np.zeros_like(addresses), True
    for item, edge in enumerate(edges):
        soon = edges[min(item + AHEAD, len(edges) - 1)]
        if soon != NO_EDGE:
            prefetch(stores[soon >> ROW_BITS]["index"] + 8 * first_slot_of(partitions, soon))
        if edge == NO_EDGE or not stores[edge >> ROW_BITS].slots:
            continue
        partition = edge >> ROW_BITS
        first, stop = first_slot_of(partitions, edge), first_slot_of(partitions, edge + 1)
        for column, feature in enumerate(features):
            address = size = 0
            if not 0 <= first <= stop <= stores[partition].slots:
                address, size = partition, BAD_ROW
            elif 0 <= feature < stop - first:
                address, size = _slot(stores, partition, first + feature)
            addresses[item, column], sizes[item, column] = address, size
            sound &= size >= 0
    return addresses, sizes, sound


@kernel
def pick_versions(addresses: np.ndarray, sizes: np.ndarray, times: np.ndarray) -> int:
    """Narrow each versioned slot to its version at the item's time; leave other slots whole.

    Returns the address of a damaged slot, or 0.
    """
    for item, column in np.ndindex(sizes.shape):
        slot, size = addresses[item, column], sizes[item, column]
        count = int32_at(slot) if size >= 4 else 0
        offsets, header = slot + 4 + 8 * count, 12 + 16 * count
        if count <= 0 or header > size or int64_at(offsets) != header:
            continue
        low, high = 0, count
        while low < high:
            middle = (low + high) >> 1
            started = int64_at(slot + 4 + 8 * middle) <= times[item]
            low, high = (middle + 1, high) if started else (low, middle)
        start, stop = int64_at(offsets + 8 * max(low - 1, 0)), int64_at(offsets + 8 * low)
        if not header <= start <= stop <= size:
            return int(slot)
        addresses[item, column], sizes[item, column] = slot + start, stop - start
    return 0


@kernel
def copy_padded(
    addresses: np.ndarray, sizes: np.ndarray, widths: np.ndarray, out: np.ndarray
) -> None:
    """Fill the bytes `out` with each slot, cut or padded with zeros to its column's width."""
    at = 0
    for item in range(len(sizes)):
        soon = min(item + AHEAD, len(sizes) - 1)
        for column, width in enumerate(widths):
            for line in range(0, min(width, _PREFETCHED_BYTES) + 63, 64):
                prefetch(addresses[soon, column] + line)
            size = min(sizes[item, column], width)
            copy_bytes(np.int64(out.ctypes.data) + at, addresses[item, column], size)
            for byte in range(at + size, at + width):
                out[np.uint64(byte)] = 0
            at += width


@kernel
def copy_packed(addresses: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The bytes of flat arrays of slots, end to end."""
    out, at = np.empty(sizes.sum(), np.uint8), 0
    for slot in range(len(sizes)):
        copy_bytes(np.int64(out.ctypes.data) + at, addresses[slot], sizes[slot])
        at += sizes[slot]
    return out

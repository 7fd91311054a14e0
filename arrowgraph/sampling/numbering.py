"""Numbering the nodes of growing subgraphs, and listing nodes or edges by a label.

A *part* is one subgraph, within which a node occurs once.
"""

import numpy as np

from arrowgraph._jit import kernel
from arrowgraph._memory import prefetch_item
from arrowgraph._random import STEP

_AHEAD = 16


@kernel
def number_nodes(
    ids: np.ndarray, parts: np.ndarray, count: int, found: np.ndarray, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The number of each `found` node, and which of them are new, in order.

    The nodes so far have `ids`, and `parts` below `count`; new ones are numbered on from them.
    `found[i]` belongs to the part `parts[targets[i]]`.

    Each part has a stretch of one table, so that a small subgraph stays in the cache. If the ids
    fit in the stretch that hashing would need, they are its slots.
    """
    known, total = len(ids), len(ids) + len(found)
    all_ids, sizes = np.empty(total + 1, np.int64), np.zeros(count, np.int64)
    lowest, highest = 0, 0
    for at in range(total):
        all_ids[at] = ids[at] if at < known else found[at - known]
        lowest, highest = min(lowest, all_ids[at]), max(highest, all_ids[at])
    for at in range(total if count > 1 else 0):
        sizes[parts[at if at < known else targets[at - known]]] += 1
    sizes[:1] += total if count == 1 else 0
    starts, shifts = np.zeros(count + 1, np.int64), np.zeros(count, np.uint64)
    for part in range(count):
        bits = 1
        while 1 << bits < 2 * sizes[part]:
            bits += 1
        is_direct = lowest >= 0 and highest < 2 << bits
        shifts[part] = 0 if is_direct else 64 - bits
        starts[part + 1] = starts[part] + (highest + 1 if is_direct else 1 << bits)
    slots = np.zeros(starts[count], np.uint32)  # a node's number, plus 1
    numbers, firsts = np.empty(len(found), np.int64), np.empty(len(found) + 1, np.int64)
    used = 0
    for at in range(total):
        part = parts[at if at < known else targets[at - known]] if count > 1 else 0
        node, start, shift = all_ids[at], starts[part], shifts[part]
        coming = all_ids[min(at + _AHEAD, total)]
        if shift:
            prefetch_item(slots, start + np.int64((np.uint64(coming) * STEP) >> shift))
            slot = start + np.int64((np.uint64(node) * STEP) >> shift)
            while slots[slot] and all_ids[slots[slot] - 1] != node:
                slot = slot + 1 if slot + 1 < starts[part + 1] else start
        else:
            prefetch_item(slots, start + coming)
            slot = start + node
        # Without a branch, since whether a node is new cannot be predicted.
        is_new = slots[slot] == 0
        number = used if is_new else np.int64(slots[slot]) - 1
        slots[slot], all_ids[used] = number + 1, node
        if at >= known:
            numbers[at - known], firsts[used - known] = number, at - known
        used += is_new | (at < known)
    return numbers, firsts[: used - known]


@kernel
def by_label(
    labels: np.ndarray, count: int, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The stable order of `labels`, which are below `count`, and each item's place in it.

    The last result, `[count, len(bounds)]`, has the places at which each label's items from each
    of the `bounds` on begin. The bounds run from 0 to the number of items.
    """
    starts = np.zeros((count, len(bounds)), np.int64)
    for piece in range(1, len(bounds)):
        for at in range(bounds[piece - 1], bounds[piece]):
            starts[labels[at], piece] += 1
    starts = np.cumsum(starts).reshape(count, len(bounds))
    order, places = np.empty(len(labels), np.int64), np.empty(len(labels), np.int64)
    coming = starts[:, 0].copy()
    for at in range(len(labels)):
        places[at] = place = coming[labels[at]]
        order[place], coming[labels[at]] = at, place + 1
    return order, places, starts

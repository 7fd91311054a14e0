"""A fast stable order for integer keys."""

from collections.abc import Iterator, Sequence

import numpy as np


def stable_order(keys: Sequence[np.ndarray]) -> np.ndarray | None:
    """The permutation that sorts by integer `keys`, the first foremost; None if it is the identity.

    NumPy sorts plain integers many times faster than it finds a stable order. So each pass packs
    as many key bits as fit above the row number, from the least significant up, and sorts those.
    """
    rows = len(keys[0])
    if rows < 2 or is_sorted(keys):
        return None
    row_bits = (rows - 1).bit_length()
    order: np.ndarray | None = None
    for digit in _digits(keys, 64 - row_bits):
        packed = digit if order is None else digit[order]
        packed <<= np.uint64(row_bits)
        packed |= np.arange(rows, dtype=np.uint64)
        packed.sort()
        packed &= np.uint64((1 << row_bits) - 1)
        order = packed.view(np.int64) if order is None else order[packed.view(np.int64)]
    return order


def _digits(keys: Sequence[np.ndarray], room: int) -> Iterator[np.ndarray]:
    """The keys' significant bits end to end, as uint64 digits of `room` bits, lowest first."""
    digit, used = np.zeros(len(keys[0]), np.uint64), 0
    for key in reversed(keys):
        lowest = key.min()
        left = (int(key.max()) - int(lowest)).bit_length()
        bits = np.subtract(key, lowest, dtype=np.int64).view(np.uint64)  # wraps to the true gap
        while left:
            taken = min(left, room - used)
            digit |= (bits & np.uint64((1 << taken) - 1)) << np.uint64(used)
            bits >>= np.uint64(taken)
            left, used = left - taken, used + taken
            if used == room:
                yield digit
                digit, used = np.zeros(len(key), np.uint64), 0
    if used:
        yield digit


def is_sorted(keys: Sequence[np.ndarray]) -> bool:
    tied = np.ones(len(keys[0]) - 1, bool)
    for key in keys:
        if (tied & (key[1:] < key[:-1])).any():
            return False
        tied &= key[1:] == key[:-1]
    return True

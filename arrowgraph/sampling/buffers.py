"""Large output arrays that reuse memory, since fresh pages cost more than the copy into them."""

from collections import deque
from math import prod

import numpy as np

_SMALLEST_BYTES = 128 << 10  # malloc reuses smaller blocks by itself
_LARGEST_BYTES = 512 << 20
_SHARED_FROM = 64 << 20  # sizes that hover around such a power of two all take the larger blocks
_KEPT_OF_A_SIZE = 3
_ALIGNMENT = 64

_free: dict[int, deque[tuple[np.ndarray, int]]] = {}


class _Lease:
    """Lends a block to an array, and gives it back when the last view or tensor of it is gone."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, size: int) -> None:
        self._home = _free.setdefault(size, deque(maxlen=_KEPT_OF_A_SIZE))
        try:
            self._block = self._home.pop()
        except IndexError:
            memory = np.empty(size + _ALIGNMENT, np.uint8)
            self._block = memory, memory.ctypes.data + -memory.ctypes.data % _ALIGNMENT
        self.__array_interface__ = {
            "version": 3,
            "shape": shape,
            "typestr": dtype.str,
            "data": (self._block[1], False),
        }

    def __del__(self) -> None:
        if hasattr(self, "_block"):
            self._home.append(self._block)


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """As `np.empty`. The array stays valid, and the caller's alone, for as long as it is held."""
    size = prod(shape) * dtype.itemsize
    if not _SMALLEST_BYTES <= size <= _LARGEST_BYTES:
        return np.empty(shape, dtype)
    size = 1 << (size - 1).bit_length()
    if size >= _SHARED_FROM and 2 * size in _free:
        _free.pop(size, None)
        size *= 2
    return np.asarray(_Lease(shape, dtype, size))

"""Files that hold one Arrow value buffer each, and maps of them."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from math import prod
from multiprocessing import reduction
from multiprocessing.context import get_spawning_popen
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import xxhash

Key = TypeVar("Key")
Value = TypeVar("Value")

CHUNK_BYTES = 16 << 20

# Python's own mmap keeps a file descriptor for each map, and users may hold thousands of batches.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_MAP_FAILED = ctypes.c_void_p(-1).value
# Without it, Linux refuses a private map that is larger than memory.
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def _usable_memory() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no such file, or "max"
            limits.append(int(Path(path).read_text()))
    return min(limits)


# Huge pages spare scattered reads their page-table walks. But a fault then reads 2 MB, which would
# ruin files that cannot stay in memory. Sampling scatters over two: the adjacency and the features.
_HUGE_PAGES_UP_TO = _usable_memory() // 3


class Cache(dict[Key, Value]):
    """Derived values. A spawned worker inherits them, and any other pickle leaves them out."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Cache, (dict(self) if get_spawning_popen() else {},)


class _Map:
    """Bytes of a file, mapped for as long as an array refers to them."""

    _size = 0

    def __init__(self, descriptor: int, start: int, stop: int, private: bool) -> None:
        skipped = start % mmap.PAGESIZE
        size = stop - start + skipped
        access = mmap.PROT_READ | (mmap.PROT_WRITE if private else 0)
        flags = mmap.MAP_PRIVATE | _NO_RESERVE if private else mmap.MAP_SHARED
        self._address = _libc.mmap(None, size, access, flags, descriptor, start - skipped)
        if self._address == _MAP_FAILED:
            raise MemoryError(f"Cannot map {size:,} bytes: {os.strerror(ctypes.get_errno())}")
        self._size, self._unmap = size, _libc.munmap
        if not private and size <= _HUGE_PAGES_UP_TO and hasattr(mmap, "MADV_HUGEPAGE"):
            _libc.madvise(self._address, size, mmap.MADV_HUGEPAGE)
        self.__array_interface__ = {
            "version": 3,
            "shape": (stop - start,),
            "typestr": "|u1",
            "data": (self._address + skipped, not private),
        }

    def __del__(self) -> None:
        if self._size:
            self._unmap(self._address, self._size)


class MappedArray:
    """The first `rows` rows of an open file. It owns `descriptor`, and outlives an unlink."""

    def __init__(
        self, descriptor: int, dtype: np.dtype, row_shape: tuple[int, ...], rows: int
    ) -> None:
        self.descriptor, self._close = descriptor, os.close
        self.dtype = dtype
        self.row_shape = row_shape
        self.rows = rows
        self.row_bytes = dtype.itemsize * prod(row_shape)

    @cached_property
    def values(self) -> np.ndarray:
        """All rows, read-only. Never hand these to torch: a write would crash the process."""
        values = self._map(0, self.rows, private=False)
        values.flags.writeable = False
        return values

    def private(self, start: int, stop: int) -> np.ndarray:
        """A writable map of these rows, whose changes nobody else sees."""
        return self._map(start, stop, private=True)

    def _map(self, start: int, stop: int, private: bool) -> np.ndarray:
        shape = (stop - start, *self.row_shape)
        if not prod(shape):
            return np.empty(shape, self.dtype)
        mapped = _Map(self.descriptor, start * self.row_bytes, stop * self.row_bytes, private)
        return np.asarray(mapped).view(self.dtype).reshape(shape)

    def __reduce__(self) -> tuple[Any, ...]:
        # Only a process that is being spawned can be given the descriptor.
        return _inherit, (reduction.DupFd(self.descriptor), self.dtype, self.row_shape, self.rows)

    def __del__(self) -> None:
        self._close(self.descriptor)


def _inherit(descriptor: Any, dtype: np.dtype, shape: tuple[int, ...], rows: int) -> MappedArray:
    return MappedArray(descriptor.detach(), dtype, shape, rows)


class ArrayWriter:
    """Adds rows to the end of a `MappedArray`'s file.

    It uses `write`, never a writable map, on which a full disk would be a crash and not an error.
    """

    def __init__(self, array: MappedArray) -> None:
        self._array = array
        self._checksum = xxhash.xxh3_64()
        self.rows = array.rows

    @property
    def checksum(self) -> str:
        """Of the rows that this writer added."""
        return self._checksum.hexdigest()

    def append(self, values: Any) -> None:
        values = np.ascontiguousarray(values, self._array.dtype)
        data = values.reshape(-1).view(np.uint8).data
        self._checksum.update(data)
        offset = self.rows * self._array.row_bytes
        while data:
            written = os.pwrite(self._array.descriptor, data, offset)
            data, offset = data[written:], offset + written
        self.rows += len(values)

    def finish(self) -> MappedArray:
        self._array.rows = self.rows
        return self._array


class SliceReader:
    """Writable rows of an array for one pass. No two results share memory.

    While the requests move forward they are slices of a private map, which is dropped with the
    last batch that uses it. Any other request is copied.
    """

    def __init__(self, array: MappedArray) -> None:
        self._array = array
        self._span = array.private(0, 0)
        self._first = self._last = self._served = 0

    def __call__(self, start: int, stop: int) -> np.ndarray:
        if start < self._served:
            return self._array.values[start:stop].copy()
        if stop > self._last:
            ahead = start + rows_per_chunk(self._array.row_bytes)
            self._first, self._last = start, min(max(stop, ahead), self._array.rows)
            self._span = self._array.private(self._first, self._last)
        self._served = stop
        return self._span[start - self._first : stop - self._first]


def rows_per_chunk(row_bytes: int) -> int:
    return max(1, CHUNK_BYTES // max(row_bytes, 1))


def chunk_ranges(start: int, stop: int, row_bytes: int) -> Iterator[tuple[int, int]]:
    """`start` to `stop` in pieces that are cheap to hold."""
    size = rows_per_chunk(row_bytes)
    return ((first, min(first + size, stop)) for first in range(start, stop, size))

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

from arrowgraph._jit import borrowing
from arrowgraph._memory import madvise

Key = TypeVar("Key")
Value = TypeVar("Value")

CHUNK_BYTES = 16 << 20

_PAGE, _WILL_NEED = mmap.PAGESIZE, mmap.MADV_WILLNEED
_MOST_REQUESTED = 128 << 10  # Linux cuts a request off at the disk's read-ahead, by default this

# Python's own mmap keeps a file descriptor for each map, and users may hold thousands of batches.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_MAP_FAILED = ctypes.c_void_p(-1).value
# Without it, Linux refuses a private map that is larger than memory.
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)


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
        self.__array_interface__ = {
            "version": 3,
            "shape": (stop - start,),
            "typestr": "|u1",
            "data": (self._address + skipped, not private),
        }

    def __del__(self) -> None:
        if self._size:
            self._unmap(self._address, self._size)


class Array:
    """Rows that never change. `source` is where they are:

    - a descriptor, which it owns, so that the file may be unlinked;
    - a path, for the temporary arrays of views, of which there may be too many to keep open;
    - an array in memory.
    """

    def __init__(
        self,
        source: int | Path | np.ndarray,
        dtype: np.dtype,
        row_shape: tuple[int, ...],
        rows: int,
    ) -> None:
        self._source, self._close = source, os.close
        self.in_memory = isinstance(source, np.ndarray)
        self.dtype = dtype
        self.row_shape = row_shape
        self.rows = rows
        self.row_bytes = dtype.itemsize * prod(row_shape)
        self.nbytes = rows * self.row_bytes
        if isinstance(source, Path):
            self.values  # noqa: B018 (mapped now, so that deleting the index does no harm)

    @classmethod
    def of(cls, values: np.ndarray) -> Array:
        return cls(values, values.dtype, values.shape[1:], len(values))

    @cached_property
    def values(self) -> np.ndarray:
        """All rows, read-only. Never hand these to torch: a write would crash the process."""
        in_memory = isinstance(self._source, np.ndarray)
        values = np.asarray(self._source).view() if in_memory else self._map(0, self.rows, False)
        values.flags.writeable = False
        return values

    @cached_property
    def address(self) -> int:
        """Of `values`, for kernels. It is valid for as long as this object lives."""
        return self.values.ctypes.data

    def private(self, start: int, stop: int) -> np.ndarray:
        """These rows, writable and read ahead. Nobody else sees a change."""
        if not isinstance(self._source, np.ndarray):
            with suppress(FileNotFoundError):
                return self._map(start, stop, private=True)
        return self.values[start:stop].copy()

    def advise(self, resident: bool) -> None:
        """Prepare `values` for scattered reads, of rows that can stay in memory or cannot.

        Huge pages spare them their page-table walks. But a fault then reads 2 MB, and otherwise
        the kernel's read-ahead, which ruins a file that does not stay.
        """
        if self.nbytes and not isinstance(self._source, np.ndarray):
            names = ("NORMAL", "HUGEPAGE") if resident else ("RANDOM", "NOHUGEPAGE")
            for advice in (getattr(mmap, f"MADV_{name}", None) for name in names):
                if advice is not None:
                    _libc.madvise(self.address, self.nbytes, advice)

    def request(self, starts: np.ndarray, stops: np.ndarray) -> None:
        """Have the pages of these byte ranges read, all at once and without waiting for them."""
        if not isinstance(self._source, np.ndarray):
            _request_pages(self.address, self.nbytes, np.sort(starts), np.sort(stops))

    def open_direct(self) -> int | None:
        """A new descriptor that reads past the page cache, if the system has such for this file."""
        source = self._source
        if isinstance(source, np.ndarray) or not hasattr(os, "O_DIRECT"):
            return None
        try:
            path = source if isinstance(source, Path) else f"/proc/self/fd/{source}"
            return os.open(path, os.O_RDONLY | os.O_DIRECT)
        except OSError:
            return None

    def _map(self, start: int, stop: int, private: bool) -> np.ndarray:
        shape, source = (stop - start, *self.row_shape), self._source
        if not prod(shape):
            return np.empty(shape, self.dtype)
        bounds = start * self.row_bytes, stop * self.row_bytes
        if isinstance(source, Path):
            with source.open("rb") as file:
                mapped = _Map(file.fileno(), *bounds, private)
        else:
            mapped = _Map(int(source), *bounds, private)
        return np.asarray(mapped).view(self.dtype).reshape(shape)

    def __reduce__(self) -> tuple[Any, ...]:
        form = self.dtype, self.row_shape, self.rows
        if isinstance(self._source, int):  # only a process that is being spawned can be given it
            return _inherit, (reduction.DupFd(self._source), *form)
        return Array, (self._source, *form)

    def __del__(self) -> None:
        if isinstance(self._source, int):
            self._close(self._source)


def _inherit(descriptor: Any, dtype: np.dtype, shape: tuple[int, ...], rows: int) -> Array:
    return Array(descriptor.detach(), dtype, shape, rows)


@borrowing
def _request_pages(address: int, size: int, starts: np.ndarray, stops: np.ndarray) -> None:
    """Sorted apart, the bounds of ranges still cover the same bytes."""
    first = last = 0
    for at in range(len(starts) + 1):
        start = starts[at] & -_PAGE if at < len(starts) else size + 2 * _PAGE
        if start > last:
            for piece in range(first, min(last, size), _MOST_REQUESTED):
                madvise(address + piece, min(last - piece, _MOST_REQUESTED), _WILL_NEED)
            first = last = start
        if at < len(starts) and stops[at] > starts[at]:
            last = max(last, (stops[at] + _PAGE - 1) & -_PAGE)


class ArrayWriter:
    """Writes a new `Array` to the empty file `descriptor`, which it takes over.

    It uses `write`, never a writable map, on which a full disk would be a crash and not an error.
    """

    def __init__(self, descriptor: int, dtype: Any, row_shape: tuple[int, ...] = ()) -> None:
        self.descriptor = descriptor
        self._array = Array(descriptor, np.dtype(dtype), row_shape, 0)
        self._checksum = xxhash.xxh3_64()
        self.rows = 0

    @property
    def checksum(self) -> str:
        return self._checksum.hexdigest()

    def append(self, values: Any) -> None:
        values = np.ascontiguousarray(values, self._array.dtype)
        data = values.reshape(-1).view(np.uint8).data
        self._checksum.update(data)
        offset = self.rows * self._array.row_bytes
        while data:
            written = os.pwrite(self.descriptor, data, offset)
            data, offset = data[written:], offset + written
        self.rows += len(values)

    def finish(self) -> Array:
        self._array.rows, self._array.nbytes = self.rows, self.rows * self._array.row_bytes
        return self._array


class SliceReader:
    """Writable rows of an array for one pass. No two results share memory.

    While the requests move forward they are slices of a private map, which is dropped with the
    last batch that uses it. Any other request is copied.
    """

    def __init__(self, array: Array) -> None:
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

"""Taking scattered rows of a column that lies in several segments."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from arrowgraph.index import reads
from arrowgraph.index.arrays import Array, chunk_ranges
from arrowgraph.index.folder import Parts
from arrowgraph.index.reads import Ranges, Reads, current_span, sweep
from arrowgraph.sampling import buffers
from arrowgraph.sampling.rows import group_by_window, take_matrix, take_rows

# Rows of a request, from `start` to `stop` along its first axis, in a new array.
Reader = Callable[[int, int], np.ndarray]

# A file that is this many times a span's memory is swept for more rows than memory holds.
_SPILLED_FROM = 8


class StoredColumn:
    """A column's arrays, one after the other. A stored row is a position among them all."""

    def __init__(self, arrays: Sequence[Array], reading: Reads, parts: Parts) -> None:
        self.arrays = arrays
        self.dtype, self.row_shape = arrays[0].dtype, arrays[0].row_shape
        self.row_bytes = arrays[0].row_bytes
        self._reads, self._parts = reading, parts
        self._firsts = list(accumulate((array.rows for array in arrays), initial=0))
        self._maps: list[tuple[int, int, int]] = []

    def take(self, positions: np.ndarray) -> np.ndarray:
        """The rows at int64 `positions`, of any shape, with zeros for -1."""
        if self._is_resident() or (positions.size <= reads.FEW and self._reads.resident):
            return self._from_maps(positions)
        output = buffers.empty((*positions.shape, *self.row_shape), self.dtype)
        flat, rows = positions.reshape(-1), output.reshape(positions.size, *self.row_shape)
        if len(flat) <= reads.FEW:
            self._request(flat)
            take_rows(self._maps, self.row_bytes, flat, rows)
            return output
        for start, stop in chunk_ranges(0, len(flat), max(self.row_bytes // 8, 8)):
            rows[start:stop] = self._read_in_order(flat[start:stop], spills=False)(0, stop - start)
        return output

    def reader(self, positions: np.ndarray) -> Reader:
        """`take`, for ranges of `positions` that will be asked for later, and mostly in order.

        For a span they are read now, in file order.
        """
        if self._is_resident():
            return lambda start, stop: self._from_maps(positions[start:stop])
        if (span := current_span.get()) is None:
            return lambda start, stop: self.take(positions[start:stop])
        size, whole = positions.size * self.row_bytes, self._firsts[-1] * self.row_bytes
        room = min(whole // 2, self._parts.free_disk() // 8)
        spills = whole > _SPILLED_FROM * span.memory_limit and room > span.memory_limit
        span.disk_limit = max(span.disk_limit, room)
        span.reserve(positions.nbytes + (0 if spills else size), size if spills else 0)
        if positions.size <= reads.FEW:
            taken = self.take(positions)
            return lambda start, stop: taken[start:stop].copy()
        return self._read_in_order(positions, spills and size > span.memory_limit // 4)

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredColumn, (self.arrays, self._reads, self._parts)

    def _is_resident(self) -> bool:
        if not self._maps:
            self._reads.add(self.arrays)
            self._maps = self._sources([array.address for array in self.arrays])
        return self._reads.resident and current_span.get() is None

    def _sources(self, addresses: Sequence[int]) -> list[tuple[int, int, int]]:
        return list(zip(addresses, self._firsts, self._firsts[1:], strict=False))

    def _from_maps(self, positions: np.ndarray) -> np.ndarray:
        output = buffers.empty((*positions.shape, *self.row_shape), self.dtype)
        take_rows(self._maps, self.row_bytes, positions, output)
        return output

    def _ranges(self, positions: np.ndarray) -> Iterator[Ranges]:
        for array, first in zip(self.arrays, self._firsts, strict=False):
            starts = positions[(positions >= first) & (positions < first + array.rows)] - first
            starts *= self.row_bytes
            yield Ranges(array, starts, starts + self.row_bytes)

    def _request(self, positions: np.ndarray) -> None:
        for array, starts, stops in self._ranges(positions):
            array.request(starts, stops)

    def _read_in_order(self, positions: np.ndarray, spills: bool) -> Reader:
        """Copy the rows as the sweep meets them. Within a window they keep their own order, so
        a range of the request finds its rows in one short stretch for each window.
        """
        window_rows = max(1, reads.WINDOW_BYTES // max(self.row_bytes, 1))
        wanted, places, bounds = group_by_window(positions, self._firsts[-1], window_rows)
        windows = [(start, stop) for start, stop in pairwise(bounds.tolist()) if start < stop]
        file = self._parts.scratch(self.dtype, self.row_shape) if spills else None
        memory = np.empty((0 if spills else len(wanted), *self.row_shape), self.dtype)
        for window, addresses in sweep(
            windows, lambda window: list(self._ranges(wanted[slice(*window)]))
        ):
            for start, stop in chunk_ranges(*window, self.row_bytes):
                shape = (stop - start, *self.row_shape)
                output = buffers.empty(shape, self.dtype) if file else memory[start:stop]
                take_rows(self._sources(addresses), self.row_bytes, wanted[start:stop], output)
                if file:
                    file.append(output)
        return _Copied(file.finish() if file else Array.of(memory), places, spills)


class _Copied:
    """Reads the rows at `places` of a copy. From a file, it asks for the next range meanwhile."""

    def __init__(self, copy: Array, places: np.ndarray, on_disk: bool) -> None:
        self._copy, self._places, self._on_disk = copy, places, on_disk
        self._requested = range(0)
        copy.advise(resident=False)

    def __call__(self, start: int, stop: int) -> np.ndarray:
        copy, places = self._copy, self._places[start:stop]
        if self._on_disk and start < stop:
            first = self._requested.stop if start in self._requested else start
            self._requested = range(start, max(first, 2 * stop - start))
            coming = self._places[first : self._requested.stop]
            starts = coming[coming >= 0] * copy.row_bytes
            copy.request(starts, starts + copy.row_bytes)
        return take_matrix(copy.values, places)

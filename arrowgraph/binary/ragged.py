"""Byte strings of many lengths, one a row, and their moves in bulk."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from arrowgraph._jit import kernel


class Ragged(NamedTuple):
    """Row i is `data[starts[i] : starts[i] + sizes[i]]`; `data` is uint8, the others int64."""

    data: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray

    @classmethod
    def packed(cls, values: np.ndarray, counts: np.ndarray) -> Ragged:
        """Rows that lie end to end in `values`, with `counts` elements each."""
        sizes = counts.astype(np.int64) * values.itemsize
        return cls(values.reshape(-1).view(np.uint8), offsets_of(sizes)[:-1], sizes)

    @classmethod
    def from_arrow(cls, column: pa.Array) -> Ragged:
        """A view of a text or binary column."""
        column = column.cast(pa.large_binary())
        if not len(column):
            return cls.packed(np.empty(0, np.uint8), np.empty(0, np.int64))
        _, offsets, data = column.buffers()
        bounds = np.frombuffer(offsets, np.int64, len(column) + 1, column.offset * 8)
        return cls(np.frombuffer(data or b"", np.uint8), bounds[:-1], np.diff(bounds))

    def only(self, rows: np.ndarray) -> Ragged:
        """The same, with every row emptied that the mask `rows` leaves out."""
        return self._replace(sizes=self.sizes * rows)


def offsets_of(sizes: np.ndarray) -> np.ndarray:
    """Where each of `sizes` starts when they lie end to end, and where the last one ends."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def positions_of(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Every position of the ranges `start : start + size`, one range after the other."""
    offsets = offsets_of(sizes)
    return np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])


def join(parts: Sequence[Ragged], rows: int) -> Ragged:
    """Each row's parts end to end, and the rows too, in new memory."""
    sizes = np.zeros(rows, np.int64)
    for part in parts:
        sizes += part.sizes
    offsets = offsets_of(sizes)
    data, cursors = np.empty(offsets[-1], np.uint8), offsets[:-1].copy()
    for part in parts:
        source, starts, lengths = map(_read_only, part)
        _append_rows(source, starts, lengths, data, cursors)
    return Ragged(data, offsets[:-1], sizes)


def to_binary(rows: Ragged) -> pa.Array:
    """A `large_binary` view of what `join` gave."""
    offsets = np.append(rows.starts, len(rows.data))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(rows.data)]
    return pa.Array.from_buffers(pa.large_binary(), len(rows.sizes), buffers)


def _read_only(array: np.ndarray) -> np.ndarray:
    # Writable and read-only arrays would each compile the kernel.
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@kernel
def _append_rows(
    data: np.ndarray, starts: np.ndarray, sizes: np.ndarray, out: np.ndarray, cursors: np.ndarray
) -> None:
    for row in range(len(sizes)):
        source, target = np.uint64(starts[row]), np.uint64(cursors[row])
        for byte in range(np.uint64(sizes[row])):
            out[target + byte] = data[source + byte]
        cursors[row] += sizes[row]

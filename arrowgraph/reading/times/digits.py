"""Text values in groups of one shape, whose digits lie at the same places."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from arrowgraph.reading.shapes import shapes_of, text_buffers


@dataclass(frozen=True)
class Group:
    """The values at `places` of a column. `shape` is their UTF-8 text, with digits blurred."""

    shape: bytes
    places: np.ndarray
    _starts: np.ndarray
    _data: np.ndarray

    def digit(self, position: int) -> np.ndarray:
        return self._data[position:].take(self._starts) - np.uint8(ord("0"))

    def number(self, start: int, end: int) -> np.ndarray:
        """The digits `[start:end]` of each value, as int64. At most 18 fit."""
        total: np.ndarray = np.zeros(len(self.places), np.int32 if end - start <= 9 else np.int64)
        for position in range(start, end):
            total *= 10
            total += self.digit(position)
        return total.astype(np.int64, copy=False)

    def where(self, mask: np.ndarray) -> Group:
        return Group(self.shape, self.places[mask], self._starts[mask], self._data)


def groups_of(values: pa.StringArray) -> list[Group]:
    """Nulls are in the group of the empty shape."""
    if not len(values):
        return []
    offsets, data = text_buffers(values)
    shapes = shapes_of(values).fill_null("").dictionary_encode()
    codes = shapes.indices.to_numpy()
    # NumPy sorts 16-bit keys by radix.
    order = np.argsort(codes.astype(np.uint16) if codes.max() < 2**16 else codes, kind="stable")
    groups = np.split(order, np.cumsum(np.bincount(codes))[:-1])
    return [
        Group(shape, places, offsets[places].astype(np.intp), data)
        for shape, places in zip(
            shapes.dictionary.view(pa.binary()).to_pylist(), groups, strict=True
        )
    ]

"""Times as whole ticks and billionths of a tick, and the groups of text that they are read from."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from arrowgraph.reading.cells import shapes_of, text_buffers

BILLION = 10**9


@dataclass(frozen=True)
class ParsedTimes:
    """Each time is `whole + billionths / 1e9` ticks.

    `whole` is int64. `billionths` is int32 in [0, 1e9), or None if all are zero. `bad` has the
    position and reason of each value that is no time, in order; both arrays hold 0 there.
    """

    whole: np.ndarray
    billionths: np.ndarray | None
    bad: list[tuple[int, str]]


class Times:
    """A column while it is parsed. The first fault found in a value is the one reported."""

    def __init__(self, count: int) -> None:
        self.whole = np.zeros(count, np.int64)
        self.billionths = np.zeros(count, np.int32)
        self.is_local = np.zeros(count, bool)
        self.is_bad = np.zeros(count, bool)
        self._faults: list[tuple[np.ndarray, str]] = []

    def refuse(self, places: np.ndarray, fault: str) -> None:
        """`fault` continues "which ...", as in "is not a date"."""
        if len(places):
            places = places[~self.is_bad[places]]
            self.is_bad[places] = True
            self._faults.append((places, fault))

    def finish(self, name: str, values: pa.Array) -> ParsedTimes:
        bad = []
        for places, fault in self._faults:
            shown = values.take(places).cast(pa.string()).to_pylist()
            bad += [
                (place, f"column {name!r} has {value[:60]!r}, which {fault}")
                if value
                else (place, f"column {name!r} has no time")
                for place, value in zip(places.tolist(), shown, strict=True)
            ]
            self.whole[places] = self.billionths[places] = 0
        return ParsedTimes(
            self.whole, self.billionths if self.billionths.any() else None, sorted(bad)
        )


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

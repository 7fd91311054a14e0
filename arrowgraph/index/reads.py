"""Scattered reads of files that may not fit in memory.

There are three ways. Files that fit are read through their maps. Otherwise a few rows are fetched
by asking for all their pages at once. And within a `Span`, which wants very many, they are put in
file order, and the stretches that hold enough of them are read whole, past the page cache.
"""

from __future__ import annotations

import errno
import mmap
import os
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal, NamedTuple, TypeVar, get_args

import numpy as np

from arrowgraph._machine import available_memory
from arrowgraph.exceptions import ArgumentError
from arrowgraph.index.arrays import Array

Mode = Literal["auto", "mapped", "planned"]
Step = TypeVar("Step")

FEW = 16_384  # ranges whose pages are asked for in one go
WINDOW_BYTES = 8 << 20
# A scattered read costs the disk as much as streaming this.
_SEEK_BYTES = 32 << 10
_WINDOWS_AHEAD = 2
_ALIGNMENT = 4096
_MOST_OVERRUN = 1.3
_LEAST_MEMORY = 16 * 10**6
# Of the available memory. Arrays that once did not fit must fit well, or the way would flicker.
_RESIDENT_SHARES = 0.85, 0.7
_SECONDS_BETWEEN_CHECKS = 2.0


class Reads:
    """How one graph and its views read the arrays that they scatter over."""

    def __init__(self, mode: Mode, memory_limit: int) -> None:
        if mode not in get_args(Mode):
            raise ArgumentError(f"reads must be 'auto', 'mapped' or 'planned', not {mode!r}.")
        self.mode = mode
        self.memory_limit = max(memory_limit, _LEAST_MEMORY)
        self._arrays: frozenset[weakref.ref[Array]] = frozenset()  # threads share it
        self._resident: bool | None = None
        self._next_check = 0.0

    def add(self, arrays: Iterable[Array]) -> None:
        files = [weakref.ref(array) for array in arrays if not array.in_memory]
        if not self._arrays.issuperset(files):
            self._arrays = frozenset([*map(weakref.ref, self._alive()), *files])
            self._resident, self._next_check = None, 0.0

    @property
    def resident(self) -> bool:
        """Whether they fit in the memory that is available. That may change as neighbours do."""
        if time.monotonic() >= self._next_check:
            self._next_check = time.monotonic() + _SECONDS_BETWEEN_CHECKS
            arrays = self._alive()
            share = _RESIDENT_SHARES[self._resident is False]
            fits = sum(array.nbytes for array in arrays) <= share * available_memory()
            if fits != self._resident:
                for array in arrays:
                    array.advise(fits)
                self._resident = fits
        return bool(self._resident)

    @property
    def planned(self) -> bool:
        """Whether a loader should read in spans."""
        return self.mode == "planned" or (self.mode == "auto" and not self.resident)

    def span_bytes(self, ranks_here: int, held: int) -> int:
        """What the next span may hold, while the one before holds `held`.

        Two are alive at a time, and one's making takes room too.
        """
        return min(self.memory_limit, available_memory() // ranks_here + held) // 3

    def _alive(self) -> list[Array]:
        return [array for each in self._arrays if (array := each()) is not None]

    def __reduce__(self) -> tuple[Any, ...]:
        return Reads, (self.mode, self.memory_limit)


class SpanTooLong(Exception):
    """Its batches cost far more than those before them, so a shorter span must be made."""


@dataclass
class Span:
    """Many batches whose reads are planned together, while it is `current_span`.

    Readers count the bytes that they keep for it in `memory`, or in `disk` if they may go to a
    temporary file of up to `disk_limit`. `nodes` has, for each sample, each batch's node ids,
    with a row for each seed, and `times` has those seeds' times.
    """

    memory_limit: int
    batches: int = 1
    disk_limit: int = 0
    memory: int = 0
    disk: int = 0
    is_abandoned: bool = False
    nodes: list[Sequence[np.ndarray]] = field(default_factory=list)
    times: list[Sequence[np.ndarray]] = field(default_factory=list)

    def reserve(self, memory: int, disk: int = 0) -> None:
        """Count these bytes before they are taken."""
        self.memory, self.disk = self.memory + memory, self.disk + disk
        if self.batches > 1 and self.room(self.memory_limit) < 1 / _MOST_OVERRUN:
            raise SpanTooLong

    def room(self, memory_limit: int) -> float:
        """How many times as long a span with this limit can be."""
        room = memory_limit / max(self.memory, 1)
        return min(room, self.disk_limit / self.disk) if self.disk else room


current_span: ContextVar[Span | None] = ContextVar("span", default=None)


class Ranges(NamedTuple):
    """Bytes of an array that a step needs. Of a range, only `_SEEK_BYTES` are likely to be read."""

    array: Array
    starts: np.ndarray
    stops: np.ndarray


def sweep(
    steps: Iterable[Step], ranges_of: Callable[[Step], Sequence[Ranges]]
) -> Iterator[tuple[Step, list[int]]]:
    """Each step with, for each of its arrays, the address at which byte 0 would lie.

    The ranges can be read there until the next step is taken. Threads load the coming ones.
    """
    with ExitStack() as stack, ThreadPoolExecutor(_WINDOWS_AHEAD, "arrowgraph-read") as threads:
        span = current_span.get()
        loader = _Loader(stack, direct=span is not None)
        started = (
            (step, threads.submit(loader.load, loader.opened(ranges_of(step)), number))
            for number, step in enumerate(steps)
        )
        coming = deque(islice(started, _WINDOWS_AHEAD))
        while coming:
            if span is not None and span.is_abandoned:
                raise CancelledError
            step, addresses = coming.popleft()
            coming.extend(islice(started, 1))
            yield step, addresses.result()


def request(ranges: Ranges) -> int:
    """Ask for the pages of the short ranges, and return the map's address.

    A long one is searched, not read, and the pages that all searches touch stay in the cache.
    """
    array, starts, stops = ranges
    short = (starts < stops) & (stops - starts <= _SEEK_BYTES)
    array.request(starts[short], stops[short])
    return array.address


class _Loader:
    """A ring of buffers, and descriptors that are closed with `stack`."""

    def __init__(self, stack: ExitStack, direct: bool) -> None:
        self._stack, self._direct = stack, direct
        self._descriptors: dict[Array, int | None] = {}
        self._buffers: dict[int, np.ndarray] = {}

    def opened(self, wanted: Sequence[Ranges]) -> Sequence[Ranges]:
        for array, _, _ in wanted:
            if self._direct and array not in self._descriptors:
                descriptor = self._descriptors[array] = array.open_direct()
                if descriptor is not None:
                    self._stack.callback(os.close, descriptor)
        return wanted

    def load(self, wanted: Sequence[Ranges], number: int) -> list[int]:
        addresses, used = [], 0
        for ranges in wanted:
            first, last = _dense_stretch(ranges)
            descriptor = self._descriptors.get(ranges.array)
            address = None
            if descriptor is not None and 0 < last - first <= _buffer_bytes() - used:
                buffer = self._buffer(number % (_WINDOWS_AHEAD + 1))[used : used + last - first]
                if _read(descriptor, buffer, first) >= min(last, ranges.array.nbytes) - first:
                    address, used = buffer.ctypes.data - first, used + len(buffer)
            addresses.append(request(ranges) if address is None else address)
        return addresses

    def _buffer(self, number: int) -> np.ndarray:
        if number not in self._buffers:
            memory = mmap.mmap(-1, _buffer_bytes(), mmap.MAP_PRIVATE)  # aligned, unlike NumPy's
            if hasattr(mmap, "MADV_HUGEPAGE"):
                with suppress(OSError):
                    memory.madvise(mmap.MADV_HUGEPAGE)
            self._buffers[number] = np.frombuffer(memory, np.uint8)
        return self._buffers[number]


def _buffer_bytes() -> int:
    """A window's last range may reach far beyond it."""
    return 2 * WINDOW_BYTES + 16 * _ALIGNMENT


def _dense_stretch(ranges: Ranges) -> tuple[int, int]:
    """The aligned bytes around the ranges; none if fetching them one by one is cheaper."""
    _, starts, stops = ranges
    if not (count := np.count_nonzero(starts < stops)):
        return 0, 0
    # Kernels load 8 bytes at a time, and so may look a little past a range.
    first, last = int(starts.min()) & -_ALIGNMENT, (int(stops.max()) + 7 + _ALIGNMENT) & -_ALIGNMENT
    return (first, last) if count * _SEEK_BYTES >= last - first else (0, 0)


def _read(descriptor: int, buffer: np.ndarray, offset: int) -> int:
    """The bytes read; 0 if the file system will not read this way."""
    try:
        return os.preadv(descriptor, [buffer.data], offset)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return 0

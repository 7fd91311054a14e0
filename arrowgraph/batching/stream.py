"""A stream of Arrow rows as a re-iterable stream of batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
import torch

from arrowgraph.batching.batch import Batch
from arrowgraph.batching.batchable import Batchable
from arrowgraph.batching.from_arrow import Converter
from arrowgraph.exceptions import ArgumentError

Item = TypeVar("Item", bound=Batchable)


@dataclass(frozen=True)
class StreamOrder:
    """With the epoch and the order of the source, all that decides which rows a batch gets."""

    batch_size: int
    shuffle: bool
    seed: int
    shuffle_buffer: int
    drop_last: bool

    def __post_init__(self) -> None:
        check_whole("batch_size", self.batch_size, least=1)
        check_whole("shuffle_buffer", self.shuffle_buffer, least=1)
        check_whole("seed", self.seed, least=0)

    def cut(self, source: Iterable[pa.RecordBatch], epoch: int) -> Iterator[pa.RecordBatch]:
        """The rows of `source` in batches, the same however `source` is cut up."""
        if self.shuffle:
            source = _shuffled(
                source, self.shuffle_buffer, np.random.default_rng([self.seed, epoch])
            )
        for rows in _resized(source, self.batch_size):
            if len(rows) == self.batch_size or not self.drop_last:
                yield rows


class BatchStream(Generic[Item]):
    """Each iteration reads the source again, and is the next epoch."""

    def __init__(
        self,
        open_reader: Callable[[], pa.RecordBatchReader],
        converter: Converter,
        order: StreamOrder,
    ) -> None:
        self._open_reader, self._converter, self._order = open_reader, converter, order
        self._epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch, and so the shuffled order, of the next iteration."""
        self._epoch = check_whole("epoch", epoch, least=0)

    def __iter__(self) -> Iterator[Batch[Item]]:
        self._epoch += 1
        return self._batches(self._epoch - 1)

    def _batches(self, epoch: int) -> Iterator[Batch[Item]]:
        with self._open_reader() as reader:
            yield from map(self._converter.convert, self._order.cut(reader, epoch))


def stream_batches(
    open_reader: Callable[[], pa.RecordBatchReader],
    cls: type[Item],
    batch_size: int,
    *,
    shuffle: bool = False,
    seed: int | None = None,
    shuffle_buffer: int = 65_536,
    drop_last: bool = False,
    fill_null: Any = None,
) -> BatchStream[Item]:
    """The rows of `open_reader()` as `Batch[cls]`, converted as by `Batch.from_arrow`.

    Every batch but the last has `batch_size` rows. `shuffle` draws rows from a pool of
    `shuffle_buffer`, and holds up to three times that many in memory: a source that fits in the
    pool is shuffled uniformly, and a longer one locally. The order depends only on `seed` (by
    default drawn from torch's generator), the epoch and the order of the source.
    """
    if seed is None:
        seed = default_seed() if shuffle else 0
    order = StreamOrder(batch_size, shuffle, seed, shuffle_buffer, drop_last)
    return BatchStream(open_reader, Converter(cls, fill_null), order)


def default_seed() -> int:
    return int(torch.randint(2**62, ()))


def check_whole(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ArgumentError(f"{name} must be an int of at least {least}, not {value!r}.")
    return int(value)


def _resized(source: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """Batches of `size` rows, then the rest. Only one that spans two of the source's is copied."""
    pieces: list[pa.RecordBatch] = []
    lacking = size
    for rows in source:
        start = 0
        while start < len(rows):
            pieces.append(rows.slice(start, lacking))
            start += len(pieces[-1])
            lacking -= len(pieces[-1])
            if not lacking:
                yield _drained(pieces)
                lacking = size
    if pieces:
        yield _drained(pieces)


def _drained(pieces: list[pa.RecordBatch]) -> pa.RecordBatch:
    """The pieces joined. The list is emptied, so that it does not keep them in memory."""
    joined = pieces[0] if len(pieces) == 1 else pa.concat_batches(pieces)
    pieces.clear()
    return joined


def _shuffled(
    source: Iterable[pa.RecordBatch], pool_size: int, rng: np.random.Generator
) -> Iterator[pa.RecordBatch]:
    """Half a pool at a time comes in, and a random half of the pool goes out."""
    half = (pool_size + 1) // 2
    pool: list[pa.RecordBatch] = []
    for arrived in _resized(source, half):
        pool.append(arrived)
        if sum(map(len, pool)) >= 2 * half:
            rows = _drained(pool)
            order = rng.permutation(len(rows))
            pool.append(rows.take(order[half:]))
            rows = rows.take(order[:half])
            yield rows
    if pool:
        rows = _drained(pool)
        yield rows.take(rng.permutation(len(rows)))

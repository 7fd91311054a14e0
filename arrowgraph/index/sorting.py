"""A stable external sort of NumPy columns by their first few, which are integers.

DuckDB's sort takes several times the time and the temporary disk for these narrow rows, and runs
out of memory on wide ones.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, pairwise

import numpy as np

from arrowgraph.index.arrays import Array, ArrayWriter
from arrowgraph.sampling.rows import take_matrix

Columns = Sequence[np.ndarray]
Scratch = Callable[[np.dtype, tuple[int, ...]], ArrayWriter]


def stable_order(keys: Columns) -> np.ndarray:
    """As `np.lexsort` with the first key foremost. Plain sorting of packed words is far faster."""
    order = None
    for key in reversed(keys):
        values = key if order is None else key[order]
        bits, lowest = len(values).bit_length(), int(values.min(initial=0))
        if (int(values.max(initial=0)) - lowest).bit_length() + bits > 63:
            step = np.argsort(values, kind="stable")
        else:
            step = np.subtract(values, lowest, dtype=np.int64)
            step <<= bits
            step |= np.arange(len(values))
            step.sort()
            step &= (1 << bits) - 1
        order = step if order is None else order[step]
    assert order is not None
    return order


def sort_chunks(chunks: Iterable[Columns], keys: int, scratch: Scratch) -> Iterator[Columns]:
    """The rows of all chunks in order, in blocks of about the first chunk's size."""
    runs: Iterator[Columns] = (_sorted(chunk, keys) for chunk in chunks if len(chunk[0]))
    first, second = next(runs, None), next(runs, None)
    if first is None or second is None:
        yield from [] if first is None else [first]
        return
    writers = [scratch(column.dtype, column.shape[1:]) for column in first]
    bounds, runs = [0], chain([first, second], runs)
    del first, second
    for run in runs:
        for writer, column in zip(writers, run, strict=True):
            writer.append(column)
        bounds.append(writers[0].rows)
    del run
    block_rows = int(np.diff(bounds).max())
    yield from merge_runs([writer.finish() for writer in writers], keys, bounds, block_rows)


def merge_runs(
    arrays: Sequence[Array], keys: int, bounds: Sequence[int], block_rows: int
) -> Iterator[Columns]:
    """Merge the sorted runs between `bounds`. Each is read once, from start to end."""
    columns = [array.values for array in arrays]
    runs = list(pairwise(bounds))
    # Between two samples of a run lie `stride` rows, which bounds the error in a block's size.
    stride = max(1, block_rows // (4 * len(runs)))
    samples = np.concatenate([np.arange(start, stop, stride) for start, stop in runs])
    for array in arrays:
        array.advise(resident=False)
    samples = samples[stable_order([column[samples] for column in columns[:keys]])]
    step = max(1, block_rows // stride)
    cuts = [
        [_cut(columns[:keys], start, stop, splitter) for start, stop in runs]
        for splitter in samples[step::step].tolist()
    ]
    for starts, stops in pairwise([bounds[:-1], *cuts, bounds[1:]]):
        pieces = list(zip(starts, stops, strict=True))
        for array in arrays:
            array.request(np.array(starts) * array.row_bytes, np.array(stops) * array.row_bytes)
        block = [np.concatenate([each[start:stop] for start, stop in pieces]) for each in columns]
        yield _sorted(block, keys)


def _cut(keys: Columns, start: int, stop: int, splitter: int) -> int:
    """Where the rows of one run that come before the row `splitter` end."""
    for key in keys:
        run, value = key[start:stop], key[splitter]
        start, stop = start + run.searchsorted(value), start + run.searchsorted(value, "right")
    return int(min(max(splitter, start), stop))


def _sorted(columns: Columns, keys: int) -> Columns:
    order = stable_order(columns[:keys])
    return [each[order] if each.ndim == 1 else take_matrix(each, order) for each in columns]

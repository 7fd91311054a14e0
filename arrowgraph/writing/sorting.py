"""A stable sort of Arrow rows by integer columns, in bounded memory and independent steps.

Rows are sorted in runs that fit in memory and parked on disk. A regular sample of the runs then
cuts them into key ranges that fit too. Every read and write is sequential, so unlike a database's
sort or a gather by position, it does not mind rows that are kilobytes wide.
"""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from arrowgraph.reading.gather import take
from arrowgraph.storage.features import single_array
from arrowgraph.storage.spill import spill, unspill
from arrowgraph.writing.ordering import stable_order

_SAMPLES_A_RUN = 1024
_SORTING_BYTES_A_ROW = 32


@dataclass(frozen=True)
class Run:
    """Sorted rows on disk. A row of `sample` is some row's key and then its place in the run."""

    path: Path
    cost: int
    sample: np.ndarray


class Cut(NamedTuple):
    """Just before row `row` of run `run`, whose key is `key`; by default, before all such keys."""

    key: tuple[int, ...]
    run: int = -1
    row: int = 0


@dataclass(frozen=True)
class Part:
    """The rows of `runs` from one cut up to the next. None is the very start or end."""

    runs: Sequence[Path]
    keys: Sequence[str]
    start: Cut | None
    end: Cut | None

    def read(self) -> pa.Table:
        """The rows in key order, ties in the order of the runs."""
        pieces: list[pa.Table] = []
        for number, path in enumerate(self.runs):
            run = unspill(path)
            keys = _key_arrays(run, self.keys)
            start = 0 if self.start is None else _rows_before(self.start, keys, number)
            end = run.num_rows if self.end is None else _rows_before(self.end, keys, number)
            if end > start or not pieces:
                pieces.append(run.slice(start, end - start))
        return _sorted(pieces, self.keys)


def sorting_cost(size: int, rows: int) -> int:
    """The bytes that rows count for against a run's or a part's limit."""
    return size + _SORTING_BYTES_A_ROW * rows


def write_runs(
    tables: Iterable[pa.Table], keys: Sequence[str], scratch: Path, run_bytes: int
) -> list[Run]:
    runs = []
    for held in _gathered(tables, run_bytes):
        table = _sorted(held, keys)
        rows = np.arange(0, table.num_rows, -(-table.num_rows // _SAMPLES_A_RUN))
        sample = np.column_stack([*(key[rows] for key in _key_arrays(table, keys)), rows])
        path = scratch / f"run-{uuid.uuid4().hex}.arrow"
        spill(path, table)
        runs.append(Run(path, sorting_cost(table.nbytes, table.num_rows), sample))
        del table
    return runs


def plan_parts(
    runs: Sequence[Run], keys: Sequence[str], part_bytes: int, also_at: Iterable[Cut] = ()
) -> list[Part]:
    """Parts of about `part_bytes` or less that, in order, hold every row once."""
    if not runs:
        return []
    sample = np.concatenate(
        [np.insert(run.sample, len(keys), number, axis=1) for number, run in enumerate(runs)]
    )
    costs = np.concatenate([np.full(len(run.sample), run.cost / len(run.sample)) for run in runs])
    order = np.lexsort(sample.T[::-1])
    before = np.cumsum(costs[order]) - costs[order]
    even = costs.sum() / np.ceil(costs.sum() / part_bytes)
    starts = sample[order[1:][np.diff(before // even) > 0]].tolist()
    cuts = sorted([*(Cut(tuple(key), run, row) for *key, run, row in starts), *also_at])
    paths = [run.path for run in runs]
    return [Part(paths, keys, start, end) for start, end in pairwise([None, *cuts, None])]


def remove_runs(runs: Iterable[Run]) -> None:
    for run in runs:
        run.path.unlink()


def _gathered(tables: Iterable[pa.Table], limit: int) -> Iterator[list[pa.Table]]:
    held: list[pa.Table] = []
    cost = 0
    for table in tables:
        more = sorting_cost(table.nbytes, table.num_rows)
        if held and cost + more > limit:
            yield held
            held, cost = [], 0
        if table.num_rows:
            held.append(table)
            cost += more
    if held:
        yield held


def _key_arrays(table: pa.Table, keys: Sequence[str]) -> list[np.ndarray]:
    return [single_array(table[key]).to_numpy() for key in keys]


def _sorted(tables: list[pa.Table], keys: Sequence[str]) -> pa.Table:
    """Empties `tables`, so that each column's unsorted copy is freed as soon as it is used."""
    table = pa.concat_tables(tables)
    tables.clear()
    order = stable_order(_key_arrays(table, keys))
    schema, columns = table.schema, table.columns
    del table
    for index in range(len(columns)):
        columns[index] = single_array(columns[index])
        if order is not None:
            columns[index] = take(columns[index], order)
    return pa.Table.from_arrays(columns, schema=schema)


def _rows_before(cut: Cut, keys: Sequence[np.ndarray], run: int) -> int:
    if run == cut.run:
        return cut.row
    low, high = 0, len(keys[0])
    for key, value in zip(keys, cut.key, strict=False):
        tied, typed = key[low:high], key.dtype.type(value)
        low, high = (
            low + int(tied.searchsorted(typed)),
            low + int(tied.searchsorted(typed, "right")),
        )
    return high if run < cut.run else low

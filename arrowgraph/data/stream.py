"""A query's rows as a re-iterable stream of batches, in an order that every rank and run gets."""

from __future__ import annotations

import json
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Set
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Generic, TypeVar

import duckdb
import numpy as np
import pyarrow as pa
import xxhash

from arrowgraph.batching.batch import Batch
from arrowgraph.batching.batchable import Batchable
from arrowgraph.batching.from_arrow import Converter
from arrowgraph.data.prefetch import prefetched
from arrowgraph.data.ranks import Place, Progress, Ranks
from arrowgraph.exceptions import ArgumentError, UsageError
from arrowgraph.storage.open_version import OpenVersion
from arrowgraph.util.settings import Settings, check_whole, default_seed, plain

Item = TypeVar("Item", bound=Batchable)

_SORTS = {"ORDER_BY", "TOP_N"}
_KEEP_ORDER = {
    *("PROJECTION", "FILTER", "LIMIT", "STREAMING_LIMIT", "LIMIT_PERCENT"),
    *("UNION", "UNNEST", "STREAMING_WINDOW"),
}


@dataclass(frozen=True)
class StreamOrder:
    """With the seed, the epoch and the source's order, all that decides which rows a step gets."""

    batch_size: int
    shuffle: bool
    shuffle_buffer: int
    drop_last: bool

    def __post_init__(self) -> None:
        check_whole("batch_size", self.batch_size, least=1)
        check_whole("shuffle_buffer", self.shuffle_buffer, least=1)

    def cut(
        self, source: Iterable[pa.RecordBatch], seed: int, epoch: int
    ) -> Iterator[pa.RecordBatch]:
        """The rows of `source` in steps, the same however `source` is cut up."""
        if self.shuffle:
            source = _shuffled(source, self.shuffle_buffer, np.random.default_rng([seed, epoch]))
        for rows in _resized(source, self.batch_size):
            if len(rows) == self.batch_size or not self.drop_last:
                yield rows


@dataclass(eq=False, repr=False)
class BatchStream(Generic[Item]):
    """What `Dataset.batches` gives. Each iteration reads the source again, as the next epoch."""

    _open_reader: Callable[[], pa.RecordBatchReader]
    _converter: Converter
    _order: StreamOrder
    _ranks: Ranks
    _progress: Progress
    _settings: Settings
    _prefetch: int

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch, and so the shuffled order, of the next iteration."""
        self._progress.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was handed out. It is the same on every rank."""
        return self._progress.state(self._settings)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration go on from there. It reads past earlier rows, unconverted."""
        self._progress.check(state, self._settings)
        self._progress.load(state)

    def __iter__(self) -> Iterator[Batch[Item]]:
        return self._hand_out(self._progress.begin())

    def _hand_out(self, place: Place) -> Iterator[Batch[Item]]:
        with self._open_reader() as reader:
            made = self._make(self._order.cut(reader, self._progress.seed, place.epoch), place)
            with closing(prefetched(made, self._prefetch) if self._prefetch else made) as batches:
                for batch, checksum in batches:
                    place.step, place.checksum = place.step + 1, checksum
                    yield batch
        self._progress.end(place)

    def _make(
        self, steps: Iterator[pa.RecordBatch], start: Place
    ) -> Generator[tuple[Batch[Item], int], None, None]:
        checked, checksum = _with_checksums(steps), 0
        for skipped in islice(checked, start.step):
            checksum = skipped[1]
        if checksum != start.checksum:
            raise UsageError(
                f"The rows of the first {start.step} steps have changed (checksum: saved "
                f"{start.checksum}, now {checksum}), so a resume would repeat some and miss "
                "others. The query needs an ORDER BY without ties, and nothing random."
            )
        for rows, checksum in checked:
            if self._ranks.world_size > 1:
                rows = rows[slice(*self._ranks.share(0, len(rows)))]
            yield self._converter.convert(rows), checksum


def stream_query(
    version: OpenVersion, query: str, params: Any, cls: type[Item], batch_size: int, **options: Any
) -> BatchStream[Item]:
    """The rows of a query on a dataset. The `options` are all those of `stream_batches`."""
    meta = version.snapshot.meta
    source = {"dataset": meta.dataset_id, "dataset_version": meta.version}
    among_ranks = options["distributed"] or options["world_size"] not in (None, 1)
    open_reader = partial(_read_query, version, query, params, among_ranks)
    return stream_batches(
        open_reader, cls, batch_size, source | {"query": query, "params": params}, **options
    )


def _read_query(
    version: OpenVersion, query: str, params: Any, among_ranks: bool
) -> pa.RecordBatchReader:
    cursor = version.training_cursor(query)
    return in_fixed_order(cursor, query, params, sort_joins=among_ranks).to_arrow_reader(8192)


def stream_batches(
    open_reader: Callable[[], pa.RecordBatchReader],
    cls: type[Item],
    batch_size: int,
    source: Settings | None = None,
    *,
    shuffle: bool = False,
    seed: int | None = None,
    shuffle_buffer: int = 65_536,
    drop_last: bool = False,
    fill_null: Any = None,
    prefetch: int = 0,
    rank: int | None = None,
    world_size: int | None = None,
    distributed: bool = False,
) -> BatchStream[Item]:
    """The rows of `open_reader()` as `Batch[cls]`, converted as by `Batch.from_arrow`.

    Every batch but the last has `batch_size` rows. `shuffle` draws rows from a pool of
    `shuffle_buffer`, and holds up to three times that many in memory: a source that fits in the
    pool is shuffled uniformly, and a longer one locally. The order depends only on `seed` (by
    default drawn from torch's generator), the epoch and the order of the source.

    Ranks divide each step's `batch_size` rows among them, and `prefetch` batches are made ahead on
    a thread. `source` says what is being read, for a checkpoint to be compared with.
    """
    order = StreamOrder(batch_size, shuffle, shuffle_buffer, drop_last)
    converter, ranks = Converter(cls, fill_null), Ranks.of(rank, world_size, distributed)
    prefetch = check_whole("prefetch", prefetch, least=0)
    seed = None if seed is None else check_whole("seed", seed, least=0)
    progress = ranks.progress("BatchStream", seed, default_seed if shuffle else lambda: 0)
    settings = plain({**(source or {}), **vars(order), "cls": cls.__name__, "fill_null": fill_null})
    if ranks.in_group:
        progress.seed = ranks.agree({**settings, "seed": seed}, progress.seed)
    return BatchStream(open_reader, converter, order, ranks, progress, settings, prefetch)


def _with_checksums(steps: Iterable[pa.RecordBatch]) -> Iterator[tuple[pa.RecordBatch, int]]:
    """A running one, of two values of each step's first row. Sums of floats may vary by run."""
    exact = (pa.types.is_integer, pa.types.is_string, pa.types.is_large_string)
    columns, checksum = None, 0
    for rows in steps:
        if columns is None:
            kinds = enumerate(rows.schema.types)
            columns = [at for at, kind in kinds if any(is_kind(kind) for is_kind in exact)][:2]
        values = [rows.column(at)[0].as_py() for at in columns]
        checksum = xxhash.xxh32_intdigest(repr(values).encode(), checksum)
        yield rows, checksum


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


def in_fixed_order(
    cursor: duckdb.DuckDBPyConnection, query: str, params: Any = None, *, sort_joins: bool = True
) -> duckdb.DuckDBPyRelation:
    """The query, sorted by all columns if DuckDB's threads would otherwise decide the order.

    Scans and queries with an ORDER BY stay as they are. Without `sort_joins` so do joins, which
    then stream, and usually but not always come in the order of their larger side.
    """
    query = _without_semicolon(query)
    if (relation := cursor.sql(query, params=params)) is None:
        raise ArgumentError(f"The query must give rows, and {query!r} gives none.")
    if [each.type for each in cursor.extract_statements(query)] != [duckdb.StatementType.SELECT]:
        return relation
    ((_, plan),) = cursor.execute(f"EXPLAIN (FORMAT json) {query}", params).fetchall()
    harmless = _KEEP_ORDER if sort_joins else _KEEP_ORDER | {"HASH_JOIN"}
    return relation if _is_ordered(json.loads(plan)[0], harmless) else relation.order("ALL")


def _is_ordered(operator: Mapping[str, Any], harmless: Set[str]) -> bool:
    name, inputs = operator["name"].strip(), operator["children"]
    if name in _SORTS or not inputs:
        return True
    if name == "CTE":  # its definition, then the query; an ORDER BY in that settles it
        return _is_sorted(inputs[1], harmless) or all(_is_ordered(one, harmless) for one in inputs)
    if name == "HASH_JOIN":
        inputs = inputs[:1]
    return name in harmless and all(_is_ordered(one, harmless) for one in inputs)


def _is_sorted(operator: Mapping[str, Any], harmless: Set[str]) -> bool:
    name, inputs = operator["name"].strip(), operator["children"]
    if name == "CTE" or (name in harmless and len(inputs) == 1):
        return _is_sorted(inputs[-1], harmless)
    return name in _SORTS


def _without_semicolon(query: str) -> str:
    """A relation that ends in one cannot be sorted."""
    text = query.encode()
    for start, _ in reversed(duckdb.tokenize(query)):
        if not text.startswith((b";", b"--", b"/*"), start):
            break
        text = text[:start]
    return text.decode()

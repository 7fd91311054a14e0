"""Runs a decoder over a source in small batches, so that errors show early, and joins them."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from arrowgraph.decoders.values import brief
from arrowgraph.exceptions import ArgumentError, ArgumentTypeError
from arrowgraph.reading.decoding.batches import Batch, decode_batch
from arrowgraph.reading.decoding.pool import Decoded, Pool, Refusal, pickled
from arrowgraph.reading.decoding.sources import read_batches
from arrowgraph.reading.records import RecordChunk, slot_of
from arrowgraph.reading.source import ReadOptions

STATE_ADVICE = (
    "several would be faster, but each would see only some of the records. If it keeps no state "
    "between them, give --workers (workers=), or set `parallel = True` in its class"
)
_FIRST_BATCH = 64
_BATCH_SECONDS = 0.1
_POOL_SECONDS = 1.0  # less work than this does not repay starting the processes
_MAX_DEFAULT_WORKERS = 8


_OBJECT_BYTES = 4096

_Identity = tuple[int, str, pa.DataType]


def decode_records(
    source: Any,
    decoder: Any,
    *,
    options: ReadOptions,
    workers: int,
    skip_errors: bool,
    insist: bool = False,
    notify: Callable[[str], None] = lambda notice: None,
) -> Iterator[RecordChunk]:
    """What `decoder` makes of each record of `source`, in the source's order.

    `source` is files, a table, or an iterable of records. Up to `workers` processes run, if
    there is enough work and the decoder allows it; `insist` waives both tests.
    A record that the decoder fails on raises `DecoderError`, or with `skip_errors` is a reject.
    """
    run = _Run(_checked(decoder), options, workers, skip_errors, insist, notify)
    return joined(run.chunks(source), options.chunk_bytes // 2)


def allows_processes(decoder: Any) -> bool:
    """Whether the decoder itself or its own class says so. A subclass may have added state."""
    owners = (decoder,) if isinstance(decoder, type) else (decoder, type(decoder))
    said = any("parallel" in getattr(owner, "__dict__", ()) for owner in owners)
    return said and decoder.parallel is True


def _checked(decoder: Any) -> Any:
    if isinstance(decoder, type) and hasattr(decoder, "decode"):
        try:
            decoder = decoder()
        except TypeError as error:
            raise ArgumentTypeError(f"The decoder's class gave no instance: {error}.") from error
    if isinstance(decoder, str | bytes) or not callable(getattr(decoder, "decode", None)):
        raise ArgumentTypeError(
            f"decoder must be a Decoder, with a decode method, not {brief(decoder)}."
        )
    for attribute in ("node_feature_names", "edge_feature_names"):
        names = getattr(decoder, attribute, ())
        given = (
            [name for name in names if name is not None] if isinstance(names, list | tuple) else [0]
        )
        if not all(name and isinstance(name, str) for name in given) or len(set(given)) < len(
            given
        ):
            raise ArgumentError(
                f"{attribute} must be a list of different names, with None for a feature that has "
                f"none; got {brief(names)}."
            )
    return decoder


class _Run:
    def __init__(
        self,
        decoder: Any,
        options: ReadOptions,
        workers: int,
        skip_errors: bool,
        insist: bool,
        notify: Callable[[str], None],
    ) -> None:
        self._decoder, self._options, self._skip_errors = decoder, options, skip_errors
        self._notify = notify
        self._automatic = not insist
        self._workers = workers if insist else min(workers, _MAX_DEFAULT_WORKERS)
        self._batch_size = _FIRST_BATCH
        self._seconds = 0.0

    def chunks(self, source: Any) -> Iterator[RecordChunk]:
        batches = read_batches(source, self._options, lambda: self._batch_size)
        if self._workers > 1 and os.name == "posix":
            for batch in batches:
                if self._pool_pays(batch.progress):
                    batches = yield from self._share(chain([batch], batches))
                    break
                yield self._decode_here(batch)
        yield from map(self._decode_here, batches)

    def _decode_here(self, batch: Batch) -> RecordChunk:
        start = time.perf_counter()
        chunk = decode_batch(self._decoder, batch, self._skip_errors)
        return self._account(batch, Decoded(chunk, time.perf_counter() - start))

    def _account(self, batch: Batch, decoded: Decoded) -> RecordChunk:
        """Size the next batches: each should be soon done, and those in flight fit in a chunk."""
        self._seconds += decoded.seconds
        room = self._options.chunk_bytes / (2 * self._workers)
        growth = min(_BATCH_SECONDS / (decoded.seconds + 1e-6), room / (size_of(decoded.chunk) + 1))
        self._batch_size = max(1, min(int(batch.count * growth), 4 * self._batch_size))
        return decoded.chunk

    def _pool_pays(self, progress: float | None) -> bool:
        if not self._automatic:
            return self._seconds > 0  # a source of one batch needs no pool
        left = self._seconds * ((1 - progress) / progress if progress and progress < 1 else 1)
        return self._seconds > _BATCH_SECONDS and left > _POOL_SECONDS

    def _share(self, batches: Iterator[Batch]) -> Generator[RecordChunk, None, Iterator[Batch]]:
        """Decode on the pool, and return the batches that are left for this process."""
        pool = self._start_pool()
        if isinstance(pool, Refusal):
            self._stay_here(pool)
            return batches
        pending: deque[tuple[Batch, Future[Decoded | Refusal]]] = deque()
        try:
            while True:
                for batch in islice(batches, 2 * self._workers - len(pending)):
                    pending.append((batch, pool.submit(batch)))
                if not pending:
                    return batches
                reply = pending[0][1].result()
                if isinstance(reply, Refusal):
                    self._stay_here(reply)
                    return chain([batch for batch, _ in pending], batches)
                yield self._account(pending.popleft()[0], reply)
        finally:
            pool.close()

    def _start_pool(self) -> Pool | Refusal:
        if self._automatic and not allows_processes(self._decoder):
            return Refusal(STATE_ADVICE)
        try:
            state = pickled(self._decoder)
        except Exception as error:
            return Refusal(f"it cannot be pickled ({error})")
        try:
            return Pool(state, self._workers, self._skip_errors)
        except OSError as error:
            return Refusal(f"no other process would start ({error})")

    def _stay_here(self, refusal: Refusal) -> None:
        self._notify(f"{type(self._decoder).__name__} runs in one process: {refusal.reason}.")


def size_of(chunk: RecordChunk) -> int:
    tables = chunk.nodes.get_total_buffer_size() + chunk.edges.get_total_buffer_size()
    return int(tables) + 256 * len(chunk.rejects)


def joined(chunks: Iterator[RecordChunk], size: int) -> Iterator[RecordChunk]:
    """The same records, in chunks of about `size` bytes of one file each."""
    held: list[RecordChunk] = []
    held_size = 0
    for chunk in chunks:
        if held and (held_size >= size or chunk.origin != held[0].origin):
            yield _join(held)
            held, held_size = [], 0
        held.append(chunk)
        held_size += size_of(chunk) + _OBJECT_BYTES
    if held:
        yield _join(held)


def _join(chunks: list[RecordChunk]) -> RecordChunk:
    return replace(
        chunks[-1],
        nodes=_concatenate([chunk.nodes for chunk in chunks]),
        edges=_concatenate([chunk.edges for chunk in chunks]),
        rejects=[reject for chunk in chunks for reject in chunk.rejects],
    )


def _concatenate(tables: list[pa.Table]) -> pa.Table:
    fields = {_identity(field): field for table in tables for field in table.schema}
    ordered = [fields[key] for key in sorted(fields, key=lambda key: key[0])]
    parts: dict[_Identity, list[pa.Array]] = {key: [] for key in fields}
    for table in tables:
        own = dict(zip(map(_identity, table.schema), table.columns, strict=True))
        for key, arrays in parts.items():
            arrays += own[key].chunks if key in own else [pa.nulls(len(table), fields[key].type)]
    columns = [pa.chunked_array(parts[_identity(f)], f.type).combine_chunks() for f in ordered]
    return pa.Table.from_arrays(columns, schema=pa.schema(ordered))


def _identity(field: pa.Field) -> _Identity:
    """A name is not enough: a slot's columns share theirs, and a feature may be called `src`."""
    slot = slot_of(field)
    return -1 if slot is None else slot, field.name, field.type

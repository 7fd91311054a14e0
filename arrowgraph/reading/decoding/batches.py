"""A batch of a source's records, and what a decoder makes of it. Batches travel to workers."""

from __future__ import annotations

import io
import json
import traceback
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, repeat
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgraph.exceptions import DecoderError, InputError
from arrowgraph.reading.decoding.builder import RecordBuilder
from arrowgraph.reading.records import RecordChunk

_ROWS_AT_ONCE = 256  # few enough objects alive that the garbage collector stays idle


@dataclass(frozen=True)
class Batch:
    """`count` records, numbered from `first`. The other attributes are as in `Chunk`."""

    records: Iterable[Any]
    origin: str
    unit: str
    first: int
    count: int
    progress: float | None = None

    @property
    def place(self) -> str:
        return f"{self.origin}, {self.unit}s {self.first} to {self.first + self.count - 1}"


class TableRows:
    """A table's rows as dicts. It holds a compact copy, because a slice pickles whole."""

    def __init__(self, table: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        self._stream = sink.getvalue()

    def __iter__(self) -> Iterator[dict[str, Any]]:
        table = pa.ipc.open_stream(self._stream).read_all()
        for rows in table.to_batches(_ROWS_AT_ONCE):
            yield from _dicts(rows.schema.names, rows.columns)


def _dicts(names: Sequence[str], columns: Sequence[pa.Array]) -> Iterator[dict[str, Any]]:
    rows = zip(*map(_python_values, columns), strict=True)
    return map(dict, map(zip, repeat(names), rows))


def _python_values(array: pa.Array) -> list[Any]:
    """As `to_pylist`, which is several times slower on lists and structs."""
    if not array.null_count and pa.types.is_list(array.type):
        flat, offsets = array.flatten(), np.from_dlpack(array.offsets)
        if _are_numbers(flat) and not np.ptp(np.diff(offsets)):
            return list(np.from_dlpack(flat).reshape(len(array), -1).tolist())
        items = _python_values(flat)
        return [items[start:end] for start, end in pairwise((offsets - offsets[0]).tolist())]
    if not array.null_count and pa.types.is_struct(array.type) and array.type.num_fields:
        return list(_dicts(array.type.names, array.flatten()))
    return list(array.to_pylist(maps_as_pydicts="strict" if "map<" in str(array.type) else None))


def _are_numbers(array: pa.Array) -> bool:
    is_number = pa.types.is_floating(array.type) or pa.types.is_integer(array.type)
    return bool(is_number and len(array) and not array.null_count)


@dataclass(frozen=True)
class AvroRecords:
    """Records as fastavro reads them, from bytes that our own decoder has checked."""

    schema_text: str
    data: bytes
    count: int

    def __iter__(self) -> Iterator[Any]:
        import fastavro

        schema, stream = fastavro.parse_schema(json.loads(self.schema_text)), io.BytesIO(self.data)
        for _ in range(self.count):
            yield fastavro.schemaless_reader(stream, schema)


def decode_batch(decoder: Any, batch: Batch, skip_errors: bool) -> RecordChunk:
    builder, rejects = RecordBuilder(decoder), []
    add, decode = builder.add, decoder.decode
    for row, record in _numbered(batch):
        try:
            records = decode(record)
            add(row, () if records is None else records)
        except (Exception, SystemExit) as error:
            if not skip_errors:
                place = f"{batch.origin}, {batch.unit} {row}"
                raise DecoderError(f"{place}: {_describe(decoder, error, True)}") from None
            rejects.append((row, _describe(decoder, error, False)))
    return RecordChunk(*builder.finish(), batch.origin, batch.unit, rejects, batch.progress)


def _numbered(batch: Batch) -> Iterator[tuple[int, Any]]:
    row = batch.first - 1
    try:
        for row, record in enumerate(batch.records, batch.first):
            yield row, record
    except Exception as error:  # such as a date beyond Python's year 9999
        raise InputError(
            f"{batch.origin}, {batch.unit} {row + 1}: it has no Python form ({error!r})."
        ) from None


def _describe(decoder: Any, error: BaseException, with_traceback: bool) -> str:
    """Our own errors speak for themselves; a user's need the traceback, less our frames."""
    if isinstance(error, DecoderError):
        return str(error)
    summary = f"{type(decoder).__name__} raised {type(error).__name__}: {error}"
    if not with_traceback:
        return summary
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    if frames is None and isinstance(error, TypeError) and "not iterable" in str(error):
        return f"{type(decoder).__name__}.decode must yield its records, but {error}."
    return (
        f"{summary}\n\n{''.join(traceback.format_exception(type(error), error, frames)).rstrip()}"
    )

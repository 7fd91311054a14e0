"""Parquet and Arrow IPC files.

Spark's and Impala's INT96 timestamps need care: pyarrow would wrap far dates round in silence.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from arrowgraph.exceptions import ArrowGraphError, InputError
from arrowgraph.reading.source import (
    Chunk,
    ColumnRequest,
    ReadOptions,
    Source,
    Spellings,
    given_names,
    merged_schema,
    unique_names,
)

_PROBE_ROWS = 256

_NANOSECOND_RANGE_IN_MICROSECONDS = 2**63 // 1000
_DAY = 86_400


class _ColumnarSource(Source):
    """Files that carry their own schema."""

    format_name: str

    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        self.files, self._options = files, options
        self.name = str(files[0])
        spellings = Spellings()
        self._schemas = []
        for path in files:
            with self._reporting_damage(path):
                stored = self._stored_schema(path)
            self._schemas.append(tidy_schema(stored, options, str(path), spellings))
        self.schema = merged_schema(self._schemas)

    def chunks(self, request: ColumnRequest) -> Iterator[Chunk]:
        for done, (path, schema) in enumerate(zip(self.files, self._schemas, strict=True)):
            places = requested_places(schema, request)
            schema = pa.schema([schema.field(place) for place in places])
            with self._reporting_damage(path):
                total, batches = self._read(path, places)
                for table, rows in in_chunks(batches, schema, self._options.chunk_bytes):
                    share = int(rows[-1]) / total if total else 0
                    yield Chunk(table, str(path), rows, progress=(done + share) / len(self.files))

    def split(self, request: ColumnRequest) -> list[Self]:
        parts = [copy(self) for _ in self.files]
        for part, path, schema in zip(parts, self.files, self._schemas, strict=True):
            part.files, part.name, part._schemas = [path], str(path), [schema]
        return parts

    def _stored_schema(self, path: Path) -> pa.Schema:
        raise NotImplementedError

    def _read(self, path: Path, places: list[int]) -> tuple[int | None, Iterator[pa.RecordBatch]]:
        """The number of rows, if known, and the columns at `places`."""
        raise NotImplementedError

    @contextmanager
    def _reporting_damage(self, path: Path) -> Iterator[None]:
        try:
            yield
        except ArrowGraphError:
            raise
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise InputError(f"Cannot read {path} as {self.format_name}: {error}") from error


class ParquetSource(_ColumnarSource):
    format_name = "Parquet"

    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        self._int96_unit = "ns"
        for path in files:
            with self._reporting_damage(path), _open_parquet(path, "us") as file:
                if has_far_dates(file):
                    self._int96_unit = "us"
                    break
        super().__init__(files, options)

    def _stored_schema(self, path: Path) -> pa.Schema:
        with _open_parquet(path, self._int96_unit) as file:
            return file.schema_arrow

    def _read(self, path: Path, places: list[int]) -> tuple[int, Iterator[pa.RecordBatch]]:
        return pq.read_metadata(path).num_rows, self._batches(path, places)

    def _batches(self, path: Path, places: list[int]) -> Iterator[pa.RecordBatch]:
        with _open_parquet(path, self._int96_unit) as file:
            stored = file.schema_arrow.names
            # pyarrow selects by name, and takes a dot for a path.
            by_name = len(set(stored)) == len(stored) and not any("." in name for name in stored)
            columns = [stored[place] for place in places] if by_name else None
            for group in range(file.num_row_groups):
                size = self._batch_rows(file, group, columns)
                batches = file.iter_batches(size, [group], columns)
                if self._int96_unit == "us":
                    batches = _with_far_dates(batches, path, size, group)
                for batch in batches:
                    yield batch if by_name else batch.select(places)

    def _batch_rows(self, file: pq.ParquetFile, group: int, columns: list[str] | None) -> int:
        # Encoded sizes understate repeated values, so the first rows are measured too.
        stored = file.metadata.row_group(group)
        row_bytes = stored.total_byte_size / max(stored.num_rows, 1)
        if stored.num_rows > _PROBE_ROWS:
            first = next(file.iter_batches(_PROBE_ROWS, [group], columns))
            row_bytes = max(row_bytes, first.nbytes / _PROBE_ROWS)
        return max(1, int(self._options.chunk_bytes / max(row_bytes, 8) / 4))


class IpcSource(_ColumnarSource):
    """Arrow's file format (Feather) and its stream format."""

    format_name = "Arrow IPC"

    def _stored_schema(self, path: Path) -> pa.Schema:
        with pa.memory_map(str(path)) as file:
            return _open_ipc(file).schema

    def _read(self, path: Path, places: list[int]) -> tuple[None, Iterator[pa.RecordBatch]]:
        return None, self._batches(path, places)

    def _batches(self, path: Path, places: list[int]) -> Iterator[pa.RecordBatch]:
        with pa.memory_map(str(path)) as file:
            reader = _open_ipc(file)
            if isinstance(reader, pa.ipc.RecordBatchFileReader):
                reader = map(reader.get_batch, range(reader.num_record_batches))
            for batch in reader:
                batch = batch.select(places)
                batch.validate(full=True)  # the buffers come straight from the file
                yield batch


def tidy_schema(
    stored: pa.Schema, options: ReadOptions, origin: str, spellings: Spellings
) -> pa.Schema:
    """Unique names, and types that Arrow's kernels all take."""
    if options.names is None:
        names = spellings.align(unique_names(stored.names, origin))
    else:
        names = given_names(options.names, len(stored), origin)
    return pa.schema(zip(names, map(_without_views, stored.types), strict=True))


def requested_places(schema: pa.Schema, request: ColumnRequest) -> list[int]:
    """The positions of the columns to read; at least one, so that rows are still counted."""
    names = schema.names
    only = set(names if request.only is None else request.only)
    places = [at for at, name in enumerate(names) if name in only]
    return places or list(range(len(names)))[:1]


def in_chunks(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, chunk_bytes: int
) -> Iterator[tuple[pa.Table, np.ndarray]]:
    """Batches of any size as tables of about `chunk_bytes`, with their 1-based row numbers."""
    first = 1
    for group in _grouped(batches, chunk_bytes):
        table = pa.Table.from_batches(group).rename_columns(schema.names).cast(schema)
        yield table, np.arange(first, first + len(table))
        first += len(table)


def _grouped(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[list[pa.RecordBatch]]:
    group, held = [], 0.0
    for batch in filter(len, batches):
        row_bytes = max(batch.nbytes / len(batch), 8)
        step = max(1, int(size / row_bytes))
        for start in range(0, len(batch), step):
            group.append(batch.slice(start, step))
            held += len(group[-1]) * row_bytes + 512  # what a batch costs by itself
            if held >= 0.7 * size:
                yield group
                group, held = [], 0
    if group:
        yield group


def _without_views(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_string_view(kind):
        return pa.string()
    if pa.types.is_binary_view(kind):
        return pa.binary()
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type), kind.ordered)
    if pa.types.is_struct(kind):
        return pa.struct([child.with_type(_without_views(child.type)) for child in kind])
    if pa.types.is_large_list(kind):
        return pa.large_list(kind.value_field.with_type(_without_views(kind.value_type)))
    if pa.types.is_list(kind):
        return pa.list_(kind.value_field.with_type(_without_views(kind.value_type)))
    return kind


def _open_parquet(path: Path, int96_unit: str) -> pq.ParquetFile:
    # Without a buffer size, a whole column chunk is read at once.
    return pq.ParquetFile(
        path,
        buffer_size=1 << 16,
        pre_buffer=False,
        coerce_int96_timestamp_unit=int96_unit,
        page_checksum_verification=True,
    )


def _with_far_dates(
    batches: Iterator[pa.RecordBatch], path: Path, size: int, group: int
) -> Iterator[pa.RecordBatch]:
    with _open_parquet(path, "s") as file:
        names = [name for name in int96_paths(file) if name in file.schema_arrow.names]
        for batch, seconds in zip(batches, file.iter_batches(size, [group], names), strict=True):
            for name in set(names) & set(batch.schema.names):
                place = batch.schema.get_field_index(name)
                batch = batch.set_column(place, name, with_signs(batch[name], seconds[name]))
            yield batch


def _open_ipc(file: pa.NativeFile) -> pa.ipc.RecordBatchFileReader | pa.RecordBatchReader:
    is_stream = file.read(6) != b"ARROW1"
    file.seek(0)
    return pa.ipc.open_stream(file) if is_stream else pa.ipc.open_file(file)


def int96_paths(file: pq.ParquetFile) -> list[str]:
    return [column.path for column in file.schema if column.physical_type == "INT96"]


def has_far_dates(in_microseconds: pq.ParquetFile) -> bool:
    """Whether a timestamp lies outside the years 1677 to 2262, which nanoseconds can hold."""
    paths = int96_paths(in_microseconds)
    batches = in_microseconds.iter_batches(columns=paths) if paths else ()
    return any(_is_far(column) for batch in batches for column in batch)


def with_signs(microseconds: pa.TimestampArray, seconds: pa.TimestampArray) -> pa.TimestampArray:
    """The true values of a column that pyarrow has read in both units.

    At the ends of its range Spark writes a negative day and time of day, and pyarrow takes both as
    unsigned. Seconds show where, as they do not overflow; the sum is right modulo 2**64.
    """
    micros, secs = (a.cast(pa.int64()).fill_null(0).to_numpy() for a in (microseconds, seconds))
    is_midnight = (secs % _DAY == 0) & (micros == secs * 10**6)
    excess = np.uint64(2**32 * _DAY * 10**6 % 2**64) + ~is_midnight * np.uint64(2**64 // 1000)
    true = np.where(secs > 2**30 * _DAY, micros - excess.view(np.int64), micros)
    missing = microseconds.is_null().to_numpy(zero_copy_only=False)
    return pa.array(true, microseconds.type, mask=missing)


def _is_far(values: pa.Array) -> bool:
    if isinstance(values, pa.StructArray):
        return any(map(_is_far, values.flatten()))
    if pa.types.is_nested(values.type):
        return _is_far(values.values)
    if not pa.types.is_timestamp(values.type):
        return False
    ends = pc.min_max(values.cast(pa.int64())).as_py().values()
    return any(abs(end or 0) >= _NANOSECOND_RANGE_IN_MICROSECONDS for end in ends)

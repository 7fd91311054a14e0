"""Tables and streams in memory: Arrow, pandas, Polars and whatever exports an Arrow stream."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgraph.exceptions import ArgumentTypeError, InputError, UsageError
from arrowgraph.reading.columnar import in_chunks, requested_places, tidy_schema
from arrowgraph.reading.source import Chunk, ColumnRequest, ReadOptions, Source, Spellings


class MemorySource(Source):
    """Chunks share the caller's memory where the types allow it.

    A stream can be read again for as long as nothing past its first chunk was taken.
    """

    def __init__(self, data: Any, options: ReadOptions, name: str = "") -> None:
        self.name = name or f"the {type(data).__name__}"
        if is_instance(data, "torch", "Tensor"):
            data = data.detach().cpu().numpy()
        self.named = options.names is not None or not _is_numbered(data)
        self._chunk_bytes = options.chunk_bytes
        self._rows: int | None = None
        self._open: Callable[[], Any] | None = None
        try:
            table = as_table(data)
            if table is not None:
                self._rows, self._open = len(table), table.to_reader
            else:
                self._open = _opener(data)
            reader = self._open() if self._open else _as_stream(data)
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            reasons = "; ".join(map(str, error.args))
            raise InputError(f"Cannot turn {self.name} into Arrow columns: {reasons}") from error
        stored = reader.schema
        if not self.named:
            stored = pa.schema([column.with_name("") for column in stored])
        self.schema = tidy_schema(stored, options, self.name, Spellings())
        self._rest: Iterator[tuple[pa.Table, np.ndarray]] | None = self._cut(reader)
        self._first: list[tuple[pa.Table, np.ndarray]] = []

    def chunks(self, request: ColumnRequest) -> Iterator[Chunk]:
        places = requested_places(self.schema, request)
        for table, rows in self._cut(self._open()) if self._open else self._once():
            progress = int(rows[-1]) / self._rows if self._rows else None
            yield Chunk(table.select(places), self.name, rows, progress=progress)

    def _cut(self, reader: pa.RecordBatchReader) -> Iterator[tuple[pa.Table, np.ndarray]]:
        return in_chunks(reader, self.schema, self._chunk_bytes)

    def _once(self) -> Iterator[tuple[pa.Table, np.ndarray]]:
        rest = self._rest
        if rest is None:
            raise UsageError(
                f"Cannot read {self.name} a second time. Pass a table or a file, or give "
                "time_format= so that one pass is enough."
            )
        if not self._first and (first := next(rest, None)):
            self._first.append(first)
        yield from self._first
        for chunk in rest:
            self._rest, self._first = None, []
            yield chunk


def is_instance(data: Any, module: str, *classes: str) -> bool:
    """`isinstance` that imports nothing: an object's library is loaded already."""
    library = sys.modules.get(module)
    return bool(library) and isinstance(data, tuple(getattr(library, name) for name in classes))


def _is_numbered(data: Any) -> bool:
    if is_instance(data, "pandas", "DataFrame"):
        return list(data.columns) == list(range(data.shape[1]))
    return isinstance(data, np.ndarray) and data.dtype.names is None


def as_table(data: Any) -> pa.Table | None:
    if isinstance(data, pa.Table | pa.RecordBatch | Mapping):
        return pa.table(dict(data) if isinstance(data, Mapping) else data)
    if is_instance(data, "pandas", "DataFrame"):
        return _from_pandas(data)
    if is_instance(data, "polars", "DataFrame"):
        return data.to_arrow()
    if isinstance(data, np.ndarray) and data.dtype.names:
        return pa.table({name: data[name] for name in data.dtype.names})
    if isinstance(data, np.ndarray) and data.ndim == 2:
        return pa.table(list(data.T), [""] * data.shape[1])
    if isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data):
        return pa.Table.from_struct_array(pa.array(data))
    return None


def _from_pandas(frame: Any) -> pa.Table:
    """The columns, then the index levels that have a name of their own."""
    columns = [(str(name), values) for name, values in frame.items()]
    for level, name in enumerate(frame.index.names):
        if name is not None and name not in frame.columns:
            columns.append((str(name), frame.index.get_level_values(level)))
    return pa.table([_from_series(*column) for column in columns], [name for name, _ in columns])


def _from_series(name: str, values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise InputError(
            f"Column {name!r} of the DataFrame has no single Arrow type ({error}). Give it one, "
            "for example with .astype(str)."
        ) from error


def _opener(data: Any) -> Callable[[], pa.RecordBatchReader] | None:
    """How to start a lazy table from its first row, if it allows that more than once."""
    if is_instance(data, "pyarrow.dataset", "Dataset"):
        return lambda: data.scanner(batch_readahead=2, fragment_readahead=1).to_reader()
    if is_instance(data, "polars", "LazyFrame"):
        return lambda: _as_stream(chain([data.clear().collect()], data.collect_batches()))
    return None


def _as_stream(data: Any) -> pa.RecordBatchReader:
    if isinstance(data, pa.RecordBatchReader):
        return data
    if hasattr(data, "__arrow_c_stream__"):
        return pa.RecordBatchReader.from_stream(data)
    parts = iter(data) if isinstance(data, Iterator | list | tuple) else iter([data])
    tables = map(_part_as_table, parts)
    first = next(tables, None)
    if first is None:
        raise InputError("The source is an iterator that yields nothing.")
    batches = (
        batch for table in chain([first], tables) for batch in _like(table, first).to_batches()
    )
    return pa.RecordBatchReader.from_batches(first.schema, batches)


def _part_as_table(part: Any) -> pa.Table:
    table = None if isinstance(part, Mapping | list | tuple) else as_table(part)
    if table is None:
        raise ArgumentTypeError(
            f"Cannot read a table from {type(part).__name__}. A source is a path, a glob, a "
            "folder, a DataFrame, or an Arrow table or stream; other records need decoder=."
        )
    return table


def _like(table: pa.Table, first: pa.Table) -> pa.Table:
    if table.schema != first.schema:
        raise InputError(
            "The parts of a source in memory must have the same columns and types, but "
            f"({table.schema}) follows ({first.schema}).".replace("\n", ", ")
        )
    return table

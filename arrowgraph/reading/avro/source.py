"""Avro files as one table, decoded on several threads."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from arrowgraph._machine import cores
from arrowgraph.exceptions import InputError
from arrowgraph.reading.avro.blocks import BlockDecoder
from arrowgraph.reading.avro.container import AvroFile, Block
from arrowgraph.reading.avro.evolution import align, known_columns
from arrowgraph.reading.avro.schema import NO_DEFAULT, Node, arrow_type, columns_of, parse_schema
from arrowgraph.reading.source import Chunk, ColumnRequest, Earlier, ReadOptions, Source, Traits

_MAX_THREADS = 8
_MAX_TASK_BYTES = 8 << 20  # small enough to stay in the processor's cache


class AvroSource(Source):
    """A `Source` over Avro container files. Making one reads only their headers.

    Every chunk has every column, in the type that its own file gives it. A damaged file raises
    `InputError`; no row is ever a reject, as the rows after a damaged one cannot be found.
    """

    def __init__(self, files: Sequence[Path], options: ReadOptions) -> None:
        self.files: Sequence[Path] = list(files)
        self.name = str(files[0]) + (f" and {len(files) - 1} more" if len(files) > 1 else "")
        self._files = [AvroFile.open(path) for path in files]
        examples = {file.schema_text: file for file in self._files}
        roots = {text: file.parse_schema() for text, file in examples.items()}
        self._notices = _evolve(roots, options.earlier, self.name)
        self.traits, self.takes = Traits(avro_schemas=list(roots)), frozenset()
        for text, root in roots.items():
            if not columns_of(root):
                raise InputError(f"{examples[text].path}: the Avro schema has no fields.")
        self._decoders = {text: BlockDecoder(root) for text, root in roots.items()}
        types: dict[str, pa.DataType] = {}
        for root in roots.values():
            for node in columns_of(root):
                types[node.name] = _wider(types.get(node.name, pa.null()), arrow_type(node))
        self.schema = pa.schema(types)
        self._threads = min(cores(), _MAX_THREADS)
        self._task_bytes = min(options.chunk_bytes * 2 // max(self._threads, 2), _MAX_TASK_BYTES)
        self._inflation = 4.0  # decompressed bytes for each stored byte, as last seen

    def chunks(self, request: ColumnRequest) -> Iterator[Chunk]:
        for notice in self._notices:
            request.notify(notice)
        # A task usually gives one chunk, which a thread fetches. If its blocks inflate more than
        # was expected, the rest waits until it is asked for, and so memory stays bounded.
        pending: deque[tuple[Future[list[Chunk]], Iterator[Chunk]]] = deque()
        tasks = self._tasks(request)
        with ThreadPoolExecutor(self._threads, thread_name_prefix="arrowgraph-avro") as pool:
            while True:
                for task in islice(tasks, self._threads + 1 - len(pending)):
                    pending.append((pool.submit(list, islice(task, 1)), task))
                if not pending:
                    return
                first, rest = pending.popleft()
                yield from first.result()
                yield from rest

    def split(self, request: ColumnRequest) -> Sequence[AvroSource]:
        return [self._part(file) for file in self._files]

    def _part(self, file: AvroFile) -> AvroSource:
        part = copy.copy(self)
        part.files, part.name, part._files = [file.path], str(file.path), [file]
        part._decoders = {file.schema_text: self._decoders[file.schema_text]}
        return part

    def _tasks(self, request: ColumnRequest) -> Iterator[Iterator[Chunk]]:
        sizes = [file.path.stat().st_size for file in self._files]
        done, total = 0, sum(sizes)
        for file, file_size in zip(self._files, sizes, strict=True):
            row_bytes = self._decoders[file.schema_text].row_bytes
            blocks: list[Block] = []
            size = 0.0
            for block in file.blocks():
                blocks.append(block)
                size += len(block.data) * self._inflation + block.count * row_bytes + 256
                if size >= self._task_bytes:
                    progress = (done + min(block.offset + len(block.data), file_size)) / total
                    yield self._decode(file, blocks, request, progress)
                    blocks, size = [], 0.0
            done += file_size
            if blocks:
                yield self._decode(file, blocks, request, done / total)

    def _decode(
        self, file: AvroFile, stored: Sequence[Block], request: ColumnRequest, progress: float
    ) -> Iterator[Chunk]:
        decoder = self._decoders[file.schema_text]
        names = [name for name in self.schema.names if request.only is None or name in request.only]
        blocks: list[Block] = []
        size = stored_size = 0
        for block in stored:
            blocks.append(file.decompressed(block))
            size += len(blocks[-1].data)
            stored_size += len(block.data)
            if size < 2 * self._task_bytes and block is not stored[-1]:
                continue
            self._inflation = size / max(stored_size, 1)
            first = blocks[0].first
            for table in decoder.tables(file, blocks, set(names)):
                rows = np.arange(first, first + len(table), dtype=np.int64)
                first += len(table)
                if len(table):
                    present = set(table.column_names)
                    ordered = table.select([name for name in names if name in present])
                    yield Chunk(ordered, str(file.path), rows, "record", progress=progress)
            blocks, size, stored_size = [], 0, 0


def _evolve(roots: dict[str, Node], earlier: Earlier, name: str) -> list[str]:
    """Align the files' schemas with each other and with those read earlier; give any notices."""
    settled: list[Node] = []
    for texts in earlier.avro_schemas:
        trees = list(map(parse_schema, texts))
        align(trees, settled)
        settled += trees
    written = {field: field.name for root in roots.values() for field in columns_of(root)}
    align(list(roots.values()), [*settled, known_columns(earlier.columns)])
    if not earlier.columns:
        return []
    known = {*earlier.columns, *(field.name for root in settled for field in root.children)}
    notices = []
    for field, as_written in written.items():
        if field.name != as_written and field.name in known:
            notices.append(
                f"{name}: by an alias, the field {as_written!r} continues {field.name!r}, and the "
                "column keeps that name."
            )
        elif field.name not in known and field.default not in (None, NO_DEFAULT):
            notices.append(
                f"{name}: the field {field.name!r} is new. Earlier rows are not written again, so "
                f"they have null there, and not its default, {field.default!r}. For that, convert "
                "all the files together."
            )
    return notices


def _wider(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    """A type for both, or the first if they have nothing in common."""
    if first == second:
        return first
    try:
        schemas = [pa.schema({"column": each}) for each in (first, second)]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        return first

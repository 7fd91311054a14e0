"""Cuts a source into batches of records for a decoder."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from arrowgraph.decoders.values import brief
from arrowgraph.exceptions import ArgumentTypeError
from arrowgraph.reading.avro.blocks import BlockDecoder
from arrowgraph.reading.avro.container import MAGIC, AvroFile, Block
from arrowgraph.reading.avro.schema import Node
from arrowgraph.reading.avro.source import AvroSource
from arrowgraph.reading.decoding.batches import AvroRecords, Batch, TableRows
from arrowgraph.reading.files import expand, is_compressed, open_bytes
from arrowgraph.reading.lines import read_lines
from arrowgraph.reading.opening import open_source
from arrowgraph.reading.source import ColumnRequest, ReadOptions, Source

_MAX_BATCH_BYTES = 1 << 20
_COLUMNAR = (b"PAR1\x15", b"ARROW1\0\0", b"\xff\xff\xff\xff")
_TABLE_MAKERS = ("pyarrow._dataset", "polars.lazyframe")

BatchSize = Callable[[], int]  # how many records the next batch should have


def read_batches(source: Any, options: ReadOptions, size: BatchSize) -> Iterator[Batch]:
    """`source` is a path, glob or folder, a list of `Path`s, a table, or an iterable of records."""
    first = source[0] if isinstance(source, list | tuple) and source else source
    if isinstance(source, str) or isinstance(first, os.PathLike):
        return _files(expand(source), options, size)
    if hasattr(source, "__arrow_c_stream__") or type(source).__module__.startswith(_TABLE_MAKERS):
        return _table(open_source(source, options), size)
    if not isinstance(source, Iterable) or isinstance(source, Mapping | bytes):
        raise ArgumentTypeError(
            f"A decoder reads files, a table or an iterable of records, not {brief(source)}."
        )
    return _iterable(source, size)


def _files(paths: Sequence[Path], options: ReadOptions, size: BatchSize) -> Iterator[Batch]:
    sizes = [path.stat().st_size for path in paths]
    done, total = 0, sum(sizes)
    for path, file_size in zip(paths, sizes, strict=True):
        for batch in _file(path, options, size):
            if batch.progress is not None and total:
                batch = replace(batch, progress=(done + batch.progress * file_size) / total)
            yield batch
        done += file_size


def _file(path: Path, options: ReadOptions, size: BatchSize) -> Iterator[Batch]:
    if not path.is_file():  # a pipe cannot be looked into first
        return _lines(path, options, size, known_size=0)
    with open_bytes(path) as stream:
        head = stream.read(8)
    if head.startswith(_COLUMNAR):
        return _table(open_source(path, options), size)
    if not head.startswith(MAGIC) and not (head and path.suffix.lower() == ".avro"):
        return _lines(path, options, size, 0 if is_compressed(path) else path.stat().st_size)
    file = AvroFile.open(path)
    root = file.parse_schema()
    if root.kind == "record" and "logicalType" not in file.schema_text and _is_plain(root):
        return _table(AvroSource([path], replace(options, chunk_bytes=2 << 20)), size)
    return _avro_blocks(file, root, size)


def _is_plain(root: Node) -> bool:
    """Whether Arrow gives back the same Python values as an Avro library. That way is faster."""
    return not any(
        node.kind in ("map", "recursive")
        or (node.kind == "union" and len(node.branches) > 1)
        or (node.kind == "record" and not node.children)
        for node in root.walk()
    )


def _avro_blocks(file: AvroFile, root: Node, size: BatchSize) -> Iterator[Batch]:
    decoder, file_size = BlockDecoder(root), file.path.stat().st_size
    blocks = map(file.decompressed, file.blocks())
    while group := _take_blocks(blocks, size()):
        decoder.check(file, group)
        count = sum(block.count for block in group)
        records = AvroRecords(file.schema_text, b"".join(block.data for block in group), count)
        progress = min(group[-1].offset / file_size, 1)
        yield Batch(records, str(file.path), "record", group[0].first, count, progress)


def _take_blocks(blocks: Iterator[Block], count: int) -> list[Block]:
    taken, room = [], _MAX_BATCH_BYTES
    for block in blocks:
        taken.append(block)
        count -= block.count
        room -= len(block.data) + 256
        if count <= 0 or room <= 0:
            break
    return taken


def _table(source: Source, size: BatchSize) -> Iterator[Batch]:
    before = 0.0
    for chunk in source.chunks(ColumnRequest()):
        start, length = 0, len(chunk.table)
        while start < length:
            rows: pa.Table = chunk.table.slice(start, size())
            first, start = int(chunk.rows[start]), start + len(rows)
            progress = chunk.progress and before + (chunk.progress - before) * start / length
            yield Batch(TableRows(rows), chunk.origin, chunk.unit, first, len(rows), progress)
        before = chunk.progress or 0.0


def _lines(path: Path, options: ReadOptions, size: BatchSize, known_size: int) -> Iterator[Batch]:
    characters = 0
    for first, lines in read_lines(path, options.encoding, _MAX_BATCH_BYTES):
        start = 0
        while part := lines[start : start + size()]:
            characters += sum(map(len, part)) + len(part)
            progress = min(characters / known_size, 1) if known_size else None
            yield Batch(part, str(path), "line", first + start, len(part), progress)
            start += len(part)


def _iterable(source: Iterable[Any], size: BatchSize) -> Iterator[Batch]:
    total = len(source) if isinstance(source, Sized) else 0
    records, done = iter(source), 0
    while part := list(islice(records, size())):
        progress = min((done + len(part)) / total, 1) if total else None
        yield Batch(part, f"the {type(source).__name__}", "record", done + 1, len(part), progress)
        done += len(part)

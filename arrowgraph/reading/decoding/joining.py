"""Joins decoded batches. Those are small, so that errors show early; chunks should be large."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from arrowgraph.reading.records import RecordChunk, slot_of

_OBJECT_BYTES = 4096

_Identity = tuple[int, str, pa.DataType]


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

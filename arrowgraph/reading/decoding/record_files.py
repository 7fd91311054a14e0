"""Graph records from tables in the form of schemas/graph_record.avsc, with no loop over rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.binary.layout import NEVER, NODE
from arrowgraph.decoders.base import MAX_FEATURES
from arrowgraph.reading.base import Chunk, Source, Wanted
from arrowgraph.reading.decoding.arrays import spread
from arrowgraph.reading.decoding.vectors import VECTOR, lengths_of, vector_codes, vector_column
from arrowgraph.reading.records import EDGE_FIELDS, NODE_FIELDS, RecordChunk, slot_field
from arrowgraph.storage.meta import MAX_TYPES

_FEATURE = pa.struct([("string", pa.string()), ("bytes", pa.binary()), ("Vector", VECTOR)])

SCHEMA = pa.schema(
    {
        "src": pa.int64(),
        "dst": pa.int64(),
        "type": pa.int32(),
        "weight": pa.float64(),
        "created_at": pa.int64(),
        "removed_at": pa.int64(),
        "features": pa.list_(_FEATURE),
    }
)

_TEXT, _BYTES = -1, -2  # beside the codes of `vector_codes`, which start at 0


def is_graph_records(schema: pa.Schema) -> bool:
    return {field.name: field.type for field in schema} == {f.name: f.type for f in SCHEMA}


def graph_records(source: Source) -> Iterator[RecordChunk]:
    """The records of a source for which `is_graph_records` holds. Invalid ones are rejects."""
    for chunk in source.chunks(Wanted()):
        columns = {f.name: chunk.table[f.name].cast(f.type).combine_chunks() for f in SCHEMA}
        reasons = _check_records(columns)
        # A feature's faults show while its column is built, so a chunk with any is built twice.
        tables = _tables(columns, chunk, reasons)
        if len(reasons) > len(chunk.rows) - sum(map(len, tables)):
            tables = _tables(columns, chunk, reasons)
        rejects = [*chunk.rejects, *((int(chunk.rows[i]), why) for i, why in reasons.items())]
        yield RecordChunk(*tables, chunk.origin, chunk.unit, sorted(rejects), chunk.progress)


def _check_records(columns: dict[str, pa.Array]) -> dict[int, str]:
    """The reason, by position, for each record that cannot be used."""
    src, dst, kind = (columns[name].fill_null(-2).to_numpy() for name in ("src", "dst", "type"))
    faults = (
        (src < 0, "src must be 0 or more."),
        (dst < NODE, "dst must be 0 or more, or -1 for a node."),
        ((kind < 0) | (kind >= MAX_TYPES), f"type must be from 0 to {MAX_TYPES - 1}."),
        (lengths_of(columns["features"]) > MAX_FEATURES, f"Over {MAX_FEATURES} features."),
    )
    return {row: reason for bad, reason in faults for row in np.flatnonzero(bad).tolist()}


def _tables(
    columns: dict[str, pa.Array], chunk: Chunk, reasons: dict[int, str]
) -> tuple[pa.Table, pa.Table]:
    """The nodes and the edges, less the records in `reasons`, to which it adds."""
    good = np.ones(len(chunk.rows), np.bool_)
    good[list(reasons)] = False
    removed = columns["removed_at"]
    never = pc.equal(removed, NEVER)
    table = pa.table({**columns, "row": chunk.rows, "removed_at": pc.if_else(never, None, removed)})
    is_node = columns["dst"].fill_null(0).to_numpy() == NODE
    return (
        _table(table, good & is_node, NODE_FIELDS, reasons),
        _table(table, good & ~is_node, EDGE_FIELDS, reasons),
    )


def _table(
    records: pa.Table, chosen: np.ndarray, own: Sequence[pa.Field], reasons: dict[int, str]
) -> pa.Table:
    records, positions = records if chosen.all() else records.filter(chosen), np.flatnonzero(chosen)
    fields, arrays = list(own), [records[field.name] for field in own]
    lists = records["features"].combine_chunks()
    counts = lengths_of(lists)
    rows = np.repeat(np.arange(len(lists)), counts)
    slots = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    texts, blobs, vectors = lists.flatten().flatten()
    codes = np.select([_valid(texts), _valid(blobs)], [_TEXT, _BYTES], vector_codes(vectors))
    items = np.flatnonzero((codes < 0) | _valid(vectors))
    keys = slots[items] * 256 + codes[items] - _BYTES
    order = np.argsort(keys, kind="stable")
    for group in np.split(items[order], np.flatnonzero(np.diff(keys[order])) + 1):
        if not len(group):
            continue
        slot, code = int(slots[group[0]]), int(codes[group[0]])
        if code < 0:
            column = (texts if code == _TEXT else blobs).take(group)
        else:
            chosen_vectors = vectors if len(group) == len(vectors) else vectors.take(group)
            column, faults = vector_column(chosen_vectors, code)
            for bad, reason in faults:
                for position in positions[rows[group[bad]]].tolist():
                    reasons.setdefault(position, f"Feature {slot}: {reason}.")
        fields.append(slot_field(slot, column.type))
        arrays.append(spread(column, rows[group], len(records)))
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def _valid(array: pa.Array) -> np.ndarray:
    valid: np.ndarray = array.is_valid().to_numpy(zero_copy_only=False)
    return valid

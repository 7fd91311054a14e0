"""Graph records from tables in the form of schemas/graph_record.avsc, with no loop over rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.binary.layout import NEVER, NODE
from arrowgraph.decoders.base import MAX_FEATURES
from arrowgraph.reading.decoding.features import nest, spread
from arrowgraph.reading.records import EDGE_FIELDS, NODE_FIELDS, RecordChunk, slot_field
from arrowgraph.reading.source import Chunk, ColumnRequest, Source
from arrowgraph.storage.feature_types import sparse_type, versioned_type
from arrowgraph.storage.meta import MAX_TYPES

DTYPES = (
    *("float16", "float32", "float64"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool"),
)
_NUMBERS = {
    "floats": pa.list_(pa.float32()),
    "doubles": pa.list_(pa.float64()),
    "longs": pa.list_(pa.int64()),
}
VECTOR = pa.struct(
    {
        "dtype": pa.string(),
        **_NUMBERS,
        "coordinates": pa.list_(pa.list_(pa.int64())),
        "versions": pa.list_(pa.struct({"created_at": pa.int64(), **_NUMBERS})),
    }
)
_KINDS = ("dense", "sparse", "versioned")

# A mask of the vectors that have a fault, and its description.
Faults = list[tuple[np.ndarray, str]]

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


def vector_codes(vectors: pa.Array) -> np.ndarray:
    """A small number for each vector. Those of one kind and dtype have the same."""
    dtypes = pc.index_in(vectors.field("dtype"), pa.array(DTYPES)).fill_null(len(DTYPES))
    versioned = vectors.field("versions").is_valid().to_numpy(zero_copy_only=False)
    sparse = vectors.field("coordinates").is_valid().to_numpy(zero_copy_only=False)
    codes: np.ndarray = dtypes.to_numpy() * len(_KINDS) + np.where(versioned, 2, sparse)
    return codes


def vector_column(vectors: pa.Array, code: int) -> tuple[pa.Array, Faults]:
    """The column for vectors that share a code. It has no meaning where there is a fault."""
    position, kind = divmod(code, len(_KINDS))
    if position == len(DTYPES):
        return pa.nulls(len(vectors)), [(np.ones(len(vectors), np.bool_), "its dtype is unknown")]
    build = (_dense, _sparse, _versioned)[kind]
    return build(vectors, np.dtype(DTYPES[position]))


def lengths_of(lists: pa.Array) -> np.ndarray:
    lengths: np.ndarray = pc.list_value_length(lists).fill_null(0).to_numpy()
    return lengths


def _dense(holders: pa.Array, dtype: np.dtype) -> tuple[pa.Array, Faults]:
    name = "longs" if dtype.kind != "f" else "doubles" if dtype.itemsize == 8 else "floats"
    lengths = lengths_of(holders.field(name))
    given = holders.field(name).flatten().fill_null(0).to_numpy()
    with np.errstate(over="ignore"):
        numbers = given.astype(dtype, copy=False)
    misplaced = _count_numbers(holders) > lengths
    faults = [(misplaced, f"the values of a {dtype} vector belong in {name!r}")]
    if numbers.itemsize < given.itemsize:
        lost = np.isinf(numbers) > np.isinf(given) if dtype.kind == "f" else numbers != given
        faults.append((_any(lost, lengths), f"a value does not fit in {dtype}"))
    return nest(pa.array(numbers), lengths), faults


def _sparse(vectors: pa.Array, dtype: np.dtype) -> tuple[pa.Array, Faults]:
    values, faults = _dense(vectors, dtype)
    coordinates = vectors.field("coordinates")
    counts, widths = lengths_of(coordinates), lengths_of(coordinates.flatten())
    first_widths = widths[np.repeat(np.cumsum(counts) - counts, counts)]
    uneven = _any((widths != first_widths) | (widths == 0), counts)
    uneven |= counts != lengths_of(values)
    faults.append((uneven, "each value needs one list of coordinates, and all equally long"))
    fields = list(sparse_type(values.type.value_type))
    arrays = [coordinates.cast(fields[0].type), values]
    return pa.StructArray.from_arrays(arrays, fields=fields), faults


def _versioned(vectors: pa.Array, dtype: np.dtype) -> tuple[pa.Array, Faults]:
    counts, versions = lengths_of(vectors.field("versions")), vectors.field("versions").flatten()
    times = versions.field("created_at").fill_null(0).to_numpy()
    order = np.lexsort((times, np.repeat(np.arange(len(counts)), counts)))
    values, faults = _dense(versions.take(order), dtype)
    faults = [(_any(bad, counts), reason) for bad, reason in faults]
    mixed = _count_numbers(vectors) + lengths_of(vectors.field("coordinates")) > 0
    faults.append((mixed, "a vector with versions has no values or coordinates of its own"))
    fields = list(versioned_type(values.type.value_type).value_type)
    return nest(pa.StructArray.from_arrays([times[order], values], fields=fields), counts), faults


def _count_numbers(holders: pa.Array) -> np.ndarray:
    counts: np.ndarray = np.sum([lengths_of(holders.field(name)) for name in _NUMBERS], axis=0)
    return counts


def _any(flags: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """For each list of these lengths, whether any of its items is flagged."""
    found = np.zeros(len(lengths), np.bool_)
    found[np.searchsorted(np.cumsum(lengths), np.flatnonzero(flags), side="right")] = True
    return found


def is_graph_records(schema: pa.Schema) -> bool:
    return {field.name: field.type for field in schema} == {f.name: f.type for f in SCHEMA}


def graph_records(source: Source) -> Iterator[RecordChunk]:
    """The records of a source for which `is_graph_records` holds. Invalid ones are rejects."""
    for chunk in source.chunks(ColumnRequest()):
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

"""The `Vector` records of schemas/graph_record.avsc as typed feature columns."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.reading.decoding.arrays import nest
from arrowgraph.storage.feature_types import sparse_type, versioned_type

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

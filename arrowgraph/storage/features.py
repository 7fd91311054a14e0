"""Feature columns side by side, as one float32 matrix."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.exceptions import ArgumentError
from arrowgraph.storage.feature_types import is_list, is_number, is_number_list
from arrowgraph.storage.meta import Feature, TableMeta

MISSING_CATEGORY = -1


def features_named(table: TableMeta, columns: Sequence[str]) -> tuple[Feature, ...]:
    """`columns` as the features of every type, in this order. Each must fit in a tensor."""
    features = []
    for slot, name in enumerate(columns):
        if table.schema.get_field_index(name) < 0:
            raise ArgumentError(
                f"There is no column {name!r}. The columns are: {', '.join(table.schema.names)}."
            )
        arrow_type = table.schema.field(name).type
        if name in table.categories:
            features.append(Feature(name, slot, "category", 1))
        elif is_number(arrow_type):
            features.append(Feature(name, slot, "dense", 1))
        elif name in table.widths:
            features.append(Feature(name, slot, "dense", table.widths[name]))
        elif (by_type := [each for each in table.features if each.column == name]) and all(
            feature.kind == "dense" for feature in by_type
        ):
            features.append(Feature(name, slot, "dense", max(each.width for each in by_type)))
        else:
            holds = "lists of different lengths" if is_number_list(arrow_type) else arrow_type
            raise ArgumentError(
                f"Column {name!r} holds {holds}, which cannot go into a tensor. Choose columns of "
                "numbers, of equally long lists of numbers, or categorical ones."
            )
    return tuple(features)


def features_by_type(features: Sequence[Feature]) -> dict[int | None, list[Feature]]:
    """Each named type's features in slot order; under None, those of every other type."""
    named = sorted({number for feature in features for number in feature.types or ()})
    ordered = sorted(features, key=lambda feature: feature.slot)
    return {
        number: [each for each in ordered if each.types is None or number in each.types]
        for number in (None, *named)
    }


def feature_width(features: Sequence[Feature], of_type: int | None = None) -> int:
    """The numbers in a row of one type or, left out, of the widest type."""
    widths = {
        number: sum(feature.width for feature in own)
        for number, own in features_by_type(features).items()
    }
    return max(widths.values()) if of_type is None else widths.get(of_type, widths[None])


def feature_matrix(
    table: pa.Table | pa.RecordBatch,
    features: Sequence[Feature],
    categories: Mapping[str, Sequence[str]],
    missing: float = 0.0,
) -> np.ndarray:
    """A new float32 `[rows, feature_width(features)]` array, each row padded with zeros.

    A missing number is `missing` and a missing category -1. `table` needs its `type` column only
    if some feature is not for all types.
    """
    matrix = np.zeros((table.num_rows, feature_width(features)), np.float32)
    layouts: dict[tuple[Feature, ...], list[int | None]] = {}
    for number, own in features_by_type(features).items():
        layouts.setdefault(tuple(each for each in own if each.width), []).append(number)
    named = [number for numbers in layouts.values() for number in numbers if number is not None]
    for layout, numbers in layouts.items():
        rows: slice | np.ndarray = slice(None)
        if len(layouts) > 1:
            types = np.asarray(table.column("type"))
            chosen = np.isin(types, [number for number in numbers if number is not None])
            rows = np.flatnonzero(chosen | ~np.isin(types, named) if None in numbers else chosen)
        start = 0
        for feature in layout:
            column = single_array(table.column(feature.column))
            if isinstance(rows, np.ndarray):
                column = column.take(rows)
            if feature.kind == "category":
                column = category_codes(column, categories[feature.column])
            matrix[rows, start : start + feature.width] = _block(column, feature.width, missing)
            start += feature.width
    return matrix


def category_codes(column: pa.Array, categories: Sequence[str]) -> pa.Array:
    """Each value's position in `categories`, as int32; `MISSING_CATEGORY` for a null."""
    codes = pc.index_in(column.cast(pa.string()), value_set=pa.array(categories, pa.string()))
    return codes.fill_null(MISSING_CATEGORY)


def single_array(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The column as one array, copied only if it is in pieces."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def take(column: pa.Array | pa.ChunkedArray, rows: np.ndarray) -> pa.Array:
    """`column.take(rows)`, and several times faster for vectors.

    Arrow copies a list value by value, but a cell of a fixed size at once.
    """
    column = single_array(column)
    kind = column.type
    if isinstance(kind, pa.ListType) and len(column) and not column.null_count and len(column[0]):
        with suppress(pa.ArrowInvalid):  # the cells differ in length
            return column.cast(pa.list_(kind.value_field, len(column[0]))).take(rows).cast(kind)
    return column.take(rows)


def take_rows(table: pa.Table, rows: np.ndarray) -> pa.Table:
    return pa.Table.from_arrays([take(each, rows) for each in table.columns], schema=table.schema)


def _block(column: pa.Array, width: int, missing: float) -> np.ndarray:
    if not is_list(column.type):
        return _floats(column, missing)[:, None]
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    values = _floats(column.flatten(), missing)
    if (lengths == width).all():
        return values.reshape(len(column), width)
    block = np.zeros((len(column), width), np.float32)
    block[lengths == 0] = missing
    block[np.arange(width) < lengths[:, None]] = values
    return block


def _floats(numbers: pa.Array, missing: float) -> np.ndarray:
    if not numbers.null_count and pa.types.is_floating(numbers.type):  # spares a cast's set-up
        with np.errstate(over="ignore"):
            return np.asarray(numbers.to_numpy(), np.float32)
    floats = numbers.cast(pa.float32(), safe=False)
    return (floats.fill_null(missing) if floats.null_count else floats).to_numpy()

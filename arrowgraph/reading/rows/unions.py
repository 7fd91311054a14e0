"""An Avro union of numbers and text, which arrives as a struct of branches, as one column."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.reading.rows.rejects import is_null
from arrowgraph.storage.feature_types import is_number

_BRANCHES = {"int", "long", "float", "double", "string"}


def union_as_text(column: pa.Array) -> pa.Array:
    """For keys and times, which lose nothing as text. Any other column is left as it is."""
    branches = _branches(column)
    return pc.coalesce(*(each.cast(pa.string()) for each in branches)) if branches else column


def union_as_numbers(column: pa.Array) -> pa.Array:
    """For weights and features. A column with text, or with integers that would round, is left."""
    branches = _branches(column)
    if not (branches and all(is_number(each.type) for each in branches)):
        return column
    try:
        return pc.coalesce(*(each.cast(pa.float64()) for each in branches))
    except pa.ArrowInvalid:
        return column


def _branches(column: pa.Array) -> list[pa.Array]:
    kind = column.type
    if not (pa.types.is_struct(kind) and len(kind) > 1 and set(kind.names) <= _BRANCHES):
        return []
    branches = column.flatten()
    if any(pa.types.is_nested(each.type) for each in branches):
        return []
    filled = np.sum([~is_null(each) for each in branches], axis=0)
    return [] if (filled > 1).any() else list(branches)

"""The columns that the user names as features, labels or categories."""

from contextlib import suppress

import pyarrow as pa

from arrowgraph.exceptions import InputError
from arrowgraph.reading.rows.keys import uuid_text
from arrowgraph.reading.rows.unions import union_as_numbers, union_as_text
from arrowgraph.storage.feature_types import is_list, is_number, is_text, kind_of


def as_categories(column: pa.Array, name: str, origin: str) -> pa.Array:
    """`column` in a type whose values have one spelling, in Arrow and in SQL alike."""
    column = union_as_text(column)
    kind = column.type
    if isinstance(kind, pa.UuidType):
        return uuid_text(column)
    if is_number(kind) or is_text(kind) or pa.types.is_date(kind) or kind == pa.null():
        return column
    if kind == pa.binary() or pa.types.is_fixed_size_binary(kind):
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.string())
    raise InputError(
        f"{origin}: column {name!r} holds {kind}, not categories. Those are UTF-8 text, numbers "
        "or dates."
    )


def as_feature(
    column: pa.Array, name: str, origin: str, *, has_role: bool, is_label: bool
) -> pa.Array:
    """`column` as a feature or label. From a text file, one that `has_role` arrives as text."""
    column = union_as_numbers(column)
    if has_role and is_text(column.type):
        for number in (pa.int64(), pa.float64()):
            with suppress(pa.ArrowInvalid):
                return column.cast(number)
    if is_list(column.type) and column.type.value_type == pa.null():  # only empty lists here
        return column.cast(pa.list_(pa.float32()))
    kind = kind_of(column.type)
    if column.type != pa.null() and (kind is None or (kind == "text" and not is_label)):
        raise InputError(
            f"{origin}: the feature {name!r} holds {column.type}, not numbers. Leave it "
            "out of the features (SQL still sees it), or list it under categorical too."
        )
    return column

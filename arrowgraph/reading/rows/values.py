"""One column as keys, types, weights, features or categories, in types that Parquet can hold.

An Avro union of numbers and text arrives as a struct of branches, and becomes one column here.
"""

from __future__ import annotations

import re
import shlex
from contextlib import suppress
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.exceptions import InputError
from arrowgraph.reading.cells import MISSING
from arrowgraph.reading.rows.checked import Screen, TypeLabel, is_null
from arrowgraph.storage.feature_types import is_list, is_number, is_text, kind_of
from arrowgraph.storage.features import single_array
from arrowgraph.storage.meta import MAX_TYPES
from arrowgraph.storage.parquet_files import is_writable

_ANY_LIST = pa.ListType | pa.LargeListType | pa.ListViewType | pa.LargeListViewType

_MAX_INT64 = 2**63 - 1
SPELLED_INTEGER = re.compile(r"-?\d+[.,]0+|-?\d{1,3}([,.]\d{3})+")

_BRANCHES = {"int", "long", "float", "double", "string"}


def plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One array of the same values, without dictionaries, views or 64-bit offsets."""
    kind = column.type
    if pa.types.is_run_end_encoded(kind):
        return plain(pc.run_end_decode(column))
    if isinstance(kind, pa.FixedShapeTensorType):
        return plain(single_array(column).storage)
    if pa.types.is_dictionary(kind):  # Arrow cannot decode a dictionary of views in one step
        column = column.cast(pa.dictionary(kind.index_type, _plain_type(kind.value_type)))
    return single_array(column.cast(_plain_type(kind)))


def check_storable(column: pa.Field, origin: str) -> None:
    if not _is_writable(column.type):
        raise InputError(
            f"{origin}: column {column.name!r} holds {column.type}, which Parquet cannot store. "
            "Cast it or leave it out."
        )


@cache
def _is_writable(kind: pa.DataType) -> bool:
    return is_writable(pa.field("column", kind))


def _plain_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if kind in (pa.large_string(), pa.string_view()):
        return pa.string()
    if kind in (pa.large_binary(), pa.binary_view()):
        return pa.binary()
    if pa.types.is_map(kind):
        return pa.map_(_plain_type(kind.key_type), _plain_type(kind.item_type))
    if isinstance(kind, _ANY_LIST):
        return pa.list_(_plain_type(kind.value_type))
    if isinstance(kind, pa.FixedSizeListType):  # Parquet cannot give back a size of 0
        return pa.list_(_plain_type(kind.value_type), kind.list_size or -1)
    if pa.types.is_struct(kind):
        return pa.struct([(child.name, _plain_type(child.type)) for child in kind])
    return kind


def clean_keys(column: pa.Array, name: str, screen: Screen) -> pa.Array:
    """`column` as int64 or string, without nulls. Rows that have no usable key are refused."""
    column = union_as_text(column)
    screen.refuse(is_null(column), f"column {name!r} is empty")
    kind = column.type
    if pa.types.is_floating(kind):
        return _whole_floats(column, name, screen)
    if pa.types.is_integer(kind) and (pc.max(column).as_py() or 0) <= _MAX_INT64:
        return column.cast(pa.int64()).fill_null(0)
    if isinstance(kind, pa.UuidType):
        column = uuid_text(column)
    try:
        text = column.cast(pa.string()).fill_null("")
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise InputError(
            f"{screen.origin}: column {name!r} holds {kind}, which is neither integers nor UTF-8 "
            "text. Choose another column; a nested one is named by its path, like 'user.id'."
        ) from None
    screen.refuse(np.asarray(pc.equal(text, "")), f"column {name!r} is empty")
    return text


def as_foreign_keys(column: pa.Array, name: str, screen: Screen) -> pa.Array:
    """`column` as `clean_keys` and `as_integers` give it, but null where a row points nowhere."""
    column = union_as_text(column)
    missing = np.asarray(column.is_null(nan_is_null=True))
    if is_text(column.type):
        missing = missing | np.asarray(pc.equal(column, "").fill_null(True))
    present = np.flatnonzero(~missing)
    if not len(present):
        return pa.nulls(len(column), pa.int64())
    own = Screen(screen.origin, screen.unit, screen.places[present])
    keys = clean_keys(column.take(present), name, own)
    screen.refuse_each(present[~own.good], own.rejects.sort_by("row")["reason"].to_pylist())
    integers = as_integers(keys)
    keys = keys if integers is None else integers
    return keys.take(pa.array(np.cumsum(~missing) - 1, mask=missing)) if missing.any() else keys


def as_integers(keys: pa.Array) -> pa.Array | None:
    """The keys as int64 if each is an integer's one plain spelling: `7`, but not `007` or `+7`."""
    if keys.type == pa.int64():
        return keys
    try:
        keys.slice(0, 64).cast(pa.int64())  # Arrow words an error for each key that fails
        integers = keys.cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    return integers if integers.cast(pa.string()).equals(keys) else None


def doubt_about_key(key: str) -> str | None:
    """The rest of a notice about a source, if its first key that is no integer looks unmeant."""
    if SPELLED_INTEGER.fullmatch(key):
        return (
            "has keys that are integers written with a decimal or a thousands mark. They are kept "
            "as text, so 1001.0 is not the node 1001."
        )
    if key in MISSING or key.lower() == "nan":
        return (
            f"has the key {key}, which becomes a node. If it means a missing key, say so with "
            f"--null-values {shlex.quote(key)} (null_values=)."
        )
    return None


def _whole_floats(column: pa.Array, name: str, screen: Screen) -> pa.Array:
    # pandas makes floats of integers beside a missing value. Large ones have lost digits by now.
    values = column.fill_null(0).to_numpy()
    exact = np.abs(values.astype(np.float64)) < 2.0 ** (np.finfo(values.dtype).nmant + 1)
    usable = exact & (values == np.floor(values))
    reason = f"column {name!r} must hold integers or text, but has the floating-point value"
    screen.refuse(~usable, reason, column)
    return pa.array(np.where(usable, values, 0).astype(np.int64))


def uuid_text(column: pa.Array) -> pa.Array:
    filled = column.storage.fill_null(bytes(16))
    raw = filled.buffers()[1][16 * filled.offset : 16 * (filled.offset + len(filled))]
    digits = np.frombuffer(raw.to_pybytes().hex().encode(), np.uint8).reshape(-1, 32)
    spelled = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1).view("S36").ravel()
    return pa.array(spelled, mask=is_null(column)).cast(pa.string())


def read_types(column: pa.Array, name: str, screen: Screen) -> tuple[np.ndarray, list[TypeLabel]]:
    """Each row's position in the list of this chunk's types, and that list."""
    labels = clean_keys(column, name, screen)
    if labels.type == pa.int64():
        numbers = labels.to_numpy()
        reason = f"types go from 0 to {MAX_TYPES - 1:,}, but column {name!r} has"
        screen.refuse((numbers < 0) | (numbers >= MAX_TYPES), reason, labels)
    encoded = pc.dictionary_encode(labels)
    if labels.type != pa.int64() and len(encoded.dictionary) > MAX_TYPES:
        raise InputError(
            f"{screen.origin}: column {name!r} has more than {MAX_TYPES:,} different types, which "
            "is the limit. Keep it as an ordinary column with --no-type (type=False)."
        )
    return encoded.indices.to_numpy(), encoded.dictionary.to_pylist()


def read_weights(column: pa.Array, name: str, screen: Screen, notices: list[str]) -> np.ndarray:
    column = union_as_numbers(column)
    if not (is_number(column.type) or column.type == pa.null()):
        raise InputError(
            f"{screen.origin}: the weight column {name!r} holds {column.type}, not numbers. Keep "
            "it as an ordinary column with --no-weight (weight=False)."
        )
    floats = column.cast(pa.float64(), safe=False)
    weights = floats.to_numpy(zero_copy_only=False)
    usable = np.abs(weights) <= np.finfo(np.float32).max  # the binaries hold float32
    screen.refuse(~usable, f"a weight is a finite number, but column {name!r} has", floats)
    if (weights < 0).any():
        notices.append(
            f"Some weights in {name!r} are negative. Weighted sampling counts them as 0."
        )
    return weights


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

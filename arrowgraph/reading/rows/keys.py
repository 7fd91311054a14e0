"""A column of node keys or type names, as int64 or string and never changed on the way."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.exceptions import InputError
from arrowgraph.reading.cells import MISSING
from arrowgraph.reading.rows.rejects import Screen, is_null
from arrowgraph.reading.rows.unions import union_as_text

_MAX_INT64 = 2**63 - 1
_SPELLED_INTEGER = re.compile(r"-?\d+[.,]0+|-?\d{1,3}([,.]\d{3})+")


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
    if _SPELLED_INTEGER.fullmatch(key):
        return (
            "has keys that are integers written with a decimal or a thousands mark. They are kept "
            "as text, so 1001.0 is not the node 1001."
        )
    if key in MISSING or key.lower() == "nan":
        return f"has the key {key}, which becomes a node. Only an empty cell is a missing key."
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

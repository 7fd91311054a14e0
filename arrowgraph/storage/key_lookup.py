"""Between the users' keys and node ids."""

from collections.abc import Iterator, Set, ValuesView
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.exceptions import ArgumentError, ArgumentTypeError, UnknownKeyError
from arrowgraph.storage.key_index import Found, Key, Types
from arrowgraph.storage.meta import Meta

_FEW = 32  # keys that are quicker to look up one by one than as an array
_NO_SEQUENCES = Iterator, Set, ValuesView


class Keys(Protocol):
    """The nodes of one version, as `KeyIndex` finds them."""

    @property
    def meta(self) -> Meta: ...

    def find(self, keys: pa.Array, types: Types = None) -> Found: ...

    def find_one(self, key: Key, types: Types = None) -> tuple[int, int, bool] | None: ...

    def nodes(self, ids: np.ndarray) -> tuple[pa.Array, np.ndarray]: ...

    def key_of(self, id: int) -> Key | None: ...


def as_numpy(values: Any) -> np.ndarray:
    """A tensor on any device, an Arrow array or a collection, as NumPy."""
    if isinstance(values, _NO_SEQUENCES):  # which NumPy would take for one value
        values = list(values)
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        return np.asarray(tensor.float() if "bfloat" in str(tensor.dtype) else tensor)
    # Left to itself, NumPy would turn large integers into floats, and cut text at a NUL.
    return np.asarray(values, None if hasattr(values, "__array__") else object)


def ids_of(index: Keys, keys: Any, node_type: str | int | None, missing: str | int) -> np.ndarray:
    """int64 ids in the shape of `keys`. `missing` is "raise", or the id for unknown keys."""
    if missing != "raise" and not isinstance(missing, int):
        raise ArgumentError(f"missing must be 'raise' or an int such as -1, not {missing!r}.")
    given, number = as_numpy(keys), key_space(index.meta, node_type)
    types = None if number is None else (number,)
    if given.size <= _FEW and are_plain_keys(few := given.ravel().tolist(), index.meta):
        found = [index.find_one(key, types) for key in few]
        ids = np.array([each[0] if each else -1 for each in found], np.int64)
        if all(found):
            return ids.reshape(given.shape)
    else:
        ids = index.find(as_keys(given.ravel(), index.meta), types).ids
    if len(unknown := np.flatnonzero(ids < 0)):
        if missing == "raise":
            raise UnknownKeyError(
                f"No node{'' if node_type is None else f' of type {node_type!r}'} has the key "
                f"{_shown(given.ravel()[unknown[0]])} ({len(unknown):,} of {len(ids):,} keys are "
                "unknown). With missing=-1 such keys give -1."
            )
        ids[unknown] = missing
    return ids.reshape(given.shape)


def are_plain_keys(keys: list[Any], meta: Meta) -> bool:
    """Whether all are Python's own values of the dataset's key type."""
    if meta.key_type == "string":
        return all(type(key) is str for key in keys)
    return all(type(key) is int for key in keys)


def keys_of(index: Keys, ids: Any) -> np.ndarray:
    given = as_numpy(ids)
    if given.size <= _FEW and all(type(each) is int for each in given.ravel().tolist()):
        few = list(map(index.key_of, given.ravel().tolist()))
        if None not in few:
            kind = object if index.meta.key_type == "string" else np.int64
            return np.array(few, kind).reshape(given.shape)
    keys = _nodes_of(index, given)["key"]
    flat = np.array(keys.to_pylist(), object) if keys.null_count else np.array(keys.to_numpy())
    return flat.reshape(given.shape)


def _nodes_of(index: Keys, ids: np.ndarray) -> pa.Table:
    """`id`, `key` and `type_name` for each of the flat `ids`; nulls for the padding id -1."""
    try:
        wanted = pa.array(ids.ravel()).cast(pa.int64()).fill_null(-1).to_numpy()
    except (pa.ArrowException, OverflowError) as error:
        raise ArgumentTypeError(f"Node ids are integers ({error}).") from None
    keys, types = index.nodes(wanted)
    absent = np.asarray(keys.is_null())
    if len(unknown := wanted[absent & (wanted != -1)]):
        raise UnknownKeyError(f"No node has the id {unknown[0]}. Keys become ids with to_ids().")
    names = pa.array(index.meta.node_types, pa.string()).take(pa.array(types, mask=types < 0))
    columns = [pa.array(wanted.copy(), mask=absent), keys.cast(index.meta.key_type), names]
    return pa.table(columns, ["id", "key", "type_name"])


def node_table(index: Keys, ids: Any, columns: dict[str, Any]) -> pa.Table:
    table = _nodes_of(index, as_numpy(ids))
    if len(index.meta.node_types) < 2:
        table = table.drop_columns("type_name")
    for name, values in columns.items():
        array = as_numpy(values)
        if (
            array.shape[:1] != (table.num_rows,)
            or 0 in array.shape[1:]
            or name in table.schema.names
        ):
            raise ArgumentError(
                f"Column {name!r} has the shape {array.shape}. It needs one row for each of the "
                f"{table.num_rows:,} ids, and a name other than {', '.join(table.schema.names)}."
            )
        column = pa.array(array.ravel())
        for size in reversed(array.shape[1:]):
            column = pa.FixedSizeListArray.from_arrays(column, size)
        table = table.append_column(name, column)
    return table


def as_keys(keys: np.ndarray, meta: Meta) -> pa.Array:
    """`keys` in the dataset's key type; null for those that cannot be one."""
    try:
        given = pa.array(keys)
    except (pa.ArrowException, OverflowError, UnicodeError):
        # Integers among text, or beyond 64 bits; or text that UTF-8 cannot spell.
        given = pa.array([None if key is None else _as_text(key) for key in keys.tolist()])
    if not (pa.types.is_integer(given.type) or given.type in (pa.string(), pa.null())):
        raise ArgumentTypeError(f"Keys are integers or text, not {given.type}.")
    if pa.types.is_signed_integer(given.type) and meta.key_type == "int64":
        return given.cast(pa.int64())
    text = given.cast(pa.string())
    if meta.key_type == "string":
        return text
    # Only an integer's one plain spelling is its key: `007` is not 7.
    plain = pc.if_else(pc.match_substring_regex(text, r"^(0|-?[1-9]\d{0,18})$"), text, None)
    wide = plain.cast(pa.decimal128(19, 0))
    fits = pc.and_(pc.greater_equal(wide, -(2**63)), pc.less_equal(wide, 2**63 - 1))
    return pc.if_else(fits, plain, None).cast(pa.int64())


def _as_text(key: Any) -> str | None:
    try:
        return (key if isinstance(key, bytes) else str(key).encode()).decode()
    except UnicodeError:
        return None


def key_space(meta: Meta, node_type: str | int | None) -> int | None:
    """The number of the type to look keys up in; None for any."""
    if node_type is None:
        if meta.typed_keys and len(meta.node_types) > 1:
            raise ArgumentError(f"Each node type has its own keys, so give type=: {_types(meta)}.")
        return None
    if node_type in meta.node_types:
        return meta.node_types.index(node_type)
    if node_type in range(len(meta.node_types)):
        return int(node_type)
    raise ArgumentError(f"There is no node type {node_type!r}. The types are: {_types(meta)}.")


def _types(meta: Meta) -> str:
    return ", ".join(map(repr, meta.node_types[:20]))


def _shown(key: Any) -> str:
    return repr(key.item() if isinstance(key, np.generic) else key)

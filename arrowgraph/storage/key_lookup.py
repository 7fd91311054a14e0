"""Between the users' keys and node ids."""

from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.exceptions import ArgumentError, ArgumentTypeError, UnknownKeyError
from arrowgraph.storage.meta import Meta


def as_numpy(values: Any) -> np.ndarray:
    """A tensor on any device, an Arrow array or a sequence, as NumPy."""
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        return np.asarray(tensor.float() if "bfloat" in str(tensor.dtype) else tensor)
    # Left to itself, NumPy would turn large integers into floats, and cut text at a NUL.
    return np.asarray(values, None if hasattr(values, "__array__") else object)


def ids_of(
    cursor: duckdb.DuckDBPyConnection,
    meta: Meta,
    keys: Any,
    node_type: str | int | None,
    missing: str | int,
) -> np.ndarray:
    """int64 ids in the shape of `keys`. `missing` is "raise", or the id for unknown keys."""
    if missing != "raise" and not isinstance(missing, int):
        raise ArgumentError(f"missing must be 'raise' or an int such as -1, not {missing!r}.")
    given = as_numpy(keys)
    wanted, number = as_keys(given.ravel(), meta), key_space(meta, node_type)
    condition = "true" if number is None else f"type = {number}"
    ids = _look_up(cursor, "key", wanted, condition)["id"]
    if ids.null_count and missing == "raise":
        first = given.ravel()[pc.index(ids.is_null(), True).as_py()]
        raise UnknownKeyError(
            f"No node{'' if node_type is None else f' of type {node_type!r}'} has the key "
            f"{_shown(first)} ({ids.null_count:,} of {len(ids):,} keys are unknown). With "
            "missing=-1 such keys give -1."
        )
    filled = ids.fill_null(missing) if ids.null_count else ids
    return np.array(filled.to_numpy()).reshape(given.shape)


def keys_of(cursor: duckdb.DuckDBPyConnection, ids: Any) -> np.ndarray:
    given = as_numpy(ids)
    keys = _nodes_of(cursor, given)["key"]
    flat = np.array(keys.to_pylist(), object) if keys.null_count else np.array(keys.to_numpy())
    return flat.reshape(given.shape)


def _nodes_of(cursor: duckdb.DuckDBPyConnection, ids: np.ndarray) -> pa.Table:
    """`id`, `key` and `type_name` for each of the flat `ids`; nulls for the padding id -1."""
    try:
        wanted = pa.array(ids.ravel()).cast(pa.int64())
    except (pa.ArrowException, OverflowError) as error:
        raise ArgumentTypeError(f"Node ids are integers ({error}).") from None
    found = _look_up(cursor, "id", wanted, "true")
    unknown = wanted.filter(
        pc.and_(found["id"].is_null(), pc.not_equal(wanted, -1)).combine_chunks()
    )
    if len(unknown):
        raise UnknownKeyError(f"No node has the id {unknown[0]}. Keys become ids with to_ids().")
    return found


def node_table(
    cursor: duckdb.DuckDBPyConnection, meta: Meta, ids: Any, columns: dict[str, Any]
) -> pa.Table:
    table = _nodes_of(cursor, as_numpy(ids))
    if len(meta.node_types) < 2:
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


def _look_up(
    cursor: duckdb.DuckDBPyConnection, column: str, wanted: pa.Array, condition: str
) -> pa.Table:
    cursor.register("wanted", pa.table({"place": np.arange(len(wanted)), "value": wanted}))
    return cursor.sql(f"""
        SELECT id, key, type_name
        FROM wanted LEFT JOIN (SELECT id, key, type_name FROM nodes WHERE {condition})
            ON {column} = value
        ORDER BY place""").to_arrow_table()


def as_keys(keys: np.ndarray, meta: Meta) -> pa.Array:
    """`keys` in the dataset's key type; null for those that cannot be one."""
    try:
        given = pa.array(keys)
    except (pa.ArrowException, OverflowError):  # integers among text, or beyond 64 bits
        given = pa.array(keys.astype(str))
    if not (pa.types.is_integer(given.type) or given.type in (pa.string(), pa.null())):
        raise ArgumentTypeError(f"Keys are integers or text, not {given.type}.")
    text = given.cast(pa.string())
    if meta.key_type == "string":
        return text
    # Only an integer's one plain spelling is its key: `007` is not 7.
    plain = pc.if_else(pc.match_substring_regex(text, r"^(0|-?[1-9]\d{0,18})$"), text, None)
    wide = plain.cast(pa.decimal128(19, 0))
    fits = pc.and_(pc.greater_equal(wide, -(2**63)), pc.less_equal(wide, 2**63 - 1))
    return pc.if_else(fits, plain, None).cast(pa.int64())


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

"""The user's own columns, in types that Parquet, DuckDB and Arrow's kernels all handle."""

from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.exceptions import InputError
from arrowgraph.storage.features import single_array
from arrowgraph.storage.parquet_files import is_writable

_ANY_LIST = pa.ListType | pa.LargeListType | pa.ListViewType | pa.LargeListViewType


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

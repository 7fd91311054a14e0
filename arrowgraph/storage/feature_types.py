"""The Arrow type of each kind of feature."""

import pyarrow as pa

from arrowgraph.storage.meta import FeatureKind


def sparse_type(value_type: pa.DataType) -> pa.DataType:
    """Each value has one list of coordinates."""
    return pa.struct(
        [("coordinates", pa.list_(pa.list_(pa.int64()))), ("values", pa.list_(value_type))]
    )


def versioned_type(value_type: pa.DataType) -> pa.DataType:
    """A dense feature's versions, in ascending time."""
    return pa.list_(pa.struct([("created_at", pa.int64()), ("values", pa.list_(value_type))]))


def is_list(arrow_type: pa.DataType) -> bool:
    return isinstance(arrow_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_number(arrow_type: pa.DataType) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(is_kind(arrow_type) for is_kind in kinds)


def is_number_list(arrow_type: pa.DataType) -> bool:
    return is_list(arrow_type) and is_number(arrow_type.value_type)


def is_text(arrow_type: pa.DataType) -> bool:
    return arrow_type in (pa.string(), pa.large_string())


def kind_of(arrow_type: pa.DataType) -> FeatureKind | None:
    """The kind of feature that a column can be, if any. Any list of numbers counts as dense."""
    if is_number(arrow_type) or is_number_list(arrow_type):
        return "dense"
    if is_text(arrow_type):
        return "text"
    if arrow_type in (pa.binary(), pa.large_binary()):
        return "bytes"
    coordinates = _beside_values(arrow_type, "coordinates")
    if is_list(coordinates) and is_number_list(coordinates.value_type):
        return "sparse"
    if is_list(arrow_type) and pa.types.is_integer(
        _beside_values(arrow_type.value_type, "created_at")
    ):
        return "versioned"
    return None


def _beside_values(arrow_type: pa.DataType, name: str) -> pa.DataType:
    """The type of `name` in a struct of just it and a list of numbers, `values`; else null."""
    fits = pa.types.is_struct(arrow_type) and arrow_type.names == [name, "values"]
    return arrow_type[0].type if fits and is_number_list(arrow_type[1].type) else pa.null()

"""Arrow columns as the fields of a batch, with their nulls refused or filled."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from arrowgraph.batching.annotations import Annotation, field_annotations
from arrowgraph.batching.batchable import Batchable, declared_fields, field_hook
from arrowgraph.batching.buffers import tensor_of
from arrowgraph.batching.collation import collate
from arrowgraph.batching.containers import row_at, take
from arrowgraph.batching.ragged import Ragged, offsets_of
from arrowgraph.batching.tensors import CategoricalTensor, NoStack, TensorWrapper, unwrap
from arrowgraph.exceptions import ArgumentError, ArgumentTypeError, InputError

types = pa.types
_ANYTHING = Annotation()


def column_tensor(name: str, column: pa.Array | pa.ChunkedArray) -> Tensor:
    """A column of numbers, of equally long lists or of categories, as a plain tensor."""
    converter = Converter(Batchable)
    converter._fills = Fills(None, pa.schema([]), advice="Filter or coalesce them.")
    value = converter._column(name, column, Annotation(Tensor))
    if not isinstance(value, Tensor):
        raise InputError(f"Column {name!r} must hold numbers, or equally long lists of them.")
    return unwrap(value)


class Converter:
    """Converts record batches for one class, and keeps what need not be worked out for each."""

    def __init__(self, item_type: Any, fill_null: Any = None, copy: bool | None = None) -> None:
        self._annotation = Annotation.of(item_type)
        if not self._annotation.is_a(Batchable):
            raise ArgumentTypeError(
                f"The class of the items must be a subclass of Batchable, not {item_type!r}. "
                "DFRow takes every column."
            )
        self._fill_null, self._copy = fill_null, copy
        self._fields: dict[type, dict[str, Annotation]] = {}
        self._categories: dict[str, tuple[pa.Array, tuple[Any, ...]]] = {}

    def convert(self, data: Any) -> Any:
        if not isinstance(data, pa.RecordBatch | pa.Table):
            try:
                data = pa.table(data)
            except TypeError as error:
                raise ArgumentTypeError(f"A {type(data).__name__} is not Arrow data.") from error
        self._fills = Fills(self._fill_null, data.schema)
        return self._items("", data.schema.names, data.columns, data.num_rows, self._annotation)

    def _items(
        self,
        prefix: str,
        names: list[str],
        arrays: Sequence[Any],
        length: int,
        annotation: Annotation,
    ) -> Any:
        item_type = annotation.item_type()
        if item_type not in self._fields:
            self._fields[item_type] = field_annotations(item_type)
        fields = item_type._arrow_columns(self._fields[item_type], names, annotation)
        values = {}
        for name, declared in fields.items():
            if names.count(name) > 1:
                raise InputError(f"There are two columns named {prefix + name!r}. Rename one.")
            if name not in names:
                values[name] = _default(item_type, name, prefix, names, length)
                continue
            join = field_hook(item_type, "collate", name)
            value = self._column(prefix + name, arrays[names.index(name)], declared or _ANYTHING)
            if join and length:
                value = join([row_at(value, position) for position in range(length)])
            values[name] = value
        return item_type._batch_of_columns(length, values)

    def _column(self, path: str, array: Any, annotation: Annotation) -> Any:
        if isinstance(array, pa.ChunkedArray):
            array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
        kind = array.type
        if isinstance(kind, pa.FixedShapeTensorType):
            return self._shaped(path, array)
        if isinstance(kind, pa.BaseExtensionType):
            return self._column(path, array.storage, annotation)
        if types.is_struct(kind):
            names = [field.name for field in kind]
            return self._items(f"{path}.", names, array.flatten(), len(array), annotation)
        if types.is_list_view(kind) or types.is_large_list_view(kind):
            return self._lists(path, array, annotation)
        if types.is_fixed_size_list(kind) or types.is_list(kind) or types.is_large_list(kind):
            return self._lists(path, array, annotation)
        if annotation.is_a(Batchable | CategoricalTensor) and not types.is_dictionary(kind):
            raise InputError(f"Column {path!r} holds {kind}, not a {annotation.kind.__name__}.")
        if types.is_dictionary(kind):
            if annotation.is_a(str | bytes):
                return self._column(path, array.dictionary_decode(), annotation)
            return self._codes(path, array, annotation)
        if types.is_null(kind) and len(array) and not annotation.optional:
            return self._column(
                path, pa.repeat(self._fills.needed(path, array), len(array)), annotation
            )
        if types.is_decimal(kind):
            array = _without_decimals(path, array)
        if types.is_primitive(array.type) and not (types.is_null(kind) or types.is_interval(kind)):
            return self._numbers(self._fills.filled(path, array))
        if annotation.is_a(Tensor):
            raise InputError(
                f"Column {path!r} holds {kind}, which cannot go into a tensor. Annotate the field "
                "as str, or make the column a dictionary (an ENUM in SQL)."
            )
        keeps_nulls = annotation.optional and self._fills.named(path) is None
        return (array if keeps_nulls else self._fills.filled(path, array)).to_pylist()

    def _numbers(self, array: pa.Array) -> Tensor:
        if types.is_boolean(array.type):
            return torch.from_numpy(array.to_numpy(zero_copy_only=False, writable=True))
        if types.is_temporal(array.type):
            array = array.view(pa.int64() if array.type.bit_width == 64 else pa.int32())
        return tensor_of(array, self._copy)

    def _shaped(self, path: str, array: pa.Array) -> Tensor:
        kind = array.type
        tensor = self._lists(path, array.storage, Annotation(Tensor)).unflatten(1, kind.shape)
        return tensor.permute(0, *(1 + axis for axis in kind.permutation or range(len(kind.shape))))

    def _codes(self, path: str, array: pa.DictionaryArray, annotation: Annotation) -> Tensor:
        known = self._categories.get(path)
        if known is None or not known[0].equals(array.dictionary):
            known = self._categories[path] = array.dictionary, tuple(array.dictionary.to_pylist())
        categories, codes = known[1], array.indices.cast(pa.int64())
        if array.dictionary.null_count:
            codes = pc.if_else(array.dictionary.is_valid().take(codes), codes, None)
        fill = self._fills.needed(path, codes) if codes.null_count else self._fills.given(path)
        kind = array.type.value_type
        is_code = isinstance(fill, int) and not (types.is_integer(kind) or types.is_floating(kind))
        if fill is not None and not is_code:
            try:
                name = exact_scalar(path, fill, kind).as_py()
            except ArgumentError:
                if codes.null_count:
                    raise
            else:
                # A new category is added even without nulls, so that all batches have the same.
                categories = categories if name in categories else (*categories, name)
                fill = categories.index(name)
        if codes.null_count:
            codes = codes.fill_null(fill)
        tensor = tensor_of(codes, self._copy)
        return (
            tensor
            if annotation.is_a(int)
            else CategoricalTensor(tensor, len(categories), categories)
        )

    def _lists(self, path: str, array: pa.Array, annotation: Annotation) -> Any:
        as_tensor = annotation.is_a(Tensor | np.ndarray) and not annotation.is_a(NoStack)
        width = getattr(array.type, "list_size", None)
        if array.null_count:
            array = self._without_null_rows(path, array, width, as_tensor)
        is_tensor = annotation.is_a(Tensor | np.ndarray)
        values = self._column(
            path, array.flatten(), annotation if is_tensor else annotation.argument(0)
        )
        if width is None:
            offsets = self._offsets(array)
            lengths = np.diff(offsets.numpy())
            if not as_tensor or (lengths != lengths[:1]).any():
                return Ragged(values, offsets)
            width = int(lengths[0]) if len(lengths) else 0
        if not isinstance(values, Tensor) or annotation.is_a(Ragged):
            return Ragged(values, torch.arange(len(array) + 1) * width)
        shape = (len(array), width, *values.shape[1:])
        if isinstance(values, TensorWrapper):
            return values._map_values(lambda codes: codes.view(shape))
        return values.view(shape)

    def _offsets(self, array: pa.Array) -> Tensor:
        if hasattr(array, "sizes") or not len(array):  # a list view's rows may lie anywhere
            return torch.from_numpy(offsets_of(pc.list_value_length(array).to_numpy()))
        offsets = tensor_of(array.offsets, self._copy)
        return offsets - offsets[0] if offsets[0] else offsets

    def _without_null_rows(
        self, path: str, array: pa.Array, width: int | None, as_tensor: bool
    ) -> pa.Array:
        """A null row becomes the list given, a row of the number given, or else an empty row."""
        row = self._fills.needed(path, array)
        if not isinstance(row, list | tuple):
            if width is None and as_tensor:
                lengths = pc.unique(pc.list_value_length(array).drop_null()).to_pylist()
                if not lengths:
                    raise InputError(
                        f"Every row of column {path!r} here is null, so their width is unknown. "
                        f"Pass a whole row: fill_null={{{path!r}: [{row!r}, ...]}}."
                    )
                width = lengths[0] if len(lengths) == 1 else 0
            row = [None] * (width or 0)  # filled with the values' other nulls
        return array.fill_null(exact_scalar(path, row, array.type))


def _without_decimals(path: str, array: pa.Array) -> pa.Array:
    """Whole decimals, which is what DuckDB's sums of ints are, become int64; others float64."""
    try:
        return array.cast(pa.float64() if array.type.scale else pa.int64())
    except pa.ArrowInvalid as error:
        raise InputError(
            f"Column {path!r} has a value beyond int64. Cast it to a float."
        ) from error


def _default(item_type: type, name: str, prefix: str, columns: list[str], length: int) -> Any:
    """The batched default of a field that has no column."""
    field = next((each for each in declared_fields(item_type) if each.name == name), None)
    if field is not None and field.default is not dataclasses.MISSING:
        return take(collate([field.default]), np.zeros(length, np.int64))
    if field is not None and field.default_factory is not dataclasses.MISSING:
        return take(collate([field.default_factory()]), np.zeros(length, np.int64))
    raise InputError(
        f"{item_type.__name__} needs a column {prefix + name!r}. The columns are: "
        f"{', '.join(prefix + each for each in columns)}."
    )


class Fills:
    """The user's `fill_null`: nothing, one value for all columns, or values by dotted path."""

    def __init__(self, fill_null: Any, schema: pa.Schema, advice: str | None = None) -> None:
        self._advice = advice
        by_path = isinstance(fill_null, Mapping)
        self._by_path: Mapping[str, Any] = fill_null if by_path else {}
        self._for_all = None if by_path else fill_null
        paths = [path for field in schema if by_path for path in _paths(field.name, field.type)]
        if unknown := [path for path in self._by_path if path not in paths]:
            raise ArgumentError(
                f"fill_null names {unknown[0]!r}, which is not a column. There are: "
                f"{', '.join(paths)}."
            )

    def named(self, path: str) -> Any:
        """The value given for this column or for a struct around it; None if there is none."""
        while path and path not in self._by_path:
            path = path.rpartition(".")[0]
        return self._by_path.get(path)

    def given(self, path: str) -> Any:
        """`named`, or else the value for all columns."""
        value = self.named(path)
        return self._for_all if value is None else value

    def needed(self, path: str, array: pa.Array) -> Any:
        """The value for the nulls that `array` has; an error if the user gave none."""
        value = self.given(path)
        if value is None:
            first = pc.index(array.is_null(), True).as_py()
            advice = self._advice or f"Pass fill_null={{{path!r}: value}}, or filter them out."
            raise InputError(
                f"Column {path!r} has {array.null_count} null(s), the first at position {first}. "
                f"{advice}"
            )
        return value

    def filled(self, path: str, array: pa.Array) -> pa.Array:
        if not array.null_count:
            return array
        return array.fill_null(exact_scalar(path, self.needed(path, array), array.type))


def exact_scalar(path: str, value: Any, arrow_type: pa.DataType) -> pa.Scalar:
    """`value` in the column's type. 0.5 or NaN for ints, or a number for text, is refused."""
    try:
        scalar = pa.scalar(value)
        if pa.types.is_floating(arrow_type) and not isinstance(value, str | bytes):
            return scalar.cast(arrow_type, safe=False)
        if pa.types.is_integer(arrow_type) and not isinstance(value, str | bytes):
            return scalar.cast(arrow_type)
        is_flag = pa.types.is_boolean(arrow_type) and value in (0, 1)
        return pa.scalar(bool(value) if is_flag else value, arrow_type)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise ArgumentError(
            f"Column {path!r} holds {arrow_type}, so its nulls cannot be filled with {value!r}. "
            f"Pass fill_null={{{path!r}: value}} with a value of that type."
        ) from error


def _paths(path: str, arrow_type: pa.DataType) -> Iterator[str]:
    yield path
    while hasattr(arrow_type, "value_field"):
        arrow_type = arrow_type.value_type
    if pa.types.is_struct(arrow_type):
        for field in arrow_type:
            yield from _paths(f"{path}.{field.name}", field.type)

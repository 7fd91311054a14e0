"""Refusing or filling the nulls of a column."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from arrowgraph.exceptions import ArgumentError, InputError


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

"""Column names: tidy, unique, and spelled alike in all files of a source."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import pyarrow as pa

from arrowgraph.exceptions import ArgumentError
from arrowgraph.reading.limits import check_column_count


def unique_names(names: Sequence[str], origin: str) -> list[str]:
    """Without stray spaces; an empty name is `column3`, and a repeat of `x` is `x_1`."""
    check_column_count(len(names), origin)
    tidy = [name.strip() or f"column{place}" for place, name in enumerate(names)]
    taken = {name.casefold() for name in tidy}
    repeats: dict[str, int] = {}
    for place, name in enumerate(tidy):
        key = name.casefold()
        if key not in repeats:
            repeats[key] = 0
            continue
        while tidy[place].casefold() in taken:
            repeats[key] += 1
            tidy[place] = f"{name}_{repeats[key]}"
        taken.add(tidy[place].casefold())
    return tidy


def given_names(names: Sequence[str], count: int, origin: str) -> list[str]:
    """The user's `names` for a table of `count` columns."""
    if len(names) != count:
        raise ArgumentError(f"names= has {len(names)} names, but {origin} has {count} columns.")
    return unique_names(names, origin)


class Spellings:
    """Gives names that differ only in case the spelling that came first."""

    def __init__(self) -> None:
        self._first: dict[str, str] = {}

    def align(self, names: Iterable[str]) -> list[str]:
        return [self._first.setdefault(name.casefold(), name) for name in names]


def merged_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Every column of any schema, with the first type that is not null. Structs merge too."""
    types: dict[str, pa.DataType] = {}
    for schema in schemas:
        for column in schema:
            types[column.name] = _merged_type(types.get(column.name, pa.null()), column.type)
    return pa.schema(types)


def _merged_type(first: pa.DataType, other: pa.DataType) -> pa.DataType:
    if first == other or pa.types.is_null(first):
        return other
    if pa.types.is_struct(first) and pa.types.is_struct(other):
        return pa.struct(merged_schema([pa.schema(first), pa.schema(other)]))
    if pa.types.is_list(first) and pa.types.is_list(other):
        return pa.list_(_merged_type(first.value_type, other.value_type))
    return first

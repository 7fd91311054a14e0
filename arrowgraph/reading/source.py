"""What every reader gives to a conversion: chunks of rows, under tidy and unique column names."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from arrowgraph.exceptions import ArgumentError
from arrowgraph.reading.limits import check_columns
from arrowgraph.reading.lines import check_encoding

# The user's `ReadOptions` that only some formats have a use for.
FORMAT_OPTIONS = frozenset(
    [
        "names",
        "delimiter",
        "header",
        "skip_rows",
        "encoding",
        "decimal",
        "escape",
        "comments",
        "ragged",
        "sheet",
    ]
)
ONE_DIRECTION = (
    "Each edge is kept once, in one direction. For both, give the source as a second Edges too, "
    "with src and dst swapped."
)


@dataclass(frozen=True)
class Earlier:
    """What earlier readings of the same table came to: its columns, and the files' paths.

    `avro_schemas` has each reading's `Traits.avro_schemas`, oldest first.
    """

    columns: Sequence[str] = ()
    paths: Sequence[str] = ()
    avro_schemas: Sequence[Sequence[str]] = ()


@dataclass(frozen=True)
class ReadOptions:
    """How to read a source. What is left as None is detected; see docs/reference/sources.md.

    `chunk_bytes` is about how much Arrow data one chunk holds; a reader's whole memory stays
    within a small multiple of it. `usual_decimal` is the mark of delimited files that show none.
    `as_nodes` reads the nodes of a whole graph, and not its edges.
    """

    names: Sequence[str] | None = None
    delimiter: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    encoding: str | None = None
    decimal: str | None = None
    escape: str | None = None
    comments: bool | None = None
    ragged: bool | None = None
    null_values: Sequence[str] | None = None
    sheet: str | None = None
    chunk_bytes: int = 32 << 20
    usual_decimal: str | None = None
    earlier: Earlier = field(default_factory=Earlier)
    as_nodes: bool = False

    def __post_init__(self) -> None:
        if self.encoding is not None:
            check_encoding(self.encoding)
        if self.decimal not in (None, ".", ","):
            raise ArgumentError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.skip_rows is not None and not (
            isinstance(self.skip_rows, int) and self.skip_rows >= 0
        ):
            raise ArgumentError(f"skip_rows must be 0 or more lines, not {self.skip_rows!r}.")
        for name in ("header", "comments", "ragged"):
            if (value := getattr(self, name)) not in (None, True, False):
                raise ArgumentError(f"{name} must be True or False, not {value!r}.")
        if self.escape is not None and (len(self.escape) != 1 or self.escape in '"\r\n'):
            raise ArgumentError(
                f"escape must be one character, such as a backslash, not {self.escape!r}. Doubled "
                "quotes need none."
            )
        for name in ("names", "null_values"):
            value = getattr(self, name)
            if isinstance(value, str) or not all(isinstance(each, str) for each in value or ()):
                raise ArgumentError(f"{name} must be a list of strings, not {value!r}.")


@dataclass(frozen=True)
class Traits:
    """What a source knows besides its rows.

    `advice` is for an error about its columns, whose cause may lie in the reading. `id_spaces` are
    the kinds of node at the two ends, if the format declares that it numbers them apart.
    """

    is_delimited: bool = False
    advice: str = ""
    id_spaces: tuple[str, str] | None = None
    avro_schemas: Sequence[str] = ()


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of one file. Chunks of one source may differ in schema.

    `rows` has each row's 1-based place in the file, as int64, and `unit` is the word for that
    place: "line", "record" or "row". `rejects` has the place and reason of each row that could
    not be read and is not in `table`. `progress` is the share of the source read so far, if known.
    """

    table: pa.Table
    origin: str
    rows: np.ndarray
    unit: str = "row"
    rejects: Sequence[tuple[int, str]] = ()
    progress: float | None = None


@dataclass(frozen=True)
class ColumnRequest:
    """What the conversion knows about the columns, by their names in `Source.schema`.

    `verbatim` columns of a text or JSON file arrive as strings, with only an empty cell as null.
    `numeric` ones must be numbers or lists of numbers: a row with anything else is a reject.
    With `only`, other columns may be left out.
    """

    verbatim: Collection[str] = ()
    numeric: Collection[str] = ()
    only: Collection[str] | None = None
    notify: Callable[[str], None] = field(default=lambda notice: None, compare=False)


class Source(ABC):
    """One table, in any number of files or in memory.

    `schema` has every column of any file, under unique names; a text file's types are those of
    its first rows. `named` is False if the names were made up (`column0`, ...). `decimal` is the
    decimal mark of numbers that arrive as text. `files` is empty for data in memory. `takes` are
    the `FORMAT_OPTIONS` that have an effect on it.
    """

    name: str
    schema: pa.Schema
    named = True
    decimal = "."
    files: Sequence[Path] = ()
    traits = Traits()
    takes = frozenset({"names"})

    @abstractmethod
    def chunks(self, request: ColumnRequest) -> Iterator[Chunk]:
        """All rows in order. May be called again, except on a one-shot stream."""

    def split(self, request: ColumnRequest) -> Sequence[Source]:
        """A source for each file, to read in any process; none if the rows are only in this one.

        Together, in order, they give the same chunks.
        """
        return []


def counted(count: int, noun: str) -> str:
    """`1 row is`, `2 rows are`."""
    return f"1 {noun} is" if count == 1 else f"{count:,} {noun}s are"


def unique_names(names: Sequence[str], origin: str) -> list[str]:
    """Without stray spaces; an empty name is `column3`, and a repeat of `x` is `x_1`."""
    check_columns(names, origin)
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

"""What every reader gives to the conversion."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa


@dataclass(frozen=True)
class ReadOptions:
    """How to read a source. What is left as None is detected.

    `chunk_bytes` is about how much Arrow data one chunk holds; a reader's whole memory stays
    within a small multiple of it. `usual_decimal` is the mark of delimited files that show none.
    """

    names: Sequence[str] | None = None
    delimiter: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    encoding: str | None = None
    decimal: str | None = None
    chunk_bytes: int = 32 << 20
    usual_decimal: str | None = None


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
class Wanted:
    """What the conversion knows about the columns, by their names in `Source.schema`.

    `verbatim` columns of a text or JSON file arrive as strings, with only an empty cell as null.
    `numeric` ones must be numbers or lists of numbers: a row with anything else is a reject.
    With `only`, other columns may be left out.
    """

    verbatim: Collection[str] = ()
    numeric: Collection[str] = ()
    only: Collection[str] | None = None
    notify: Callable[[str], None] = field(default=lambda notice: None, compare=False)


class Source(Protocol):
    """One table, in any number of files or in memory.

    `schema` has every column of any file, under unique names; a text file's types are those of
    its first rows. `named` is False if the names were made up (`column0`, ...). `decimal` is the
    decimal mark of numbers that arrive as text. `files` is empty for data in memory.
    """

    name: str
    schema: pa.Schema
    named: bool
    decimal: str
    files: Sequence[Path]

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        """All rows in order. May be called again, except on a one-shot stream."""
        ...

    def split(self, wanted: Wanted) -> Sequence[Source]:
        """A source for each file, to read in any process; none if the rows are only in this one.

        Together, in order, they give the same chunks.
        """
        ...

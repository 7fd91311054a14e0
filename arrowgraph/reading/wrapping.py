"""What is true of files in any format: partition folders, and temporary copies."""

from __future__ import annotations

import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from arrowgraph.exceptions import ArrowGraphError, InputError, WriteError
from arrowgraph.reading.base import Chunk, Source, Wanted
from arrowgraph.reading.cells import ColumnType
from arrowgraph.reading.files import open_bytes

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class Copies:
    """Plain temporary copies of pipes and compressed files, removed with this object."""

    def __init__(self) -> None:
        self.originals: dict[str, Path] = {}
        self._folder: Path | None = None

    def add(self, path: Path, *, decompress: bool) -> Path:
        if self._folder is None:
            self._folder = Path(tempfile.mkdtemp(prefix="arrowgraph-"))
            weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        original = self.original(path)
        target = self._folder / f"{len(self.originals)}-{original.name}"
        self.originals[str(target)] = original
        try:
            with (
                open_bytes(path) if decompress else open(path, "rb") as data,
                target.open("wb") as to,
            ):
                shutil.copyfileobj(data, to)
        except OSError as error:
            raise WriteError(
                f"Cannot copy {original} to {self._folder}: {error}. TMPDIR chooses the folder."
            ) from error
        return target

    def original(self, path: Path | str) -> Path:
        return self.originals.get(str(path), Path(path))

    def reword(self, message: str) -> str:
        """A message with the user's own paths in place of the copies."""
        for target, original in self.originals.items():
            message = message.replace(target, str(original))
        return message

    def reword_error(self, error: ArrowGraphError) -> None:
        error.args = (self.reword(str(error)),)


class FileSource:
    """A format's source, under the user's file names and with `key=value` folders as columns.

    `files` can be read again: a pipe is listed as its copy.
    """

    def __init__(
        self, inner: Source, files: Sequence[Path], copies: Copies, roots: Sequence[Path]
    ) -> None:
        self._inner, self._copies = inner, copies
        self._is_part = False  # a part's partition values have their types already
        self.files, self.named, self.decimal = files, inner.named, inner.decimal
        paths = [copies.original(path) for path in files]
        others = len(paths) - 1
        self.name = f"{paths[0]} and {others} more" if others else str(paths[0])
        self._places = {path: place for place, path in enumerate(paths)}
        found = [_partition_of(path, roots) for path in paths]
        stored = {name.casefold() for name in inner.schema.names}
        self._partitions = {
            key: pa.array([values.get(key) for values in found], pa.string())
            for key in dict.fromkeys(key for values in found for key in values)
            if key.casefold() not in stored
        }
        added = [(key, values.type) for key, values in self._typed_partitions(Wanted()).items()]
        self.schema = pa.schema([*inner.schema, *added])

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        partitions = self._typed_partitions(wanted)
        reworded = replace(wanted, notify=lambda notice: wanted.notify(self._copies.reword(notice)))
        try:
            for chunk in self._inner.chunks(reworded):
                path, table = self._copies.original(chunk.origin), chunk.table
                for key, values in partitions.items():
                    value = values[self._places[path]]
                    table = table.append_column(key, pa.repeat(value, len(table)))
                yield replace(chunk, table=table, origin=str(path))
        except ArrowGraphError as error:
            self._copies.reword_error(error)
            raise

    def split(self, wanted: Wanted) -> Sequence[Source]:
        if self._copies.originals:  # they are on this machine only
            return []
        partitions, parts = self._typed_partitions(wanted), []
        for inner in self._inner.split(wanted):
            part, (path,) = copy(self), inner.files
            part._inner, part.files, part.name, part._places = inner, [path], str(path), {path: 0}
            place = [self._places[path]]
            part._partitions = {key: values.take(place) for key, values in partitions.items()}
            part._is_part = True
            parts.append(part)
        return parts

    def _typed_partitions(self, wanted: Wanted) -> dict[str, pa.Array]:
        typed = dict(self._partitions)
        for key, cells in self._partitions.items():
            if key not in wanted.verbatim and not self._is_part:
                column = ColumnType(key, key in wanted.numeric, ".", only_decimal=True)
                column.add(cells)
                typed[key], bad = column.convert(cells, column.settle(self.name))
                if len(bad):
                    raise InputError(f"The folder {key}={cells[bad[0]]} does not name a number.")
        return typed


def _partition_of(path: Path, roots: Sequence[Path]) -> dict[str, str | None]:
    """The `key=value` folders below the folder that the user named, or else just above the file."""
    root = next((root for root in roots if root in path.parents), None)
    if root is not None:
        folders = [name for name in path.relative_to(root).parent.parts if "=" in name]
    else:
        folders = list(takewhile(lambda name: "=" in name, reversed(path.parent.parts)))[::-1]
    pairs = [map(unquote, name.split("=", 1)) for name in folders]
    return {key: None if value in ("", _NULL_PARTITION) else value for key, value in pairs if key}

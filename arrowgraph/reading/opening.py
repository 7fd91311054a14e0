"""Choosing the reader for a source, and what all files share: partition folders and copies."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from arrowgraph.exceptions import ArrowGraphError, InputError, WriteError
from arrowgraph.reading.cells import ColumnType
from arrowgraph.reading.columnar import IpcSource, ParquetSource
from arrowgraph.reading.delimited.source import DelimitedSource
from arrowgraph.reading.files import (
    expand,
    is_compressed,
    is_workbook,
    local_path,
    open_bytes,
    refuse_avro_message,
    table_format,
)
from arrowgraph.reading.json.source import JsonSource
from arrowgraph.reading.libraries import DeltaSource, csv_options, write_sheet
from arrowgraph.reading.lines import evident_encoding
from arrowgraph.reading.memory import MemorySource
from arrowgraph.reading.networkx_graphs import (
    GRAPH_FORMATS,
    EdgeListSource,
    format_of_graph,
    graph_file_source,
    graph_source,
    is_graph,
)
from arrowgraph.reading.pyg_graphs import pyg_tables
from arrowgraph.reading.source import Chunk, ColumnRequest, ReadOptions, Source
from arrowgraph.reading.specs import Edges, Nodes

_HEAD_BYTES = 4096
_MAGIC = {
    b"PAR1\x15": "Parquet",
    b"Obj\x01": "Avro",
    b"ARROW1\0\0": "Arrow IPC",
    b"\xff\xff\xff\xff": "Arrow IPC",
}
_BINARY_SUFFIXES = {
    ".parquet": "Parquet",
    ".avro": "Avro",
    ".arrow": "Arrow IPC",
    ".feather": "Arrow IPC",
}
_JSON_START = re.compile(r'(?:\s|//.*|#.*|```.*)*+(?:\{\s*["}]|\[\s*[\[{\]"]|\[[-\d ].*,.*\],?\n)')
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1a]")

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def open_source(
    source: Any,
    options: ReadOptions,
    mentioned: Collection[str] = (),
    without: Collection[Path] = (),
) -> Source:
    """One table from files (a path, glob, folder or list of them) or from an object in memory.

    A file's content tells its format. `mentioned` are the column names that the user gave: a row
    of text that holds one of them is a header. The files `without` are left out.
    """
    entries = source if isinstance(source, list | tuple) else [source]
    if entries and not isinstance(entries[0], str | os.PathLike):
        if is_graph(source):
            return graph_source(source, options)
        return MemorySource(source, options)
    roots = [folder for entry in entries if (folder := local_path(entry)).is_dir()]
    if len(entries) == len(roots) == 1 and table_format(roots[0]) == "Delta":
        return DeltaSource(roots[0], options, without)
    copies = Copies()
    paths = [
        path if path.is_file() else copies.add(path, decompress=False)
        for path in expand(source)
        if path not in without
    ]
    notices = _inside_tables(paths)
    try:
        readable = paths
        if any(map(is_workbook, paths)):
            readable = [_as_csv(path, options, copies, notices) for path in paths]
            options = replace(options, **csv_options(options))
        inner = _open_files(readable, options, mentioned, copies)
        if readable is not paths:
            inner.takes = inner.takes - {"delimiter", "encoding", "escape"} | {"sheet"}
        return FileSource(inner, paths, copies, roots, notices)
    except ArrowGraphError as error:
        error.args = (copies.reword(" ".join([str(error), *notices])),)
        raise


def graph_tables(spec: Edges, notify: Callable[[str], None]) -> list[Edges | Nodes]:
    """The tables of a source that is a whole graph, with `spec`'s arguments; none for another."""
    entries = spec.source if isinstance(spec.source, list | tuple) else [spec.source]
    if tables := pyg_tables(spec, notify):
        return tables
    if entries and isinstance(entries[0], str | os.PathLike):
        if table_format(local_path(entries[0])):
            return []
        first = expand(entries[0])[0]
        if not first.is_file() or is_workbook(first):
            return []
        if _format_of(first, spec._read_options(0)) not in GRAPH_FORMATS:
            return []
    elif not is_graph(spec.source):
        return []
    ends: dict[str, Any] = {end: end for end in ("src", "dst") if getattr(spec, end) is None}
    ends["node_rows"] = False  # a graph's edge to the node -1 is an edge
    if spec.src_type != spec.dst_type:
        notify("With two node types, only the graph's edges are read, and not its nodes.")
        return [replace(spec, **ends)]
    nodes = Nodes(spec.source, key="key", node_type=spec.src_type, encoding=spec.encoding)
    return [nodes, replace(spec, **ends)]


def _inside_tables(paths: Sequence[Path]) -> list[str]:
    """A notice for each Delta, Iceberg or Hudi table whose files are named one by one."""
    folders = {path.absolute().parent for path in paths if path.suffix == ".parquet"}
    return [
        f"The files lie in the {name} table {folder}, and are read without its log, so deleted "
        "and replaced rows may be among them. Give the table's folder as the source."
        for folder in sorted({each for folder in folders for each in (folder, *folder.parents)})
        if (name := table_format(folder))
    ]


def _as_csv(path: Path, options: ReadOptions, copies: Copies, notices: list[str]) -> Path:
    if not is_workbook(path):
        raise InputError(f"{path} is no workbook, as other files of its source are. Use a glob.")
    with copies.writing(path) as target:
        notices += write_sheet(path, target, options)
    return target


def _open_files(
    paths: Sequence[Path], options: ReadOptions, mentioned: Collection[str], copies: Copies
) -> Source:
    by_format: dict[str, list[Path]] = {}
    for path in paths:
        if name := _format_of(path, options):
            by_format.setdefault(name, []).append(path)
    if not by_format:
        raise InputError(f"{paths[0]} is empty.")
    if len(by_format) > 1:
        examples = ", ".join(f"{files[0]} is {name}" for name, files in by_format.items())
        raise InputError(
            f"The files of a source must have one format, but {examples}. Choose with a glob."
        )
    ((name, files),) = by_format.items()
    if name == "delimited text":
        return DelimitedSource(files, options, mentioned)
    if name == "JSON":
        return JsonSource(files, options)
    if name == "NetworkX's edge list":
        return EdgeListSource(files, options)
    if name in GRAPH_FORMATS:
        if copies.originals:
            raise InputError(
                f"{files[0]} is a pipe, and {name} is read twice, for its nodes and its edges. "
                "Save it as a file."
            )
        return graph_file_source(files, name, options)
    if name == "Avro":
        from arrowgraph.reading.avro.source import AvroSource  # slow to import

        return AvroSource(files, options)
    files = [copies.add(path, decompress=True) if is_compressed(path) else path for path in files]
    return (ParquetSource if name == "Parquet" else IpcSource)(files, options)


def _format_of(path: Path, options: ReadOptions) -> str | None:
    """None for an empty file, as Spark leaves for an empty partition."""
    with open_bytes(path) as stream:
        head = stream.read(_HEAD_BYTES)
    for magic, name in _MAGIC.items():
        if head.startswith(magic):
            return name
    if options.encoding is None:
        refuse_avro_message(head, path)
    text = head.decode(options.encoding or evident_encoding(head) or "utf-8", "replace")
    text = text.lstrip("\ufeff").replace("\r", "\n")
    if not text.strip() and len(head) < _HEAD_BYTES:
        return None
    if graph_format := format_of_graph(text, options):
        return graph_format
    if options.delimiter is None and _JSON_START.match(text):
        return "JSON"
    if len(_CONTROL_CHARACTER.findall(text)) > 2 + len(text) / 25 and options.delimiter is None:
        if claimed := _BINARY_SUFFIXES.get(path.suffix.lower()):
            return claimed  # its reader says what is wrong
        raise InputError(
            f"{path} is not text, Parquet, Avro or Arrow IPC. If it is an archive, unpack it; if "
            "it is text after all, give encoding= or delimiter=."
        )
    return "delimited text"


class Copies:
    """Plain temporary copies of pipes and compressed files, removed with this object."""

    def __init__(self) -> None:
        self.originals: dict[str, Path] = {}
        self._folder: Path | None = None

    def add(self, path: Path, *, decompress: bool) -> Path:
        with (
            self.writing(path) as target,
            open_bytes(path) if decompress else open(path, "rb") as data,
            target.open("wb") as to,
        ):
            shutil.copyfileobj(data, to)
        return target

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """Where to write what stands for `path`."""
        if self._folder is None:
            self._folder = Path(tempfile.mkdtemp(prefix="arrowgraph-"))
            weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        original = self.original(path)
        target = self._folder / f"{len(self.originals)}-{original.name}"
        self.originals[str(target)] = original
        try:
            yield target
        except OSError as error:
            raise WriteError(
                f"Cannot copy {original} to {self._folder}: {error}. TMPDIR chooses the folder."
            ) from error

    def original(self, path: Path | str) -> Path:
        return self.originals.get(str(path), Path(path))

    def reword(self, message: str) -> str:
        """A message with the user's own paths in place of the copies."""
        for target, original in self.originals.items():
            message = message.replace(target, str(original))
        return message

    def reword_error(self, error: ArrowGraphError) -> None:
        error.args = (self.reword(str(error)),)


class FileSource(Source):
    """A format's source, under the user's file names and with `key=value` folders as columns.

    `files` can be read again: a pipe is listed as its copy.
    """

    def __init__(
        self,
        inner: Source,
        files: Sequence[Path],
        copies: Copies,
        roots: Sequence[Path],
        notices: Sequence[str] = (),
    ) -> None:
        self._inner, self._copies, self._notices = inner, copies, notices
        self._is_part = False  # a part's partition values have their types already
        self.files, self.named, self.decimal = files, inner.named, inner.decimal
        self.takes = inner.takes
        self.traits = replace(
            inner.traits, advice=copies.reword(" ".join([*notices, inner.traits.advice]).strip())
        )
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
        added = [
            (key, values.type) for key, values in self._typed_partitions(ColumnRequest()).items()
        ]
        self.schema = pa.schema([*inner.schema, *added])

    def chunks(self, request: ColumnRequest) -> Iterator[Chunk]:
        partitions = self._typed_partitions(request)
        reworded = replace(
            request, notify=lambda notice: request.notify(self._copies.reword(notice))
        )
        for notice in self._notices:
            reworded.notify(notice)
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

    def split(self, request: ColumnRequest) -> Sequence[Source]:
        if self._copies.originals:  # they are on this machine only
            return []
        partitions, parts = self._typed_partitions(request), []
        for inner in self._inner.split(request):
            part, (path,) = copy(self), inner.files
            part._inner, part.files, part.name, part._places = inner, [path], str(path), {path: 0}
            place = [self._places[path]]
            part._partitions = {key: values.take(place) for key, values in partitions.items()}
            part._is_part = True
            parts.append(part)
        return parts

    def _typed_partitions(self, request: ColumnRequest) -> dict[str, pa.Array]:
        typed = dict(self._partitions)
        for key, cells in self._partitions.items():
            if key not in request.verbatim and not self._is_part:
                column = ColumnType(key, key in request.numeric, ".", only_decimal=True)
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

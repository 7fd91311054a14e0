"""Choosing the reader for a source."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from arrowgraph.exceptions import ArgumentError, ArrowGraphError, InputError
from arrowgraph.reading.base import ReadOptions, Source
from arrowgraph.reading.columnar import IpcSource, ParquetSource
from arrowgraph.reading.delimited.source import DelimitedSource
from arrowgraph.reading.encodings import check_encoding, evident_encoding
from arrowgraph.reading.files import expand, is_compressed, open_bytes
from arrowgraph.reading.json.source import JsonSource
from arrowgraph.reading.memory import MemorySource
from arrowgraph.reading.wrapping import Copies, FileSource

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
    _check(options)
    entries = source if isinstance(source, list | tuple) else [source]
    if entries and not isinstance(entries[0], str | os.PathLike):
        return MemorySource(source, options)
    copies = Copies()
    paths = [
        path if path.is_file() else copies.add(path, decompress=False)
        for path in expand(source)
        if path not in without
    ]
    roots = [folder for entry in entries if (folder := Path(entry).expanduser()).is_dir()]
    try:
        return FileSource(_open_files(paths, options, mentioned, copies), paths, copies, roots)
    except ArrowGraphError as error:
        copies.reword_error(error)
        raise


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
    if name == "Avro":
        from arrowgraph.reading.avro import AvroSource  # may load the compiler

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
    text = head.decode(options.encoding or evident_encoding(head) or "utf-8", "replace")
    text = text.lstrip("\ufeff").replace("\r", "\n")
    if not text.strip() and len(head) < _HEAD_BYTES:
        return None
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


def _check(options: ReadOptions) -> None:
    if options.encoding is not None:
        check_encoding(options.encoding)
    if options.decimal not in (None, ".", ","):
        raise ArgumentError(f"decimal must be '.' or ',', not {options.decimal!r}.")
    if options.skip_rows is not None and not (
        isinstance(options.skip_rows, int) and options.skip_rows >= 0
    ):
        raise ArgumentError(f"skip_rows must be 0 or more lines, not {options.skip_rows!r}.")
    if options.header not in (None, True, False):
        raise ArgumentError(f"header must be True or False, not {options.header!r}.")
    names = options.names
    if isinstance(names, str) or not all(isinstance(name, str) for name in names or ()):
        raise ArgumentError(f"names must be a list of column names, not {names!r}.")

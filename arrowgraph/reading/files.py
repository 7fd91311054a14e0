"""From what the user names to files, and from a file to its decompressed bytes."""

from __future__ import annotations

import bz2
import glob
import gzip
import io
import lzma
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath
from typing import IO, Any, BinaryIO
from urllib.parse import unquote, urlsplit

from arrowgraph.exceptions import (
    ArgumentError,
    ArgumentTypeError,
    ArrowGraphError,
    InputError,
    NotFoundError,
)

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, zstd.ZstdError)
_TABLE_SUFFIXES = "csv|tsv|jsonl?|ndjson|parquet|pq|avro|arrow|feather"  # citation.csv is data
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "META-INF/manifest.xml"}
_WAYS_IN = {
    "Delta": "Give its folder as a source of its own or, to a decoder, pass "
    "deltalake.DeltaTable(path).scan().",
    "Iceberg": "Read it with pyiceberg, and convert table.scan().to_arrow_batch_reader().",
    "Hudi": "Read a snapshot with the package hudi or with Spark, and convert its Arrow batches.",
}
_AVRO_FRAMINGS = {
    "Confluent's wire format (a zero byte, then a schema's id)": rb"(?!\0{5})\0\0[\0-\x0f]",
    "Avro's single-object encoding (C3 01, then a fingerprint)": rb"\xc3\x01",
}
_NOTES = re.compile(
    rf"(readme|licen[cs]e|citation)(\.(?!({_TABLE_SUFFIXES})$)\w+)?|.*\.(crc|md|md5|sha\d*)",
    re.IGNORECASE,
)


def expand(source: Any) -> list[Path]:
    """The files that a path, glob, folder or list of them names, each once.

    A list keeps its order; a glob's or folder's files are in natural order (part-2 before
    part-10). Folders are searched to any depth, without hidden files, names that start with `_`,
    checksums and READMEs.
    """
    entries = source if isinstance(source, list | tuple) else [source]
    if not entries:
        raise ArgumentError("The list of sources is empty.")
    files: dict[str, Path] = {}
    for entry in entries:
        for path in _expand_one(entry):
            files.setdefault(os.path.realpath(path), path)
    return list(files.values())


def open_bytes(path: Path) -> BinaryIO:
    """A forward-only stream of the content of a plain, gz, zst, bz2, xz or zip file.

    The first bytes tell the compression, whatever the name. Damage is an `InputError`.
    """
    with ExitStack() as resources, _reporting_damage(path):
        file = resources.enter_context(open(path, "rb"))
        decompress = _decompressor(file.peek(10))
        content = resources.enter_context(decompress(file)) if decompress else file
        return io.BufferedReader(_Content(content, path, resources.pop_all()))


def is_workbook(path: Path) -> bool:
    """Excel's .xlsx, .xlsb or .xls, or OpenDocument's .ods."""
    with _reporting_damage(path), open(path, "rb") as file:
        if (head := file.read(8)).startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(file) as archive:
                return bool(_WORKBOOK_PARTS & set(archive.namelist()))
        return head == b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"


def is_compressed(path: Path) -> bool:
    with _reporting_damage(path), open(path, "rb") as file:
        return _decompressor(file.read(10)) is not None


def table_format(folder: Path) -> str | None:
    """The format of a folder whose own log says which of its files hold live rows."""
    if (folder / "_delta_log").is_dir():
        return "Delta"
    if (folder / ".hoodie").is_dir():
        return "Hudi"
    return "Iceberg" if any((folder / "metadata").glob("*.metadata.json*")) else None


def refuse_avro_message(head: bytes, path: Path) -> None:
    """A message from a queue has the id of its schema, where a container file has the schema."""
    for framing, start in _AVRO_FRAMINGS.items():
        if re.match(start, head):
            raise InputError(
                f"{path} is no Avro container file, and starts like a message in {framing}, which "
                "does not hold its schema. Decode the messages with that schema "
                "(fastavro.schemaless_reader), and pass the records as a list or to a decoder."
            )


def _expand_one(entry: Any) -> list[Path]:
    text = _local_text(entry)
    path = Path(text)
    if os.path.isdir(text):
        files = list(_data_files(path))
        if not files:
            raise NotFoundError(f"The folder {text} holds no data files.")
        return files
    if os.path.exists(text):
        return [path]
    if not re.search(r"[*?\[]", text):
        raise NotFoundError(f"There is no file or folder {text!r}.")
    files = [file for match in _matches(text) for file in _data_files(match)]
    if not files:
        raise NotFoundError(f"No file matches {text!r}.")
    return files


def local_path(entry: Any) -> Path:
    return Path(_local_text(entry))


def _local_text(entry: Any) -> str:
    if not isinstance(entry, str | os.PathLike):
        raise ArgumentTypeError(f"Expected a path, a glob or a folder, not {type(entry).__name__}.")
    text = os.fspath(entry)
    if text.startswith("file://"):
        return unquote(urlsplit(text).path)
    if scheme := re.match(r"([a-z][a-z0-9+]+)://", text):
        raise ArgumentError(f"Cannot read {scheme[0]} sources. Copy the files to a local folder.")
    return os.path.expanduser(text)


def _matches(pattern: str) -> list[Path]:
    # Brackets in the name of a folder that exists are not a pattern.
    root = next(folder for folder in Path(pattern).parents if folder.is_dir())
    found = glob.glob(str(Path(pattern).relative_to(root)), root_dir=root, recursive=True)
    kept = [name for name in found if all(map(_is_data, PurePath(name).parts))]
    return [root / name for name in sorted(kept, key=natural_order)]


def _data_files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    if name := table_format(path):
        raise InputError(
            f"{path} is a table of {name}, whose files also hold deleted and replaced rows. "
            + _WAYS_IN[name]
        )
    with _reporting_damage(path):
        names = sorted(filter(_is_data, os.listdir(path)), key=natural_order)
    for name in names:
        yield from _data_files(path / name)


def _is_data(name: str) -> bool:
    is_partition = "=" in name and not name.startswith(".")
    return is_partition or not (name.startswith((".", "_")) or _NOTES.fullmatch(name))


def natural_order(name: str) -> tuple[list[int | str], str]:
    pieces = re.split(r"([0-9]+)", name)
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], name


def _decompressor(head: bytes) -> Callable[[Any], Any] | None:
    if head.startswith(b"\x1f\x8b"):
        return gzip.open
    if re.match(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", head):
        return zstd.open
    if re.match(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", head):
        return bz2.open
    if head.startswith(b"\xfd7zXZ\x00"):
        return lzma.open
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _only_member
    return None


@contextmanager
def _only_member(file: BinaryIO) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(file) as archive:
        if _WORKBOOK_PARTS & set(archive.namelist()):
            raise InputError(f"{file.name} is a workbook, which has no lines. Save it as CSV.")
        names = [
            member.filename
            for member in archive.infolist()
            if not member.is_dir() and all(map(_is_data, PurePath(member.filename).parts))
        ]
        if len(names) != 1:
            raise InputError(
                f"{file.name} must hold one data file, and holds {len(names)}: {names[:5]}. "
                "Unpack it, and name the files to read."
            )
        try:
            content = archive.open(names[0])
        except RuntimeError as error:  # a password, or an unknown method
            raise InputError(f"Cannot read {file.name}: {error}. Unpack it first.") from error
        with content:
            yield content


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except ArrowGraphError:
        raise
    except FileNotFoundError:
        raise NotFoundError(f"There is no file {str(path)!r}.") from None
    except PermissionError:
        raise InputError(f"Cannot read {path}: permission denied.") from None
    except _DAMAGE as error:
        raise InputError(f"Cannot read {path}, which is damaged or cut short: {error}") from error


class _Content(io.RawIOBase):
    def __init__(self, stream: Any, path: Path, resources: ExitStack) -> None:
        self._stream, self._path, self._resources = stream, path, resources

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _reporting_damage(self._path):
            return self._stream.readinto(buffer)

    def close(self) -> None:
        self._resources.close()
        super().close()

"""Reading meta.json and the version files, and their bytes. docs/format.md specifies them."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from arrowgraph.exceptions import ArrowGraphError, DatasetError, FormatVersionError, NotFoundError
from arrowgraph.storage.history import History, Version
from arrowgraph.storage.location import Location, Remote
from arrowgraph.storage.meta import FORMAT_VERSION, Meta, StoredFiles

META_NAME = "meta.json"
VERSIONS = "_versions"
TABLES = ("edges", "nodes", "node_events", "node_labels", "rejects")
TOKEN_BYTES = 8  # in an object store, a vacuum leaves only this of a version file

# What a dataset may list under `requires` and `requires_to_write`.
FEATURES: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Commit:
    """One commit's `document`, as read from `path`. Its parts are parsed when first needed."""

    path: Location
    document: Mapping[str, Any]

    @classmethod
    def of(cls, path: Location, meta: Meta, history: History | None, **more: Any) -> Commit:
        document = meta.to_json()
        document["arrowgraph"].update(requires=[], requires_to_write=[], **more)
        if history is not None:
            document["arrowgraph"]["history"] = history.to_json()
        commit = cls(path, document)
        vars(commit).update(meta=meta, history=history)
        return commit

    @cached_property
    def meta(self) -> Meta:
        with _parsing(self.path):
            meta = Meta.from_json(self.document)
            _check(meta)
            return meta

    @cached_property
    def history(self) -> History:
        """For format 1, the one that its migration will write."""
        if self.is_format_1:
            only = Version.of(self.meta, manifest_name(self.meta.version, "migrated"))
            return History(0, "", only.version, (only,))
        with _parsing(self.path):
            history = History.from_json(self._ours["history"])
            for version in history.versions:
                _check_inside(version.file)
            return history

    @property
    def dataset_id(self) -> str | None:
        return self._ours.get("dataset_id")

    @property
    def is_format_1(self) -> bool:
        return bool(self._ours["format_version"] == 1)

    @property
    def is_published(self) -> bool:
        """Whether this is meta.json, and its binaries are in place."""
        return str(self.path).endswith(META_NAME) and not self._ours.get("publishing")

    @cached_property
    def encoded(self) -> bytes:
        return encode(self.document)

    def compressed(self) -> bytes:
        return bytes(pa.compress(self.encoded, "zstd", asbytes=True))

    def check_features(self, key: str, purpose: str) -> None:
        with _parsing(self.path):
            lacking = sorted(set(self._ours.get(key, ())) - FEATURES)
        if lacking:
            raise FormatVersionError(
                f"{self.path} needs features that this arrowgraph lacks: {lacking}. Upgrade "
                f"arrowgraph to {purpose} the dataset."
            )

    @property
    def _ours(self) -> Mapping[str, Any]:
        return self.document["arrowgraph"]


def commit_name(number: int) -> str:
    return f"{VERSIONS}/{number:08}.json.zst"


def manifest_name(version: int, token: str) -> str:
    """For a version that a migration or an erasure describes, in place of its own commit."""
    return f"{VERSIONS}/v{version:06}-{token}.json.zst"


def is_dataset(folder: Location) -> bool:
    """Whether `folder` has a meta.json of ours, of any format version."""
    try:
        return "arrowgraph" in _document(folder / META_NAME, _root_bytes(folder))
    except (NotFoundError, DatasetError):
        return False


def read_meta(folder: Location) -> Meta:
    """What meta.json says, as DeepGNN's engine sees it. It may be a commit behind."""
    return read_root(folder).meta


def read_root(folder: Location) -> Commit:
    path = folder / META_NAME
    document = _document(path, _root_bytes(folder))
    if "arrowgraph" not in document:
        if "binary_data_version" in document:
            raise DatasetError(
                f"{folder} holds DeepGNN binaries but no Parquet. Make a dataset of it with: "
                f"arrowgraph convert {folder} DEST --dtypes node.0=float32 (one dtype a feature "
                "slot; slots without one are kept as bytes)."
            )
        raise DatasetError(f"{folder} is not a dataset: its {META_NAME} is another program's.")
    return _readable(folder, Commit(path, document))


def read_newest(folder: Location) -> Commit:
    """meta.json, or a later commit that has not been published yet. It lists no folder."""
    try:
        newest = read_root(folder)
    except NotFoundError:
        # On a disk, a first commit without its meta.json is undone, so it must not be seen.
        if isinstance(folder, Path) or folder.is_http or not (found := _last_after(folder, 0)):
            raise
        return found
    # Web servers answer in many ways for a file that they lack.
    if newest.is_format_1 or (isinstance(folder, Remote) and folder.is_http):
        return newest
    return _last_after(folder, newest.history.commit) or newest


def read_version_file(folder: Location, name: str) -> Commit | None:
    """None if it is absent or has been vacuumed."""
    data = _version_bytes(folder, name)
    return None if data is None else _decompressed(folder, name, data)


def writer_of(folder: Location, number: int) -> str | None:
    """The token of the writer who made this commit; None if it has no file."""
    name = commit_name(number)
    if (data := _version_bytes(folder, name)) is None:
        return None
    commit = _decompressed(folder, name, data)
    return data.decode(errors="replace") if commit is None else commit.history.token


def root_stamp(folder: Location) -> object:
    """A value that changes whenever meta.json does, without reading it. None if there is none."""
    try:
        if isinstance(folder, Path):
            status = os.stat(f"{folder}/{META_NAME}")
            return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size
        with (folder / META_NAME).reaching() as (files, path):
            return files.info(path).get("ETag") if folder.is_s3 else None
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None


def encode(document: Any) -> bytes:
    return json.dumps(document).encode()  # an indent would give up the C encoder


def _last_after(folder: Location, number: int) -> Commit | None:
    last = None
    while (data := _version_bytes(folder, commit_name(number + 1))) is not None:
        number += 1
        last = _decompressed(folder, commit_name(number), data) or last
    return last


def _version_bytes(folder: Location, name: str) -> bytes | None:
    try:
        return (folder / name).read_bytes()
    except FileNotFoundError:
        return None
    except ArrowGraphError:
        raise
    except OSError as error:
        raise _damaged(folder / name, str(error)) from error


def _decompressed(folder: Location, name: str, data: bytes) -> Commit | None:
    if len(data) == TOKEN_BYTES:
        return None
    path = folder / name
    with _parsing(path):
        text = pa.CompressedInputStream(pa.BufferReader(data), "zstd").read()
    return _readable(folder, Commit(path, _document(path, text)))


def _readable(folder: Location, commit: Commit) -> Commit:
    with _parsing(commit.path):
        if (written := commit.document["arrowgraph"]["format_version"]) > FORMAT_VERSION:
            raise FormatVersionError(
                f"{folder} is in format version {written}, and this arrowgraph reads up to "
                f"version {FORMAT_VERSION}. Upgrade arrowgraph to open it."
            )
    commit.check_features("requires", "open")
    return commit


def _root_bytes(folder: Location) -> bytes:
    path = folder / META_NAME
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        if not isinstance(folder, Path):
            cause = f"has no {META_NAME}."
        elif folder.is_file():
            cause = f"is a file. Make a dataset of it with: arrowgraph convert {folder} DEST"
        else:
            cause = f"has no {META_NAME}." if folder.is_dir() else "does not exist."
        raise NotFoundError(f"No dataset here: {folder} {cause}") from None
    except ArrowGraphError:
        raise
    except OSError as error:
        raise _damaged(path, str(error)) from error


def _document(path: Location, data: bytes) -> dict[str, Any]:
    try:
        document = json.loads(data)
    except ValueError as error:
        raise _damaged(path, str(error)) from error
    if not isinstance(document, dict):
        raise _damaged(path, "it is not a JSON object")
    return document


@contextmanager
def _parsing(path: Location) -> Iterator[None]:
    try:
        yield
    except ArrowGraphError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, OSError) as error:
        raise _damaged(path, f"{type(error).__name__}: {error}") from error


def _check(meta: Meta) -> None:
    for table in ("edges", "nodes"):
        if not meta.tables[table].files:
            raise ValueError(f"it lists no file of {table}")
    for name in meta.tables.keys() - TABLES:
        raise ValueError(f"it lists an unknown table {name!r}")
    assert isinstance(meta.binary_files, StoredFiles)
    for path in (*(file.path for file in meta.parquet_files), *meta.binary_files.paths):
        _check_inside(path)


def _check_inside(path: str) -> None:
    # A writer deletes listed files, so none may lie elsewhere.
    if path.startswith("/") or (".." in path and ".." in path.split("/")):
        raise ValueError(f"it lists {path!r}, which is outside the dataset")


def _damaged(path: Location, cause: str) -> DatasetError:
    return DatasetError(
        f"{path} cannot be read ({cause}). Restore it, or convert the source again."
    )

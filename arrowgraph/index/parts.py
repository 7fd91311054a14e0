"""A part is a few arrays that are built together, such as one column of one segment.

On disk it is a folder, which appears whole by a rename and is never written again.
"""

from __future__ import annotations

import json
import os
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import xxhash

from arrowgraph.index.arrays import CHUNK_BYTES, Array, ArrayWriter

_FORMAT = b"index 3"
_MANIFEST = "manifest"
# Up to here a file is checksummed on every opening. A larger one, only if it has been touched.
ALWAYS_CHECKED_BYTES = 32 << 20

# By device and inode. Graphs of one dataset share their descriptors and maps.
_open_arrays: WeakValueDictionary[tuple[int, int], Array] = WeakValueDictionary()


@dataclass(frozen=True)
class Part:
    """`notes` are what its builder had to say about `arrays`, as JSON's types."""

    arrays: Mapping[str, Array]
    notes: Mapping[str, Any]


@dataclass
class Draft:
    """A part under construction. Its builder tells `progress` the share that is done."""

    create: Callable[[str], int]
    progress: Callable[[float], None] = lambda share: None
    writers: dict[str, ArrayWriter] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)

    def writer(self, name: str, dtype: Any, row_shape: tuple[int, ...] = ()) -> ArrayWriter:
        self.writers[name] = ArrayWriter(self.create(name), dtype, row_shape)
        return self.writers[name]

    def finish(self) -> Part:
        return Part({name: each.finish() for name, each in self.writers.items()}, self.notes)


@dataclass(frozen=True)
class Recipe:
    """How to build the part `name`. `build` must not ask for another part that is not open yet.

    `label` and `rows` tell a waiting user what it is and how much work.
    """

    name: str
    build: Callable[[Draft], None]
    label: str
    rows: int


def seal(folder: Path, draft: Draft) -> None:
    """Write the manifest that vouches for the draft's files in `folder`."""
    files = {}
    for name, array in draft.finish().arrays.items():
        writer = draft.writers[name]
        if array.nbytes > ALWAYS_CHECKED_BYTES:
            os.fsync(writer.descriptor)
        files[name] = {
            "form": [array.dtype.str, array.row_shape, array.rows],
            "checksum": writer.checksum,
            "modified": os.fstat(writer.descriptor).st_mtime_ns,
        }
    _write_manifest(folder / _MANIFEST, {"files": files, "notes": draft.notes})


def open_part(folder: Path) -> Part | None:
    """None if it is missing, damaged or of another format."""
    try:
        checksum, _, text = (folder / _MANIFEST).read_bytes().partition(b"\n")
        if checksum != _checksum(text):
            return None
        manifest, arrays = json.loads(text), {}
        for name, file in manifest["files"].items():
            if (array := _open_array(folder / name, file)) is None:
                return None
            arrays[name] = array
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    if json.dumps(manifest).encode() != text:  # a copy with new times, now checked
        with suppress(OSError):
            staged = folder / f"{_MANIFEST}.{uuid.uuid4().hex}"
            _write_manifest(staged, manifest)
            os.replace(staged, folder / _MANIFEST)
    return Part(arrays, manifest["notes"])


def _open_array(path: Path, file: dict[str, Any]) -> Array | None:
    descriptor, (dtype, row_shape, rows) = os.open(path, os.O_RDONLY), file["form"]
    array = Array(descriptor, np.dtype(dtype), tuple(row_shape), rows)
    status = os.fstat(descriptor)
    if status.st_size != array.nbytes:
        return None
    if array.nbytes <= ALWAYS_CHECKED_BYTES or status.st_mtime_ns != file["modified"]:
        checksum = xxhash.xxh3_64()
        while data := os.read(descriptor, CHUNK_BYTES // 16 + 1):
            checksum.update(data)
        if checksum.hexdigest() != file["checksum"]:
            return None
        file["modified"] = status.st_mtime_ns
    return _open_arrays.setdefault((status.st_dev, status.st_ino), array)


def _write_manifest(path: Path, manifest: Mapping[str, Any]) -> None:
    text = json.dumps(manifest).encode()
    path.write_bytes(_checksum(text) + b"\n" + text)


def _checksum(text: bytes) -> bytes:
    return xxhash.xxh3_64_hexdigest(_FORMAT + text).encode()

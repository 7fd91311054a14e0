"""Where the key index is kept: a folder of arrays in each segment's folder of the index.

Writers and queries use it, so unlike the rest of the index it needs neither numba nor a lock. A
folder appears whole by a rename, and is never written again. Keeping it is only an economy: its
builder reads the maps that it has, whatever becomes of their files.
"""

from __future__ import annotations

import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from arrowgraph.exceptions import ArrowGraphError, DatasetError, WriteError
from arrowgraph.storage.files import checksum
from arrowgraph.storage.segments import Segment, segment_names
from arrowgraph.storage.snapshot import Snapshot

Arrays = dict[str, np.ndarray]

PREFIX = "keys"
_FORMAT = b"keys 1"
_MANIFEST = "manifest"
# Up to here a file is checksummed on every opening. A larger one, only if it has been touched.
ALWAYS_CHECKED_BYTES = 4 << 20


class Draft:
    """Arrays under construction. It never writes to a map, where a full disk would be a crash."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.dtypes: dict[str, str] = {}

    def append(self, name: str, values: np.ndarray) -> None:
        self.dtypes[name] = values.dtype.str
        with (self.folder / name).open("ab") as file:
            file.write(np.ascontiguousarray(values).data)

    def read(self, name: str) -> np.ndarray:
        return _mapped(self.folder / name, self.dtypes[name])

    def take_out(self, name: str) -> np.ndarray:
        values = np.fromfile(self.folder / name, self.dtypes.pop(name))
        (self.folder / name).unlink()
        return values


def arrays_of(
    snapshot: Snapshot,
    segment: Segment,
    name: str,
    build: Callable[[Draft], None],
    unkept: Path | None = None,
) -> Arrays:
    """The segment's arrays of this `name`, mapped, and built if they are not there.

    With `unkept` they are built under that folder, and not added to the index.
    """
    for index in snapshot.index_folders():
        if (arrays := _opened(index / segment.name / name)) is not None:
            return arrays
    home = None
    with suppress(DatasetError):  # no folder is writable
        home = None if unkept else snapshot.index_dir() / segment.name
    try:
        with _drafted(snapshot, home, unkept) as draft:
            build(draft)
            arrays = {each: draft.read(each) for each in draft.dtypes}
            if home is not None:
                _publish(snapshot, draft, home / name)
            return arrays
    except ArrowGraphError:
        raise
    except OSError as error:
        if home is not None and isinstance(error, FileNotFoundError):  # swept meanwhile
            return arrays_of(snapshot, segment, name, build, Path(tempfile.gettempdir()))
        raise WriteError(
            f"Could not index the keys of {snapshot.path}: {error}. The dataset is unharmed. Free "
            "some disk space and try again."
        ) from error


@contextmanager
def _drafted(snapshot: Snapshot, home: Path | None, unkept: Path | None) -> Iterator[Draft]:
    folder = (home or unkept or Path(tempfile.gettempdir())) / f"{PREFIX}.{uuid.uuid4().hex}"
    if home is not None:
        _sweep(snapshot, home.parent)
    folder.mkdir(0o777 if home else 0o700, parents=True)
    try:
        yield Draft(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        if home is not None:
            with suppress(OSError):
                home.rmdir()


def _publish(snapshot: Snapshot, draft: Draft, target: Path) -> None:
    files = {}
    for name, dtype in draft.dtypes.items():
        with (path := draft.folder / name).open("rb") as file:
            if (status := path.stat()).st_size > ALWAYS_CHECKED_BYTES:
                os.fsync(file.fileno())
        files[name] = [dtype, status.st_size, checksum(path), status.st_mtime_ns]
    text = json.dumps(files).encode()
    (draft.folder / _MANIFEST).write_bytes(_sum(text) + b"\n" + text)
    if _opened(target) is not None:  # another builder was first, with the same bytes
        return
    shutil.rmtree(target, ignore_errors=True)
    with suppress(OSError):
        draft.folder.rename(target)
    try:
        snapshot.check_stored()  # an erasure may have cleared the index during the build
    except DatasetError:
        shutil.rmtree(target, ignore_errors=True)
        raise


def _opened(folder: Path) -> Arrays | None:
    """None if it is missing, damaged or of another format."""
    try:
        written, _, text = (folder / _MANIFEST).read_bytes().partition(b"\n")
        if written != _sum(text):
            return None
        arrays = {}
        for name, (dtype, size, digest, modified) in json.loads(text).items():
            status = (path := folder / name).stat()
            if status.st_size != size:
                return None
            if size <= ALWAYS_CHECKED_BYTES or status.st_mtime_ns != modified:
                if checksum(path) != digest:
                    return None
                if status.st_mtime_ns != modified:  # a copy with new times, now checked
                    with suppress(OSError):
                        os.utime(path, ns=(status.st_atime_ns, modified))
            arrays[name] = _mapped(path, dtype)
        return arrays
    except OSError:
        return None


def _sweep(snapshot: Snapshot, index: Path) -> None:
    """Remove the keys of segments that neither this version, the newest one nor a graph reads."""
    with suppress(ArrowGraphError, OSError):
        stale = {path.parent.name for path in index.glob(f"*/{PREFIX}*")}
        if stale := stale - segment_names(snapshot.meta):
            stale -= segment_names(Snapshot.open(snapshot.path).meta)
            for note in index.glob("*/*/*.reading"):
                stale -= set(note.read_text().split())
        for home in (index / name for name in stale):
            for folder in home.glob(f"{PREFIX}*"):
                shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):
                home.rmdir()


def _mapped(path: Path, dtype: Any) -> np.ndarray:
    """Read-only. Unlike Python's maps, Arrow's keep no file open."""
    with pa.memory_map(os.fsencode(path)) as file:
        return np.frombuffer(file.read_buffer(), dtype)


def _sum(text: bytes) -> bytes:
    return xxhash.xxh3_64_hexdigest(_FORMAT + text).encode()

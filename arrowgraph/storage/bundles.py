"""Copies of a table's last small files as one, so that opening it does not grow with its history.

A bundle lies in the index folder: the writer leaves it there, and readers do without if it is gone.
Its name says which files it stands for, and has its checksum.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from arrowgraph.storage.files import checksum
from arrowgraph.storage.meta import DataFile
from arrowgraph.storage.snapshot import FILE, INDEX_FOLDER, Snapshot, conform, tombstone_schema

PATTERN = "bundle-*.parquet"
_NAME = re.compile(r"bundle-(\d+)-(\d+)-(\w+)-(\w+)\.parquet")
_FEWEST_FILES = 8
# Loading these rows once takes about as long as a few queries would take to open their file.
_FILE_BYTES, _FILE_ROWS = 1 << 20, 1 << 13
_TABLE_BYTES, _TABLE_ROWS = 16 << 20, 1 << 20


@dataclass(frozen=True)
class Bundle:
    """The rows of a list's files from `start` to `stop`, with their file's name in FILE."""

    path: Path
    start: int
    stop: int


def small_tail(files: Sequence[DataFile]) -> int:
    """Where the last small files begin; at the end, unless there are enough to matter."""
    start, size, rows = len(files), 0, 0
    for file in reversed(files):
        size, rows = size + file.size, rows + (file.rows or 0)
        is_small = file.size <= _FILE_BYTES and (file.rows or 0) <= _FILE_ROWS
        if not is_small or size > _TABLE_BYTES or rows > _TABLE_ROWS:
            break
        start -= 1
    return start if len(files) - start >= _FEWEST_FILES else len(files)


def bundle_of(folder: Path, files: Sequence[DataFile]) -> Bundle | None:
    """An undamaged one that reaches into the small tail of `files`."""
    for path in (folder / INDEX_FOLDER).glob(PATTERN):
        if not (name := _NAME.fullmatch(path.name)):
            continue
        start, stop = int(name[1]), int(name[2])
        if small_tail(files) < stop <= len(files) and _digest(files[start:stop]) == name[3]:
            with suppress(OSError):
                if checksum(path).endswith(name[4]):
                    return Bundle(path, start, stop)
    return None


def renew_bundles(snapshot: Snapshot) -> None:
    """Leave just the bundles of this version. The caller holds the dataset's lock."""
    folder, wanted = snapshot.path, set()
    assert isinstance(folder, Path)
    for table in snapshot.meta.tables.values():
        for files, schema in (
            (table.files, table.schema),
            (table.deletes, tombstone_schema(table)),
        ):
            if small_tail(files) < len(files):
                bundle = bundle_of(folder, files)
                if bundle is None or len(files) - bundle.stop >= _FEWEST_FILES:
                    bundle = _write(folder, files, schema, bundle)
                wanted.add(bundle.path)
    for path in set((folder / INDEX_FOLDER).glob(PATTERN)) - wanted:
        path.unlink(missing_ok=True)


def _write(
    folder: Path, files: Sequence[DataFile], schema: pa.Schema, earlier: Bundle | None
) -> Bundle:
    import pyarrow.parquet as pq  # slow to import, and readers do without it

    def read(path: Path) -> pa.Table:
        with pq.ParquetFile(path, page_checksum_verification=True) as parquet:
            return parquet.read(use_threads=False)

    start = done = small_tail(files)
    names, parts = [file.path.rpartition("/")[2] for file in files], []
    if earlier is not None and earlier.start <= start:
        rows, done = read(earlier.path), earlier.stop
        parts.append(rows.filter(pc.is_in(rows[FILE], pa.array(names[start:]))))
    for file, name in zip(files[done:], names[done:], strict=True):
        rows = read(folder / file.path)
        parts.append(rows.append_column(FILE, pa.repeat(name, len(rows))))
    schema = schema.append(pa.field(FILE, pa.string()))
    draft = folder / INDEX_FOLDER / PATTERN.replace("*", "draft")
    draft.parent.mkdir(exist_ok=True)
    whole = pa.concat_tables(conform(part, schema) for part in parts).combine_chunks()
    pq.write_table(whole, draft, use_dictionary=[FILE], write_statistics=False)
    own = checksum(draft).partition(":")[2]
    path = draft.with_name(f"bundle-{start}-{len(files)}-{_digest(files[start:])}-{own}.parquet")
    os.replace(draft, path)
    return Bundle(path, start, len(files))


def _digest(files: Sequence[DataFile]) -> str:
    return xxhash.xxh3_128_hexdigest("".join(f.path + f.checksum for f in files).encode())

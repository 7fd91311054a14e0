"""One version of a dataset, for reading."""

from __future__ import annotations

import os
import stat
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from arrowgraph._machine import user_cache
from arrowgraph.exceptions import DatasetError, NotFoundError, StaleDatasetError, StoreError
from arrowgraph.storage.connection import Database, serve_remote_files
from arrowgraph.storage.files import checksum
from arrowgraph.storage.history import Version
from arrowgraph.storage.location import Location, Remote, absolute, locate
from arrowgraph.storage.meta import ALWAYS, DataFile, Meta, TableMeta
from arrowgraph.storage.meta_file import Commit, read_newest, read_version_file, root_stamp
from arrowgraph.storage.sizes import parse_size
from arrowgraph.storage.sql import read_parquet, remote_path, text_list
from arrowgraph.storage.typed_views import typed_view_statements
from arrowgraph.storage.views import view_statements

INDEX_FOLDER = ".index"

# The columns that `stored_sql` adds.
FILE, VERSION = "arrowgraph_file_number", "arrowgraph_file_version"

_SMALL_FILE_BYTES = 1 << 20


@dataclass(frozen=True)
class Snapshot:
    """The files of one version, under the absolute `path`. It pickles.

    `erasures` counts those that the version had been through when it was opened.
    """

    path: Location
    meta: Meta
    erasures: int | None = None

    _stamp = None  # of the meta.json that last kept this version
    _opened_at = None  # the stamp of the one in which it was the newest

    def __post_init__(self) -> None:
        if isinstance(self.path, Remote):
            serve_remote_files()

    @classmethod
    def open(
        cls, path: str | os.PathLike[str] | Remote, version: int | str | None = None
    ) -> Snapshot:
        """The version with this number or tag, or the newest."""
        folder = locate(path)
        stamp = root_stamp(folder) if isinstance(folder, Path) else None
        newest = read_newest(folder)
        if version is not None:
            chosen = newest.history.find(version, folder)
            if chosen != newest.history.versions[-1]:
                return cls.of_version(absolute(folder), chosen)
        snapshot = cls.of_newest(absolute(folder), newest)
        vars(snapshot).update(_stamp=stamp, _opened_at=stamp)  # spares reading it again
        return snapshot

    @classmethod
    def of_newest(cls, folder: Location, newest: Commit) -> Snapshot:
        meta = newest.meta if newest.is_published else newest.meta.without_binaries()
        return cls(folder, meta, newest.history.versions[-1].erasures)

    @classmethod
    def of_version(
        cls, folder: Location, version: Version, *, with_binaries: bool = False
    ) -> Snapshot:
        """An earlier version. The binaries that it had may have been replaced since."""
        if (stored := read_version_file(folder, version.file)) is None:
            now = read_newest(folder).history.find(version.version, folder)
            if now.file != version.file:  # an erasure came in between
                return cls.of_version(folder, now, with_binaries=with_binaries)
            raise DatasetError(
                f"{folder / version.file} is missing, so version {version.version} cannot be "
                "opened. Restore that file."
            )
        meta = stored.meta if with_binaries else stored.meta.without_binaries()
        return cls(folder, meta, version.erasures)

    def newest(self) -> Snapshot:
        """The folder's newest version. If that is still this one, nothing is read."""
        is_unchanged = self._opened_at is not None and self._opened_at == root_stamp(self.path)
        return self if is_unchanged else Snapshot.open(self.path)

    def with_memory_limit(self, limit: int | str | None) -> Snapshot:
        """The same version, with `limit` in place of the conversion's for building its index."""
        if limit is None:
            return self
        options = {**self.meta.options, "memory_limit": parse_size(limit)}
        return replace(self, meta=replace(self.meta, options=options))

    def check_current(self) -> None:
        """As `check_stored`, but asks no store: training on a cached index needs no credentials."""
        if isinstance(self.path, Path):
            self.check_stored()

    def check_stored(self) -> None:
        """Raise if this version's files are gone. Until meta.json changes, it is not read."""
        stamp = root_stamp(self.path)
        if stamp is not None and stamp == self._stamp:
            return
        newest, number = self.check_same_dataset(), self.meta.version
        if newest.is_format_1:
            if number < newest.meta.base_version:
                raise StaleDatasetError(f"{self.path} was compacted after it was opened.")
        elif number <= newest.history.versions[-1].version:  # else it is being written
            kept = newest.history.find(number, self.path)
            if self.erasures not in (None, kept.erasures):
                raise StaleDatasetError(
                    f"Nodes were erased from {self.path} after it was opened. Open it again; "
                    f"version={number} gives this version without them."
                )
        object.__setattr__(self, "_stamp", stamp)

    def check_same_dataset(self) -> Commit:
        """The folder's newest commit. Raises if that is no longer of this dataset."""
        try:
            newest = read_newest(self.path)
        except NotFoundError:
            raise StaleDatasetError(f"{self.path} was removed after it was opened.") from None
        if newest.dataset_id != self.meta.dataset_id:
            raise StaleDatasetError(
                f"{self.path} was overwritten after it was opened (version {self.meta.version} "
                f"then, {newest.meta.version} now). Open it again."
            )
        return newest

    def check_files(self, files: Sequence[DataFile]) -> None:
        """Raise if one of `files` is missing or has another size. Reads none of them."""
        for file, size in zip(files, self.sizes(files), strict=True):
            if size is None:
                raise self._damaged(file, "is missing")
            if size != file.size:
                raise self._damaged(file, f"has {size:,} bytes, not {file.size:,}")

    def check_contents(self, table: str, columns: Sequence[str] | None = None) -> None:
        """Raise if the table is damaged. Call it before SQL reads one: DuckDB checks nothing.

        It reads every file whole or, given `columns`, only their pages of the larger files.
        """
        files, deletes = self.meta.tables[table].files, self.meta.tables[table].deletes
        self.check_files([*files, *deletes])
        for file in deletes:
            self.check_checksum(file)
        for file in files:
            if columns is not None and file.size > _SMALL_FILE_BYTES:
                deque(self.scan(table, columns, [file]), maxlen=0)
            else:
                self.check_checksum(file)

    def check_checksum(self, file: DataFile) -> None:
        try:
            found = checksum(self.path / file.path)
        except StoreError:
            raise
        except OSError as error:
            raise self._damaged(file, f"cannot be read ({error})") from error
        if found != file.checksum:
            raise self._damaged(file, "does not have the checksum that it was written with")

    def check_small_files(self, files: Sequence[DataFile]) -> None:
        """What `check_contents` checks beside the pages that a `scan` of `files` reads."""
        self.check_files(files)
        for file in files:
            if file.size <= _SMALL_FILE_BYTES:
                self.check_checksum(file)

    def sizes(self, files: Sequence[DataFile]) -> list[int | None]:
        """What each file really measures; None if it is missing."""
        if isinstance(self.path, Remote):
            return self.path.sizes_of([file.path for file in files])
        return [_size(f"{self.path}/{file.path}") for file in files]

    def table_sql(self, table: str, *, located: bool = False) -> str:
        """A FROM expression for the raw columns of the live rows; `located` as in `stored_sql`."""
        stored = self.meta.tables[table]
        if not (stored.deletes or stored.declaring):
            return self.stored_sql(table) if located else self.files_sql(stored.files)
        columns = "*" if located else f"* EXCLUDE ({FILE}, {VERSION})"
        return f"""(
            SELECT {columns} FROM {self.stored_sql(table)}
            ANTI JOIN {self.tombstones_sql(table)} USING ({stored.number}, {VERSION}))"""

    def stored_sql(self, table: str) -> str:
        """All rows, dead ones too, with their file's place in the list (FILE) and its VERSION."""
        files = self.meta.tables[table].files
        names = text_list(file.path.rpartition("/")[2] for file in files)
        place = f"list_position({names}, parse_filename({FILE}, 'forward_slash'))"
        return f"""(
            SELECT *, {[file.version for file in files]}[{FILE} + 1]::BIGINT AS {VERSION} FROM (
                SELECT * REPLACE ({place} - 1 AS {FILE}) FROM {self.files_sql(files, FILE)}))"""

    def tombstones_sql(self, table: str) -> str:
        """The number and VERSION of each dead row, in a table that has some."""
        stored = self.meta.tables[table]
        if stored.declaring:
            return f"""(
                SELECT id, {VERSION} FROM {self.stored_sql(table)}
                WHERE NOT declared AND id IN (SELECT id FROM {self.files_sql(stored.declaring)}))"""
        files = self.files_sql(stored.deletes, by_name=False)
        return f"(SELECT {stored.number}, version AS {VERSION} FROM {files})"

    def tombstones(self, table: str) -> pa.Table:
        """The int64 `eid` or `id`, `time` if there is one, and file `version` of each dead row."""
        schema = tombstone_schema(self.meta.tables[table])
        return pa.Table.from_batches(self.read(self.meta.tables[table].deletes, schema), schema)

    def view_statements(self, *, temporary: bool = False) -> list[str]:
        self.check_files([file for table in self.meta.tables.values() for file in table.all_files])
        sources = {table: self.table_sql(table) for table in self.meta.tables}
        typed = [] if temporary else typed_view_statements(self.meta)  # no schema is temporary
        return [*view_statements(self.meta, sources, temporary=temporary), *typed]

    def connect(
        self, memory_limit: int | str | None = None, spill_folder: Path | None = None
    ) -> Database:
        """A new database with the dataset's views."""
        return Database(
            self.view_statements(), memory_limit=memory_limit, spill_folder=spill_folder
        )

    def scan(
        self,
        table: str,
        columns: Sequence[str] | None = None,
        files: Sequence[DataFile] | None = None,
    ) -> Iterator[pa.RecordBatch]:
        """The raw rows in file order, a row group at a time, in the types of the table's schema.

        Dead rows are among them; `table_sql` and `LiveRows` leave those out.
        """
        stored = self.meta.tables[table]
        names = stored.schema.names if columns is None else columns
        schema = pa.schema([stored.schema.field(name) for name in names])
        return self.read(stored.files if files is None else files, schema)

    def read(self, files: Sequence[DataFile], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        """The columns of `schema` in `files`, a row group at a time, checked for damage.

        A timeless edge, or its tombstone, has the time `ALWAYS`.
        """
        import pyarrow.parquet as pq  # slow to import, and `info` and `sql` do without it

        for file in files:
            try:
                path = self.path / file.path
                with (
                    path.open("rb") if isinstance(path, Remote) else nullcontext(path) as source,
                    pq.ParquetFile(source, page_checksum_verification=True) as parquet,
                ):
                    written = set(parquet.schema_arrow.names)
                    present = [name for name in schema.names if name in written]
                    for group in range(parquet.num_row_groups):
                        rows = conform(parquet.read_row_group(group, present), schema)
                        if "time" in schema.names and not file.path.startswith("nodes/"):
                            rows = with_always(rows)
                        yield from rows.combine_chunks().to_batches()
            except StoreError:
                raise
            except (OSError, pa.ArrowInvalid) as error:
                raise self._damaged(file, f"cannot be read ({error})") from error

    def index_folders(self) -> list[Path]:
        """Those that may hold an index. The first is the dataset's own, even if it is read-only."""
        inside, cached = self.path / INDEX_FOLDER, user_cache() / Path(self.meta.dataset_id).name
        return [inside, cached] if isinstance(inside, Path) else [cached]

    def index_dir(self) -> Path:
        """A writable folder for derived files: in the dataset, or else in the user's cache."""
        inside = self.path / INDEX_FOLDER
        if isinstance(inside, Path):
            with suppress(OSError):
                inside.mkdir(exist_ok=True)
                if os.access(inside, os.W_OK):
                    return inside
        outside = user_cache() / Path(self.meta.dataset_id).name
        try:
            outside.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise DatasetError(
                f"The index of {self.path} needs a writable folder, and neither {inside} nor "
                f"{outside} is one. Set XDG_CACHE_HOME to one, or use engine='sql'."
            ) from error
        return outside

    def files_sql(
        self, files: Sequence[DataFile], path_column: str | None = None, by_name: bool = True
    ) -> str:
        """A FROM expression for all that is in `files`."""
        # Matching by name opens every file at once, so it is left off where one commit wrote all.
        writes = {f.path if "-rewritten-" in f.path else f.path.rpartition("-")[0] for f in files}
        by_name &= len(writes) > 1
        paths: list[Path | str]
        if isinstance(self.path, Path):
            paths = [self.path / file.path for file in files]
        else:
            serve_remote_files()  # an unpickled snapshot was not opened in this process
            paths = [remote_path((self.path / file.path).uri, file.size) for file in files]
        return read_parquet(paths, by_name=by_name, path_column=path_column)

    def _damaged(self, file: DataFile, cause: str) -> DatasetError:
        self.check_stored()
        return DatasetError(
            f"{self.path / file.path} {cause}. Run `arrowgraph verify {self.path}` to see all "
            "that is damaged, then restore it or convert the source again."
        )


def _size(path: str) -> int | None:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def tombstone_schema(table: TableMeta) -> pa.Schema:
    timed = table.number == "eid" and "time" in table.schema.names
    return pa.schema([(name, pa.int64()) for name in (table.number, *["time"] * timed, "version")])


def with_always(rows: pa.Table) -> pa.Table:
    """`rows` with `ALWAYS` in place of each null `time`."""
    if not rows["time"].null_count:
        return rows
    place = rows.schema.get_field_index("time")
    return rows.set_column(place, rows.field(place), rows["time"].fill_null(ALWAYS))


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """`table` with exactly the columns and types of `schema`; those that it lacks are null."""
    present = dict(zip(table.schema.names, table.columns, strict=True))
    columns = []
    for field in schema:
        column = present[field.name] if field.name in present else pa.nulls(len(table), field.type)
        columns.append(column if column.type == field.type else column.cast(field.type))
    return pa.Table.from_arrays(columns, schema=schema)

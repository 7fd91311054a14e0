"""Changing a dataset in one step, on a disk or in an object store.

A writer notes in a journal what it will add and drop, and adds its files under names of its own.
Creating the next version file is the commit: only one writer can. `publication` does the rest.
"""

from __future__ import annotations

import re
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import duckdb
import filelock
import pyarrow as pa

from arrowgraph.exceptions import (
    ArrowGraphError,
    ConcurrentWriteError,
    DestinationError,
    StoreError,
    UnknownOutcomeError,
    UnsupportedError,
    WriteError,
)
from arrowgraph.storage import publication
from arrowgraph.storage.bundles import renew_bundles
from arrowgraph.storage.history import History, Version, now
from arrowgraph.storage.location import Location, Remote
from arrowgraph.storage.meta import Meta
from arrowgraph.storage.meta_file import (
    META_NAME,
    TABLES,
    TOKEN_BYTES,
    VERSIONS,
    Commit,
    commit_name,
    is_dataset,
    manifest_name,
    read_root,
    root_stamp,
    writer_of,
)
from arrowgraph.storage.publication import JOURNAL, Journal, clear_up, published, staging_of
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.stores import STAGING, Disk, ObjectStore, Store

_LOCK = ".arrowgraph-lock"

# Only files with such names are ever deleted without being listed.
_BINARY = re.compile(r"(node|edge|neighbors)(_features)?_\d+_\d+\.(map|index|data|timestamp|alias)")
_DATA = re.compile(r"\w+/v\d{6,}-[0-9a-z]{8}[-.][^/]+")
_COMMIT = re.compile(rf"{VERSIONS}/(\d+)\.json\.zst")


@dataclass(frozen=True)
class Transaction:
    """One writer's change to a dataset.

    New files go under `staged`, laid out as in the dataset, and temporary ones under `scratch`.
    `previous` is the version that was there, with its `history`. `token` makes new names unique.
    """

    store: Store
    staging: Path
    token: str
    previous: Snapshot | None
    history: History | None
    is_format_1: bool

    @property
    def folder(self) -> Location:
        return self.store.folder

    @property
    def staged(self) -> Path:
        return self.staging / "files"

    @property
    def scratch(self) -> Path:
        return self.staging / "scratch"

    @property
    def version(self) -> int:
        return self.previous.meta.version + 1 if self.previous else 1

    def kept(self) -> list[Snapshot]:
        """Every version that can be opened, oldest first. The last is `previous`."""
        if self.history is None or self.previous is None:
            return []
        older = self.history.versions[:-1]
        return [*(Snapshot.of_version(self.folder, each) for each in older), self.previous]

    def commit(
        self, meta: Meta, operation: str | None = None, rewritten: Mapping[int, Meta] | None = None
    ) -> Snapshot:
        """Make `meta` the newest version, with the staged files that it lists.

        With another `dataset_id` it is an overwrite, and all else goes. `rewritten` takes the
        place of those kept versions in the same step; then every file goes that no kept version
        lists, and the index too.
        """
        name = commit_name(self._number)
        new = Version.of(meta, name, operation=operation or self._operation(meta), time=now())
        if self.history is None or self._replaces_dataset(meta):
            return self._commit(meta, History(0, "", meta.version, (new,)), sweep=True)
        if rewritten is None:
            return self._commit(meta, self.history.with_version(new), sweep=False)
        cleaned = {manifest_name(n, self.token): m.without_binaries() for n, m in rewritten.items()}
        versions = tuple(
            each.erased(cleaned[name], name) if name in cleaned else each
            for each in self.history.versions
            for name in [manifest_name(each.version, self.token)]
        )
        history = replace(self.history, versions=versions).with_version(new)
        return self._commit(meta, history, sweep=True, cleaned=cleaned)

    def commit_history(self, history: History, *, sweep: bool = False) -> Snapshot:
        """Change the tags or drop versions. `sweep` deletes what no kept version lists."""
        assert self.previous is not None
        return self._commit(self.previous.meta, history, sweep=sweep)

    def unlisted(
        self, meta: Meta, history: History, cleaned: Mapping[str, Meta] | None = None
    ) -> set[str]:
        """Our files that no version of `history` needs, whose newest is `meta`."""
        names = {
            name
            for name, size in self.store.sizes([*TABLES, "deletes", VERSIONS]).items()
            if _DATA.fullmatch(name)
            or _BINARY.fullmatch(name)
            or (_COMMIT.fullmatch(name) and size != TOKEN_BYTES)
        }
        names |= _paths(self.previous.meta) if self.previous else set()
        names -= {commit_name(history.commit), *(each.file for each in history.versions)}
        names -= _paths(meta)
        for version in reversed(history.versions[:-1]):
            if not any(_DATA.fullmatch(name) for name in names):
                break
            names -= _paths((cleaned or {}).get(version.file) or self._meta_of(version))
        return names

    def clear_up(self) -> None:
        """End without a commit, and raise if what earlier writers have left cannot be removed."""
        clear_up(self.store, published(self.store))

    @property
    def _number(self) -> int:
        return self.history.commit + 1 if self.history else 1

    def _meta_of(self, version: Version) -> Meta:
        if self.previous is not None and version.version == self.previous.meta.version:
            return self.previous.meta.without_binaries()
        return Snapshot.of_version(self.folder, version).meta

    def _replaces_dataset(self, meta: Meta) -> bool:
        return self.previous is not None and self.previous.meta.dataset_id != meta.dataset_id

    def _operation(self, meta: Meta) -> str:
        if self.previous is None:
            return "create"
        if self._replaces_dataset(meta):
            return "overwrite"
        return "compact" if meta.base_version == meta.version else "append"

    def _commit(
        self, meta: Meta, history: History, *, sweep: bool, cleaned: dict[str, Meta] | None = None
    ) -> Snapshot:
        history = replace(history, commit=self._number, token=self.token)
        commit = Commit.of(self.folder / commit_name(self._number), meta, history)
        shutil.rmtree(self.scratch, ignore_errors=True)
        added: list[str] = []
        try:
            if self.is_format_1:
                self._migrate()
            added, journal = self._journal(commit, sweep, cleaned)
            self._upload(commit, added, journal, cleaned or {})
        except StoreError as error:
            raise WriteError(f"{error} Nothing was committed.") from None
        if not self._wins(commit):
            with suppress(OSError):  # the winner may have followed our journal too early
                self.store.delete(added)
                self.store.delete_tree(staging_of(self._number, self.token))
            raise _overtaken(self.folder)
        self._publish(commit, must_finish=cleaned is not None or meta.version < self.version)
        snapshot = Snapshot(self.folder, meta, history.versions[-1].erasures)
        if self.store.is_locked:
            with suppress(OSError, pa.ArrowException):  # they only save time
                renew_bundles(snapshot)
        return snapshot

    def _migrate(self) -> None:
        """Format 2 begins when meta.json says so, which also keeps out writers of format 1."""
        assert self.previous is not None and self.history is not None
        migrated = Commit.of(self.folder / META_NAME, self.previous.meta, self.history)
        failure = StoreError(f"{self.folder / META_NAME} is busy.")
        for _ in publication.attempts():
            stamp, root = root_stamp(self.folder), read_root(self.folder)
            if root.history != self.history:
                raise _overtaken(self.folder)
            if not root.is_format_1:
                return
            try:
                self.store.write(self.history.versions[0].file, migrated.compressed())
                if self.store.replace_root(migrated.encoded, stamp):
                    return
            except StoreError as error:
                failure = error
        raise failure

    def _journal(
        self, commit: Commit, sweep: bool, cleaned: dict[str, Meta] | None
    ) -> tuple[list[str], Journal]:
        """Our own new files, and the journal."""
        meta, before = commit.meta, self.previous.meta if self.previous else None
        binaries = {file.path for file in meta.binary_files}
        listed = _paths(meta).union(*map(_paths, (cleaned or {}).values()))
        staged = {path.relative_to(self.staged).as_posix() for path in self.staged.rglob("*")}
        added = [*sorted(listed & staged - binaries), *(cleaned or ())]
        if before is None:
            # On a disk, a first commit is undone until it has been published.
            undone = [*added, *sorted(binaries)] if self.store.is_locked else added
            return added, Journal(undone, [], [], None)
        dropped = {file.path for file in before.binary_files} - binaries
        if sweep:
            dropped = self.unlisted(meta, commit.history, cleaned)
        retired = sorted(int(found[1]) for found in map(_COMMIT.fullmatch, dropped) if found)
        dropped -= set(map(commit_name, retired))
        unindexed = cleaned is not None or self._replaces_dataset(meta)
        return added, Journal(
            added, sorted(dropped), retired, before.dataset_id if unindexed else None
        )

    def _upload(
        self, commit: Commit, added: list[str], journal: Journal, cleaned: dict[str, Meta]
    ) -> None:
        store, own = self.store, staging_of(self._number, self.token)
        store.write(f"{own}/{JOURNAL}", journal.encoded())
        store.add([(self.staged / name, name) for name in added if name not in cleaned])
        for name, meta in cleaned.items():
            store.write(name, Commit.of(self.folder / name, meta, None).compressed())
        # Binaries wait in our own folder: only the winner's may take the fixed names.
        staged = {path.name for path in self.staged.iterdir()}
        binaries = [file.path for file in commit.meta.binary_files if file.path in staged]
        store.add([(self.staged / name, f"{own}/files/{name}") for name in binaries])
        store.prepare(commit.encoded)
        if self.previous and {*binaries} & _paths(self.previous.meta):
            store.prepare(publication.while_swapping(commit).encoded)

    def _wins(self, commit: Commit) -> bool:
        """Only the version file itself tells: after any refusal or failure it may be ours."""
        name, data, cause = commit_name(self._number), commit.compressed(), "It stayed busy."
        for _ in publication.attempts():
            try:
                if self.store.create(name, data):
                    return True
            except OSError as error:
                path = self.store.folder / name
                if self.store.is_locked and isinstance(path, Path) and not path.exists():
                    raise
                cause = str(error)
            with suppress(StoreError):
                if (writer := writer_of(self.folder, self._number)) is not None:
                    return writer == self.token
        raise UnknownOutcomeError(
            f"It is unknown whether this change to {self.folder} was committed. {cause} The "
            f"dataset is whole either way, and nothing was deleted. Before you repeat it, look "
            f"whether `arrowgraph versions {self.folder}` shows it (version {commit.meta.version})."
        )

    def _publish(self, commit: Commit, *, must_finish: bool) -> None:
        step = "bringing meta.json and the binaries up to date"
        try:
            publication.publish(self.store, commit)
            step = "removing the files that are no longer needed"
            clear_up(self.store, commit)
        except OSError as error:
            if self.store.is_locked and root_stamp(self.folder) is None:
                raise
            message = (
                f"The change to {self.folder} is committed, as version {commit.meta.version}, "
                f"but {step} failed ({error}). The next write finishes that, and so does "
                f"`arrowgraph vacuum {self.folder}`."
            )
            if must_finish:
                raise WriteError(message) from error
            print(f"Note: {message}", file=sys.stderr)


@contextmanager
def transaction(place: Location, *, may_exist: bool) -> Iterator[Transaction]:
    """Begin a change to `place`. Without a commit, it is left as it was found.

    `place` must be absent, empty or, with `may_exist`, a dataset.
    """
    token = uuid.uuid4().hex[:TOKEN_BYTES]
    if isinstance(place, Path):
        with locked(place, may_exist=may_exist) as disk:
            newest = _begin(disk, may_exist)
            staging = disk.folder / staging_of(newest.history.commit + 1 if newest else 1, token)
            yield _prepared(disk, staging, token, newest)
        return
    store = object_store(place)
    newest = _begin(store, may_exist)
    probe = f"{staging_of(newest.history.commit + 1 if newest else 1, token)}/probe"
    try:
        is_safe = store.honours_conditions(probe)
    except UnsupportedError:
        store, is_safe = ObjectStore(place, takes_conditions=False), False
    except StoreError as error:
        raise WriteError(f"{error} Nothing was committed.") from None
    if newest is not None and not is_safe:
        if (root := published(store)) and root.history.commit > newest.history.commit:
            raise _overtaken(place)  # and that writer has cleared our probe away
        raise WriteError(
            f"The store of {place} has no conditional writes, so two writers could lose each "
            "other's data. A dataset there cannot be changed: convert to a new place."
        )
    with (
        write_errors(Path(tempfile.gettempdir())),
        tempfile.TemporaryDirectory(prefix="arrowgraph-") as temporary,
    ):
        yield _prepared(store, Path(temporary), token, newest)


def object_store(place: Remote) -> ObjectStore:
    if place.is_http:
        raise DestinationError(
            f"{place} can only be read over HTTP. Write to a local folder or an object store."
        )
    return ObjectStore(place)


@contextmanager
def locked(dest: Path, *, may_exist: bool) -> Iterator[Disk]:
    """The folder, made if need be and locked. Afterwards, what is left over is cleared up."""
    folder = dest.resolve()
    disk, lock = Disk(folder), filelock.FileLock(folder / _LOCK)
    with write_errors(folder):
        if folder.exists() and not folder.is_dir():
            raise DestinationError(f"{folder} is a file. Choose a new or empty folder.")
        if not (folder / STAGING).exists() and not (may_exist and (folder / _LOCK).exists()):
            _check_contents(disk, is_dataset(folder), may_exist)  # else once that is cleared up
        made = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            raise ConcurrentWriteError(
                f"Another process is writing to {folder}. Try again when it has finished."
            ) from None
        try:
            yield disk
        finally:
            with suppress(OSError, ArrowGraphError):  # what is left now, the next writer clears
                if (folder / STAGING).exists():
                    clear_up(disk, published(disk))
                if not (folder / META_NAME).exists():
                    (folder / _LOCK).unlink()
                    for path in made:
                        path.rmdir()
            lock.release()


@contextmanager
def write_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except ArrowGraphError:
        raise
    except (OSError, duckdb.IOException) as error:
        raise WriteError(
            f"Writing to {folder} failed: {error}. Check the free space and permissions there, "
            "then run it again. Nothing half-written was committed."
        ) from error


def _begin(store: Store, may_exist: bool) -> Commit | None:
    """Finish what earlier writers have left, and judge the destination."""
    try:
        newest = published(store)
    except ArrowGraphError as error:
        if not isinstance(error, OSError) and not is_dataset(store.folder):
            _check_contents(store, False, may_exist)
        raise
    undecided: Set[str] = set()
    with suppress(*[OSError] * (newest is not None)):  # leftovers harm no commit
        undecided = clear_up(store, newest)
    _check_contents(store, newest is not None, may_exist, undecided)
    if newest is not None:
        newest.check_features("requires_to_write", "change")
    return newest


def _prepared(store: Store, staging: Path, token: str, newest: Commit | None) -> Transaction:
    previous = Snapshot.of_newest(store.folder, newest) if newest else None
    history, is_format_1 = (newest.history, newest.is_format_1) if newest else (None, False)
    work = Transaction(store, staging, token, previous, history, is_format_1)
    work.staged.mkdir(parents=True)
    work.scratch.mkdir()
    return work


def _check_contents(
    store: Store, holds_dataset: bool, may_exist: bool, undecided: Set[str] = frozenset()
) -> None:
    """Refuse a destination unless it is empty or, with `may_exist`, a dataset."""
    if holds_dataset:
        if not may_exist:
            raise DestinationError(
                f"{store.folder} already holds a dataset. Replace it with --overwrite "
                '(mode="overwrite"), add to it with --append (mode="append"), or choose another '
                "folder."
            )
        return
    ours = {_LOCK, STAGING, *(name.partition("/")[0] for name in undecided)}
    if others := sorted(store.children() - ours):
        shown = ", ".join(others[:3]) + (", ..." if len(others) > 3 else "")
        raise DestinationError(
            f"{store.folder} is not empty ({shown}) and is not a dataset, so nothing there will "
            "be replaced. Choose a new or empty folder."
        )


def _overtaken(folder: Location) -> ConcurrentWriteError:
    return ConcurrentWriteError(
        f"Another process committed to {folder} meanwhile, so nothing was written. Try again."
    )


def _paths(meta: Meta) -> set[str]:
    return {file.path for file in meta.files}

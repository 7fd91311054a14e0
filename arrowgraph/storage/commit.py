"""Changing a dataset in one step.

A writer stages its files, notes in a journal what it is about to move and delete, moves the files
in, and replaces meta.json. Whether meta.json names the journal's version tells any later writer
to finish that work or to undo it.
"""

from __future__ import annotations

import json
import os
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import duckdb
import filelock

from arrowgraph.exceptions import (
    ArrowGraphError,
    ConcurrentWriteError,
    DestinationError,
    WriteError,
)
from arrowgraph.storage.files import sync
from arrowgraph.storage.location import Location
from arrowgraph.storage.meta import Meta
from arrowgraph.storage.meta_file import META_NAME, is_dataset, read_meta, write_json
from arrowgraph.storage.snapshot import INDEX_FOLDER, Snapshot

_LOCK = ".arrowgraph-lock"
STAGING = ".arrowgraph-staging"
JOURNAL = "journal.json"


@dataclass(frozen=True)
class Transaction(ABC):
    """One writer's change to a dataset.

    New files go under `staged`, laid out as in the dataset, and temporary ones under `scratch`.
    `previous` is the version that was there, and `token` makes new file names unique.
    """

    folder: Location
    staging: Path
    previous: Snapshot | None
    token: str

    @property
    def staged(self) -> Path:
        return self.staging / "files"

    @property
    def scratch(self) -> Path:
        return self.staging / "scratch"

    @property
    def version(self) -> int:
        return self.previous.meta.version + 1 if self.previous else 1

    def prepared(self) -> Transaction:
        self.staged.mkdir(parents=True)
        self.scratch.mkdir()
        return self

    @abstractmethod
    def commit(self, meta: Meta) -> Snapshot:
        """Publish `meta` and the staged files that it lists; delete those that it has dropped."""

    def _old(self) -> set[str]:
        return {file.path for file in self.previous.meta.files} if self.previous else set()

    def _new(self, meta: Meta) -> list[str]:
        return [file.path for file in meta.files if file.version == meta.version]

    def _dropped(self, meta: Meta) -> list[str]:
        return sorted(self._old() - {file.path for file in meta.files})


@dataclass(frozen=True)
class _LocalTransaction(Transaction):
    folder: Path

    def commit(self, meta: Meta) -> Snapshot:
        staging, old, new = self.staging, self._old(), self._new(meta)
        added = [path for path in new if path not in old]
        swapped = [path for path in new if path in old]
        shutil.rmtree(self.scratch, ignore_errors=True)
        for file in meta.files:
            if file.version == meta.version and file.size:  # an empty one is only a name
                sync(self.staged / file.path)
        sync(self.staged)
        journal = {
            "commit": [meta.dataset_id, meta.version],
            "added": added,
            "swapped": swapped,
            "dropped": self._dropped(meta),
            "drop_index": meta.base_version == meta.version,
        }
        # Written now, so that nothing after the commit needs disk space.
        write_json(staging / META_NAME, meta.to_json(), via=staging / "next")
        write_json(staging / JOURNAL, journal, via=staging / "next")
        _move_in(self.folder, added)
        if swapped:
            # Binaries have fixed names. While they are swapped, meta.json offers none.
            without = meta.without_binaries()
            write_json(self.folder / META_NAME, without.to_json(), via=staging / "next")
        else:
            _publish_meta(self.folder)
        _settle(self.folder)
        return Snapshot(self.folder, meta)


@contextmanager
def transaction(dest: Path, *, may_exist: bool) -> Iterator[Transaction]:
    """Lock `dest` for writing. Without a commit, it is left as it was found.

    `dest` must be absent, empty or, with `may_exist`, a dataset.
    """
    folder = dest.resolve()
    with write_errors(folder):
        if not (folder / STAGING / JOURNAL).exists():  # else judge it once that is settled
            _check_destination(folder, may_exist)
        made = [path for path in (folder, *folder.parents) if not path.exists()]
        folder.mkdir(parents=True, exist_ok=True)
        with _locked(folder):
            try:
                _settle(folder)
                _check_destination(folder, may_exist)
                previous = Snapshot.open(folder) if is_dataset(folder) else None
                token = uuid.uuid4().hex[:8]
                yield _LocalTransaction(folder, folder / STAGING, previous, token).prepared()
            finally:
                with suppress(OSError):  # what is left now, the next writer clears
                    _settle(folder)
                    if not is_dataset(folder):
                        (folder / _LOCK).unlink()
                        for path in made:
                            path.rmdir()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    lock = filelock.FileLock(folder / _LOCK)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise ConcurrentWriteError(
            f"Another process is writing to {folder}. Try again when it has finished."
        ) from None
    try:
        yield
    finally:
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


def _check_destination(folder: Path, may_exist: bool) -> None:
    if not folder.exists():
        return
    if not folder.is_dir():
        raise DestinationError(f"{folder} is a file. Choose a new or empty folder.")
    check_contents(folder, is_dataset(folder), {path.name for path in folder.iterdir()}, may_exist)


def check_contents(folder: Location, holds_dataset: bool, names: set[str], may_exist: bool) -> None:
    """Refuse a destination unless it is empty or, with `may_exist`, a dataset."""
    if holds_dataset:
        if not may_exist:
            raise DestinationError(
                f"{folder} already holds a dataset. Replace it with --overwrite "
                '(mode="overwrite"), add to it with --append (mode="append"), or choose another '
                "folder."
            )
    elif others := sorted(names - {_LOCK, STAGING}):
        shown = ", ".join(others[:3]) + (", ..." if len(others) > 3 else "")
        raise DestinationError(
            f"{folder} is not empty ({shown}) and is not a dataset, so nothing there will be "
            "replaced. Choose a new or empty folder."
        )


def _settle(folder: Path) -> None:
    """Finish or undo the journal's commit and clear the staging folder. Safe to repeat."""
    staging = folder / STAGING
    if (staging / JOURNAL).exists():
        journal = json.loads((staging / JOURNAL).read_bytes())
        now = read_meta(folder) if (folder / META_NAME).exists() else None
        if now is not None and [now.dataset_id, now.version] == journal["commit"]:
            waiting = [path for path in journal["swapped"] if (staging / "files" / path).exists()]
            _move_in(folder, waiting)
            if (staging / META_NAME).exists():
                _publish_meta(folder)
            _delete(folder, journal["dropped"])
            if journal["drop_index"]:
                shutil.rmtree(folder / INDEX_FOLDER, ignore_errors=True)
        else:
            _delete(folder, journal["added"])
        (staging / JOURNAL).unlink()
    if staging.exists():
        shutil.rmtree(staging)


def _move_in(folder: Path, paths: list[str]) -> None:
    parents = {(folder / path).parent for path in paths}
    for parent in parents:
        parent.mkdir(exist_ok=True)
    for path in paths:
        os.replace(folder / STAGING / "files" / path, folder / path)
    for parent in parents | {folder}:
        sync(parent)


def _publish_meta(folder: Path) -> None:
    os.replace(folder / STAGING / META_NAME, folder / META_NAME)
    sync(folder)


def _delete(folder: Path, paths: Iterable[str]) -> None:
    inside = [folder / path for path in paths if (folder / path).resolve().is_relative_to(folder)]
    for path in inside:
        path.unlink(missing_ok=True)
    for parent in {path.parent for path in inside} - {folder}:
        with suppress(OSError):  # still in use
            parent.rmdir()

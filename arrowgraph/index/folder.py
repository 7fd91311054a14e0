"""Where parts are kept: built once, published whole, and removed when no version needs them."""

from __future__ import annotations

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
from filelock import FileLock, Timeout

from arrowgraph.exceptions import ArrowGraphError, DatasetError, StoreError, WriteError
from arrowgraph.index import workspace
from arrowgraph.index.arrays import Array, ArrayWriter
from arrowgraph.index.parts import Draft, Part, Recipe, open_part, seal
from arrowgraph.index.workspace import Workspace
from arrowgraph.storage import bundles
from arrowgraph.storage.segments import Segment, segment_names
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.util.progress import Reporter

_LOCK = "lock"
_SHOWN_FROM_ROWS = 5_000_000  # a second or so


class Parts:
    """For a graph in memory: its parts are in memory too, and go with their last user."""

    def get(self, recipes: Sequence[tuple[Segment, Recipe]]) -> list[Part]:
        """Each segment's part, built only if it is not there."""
        return [self._in_memory(recipe) for _, recipe in recipes]

    def temporary(self, recipe: Recipe) -> Part:
        """A part for this process and its workers only. It keeps no file open."""
        part = self._in_memory(recipe)
        arrays = {name: Array.of(np.array(each.values)) for name, each in part.arrays.items()}
        return Part(arrays, part.notes)

    def scratch(self, dtype: Any, row_shape: tuple[int, ...] = ()) -> ArrayWriter:
        """A file without a name, so that it cannot be left behind."""
        return ArrayWriter(self._unnamed_file(), dtype, row_shape)

    def free_disk(self) -> int:
        """The bytes that scratch files may take."""
        return 0

    def keep_alive(self) -> None:
        """Tell other hosts that this process still reads its parts."""

    def _in_memory(self, recipe: Recipe) -> Part:
        draft = Draft(lambda name: self._unnamed_file())
        recipe.build(draft)
        return draft.finish()

    def _unnamed_file(self) -> int:
        if hasattr(os, "memfd_create"):
            return os.memfd_create("arrowgraph")
        return _temporary_file(None)


class IndexFolder(Parts):
    """A dataset's index: a folder for each segment, with one for each part in it.

    Builders take turns under a lock, to spare each other the work; nothing depends on that.
    `progress` shows every build, or none. Left at None, it shows the long ones.
    """

    def __init__(self, snapshot: Snapshot, progress: bool | None = None) -> None:
        self._snapshot = snapshot
        self._progress = progress
        self._workspace: Workspace | None = None

    def get(self, recipes: Sequence[tuple[Segment, Recipe]]) -> list[Part]:
        self._snapshot.check_current()
        if self._workspace is None:
            self._begin_reading()
        return [
            self._find(segment, recipe) or self._build(segment, recipe)
            for segment, recipe in recipes
        ]

    def temporary(self, recipe: Recipe) -> Part:
        with self._explained(), self._draft(recipe) as (folder, draft):
            own, arrays = self._own(), {}
            for name, array in draft.finish().arrays.items():
                path = (folder / name).rename(own.new_path())
                arrays[name] = Array(path, array.dtype, array.row_shape, array.rows)
                own.keep_for(arrays[name], path)
            return Part(arrays, draft.notes)

    def free_disk(self) -> int:
        try:
            return shutil.disk_usage(self._snapshot.index_dir()).free
        except DatasetError:
            return 0

    def keep_alive(self) -> None:
        if self._workspace is not None:
            with suppress(OSError):
                self._workspace.touch()

    def folders(self) -> list[Path]:
        return self._snapshot.index_folders()

    def sizes(self) -> dict[Path, int]:
        """The bytes of each folder that exists."""
        return {
            index: sum(path.stat().st_size for path in index.glob("*/*/**/*") if _is_data(path))
            for index in filter(Path.is_dir, self.folders())
        }

    def clear(self) -> None:
        """Remove all that no other process is building or reading, where that is allowed."""
        for index in self.sizes():
            _remove_all_but(index, set(), None)
            for bundle in index.glob(bundles.PATTERN):
                with suppress(OSError):
                    bundle.unlink()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_workspace": None}

    def _begin_reading(self) -> None:
        with suppress(OSError, DatasetError):  # reading needs no writable folder
            self._own()
            with FileLock(self._snapshot.index_dir() / _LOCK, blocking=False):
                self._sweep()

    def _own(self) -> Workspace:
        """This process's workspace, with a note that keeps this version's segments."""
        own = Workspace.of(self._snapshot.index_dir())
        if own is not self._workspace:
            own.note_reading(self, segment_names(self._snapshot.meta))
            self._workspace = own
        return own

    def _find(self, segment: Segment, recipe: Recipe) -> Part | None:
        with self._explained():
            found = (open_part(index / segment.name / recipe.name) for index in self.folders())
            return next(filter(None, found), None)

    def _build(self, segment: Segment, recipe: Recipe) -> Part:
        target = self._snapshot.index_dir() / segment.name / recipe.name
        with self._explained(), self._turn(recipe):
            if (part := self._find(segment, recipe)) is not None:
                return part
            self._snapshot.check_current()
            self._sweep()  # what it replaces goes first, which frees the disk
            shutil.rmtree(target, ignore_errors=True)  # a damaged one
            with self._draft(recipe) as (folder, draft):
                self._snapshot.check_current()
                seal(folder, draft)
                part = open_part(folder)
                target.parent.mkdir(exist_ok=True)
                try:
                    os.rename(folder, target)
                except OSError:
                    if not target.exists():  # else another host was first, with the same bytes
                        raise
        if part is None:
            raise WriteError(f"{target} read back otherwise than it was written. Check the disk.")
        return part

    @contextmanager
    def _turn(self, recipe: Recipe) -> Iterator[None]:
        lock = FileLock(self._snapshot.index_dir() / _LOCK)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            with self._reporter(recipe, "Waiting for another process to index"):
                lock.acquire()
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def _draft(self, recipe: Recipe) -> Iterator[tuple[Path, Draft]]:
        """The recipe's files in a folder of the workspace, which is removed afterwards."""
        folder = self._own().new_path()

        def create(name: str) -> int:
            return os.open(folder / name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)

        try:
            folder.mkdir()
            with self._reporter(recipe, "Indexing") as reporter:

                def progress(share: float) -> None:
                    reporter.update(share)
                    self.keep_alive()

                draft = Draft(create, progress)
                recipe.build(draft)
            yield folder, draft
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    @contextmanager
    def _reporter(self, recipe: Recipe, doing: str) -> Iterator[Reporter]:
        is_long = recipe.rows >= _SHOWN_FROM_ROWS and self._progress is not False
        with Reporter(is_long or bool(self._progress)) as reporter:
            label = f"{doing} {recipe.label} ({recipe.rows:,} rows)"
            if is_long and not reporter.has_bar:
                reporter.notice(f"{label} of {self._snapshot.path}.")
            reporter.stage(label)
            yield reporter

    def _sweep(self) -> None:
        """Remove what neither this version, the newest one nor another process reads.

        Older graphs of this process have their files open, and do not miss them.
        """
        with suppress(StoreError):  # such as expired credentials, which need not end a run
            newest = self._snapshot.newest().meta
            kept = segment_names(self._snapshot.meta) | segment_names(newest)
            _remove_all_but(self._snapshot.index_dir(), kept, self._own().path)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except ArrowGraphError:
            raise
        except (OSError, duckdb.IOException, duckdb.OutOfMemoryException) as error:
            advice = "Free some disk space or raise memory_limit"
            if getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE):
                advice = "Close some files or raise `ulimit -n`"
            raise WriteError(
                f"Could not build the index of {self._snapshot.path}: {error}. The dataset is "
                f"unharmed. {advice} and try again, or use engine='sql'."
            ) from error

    def _unnamed_file(self) -> int:
        return _temporary_file(self._snapshot.index_dir())


def _is_data(path: Path) -> bool:
    return path.is_file() and path.suffix != workspace.READING


def _remove_all_but(index: Path, segments: set[str], own_workspace: Path | None) -> None:
    kept = {workspace.FOLDER, *segments, *workspace.sweep_workspaces(index, own_workspace)}
    for folder in index.iterdir():
        if folder.name not in kept and folder.is_dir():
            shutil.rmtree(folder, ignore_errors=True)


def _temporary_file(folder: Path | None) -> int:
    with tempfile.TemporaryFile(dir=folder) as file:
        return os.dup(file.fileno())

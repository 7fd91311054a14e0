"""Where derived arrays are kept, and how they are built once and published whole."""

from __future__ import annotations

import copy
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from filelock import FileLock

from arrowgraph.exceptions import ArrowGraphError, WriteError
from arrowgraph.index.arrays import ArrayWriter, MappedArray
from arrowgraph.index.manifest import ALWAYS_CHECKED_BYTES, Checkpoint, Manifest, fingerprint
from arrowgraph.storage.connection import Database
from arrowgraph.storage.meta import DataFile
from arrowgraph.storage.snapshot import Snapshot

Shape = tuple[int, ...]
RESULT_ROWS = 1 << 18

_sorter_for_memory = Database()


@dataclass(frozen=True)
class Draft:
    """Arrays under construction, which already cover the recipe's first `done` files."""

    writers: Mapping[str, ArrayWriter]
    done: int = 0
    notes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Recipe:
    """How to derive named arrays, each with a dtype and a row shape, from a table's `files`.

    `build` appends to the draft what its files lack. It must not ask the shelf for another
    recipe. `continues(n)` says whether arrays for the first n files can be extended to all.
    """

    name: str
    files: Sequence[DataFile]
    arrays: Mapping[str, tuple[np.dtype, Shape]]
    build: Callable[[Draft], None]
    continues: Callable[[int], bool] = lambda done: True


@dataclass(frozen=True)
class Built:
    arrays: Mapping[str, MappedArray]
    notes: Mapping[str, Any]


class Shelf:
    """Keeps nothing: its arrays are in memory and go with their last user."""

    def get(self, recipe: Recipe) -> Built:
        """The recipe's arrays, built only if the shelf does not have them."""
        return self.build_unnamed(recipe)

    def build_unnamed(self, recipe: Recipe) -> Built:
        """Arrays for this process and its workers only."""
        with self._building():
            draft = Draft({name: self.scratch(*form) for name, form in recipe.arrays.items()})
            recipe.build(draft)
        return Built({name: each.finish() for name, each in draft.writers.items()}, draft.notes)

    def scratch(self, dtype: np.dtype, row_shape: Shape = ()) -> ArrayWriter:
        """A file without a name, so that it cannot be left behind."""
        return ArrayWriter(MappedArray(self._unnamed_file(), dtype, row_shape, 0))

    def sort(
        self, query: str, chunks: Iterable[Mapping[str, np.ndarray]]
    ) -> Iterator[dict[str, np.ndarray]]:
        """Run `query`, out of core, over a table `unsorted` made of `chunks`. For `build` only."""
        batches = map(pa.record_batch, chunks)
        if (first := next(batches, None)) is None:
            return
        unsorted = pa.RecordBatchReader.from_batches(first.schema, chain([first], batches))
        with self._sorter() as cursor:
            cursor.register("unsorted", unsorted)
            # Unlike execute(), sql() streams its result.
            for batch in cursor.sql(query).to_arrow_reader(RESULT_ROWS):
                yield {name: batch[name].to_numpy() for name in batch.schema.names}

    @contextmanager
    def _building(self) -> Iterator[None]:
        yield

    @contextmanager
    def _sorter(self) -> Iterator[duckdb.DuckDBPyConnection]:
        with _sorter_for_memory.cursor() as cursor:
            yield cursor

    def _unnamed_file(self) -> int:
        if hasattr(os, "memfd_create"):
            return os.memfd_create("arrowgraph")
        return _temporary_file(None)


class FolderShelf(Shelf):
    """A dataset's index: one folder for each recipe, valid once it has a manifest.

    Builders hold one lock; readers need none. Files are only extended or unlinked, so what a
    reader has opened stays as it was.
    """

    def __init__(self, snapshot: Snapshot, sort_bytes: int) -> None:
        self._snapshot = snapshot
        self._sort_bytes = sort_bytes

    def get(self, recipe: Recipe) -> Built:
        self._snapshot.check_current()
        for manifest in self._manifests(recipe):
            checkpoint = manifest.checkpoint_for(recipe.files)
            if checkpoint and manifest.is_untouched() and manifest.is_intact():
                try:
                    return _open(manifest.folder, recipe, checkpoint)
                except FileNotFoundError:  # a builder has just replaced it
                    break
        with self._building():
            manifest = self._reusable(recipe) or self._new_manifest(recipe)
            checkpoint = manifest.checkpoint_for(recipe.files) or self._extend(manifest, recipe)
            if not manifest.is_untouched():
                manifest.publish()
            return _open(manifest.folder, recipe, checkpoint)

    def _manifests(self, recipe: Recipe) -> Iterator[Manifest]:
        for folder in self._snapshot.index_dir().glob(f"{recipe.name}.*"):
            manifest = Manifest.read(folder)
            if manifest and manifest.dataset_id == self._snapshot.meta.dataset_id:
                yield manifest

    def _reusable(self, recipe: Recipe) -> Manifest | None:
        for manifest in self._manifests(recipe):
            last = manifest.checkpoints[-1]
            if manifest.checkpoint_for(recipe.files) or (
                last.covers_start_of(recipe.files) and recipe.continues(last.files)
            ):
                if manifest.is_intact():
                    return manifest
                shutil.rmtree(manifest.folder, ignore_errors=True)
        return None

    def _new_manifest(self, recipe: Recipe) -> Manifest:
        # What it replaces goes first: that frees the disk, and a kill cannot leave both.
        for other in self._manifests(recipe):
            if other.version <= self._snapshot.meta.version:
                shutil.rmtree(other.folder, ignore_errors=True)
        folder = self._snapshot.index_dir() / f"{recipe.name}.{uuid.uuid4().hex[:12]}"
        folder.mkdir()
        return Manifest(folder, self._snapshot.meta.dataset_id, self._snapshot.meta.version)

    def _extend(self, manifest: Manifest, recipe: Recipe) -> Checkpoint:
        nothing = Checkpoint(0, "", dict.fromkeys(recipe.arrays, 0), {}, {})
        last = manifest.checkpoints[-1] if manifest.checkpoints else nothing
        arrays = _open(manifest.folder, recipe, last, os.O_RDWR | os.O_CREAT).arrays
        for name, array in arrays.items():
            os.ftruncate(array.descriptor, last.sizes[name])  # what a killed builder added
        writers = {name: ArrayWriter(array) for name, array in arrays.items()}
        draft = Draft(writers, last.files, copy.deepcopy(last.notes))
        recipe.build(draft)
        self._snapshot.check_current()
        sizes = {name: writers[name].rows * array.row_bytes for name, array in arrays.items()}
        for name, array in arrays.items():
            if sizes[name] > ALWAYS_CHECKED_BYTES:
                os.fsync(array.descriptor)
        checksums = {name: writer.checksum for name, writer in writers.items()}
        files = recipe.files
        checkpoint = Checkpoint(len(files), fingerprint(files), sizes, checksums, draft.notes)
        manifest.checkpoints.append(checkpoint)
        manifest.version = self._snapshot.meta.version
        manifest.publish()
        return checkpoint

    @contextmanager
    def _building(self) -> Iterator[None]:
        folder = self._snapshot.index_dir()
        try:
            with FileLock(folder / "lock"):
                self._snapshot.check_current()
                self._clear_leftovers(folder)
                try:
                    yield
                except BaseException:
                    self._clear_leftovers(folder)
                    raise
        except ArrowGraphError:
            raise
        except (OSError, duckdb.IOException, duckdb.OutOfMemoryException) as error:
            raise WriteError(
                f"Could not build the index in {folder}: {error}. The dataset is unharmed. Free "
                "some disk space or raise memory_limit and try again, or use engine='sql'."
            ) from error

    def _clear_leftovers(self, index: Path) -> None:
        meta = self._snapshot.meta
        for folder in filter(Path.is_dir, index.iterdir()):
            found = Manifest.read(folder)
            if (
                not found
                or found.dataset_id != meta.dataset_id
                or found.version < meta.base_version
            ):
                shutil.rmtree(folder, ignore_errors=True)

    @contextmanager
    def _sorter(self) -> Iterator[duckdb.DuckDBPyConnection]:
        spill = self._snapshot.index_dir()
        with Database(memory_limit=self._sort_bytes, spill_folder=spill) as database:
            yield database.cursor()

    def _unnamed_file(self) -> int:
        return _temporary_file(self._snapshot.index_dir())


def _temporary_file(folder: Path | None) -> int:
    with tempfile.TemporaryFile(dir=folder) as file:
        return os.dup(file.fileno())


def _open(folder: Path, recipe: Recipe, checkpoint: Checkpoint, flags: int = os.O_RDONLY) -> Built:
    arrays = {}
    for name, (dtype, row_shape) in recipe.arrays.items():
        array = MappedArray(os.open(folder / name, flags, 0o666), dtype, row_shape, 0)
        array.rows = checkpoint.sizes[name] // array.row_bytes
        arrays[name] = array
    return Built(arrays, checkpoint.notes)

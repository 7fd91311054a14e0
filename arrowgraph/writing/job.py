"""One write to a dataset: its lock, its tasks side by side, and its progress and notices."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar

import duckdb
import pyarrow as pa

from arrowgraph.exceptions import WriteError
from arrowgraph.storage.commit import Transaction, transaction
from arrowgraph.storage.connection import Database
from arrowgraph.storage.location import Location, Remote, locate
from arrowgraph.storage.meta import DataFile
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.spill import Scratch
from arrowgraph.util.progress import Reporter
from arrowgraph.writing.cluster import Cluster, connected
from arrowgraph.writing.settings import Settings

Destination = str | os.PathLike[str] | Remote
Item = TypeVar("Item")
Result = TypeVar("Result")


@contextmanager
def writing_job(dest: Destination, settings: Settings, *, progress: bool) -> Iterator[Job]:
    """Lock `dest`. In an append, the job's settings continue the dataset's."""
    place, may_exist = locate(dest), settings.mode != "create"
    with (
        transaction(place, may_exist=may_exist) as work,
        Reporter(progress) as reporter,
        connected(settings.executor, work.scratch, reporter.notice) as cluster,
    ):
        settings = replace(settings, executor=None, decoder=None)  # tasks carry the settings
        if settings.continues and work.previous is not None:
            work.previous.check_files(work.previous.meta.files)
            settings = settings.continuing(work.previous.meta)
        if settings.threads < (settings.workers or 0):
            reporter.notice(settings.why_fewer_threads())
        scratch = Scratch(work.scratch, 0 if cluster else settings.held_bytes)
        try:
            yield Job(work, settings, reporter, scratch, cluster)
        except (duckdb.OutOfMemoryException, MemoryError) as error:
            raise WriteError(
                f"Writing {work.folder} ran out of memory ({str(error).partition(chr(10))[0]}). "
                "Set --memory-limit (memory_limit=) to about what the machine has free."
            ) from error


@contextmanager
def changing_job(
    folder: Location, settings: Settings, *, progress: bool
) -> Iterator[tuple[Job, Snapshot]]:
    """A job on a dataset that exists, and its newest version."""
    Snapshot.open(folder)  # an append would create a missing dataset; this must not
    with writing_job(folder, replace(settings, mode="append"), progress=progress) as job:
        assert job.work.previous is not None
        yield job, job.work.previous


@dataclass(frozen=True)
class Job:
    """What every stage of one conversion needs."""

    work: Transaction
    settings: Settings
    reporter: Reporter
    scratch: Scratch
    cluster: Cluster | None

    def map(self, task: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """The results in order. A task may run anywhere, and more than once."""
        if self.cluster is not None:
            return self.cluster.map(task, items)
        return self.map_here(task, items)

    def map_here(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """As `map`, on this process's threads."""
        return in_threads(task, items, self.settings.threads)

    def database(self, statements: Sequence[str] = ()) -> Database:
        """One within this job's share of the memory."""
        return Database(
            statements,
            memory_limit=self.settings.database_bytes,
            spill_folder=self.work.scratch,
            threads=self.settings.threads,
        )

    def run(
        self, label: str, task: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        """A whole stage, shown as `label`."""
        if not items:
            return []
        results = list(self.reporter.track(label, self.map(task, items), len(items)))
        pa.default_memory_pool().release_unused()
        return results


def in_threads(
    task: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """The results in order, with few items in flight. Arrow and NumPy release the GIL."""
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads, "arrowgraph") as pool:
        try:
            for item in items:
                running.append(pool.submit(task, item))
                if len(running) > threads:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            for future in running:
                future.cancel()


def groups(items: Iterable[Item], size: Callable[[Item], int], limit: int) -> list[list[Item]]:
    """Consecutive items in groups whose sizes sum to at most `limit`, or that hold one item."""
    grouped: list[list[Item]] = []
    total = 0
    for item in items:
        if not grouped or total + size(item) > limit:
            grouped.append([])
            total = 0
        grouped[-1].append(item)
        total += size(item)
    return grouped


def file_groups(files: Iterable[DataFile]) -> list[list[DataFile]]:
    """Files in groups that are each worth a task."""
    return groups(files, lambda file: file.rows or 0, 1 << 17)

"""One write to a dataset: its lock, its tasks side by side, and its progress and notices."""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import duckdb
import pyarrow as pa

from arrowgraph.exceptions import WriteError
from arrowgraph.storage.commit import Transaction, transaction
from arrowgraph.storage.location import Remote, locate
from arrowgraph.storage.meta import DataFile
from arrowgraph.storage.remote_commit import remote_transaction
from arrowgraph.storage.spill import Scratch
from arrowgraph.writing.cluster import Cluster, connected
from arrowgraph.writing.settings import Settings

if TYPE_CHECKING:
    from rich.progress import Progress

Destination = str | os.PathLike[str] | Remote
Item = TypeVar("Item")
Result = TypeVar("Result")


@contextmanager
def writing_job(dest: Destination, settings: Settings, *, progress: bool) -> Iterator[Job]:
    """Lock `dest`. In an append, the job's settings continue the dataset's."""
    place, may_exist = locate(dest), settings.mode != "create"
    with (
        transaction(place, may_exist=may_exist)
        if isinstance(place, Path)
        else remote_transaction(place, may_exist=may_exist) as work,
        Reporter(progress) as reporter,
        connected(settings.executor, work.scratch, reporter.notice) as cluster,
    ):
        settings = replace(settings, executor=None, decoder=None)  # tasks carry the settings
        if settings.mode == "append" and work.previous is not None:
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


class Reporter:
    """Shows a bar if asked to and standard error is a terminal. Notices are always shown, once."""

    def __init__(self, progress: bool) -> None:
        self._bar = _new_bar() if progress and sys.stderr and sys.stderr.isatty() else None
        self._said: set[str] = set()

    def __enter__(self) -> Reporter:
        if self._bar is not None:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def notice(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            print(f"Note: {text}", file=sys.stderr)

    def stage(self, label: str) -> None:
        if self._bar is not None:
            for task in self._bar.task_ids:
                self._bar.update(task, total=1, completed=1)
            self._bar.add_task(label, total=None, detail="")

    def update(self, share: float | None, detail: str = "") -> None:
        """Say how far the current stage is."""
        if self._bar is not None:
            total = None if share is None else 1
            self._bar.update(self._bar.task_ids[-1], total=total, completed=share, detail=detail)

    def track(self, label: str, items: Iterable[Item], count: int) -> Iterator[Item]:
        self.stage(label)
        for done, item in enumerate(items, 1):
            self.update(done / count)
            yield item


def _new_bar() -> Progress:
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[detail]}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )

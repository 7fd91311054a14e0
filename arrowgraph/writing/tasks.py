"""Running a conversion's tasks side by side."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import pyarrow as pa

from arrowgraph.storage.commit import Transaction
from arrowgraph.storage.meta import DataFile
from arrowgraph.writing.cluster import cluster_map
from arrowgraph.writing.reporting import Reporter
from arrowgraph.writing.settings import Settings

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Job:
    """What every stage of one conversion needs. `cluster` is a Dask client, if there is one."""

    work: Transaction
    settings: Settings
    reporter: Reporter
    cluster: Any = None

    def map(self, task: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
        """The results in order. A task may run anywhere, and more than once."""
        if self.cluster is not None:
            return cluster_map(self.cluster, task, items)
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

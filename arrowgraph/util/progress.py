"""Progress and notices, on standard error."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

Item = TypeVar("Item")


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

    @property
    def has_bar(self) -> bool:
        return self._bar is not None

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

"""The few threads that share a batch's scattered reads.

One core cannot keep enough of those in flight to fill the memory bus.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST = 4
_this_thread = threading.local()


def count() -> int:
    """With the caller. No more than torch may use, which in a loader's worker is one."""
    if getattr(_this_thread, "has_company", False):
        return 1
    return min(_MOST, torch.get_num_threads())


def pool() -> ThreadPoolExecutor:
    return _pool(os.getpid())


def in_shares(work: Callable[[slice], object], items: int, least: int) -> None:
    """Call `work` for ranges of at least `least` items. The caller does any that no thread has."""
    parts = max(min(items // least, count()), 1)
    shares = [slice(items * at // parts, items * (at + 1) // parts) for at in range(parts)]
    started = []
    with suppress(RuntimeError):  # no thread starts while the interpreter exits
        for _ in range(parts - 1):
            started.append((pool().submit(work, shares[-1]), shares.pop()))
    for share in shares:
        work(share)
    for future, share in started:
        work(share) if future.cancel() else future.result()


def several_at_once(make: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map`, which makes an item on each thread when it runs out. Errors keep their turn."""
    width = count()
    for first in range(0, len(items), width):
        group, made = items[first : first + width], dict[int, Result]()
        if len(group) > 1:
            in_shares(partial(_try_share, make, group, made), len(group), 1)
        for at, item in enumerate(group):
            yield made.pop(at) if at in made else make(item)


def _try_share(
    make: Callable[[Item], Result], items: Sequence[Item], made: dict[int, Result], share: slice
) -> None:
    _this_thread.has_company = True
    try:
        with suppress(Exception):  # it fails again in its turn
            for at in range(share.start, share.stop):
                made[at] = make(items[at])
    finally:
        _this_thread.has_company = False


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork leaves the threads behind."""
    return ThreadPoolExecutor(2 * (_MOST - 1), "arrowgraph-gather")

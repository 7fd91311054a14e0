"""The few threads that share a batch's scattered reads.

One core cannot keep enough of those in flight to fill the memory bus.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

import torch

_MOST = 4


def count() -> int:
    """With the caller. No more than torch may use, which in a loader's worker is one."""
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


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since a fork leaves the threads behind."""
    return ThreadPoolExecutor(2 * (_MOST - 1), "arrowgraph-gather")

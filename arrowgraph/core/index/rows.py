"""Gathering feature rows, on several threads when there are many."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import torch

from arrowgraph.core import buffers
from arrowgraph.core.kernels.gather import gather_rows

# One core cannot keep enough reads of scattered rows in flight to fill the memory bus.
_MOST_THREADS = 4
_BYTES_A_THREAD = 1 << 20


def take_rows(matrix: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """`matrix[positions]`, with zeros for -1. It uses no more threads than torch may."""
    output = buffers.empty((*positions.shape, matrix.shape[1]), matrix.dtype)
    count, threads = positions.size, output.nbytes // _BYTES_A_THREAD
    if threads < 2:
        gather_rows(matrix, positions, output, 0, count)
        return output
    threads = min(threads, _MOST_THREADS, torch.get_num_threads())
    own, *shares = (
        (matrix, positions, output, count * share // threads, count * (share + 1) // threads)
        for share in range(threads)
    )
    started = [_helpers(os.getpid()).submit(gather_rows, *share) for share in shares]
    gather_rows(*own)
    for future, share in zip(started, shares, strict=True):
        if future.cancel():  # no core was free for it
            gather_rows(*share)
        else:
            future.result()
    return output


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """A pool for each process, since a fork leaves the threads behind."""
    return ThreadPoolExecutor(_MOST_THREADS - 1, "arrowgraph-gather")

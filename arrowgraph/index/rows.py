"""Gathering feature rows, on several threads when there are many."""

import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache

import numpy as np
import torch

from arrowgraph.index import buffers
from arrowgraph.sampling.rows import BOARD_SIZE, gather_rows, gather_rows_with_help, help_gather

# One core cannot keep enough reads of scattered rows in flight to fill the memory bus.
_MOST_THREADS = 4
_BYTES_A_THREAD = 512 << 10


def take_rows(matrix: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """`matrix[positions]`, with zeros for -1. It uses no more threads than torch may.

    Both are C-contiguous, and `positions` is int64.
    """
    output = buffers.empty((*positions.shape, matrix.shape[1]), matrix.dtype)
    threads = output.nbytes // _BYTES_A_THREAD
    if threads > 1 and (threads := min(threads, _MOST_THREADS, torch.get_num_threads())) > 1:
        _team(os.getpid()).gather(threads - 1, matrix, positions, output)
    else:
        gather_rows(matrix, positions, output)
    return output


class _Team:
    def __init__(self) -> None:
        self._board = np.zeros(BOARD_SIZE, np.int64)
        self._in_use = threading.Lock()
        self._pool = ThreadPoolExecutor(_MOST_THREADS - 1, "arrowgraph-gather")
        self._awake: list[Future[None]] = []
        # Compiled here: a fork while another thread compiles would inherit numba's lock, held.
        help_gather(self._board)

    def gather(self, helpers: int, *arrays: np.ndarray) -> None:
        if self._in_use.locked():
            gather_rows(*arrays)
            return
        with self._in_use:
            self._awake = [helper for helper in self._awake if not helper.done()]
            with suppress(RuntimeError):  # no thread starts while the interpreter exits
                while len(self._awake) < helpers:
                    self._awake.append(self._pool.submit(help_gather, self._board))
            gather_rows_with_help(self._board, *arrays)


@cache
def _team(process: int) -> _Team:
    """One for each process, since a fork leaves the threads behind."""
    return _Team()

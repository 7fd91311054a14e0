"""`matrix[positions]` by address, alone or shared among threads through a `board`.

A board is an int64 array that describes one job and counts its pieces. Whoever has a free core
takes the next piece, so the caller never waits for a thread that has not started.
"""

import os
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from math import prod
from typing import Any

import numpy as np

from arrowgraph._jit import borrowing, inline, kernel
from arrowgraph._memory import (
    atomic_add,
    atomic_swap,
    clear_bytes,
    copy_bytes,
    int64_at,
    prefetch,
    yield_core,
)
from arrowgraph.sampling import buffers, threads

_LINE = 64
_ZEROS = np.zeros(_LINE, np.uint8)
_LINES_AHEAD = 48  # between a prefetch and its use
_PIECE_BYTES = 128 << 10
# Waking a thread takes a large part of a job's time, so it looks for the next job this often
# (for well under a millisecond) before it goes back to sleep.
_IDLE_TURNS = 600

_MATRIX, _ROWS, _ROW_BYTES, _POSITIONS, _OUTPUT, _COUNT, _PIECE = range(7)
_UNTAKEN, _UNFINISHED, _BACK = range(16, 19)  # on a cache line apart from the description
_BOARD_SIZE = 32
_BYTES_A_THREAD = 512 << 10


def take_rows(
    sources: Sequence[tuple[int, int, int]], size: int, positions: np.ndarray, output: np.ndarray
) -> None:
    """Fill `output` with the rows of `size` bytes at `positions`, and zeros where there is none.

    A source is an address, and the positions from and up to which it has rows; the first one's
    start at 0. Both arrays are C-contiguous.
    """
    matrix, _, rows = sources[0]
    shares = output.nbytes // _BYTES_A_THREAD
    if shares > 1 and (shares := min(shares, threads.count())) > 1:
        _team(os.getpid()).gather(shares - 1, matrix, rows, size, positions, output)
    else:
        _gather(matrix, rows, size, positions, output)
    for matrix, first, end in sources[1:]:
        _overlay(matrix, first, end, size, positions, output)


def take_matrix(matrix: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """`matrix[positions]`, with zeros for -1."""
    matrix = np.ascontiguousarray(matrix)
    output = buffers.empty((*positions.shape, *matrix.shape[1:]), matrix.dtype)
    size = matrix.itemsize * prod(matrix.shape[1:])
    take_rows([(matrix.ctypes.data, 0, len(matrix))], size, positions, output)
    return output


@kernel
def group_by_window(
    positions: np.ndarray, rows: int, window_rows: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort the positions below `rows` by `position // window_rows`, stably.

    Returns them, where each one went (-1 for none), and the bounds of the windows among them.
    """
    bounds = np.zeros(rows // window_rows + 3, np.int64)
    for position in positions.flat:
        if 0 <= position < rows:
            bounds[position // window_rows + 2] += 1
    bounds = np.cumsum(bounds)
    wanted, places = np.empty(bounds[-1], np.int64), np.full(positions.shape, -1)
    for at, position in enumerate(positions.flat):
        if 0 <= position < rows:
            window = position // window_rows + 1
            places.flat[at], wanted[bounds[window]] = bounds[window], position
            bounds[window] += 1
    return wanted, places, bounds[:-1]


@inline
def _copy_short(
    matrix: int, rows: int, size: int, positions: int, output: int, count: int, move: int
) -> None:
    """Two overlapping moves of a fixed size cost less than a call of memcpy."""
    zeros = _address(_ZEROS)
    for at in range(count):
        coming = matrix + size * int64_at(positions + 8 * min(at + _LINES_AHEAD, count - 1))
        prefetch(coming)
        if move > 8:
            prefetch(coming + size - 1)
        row, target = int64_at(positions + 8 * at), output + at * size
        # Without a branch, since padding cannot be predicted.
        source = zeros + (
            (matrix + row * size - zeros) & -np.int64(np.uint64(row) < np.uint64(rows))
        )
        copy_bytes(target, source, move)
        copy_bytes(target + size - move, source + size - move, move)


@borrowing
def _copy_rows(matrix: int, rows: int, size: int, positions: int, output: int, count: int) -> None:
    """`size` is a row's bytes. A position outside the matrix gives zeros."""
    if 32 <= size <= _LINE:
        _copy_short(matrix, rows, size, positions, output, count, 32)
    elif 16 <= size < 32:
        _copy_short(matrix, rows, size, positions, output, count, 16)
    elif 8 <= size < 16:
        _copy_short(matrix, rows, size, positions, output, count, 8)
    elif 4 <= size < 8:
        _copy_short(matrix, rows, size, positions, output, count, 4)
    else:
        ahead = max(1, _LINES_AHEAD * _LINE // max(size, _LINE))
        reach = min(size, _LINES_AHEAD * _LINE)
        for at in range(-ahead, count):
            if at + ahead < count:
                coming = matrix + size * max(int64_at(positions + 8 * (at + ahead)), 0)
                prefetch(coming + reach - 1)
                for offset in range(0, reach, _LINE):
                    prefetch(coming + offset)
            if at < 0:
                continue
            row = int64_at(positions + 8 * at)
            if 0 <= row < rows:
                copy_bytes(output + at * size, matrix + row * size, size)
            else:
                clear_bytes(output + at * size, size)


@inline
def _address(array: np.ndarray) -> int:
    return int(np.int64(array.ctypes.data))


@borrowing
def _gather(matrix: int, rows: int, size: int, positions: np.ndarray, output: np.ndarray) -> None:
    _copy_rows(matrix, rows, size, _address(positions), _address(output), positions.size)


@borrowing
def _overlay(
    matrix: int, first: int, end: int, size: int, positions: np.ndarray, output: np.ndarray
) -> None:
    for at, position in enumerate(positions.flat):
        if first <= position < end:
            copy_bytes(_address(output) + at * size, matrix + (position - first) * size, size)


@borrowing
def _take_pieces(board: np.ndarray, from_front: bool) -> int:
    """Copy pieces until none is left, and count them.

    The caller works from the front and helpers from the back, so that from job to job a reused
    output stays in the same cores' caches.
    """
    taken = 0
    while atomic_add(board, _UNTAKEN, -1) > 0:
        # Holding a piece keeps the job, and so the board's description, in place.
        piece = taken if from_front else atomic_add(board, _BACK, -1) - 1
        size, first = board[_ROW_BYTES], piece * board[_PIECE]
        positions, output = board[_POSITIONS] + 8 * first, board[_OUTPUT] + size * first
        count = min(board[_PIECE], board[_COUNT] - first)
        _copy_rows(board[_MATRIX], board[_ROWS], size, positions, output, count)
        atomic_add(board, _UNFINISHED, -1)
        taken += 1
    return taken


@borrowing
def _gather_with_help(
    board: np.ndarray, matrix: int, rows: int, size: int, positions: np.ndarray, output: np.ndarray
) -> None:
    """A board takes one caller at a time."""
    board[_MATRIX], board[_ROWS], board[_ROW_BYTES] = matrix, rows, size
    board[_POSITIONS], board[_OUTPUT] = _address(positions), _address(output)
    board[_COUNT], board[_PIECE] = positions.size, max(1, _PIECE_BYTES // size)
    pieces = -(-positions.size // board[_PIECE])
    board[_UNFINISHED] = board[_BACK] = pieces
    atomic_swap(board, _UNTAKEN, pieces)
    _take_pieces(board, True)
    while atomic_add(board, _UNFINISHED, 0):
        yield_core()


@borrowing
def _help(board: np.ndarray) -> None:
    """Work on the board's jobs, and return once none has come for a while."""
    idle = 0
    while idle < _IDLE_TURNS:
        idle = 0 if _take_pieces(board, False) else idle + 1
        yield_core()


class _Team:
    def __init__(self) -> None:
        self._board = np.zeros(_BOARD_SIZE, np.int64)
        self._in_use = threading.Lock()
        self._awake: list[Future[None]] = []
        # Compiled here: a fork while another thread compiles would inherit numba's lock, held.
        _help(self._board)

    def gather(self, helpers: int, *job: Any) -> None:
        if self._in_use.locked():
            _gather(*job)
            return
        with self._in_use:
            self._awake = [helper for helper in self._awake if not helper.done()]
            with suppress(RuntimeError):  # no thread starts while the interpreter exits
                while len(self._awake) < helpers:
                    self._awake.append(threads.pool().submit(_help, self._board))
            _gather_with_help(self._board, *job)


@cache
def _team(process: int) -> _Team:
    """One for each process, since a fork leaves the threads behind."""
    return _Team()

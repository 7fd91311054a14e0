"""`matrix[positions]` by address, alone or shared among threads through a `board`.

A board is an int64 array that describes one job and counts its pieces. Whoever has a free core
takes the next piece, so the caller never waits for a thread that has not started.
"""

import numpy as np

from arrowgraph._jit import borrowing, inline
from arrowgraph._memory import (
    atomic_add,
    atomic_swap,
    clear_bytes,
    copy_bytes,
    int64_at,
    prefetch,
    yield_core,
)

_LINE = 64
_LINES_AHEAD = 48  # between a prefetch and its use
_PIECE_BYTES = 128 << 10
# Waking a thread takes a large part of a job's time, so it looks for the next job this often
# (for well under a millisecond) before it goes back to sleep.
_IDLE_TURNS = 600

_MATRIX, _ROWS, _ROW_BYTES, _POSITIONS, _OUTPUT, _COUNT, _PIECE = range(7)
_UNTAKEN, _UNFINISHED, _BACK = range(16, 19)  # on a cache line apart from the description
BOARD_SIZE = 32


@inline
def _copy_short(target: int, source: int, size: int) -> None:
    """Two overlapping moves of a fixed size, which cost less than a call of memcpy."""
    if size >= 32:
        copy_bytes(target, source, 32)
        copy_bytes(target + size - 32, source + size - 32, 32)
    elif size >= 16:
        copy_bytes(target, source, 16)
        copy_bytes(target + size - 16, source + size - 16, 16)
    elif size >= 8:
        copy_bytes(target, source, 8)
        copy_bytes(target + size - 8, source + size - 8, 8)
    else:
        copy_bytes(target, source, 4)
        copy_bytes(target + size - 4, source + size - 4, 4)


@borrowing
def _copy_rows(matrix: int, rows: int, size: int, positions: int, output: int, count: int) -> None:
    """`size` is a row's bytes. A position outside the matrix gives zeros."""
    is_short = 4 <= size <= _LINE
    ahead = max(1, _LINES_AHEAD * _LINE // max(size, _LINE))
    reach = size if is_short else min(size, _LINES_AHEAD * _LINE)
    for at in range(-ahead, count):
        if at + ahead < count:
            coming = matrix + size * max(int64_at(positions + 8 * (at + ahead)), 0)
            prefetch(coming + reach - 1)
            if is_short:
                prefetch(coming)
            else:
                for offset in range(0, reach, _LINE):
                    prefetch(coming + offset)
        if at < 0:
            continue
        row = int64_at(positions + 8 * at)
        if not 0 <= row < rows:
            clear_bytes(output + at * size, size)
        elif is_short:
            _copy_short(output + at * size, matrix + row * size, size)
        else:
            copy_bytes(output + at * size, matrix + row * size, size)


@inline
def _address(array: np.ndarray) -> int:
    return int(np.int64(array.ctypes.data))


@borrowing
def gather_rows(matrix: np.ndarray, positions: np.ndarray, output: np.ndarray) -> None:
    """All are C-contiguous, and `positions` is int64."""
    size = matrix.shape[1] * matrix.itemsize
    _copy_rows(
        _address(matrix), len(matrix), size, _address(positions), _address(output), positions.size
    )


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
def gather_rows_with_help(
    board: np.ndarray, matrix: np.ndarray, positions: np.ndarray, output: np.ndarray
) -> None:
    """As `gather_rows`. A board takes one caller at a time."""
    size = matrix.shape[1] * matrix.itemsize
    board[_MATRIX], board[_ROWS], board[_ROW_BYTES] = _address(matrix), len(matrix), size
    board[_POSITIONS], board[_OUTPUT] = _address(positions), _address(output)
    board[_COUNT], board[_PIECE] = positions.size, max(1, _PIECE_BYTES // size)
    pieces = -(-positions.size // board[_PIECE])
    board[_UNFINISHED] = board[_BACK] = pieces
    atomic_swap(board, _UNTAKEN, pieces)
    _take_pieces(board, True)
    while atomic_add(board, _UNFINISHED, 0):
        yield_core()


@borrowing
def help_gather(board: np.ndarray) -> None:
    """Work on the board's jobs, and return once none has come for a while."""
    idle = 0
    while idle < _IDLE_TURNS:
        idle = 0 if _take_pieces(board, False) else idle + 1
        yield_core()

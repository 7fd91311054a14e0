"""Alias tables: built in place, so that memory does not grow with them, and drawn from."""

from pathlib import Path

import numpy as np

from arrowgraph._jit import inline, kernel
from arrowgraph._memory import float32_at, int64_at
from arrowgraph._random import STEP, below, fraction, mix
from arrowgraph.binary.layout import ALIAS_ROW, Kind

# An alias file.
TABLE = np.dtype([("address", np.int64), ("rows", np.int64)])


def finish_alias_file(path: Path, kind: Kind) -> None:
    """Turn rows that hold a weight (finite, 0 or more) as their threshold into an alias table."""
    if not path.stat().st_size:
        return
    words = np.asarray(np.memmap(path, np.uint32, "r+")).reshape(-1, ALIAS_ROW[kind].itemsize // 4)
    thresholds = words.view(np.float32)[:, -1]
    with np.errstate(divide="ignore", over="ignore"):
        # NumPy's own float32 sum, because DeepGNN's bytes depend on how it rounds.
        scale = np.float32(len(words)) / thresholds.sum()
    if np.isfinite(scale):
        thresholds *= scale
        _pair_rows(words, words.view(np.float32))
    else:
        thresholds[:] = 1


@kernel
def _pair_rows(words: np.ndarray, floats: np.ndarray) -> None:
    """Vose's method, with two descending cursors in place of its two stacks.

    Both arrays are the same rows. Until the last pass, a sign bit marks each settled threshold.
    """
    one, id_words = np.float32(1), words.shape[1] // 2
    shares = floats[:, -1]
    light = cursor = _previous(shares, len(shares), True)
    heavy = _previous(shares, len(shares), False)
    while light >= 0 and heavy >= 0:
        for word in range(id_words):
            words[light, id_words + word] = words[heavy, word]
        shares[heavy] = (shares[heavy] + shares[light]) - one
        shares[light] = -shares[light]
        if shares[heavy] < one:
            light, heavy = heavy, _previous(shares, heavy, False)
        else:
            light = cursor = _previous(shares, cursor, True)
    for row in range(len(shares)):
        shares[row] = -shares[row] if np.signbit(shares[row]) else one


@inline
def _previous(shares: np.ndarray, row: int, light: bool) -> int:
    """The nearest unsettled light or heavy row below `row`, or -1."""
    row -= 1
    while row >= 0 and (np.signbit(shares[row]) or (shares[row] < 1) != light):
        row -= 1
    return row


@kernel
def draw_aliased(tables: np.ndarray, counts: np.ndarray, seed: int, ids: np.ndarray) -> int:
    """Fill `ids`, shaped `[1 or 2, size]`, with `counts` draws from each table in turn.

    Returns the number of a table that has a damaged threshold, or -1.
    """
    state, at, id_bytes = mix(np.uint64(seed)), 0, 8 * len(ids)
    for number, table in enumerate(tables):
        for _ in range(counts[number]):
            state += STEP + STEP
            row = table.address + below(mix(state - STEP), table.rows) * (2 * id_bytes + 4)
            threshold = float32_at(row + 2 * id_bytes)
            if not 0 <= threshold <= 1:
                return number
            row += id_bytes * (fraction(mix(state)) >= threshold)
            for part in range(len(ids)):
                ids[part, at] = int64_at(row + 8 * part)
            at += 1
    return -1

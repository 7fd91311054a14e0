"""Alias tables for weighted draws, built in place so that memory does not grow with them."""

from pathlib import Path

import numpy as np

from arrowgraph._jit import inline, kernel
from arrowgraph.binary.layout import ALIAS_ROW, Kind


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

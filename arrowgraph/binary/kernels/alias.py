"""Draws from tables of nodes or edges."""

import numpy as np

from arrowgraph._jit import kernel
from arrowgraph._memory import float32_at, int64_at
from arrowgraph._random import STEP, below, fraction, mix

# An alias file.
TABLE = np.dtype([("address", np.int64), ("rows", np.int64)])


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

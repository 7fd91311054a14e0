"""Edges by reference, and the runs into which a node's edges fall.

A reference is `partition << ROW_BITS | row`, where `partition` indexes an array of `PARTITION`.
"""

import numpy as np

from arrowgraph._jit import inline, kernel
from arrowgraph._memory import AHEAD, float32_at, int32_at, int64_at, prefetch
from arrowgraph.binary.layout import EDGE_ROW, LIFETIME, NEVER

ROW_BITS = 40
NO_EDGE = -1

# The addresses of a partition's edge rows and of their lifetimes (0 in a static graph).
PARTITION = np.dtype([("edges", np.int64), ("lifetimes", np.int64)])

# Consecutive edges of one node and type. If they all weigh `weight` for sampling, `sums` is EVEN;
# else it is where the running sums of their weights start, with a 0, in one array for all runs.
RUN = np.dtype(
    [
        ("first", np.int64),
        ("count", np.int64),
        ("sums", np.int64),
        ("weight", np.float32),
        ("type", np.int32),
        ("by_dst", np.bool_),
        ("by_time", np.bool_),
        ("removals", np.bool_),
    ],
    align=True,
)
EVEN = -1

_ROW_MASK = (1 << ROW_BITS) - 1
_EDGE_BYTES, _LIFETIME_BYTES = EDGE_ROW.itemsize, LIFETIME.itemsize


@inline
def _row(partitions: np.ndarray, edge: int) -> int:
    return partitions[np.uint64(edge >> ROW_BITS)].edges + (edge & _ROW_MASK) * _EDGE_BYTES


@inline
def _lifetime(partitions: np.ndarray, edge: int) -> int:
    return partitions[np.uint64(edge >> ROW_BITS)].lifetimes + (edge & _ROW_MASK) * _LIFETIME_BYTES


@inline
def prefetch_edge(partitions: np.ndarray, edge: int) -> None:
    prefetch(_row(partitions, edge))
    prefetch(_row(partitions, edge) + _EDGE_BYTES - 1)


@inline
def dst_of(partitions: np.ndarray, edge: int) -> int:
    return int64_at(_row(partitions, edge))


@inline
def first_slot_of(partitions: np.ndarray, edge: int) -> int:
    """Unchecked as a value. The trailer row lets `edge` be one past a partition's last."""
    return int64_at(_row(partitions, edge) + 8)


@inline
def type_of(partitions: np.ndarray, edge: int) -> int:
    return int32_at(_row(partitions, edge) + 16)


@inline
def weight_of(partitions: np.ndarray, edge: int) -> float:
    return float32_at(_row(partitions, edge) + 20)


@inline
def sampling_weight_of(partitions: np.ndarray, edge: int) -> float:
    weight = weight_of(partitions, edge)
    return weight if 0 < weight < np.inf else 0.0


@inline
def created_at(partitions: np.ndarray, edge: int) -> int:
    return int64_at(_lifetime(partitions, edge))


@inline
def removed_at(partitions: np.ndarray, edge: int) -> int:
    return int64_at(_lifetime(partitions, edge) + 8)


@kernel
def find_runs(
    partitions: np.ndarray, firsts: np.ndarray, counts: np.ndarray, runs: np.ndarray
) -> np.ndarray:
    """Split each row's `counts` edges from `firsts` by type, into as many `runs` as fit.

    Returns where each row's runs start, and then how many there are in all.
    """
    starts = np.zeros(len(firsts) + 1, np.int64)
    found = 0
    for row in range(len(firsts)):
        first, stop = firsts[row], firsts[row] + counts[row]
        while first < stop:
            end = first + 1
            while end < stop and type_of(partitions, end) == type_of(partitions, first):
                end += 1
            if found < len(runs):
                _describe(partitions, first, end, runs[found])
            found, first = found + 1, end
        starts[row + 1] = found
    return starts


@kernel
def _describe(partitions: np.ndarray, first: int, stop: int, run: np.record) -> None:
    run.first, run.count, run.type = first, stop - first, type_of(partitions, first)
    run.weight = sampling_weight_of(partitions, first)
    even = by_dst = by_time = True
    removals = False
    for edge in range(first + 1, stop):
        even &= sampling_weight_of(partitions, edge) == run.weight
        by_dst &= dst_of(partitions, edge - 1) <= dst_of(partitions, edge)
    if partitions[first >> ROW_BITS].lifetimes:
        for edge in range(first, stop):
            by_time &= created_at(partitions, max(edge - 1, first)) <= created_at(partitions, edge)
            removals |= removed_at(partitions, edge) != NEVER
    run.sums = EVEN if even else 0
    run.by_dst, run.by_time, run.removals = by_dst, by_time, removals


@kernel
def sum_weights(partitions: np.ndarray, runs: np.ndarray, sums: np.ndarray) -> None:
    for run in runs:
        if run.sums != EVEN:
            total = sums[run.sums] = 0.0
            for step in range(run.count):
                total += sampling_weight_of(partitions, run.first + step)
                sums[run.sums + step + 1] = total


@inline
def edge_to(partitions: np.ndarray, run: np.record, dst: int) -> int:
    """The run's first edge to `dst`, or NO_EDGE."""
    edge, stop = run.first, run.first + run.count
    if run.by_dst:
        left = run.count
        while left > 1:
            half = left >> 1
            edge += half * (dst_of(partitions, edge + half - 1) < dst)
            left -= half
        stop = edge + 1
    while edge < stop and dst_of(partitions, edge) != dst:
        edge += 1
    return edge if edge < stop else NO_EDGE


@kernel
def gather(
    partitions: np.ndarray,
    edges: np.ndarray,
    default_node: int,
    default_weight: float,
    default_type: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The destinations, weights and types of an array of references."""
    ids, types = np.empty(edges.size, np.int64), np.empty(edges.size, np.int32)
    weights, flat = np.empty(edges.size, np.float32), edges.reshape(-1)
    for at in range(len(flat)):
        edge, soon = flat[at], flat[min(at + 8 * AHEAD, len(flat) - 1)]
        prefetch_edge(partitions, max(soon, 0))
        if edge == NO_EDGE:
            ids[at], weights[at], types[at] = default_node, default_weight, default_type
        else:
            row = _row(partitions, edge)
            ids[at], types[at], weights[at] = (
                int64_at(row),
                int32_at(row + 16),
                float32_at(row + 20),
            )
    return ids.reshape(edges.shape), weights.reshape(edges.shape), types.reshape(edges.shape)


@kernel
def gather_times(partitions: np.ndarray, edges: np.ndarray, default: int) -> np.ndarray:
    times = np.empty(edges.shape, np.int64)
    for at, edge in enumerate(edges.flat):
        times.flat[at] = default if edge == NO_EDGE else created_at(partitions, edge)
    return times

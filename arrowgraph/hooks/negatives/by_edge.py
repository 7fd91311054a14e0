"""Negatives that each edge draws with a key of its own: distinct, fixed, or existing ones."""

import numpy as np

from arrowgraph.constants import PADDED_NODE_ID
from arrowgraph.core import DGraph
from arrowgraph.core.context import history_of, whole
from arrowgraph.core.lookups import count_edges
from arrowgraph.hooks.base import as_array
from arrowgraph.hooks.negatives.pools import Exclusion, Pool
from arrowgraph.sampling.draws import hashed, permuted
from arrowgraph.sampling.sorted_rows import as_rows, distinct_rows, floor_rows

_MOST_TRIES_AT_ONCE = 1 << 20


def draw_by_edge(
    pool: Pool,
    keys: np.ndarray,
    times: np.ndarray,
    count: int,
    replace: bool,
    excluded: Exclusion | None,
) -> np.ndarray:
    """`[edges, count]`, padded with -1. `excluded` is given edges' numbers and candidates.

    Each edge goes through the pool in an order of its own, and takes the first that are allowed.
    With `replace`, each negative does.
    """
    edges, sizes = np.arange(len(keys)), pool.sizes_at(times)
    if replace:
        keys = hashed(keys[:, None], np.arange(count)).reshape(-1)
        edges, sizes = edges.repeat(count), sizes.repeat(count)
    wanted = 1 if replace else count
    if excluded is None:
        return pool.at(permuted(keys, sizes, 0, wanted)).reshape(-1, count)
    drawn = np.full((len(keys), wanted), PADDED_NODE_ID, pool.ids.dtype)
    rows, have = np.arange(len(keys)), np.zeros(len(keys), np.int64)
    start, width = 0, wanted + wanted // 32
    while len(rows):
        nodes = pool.at(permuted(keys[rows], sizes[rows], start, start + width))
        allowed = ~excluded(edges[rows].repeat(width), nodes.reshape(-1)).reshape(nodes.shape)
        allowed &= nodes != PADDED_NODE_ID
        columns = allowed.cumsum(axis=1) + (have[rows, None] - 1)
        allowed &= columns < wanted
        found = allowed.sum(axis=1)
        drawn[rows.repeat(found), columns[allowed]] = nodes[allowed]
        have[rows] += found
        start += width
        rows = rows[(have[rows] < wanted) & (sizes[rows] > start)]
        width = max(min(2 * width, _MOST_TRIES_AT_ONCE // max(len(rows), 1)), 1)
    return drawn.reshape(-1, count)


def edges_by_time(dg: DGraph, src: np.ndarray, times: np.ndarray, earlier: bool) -> Exclusion:
    """Rules out the destinations that a source has at its edge's time and, if so, `earlier`.

    Unlike the edges of a batch, those do not depend on where the loader cuts.
    """
    first, end = (int(times.min()), int(times.max()) + 1) if len(times) else (0, 0)
    graphs = [whole(dg)] if history_of(dg) is dg else [whole(dg), whole(history_of(dg))]
    spans = [graph.slice_time(first, end) for graph in graphs]

    def excluded(edges: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        found, sources = np.zeros(len(edges), np.bool_), src[edges]
        for graph, span in zip(graphs, spans, strict=True):
            if earlier:
                found |= count_edges(graph.slice_time(None, first), sources, candidates) > 0
            near = np.flatnonzero(count_edges(span, sources, candidates))
            if len(near) and end - first > 1:
                table = distinct_rows(
                    *map(as_array, (span.edge_src, span.edge_dst, span.edge_time))
                )
                asked = as_rows(sources[near], candidates[near], times[edges[near]])
                places, compared = floor_rows(table, asked), 2 if earlier else 3
                near = near[(places >= 0) & (table[places] == asked)[:, :compared].all(axis=1)]
            found[near] = True
        return found

    return excluded

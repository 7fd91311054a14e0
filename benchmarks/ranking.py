"""Positives a CPU second in one-against-1,000 evaluation, with 10 neighbours and 172 features.

python -m benchmarks.ranking

The graph is made up, in the shape of JODIE's Wikipedia: nearly every edge has a time of its own.
The first row is the only way that the first release had. Rounds are taken in turns.
Each way's first batch is checked against NumPy. Memory is what one more round adds.
"""

import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import arrowgraph as ag
from arrowgraph.data import DGDataLoader
from arrowgraph.hooks import NegativeEdgeSamplerHook, RecencyNeighborHook
from benchmarks.harness import (
    exit_if_failed,
    megabytes,
    peak_bytes,
    print_table,
    skewed_ids,
    verdict,
)
from benchmarks.twin import Twin, same

EDGES, USERS, PAGES, SECONDS, WIDTH = 157_474, 8_227, 1_000, 2_678_373, 172
BATCH, NEGATIVES, NEIGHBORS, ROUNDS = 200, 1_000, 10, 3

FIXED = {"replace": False, "fixed": True}
# The negatives' options, the neighbours', and the batches in a round.
WAYS: dict[str, tuple[dict[str, Any], dict[str, Any], int]] = {
    "a row for each seed": ({}, {}, 3),
    "fixed and distinct, `unique=True`": (FIXED, {"unique": True}, 3),
    'fixed and distinct, `unique="history"`': (FIXED, {"unique": "history"}, 50),
    'the same, `existing=True, exclude="positive"`': (
        FIXED | {"existing": True, "exclude": "positive"},
        {"unique": "history"},
        50,
    ),
}


def make_graph(folder: Path) -> ag.DGraph:
    rng = np.random.default_rng(0)
    features = rng.random(EDGES * WIDTH, np.float32)
    table = {
        "src": skewed_ids(rng, EDGES, USERS),
        "dst": USERS + skewed_ids(rng, EDGES, PAGES),
        "time": np.sort(rng.integers(0, SECONDS, EDGES)),
        "x": pa.FixedSizeListArray.from_arrays(features, WIDTH),
    }
    return ag.convert(pa.table(table), folder, features=["x"], binary=False, progress=False).graph()


def make_loader(graph: ag.DGraph, way: str) -> DGDataLoader:
    negatives, neighbors, batches = WAYS[way]
    hooks = [
        NegativeEdgeSamplerHook(num_negatives=NEGATIVES, seed=0, **negatives),
        RecencyNeighborHook(num_nbrs=[NEIGHBORS], **neighbors),
    ]
    return DGDataLoader(graph.slice_events(EDGES - batches * BATCH), BATCH, hooks=hooks)


def positives_a_cpu_second(loader: DGDataLoader) -> float:
    start = time.process_time()
    positives = sum(len(batch.edge_src) for batch in loader)
    return positives / (time.process_time() - start)


def describe(loader: DGDataLoader) -> list[str]:
    """Of the first batch, which also builds the index."""
    batch = next(iter(loader))
    distinct = [len(row[row >= 0].unique()) for row in batch.neg.view(-1, NEGATIVES)]
    features = batch.nbr_edge_x[0]
    return [f"{np.mean(distinct):,.0f}", f"{len(features):,}", f"{features.nbytes / 1e6:,.0f}"]


def check(graph: ag.DGraph, way: str) -> None:
    options, _, batches = WAYS[way]
    columns = graph.edge_src, graph.edge_dst, graph.edge_time, graph.edge_x
    twin = Twin(*(column.numpy() for column in columns))
    batch = next(iter(make_loader(graph, way)))
    twin.check_batch(batch, EDGES - batches * BATCH, [NEIGHBORS])
    pages, first_edges = np.unique(twin.dst, return_index=True)
    rows = batch.neg.view(BATCH, NEGATIVES).numpy()
    for row, dst, when in zip(rows, batch.edge_dst.tolist(), batch.edge_time.tolist(), strict=True):
        allowed = pages[twin.time[first_edges] <= when] if options.get("existing") else pages
        if options.get("exclude"):
            allowed = allowed[allowed != dst]
        drawn = row[row >= 0]
        assert np.isin(drawn, allowed).all(), "a negative is not a candidate"
        if options.get("replace", True):
            same(len(drawn), NEGATIVES, "negatives")
        else:
            expected = min(NEGATIVES, len(allowed))
            same([len(drawn), len(np.unique(drawn))], [expected, expected], "distinct negatives")


def memory(graph: ag.DGraph, way: str) -> str:
    return megabytes(peak_bytes(lambda: positives_a_cpu_second(make_loader(graph, way))))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        graph = make_graph(Path(folder) / "graph")
        loaders = [make_loader(graph, way) for way in WAYS]
        shapes = list(map(describe, loaders))
        rounds = [list(map(positives_a_cpu_second, loaders)) for _ in range(ROUNDS)]
        more = {way: (memory(graph, way), verdict(check, graph, way)) for way in WAYS}
    rates = list(map(statistics.median, zip(*rounds, strict=True)))
    print_table(
        f"One against {NEGATIVES:,}, batches of {BATCH}",
        [
            "Way",
            "Distinct negatives",
            "Seed rows",
            "Features, MB",
            "Positives a CPU second",
            "Gain",
            "Peak memory",
            "Check",
        ],
        [
            [way, *shape, f"{rate:,.0f}", f"{rate / rates[0]:.1f}x", *more[way]]
            for way, shape, rate in zip(WAYS, shapes, rates, strict=True)
        ],
    )
    exit_if_failed()


if __name__ == "__main__":
    main()

"""Positives a CPU second in one-against-1,000 evaluation, with 10 neighbours and 172 features.

python -m benchmarks.ranking

The graph is made up, in the shape of JODIE's Wikipedia: nearly every edge has a time of its own.
The first row is the only way that the first release had. Rounds are taken in turns.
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
from benchmarks.harness import print_table, skewed_ids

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


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        graph = make_graph(Path(folder) / "graph")
        loaders = [make_loader(graph, way) for way in WAYS]
        shapes = list(map(describe, loaders))
        rounds = [list(map(positives_a_cpu_second, loaders)) for _ in range(ROUNDS)]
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
        ],
        [
            [way, *shape, f"{rate:,.0f}", f"{rate / rates[0]:.1f}x"]
            for way, shape, rate in zip(WAYS, shapes, rates, strict=True)
        ],
    )


if __name__ == "__main__":
    main()

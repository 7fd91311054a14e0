"""`MemoryGraph` beside DeepGNN's C++ engine, on the same folder and the same batches.

The two run in one child process, turn by turn, with DeepGNN's telemetry off. A row's memory is
that of opening the graph and making one pass.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from arrowgraph.binary import MemoryGraph
from arrowgraph.binary.encoding import encode_slots
from arrowgraph.binary.layout import NEVER, NODE, RECORDS
from arrowgraph.binary.partition import PartitionWriter, deepgnn_keys
from benchmarks.harness import (
    exit_if_failed,
    megabytes,
    peak_bytes,
    print_table,
    seconds,
    skewed_ids,
    verdict,
)

NODES, EDGES, WIDTH, EDGE_WIDTH = 100_000, 1_000_000, 64, 8
BATCH, FAN_OUT, BATCHES, ROUNDS = 1024, 10, 100, 7

Edges = tuple[np.ndarray, np.ndarray]
Query = Callable[[Any, int], Any]


def generate_edges() -> Edges:
    rng = np.random.default_rng(1)
    return skewed_ids(rng, EDGES, NODES), skewed_ids(rng, EDGES, NODES)


def write_graph(folder: Path) -> None:
    rng, rows = np.random.default_rng(2), NODES + EDGES
    edge_src, edge_dst = generate_edges()
    src, dst = np.append(np.arange(NODES), edge_src), np.append(np.full(NODES, NODE), edge_dst)
    order = np.lexsort((dst, src))
    src, dst = src[order], dst[order]
    bounds = np.append(0, np.cumsum(np.where(dst == NODE, WIDTH, EDGE_WIDTH)))
    features = pa.LargeListArray.from_arrays(bounds, rng.random(bounds[-1], np.float32))
    columns = [src, dst, np.zeros(rows, np.int32), 0.1 + rng.random(rows)]
    columns += [np.zeros(rows, np.int64), np.full(rows, NEVER), *encode_slots([[features]], rows)]
    writer = PartitionWriter(folder, 0, watermark=None)
    writer.write(pa.table(columns, schema=RECORDS))
    keys = deepgnn_keys(folder, {0: writer.close()}, watermark=None)
    (folder / "meta.json").write_text(json.dumps(keys))


def queries() -> tuple[dict[str, Query], dict[str, np.ndarray]]:
    """Each takes a graph and a batch's number. With them come the seeds of each kind."""
    rng, (src, dst) = np.random.default_rng(3), generate_edges()
    picked = rng.integers(0, EDGES, (BATCHES, BATCH))
    src, dst, types = src[picked], dst[picked], np.zeros(BATCH, np.int32)
    node_slot, edge_slot = np.array([[0, WIDTH]], np.int32), np.array([[0, EDGE_WIDTH]], np.int32)
    found: dict[str, Query] = {}
    kinds = {"any nodes": rng.integers(0, NODES, picked.shape), "busy nodes": src}
    for seeds, nodes in kinds.items():
        found |= {
            f"{WIDTH} node features, {seeds}": lambda graph, n, nodes=nodes: graph.node_features(
                nodes[n], node_slot, np.float32
            ),
            f"uniform sampling, {seeds}": lambda graph, n, nodes=nodes: (
                graph.uniform_sample_neighbors(False, nodes[n], 0, FAN_OUT, seed=n)
            ),
            f"uniform without replacement, {seeds}": lambda graph, n, nodes=nodes: (
                graph.uniform_sample_neighbors(True, nodes[n], 0, FAN_OUT, seed=n)
            ),
            f"weighted sampling, {seeds}": lambda graph, n, nodes=nodes: (
                graph.weighted_sample_neighbors(nodes[n], 0, FAN_OUT, seed=n)
            ),
        }
    found[f"{EDGE_WIDTH} edge features"] = lambda graph, n: graph.edge_features(
        src[n], dst[n], types, edge_slot, np.float32
    )
    return found, kinds


def check_draws(seeds: np.ndarray, drawn: np.ndarray, replace: bool) -> None:
    """Each is an edge of its seed, and without replacement comes no more often than it exists."""
    src, dst = generate_edges()
    pairs, rows = np.sort(src * NODES + dst), np.nonzero(drawn >= 0)[0]
    places, times = np.unique(rows * NODES + drawn[drawn >= 0], return_counts=True)
    wanted = seeds[places // NODES] * NODES + places % NODES
    stored = np.searchsorted(pairs, wanted, "right") - np.searchsorted(pairs, wanted)
    assert len(wanted) and np.all(stored >= (1 if replace else times))


def check_agreement(name: str, seeds: dict[str, np.ndarray], ours: Any, theirs: Any) -> None:
    if "features" in name:
        np.testing.assert_array_equal(ours, theirs)
        return
    for drawn in (ours[0], theirs[0]):
        check_draws(seeds[name.split(", ")[-1]][0], drawn, "without" not in name)
    # Draws differ, but the same places are filled, and by equally heavy edges on average.
    np.testing.assert_array_equal(ours[0] == -1, theirs[0] == -1)
    np.testing.assert_allclose(ours[0].mean(), theirs[0].mean(), rtol=0.05)
    np.testing.assert_allclose(ours[1].mean(), theirs[1].mean(), rtol=0.05)


def check_degrees(graphs: tuple) -> None:
    degrees = np.bincount(generate_edges()[0], minlength=NODES)
    for graph in graphs:
        np.testing.assert_array_equal(graph.neighbor_counts(np.arange(NODES), 0), degrees)


def peak(kind: type, folder: str, query: Query, held: list) -> str:
    def open_and_ask() -> None:
        held.append(kind(folder, [0]))
        for number in range(BATCHES):
            query(held[-1], number)

    return megabytes(peak_bytes(open_and_ask))


def compare(folder: str) -> None:
    from deepgnn.graph_engine.snark import client

    graphs = MemoryGraph(folder), client.MemoryGraph(folder, [0])
    rows, checks, (asked, seeds) = [], [], queries()
    for name, query in asked.items():
        checks.append(verdict(check_agreement, name, seeds, *(query(graph, 0) for graph in graphs)))

        def one_pass(graph: Any, query: Query = query) -> float:
            return seconds(lambda: sum(len(query(graph, n)) for n in range(BATCHES))) / BATCHES

        rounds = [[one_pass(graph) for graph in graphs] for _ in range(ROUNDS)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        rows.append(
            [name, f"{ours * 1e6:,.0f} µs", f"{theirs * 1e6:,.0f} µs", f"{theirs / ours:.1f}x"]
        )
    held: list = []  # DeepGNN's allocator would reuse a freed graph's memory, and seem to need none
    with_opening = [*asked.values(), lambda graph, n: None]
    memory = [
        [peak(type(graph), folder, query, held) for graph in graphs] for query in with_opening
    ]
    ours, theirs = (seconds(partial(type(graph), folder, [0])) for graph in graphs)
    rows.append(
        ["open, warm", f"{ours * 1e3:,.0f} ms", f"{theirs * 1e3:,.0f} ms", f"{theirs / ours:.1f}x"]
    )
    checks.append(verdict(check_degrees, graphs))
    print_table(
        f"MemoryGraph: {EDGES:,} edges, batches of {BATCH:,}, fan-out {FAN_OUT}; busy nodes are "
        "drawn by degree",
        ["query", "arrowgraph", "DeepGNN", "ratio", "peak memory", "DeepGNN's", "check"],
        [[*row, *both, check] for row, both, check in zip(rows, memory, checks, strict=True)],
    )
    exit_if_failed()


def main() -> None:
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("APPLICATIONINSIGHTS", "APPINSIGHTS"))
    }
    environment["APPLICATIONINSIGHTS_STATSBEAT_DISABLED_ALL"] = "true"
    with tempfile.TemporaryDirectory() as folder:
        write_graph(Path(folder))
        code = "import sys, benchmarks.memory_graph as this; this.compare(sys.argv[1])"
        subprocess.run([sys.executable, "-c", code, folder], env=environment, check=True)


if __name__ == "__main__":
    main()

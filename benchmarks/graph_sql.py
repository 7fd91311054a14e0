"""`components`, `pagerank` and `reach` in 2 GB: `python -m benchmarks.graph_sql [EDGES]`.

The peer is NetworkX, on a tenth of the edges. Each figure is a process of its own, and includes
reading the edges. NetworkX iterates to the same tolerance, and the answers are compared.
A plain twin in NumPy and SciPy, with all edges in memory, checks what NetworkX does not answer.
"""

import json
import math
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

import arrowgraph as ag
from benchmarks.harness import exit_if_failed, print_table, skewed_ids, verdict, watch

QUERIES = {
    "components": "SELECT count(DISTINCT component), max(size) FROM components()",
    "pagerank": "SELECT min(rank), max(rank) FROM pagerank()",
    "reach": "SELECT count(*) FROM reach((SELECT src FROM edges WHERE eid = 0), NULL, NULL)",
}


def with_networkx(dataset: ag.Dataset, name: str) -> list[float]:
    import networkx

    edges = dataset.sql("SELECT src, dst FROM edges").fetchnumpy()
    graph = networkx.MultiDiGraph()
    graph.add_edges_from(zip(edges["src"].tolist(), edges["dst"].tolist(), strict=True))
    if name == "components":
        sizes = list(map(len, networkx.weakly_connected_components(graph)))
        return [len(sizes), max(sizes)]
    ranks = networkx.pagerank(graph, tol=1e-8 / len(graph), max_iter=1000).values()
    return [min(ranks), max(ranks)]


def with_numpy(dataset: ag.Dataset, name: str) -> list[float]:
    src, dst = dataset.sql("SELECT src, dst FROM edges ORDER BY eid").fetchnumpy().values()
    if name == "reach":  # the times rise strictly, so one pass finds every path
        reached = {int(src[0])}
        for start, end in zip(memoryview(src), memoryview(dst), strict=True):
            if start in reached:
                reached.add(end)
        return [len(reached)]
    from scipy.sparse import csgraph, csr_array

    numbers = np.cumsum(np.bincount(np.append(src, dst)) > 0) - 1  # some ids have no edge
    src, dst, count = numbers[src], numbers[dst], int(numbers[-1]) + 1
    incoming = csr_array((np.ones(len(src)), (dst, src)), (count, count))
    if name == "components":
        sizes = np.bincount(csgraph.connected_components(incoming, directed=False)[1])
        return [len(sizes), int(sizes.max())]
    degrees, ranks, change = np.bincount(src, minlength=count), np.full(count, 1 / count), 1.0
    while change >= 1e-8:
        passed = incoming @ (ranks / np.maximum(degrees, 1)) + ranks[degrees == 0].sum() / count
        before, ranks = ranks, 0.85 * passed + 0.15 / count
        change = np.abs(ranks - before).sum()
    return [ranks.min(), ranks.max()]


def child(folder: str, name: str, tool: str) -> None:
    start, dataset = time.perf_counter(), ag.open(folder, memory_limit="2GB")
    if tool == "NetworkX":
        answer = with_networkx(dataset, name)
    elif tool == "NumPy":
        answer = with_numpy(dataset, name)
    else:
        answer = list(dataset.sql(QUERIES[name]).fetchall()[0])
    print(json.dumps([time.perf_counter() - start, answer]))


def make(folder: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    src, dst = (skewed_ids(rng, count, count // 10) for _ in range(2))
    table = pa.table({"src": src, "dst": dst, "time": np.arange(count)})
    ag.convert(table, folder, ids="keep", binary=False, progress=False)


def check(first: list[float], answer: list[float]) -> None:
    pairs = zip(first, answer, strict=True)
    assert all(math.isclose(*pair, rel_tol=1e-5) for pair in pairs), (first, answer)


def main(root: Path, count: int) -> None:
    rows, answers = [], {}
    for edges, tools in ((count // 10, ["NetworkX", "SQL", "NumPy"]), (count, ["SQL", "NumPy"])):
        make(folder := root / str(edges), edges)
        for name, tool in ((name, tool) for name in QUERIES for tool in tools):
            if (name, tool) == ("reach", "NetworkX"):  # it has no such function
                continue
            run = watch([sys.executable, "-m", "benchmarks.graph_sql", folder, name, tool])
            took, answer = json.loads(run.output)
            verdict(check, answers.setdefault((edges, name), answer), answer)
            rows.append([f"{edges:,}", name, tool, f"{took:.1f}", f"{run.peak_bytes / 1e9:.2f}"])
    header = ["Edges", "Question", "Tool", "Seconds", "Peak GB"]
    print_table("Graph questions, with ten edges a node", header, rows)
    exit_if_failed()


if __name__ == "__main__":
    if len(sys.argv) == 4:
        child(*sys.argv[1:])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 10_000_000)

"""What the index costs as a graph grows, and what a hub's removed edges cost a batch.

    python -m benchmarks.index [--edges 10000000]

Each row stands beside the plain case of the same run, and its sample is checked against SQL.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

import arrowgraph as ag
from arrowgraph.data import DGDataLoader
from arrowgraph.hooks import RecencyNeighborHook
from benchmarks.harness import median_seconds, print_table, seconds, skewed_ids

HUB_EDGES, HUB_SEEDS, APPENDS = 1_000_000, 200, 40


def write(path, columns):
    options = {"mode": "append"} if path.exists() else {"ids": "keep", "binary": False}
    return ag.convert(pa.table(columns), path, progress=False, **options)


def first_batch(path):
    hooks = [RecencyNeighborHook(num_nbrs=[10])]
    next(iter(DGDataLoader(ag.open(path).graph(), 200, hooks=hooks)))


def index_bytes(path):
    return sum(file.stat().st_size for file in (path / ".index").rglob("*") if file.is_file())


def check(path, ids, times, strategy):
    ours, theirs = (
        ag.open(path).graph(engine=engine).neighbors(ids, times, 10, strategy=strategy, seed=0)
        for engine in ("index", "sql")
    )
    assert torch.equal(ours.nbr_eids[0], theirs.nbr_eids[0])


def growth_rows(folder, edges):
    rng, nodes = np.random.default_rng(0), edges // 10

    def random_edges(times):
        ends = {end: skewed_ids(rng, len(times), nodes) for end in ("src", "dst")}
        return ends | {"time": times}

    whole, path = random_edges(np.arange(edges) * 1000), folder / "late"
    for warm_up in (np.arange(100), np.arange(5)):  # compiles the kernels
        first_batch(write(folder / "small", random_edges(warm_up)).path)
    write(path, whole)
    build, fresh = seconds(lambda: first_batch(path)), index_bytes(path)
    yield "A build", f"{build:.2f} s", f"{fresh / edges:.1f} bytes an edge"
    for count in (1, edges // 1000, edges // 100):
        write(path, random_edges(rng.integers(edges * 1000, size=count)))
        took = seconds(lambda: first_batch(path))
        yield (
            f"{count:,} late edges, at any time",
            f"{took:.2f} s",
            f"{took / build:.1%} of a build",
        )
    check(path, whole["src"][:20], edges * 900, "uniform")
    shutil.rmtree(path)
    grown, largest, total = folder / "grown", 0.0, 0.0
    for piece in np.array_split(np.arange(edges), APPENDS):
        write(grown, {name: column[piece] for name, column in whole.items()})
        total += seconds(lambda: first_batch(grown))
        largest = max(largest, index_bytes(grown) / (fresh * (piece[-1] + 1) / edges))
    check(grown, whole["src"][:20], edges * 900, "recent")
    ratio = f"{index_bytes(grown) / fresh:.2f} times a fresh one's size; at most {largest:.2f}"
    yield f"{APPENDS} appends, each indexed", f"{total:.1f} s in all", ratio


def hub_rows(folder):
    rng, times = np.random.default_rng(0), np.arange(HUB_EDGES)
    kept = {
        "none removed": times >= 0,
        "one removed": times != 5,
        "short-lived": times < 0,
        "half removed": rng.random(HUB_EDGES) < 0.5,
    }
    ids, at = np.zeros(HUB_SEEDS, np.int64), times[-HUB_SEEDS:]
    plain = {}
    for name, stays in kept.items():
        columns = {"src": 0 * times, "dst": 1 + times % 1000, "time": times}
        if not stays.all():
            columns["removed_at"] = pa.array(times + 5, mask=stays)
        graph = write(folder / name, columns).graph()
        for strategy in ("recent", "uniform"):
            check(folder / name, ids[:2], at[:2], strategy)

            def sample(graph=graph, strategy=strategy):
                graph.neighbors(ids, at, 10, strategy=strategy, seed=0)

            took = median_seconds(sample, 201)
            ratio = took / plain.setdefault(strategy, took)
            yield f"A hub, {name}, {strategy}", f"{took * 1e6:,.0f} µs", f"{ratio:.1f} times none"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--edges", type=int, default=10_000_000)
    edges = parser.parse_args().edges
    with tempfile.TemporaryDirectory() as folder:
        rows = [*growth_rows(Path(folder), edges), *hub_rows(Path(folder))]
    title = f"The index of {edges:,} edges; {HUB_SEEDS} seeds on a hub of {HUB_EDGES:,}"
    print_table(title, ("Work", "Time", "Beside"), rows)


if __name__ == "__main__":
    main()

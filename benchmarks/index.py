"""What the index costs as a graph grows, and what a hub's removed edges cost a batch.

    python -m benchmarks.index [--edges 10000000]

Each row stands beside the plain case of the same run, and its sample is checked against SQL. The
peaks of memory come from a second run, which is not timed.
"""

import argparse
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

import arrowgraph as ag
from arrowgraph.data import DGDataLoader
from arrowgraph.hooks import RecencyNeighborHook
from benchmarks.harness import (
    exit_if_failed,
    median_seconds,
    megabytes,
    peak_bytes,
    print_table,
    seconds,
    skewed_ids,
    verdict,
)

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


def generate(edges):
    """The whole graph, two small writes to warm up with, and three of late edges."""
    rng, nodes = np.random.default_rng(0), edges // 10

    def random_edges(times):
        ends = {end: skewed_ids(rng, len(times), nodes) for end in ("src", "dst")}
        return ends | {"time": times}

    whole = random_edges(np.arange(edges) * 1000)
    small = [random_edges(np.arange(count)) for count in (100, 5)]
    counts = 1, edges // 1000, edges // 100
    return whole, small, [random_edges(rng.integers(edges * 1000, size=n)) for n in counts]


def pieces(whole):
    for piece in np.array_split(np.arange(len(whole["time"])), APPENDS):
        yield piece[-1] + 1, {name: column[piece] for name, column in whole.items()}


def growth_peaks(folder, whole, late):
    """A peak for each of `growth_rows`. The checks ask for edges that were just written."""
    for columns in (whole, *late):
        write(folder / "late again", columns)
        yield peak_bytes(partial(first_batch, folder / "late again"))
        verdict(
            check, folder / "late again", columns["src"][-20:], columns["time"][-20:] + 1, "recent"
        )
    grown = (write(folder / "grown again", columns).path for _, columns in pieces(whole))
    yield max(peak_bytes(partial(first_batch, path)) for path in grown)


def growth_rows(folder, whole, small, late):
    edges, path = len(whole["time"]), folder / "late"
    for columns in small:  # compiles the kernels
        first_batch(write(folder / "small", columns).path)
    write(path, whole)
    build, fresh = seconds(lambda: first_batch(path)), index_bytes(path)
    yield "A build", f"{build:.2f} s", f"{fresh / edges:.1f} bytes an edge"
    for columns in late:
        write(path, columns)
        took = seconds(lambda: first_batch(path))
        yield (
            f"{len(columns['time']):,} late edges, at any time",
            f"{took:.2f} s",
            f"{took / build:.1%} of a build",
        )
    check(path, whole["src"][:20], edges * 900, "uniform")
    shutil.rmtree(path)
    grown, largest, total = folder / "grown", 0.0, 0.0
    for so_far, columns in pieces(whole):
        write(grown, columns)
        total += seconds(lambda: first_batch(grown))
        largest = max(largest, index_bytes(grown) / (fresh * so_far / edges))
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
            peak = peak_bytes(lambda path=folder / name: sample(ag.open(path).graph()))
            figures = f"{took * 1e6:,.0f} µs", f"{ratio:.1f} times none", megabytes(peak)
            yield f"A hub, {name}, {strategy}", *figures


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--edges", type=int, default=10_000_000)
    edges = parser.parse_args().edges
    with tempfile.TemporaryDirectory() as folder:
        whole, small, late = generate(edges)
        growth, hubs = (
            list(growth_rows(Path(folder), whole, small, late)),
            list(hub_rows(Path(folder))),
        )
        peaks = map(megabytes, growth_peaks(Path(folder), whole, late))
        rows = [(*row, peak) for row, peak in zip(growth, peaks, strict=True)] + hubs
    title = f"The index of {edges:,} edges; {HUB_SEEDS} seeds on a hub of {HUB_EDGES:,}"
    print_table(title, ("Work", "Time", "Beside", "Peak memory"), rows)
    exit_if_failed()


if __name__ == "__main__":
    main()

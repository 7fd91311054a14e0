"""Serving from a live graph: `python -m benchmarks.serve [--edges N] [--folder DIR]`.

A request adds one payment, looks up its payer's key, samples two hops of 10 recent neighbours with
their edges' features, and reads the features of all those nodes. Beside it stands the same request
by way of a commit. A `--folder` keeps the dataset for the next run, and is never changed.
"""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

import arrowgraph as ag
from arrowgraph.hooks import SubgraphSamplerHook
from benchmarks.harness import print_table, seconds, skewed_ids

HOPS = [10, 10]
START = 1_700_000_000_000  # ms


def keys_of(numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise("account", pa.array(numbers).cast(pa.string()), "-")


def make_dataset(folder: Path, edges: int) -> None:
    """Payments with an amount, among a tenth as many accounts that have 16 features."""
    rng, nodes = np.random.default_rng(0), edges // 10
    profiles = pa.FixedSizeListArray.from_arrays(rng.random(16 * nodes, np.float32), 16)
    accounts = {"key": keys_of(np.arange(nodes)), "profile": profiles}
    payments = {
        "src": keys_of(skewed_ids(rng, edges, nodes)),
        "dst": keys_of(skewed_ids(rng, edges, nodes)),
        "time": START + 10 * np.arange(edges),
        "amount": rng.random(edges),
    }
    tables = [
        ag.Nodes(accounts, key="key", features=["profile"]),
        ag.Edges(payments, features=["amount"], time_unit="ms"),
    ]
    ag.convert(tables, folder, binary=False, progress=False)


def payments(count: int, edges: int, after: int, new: float, late: float) -> list[dict]:
    """A share of them is by `new` accounts, and a share is `late` by up to a minute."""
    rng = np.random.default_rng(after)
    src, dst = (skewed_ids(rng, count, edges // 10) for _ in range(2))
    src = np.where(rng.random(count) < new, edges + after + np.arange(count), src)
    times = START + 10 * (edges + after + np.arange(count))
    times -= rng.integers(0, 60_000, count) * (rng.random(count) < late)
    columns = {"src": keys_of(src), "dst": keys_of(dst), "time": times, "amount": rng.random(count)}
    return pa.table(columns).to_pylist()


def answer(graph: ag.DGraph, row: dict) -> torch.Tensor:
    found = graph.neighbors(graph.to_ids([row["src"]]), row["time"] + 1, HOPS)
    nodes = torch.cat([found.seed_nids[0], found.seed_nids[1], found.nbr_nids[1].view(-1)])
    return graph.node_features(nodes)


def latencies(work: Callable, inputs: Sequence) -> np.ndarray:
    """In milliseconds."""
    taken = np.empty(len(inputs))
    for number, each in enumerate(inputs):
        start = time.perf_counter()
        work(each)
        taken[number] = time.perf_counter() - start
    return 1000 * taken


def figures(name: str, taken: np.ndarray) -> list[str]:
    shown = (*np.percentile(taken, [50, 99]), taken.max())
    return [name, f"{len(taken):,}", *(f"{each:.3f} ms" for each in shown)]


def look_ups(ds: ag.Dataset, count: int) -> list[list[str]]:
    graph, keys = ds.graph(), keys_of(np.random.default_rng(1).integers(0, ds.num_nodes, count))
    keys, query = [[key] for key in keys.to_pylist()], "SELECT id FROM nodes WHERE key = ?"
    ids = list(map(ds.to_ids, keys))
    work = {
        "`ds.to_ids`, one key": (ds.to_ids, keys),
        "`ds.to_keys`, one id": (ds.to_keys, ids),
        "`neighbors`, one node, 10 recent": (graph.neighbors, ids),
        "DuckDB's query for one key": (lambda key: ds.sql(query, key).fetchall(), keys[:20]),
    }
    for each, inputs in work.values():
        latencies(each, inputs)
    return [figures(name, latencies(*each)) for name, each in work.items()]


def requests(ds: ag.Dataset, count: int) -> tuple[list[list[str]], ag.DGraph, list[dict]]:
    live, added, rows = ds.graph().live(), [], []

    def request(row: dict) -> None:
        live.add(row)
        answer(live, row)

    def run(count: int, new: float = 0.0, late: float = 0.0) -> np.ndarray:
        added.extend(more := payments(count, ds.num_edges, len(added), new, late))
        return latencies(request, more)

    for row in payments(5, ds.num_edges, 0, 0.0, 0.0):
        answer(live, row)
    warm = ds.graph().live()  # loads the kernels, on a graph of its own
    for row in payments(600, ds.num_edges, 0, 0.1, 0.1):
        warm.add(row)
        answer(warm, row)
    rows.append(figures("Request, in order, known keys", run(count)))
    rows.append(figures("Request, 10% late, 10% new keys", run(count, 0.1, 0.1)))
    run(3 * count, 0.1, 0.1)
    rows.append(figures(f"The same, after {len(added):,} adds", run(count, 0.1, 0.1)))
    rows.append(figures("Request, all late, all new keys", run(count // 5, 1.0, 1.0)))
    hook = SubgraphSamplerHook(HOPS, strategy="recent")

    def with_subgraph(row: dict) -> None:
        live.add(row)
        hook.sample(live, live.to_ids([row["src"]]), row["time"] + 1)

    hook.sample(warm, [0])
    added += (more := payments(count // 2, ds.num_edges, len(added), 0.1, 0.1))
    rows.append(figures("Request, by `SubgraphSamplerHook`", latencies(with_subgraph, more)))
    more = payments(count // 5, ds.num_edges, len(added), 0.1, 0.1)
    rows.append(figures("`add` alone", latencies(live.add, more)))
    return rows, live, added + more


def main(folder: Path, edges: int, count: int) -> None:
    if not folder.exists():
        make_dataset(folder, edges)
    with tempfile.TemporaryDirectory() as scratch:
        ds = ag.open(shutil.copytree(folder, Path(scratch) / "payments"))
        rows = look_ups(ds, count)
        more, live, added = requests(ds, count)
        before = answer(live, added[-1])
        appending = seconds(lambda: ag.convert(added, ds.path, mode="append", progress=False))
        refreshing = seconds(live.refresh)
        assert live.num_edge_events == ds.num_edges + len(added)
        assert torch.equal(before, answer(live, added[-1]))
        assert torch.equal(before, answer(ag.open(ds.path).graph(), added[-1]))

        def by_commit(row: dict) -> None:
            answer(ag.convert([row], ds.path, mode="append", progress=False).graph(), row)

        committed = latencies(by_commit, payments(10, ds.num_edges, len(added), 0.1, 0.1))
    print_table(
        f"Serving from {ds.num_edges:,} edges and {ds.num_nodes:,} text keys",
        ["Work", "Calls", "Median", "99th percentile", "Longest"],
        [*rows, *more, figures("Request by a commit", committed)],
    )
    print(
        f"\nAppending the {len(added):,} rows: {appending:.2f} s. Refreshing: {refreshing:.2f} s."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--edges", type=int, default=10_000_000)
    parser.add_argument("--requests", type=int, default=10_000, help="in each round")
    parser.add_argument("--folder", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(arguments.folder or Path(temporary) / "payments", arguments.edges, arguments.requests)

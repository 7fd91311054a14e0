"""Serving from a live graph: `python -m benchmarks.serve [--edges N] [--folder DIR]`.

A request adds one payment, looks up its payer's key, samples two hops of 10 recent neighbours with
their edges' features, and reads the features of all those nodes. Beside it stands the same request
by way of a commit. A `--folder` keeps the dataset for the next run, and is never changed.

A row's last requests are checked against the SQL engine on a commit of the same rows. Its memory is
that of opening the dataset, adding the earlier rows at once, and making up to 1,000 of its calls.
"""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

import arrowgraph as ag
from arrowgraph.hooks import SubgraphSamplerHook
from benchmarks.harness import (
    exit_if_failed,
    megabytes,
    peak_bytes,
    print_table,
    seconds,
    skewed_ids,
    verdict,
)

HOPS = [10, 10]
HOOK = SubgraphSamplerHook(HOPS, strategy="recent")
START = 1_700_000_000_000  # ms
CHECKED, REPLAYED = 5, 1000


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


def request(live: ag.DGraph, row: dict) -> None:
    live.add(row)
    answer(live, row)


def with_subgraph(live: ag.DGraph, row: dict) -> None:
    live.add(row)
    HOOK.sample(live, live.to_ids([row["src"]]), row["time"] + 1)


def add(live: ag.DGraph, row: dict) -> None:
    live.add(row)


def seen(graph: ag.DGraph, rows: list[dict], work: Callable) -> list:
    """What the last requests find, by key, as a commit may give new nodes other ids."""
    rows = rows[-CHECKED:]
    ids, times = graph.to_ids([row["src"] for row in rows]), [row["time"] + 1 for row in rows]
    if work is with_subgraph:
        subgraph, _ = HOOK.sample(graph, ids, times)
        nodes = zip(
            graph.to_keys(subgraph.ndata.n_id).tolist(), subgraph.ndata.x.tolist(), strict=True
        )
        return [sorted(nodes), sorted(subgraph.edata.edge_time.tolist())]
    found = graph.neighbors(ids, times, HOPS)
    nodes = torch.cat([each[each >= 0] for each in found.nbr_nids])
    values = *found.nbr_edge_time, *found.nbr_edge_x, graph.node_features(nodes)
    return [each.tolist() for each in (graph.to_keys(nodes), *values)]


def check_seen(found: list, path: Path, rows: list[dict], work: Callable) -> None:
    assert found == seen(ag.open(path).graph(engine="sql"), rows, work)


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


def look_up_work(ds: ag.Dataset, keys: list, ids: list) -> dict[str, tuple[Callable, list]]:
    query = "SELECT id FROM nodes WHERE key = ?"
    return {
        "`ds.to_ids`, one key": (ds.to_ids, keys),
        "`ds.to_keys`, one id": (ds.to_keys, ids),
        "`neighbors`, one node, 10 recent": (ds.graph().neighbors, ids),
        "DuckDB's query for one key": (lambda key: ds.sql(query, key).fetchall(), keys[:20]),
    }


def check_look_ups(ds: ag.Dataset, keys: list, ids: list) -> None:
    work = look_up_work(ds, keys, ids).values()
    to_ids, to_keys, neighbors, by_sql = (list(map(*each)) for each in work)
    assert [[tuple(each)] for each in to_ids] == by_sql
    assert [each.tolist() for each in to_keys] == keys
    queried = ds.graph(engine="sql").neighbors(np.concatenate(ids))
    assert torch.cat([each.nbr_eids[0] for each in neighbors]).equal(queried.nbr_eids[0])


def look_ups(ds: ag.Dataset, count: int) -> list[list[str]]:
    keys = keys_of(np.random.default_rng(1).integers(0, ds.num_nodes, count))
    keys = [[key] for key in keys.to_pylist()]
    ids = list(map(ds.to_ids, keys))
    work = look_up_work(ds, keys, ids)
    for each, inputs in work.values():
        latencies(each, inputs)
    rows = [figures(name, latencies(*each)) for name, each in work.items()]
    checked = verdict(check_look_ups, ds, keys[:20], ids[:20])

    def anew(name: str) -> None:
        latencies(*look_up_work(ag.open(ds.path), keys[:REPLAYED], ids[:REPLAYED])[name])

    return [[*row, megabytes(peak_bytes(partial(anew, row[0]))), checked] for row in rows]


def replay(path: Path, earlier: list[dict], work: Callable, rows: list[dict]) -> ag.DGraph:
    live = ag.open(path).graph().live()
    if at_once := earlier + rows[:-REPLAYED]:
        live.add(at_once)
    latencies(partial(work, live), rows[-REPLAYED:])
    return live


def requests(ds: ag.Dataset, count: int) -> tuple[list[list[str]], ag.DGraph, list[dict]]:
    live, added, rounds = ds.graph().live(), [], []

    def run(name: str, work: Callable, count: int, new: float = 0.0, late: float = 0.0) -> None:
        start, more = len(added), payments(count, ds.num_edges, len(added), new, late)
        added.extend(more)
        row = figures(name, latencies(partial(work, live), more))
        if name:
            rounds.append((row, work, start, more, seen(live, more, work)))

    for row in payments(5, ds.num_edges, 0, 0.0, 0.0):
        answer(live, row)
    warm = ds.graph().live()  # loads the kernels, on a graph of its own
    for row in payments(600, ds.num_edges, 0, 0.1, 0.1):
        request(warm, row)
    run("Request, in order, known keys", request, count)
    run("Request, 10% late, 10% new keys", request, count, 0.1, 0.1)
    run("", request, 3 * count, 0.1, 0.1)
    run(f"The same, after {len(added):,} adds", request, count, 0.1, 0.1)
    run("Request, all late, all new keys", request, count // 5, 1.0, 1.0)
    HOOK.sample(warm, [0])
    run("Request, by `SubgraphSamplerHook`", with_subgraph, count // 2, 0.1, 0.1)
    run("`add` alone", add, count // 5, 0.1, 0.1)
    with tempfile.TemporaryDirectory() as scratch:
        twin = ag.open(
            shutil.copytree(ds.path, Path(scratch, "twin"), ignore=shutil.ignore_patterns(".index"))
        )
        for row, work, start, more, found in rounds:
            uncommitted = added[twin.num_edges - ds.num_edges : start + len(more)]
            twin = ag.convert(uncommitted, twin.path, mode="append", progress=False)
            row.append(megabytes(peak_bytes(partial(replay, ds.path, added[:start], work, more))))
            row.append(verdict(check_seen, found, twin.path, more, work))
    return [row for row, *_ in rounds], live, added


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

        last = payments(10, ds.num_edges, len(added), 0.1, 0.1)
        committed = latencies(by_commit, last)
        found = seen(ag.open(ds.path).graph(), last, request)
        checked = verdict(check_seen, found, ds.path, last, request)
        [another] = payments(1, ds.num_edges, len(added) + len(last), 0.1, 0.1)
        peak = megabytes(peak_bytes(partial(by_commit, another)))
    print_table(
        f"Serving from {ds.num_edges:,} edges and {ds.num_nodes:,} text keys",
        ["Work", "Calls", "Median", "99th percentile", "Longest", "Peak memory", "Check"],
        [*rows, *more, [*figures("Request by a commit", committed), peak, checked]],
    )
    print(
        f"\nAppending the {len(added):,} rows: {appending:.2f} s. Refreshing: {refreshing:.2f} s."
    )
    exit_if_failed()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--edges", type=int, default=10_000_000)
    parser.add_argument("--requests", type=int, default=10_000, help="in each round")
    parser.add_argument("--folder", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(arguments.folder or Path(temporary) / "payments", arguments.edges, arguments.requests)

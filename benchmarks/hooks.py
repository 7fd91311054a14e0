"""Microseconds that each hook adds to a batch of 200 edges, beside TGM's hook of the same name.

python -m benchmarks.hooks

Each batch's products are checked against TGM's, or against the edges themselves. Memory is what
a new hook and one pass add to a graph in memory, with any index that the hook needs.
"""

import copy
import importlib
import math
import pickle
import tempfile
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from arrowgraph.hooks import BatchAnalyticsHook
from benchmarks.harness import (
    exit_if_failed,
    median_seconds,
    megabytes,
    peak_bytes,
    print_table,
    skewed_ids,
    verdict,
)
from benchmarks.twin import same

EDGES, NODES, BATCH, BATCHES, CANDIDATES = 200_000, 9_000, 200, 50, 100
FIRST = EDGES - BATCH * BATCHES

rng = np.random.default_rng(0)
ENDPOINTS = np.stack([skewed_ids(rng, EDGES, NODES) for _ in range(2)], axis=1)
PAIR_KEYS = ENDPOINTS[:, 0] * NODES + ENDPOINTS[:, 1]
NEIGHBORS = torch.from_numpy(skewed_ids(rng, 3 * BATCH * 10, NODES)).int().view(-1, 10)

HISTORY_COUNTS = (
    "SELECT count(h.eid) AS n FROM batch LEFT JOIN history h USING (src, dst) GROUP BY batch.eid"
)
IN_BOTH: dict[str, Callable[[Any], Any]] = {
    "random negatives": lambda hooks: hooks.NegativeEdgeSamplerHook(0, NODES),
    "TGB negatives, 100 an edge": lambda hooks: hooks.TGBNegativeEdgeSamplerHook("tgbl-uci", "val"),
    "deduplication of 6,400 ids": lambda hooks: hooks.DeduplicationHook(),
    "batch analytics": lambda hooks: hooks.BatchAnalyticsHook(),
    "node analytics, 100 nodes": lambda hooks: hooks.NodeAnalyticsHook(torch.arange(100), NODES),
}
OURS_ONLY: dict[str, Callable[[Any], Any]] = {
    "random negatives, no true edge": lambda hooks: hooks.NegativeEdgeSamplerHook(exclude="graph"),
    "historical negatives": lambda hooks: hooks.HistoricalNegativeEdgeSamplerHook(),
    "historical pairs": lambda hooks: hooks.HistoricalNegativePairSamplerHook(),
    "SQL join with the history": lambda hooks: hooks.SQLHook(HISTORY_COUNTS, "n"),
}


def last_batches(package: str) -> list[tuple[Any, Any]]:
    """What a loader passes to hooks for the graph's last batches."""
    top, data, hooks = (importlib.import_module(package + path) for path in ("", ".data", ".hooks"))
    calls = []

    class Recorder(hooks.StatelessHook):
        def __call__(self, dg: Any, batch: Any) -> Any:
            batch.nbr_nids = [NEIGHBORS]
            calls.append((dg, batch))
            return batch

    raw = data.DGData.from_raw(torch.arange(EDGES), torch.from_numpy(ENDPOINTS).int())
    manager = hooks.HookManager(["all"])
    manager.register_shared(Recorder())
    with manager.activate("all"):
        last = top.DGraph(raw.split(data.TemporalSplit(FIRST, EDGES))[1])
        list(data.DGDataLoader(last, BATCH, hook_manager=manager))
    return calls


def write_negatives(folder: Path) -> None:
    entries = {
        (*ENDPOINTS[time], np.int64(time)): rng.integers(0, NODES, CANDIDATES)
        for time in range(FIRST, EDGES)
    }
    path = folder / "datasets/tgbl_uci/tgbl-uci_val_ns.pkl"
    path.parent.mkdir(parents=True)
    path.write_bytes(pickle.dumps(entries))
    importlib.import_module("tgb.utils.info").PROJ_DIR = f"{folder}/"


def microseconds(package: str, make: Callable[[Any], Any], calls: list[tuple[Any, Any]]) -> float:
    hook = make(importlib.import_module(f"{package}.hooks"))

    def one_pass() -> None:
        hook.reset_state()
        for dg, batch in calls:
            hook(dg, batch)
            vars(batch).pop("neg", None)  # or it would add to a later hook's work

    return median_seconds(one_pass, repeats=3) / len(calls) * 1e6


def hooked(package: str, make: Callable[[Any], Any]) -> Iterator[Any]:
    """The batches of a new graph. The hook is made and run as they are asked for."""
    calls = last_batches(package)
    assert len(calls) == BATCHES

    def batches() -> Iterator[Any]:
        hook = make(importlib.import_module(f"{package}.hooks"))
        for dg, batch in calls:
            yield hook(dg, copy.copy(batch))  # a copy, so that products do not pile up

    return batches()


def memory(package: str, make: Callable[[Any], Any]) -> str:
    batches = hooked(package, make)
    return megabytes(peak_bytes(lambda: deque(batches, maxlen=0)))


def pairs(src: Any, dst: Any) -> list[tuple[int, int]]:
    return list(zip(src.tolist(), dst.tolist(), strict=True))


def check_random(*batches: Any) -> None:
    for batch in batches:
        same(batch.neg.shape, [BATCH], "negatives")
        same(batch.neg_time, batch.edge_time, "their times")
        assert batch.neg.min() >= 0 and batch.neg.max() < NODES
        assert len(batch.neg.unique()) > BATCH // 2


def check_tgb(ours: Any, theirs: Any) -> None:
    for name in ("neg", "neg_time"):
        same(getattr(ours, name), getattr(theirs, name), name)
    same(torch.stack(ours.neg_batch_list), torch.stack(theirs.neg_batch_list), "candidates")


def check_deduplication(ours: Any, theirs: Any) -> None:
    same(ours.unique_nids, theirs.unique_nids, "unique_nids")
    same(ours.global_to_local(NEIGHBORS), theirs.global_to_local(NEIGHBORS), "positions")


def check_batch_analytics(ours: Any, theirs: Any) -> None:
    for name in BatchAnalyticsHook().produces:
        assert math.isclose(getattr(ours, name), getattr(theirs, name), rel_tol=1e-6), name


def check_node_analytics(ours: Any, theirs: Any) -> None:
    for name in ("node_stats", "node_macro_stats", "edge_stats"):
        torch.testing.assert_close(getattr(ours, name), getattr(theirs, name), check_dtype=False)


def check_no_true_edge(batch: Any, past: Counter) -> None:
    check_random(batch)
    assert not np.isin(batch.edge_src.numpy() * NODES + batch.neg.numpy(), PAIR_KEYS).any()


def check_historical(batch: Any, past: Counter) -> None:
    now = set(pairs(batch.edge_src, batch.edge_dst))
    has_one = {pair[0] for pair in past if pair not in now}
    same(batch.valid_neg_mask, [src in has_one for src in batch.edge_src.tolist()], "the mask")
    for pair in pairs(batch.edge_src, batch.neg):
        assert (pair in past and pair not in now) if pair[0] in has_one else pair[1] == -1


def check_historical_pairs(batch: Any, past: Counter) -> None:
    drawn = set(pairs(batch.neg_src, batch.neg))
    assert len(drawn) == BATCH and all(pair in past for pair in drawn)
    assert drawn.isdisjoint(pairs(batch.edge_src, batch.edge_dst))


def check_counts(batch: Any, past: Counter) -> None:
    expected = [past[pair] for pair in pairs(batch.edge_src, batch.edge_dst)]
    same(np.sort(batch.n.numpy()), np.sort(expected), "counts")  # the query gives no order


CHECKS: dict[str, Callable[[Any, Any], None]] = {
    "random negatives": check_random,
    "TGB negatives, 100 an edge": check_tgb,
    "deduplication of 6,400 ids": check_deduplication,
    "batch analytics": check_batch_analytics,
    "node analytics, 100 nodes": check_node_analytics,
    "random negatives, no true edge": check_no_true_edge,
    "historical negatives": check_historical,
    "historical pairs": check_historical_pairs,
    "SQL join with the history": check_counts,
}


def check_beside_tgm(name: str) -> None:
    make = IN_BOTH[name]
    for ours, theirs in zip(hooked("arrowgraph", make), hooked("tgm", make), strict=True):
        CHECKS[name](ours, theirs)


def check_beside_past(name: str) -> None:
    past = Counter(pairs(*ENDPOINTS[:FIRST].T))
    for batch in hooked("arrowgraph", OURS_ONLY[name]):
        CHECKS[name](batch, past)
        past.update(pairs(batch.edge_src, batch.edge_dst))


def main() -> None:
    warnings.simplefilter("ignore", UserWarning)
    torch.set_num_threads(1)
    calls = {package: last_batches(package) for package in ("arrowgraph", "tgm")}
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        write_negatives(Path(folder))
        for name, make in IN_BOTH.items():
            ours, theirs = (microseconds(package, make, calls[package]) for package in calls)
            rows[name] = [f"{ours:,.1f}", f"{theirs:,.1f}", f"{theirs / ours:.1f}x"]
        for name, make in OURS_ONLY.items():
            rows[name] = [f"{microseconds('arrowgraph', make, calls['arrowgraph']):,.1f}", "", ""]
        for name, make in IN_BOTH.items():
            rows[name] += [memory(package, make) for package in calls]
            rows[name].append(verdict(check_beside_tgm, name))
        for name, make in OURS_ONLY.items():
            rows[name] += [memory("arrowgraph", make), "", verdict(check_beside_past, name)]
    title = f"Microseconds a batch of {BATCH} edges, at the end of a graph of {EDGES:,}"
    header = ["hook", "arrowgraph", "TGM", "ratio", "peak memory", "TGM's memory", "check"]
    print_table(title, header, [[name, *row] for name, row in rows.items()])
    exit_if_failed()


if __name__ == "__main__":
    main()

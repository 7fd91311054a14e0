"""Microseconds that each hook adds to a batch of 200 edges, beside TGM's hook of the same name.

python -m benchmarks.hooks
"""

import importlib
import pickle
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.harness import median_seconds, print_table, skewed_ids

EDGES, NODES, BATCH, BATCHES, CANDIDATES = 200_000, 9_000, 200, 50, 100
FIRST = EDGES - BATCH * BATCHES

rng = np.random.default_rng(0)
ENDPOINTS = np.stack([skewed_ids(rng, EDGES, NODES) for _ in range(2)], axis=1)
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


def main() -> None:
    warnings.simplefilter("ignore", UserWarning)
    torch.set_num_threads(1)
    calls = {package: last_batches(package) for package in ("arrowgraph", "tgm")}
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        write_negatives(Path(folder))
        for name, make in IN_BOTH.items():
            ours, theirs = (microseconds(package, make, calls[package]) for package in calls)
            rows.append([name, f"{ours:,.1f}", f"{theirs:,.1f}", f"{theirs / ours:.1f}x"])
    for name, make in OURS_ONLY.items():
        rows.append([name, f"{microseconds('arrowgraph', make, calls['arrowgraph']):,.1f}", "", ""])
    title = f"Microseconds a batch of {BATCH} edges, at the end of a graph of {EDGES:,}"
    print_table(title, ["hook", "arrowgraph", "TGM", "ratio"], rows)


if __name__ == "__main__":
    main()

"""Neighbour sampling alone, on one thread, beside pyg-lib: 600 seeds, k = 20, 2M edges.

    make pyg-lib
    python -m benchmarks.sampling [--pyg-python PYTHON]

The seeds are the sources, destinations and negatives of consecutive batches of 200 edges, at those
edges' times. pyg-lib is built for its own torch, so it runs in its own interpreter.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

import arrowgraph as ag
from arrowgraph.data import DGData
from benchmarks.harness import print_table, pyg_lib_python, skewed_ids

EDGES, NODES, BATCH, BATCHES, K = 2_000_000, 100_000, 200, 500, 20
ROUNDS = 7
PEER = Path(__file__).with_name("sampling_pyg_lib.py")


def generate():
    rng = np.random.default_rng(0)
    src, dst = (skewed_ids(rng, EDGES, NODES) for _ in range(2))
    rows = np.arange(EDGES - BATCH * BATCHES, EDGES).reshape(BATCHES, BATCH)  # an edge's time
    seeds = np.hstack([src[rows], dst[rows], rng.integers(NODES, size=rows.shape)])
    return {"src": src, "dst": dst, "seeds": seeds, "times": np.tile(rows, 3), "k": K}


def our_rounds(arrays):
    """A round gives the median seconds of a call, and the count and sum of the sampled edge ids."""
    ends = torch.from_numpy(np.stack([arrays["src"], arrays["dst"]], axis=1))
    graph = ag.DGraph(DGData.from_raw(torch.arange(EDGES), ends))
    calls = list(zip(*(torch.from_numpy(arrays[name]) for name in ("seeds", "times")), strict=True))

    def one_round(strategy):
        durations, count, total = [], 0, 0
        for call in calls:
            start = time.perf_counter()
            eids = graph.neighbors(*call, K, strategy=strategy, seed=0).nbr_eids[0].numpy()
            durations.append(time.perf_counter() - start)
            count, total = count + (eids >= 0).sum(), total + eids[eids >= 0].sum()
        return statistics.median(durations), count, total

    return one_round


@contextmanager
def peer_rounds(arrays, python):
    """As `our_rounds`; None if that Python has no pyg-lib."""
    probe = [python, "-c", "import pyg_lib"]
    if not shutil.which(python) or subprocess.run(probe, capture_output=True).returncode:
        yield None
        return
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "graph.npz"), **arrays)
        command, pipe = [python, PEER, Path(folder, "graph.npz")], subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as peer:

            def one_round(strategy):
                print(strategy, file=peer.stdin, flush=True)
                return json.loads(peer.stdout.readline())

            yield one_round


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pyg-python", default=pyg_lib_python())
    python = parser.parse_args().pyg_python
    torch.set_num_threads(1)
    arrays, rows = generate(), []
    ours = our_rounds(arrays)
    with peer_rounds(arrays, python) as peer:
        for strategy in ("recent", "uniform"):
            turns = [(ours(strategy), peer and peer(strategy)) for _ in range(1 + ROUNDS)][1:]
            beside = "skipped: run `make pyg-lib`", ""
            if peer:
                (_, count, total), (_, peer_count, peer_total) = turns[0]
                assert count == peer_count and (strategy == "uniform" or total == peer_total)
                peer_took = statistics.median(theirs[0] for _, theirs in turns)
                ratio = statistics.median(theirs[0] / own[0] for own, theirs in turns)
                beside = f"{peer_took * 1e6:,.0f} us", f"{ratio:.1f}x"
            took = statistics.median(own[0] for own, _ in turns)
            rows.append((strategy, f"{took * 1e6:,.0f} us", *beside))
    title = f"Sampling: {3 * BATCH} seeds, k = {K}, {EDGES:,} edges, {ROUNDS} rounds in turns"
    print_table(title, ("Strategy", "arrowgraph", "pyg-lib", "Ratio"), rows)


if __name__ == "__main__":
    main()

"""Neighbour sampling alone, on one thread, beside pyg-lib: 600 seeds, k = 20, 2M edges.

    micromamba create -y -p ENV -c conda-forge pyg-lib 'pytorch=*=cpu*' numpy
    python -m benchmarks.sampling --pyg-python ENV/bin/python

The seeds are the sources, destinations and negatives of consecutive batches of 200 edges, at those
edges' times. pyg-lib is built for its own torch, so it runs in its own interpreter.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import arrowgraph as ag
from arrowgraph.data import DGData
from benchmarks.harness import print_table, seconds, skewed_ids

EDGES, NODES, BATCH, BATCHES, K = 2_000_000, 100_000, 200, 500, 20
PEER = Path(__file__).with_name("sampling_pyg_lib.py")


def generate():
    rng = np.random.default_rng(0)
    src, dst = (skewed_ids(rng, EDGES, NODES) for _ in range(2))
    rows = np.arange(EDGES - BATCH * BATCHES, EDGES).reshape(BATCHES, BATCH)  # an edge's time
    seeds = np.hstack([src[rows], dst[rows], rng.integers(NODES, size=rows.shape)])
    return {"src": src, "dst": dst, "seeds": seeds, "times": np.tile(rows, 3), "k": K}


def our_results(arrays):
    """For each strategy: median seconds a call, and the count and sum of the sampled edge ids."""
    ends = torch.from_numpy(np.stack([arrays["src"], arrays["dst"]], axis=1))
    graph = ag.DGraph(DGData.from_raw(torch.arange(EDGES), ends))
    calls = list(zip(*(torch.from_numpy(arrays[name]) for name in ("seeds", "times")), strict=True))
    results = {}
    for strategy in ("recent", "uniform"):

        def sample(call, strategy=strategy):
            return graph.neighbors(*call, K, strategy=strategy, seed=0).nbr_eids[0]

        eids = torch.cat([sample(call) for call in calls])
        eids = eids[eids >= 0]
        took = statistics.median(seconds(lambda call=call: sample(call)) for call in calls)
        results[strategy] = took, len(eids), int(eids.sum())
    return results


def peer_results(arrays, python):
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "graph.npz"), **arrays)
        command = [python, PEER, Path(folder, "graph.npz")]
        done = subprocess.run(command, capture_output=True, text=True)
    if "No module named 'pyg_lib'" in done.stderr:
        return None
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pyg-python", default=os.environ.get("PYG_LIB_PYTHON", sys.executable))
    python = parser.parse_args().pyg_python
    torch.set_num_threads(1)
    arrays, rows = generate(), []
    peer = peer_results(arrays, python)
    for strategy, (took, count, total) in our_results(arrays).items():
        beside = "skipped: pass --pyg-python with pyg-lib installed", ""
        if peer:
            peer_took, peer_count, peer_total = peer[strategy]
            assert count == peer_count and (strategy == "uniform" or total == peer_total)
            beside = f"{peer_took * 1e6:,.0f} us", f"{peer_took / took:.1f}x"
        rows.append((strategy, f"{took * 1e6:,.0f} us", *beside))
    title = f"Sampling: {3 * BATCH} seeds, k = {K}, {EDGES:,} edges, median of a call"
    print_table(title, ("Strategy", "arrowgraph", "pyg-lib", "Ratio"), rows)


if __name__ == "__main__":
    main()

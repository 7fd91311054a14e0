"""Neighbour sampling alone, on one thread, beside pyg-lib: 600 seeds, k = 20, 2M edges.

    make pyg-lib
    python -m benchmarks.sampling [--pyg-python PYTHON]

The seeds are the sources, destinations and negatives of consecutive batches of 200 edges, at those
edges' times. pyg-lib is built for its own torch, so it runs in its own interpreter.

Every call's sample is checked against NumPy. Memory is what building the graph and a round add.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path

import numpy as np
import torch

import arrowgraph as ag
from arrowgraph.data import DGData
from benchmarks.harness import (
    exit_if_failed,
    megabytes,
    peak_bytes,
    print_table,
    pyg_lib_python,
    skewed_ids,
    verdict,
)
from benchmarks.twin import Twin, same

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
    """A round gives the median seconds of a call, or with "draw" each call's edge ids."""
    ends = torch.from_numpy(np.stack([arrays["src"], arrays["dst"]], axis=1))
    graph = ag.DGraph(DGData.from_raw(torch.arange(EDGES), ends))
    calls = list(zip(*(torch.from_numpy(arrays[name]) for name in ("seeds", "times")), strict=True))

    def each_call(strategy):
        for call in calls:
            start = time.perf_counter()
            eids = graph.neighbors(*call, K, strategy=strategy, seed=0).nbr_eids[0].numpy()
            yield time.perf_counter() - start, eids

    def one_round(strategy, command="time"):
        if command == "draw":
            return [eids for _, eids in each_call(strategy)]
        return statistics.median(map(itemgetter(0), each_call(strategy)))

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
            peer.stdout.readline()  # it has its imports and the arrays

            def one_round(strategy, command="time"):
                print(command, strategy, file=peer.stdin, flush=True)
                answer = json.loads(peer.stdout.readline())
                return np.load(answer) if command == "draw" else answer

            yield one_round


def check(arrays, strategy, sides):
    twin = Twin(arrays["src"], arrays["dst"], np.arange(EDGES))
    for side in filter(None, sides):
        draws = side(strategy, "draw")
        for eids, seeds, times in zip(draws, arrays["seeds"], arrays["times"], strict=True):
            recent = twin.recent(seeds, times, K)
            if strategy == "recent":
                same(np.sort(eids), recent, "recent edges")
            else:
                twin.check_draws(eids, seeds, times)
                assert (np.sort(eids) != recent).any(), "the draws are just the recent edges"


def memory(arrays, strategy, python):
    ours = megabytes(peak_bytes(lambda: our_rounds(arrays)(strategy)))
    with peer_rounds(arrays, python) as peer:  # a new process, which has yet to build its graph
        return ours, megabytes(peak_bytes(lambda: peer(strategy))) if peer else ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pyg-python", default=pyg_lib_python())
    python = parser.parse_args().pyg_python
    torch.set_num_threads(1)
    arrays, timings = generate(), {}
    ours = our_rounds(arrays)
    with peer_rounds(arrays, python) as peer:
        for strategy in ("recent", "uniform"):
            turns = [(ours(strategy), peer and peer(strategy)) for _ in range(1 + ROUNDS)][1:]
            beside = "skipped: run `make pyg-lib`", ""
            if peer:
                peer_took = statistics.median(theirs for _, theirs in turns)
                ratio = statistics.median(theirs / own for own, theirs in turns)
                beside = f"{peer_took * 1e6:,.0f} us", f"{ratio:.1f}x"
            took = statistics.median(own for own, _ in turns)
            timings[strategy] = f"{took * 1e6:,.0f} us", *beside
        checks = {each: verdict(check, arrays, each, (ours, peer)) for each in timings}
    rows = [(each, *timings[each], *memory(arrays, each, python), checks[each]) for each in timings]
    title = f"Sampling: {3 * BATCH} seeds, k = {K}, {EDGES:,} edges, {ROUNDS} rounds in turns"
    header = "Strategy", "arrowgraph", "pyg-lib", "Ratio", "Peak memory", "Peer's memory", "Check"
    print_table(title, header, rows)
    exit_if_failed()


if __name__ == "__main__":
    main()

"""pyg-lib's side of `benchmarks.sampling`. It needs only pyg-lib, its torch and NumPy."""

import json
import statistics
import sys
import time
from operator import itemgetter
from pathlib import Path

import numpy as np
import pyg_lib
import torch


def sampler(arrays):
    """A function that makes each call of a round, and yields its seconds and its sample."""
    # Both directions of each edge, by node and then by time. An edge's time is its id.
    ends = torch.stack([arrays["src"], arrays["dst"]], dim=1)
    nodes, order = ends.flatten().sort(stable=True)
    neighbors, edge_time = ends.flip(1).flatten()[order], order // 2
    starts = torch.searchsorted(
        nodes, torch.arange(int(max(ends.max(), arrays["seeds"].max())) + 2)
    )
    calls = list(zip(arrays["seeds"], arrays["times"] - 1, strict=True))  # its bound is inclusive

    def one_round(strategy):
        strategy = {"recent": "last", "uniform": "uniform"}[strategy]
        options = {"edge_time": edge_time, "disjoint": True, "temporal_strategy": strategy}
        for seeds, times in calls:
            start = time.perf_counter()
            sample = pyg_lib.sampler.neighbor_sample(
                starts, neighbors, seeds, [int(arrays["k"])], seed_time=times, **options
            )
            yield time.perf_counter() - start, sample

    return one_round, edge_time


def padded(rows, eids, shape):
    """A row of edge ids for each seed. `rows` ascend."""
    matrix = np.full(shape, -1)
    matrix[rows, np.arange(len(rows)) - rows.searchsorted(rows)] = eids
    return matrix


def main():
    """Answers each line: "time STRATEGY", or "draw STRATEGY", which saves a round's edge ids."""
    torch.set_num_threads(1)
    file = Path(sys.argv[1])
    arrays = {name: torch.from_numpy(value) for name, value in np.load(file).items()}
    shape, one_round = (arrays["seeds"].shape[1], int(arrays["k"])), None
    print("ready", flush=True)
    for line in sys.stdin:
        if not one_round:  # only now, so that the caller can measure its memory
            one_round, edge_time = sampler(arrays)
        command, strategy = line.split()
        if command == "time":
            answer = statistics.median(map(itemgetter(0), one_round(strategy)))
        else:
            answer = str(file.with_name("draws.npy"))
            draws = [
                padded(sample[0].numpy(), edge_time[sample[3]].numpy(), shape)
                for _, sample in one_round(strategy)
            ]
            np.save(answer, draws)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()

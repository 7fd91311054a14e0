"""pyg-lib's side of `benchmarks.sampling`. It needs only pyg-lib, its torch and NumPy."""

import json
import statistics
import sys
import time

import numpy as np
import pyg_lib
import torch


def main():
    torch.set_num_threads(1)
    arrays = {name: torch.from_numpy(value) for name, value in np.load(sys.argv[1]).items()}
    # Both directions of each edge, by node and then by time. An edge's time is its id.
    ends = torch.stack([arrays["src"], arrays["dst"]], dim=1)
    nodes, order = ends.flatten().sort(stable=True)
    neighbors, edge_time = ends.flip(1).flatten()[order], order // 2
    starts = torch.searchsorted(
        nodes, torch.arange(int(max(ends.max(), arrays["seeds"].max())) + 2)
    )
    calls = list(zip(arrays["seeds"], arrays["times"] - 1, strict=True))  # its bound is inclusive
    for line in sys.stdin:  # a round for each
        strategy = {"recent": "last", "uniform": "uniform"}[line.strip()]
        options = {"edge_time": edge_time, "disjoint": True, "temporal_strategy": strategy}
        durations, found = [], []
        for seeds, times in calls:
            start = time.perf_counter()
            sample = pyg_lib.sampler.neighbor_sample(
                starts, neighbors, seeds, [int(arrays["k"])], seed_time=times, **options
            )
            durations.append(time.perf_counter() - start)
            found.append(sample[3])
        eids = edge_time[torch.cat(found)]
        print(json.dumps([statistics.median(durations), len(eids), int(eids.sum())]), flush=True)


if __name__ == "__main__":
    main()

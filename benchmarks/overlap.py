"""The share of a training step that is spent waiting for data, with and without `prefetch`.

    python -m benchmarks.overlap [--steps 100] [--device cpu]

The graph has 157,000 edges with 172 features. A step has 200 edges and their negatives. On the CPU
the model gets one core, so that the thread has the other. "Idle" stands for an accelerator: the
caller sleeps for 10 ms. Settings take turns, and each figure is the median of three rounds.
Both settings' batches are checked against NumPy. Memory is what one more round adds.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
from torch import nn

import arrowgraph as ag
from arrowgraph.data import DGDataLoader
from arrowgraph.hooks import NegativeEdgeSamplerHook, RecencyNeighborHook
from benchmarks.harness import exit_if_failed, megabytes, peak_bytes, print_table, verdict
from benchmarks.loader import BATCH, Graph

DEPTHS = (0, 2)
CHECKED = 5  # batches, each in full


def training_step(width, device):
    model = nn.Sequential(nn.Linear(width, 32), nn.ReLU(), nn.Linear(32, 1)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    def step(batch):
        loss = model(batch.nbr_edge_x[-1]).mean(1).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()  # waits for the device

    return step


def timed(loader, step, steps):
    """Seconds a step, and those of them spent inside the loader; and a checksum of the samples."""
    batches, waited, checksum = iter(loader), 0.0, 0
    step(next(batches))
    start = time.perf_counter()
    for _ in range(steps):
        asked = time.perf_counter()
        batch = next(batches)
        waited += time.perf_counter() - asked
        step(batch)
        checksum += int(batch.nbr_eids[0][-1].sum())
    return (time.perf_counter() - start) / steps, waited / steps, checksum


def compare(graph, twin, hops, step, steps):
    def loader(depth):
        hooks = [NegativeEdgeSamplerHook(seed=0), RecencyNeighborHook(num_nbrs=hops)]
        return DGDataLoader(graph, BATCH, hooks=hooks, prefetch=depth)

    def one_round(depth):
        return timed(loader(depth), step, steps)

    def check():
        assert len({checksum for each in rounds.values() for *_, checksum in each}) == 1
        first = twin.count - graph.num_events
        for depth in DEPTHS:
            batches = iter(loader(depth))
            for number in range(CHECKED):
                batch = next(batches)
                step(batch)
                twin.check_batch(batch, first + number * BATCH, hops)

    rounds = {depth: [] for depth in DEPTHS}
    for _, depth in itertools.product(range(3), DEPTHS):
        rounds[depth].append(one_round(depth))
    for depth, each in rounds.items():
        yield f"{1000 * statistics.median(total for total, _, _ in each):.2f} ms"
        yield f"{statistics.median(waited / total for total, waited, _ in each):.1%}"
        yield megabytes(peak_bytes(partial(one_round, depth)))
    yield verdict(check)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        wide = Graph("wide", Path(scratch))
        graph = ag.open(wide.path).graph().to(arguments.device)
        graph = graph.slice_events(graph.num_events // 2)  # where nodes have a history
        steps = min(arguments.steps, graph.num_events // BATCH - 1)
        consumers = {
            "Two-layer network": training_step(graph.edge_x_dim, arguments.device),
            "Idle": lambda batch: time.sleep(0.01),
            "None": lambda batch: None,
        }
        columns = "Step", "Waiting", "Peak memory"
        print_table(
            f"Waiting for data, on {arguments.device}",
            ("Training", "Neighbours", *columns, "Step, prefetch=2", *columns[1:], "Check"),
            [
                (name, hops, *compare(graph, wide.twin, hops, step, steps))
                for (name, step), hops in itertools.product(consumers.items(), ([10], [10, 5]))
            ],
        )
    exit_if_failed()


if __name__ == "__main__":
    main()

"""The share of a training step that is spent waiting for data, with and without `prefetch`.

    python -m benchmarks.overlap [--steps 100] [--device cpu]

The graph has 157,000 edges with 172 features. A step has 200 edges and their negatives. On the CPU
the model gets one core, so that the thread has the other. "Idle" stands for an accelerator: the
caller sleeps for 10 ms. Settings take turns, and each figure is the median of three rounds.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from pathlib import Path

import torch
from torch import nn

import arrowgraph as ag
from arrowgraph.data import DGDataLoader
from arrowgraph.hooks import NegativeEdgeSamplerHook, RecencyNeighborHook
from benchmarks.harness import print_table
from benchmarks.loader import BATCH, Graph

DEPTHS = (0, 2)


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


def compare(graph, hops, step, steps):
    rounds = {depth: [] for depth in DEPTHS}
    for _, depth in itertools.product(range(3), DEPTHS):
        hooks = [NegativeEdgeSamplerHook(seed=0), RecencyNeighborHook(num_nbrs=hops)]
        rounds[depth].append(
            timed(DGDataLoader(graph, BATCH, hooks=hooks, prefetch=depth), step, steps)
        )
    assert len({checksum for each in rounds.values() for *_, checksum in each}) == 1
    for each in rounds.values():
        yield f"{1000 * statistics.median(total for total, _, _ in each):.2f} ms"
        yield f"{statistics.median(waited / total for total, waited, _ in each):.1%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        graph = ag.open(Graph("wide", Path(scratch)).path).graph().to(arguments.device)
        graph = graph.slice_events(graph.num_events // 2)  # where nodes have a history
        steps = min(arguments.steps, graph.num_events // BATCH - 1)
        consumers = {
            "Two-layer network": training_step(graph.edge_x_dim, arguments.device),
            "Idle": lambda batch: time.sleep(0.01),
            "None": lambda batch: None,
        }
        print_table(
            f"Waiting for data, on {arguments.device}",
            ("Training", "Neighbours", "Step", "Waiting", "Step, prefetch=2", "Waiting"),
            [
                (name, hops, *compare(graph, hops, step, steps))
                for (name, step), hops in itertools.product(consumers.items(), ([10], [10, 5]))
            ],
        )


if __name__ == "__main__":
    main()

"""Replay messages one by one through a trained model, and get the offline loader's scores.

    python examples/serving.py CollegeMsg.txt FOLDER [--epochs 2] [--events N] [--commit-every 5000]

Protocol: the first 70% of the messages are committed, and train the model. The others arrive one at
a time. Each is scored against the messages strictly before it, beside one random recipient, and is
then added to the live graph. Now and then they are committed. A loader over a dataset of all the
messages gives the scores to compare with.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

import arrowgraph as ag
from arrowgraph.data import DGDataLoader
from arrowgraph.hooks import NegativeEdgeSamplerHook, RecencyNeighborHook

NEIGHBORS = 20


class Scorer(nn.Module):
    """Scores a pair by its nodes' recent edges: how old they are, and whether they met."""

    def __init__(self, width=32):
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(3, width), nn.ReLU())
        self.score = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, found):
        """`[2, B]`, for a sample whose seeds are B senders, recipients and random recipients."""
        senders, *others = torch.arange(len(found.seed_nids[0])).chunk(3)
        own, other = senders.repeat(2), torch.cat(others)
        sides = self.summarize(found, own, other), self.summarize(found, other, own)
        return self.score(torch.cat(sides, dim=1)).view(2, -1)

    def summarize(self, found, own, other):
        neighbors = found.nbr_nids[0][own]
        age = found.seed_times[0][own, None] - found.nbr_edge_time[0][own]
        met = neighbors == found.seed_nids[0][other, None]
        shared = (neighbors[:, :, None] == found.nbr_nids[0][other, None]).any(2)
        edges = torch.stack([age.float().log1p() / 4 - 3, met, shared], dim=2)
        return (self.encode(edges) * (neighbors >= 0)[:, :, None]).amax(1)


def loader(graph, **options):
    recent = RecencyNeighborHook(num_nbrs=[NEIGHBORS], include_batch=True)
    return DGDataLoader(graph, 200, hooks=[NegativeEdgeSamplerHook(), recent], **options)


def train(graph, epochs):
    model, batches = Scorer(), loader(graph, shuffle=True)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in range(epochs):
        for batch in batches:
            true, random = model(batch)
            optimizer.zero_grad()
            nn.functional.softplus(torch.cat([-true, random])).mean().backward()
            optimizer.step()
    return model.requires_grad_(False)


def score(model, live, message, stranger):
    """What a server does for one request. A key that nobody has seen yet has no neighbours."""
    graph = live.pinned()
    ids = graph.to_ids([message["src"], message["dst"], stranger], missing=-1)
    return model(graph.neighbors(ids, message["time"], NEIGHBORS))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", help="SNAP's CollegeMsg.txt")
    parser.add_argument("folder", type=Path, help="for the two datasets")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--events", type=int, help="how many to replay; all by default")
    parser.add_argument("--commit-every", type=int, default=5000)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    messages = np.loadtxt(arguments.source, [(name, np.int64) for name in ("src", "dst", "time")])
    first = len(messages) * 7 // 10
    messages = messages[: arguments.events and first + arguments.events]
    options = {"time_unit": "s", "ids": "dense", "mode": "overwrite", "progress": False}
    served = ag.convert(messages[:first], arguments.folder / "served", **options)
    model = train(served.graph(), arguments.epochs)

    whole = ag.convert(messages, arguments.folder / "whole", **options)
    batches = [(model(each), each.neg) for each in loader(whole.graph().slice_events(first))]
    offline, strangers = (torch.cat(each, dim=-1) for each in zip(*batches, strict=True))

    live, online, waiting, taken = served.graph().live(), [], [], []
    for row, stranger in zip(messages[first:].tolist(), whole.to_keys(strangers), strict=True):
        message, start = dict(zip(messages.dtype.names, row, strict=True)), time.perf_counter()
        online.append(score(model, live, message, int(stranger)))
        live.add(message)
        taken.append(time.perf_counter() - start)
        waiting.append(message)
        if len(waiting) == arguments.commit_every:
            ag.convert(waiting, served.path, mode="append", progress=False)
            live.refresh()
            waiting = []

    online = torch.cat(online, dim=1)
    print(f"replayed {online.shape[1]:,} messages, median {1000 * np.median(taken):.2f} ms each")
    print(f"the true recipient wins {(online[0] > online[1]).float().mean():.4f} of them")
    print(f"largest difference from the offline scores: {(online - offline).abs().max():.7f}")


if __name__ == "__main__":
    try:
        main()
    except ag.ArrowGraphError as error:
        raise SystemExit(f"Error: {error}") from None

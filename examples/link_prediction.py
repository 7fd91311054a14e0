"""Train a small temporal link predictor from a dataset folder.

    python examples/link_prediction.py DATASET [--epochs 3] [--reads planned]

Protocol: the first 70% of the edges train, the next 15% validate and the rest test. Each edge is
scored against one random destination, and AP is the mean over batches of 200 edges.
"""

import argparse
import time

import torch
from torch import nn

import arrowgraph as ag
from arrowgraph.data import DGDataLoader, EventRatioSplit
from arrowgraph.hooks import NegativeEdgeSamplerHook, RecencyNeighborHook

NEIGHBORS = 20


class LinkPredictor(nn.Module):
    """Scores a pair by its nodes' recent edges: how old they are, and where they lead."""

    def __init__(self, edge_dim, width=32):
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(4 + edge_dim, width), nn.ReLU())
        self.score = nn.Sequential(nn.Linear(4 * width, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, batch):
        """The scores of the true edges, then of the negatives."""
        rows = batch.seed_node_nbr_mask
        sources = rows["edge_src"].repeat(2)
        targets = torch.cat([rows["edge_dst"], rows["neg"]])
        sides = self.summarize(batch, sources, targets), self.summarize(batch, targets, sources)
        return self.score(torch.cat(sides, dim=1)).squeeze(1)

    def summarize(self, batch, own, other):
        neighbors = batch.nbr_nids[0][own]
        age = batch.seed_times[0][own, None] - batch.nbr_edge_time[0][own]
        signals = [
            age.float().log1p().nan_to_num(0, 0, 0) / 4 - 3,
            (neighbors == batch.seed_nids[0][other, None]).float(),
            (neighbors[:, :, None] == neighbors[:, None]).sum(2).log1p(),
            (neighbors[:, :, None] == batch.nbr_nids[0][other, None]).sum(2).log1p(),
        ]
        edges = torch.cat([torch.stack(signals, dim=2), batch.nbr_edge_x[0][own].asinh()], dim=2)
        encoded = self.encode(edges) * (neighbors >= 0)[:, :, None]
        return torch.cat([encoded.mean(1), encoded.amax(1)], dim=1)


def labels_of(batch):
    return torch.cat([torch.ones(len(batch.edge_dst)), torch.zeros(len(batch.neg))])


def average_precision(scores, labels):
    scores, order = scores.sort(descending=True)
    last_of_tie = scores.unique_consecutive(return_counts=True)[1].cumsum(0) - 1
    hits = labels[order].cumsum(0)[last_of_tie]
    return (hits.diff(prepend=hits.new_zeros(1)) * hits / (last_of_tie + 1)).sum() / hits[-1]


@torch.no_grad()
def evaluate(model, loader):
    loader.set_epoch(0)  # the same negatives every time
    return torch.stack([average_precision(model(each), labels_of(each)) for each in loader]).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", help="a folder made by `arrowgraph convert`")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--reads", choices=["auto", "mapped", "planned"], default="auto")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    graph = ag.open(arguments.dataset).graph(reads=arguments.reads)
    # The model scores each edge from its own seeds, so earlier edges of the batch are fair to see.
    recent = RecencyNeighborHook(num_nbrs=[NEIGHBORS], include_batch=True)
    train, val, test = (
        DGDataLoader(part, 200, hooks=[NegativeEdgeSamplerHook(), recent], shuffle=True)
        for part in graph.split(EventRatioSplit())
    )
    model = LinkPredictor(graph.edge_x_dim or 0)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

    for epoch in range(1, arguments.epochs + 1):
        start, total = time.perf_counter(), 0.0
        for batch in train:
            loss = nn.functional.binary_cross_entropy_with_logits(model(batch), labels_of(batch))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(train):.4f}, {time.perf_counter() - start:.1f} s")
    print(f"validation AP {evaluate(model, val):.4f}")
    print(f"test AP {evaluate(model, test):.4f}")


if __name__ == "__main__":
    try:
        main()
    except ag.ArrowGraphError as error:
        raise SystemExit(f"Error: {error}") from None

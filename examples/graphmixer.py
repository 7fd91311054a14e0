"""GraphMixer (Cong et al., 2023), trained from a dataset folder whose times are in seconds.

    python examples/graphmixer.py DATASET [--epochs 10] [--seed 0]

Protocol, after DyGLib (Yu et al., 2023): a 70/15/15 split by edges; a tenth of the nodes lose their
training edges; batches of 200 in time order; 20 recent neighbours; one random destination for each
edge; AP is the mean over batches; the epoch that validates best is tested. To suit a CPU, the model
has 32 channels for 172 and no dropout, and learns at 1e-3 for 1e-4. It leaves out the node encoder,
which gives only zeros on a graph without node features. Needs scikit-learn.
"""

import argparse
import copy
import time

import numpy as np
import torch
from sklearn.metrics import average_precision_score
from torch import nn

import arrowgraph as ag
from arrowgraph.data import DGDataLoader, EventRatioSplit
from arrowgraph.hooks import NegativeEdgeSamplerHook, RecencyNeighborHook

NEIGHBORS, FREQUENCIES, CHANNELS = 20, 100, 32


def mlp(width, hidden):
    layers = nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width)
    return nn.Sequential(*layers)


class GraphMixer(nn.Module):
    def __init__(self, edge_dim):
        super().__init__()
        self.register_buffer("frequencies", 10 ** -torch.linspace(0, 9, FREQUENCIES))
        self.project = nn.Linear(FREQUENCIES + edge_dim, CHANNELS)
        self.across_edges = nn.ModuleList(mlp(NEIGHBORS, NEIGHBORS // 2) for _ in range(2))
        self.across_channels = nn.ModuleList(mlp(CHANNELS, 4 * CHANNELS) for _ in range(2))
        self.score = nn.Sequential(nn.Linear(2 * CHANNELS, 128), nn.ReLU(), nn.Linear(128, 1))

    def forward(self, batch):
        """The scores of the true edges and then of the negatives, and their labels."""
        age = batch.seed_times[0][:, None] - batch.nbr_edge_time[0]
        when = (age[..., None] * self.frequencies).cos() * (batch.nbr_nids[0] >= 0)[..., None]
        x = self.project(torch.cat([when, batch.nbr_edge_x[0]], dim=2))
        for edges, channels in zip(self.across_edges, self.across_channels, strict=True):
            x = x + edges(x.mT).mT
            x = x + channels(x)
        src, dst, neg = x.mean(1).chunk(3)
        scores = self.score(torch.cat([src.repeat(2, 1), torch.cat([dst, neg])], dim=1))
        return scores.squeeze(1), (torch.arange(len(scores)) < len(src)).float()


def loader_of(part):
    # The model scores each edge from its own seeds, so earlier edges of the batch are fair to see.
    recent = RecencyNeighborHook(num_nbrs=[NEIGHBORS], include_batch=True)
    return DGDataLoader(part, 200, hooks=[NegativeEdgeSamplerHook(), recent])


def train_epoch(model, optimizer, loader):
    """The seconds that the epoch took, and those of them that were spent waiting for batches."""
    start = asked = time.perf_counter()
    waiting = 0.0
    for batch in loader:
        waiting += time.perf_counter() - asked
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(*model(batch)).backward()
        optimizer.step()
        asked = time.perf_counter()
    return np.array([asked - start, waiting])


@torch.no_grad()
def evaluate(model, loader):
    loader.set_epoch(0)  # the same negatives every time
    results = map(model, loader)
    return 100 * np.mean([average_precision_score(labels, scores) for scores, labels in results])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", help="a folder made by `arrowgraph convert`")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    torch.manual_seed(arguments.seed)
    graph = ag.open(arguments.dataset).graph()
    train, val, test = graph.split(EventRatioSplit())
    later = torch.cat([val.edge_src, val.edge_dst, test.edge_src, test.edge_dst]).unique()
    held_out = later[torch.randperm(len(later))[: len(graph.node_ids()) // 10]].tolist()
    train = train.where(f"NOT (src IN {held_out} OR dst IN {held_out})")
    train, val, test = map(loader_of, (train, val, test))
    next(iter(train))  # builds the index and loads the kernels, which happens once

    model = GraphMixer(graph.edge_x_dim or 0)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    best, best_model, seconds = -1.0, model, np.zeros(2)
    for epoch in range(1, arguments.epochs + 1):
        seconds += train_epoch(model, optimizer, train)
        ap = evaluate(model, val)
        print(f"epoch {epoch}: validation AP {ap:.2f}", flush=True)
        if ap > best:
            best, best_model = ap, copy.deepcopy(model)
    print(f"test AP {evaluate(best_model, test):.2f}")
    print(f"training took {seconds[0]:.0f} s, {seconds[1] / seconds[0]:.1%} of it waiting for data")


if __name__ == "__main__":
    main()

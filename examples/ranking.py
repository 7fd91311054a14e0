"""Rank each test edge's destination among other nodes, for all edges and for those of new nodes.

    python examples/ranking.py DATASET [--epochs 2] [--negatives 100]

Protocol: DyGLib's split, in which a tenth of the nodes lose their training edges. A test edge is
ranked against distinct destinations that existed by its time, the same ones in every run, and a
tie counts against it. The result is the mean reciprocal rank. Needs scikit-learn.
"""

import argparse

import torch
from sklearn.metrics import label_ranking_average_precision_score
from torch import nn

import arrowgraph as ag
from arrowgraph.data import DGDataLoader, NewNodeSplit
from arrowgraph.hooks import NegativeEdgeSamplerHook, RecencyNeighborHook

NEIGHBORS = 20


class Ranker(nn.Module):
    """Scores a candidate by how lately and how often it met the source, and how busy it is."""

    def __init__(self, width=32):
        super().__init__()
        self.score = nn.Sequential(nn.Linear(4, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, batch):
        """`[edges, 1 + negatives]`, with the true destination first."""
        rows, neighbors = batch.seed_node_nbr_mask, batch.nbr_nids[0]
        source = rows["edge_src"]
        candidates = torch.column_stack([rows["edge_dst"], rows["neg"].view(len(source), -1)])
        ids = batch.seed_nids[0][candidates]

        def freshness(of, columns):
            # Seeds share rows, so the time is the edge's and not the row's.
            age = batch.edge_time[:, None] - batch.nbr_edge_time[0][of, columns]
            return (4 - age.clamp(min=0).float().log1p() / 5) * (neighbors[of, columns] >= 0)

        met = neighbors[source, None] == ids[:, :, None]
        lately = (met * freshness(source, slice(None))[:, None]).amax(2)
        signals = [lately, met.sum(2).log1p(), freshness(candidates, -1), freshness(candidates, 0)]
        scores = self.score(torch.stack(signals, dim=2)).squeeze(2)
        return scores.masked_fill(ids < 0, -1e9)  # early on, too few nodes exist


def make_loader(edges, negatives, history=None, **options):
    hooks = [
        NegativeEdgeSamplerHook(
            num_negatives=negatives, replace=False, existing=True, exclude="positive", **options
        ),
        RecencyNeighborHook(num_nbrs=[NEIGHBORS], features=False, unique="history"),
    ]
    return DGDataLoader(edges, 200, hooks=hooks, history=history, shuffle=True)


@torch.no_grad()
def mean_reciprocal_rank(model, loader):
    total = edges = 0
    for batch in loader:
        scores = model(batch)
        is_true = (torch.arange(scores.shape[1]) == 0).expand_as(scores)
        # With one true label in each row, this metric is the reciprocal rank.
        total += label_ranking_average_precision_score(is_true, scores) * len(scores)
        edges += len(scores)
    return f"MRR {total / max(edges, 1):.4f} over {edges:,} edges"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", help="a folder made by `arrowgraph convert`")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--negatives", type=int, default=100)
    arguments = parser.parse_args()

    torch.manual_seed(0)
    graph, split = ag.open(arguments.dataset).graph(), NewNodeSplit()
    train, _, test = graph.split(split)
    of_new_nodes = test.where("src IN $new OR dst IN $new", {"new": split.new_nodes(graph)})

    model, loader = Ranker(), make_loader(train, 10)
    print("leaks:", loader.audit() or "none")
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for _ in range(arguments.epochs):
        for batch in loader:
            loss = -model(batch).log_softmax(1)[:, 0].mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    for name, edges in (("all nodes", test), ("new nodes", of_new_nodes)):
        loader = make_loader(edges, arguments.negatives, history=graph, fixed=True)
        print(f"{name}: {mean_reciprocal_rank(model, loader)}")


if __name__ == "__main__":
    try:
        main()
    except ag.ArrowGraphError as error:
        raise SystemExit(f"Error: {error}") from None

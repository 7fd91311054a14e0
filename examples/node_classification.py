"""GraphSAGE with sampled neighbours on Cora, trained from a dataset folder. Needs PyG.

    python examples/node_classification.py CORA_FILES DATASET_FOLDER

CORA_FILES holds cora.content and cora.cites; it is read only if the dataset is not there yet.

Protocol: split s draws 20 training papers a class with seed s, and tests on all other papers. The
model trains for a fixed number of epochs, with no early stopping. The result is the mean test
accuracy of splits 0 to 9. The variant and the weight decay were chosen on other splits of Cora.
"""

import argparse
from pathlib import Path

import torch
from torch.nn import functional
from torch_geometric.nn import SAGEConv
from torch_geometric.utils import add_self_loops

import arrowgraph as ag
from arrowgraph.data import NodeLoader
from arrowgraph.hooks import NeighborSamplerHook, SubgraphHook


def convert(files: Path, dest: Path) -> ag.Dataset:
    words = [f"word_{number}" for number in range(1433)]
    columns = ["paper", *words, "topic"]
    papers = ag.Nodes(
        files / "cora.content", names=columns, key="paper", features=words, label="topic"
    )
    citations = ag.Edges(files / "cora.cites", names=["dst", "src"])
    return ag.convert([papers, citations], dest, binary=False, progress=False)


class GraphSAGE(torch.nn.Module):
    """The convolutional variant: a node is averaged together with its sampled neighbours."""

    def __init__(self, features: int, classes: int, hidden: int = 64) -> None:
        super().__init__()
        self.first = SAGEConv(features, hidden, root_weight=False)
        self.second = SAGEConv(hidden, classes, root_weight=False)

    def forward(self, batch: ag.DGBatch) -> torch.Tensor:
        graph = batch.subgraph
        edges, _ = add_self_loops(graph.edge_index, num_nodes=graph.num_nodes)
        x = functional.dropout(self.first(graph.ndata.x, edges).relu(), 0.5, self.training)
        return self.second(x, edges)[batch.seed_index]


def run_split(dg: ag.DGraph, seed: int, epochs: int) -> float:
    torch.manual_seed(seed)
    ids = dg.node_ids()
    ids = ids[torch.randperm(len(ids))]
    topics = dg.node_labels(ids)
    train = torch.cat([ids[topics == topic][:20] for topic in topics.unique()])
    test = ids[~torch.isin(ids, train)]

    hooks = [NeighborSamplerHook(num_nbrs=[10, 10]), SubgraphHook(merge=True)]
    model = GraphSAGE(dg.static_node_x_dim, len(topics.unique()))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=0.02)
    loader = NodeLoader(dg, train, batch_size=70, shuffle=True, hooks=hooks)
    for _ in range(epochs):
        for batch in loader:
            optimizer.zero_grad()
            functional.cross_entropy(model(batch), batch.node_y).backward()
            optimizer.step()

    model.eval()
    with torch.no_grad():
        batches = NodeLoader(dg, test, batch_size=1024, hooks=hooks)
        right = sum((model(batch).argmax(1) == batch.node_y).sum().item() for batch in batches)
    return right / len(test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", type=Path)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--epochs", type=int, default=30)
    args = parser.parse_args()

    exists = (args.dataset / "meta.json").exists()
    dg = (ag.open(args.dataset) if exists else convert(args.files, args.dataset)).graph()
    scores = torch.zeros(args.splits)
    for seed in range(args.splits):
        scores[seed] = run_split(dg, seed, args.epochs)
        print(f"split {seed}: {scores[seed]:.3f}", flush=True)
    print(f"mean test accuracy: {scores.mean():.3f} ({scores.min():.3f} to {scores.max():.3f})")


if __name__ == "__main__":
    main()

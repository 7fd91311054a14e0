"""Train the link predictor of link_prediction.py on several ranks, and resume after a crash.

    GLOO_SOCKET_IFNAME=lo torchrun --nproc-per-node 2 --master-addr 127.0.0.1 \\
        examples/distributed.py DATASET [--epochs 3] [--checkpoint FILE]

Each step has 200 edges, which the ranks divide among them. Any number of ranks trains the same
model, up to rounding, and may take over another number's checkpoint.
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
from link_prediction import NEIGHBORS, LinkPredictor, evaluate, labels_of
from torch import nn

import arrowgraph as ag
from arrowgraph.data import DGDataLoader, EventRatioSplit
from arrowgraph.hooks import NegativeEdgeSamplerHook, RecencyNeighborHook

STEP_EDGES = 200
STEPS_A_CHECKPOINT = 100


def hooks():
    recent = RecencyNeighborHook(num_nbrs=[NEIGHBORS], include_batch=True)
    return [NegativeEdgeSamplerHook(), recent]


def save(parts, path):
    if path and dist.get_rank() == 0:
        staged = path.with_name(f"{path.name}.new")
        torch.save({name: part.state_dict() for name, part in parts.items()}, staged)
        staged.replace(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", help="a folder made by `arrowgraph convert`")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--checkpoint", type=Path, help="save here, and resume from here")
    arguments = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    graph = ag.open(arguments.dataset).graph()
    train, val, _ = graph.split(EventRatioSplit())
    loader = DGDataLoader(train, STEP_EDGES, hooks=hooks(), shuffle=True, distributed=True)
    validation = DGDataLoader(val, STEP_EDGES, hooks=hooks())
    model = nn.parallel.DistributedDataParallel(LinkPredictor(graph.edge_x_dim or 0))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

    parts = {"model": model.module, "optimizer": optimizer, "loader": loader}
    if arguments.checkpoint and arguments.checkpoint.exists():
        for name, state in torch.load(arguments.checkpoint, weights_only=True).items():
            parts[name].load_state_dict(state)

    start = loader.state_dict()["epoch"]
    for epoch in range(start, arguments.epochs):
        for step, batch in enumerate(loader, 1):
            # A sum, since shares may be unequal or empty. DDP then divides by the number of ranks.
            loss = nn.functional.binary_cross_entropy_with_logits(
                model(batch), labels_of(batch), reduction="sum"
            )
            optimizer.zero_grad()
            (loss * dist.get_world_size() / (2 * STEP_EDGES)).backward()
            optimizer.step()
            if step % STEPS_A_CHECKPOINT == 0:
                save(parts, arguments.checkpoint)
        save(parts, arguments.checkpoint)
        if dist.get_rank() == 0:
            print(f"epoch {epoch + 1}: validation AP {evaluate(model.module, validation):.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    try:
        main()
    except ag.ArrowGraphError as error:
        raise SystemExit(f"Error: {error}") from None

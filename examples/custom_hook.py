"""A hook of your own, set up by a recipe: score links by how often they happened before.

python examples/custom_hook.py DATASET_FOLDER
"""

import sys
from collections import Counter

import torch

import arrowgraph as ag
from arrowgraph.data import DGDataLoader
from arrowgraph.hooks import HookManager, NegativeEdgeSamplerHook, RecipeRegistry, StatefulHook


class PairCountHook(StatefulHook):
    """How often each edge, and its negative, occurred in earlier batches."""

    requires = {"edge_src", "edge_dst", "neg"}
    produces = {"pos_count", "neg_count"}

    def __init__(self) -> None:
        self.counts: Counter[tuple[int, int]] = Counter()

    def __call__(self, dg: ag.DGraph, batch: ag.DGBatch) -> ag.DGBatch:
        sources = batch.edge_src.tolist()
        positives = list(zip(sources, batch.edge_dst.tolist(), strict=True))
        negatives = zip(sources, batch.neg.tolist(), strict=True)
        batch.pos_count = torch.tensor([self.counts[pair] for pair in positives])
        batch.neg_count = torch.tensor([self.counts[pair] for pair in negatives])
        self.counts.update(positives)
        return batch

    def reset_state(self) -> None:
        self.counts.clear()


@RecipeRegistry.register("pair_counts")
def pair_counts(seed: int) -> HookManager:
    manager = HookManager(["train", "val", "test"])
    # Shared, so that its counts carry over from key to key. It runs after whatever makes `neg`.
    manager.register_shared(PairCountHook())
    for key in manager.keys:
        manager.register(key, NegativeEdgeSamplerHook(exclude="positive", seed=seed))
    return manager


def main(folder: str) -> None:
    manager = RecipeRegistry.build("pair_counts", seed=0)
    for key, part in zip(manager.keys, ag.open(folder).graph().split(), strict=True):
        with manager.activate(key):
            loader = DGDataLoader(part, batch_size=200, hook_manager=manager)
            margin = torch.cat([batch.pos_count - batch.neg_count for batch in loader])
        print(f"{key}: AUC {(margin.sign().float().mean() + 1) / 2:.3f} on {len(margin):,} edges")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])

"""A job with every kind of hook. Run on the first release, it wrote `checkpoint.pt`.

That file has a loader's state in the middle of an epoch, and digests of the batches that followed,
in one process and on a rank. Never write it again.
"""

from pathlib import Path

import numpy as np
import torch
import xxhash

import arrowgraph as ag
from arrowgraph import hooks
from arrowgraph.data import DGData, DGDataLoader

CHECKPOINT = Path(__file__).with_name("checkpoint.pt")
RANKS = {"alone": {}, "shared": {"rank": 1, "world_size": 2}}


class Noise(hooks.StatelessHook):
    produces = {"noise"}

    def __call__(self, dg, batch):
        batch.noise = torch.tensor(np.random.randint(1000))
        return batch


class Shifted(hooks.NegativeEdgeSamplerHook):
    def __call__(self, dg, batch):
        batch = super().__call__(dg, batch)
        batch.neg_shifted += np.random.randint(1000)
        return batch


class Counting(hooks.RecencyNeighborHook):
    calls = 0

    def __call__(self, dg, batch):
        self.calls += 1
        batch.calls = torch.tensor(self.calls)
        return super().__call__(dg, batch)

    def state_dict(self):
        return {"calls": self.calls}

    def load_state_dict(self, state):
        self.calls = state["calls"]


def graph(first, count):
    time = torch.arange(first, first + count)
    ends = torch.stack([time * 7 % 11, time * time % 13], dim=1)
    return ag.DGraph(DGData.from_raw(time, ends, time[:, None].float(), time_delta="s"))


def loaders(**options):
    """Of two graphs, the first of which is history for the second. Seeds are left to be drawn."""
    manager = hooks.HookManager(["train"])
    for hook in (
        hooks.NegativeEdgeSamplerHook(num_negatives=2),
        hooks.NegativeEdgeSamplerHook(0, 99, 0.5, id="half"),
        Shifted(exclude="batch", id="shifted"),
        hooks.HistoricalNegativeEdgeSamplerHook(id="past"),
        hooks.HistoricalNegativePairSamplerHook(id="pairs"),
        hooks.InductiveNegativePairSamplerHook(35, id="new"),
        hooks.RecencyNeighborHook(num_nbrs=[3, 2], lookback=50),
        hooks.NeighborSamplerHook([2], id="drawn"),
        Counting(num_nbrs=[1], id="counted"),
        hooks.EdgeEventsSeenNodesTrackHook(),
        hooks.SubgraphHook(merge=True),
        hooks.SQLHook("SELECT count(*) AS earlier FROM history", "earlier"),
        hooks.BatchAnalyticsHook(),
        hooks.NodeAnalyticsHook([1, 2], 13),
        hooks.DeduplicationHook(),
        hooks.PinMemoryHook(),
        hooks.DeviceTransferHook("cpu"),
        Noise(),
    ):
        manager.register("train", hook)
    manager.set_active_hooks("train")
    options |= {"hook_manager": manager, "shuffle": True}
    return DGDataLoader(graph(0, 30), 30, **options), DGDataLoader(graph(30, 70), 10, **options)


def digests(batches):
    """For each batch, one for each attribute that holds tensors."""
    return [
        {
            name: xxhash.xxh3_64_hexdigest(repr([each.tolist() for each in parts]).encode())
            for name, value in vars(batch).items()
            if all(map(torch.is_tensor, parts := value if isinstance(value, list) else [value]))
        }
        for batch in batches
    ]


if __name__ == "__main__":
    torch.manual_seed(0)
    earlier, loader = loaders()
    list(earlier), list(loader), list(zip(range(2), loader, strict=False))
    saved = {"state": loader.state_dict()}
    for name, ranks in RANKS.items():
        earlier, resumed = loaders(**ranks)
        resumed.load_state_dict(saved["state"])
        saved[name] = digests(resumed)
    torch.save(saved, CHECKPOINT)

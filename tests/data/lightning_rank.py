"""A Lightning module that records its batches. As a script, one of two ranks that run it."""

import json
import os
import sys

import lightning
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment

import arrowgraph as ag
from arrowgraph.data import DGDataLoader
from arrowgraph.hooks import HookManager, NegativeEdgeSamplerHook


class Recorder(lightning.LightningModule):
    """`train_log` and `val_log` have each epoch's (eid, negative) pairs."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.train_log, self.val_log = {}, {}

    def training_step(self, batch):
        self.train_log.setdefault(self.current_epoch, []).extend(self.predict_step(batch))
        return (self.weight * batch.edge_x).sum()

    def validation_step(self, batch):
        self.val_log.setdefault(self.current_epoch, []).extend(self.predict_step(batch))

    def predict_step(self, batch):
        return torch.stack([batch.eid, batch.neg], dim=1).tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def loaders(dataset):
    """Windows by time, of which one is empty."""
    manager = HookManager(["train", "val"])
    manager.register("train", NegativeEdgeSamplerHook(seed=1))
    manager.register("val", NegativeEdgeSamplerHook(seed=2))
    train, val, _ = dataset.graph().where("time // 5 <> 2").split()
    return (
        DGDataLoader(train, 5, "s", "drop", manager, hook_key="train", shuffle=True, seed=0),
        DGDataLoader(val, 8, hook_manager=manager, hook_key="val", epoch=0),
    )


def trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    options = {"enable_checkpointing": False, "num_sanity_val_steps": 0} | options
    return lightning.Trainer(accelerator="cpu", plugins=LightningEnvironment(), **quiet, **options)


if __name__ == "__main__":
    os.environ["LOCAL_RANK"] = os.environ["RANK"]  # so that Lightning starts no process itself
    dataset, model = ag.open(sys.argv[1]), Recorder()
    train, val = loaders(dataset)
    model.train_dataloader = lambda: loaders(dataset)[0]  # Lightning rebuilds these another way
    run = trainer(devices=2, strategy="ddp", max_epochs=2)
    run.fit(model, val_dataloaders=val)
    predicted = [pair for batch in run.predict(model, val) for pair in batch]
    logs = [None, None]
    own = [model.train_log[0], model.train_log[1], model.val_log[1], predicted]
    torch.distributed.all_gather_object(logs, own)
    print(json.dumps(logs))

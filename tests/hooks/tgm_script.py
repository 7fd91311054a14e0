"""A link predictor written against TGM. test_porting.py also runs it with its imports changed."""

import torch
from tgb.linkproppred.evaluate import Evaluator
from tgm import DGraph
from tgm.constants import METRIC_TGB_LINKPROPPRED, PADDED_NODE_ID, RECIPE_TGB_LINK_PRED
from tgm.data import DGData, DGDataLoader
from tgm.hooks import DeduplicationHook, RecencyNeighborHook, RecipeRegistry
from tgm.util.logging import log_gpu, log_latency, log_metric, log_metrics_dict
from tgm.util.seed import seed_everything

DATASET = "tgbl-wiki"


class Model(torch.nn.Module):
    def __init__(self, static_node_x, edge_dim):
        super().__init__()
        self.static_node_x = static_node_x
        self.own = torch.nn.Linear(static_node_x.shape[1], 16)
        self.message = torch.nn.Linear(16 + edge_dim + 1, 16)

    def forward(self, batch):
        """An embedding for each seed."""
        table = self.own(self.static_node_x[batch.unique_nids.long()])
        seeds, neighbors = batch.seed_nids[0], batch.nbr_nids[0]
        real = neighbors != PADDED_NODE_ID
        around = torch.zeros(*neighbors.shape, 16)
        around[real] = table[batch.global_to_local(neighbors[real]).long()]
        age = (batch.seed_times[0][:, None] - batch.nbr_edge_time[0]).float().log1p()
        messages = self.message(torch.cat([around, batch.nbr_edge_x[0], age[..., None] / 5], -1))
        pooled = (messages.tanh() * real[..., None]).mean(1)
        return table[batch.global_to_local(seeds).long()] + pooled


@log_gpu
@log_latency
def train(loader, model, optimizer):
    total = 0.0
    for batch in loader:
        embedded, rows = model(batch), batch.seed_node_nbr_mask
        src, dst, neg = (embedded[rows[key]] for key in ("edge_src", "edge_dst", "neg"))
        loss = torch.nn.functional.softplus((src * (neg - dst)).sum(1)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    return total / len(loader)


@log_latency
@torch.no_grad()
def evaluate(loader, model):
    evaluator, scores = Evaluator(name=DATASET), []
    for batch in loader:
        embedded, rows = model(batch), batch.seed_node_nbr_mask
        src, dst, neg = (embedded[rows[key]] for key in ("edge_src", "edge_dst", "neg"))
        for index, candidates in enumerate(batch.neg_batch_list):
            others = neg[torch.searchsorted(batch.neg, candidates)]
            scored = {
                "y_pred_pos": (src[index] @ dst[index]).reshape(1),
                "y_pred_neg": others @ src[index],
                "eval_metric": [METRIC_TGB_LINKPROPPRED],
            }
            scores.append(float(evaluator.eval(scored)[METRIC_TGB_LINKPROPPRED]))
    return sum(scores) / len(scores)


def main(root):
    seed_everything(0)
    data = DGData.from_tgb(DATASET, root=root, download=False)
    data.static_node_x = torch.eye(data.num_nodes)
    graphs = [DGraph(part, device="cpu") for part in data.split()]
    model = Model(graphs[0].static_node_x, graphs[0].edge_x_dim)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)

    manager = RecipeRegistry.build(RECIPE_TGB_LINK_PRED, dataset_name=DATASET, train_dg=graphs[0])
    train_key, val_key, test_key = manager.keys
    manager.register_shared(DeduplicationHook())
    manager.register_shared(
        RecencyNeighborHook(
            num_nodes=data.num_nodes,
            num_nbrs=[4],
            seed_nodes_keys=["edge_src", "edge_dst", "neg"],
            seed_times_keys=["edge_time", "edge_time", "neg_time"],
        )
    )
    train_loader, val_loader, test_loader = (
        DGDataLoader(dg, batch_size=20, hook_manager=manager) for dg in graphs
    )

    with manager.activate(train_key):
        results = {"edges": sum(len(batch.edge_src) for batch in train_loader)}
    with manager.activate(val_key):
        results["untrained"] = evaluate(val_loader, model)
    for epoch in range(3):
        manager.reset_state()
        with manager.activate(train_key):
            log_metric("loss", train(train_loader, model, optimizer), epoch=epoch)
    with manager.activate(val_key):
        results["val"] = evaluate(val_loader, model)
    with manager.activate(test_key):
        results["test"] = evaluate(test_loader, model)
    log_metrics_dict(results)
    return results

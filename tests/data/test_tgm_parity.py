"""The same calls on TGM and on us, where TGM is right; and TGM's models on our batches."""

import importlib

import pytest
import torch
from torch import nn

import arrowgraph as ag
from arrowgraph.data import DGData, DGDataLoader
from arrowgraph.hooks import DeduplicationHook, NegativeEdgeSamplerHook, RecencyNeighborHook
from tests.core.plain import plain
from tests.support import peer

NODES = 20
SEEDS = ["edge_src", "edge_dst"], ["edge_time", "edge_time"]
EVENT_FIELDS = (
    *("edge_src", "edge_dst", "edge_time", "edge_x", "edge_type"),
    *(f"node_{kind}{part}" for kind in "xy" for part in ("", "_time", "_nids")),
)
NEIGHBOR_FIELDS = ("seed_times", "seed_nids", "nbr_nids", "nbr_edge_time", "nbr_edge_x")
VIEW_FIELDS = (
    *("start_time", "end_time", "num_nodes", "num_events", "num_timestamps"),
    *("num_edge_events", "num_node_events", "num_node_labels", "static_node_x", "node_type"),
    *("edge_x_dim", "node_x_dim", "node_y_dim", "static_node_x_dim"),
    *(name for name in EVENT_FIELDS if name not in ("node_x", "node_y")),
)
DATA_FIELDS = (
    *("time", "edge_mask", "edge_index", "edge_x", "edge_type", "num_nodes", "static_node_x"),
    *(f"node_{kind}{part}" for kind in "xy" for part in ("", "_mask", "_nids")),
)


def tensors(seed, node_events, edges=150):
    """Distinct small times and no self-loops."""
    generator = torch.Generator().manual_seed(seed)

    def ids(count, high=NODES):
        return torch.randint(high, (count,), generator=generator, dtype=torch.int32)

    def values(count, width):
        return torch.rand(count, width, generator=generator)

    times, src = torch.randperm(3 * edges, generator=generator), ids(edges)
    raw = {
        "edge_time": times[:edges].sort().values,
        "edge_index": torch.stack([src, (src + 1 + ids(edges, NODES - 1)) % NODES], dim=1),
        "edge_x": values(edges, 3),
        "edge_type": ids(edges, 3),
        "static_node_x": values(NODES, 4),
        "node_type": ids(NODES, 2),
        "time_delta": "s",
    }
    for kind, first in (("node_x", edges), ("node_y", edges + 40)) if node_events else ():
        raw[f"{kind}_time"] = times[first : first + 40].sort().values
        raw |= {f"{kind}_nids": ids(40, 10), kind: values(40, 2)}
    return raw


def pick(source, names):
    return {name: plain(getattr(source, name)) for name in names}


def assert_same(results):
    """`results(package, data, hooks)` is equal for the two sets of modules."""
    peer("tgm")
    theirs, ours = (
        results(*(importlib.import_module(name + part) for part in ("", ".data", ".hooks")))
        for name in ("tgm", "arrowgraph")
    )
    assert ours and ours == theirs


@pytest.mark.parametrize("seed", range(3))
def test_data_splits_and_views(seed):
    def results(package, data, hooks):
        whole = data.DGData.from_raw(**tensors(seed, node_events=True))
        parts = [whole, *whole.split(), *whole.split(data.TemporalSplit(100, 300))]
        graph = package.DGraph(whole)
        views = [*map(package.DGraph, parts), graph.slice_time(50, 200), graph.slice_events(30, 90)]
        views += [
            graph.slice_time(50, 200).slice_time(100),
            package.DGraph(parts[2]).slice_events(2, 25),
        ]
        sparse = [plain(each.to_dense()) for each in (views[-3].node_x, views[-3].node_y)]
        return [pick(p, DATA_FIELDS) for p in parts], [pick(v, VIEW_FIELDS) for v in views], sparse

    assert_same(results)


def test_discretize():
    def results(package, data, hooks):
        coarse = data.DGData.from_raw(**tensors(0, node_events=False)).discretize("m")
        rows = (coarse.time, coarse.edge_index, coarse.edge_x)
        return sorted(zip(*(each.tolist() for each in rows), strict=True))

    assert_same(results)


@pytest.mark.parametrize(("size", "unit"), [(17, "r"), (2, "s"), (1, "m")])
@pytest.mark.parametrize("on_empty", ["skip", None])
def test_batches(size, unit, on_empty):
    def results(package, data, hooks):
        graph = package.DGraph(data.DGData.from_raw(**tensors(1, node_events=True)))
        loader = data.DGDataLoader(graph, size, unit, on_empty)
        return len(loader), loader._batch_size, [pick(batch, EVENT_FIELDS) for batch in loader]

    assert_same(results)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("kind", ["recency", "uniform"])
def test_neighbors(kind, directed):
    def results(package, data, hooks):
        whole = data.DGData.from_raw(**tensors(2, node_events=False))
        if kind == "recency":  # shared by the parts of a split
            hook, parts = hooks.RecencyNeighborHook(NODES, [4], *SEEDS, directed), whole.split()
        else:  # with room for every edge, so that nothing is left to chance
            hook, parts = hooks.NeighborSamplerHook([40], *SEEDS, directed), [whole]
        manager = hooks.HookManager(["all"])
        manager.register_shared(hook)
        with manager.activate("all"):
            return [
                pick(batch, (*NEIGHBOR_FIELDS, "seed_node_nbr_mask"))
                for part in parts
                for batch in data.DGDataLoader(package.DGraph(part), 13, hook_manager=manager)
            ]

    assert_same(results)


class Tgat(nn.Module):
    """Two layers of TGM's temporal attention."""

    def __init__(self, layers):
        super().__init__()
        self.time = layers.Time2Vec(4)
        self.attend = nn.ModuleList(layers.TemporalAttention(2, 4, 3, 4, 0.0) for _ in range(2))
        self.merge = nn.Linear(8, 4)

    def forward(self, graph, batch, hop=0):
        ages = batch.seed_times[hop][:, None] - batch.nbr_edge_time[hop]
        neighbors = graph.static_node_x[batch.nbr_nids[hop]]
        if hop == 0:
            neighbors = self(graph, batch, 1).reshape(neighbors.shape)
        own = graph.static_node_x[batch.seed_nids[hop]], self.time(torch.zeros(len(ages)))
        edges = batch.nbr_edge_x[hop], neighbors, self.time(ages), batch.nbr_nids[hop] >= 0
        return self.merge(self.attend[hop](*own, *edges))


class Tgn(nn.Module):
    def __init__(self, layers):
        super().__init__()
        tgn = layers.encoder.tgn
        self.memory = layers.TGNMemory(
            NODES, 3, 4, 4, tgn.IdentityMessage(3, 4, 4), tgn.LastAggregator()
        )
        self.embed = tgn.GraphAttentionEmbedding(4, 4, 3, self.memory.time_enc)

    def forward(self, graph, batch):
        self.memory.detach()
        real = batch.nbr_nids[0] >= 0
        ends = batch.nbr_nids[0][real], batch.seed_nids[0][:, None].expand_as(real)[real]
        edge_index = batch.global_to_local(torch.stack(ends)).long()
        edges = edge_index, batch.nbr_edge_time[0][real], batch.nbr_edge_x[0][real]
        embeddings = self.embed(*self.memory(batch.unique_nids), *edges)
        self.memory.update_state(batch.edge_src, batch.edge_dst, batch.edge_time, batch.edge_x)
        return embeddings[batch.global_to_local(batch.seed_nids[0])]


@pytest.mark.parametrize(("model_class", "hops"), [(Tgat, [3, 2]), (Tgn, [3])])
def test_tgms_models_learn_from_our_batches(tmp_path, model_class, hops):
    layers = peer("tgm.nn")
    torch.manual_seed(0)
    raw = tensors(0, node_events=False, edges=200)
    raw["edge_index"][:, 1] %= 2  # something to learn: two nodes get every edge
    DGData.from_raw(**raw).save(tmp_path / "graph")
    graph = ag.open(tmp_path / "graph").graph()
    hooks = [
        NegativeEdgeSamplerHook(0, NODES),
        RecencyNeighborHook(num_nbrs=hops),
        DeduplicationHook(),
    ]
    model, score = model_class(layers), layers.LinkPredictor(4)
    optimizer = torch.optim.Adam([*model.parameters(), *score.parameters()], lr=0.02)
    losses = []
    for _ in range(6):
        if model_class is Tgn:
            model.memory.reset_state()
        for batch in DGDataLoader(graph, 25, hooks=hooks):
            src, dst, neg = model(graph, batch).chunk(3)
            loss = nn.functional.softplus(score(src, neg) - score(src, dst)).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
    assert sum(losses[-8:]) / 8 < losses[0] / 2

import threading
from functools import partial

import numpy as np
import pytest
import torch

import arrowgraph as ag
from arrowgraph import hooks as h
from arrowgraph.data import DGDataLoader, NodeLoader
from tests.data.loaders import Counter, Noise, listed, samplers
from tests.datasets import convert, random_edges
from tests.hooks import small_graphs


@pytest.fixture(scope="module")
def labelled():
    labels = [(time % 9, time) for time in range(3, 60, 4)]
    edges = small_graphs.random_edges(0, nodes=40)
    return small_graphs.graph_of(edges, events=labels[::2], labels=labels)


def per_edge(name, table, condition):
    query = f"SELECT eid, (SELECT count(*) FROM {table} o WHERE {condition}) AS {name} FROM batch b"
    return h.SQLHook(query, name, per_edge=True)


class Degrees(h.StatelessHook):
    """Counts in whichever graph `choose` gives it, once."""

    produces = {"degree"}

    def __init__(self, choose, graph=None):
        self.choose, self.held, self.lock = choose, {"graph": graph}, threading.Lock()

    def __call__(self, dg, batch):
        sources = self.choose(dg, self.held["graph"]).edge_src
        batch.degree = {"of": [torch.bincount(sources, minlength=40)[batch.edge_src].float()]}
        return batch


LEAKS = {
    "popularity": lambda graph: per_edge("popularity", "edges", "o.dst = b.dst"),
    "label": lambda graph: per_edge("label", "node_labels", "o.time > b.time"),
    "neg": lambda graph: h.NegativeEdgeSamplerHook(),
    "neg_a": lambda graph: h.NegativeEdgeSamplerHook(
        0, 40, 1, "a", num_negatives=9, exclude="graph"
    ),
    "degree": lambda graph: Degrees(lambda dg, held: dg.context.view),
}


@pytest.mark.parametrize("name", LEAKS)
def test_a_planted_leak_is_found_and_nothing_else(labelled, name):
    hooks = [LEAKS[name](labelled), per_edge("honest", "history", "o.dst = b.dst")]
    found = DGDataLoader(labelled, 20, hooks=hooks).audit(3)
    assert list(found) == [name]
    assert found[name].startswith(name) and ", but " in found[name]


def test_a_graph_that_a_hook_holds_loses_its_future_too(labelled):
    hook = Degrees(lambda dg, held: held, labelled)
    assert (
        DGDataLoader(labelled, 20, hooks=[hook]).audit(2)["degree"].startswith("degree['of'][0][")
    )
    assert hook.held["graph"] is labelled


def test_so_does_one_behind_a_method_or_a_partial(labelled):
    for held in (labelled.slice_time, partial(ag.DGraph.slice_time, labelled)):
        hook = Degrees(lambda dg, held: held(), held)
        assert list(DGDataLoader(labelled, 20, hooks=[hook]).audit(1)) == ["degree"]


def test_a_hook_that_fails_without_the_future_is_named(labelled):
    query = "SELECT eid, (SELECT min(time) FROM edges e WHERE e.time > b.time) AS next FROM batch b"
    hook = h.SQLHook(query, "next", per_edge=True)
    loader = DGDataLoader(labelled.slice_time(None, 30), 20, hooks=[hook])
    assert "SQLHook raised" in loader.audit(1)["next"]


def honest_hooks():
    return [
        h.NegativeEdgeSamplerHook(existing=True, exclude="history", seed=0),
        h.HistoricalNegativeEdgeSamplerHook("past", seed=0),
        h.RecencyNeighborHook(num_nbrs=[3], include_batch=True),
        h.NeighborSamplerHook([2], id="u", seed=0),
        *(h.SubgraphHook(), h.DeduplicationHook(), h.EdgeEventsSeenNodesTrackHook()),
        *(h.BatchAnalyticsHook(), Noise(), Counter(), Degrees(lambda dg, _: dg.context.history)),
    ]


def test_an_honest_pipeline_is_clean_and_stays_as_it_was(labelled):
    audited, plain = (DGDataLoader(labelled, 20, hooks=honest_hooks(), seed=0) for _ in range(2))
    generator = torch.get_rng_state()
    assert audited.audit(3) == {}
    assert torch.equal(torch.get_rng_state(), generator)
    assert audited.state_dict()["epoch"] == 0
    assert [(b.so_far, b.neg.tolist()) for b in audited] == [
        (b.so_far, b.neg.tolist()) for b in plain
    ]


def test_views_windows_and_ranks_of_a_dataset_are_audited(small):
    graph = small.graph()
    targets = graph.where("eid % 2 = 0").slice_time(5, 35)
    hooks = [*samplers(), LEAKS["popularity"](graph)]
    options = {"history": graph, "shuffle": True, "rank": 1, "world_size": 2}
    assert list(DGDataLoader(targets, 9, "s", hooks=hooks, **options).audit(2)) == ["popularity"]


def test_each_seed_of_a_node_loader_has_its_own_future(small):
    ids, times = np.arange(12), np.arange(12) * 3 + 4
    ignoring = h.RecencyNeighborHook(None, [3], ["node_y_nids"], [None], id="all")
    hooks = [h.RecencyNeighborHook(num_nbrs=[3]), ignoring]
    loader = NodeLoader(small.graph(), ids, 12, times=times, hooks=hooks)
    found = loader.audit()
    assert "nbr_eids_all" in found and all(name.endswith("_all") for name in found)
    assert len(listed(loader)) == 1


def test_in_a_static_graph_the_batch_is_the_future(tmp_path):
    graph = convert(random_edges(60, nodes=9).drop_columns("time"), tmp_path, binary=False).graph()
    hooks = [
        h.NegativeEdgeSamplerHook(),
        h.NeighborSamplerHook([3]),
        h.NeighborSamplerHook([3], include_batch=True, id="own"),
    ]
    found = DGDataLoader(graph, 20, hooks=hooks, shuffle="edges").audit(2)
    assert "nbr_eids_own" in found and all(name.endswith("_own") for name in found)


def test_an_audit_of_inactive_hooks_is_refused(labelled):
    manager = h.HookManager(["train"])
    manager.register("train", h.NegativeEdgeSamplerHook())
    with pytest.raises(ag.UsageError, match="No hook is active"):
        DGDataLoader(labelled, 20, hook_manager=manager).audit()
    assert "neg" in DGDataLoader(labelled, 20, hook_manager=manager, hook_key="train").audit(1)

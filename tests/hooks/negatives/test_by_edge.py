import numpy as np
import pytest
import torch

import arrowgraph as ag
from arrowgraph.hooks import NegativeEdgeSamplerHook
from tests.datasets import convert
from tests.hooks.small_graphs import batches, graph_of, random_edges

EDGES = random_edges(0, count=150, nodes=25, span=50)


def negatives(graph, count=6, size=10, loader=None, **options):
    hook = NegativeEdgeSamplerHook(num_negatives=count, **options)
    made = batches(graph, hook, size=size, **(loader or {}))
    return {
        eid: row
        for batch in made
        for eid, row in zip(batch.eid.tolist(), batch.neg.view(-1, count).tolist(), strict=True)
    }


def destinations(keep):
    return {dst for src, dst, time in EDGES if keep(src, time)}


RULED_OUT = {
    None: lambda src, dst, time: set(),
    "positive": lambda src, dst, time: {dst},
    "batch": lambda src, dst, time: destinations(lambda s, t: s == src and t == time),
    "history": lambda src, dst, time: destinations(lambda s, t: s == src and t <= time),
    "graph": lambda src, dst, time: destinations(lambda s, t: s == src),
}


@pytest.mark.parametrize("exclude", RULED_OUT)
@pytest.mark.parametrize("existing", [False, True])
@pytest.mark.parametrize("replace", [False, True])
def test_fixed_negatives_are_all_that_is_allowed_whatever_the_loader(exclude, existing, replace):
    graph, count = graph_of(EDGES), 500 if replace else 26
    options = {"fixed": True, "exclude": exclude, "existing": existing, "replace": replace}
    found = negatives(graph, count, 50, **options)
    for eid, (src, dst, time) in enumerate(EDGES):
        allowed = destinations(lambda s, t: t <= time or not existing)  # noqa: B023
        allowed -= RULED_OUT[exclude](src, dst, time)
        if replace:
            assert set(found[eid]) == (allowed or {-1})
        else:
            assert sorted(found[eid][: len(allowed)]) == sorted(allowed)
            assert set(found[eid][len(allowed) :]) == {-1}
    for view, loader in (
        (graph.slice_time(5, 20), {"epoch": 3, "shuffle": True}),
        (graph, {"rank": 1, "world_size": 3}),
        (graph.where("eid % 7 = 0"), {"history": graph}),
    ):
        assert negatives(view, count, 33, loader, **options).items() <= found.items()


def test_draws_are_even_and_follow_the_seed_and_the_epoch():
    graph = graph_of(EDGES)
    first = negatives(graph, replace=False, seed=1)
    assert all(len(set(row)) == 6 for row in first.values())
    counts = np.bincount(np.ravel(list(first.values())))
    assert len(counts) == 25 and (np.abs(counts - 36) < 24).all()
    assert first != negatives(graph, replace=False, seed=1, loader={"epoch": 1})
    share = negatives(graph, replace=False, seed=1, loader={"rank": 1, "world_size": 2})
    assert share.items() < first.items()
    assert negatives(graph, fixed=True, seed=1) != negatives(graph, fixed=True, seed=2)


@pytest.mark.parametrize("pool", [{"low": 0, "high": 40}, {"node_type": 0}, {"same_type": True}])
def test_a_node_exists_from_its_first_edge_or_event(pool):
    graph = graph_of(EDGES, events=[(30, 20)], node_type=torch.zeros(31, dtype=torch.int32))
    for eid, row in negatives(graph, 30, existing=True, replace=False, **pool).items():
        now = EDGES[eid][2]
        existing = {end for *ends, time in EDGES if time <= now for end in ends}
        assert set(row) - {-1} == existing | ({30} if now >= 20 else set())


def test_a_history_adds_only_destinations_of_the_scored_relation(tmp_path):
    kinds = ["buys", "buys", "follows", "buys"]
    table = {"src": [0, 1, 0, 0], "dst": [10, 11, 1, 12], "time": [0, 1, 2, 3], "kind": kinds}
    graph = convert(ag.Edges(table, type="kind"), tmp_path, ids="keep", binary=False).graph()
    last, loader = graph.where("time = 3"), {"history": graph}
    assert set(*negatives(last, 50, loader=loader).values()) == {10, 11, 12}
    assert set(*negatives(last, 50, loader=loader, exclude="history").values()) == {11}

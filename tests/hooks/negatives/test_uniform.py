from collections import Counter

import pytest
import torch

from arrowgraph import DGraph
from arrowgraph.data import DGDataLoader, TemporalSplit
from arrowgraph.hooks import (
    NegativeEdgeSamplerHook,
    RandomNegativeEdgeSamplerHook,
    RecencyNeighborHook,
)
from tests.hooks.small_graphs import batches, data_of, graph_of, joined, pairs, random_edges


def assert_uniform(drawn, expected):
    counts = Counter(drawn)
    assert set(counts) == set(expected)
    mean = len(drawn) / len(counts)
    assert all(abs(count - mean) < 4.5 * mean**0.5 for count in counts.values()), counts


def test_draws_are_uniform_below_high():
    dg = graph_of(random_edges(0, count=3000))
    passed = batches(dg, RandomNegativeEdgeSamplerHook(low=3, high=10, seed=0), size=7)
    assert_uniform(joined(passed, "neg"), range(3, 10))
    assert passed[0].neg.dtype == torch.int32 and passed[0].neg_time.dtype == torch.int64
    assert joined(passed, "neg_time") == dg.edge_time.tolist()
    passed[0].neg_time += 1
    assert not torch.equal(passed[0].neg_time, passed[0].edge_time)


def test_without_bounds_it_draws_real_destinations_known_by_the_end_of_the_view():
    edges = [(0, [5, 5, 5, 70][time % 4] if time < 800 else 900, time) for time in range(1200)]
    train, val, _ = (DGraph(part) for part in data_of(edges).split(TemporalSplit(800, 1100)))
    hook = NegativeEdgeSamplerHook(seed=0)
    assert_uniform(joined(batches(train, hook, size=50), "neg"), [5, 70])
    assert_uniform(joined(batches(val, hook, size=50), "neg"), [5, 70, 900])
    assert set(joined(batches(val.where("dst > 5"), hook, size=50), "neg")) == {70, 900}


def test_ids_beyond_32_bits():
    big = 2**40
    assert joined(batches(graph_of([(0, big, 1)]), NegativeEdgeSamplerHook()), "neg") == [big]
    hook = NegativeEdgeSamplerHook(big, big + 1)
    assert joined(batches(graph_of([(0, 1, 1)]), hook), "neg") == [big]


def test_draws_follow_the_seed_and_the_epoch():
    dg = graph_of(random_edges(0))

    def loader(seed):
        torch.manual_seed(seed)
        return DGDataLoader(dg, 10, hooks=[NegativeEdgeSamplerHook(0, 1000)])

    one, same, other = loader(1), loader(1), loader(2)
    first_epoch = list(one)
    assert len({tuple(batch.neg.tolist()) for batch in first_epoch}) == len(first_epoch)
    assert joined(first_epoch, "neg") == joined(same, "neg") != joined(other, "neg")
    assert joined(one, "neg") != joined(first_epoch, "neg")
    one.set_epoch(0)
    assert joined(one, "neg") == joined(first_epoch, "neg")


def test_several_negatives_lie_side_by_side():
    hook = NegativeEdgeSamplerHook(0, 2, num_negatives=3, exclude="positive", id="a")
    [batch] = batches(graph_of([(0, 1, 4), (1, 0, 5)]), hook, size=2)
    assert batch.neg_a.tolist() == [0, 0, 0, 1, 1, 1]
    assert batch.neg_time_a.tolist() == [4, 4, 4, 5, 5, 5]


def test_n2_the_positive_can_be_excluded():
    dg = graph_of([(0, 1 + time % 2, time) for time in range(200)])
    passed = batches(dg, NegativeEdgeSamplerHook(1, 3, exclude="positive"), size=50)
    assert joined(passed, "neg") == (3 - dg.edge_dst).tolist()


def test_n3_a_ratio_gives_as_many_times_as_negatives():
    dg = graph_of([(0, 1, time) for time in range(4)])
    hooks = NegativeEdgeSamplerHook(0, 2, neg_ratio=0.5), RecencyNeighborHook(num_nbrs=[1])
    [batch] = batches(dg, *hooks, size=4)
    assert (len(batch.neg), batch.neg_time.tolist(), len(batch.seed_nids[0])) == (2, [0, 1], 10)


@pytest.mark.parametrize("exclude", ["batch", "history", "graph"])
@pytest.mark.parametrize("seed", range(3))
def test_exclusion_leaves_exactly_the_other_nodes(exclude, seed):
    edges = random_edges(seed, count=60, nodes=5)
    hook = NegativeEdgeSamplerHook(0, 5, num_negatives=100, exclude=exclude, seed=seed)
    view = graph_of(edges).slice_events(20, 60)
    for start, batch in zip(range(20, 60, 8), batches(view, hook, size=8), strict=True):
        scope = {"batch": edges[start : start + 8], "history": edges[: start + 8], "graph": edges}
        for src, drawn in pairs(batch.edge_src, batch.neg.view(-1, 100)):
            allowed = set(range(5)) - {dst for source, dst, _ in scope[exclude] if source == src}
            assert set(drawn) == (allowed or {-1})


def test_the_last_free_nodes_of_a_hub_are_found():
    dg = graph_of([(0, dst, dst) for dst in range(500) if dst not in (77, 300)])
    hook = NegativeEdgeSamplerHook(0, 500, exclude="graph", seed=0)
    assert_uniform(joined(batches(dg, hook, size=100), "neg"), [77, 300])


def test_node_types():
    types = torch.tensor([0, 0, 0, 1, 1, 1, 2, 2, 2])
    dg = graph_of(random_edges(0, count=600), node_type=types)
    of_one = batches(dg, NegativeEdgeSamplerHook(node_type=1, seed=0), size=50)
    assert_uniform(joined(of_one, "neg"), [3, 4, 5])
    hook = NegativeEdgeSamplerHook(same_type=True, exclude="positive", seed=0)
    drawn = pairs(dg.edge_dst, torch.tensor(joined(batches(dg, hook, size=50), "neg")))
    assert_uniform(
        drawn, [(a, b) for a in range(9) for b in range(9) if a // 3 == b // 3 and a != b]
    )


@pytest.mark.parametrize("options", [{}, {"exclude": "graph"}, {"same_type": True}])
def test_a_window_without_edges_gets_no_negatives(options):
    dg = graph_of([(0, 1, 1), (0, 2, 3)], node_type=torch.tensor([0, 1, 1]))
    passed = batches(dg, NegativeEdgeSamplerHook(**options), unit="s", on_empty=None)
    assert [(len(batch.neg), len(batch.neg_time)) for batch in passed] == [(1, 1), (0, 0), (1, 1)]


def test_it_works_outside_a_loader():
    dg = graph_of([(0, 4, 1), (1, 4, 2)])
    assert NegativeEdgeSamplerHook()(dg, dg.materialize()).neg.tolist() == [4, 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"low": 3, "high": 3}, "low is 3 and high is 3"),
        ({"low": -1, "high": 3}, "low is -1"),
        ({"low": 3}, "needs a high"),
        ({"neg_ratio": 0}, "neg_ratio"),
        ({"neg_ratio": 2}, "use num_negatives"),
        ({"num_negatives": 0}, "at least 1"),
        ({"exclude": "all"}, "'positive', 'batch', 'history', 'graph'"),
        ({"high": 3, "node_type": 0}, "at most one"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        NegativeEdgeSamplerHook(**options)

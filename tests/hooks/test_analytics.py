import pytest
import torch

from arrowgraph.hooks import BatchAnalyticsHook, NodeAnalyticsHook
from tests.hooks.small_graphs import batches, graph_of


def test_batch_counts():
    edges = [(0, 1, 1), (0, 1, 1), (0, 1, 2), (2, 2, 2)]
    dg = graph_of(edges, events=[(5, 3), (5, 3), (0, 1)], labels=[(4, 9)])
    [batch] = batches(dg, hook := BatchAnalyticsHook(), size=8)
    assert {name: getattr(batch, name) for name in hook.produces} == {
        "num_edge_events": 4,
        "num_node_events": 3,
        "num_unique_timestamps": 3,
        "num_unique_nodes": 4,
        "avg_degree": 8 / 3,
        "num_repeated_edge_events": 1,
        "num_repeated_node_events": 1,
    }


def test_m8_unix_times_stay_distinct():
    dg = graph_of([(0, 1, 1_700_000_000 + step) for step in range(10)])
    [batch] = batches(dg, BatchAnalyticsHook(), NodeAnalyticsHook([0], 2), size=10)
    assert (batch.num_unique_timestamps, batch.num_repeated_edge_events) == (10, 0)
    assert batch.node_stats[0]["appearances"] == 10


def test_node_statistics_run_until_a_reset():
    dg = graph_of([(0, 1, 1), (0, 3, 2), (0, 1, 5), (2, 0, 7)])
    hook = NodeAnalyticsHook(torch.tensor([4, 0, 3]), num_nodes=5)
    last = batches(dg, hook, size=2)[-1]
    names = "degree", "new_neighbors", "appearances", "activity", "lifetime", "time_since_last_seen"
    assert last.node_stats == {
        0: dict(zip(names, (2, 1, 4, 1.0, 5, 0), strict=True)),
        3: dict(zip(names, (0, 0, 1, 0.25, 0, 5), strict=True)),
    }
    assert last.edge_stats == {"new_edge_count": 1, "edge_novelty": 0.5, "edge_density": 2 / 6}
    assert batches(dg, hook, size=2)[-1].edge_stats["new_edge_count"] == 0
    hook.reset_state()
    assert batches(dg, hook, size=2)[-1].node_stats == last.node_stats


@pytest.mark.parametrize(("nodes", "new"), [([0, 1], 1), ([0], 1), ([1], 0), ([0, 0], 1)])
def test_m9_the_tracked_node_is_the_new_one(nodes, new):
    dg = graph_of([(2, 3, 9)], events=[(node, time) for time in (1, 2) for node in nodes])
    first, second, _ = batches(dg, NodeAnalyticsHook([0], 4), size=len(nodes))
    assert first.node_macro_stats == {"new_node_count": new, "node_novelty": new / len(nodes)}
    assert second.node_macro_stats["new_node_count"] == 0


def test_an_empty_window_counts_nothing():
    hooks = BatchAnalyticsHook(id="a"), NodeAnalyticsHook([0], 2, id="a")
    empty = batches(graph_of([(0, 1, 1), (0, 1, 3)]), *hooks, unit="s", on_empty=None)[1]
    assert {getattr(empty, name) for name in hooks[0].produces} == {0}
    assert set(empty.edge_stats_a.values()) == {0} and empty.node_stats_a[0]["degree"] == 0


@pytest.mark.parametrize(("tracked", "num_nodes"), [([0], 0), ([3], 3), ([-1], 3)])
def test_bad_arguments(tracked, num_nodes):
    with pytest.raises(ValueError, match="num_nodes must be positive|is not in 0..2"):
        NodeAnalyticsHook(tracked, num_nodes)

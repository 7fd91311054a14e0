import numpy as np
import pytest
import torch

from arrowgraph.hooks import EdgeEventsSeenNodesTrackHook
from tests.hooks.small_graphs import batches, graph_of, joined, random_edges


@pytest.mark.parametrize("seed", range(3))
def test_a_node_is_seen_once_it_has_had_an_edge_even_before_the_view(seed):
    edges = [*random_edges(seed, count=40, nodes=50), (49, 49, 60)]
    labels = np.random.default_rng(seed).integers(0, 50, (80, 2)).tolist()
    view = graph_of(edges, labels=labels).slice_time(10, 60)
    passed = batches(view, EdgeEventsSeenNodesTrackHook(50), size=5, unit="s", on_empty=None)
    for end, batch in zip(range(15, 61, 5), passed, strict=True):
        seen = {node for *ends, time in edges if time < end for node in ends}
        labelled = [] if batch.node_y_nids is None else batch.node_y_nids.tolist()
        positions = [place for place, node in enumerate(labelled) if node in seen]
        assert batch.batch_nodes_mask.tolist() == positions
        assert batch.seen_nodes.tolist() == [labelled[place] for place in positions]
        assert (batch.seen_nodes.dtype, batch.batch_nodes_mask.dtype) == (torch.int32, torch.int64)


@pytest.mark.parametrize(("size", "seen"), [(2, [0]), (1, [])])
def test_m10_a_later_edge_counts_only_within_the_labels_batch_as_documented(size, seen):
    dg = graph_of([(0, 1, 5)], labels=[(0, 1)])
    assert joined(batches(dg, EdgeEventsSeenNodesTrackHook(2), size=size), "seen_nodes") == seen


@pytest.mark.parametrize("workers", [0, 1])
def test_a_separately_built_graph_counts_until_a_reset(workers):
    hook = EdgeEventsSeenNodesTrackHook()
    later = graph_of([(2, 3, 5)], labels=[(0, 6), (1, 6), (3, 6)])
    batches(graph_of([(0, 2, 1)]), hook, num_workers=workers)
    assert joined(batches(later, hook, num_workers=workers), "seen_nodes") == [0, 3]
    hook.reset_state()
    assert joined(batches(later, hook, num_workers=workers), "seen_nodes") == [3]


def test_a_negative_count_is_refused():
    with pytest.raises(ValueError, match="num_nodes"):
        EdgeEventsSeenNodesTrackHook(-1)

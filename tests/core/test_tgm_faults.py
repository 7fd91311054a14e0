"""Inputs on which TGM is wrong, with the right answers."""

import pytest
import torch

import arrowgraph as ag
from arrowgraph.data import DGData, DGDataLoader, TemporalSplit
from arrowgraph.data.split import TGBSplit
from arrowgraph.hooks import NeighborSamplerHook, RecencyNeighborHook
from tests.core.plain import data_of, graph_of, last_batch

SOURCES = ["edge_src"], ["edge_time"]
LABELS = ["node_y_nids"], ["node_y_time"]

pytestmark = pytest.mark.filterwarnings("ignore:batch.node_y_nids is None")


def recency(num_nbrs, seeds=SOURCES):
    return RecencyNeighborHook(5000, num_nbrs, *seeds)


def uniform(num_nbrs, seeds=SOURCES):
    return NeighborSamplerHook(num_nbrs, *seeds)


def last_row(graph, hook, hop=0, **options):
    return last_batch(graph, hook, **options).nbr_nids[hop][-1].tolist()


def chain(times):
    return [(0, place + 1, time) for place, time in enumerate(times)]


def times_of(loader):
    return [batch.edge_time.tolist() for batch in loader]


def test_s1_a_later_hop_is_before_its_own_seed():
    assert last_row(graph_of([(0, 1, 1), (1, 2, 5), (0, 3, 9)]), uniform([1, 2]), 1) == [-1, -1]


def test_s2_uniform_honours_a_seeds_time():
    graph = graph_of(chain([5, 9])).slice_events(1)
    batch = graph.materialize()
    batch.mine, batch.when = torch.tensor([0, 0]), torch.tensor([2, 6])
    assert uniform([1], (["mine"], ["when"]))(graph, batch).nbr_nids[0].tolist() == [[-1], [1]]


def test_s3_the_test_part_sees_history():
    test = data_of(chain([1, 5, 9])).split(TemporalSplit(5, 9))[2]
    assert last_row(ag.DGraph(test), uniform([2])) == [1, 2]


def test_s4_node_events_do_not_shift_features():
    x = torch.tensor([[10.0], [20.0], [30.0]])
    graph = graph_of([(0, 1, 2), (2, 3, 3), (0, 4, 4)], [(0, 1)], edge_x=x)
    batch = last_batch(graph, uniform([1]), 3)
    assert (batch.nbr_nids[0].item(), batch.nbr_edge_x[0].item()) == (1, 10)


@pytest.mark.parametrize("hook", [uniform, recency])
def test_s5_s9_labels_are_seeds_in_a_batch_without_edges(hook):
    assert last_row(graph_of(chain([1, 2]), labels=[(0, 5)]), hook([2], LABELS)) == [1, 2]


def test_s6_the_second_hop_is_not_evicted():
    graph = graph_of([(1, 2, 1), (0, 1, 2), (1, 3, 3), (0, 4, 4)])
    assert last_row(graph, recency([1, 1]), 1) == [2]


def test_s7_an_edge_of_the_same_time_evicts_nothing():
    assert last_row(graph_of(chain([1, 5, 5])), recency([1])) == [1]


def test_s8_large_ids_and_times():
    graph = graph_of([(0, 1, 10), (4096, 2, 20), (0, 3, 2**20 - 1), (0, 4, 2**20)])
    assert last_row(graph, recency([2]), batch_size=3) == [1, 3]


def test_s10_an_earlier_graph_never_shows_the_future():
    hook = recency([3])
    last_batch(graph_of([(0, 1, 9)]), hook)
    batch = last_batch(graph_of([(0, 2, 1), (0, 3, 2)]), hook)
    assert batch.nbr_edge_time[0].tolist() == [[0, 0, 1]]


@pytest.mark.parametrize("batch_size", [1, 2])
def test_s11_ties_follow_event_order(batch_size):
    graph = graph_of([(1, 0, 5), (0, 2, 5), (0, 3, 9)])
    assert last_row(graph, recency([1]), batch_size=batch_size) == [2]


def test_s12_workers_see_all_history():
    assert last_row(graph_of(chain(range(5))), recency([4]), num_workers=2) == [1, 2, 3, 4]


def test_s13_empty_windows_without_features():
    graph = graph_of(chain([1, 3]), edge_x=None)
    assert times_of(DGDataLoader(graph, 1, "s", hooks=[recency([1])])) == [[1], [3]]
    assert times_of(DGDataLoader(graph, 1, "s", None, hooks=[recency([1])])) == [[1], [], [3]]


def test_s14_torchs_seed_decides_the_sample():
    def sample(seed):
        torch.manual_seed(seed)
        return last_row(graph_of(chain(range(50))), uniform([5]))

    assert sample(0) == sample(0) != sample(1)


def test_d1_ties_keep_input_order():
    data = data_of([*((0, i, 1) for i in range(16)), (0, 999, 0)], [(0, 1)])
    for each in (data, data.split(TemporalSplit(5, 5))[0], data.discretize("m")):
        assert each.edge_index[:, 1].tolist() == [999, *range(16)]


def test_d2_types_are_sorted_with_their_edges():
    data = data_of([(0, 1, 2), (2, 3, 1)], edge_type=torch.tensor([7, 8]))
    assert data.edge_type.tolist() == ag.DGraph(data).edge_type.tolist() == [8, 7]


def test_d3_buckets_do_not_collide():
    data = data_of([(0, 65535, 0), (0, 65535, 3932160)])
    assert data.discretize("m").time.tolist() == [0, 65536]


def test_d4_buckets_are_exact():
    assert data_of(chain([2591999, 2592000])).discretize("M").time.tolist() == [0, 1]


def test_d5_unix_milliseconds():
    assert graph_of(chain([1_700_000_000_000]), unit="ms").end_time == 1_700_000_000_000


@pytest.mark.parametrize("node", [-1, -2, -(2**32) - 1])
def test_d6_negative_ids_are_refused(node):
    with pytest.raises(ag.InvalidNodeIDError):
        data_of([(0, node, 1)])


def test_d7_a_ratio_split_keeps_an_empty_part():
    with pytest.warns(UserWarning, match="val part without edges"):
        parts = data_of(chain([0, 1, 2, 3, 100])).split()
    assert [len(part.time) for part in parts] == [4, 0, 1]
    assert list(DGDataLoader(ag.DGraph(parts[1]), 2, "s")) == []


def test_d8_the_boundary_is_exact():
    times = [0, 699999990, 700000010, 700000020, 700000021, 1000000029]
    assert data_of(chain(times)).split()[1].time.tolist() == [700000021]


def test_d9_labels_are_checked_against_the_whole_graph():
    data = data_of([(0, 1, 1), (0, 5, 8), (0, 5, 9)], labels=[(5, 2)])
    train = data.split(TemporalSplit(5, 9))[0]
    for each in (train, train.discretize("m")):
        assert ag.DGraph(each).node_y_nids.tolist() == [5]


def test_d10_a_tgb_split_cuts_node_events_and_reports_lost_labels():
    data = data_of(chain([0, 10, 20, 30, 40, 50]), [(0, 45)], [(0, 10), (0, 15), (0, 19), (0, 50)])
    with pytest.warns(UserWarning, match="3 node labels lie in no part"):
        parts = data.split(TGBSplit({"train": (0, 10), "val": (20, 30), "test": (40, 50)}))
    assert [ag.DGraph(part).node_x_time.tolist() for part in parts] == [[], [], [45]]
    assert [ag.DGraph(part).node_y_time.tolist() for part in parts] == [[], [19], []]


def test_d11_node_events_without_features_are_delivered():
    _, batch = DGDataLoader(graph_of(chain([1]), [(1, 2)], node_x=None))
    assert (batch.node_x_nids.tolist(), batch.node_x_time.tolist(), batch.node_x) == (
        [1],
        [2],
        None,
    )


def test_d12_wide_labels_at_unix_times():
    time = 1_700_000_000
    graph = graph_of([(0, 5_000_000, time)], labels=[(0, time)], node_y=torch.ones(1, 1100))
    assert graph.materialize().node_y.shape == (1, 1100)
    with pytest.raises(ag.UsageError, match="materialize"):
        _ = graph.node_y


def test_l1_slices_lose_no_events():
    graph = graph_of(chain(range(6)))
    assert times_of(DGDataLoader(graph.slice_time(3, 6), 2)) == [[3, 4], [5]]
    assert times_of(DGDataLoader(graph.slice_events(2, 6), 2)) == [[2, 3], [4, 5]]


@pytest.mark.parametrize("unit", ["r", "s"])
@pytest.mark.parametrize("events", [4, 5])
def test_l2_only_a_partial_batch_is_dropped(unit, events):
    loader = DGDataLoader(graph_of(chain(range(events))), 2, unit, drop_last=True)
    assert times_of(loader) == [[0, 1], [2, 3]]


def test_l3_l4_empty_slices():
    graph = graph_of(chain(range(6)))
    assert graph.slice_events(0, 0).num_events == 0
    assert graph.slice_time(4, 6).slice_time(0, 2).num_events == 0


def test_l5_windows_are_whole_ticks():
    with pytest.raises(ag.InvalidDiscretizationError, match="whole number"):
        DGDataLoader(graph_of(chain([0]), unit=ag.TimeDeltaDG("s", 2)), 3, "s")
    assert (
        DGDataLoader(graph_of(chain([0]), unit=ag.TimeDeltaDG("s", 3)), 49, "m")._batch_size == 980
    )


def test_l6_a_batch_takes_no_query_and_no_array_the_size_of_the_graph(monkeypatch):
    import tracemalloc

    count = 200_000
    edges = torch.randint(1000, (count, 2), generator=torch.Generator().manual_seed(0))
    graph = ag.DGraph(DGData.from_raw(torch.arange(count), edges, time_delta="s"))
    batches = iter(DGDataLoader(graph.slice_events(count // 2), 20, "s", hooks=[recency([5, 2])]))
    next(batches)
    monkeypatch.setattr(graph._engine.store, "cursor", None)
    tracemalloc.start()
    try:
        assert next(batches).nbr_nids[0].min() >= 0
        assert tracemalloc.get_traced_memory()[1] < count // 4
    finally:
        tracemalloc.stop()

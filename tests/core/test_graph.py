import pickle
from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pytest
import torch

import arrowgraph as ag
from arrowgraph.data import DGDataLoader, EventRatioSplit, TemporalRatioSplit, TemporalSplit
from arrowgraph.hooks import RecencyNeighborHook, StatelessHook
from tests.core import plain
from tests.core.plain import graph_of

DAY = 86_400


def chain(times):
    return [(0, place + 1, time) for place, time in enumerate(times)]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    table = pa.table(
        {
            "src": [0, 0, 1, 0],
            "dst": [1, 2, 2, 3],
            "time": [0, DAY, 2 * DAY, 3 * DAY],
            "rating": [5, -1, None, 2**40 + 1],
            "price": [1.5, None, 3.5, 4.5],
            "it's": ["a", "b", "a", None],
            "note": ["w", "x", "y", "z"],
        }
    )
    folder = tmp_path_factory.mktemp("graph") / "it's"
    options = {"features": ["rating", "price"], "categorical": ["it's"], "time_unit": "s"}
    return ag.convert(table, folder, progress=False, **options)


def test_a_source_without_types_gives_none_as_data_in_memory_does(dataset):
    for graph in (dataset.graph(), graph_of(chain([1, 2]))):
        assert graph.edge_type is graph.node_type is graph.materialize().edge_type is None
    assert dataset.graph().node_ids("node").tolist() == [0, 1, 2, 3]


def test_positions_are_absolute_and_start_anew_in_a_split():
    graph = graph_of(chain(range(10)))
    assert graph.slice_events(2, 6).slice_events(0, 3).edge_time.tolist() == [2]
    assert graph.where("dst % 2 = 0").slice_events(2, 6).edge_time.tolist() == [3, 5]
    val = graph.where("dst <> 6").split(TemporalSplit(4, 8))[1]
    assert val.slice_events(1, 3).edge_time.tolist() == [6]
    assert (val.start_time, val.end_time) == (4, 7)


def test_bounds_and_empty_views():
    graph = graph_of(chain([3, 5]), [(7, 4)], [(1, 9)], edge_type=torch.tensor([0, 0]).short())
    assert (graph.start_time, graph.end_time, graph.num_nodes, len(graph)) == (3, 9, 8, 4)
    assert graph.edge_type.dtype == torch.int16
    window = graph.slice_time(0, 100).slice_time(4, 5)
    assert (window.start_time, window.end_time, window.edge_x, window.edge_type) == (
        4,
        4,
        None,
        None,
    )
    assert window.node_x.shape == (5, 8, 1) and window.node_y is None
    assert graph.node_y.coalesce().indices().tolist() == [[9], [1]]
    empty = graph.slice_events(1, 1)
    assert (empty.start_time, empty.num_nodes, len(empty), empty.edge_x_dim) == (None, 0, 0, 1)
    assert graph.slice_time(-(2**70), 2**70).num_events == 4
    for bad in (lambda: graph.slice_time(2, 1), lambda: graph.slice_events(2, 1)):
        with pytest.raises(ValueError, match="must not be greater"):
            bad()


def test_a_view_on_another_device():
    graph = graph_of(chain([1, 2]), static_node_x=torch.ones(3, 2)).to("meta")
    tensors = graph.edge_x, graph.static_node_x, graph.neighbors([0]).nbr_nids[0]
    assert all(each.is_meta for each in (*tensors, next(iter(DGDataLoader(graph))).edge_src))
    assert graph.to("cpu").edge_time.tolist() == [1, 2]


def test_times_as_dates(dataset):
    graph = dataset.graph()
    assert graph.slice_time("1970-01-02", datetime(1970, 1, 4, tzinfo=UTC)).eid.tolist() == [1, 2]
    parts = graph.split(TemporalSplit("1970-01-03", date(1970, 1, 4)))
    assert [part.num_events for part in parts] == [2, 1, 1]
    for times in (
        "1970-01-02T12:00",
        [date(1970, 1, 3)],
        np.array(["1970-01-03"], "datetime64[ns]"),
    ):
        assert graph.neighbors([0], times, 3).nbr_nids[0].tolist() == [[-1, 1, 2]]


def test_neighbors_end_with_the_view_and_start_before_it(dataset):
    view = dataset.graph().slice_events(1, 2)
    for times in (None, 10**9):
        assert view.neighbors(torch.tensor([0]), times, [3]).nbr_nids[0].tolist() == [[-1, 1, 2]]
    with pytest.raises(ag.ArgumentError, match="2 ids"):
        view.neighbors([0, 1], [1, 2, 3])
    with pytest.raises(TypeError, match="must be integers"):
        view.neighbors([0.5])


def test_predicates_combine_and_filter_history(dataset):
    graph = dataset.graph().where("rating > 0 OR \"it's\" = 'a' -- a comment")
    assert graph.eid.tolist() == [0, 2, 3]
    assert graph.where("src IN (SELECT id FROM nodes WHERE id = 0)").eid.tolist() == [0, 3]
    batch = plain.last_batch(graph, RecencyNeighborHook(num_nbrs=[2]), batch_unit="D")
    assert batch.nbr_nids[0][0].tolist() == [-1, 1]
    assert list(DGDataLoader(graph.where("false"), hooks=[RecencyNeighborHook(num_nbrs=[2])])) == []


@pytest.mark.parametrize(
    "predicate", ["ratings > 0", "true) OR (true", "true; DROP VIEW edges", "note > 1"]
)
def test_a_bad_predicate_is_refused_at_once(dataset, predicate):
    with pytest.raises(ag.QueryError):
        dataset.graph().where(predicate)


@pytest.mark.parametrize("engine", ["index", "sql"])
def test_choosing_columns(dataset, engine):
    class NeedsPrice(StatelessHook):
        requires = {"price"}

        def __call__(self, dg, batch):
            return batch

    graph = dataset.graph(label="rating", columns=["price", "it's"], engine=engine)
    hooks = [NeedsPrice(), RecencyNeighborHook(num_nbrs=[1], include_batch=True)]
    [batch] = DGDataLoader(graph, 4, hooks=hooks)
    assert batch.edge_y.tolist() == [5, -1, -1, 2**40 + 1]
    assert batch.edge_x.tolist() == [[1.5], [0], [3.5], [4.5]]
    assert batch.nbr_edge_x[0][1].tolist() == [[1.5]]
    assert batch.price.isnan().tolist() == [False, True, False, False]
    assert getattr(batch, "it's").tolist() == [0, 1, 0, -1]
    assert dataset.graph(["price", "it's"], engine=engine).edge_x[2].tolist() == [3.5, 0]
    assert dataset.graph([], ["price", "rating"], engine=engine).materialize().edge_x is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"features": ["rating"], "label": "rating"}, "both the label and a feature"),
        ({"features": ["ratings"]}, "no column 'ratings'"),
        ({"columns": ["note"]}, "cannot go into a tensor"),
        ({"engine": "duckdb"}, "'index' or 'sql'"),
    ],
)
def test_bad_columns(dataset, arguments, message):
    with pytest.raises(ag.ArgumentError, match=message):
        dataset.graph(**arguments)


def test_views_pickle_without_their_index(dataset):
    for graph in (dataset.graph().where("dst > 1"), graph_of(chain(range(5))).slice_time(2)):
        expected = plain.plain([graph.materialize(), graph.neighbors([0])])
        copy = pickle.loads(pickle.dumps(graph))
        assert plain.plain([copy.materialize(), copy.neighbors([0])]) == expected


@pytest.mark.parametrize("seed", range(8))
def test_the_event_split_is_the_quantile_rule(seed):
    times = np.random.default_rng(seed).integers(0, 60, 41 + 7 * seed)
    val_time, test_time = np.quantile(times, [0.7, 0.85])
    masks = times <= val_time, (times > val_time) & (times <= test_time), times > test_time
    parts = graph_of(chain(times.tolist())).split(EventRatioSplit())
    assert [part.edge_time.tolist() for part in parts] == [sorted(times[mask]) for mask in masks]


@pytest.mark.parametrize("strategy", [TemporalRatioSplit, EventRatioSplit])
@pytest.mark.parametrize(
    "ratios", [(0.55, 0.45, 0), (0.55, 0, 0.45), (0, 0.55, 0.45), (0, 0, 1), (1, 0, 0)]
)
def test_a_zero_ratio_drops_a_part_and_no_event(strategy, ratios):
    parts = graph_of(chain(range(11)), labels=[(0, -1), (0, 11)]).split(strategy(*ratios))
    assert len(parts) == np.count_nonzero(ratios)
    assert sum(part.num_events for part in parts) == 13


def test_bad_splits():
    for bad in (
        lambda: TemporalSplit(5, 4),
        lambda: EventRatioSplit(0.5, 0.1, 0.1),
        lambda: TemporalRatioSplit(1.5, -0.5, 0),
    ):
        with pytest.raises(ValueError, match="must not be"):
            bad()
    with pytest.raises(TypeError, match="takes a strategy"):
        graph_of(chain([1])).split(0.7)

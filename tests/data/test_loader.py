"""Windows against brute force, and who owns a batch's memory."""

import gc
import itertools
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import arrowgraph as ag
from arrowgraph.data import DGDataLoader
from arrowgraph.hooks import HookManager, RecencyNeighborHook, StatelessHook
from tests.core import plain
from tests.core.plain import graph_of

TIMES = st.integers(-10, 40)
BOUNDS = st.tuples(TIMES, TIMES).map(sorted)


def events_of(batch):
    """`(time, kind, input place)` of each event, which `data_of` keeps as its feature."""
    kinds = [(batch.edge_time, batch.edge_x)]
    kinds += [(batch.node_x_time, batch.node_x), (batch.node_y_time, batch.node_y)]
    return sorted(
        (time, kind, int(place))
        for kind, (times, places) in enumerate(kinds)
        if places is not None
        for time, (place,) in zip(times.tolist(), places.tolist(), strict=True)
    )


@settings(max_examples=120)
@given(
    st.tuples(st.lists(TIMES, min_size=1, max_size=25), *[st.lists(TIMES, max_size=6)] * 2),
    st.none() | BOUNDS,
    st.none() | BOUNDS,
    st.booleans(),
    st.sampled_from("rs"),
    st.integers(1, 12),
    st.none() | st.integers(1, 12),
)
def test_windows_equal_brute_force(times, by_time, by_position, filtered, unit, size, stride):
    edges, *others = times
    graph = graph_of(
        [(at, 0, t) for at, t in enumerate(edges)], *([(0, t) for t in each] for each in others)
    )
    events = sorted((t, kind, at) for kind, each in enumerate(times) for at, t in enumerate(each))
    if filtered:
        graph = graph.where("src % 3 > 0")
    if by_position:
        graph = graph.slice_events(*by_position)
        events = events[max(by_position[0], 0) : max(by_position[1], 0)]
    events = [event for event in events if not filtered or event[1] or event[2] % 3]
    start, end = (events[0][0], events[-1][0] + 1) if events else (0, 0)
    if by_time:
        graph, (start, end) = graph.slice_time(*by_time), by_time
        events = [event for event in events if start <= event[0] < end]
    if unit == "r":
        start, end = 0, len(events)
    expected = []
    for low in range(start, end, stride or size):
        inside = [event for event in events if low <= event[0] < low + size]
        expected.append(events[low : low + size] if unit == "r" else inside)
        if low + size >= end:
            break

    assert events_of(graph.materialize()) == events
    assert len(graph) == len({event[0] for event in events})
    loader = DGDataLoader(graph, size, unit, None, stride=stride)
    assert [events_of(batch) for batch in loader] == expected
    assert len(loader) == len(expected)
    delivered = [events_of(batch) for batch in DGDataLoader(graph, size, unit, stride=stride)]
    assert delivered == [window for window in expected if window]
    if stride is None:
        assert list(itertools.chain(*delivered)) == events


class Spans(StatelessHook):
    def __call__(self, dg, batch):
        batch.span = dg.start_time, dg.end_time
        assert torch.equal(dg.edge_time, batch.edge_time)
        return batch


PERIODS = {
    "D": lambda moment: moment.date(),
    "W": lambda moment: moment.isocalendar()[:2],
    "M": lambda moment: (moment.year, moment.month),
    "Y": lambda moment: moment.year,
    "h": lambda moment: (moment.date(), moment.hour, moment.fold),
}


@pytest.mark.parametrize("unit", PERIODS)
@pytest.mark.parametrize(
    ("zone", "tick", "year"),
    [
        ("America/New_York", "s", 2023),
        ("Asia/Kolkata", "ns", 1969),
        ("America/Sao_Paulo", "ms", 2017),
    ],
)
def test_calendar_windows_are_the_zones_own(unit, zone, tick, year):
    first, scale = (
        int(datetime(year, 9, 20, tzinfo=UTC).timestamp()),
        int(ag.TimeDeltaDG("s").convert(tick)),
    )
    seconds = sorted((first + 1800 * np.random.default_rng(0).integers(0, 9000, 400)).tolist())
    graph = graph_of([(0, 1, each * scale) for each in seconds], unit=tick)

    def period(ticks):
        return PERIODS[unit](datetime.fromtimestamp(ticks // scale, ZoneInfo(zone)))

    batches = list(DGDataLoader(graph, 1, unit, align="calendar", time_zone=zone, hooks=[Spans()]))
    expected = [list(group) for _, group in itertools.groupby(graph.edge_time.tolist(), period)]
    assert [batch.edge_time.tolist() for batch in batches] == expected
    for batch in batches[1:-1]:
        start, end = batch.span
        assert period(start - 1) != period(start) == period(int(batch.edge_time[0]))
        assert period(start) == period(end) != period(end + 1)


def test_calendar_windows_of_several_months_overlap():
    days = [
        (datetime(2024, month, 15) - datetime(1970, 1, 1)) // timedelta(1) for month in (1, 2, 3, 7)
    ]
    graph = graph_of([(place, 0, day) for place, day in enumerate(days)], unit="D")
    loader = DGDataLoader(graph, 3, "M", None, align="calendar", stride=1)
    assert [batch.edge_src.tolist() for batch in loader] == [[0, 1, 2], [1, 2], [2], [], [3]]


def test_a_sparse_timeline_costs_nothing():
    loader = DGDataLoader(
        graph_of([(0, 1, -(10**17)), (0, 2, 10**17)], unit="ns"), 1, "ns", shuffle=True
    )
    assert len(loader) == 2 * 10**17 + 1
    assert sorted(batch.edge_dst.item() for batch in loader) == [1, 2]


def test_a_window_longer_than_64_bits():
    [batch] = DGDataLoader(graph_of([(0, 1, 0), (0, 2, 10**18)], unit="ns"), 1000, "Y")
    assert len(batch.edge_src) == 2


def test_an_empty_window_can_raise():
    batches = iter(DGDataLoader(graph_of([(0, 1, 0), (0, 2, 5)]), 2, "s", on_empty="raise"))
    next(batches)
    with pytest.raises(ag.EmptyBatchError, match="from 2 to 3"):
        next(batches)


def test_shuffling_reorders_the_same_batches():
    graph = graph_of([(at % 3, at % 5, at) for at in range(60)])
    hooks = [RecencyNeighborHook(num_nbrs=[2])]
    ordered = plain.plain(list(DGDataLoader(graph, 4, hooks=hooks)))
    loader = DGDataLoader(graph, 4, hooks=hooks, shuffle=True, seed=1)
    first, second = plain.plain(list(loader)), plain.plain(list(loader))
    assert ordered != first != second
    assert sorted(first, key=lambda batch: batch["eid"]) == ordered
    assert plain.plain(list(DGDataLoader(graph, 4, hooks=hooks, shuffle=True, seed=1))) == first


def test_it_is_a_torch_loader_that_follows_the_active_key():
    graph, manager = graph_of([(0, 1, 0), (0, 2, 5)]), HookManager(["train"])
    manager.register("train", Spans())
    loader = DGDataLoader(graph, 1, hook_manager=manager, pin_memory=True)
    assert isinstance(loader, torch.utils.data.DataLoader) and loader.dgraph is graph
    batches = iter(loader)
    assert not hasattr(next(batches), "span")
    with manager.activate("train"):
        assert next(batches).span == (5, 5)


@pytest.mark.parametrize(
    ("unit", "arguments", "error", "message"),
    [
        ("s", {"batch_size": 0}, ValueError, "batch_size must be a positive int"),
        ("s", {"stride": -1}, ValueError, "stride must be a positive int"),
        ("s", {"batch_unit": "days"}, ValueError, "Unknown time unit"),
        ("s", {"on_empty": "ignore"}, ValueError, "on_empty"),
        ("s", {"align": "calendar"}, ValueError, "needs a batch_unit of time"),
        ("s", {"batch_unit": "D", "align": "month"}, ValueError, "align must be"),
        ("s", {"batch_unit": "D", "time_zone": "UTC"}, ValueError, "only applies"),
        ("s", {"batch_unit": "D", "align": "calendar", "time_zone": "Mars"}, ValueError, "Mars"),
        ("s", {"hooks": [], "hook_manager": HookManager(["a"])}, ValueError, "not both"),
        ("s", {"hooks": RecencyNeighborHook(num_nbrs=[1])}, TypeError, "must be a list"),
        ("s", {"sampler": [0]}, TypeError, "no option 'sampler'"),
        ("r", {"batch_unit": "s"}, ag.EventOrderedConversionError, "only give an order"),
        ("h", {"batch_unit": "s"}, ag.InvalidDiscretizationError, "whole number"),
        ("Y", {"batch_unit": "Y", "align": "calendar"}, ag.InvalidDiscretizationError, "calendar"),
    ],
)
def test_bad_arguments(unit, arguments, error, message):
    with pytest.raises(error, match=message):
        DGDataLoader(graph_of([(0, 1, 0)], unit=unit), **arguments)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return plain.write(tmp_path_factory.mktemp("loader") / "graph", plain.random_edges(0))


def mapped_place(address):
    """The file that is mapped at an address, and the offset in it."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, _, offset, *_, name = line.split()
        start, stop = (int(each, 16) for each in span.split("-"))
        if start <= address < stop:
            return name, int(offset, 16) + address - start


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_batches_share_memory_with_the_arrow_buffers(dataset):
    graph = dataset.graph()
    batch = list(DGDataLoader(graph, 40))[2]
    for name in ("edge_src", "edge_dst", "edge_time", "edge_x", "edge_type", "eid"):
        [stored] = graph._engine._timelines["edges"][graph._fields.events[name]].arrays
        buffer = pa.array(stored.values.reshape(-1)).buffers()[1]
        place = mapped_place(getattr(batch, name).data_ptr())
        assert place == mapped_place(buffer.address + 80 * stored.row_bytes)
        assert Path(place[0]).is_relative_to(dataset.path / ".index")


class Vandal(StatelessHook):
    """Notes the batch as it came, then overwrites every tensor in reach."""

    requires = {"nbr_nids"}

    def __call__(self, dg, batch):
        found = plain.plain(batch)
        for value in (*vars(batch).values(), dg.edge_x, dg.edge_src, dg.materialize().edge_time):
            for tensor in value if isinstance(value, list) else [value]:
                if isinstance(tensor, torch.Tensor):
                    tensor.fill_(-5)
        batch.found = found
        return batch


@pytest.mark.parametrize("options", [{}, {"stride": 15}, {"shuffle": True, "seed": 0}])
@pytest.mark.parametrize("engine", ["index", "sql"])
def test_writing_in_place_harms_nothing(dataset, engine, options):
    graph = dataset.graph(engine=engine).slice_events(0, 130)
    recent = RecencyNeighborHook(num_nbrs=[3])
    expected = plain.plain(list(DGDataLoader(graph, 40, hooks=[recent], **options)))
    files = {path: path.read_bytes() for path in dataset.path.rglob("*") if path.is_file()}
    loader = DGDataLoader(graph, 40, hooks=[recent, Vandal()], **options)
    for _ in range(2):
        loader.set_epoch(0)
        assert [batch.found for batch in loader] == expected
    assert all(path.read_bytes() == content for path, content in files.items())


def test_held_batches_stay_valid_while_buffers_are_reused(dataset, monkeypatch):
    monkeypatch.setattr("arrowgraph.index.arrays.CHUNK_BYTES", 1000)
    loader = DGDataLoader(dataset.graph(), 20, hooks=[RecencyNeighborHook(num_nbrs=[200])])
    addresses, held = set(), []
    for batch in loader:
        addresses.add(batch.nbr_edge_x[0].data_ptr())
    assert len(addresses) <= 3
    for batch in loader:
        tensors = batch.nbr_edge_x[0][3:, -2:], batch.edge_x[1:]
        held.append((tensors, [tensor.clone() for tensor in tensors]))
    del loader, batch, tensors
    gc.collect()
    assert all(plain.plain(tensors) == plain.plain(copies) for tensors, copies in held)

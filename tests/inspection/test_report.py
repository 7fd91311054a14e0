import os
import shutil
import sys
from collections import Counter

import numpy as np
import pytest
import torch

import arrowgraph as ag
from arrowgraph.data import DGData
from arrowgraph.data.split import EventRatioSplit, TemporalRatioSplit, TemporalSplit, TGBSplit
from arrowgraph.exceptions import (
    ArgumentError,
    DestinationError,
    MissingDependencyError,
    UnknownKeyError,
)
from arrowgraph.inspection.queries import connected
from arrowgraph.inspection.report import facts as measuring
from arrowgraph.inspection.report import write_report
from arrowgraph.inspection.report.facts import measure
from arrowgraph.inspection.report.findings import find
from arrowgraph.storage.snapshot import Snapshot
from tests.inspection.graphs import (
    NASTY,
    START,
    convert,
    convert_in_parts,
    in_event_order,
    random_rows,
    shop,
)
from tests.support import missing, peer, shared

BROWSER_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


def facts_of(ds, ratios=None):
    snapshot = Snapshot.open(ds.path)
    with connected(snapshot) as connection:
        return measure(connection, snapshot, ratios)


def warnings_of(ds):
    return [finding.headline for finding in find(facts_of(ds)) if finding.advice]


def report(ds, path, **options):
    return write_report(Snapshot.open(ds.path), path, **options)


def pair(row):
    return row["src"], row["dst"]


@pytest.mark.parametrize("times", [(START, START + 12), (-5000, 5000), (-(2**62) - 5, 2**62 + 5)])
def test_the_counts_equal_brute_force(tmp_path, monkeypatch, times):
    monkeypatch.setattr(measuring, "_SLICE_EDGES", 25)
    source = random_rows(times[0], edges=150, nodes=40, times=times)
    ds = convert_in_parts(source + source[:7], tmp_path)
    rows, facts = in_event_order(source + source[:7]), facts_of(ds)
    buckets = facts.timeline.buckets
    firsts = {pair(row): row for row in reversed(rows)}

    def by_bucket(chosen):
        counts = Counter((row["time"] - buckets.origin) // buckets.width for row in chosen)
        assert set(counts) <= set(range(buckets.count))
        return [counts[number] for number in range(buckets.count)]

    assert facts.timeline.edges == by_bucket(rows)
    assert facts.pairs.new == by_bucket(firsts.values())
    assert facts.pairs.count == len(firsts)
    assert facts.pairs.self_loops == sum(row["src"] == row["dst"] for row in rows)
    assert facts.duplicates == len(rows) - len({(pair(r), r["type"], r["time"]) for r in rows}) >= 7
    assert facts.nodes.out_degrees == Counter(Counter(row["src"] for row in rows).values())
    assert facts.nodes.in_degrees == Counter(Counter(row["dst"] for row in rows).values())
    for number, split in enumerate(facts.splits):
        train = [pair(row) for row in rows if row["time"] < split.train_end]
        test = [pair(row) for row in rows if row["time"] >= split.test_start]
        assert (split.train_edges, split.test_edges) == (len(train), len(test))
        assert split.val_edges == len(rows) - len(train) - len(test)
        assert facts.pairs.unseen_test_edges[number] == sum(each not in train for each in test)
        tested, trained = (set().union(*part) for part in (test, train))
        assert facts.nodes.test_nodes[number] == len(tested)
        assert facts.nodes.unseen_test_nodes[number] == len(tested - trained)
    near = facts.neighborhood
    counts = Counter(map(pair, rows))
    assert near.links
    for (src, dst), edges in near.links.items():
        assert counts[near.keys[src], near.keys[dst]] == edges


@pytest.mark.parametrize("ratios", [(0.7, 0.15, 0.15), (0.5, 0.3, 0.2)])
@pytest.mark.parametrize("seed", range(3))
def test_the_splits_are_those_that_training_gets(tmp_path, seed, ratios):
    ds = convert(random_rows(seed, edges=101 + seed, times=(5, 5 + 30 * 10**seed)), tmp_path)
    strategies = (TemporalRatioSplit(*ratios), EventRatioSplit(*ratios))
    for split, strategy in zip(facts_of(ds, ratios).splits, strategies, strict=True):
        sizes = [part.num_edge_events for part in ds.graph().split(strategy)]
        assert [split.train_edges, split.val_edges, split.test_edges] == sizes


@pytest.mark.parametrize(
    "strategy",
    [
        TemporalSplit(12, 31),
        EventRatioSplit(0.5, 0.1, 0.4),
        TGBSplit({"train": (0, 9), "val": (10, 19), "test": (20, 99)}),
    ],
)
def test_a_saved_split_comes_first(tmp_path, strategy):
    data = DGData.from_raw(torch.arange(40), torch.ones((40, 2), dtype=torch.int32))
    data._split_strategy = strategy
    data.save(tmp_path)
    first = facts_of(ag.open(tmp_path)).splits[0]
    sizes = [part.num_edge_events for part in ag.open(tmp_path).graph().split()]
    assert [first.train_edges, first.val_edges, first.test_edges] == sizes != [28, 6, 6]


def test_the_span_of_a_split_takes_in_late_node_events(tmp_path):
    edges = ag.Edges({"src": range(40), "dst": range(40), "time": range(40)})
    events = ag.Nodes({"id": [0], "time": [49], "x": [1.0]}, key="id", time="time", features="x")
    ds = convert([edges, events], tmp_path)
    first = facts_of(ds).splits[0]
    assert [first.train_edges, first.val_edges, first.test_edges] == [35, 5, 0]
    with pytest.warns(UserWarning, match="test part without edges"):
        assert [part.num_edge_events for part in ds.graph(engine="sql").split()] == [35, 5, 0]


def test_feature_statistics_equal_numpys(tmp_path):
    vectors = np.random.default_rng(0).normal(5, 2, (50, 3))
    vectors[:, 1] = 7
    vectors[3, 0] = np.nan
    scores = [None, float("inf"), 1e300, *vectors[3:, 2]]
    table = {"src": range(50), "dst": range(50), "vector": [*vectors.tolist()[:-1], None]}
    table |= {"score": scores, "note": ["a", "b"] * 25}
    ds = convert(table, tmp_path, features=["vector", "score"])
    vector, score, note = sorted(facts_of(ds).columns, key=lambda column: column.name, reverse=True)
    for column, values in ((vector, vectors[:-1]), (score, vectors[3:, 2])):
        expected = [
            statistic(values) for statistic in (np.nanmin, np.nanmax, np.nanmean, np.nanstd)
        ]
        assert [column.least, column.most, column.mean, column.deviation] == pytest.approx(expected)
    assert (vector.missing, vector.not_finite, vector.dimensions, vector.flat_dimensions) == (
        1,
        1,
        3,
        1,
    )
    assert (score.missing, score.not_finite, score.constant) == (1, 2, False)
    assert (note.role, note.distinct) == ("other", 2)


def test_a_feature_is_missing_only_in_the_types_that_have_it(tmp_path):
    columns = facts_of(shop(tmp_path)).columns
    found = {column.name: (column.role, column.rows, column.missing) for column in columns}
    assert found == {
        "stars": ("feature", 4, 0),
        "age": ("feature", 3, 1),
        "vector": ("feature", 3, 0),
        "plan": ("label", 3, 0),
    }


def clean_table():
    """Ten nodes in a ring; a third of the test edges join a new pair, and no node is new."""
    src = [number % 10 for number in range(200)]
    steps = [2 if number >= 170 and number % 3 == 0 else 1 for number in range(200)]
    dst = [(start + step) % 10 for start, step in zip(src, steps, strict=True)]
    return {"src": src, "dst": dst, "time": list(range(200)), "x": [float(n) for n in range(200)]}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"src": {1: 0}, "dst": {1: 1}, "time": {1: 0}}, ["1 duplicate edge (0.5%)"]),
        ({"dst": {5: 5, 6: 6}}, ["2 self-loops (1.0%)"]),
        ({"x": {0: None}}, ["Missing values in 1 feature: edges.x (0.5%)"]),
        ({"x": {0: float("nan")}}, ["NaN, infinite or null numbers in edges.x (1 value)"]),
        ({"x": dict.fromkeys(range(200), 1.0)}, ["Constant features or labels: edges.x"]),
        ({"time": {137: 139, 138: 139}}, []),
        (
            {"time": {138: 139, 140: 139}},
            ["A split boundary at 0.7 of the edges falls inside a run of 3 equal times"],
        ),
        ({"dst": {198: 10, 199: 11}}, ["16.7% of test nodes never seen in training"]),
        (
            {"dst": {n: (n + 3) % 10 for n in range(170, 200)}},
            ["100% of test edges never seen in training"],
        ),
        (
            {"dst": {n: (n + 1) % 10 for n in range(170, 200)}},
            ["0% of test edges never seen in training"],
        ),
    ],
)
def test_each_flaw_gets_its_own_warning(tmp_path, changes, expected):
    table = clean_table()
    for column, cells in changes.items():
        for row, value in cells.items():
            table[column][row] = value
    ds = convert(table, tmp_path, features=["x"])
    findings = [finding for finding in find(facts_of(ds)) if finding.advice]
    assert [finding.headline for finding in findings] == expected
    assert all(ds.sql(finding.sql).fetchall() for finding in findings if finding.sql)


def test_real_messages(tmp_path):
    source = shared("data/temporal/CollegeMsg.txt")
    ds = convert(source, tmp_path, names=["src", "dst", "time"], time_unit="s")
    assert "37 duplicate edges (0.1%)" in warnings_of(ds)


@pytest.mark.parametrize(
    ("table", "unit"),
    [
        ({"src": [0, 1], "dst": [1, 2]}, None),
        ({"src": [0], "dst": [0], "time": [5]}, "s"),
        ({"src": [0, 1], "dst": [1, 2], "time": [-(2**62), 2**63 - 2]}, "s"),
        ({"src": [0, 1], "dst": [1, 2], "time": [START * 10**9, START * 10**9 + 90]}, "ns"),
        ({"src": [0, 1], "dst": [1, 2], "time": [-30, 2000]}, "Y"),
        ({"src": [7], "dst": [-1], "type": [0], "weight": [1.0]}, None),
    ],
)
def test_odd_graphs_get_a_page(tmp_path, table, unit):
    ds = convert(table, tmp_path / "graph", time_unit=unit)
    report(ds, tmp_path / "page.html")
    charts = 0 if not ds.num_edges else 4 if "time" in table else 2
    assert (tmp_path / "page.html").read_text().count("<svg") == charts


def test_it_replaces_only_a_report(tmp_path):
    ds = convert({"src": [0], "dst": [1]}, tmp_path / "graph")
    page = tmp_path / "page.html"
    page.write_text("mine")
    with pytest.raises(DestinationError):
        report(ds, page)
    assert page.read_text() == "mine"
    report(ds, page, overwrite=True)
    report(ds, page, node=1)
    assert "Neighbourhood of 1" in page.read_text()


def test_refusals_leave_nothing(tmp_path, monkeypatch):
    ds = convert({"src": [0], "dst": [1]}, tmp_path / "graph")
    for key in (5, "five"):
        with pytest.raises(UnknownKeyError, match=str(key)):
            report(ds, tmp_path / "page.html", node=key)
    with pytest.raises(ArgumentError, match="add up to 1"):
        report(ds, tmp_path / "page.html", split=(0.7, 0.2, 0.2))
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(MissingDependencyError, match="pip install matplotlib"):
        report(ds, tmp_path / "page.html")
    assert os.listdir(tmp_path) == ["graph"]


def test_in_a_browser_the_page_is_whole_offline_and_shows_text_as_text(tmp_path):
    browser_path = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser_path is None:
        missing("chromium is not installed")
    image = "<img src=x onerror=alert(1)>"
    table = {"src": ["</svg><b>$x$", "東京"], "dst": ["東京", image], "time": [0, 86_400]}
    table |= {"type": [NASTY, image], image: [1.0, 1.0]}
    ds = convert(table, tmp_path / "<i>graph", time_unit="s", features=[image])
    report(ds, tmp_path / "page.html", node="東京")
    assert "http:" not in (tmp_path / "page.html").read_text()
    with peer("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=browser_path, args=BROWSER_FLAGS)
        page, events = browser.new_page(), []
        for event in ("request", "console", "pageerror", "dialog"):
            page.on(event, lambda happened: events.append(getattr(happened, "url", happened)))
        page.goto((tmp_path / "page.html").as_uri())
        assert page.locator("h1").inner_text() == "<i>graph"
        assert page.locator("script, img, i").count() == 0
        assert {NASTY, image, f"edges.{image}"} <= set(page.locator("td").all_inner_texts())
        assert {"</svg><b>$x$", "東京"} <= set(page.locator("svg text").all_text_contents())
        for width in (1200, 380):
            page.set_viewport_size({"width": width, "height": 800})
            boxes = [chart.bounding_box() for chart in page.locator("svg").all()]
            assert [box["width"] > 250 and box["height"] > 100 for box in boxes] == [True] * 5
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert events == [(tmp_path / "page.html").as_uri()]

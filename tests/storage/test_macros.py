import json
from collections import Counter
from datetime import UTC, datetime, timedelta

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from tests.inspection.graphs import (
    NASTY,
    START,
    convert,
    convert_in_parts,
    in_event_order,
    random_rows,
    shop,
)

SHAPES = {
    "text keys": {"keys": "text", "removals": True},
    "kept ids": {"keys": "kept", "times": (-20, 20)},
    "sparse keys, static": {"keys": "sparse", "times": None, "edges": 20},
}
OPTIONS = [("both", None), ("out", "pays"), ("in", None), ("both", "calls")]


@pytest.fixture(scope="module", params=SHAPES)
def graph(request, tmp_path_factory):
    rows = random_rows(request.param, **{"edges": 40, **SHAPES[request.param]})
    rows = [{**row, "weight": number / 4} for number, row in enumerate(rows)]
    return convert_in_parts(rows, tmp_path_factory.mktemp("graph")), in_event_order(rows)


def some_keys(rows):
    loops = [row["src"] for row in rows if row["src"] == row["dst"]]
    return {rows[0]["src"], rows[-1]["dst"], *loops[:1]}


def met(rows, key, direction, type):
    """(neighbour, row) for each of the node's edges. A self-loop counts at both ends."""
    sides = {"out": [("src", "dst")], "in": [("dst", "src")]}
    sides["both"] = sides["out"] + sides["in"]
    return [
        (row[far], row)
        for row in rows
        for near, far in sides[direction]
        if row[near] == key and type in (None, row["type"])
    ]


def still_there(row, time):
    return row.get("removed_at") is None or row["removed_at"] > time


def test_degrees(graph):
    ds, rows = graph
    out, into = Counter(row["src"] for row in rows), Counter(row["dst"] for row in rows)
    found = ds.sql("SELECT key, out_degree, in_degree, degree FROM degrees").fetchall()
    assert sorted(found) == sorted((k, out[k], into[k], out[k] + into[k]) for k in out | into)


@pytest.mark.parametrize(("direction", "type"), OPTIONS)
def test_neighbors(graph, direction, type):
    ds, rows = graph
    for key in some_keys(rows):
        times = {}
        for neighbor, row in met(rows, key, direction, type):
            times.setdefault(neighbor, {})[row["eid"]] = row.get("time")
        expected = {
            (n, len(own), own[next(iter(own))], [*own.values()][-1]) for n, own in times.items()
        }
        query = (
            "SELECT key, edges, first_time, last_time FROM neighbors(?, direction := ?, type := ?)"
        )
        found = ds.sql(query, [key, direction, type]).fetchall()
        assert len(found) == len(expected)
        assert set(found) == expected


@pytest.mark.parametrize(("direction", "type"), OPTIONS)
def test_recent_neighbors(graph, direction, type):
    ds, rows = graph
    for key in some_keys(rows):
        before = met(rows, key, "both", None)[-1][1].get("time")
        seen = [
            (neighbor, row["eid"], row["type"])
            for neighbor, row in met(rows, key, direction, type)
            if before is None or (row["time"] < before and still_there(row, before))
        ]
        query = (
            "SELECT key, eid, edge_type FROM recent_neighbors(?, ?, 3, direction := ?, type := ?)"
        )
        assert ds.sql(query, [key, before, direction, type]).fetchall() == seen[::-1][:3]


@pytest.mark.parametrize(("direction", "type"), OPTIONS)
def test_k_hop(graph, direction, type):
    ds, rows = graph
    for hops, key in zip((3, 0, 50), some_keys(rows), strict=False):
        distances = {key: 0}
        for hop in range(1, hops + 1):
            for node in list(distances):
                for neighbor, _ in met(rows, node, direction, type):
                    distances.setdefault(neighbor, hop)
        query = "SELECT key, hop FROM k_hop(?, ?, direction := ?, type := ?)"
        found = ds.sql(query, [key, hops, direction, type]).fetchall()
        assert sorted(found) == sorted(distances.items())


@pytest.mark.parametrize("type", [None, "pays"])
def test_snapshot(graph, type):
    ds, rows = graph
    for t in (
        rows[0].get("time", 0) - 1,
        *(row.get("removed_at") or row.get("time", 0) for row in rows[::8]),
    ):
        alive = [row for row in rows if row.get("time", t) <= t and still_there(row, t)]
        found = ds.sql("SELECT eid FROM snapshot(?, type := ?) ORDER BY time, eid", [t, type])
        assert found.fetchall() == [(row["eid"],) for row in alive if type in (None, row["type"])]
    assert ds.sql("FROM snapshot(0)").columns == ds.sql("FROM edges").columns


@pytest.mark.parametrize(("width", "type"), [(1, None), (7, "calls")])
def test_activity(graph, width, type):
    ds, rows = graph
    if "time" not in rows[0]:
        with pytest.raises(duckdb.Error, match="static"):
            ds.sql("FROM activity(5)").fetchall()
        return
    buckets = {}
    for row in rows:
        if type in (None, row["type"]):
            buckets.setdefault(row["time"] // width * width, []).append(row)
    assert ds.sql("FROM activity(?, type := ?)", [width, type]).fetchall() == [
        (start, len(own), sum(row["weight"] for row in own)) for start, own in buckets.items()
    ]


def test_recent_neighbors_is_what_training_sees(tmp_path):
    ds = convert(random_rows(5, keys="kept", removals=True), tmp_path)
    for node in range(4):
        sampled = ds.graph().neighbors(torch.tensor([node]), torch.tensor([START + 25]), [5])
        found = ds.sql("SELECT id FROM recent_neighbors(?, ?, 5)", [node, START + 25]).fetchall()
        assert [n for n in sampled.nbr_nids[0][0].tolist() if n >= 0] == [n for (n,) in found[::-1]]


def test_arguments_may_be_the_callers_columns_of_any_name(tmp_path):
    ds = convert(random_rows(1), tmp_path)
    callers = f"(VALUES ('n1', {START + 9}, 2), ('n2', {START + 30}, 1)) caller(key, time, id)"
    for call in (
        "neighbors({key})",
        "recent_neighbors({key}, {time}, {id})",
        "k_hop({key}, {id})",
        "snapshot({time})",
        "activity({id})",
    ):
        names = {name: name for name in ("key", "time", "id")}
        query = f"SELECT caller.key, count(*) FROM {callers}, {call.format(**names)} GROUP BY 1"
        alone = [
            (key, len(ds.sql("FROM " + call.format(key=repr(key), time=time, id=id)).fetchall()))
            for key, time, id in ds.sql(f"FROM {callers}").fetchall()
        ]
        assert sorted(ds.sql(query).fetchall()) == alone


def test_columns_and_keys_may_have_any_name(tmp_path):
    names = [
        "node",
        "k",
        "t",
        "before",
        "hops",
        "width",
        "direction",
        "node_type",
        "stored",
        "e",
        NASTY,
    ]
    table = {
        "src": [NASTY],
        "dst": ["b"],
        "time": [1],
        "type": [NASTY],
        **{name: [7] for name in names},
    }
    ds = convert(
        table, tmp_path / NASTY.replace("/", ""), src="src", dst="dst", time="time", type="type"
    )
    assert ds.sql("SELECT k, t, direction FROM snapshot(5, type := ?)", [NASTY]).fetchall() == [
        (7, 7, 7)
    ]
    assert ds.sql("SELECT key FROM recent_neighbors(?, 5, 1)", [NASTY]).fetchall() == [("b",)]
    assert ds.sql("SELECT key FROM k_hop('b', 1) WHERE hop = 1").fetchall() == [(NASTY,)]
    assert ds.sql("SELECT edges FROM activity(2)").fetchall() == [(1,)]


def test_each_node_type_has_its_own_keys(tmp_path):
    ds = shop(tmp_path)

    def around(arguments):
        return sorted(ds.sql(f"SELECT type_name, key FROM neighbors({arguments})").fetchall())

    assert (
        around("1, node_type := 'item'")
        == around("1, type := 'item'")
        == [("user", 1), ("user", 2)]
    )
    assert around("1, node_type := 'user', type := 'follows'") == [("user", 2), ("user", 3)]
    assert around("3") == [("item", 2), ("user", 1)]
    assert around("9") == around("404") == []
    assert ds.sql("SELECT degree FROM degrees WHERE key = 9").fetchall() == [(0,)]
    with pytest.raises(duckdb.Error, match="node_type.*the key 1"):
        around("1")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("neighbors('n1', direction := 'up')", "'out', 'in' or 'both', not up"),
        ("neighbors('n1', type := 'pay')", "edge types .*pays.*not pay"),
        ("neighbors('n1', type := 'node')", "edge types"),
        ("k_hop('n1', 1, node_type := 'user')", "node types"),
        ("k_hop('n1', -1)", "hops must be a whole number"),
        ("recent_neighbors('n1', 1700000000, 1.5)", "k must be a whole number"),
        ("snapshot(1700000000, type := 2)", "edge types"),
        ("snapshot('2020-01-01')", "only give an order"),
        ("activity('1 day')", "only give an order"),
        ("activity(0)", "width must be a whole number from 1"),
    ],
)
def test_bad_arguments_are_refused(tmp_path, call, message):
    ds = convert(random_rows(1), tmp_path)
    with pytest.raises(duckdb.Error, match=message):
        ds.sql(f"FROM {call}").fetchall()


@pytest.mark.parametrize(
    ("moment", "at_or_before", "before"),
    [
        ("'1970-01-01 00:00:10'", 10, 9),
        ("'1970-01-01T02:00:10+02:00'", 10, 9),
        ("'1970-01-01T00:00:10Z'", 10, 9),
        ("TIMESTAMPTZ '1970-01-01 00:00:10+00'", 10, 9),
        ("TIMESTAMP '1970-01-01 00:00:10.5'", 10, 10),
        ("'1970-01-01 00:00:10.000000001'", 10, 10),
        ("'1969-12-31 23:59:56.5'", -4, -4),
        ("DATE '1970-01-01'", 0, -1),
        ("'9999-01-01'", 19, 19),
        ("10.5", 10, 10),
        ("-3.5::DOUBLE", -4, -4),
        ("(SELECT max(time) FROM edges)", 19, 18),
    ],
)
def test_a_time_may_be_any_moment_in_any_session_zone(tmp_path, moment, at_or_before, before):
    ds = convert(
        {"src": [0] * 40, "dst": [1] * 40, "time": range(-20, 20)}, tmp_path, time_unit="s"
    )
    connection = ds.attach(duckdb.connect())
    connection.execute("SET TimeZone = 'Asia/Tokyo'")
    assert connection.sql(f"SELECT max(time) FROM snapshot({moment})").fetchall() == [
        (at_or_before,)
    ]
    assert connection.sql(f"SELECT time FROM recent_neighbors(0, {moment}, 1)").fetchall() == [
        (before,)
    ]


@pytest.mark.parametrize(("unit", "a_second"), [("s", 1), ("ns", 10**9)])
def test_activity_in_calendar_intervals(tmp_path, unit, a_second):
    def ticks(*date):
        return int(datetime(*date, tzinfo=UTC).timestamp()) * a_second

    times = [-1, ticks(2020, 2, 1) - 1, ticks(2020, 2, 1), ticks(2020, 2, 29)]
    ds = convert({"src": [0] * 4, "dst": [1] * 4, "time": times}, tmp_path, time_unit=unit)
    months = [((1969, 12, 1), 1), ((2020, 1, 1), 1), ((2020, 2, 1), 2)]
    for width in ("'1 month'", "INTERVAL 1 MONTH"):
        found = ds.sql(f"SELECT time, timestamp, edges FROM activity({width})").fetchall()
        assert found == [(ticks(*date), datetime(*date), edges) for date, edges in months]
    by_ticks = ds.sql(f"FROM activity({86_400 * a_second})").fetchall()
    assert by_ticks == ds.sql("FROM activity(?)", [timedelta(days=1)]).fetchall()
    with pytest.raises(duckdb.Error, match="positive interval"):
        ds.sql("FROM activity('5')").fetchall()


def test_filters_see_nan(tmp_path):
    ds = convert({"src": [0, 0], "dst": [1, 1], "x": [1.0, float("nan")]}, tmp_path)
    assert ds.sql("SELECT eid FROM edges WHERE isnan(x)").fetchall() == [(1,)]


def test_times_beyond_any_timestamp_still_work(tmp_path):
    ds = convert({"src": [0, 0], "dst": [1, 1], "time": [5, 2**62]}, tmp_path, time_unit="s")
    found = ds.sql("SELECT time, timestamp FROM edges").fetchall()
    assert found == [(5, datetime(1970, 1, 1, 0, 0, 5)), (2**62, None)]


@pytest.fixture(scope="module")
def three_commits(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("long"), 300_000
    for part in range(3):
        counter = np.arange(part * rows, (part + 1) * rows)
        table = {"src": counter % 50, "dst": counter % 47, "time": START + counter}
        ds = convert(table, folder, time_unit="s", mode="append")
    return ds


def edge_row_groups_read(ds, query):
    def scans(node):
        if "edges" in node.get("extra_info", {}).get("Filename(s)", ""):
            yield node["row_groups_scanned"]
        for child in node.get("children", node.get("operator", ())):
            yield from scans(child)

    ((_, plan),) = ds.sql(f"EXPLAIN (ANALYZE, FORMAT json) {query}").fetchall()
    return max(scans(json.loads(plan)))


@pytest.mark.parametrize(
    "rows",
    [
        f"edges WHERE time BETWEEN {START + 400_100} AND {START + 400_200}",
        "edges WHERE timestamp >= '2020-09-18 05:00' AND timestamp < '2020-09-18 06:00'",
        f"snapshot({START + 1000})",
        "snapshot('2020-09-14')",
        "recent_neighbors(3, '2020-09-14', 5)",
    ],
)
def test_a_time_filter_reads_one_row_group_of_one_file(three_commits, rows):
    stored = sum(
        pq.read_metadata(file).num_row_groups for file in three_commits.path.glob("edges/*")
    )
    assert edge_row_groups_read(three_commits, "SELECT sum(src) FROM edges") == stored >= 9
    assert three_commits.sql(f"SELECT count(*) FROM {rows}").fetchall()[0][0] > 0
    assert edge_row_groups_read(three_commits, f"SELECT sum(eid % 7) FROM {rows}") == 1

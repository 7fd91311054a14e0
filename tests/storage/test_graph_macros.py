"""The macros that walk the graph, against NetworkX and brute force."""

import random

import duckdb
import pytest
from click.testing import CliRunner

import arrowgraph as ag
from arrowgraph.cli import main
from tests.inspection.graphs import NASTY, convert, convert_in_parts, random_rows, shop
from tests.support import peer

SHAPES = {
    "text keys": {"keys": "text", "times": (-10, 10), "removals": True},
    "static": {"keys": "sparse", "times": None},
}
TYPES = ["calls", "pays", NASTY]
FILTERS = [(None, None), (["pays", NASTY], None), (None, 2), ("calls", 5), ([], None)]


@pytest.fixture(scope="module", params=SHAPES)
def graph(request, tmp_path_factory):
    rng = random.Random(request.param)
    rows = random_rows(request.param, edges=90, nodes=45, **SHAPES[request.param])
    rows = [row | {"type": rng.choice(TYPES), "weight": float(rng.randrange(4))} for row in rows]
    return convert_in_parts(rows, tmp_path_factory.mktemp("graph")), rows


def seen(rows, types, before):
    def is_there(row):
        removed = row.get("removed_at")
        return row["time"] < before and (removed is None or removed > before)

    types = TYPES if types is None else [types] if isinstance(types, str) else types
    chosen = [row for row in rows if row["type"] in types]
    return chosen if before is None or "time" not in rows[0] else list(filter(is_there, chosen))


def steps(rows, direction):
    forward = [(row["src"], row["dst"], row) for row in rows]
    backward = [(dst, src, row) for src, dst, row in forward]
    return {"out": forward, "in": backward, "both": forward + backward}[direction]


def as_networkx(rows, direction="out"):
    graph = peer("networkx").MultiDiGraph()
    graph.add_weighted_edges_from((a, b, row["weight"]) for a, b, row in steps(rows, direction))
    return graph


def arrivals(rows, node, start, end, direction):
    """Follows every path whose times rise."""
    found, paths = {node: start}, [(node, None)]
    for at, since in paths:
        for near, far, row in steps(rows, direction):
            time = row.get("time")
            if time is not None and not (start <= time < end and (since is None or since < time)):
                continue
            if near == at and (step := (far, since if time is None else time)) not in paths:
                paths.append(step)
                arrival = start if step[1] is None else step[1]
                found[far] = min(found.get(far, arrival), arrival)
    return found


def test_k_hop_and_reach(graph):
    ds, rows = graph
    for (types, before), direction in zip(
        FILTERS, ["both", "out", "both", "in", "out"], strict=True
    ):
        left = seen(rows, types, before)
        plain = as_networkx(left, direction)
        node = max(plain, key=plain.out_degree, default=rows[0]["src"])
        plain.add_node(node)
        options, given = "type := ?, before := ?, direction := ?", [types, before, direction]
        found = ds.sql(f"SELECT key, hop FROM k_hop(?, 3, {options})", [node, *given]).fetchall()
        assert dict(found) == peer("networkx").single_source_shortest_path_length(plain, node, 3)
        query = f"SELECT key, arrival FROM reach(?, -8, 8, {options})"
        found, expected = (
            ds.sql(query, [node, *given]).fetchall(),
            arrivals(left, node, -8, 8, direction),
        )
        assert sorted(found) == sorted(
            (k, t if "time" in rows[0] else None) for k, t in expected.items()
        )


def test_a_bound_beyond_all_times_is_none(graph):
    ds, rows = graph
    query = "SELECT key FROM reach($node, $start, $end, before := $end) ORDER BY key"
    found = [
        ds.sql(query, {"node": rows[0]["src"], "start": -far, "end": far}).fetchall()
        for far in (1000, float("inf"), 1e30, 2**64)
    ]
    assert all(each == found[0] for each in found)


def test_components(graph):
    ds, rows = graph
    for types, before in FILTERS:
        query = """
            SELECT list(key), component = min(id) AND min(size) = count(*)
            FROM components(type := ?, before := ?) GROUP BY component"""
        found = ds.sql(query, [types, before]).fetchall()
        plain = peer("networkx").weakly_connected_components(as_networkx(seen(rows, types, before)))
        assert sorted(sorted(keys) for keys, _ in found) == sorted(map(sorted, plain))
        assert all(is_named_and_counted for _, is_named_and_counted in found)


def test_pagerank(graph):
    ds, rows = graph
    options = [("out", 0.85, False), ("both", 0.5, True), ("in", 0.9, True), ("out", 0, False)]
    for (types, before), (direction, damping, weighted) in zip(FILTERS, options, strict=False):
        query = """SELECT key, rank
            FROM pagerank(type := ?, before := ?, direction := ?, damping := ?, weighted := ?)"""
        found = ds.sql(query, [types, before, direction, damping, weighted]).fetchall()
        plain = as_networkx(seen(rows, types, before), direction)
        exact = {"weight": "weight" if weighted else None, "tol": 1e-12, "max_iter": 999}
        assert dict(found) == pytest.approx(
            peer("networkx").pagerank(plain, damping, **exact), abs=1e-7
        )
    assert ds.sql("FROM pagerank(type := [])").fetchall() == []


def test_a_long_chain_is_one_component(tmp_path):
    ids = random.Random(0).sample(range(20_000), 20_000)
    for order in (ids, sorted(ids)):
        ds = convert({"src": order[1:], "dst": order[:-1]}, tmp_path, mode="overwrite")
        assert ds.sql("SELECT DISTINCT component, size FROM components()").fetchall() == [
            (0, 20_000)
        ]


def test_an_earlier_arrival_by_a_longer_path_goes_on(tmp_path):
    edges = {"src": [*"aabcdd"], "dst": [*"cbcdef"], "time": [9, 1, 2, 3, 3, 4]}
    ds = convert(edges, tmp_path, time_unit="s")
    query = "SELECT key, arrival FROM reach('a', {}, {})"
    assert ds.sql(query.format("NULL", "NULL")).fetchall() == [
        *[("a", None), ("b", 1), ("c", 2), ("d", 3), ("f", 4)]
    ]
    assert ds.sql(query.format(1, "'1970-01-01 00:00:03'")).fetchall() == [
        ("a", 1),
        ("b", 1),
        ("c", 2),
    ]
    assert ds.sql("FROM reach('nobody', 0, 9)").fetchall() == []


def test_nodes_without_edges_count_unless_edges_are_chosen(tmp_path):
    ds = shop(tmp_path)
    assert ds.sql("SELECT size FROM components() WHERE key = 9").fetchall() == [(1,)]
    assert len(ds.sql("FROM components(before := 2)").fetchall()) < ds.num_nodes
    ((count, total),) = ds.sql("SELECT count(*), sum(rank) FROM pagerank()").fetchall()
    assert (count, total) == (ds.num_nodes, pytest.approx(1))


def test_timeless_edges_later_nodes_and_types_that_share_a_name(tmp_path):
    def orders(name, times):
        table = {"key": [name], "at": times, "by": ["ann"]}
        return ag.Nodes(table, key="key", node_type=name, created_at="at", links={"by": "person"})

    people = ag.Nodes(
        {"key": ["ann", "bob", "cy"], "at": [0, 0, 7]},
        key="key",
        node_type="person",
        created_at="at",
    )
    knows = {"src": ["ann", "ann"], "dst": ["bob", "cy"]}
    knows = ag.Edges(knows, time=False, src_type="person", dst_type="person", edge_type="knows")
    ds = convert([people, orders("sale", [3]), orders("loan", [5]), knows], tmp_path)

    def keys(call):
        return sorted(key for (key,) in ds.sql(f"SELECT key FROM {call}").fetchall())

    assert keys("components(type := 'f2p_by')") == ["ann", "loan", "sale"]
    assert keys("neighbors('ann', type := 'f2p_by')") == ["loan", "sale"]
    assert (
        keys("k_hop('ann', 1, before := 5)")
        == keys("pagerank(before := 5)")
        == ["ann", "bob", "sale"]
    )
    reached = ds.sql("SELECT key, arrival FROM reach('sale', 0, 9, before := 6)").fetchall()
    assert dict(reached) == {"sale": 0, "ann": 3, "bob": 3, "loan": 5}


def test_printed_views_carry_them_and_arguments_may_come_from_rows(graph):
    ds, rows = graph
    connection = duckdb.connect()
    connection.execute(CliRunner().invoke(main, ["sql", str(ds.path), "--print-views"]).output)
    for call in (
        f"reach({rows[0]['src']!r}, {{}}, 9)",
        "components(before := {})",
        "pagerank(before := {})",
    ):
        alone = [(t, len(ds.sql(f"FROM {call.format(t)}").fetchall())) for t in (-5, 3)]
        query = f"SELECT c.time, count(*) FROM (VALUES (-5), (3)) c(time), {call.format('time')}"
        assert connection.sql(f"{query} GROUP BY 1 ORDER BY 1").fetchall() == alone


def test_types_may_come_from_rows(graph):
    ds, rows = graph
    query = "SELECT t.type, count(*) FROM (VALUES (['calls']), (['calls', 'pays'])) t(type), {}"
    found = ds.sql(query.format("components(type := t.type) GROUP BY 1 ORDER BY 1")).fetchall()
    assert found == [(t, len(as_networkx(seen(rows, t, None)))) for t in (TYPES[:1], TYPES[:2])]


def test_bad_arguments_are_refused(tmp_path):
    ds = convert({"src": [1], "dst": [2], "time": [1], "weight": [-1.0], "type": ["a"]}, tmp_path)
    assert ds.sql("SELECT key FROM components(type := [0, 0])").fetchall() == [(1,), (2,)]
    for call, message in {
        "components(type := ['a', 'b'])": r"edge types \(a\), not \[a, b\]",
        "components(type := ['a', NULL])": "edge types",
        "components(type := [1])": "edge types",
        "components(before := '2020-01-01')": "only give an order",
        "pagerank(damping := 1)": "at least 0 and below 1, not 1",
        "pagerank(damping := NULL)": "at least 0 and below 1",
        "pagerank(direction := 'up')": "'out', 'in' or 'both'",
        "pagerank(weighted := true)": "weights from 0 up, not -1",
        "reach(1, 'noon', 9)": "only give an order",
    }.items():
        with pytest.raises(duckdb.Error, match=message):
            ds.sql(f"FROM {call}").fetchall()

"""Tables with foreign keys: after any changes, the edges are those that a plain model gives."""

import json
import random
from datetime import datetime
from pathlib import Path

import jsonschema
import pyarrow as pa
import pytest

import arrowgraph as ag
from arrowgraph import Edges, Nodes
from arrowgraph.exceptions import ArgumentError, ArgumentTypeError, InputError
from tests.datasets import column, convert, rows

SCHEMAS = Path(ag.__file__).parent.parent / "schemas"
LINKS = {"buyer": "customer", "item": "product"}

EDGES = """
    SELECT s.type_name, e.src_key::VARCHAR, e.type_name, d.type_name, e.dst_key::VARCHAR, e.time
    FROM edges e JOIN nodes s ON s.id = e.src JOIN nodes d ON d.id = e.dst
    WHERE s.key = e.src_key AND d.key = e.dst_key"""


def nodes(node_type, columns, **options):
    return Nodes(pa.table(columns), key="no", node_type=node_type, **options)


def shop(**orders):
    given = {"no": [1, 2, 3], "buyer": [1, None, 9], "item": [7, 7, 8], "at": [20, 30, 40]}
    return [
        nodes("customer", {"no": [1, 2], "since": [-5, 35]}, created_at="since"),
        nodes("product", {"no": [7, 8]}),
        nodes("order", given | orders, created_at="at", links=LINKS),
    ]


def both_ways(child_type, child, name, parent_type, parent, time):
    return {
        (child_type, str(child), f"f2p_{name}", parent_type, str(parent), time),
        (parent_type, str(parent), f"rev_f2p_{name}", child_type, str(child), time),
    }


def test_each_foreign_key_gives_an_edge_each_way(tmp_path, capsys):
    ds = convert(shop(), tmp_path / "g")
    assert set(rows(ds, EDGES)) == {
        *both_ways("order", 1, "buyer", "customer", 1, 20),
        *both_ways("order", 1, "item", "product", 7, 20),
        *both_ways("order", 2, "item", "product", 7, 30),
        *both_ways("order", 3, "item", "product", 8, 40),
    }
    assert (ds.num_nodes, ds.num_edges) == (7, 8)
    assert "order.buyer has 1 dangling key, 9. No customer" in capsys.readouterr().err
    assert column(ds, "SELECT created_at FROM nodes ORDER BY id") == [
        -5,
        35,
        None,
        None,
        20,
        30,
        40,
    ]
    assert list(map(ds._snapshot.meta.triple, ds._snapshot.meta.relations)) == [
        ("order", "f2p_buyer", "customer"),
        ("customer", "rev_f2p_buyer", "order"),
        ("order", "f2p_item", "product"),
        ("product", "rev_f2p_item", "order"),
    ]
    assert ag.open(ds.path)._snapshot.meta.relations == ds._snapshot.meta.relations
    ds.verify()
    document = json.loads((ds.path / "meta.json").read_text())
    jsonschema.validate(document, json.loads((SCHEMAS / "meta.schema.json").read_text()))


def test_toml_and_text_files_with_times_before_1970(tmp_path):
    (tmp_path / "races.csv").write_text("race,day\n007,1950-05-13\nx,1969-12-31 23:59:59\n")
    (tmp_path / "laps.csv").write_text("lap,race\n1,007\n2,\n3,7\n4,\\N\n")
    (tmp_path / "stops.csv").write_text("stop,race\n1,x\n")
    (tmp_path / "g.toml").write_text("""
        null_values = ['\\N']
        [[nodes]]
        source = "laps.csv"
        key = "lap"
        node_type = "lap"
        links = { race = "race" }
        [[nodes]]
        source = "stops.csv"
        key = "stop"
        node_type = "stop"
        links = { race = "race" }
        [[nodes]]
        source = "races.csv"
        key = "race"
        node_type = "race"
        created_at = "day"
    """)
    ds = convert(tmp_path / "g.toml", tmp_path / "g")
    query = "SELECT src_key, dst_key, timestamp, type FROM edges WHERE type_name = 'f2p_race'"
    assert rows(ds, query) == [
        ("1", "007", datetime(1950, 5, 13), 0),
        ("1", "x", datetime(1969, 12, 31, 23, 59, 59), 2),
    ]
    ds.verify()
    races = ds.to_ids(["007", "x"], "race")
    found = ds.graph(engine="sql").neighbors(races, None, 2, edge_types="rev_f2p_race")
    assert found.nbr_eids[0].max(1).values.tolist() == [1, 3]


class Model:
    """Three tables as dicts, and their edges by plain look-ups."""

    links = {"customer": {"friend": "customer"}, "product": {}, "order": LINKS}

    def __init__(self, rng, text):
        self.rng, self.text = rng, text
        self.tables = {name: {} for name in self.links}

    def key(self, number):
        return f"k{number}" if self.text and number % 3 == 0 else str(number)

    def spec(self, name, numbers, partial=False):
        rng, links = self.rng, self.links[name]
        names = [*links, *["at"] * (name != "product")]
        names = [each for each in names if not partial or rng.random() < 0.6]
        given = {"no": list(map(self.key, numbers)), "note": [rng.random() for _ in numbers]}
        for each in names:
            given[each] = [
                rng.randrange(-9, 9)
                if each == "at"
                else rng.choice([None, *(self.key(rng.randrange(24)) for _ in range(5))])
                for _ in numbers
            ]
        for row in pa.table(given).to_pylist():
            self.tables[name].setdefault(row["no"], {}).update(row)
        if partial:  # the dataset remembers the roles
            return nodes(name, given)
        return nodes(name, given, created_at="at" if "at" in names else None, links=links)

    def numbers(self, name, stored):
        found = [n for n in range(24) if (self.key(n) in self.tables[name]) == stored]
        return self.rng.sample(found, min(len(found), self.rng.choice([1, 4])))

    def edges(self):
        found = set()
        for name, links in self.links.items():
            for key, row in self.tables[name].items():
                for link, to in links.items():
                    if parent := self.tables[to].get(row.get(link)):
                        time = max((r["at"] for r in (row, parent) if "at" in r), default=None)
                        found |= both_ways(name, key, link, to, row[link], time)
        return found


@pytest.mark.parametrize("text", [False, True])
def test_any_changes_leave_the_edges_that_the_tables_give(tmp_path, text):
    rng, path = random.Random(text), tmp_path / "g"
    model = Model(rng, text)
    first = [model.spec(name, range(0, 24, 2)) for name in model.links]
    ds = convert(first, path, binary=False)
    for step in ["append", "upsert", "delete", "upsert", "append", "compact", "upsert"]:
        if step == "compact":
            ds = ds.compact(progress=False)
        elif step == "delete":
            key = model.key(model.numbers("customer", True)[0])
            del model.tables["customer"][key]
            where = f"type_name = 'customer' AND key = '{key}'"
            ds = ds.delete(where, "nodes", progress=False)
        else:
            stored = step == "upsert"
            specs = [model.spec(each, model.numbers(each, stored), stored) for each in model.links]
            ds = convert(specs, path, mode=step)
        found = rows(ds, EDGES)
        assert set(found) == model.edges() and len(found) == len(set(found)) == ds.num_edges
    ds.verify()


def test_an_upsert_moves_an_edge_and_keeps_its_eid_and_a_late_parent_gets_its_own(tmp_path):
    query = "SELECT eid, src_key, dst_key, time FROM edges WHERE type_name = 'f2p_buyer'"
    assert rows(convert(shop(), tmp_path / "g"), query) == [(0, 1, 1, 20)]
    late = convert(nodes("customer", {"no": [9], "since": [50]}), tmp_path / "g", mode="append")
    assert rows(late, query) == [(0, 1, 1, 20), (8, 3, 9, 50)]
    late.verify()  # with its binaries
    moved = convert(nodes("order", {"no": [1], "buyer": [2]}), tmp_path / "g", mode="upsert")
    assert sorted(rows(moved, query)) == [(0, 1, 2, 35), (8, 3, 9, 50)]
    expired = moved.expire(36, progress=False)
    scored = convert(nodes("order", {"no": [1], "score": [0.5]}), tmp_path / "g", mode="upsert")
    assert rows(scored, query) == rows(expired, query) == [(8, 3, 9, 50)]
    with pytest.raises(
        InputError, match="created_at, so that column must come with the new node 4"
    ):
        convert(nodes("order", {"no": [4], "buyer": [2]}), tmp_path / "g", mode="upsert")


def test_a_users_created_at_keeps_its_values_beside_ours(tmp_path):
    specs = [*shop(buyer=[1.0, float("nan"), None]), nodes("tag", {"no": [1], "created_at": ["x"]})]
    ds = convert(specs, tmp_path / "g")
    query = "SELECT created_at, original_created_at FROM nodes WHERE type_name = 'tag'"
    assert rows(ds, query) == [(None, "x")] and ds.num_edges == 8
    convert(specs[-1], tmp_path / "h")
    with pytest.raises(InputError, match="an ordinary column 'created_at'"):
        convert(specs[0], tmp_path / "h", mode="append")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"links": {"to": "b"}}, ArgumentError, "node type 'b', which no table has"),
        ({"links": {"too": "a"}}, InputError, "no column 'too' for links. Did you mean 'to'"),
        ({"links": ["to"]}, ArgumentTypeError, "links must map each column to a node type"),
        ({"links": {"x": "a"}}, InputError, "row 2: column 'x' must hold integers or text"),
        ({"links": {"to": "a"}, "time": "no"}, ArgumentError, "name its time with created_at"),
        ({"created_at": "to"}, InputError, "row 1: the time column 'to' is empty"),
    ],
)
def test_bad_arguments_and_rows_are_named(tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        convert(nodes("a", {"no": [1, 2], "to": [None, 1], "x": [None, 1.5]}, **options), tmp_path)


def test_a_link_stays_what_it_is(tmp_path):
    columns = {"no": [1], "to": [1], "other": [1]}
    ds = convert([nodes("a", columns, links={"to": "a"}), nodes("b", {"no": [1]})], tmp_path)
    assert not ds._snapshot.meta.temporal and ds.num_edges == 2
    with pytest.raises(ArgumentError, match="links to 'a' in other rows"):
        convert(nodes("a", columns, links={"to": "b"}), tmp_path, mode="upsert")
    with pytest.raises(ArgumentError, match="'other' as an ordinary column"):
        convert(nodes("a", columns, links={"other": "b"}), tmp_path, mode="upsert")
    edges = Edges(pa.table({"src": [1], "dst": [1], "time": [3]}), src_type="a", dst_type="b")
    timed = convert(edges, tmp_path, mode="append")
    assert column(timed, "SELECT time FROM edges ORDER BY eid") == [None, None, 3]
    timed.verify()


def test_an_erased_key_leaves_the_foreign_keys_of_every_version(tmp_path):
    convert(shop(), tmp_path)
    ds = convert(nodes("order", {"no": [1], "buyer": [2]}), tmp_path, mode="upsert")
    ds = ds.erase([1, 9], "customer", progress=False)  # 9 only dangles
    query = "SELECT no, buyer, item FROM node.order ORDER BY no"
    assert rows(ds, query) == [(1, 2, 7), (2, None, 7), (3, None, 8)]
    assert rows(first := ag.open(tmp_path, version=1), query)[0] == (1, None, 7)
    assert (ds.num_edges, first.num_edges) == (8, 6)
    ds = ds.erase(7, "product", cascade="f2p_item", progress=False)
    assert rows(ds, query) == [(3, None, 8)]
    ds.verify()


def test_change_feeds_of_parents_and_children(tmp_path):
    def feed(node_type, columns):
        return nodes(node_type, columns, sequence="seq", deleted="op = 'd'")

    convert(shop(), tmp_path, binary=False)
    gone = {"no": [1, 9], "since": [0, 0], "seq": [5, 5], "op": ["d", "c"]}
    moved = {"no": [1, 1, 2], "buyer": [9, 2, None], "seq": [7, 6, 6], "op": ["u", "u", "d"]}
    ds = convert([feed("customer", gone), feed("order", moved)], tmp_path, mode="upsert")
    assert set(rows(ds, EDGES)) == {
        *both_ways("order", 1, "buyer", "customer", 9, 20),
        *both_ways("order", 3, "buyer", "customer", 9, 40),
        *both_ways("order", 1, "item", "product", 7, 20),
        *both_ways("order", 3, "item", "product", 8, 40),
    }
    ds.verify()


@pytest.mark.parametrize(("key", "hint"), [("1.0", "7, not 7.0"), ("NA", "null_values")])
def test_a_dangling_key_that_looks_unmeant_gets_a_hint(tmp_path, capsys, key, hint):
    convert(nodes("a", {"no": [1], "to": [key]}, links={"to": "a"}), tmp_path, binary=False)
    assert hint in capsys.readouterr().err


def test_all_parents_may_come_later_and_have_text_keys(tmp_path):
    nobody = nodes("parent", {"no": pa.array([], pa.string())})
    children = nodes("child", {"no": [0, 1], "of": ["a", "b"]}, links={"of": "parent"})
    assert convert([nobody, children], tmp_path).num_edges == 0
    ds = convert(nodes("parent", {"no": ["b"]}), tmp_path, mode="append")
    assert rows(ds, "FROM edge.f2p_of") == [(1, "b")]

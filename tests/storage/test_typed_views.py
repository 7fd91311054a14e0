"""`node.<type>` and `edge.<relation>` give back the tables that went in."""

import shutil
from datetime import date, datetime
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest
from click.testing import CliRunner

import arrowgraph as ag
from arrowgraph import Edges, Nodes
from arrowgraph.cli.sql import command
from arrowgraph.storage.snapshot import Snapshot
from tests.datasets import column, convert, rows
from tests.support import need

AT = [datetime(1969, 5, 1, 12), datetime(2020, 1, 1)]
TABLES = {
    "node.customer": {"score": [1, 2], "email": ["a@x", "b@x"], "type": ["new", "old"]},
    "node.order": {"no": [7, 8], "buyer": ["a@x", None], "at": AT, "score": [0.5, 1.5]},
    "node.order_2": {"id": [7], "buyer": ["b@x"], "day": [date(1950, 5, 13)], "score": ["x"]},
    "edge.rated": {"who": ["a@x"], "what": [8], "on": [5], "amount": pa.array([4], pa.int8())},
    "edge.nodes": {"amount": [2.5], "a": ["b@x"], "b": ["a@x"]},
}
TABLES = {name: pa.table(columns) for name, columns in TABLES.items()}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    links, among = {"buyer": "customer"}, {"src_type": "customer", "dst_type": "customer"}
    rated = {"src": "who", "dst": "what", "time": "on", "time_unit": "us", "edge_type": "rated"}
    visits = pa.table({"email": ["b@x"], "at": AT[:1], "pages": [3], "timestamp": ["mine"]})
    specs = [
        Nodes(TABLES["node.customer"], key="email", node_type="customer"),
        Nodes(TABLES["node.order"], key="no", node_type="order", created_at="at", links=links),
        Nodes(TABLES["node.order_2"], key="id", node_type="Order", created_at="day", links=links),
        Edges(TABLES["edge.rated"], **rated, src_type="customer", dst_type="order", features=3),
        Edges(TABLES["edge.nodes"], src="a", dst="b", time=False, edge_type="nodes", **among),
        Nodes(visits, key="email", node_type="customer", time="at", features="pages"),
        Nodes(TABLES["node.order"].select([0, 2, 3]), key=0, node_type="order", time=1, label=2),
    ]
    return convert(specs, tmp_path_factory.mktemp("shop"))


def assert_has_the_tables(connection):
    for name, table in TABLES.items():
        assert connection.sql(f"FROM {name}").to_arrow_table() == table


def test_each_has_its_own_columns_names_and_types(shop):
    assert_has_the_tables(shop)
    assert column(shop, "SELECT column_name FROM (DESCRIBE edge.nodes)") == ["amount", "a", "b"]
    assert "rated" in column(shop, "SELECT name FROM (SHOW ALL TABLES)")
    assert rows(shop, "SELECT score FROM node.order WHERE no = 8") == [(1.5,)]
    assert shop.graph().where("dst IN (SELECT 0 FROM node.order)").eid.tolist() == [2]


def test_a_link_has_the_keys_and_a_shared_name_all_its_relations(shop):
    forward = shop.sql("FROM edge.order__f2p_buyer__customer")
    assert (forward.columns, forward.fetchall()) == (["no", "buyer", "time"], [(7, "a@x", AT[0])])
    query = "SELECT dst_type, buyer, no, id FROM edge.rev_f2p_buyer ORDER BY buyer"
    assert rows(shop, query) == [("order", "a@x", 7, None), ("Order", "b@x", None, 7)]
    assert len(rows(shop, "FROM snapshot('2030-01-01', type := 'f2p_buyer')")) == 2
    assert shop.info()["edge_types"]["f2p_buyer"] == 2
    assert ["order", "f2p_buyer", "customer"] in shop.info()["relations"]


def test_one_edge_type_between_other_node_types(tmp_path):
    ends = {"src_type": "user", "edge_type": "likes"}
    likes = [Edges({"src": [1], "dst": [n]}, dst_type=f"t{n}", **ends) for n in (1, 2)]
    ds = convert(likes, tmp_path)
    assert sorted(rows(ds, "FROM edge.likes")) == [("user", "t1", 1, 1), ("user", "t2", 1, 2)]
    assert rows(ds, "FROM edge.user__likes__t2") == [(1, 2)]
    assert rows(ds, "FROM node.t2") == [(2,)]


def test_events_and_labels_say_whose_they_are_and_when(shop):
    assert rows(shop, "SELECT key, type_name, timestamp FROM node_events") == [
        ("b@x", "customer", "mine")
    ]
    labels = shop.sql("FROM node_labels")
    assert labels.columns == list(shop.info()["tables"]["node_labels"]["schema"])
    assert [row[3:] for row in labels.fetchall()] == [("7", "order", AT[0]), ("8", "order", AT[1])]


def test_printed_and_attached_views_are_the_same(shop, tmp_path):
    printed = duckdb.connect()
    printed.execute(CliRunner().invoke(command, [str(shop.path), "--print-views"]).output)
    assert_has_the_tables(printed)
    duckdb.connect(tmp_path / "own.db").execute("CREATE TABLE t (x INT)").close()
    own = duckdb.connect(tmp_path / "own.db", read_only=True)
    assert_has_the_tables(shop.attach(shop.attach(own)))
    taken = duckdb.connect().execute("CREATE SCHEMA node; CREATE TABLE node.mine AS SELECT 1")
    with pytest.warns(UserWarning, match="'node' of its own"):
        shop.attach(taken)
    assert rows(taken, "FROM node.mine") == [(1,)] and rows(taken, "FROM edge.rated")


def test_a_dataset_of_format_1_has_them_too(tmp_path):
    shutil.copytree(Path(__file__).parent / "released" / "format-1", tmp_path / "old")
    ds = ag.open(tmp_path / "old")
    meta = Snapshot.open(ds.path).meta
    for kind in ("node", "edge"):
        for name, count in ds.info()[f"{kind}_types"].items():
            assert len(rows(ds, f'FROM {kind}."{name}"')) == count
    assert meta.ids == "dense" and not meta.knows_relations
    joined = "SELECT n.key, n.type_name FROM node_events JOIN nodes n USING (id)"
    assert rows(ds, "SELECT key, type_name FROM node_events") == rows(ds, joined) != []


def test_exports_keep_timeless_edges_and_creation_times(shop, tmp_path):
    shop.export(tmp_path / "edges.parquet")
    times = column(duckdb, f"SELECT time FROM '{tmp_path}/edges.parquet'")
    assert times == [None, *sorted(times[1:])] and len(times) == shop.num_edges
    shop.export(tmp_path / "nodes.parquet", table="nodes", timestamps=True)
    assert column(duckdb, f"SELECT created_at FROM '{tmp_path}/nodes.parquet'")[1:3] == [
        None,
        AT[0],
    ]
    shop.export(tmp_path / "copy")
    assert_has_the_tables(copy := ag.open(tmp_path / "copy"))
    copy.verify()
    with pytest.warns(UserWarning, match="Left out 1 node event"):
        shop.export(tmp_path / "first", limit=2)
    assert column(ag.open(tmp_path / "first"), "SELECT time FROM edges") == times[:2]


def test_pyg_gets_the_nodes_times(shop):
    need("torch_geometric")
    data = shop.to_pyg()
    assert set(data.time_dict) == {"order", "Order", ("customer", "rated", "order")}
    assert data["order"].time.tolist() == column(shop, "SELECT epoch_us(#3) FROM node.order")
    assert data["order", "f2p_buyer", "customer"].edge_index.tolist() == [[0], [0]]

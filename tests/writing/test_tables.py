"""Graphs from several tables."""

import json
import tomllib
from dataclasses import fields

import jsonschema
import numpy as np
import pyarrow as pa
import pytest

import arrowgraph as ag
from arrowgraph.binary import MemoryGraph
from arrowgraph.reading.specs import SHARED_ARGUMENTS
from arrowgraph.storage.features import feature_matrix
from arrowgraph.storage.snapshot import Snapshot
from tests.datasets import column, convert, rows
from tests.support import ROOT, shared

USERS = {"id": [2, 1], "age": [30, None], "plan": ["pro", None], "churned": ["yes", "no"]}
ITEMS = {"sku": [1, 7], "vector": [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], "age": [9, 9]}
BOUGHT = {"user": [1, 2, 3], "item": [1, 1, 7], "time": [30, 10, 20], "price": [1.5, 2.5, 3.5]}
FOLLOWS = {"src": [1], "dst": [2], "time": [15]}


def shop():
    return [
        ag.Nodes(
            USERS,
            key="id",
            node_type="user",
            features=["age", "plan"],
            categorical=["plan"],
            label="churned",
        ),
        ag.Nodes(ITEMS, key="sku", node_type="item", features=["vector"]),
        ag.Edges(BOUGHT, src_type="user", dst_type="item", edge_type="bought", features=["price"]),
        ag.Edges(FOLLOWS, src_type="user", dst_type="user"),
    ]


def matrix(dataset, table, use="features"):
    snapshot = Snapshot.open(dataset.path)
    stored = snapshot.meta.tables[table]
    batches = pa.Table.from_batches(snapshot.scan(table))
    return feature_matrix(batches, getattr(stored, use), stored.categories).tolist()


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return convert(shop(), tmp_path_factory.mktemp("shop"))


def test_each_node_type_has_its_own_keys(dataset):
    assert rows(dataset, "SELECT id, key, type_name, declared FROM nodes") == [
        (0, 2, "user", True),
        (1, 1, "user", True),
        (2, 1, "item", True),
        (3, 7, "item", True),
        (4, 3, "user", False),
    ]
    assert rows(dataset, "SELECT eid, src, dst, type_name FROM edges") == [
        (1, 0, 2, "bought"),
        (3, 1, 0, "user_to_user"),
        (2, 4, 3, "bought"),
        (0, 1, 2, "bought"),
    ]
    dataset.verify()


def test_features_are_padded_and_missing_ones_follow_the_rule(dataset):
    assert matrix(dataset, "nodes") == [[30, 0, 0], [0, -1, 0], [1, 2, 3], [4, 5, 6], [0, -1, 0]]
    assert matrix(dataset, "nodes", "labels") == [[0], [1], [0], [0], [-1]]
    assert matrix(dataset, "edges") == [[2.5], [0], [3.5], [1.5]]
    assert column(dataset, "SELECT age FROM nodes") == [30, None, 9, 9, None]


def test_a_slot_holds_each_types_own_feature(dataset):
    graph = MemoryGraph(str(dataset.path))
    assert graph.node_features([0, 1], [[0, 1]], np.int64).tolist() == [[30], [0]]
    assert graph.node_features([3], [[0, 3]], np.float64).tolist() == [[4, 5, 6]]
    assert graph.node_string_features([0, 1, 2], [0, 1], np.uint8)[1].tolist() == [
        [8, 4],
        [0, 0],
        [24, 0],
    ]


def test_a_categorical_column_reaches_arrow_with_its_codes(dataset):
    churned = dataset.sql("SELECT churned FROM nodes").to_arrow_table()["churned"].combine_chunks()
    assert churned.dictionary.to_pylist() == ["yes", "no"]
    assert churned.indices.to_pylist() == [0, 1, None, None, None]


def test_keys_and_ids_translate(dataset):
    assert dataset.to_ids([[1, 2]], type="user").tolist() == [[1, 0]]
    assert dataset.to_ids(["1", "01", "9" * 19, "x"], type="item", missing=-1).tolist() == [
        2,
        -1,
        -1,
        -1,
    ]
    assert dataset.to_ids(7, type="item") == 3
    assert dataset.to_ids([], type="item").tolist() == []
    assert dataset.to_keys([3, -1]).tolist() == [7, None]
    with pytest.raises(ag.ArgumentError, match="give type="):
        dataset.to_ids([1])
    with pytest.raises(KeyError, match="No node of type 'item' has the key 2"):
        dataset.to_ids([2], type="item")
    with pytest.raises(KeyError, match="No node has the id 5"):
        dataset.to_keys([5])


def test_results_come_back_under_the_users_keys(dataset):
    import torch

    embedding = torch.arange(4.0).reshape(2, 2)
    table = dataset.node_table(torch.tensor([3, 0], dtype=torch.int32), embedding=embedding)
    assert table.to_pylist() == [
        {"id": 3, "key": 7, "type_name": "item", "embedding": [0, 1]},
        {"id": 0, "key": 2, "type_name": "user", "embedding": [2, 3]},
    ]
    assert table["embedding"].chunk(0).values.buffers()[1].address == embedding.data_ptr()
    with pytest.raises(ag.ArgumentError, match="one row for each of the 1 ids"):
        dataset.node_table([0], embedding=embedding)


def test_node_events_and_labels(tmp_path):
    events = {"who": ["b", "z", "a"], "at": [9, 2, 2], "x": [1.0, 2.0, 3.0], "y": [None, 1, 0]}
    tables = [
        ag.Edges({"src": ["a"], "dst": ["b"], "time": [5]}),
        ag.Nodes(events, key="who", time="at", features=["x"], label="y"),
    ]
    dataset = convert(tables, tmp_path / "d")
    assert rows(dataset, "SELECT #1, #2, #3 FROM node_events") == [
        (2, 2, 2.0),
        (0, 2, 3.0),
        (1, 9, 1.0),
    ]
    assert rows(dataset, "SELECT #1, #2, #3 FROM node_labels") == [(2, 2, 1), (0, 2, 0)]
    assert rows(dataset, "SELECT key, declared FROM nodes") == [(key, True) for key in "abz"]
    dataset.verify()


def test_a_row_that_is_nothing_but_an_empty_label_is_bad(tmp_path):
    labels = ag.Nodes({"k": [1, 2], "at": [1, 2], "y": [1, None]}, key="k", time="at", label="y")
    with pytest.raises(ag.InputError, match="row 2: the label column 'y' is empty"):
        convert([ag.Edges(FOLLOWS), labels], tmp_path / "d")


def test_a_node_declared_twice_is_a_bad_row(tmp_path):
    tables = [ag.Nodes({"k": ["a", "b", "a"], "x": [1, 2, 3]}, key="k")]
    with pytest.raises(ag.InputError, match="row 3: an earlier row already declares the node a"):
        convert(tables, tmp_path / "d")
    dataset = convert(tables, tmp_path / "d", on_error="skip")
    assert rows(dataset, "SELECT key, x FROM nodes") == [("a", 1), ("b", 2)]
    assert (column(dataset, "SELECT row FROM rejects"), dataset.num_edges) == ([3], 0)
    dataset.verify()


def test_lists_of_different_lengths_stay_out_of_tensors(tmp_path, capsys):
    table = {"src": [0, 1], "dst": [1, 0], "ragged": [[1], [2, 3]], "gaps": [[], [4, None]]}
    dataset = convert(table, tmp_path / "d", features=["ragged", "gaps"])
    assert matrix(dataset, "edges") == [[0, 0], [4, 0]]
    assert "'ragged' differ in length" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("tables", "options", "message"),
    [
        ([*shop(), ag.Edges(FOLLOWS)], {}, "several node types"),
        ([ag.Edges(FOLLOWS), ag.Edges({"src": [1], "dst": [2]})], {}, "times in .* but none in"),
        (
            [ag.Edges(FOLLOWS, edge_type="a"), ag.Edges({"src": [1], "dst": [2]}, edge_type="b")],
            {},
            r"times in the dict \(type 'a'\) but none in the dict \(type 'b'\)",
        ),
        ([ag.Edges(FOLLOWS), ag.Edges(FOLLOWS, time_unit="s")], {}, "others are plain numbers"),
        (shop(), {"ids": "keep"}, "two node types have the key 1"),
        (shop(), {"src": "user"}, "Give src to each Edges"),
        ([ag.Edges(FOLLOWS), "edges.csv"], {}, "each source must be one of those"),
        (
            [ag.Edges(BOUGHT, features="price"), ag.Edges(BOUGHT, features="time")],
            {},
            "same features",
        ),
        (
            [ag.Edges(FOLLOWS, edge_type="a"), ag.Edges(FOLLOWS | {"type": [0]})],
            {},
            "given as a number",
        ),
    ],
)
def test_tables_that_contradict_each_other_are_refused(tmp_path, tables, options, message):
    with pytest.raises(ag.ArrowGraphError, match=message):
        convert(tables, tmp_path / "d", **options)


class TestToml:
    SCHEMA = json.loads((ROOT / "schemas/graph_toml.schema.json").read_text())

    def test_flights_from_a_toml_file(self, tmp_path):
        (tmp_path / "data").symlink_to(shared("data/nycflights13"))
        text = """
            [[nodes]]
            source = "data/airports.csv"
            key = "faa"
            node_type = "airport"
            features = ["lat", "lon", "alt"]
            categorical = ["dst"]

            [[edges]]
            source = "data/flights.csv.zip"
            time = "time_hour"
            type = "carrier"
            features = ["dep_delay", "distance"]
        """
        jsonschema.validate(tomllib.loads(text), self.SCHEMA)
        (tmp_path / "graph.toml").write_text(text)
        dataset = convert(tmp_path / "graph.toml", tmp_path / "d")
        assert (dataset.num_edges, dataset.num_nodes) == (336_776, 1_462)
        undeclared = "SELECT key FROM nodes WHERE NOT declared ORDER BY key"
        assert column(dataset, undeclared) == ["BQN", "PSE", "SJU", "STT"]
        assert rows(dataset, "SELECT count(DISTINCT type), count(dep_delay) FROM edges") == [
            (16, 328_521)
        ]
        dataset.verify()

    def test_the_schema_has_the_arguments_of_the_classes(self):
        assert set(self.SCHEMA["properties"]) == {"edges", "nodes", *SHARED_ARGUMENTS}
        for name, cls in (("edges", ag.Edges), ("nodes", ag.Nodes)):
            assert set(self.SCHEMA["$defs"][name]["properties"]) == {
                each.name for each in fields(cls)
            }

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            ('[[edge]]\nsource = "e.csv"', "unknown key 'edge'. Did you mean 'edges'"),
            (
                '[[edges]]\nsource = "e.csv"\nfeature = ["x"]',
                "number 1: .* Did you mean 'features'",
            ),
            ('[[nodes]]\nsource = "e.csv"', "needs a key"),
            ("[[edges]]\nsource = 3", "source must be a path"),
            ('[[edges]]\nsource = "e.csv"\nedge_type = 3', "edge_type must be text"),
            ("edges = [1]", "must be a table"),
            ("", "has no"),
        ],
    )
    def test_what_the_schema_refuses_the_code_refuses(self, tmp_path, text, message):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(tomllib.loads(text), self.SCHEMA)
        (tmp_path / "graph.toml").write_text(text)
        with pytest.raises(ag.InputError, match=message):
            convert(tmp_path / "graph.toml", tmp_path / "d")


def test_sparse_type_codes_get_a_notice(tmp_path, capsys):
    (tmp_path / "e.csv").write_text("src,dst,type\n1,2,1000\n2,3,5\n")
    dataset = convert(tmp_path / "e.csv", tmp_path / "d")
    notice = capsys.readouterr().err
    assert "up to 1,000, and 999 of those" in notice and "--no-binary" in notice
    assert rows(dataset, "SELECT type FROM edges") == [(1000,), (5,)]
    for number, way in enumerate([{"binary": False}, {"type": False, "categorical": ["type"]}]):
        convert(tmp_path / "e.csv", tmp_path / str(number), **way)
        assert "no rows" not in capsys.readouterr().err
        assert len(list((tmp_path / str(number)).iterdir())) < 20

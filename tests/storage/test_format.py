"""The stored format: its schema, and datasets of released versions."""

import json
import shutil
from datetime import timedelta

import jsonschema
import numpy as np
import pytest

import arrowgraph as ag
from arrowgraph.binary import MemoryGraph
from arrowgraph.data import DGDataLoader
from arrowgraph.decoders import EdgeListDecoder
from tests.datasets import convert, random_edges, rows
from tests.storage.writes import FORMAT_1, NEW_SALE
from tests.support import ROOT, shared
from tests.writing.model import feed_table
from tests.writing.test_tables import shop

SCHEMA = json.loads((ROOT / "schemas/meta.schema.json").read_text())


def document_of(folder):
    return json.loads((folder / "meta.json").read_text())


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (random_edges(9), {"binary": False, "memory_limit": "1GB"}),
        (shop(), {"partitions": 2, "time_unit": "s"}),
        (["0,-1,0,1,int8,1/2,4,9,-1", "0,0,1,1,binary,1,a"], {"decoder": EdgeListDecoder()}),
    ],
)
def test_meta_json_follows_its_schema(tmp_path, source, options):
    jsonschema.validate(document_of(convert(source, tmp_path, **options).path), SCHEMA)


def test_the_schema_takes_deepgnns_own_file_but_not_a_part_of_it():
    document = document_of(shared("data/deepgnn-golden/partitions3/bin"))
    jsonschema.validate(document, SCHEMA)
    del document["watermark"]
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document, SCHEMA)


@pytest.fixture
def format_1(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "d")


def test_format_1_opens_whole(format_1):
    jsonschema.validate(document_of(format_1), SCHEMA)
    dataset = ag.open(format_1)
    dataset.verify()
    edges = (
        "SELECT eid, src_key, dst_key, type_name, time, removed_at, price FROM edges ORDER BY eid"
    )
    assert rows(dataset, edges) == [
        (0, "ann", "pen", "bought", 30, None, 1.5),
        (1, "bob", "pen", "bought", 10, 40, 2.5),
        (2, "ann", "ink", "bought", 20, None, 3.5),
    ]
    assert rows(dataset, "SELECT id, key, type_name, declared, plan, v FROM nodes ORDER BY id") == [
        (0, "ann", "user", True, "pro", None),
        (1, "pen", "item", True, None, [1.0, 2.0]),
        (2, "bob", "user", True, "free", None),
        (3, "ink", "item", False, None, None),
    ]
    assert rows(dataset, "SELECT #1, #2, #3 FROM node_events") == [(0, 15, 0.25)]
    assert rows(dataset, "SELECT #1, #2, #3 FROM node_labels") == [(0, 15, 1)]
    assert rows(dataset, "SELECT row FROM rejects") == [(2,)]
    batch = dataset.graph().materialize()
    assert (batch.eid.tolist(), batch.edge_x.tolist()) == ([1, 2, 0], [[2.5], [3.5], [1.5]])
    assert MemoryGraph(format_1).node_features([1], [[0, 2]], np.float64).tolist() == [[1, 2]]


def test_format_1_takes_an_append(format_1):
    dataset = convert(NEW_SALE, format_1, mode="append").compact(progress=False)
    assert rows(dataset, "SELECT src, dst FROM edges WHERE eid = 3") == [(4, 1)]
    dataset.verify()


def test_the_first_write_migrates_format_1_and_keeps_checkpoints(format_1):
    def loader(**chosen):
        return DGDataLoader(ag.open(format_1, **chosen).graph(), batch_size=1)

    opened, running = ag.open(format_1), loader()
    before = [rows(opened, f"FROM {view} ORDER BY 1") for view in ("edges", "nodes")]
    batches = iter(running)
    next(batches)
    state, rest = running.state_dict(), [batch.eid.tolist() for batch in batches]
    with pytest.raises(ag.InputError):
        convert(NEW_SALE | {"user": [None]}, format_1, mode="append")
    assert [each["version"] for each in opened.vacuum().versions()] == [opened.version]
    assert document_of(format_1) == document_of(FORMAT_1)

    opened.tag("released")
    assert document_of(format_1)["arrowgraph"]["format_version"] == 2
    jsonschema.validate(document_of(format_1), SCHEMA)
    convert(NEW_SALE, format_1, mode="append").compact(progress=False).vacuum(timedelta(0))
    for dataset in (opened, ag.open(format_1, version="released")):
        assert [rows(dataset, f"FROM {view} ORDER BY 1") for view in ("edges", "nodes")] == before
    resumed = loader(version="released")
    resumed.load_state_dict(state)
    assert [batch.eid.tolist() for batch in resumed] == rest


def test_format_2_opens_whole_and_goes_on(tmp_path):
    """Written once, by the version that introduced the format. Never write it again."""
    folder = shutil.copytree(FORMAT_1.with_name("format-2"), tmp_path / "d")
    jsonschema.validate(document_of(folder), SCHEMA)
    operations = ["create", "upsert", "erase", "compact", "upsert", "upsert"]
    assert [each["operation"] for each in ag.open(folder).versions()] == operations
    query = 'SELECT id, eid, src_key, dst_key, "time", x FROM edges ORDER BY eid'
    first = [(n, n, f"u{n}", f"i{n % 3}", n, n / 2) for n in range(24)]
    assert rows(ag.open(folder, version="first"), query) == first[:23]
    dataset, expected = ag.open(folder), [(0, 0, "u0", "i2", 30, 9), *first[2:22]]
    assert rows(dataset, query) == expected
    assert dataset.graph().materialize().eid.tolist() == [*range(2, 22), 0]
    assert rows(dataset, "SELECT key, plan, v FROM nodes WHERE v IS NOT NULL") == [
        ("u2", "pro", [1.0, 2.0])
    ]
    assert dataset.num_nodes == 26
    for version in range(1, 7):
        ag.open(folder, version=version).verify()

    late = [(1, "u1", "i1", 1, 0.0, 1, "u"), (50, "u1", "i1", 1, 0.0, 1, "c")]
    dataset = convert(feed_table(late), folder, mode="upsert").compact(progress=False)
    assert rows(dataset, query) == [*expected, (50, 24, "u1", "i1", 1, 0)]
    dataset.verify()


def test_related_tables_of_format_2_open_whole_and_go_on(tmp_path):
    folder = shutil.copytree(FORMAT_1.with_name("format-2-tables"), tmp_path / "d")
    jsonschema.validate(document_of(folder), SCHEMA)
    query = """SELECT src_key, type_name, dst_key, "time" FROM edges
        WHERE type_name NOT LIKE 'rev%' ORDER BY eid"""
    first = [
        ("1", "goes_with", "2", None),
        ("101", "f2p_buyer", "ann", 10),
        ("101", "f2p_item", "1", 10),
        ("102", "f2p_item", "1", 20),
        ("103", "f2p_item", "2", 30),
    ]
    assert rows(ag.open(folder, version=1), query) == first
    dataset, second = ag.open(folder), [*first, ("102", "f2p_buyer", "bob", 25)]
    dataset.verify()
    assert rows(dataset, query) == second and dataset.num_edges == 11
    assert rows(dataset, "SELECT sku, price FROM node.product ORDER BY 1") == [(1, 9.5), (2, 20)]
    ann = dataset.to_ids(["ann"] * 3, "customer")
    credit = dataset.graph().node_features(ann, "customer", times=[7, 17, 18])
    assert credit.tolist() == [[0], [1], [2]]

    late = {"name": ["cy"], "joined": [40]}
    parent = ag.Nodes(late, key="name", node_type="customer", created_at="joined")
    dataset = convert([parent], folder, mode="append")
    assert rows(dataset, query) == [*second, ("103", "f2p_buyer", "cy", 40)]


def test_unknown_keys_are_ignored_and_unknown_features_refused(tmp_path):
    convert(random_edges(3), tmp_path)
    document = document_of(tmp_path)
    ours, edges = document["arrowgraph"], document["arrowgraph"]["tables"]["edges"]
    for part in (ours, edges, edges["files"][0], ours["history"], ours["history"]["versions"][0]):
        part["later"] = {"relations": []}
    ours["requires_to_write"] = ["relations"]
    (tmp_path / "meta.json").write_text(json.dumps(document))
    assert len(rows(ag.open(tmp_path), "FROM edges")) == 3
    with pytest.raises(ag.FormatVersionError, match=r"\['relations'\].* to change"):
        convert(random_edges(3), tmp_path, mode="append")


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda ours: ours.update(format_version=3), ag.FormatVersionError, "Upgrade arrowgraph"),
        (lambda ours: ours.update(requires=["x"]), ag.FormatVersionError, r"lacks: \['x'\]"),
        (lambda ours: ours.pop("tables"), ag.DatasetError, "meta.json cannot be read"),
        (lambda ours: ours["binary_files"][0].update(path="../x"), ag.DatasetError, "outside"),
    ],
)
def test_a_meta_json_that_we_cannot_trust_is_refused(format_1, change, error, message):
    document = document_of(format_1)
    change(document["arrowgraph"])
    (format_1 / "meta.json").write_text(json.dumps(document))
    with pytest.raises(error, match=message):
        ag.open(format_1)
    with pytest.raises(error, match=message):
        convert(random_edges(3), format_1, mode="overwrite")


def test_what_is_no_dataset_says_so(tmp_path):
    (tmp_path / "e.csv").write_text("")
    for path, message in (
        (".", "has no meta.json"),
        ("x", "does not exist"),
        ("e.csv", "is a file"),
    ):
        with pytest.raises(FileNotFoundError, match=message):
            ag.open(tmp_path / path)

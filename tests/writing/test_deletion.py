import datetime
import shutil

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner

import arrowgraph as ag
from arrowgraph.cli import main
from arrowgraph.storage.snapshot import Snapshot
from tests.datasets import column, convert, files_of, random_edges, rows
from tests.support import ROOT, peer
from tests.writing.model import FEED_OPTIONS, delete_of, feed_table, holders

ORDERED = 'SELECT src_key, dst_key, "time", x FROM edges ORDER BY "time", eid'


def test_every_reader_agrees_after_changes(tmp_path):
    edges = random_edges(400, times=40).append_column("id", [np.arange(400)])
    convert(edges, tmp_path / "g", features=["x"], row_key="id")
    moved = random_edges(6, seed=1, times=30).append_column("id", [np.arange(6)[::-1] * 9])
    dataset = convert(moved, tmp_path / "g", mode="upsert").delete('"time" = 39')
    dataset = dataset.delete("key = 0 AND id IN (SELECT id FROM degrees)", table="nodes")
    assert Snapshot.open(tmp_path / "g").meta.tables["edges"].deletes
    model = {row["id"]: row for row in (*edges.to_pylist(), *moved.to_pylist())}
    kept = [e for e in model.values() if e["time"] != 39 and 0 not in (e["src"], e["dst"])]
    kept.sort(key=lambda edge: (edge["time"], edge["id"]))
    expected = [(each["src"], each["dst"], each["time"], each["x"]) for each in kept]

    assert rows(dataset, ORDERED) == expected
    info = dataset.info()
    assert (info["num_edges"], info["num_nodes"], info["time"]["last"]) == (len(kept), 49, 38)
    assert info["edge_types"] == {"edge": len(kept)} and dataset.to_ids([0], missing=-1) == [-1]
    dataset.verify()
    dataset.export(tmp_path / "e.parquet")
    assert peer("pyarrow.parquet").read_table(tmp_path / "e.parquet").to_pylist() == kept
    dataset.export(tmp_path / "copy")
    assert rows(ag.open(tmp_path / "copy"), ORDERED) == expected
    ag.open(tmp_path / "copy").verify()
    dataset.report(tmp_path / "report.html")
    assert f">{len(kept)}<" in (tmp_path / "report.html").read_text()
    assert dataset.to_networkx().number_of_edges() == len(kept)
    peer("torch_geometric")
    assert dataset.to_pyg().t.tolist() == [each["time"] for each in kept]
    peer("dask.dataframe")
    assert sorted(dataset.to_dask()["id"].compute()) == sorted(each["id"] for each in kept)

    class Row(ag.Batchable):
        id: int

    batches = dataset.batches("SELECT id FROM edges", Row, 64)
    assert sorted(n for batch in batches for n in batch.id.tolist()) == sorted(
        e["id"] for e in kept
    )
    compacted = dataset.compact(progress=False)
    assert rows(compacted, ORDERED) == expected
    compacted.verify()


def test_a_large_delete_drops_or_rewrites_files_and_numbers_are_not_reused(tmp_path):
    for day in range(3):
        times = pa.table(
            {"src": ["a"] * 10, "dst": [f"d{day}"] * 10, "time": range(day * 10, day * 10 + 10)}
        )
        dataset = convert(times, tmp_path, mode="append")
    dataset.delete("eid = 29")
    dataset.expire(15).delete("key = 'd2'", "nodes")
    edges = Snapshot.open(tmp_path).meta.tables["edges"]
    assert [(file.version, file.rows) for file in edges.files if file.rows] == [(2, 5)]
    assert not edges.deletes
    dataset = convert(pa.table({"src": ["a"], "dst": ["d2"], "time": [0]}), tmp_path, mode="append")
    assert rows(dataset, "SELECT eid, dst FROM edges ORDER BY eid DESC LIMIT 1") == [(30, 4)]
    empty = dataset.delete("true", "nodes").compact(progress=False)
    assert (empty.num_edges, empty.num_nodes, rows(empty, "FROM edges")) == (0, 0, [])
    empty.verify()
    empty.report(tmp_path / "report.html")


def test_expire_keeps_each_nodes_state(tmp_path):
    day = [datetime.date(2024, 1, number) for number in range(1, 6)]
    states = pa.table({"k": list("aaab"), "t": [day[0], day[1], day[3], day[0]], "v": [1, 2, 3, 4]})
    tables = [
        ag.Edges(pa.table({"src": ["a", "a"], "dst": ["b", "b"], "time": [day[1], day[2]]})),
        ag.Nodes(states, key="k", time="t", features=["v"]),
        ag.Nodes(states, key="k", time="t", label="v"),
    ]
    dataset = convert(tables, tmp_path).expire(day[2])
    assert column(dataset, "SELECT eid FROM edges") == [1]
    assert column(dataset, "SELECT v FROM node_events ORDER BY v") == [2, 3, 4]
    assert column(dataset, "SELECT v FROM node_labels") == [3]
    assert dataset.expire("2024-01-03T01:00:00+01:00").version == dataset.version
    assert not rows(dataset.delete("v = 3", "node_labels"), "FROM node_labels")


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda ds: ds.delete("time >"), ag.QueryError, "Nothing was deleted"),
        (lambda ds: ds.delete("nope = 1"), ag.QueryError, "nope"),
        (lambda ds: ds.delete("false) OR (true"), ag.QueryError, "Nothing was deleted"),
        (lambda ds: ds.delete("false, true"), ag.QueryError, "Nothing was deleted"),
        (lambda ds: ds.delete("true LIMIT 1"), ag.QueryError, "Nothing was deleted"),
        (lambda ds: ds.delete("true WHERE eid = 1"), ag.QueryError, "Nothing was deleted"),
        (lambda ds: ds.delete("true FROM nodes"), ag.QueryError, "Nothing was deleted"),
        (lambda ds: ds.delete(" "), ag.ArgumentError, "must be an SQL condition"),
        (lambda ds: ds.delete(None), ag.ArgumentTypeError, "must be an SQL condition"),
        (lambda ds: ds.delete("true", "node_events"), ag.ArgumentError, "one of edges, nodes"),
        (lambda ds: ds.expire("last week"), ag.ArgumentError, "not a time"),
        (lambda ds: ds.expire(None), ag.ArgumentTypeError, "must be ticks"),
        (lambda ds: ds.erase(["nobody"]), ag.UnknownKeyError, "nothing was erased"),
        (lambda ds: ds.erase([1], cascade=["knows"]), ag.ArgumentError, "no relation 'knows'"),
        (lambda ds: ds.delete("src"), ag.QueryError, "is no condition, but BIGINT"),
        (lambda ds: ds.erase([1], type="cat"), ag.ArgumentError, "no node type 'cat'"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(tmp_path, change, error, message):
    dataset = convert(random_edges(100), tmp_path)
    before = files_of(tmp_path)
    with pytest.raises(error, match=message):
        change(dataset)
    assert files_of(tmp_path) == before


def test_erase_leaves_no_trace_in_any_version(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    dest, others = tmp_path / "g", [f"p{n}" for n in range(30)]
    people = pa.table(
        {"key": ["zelda-k", *others], "town": ["Hyrule"] + ["Oslo"] * 30}
        | {"pay": [1234567.0] + [1.0] * 30, "seq": [1] * 31, "op": ["c"] * 31}
    )
    typed = {"src_type": "person", "dst_type": "order", "edge_type": "placed"}

    def nodes(table):
        options = {"categorical": ["town"], "features": ["pay", "town"], "node_type": "person"}
        return ag.Nodes(table, key="key", sequence="seq", deleted="op = 'd'", **options)

    def upsert(*changes, **options):
        edges = ag.Edges(feed_table(changes), **typed, **FEED_OPTIONS)
        return convert(edges, dest, mode="upsert", **options)

    convert(nodes(people), dest)
    upsert(
        (987654321, "zelda-k", "her-order", 99, 7654321.0, 1, "c"),
        (50, "zelda-k", "passed-on", 0, 1.0, 1, "c"),
        *((n, key, f"o{n}", n + 1, 1.0, 1, "c") for n, key in enumerate(others)),
    ).tag("early")
    upsert((50, "p1", "passed-on", 3, 1.0, 2, "u"), delete_of(3, 2)).graph().materialize()
    bad = people.slice(0, 1).set_column(3, "seq", [[2]])
    convert(nodes(bad), dest, mode="append", on_error="skip")
    convert(nodes(bad.set_column(4, "op", [["d"]])), dest, mode="upsert")
    dataset = ag.open(dest).compact(progress=False)
    versions = range(1, dataset.version + 1)
    query = "FROM edges WHERE src_key != 'zelda-k' ORDER BY eid"
    before = [rows(ag.open(dest, version=n), query) for n in versions[1:]]
    secrets = ["zelda-k", "Hyrule", "her-order", 1234567.0, 7654321.0, 987654321]
    assert all(holders(each, tmp_path) for each in secrets)

    dataset = dataset.erase("zelda-k", type="person", cascade=["placed"])
    assert {each: holders(each, tmp_path) for each in secrets} == {each: [] for each in secrets}
    assert [
        rows(ag.open(dest, version=n), "FROM edges ORDER BY eid") for n in versions[1:]
    ] == before
    for number in (*versions, dataset.version):
        ag.open(dest, version=number).verify()
    assert ag.open(dest, version="early").info()["time"]["last"] == 30
    assert dataset.to_ids("passed-on", type="order") >= 0
    assert dataset.graph().node_features(dataset.to_ids(["p0"], "person")).tolist() == [[1, 1]]
    assert upsert((3, "p3", "o3", 4, 1.0, 1, "c")).num_edges == dataset.num_edges


def test_erase_takes_the_highest_kept_id_out_of_the_metadata(tmp_path):
    dataset = convert(
        pa.table({"src": [1, 2], "dst": [2, 87654321]}), tmp_path, ids="keep", binary=False
    )
    dataset.delete("id = 87654321", "nodes").erase([87654321, 5]).verify()
    assert not holders(87654321, tmp_path)


def test_erase_reaches_a_dataset_of_the_first_release(tmp_path):
    shutil.copytree(ROOT / "tests/storage/released/format-1", tmp_path / "old")
    old = Snapshot.open(tmp_path / "old")
    (number,) = next(old.scan("nodes", ["id"], old.meta.tables["nodes"].declaring))["id"][
        :1
    ].to_pylist()
    dataset = ag.open(tmp_path / "old")
    key, kind = rows(dataset, f"SELECT key, type_name FROM nodes WHERE id = {number}")[0]
    nodes = rows(dataset, f"FROM nodes WHERE id != {number} ORDER BY id")
    for each in (dataset.erase([key], kind), ag.open(tmp_path / "old", version=2)):
        assert rows(each, "FROM nodes ORDER BY id") == nodes
        each.verify()


def test_erase_may_take_every_node_that_the_first_release_declared_late(tmp_path):
    shutil.copytree(ROOT / "tests/storage/released/format-1", tmp_path / "old")
    old, dataset = Snapshot.open(tmp_path / "old"), ag.open(tmp_path / "old")
    (late,) = old.scan("nodes", ["key", "type"], old.meta.tables["nodes"].declaring)
    for node in late.to_pylist():
        dataset = dataset.erase([node["key"]], node["type"])
    nodes = rows(dataset, "FROM nodes ORDER BY id")
    assert rows(dataset.compact(progress=False), "FROM nodes ORDER BY id") == nodes


def test_erase_forgets_no_delete_of_another_edge(tmp_path):
    def feed(kind, *changes):
        edges = ag.Edges(feed_table(changes), edge_type=kind, **FEED_OPTIONS)
        return convert(edges, tmp_path, mode="upsert", binary=False)

    # Review 1 has the row key of the erased node's order, and review 2 that node's own key.
    reviews = [(key, "ann", "pen", 0, 1.0, 1, "c") for key in (1, 2)]
    feed("order", (1, "2", "pen", 0, 1.0, 1, "c"))
    feed("review", *reviews)
    feed("review", delete_of(1, 2), delete_of(2, 2)).erase(["2"])
    assert feed("review", *reviews).num_edges == 0


def test_erase_blanks_the_categories_of_a_node_that_was_vacuumed(tmp_path):
    table = pa.table({"src": ["ann", "zelda"], "dst": ["cy", "cy"], "town": ["Oslo", "Hyrule"]})
    dataset = convert(table, tmp_path, categorical=["town"], binary=False)
    dataset = dataset.delete("key = 'zelda'", "nodes").vacuum(datetime.timedelta(0))
    assert holders("Hyrule", tmp_path)
    dataset = dataset.erase(["zelda"])
    assert not holders("Hyrule", tmp_path)
    with pytest.raises(ag.UnknownKeyError):
        dataset.erase(["zelda"])


def test_erase_knows_a_type_that_a_restore_has_undone(tmp_path):
    for key, kind in (("ann", "user"), ("zelda", "seller")):
        nodes = ag.Nodes({"key": [key]}, key="key", node_type=kind)
        dataset = convert(nodes, tmp_path, mode="append", binary=False)
    dataset.restore(1).erase(["zelda"], "seller")
    assert not holders("zelda", tmp_path)


def test_the_commands(tmp_path):
    def run(command, *arguments):
        result = CliRunner().invoke(main, [command, str(tmp_path / "g"), *map(str, arguments)])
        assert result.exit_code == 0, result.output
        return result.output

    convert(pa.table({"src": range(6), "dst": [9] * 6, "time": range(6)}), tmp_path / "g")
    assert "Edges: 6 before, 5 now." in run("delete", "src_key = 5")
    run("delete", "--where", "key = 4", "--table", "nodes")
    run("expire", "--before", 1)
    (tmp_path / "keys").write_bytes(b"2\r\n")
    run("erase", 1, "--keys-from", tmp_path / "keys")
    assert column(ag.open(tmp_path / "g"), "SELECT src_key FROM edges") == [3]


def test_an_erasure_that_finds_nothing_still_removes_the_index_of_vacuumed_versions(tmp_path):
    dataset = convert({"src": ["a", "b"], "dst": ["b", "c"], "x": [4321.5, 1.0]}, tmp_path)
    dataset.graph(features=["x"]).materialize()
    with pytest.raises(ag.UnknownKeyError):
        dataset.erase(["nobody"], progress=False)
    assert holders(4321.5, tmp_path / ".index")
    dataset = dataset.delete("key = 'a'", "nodes", progress=False).vacuum(datetime.timedelta(0))
    with pytest.raises(ag.UnknownKeyError):
        dataset.erase(["a"], progress=False)
    assert not holders(4321.5, tmp_path)

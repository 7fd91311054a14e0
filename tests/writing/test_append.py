import os
import pickle
import shutil
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest

import arrowgraph as ag
from arrowgraph.binary import MemoryGraph
from arrowgraph.decoders import EdgeListDecoder
from arrowgraph.storage.commit import transaction
from arrowgraph.storage.snapshot import Snapshot
from tests.datasets import column, convert, files_of, random_edges, rows


def append(source, dest, **options):
    return convert(source, dest, mode="append", **options)


@pytest.mark.parametrize("text_keys", [False, True])
def test_appends_and_a_compaction_equal_one_conversion(tmp_path, text_keys):
    table = random_edges(900, nodes=300, times=20, text_keys=text_keys)
    table = table.append_column("type", [np.char.add("t", (np.arange(900) // 250).astype(str))])
    options = {"features": ["x"], "partitions": 2}
    whole = convert(table, tmp_path / "whole", **options)
    append(table.slice(0, 400), tmp_path / "d", **options)
    before = files_of(tmp_path / "d")
    append(table.slice(400, 200), tmp_path / "d")
    grown = append(table.slice(600), tmp_path / "d")

    after = files_of(grown.path)
    assert [name for name in before if before[name] != after[name]] == ["meta.json"]
    assert rows(grown, "FROM edges ORDER BY time, eid") == rows(whole, "FROM edges")
    assert rows(grown, "FROM nodes ORDER BY id") == rows(whole, "FROM nodes")
    assert MemoryGraph(str(grown.path)).meta.partition_count == 6
    grown.verify()

    compacted = grown.compact(progress=False)
    assert compacted.version == 4
    for view in ("edges", "nodes"):
        assert rows(compacted, f"FROM {view}") == rows(whole, f"FROM {view}")
    compacted.vacuum(timedelta(0))
    ours, theirs = (
        {name: data for name, data in files_of(each.path).items() if "_versions" not in name}
        for each in (compacted, whole)
    )
    assert len(ours) == len(theirs)
    assert {n: ours[n] for n in ours if "_" in n} == {n: theirs[n] for n in theirs if "_" in n}
    compacted.verify()
    assert compacted.compact(progress=False).version == 4


def test_an_open_dataset_keeps_its_version_until_files_go(tmp_path):
    first = convert(random_edges(10), tmp_path / "d")
    copy = pickle.dumps(first)
    second = append(random_edges(5), first.path)
    for reader in (first, pickle.loads(copy)):
        assert (reader.version, column(reader, "SELECT count(*) FROM edges")) == (1, [10])
    third = second.compact(progress=False)
    assert column(first, "SELECT count(*) FROM edges") == [10]
    third.vacuum(timedelta(0))
    with pytest.raises(ag.StaleDatasetError, match="was vacuumed"):
        first.sql("FROM edges")
    convert(random_edges(3), first.path, mode="overwrite")
    with pytest.raises(ag.StaleDatasetError, match="was overwritten"):
        third.sql("FROM edges")


def test_the_stored_options_are_reused(tmp_path):
    (tmp_path / "1.txt").write_text("x;13/01/2020;a;b;1,5\n")
    (tmp_path / "2.txt").write_text("007;02/01/2020;b;c;2,5\n")
    names = ["note", "day", "caller", "callee", "cost"]
    options = {"src": "caller", "dst": "callee", "time": "day", "features": ["cost"]}
    convert(tmp_path / "1.txt", tmp_path / "d", names=names, binary=False, **options)
    dataset = append(tmp_path / "2.txt", tmp_path / "d")
    assert rows(dataset, "SELECT timestamp::DATE::TEXT, src, dst, note, cost FROM edges") == [
        ("2020-01-13", 0, 1, "x", 1.5),
        ("2020-01-02", 1, 2, "007", 2.5),
    ]
    assert not list(dataset.path.glob("*.index"))


class TestRerun:
    @pytest.fixture
    def folder(self, tmp_path):
        (tmp_path / "in/day=1").mkdir(parents=True)
        (tmp_path / "in/day=1/e.csv").write_text("src,dst\n0,1\n")
        append(tmp_path / "in", tmp_path / "d")
        return tmp_path

    def test_a_file_that_is_in_is_skipped(self, folder, capsys):
        assert append(folder / "in", folder / "d").version == 1
        assert "e.csv is already in the dataset" in capsys.readouterr().err
        (folder / "in/day=2").mkdir()
        (folder / "in/day=2/e.csv").write_text("src,dst\n1,0\n")
        dataset = append(folder / "in", folder / "d")
        assert rows(dataset, "SELECT src, day FROM edges") == [(0, 1), (1, 2)]

    def test_content_counts_and_not_the_name_or_date(self, folder):
        file = folder / "in/day=1/e.csv"
        os.utime(file, (0, 0))
        assert append([file, shutil.copy(file, folder / "copy.csv")], folder / "d").version == 1
        file.write_text("src,dst\n1,1\n")
        assert append(file, folder / "d").num_edges == 2

    def test_a_file_may_be_read_again_as_something_else(self, folder):
        assert append(folder / "in", folder / "d", src="dst", dst="src").num_edges == 2

    def test_a_grown_file_is_refused(self, folder):
        (folder / "in/day=1/e.csv").write_text("src,dst\n0,1\n1,0\n")
        with pytest.raises(ag.InputError, match="has grown"):
            append(folder / "in", folder / "d")


def test_nodes_categories_and_types_grow_and_keep_their_numbers(tmp_path):
    def tables(users, edges):
        return [
            ag.Nodes(users, key="k", node_type="user", features=["plan"], categorical=["plan"]),
            ag.Edges(edges, src_type="user", dst_type="user"),
        ]

    convert(tables({"k": ["a"], "plan": ["pro"]}, {"src": ["a"], "dst": ["b"]}), tmp_path / "d")
    users = {"k": ["c", "b"], "plan": ["free", "pro"], "age": [1, 2]}
    items = ag.Edges({"src": ["b"], "dst": ["b"]}, src_type="user", dst_type="item")
    dataset = append([ag.Nodes(users, key="k", node_type="user"), items], tmp_path / "d")
    query = "SELECT id, key, type, declared, enum_code(plan), age FROM nodes ORDER BY id"
    expected = [
        (0, "a", 0, True, 0, None),
        (1, "b", 0, True, 0, 2),
        (2, "c", 0, True, 1, 1),
        (3, "b", 1, True, None, None),
    ]
    for _ in ("appended", "compacted"):
        assert (rows(dataset, query), dataset.num_nodes) == (expected, 4)
        graph = MemoryGraph(str(dataset.path))
        assert graph.meta.node_count_per_type == [3, 1]
        assert graph.node_features([2], [[0, 1]], np.int32).tolist() == [[1]]
        dataset.verify()
        dataset = dataset.compact(progress=False)
    with pytest.raises(ag.ArgumentError, match="several edge tables"):
        append({"src": ["a"], "dst": ["b"]}, dataset.path)
    assert (
        append({"src": ["a"], "dst": ["b"]}, dataset.path, edge_type="user_to_item").num_edges == 3
    )


def test_a_feature_that_widens_gets_new_binaries(tmp_path):
    convert({"src": [0], "dst": [1], "x": [2]}, tmp_path / "d", features=["x"])
    dataset = append({"src": [1], "dst": [0], "x": [0.5]}, tmp_path / "d")
    graph = MemoryGraph(str(dataset.path))
    assert graph.edge_features([0, 1], [1, 0], [0, 0], [[0, 1]], np.float64).tolist() == [
        [2],
        [0.5],
    ]
    dataset.verify()


def test_decoded_records_append_and_declare_earlier_endpoints(tmp_path):
    convert(["5,-1,0,1", "5,0,9,1"], tmp_path / "d", decoder=EdgeListDecoder())
    with pytest.raises(ag.ArgumentError, match="made with the decoder"):
        append(["9,-1,1,2"], tmp_path / "d")
    dataset = append(["9,-1,1,2"], tmp_path / "d", decoder=EdgeListDecoder())
    assert rows(dataset, "SELECT id, type, weight FROM nodes ORDER BY id") == [(5, 0, 1), (9, 1, 2)]
    dataset.verify()


FIRST = {"src": [0], "dst": [1], "time": [5], "x": [[1.0, 2.0]]}


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"time": [5.5]}, {}, "row 1: .* is finer than the dataset's unit 's'"),
        ({"time": [5.5]}, {"on_error": "skip"}, "is finer than"),
        ({"src": ["a"]}, {}, "'a' is not a plain 64-bit integer"),
        ({"src": [-2]}, {}, "-2 is negative"),
        ({"x": [[1.0]]}, {}, "has 2 values a row in the dataset, but 1 here"),
        ({"y": [1]}, {"features": ["y"]}, "same features"),
        ({}, {"ids": "dense"}, "cannot change"),
        ({}, {"binary": False}, "must write them too"),
        ({}, {"time_unit": "r"}, "order only"),
        ({}, {"src_type": "a", "dst_type": "b"}, "share one key space"),
    ],
)
def test_an_append_that_does_not_fit_changes_nothing(tmp_path, change, options, message):
    dataset = convert(FIRST, tmp_path / "d", features=["x"], time_unit="s")
    before = files_of(dataset.path)
    with pytest.raises(ag.ArrowGraphError, match=message):
        append(pa.table(FIRST | change), dataset.path, **options)
    assert files_of(dataset.path) == before


def test_an_append_cannot_change_a_node(tmp_path):
    convert({"src": [1], "dst": [2]}, tmp_path / "d")
    with pytest.raises(ag.InputError, match="row 2: an append cannot change a node"):
        append(ag.Nodes({"id": [3, 1], "x": [5, 6]}, key="id", features=["x"]), tmp_path / "d")


def test_a_second_writer_fails_clearly(tmp_path):
    dataset = convert(random_edges(5), tmp_path / "d")
    with transaction(dataset.path, may_exist=True) as first:
        with pytest.raises(ag.ConcurrentWriteError, match="Another process is writing"):
            append(random_edges(5), dataset.path)
        assert first.scratch.exists()
    assert append(random_edges(5), dataset.path).num_edges == 10


def test_equal_files_in_different_partition_folders_are_both_taken(tmp_path):
    for day in (1, 2):
        (folder := tmp_path / "in" / f"time={day}").mkdir(parents=True)
        (folder / "part.csv").write_text("src,dst\n1,2\n")
        dataset = append(tmp_path / "in", tmp_path / "d", binary=False)
    assert column(dataset, "SELECT time FROM edges") == [1, 2]


def test_edges_between_new_node_types_get_a_type_of_their_own(tmp_path):
    edges = {"src": [1], "dst": [2]}
    append(edges, tmp_path, src_type="user", dst_type="item", binary=False)
    dataset = append(edges, tmp_path, src_type="shop", dst_type="city")
    assert column(dataset, "SELECT type_name FROM edges") == ["user_to_item", "shop_to_city"]


@pytest.mark.parametrize("features", [[], ["amount"]])
def test_a_decimal_comma_holds_for_later_files_that_show_no_mark(tmp_path, features):
    for number, amount in enumerate(["1.234,5", "2.345", "3,125", "0.5"]):
        (file := tmp_path / f"{number}.csv").write_text(f"src;dst;amount\n1;2;{amount}\n")
        dataset = convert(file, tmp_path / "d", mode="append", features=features, binary=False)
    assert column(dataset, "SELECT amount FROM edges ORDER BY eid") == [1234.5, 2345, 3.125, 0.5]


def test_an_explicit_empty_list_is_not_filled_from_the_dataset(tmp_path, capsys):
    first = {"src": [0], "dst": [1], "time": [1], "x": [2.0]}
    convert(first, tmp_path, features=["x"], edge_type="a")
    convert(first, tmp_path, mode="append", features=[], edge_type="b")
    convert(first, tmp_path, mode="append", edge_type="b")
    convert(first, tmp_path, mode="append", edge_type="a")
    with pytest.raises(ag.InputError, match="no features are asked for, but it has values in 'x'"):
        convert(first, tmp_path, mode="append", features=[], edge_type="a")
    bare = ag.Edges({"src": [0], "dst": [1], "time": [1]}, features=[], edge_type="a")
    dataset = convert(bare, tmp_path, mode="append")
    assert "The new edges have no features" in capsys.readouterr().err
    assert dataset.graph().edge_x.flatten().tolist() == [2, 0, 0, 2, 0]
    assert rows(dataset, "SELECT x FROM edges ORDER BY eid") == [(2,)] * 4 + [(None,)]
    dataset.verify()


@pytest.mark.parametrize("zones", [(None, "UTC"), ("UTC", None), ("Asia/Tokyo", "Europe/Paris")])
def test_times_in_another_zone_stay_in_their_column(tmp_path, capsys, zones):
    for number, (unit, zone) in enumerate(zip(("ms", "us"), zones, strict=True)):
        seen = pa.array([3600 * number], pa.timestamp("s", zone)).cast(pa.timestamp(unit, zone))
        nested = pa.StructArray.from_arrays([pa.ListArray.from_arrays([0, 1], seen)], ["all"])
        table = pa.table({"src": [0], "dst": [1], "seen": seen, "nested": nested})
        dataset = convert(table, tmp_path, mode="append")
    assert dataset.sql("FROM edges").columns[-2:] == ["seen", "nested"]
    assert "without one counts as UTC" in capsys.readouterr().err
    query = "SELECT epoch(seen), epoch(nested.all[1]) FROM edges ORDER BY eid"
    assert rows(dataset, query) == [(0, 0), (3600, 3600)]
    assert rows(dataset.compact(), query) == [(0, 0), (3600, 3600)]


def test_widening_opens_a_file_no_more_often_for_more_columns(tmp_path, monkeypatch):
    scans, scan = [], Snapshot.scan
    monkeypatch.setattr(Snapshot, "scan", lambda *a, **k: scans.append(a[1]) or scan(*a, **k))
    for value, mode in ((1, "create"), (0.5, "append")):
        table = {"src": [0], "dst": [1]} | {f"c{n}": [value] for n in range(30)}
        convert(table, tmp_path, mode=mode, binary=False)
    assert scans.count("edges") == 1

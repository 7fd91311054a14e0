"""The key index against the `nodes` view, which is its plain twin."""

import os
import shutil

import numpy as np
import pyarrow as pa
import pytest

import arrowgraph as ag
from arrowgraph.storage import key_files, key_index
from arrowgraph.storage.snapshot import Snapshot
from tests.datasets import convert, files_of, random_edges, rows
from tests.support import ROOT

KINDS = {
    "kept": ({"ids": "keep"}, {}, False),
    "typed numbers": ({}, {"src_type": "a", "dst_type": "b"}, False),
    "typed text": ({}, {"src_type": "a", "dst_type": "b"}, True),
}


def assert_as_in_sql(ds, candidates=()):
    nodes = rows(ds, "SELECT id, key, type_name FROM nodes ORDER BY id")
    ids, keys, names = map(list, zip(*nodes, strict=True))
    assert ds.to_keys([*ids, -1]).tolist() == [*keys, None]
    assert [ds.to_keys(each) for each in ids] == keys
    for name in ds.info()["node_types"]:
        own = {key: id for id, key, type in nodes if type == name}
        asked = [*keys, *candidates, *keys]
        expected = [own.get(key, -1) for key in asked]
        assert ds.to_ids(np.array(asked * 3), name, -1).tolist() == expected * 3
        assert [ds.to_ids(key, name, -1) for key in asked] == expected
    table = ds.node_table(ids)
    assert table.num_columns == 2 or table["type_name"].to_pylist() == names
    for gone in sorted({*range(max(ids) + 2)} - {*ids})[:3]:
        with pytest.raises(ag.UnknownKeyError):
            ds.to_keys([gone])


def key_folders(folder):
    return sorted(folder.glob(".index/*/keys*"))


@pytest.mark.parametrize("kind", KINDS)
def test_keys_are_right_after_every_kind_of_change(tmp_path, monkeypatch, kind):
    options, types, text = KINDS[kind]
    if types:  # so that keys collide, and the table is sorted in pieces
        hash_one, hash_many = key_index._hash, key_index._hashes
        monkeypatch.setattr(key_index, "_hash", lambda key: hash_one(key) & 7 << 61)
        monkeypatch.setattr(key_index, "_hashes", lambda keys: hash_many(keys) & np.uint64(7 << 61))
        monkeypatch.setattr(key_index, "_SORTED_TOGETHER", 16)
    candidates = [f"n{n}" if text else n for n in range(0, 130, 3)]

    def append(count, seed):
        edges = ag.Edges(random_edges(count, seed=seed, nodes=120, text_keys=text), **types)
        return convert(edges, tmp_path, mode="append", binary=False, **options)

    def upsert(keys):
        nodes = ag.Nodes({"key": keys, "y": keys}, key="key", node_type=types.get("src_type"))
        return convert(nodes, tmp_path, mode="upsert")

    first = append(90, 0)
    assert_as_in_sql(first, candidates)
    changes = [
        lambda: append(6, 1),
        lambda: upsert(candidates[:4]),
        lambda: ds.delete("id % 40 = 3", table="nodes", progress=False),
        lambda: upsert(candidates[1:3]),
        lambda: append(60, 2),
        lambda: ds.delete("id % 3 = 0", table="nodes", progress=False),
        lambda: ds.restore(4),
        lambda: ds.compact(progress=False),
    ]
    for change in changes:
        ds = change()
        assert_as_in_sql(ds, candidates)
        assert rows(ds, "SELECT count(*) - count(DISTINCT (type, key)) FROM nodes") == [(0,)]
    assert len(key_folders(tmp_path)) == 1
    assert_as_in_sql(first, candidates)  # its files have left the index


def test_format_1_is_indexed_in_the_cache_if_its_folder_is_read_only(tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "tests/storage/released/format-1", tmp_path / "graph")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(os, "access", lambda *arguments: False)
    assert_as_in_sql(ag.open(folder))
    assert not key_folders(folder) and list(tmp_path.glob("cache/*/*/nodes-*/keys*"))
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert_as_in_sql(ag.open(folder))


@pytest.fixture
def people(tmp_path):
    keys = [f"person {n} é" for n in range(300)]
    return convert({"src": keys, "dst": keys[::-1]}, tmp_path / "people", binary=False)


def test_keys_may_come_from_any_collection(tmp_path):
    ds = convert({"src": ["ann"], "dst": ["7"]}, tmp_path, binary=False)
    for keys in ({"7": 0}.keys(), {0: "7"}.values(), {"7"}, iter(["7"])):
        assert ds.to_ids(keys, missing=-1).tolist() == [1]
    assert ds.to_keys(map(int, "10")).tolist() == ["7", "ann"]
    assert ds.to_ids(["\ud800", 7, None, "ann"], missing=-1).tolist() == [-1, 1, -1, 0]


def test_neither_a_look_up_nor_an_append_reads_indexed_keys_again(people, monkeypatch):
    known, read, scan = people.to_ids("person 7 é"), [], Snapshot.read

    def noting(self, files, schema):
        read.extend(file.version for file in files if file.path.startswith("nodes"))
        return scan(self, files, schema)

    monkeypatch.setattr(Snapshot, "read", noting)
    [file] = people.path.glob("nodes/*")
    file.write_bytes(bytes(len(whole := file.read_bytes())))  # DuckDB would fail on it
    ds = convert({"src": ["person 7 é"], "dst": ["new"]}, people.path, mode="append")
    assert ds.to_ids(["person 7 é", "new"]).tolist() == [known, 300]
    file.write_bytes(whole)
    assert rows(ds, "SELECT src, dst FROM edges WHERE eid = 300") == [(known, 300)]
    assert set(read) == {2}


@pytest.mark.parametrize("always_checked", [0, 1 << 20])
def test_a_damaged_index_is_built_again(people, monkeypatch, always_checked):
    monkeypatch.setattr(key_files, "ALWAYS_CHECKED_BYTES", always_checked)
    expected = people.to_ids(["person 7 é", "person 299 é"]).tolist()
    [folder] = key_folders(people.path)
    for path in sorted(folder.iterdir()):
        whole = path.read_bytes()
        for damaged in (whole[:-1], b"\xff" * len(whole)):
            path.write_bytes(damaged)
            os.utime(path, (1, 1))
            assert ag.open(people.path).to_ids(["person 7 é", "person 299 é"]).tolist() == expected
            assert path.read_bytes() == whole or path.name == "manifest"


def test_an_erasure_leaves_no_key_in_the_index(people, monkeypatch):
    def holders():
        return [name for name, data in files_of(people.path).items() if b"person 77 " in data]

    people.to_ids("person 77 é")
    assert any(name.startswith(".index") for name in holders())
    shutil.rmtree(people.path / ".index")
    publish = key_files._publish

    def overtaken(snapshot, draft, target):
        """The erasure does not see the draft, as if it were made just afterwards."""
        monkeypatch.setattr(key_files, "_publish", publish)
        aside = draft.folder.rename(people.path.parent / "aside")
        people.erase(["person 77 é"], progress=False)
        target.parent.mkdir(parents=True)
        aside.rename(draft.folder)
        publish(snapshot, draft, target)

    monkeypatch.setattr(key_files, "_publish", overtaken)
    with pytest.raises(ag.StaleDatasetError):
        ag.open(people.path).to_ids("person 77 é")
    assert people.to_ids(["person 77 é", "person 0 é"], missing=-1).tolist() == [-1, 0]
    assert not holders()


def test_edges_are_found_by_their_row_keys(tmp_path):
    edges = random_edges(200).append_column("id", pa.array([f"e{n}" for n in range(200)]))
    convert(edges, tmp_path, row_key="id", binary=False)
    ds = convert(edges.slice(5, 3), tmp_path, mode="upsert").delete("id IN ('e6', 'e9')")
    index, stored = (
        key_index.KeyIndex(ds._snapshot, "edges", "id"),
        dict(rows(ds, "SELECT id, eid FROM edges")),
    )
    asked = [f"e{n}" for n in range(210)]
    assert index.find(pa.array(asked)).ids.tolist() == [stored.get(key, -1) for key in asked]
    assert [index.find_one(key) is not None for key in asked] == [key in stored for key in asked]

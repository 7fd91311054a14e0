import json
import shutil
from unittest.mock import Mock

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import arrowgraph as ag
from arrowgraph.storage.files import checksum
from arrowgraph.storage.meta import Meta
from tests.datasets import convert, random_edges


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return convert(random_edges(200), tmp_path_factory.mktemp("whole"), features=["x"]).path


@pytest.fixture
def folder(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "d")


def change_meta(folder, change=lambda document: None):
    """Also renews the checksums, so that only the deeper checks can notice."""
    document = json.loads((folder / "meta.json").read_text())
    ours = document["arrowgraph"]
    for file in (*ours["binary_files"], *(f for t in ours["tables"].values() for f in t["files"])):
        path = folder / file["path"]
        file.update(size=path.stat().st_size, checksum=checksum(path))
    change(document)
    (folder / "meta.json").write_text(json.dumps(document))


def flip(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


def test_every_damaged_file_is_named(folder):
    assert str(ag.open(folder).verify()).startswith("OK: 13 files")
    (edges,) = (folder / "edges").iterdir()
    flip(edges, 100)
    (folder / "node_0_0.map").unlink()
    (folder / "edge_0_0.alias").write_bytes(b"")
    with pytest.raises(ag.DatasetError) as raised:
        ag.open(folder).verify()
    for part in (f"{edges.name} does not have the", "map is missing", "alias has 0 bytes"):
        assert part in str(raised.value)


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("edges", lambda t: t.slice(1), "has 199 rows"),
        ("edges", lambda t: t[::-1], "not in order of time and eid"),
        ("edges", lambda t: t.set_column(0, "eid", pc.add(t["eid"], 1)), "each eid"),
        ("edges", lambda t: t.set_column(2, "dst", pc.add(t["dst"], 1)), "dst 50, which is not"),
        ("edges", lambda t: t.set_column(5, "time", pc.add(t["time"], 1)), "another time range"),
        ("edges", lambda t: t.set_column(6, "x", pc.negate(t["x"])), "binaries' edges are not"),
        ("nodes", lambda t: t.take([0, *range(len(t) - 1)]), "repeats an id"),
    ],
)
def test_wrong_rows_are_found(folder, table, change, message):
    (path,) = (folder / table).iterdir()
    pq.write_table(change(pq.read_table(path)), path)
    change_meta(folder)
    with pytest.raises(ag.DatasetError, match=message):
        ag.open(folder).verify()


@pytest.mark.parametrize(
    ("name", "offset"),
    [("edge_0_0.index", 0), ("edge_0_0.timestamp", 8), ("edge_features_0_0.data", 0)],
)
def test_binaries_that_differ_from_the_parquet_are_found(folder, name, offset):
    flip(folder / name, offset)
    change_meta(folder)
    with pytest.raises(ag.DatasetError, match="binaries' edges are not those of edges/"):
        ag.open(folder).verify()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda document: document.update(edge_count=1), "other edge counts"),
        (lambda document: document["arrowgraph"].update(node_counts=[1]), "other counts by type"),
    ],
)
def test_wrong_counts_are_found(folder, change, message):
    change_meta(folder, change)
    with pytest.raises(ag.DatasetError, match=message):
        ag.open(folder).verify()


def test_damage_is_not_queried_appended_to_or_compacted(folder):
    convert(random_edges(5), folder, mode="append")
    edges = min((folder / "edges").iterdir())
    flip(edges, 100)
    with pytest.raises(ag.DatasetError, match=f"{edges.name} does not have the checksum"):
        ag.open(folder).compact(progress=False)
    edges.unlink()
    with pytest.raises(ag.DatasetError, match=f"{edges.name} is missing"):
        ag.open(folder).sql("FROM edges")
    with pytest.raises(ag.DatasetError, match=f"{edges.name} is missing"):
        convert(random_edges(5), folder, mode="append")


def test_meta_json_is_not_read_again_for_each_append(folder, monkeypatch):
    def reads():
        dataset, count = ag.open(folder), Mock(wraps=Meta.from_json)
        with monkeypatch.context() as patch:
            patch.setattr(Meta, "from_json", count)
            dataset.verify()
        return count.call_count

    before = reads()
    convert(random_edges(5), folder, mode="append")
    assert reads() == before

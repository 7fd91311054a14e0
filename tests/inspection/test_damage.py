import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

import arrowgraph as ag
from arrowgraph.storage.macros import tables_read
from tests.inspection.graphs import convert
from tests.support import peer

EDGES = 2000


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    rng = np.random.default_rng(0)
    keys = rng.integers(2**62, size=(2, EDGES))
    table = {"src": keys[0], "dst": keys[1], "time": range(EDGES), "x": rng.random(EDGES)}
    return convert(table, tmp_path_factory.mktemp("whole"), features="x", ids="dense").path


def damaged(whole, tmp_path, table, column):
    """A copy with one bit changed in the midst of a column's values, and the name of that file."""
    folder = shutil.copytree(whole, tmp_path / "graph")
    (path,) = (folder / table).iterdir()
    chunk = pq.read_metadata(path).row_group(0).column(pq.read_schema(path).get_field_index(column))
    data = bytearray(path.read_bytes())
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    data[start + chunk.total_compressed_size // 2] ^= 1
    path.write_bytes(data)
    return ag.open(folder), path.name


EDGE_READERS = {
    "csv": lambda ds, out: ds.export(out / "out.csv"),
    "avro": lambda ds, out: ds.export(out / "out.avro", limit=5),
    "chosen nodes": lambda ds, out: ds.export(out / "out.parquet", table="nodes", where="x > 0.5"),
    "dataset": lambda ds, out: ds.export(out / "trial"),
    "report": lambda ds, out: peer("matplotlib") and ds.report(out / "report.html"),
    "networkx": lambda ds, out: peer("networkx") and ds.to_networkx(),
    "pyg": lambda ds, out: peer("torch_geometric") and ds.to_pyg(),
    "dask": lambda ds, out: peer("dask") and ds.to_dask().compute(scheduler="sync"),
    "batches": lambda ds, out: next(iter(ds.batches("SELECT x FROM Edges", ag.DFRow, 5))),
}
KEY_READERS = {
    "to_ids": lambda ds, out: ds.to_ids([1], missing=-1),
    "to_keys": lambda ds, out: ds.to_keys([1]),
    "node_table": lambda ds, out: ds.node_table([1]),
    "append": lambda ds, out: convert(
        {"src": [1], "dst": [2], "time": [3], "x": [0.5]}, ds.path, mode="append"
    ),
    "export": lambda ds, out: ds.export(out / "out.csv", table="nodes"),
}


@pytest.mark.parametrize("reader", EDGE_READERS)
def test_whatever_reads_the_edges_finds_a_damaged_page(whole, tmp_path, reader):
    ds, name = damaged(whole, tmp_path, "edges", "x")
    with pytest.raises(ag.DatasetError, match=name):
        EDGE_READERS[reader](ds, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["graph"]


@pytest.mark.parametrize("small", [0, 2**30])
@pytest.mark.parametrize("reader", KEY_READERS)
def test_whatever_reads_the_keys_finds_a_damaged_page(whole, tmp_path, monkeypatch, reader, small):
    monkeypatch.setattr("arrowgraph.storage.snapshot._SMALL_FILE_BYTES", small)
    ds, name = damaged(whole, tmp_path, "nodes", "key")
    with pytest.raises(ag.DatasetError, match=name):
        KEY_READERS[reader](ds, tmp_path)
    assert ds.export(tmp_path / "edges.csv") == EDGES


def test_a_macro_reads_the_graph(whole):
    meta = ag.open(whole)._snapshot.meta
    assert tables_read(meta, 'SELECT id AS edges_out FROM "nodes"', None) == ["nodes"]
    for query in ("FROM degrees", "FROM k_hop(1, 2)"):
        assert set(tables_read(meta, query)) == {"edges", "nodes"}

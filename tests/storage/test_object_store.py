import io
import json
import os
import pickle
import subprocess
import sys
import uuid
from contextlib import nullcontext
from datetime import timedelta

import duckdb
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import torch

import arrowgraph as ag
from arrowgraph.data import DGDataLoader
from arrowgraph.decoders import EdgeListDecoder
from arrowgraph.hooks import RecencyNeighborHook
from arrowgraph.storage.commit import Transaction
from arrowgraph.storage.location import Remote, locate
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.storage.stores import ObjectStore
from tests.datasets import assert_tidy, column, convert, files_of, random_edges, rows
from tests.s3_server import KEY, SECRET, running_s3
from tests.support import peer

pytestmark = pytest.mark.long

EDGES = "FROM edges ORDER BY eid"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_s3(tmp_path_factory.mktemp("s3")) as started:
        yield started


@pytest.fixture
def uri(server):
    return f"s3://bucket/{uuid.uuid4().hex}/it's a=1 [d]"


def put(server, uri, table):
    data = io.BytesIO()
    (pq.write_table if uri.endswith(".parquet") else pyarrow.csv.write_csv)(table, data)
    server.files().pipe_file(uri, data.getvalue())


def test_a_dataset_in_s3_lives_as_a_local_one_does(server, uri, tmp_path):
    table = random_edges(600, text_keys=True)
    for dest in (uri, tmp_path / "d"):
        convert(table.slice(0, 400), dest, features=["x"], partitions=2)
        first = ag.open(dest)
        convert(table.slice(400), dest, mode="append")
    remote, local = ag.open(uri), ag.open(tmp_path / "d")
    assert (remote.path, first.version) == (uri, 1)
    assert rows(pickle.loads(pickle.dumps(remote)), EDGES) == rows(local, EDGES)
    assert remote.attach(duckdb.connect()).sql(EDGES).fetchall() == rows(local, EDGES)
    for name, data in files_of(local.path).items():
        assert "/" in name or "_" not in name or (Remote(uri) / name).read_bytes() == data
    remote.verify()
    assert_tidy(uri)
    stored = (Remote(uri) / "meta.json").read_bytes().decode()
    assert KEY not in stored and SECRET not in stored

    remote.compact(progress=False).verify()
    assert_tidy(uri)
    assert rows(remote, EDGES) == rows(local, EDGES)
    ag.open(uri, version=1).tag("first")
    remote.vacuum(timedelta(0))
    assert_tidy(uri)
    with pytest.raises(ag.StaleDatasetError, match="was vacuumed"):
        remote.sql(EDGES)
    assert rows(ag.open(uri).restore("first"), EDGES) == rows(first, EDGES)
    with pytest.raises(ag.DestinationError, match="already holds a dataset"):
        convert(table, uri)
    assert convert(table.slice(0, 5), uri, mode="overwrite", binary=False).num_edges == 5
    assert_tidy(uri)


@pytest.mark.parametrize("options", [{}, {"engine": "sql"}])
def test_training_from_s3_keeps_the_index_in_the_local_cache(uri, tmp_path, options):
    def neighbours(dest, **loading):
        graph = convert(random_edges(300), dest, features=["x"]).graph(**options)
        loader = DGDataLoader(
            graph, batch_size=100, hooks=[RecencyNeighborHook(num_nbrs=[3])], **loading
        )
        return torch.cat([batch.nbr_edge_x[0] for batch in loader])

    # A fork server, the default from Python 3.14, may have started before the credentials were set.
    in_a_worker = neighbours(uri, num_workers=1, multiprocessing_context="fork")
    assert torch.equal(in_a_worker, neighbours(tmp_path / "d"))
    assert_tidy(uri)
    cached = Snapshot.open(uri).index_dir()
    assert cached.is_relative_to(os.environ["XDG_CACHE_HOME"])
    assert options or any(cached.iterdir())


def test_a_time_filter_fetches_little(uri, monkeypatch):
    table = random_edges(400_000, times=10**6)
    dataset = convert(table, uri, memory_limit="128MB", binary=False)
    fetched, read_bytes = [], Remote.read_bytes

    def counting(self, start=None, end=None):
        data = read_bytes(self, start, end)
        fetched.append(len(data) * ("/edges/" in self.uri))
        return data

    monkeypatch.setattr(Remote, "read_bytes", counting)
    assert rows(dataset, "SELECT count(x) FROM edges WHERE time < 5000") == [
        ((table["time"].to_numpy() < 5000).sum(),)
    ]
    narrow = sum(fetched)
    fetched.clear()
    rows(ag.open(uri), "SELECT sum(x), sum(src), sum(time) FROM edges")
    assert 0 < narrow < sum(fetched) / 3


def test_sources_in_s3_go_by_their_uris(server, uri, tmp_path):
    folder = uri.removesuffix(" [d]")
    put(server, f"{folder}/1.parquet", random_edges(5))
    put(server, f"{folder}/2.parquet", random_edges(6))
    server.files().pipe_file(f"{folder}/bad.csv", b"src,dst\n1,2\n3,\n")
    server.files().pipe_file(f"{folder}/lines.txt", b"1,-1,0,1\n")
    server.files().pipe_file(f"{folder}/g.toml", b'[[edges]]\nsource = "2.parquet"')
    for _ in ("first", "rerun"):
        assert convert(f"{folder}/*.parquet", tmp_path / "a", mode="append").num_edges == 11
    assert Snapshot.open(tmp_path / "a").meta.sources[0]["path"] == f"{folder}/1.parquet"
    assert convert(f"{folder}/g.toml", tmp_path / "b").num_edges == 6
    assert (
        convert([f"{folder}/lines.txt"], tmp_path / "c", decoder=EdgeListDecoder()).num_nodes == 1
    )
    skipped = convert(f"{folder}/bad.csv", tmp_path / "d", on_error="skip")
    assert column(skipped, "SELECT file FROM rejects") == [f"{folder}/bad.csv"]
    for source, options, message in (
        ("bad.csv", {}, f"{folder}/bad.csv, line 3"),
        ("bad.csv", {"src": "x"}, f"{folder}/bad.csv: there is no column"),
        ("absent.csv", {}, f"no file or folder at {folder}/absent.csv"),
    ):
        with pytest.raises(ag.ArrowGraphError, match=message):
            convert(f"{folder}/{source}", tmp_path / "e", **options)
    with pytest.raises(ag.DestinationError, match="is not empty"):
        convert(random_edges(3), folder, mode="overwrite")


@pytest.mark.parametrize("mode", ["create", "append", "overwrite"])
def test_of_two_writers_only_one_wins(uri, monkeypatch, mode):
    if mode != "create":
        convert(random_edges(10), uri)
    commit = Transaction.commit

    def overtaken(self, meta, **more):
        monkeypatch.undo()
        convert(random_edges(7, seed=1), uri, mode=mode)
        return commit(self, meta, **more)

    monkeypatch.setattr(Transaction, "commit", overtaken)
    with pytest.raises(ag.ConcurrentWriteError):
        convert(random_edges(20, seed=2), uri, mode=mode)
    assert ag.open(uri).num_edges == (17 if mode == "append" else 7)
    ag.open(uri).verify()
    assert_tidy(uri)


@pytest.mark.parametrize(("step", "edges"), [("add", 10), ("promote", 15)])
def test_a_server_that_goes_away_in_mid_write(server, uri, monkeypatch, capsys, step, edges):
    convert(random_edges(10), uri)
    original = getattr(ObjectStore, step)

    def fatal(*arguments):
        cut_off()
        original(*arguments)

    with monkeypatch.context() as patch, server.relayed() as cut_off:
        patch.setattr(ObjectStore, step, fatal)
        patch.setattr(peer("s3fs").S3FileSystem, "retries", 1)
        with pytest.raises(ag.WriteError) if edges == 10 else nullcontext() as raised:
            convert(random_edges(5, seed=1), uri, mode="append")
    said = str(raised.value) if raised else capsys.readouterr().err
    assert "Cannot reach s3://bucket" in said and SECRET not in said
    assert ("is committed, as version 2" if edges == 15 else "Nothing was committed") in said
    assert len(rows(ag.open(uri), EDGES)) == edges
    ag.open(uri).verify()
    assert convert(random_edges(1), uri, mode="append").num_edges == edges + 1
    assert Snapshot.open(uri).meta.deepgnn["edge_count"] == edges + 1
    ag.open(uri).verify()
    assert_tidy(uri)


def test_a_server_that_ignores_conditions_takes_no_append(uri, monkeypatch):
    put = ObjectStore._put
    monkeypatch.setattr(ObjectStore, "_put", lambda self, name, data, **_: put(self, name, data))
    convert(random_edges(3), uri).verify()
    with pytest.raises(ag.WriteError, match="no conditional writes"):
        convert(random_edges(3), uri, mode="append")


def test_another_store_can_be_written_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    uri = f"memory://{uuid.uuid4().hex}/d"
    dataset = convert(random_edges(9), uri)
    assert (len(rows(dataset, EDGES)), len(dataset.graph().edge_src)) == (9, 9)
    dataset.verify()
    assert convert(f"{uri}/edges", tmp_path / "copy").num_edges == 9
    for mode in ("append", "overwrite"):
        with pytest.raises(ag.WriteError, match="no conditional writes"):
            convert(random_edges(3), uri, mode=mode)


def test_the_command_line_takes_uris(server, uri):
    def run(*arguments, **environment):
        command = [sys.executable, "-m", "arrowgraph", *arguments]
        return subprocess.run(
            command, env=os.environ | environment, capture_output=True, text=True, check=False
        )

    convert(random_edges(4), uri)
    assert json.loads(run("info", uri, "--json").stdout)["path"] == uri
    assert run("sql", uri, "SELECT count(*) n FROM edges", "--format", "csv").stdout.split() == [
        "n",
        "4",
    ]
    assert "['s3://bucket/" in run("sql", uri, "--print-views").stdout
    refused = run("info", uri, AWS_SECRET_ACCESS_KEY="wrong-secret")
    assert refused.returncode == 1
    assert "Check the address and the credentials" in refused.stderr
    assert "Traceback" not in refused.stderr and "wrong-secret" not in refused.stderr


def test_a_password_or_signature_in_a_uri_is_never_shown():
    assert repr(locate("ftp://ann:secret@host/a.csv")) == "ftp://host/a.csv"
    assert str(locate("https://host/a.csv?signature=secret")) == "https://host/a.csv"
    with pytest.raises(ag.StoreError) as raised, locate("memory://u:secret@a").reaching():
        raise RuntimeError("no answer from u:secret@a")
    assert "secret" not in str(raised.value)

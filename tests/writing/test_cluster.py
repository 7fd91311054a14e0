import os
import signal
import subprocess
import sys
import threading

import fastavro
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import arrowgraph as ag
from arrowgraph.decoders import Decoder
from arrowgraph.storage.snapshot import Snapshot
from arrowgraph.writing import cluster
from tests.datasets import convert, random_edges, rows
from tests.support import peer

distributed = peer("distributed")

AVRO = {
    "type": "record",
    "name": "Edge",
    "fields": [
        {"name": name, "type": kind}
        for name, kind in {"src": "string", "dst": "string", "time": "long", "x": "float"}.items()
    ],
}


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "processes": True, "dashboard_address": None}
    # The scheduler serves its health routes over HTTP even without a dashboard.
    web = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, scheduler_kwargs=web, **options
        ) as local,
        distributed.Client(local, set_as_default=False) as connected,
    ):
        yield connected


def write_files(folder, kind):
    folder.mkdir()
    for number in range(4):
        table, path = (
            random_edges(9000, seed=number, nodes=5000, text_keys=True),
            folder / f"{number}.{kind}",
        )
        if kind == "parquet":
            pq.write_table(table, path)
        elif kind == "csv":  # only the last file shows that `note` is text
            notes = ["007" if number == 3 else "7"] * len(table)
            pyarrow.csv.write_csv(table.append_column("note", [notes]), path)
        else:
            with path.open("wb") as file:
                fastavro.writer(file, AVRO, table.to_pylist())
    return folder


def checksums(dataset):
    return [file.checksum for file in Snapshot.open(dataset.path).meta.files]


@pytest.mark.parametrize("kind", ["avro", "csv", "parquet"])
def test_the_dataset_equals_the_local_one_byte_for_byte(client, tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)  # which the workers do not share
    write_files(tmp_path / "in", kind)
    options = {"features": ["x"], "partitions": 2, "memory_limit": "16MB"}
    local = convert("in", "local", **options)
    with distributed.get_task_stream(client) as stream:
        spread = convert("in", "spread", executor=client, **options)
    assert checksums(spread) == checksums(local)
    assert len(stream.data) > 15
    assert len({task["worker"] for task in stream.data}) == 2


def test_a_killed_worker_does_no_harm(client, tmp_path):
    mark, coordinator = tmp_path / "killed", os.getpid()

    class Fatal(Decoder):
        parallel = True

        def decode(self, line):
            if line["time"] == 7 and os.getpid() != coordinator and not mark.exists():
                mark.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            yield int(line["src"][1:]), int(line["dst"][1:]), 0, 1.0, line["time"], None, []

    source = write_files(tmp_path / "in", "avro")
    local = convert(source, tmp_path / "local", decoder=Fatal(), workers=1)
    spread = convert(source, tmp_path / "spread", decoder=Fatal(), executor=client)
    assert mark.exists()
    assert checksums(spread) == checksums(local)
    client.wait_for_workers(2)


def test_every_task_may_run_twice(tmp_path, monkeypatch):
    from arrowgraph.writing.job import Job

    source, options = (
        write_files(tmp_path / "in", "parquet"),
        {"partitions": 2, "memory_limit": "16MB"},
    )
    once, map_here = convert(source, tmp_path / "once", **options), Job.map_here
    monkeypatch.setattr(
        Job,
        "map_here",
        lambda job, task, items: map_here(job, lambda item: (task(item), task(item))[1], items),
    )
    assert checksums(convert(source, tmp_path / "twice", **options)) == checksums(once)


def test_a_bad_row_on_a_worker_is_the_same_error(client, tmp_path):
    (tmp_path / "e.csv").write_text("src,dst\n1,2\n3,\n")
    with pytest.raises(ag.InputError, match=r"e\.csv, line 3: column 'dst' is empty"):
        convert(tmp_path / "e.csv", tmp_path / "d", executor=client)
    assert not (tmp_path / "d").exists()
    with pytest.raises(TypeError, match="Dask Client"):
        convert(tmp_path / "e.csv", tmp_path / "d", executor=4)


def test_the_command_takes_a_schedulers_address(client, tmp_path):
    source = write_files(tmp_path / "in", "parquet")
    command = ["convert", source, tmp_path / "d", "--scheduler", client.scheduler.address]
    with distributed.get_task_stream(client) as stream:
        subprocess.run([sys.executable, "-m", "arrowgraph", *command], check=True)
    assert (ag.open(tmp_path / "d").num_edges, len(stream.data) > 4) == (36_000, True)


def test_edges_as_a_dask_frame(client, tmp_path):
    convert(random_edges(50, text_keys=True), tmp_path / "d", time_unit="s", binary=False)
    later = random_edges(30, seed=1, text_keys=True).append_column("new", [range(30)])
    dataset = convert(later, tmp_path / "d", mode="append", executor=client)
    frame = dataset.to_dask()
    assert (frame.npartitions, list(frame.columns)) == (2, dataset.sql("FROM edges").columns)
    whole = pyarrow.Table.from_pandas(client.compute(frame).result(), preserve_index=False)
    assert [tuple(row.values()) for row in whole.to_pylist()] == rows(dataset, "FROM edges")
    counts = client.compute(frame.groupby("src_key").new.count()).result().to_dict()
    assert counts == dict(rows(dataset, "SELECT src_key, count(new) FROM edges GROUP BY 1"))


@pytest.fixture
def scheduler(monkeypatch):
    """A cluster without workers."""
    monkeypatch.setattr(cluster, "_SECONDS_BETWEEN_LOOKS", 0.05)
    web = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "processes": True, "dashboard_address": None}
    with distributed.LocalCluster(n_workers=0, scheduler_kwargs=web, **options) as empty:
        yield empty


def test_a_cluster_without_workers_is_not_waited_for_for_ever(
    scheduler, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(cluster, "_SECONDS_WITHOUT_WORKERS", 0.3)
    with pytest.raises(ag.WriteError, match="has had no workers .* `dask worker ADDRESS`"):
        convert(random_edges(5), tmp_path / "d", executor=scheduler.scheduler_address)
    assert "Waiting for one" in capsys.readouterr().err
    assert not (tmp_path / "d").exists()


def test_a_lost_scheduler_is_a_clear_error(scheduler, tmp_path):
    with distributed.Client(scheduler.scheduler_address, set_as_default=False, timeout=1) as lost:
        threading.Timer(0.5, scheduler.close).start()
        for _ in ("while waiting", "before starting"):
            with pytest.raises(ag.WriteError, match="connection to the Dask scheduler was lost"):
                convert(random_edges(5), tmp_path / "d", executor=lost)
    assert not (tmp_path / "d").exists()

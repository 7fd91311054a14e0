import json
import subprocess
import sys

import pytest

import arrowgraph as ag
from arrowgraph.storage.commit import transaction
from tests.datasets import convert, files_of, random_edges
from tests.storage.writes import WRITES, prepare, visible
from tests.support import ROOT


def run(module, *arguments):
    command = [sys.executable, "-m", f"tests.storage.{module}", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.long
def test_an_interrupted_write_leaves_one_whole_state(tmp_path):
    found = json.loads(run("interrupt", tmp_path))
    assert found.keys() == WRITES.keys()
    for kind, by_fault in found.items():
        for fault, outcomes in by_fault.items():
            assert outcomes.count("old") >= 3, (kind, fault)
            assert outcomes == sorted(outcomes, reverse=True), (kind, fault)  # one step commits
        assert "new" in by_fault["kill"], kind


@pytest.mark.long
def test_a_dataset_survives_real_kills():
    assert "It survived" in run("kill_often", "20")


@pytest.mark.parametrize("kind", WRITES)
def test_a_second_writer_is_refused_and_changes_nothing(tmp_path, kind):
    prepare(kind, tmp_path / "d")
    before = visible(tmp_path / "d")
    with transaction(tmp_path / "d", may_exist=True), pytest.raises(ag.ConcurrentWriteError):
        WRITES[kind](tmp_path / "d")
    assert visible(tmp_path / "d") == before


@pytest.mark.parametrize("mode", ["create", "overwrite", "append"])
@pytest.mark.parametrize("name", ["notes.txt", "meta.json", ".hidden", "edges/a.parquet"])
def test_a_folder_that_is_no_dataset_is_never_touched(tmp_path, mode, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"binary_data_version": "v2"}')
    before = files_of(tmp_path)
    with pytest.raises(FileExistsError, match="is not empty"):
        convert(random_edges(3), tmp_path, mode=mode)
    with pytest.raises(ag.DestinationError, match="is a file"):
        convert(random_edges(3), tmp_path / name, mode=mode)
    assert files_of(tmp_path) == before


def test_an_overwrite_replaces_our_files_and_no_others(tmp_path):
    convert(random_edges(30), tmp_path, partitions=3).graph().edge_src  # noqa: B018
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ag.DestinationError, match="already holds a dataset"):
        convert(random_edges(3), tmp_path)
    dataset = convert(tmp_path / "edges", tmp_path, mode="overwrite", binary=False)
    assert (dataset.num_edges, dataset.version) == (30, 2)
    names = {path.name for path in tmp_path.iterdir()} - {".arrowgraph-lock"}
    assert names == {"meta.json", "_versions", "edges", "nodes", "notes.txt"}


def test_an_export_never_replaces_a_datasets_own_file(tmp_path):
    dataset = convert(random_edges(3), tmp_path)
    for path in (tmp_path / "meta.json", *(tmp_path / "edges").iterdir()):
        with pytest.raises(ag.DestinationError, match="is a part of the dataset"):
            dataset.export(path, format="parquet", overwrite=True)


def test_a_failed_create_leaves_an_empty_folder_empty(tmp_path):
    with pytest.raises(ag.InputError):
        convert({"src": [None], "dst": [1]}, tmp_path)
    assert list(tmp_path.iterdir()) == []

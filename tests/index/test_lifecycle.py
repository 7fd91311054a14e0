"""The index through appends, damage, races and failed builds."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import arrowgraph as ag
from arrowgraph.core import lookups
from arrowgraph.data import DGDataLoader
from arrowgraph.index.arrays import ArrayWriter
from tests.core import plain
from tests.support import ROOT


def check(graph, edges):
    batch = graph.materialize()
    assert batch.eid.tolist() == [edge.eid for edge in sorted(edges)]
    assert batch.edge_x.tolist() == [plain.features_of(edge.eid) for edge in sorted(edges)]
    found = graph.neighbors(np.arange(40) % 13, np.arange(40) * 5, [7, 2])
    plain.check_recent(found, edges, [7, 2])
    plain.check_features(found)


@pytest.fixture
def written(monkeypatch):
    """The sizes of all writes to index files."""
    sizes, append = [], ArrayWriter.append
    monkeypatch.setattr(
        ArrayWriter, "append", lambda self, rows: (sizes.append(np.size(rows)), append(self, rows))
    )
    return sizes


def test_appends_cost_their_own_rows_and_readers_keep_their_version(tmp_path, written):
    edges = plain.random_edges(0, 1500)
    first = plain.write(tmp_path / "graph", edges)
    reader = first.graph()
    check(reader, edges)
    whole_build = sum(written)
    for day in range(8):
        written.clear()
        new = plain.random_edges(day, 10, 13, (79 + 9 * day, 89 + 9 * day), len(edges))
        edges = edges + new
        graph = plain.write(tmp_path / "graph", new, "append").graph()
        check(graph, edges)
        assert 0 < sum(written) < whole_build / 20
    assert len(graph._engine._adjacency(False).arrays[0]) < 7
    assert lookups.count_edges(graph, [0]).item() == sum(edge.src == 0 for edge in edges)
    written.clear()
    for old in (reader, first.graph()):
        check(old, edges[:1500])
    assert not written


def test_late_events_rebuild_and_readers_keep_their_version(tmp_path):
    early, late = plain.random_edges(0, 100), plain.random_edges(1, 30, first_eid=100)
    first = plain.write(tmp_path / "graph", early)
    reader = first.graph()
    check(reader, early)
    folders = len(list((tmp_path / "graph" / ".index").iterdir()))
    second = plain.write(tmp_path / "graph", late, "append")
    check(second.graph(), early + late)
    assert len(list((tmp_path / "graph" / ".index").iterdir())) == folders
    check(reader, early)
    check(first.graph(), early)
    check(second.graph(), early + late)


@pytest.mark.parametrize("engine", ["index", "sql"])
def test_an_overwrite_is_never_mixed_in(tmp_path, engine):
    graph = plain.write(tmp_path / "graph", plain.random_edges(0, 50)).graph(engine=engine)
    loader = DGDataLoader(graph, 10)
    list(loader)
    edges = plain.random_edges(1, 50)
    check(plain.write(tmp_path / "graph", edges, "overwrite").graph(), edges)
    for use in (lambda: list(loader), lambda: graph.neighbors([0])):
        with pytest.raises(ag.StaleDatasetError):
            use()


def test_the_index_of_another_history_is_not_trusted(tmp_path):
    base = plain.random_edges(0, 50)
    plain.write(tmp_path / "a", base)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    ours, theirs = (plain.random_edges(seed, 9, 12, (80, 90), 50) for seed in (1, 2))
    check(plain.write(tmp_path / "b", theirs, "append").graph(), base + theirs)
    dataset = plain.write(tmp_path / "a", ours, "append")
    shutil.copytree(tmp_path / "b" / ".index", tmp_path / "a" / ".index")
    check(dataset.graph(), base + ours)


DAMAGE = {
    "flip": lambda path, data: path.write_bytes(data[:-1] + bytes([data[-1] ^ 64])),
    "cut": lambda path, data: path.write_bytes(data[: len(data) // 2]),
    "remove": lambda path, data: path.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("always_checked", [0, 1 << 20])
def test_damage_is_rebuilt(tmp_path, monkeypatch, damage, always_checked):
    monkeypatch.setattr("arrowgraph.index.manifest.ALWAYS_CHECKED_BYTES", always_checked)
    edges = plain.random_edges(0, 60)
    dataset = plain.write(tmp_path / "graph", edges)
    check(dataset.graph(), edges)
    for name in ("values", "entries", "starts", "nodes", "manifest"):
        for path in (files := list(dataset.path.glob(f".index/*/{name}"))):
            DAMAGE[damage](path, path.read_bytes())
        check(dataset.graph(), edges)
        assert files and not any(path.parent.exists() for path in files)


def test_a_copied_index_is_checked_and_kept(tmp_path, written):
    edges = plain.random_edges(0, 60)
    check(plain.write(tmp_path / "graph", edges).graph(), edges)
    shutil.copytree(tmp_path / "graph", tmp_path / "copy")
    written.clear()
    check(ag.open(tmp_path / "copy").graph(), edges)
    assert not written


def test_many_readers_build_once(tmp_path, written):
    edges = plain.random_edges(0, 60)
    dataset = plain.write(tmp_path / "graph", edges)
    check(dataset.graph(), edges)
    once = sum(written)
    shutil.rmtree(dataset.path / ".index")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: check(dataset.graph(), edges), range(4)))
    assert sum(written) == 2 * once


def test_building_in_small_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr("arrowgraph.index.arrays.CHUNK_BYTES", 100)
    monkeypatch.setattr("arrowgraph.index.shelf.RESULT_ROWS", 7)
    early, late = plain.random_edges(0, 100), plain.random_edges(1, 50, first_eid=100)
    plain.write(tmp_path / "graph", early)
    dataset = plain.write(tmp_path / "graph", late, "append")
    check(dataset.graph(), early + late)
    ours, reference = (
        dataset.graph(engine=engine).neighbors(range(12), 70, 4, strategy="weighted", seed=0)
        for engine in ("index", "sql")
    )
    assert torch.equal(ours.nbr_eids[0], reference.nbr_eids[0])


@pytest.mark.parametrize(
    ("work", "fault"),
    [("create", "kill"), ("append", "kill"), ("late", "kill"), ("append", "full")],
)
def test_an_interrupted_build_is_mended_by_a_rerun(tmp_path, work, fault):
    command = [sys.executable, "-m", "tests.index.interrupt", tmp_path, work, fault]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) >= 20

"""The index through appends, damage, races and failed builds."""

import gc
import os
import resource
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
import torch
from click.testing import CliRunner

import arrowgraph as ag
from arrowgraph.cli.app import main
from arrowgraph.core import lookups
from arrowgraph.data import DGDataLoader
from arrowgraph.index import workspace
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
    assert 1 < len(graph._engine._timelines["edges"].segments) <= 5
    assert lookups.count_edges(graph, [0]).item() == sum(edge.src == 0 for edge in edges)
    written.clear()
    for old in (reader, first.graph()):
        check(old, edges[:1500])
    assert not written


def index_bytes(folder):
    return sum(
        path.stat().st_size for path in folder.glob(".index/*-*/*/*") if "manif" not in path.name
    )


def segments(folder):
    return {path.name for path in folder.glob(".index/*-*")}


def test_late_events_cost_their_own_rows_and_readers_keep_their_version(tmp_path, written):
    early, late = plain.random_edges(0, 1000), plain.random_edges(1, 30, first_eid=1000)
    first = plain.write(tmp_path / "graph", early)
    reader = first.graph()
    check(reader, early)
    whole_build = sum(written)
    second = plain.write(tmp_path / "graph", late, "append")
    check(second.graph(), early + late)
    assert sum(written) - whole_build < whole_build / 20
    check(reader, early)
    check(first.graph(), early)
    check(second.graph(), early + late)


def test_a_merge_frees_its_inputs_under_an_open_graph(tmp_path):
    edges = plain.random_edges(0, 200)
    reader = plain.write(tmp_path / "graph", edges).graph()
    check(reader, edges)
    before = segments(tmp_path / "graph")
    for day in range(12):
        edges = edges + (new := plain.random_edges(day, 20, first_eid=len(edges)))
        check(plain.write(tmp_path / "graph", new, "append").graph(), edges)
    check(plain.write(tmp_path / "fresh", edges).graph(), edges)
    assert not before & segments(tmp_path / "graph")
    assert index_bytes(tmp_path / "graph") < 1.5 * index_bytes(tmp_path / "fresh")
    check(reader, edges[:200])


@pytest.mark.parametrize("latest", [10**4, 10**12, 2**55])
def test_the_timeline_and_the_adjacency_take_56_bytes_an_edge(tmp_path, latest):
    rng = np.random.default_rng(0)
    ends = dict(
        zip(("src", "dst"), rng.choice(rng.integers(2**31, size=2000), (2, 20_000)), strict=True)
    )
    table = pa.table({**ends, "time": rng.integers(latest, size=20_000)})
    graph = ag.convert(table, tmp_path / "g", ids="keep", binary=False, progress=False).graph()
    found = graph.neighbors(ends["src"][:50], None, 3)
    expected = ag.open(tmp_path / "g").graph(engine="sql").neighbors(ends["src"][:50], None, 3)
    assert plain.plain(found) == plain.plain(expected)
    assert index_bytes(tmp_path / "g") <= 56 * 20_000


def test_one_more_adjacency_serves_every_direction_and_type(tmp_path):
    graph = plain.write(tmp_path / "graph", plain.random_edges(0, 100)).graph()
    for directed in (False, True):
        for types in (None, [0], [1, 2]):
            graph.neighbors([0], directed=directed, edge_types=types)
    assert len(list(tmp_path.glob("graph/.index/*/adjacency*"))) == 2


def test_a_copy_by_hard_links_leaves_the_original_alone(tmp_path):
    edges = plain.random_edges(0, 400)
    reader = plain.write(tmp_path / "a", edges).graph()
    check(reader, edges)
    shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=os.link)
    ours, theirs = (plain.random_edges(seed, 20, 12, (80, 90), 400) for seed in (1, 2))
    appended = plain.write(tmp_path / "a", ours, "append").graph()
    check(appended, edges + ours)
    files = {path: path.read_bytes() for path in tmp_path.glob("a/.index/*-*/*/*")}
    check(plain.write(tmp_path / "b", theirs, "append").graph(), edges + theirs)
    assert all(path.read_bytes() == data for path, data in files.items())
    check(appended, edges + ours)
    check(reader, edges)


def test_a_read_only_dataset_uses_the_index_that_it_has(tmp_path, monkeypatch, written):
    edges = plain.random_edges(0, 60)
    check(plain.write(tmp_path / "graph", edges).graph(), edges)
    gc.collect()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    files = set(tmp_path.glob("graph/**/*"))
    written.clear()
    graph = ag.open(tmp_path / "graph").graph()
    check(graph, edges)
    assert not written
    plain.check_recent(graph.neighbors(range(12), 50, 3, directed=True), edges, [3], directed=True)
    assert list(tmp_path.glob("cache/**/adjacency-by-kind"))
    assert set(tmp_path.glob("graph/**/*")) == files


def test_what_another_host_builds_or_reads_stays_until_it_is_abandoned(tmp_path):
    folder, edges = tmp_path / "graph", plain.random_edges(0, 60)
    check(plain.write(folder, edges).graph(), edges)
    gc.collect()
    # As it looks from here when locks do not reach the other host.
    theirs, old = folder / ".index" / workspace.FOLDER / "elsewhere-0", segments(folder)
    (theirs / "draft").mkdir(parents=True)
    (theirs / "lock").touch()
    (theirs / "0.reading").write_text(" ".join(old))
    edges += (new := plain.random_edges(1, 60, first_eid=60))
    check(plain.write(folder, new, "append").graph(), edges)
    assert (theirs / "draft").exists() and old < segments(folder)
    os.utime(theirs, (time.time() - 2 * 3600,) * 2)
    check(ag.open(folder).graph(), edges)
    assert not (theirs / "draft").exists() and old < segments(folder)
    os.utime(theirs, (time.time() - 8 * 24 * 3600,) * 2)
    check(ag.open(folder).graph(), edges)
    assert not theirs.exists() and not old & segments(folder)


def test_a_live_process_keeps_its_segments(tmp_path):
    folder, edges = tmp_path / "graph", plain.random_edges(0, 60)
    check(plain.write(folder, edges).graph(), edges)
    other, old = workspace.Workspace(folder / ".index"), segments(folder)
    other.note_reading(other_graph := threading.Event(), old)
    edges += (new := plain.random_edges(1, 60, first_eid=60))
    check(plain.write(folder, new, "append").graph(), edges)
    assert old < segments(folder)
    del other_graph
    check(ag.open(folder).graph(), edges)
    assert not old & segments(folder)


def test_an_open_graph_outlives_its_index(tmp_path):
    edges = plain.random_edges(0, 60)
    graph = plain.write(tmp_path / "graph", edges).graph()
    view, passing = graph.where("src < 5"), [edge for edge in edges if edge.src < 5]
    for _ in range(2):
        check(graph, edges)
        check(view, passing)
        shutil.rmtree(tmp_path / "graph" / ".index", ignore_errors=True)
    check(graph.where("src < 5"), passing)


@pytest.mark.parametrize("on_disk", [True, False])
def test_views_and_graphs_hold_no_descriptors_of_their_own(tmp_path, on_disk):
    edges = plain.random_edges(0, 60)
    dataset = plain.write(tmp_path / "graph", edges)
    graph = dataset.graph() if on_disk else plain.graph_of([(e.src, e.dst, e.time) for e in edges])
    held, counts = [], []
    for node in range(12):
        held += [graph.where(f"src <> {node}"), dataset.graph()]
        for each in held[-2:]:
            each.neighbors(range(12))
        counts.append(len(os.listdir("/dev/fd")))
    assert counts[-1] <= counts[0]


def test_too_many_open_files_is_not_blamed_on_the_disk(tmp_path):
    graph = plain.write(tmp_path / "graph", plain.random_edges(0, 60)).graph()
    graph.edge_src.sum()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    held = [os.dup(0) for _ in range(50)]  # fills the gaps
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(held) + 5, limits[1]))
    try:
        with pytest.raises(ag.ArrowGraphError, match="ulimit -n|Too many open files") as raised:
            graph.neighbors([0])
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        list(map(os.close, held))
    assert "disk space" not in str(raised.value)


def test_the_command_builds_ahead_measures_and_clears(tmp_path, written):
    edges = plain.random_edges(0, 60)
    folder = plain.write(tmp_path / "graph", edges).path

    def run(*options):
        result = CliRunner().invoke(main, ["index", str(folder), *options])
        assert result.exit_code == 0, result.output
        gc.collect()
        return result.output

    assert "has no index" in run("--size")
    assert "bytes an edge" in (built := run("--relations", "--pairs")) and run("--size") == built
    written.clear()
    graph = ag.open(folder).graph()
    check(graph, edges)
    graph.neighbors([0], edge_types=[1])
    lookups.count_edges(graph, [0], [1])
    assert not written
    assert "a running program reads it" in run("--clear")
    del graph
    gc.collect()
    assert "has no index" in run("--clear")


def test_a_long_build_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("arrowgraph.index.folder._SHOWN_FROM_ROWS", 60)
    plain.write(tmp_path / "graph", plain.random_edges(0, 60)).graph().neighbors([0])
    assert "Indexing the neighbours (60 rows)" in capsys.readouterr().err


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
    monkeypatch.setattr("arrowgraph.index.parts.ALWAYS_CHECKED_BYTES", always_checked)
    edges = plain.random_edges(0, 60)
    dataset = plain.write(tmp_path / "graph", edges)
    check(dataset.graph(), edges)
    for name in ("values", "entries", "starts", "manifest"):
        files = {path: path.read_bytes() for path in dataset.path.glob(f".index/*/*/{name}")}
        for path, data in files.items():
            DAMAGE[damage](path, data)
        check(dataset.graph(), edges)
        assert files and all(
            name == "manifest" or path.read_bytes() == files[path] for path in files
        )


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
    monkeypatch.setattr("arrowgraph.index.packing._BYTES_TO_SORT_AN_EDGE", 8 * 10**7)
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
    [("create", "kill"), ("late", "kill"), ("merge", "kill"), ("append", "full")],
)
@pytest.mark.long
def test_an_interrupted_build_is_mended_by_a_rerun(tmp_path, work, fault):
    command = [sys.executable, "-m", "tests.index.interrupt", tmp_path, work, fault]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) >= 20

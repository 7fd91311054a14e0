import re
import threading

import pytest

from arrowgraph.storage.spill import Scratch
from arrowgraph.writing import settings, staging
from arrowgraph.writing.settings import Settings
from tests.datasets import convert, random_edges

GB = 10**9


def machine(monkeypatch, cores, total, available):
    monkeypatch.setattr(settings, "cores", lambda: cores)
    monkeypatch.setattr(settings, "total_memory", lambda: total)
    monkeypatch.setattr(settings, "available_memory", lambda: available)


@pytest.mark.parametrize(
    ("cores", "total", "available", "memory", "threads"),
    [(128, 512, 500, 256, 128), (128, 512, 8, 6, 8), (1, 2, 2, 1, 1)],
)
def test_defaults_follow_the_machine(monkeypatch, cores, total, available, memory, threads):
    machine(monkeypatch, cores, total * GB, available * GB)
    assert (Settings().memory, Settings().threads) == (memory * GB, threads)


def test_all_workers_run_at_once(tmp_path, monkeypatch, capsys):
    machine(monkeypatch, 128, 512 * GB, 500 * GB)
    (tmp_path / "in").mkdir()
    for number in range(64):
        (tmp_path / f"in/{number}.csv").write_text(f"src,dst\n{number},0\n")
    together, stage_rows = threading.Barrier(64, timeout=60), staging._stage_rows

    def waiting(*arguments):
        together.wait()
        return stage_rows(*arguments)

    monkeypatch.setattr(staging, "_stage_rows", waiting)
    assert convert(tmp_path / "in", tmp_path / "d", workers=64).num_edges == 64
    assert "workers" not in capsys.readouterr().err


def test_workers_that_do_not_fit_get_a_notice_whose_advice_works(tmp_path, capsys):
    convert(random_edges(5), tmp_path, workers=64, memory_limit="4GB")
    notice = capsys.readouterr().err
    assert "Using 5 of the 64 workers" in notice
    advised = re.search(r"--memory-limit (\w+)", notice)[1]
    assert Settings(workers=64, memory_limit=advised).threads == 64


@pytest.mark.parametrize("text_keys", [False, True])
def test_rows_held_in_memory_give_the_files_that_spilled_ones_do(tmp_path, monkeypatch, text_keys):
    def checksums(name):
        edges = random_edges(40_000, nodes=3000, text_keys=text_keys)
        dataset = convert(edges, tmp_path / name, features=["x"], memory_limit="16MB")
        return [file.checksum for file in dataset._snapshot.meta.files]

    some = checksums("some")
    for held in (False, True):
        monkeypatch.setattr(Scratch, "_reserve", lambda *_, held=held: held)
        assert checksums(str(held)) == some


def test_scratch_spills_what_does_not_fit_and_gets_room_back(tmp_path):
    table, scratch = random_edges(1000), Scratch(tmp_path, 50_000)
    held, spilled = scratch.put(table), scratch.put(table)
    assert len(list(tmp_path.iterdir())) == 1 and held.read() == spilled.read() == table
    held.discard()
    spilled.discard()
    scratch.put(table)
    assert not list(tmp_path.iterdir())

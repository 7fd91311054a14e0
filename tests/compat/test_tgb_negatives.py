import os
import pickle

import numpy as np
import pyarrow.parquet as pq
import pytest

from arrowgraph.compat import tgb_negatives
from arrowgraph.compat.tgb_negatives import NegativeFile
from arrowgraph.exceptions import DatasetError, InputError
from tests.hooks.tgb_files import write_pickle


def random_entries(count=200):
    rng = np.random.default_rng(0)
    keys = rng.integers(0, 9, (count, 3))
    return {tuple(key): rng.integers(0, 2**40, rng.integers(0, 9)) for key in keys}


def read(file, keys):
    lists = file.lists(np.array(keys, np.int64).reshape(-1, 3))
    return [None if values is None else values.tolist() for values in lists]


@pytest.mark.parametrize("protocol", range(2, 6))
def test_every_list_comes_back_from_any_pickle_protocol(tmp_path, monkeypatch, protocol):
    monkeypatch.setattr(tgb_negatives, "VALUES_A_GROUP", 60)
    entries = random_entries()
    file = NegativeFile(write_pickle(tmp_path / "ns.pkl", entries, protocol), typed=True)
    assert pq.read_metadata(file.path).num_row_groups > 10
    asked = np.random.default_rng(1).integers(-1, 10, (2000, 3)).tolist()
    expected = [entries[key].tolist() if key in entries else None for key in map(tuple, asked)]
    assert read(file, asked) == read(pickle.loads(pickle.dumps(file)), asked) == expected
    assert len(file._groups) <= 4


def test_other_spellings_of_numbers(tmp_path):
    entries = {
        (1, 2, np.float64(3)): [np.int32(4), 5],
        (1, 2, 4): np.array([6, 7], ">i4"),
        (1, 2, 5): np.array([]),
    }
    file = NegativeFile(write_pickle(tmp_path / "ns.pkl", entries), typed=False)
    assert read(file, [(3, 1, 2), (4, 1, 2), (5, 1, 2)]) == [[4, 5], [6, 7], []]
    assert read(NegativeFile(write_pickle(tmp_path / "no.pkl", {}), False), [(3, 1, 2)]) == [None]


def test_the_pickle_is_read_once_and_again_only_if_it_changes(tmp_path, monkeypatch):
    loads = []
    load = tgb_negatives.load_negatives
    monkeypatch.setattr(
        tgb_negatives, "load_negatives", lambda path: loads.append(path) or load(path)
    )
    path = write_pickle(tmp_path / "ns.pkl", {(1, 2, 3): [4]})
    for _ in range(2):
        assert read(NegativeFile(path, True), [(1, 2, 3)]) == [[4]]
    assert len(loads) == 1
    write_pickle(path, {(1, 2, 3): [5, 6]})
    assert read(NegativeFile(path, True), [(1, 2, 3)]) == [[5, 6]]
    path.unlink()
    assert read(NegativeFile(path, True), [(1, 2, 3)]) == [[5, 6]]
    assert len(loads) == 2 and os.listdir(tmp_path) == ["ns.arrowgraph.parquet"]


def test_a_read_only_folder_sends_the_parquet_to_the_cache(tmp_path, monkeypatch):
    path = write_pickle(tmp_path / "data" / "ns.pkl", {(1, 2, 3): [4]})
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # root can write anywhere
    file = NegativeFile(path, True)
    assert file.path.is_relative_to(tmp_path / "cache") and read(file, [(1, 2, 3)]) == [[4]]
    assert os.listdir(path.parent) == ["ns.pkl"]


def test_a_pickle_that_names_a_function_is_refused_and_runs_nothing(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = write_pickle(tmp_path / "ns.pkl", {(1, 2, 3): MakesFolder()})
    with pytest.raises(InputError, match="ns.pkl.*mkdir, which was not run"):
        NegativeFile(path, True)
    assert os.listdir(tmp_path) == ["ns.pkl"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pickle.dumps([1]), "a list, not a dict"),
        (pickle.dumps({(1, 2): [3]}), "three numbers"),
        (pickle.dumps({(1, 2, 3.5): [3]}), "whole numbers"),
        (pickle.dumps({(1, 2, 3): ["a"]}), "whole numbers"),
        (pickle.dumps({(1, 2, 3): np.array([1], object)}), "values of type 'O8'"),
        (pickle.dumps(random_entries())[:-50], "not a file of TGB negatives"),
        (b"", "not a file of TGB negatives"),
    ],
    ids=["list", "short key", "fraction", "text", "objects", "cut off", "empty"],
)
def test_other_content_is_refused_and_leaves_no_file(tmp_path, content, cause):
    (tmp_path / "ns.pkl").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        NegativeFile(tmp_path / "ns.pkl", True)
    assert os.listdir(tmp_path) == ["ns.pkl"]


def test_a_damaged_parquet_file_is_reported(tmp_path):
    entries = random_entries()
    file = NegativeFile(write_pickle(tmp_path / "ns.pkl", entries), True)
    content = bytearray(file.path.read_bytes())
    content[file._metadata.row_group(0).column(3).dictionary_page_offset + 200] ^= 1
    file.path.write_bytes(content)
    with pytest.raises(DatasetError, match="ns.arrowgraph.parquet.*Delete it"):
        read(file, list(entries))

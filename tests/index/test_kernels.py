"""Kernels on arrays that no builder would make."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from arrowgraph._random import mix
from arrowgraph.index.rows import take_rows
from arrowgraph.sampling import choose, gather, search


def garbage(rng, *shape):
    extremes = [-(2**63), -(2**40), -1, 2**40, 2**63 - 1]
    return np.where(
        rng.random(shape) < 0.2, rng.choice(extremes, shape), rng.integers(0, 12, shape)
    )


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.fixture
def interpreted(monkeypatch):
    """The kernels' Python source, in which NumPy checks every index."""
    for module in (search, choose, gather):
        for name, value in list(vars(module).items()):
            if hasattr(value, "py_func") and value.py_func.__module__ == module.__name__:
                monkeypatch.setattr(module, name, value.py_func)
    monkeypatch.setattr(choose, "mix", lambda state: np.uint64(mix(state)))
    for module in (search, gather):
        monkeypatch.setattr(module, "prefetch_item", lambda array, offset: None)


class NoWrapping(np.ndarray):
    def __getitem__(self, index):
        assert np.min(index) >= 0
        return np.asarray(self)[index]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("compiled", [True, False])
def test_a_damaged_index_never_leads_out_of_bounds(request, compiled):
    if not compiled:
        request.getfixturevalue("interpreted")
    guard = read_only if compiled else lambda array: array.view(NoWrapping)
    rng, found = np.random.default_rng(0), 0
    for _ in range(150):
        segments = garbage(rng, 3, 4)
        nodes, starts = guard(np.sort(garbage(rng, 14))), guard(garbage(rng, 14))
        entries, removed_at = guard(garbage(rng, 10, 4)), guard(garbage(rng, 6))
        intervals = guard(garbage(rng, 10, 2).astype(float))
        seeds, times = garbage(rng, 6), garbage(rng, 6)
        adjacency = segments, nodes, starts, entries
        every = search.find_candidates(*adjacency, garbage(rng, 14), seeds, times, 9, 8, True)
        live = search.without_removed(*every, entries, removed_at, times, 4)
        between = search.find_edges(*adjacency, seeds, garbage(rng, 6), 1, 9).reshape(-1, 2)
        for spans in (every[1], live[1], between):
            assert ((spans[:, 0] >= 0) & (spans[:, 0] <= spans[:, 1]) & (spans[:, 1] <= 10)).all()
        for spans in (every, live):
            for chosen in (
                choose.choose_recent(*spans, 2),
                choose.choose_uniform(*spans, 2, seeds, 0),
                choose.choose_weighted(*spans, 2, seeds, 0, intervals),
            ):
                assert ((chosen >= -1) & (chosen < 10)).all()
                found += (chosen >= 0).sum()
                gather.gather_entries(chosen, entries, *np.empty((3, 6, 2), np.int64))
                take_rows(read_only(np.ones((5, 2), np.float32)), chosen)
    assert found > 100


def rows_and_positions(seed, width, dtype=np.float32):
    rng = np.random.default_rng(seed)
    matrix = read_only(rng.integers(1, 100, (50, width)).astype(dtype))
    positions = rng.integers(-3, 55, (rng.integers(90, 110), 7))
    inside = (positions >= 0) & (positions < 50)
    return matrix, positions, matrix[positions.clip(0, 49)] * inside[:, :, None]


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize("width", [*range(18), 31, 32, 33, 64, 65, 172, 2000, 40_000])
def test_taking_rows_equals_numpy(width, dtype, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    matrix, positions, expected = rows_and_positions(width, width, dtype)
    assert np.array_equal(take_rows(matrix, positions), expected)


def test_jobs_that_follow_closely_and_from_several_threads_stay_apart(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    jobs = [rows_and_positions(seed, 500 + 100 * seed) for seed in range(6)]

    def is_right(number):
        matrix, positions, expected = jobs[number % len(jobs)]
        return np.array_equal(take_rows(matrix, positions), expected)

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(is_right, range(600)))

"""Kernels beside their plain twins, and on arrays that no builder would make."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from arrowgraph._random import below, mix
from arrowgraph.index import adjacency
from arrowgraph.index.folder import Parts
from arrowgraph.index.sorting import sort_chunks
from arrowgraph.sampling import choose, entries, gather, merge, removals, search
from arrowgraph.sampling.rows import take_matrix
from tests.datasets import convert

PUT_FIELD = entries.put_field  # compiled, for its wrapping arithmetic
MODULES = (entries, search, choose, merge, removals, gather)


def garbage(rng, *shape, below=12):
    extremes = [-(2**63), -(2**40), -1, 2**40, 2**63 - 1]
    ordinary = rng.integers(0, below, shape)
    return np.where(rng.random(shape) < 0.2, rng.choice(extremes, shape), ordinary)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.fixture
def readable(monkeypatch):
    """Runs the kernels' Python source, in which a load outside the listed arrays fails."""
    arrays = []

    def loader(dtype):
        def load(address):
            [array] = [a for a in arrays if 0 <= address - a.ctypes.data <= a.nbytes - 8]
            return np.frombuffer(array, dtype, 1, address - array.ctypes.data)[0]

        return load

    others = {"int64_at": loader(np.int64), "float64_at": loader(np.float64)}
    others |= {"prefetch": lambda address: None, "mix": lambda state: np.uint64(mix(state))}
    others["below"] = lambda bits, n: below(bits, int(n))
    for module in MODULES:
        for name, value in list(vars(module).items()):
            if name in others or hasattr(value, "py_func"):
                monkeypatch.setattr(module, name, others.get(name) or value.py_func)
    return arrays


def damaged_segment(rng, arrays):
    """The table's sizes come from the manifest, which is always checked. All else is noise."""
    ranges = dict.fromkeys(("time", "row", "neighbor", "eid", "removed"), (0, 15))
    packing, width = entries.pack_fields(ranges | {"kind": (0, 1), "total": (-(2**63), 2**63 - 1)})
    packed = rng.integers(256, size=150 * width + entries.PADDING_BYTES).astype(np.uint8)
    starts, nodes = garbage(rng, 14, below=160), np.sort(garbage(rng, 13))
    hubs, trees = np.array([[0, 0], garbage(rng, 2)]), garbage(rng, 30)
    arrays += [packed, starts, nodes, hubs, trees]
    places = (entries.ENTRIES, entries.STARTS, entries.NODES, entries.HUBS, entries.TREES)
    settings = {place: a.ctypes.data for place, a in zip(places, arrays[-5:], strict=True)}
    settings |= {entries.SIZE: 150, entries.WIDTH: width, entries.SLOTS: 12, entries.HORIZON: 14}
    settings |= {entries.START_BYTES: 8, entries.NODE_BYTES: 8}
    settings |= {entries.HUBS + 1: 2, entries.TREES + 1: 30}
    more = {entries.DEAD_HUBS: hubs[1:], entries.DEAD_LEAVES: hubs}
    for place, array in (more | {entries.DEAD_TREES: trees, entries.EIDS: starts}).items():
        settings |= {place: array.ctypes.data, place + 1: len(array)}
    return entries.table_row(packing, settings | ({entries.NODES: 0} if rng.integers(2) else {}))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_damaged_index_never_leads_out_of_bounds(readable, monkeypatch):
    monkeypatch.setattr(merge, "_MOST_STEPS", 10)
    rng, found = np.random.default_rng(0), 0
    for _ in range(6):
        readable.clear()
        table = np.stack([damaged_segment(rng, readable) for _ in range(2)])
        readable.append(table)
        seeds, times, zeros = garbage(rng, 4), garbage(rng, 4, below=20), np.zeros(4, np.int64)
        runs = np.empty((8, 2), np.int64)
        search.find_slots(table, seeds, runs)
        search.find_runs(table, runs)
        whole = np.arange(0, 9, 2), runs
        for firsts, runs in (whole, search.split_kinds(table, whole[1], np.arange(2))):
            spans, runs = runs.astype(np.int64), runs.astype(np.int64)
            search.keep_visible(table, firsts, spans, times, zeros, np.array([[12, 14]]))
            search.narrow(table, spans, entries.TIME, np.full(len(spans), 1), 0)
            chosen, candidates = rng.integers(-1, 9, (5, 4, 2)), (table, firsts, runs, spans, times)
            choose.choose_recent(firsts, spans, chosen[0])
            choose.choose_uniform(firsts, spans, seeds.clip(0), zeros, chosen[1])
            merge.choose_recent(*candidates, chosen[2])
            merge.select_ranks(*candidates, chosen[3])
            merge.choose_weighted(*candidates, seeds.clip(0), zeros, chosen[4])
            assert ((chosen == -1) | (chosen & entries.NUMBER_MASK < 150)).all()
            found += (chosen >= 0).sum()
            gather.gather_entries(table, chosen, *np.empty((4, *chosen.shape), np.int64))
    assert found > 50


@pytest.mark.parametrize("highest", [0, 1, 2**32, 2**57 + 5, 2**62 + 1, 2**63 - 1])
def test_fields_of_any_width_read_back(readable, highest):
    """With 2**32 for rows, which no graph of a test can reach."""
    rng = np.random.default_rng(0)
    ranges = {"time": (-highest, highest), "row": (0, highest), "neighbor": (3, highest // 2 + 3)}
    packing, width = entries.pack_fields(ranges)
    values = {name: rng.integers(*ends, 20, endpoint=True) for name, ends in ranges.items()}
    words = np.zeros((20, -(-width // 8)), np.uint64)
    for name, place in packing.items():
        values[name][:2] = ranges[name]
        PUT_FIELD(words, values[name], *place)
    packed = np.append(words.view(np.uint8)[:, :width], np.zeros(entries.PADDING_BYTES, np.uint8))
    # As if these were the entries from 2**33 on.
    place = {entries.ENTRIES: packed.ctypes.data - 2**33 * width, entries.WIDTH: width}
    readable += [packed, table := entries.table_row(packing, place)]
    for name, expected in values.items():
        field = entries.FIELDS[name]
        found = [entries.field(table.ctypes.data, 2**33 + at, field) for at in range(20)]
        assert found == expected.tolist()


@pytest.mark.parametrize("highest", [3, 1000, 2**62])
@pytest.mark.parametrize("keys", [1, 2])
def test_the_external_sort_equals_lexsort(keys, highest):
    rng = np.random.default_rng(keys)
    columns = [*rng.integers(-highest, highest, (keys, 999)), np.arange(999 * 3).reshape(-1, 3)]
    chunks = ([column[start : start + 70] for column in columns] for start in range(0, 999, 70))
    blocks = list(sort_chunks(chunks, keys, Parts().scratch))
    order = np.lexsort(columns[:keys][::-1])
    assert max(len(block[0]) for block in blocks) < 2 * 70
    for column, parts in zip(columns, zip(*blocks, strict=True), strict=True):
        assert np.array_equal(np.concatenate(parts), column[order])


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
    assert np.array_equal(take_matrix(matrix, positions), expected)


def test_jobs_that_follow_closely_and_from_several_threads_stay_apart(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    jobs = [rows_and_positions(seed, 500 + 100 * seed) for seed in range(6)]

    def is_right(number):
        matrix, positions, expected = jobs[number % len(jobs)]
        return np.array_equal(take_matrix(matrix, positions), expected)

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(is_right, range(600)))


@pytest.mark.parametrize("strategy", ["recent", "uniform"])
def test_hints_and_threads_change_no_answer(tmp_path, monkeypatch, strategy):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(adjacency, "_SEEDS_A_THREAD", 100)
    rng = np.random.default_rng(0)
    src, dst = (60 * rng.random((2, 3000)) ** 3).astype(int)  # runs of 25 to 1,500 entries
    edges = {"src": src, "dst": dst, "time": rng.integers(1000, size=3000)}
    dataset = convert(edges, tmp_path / "graph", ids="keep", binary=False)
    ours, plain = dataset.graph(), dataset.graph(engine="sql")
    ids, times = rng.integers(-1, 62, 1000), rng.integers(-5, 1005, 1000)
    for order in (np.sort(times), np.sort(times)[::-1].copy(), times):
        found, expected = (
            graph.neighbors(ids, order, 3, strategy=strategy, seed=0) for graph in (ours, plain)
        )
        assert torch.equal(found.nbr_eids[0], expected.nbr_eids[0])

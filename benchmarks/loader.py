"""One loader pass beside TGM and PyG: batches of 200, negatives, 10 neighbours with features.

    python -m benchmarks.loader [--shapes wide long] [--rows ...] [--folder DIR] [--peer-seconds 5]

We are timed on whole passes. A peer is timed from the start of its pass until it ends or
`--peer-seconds` are over, and the table says how many batches that was. Early batches have the
shortest histories, so this flatters the peer. The row "open" waits minutes for TGM to read a CSV.

Both sides' first batches, and our last ones, are checked against NumPy. Memory is what a separate
run adds, from opening or building the graph through the first 3 s of a pass.
"""

import argparse
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import torch

import arrowgraph as ag
from arrowgraph.data import DGDataLoader
from arrowgraph.hooks import NegativeEdgeSamplerHook, NeighborSamplerHook, RecencyNeighborHook
from benchmarks.harness import (
    exit_if_failed,
    median_seconds,
    megabytes,
    peak_bytes,
    print_table,
    seconds,
    skewed_ids,
    verdict,
    watch,
)
from benchmarks.twin import Twin, same

SHAPES = {"wide": (157_000, 9_000, 172), "long": (4_900_000, 353_000, 2)}
ROWS = ("compile", "index", "recent", "memcpy", "two-hop", "uniform", "pyg", "open")
BATCH, K = 200, 10
CHECKED = 10  # batches; later, TGM's 32-bit keys overflow
MEMORY_SECONDS = 3
MORE_COLUMNS = "Peak memory", "Peer's memory", "Check"
SEEDS = ["edge_src", "edge_dst", "neg"], ["edge_time", "edge_time", "neg_time"]
_FIRST_BATCH = """
import sys, arrowgraph as ag
hooks = [ag.hooks.NegativeEdgeSamplerHook(0, 9), ag.hooks.RecencyNeighborHook(num_nbrs=[10])]
next(iter(ag.data.DGDataLoader(ag.open(sys.argv[1]).graph(), 200, hooks=hooks)))
"""
_SECOND_BATCH = """
import itertools, sys, arrowgraph as ag
hooks = [ag.hooks.NegativeEdgeSamplerHook(0, 9), ag.hooks.RecencyNeighborHook(num_nbrs=[10])]
loader = ag.data.DGDataLoader(ag.open(sys.argv[1]).graph(), 200, hooks=hooks)
_, batch = itertools.islice(loader, 2)
print([batch.seed_nids[0].tolist(), batch.nbr_eids[0].tolist()])
"""


class Graph:
    """One generated graph, as a dataset and in the peers' forms."""

    def __init__(self, shape, folder):
        self.edges, self.nodes, width = SHAPES[shape]
        rng = np.random.default_rng(0)
        self.src, self.dst = (skewed_ids(rng, self.edges, self.nodes) for _ in range(2))
        self.time = np.arange(1, self.edges + 1)
        self.x = rng.random((self.edges, width), np.float32)
        self.path = folder / shape
        self.columns = {"src": self.src, "dst": self.dst, "time": self.time}
        if not self.path.exists():
            x = pa.FixedSizeListArray.from_arrays(self.x.reshape(-1), width)
            table = pa.table({**self.columns, "x": x})
            ag.convert(table, self.path, features=["x"], ids="keep", binary=False, progress=False)

    def loader(self, hook, first=0):
        negatives, graph = NegativeEdgeSamplerHook(0, self.nodes), ag.open(self.path).graph()
        view = graph.slice_events(first) if first else graph
        return DGDataLoader(view, BATCH, hooks=[negatives, hook])

    @cached_property
    def twin(self):
        return Twin(self.src, self.dst, self.time, self.x)

    @cached_property
    def tgm_data(self):
        return self.make_tgm_data(self.time, self.x)

    def make_tgm_data(self, times, x):
        import tgm.data

        ends = torch.from_numpy(np.stack([self.src, self.dst], axis=1)).int()
        return tgm.data.DGData.from_raw(torch.from_numpy(times), ends, torch.from_numpy(x))

    def tgm_loader(self, hops, uniform=False, data=None):
        import tgm.data
        import tgm.hooks

        manager = tgm.hooks.HookManager(keys=["train"])
        manager.register("train", tgm.hooks.NegativeEdgeSamplerHook(0, self.nodes))
        if uniform:
            manager.register("train", tgm.hooks.NeighborSamplerHook(hops, *SEEDS))
        else:
            manager.register("train", tgm.hooks.RecencyNeighborHook(self.nodes, hops, *SEEDS))
        manager.set_active_hooks("train")
        return tgm.data.DGDataLoader(tgm.DGraph(data or self.tgm_data), BATCH, hook_manager=manager)

    def pyg_batches(self, copy=False):
        from torch_geometric.data import TemporalData
        from torch_geometric.loader import TemporalDataLoader
        from torch_geometric.nn.models.tgn import LastNeighborLoader

        columns = self.src, self.dst, self.time, self.x
        src, dst, times, x = map(torch.tensor if copy else torch.from_numpy, columns)
        data = TemporalData(src=src, dst=dst, t=times, msg=x)
        recent = LastNeighborLoader(self.nodes, K)
        for batch in TemporalDataLoader(data, BATCH, neg_sampling_ratio=1.0):
            nodes, edges, eids = recent(batch.n_id)
            yield batch, nodes, edges, times[eids], x[eids]
            recent.insert(batch.src, batch.dst)


def consume(batches):
    for _ in batches:
        pass


def first_batch(graph):
    return next(iter(graph.loader(RecencyNeighborHook(num_nbrs=[K]))))


def our_pass(graph, hook):
    """Seconds, after a few batches that build the index and compile the kernels."""
    loader = graph.loader(hook)
    consume(itertools.islice(loader, 3))
    first = seconds(lambda: consume(loader))
    more = [seconds(lambda: consume(loader)) for _ in range(4 if first < 2 else 0)]
    return statistics.median([first, *more])


def beside(graph, work, ours, peer, batches, budget):
    batches = iter(batches)
    next(batches)
    count, start = 0, time.perf_counter()
    for count, _ in enumerate(batches, 1):  # noqa: B007
        if time.perf_counter() - start > budget:
            break
    rate, peer_rate = graph.edges / ours, count * BATCH / (time.perf_counter() - start)
    theirs = f"{peer_rate:,.0f} edges/s ({count:,} batches)"
    return work, f"{rate:,.0f} edges/s", peer, theirs, f"{rate / peer_rate:.1f}x"


def pass_memory(make_batches):
    def work():
        batches = iter(make_batches())
        next(batches)
        end = time.perf_counter() + MEMORY_SECONDS
        consume(itertools.takewhile(lambda _: time.perf_counter() < end, batches))

    return megabytes(peak_bytes(work))


def make_hook(hops, uniform=False):
    return NeighborSamplerHook(hops) if uniform else RecencyNeighborHook(num_nbrs=hops)


def check_negatives(graph, neg):
    same(neg.shape, [BATCH], "negatives")
    assert neg.min() >= 0 and neg.max() < graph.nodes and len(neg.unique()) > BATCH // 2


def check_batches(graph, batches, hops, first=0, **options):
    batches = iter(batches)
    for start in range(first, first + CHECKED * BATCH, BATCH):
        batch = next(batches)
        check_negatives(graph, batch.neg)
        same(batch.edge_x, graph.x[start : start + BATCH], "the batch's features")
        graph.twin.check_batch(batch, start, hops, **options)


def check_ours(graph, hops, uniform=False):
    for first in (0, graph.edges - CHECKED * BATCH):
        batches = graph.loader(make_hook(hops, uniform), first)
        check_batches(graph, batches, hops, first, uniform=uniform)


def check_with_tgm(graph, hops, uniform=False, data=None):
    """Both must equal NumPy's. In a second hop, TGM lacks what its buffer has evicted."""
    check_ours(graph, hops, uniform)
    theirs = graph.tgm_loader(hops, uniform, data)
    check_batches(graph, theirs, hops, uniform=uniform, buffered=True)


def check_with_pyg(graph):
    """Of a node with over K edges in one batch PyG keeps any K, so those need only be valid."""
    check_ours(graph, [K])
    twin, crowded, batches = graph.twin, np.zeros(graph.nodes, bool), graph.pyg_batches()
    for first in range(0, CHECKED * BATCH, BATCH):
        batch, *tensors = next(batches)
        nodes, edges, times, x = (each.numpy() for each in tensors)
        check_negatives(graph, batch.neg_dst)
        ends = np.concatenate([end[first : first + BATCH] for end in (graph.src, graph.dst)])
        seeds, (neighbors, owners), eids = np.union1d(ends, batch.neg_dst), nodes[edges], times - 1
        same(neighbors, graph.src[eids] + graph.dst[eids] - owners, "neighbours' ids")
        twin.check_features(x, eids)
        found = np.full((len(seeds), K), -1)
        for row, seed in zip(found, seeds, strict=True):
            own = np.sort(eids[owners == seed])
            row[K - len(own) :] = own
        twin.check_draws(found, seeds, first)
        exact = ~crowded[seeds]
        same(found[exact], twin.recent(seeds[exact], first, K), "PyG's neighbours")
        crowded |= np.bincount(ends, minlength=graph.nodes) > K


def tgm_row(graph, work, ours, budget, hops, uniform=False):
    def from_nothing():
        data = graph.make_tgm_data(graph.time.copy(), graph.x.copy())
        return graph.tgm_loader(hops, uniform, data)

    return (
        *beside(graph, work, ours, "TGM", graph.tgm_loader(hops, uniform), budget),
        pass_memory(lambda: graph.loader(make_hook(hops, uniform))),
        pass_memory(from_nothing),
        verdict(check_with_tgm, graph, hops, uniform),
    )


def pyg_row(graph, ours, budget):
    return (
        *beside(graph, "Recent, one hop", ours, "PyG", graph.pyg_batches(), budget),
        pass_memory(lambda: graph.loader(make_hook([K]))),
        pass_memory(lambda: graph.pyg_batches(copy=True)),
        verdict(check_with_pyg, graph),
    )


def memcpy_row(graph, ours):
    """Beside copying as many bytes, a batch at a time, from as large an array as the features."""

    def delivered(batch):
        hops = (batch.nbr_nids, batch.nbr_edge_time, batch.nbr_eids, batch.nbr_edge_x)
        return sum(hop[0].nbytes for hop in hops)

    def copy(source, target):
        for at in starts:
            np.copyto(target, source[at : at + size])

    def check():
        check_ours(graph, [K])
        same(target, source[starts[-1] : starts[-1] + size], "the last copy")
        total = sum(map(delivered, graph.loader(make_hook([K]))))
        assert total * BATCH == size * graph.edges, "the pass delivers another number of bytes"

    size, count = delivered(first_batch(graph)), -(-graph.edges // BATCH)
    source, target = graph.x.reshape(-1).view(np.uint8), np.zeros(size, np.uint8)
    starts = [number * size % (len(source) - size) for number in range(count)]
    copying = median_seconds(lambda: copy(source, target), 3)
    rate, peak = (size * count / each / 1e9 for each in (ours, copying))
    return (
        *(
            "Bytes delivered",
            f"{rate:.1f} GB/s",
            "memcpy",
            f"{peak:.1f} GB/s",
            f"{rate / peak:.0%}",
        ),
        pass_memory(lambda: graph.loader(make_hook([K]))),
        megabytes(peak_bytes(lambda: copy(source.copy(), target.copy()))),
        verdict(check),
    )


def opening_row(graph):
    import tgm.data

    names, file = [f"x{at}" for at in range(graph.x.shape[1])], graph.path.with_suffix(".csv")
    features = dict(zip(names, graph.x.T.copy(), strict=True))
    pyarrow.csv.write_csv(pa.table(graph.columns | features), file)
    data = peer = None

    def theirs():
        nonlocal data, peer
        start = time.perf_counter()
        data = tgm.data.DGData.from_csv(file, "src", "dst", "time", names)
        next(iter(graph.tgm_loader([K], data=data)))
        peer = time.perf_counter() - start

    ours = median_seconds(lambda: first_batch(graph))
    # TGM takes minutes, on one core, so its one run is both timed and sampled.
    memory = [megabytes(peak_bytes(work)) for work in (lambda: first_batch(graph), theirs)]
    timings = f"{ours:.3f} s", "TGM from CSV", f"{peer:.1f} s", f"{peer / ours:.0f}x"
    checked = verdict(check_with_tgm, graph, [K], False, data)
    return "Open to first batch, warm", *timings, *memory, checked


def compile_row(graph):
    """The first batch of a new process without cached kernels, less that of one with them."""
    first_batch(graph)  # builds the index
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", _FIRST_BATCH, graph.path]
        variables = os.environ | {"NUMBA_CACHE_DIR": cache}
        cold, warm = (seconds(lambda: subprocess.check_call(command, env=variables)) for _ in "12")
    with tempfile.TemporaryDirectory() as cache:
        run = watch(["env", f"NUMBA_CACHE_DIR={cache}", *command[:2], _SECOND_BATCH, graph.path])

    def check():
        seeds, eids = json.loads(run.output)
        same(eids, graph.twin.recent(seeds, BATCH, K), "the second batch")

    memory = f"{megabytes(run.peak_bytes)}, with imports"
    return "Compiling the kernels", f"{cold - warm:.1f} s", "", "", "", memory, "", verdict(check)


def index_row(graph):
    first_batch(graph)  # compiles
    shutil.rmtree(graph.path / ".index")
    took = seconds(lambda: first_batch(graph))
    size = sum(file.stat().st_size for file in (graph.path / ".index").rglob("*") if file.is_file())
    checked = verdict(check_ours, graph, [K])
    shutil.rmtree(graph.path / ".index")
    memory = megabytes(peak_bytes(lambda: first_batch(graph)))
    result = f"{took:.1f} s, {size / graph.edges:.0f} bytes an edge"
    return "Building the index", result, "", "", "", memory, "", checked


def measure(graph, rows, budget):
    if "compile" in rows:
        yield compile_row(graph)
    if "index" in rows:
        yield index_row(graph)
    if {"recent", "memcpy", "pyg"} & rows:
        recent = our_pass(graph, make_hook([K]))
    if "recent" in rows:
        yield tgm_row(graph, "Recent, one hop", recent, budget, [K])
    if "memcpy" in rows:
        yield memcpy_row(graph, recent)
    if "pyg" in rows:
        yield pyg_row(graph, recent, budget)
    if "two-hop" in rows:
        yield tgm_row(graph, "Recent, two hops", our_pass(graph, make_hook([K, K])), budget, [K, K])
    if "uniform" in rows:
        ours = our_pass(graph, make_hook([K], uniform=True))
        yield tgm_row(graph, "Uniform", ours, budget, [K], uniform=True)
    if "open" in rows:
        yield opening_row(graph)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--folder", type=Path, help="keep the datasets here, and reuse them")
    parser.add_argument("--peer-seconds", type=float, default=5)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="tgm")
    with tempfile.TemporaryDirectory() as scratch:
        for shape in arguments.shapes:
            graph = Graph(shape, arguments.folder or Path(scratch))
            rows = set(arguments.rows) - ({"open"} if shape == "wide" else {"memcpy"})
            print_table(
                "Loader: {:,} edges, {:,} nodes, {} features".format(*SHAPES[shape]),
                ("Work", "arrowgraph", "Peer", "Peer's result", "Ratio", *MORE_COLUMNS),
                list(measure(graph, rows, arguments.peer_seconds)),
            )
    exit_if_failed()


if __name__ == "__main__":
    main()

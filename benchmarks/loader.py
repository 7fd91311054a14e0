"""One loader pass beside TGM and PyG: batches of 200, negatives, 10 neighbours with features.

    python -m benchmarks.loader [--shapes wide long] [--rows ...] [--folder DIR] [--peer-seconds 5]

We are timed on whole passes. A peer is timed from the start of its pass until it ends or
`--peer-seconds` are over, and the table says how many batches that was. Early batches have the
shortest histories, so this flatters the peer. The row "open" waits minutes for TGM to read a CSV.
"""

import argparse
import itertools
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
from benchmarks.harness import median_seconds, print_table, seconds, skewed_ids

SHAPES = {"wide": (157_000, 9_000, 172), "long": (4_900_000, 353_000, 2)}
ROWS = ("compile", "index", "recent", "memcpy", "two-hop", "uniform", "pyg", "open")
BATCH, K = 200, 10
SEEDS = ["edge_src", "edge_dst", "neg"], ["edge_time", "edge_time", "neg_time"]
_FIRST_BATCH = """
import sys, arrowgraph as ag
hooks = [ag.hooks.NegativeEdgeSamplerHook(0, 9), ag.hooks.RecencyNeighborHook(num_nbrs=[10])]
next(iter(ag.data.DGDataLoader(ag.open(sys.argv[1]).graph(), 200, hooks=hooks)))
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

    def loader(self, hook):
        negatives = NegativeEdgeSamplerHook(0, self.nodes)
        return DGDataLoader(ag.open(self.path).graph(), BATCH, hooks=[negatives, hook])

    @cached_property
    def tgm_data(self):
        import tgm.data

        ends = torch.from_numpy(np.stack([self.src, self.dst], axis=1)).int()
        return tgm.data.DGData.from_raw(torch.from_numpy(self.time), ends, torch.from_numpy(self.x))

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

    def pyg_batches(self):
        from torch_geometric.data import TemporalData
        from torch_geometric.loader import TemporalDataLoader
        from torch_geometric.nn.models.tgn import LastNeighborLoader

        src, dst, times, x = map(torch.from_numpy, (self.src, self.dst, self.time, self.x))
        data = TemporalData(src=src, dst=dst, t=times, msg=x)
        recent = LastNeighborLoader(self.nodes, K)
        for batch in TemporalDataLoader(data, BATCH, neg_sampling_ratio=1.0):
            nodes, edges, eids = recent(batch.n_id)
            yield nodes, edges, times[eids], x[eids]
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


def check_agreement(graph):
    """The endpoints' recent neighbours, on early batches, where TGM's 32-bit keys still fit."""
    batches = zip(
        graph.loader(RecencyNeighborHook(num_nbrs=[K])), graph.tgm_loader([K]), strict=True
    )
    for ours, theirs in itertools.islice(batches, 10):
        for name in ("nbr_nids", "nbr_edge_time", "nbr_edge_x"):
            rows = slice(2 * BATCH)
            assert torch.equal(getattr(ours, name)[0][rows], getattr(theirs, name)[0][rows]), name


def memcpy_row(graph, ours):
    """Beside copying as many bytes, a batch at a time, from as large an array as the features."""
    batch = first_batch(graph)
    hops = (batch.nbr_nids, batch.nbr_edge_time, batch.nbr_eids, batch.nbr_edge_x)
    size, count = sum(hop[0].nbytes for hop in hops), -(-graph.edges // BATCH)
    source, target = graph.x.reshape(-1).view(np.uint8), np.zeros(size, np.uint8)
    starts = [number * size % (len(source) - size) for number in range(count)]
    copying = median_seconds(
        lambda: [np.copyto(target, source[at : at + size]) for at in starts], 3
    )
    rate, peak = (size * count / each / 1e9 for each in (ours, copying))
    return "Bytes delivered", f"{rate:.1f} GB/s", "memcpy", f"{peak:.1f} GB/s", f"{rate / peak:.0%}"


def opening_row(graph):
    import tgm.data

    names, file = [f"x{at}" for at in range(graph.x.shape[1])], graph.path.with_suffix(".csv")
    features = dict(zip(names, graph.x.T.copy(), strict=True))
    pyarrow.csv.write_csv(pa.table(graph.columns | features), file)

    def theirs():
        data = tgm.data.DGData.from_csv(file, "src", "dst", "time", names)
        next(iter(graph.tgm_loader([K], data=data)))

    ours = median_seconds(lambda: first_batch(graph))
    peer = seconds(theirs)
    work = "Open to first batch, warm"
    return work, f"{ours:.3f} s", "TGM from CSV", f"{peer:.1f} s", f"{peer / ours:.0f}x"


def compile_row(graph):
    """The first batch of a new process without cached kernels, less that of one with them."""
    first_batch(graph)  # builds the index
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", _FIRST_BATCH, graph.path]
        variables = os.environ | {"NUMBA_CACHE_DIR": cache}
        cold, warm = (seconds(lambda: subprocess.check_call(command, env=variables)) for _ in "12")
    return "Compiling the kernels", f"{cold - warm:.1f} s", "", "", ""


def index_row(graph):
    first_batch(graph)  # compiles
    shutil.rmtree(graph.path / ".index")
    took = seconds(lambda: first_batch(graph))
    size = sum(file.stat().st_size for file in (graph.path / ".index").rglob("*") if file.is_file())
    return "Building the index", f"{took:.1f} s, {size / graph.edges:.0f} bytes an edge", "", "", ""


def measure(graph, rows, budget):
    if "compile" in rows:
        yield compile_row(graph)
    if "index" in rows:
        yield index_row(graph)
    if {"recent", "memcpy", "pyg"} & rows:
        recent = our_pass(graph, RecencyNeighborHook(num_nbrs=[K]))
    if "recent" in rows:
        check_agreement(graph)
        yield beside(graph, "Recent, one hop", recent, "TGM", graph.tgm_loader([K]), budget)
    if "memcpy" in rows:
        yield memcpy_row(graph, recent)
    if "pyg" in rows:
        yield beside(graph, "Recent, one hop", recent, "PyG", graph.pyg_batches(), budget)
    if "two-hop" in rows:
        ours = our_pass(graph, RecencyNeighborHook(num_nbrs=[K, K]))
        yield beside(graph, "Recent, two hops", ours, "TGM", graph.tgm_loader([K, K]), budget)
    if "uniform" in rows:
        ours = our_pass(graph, NeighborSamplerHook([K]))
        yield beside(graph, "Uniform", ours, "TGM", graph.tgm_loader([K], uniform=True), budget)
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
                ("Work", "arrowgraph", "Peer", "Peer's result", "Ratio"),
                list(measure(graph, rows, arguments.peer_seconds)),
            )


if __name__ == "__main__":
    main()

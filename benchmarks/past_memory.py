"""Training on an index that does not fit in the memory that is free.

    python -m benchmarks.past_memory [--cases edges nodes] [--folder DIR] [--free 2.2]

Another process takes all memory but `--free` GB and holds it, and the dataset is evicted from the
page cache before each row. Every row is a new process with the default settings. Its time runs
from opening the dataset to the last batch. It needs about 45 GB of free disk.
"""

import argparse
import json
import mmap
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import xxhash

import arrowgraph as ag
from benchmarks.harness import evict, print_table, watch

EDGES, EDGE_NODES, EDGE_WIDTH = 40_000_000, 4_000_000, 16
TIMED_EDGES, UNPLANNED_EDGES, BATCH = 4_000_000, 60_000, 200  # the last ones, with most history
NODES, NODE_EDGES, NODE_WIDTH = 16_000_000, 80_000_000, 128
SEEDS, FAN_OUT, NODE_BATCHES, PEER_BATCHES = 1024, [10, 10], 300, 20
CHUNK = 500_000


def stream(count, make):
    batches = (pa.record_batch(make(start)) for start in range(0, count, CHUNK))
    return pa.RecordBatchReader.from_batches(pa.record_batch(make(0)).schema, batches)


def generate(case, path):
    rng = np.random.default_rng(0)
    spread = rng.permutation(EDGE_NODES if case == "edges" else NODES)

    def ends(start):
        return {end: spread[(len(spread) * rng.random(CHUNK) ** 3).astype(int)] for end in "uv"}

    def vectors(width):
        return pa.FixedSizeListArray.from_arrays(rng.random(CHUNK * width, np.float32), width)

    def events(start):
        return ends(start) | {"time": start + np.arange(CHUNK), "x": vectors(EDGE_WIDTH)}

    def nodes(start):
        return {"key": start + np.arange(CHUNK), "x": vectors(NODE_WIDTH)}

    tables = [ag.Edges(stream(EDGES, events), src="u", dst="v", features=["x"])]
    if case == "nodes":
        tables = [ag.Edges(stream(NODE_EDGES, ends), src="u", dst="v")]
        tables.append(ag.Nodes(stream(NODES, nodes), key="key", features=["x"]))
    ag.convert(tables, path, ids="keep", binary=False, memory_limit="2GB", progress=False)


def edge_batches(path, work):
    from arrowgraph import hooks
    from arrowgraph.data import DGDataLoader

    class Stateful(hooks.NegativeEdgeSamplerHook):
        has_state = True

    kind, count = (Stateful, UNPLANNED_EDGES) if work == "unplanned" else (None, TIMED_EDGES)
    negatives = (kind or hooks.NegativeEdgeSamplerHook)(0, EDGE_NODES, seed=0)
    sampler = hooks.RecencyNeighborHook(num_nbrs=[10])
    if work == "uniform":
        sampler = hooks.NeighborSamplerHook([10], seed=0)
    graph = ag.open(path).graph().slice_events(EDGES - count)
    for batch in DGDataLoader(graph, BATCH, hooks=[negatives, sampler]):
        yield BATCH, [batch.nbr_eids[0].numpy(), batch.nbr_edge_x[0].numpy()]


def node_loader(path, node_features):
    from arrowgraph.data import NodeLoader
    from arrowgraph.hooks import NeighborSamplerHook

    seeds = np.random.default_rng(0).choice(NODES, SEEDS * NODE_BATCHES, replace=False)
    hooks = [NeighborSamplerHook(FAN_OUT, seed=0)]
    return NodeLoader(ag.open(path).graph(), seeds, SEEDS, hooks=hooks, node_features=node_features)


def node_batches(path, work):
    for batch in node_loader(path, node_features=True):
        yield 1, [each.numpy() for each in (batch.seed_x, *batch.nbr_node_x)]


def memory_map_batches(path, work):
    """It is given the sampled ids, and reads the index's own file of features."""
    [file] = [each for each in path.glob(".index/nodes-*/*/values") if each.stat().st_size > 8e9]
    with file.open("rb") as opened:
        mapped = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
    mapped.madvise(mmap.MADV_RANDOM)
    features, sampled = (
        np.frombuffer(mapped, np.float32).reshape(NODES, -1),
        np.load(ids_file(path)),
    )
    for ids in sampled:
        rows = np.zeros((len(ids), NODE_WIDTH), np.float32)
        rows[ids >= 0] = features[ids[ids >= 0]]
        yield 1, [rows]


def ids_file(path):
    return path.with_suffix(".npy")


def run(path, work):
    """Prints the rate, the wait for the first batch, and a digest for comparing answers."""
    import torch  # noqa: F401 (its import is not the loader's time)

    make = {"nodes": node_batches, "memory map": memory_map_batches}.get(work, edge_batches)
    start, done, first, digest = time.perf_counter(), 0, None, xxhash.xxh3_64()
    for count, arrays in make(path, work):
        first = first or time.perf_counter() - start
        if make is edge_batches or done < PEER_BATCHES:
            for array in arrays:
                digest.update(array)
        done += count
    print(json.dumps([done / (time.perf_counter() - start), first, digest.hexdigest()]))


def measured(path, work):
    watched = watch([sys.executable, "-m", "benchmarks.past_memory", "--run", path, work])
    rate, first, digest = json.loads(watched.output)
    print(work, rate, first, watched.peak_bytes, file=sys.stderr, flush=True)
    return rate, digest, [f"{first:.1f} s", f"{watched.peak_bytes / 1e9:.2f} GB"]


def hold(free):
    """Take memory until only `free` bytes are available, and keep it until the input ends."""
    Path("/proc/self/oom_score_adj").write_text("1000")
    held = []
    while (room := psutil.virtual_memory().available - free) > 8 << 20:
        held.append(np.ones(min(room, 256 << 20), np.uint8))
    print(psutil.virtual_memory().available, flush=True)
    sys.stdin.read()


@contextmanager
def only_free(gigabytes):
    command = [sys.executable, "-m", "benchmarks.past_memory", "--hold", str(int(gigabytes * 1e9))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        yield int(holder.stdout.readline()) / 1e9
        assert holder.poll() is None, "The process that held the memory was killed."


def disk_speed(path):
    """GB/s in blocks of 4 MB, and scattered reads of 4 KB a second, past the page cache."""
    file = max(path.glob(".index/*/*/values"), key=lambda each: each.stat().st_size)
    descriptor, buffer = os.open(file, os.O_RDONLY | os.O_DIRECT), mmap.mmap(-1, 4 << 20)
    size, start = min(file.stat().st_size, 2 << 30), time.perf_counter()
    streamed = sum(os.preadv(descriptor, [buffer], at) for at in range(0, size, len(buffer)))
    middle, pages = time.perf_counter(), np.random.default_rng(0).integers(size >> 12, size=20_000)
    for page in pages.tolist():
        os.preadv(descriptor, [memoryview(buffer)[:4096]], page << 12)
    os.close(descriptor)
    return streamed / (middle - start) / 1e9, len(pages) / (time.perf_counter() - middle)


def edge_rows(path, free):
    works = "recent", "uniform", "unplanned"
    measured(path, "recent")  # fills the cache
    cached = {work: measured(path, work) for work in works}
    with only_free(free) as left:
        for work in works:
            evict(path)
            rate, digest, costs = measured(path, work)
            assert digest == cached[work][1], f"{work}: the batches differ"
            beside = f"all cached: {cached[work][0]:,.0f} edges/s"
            yield (
                work,
                f"{left:.2f} GB",
                f"{rate:,.0f} edges/s",
                beside,
                *costs,
                cached[work][2][-1],
            )


def node_rows(path, free):
    first = islice(node_loader(path, node_features=False), PEER_BATCHES)
    sampled = [[each.flatten() for each in (b.node_y_nids, *b.nbr_nids)] for b in first]
    np.save(ids_file(path), [np.concatenate(each) for each in sampled])
    with only_free(free) as left:
        evict(path)
        rate, digest, costs = measured(path, "nodes")
        evict(path)
        peer, peer_digest, peer_costs = measured(path, "memory map")
    assert digest == peer_digest, "The features differ."
    beside = f"memory map: {peer:.2f} batches/s ({rate / peer:.1f}x)"
    yield "NodeLoader", f"{left:.2f} GB", f"{rate:.2f} batches/s", beside, *costs, peer_costs[-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--cases", nargs="+", choices=["edges", "nodes"], default=["edges", "nodes"]
    )
    parser.add_argument("--folder", type=Path, help="keep the datasets here, and reuse them")
    parser.add_argument("--free", type=float, default=2.2, help="the GB of memory to leave")
    parser.add_argument("--run", nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--hold", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.hold:
        return hold(arguments.hold)
    if arguments.run:
        return run(Path(arguments.run[0]), arguments.run[1])
    for case in arguments.cases:
        with tempfile.TemporaryDirectory() as scratch:
            path = (arguments.folder or Path(scratch)) / case
            if not path.exists():
                generate(case, path)
            subprocess.run([sys.executable, "-m", "arrowgraph", "index", path], check=True)
            streaming, scattered = disk_speed(path)
            print_table(
                f"Past memory. The disk streams {streaming:.2f} GB/s, "
                f"and makes {scattered:,.0f} scattered reads a second",
                (
                    "Work",
                    "Free",
                    "arrowgraph",
                    "Beside",
                    "First batch",
                    "Peak anonymous memory",
                    "That of the one beside",
                ),
                list((edge_rows if case == "edges" else node_rows)(path, arguments.free)),
            )


if __name__ == "__main__":
    main()

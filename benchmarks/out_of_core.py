"""Graphs larger than the memory limit: convert, build the index, and run a sampled pass.

    python -m benchmarks.out_of_core [--cases 10M 100M wide] [--folder DIR]

Each step is a process of its own with memory_limit="2GB", and its anonymous memory is sampled from
outside. The cold pass follows the eviction of the dataset's own files from the page cache; the
cache itself is not capped. The largest case needs about 45 GB of free disk.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import arrowgraph as ag
from benchmarks.harness import print_table, watch

# edges, nodes, features
CASES = {
    "1M": (10**6, 10**5, 8),
    "10M": (10**7, 10**6, 8),
    "100M": (10**8, 10**7, 8),
    "wide": (10**7, 10**6, 172),
}
MEMORY_LIMIT = "2GB"
BATCH = 200


def generate(folder: Path, edges: int, nodes: int, width: int) -> None:
    """Parquet files of edges in random time order, with text keys and power-law degrees."""
    rng, rows = np.random.default_rng(0), min(10**6, 2 * 10**7 // width)
    numbers = pa.array(rng.permutation(nodes)).cast(pa.string())
    keys = pc.binary_join_element_wise("user", numbers, "-")
    folder.mkdir()
    for part, start in enumerate(range(0, edges, rows)):
        count = min(rows, edges - start)
        src, dst = (keys.take((nodes * rng.random(count) ** 3).astype(np.int64)) for _ in range(2))
        x = pa.FixedSizeListArray.from_arrays(rng.random(count * width, np.float32), width)
        table = pa.table({"src": src, "dst": dst, "time": rng.integers(0, 10**11, count), "x": x})
        pq.write_table(table, folder / f"{part}.parquet", use_dictionary=False, compression="none")


def step(name: str, source: Path, dataset: Path, most_batches: int | None) -> None:
    """One measured step. Prints its seconds and the edges that it went through."""
    if name == "convert":
        start = time.perf_counter()
        options = {"features": ["x"], "time_unit": "ms", "memory_limit": MEMORY_LIMIT}
        edges = ag.convert(source, dataset, progress=False, **options).num_edges
    else:
        from arrowgraph.data import DGDataLoader
        from arrowgraph.hooks import NegativeEdgeSamplerHook, RecencyNeighborHook

        start = time.perf_counter()
        opened = ag.open(dataset, memory_limit=MEMORY_LIMIT)
        hooks = [NegativeEdgeSamplerHook(0, opened.num_nodes), RecencyNeighborHook(num_nbrs=[10])]
        batches = iter(DGDataLoader(opened.graph(), BATCH, hooks=hooks))
        if name == "index":
            next(batches)
            edges = opened.num_edges
        else:
            edges = sum(len(batch.edge_src) for batch in islice(batches, most_batches))
            assert most_batches or edges == opened.num_edges
    print(time.perf_counter() - start, edges)


def evict(folder: Path) -> None:
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def size(paths) -> int:
    return sum(path.stat().st_size for path in paths if path.is_file())


def measure(case: str, folder: Path, most_batches: int | None) -> None:
    source, dataset = folder / "source", folder / "dataset"
    edges, nodes, width = CASES[case]
    generate(source, edges, nodes, width)
    rows = []
    for name in ("convert", "index", "warm pass", "cold pass"):
        if name == "cold pass":
            evict(dataset)
        arguments = ["--step", name, source, dataset]
        if name == "cold pass" and most_batches:
            arguments += ["--cold-batches", most_batches]
        watched = watch([sys.executable, "-m", "benchmarks.out_of_core", *arguments])
        seconds, done = map(float, watched.output.split())
        cost = f"{seconds / done * 1e6:.2f}"
        rows.append(
            [name, f"{done:,.0f}", f"{seconds:.1f}", cost, f"{watched.peak_bytes / 1e9:.2f}"]
        )
        print(*rows[-1], file=sys.stderr, flush=True)
        if name == "convert":
            shutil.rmtree(source)
    title = f"{edges:,} edges, {nodes:,} text keys, {width} features, memory_limit={MEMORY_LIMIT}"
    print_table(title, ["step", "edges", "seconds", "µs an edge", "peak anonymous GB"], rows)
    parts = {
        "Parquet": dataset.glob("[en]*/*.parquet"),
        "binaries": dataset.glob("*_*"),
        "index": (dataset / ".index").rglob("*"),
    }
    sizes = (f"{name} {size(paths) / edges:.0f}" for name, paths in parts.items())
    print(f"\nBytes on disk an edge: {', '.join(sizes)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["10M", "100M", "wide"])
    parser.add_argument("--folder", type=Path, help="where the temporary files go")
    parser.add_argument("--cold-batches", type=int, help="stop the cold pass after this many")
    parser.add_argument("--step", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.step:
        name, source, dataset = arguments.step
        step(name, Path(source), Path(dataset), arguments.cold_batches)
        return
    for case in arguments.cases:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            measure(case, Path(folder), arguments.cold_batches)


if __name__ == "__main__":
    main()

"""Graphs larger than the memory limit: convert, build the index, and run a sampled pass.

    python -m benchmarks.out_of_core [--cases 10M 100M wide] [--folder DIR]

Each step is a process of its own with memory_limit="2GB", and its anonymous memory is sampled from
outside. The cold pass follows the eviction of the dataset's own files from the page cache; the
cache itself is not capped. The default cases need about 45 GB of free disk.

The case "huge" has 30 GB of Parquet and index, and needs 55 GB of disk. It has
integer keys, and neither features nor binaries. Its passes are over the last `TIMED_EDGES` edges.
"""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import arrowgraph as ag
from benchmarks.harness import evict, exit_if_failed, print_table, verdict, watch

# edges, nodes, features
CASES = {
    "1M": (10**6, 10**5, 8),
    "10M": (10**7, 10**6, 8),
    "100M": (10**8, 10**7, 8),
    "wide": (10**7, 10**6, 172),
    "huge": (5 * 10**8, 5 * 10**7, 0),
}
TIMED_EDGES = 10**7
MEMORY_LIMIT = "2GB"
BATCH = 200
EARLY = 10**7  # one edge in 10,000 is before this time


def generate(folder: Path, edges: int, nodes: int, width: int) -> list[tuple]:
    """Parquet files of edges in random time order, with power-law degrees. Gives the early rows."""
    rng, rows = np.random.default_rng(0), min(10**6, 2 * 10**7 // max(width, 1))
    keys = pa.array(rng.permutation(nodes).astype(np.int32))
    if width:
        keys = pc.binary_join_element_wise("user", keys.cast(pa.string()), "-")
    folder.mkdir()
    early = []
    for part, start in enumerate(range(0, edges, rows)):
        count = min(rows, edges - start)
        src, dst = (keys.take((nodes * rng.random(count) ** 3).astype(np.int64)) for _ in range(2))
        table = pa.table({"src": src, "dst": dst, "time": rng.integers(0, 10**11, count)})
        if width:
            x = pa.FixedSizeListArray.from_arrays(rng.random(count * width, np.float32), width)
            table = table.append_column("x", x)
        pq.write_table(table, folder / f"{part}.parquet", use_dictionary=False, compression="none")
        early += table.filter(pc.less(table["time"], EARLY)).to_pylist()
    return [tuple(row.values()) for row in early]


def loader(dataset: Path, skipped: int = 0):
    from arrowgraph.data import DGDataLoader
    from arrowgraph.hooks import NegativeEdgeSamplerHook, RecencyNeighborHook

    opened = ag.open(dataset, memory_limit=MEMORY_LIMIT)
    hooks = [NegativeEdgeSamplerHook(0, opened.num_nodes), RecencyNeighborHook(num_nbrs=[10])]
    return DGDataLoader(opened.graph().slice_events(skipped), BATCH, hooks=hooks)


def step(name: str, case: str, source: Path, dataset: Path) -> None:
    """One measured step. Prints its seconds and the edges that it went through."""
    edges, _, width = CASES[case]
    start = time.perf_counter()
    if name == "convert":
        options = {"features": ["x"]} if width else {"binary": False, "ids": "keep"}
        options |= {"time_unit": "ms", "memory_limit": MEMORY_LIMIT}
        assert ag.convert(source, dataset, progress=False, **options).num_edges == edges
    elif name == "index":
        next(iter(loader(dataset)))
    else:
        skipped, kept = 0 if width else edges - TIMED_EDGES, []
        for number, batch in enumerate(loader(dataset, skipped)):
            if number % 10_000 == 999:
                kept.append(batch)
        edges -= skipped
        assert (number + 1) * BATCH == edges
        np.savez(source.with_name(f"{name}.npz"), **answers(kept[-5:]))
    print(time.perf_counter() - start, edges)


def answers(batches) -> dict[str, np.ndarray]:
    names = ("seed_nids", "seed_times", "nbr_eids", "nbr_nids")
    found = {name: np.concatenate([getattr(b, name)[0] for b in batches]) for name in names}
    firsts = [(b.edge_time[0], b.eid[0]) for b in batches for _ in range(3 * BATCH)]
    return found | {"firsts": np.array(firsts)}


def check_rows(dataset: Path, early: list[tuple], width: int) -> None:
    columns = 'src_key, dst_key, "time", x' if width else 'src, dst, "time"'
    query = f'SELECT {columns} FROM edges WHERE "time" < {EARLY}'
    stored = ag.open(dataset, memory_limit=MEMORY_LIMIT).sql(query).to_arrow_table().to_pylist()
    assert sorted(tuple(row.values()) for row in stored) == sorted(early)


def check_answers(dataset: Path, kept: Path) -> None:
    """Some of a pass's seeds, against a query on the Parquet."""
    found = {name: each[::10] for name, each in np.load(kept).items()}
    seeds = zip(found["seed_nids"], found["seed_times"], *found["firsts"].T, strict=True)
    values = ", ".join(str((seed, *map(int, row))) for seed, row in enumerate(seeds))
    query = f"""
        WITH seeds(seed, node, before, first_time, first_eid) AS (VALUES {values}),
        ends AS (
            SELECT src AS node, dst AS neighbor, "time", eid FROM edges
            SEMI JOIN seeds ON src = node
            UNION ALL SELECT dst, src, "time", eid FROM edges SEMI JOIN seeds ON dst = node)
        SELECT seed, max(("time", eid, neighbor), 10) FROM seeds JOIN ends USING (node)
        WHERE "time" < before AND ("time", eid) < (first_time, first_eid) GROUP BY seed"""
    recent = dict(ag.open(dataset, memory_limit=MEMORY_LIMIT).sql(query).fetchall())
    for seed, ours in enumerate(zip(found["nbr_eids"], found["nbr_nids"], strict=True)):
        theirs = [(eid, neighbor) for _, eid, neighbor in recent.get(seed, [])[::-1]]
        assert list(zip(*ours, strict=True)) == ([(-1, -1)] * 10 + theirs)[-10:], seed


def size(paths) -> int:
    return sum(path.stat().st_size for path in paths if path.is_file())


def measure(case: str, folder: Path) -> None:
    source, dataset = folder / "source", folder / "dataset"
    edges, nodes, width = CASES[case]
    early = generate(source, edges, nodes, width)
    rows = []
    for name in ("convert", "index", *["warm pass"][: bool(width)], "cold pass"):
        if name == "cold pass":
            evict(dataset)
        arguments = ["--step", name, case, source, dataset]
        watched = watch([sys.executable, "-m", "benchmarks.out_of_core", *arguments], folder)
        seconds, done = map(float, watched.output.split())
        costs = seconds / done * 1e6, watched.peak_bytes / 1e9, watched.peak_disk / 1e9
        rows.append([name, f"{done:,.0f}", f"{seconds:.1f}", *(f"{each:.2f}" for each in costs)])
        print(*rows[-1], file=sys.stderr, flush=True)
        if name == "convert":
            shutil.rmtree(source)
    title = f"{edges:,} edges, {nodes:,} keys, {width} features, memory_limit={MEMORY_LIMIT}"
    header = ["step", "edges", "seconds", "µs an edge", "peak anonymous GB", "peak GB of new disk"]
    print_table(title, header, rows)
    parts = {
        "Parquet": dataset.glob("[en]*/*.parquet"),
        "binaries": dataset.glob("*_*"),
        "index": (dataset / ".index").rglob("*"),
    }
    sizes = (f"{name} {size(paths) / edges:.1f}" for name, paths in parts.items())
    print(f"\nBytes on disk an edge: {', '.join(sizes)}", flush=True)
    print(
        f"{len(early):,} edges against the source's: {verdict(check_rows, dataset, early, width)}."
    )
    for kept in sorted(folder.glob("* pass.npz")):
        print(
            f"The {kept.stem}'s neighbours against SQL's: {verdict(check_answers, dataset, kept)}."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["10M", "100M", "wide"])
    parser.add_argument("--folder", type=Path, help="where the temporary files go")
    parser.add_argument("--step", nargs=4, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.step:
        name, case, source, dataset = arguments.step
        step(name, case, Path(source), Path(dataset))
        return
    for case in arguments.cases:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            measure(case, Path(folder))
    exit_if_failed()


if __name__ == "__main__":
    main()

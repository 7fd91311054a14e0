"""What 300 appends cost a reader, beside the same rows compacted, and what an append adds."""

import argparse
import shutil
import statistics
import tempfile
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

import arrowgraph as ag
from arrowgraph.data import DGDataLoader
from arrowgraph.hooks import RecencyNeighborHook
from benchmarks.harness import megabytes, peak_bytes, print_table, seconds

ROUNDS = 21


def edges(start: int, rows: int, types: int = 1) -> pa.Table:
    """One edge in ten comes from a new node."""
    rng, time = np.random.default_rng(start), np.arange(start, start + rows)
    src, dst = (
        np.char.add("n", ids.astype(str)) for ids in (time // 10, rng.integers(time // 10 + 1))
    )
    return pa.table({"src": src, "dst": dst, "time": time, "type": time % types})


def count(dataset: ag.Dataset) -> object:
    return dataset.sql("SELECT count(*) FROM edges").fetchall()


def first_batch(dataset: ag.Dataset) -> object:
    hooks = [RecencyNeighborHook(num_nbrs=[10])]
    return next(iter(DGDataLoader(dataset.graph(), batch_size=200, hooks=hooks))).eid.tolist()


def uses(dataset: ag.Dataset) -> dict[str, Callable[[], object]]:
    last = dataset.num_edges - 1
    return {
        "A query that reads nothing": lambda: dataset.sql("SELECT 1").fetchall(),
        "The latest edge": lambda: dataset.sql(f"FROM edges WHERE time = {last}").fetchall(),
        "Counting the edges": lambda: count(dataset),
        "`to_ids` of one key": lambda: dataset.to_ids(["n7"]),
        "`to_keys` of one id": lambda: dataset.to_keys([7]),
        "Opening, and counting the edges": lambda: count(ag.open(dataset.path)),
        "Opening, and a first `to_ids`": lambda: ag.open(dataset.path).to_ids(["n7"]),
        "Opening, and a first batch": lambda: first_batch(ag.open(dataset.path)),
    }


def peak(dataset: ag.Dataset, name: str) -> str:
    """Of opening the dataset and using it once, so that what it keeps for that use counts."""
    return megabytes(peak_bytes(lambda: uses(ag.open(dataset.path))[name]()))


def reading(folder: Path, first: int, appends: int) -> None:
    grown = ag.convert(edges(0, first), folder / "grown", progress=False)
    for _ in range(appends):
        grown = ag.convert(edges(grown.num_edges, 100), grown.path, mode="append", progress=False)
    copy = ag.open(shutil.copytree(grown.path, folder / "compacted"))
    compacted = copy.compact(progress=False).vacuum(timedelta(0))
    rows = []
    for (name, after), plain in zip(uses(grown).items(), uses(compacted).values(), strict=True):
        assert after() == plain()
        in_turns = [(seconds(after), seconds(plain)) for _ in range(ROUNDS)]
        one, other = (1000 * statistics.median(each) for each in zip(*in_turns, strict=True))
        rows.append([name, f"{one:.2f}", f"{other:.2f}", f"{one / other:.1f}"])
    for row in rows:
        row += [peak(dataset, row[0]) for dataset in (grown, compacted)]
    header = ("Milliseconds", f"After {appends} appends", "Compacted", "Ratio")
    header += ("Peak memory", "Compacted's")
    print_table(f"Reading {grown.num_edges:,} edges", header, rows)


def appending(folder: Path, types: int) -> None:
    given = edges(0, 10 * types, types)
    ag.convert(given, folder, progress=False)
    rows = []
    for number in range(1, 4):
        before = sum(1 for _ in folder.rglob("*"))
        more = edges(len(given), 1, types)
        most = peak_bytes(partial(ag.convert, more, folder, mode="append", progress=False))
        rows.append((number, sum(1 for _ in folder.rglob("*")) - before, megabytes(most)))
        given = pa.concat_tables([given, more])
        query = "SELECT src_key, dst_key, time, type_name::BIGINT FROM edges ORDER BY time"
        stored = ag.open(folder).sql(query).fetchall()
        assert stored == [tuple(row.values()) for row in given.to_pylist()]
    header = ("Append", "Files added", "Peak memory")
    print_table(f"One-row appends with {types} edge types", header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges", type=int, default=1_000_000, help="of the first version")
    parser.add_argument("--appends", type=int, default=300)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        reading(Path(scratch), arguments.edges, arguments.appends)
        appending(Path(scratch, "typed"), 500)

"""A small change to a large dataset, beside making it anew: `python -m benchmarks.changes [EDGES]`.

Each time includes the next first batch, with neighbours, so the index must be current. The peer is
deltalake's merge of the same rows into the same table, which has no index to keep.
"""

import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake

import arrowgraph as ag
from arrowgraph.data import DGDataLoader
from arrowgraph.hooks import RecencyNeighborHook
from benchmarks.harness import print_table, seconds, skewed_ids

CHANGED = 10_000
ROUNDS = 3


def edges_table(ids: np.ndarray, nodes: int, rng: np.random.Generator) -> pa.Table:
    src, dst = (skewed_ids(rng, len(ids), nodes) for _ in range(2))
    amount = rng.random(len(ids), np.float32)
    return pa.table({"id": ids, "src": src, "dst": dst, "time": ids // 4, "amount": amount})


def first_batch(dataset: ag.Dataset) -> None:
    hooks = [RecencyNeighborHook(num_nbrs=[10])]
    next(iter(DGDataLoader(dataset.graph(), batch_size=200, hooks=hooks)))


def convert(source: object, dest: Path, mode: str) -> ag.Dataset:
    options = {"row_key": "id", "features": ["amount"], "ids": "keep", "binary": False}
    return ag.convert(source, dest, mode=mode, progress=False, **options)


def delete(dest: Path, ids: np.ndarray) -> ag.Dataset:
    keys = dest.with_name("gone.parquet")  # DuckDB takes a second to parse 10,000 literals
    pq.write_table(pa.table({"id": ids}), keys)
    return ag.open(dest).delete(f"id IN (FROM '{keys}')", progress=False)


def merge(dest: Path, rows: pa.Table, deletes: bool) -> None:
    merger = DeltaTable(dest).merge(rows, "t.id = s.id", source_alias="s", target_alias="t")
    if deletes:
        merger.when_matched_delete().execute()
    else:
        merger.when_matched_update_all().when_not_matched_insert_all().execute()


def timed(write: partial[ag.Dataset]) -> tuple[float, float]:
    written: list[ag.Dataset] = []
    return seconds(lambda: written.append(write())), seconds(lambda: first_batch(written[0]))


def measure(folder: Path, count: int) -> dict[str, list[tuple[float, ...]]]:
    """For each kind of write and each round: the write, the first batch and deltalake's write."""
    rng, nodes = np.random.default_rng(0), count // 10
    source, ours, theirs = folder / "edges.parquet", folder / "graph", folder / "delta"
    pq.write_table(edges_table(np.arange(count), nodes, rng), source)
    # Among the last twentieth, and no row twice.
    recent = count - 1 - rng.choice(max(count // 20, 2 * CHANGED), 2 * CHANGED, replace=False)
    corrected, gone = edges_table(recent[:CHANGED], nodes, rng), recent[CHANGED:]
    found: dict[str, list[tuple[float, ...]]] = {"anew": [], "upsert": [], "delete": []}
    for _ in range(ROUNDS):
        whole = seconds(lambda: write_deltalake(theirs, pq.read_table(source), mode="overwrite"))
        found["anew"].append((*timed(partial(convert, source, ours, "overwrite")), whole))
        peer = seconds(partial(merge, theirs, corrected, False))
        found["upsert"].append((*timed(partial(convert, corrected, ours, "upsert")), peer))
        peer = seconds(partial(merge, theirs, pa.table({"id": gone}), True))
        found["delete"].append((*timed(partial(delete, ours, gone)), peer))
    sums = "count(*), sum(src), sum(dst)"
    merged = DeltaTable(theirs).to_pyarrow_table(columns=["src", "dst"], engine="datafusion")
    expected = (len(merged), *(int(column.to_numpy().sum()) for column in merged.columns))
    assert ag.open(ours).sql(f"SELECT {sums} FROM edges").fetchall() == [expected]
    return found


def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as warm, tempfile.TemporaryDirectory() as folder:
        measure(Path(warm), 30 * CHANGED)  # loads the kernels
        found = measure(Path(folder), count)
    totals = {
        name: statistics.median(r[0] + r[1] for r in rounds) for name, rounds in found.items()
    }
    rows = []
    for name, rounds in found.items():
        write, batch, peer = map(statistics.median, zip(*rounds, strict=True))
        share = f"{totals[name] / totals['anew']:.2f}"
        rows.append(
            [name, *(f"{s:.2f} s" for s in (write, batch, totals[name])), share, f"{peer:.2f} s"]
        )
    print_table(
        f"Changing {CHANGED:,} recent rows of {count:,} edges, median of {ROUNDS}",
        ["Write", "Commit", "First batch", "Both", "Share of anew", "deltalake"],
        rows,
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000_000)

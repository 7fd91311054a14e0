"""A small change to a large dataset, beside making it anew: `python -m benchmarks.changes [EDGES]`.

Each time includes the next first batch, with neighbours, so the index must be current. The peer is
deltalake's merge of the same rows into the same table, which has no index to keep. One more round,
which is not timed, gives the peaks of memory and compares the tables after each write.
"""

import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake

import arrowgraph as ag
from arrowgraph.data import DGDataLoader
from arrowgraph.hooks import RecencyNeighborHook
from benchmarks.harness import (
    exit_if_failed,
    megabytes,
    peak_bytes,
    print_table,
    seconds,
    skewed_ids,
    verdict,
)

CHANGED = 10_000
ROUNDS = 3
DIGEST = """
    SELECT count(*), sum(hash(id::BIGINT, src::BIGINT, dst::BIGINT, time::BIGINT, amount::FLOAT))
    FROM edges"""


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


def peaks(write: partial[ag.Dataset], peer: Callable[[], object]) -> list[str]:
    return [megabytes(peak_bytes(work)) for work in (lambda: first_batch(write()), peer)]


def check(ours: Path, theirs: Path, changed: pa.Table) -> None:
    """All rows against deltalake's, and the index against SQL just after some changed rows."""
    dataset, merged = ag.open(ours), DeltaTable(theirs).to_pyarrow_table(engine="datafusion")
    expected = duckdb.connect().from_arrow(merged).query("edges", DIGEST).fetchall()
    assert dataset.sql(DIGEST).fetchall() == expected
    ids, times = changed["src"].to_numpy()[:20].copy(), changed["time"].to_numpy()[:20] + 1
    indexed, queried = (dataset.graph(engine=e).neighbors(ids, times) for e in ("index", "sql"))
    assert indexed.nbr_eids[0].equal(queried.nbr_eids[0])
    assert indexed.nbr_edge_x[0].equal(queried.nbr_edge_x[0])


def measure(folder: Path, count: int) -> tuple[dict[str, list], dict[str, list[str]]]:
    """For each kind of write: each round's write, first batch and peer's write; the other cells."""
    rng, nodes = np.random.default_rng(0), count // 10
    source, ours, theirs = folder / "edges.parquet", folder / "graph", folder / "delta"
    pq.write_table(edges_table(np.arange(count), nodes, rng), source)
    # Among the last twentieth, and no row twice.
    recent = count - 1 - rng.choice(max(count // 20, 2 * CHANGED), 2 * CHANGED, replace=False)
    corrected, gone = edges_table(recent[:CHANGED], nodes, rng), recent[CHANGED:]
    writes = {
        "anew": (
            partial(convert, source, ours, "overwrite"),
            lambda: write_deltalake(theirs, pq.read_table(source), mode="overwrite"),
        ),
        "upsert": (
            partial(convert, corrected, ours, "upsert"),
            partial(merge, theirs, corrected, False),
        ),
        "delete": (
            partial(delete, ours, gone),
            partial(merge, theirs, pa.table({"id": gone}), True),
        ),
    }
    found, untimed = {name: [] for name in writes}, {}
    for _ in range(ROUNDS):
        for name, (write, peer) in writes.items():
            took = seconds(peer)
            found[name].append((*timed(write), took))
    for name, pair in writes.items():
        changed = pq.read_table(source).take(gone) if name == "delete" else corrected
        untimed[name] = [*peaks(*pair), verdict(check, ours, theirs, changed)]
    return found, untimed


def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as warm, tempfile.TemporaryDirectory() as folder:
        measure(Path(warm), 30 * CHANGED)  # loads the kernels
        found, untimed = measure(Path(folder), count)
    totals = {
        name: statistics.median(r[0] + r[1] for r in rounds) for name, rounds in found.items()
    }
    rows = []
    for name, rounds in found.items():
        write, batch, peer = map(statistics.median, zip(*rounds, strict=True))
        share = f"{totals[name] / totals['anew']:.2f}"
        times = (f"{s:.2f} s" for s in (write, batch, totals[name]))
        rows.append([name, *times, share, f"{peer:.2f} s", *untimed[name]])
    header = ["Write", "Commit", "First batch", "Both", "Share of anew", "deltalake"]
    print_table(
        f"Changing {CHANGED:,} recent rows of {count:,} edges, median of {ROUNDS}",
        [*header, "Peak memory of both", "deltalake's", "Check"],
        rows,
    )
    exit_if_failed()


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000_000)

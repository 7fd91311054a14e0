"""Start-up, the cost of a query beside bare DuckDB, and the report's memory.

python -m benchmarks.inspection [--edges 50M] [--only start,queries,report] [--keep FOLDER]
"""

import argparse
import compileall
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

import arrowgraph as ag
from benchmarks.harness import (
    exit_if_failed,
    megabytes,
    peak_bytes,
    print_table,
    seconds,
    skewed_ids,
    verdict,
    watch,
)

COMMAND = [sys.executable, "-m", "arrowgraph"]
START = 1_600_000_000
REPORT_LIMIT = "2GB"


def generate(folder: Path, edges: int) -> ag.Dataset:
    """A year of edges with power-law ends, 50 a node, and two features."""
    nodes, rng = max(edges // 50, 10), np.random.default_rng(0)
    numbers = dict.fromkeys(["src", "dst", "time"], pa.int64())
    schema = pa.schema(numbers | dict.fromkeys(["x", "y"], pa.float32()))

    def batches() -> Iterator[pa.RecordBatch]:
        for first in range(0, edges, 2_000_000):
            positions = np.arange(first, min(first + 2_000_000, edges))
            ends = skewed_ids(rng, 2 * len(positions), nodes).reshape(2, -1)
            features = rng.random((2, len(positions)), np.float32)
            times = START + positions * (365 * 86_400) // edges
            yield pa.record_batch([*ends, times, *features], schema)

    source = pa.RecordBatchReader.from_batches(schema, batches())
    return ag.convert(
        source, folder, time_unit="s", features=["x", "y"], binary=False, progress=False
    )


def in_turns(works: Sequence[Callable[[], object]], repeats: int) -> list[float]:
    """Each one's median. They take turns, so that a busy moment hits all alike."""
    rounds = [[seconds(work) for work in works] for _ in range(repeats + 1)]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def edge_files(ds: ag.Dataset) -> str:
    return f"read_parquet('{ds.path}/edges/*.parquet')"


def check_commands(ds: ag.Dataset, info: list, counting: list, first_rows: list) -> None:
    """Their answers, as JSON, against bare DuckDB's on the files."""

    def answer(*command: object) -> Any:
        return json.loads(subprocess.check_output(command))

    bare, files = duckdb.connect(), edge_files(ds)
    [(edges,)] = _fetch(bare, f"SELECT count(*) FROM {files}")
    assert answer(*info, "--json")["num_edges"] == edges
    assert [list(row.values()) for row in answer(*counting, "--format", "json")] == [[edges]]
    rows = [
        (row["src"], row["dst"], row["time"]) for row in answer(*first_rows, "--format", "json")
    ]
    assert rows == _fetch(bare, f"SELECT src, dst, time FROM {files} ORDER BY eid LIMIT 10")


def start_up(ds: ag.Dataset) -> None:
    compileall.compile_dir(Path(ag.__file__).parent, quiet=1)  # as an installation has it
    commands = {
        'python -c "import duckdb, pyarrow"': [sys.executable, "-c", "import duckdb, pyarrow"],
        "arrowgraph info": [*COMMAND, "info", ds.path],
        "arrowgraph sql, count(*)": [*COMMAND, "sql", ds.path, "SELECT count(*) FROM edges"],
        "arrowgraph sql, first rows": [*COMMAND, "sql", ds.path, "FROM edges LIMIT 10"],
    }
    run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    times = in_turns([partial(run, command) for command in commands.values()], 7)
    checked = verdict(check_commands, ds, *list(commands.values())[1:])
    peaks = [megabytes(watch(command).peak_bytes) for command in commands.values()]
    print_table(
        f"A first answer on {ds.num_edges:,} edges; the target is at most 2x",
        ["command", "seconds", "ratio", "peak memory"],
        [
            [name, f"{time:.3f}", f"{time / times[0]:.2f}x", peak]
            for name, time, peak in zip(commands, times, peaks, strict=True)
        ],
    )
    print(f"\nThe answers against bare DuckDB's: {checked}.")


def queries(ds: ag.Dataset) -> None:
    bare = duckdb.connect()
    files = edge_files(ds)
    week = f"time BETWEEN {START + 100 * 86_400} AND {START + 107 * 86_400}"
    cases = {
        "busiest sources": "SELECT src, count(*) FROM {} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 5",
        "a feature's range": "SELECT min(x + y), max(x + y) FROM {}",
        "edges a day": "SELECT time // 86400, count(*) FROM {} GROUP BY 1 ORDER BY 1",
        "one node's edges": "SELECT dst, time FROM {} WHERE src = 7 ORDER BY ALL",
        "one week's nodes": f"SELECT count(DISTINCT dst) FROM {{}} WHERE {week}",
    }
    rows = []
    for name, query in cases.items():
        ours = partial(_fetch, ds, query.format("edges"))
        theirs = partial(_fetch, bare, query.format(files))
        if ours() != theirs():
            raise AssertionError(f"The answers to {name!r} differ.")
        repeats = min(max(int(1 / seconds(theirs)), 3), 25)
        our_time, bare_time = in_turns([ours, theirs], repeats)
        ratio = f"{our_time / bare_time:.2f}x"
        rows.append([name, f"{our_time * 1e3:.1f}", f"{bare_time * 1e3:.1f}", ratio])
    for row, query in zip(rows, cases.values(), strict=True):
        for connect, table in ((partial(ag.open, ds.path), "edges"), (duckdb.connect, files)):
            row.append(megabytes(peak_bytes(partial(_fetch_anew, connect, query.format(table)))))
    title = f"Queries on {ds.num_edges:,} edges; the target is at most 1.2x"
    header = ["query", "ds.sql, ms", "bare DuckDB, ms", "ratio", "peak memory", "bare DuckDB's"]
    print_table(title, header, rows)


def _fetch(database: ag.Dataset | duckdb.DuckDBPyConnection, query: str) -> list[tuple]:
    return database.sql(query).fetchall()


def _fetch_anew(connect: Callable[[], Any], query: str) -> list[tuple]:
    """On a new connection, which has no memory of an earlier query to reuse."""
    return _fetch(connect(), query)


def check_report(ds: ag.Dataset, page: str) -> None:
    """Its counts of edges and pairs and its highest degrees, against NumPy's."""
    src, dst = duckdb.connect().sql(f"SELECT src, dst FROM {edge_files(ds)}").fetchnumpy().values()
    pairs = np.sort(src.astype(np.int64) << 32 | dst)
    for fact in (
        f"<b>{len(src):,}</b>edges",
        f"<b>{1 + np.count_nonzero(pairs[1:] != pairs[:-1]):,}</b>distinct pairs",
        f"{np.bincount(src).max():,} out and {np.bincount(dst).max():,} in",
    ):
        assert fact in page, fact


def report(ds: ag.Dataset) -> None:
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "report.html")
        watched = watch([*COMMAND, "report", ds.path, "-o", page, "--memory-limit", REPORT_LIMIT])
        figures = [f"{watched.seconds:.1f}", f"{watched.peak_bytes / 1e9:.2f}"]
        print_table(
            f"The report on {ds.num_edges:,} edges, with --memory-limit {REPORT_LIMIT}",
            ["seconds", "peak anonymous memory, GB", "page, kB"],
            [[*figures, page.stat().st_size // 1000]],
        )
        print(f"\nIts counts against NumPy's: {verdict(check_report, ds, page.read_text())}.")


def count(text: str) -> int:
    return int(float(text.replace("k", "e3").replace("M", "e6")))


def main() -> None:
    parts = {"start": start_up, "queries": queries, "report": report}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges", type=count, default="50M", help="such as 500k or 50M")
    parser.add_argument("--only", default=",".join(parts), help=f"some of {','.join(parts)}")
    parser.add_argument("--keep", type=Path, help="keep the dataset in this folder, and reuse it")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)) / f"inspection-{arguments.edges}"
        ds = ag.open(folder) if folder.exists() else generate(folder, arguments.edges)
        for name in arguments.only.split(","):
            parts[name](ds)
    exit_if_failed()


if __name__ == "__main__":
    main()

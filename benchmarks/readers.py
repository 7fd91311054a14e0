"""Text files and time columns to Arrow, beside pyarrow and pandas.

The peers are told the layout and guess each type from the first rows. Our readers find the layout,
check every row before they fix a type, and know each row's line.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.json

from arrowgraph.reading.opening import open_source
from arrowgraph.reading.source import ColumnRequest, ReadOptions
from arrowgraph.reading.times.parser import TimeParser
from benchmarks.harness import median_seconds, print_table, skewed_ids

Case = tuple[str, str, Callable[[], int], Callable[[], int]]


def edges(count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    src, dst = (skewed_ids(rng, count, 1_000_000) for _ in range(2))
    time = 1_600_000_000 + rng.integers(0, 10**8, count)
    return pd.DataFrame({"src": src, "dst": dst, "time": time, "rank": rng.integers(0, 99, count)})


def our_total(path: Path) -> int:
    chunks = open_source(path, ReadOptions()).chunks(ColumnRequest(verbatim=["src", "dst", "time"]))
    return sum(pc.sum(chunk.table["rank"]).as_py() for chunk in chunks)


def total(batches: pa.RecordBatchReader) -> int:
    return sum(pc.sum(batch["rank"]).as_py() for batch in batches)


def file_cases(frame: pd.DataFrame, folder: Path) -> Iterator[Case]:
    csv, text, lines = folder / "edges.csv", folder / "edges.txt", folder / "edges.jsonl"
    frame.to_csv(csv, index=False)
    text.write_bytes(csv.read_bytes().replace(b",", b"  "))
    frame.to_json(lines, orient="records", lines=True)
    yield "CSV", "pyarrow", lambda: our_total(csv), lambda: total(pyarrow.csv.open_csv(csv))
    yield (
        "runs of spaces",
        "pandas",
        lambda: our_total(text),
        lambda: pd.read_csv(text, sep=r"\s+")["rank"].sum(),
    )
    yield (
        "JSON Lines",
        "pyarrow",
        lambda: our_total(lines),
        lambda: total(pyarrow.json.open_json(lines)),
    )


def time_case(frame: pd.DataFrame, format: str) -> Case:
    text = pc.strftime(pa.array(frame["time"].to_numpy(), pa.timestamp("s")), format)
    series = text.to_pandas()

    def ours() -> int:
        parser = TimeParser("time", text.type)
        parser.detect(lambda: iter([text[:100_000]]))
        starts = range(0, len(text), 250_000)
        return sum(parser.parse(text.slice(start, 250_000)).whole.sum() for start in starts)

    def theirs() -> int:
        return pd.to_datetime(series, format=format).dt.as_unit("s").astype("int64").sum()

    return f"times as {format}", "pandas", ours, theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    count = parser.parse_args().rows
    frame, rows = edges(count), []
    with tempfile.TemporaryDirectory() as folder:
        cases = list(file_cases(frame, Path(folder)))
        cases += [time_case(frame, each) for each in ("%Y-%m-%d %H:%M:%S", "%m/%d/%Y %I:%M %p")]
        for name, peer, ours, theirs in cases:
            if ours() != theirs():
                raise AssertionError(f"{name}: {peer} reads other values")
            mine, other = (count / median_seconds(work, 3, 0) / 1e6 for work in (ours, theirs))
            rows.append([name, f"{mine:.2f}", peer, f"{other:.2f}", f"{mine / other:.2f}"])
    header = ["Input", "arrowgraph, M rows/s", "Peer", "Peer, M rows/s", "Ratio"]
    print_table(f"Reading {count:,} edges", header, rows)


if __name__ == "__main__":
    main()

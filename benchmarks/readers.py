"""Text files and time columns to Arrow, beside pyarrow and pandas.

The peers are told the layout and guess each type from the first rows. Our readers find the layout,
check every row before they fix a type, and know each row's line.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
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
from benchmarks.harness import megabytes, peak_bytes, print_table, skewed_ids

Case = tuple[str, str, Callable[[], object], Callable[[], object]]


def edges(count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    src, dst = (skewed_ids(rng, count, 1_000_000) for _ in range(2))
    times = 1_600_000_000 + rng.integers(0, 10**8, count)
    return pd.DataFrame({"src": src, "dst": dst, "time": times, "rank": rng.integers(0, 99, count)})


def our_total(path: Path) -> list[int]:
    chunks = open_source(path, ReadOptions()).chunks(ColumnRequest(verbatim=["src", "dst", "time"]))
    return total(chunk.table for chunk in chunks)


def total(batches: Iterable[pa.RecordBatch | pa.Table]) -> list[int]:
    """The sum of each column. Our keys and times are text until here, and the cast is timed."""
    sums = [[pc.sum(each.cast(pa.int64())).as_py() for each in batch.columns] for batch in batches]
    return np.sum(sums, axis=0).tolist()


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
        lambda: pd.read_csv(text, sep=r"\s+").sum().tolist(),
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


def in_turns(case: Case, rounds: int) -> tuple[float, float, float]:
    """The median seconds of each side, and the median ratio of their speeds within a round."""
    name, peer, ours, theirs = case
    timings = []
    for _ in range(1 + rounds):  # the first round warms up
        start, mine, middle = time.perf_counter(), ours(), time.perf_counter()
        other, end = theirs(), time.perf_counter()
        if mine != other:
            raise AssertionError(f"{name}: {peer} reads other values")
        timings.append((middle - start, end - middle, (end - middle) / (middle - start)))
    return tuple(np.median(timings[1:], axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", default="", help="the inputs whose name has this text")
    arguments = parser.parse_args()
    count, rows = arguments.rows, []
    frame = edges(count)
    with tempfile.TemporaryDirectory() as folder:
        cases = list(file_cases(frame, Path(folder)))
        cases += [time_case(frame, each) for each in ("%Y-%m-%d %H:%M:%S", "%m/%d/%Y %I:%M %p")]
        for case in (case for case in cases if arguments.only in case[0]):
            *seconds, ratio = in_turns(case, arguments.rounds)
            mine, other = (f"{count / each / 1e6:.2f}" for each in seconds)
            peaks = [megabytes(peak_bytes(work)) for work in case[2:]]
            rows.append([case[0], mine, case[1], other, f"{ratio:.2f}", *peaks])
    header = ["Input", "arrowgraph, M rows/s", "Peer", "Peer, M rows/s", "Ratio"]
    header += ["Peak memory", "The peer's"]
    print_table(f"Reading {count:,} edges, median of {arguments.rounds} rounds", header, rows)


if __name__ == "__main__":
    main()

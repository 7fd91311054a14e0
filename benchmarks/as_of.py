"""Node features as of a time, beside the as-of joins of DuckDB and pandas on tables in memory.

python -m benchmarks.as_of

A way's memory is that of opening the graph, or loading the peer's table, and answering once.
"""

import shutil
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import torch

import arrowgraph as ag
from benchmarks.harness import (
    median_seconds,
    megabytes,
    peak_bytes,
    print_table,
    seconds,
    skewed_ids,
)

NODES, EVENTS, ASKED = 500_000, 5_000_000, 50_000
COLUMNS = [f"v{number}" for number in range(8)]
JOIN = f"""
    SELECT {", ".join(f"coalesce({name}, 0)" for name in COLUMNS)} FROM asked
    ASOF LEFT JOIN events ON asked.id = events.id AND asked.time > events.time ORDER BY place"""


def duckdb_tables(asked: pa.Table, events: pa.Table) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect()
    connection.from_arrow(events).create("events")
    connection.register("asked", asked)
    return connection


def with_duckdb(connection: duckdb.DuckDBPyConnection) -> np.ndarray:
    return np.column_stack(connection.sql(JOIN).to_arrow_table().columns)


def with_pandas(asked: pd.DataFrame, events: pd.DataFrame) -> np.ndarray:
    joined = pd.merge_asof(asked, events, on="time", by="id", allow_exact_matches=False)
    return joined[COLUMNS].fillna(0).to_numpy()


def main() -> None:
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    values = {name: rng.random(EVENTS, np.float32) for name in COLUMNS}
    events = pa.table({"id": skewed_ids(rng, EVENTS, NODES), "time": np.arange(EVENTS), **values})
    ids = events["id"].to_numpy()[rng.integers(EVENTS, size=ASKED)]
    times = np.sort(rng.integers(EVENTS, size=ASKED))  # pandas needs them in order
    asked = pa.table({"place": np.arange(ASKED), "id": ids, "time": times})
    frames = asked.to_pandas(), events.to_pandas()
    connection = duckdb_tables(asked, events)

    with tempfile.TemporaryDirectory() as folder:
        table = ag.Nodes(events, key="id", time="time", features=COLUMNS)
        options = {"time_unit": "s", "ids": "keep", "binary": False, "progress": False}
        ds = ag.convert([table], Path(folder) / "graph", **options)
        dg = ds.graph()
        ways = {
            "arrowgraph": lambda: dg.node_features(ids, times=times).numpy(),
            "DuckDB's ASOF JOIN": lambda: with_duckdb(connection),
            "pandas.merge_asof": lambda: with_pandas(*frames),
        }
        indexing = seconds(ways["arrowgraph"])
        assert all(np.array_equal(way(), ways["arrowgraph"]()) for way in ways.values())
        taken = {name: median_seconds(way, repeats=3) for name, way in ways.items()}
        expressions = [f"ln(1 + {name})" for name in COLUMNS]
        logarithms = ds.graph(node_features=expressions)
        computing = seconds(lambda: logarithms.node_features(ids[:1], times=0))
        found = logarithms.node_features(ids, times=times).numpy()
        np.testing.assert_allclose(found, np.log1p(with_pandas(*frames)), atol=1e-6)
        copy = shutil.copytree(
            ds.path, Path(folder, "copy"), ignore=shutil.ignore_patterns(".index")
        )
        from_nothing = [
            lambda: ag.open(copy).graph().node_features(ids, times=times),  # builds the index
            lambda: ag.open(copy).graph(node_features=expressions).node_features(ids[:1], times=0),
            lambda: ag.open(copy).graph().node_features(ids, times=times),
            lambda: with_duckdb(duckdb_tables(asked, events)),
            lambda: with_pandas(asked.to_pandas(), events.to_pandas()),
        ]
        index_peak, expressions_peak, *peaks = (megabytes(peak_bytes(w)) for w in from_nothing)
    rows = [
        [name, f"{each * 1e3:,.1f}", f"{each / taken['arrowgraph']:,.0f}x", peak]
        for (name, each), peak in zip(taken.items(), peaks, strict=True)
    ]
    title = f"{ASKED:,} nodes as of their own times, among {EVENTS:,} events of {NODES:,} nodes"
    print_table(title, ["way", "ms", "ratio", "peak memory"], rows)
    print(f"\nThe index takes {indexing:.1f} s and {index_peak}.")
    print(f"8 expressions take {computing:.1f} s and {expressions_peak}.")


if __name__ == "__main__":
    main()

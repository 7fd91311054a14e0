"""Node features as of a time, beside the as-of joins of DuckDB and pandas on tables in memory.

python -m benchmarks.as_of
"""

import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import torch

import arrowgraph as ag
from benchmarks.harness import median_seconds, print_table, seconds, skewed_ids

NODES, EVENTS, ASKED = 500_000, 5_000_000, 50_000
COLUMNS = [f"v{number}" for number in range(8)]
JOIN = f"""
    SELECT {", ".join(f"coalesce({name}, 0)" for name in COLUMNS)} FROM asked
    ASOF LEFT JOIN events ON asked.id = events.id AND asked.time > events.time ORDER BY place"""


def main() -> None:
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    values = {name: rng.random(EVENTS, np.float32) for name in COLUMNS}
    events = pa.table({"id": skewed_ids(rng, EVENTS, NODES), "time": np.arange(EVENTS), **values})
    ids = events["id"].to_numpy()[rng.integers(EVENTS, size=ASKED)]
    times = np.sort(rng.integers(EVENTS, size=ASKED))  # pandas needs them in order
    asked = pa.table({"place": np.arange(ASKED), "id": ids, "time": times})
    frames = asked.to_pandas(), events.to_pandas()
    connection = duckdb.connect()
    connection.from_arrow(events).create("events")
    connection.register("asked", asked)

    with tempfile.TemporaryDirectory() as folder:
        table = ag.Nodes(events, key="id", time="time", features=COLUMNS)
        options = {"time_unit": "s", "ids": "keep", "binary": False, "progress": False}
        ds = ag.convert([table], Path(folder) / "graph", **options)
        dg = ds.graph()
        ways = {
            "arrowgraph": lambda: dg.node_features(ids, times=times).numpy(),
            "DuckDB's ASOF JOIN": lambda: np.column_stack(
                connection.sql(JOIN).to_arrow_table().columns
            ),
            "pandas.merge_asof": lambda: (
                pd.merge_asof(*frames, on="time", by="id", allow_exact_matches=False)[COLUMNS]
                .fillna(0)
                .to_numpy()
            ),
        }
        indexing = seconds(ways["arrowgraph"])
        assert all(np.array_equal(way(), ways["arrowgraph"]()) for way in ways.values())
        taken = {name: median_seconds(way, repeats=3) for name, way in ways.items()}
        logarithms = ds.graph(node_features=[f"ln(1 + {name})" for name in COLUMNS])
        computing = seconds(lambda: logarithms.node_features(ids[:1], times=0))
    rows = [
        [name, f"{each * 1e3:,.1f}", f"{each / taken['arrowgraph']:,.0f}x"]
        for name, each in taken.items()
    ]
    title = f"{ASKED:,} nodes as of their own times, among {EVENTS:,} events of {NODES:,} nodes"
    print_table(title, ["way", "ms", "ratio"], rows)
    print(f"\nThe index takes {indexing:.1f} s; 8 expressions take {computing:.1f} s.")


if __name__ == "__main__":
    main()

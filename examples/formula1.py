"""RelBench's rel-f1 from the Formula 1 CSV files: the graph, its label tables and their baselines.

    python examples/formula1.py F1_FILES FOLDER

F1_FILES holds Ergast's tables as CSV. FOLDER becomes the dataset, which formula1_gnn.py trains on.
A label at the time t comes from the rows in (t, t + window]. Validation starts in 2005, the test in
2010, and the baselines are fitted on all labels before the test.
"""

import sys
from pathlib import Path

import duckdb
import numpy as np

import arrowgraph as ag

VALIDATION, TEST = "2005-01-01", "2010-01-01"
PARENTS = {
    "circuitId": "circuits",
    "constructorId": "constructors",
    "driverId": "drivers",
    "raceId": "races",
}
# Each table's query, whose first column is its key. Most take their time from their race.
DATED = "JOIN (SELECT raceId, date + coalesce(time, '00:00') AS date FROM races) USING (raceId)"
TABLES = {
    "circuits": "SELECT * EXCLUDE (url) FROM circuits",
    "constructors": "SELECT * EXCLUDE (url) FROM constructors",
    "drivers": "SELECT * EXCLUDE (number, url) FROM drivers",
    "races": """SELECT raceId, year, round, circuitId, name, date + coalesce(time, '00:00') AS date
        FROM races""",
    "results": f"""SELECT * EXCLUDE (positionText, time, fastestLapTime, fastestLapSpeed)
        FROM results {DATED}""",
    "standings": f"SELECT * EXCLUDE (positionText) FROM driver_standings {DATED}",
    "constructor_results": f"SELECT * EXCLUDE (status) FROM constructor_results {DATED}",
    "constructor_standings": f"SELECT * EXCLUDE (positionText) FROM constructor_standings {DATED}",
    "qualifying": f"""SELECT * EXCLUDE (q1, q2, q3) REPLACE (date - INTERVAL 1 DAY AS date)
        FROM qualifying {DATED}""",
}
# The table that a task's labels come from, its window in days, and the label.
TASKS = {
    "driver-dnf": ("results", 30, "max((statusId <> 1)::INTEGER)"),
    "driver-top3": ("qualifying", 30, "(min(position) <= 3)::INTEGER"),
    "driver-position": ("results", 60, "avg(positionOrder)"),
}
LABELS = """
    WITH given AS (SELECT $validation::TIMESTAMP AS v, $test::TIMESTAMP AS t, to_days({days}) AS w),
    times AS (
        SELECT 'train' AS part, unnest(generate_series(v - w, min(date), -w)) AS timestamp
        FROM given, node.races GROUP BY v, w
        UNION ALL SELECT 'validation', unnest(generate_series(v, t - w, w)[:40]) FROM given
        UNION ALL SELECT 'test', unnest(generate_series(t, max(date) - w, w)[:40])
        FROM given, node.races GROUP BY t, w)
    SELECT part, timestamp, driverId, {label} AS label
    FROM times JOIN node.{table} ON date > timestamp AND date <= timestamp + to_days({days})
    GROUP BY ALL ORDER BY timestamp, driverId"""
BASELINES = """
    WITH labels AS ({labels}), past AS (FROM labels WHERE part <> 'test')
    SELECT label, coalesce(mean, 0) AS "driver's mean", coalesce(median, 0) AS "driver's median",
        (SELECT avg(label) FROM past) AS "mean of all",
        (SELECT median(label) FROM past) AS "median of all", 0 AS zero
    FROM labels LEFT JOIN (
        SELECT driverId, avg(label) AS mean, median(label) AS median FROM past GROUP BY driverId
    ) USING (driverId) WHERE part = 'test'"""
CUT_OFFS = {"validation": VALIDATION, "test": TEST}


def convert(files: Path, folder: Path) -> ag.Dataset:
    connection = duckdb.connect()
    for path in files.glob("*.csv"):  # the newest races lack their last fields
        rows = connection.read_csv(str(path), na_values="\\N", null_padding=True, sample_size=-1)
        rows.create(path.stem)
    tables = []
    for name, query in TABLES.items():
        rows = connection.sql(f"{query} ORDER BY 1").to_arrow_table()
        key, *columns = rows.column_names
        tables.append(
            ag.Nodes(
                rows,
                key=key,
                node_type=name,
                created_at="date" if "date" in columns else None,
                links={column: PARENTS[column] for column in columns if column in PARENTS},
                categorical=[column for column in columns if column in ("nationality", "country")],
            )
        )
    return ag.convert(tables, folder, time_unit="s", binary=False, mode="overwrite")


def labels_sql(task: str) -> str:
    """Rows of `part`, `timestamp`, `driverId` and `label`, given the parameters `CUT_OFFS`."""
    table, days, label = TASKS[task]
    return LABELS.format(table=table, days=days, label=label)


def auroc(labels: np.ndarray, scores: np.ndarray) -> float:
    margins = scores[labels == 1, None] - scores[labels == 0]
    return float(np.sign(margins).mean() + 1) / 2


def main(files: Path, folder: Path) -> None:
    ds = convert(files, folder)
    existing = f"FROM nodes_at('{TEST}', inclusive := true)"
    ds.sql(f"SELECT type_name, count(*) AS nodes {existing} GROUP BY ALL ORDER BY ALL").show()
    [(nodes,)] = ds.sql(f"SELECT count(*) {existing}").fetchall()
    [(links,)] = ds.sql(f"SELECT count(*) // 2 FROM snapshot('{TEST}')").fetchall()
    print(f"Up to 2010: {nodes:,} nodes, and {links:,} edges each way")

    for task in TASKS:
        labels = ds.sql(labels_sql(task), CUT_OFFS).fetchnumpy()
        sizes = (f"{(labels['part'] == part).sum():,} {part}" for part in ("train", *CUT_OFFS))
        print(f"{task}: {', '.join(sizes)}")
        guesses = ds.sql(BASELINES.format(labels=labels_sql(task)), CUT_OFFS).fetchnumpy()
        truth, spread = guesses.pop("label"), labels["label"][labels["part"] == "train"].std(ddof=1)
        for name, guess in guesses.items():
            if task == "driver-position":
                print(f"  {name}: NMAE {np.abs(guess - truth).mean() / spread:.12f}")
            elif name.startswith("driver"):
                print(f"  {name}: AUROC {auroc(truth, guess):.12f}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))

"""A heterogeneous graph with text keys from four tables: a TOML file, then SQL, then a loader.

    python examples/flights.py NYCFLIGHTS13_FILES FOLDER

NYCFLIGHTS13_FILES holds airlines.csv, airports.csv, planes.csv and flights.csv.zip. They are copied
into FOLDER, beside flights.toml. The task: for each day's flights, tell the plane's true
destination from a random airport by the plane's last 20 flights before that day.
"""

import shutil
import sys
from pathlib import Path

import torch

import arrowgraph as ag
from arrowgraph.data import DGDataLoader
from arrowgraph.hooks import NegativeEdgeSamplerHook, RecencyNeighborHook

TABLES = ("airlines.csv", "airports.csv", "planes.csv", "flights.csv.zip")
BUSIEST = """
    SELECT n.key AS airport, n.name, count(*) AS flights, count(DISTINCT e.src) AS planes
    FROM edges e JOIN nodes n ON n.id = e.dst
    WHERE e.type_name = 'flew_to'
    GROUP BY ALL ORDER BY flights DESC LIMIT 3
"""


def main(files: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for path in (Path(__file__).with_suffix(".toml"), *(files / name for name in TABLES)):
        shutil.copyfile(path, folder / path.name)
    ds = ag.convert(folder / "flights.toml", folder / "graph", mode="overwrite")

    ds.sql(BUSIEST).show()
    ds.sql("FROM recent_neighbors('N14228', '2013-06-01', 3, type := 'plane')").show()

    # A key is never taken for a missing value, so unknown planes are one node called NA.
    flights = ds.graph().where("type_name = 'flew_to' AND src_key <> 'NA'")
    december = flights.slice_time("2013-12-01T00:00-05:00", None)
    hooks = [
        NegativeEdgeSamplerHook(node_type="airport", exclude="positive", seed=0),
        RecencyNeighborHook(num_nbrs=[20], seed_nodes_keys=["edge_src"]),
    ]
    days = DGDataLoader(
        december, 1, "D", align="calendar", time_zone="America/New_York", hooks=hooks
    )
    margins = []
    for batch in days:
        visited = batch.nbr_nids[0]
        true, random = ((visited == each[:, None]).sum(1) for each in (batch.edge_dst, batch.neg))
        margins.append(true - random)
    margin = torch.cat(margins)
    auc = (margin.sign().float().mean() + 1) / 2
    print(f"December: {len(margin):,} flights on {len(margins)} days, AUC {auc:.3f}")

    plane = batch.edge_src[:1]
    print(f"{ds.to_keys(plane)[0]} has the features {flights.node_features(plane, 'plane')[0]}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))

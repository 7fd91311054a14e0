"""Tables with foreign keys, to a graph: `python -m benchmarks.tables [ORDERS]`.

Each order points at a customer and a product. The peer is pandas, which finds the same edges in
memory and writes nothing. Each step is a process of its own, whose memory is sampled from outside.
After each write, all edges are compared with those that pandas finds in the changed tables.
"""

import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import arrowgraph as ag
from benchmarks.harness import exit_if_failed, print_table, skewed_ids, verdict, watch

CHANGED = 10_000
MEMORY_LIMIT = "500MB"
LINKS = {"buyer": "customer", "item": "product"}
STEPS = {
    "pandas": "pandas, in memory",
    "create": "Convert",
    "append": f"Append {CHANGED:,} orders and their new customers",
    "upsert": f"Give {CHANGED:,} orders another buyer",
}


def orders_table(numbers: np.ndarray, count: int, rng: np.random.Generator) -> pa.Table:
    buyer, item = (skewed_ids(rng, len(numbers), count // share) for share in (10, 100))
    columns = {"no": 7 * numbers, "buyer": buyer, "item": item, "at": numbers}
    return pa.table(columns | {"amount": rng.random(len(numbers), np.float32)})


def generate(folder: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    pq.write_table(orders_table(np.arange(count), count, rng), folder / "order.parquet")
    for name, share in (("customer", 10), ("product", 100)):
        keys = rng.permutation(count // share)
        pq.write_table(pa.table({"no": keys, "at": -keys}), folder / f"{name}.parquet")


def nodes(name: str, source: object) -> ag.Nodes:
    links = LINKS if name == "order" else None
    return ag.Nodes(source, key="no", node_type=name, created_at="at", links=links)


def read_frames(folder: Path) -> dict:
    import pandas as pd

    return {
        name: pd.read_parquet(folder / f"{name}.parquet") for name in (*LINKS.values(), "order")
    }


def with_pandas(tables: dict) -> list[np.ndarray]:
    """For each link, its edges and their reverses, as positions in the tables."""
    import pandas as pd

    edges = []
    for column, parent in LINKS.items():
        parents = pd.Index(tables[parent]["no"]).get_indexer(tables["order"][column])
        children = np.flatnonzero(parents >= 0)
        order = np.argsort(parents[children], kind="stable")
        edges.append(np.stack([children, parents[children]]))
        edges.append(edges[-1][::-1, order])
    return edges


def changed_rows(name: str, count: int) -> dict[str, pa.Table]:
    rng = np.random.default_rng(1)
    if name == "append":
        new = count + np.arange(CHANGED)
        orders = orders_table(new, count, rng).set_column(1, "buyer", [new])
        return {"customer": pa.table({"no": new, "at": new}), "order": orders}
    if name == "upsert":
        return {"order": orders_table(count - 1 - np.arange(CHANGED), count, rng)}
    return {}


def check(graph: Path, tables: dict) -> None:
    """Each relation's count, and a digest of its pairs of keys."""
    digest = "count(*), sum(hash(src_key::BIGINT, dst_key::BIGINT))"
    edges, expected = iter(with_pandas(tables)), set()
    for column, parent in LINKS.items():
        for prefix, ends in (("f2p", ("order", parent)), ("rev_f2p", (parent, "order"))):
            keys = [
                tables[end]["no"].to_numpy()[at] for end, at in zip(ends, next(edges), strict=True)
            ]
            pairs = duckdb.from_arrow(pa.table(keys, names=["src_key", "dst_key"]))
            expected.add((f"{prefix}_{column}", *pairs.aggregate(digest).fetchall()[0]))
    found = ag.open(graph).sql(f"SELECT type_name, {digest} FROM edges GROUP BY 1").fetchall()
    assert set(found) == expected


def step(name: str, folder: Path, count: int) -> int:
    """The number of edges afterwards."""
    if name == "pandas":
        return sum(each.shape[1] for each in with_pandas(read_frames(folder)))
    files = {each: folder / f"{each}.parquet" for each in (*LINKS.values(), "order")}
    specs = [nodes(*each) for each in (changed_rows(name, count) or files).items()]
    options = {"memory_limit": MEMORY_LIMIT, "binary": False, "progress": False}
    return ag.convert(specs, folder / "graph", mode=name, **options).num_edges


def main(count: int) -> None:
    import pandas as pd

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        generate(Path(folder), count)
        tables = read_frames(Path(folder))
        for name, label in STEPS.items():
            watched = watch([sys.executable, "-m", "benchmarks.tables", count, name, folder])
            seconds, edges = map(float, watched.output.split())
            assert edges == 4 * (count + CHANGED * (name in ("append", "upsert")))
            for table, more in changed_rows(name, count).items():
                joined = pd.concat([tables[table], more.to_pandas()])
                tables[table] = joined.drop_duplicates("no", keep="last")
            checked = (
                "the peer" if name == "pandas" else verdict(check, Path(folder, "graph"), tables)
            )
            rows.append([label, f"{seconds:.1f} s", f"{watched.peak_bytes / 1e6:,.0f} MB", checked])
    print_table(
        f"{count:,} orders with two foreign keys, memory_limit={MEMORY_LIMIT}, single runs",
        ["Step", "Time", "Peak anonymous memory", "Check"],
        rows,
    )
    exit_if_failed()


if __name__ == "__main__":
    if sys.argv[2:]:
        start = time.perf_counter()
        found = step(sys.argv[2], Path(sys.argv[3]), int(sys.argv[1]))
        print(time.perf_counter() - start, found)
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 5_000_000)

"""`NeighborLoader` on a dataset, beside PyG's on pyg-lib with everything in memory.

    python -m benchmarks.pyg_loaders [--cases static shop] [--folder DIR] [--free 2.2]

Both sides run one script, `pyg_loaders_run`, each in a process of its own and on the same seeds.
With `--free` above 0, ours runs again from a cold page cache with only that many GB of memory left.
The batches must agree in size, and each run's last batch is checked against the source's arrays.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

import arrowgraph as ag
from benchmarks.harness import (
    evict,
    exit_if_failed,
    print_table,
    pyg_lib_python,
    skewed_ids,
    verdict,
    watch,
)
from benchmarks.past_memory import only_free
from benchmarks.pyg_loaders_run import END, WORK

NODES, EDGES, WIDTH = 1_000_000, 30_000_000, 100
SHOP = {"customer": (1_000_000, 32), "product": (100_000, 64), "order": (10_000_000, 16)}
SCRIPT = Path(__file__).with_name("pyg_loaders_run.py")


def generate(case, folder):
    """The arrays that PyG loads, and the dataset of the same graph."""
    rng, arrays = np.random.default_rng(0), {}

    def table(name, count, width, **columns):
        arrays[f"{name}.x"] = x = rng.random((count, width), np.float32)
        arrays.update({f"{name}.{column}": values for column, values in columns.items()})
        vectors = pa.FixedSizeListArray.from_arrays(x.reshape(-1), width)
        return pa.table({"key": np.arange(count), "x": vectors, **columns})

    options = {"key": "key", "features": ["x"]}
    if case == "static":
        pairs = np.stack([skewed_ids(rng, EDGES // 2, NODES) for _ in range(2)])
        arrays["edge_index"] = src, dst = np.hstack([pairs, pairs[::-1]])
        nodes = table("node", NODES, WIDTH, y=rng.integers(47, size=NODES))
        tables = [
            ag.Nodes(nodes, label="y", **options),
            ag.Edges(pa.table({"src": src, "dst": dst})),
        ]
    else:
        links, count = {"customer": "customer", "product": "product"}, SHOP["order"][0]
        tables = [ag.Nodes(table(name, *SHOP[name]), node_type=name, **options) for name in links]
        keys = {name: skewed_ids(rng, count, SHOP[name][0]) for name in links}
        orders = table("order", *SHOP["order"], time=np.sort(rng.integers(END, size=count)), **keys)
        tables.append(
            ag.Nodes(orders, node_type="order", created_at="time", links=links, **options)
        )
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "arrays.npz", **arrays)
    ag.convert(tables, folder / "dataset", binary=False, memory_limit="2GB", progress=False)


def measured(python, side, folder, works):
    """Each work's figures, and the process's peak anonymous memory."""
    watched = watch([python, "-P", SCRIPT, side, folder, *works])
    print(side, watched.output, watched.peak_bytes, file=sys.stderr, flush=True)
    run = json.loads(watched.output) | {"peak": watched.peak_bytes}
    for work in works:  # the first epoch also loads kernels, and maps or reads the files
        run[work]["seconds"] = np.mean(run[work]["epochs"][1:] or run[work]["epochs"])
    return run


def check_batches(side, folder, works):
    """Each node has its own values, each edge exists, and no order is after its seed's time."""
    source, dataset = dict(np.load(folder / "arrays.npz")), ag.open(folder / "dataset")
    for work in works:
        batch, keys = dict(np.load(folder / f"{side} {work}.npz")), {}
        static = WORK[work]["case"] == "static"
        for kind in ["node"] if static else SHOP:
            keys[kind] = batch[f"{kind}.n_id"]
            if side != "pyg" and len(keys[kind]):
                keys[kind] = np.asarray(dataset.to_keys(batch[f"{kind}.node_id"]), np.int64)
            assert np.array_equal(batch[f"{kind}.x"], source[f"{kind}.x"][keys[kind]]), work
        if static:
            assert np.array_equal(batch["node.y"], source["node.y"][keys["node"]]), work
            ends = source["edge_index"], keys["node"][batch["node.edge_index"]]
            stored, drawn = (np.sort(src * NODES + dst) for src, dst in ends)
            assert np.array_equal(
                stored.take(np.searchsorted(stored, drawn), mode="clip"), drawn
            ), work
            continue
        for parent in ("customer", "product"):
            forth = batch[f"order f2p_{parent} {parent}.edge_index"]
            back = batch[f"{parent} rev_f2p_{parent} order.edge_index"]
            orders, parents = np.hstack([forth, back[::-1]])
            linked = source[f"order.{parent}"][keys["order"][orders]]
            assert np.array_equal(linked, keys[parent][parents]), work
        limits = batch["customer.seed_time"][batch["order.batch"]]
        assert np.all(source["order.time"][keys["order"]] <= limits), work


def memory(run):
    return f"{run['peak'] / 1e9:.2f} GB ({(run['peak'] - run['imports']) / 1e9:.2f})"


def compare(case, folder, free):
    works = [name for name, work in WORK.items() if work["case"] == case]
    measured(sys.executable, "prepare", folder, works)  # the index, and the page cache
    ours = measured(sys.executable, "arrowgraph", folder, works)
    theirs = measured(pyg_lib_python(), "pyg", folder, works)
    checks = [verdict(check_batches, side, folder, works) for side in ("arrowgraph", "pyg")]
    rows = []
    for work in works:
        own, peer = ours[work], theirs[work]
        for size in ("nodes", "edges"):
            assert abs(own[size] / peer[size] - 1) < 0.02, f"{work}: the {size} differ in number"
        times = (f"{each['seconds'] * 1e3:,.1f} ms" for each in (own, peer))
        ratio = f"{peer['seconds'] / own['seconds']:.1f}x"
        rows.append((f"{work}, {own['nodes']:,.0f} nodes a batch", *times, ratio))
    rows.append(("To the first batch", f"{ours['first']:.1f} s", f"{theirs['first']:.1f} s", ""))
    whole = theirs["peak"] / ours["peak"]
    net = (theirs["peak"] - theirs["imports"]) / (ours["peak"] - ours["imports"])
    ratios = f"{whole:.1f}x ({net:.1f}x)"
    rows.append(("Peak anonymous memory (without imports)", memory(ours), memory(theirs), ratios))
    rows.append(("The last batches against the source", *checks, ""))
    if free:
        with only_free(free) as left:
            evict(folder)
            tight = measured(sys.executable, "arrowgraph", folder, works)
        beside = "would not fit" if theirs["peak"] > left * 1e9 else "would fit"
        for work in works:
            assert tight[work]["edges"] == ours[work]["edges"], f"{work}: the batches differ"
            took = ", ".join(f"{each * 1e3:,.1f}" for each in tight[work]["epochs"]) + " ms"
            rows.append((f"{work}, {left:.2f} GB free, by epoch", took, beside, ""))
        rows.append(("Then to the first batch", f"{tight['first']:.1f} s", "", ""))
        rows.append(("Then peak anonymous memory", memory(tight), memory(theirs), ""))
        checked = verdict(check_batches, "arrowgraph", folder, works)
        rows.append(("Then the last batches against the source", checked, "", ""))
    print_table(f"NeighborLoader: {case}", ("Work", "arrowgraph", "PyG", "Ratio"), rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    cases = ["static", "shop"]
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--folder", type=Path, help="keep the data here, and reuse it")
    parser.add_argument("--free", type=float, default=2.2, help="the GB of memory to leave")
    arguments = parser.parse_args()
    if not pyg_lib_python().exists():
        sys.exit("There is no environment with pyg-lib. `make pyg-lib` makes it.")
    for case in arguments.cases:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (arguments.folder or Path(scratch)) / case
            if not (folder / "dataset").exists():
                generate(case, folder)
            compare(case, folder, arguments.free)
    exit_if_failed()


if __name__ == "__main__":
    main()

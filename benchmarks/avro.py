"""Avro to Arrow, and Avro to a finished dataset, with and without a Python decoder."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

import fastavro
import numpy as np
import pyarrow as pa

import arrowgraph as ag
from arrowgraph._machine import cores
from arrowgraph.binary import MemoryGraph
from arrowgraph.decoders import Decoder
from arrowgraph.reading.avro.source import AvroSource
from arrowgraph.reading.source import ColumnRequest, ReadOptions
from benchmarks.harness import (
    median_seconds,
    megabytes,
    peak_bytes,
    print_table,
    seconds,
    skewed_ids,
)

PEER = "DeepGNN's BinaryWriter fed by fastavro"
WIDTH = 16
SCHEMA = {
    "type": "record",
    "name": "Graph",
    "fields": [
        {"name": "src", "type": "long"},
        {"name": "dst", "type": "long"},
        {"name": "type", "type": "int"},
        {"name": "weight", "type": "float"},
        {"name": "vector", "type": {"type": "array", "items": "float"}},
    ],
}


class VectorDecoder(Decoder):
    def decode(self, line):
        vector = np.array(line["vector"], dtype=np.float32)
        yield line["src"], line["dst"], line["type"], line["weight"], None, None, [vector]


READERS = "arrowgraph", "fastavro", "polars-avro"
WAYS = {
    "convert, by columns": {"features": ["vector"]},
    "convert, with a Decoder": {"decoder": VectorDecoder(), "workers": cores()},
}


def write_graph(path: Path, count: int, codec: str) -> None:
    """One node in ten records, in the order that DeepGNN needs."""
    rng, nodes = np.random.default_rng(0), count // 10
    src = np.concatenate([np.arange(nodes), skewed_ids(rng, count - nodes, nodes)])
    dst = np.concatenate([np.full(nodes, -1), skewed_ids(rng, count - nodes, nodes)])
    order = np.lexsort((dst, src))
    vectors = rng.random((count, WIDTH), np.float32)
    records = (
        {"src": a, "dst": b, "type": 0, "weight": 1.0, "vector": vector.tolist()}
        for a, b, vector in zip(src[order].tolist(), dst[order].tolist(), vectors, strict=True)
    )
    with path.open("wb") as file:
        fastavro.writer(file, SCHEMA, records, codec=codec)


def to_arrow(path: Path) -> pa.Table:
    return pa.concat_tables(
        c.table for c in AvroSource([path], ReadOptions()).chunks(ColumnRequest())
    )


def fastavro_sum(path: Path) -> int:
    """fastavro only yields dicts here; putting them into Arrow would cost it more."""
    with path.open("rb") as file:
        return sum(record["dst"] for record in fastavro.reader(file))


def compare_reading(folder: Path, count: int, codecs: list[str], repeats: int) -> None:
    import polars_avro

    rows = []
    for codec in codecs:
        path = folder / f"{codec}.avro"
        table, frame = to_arrow(path), polars_avro.read_avro(path)
        assert frame.to_arrow().cast(table.schema).equals(table)
        with path.open("rb") as file:
            assert list(islice(fastavro.reader(file), 20_000)) == table[:20_000].to_pylist()
        sums = []
        slow = median_seconds(lambda p=path, s=sums: s.append(fastavro_sum(p)), repeats, 0)
        assert sums[0] == table["dst"].to_numpy().sum()
        del table, frame
        ours = median_seconds(lambda p=path: to_arrow(p), 2 * repeats + 1)
        polars = median_seconds(lambda p=path: polars_avro.read_avro(p), 2 * repeats + 1)
        rates = [f"{count / each:,.0f}" for each in (ours, slow, polars)]
        peaks = [megabytes(in_child("bytes", way, path, folder / "none")) for way in READERS]
        rows.append([codec, *rates, f"{slow / ours:.1f}x", f"{polars / ours:.1f}x", *peaks])
    header = ["codec", "arrowgraph", "fastavro", "polars-avro", "vs fastavro", "vs polars-avro"]
    header += ["peak memory", "fastavro's, which keeps no record", "polars-avro's"]
    print_table(f"Avro to Arrow, {count:,} records of {WIDTH} floats, records/s", header, rows)


def in_child(measure: str, way: str, path: Path, dest: Path) -> float:
    """The "seconds" or "bytes" of a way in a new process, with DeepGNN's telemetry off."""
    shutil.rmtree(dest, ignore_errors=True)
    environment = {k: v for k, v in os.environ.items() if "INSIGHTS" not in k}
    environment["APPLICATIONINSIGHTS_STATSBEAT_DISABLED_ALL"] = "true"
    command = [sys.executable, "-m", "benchmarks.avro", "--child", measure, way, path, dest]
    return float(subprocess.check_output(command, env=environment, text=True).split()[-1])


def work_of(way: str, path: Path, dest: Path) -> Callable[[], object]:
    """The work to measure, which leaves out the peer's imports."""
    if way in READERS:
        import polars_avro

        return partial((to_arrow, fastavro_sum, polars_avro.read_avro)[READERS.index(way)], path)
    if way in WAYS:
        return partial(ag.convert, path, dest, progress=False, **WAYS[way])
    from deepgnn.graph_engine.snark.converter.writers import BinaryWriter

    def write() -> None:
        writer, decoder = BinaryWriter(str(dest), 0), VectorDecoder()
        with path.open("rb") as file:
            for record in fastavro.reader(file):
                writer.add(decoder.decode(record))
        writer.close()

    dest.mkdir(exist_ok=True)
    return write


def child(measure: str, way: str, path: Path, dest: Path) -> float:
    """Memory needs a new process, since Polars' allocator reuses what an earlier run freed."""
    if measure == "seconds":
        return seconds(work_of(way, path, dest))
    with tempfile.TemporaryDirectory() as folder:
        write_graph(small := Path(folder, "small.avro"), 1000, path.stem)
        work_of(way, small, Path(folder, "dest"))()  # imports and kernels
    return peak_bytes(work_of(way, path, dest))


def compare_conversion(folder: Path, count: int, repeats: int) -> None:
    """Rounds taken in turns, so that a change in the machine's speed hits both sides alike."""
    path, theirs, dest = folder / "null.avro", folder / "deepgnn", folder / "dataset"

    def convert(options: dict) -> float:
        shutil.rmtree(dest, ignore_errors=True)
        os.sync()  # or our fsync would wait for the other side's files
        return seconds(lambda: ag.convert(path, dest, progress=False, **options))

    for options in WAYS.values():
        convert(options)  # imports and kernels, which the peer's time leaves out too
    timings = {name: [] for name in (PEER, *WAYS)}
    for _ in range(repeats):
        timings[PEER].append(in_child("seconds", PEER, path, theirs))
        for name, options in WAYS.items():
            timings[name].append(convert(options))
            check_binaries(dest, theirs)
    rows = []
    for name, own in timings.items():
        middle, ratios = statistics.median(own), np.divide(timings[PEER], own)
        speed_up = [f"{np.median(ratios):.1f}x", f"{ratios.min():.1f} to {ratios.max():.1f}"]
        peak = megabytes(in_child("bytes", name, path, dest))
        rows.append([name, f"{middle:.2f}", f"{count / middle:,.0f}", *speed_up, peak])
    title = f"Avro to binaries (and for convert, Parquet), {count:,} records, {repeats} rounds"
    print_table(
        title, ["", "seconds", "records/s", "median speed-up", "range", "peak memory"], rows
    )


def check_binaries(ours: Path, theirs: Path) -> None:
    """The same answers, as the partitions may differ."""
    meta = json.loads((ours / "meta.json").read_text())
    del meta["arrowgraph"]
    (theirs / "meta.json").write_text(
        json.dumps({**meta, "partitions": {"0": meta["partitions"]["0"]}})
    )
    nodes, answers = np.arange(meta["node_count"]), []
    for graph in (MemoryGraph(ours), MemoryGraph(theirs)):
        dst, _, types, counts = graph.neighbors(nodes, 0)
        src, features = np.repeat(nodes, counts.astype(int)), [[0, WIDTH]]
        edges = graph.edge_features(src[::50], dst[::50], types[::50], features, np.float32)
        answers.append([dst, counts, edges, graph.node_features(nodes, features, np.float32)])
    assert all(map(np.array_equal, *answers))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", choices=["read", "convert"])
    parser.add_argument("--child", nargs=4, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        measure, way, path, dest = arguments.child
        print(child(measure, way, Path(path), Path(dest)))
        return
    codecs = ["null"] if arguments.only == "convert" else ["null", "snappy", "deflate"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for codec in codecs:
            write_graph(folder / f"{codec}.avro", arguments.records, codec)
        if arguments.only != "convert":
            compare_reading(folder, arguments.records, codecs, arguments.repeats)
        if arguments.only != "read":
            compare_conversion(folder, arguments.records, arguments.repeats)


if __name__ == "__main__":
    main()

"""The format written the obvious way, record by record, and seeded random graphs to write."""

import json
import struct
from collections import defaultdict

import numpy as np
import pyarrow as pa

from arrowgraph.binary.layout import RECORDS
from arrowgraph.binary.partition import PartitionWriter, deepgnn_keys
from arrowgraph.decoders import VersionedFeature


class Versions(list):
    """A versioned feature: (time, values) pairs."""


def payload(feature):
    if feature is None:
        return b""
    if isinstance(feature, str):
        return feature.encode()
    if isinstance(feature, Versions):
        count = len(feature)
        offsets = np.cumsum([12 + 16 * count, *(values.nbytes for _, values in feature)])
        header = struct.pack(f"<i{2 * count + 1}q", count, *(time for time, _ in feature), *offsets)
        return header + b"".join(values.tobytes() for _, values in feature) + bytes(8)
    if isinstance(feature, tuple):
        points, values = feature
        if not len(values):
            return b""
        header = struct.pack("<II", points.size, points.size // len(values))
        return header + points.tobytes() + values.tobytes()
    return feature.tobytes()


def cell(feature):
    """The feature as its Arrow column holds it."""
    if isinstance(feature, Versions):
        return [{"created_at": time, "values": values.tolist()} for time, values in feature]
    if isinstance(feature, tuple):
        return {"coordinates": feature[0].tolist(), "values": feature[1].tolist()}
    return feature.tolist() if isinstance(feature, np.ndarray) else feature


def for_writer(records):
    for *fields, features in records:
        yield (
            *fields,
            [VersionedFeature(each) if isinstance(each, Versions) else each for each in features],
        )


def as_table(records):
    rows = [
        (*fields, created or 0, removed or -1, list(map(len, slots)), b"".join(slots))
        for *fields, created, removed, features in records
        for slots in [list(map(payload, features))]
    ]
    return pa.Table.from_pylist(
        [dict(zip(RECORDS.names, row, strict=True)) for row in rows], RECORDS
    )


def files(records, number=0, watermark=None):
    """One partition's files, by name."""
    out, members = defaultdict(bytearray), defaultdict(list)
    node_map, node_index = f"node_{number}_0.map", f"node_{number}_0.index"
    neighbors, edge_index = f"neighbors_{number}_0.index", f"edge_{number}_0.index"
    index = {kind: f"{kind}_features_{number}_0.index" for kind in ("node", "edge")}
    data = {kind: out[f"{kind}_features_{number}_0.data"] for kind in ("node", "edge")}
    out[node_map], latest = bytearray(), None
    if watermark is not None:
        out[f"edge_{number}_0.timestamp"] += struct.pack("<q", watermark)

    def mark_row():
        out[node_index] += struct.pack("<Q", len(out[index["node"]]) // 8)
        out[neighbors] += struct.pack("<Q", len(out[edge_index]) // 24)

    def add_edge(dst, type_, weight):
        out[edge_index] += struct.pack("<QQif", dst, len(out[index["edge"]]) // 8, type_, weight)

    for src, dst, type_, weight, created, removed, features in records:
        kind = "node" if dst == -1 else "edge"
        if kind == "node" or src != latest:
            row = len(out[node_map]) // 20
            out[node_map] += struct.pack("<QQi", src, row, type_ if kind == "node" else -1)
            mark_row()
        latest = src
        if kind == "edge":
            add_edge(dst, type_, weight)
            if watermark is not None:
                out[f"edge_{number}_0.timestamp"] += struct.pack("<qq", created or 0, removed or -1)
        for feature in features:
            out[index[kind]] += struct.pack("<Q", len(data[kind]))
            data[kind] += payload(feature)
        members[kind, type_].append(((src,) if kind == "node" else (src, dst), weight))
    mark_row()
    add_edge(0, 0, -1.0)
    for kind in index:
        out[index[kind]] += struct.pack("<Q", len(data[kind]))
    for kind, largest in list(members):
        for type_ in range(largest + 1):
            out[f"{kind}_{type_}_{number}.alias"] = alias_table(members[kind, type_])
    return {name: bytes(content) for name, content in out.items()}


def alias_table(members):
    if not members:
        return b""
    weights = np.array([weight for _, weight in members], np.float32)
    with np.errstate(all="ignore"):
        shares = weights * (len(weights) / weights.sum())
    light = [row for row, share in enumerate(shares) if share < 1]
    heavy = [row for row, share in enumerate(shares) if not share < 1]
    rows = [(*ids, *[0] * len(ids), 1.0) for ids, _ in members]
    while light and heavy:
        small, large = light.pop(), heavy.pop()
        rows[small] = (*members[small][0], *members[large][0], shares[small])
        shares[large] = (shares[large] + shares[small]) - 1
        (light if shares[large] < 1 else heavy).append(large)
    return b"".join(struct.pack(f"<{len(row) - 1}qf", *row) for row in rows)


def write_folder(folder, partitions, watermark=None):
    """A whole graph through our own writer, with its meta.json."""
    stats = {}
    for number, records in enumerate(partitions):
        writer = PartitionWriter(folder, number, watermark=watermark)
        writer.write(as_table(records))
        stats[number] = writer.close()
    return write_meta(folder, stats, watermark)


def write_meta(folder, stats, watermark):
    (folder / "meta.json").write_text(json.dumps(deepgnn_keys(folder, stats, watermark=watermark)))
    return folder


def binaries_in(folder):
    suffixes = (".map", ".index", ".data", ".timestamp", ".alias")
    paths = [path for path in folder.iterdir() if path.suffix in suffixes and path.is_file()]
    return {path.name: path.read_bytes() for path in paths}


# What `random_features` puts in each slot.
DTYPES = ["float32", "string", "sparse:int16", "versioned:float64", "uint8"]


def random_features(rng):
    points = rng.integers(1, 4)
    times = np.sort(rng.choice(20, rng.integers(1, 4), replace=False))
    features = [
        rng.random(rng.integers(1, 5), np.float32),
        "né'" * rng.integers(1, 4),
        (rng.integers(0, 2**40, (points, 2)), rng.integers(-99, 99, points, np.int16)),
        Versions((int(time), rng.random(rng.integers(0, 3))) for time in times),
        rng.integers(0, 256, 3, np.uint8),
    ]
    return [each if rng.random() < 0.8 else None for each in features[: rng.integers(6)]]


def random_graph(seed, *, nodes=25, partitions=1, temporal=False, tidy=False):
    """Records by partition, with gaps in the types, parallel edges, dangling ends and hubs.

    Unless `tidy`, nodes also repeat or go undeclared, and their edges come in no order of time.
    """
    rng = np.random.default_rng(seed)
    ids = rng.choice([40, 2**62][seed % 2] + nodes, nodes + 3, replace=False).tolist()
    found = [[] for _ in range(partitions)]
    for src in ids[:nodes] + ([] if tidy else ids[: nodes // 3]):
        records = found[rng.integers(partitions)]
        continues = bool(records) and records[-1][0] == src
        if tidy or continues or rng.random() < 0.8:
            weight = float(rng.choice([0, 0.5, 1, 3.3]))
            node = (src, -1, int(rng.choice([0, 1, 3])), weight, None, None, random_features(rng))
            records.append(node)
        edges = []
        for _ in range(rng.choice([0, 1, 3, 6, 60], p=[0.15, 0.2, 0.3, 0.25, 0.1])):
            created = int(rng.integers(1, 15)) if temporal else None
            removed = None
            if temporal and not tidy and seed % 3 and rng.random() < 0.4:
                removed = created + int(rng.integers(1, 6))
            dst, type_ = ids[rng.integers(len(ids))], int(rng.choice([0, 0, 1, 3]))
            weight = float(rng.choice([0, 0.1, 1, 2.5]))
            edges.append((src, dst, type_, weight, created, removed, random_features(rng)))
        records += sorted(edges, key=lambda edge: (edge[2], (edge[4] or edge[1]) if tidy else 0))
    return found

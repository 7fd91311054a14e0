"""Random 7-tuples, and the rows that they should become, worked out one by one."""

import numpy as np
import pyarrow as pa

from arrowgraph.decoders import VersionedFeature
from arrowgraph.reading.decoding.graph_records import DTYPES
from arrowgraph.storage.feature_types import sparse_type, versioned_type


def random_records(seed, count):
    rng = np.random.default_rng(seed)

    def values(dtype, size):
        if dtype == "bool" or dtype.startswith("float"):
            return rng.normal(size=size).round(rng.integers(4)).astype(dtype)
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, size, dtype, endpoint=True)

    def feature():
        dtype, size = str(rng.choice(DTYPES)), int(rng.integers(1, 4))
        times = rng.permutation(9)[:size].tolist()
        return [
            None,
            "é" * (size - 1),
            rng.bytes(size),
            values(dtype, size - 1),
            (rng.integers(0, 2**40, (size, rng.integers(1, 4))), values(dtype, size)),
            VersionedFeature((time, values(dtype, time % 3)) for time in times),
        ][rng.integers(6)]

    def record():
        src, dst, kind, created, removed = rng.integers(1, [2**63 - 1, 2**63 - 1, 5, 9, 9]).tolist()
        times = [time if rng.random() < 0.5 else None for time in (created, removed + 9)]
        features = [feature() for _ in range(rng.integers(4))]
        return src, dst if rng.random() < 0.6 else -1, kind, rng.random(), *times, features

    return [record() for _ in range(count)]


def expected_rows(records, table):
    rows = []
    for row, (src, dst, kind, weight, created, removed, features) in enumerate(records, 1):
        if (dst == -1) == (table == "nodes"):
            rows.append({"row": row, "src": src, "type": kind, "weight": weight})
            rows[-1] |= {"created_at": created, "removed_at": removed}
            rows[-1] |= {"dst": dst} if table == "edges" else {}
            rows[-1]["features"] = {i: _typed(f) for i, f in enumerate(features) if f is not None}
    return rows


def _typed(feature):
    if isinstance(feature, str | bytes):
        return pa.string() if isinstance(feature, str) else pa.binary(), feature
    if isinstance(feature, VersionedFeature):
        versions = [{"created_at": t, "values": v.tolist()} for t, v in feature.versions]
        return versioned_type(pa.from_numpy_dtype(feature.versions[0][1].dtype)), versions
    if isinstance(feature, tuple):
        value = {"coordinates": feature[0].tolist(), "values": feature[1].tolist()}
        return sparse_type(pa.from_numpy_dtype(feature[1].dtype)), value
    return pa.list_(pa.from_numpy_dtype(feature.dtype)), feature.tolist()

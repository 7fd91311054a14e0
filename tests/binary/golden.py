"""The golden cases: records, the files that DeepGNN wrote for them, and its answers."""

import json

import numpy as np

from tests.binary import plain
from tests.support import shared

CASES = [
    "seed",
    "dtypes",
    "multitype",
    "temporal",
    "temporal_features",
    "partitions3",
    "partitions3_split",
    "edge_cases",
    "nodes_only",
]


def folder(case):
    return shared(f"data/deepgnn-golden/{case}/bin")


def read(case, name):
    return json.loads((folder(case).parent / name).read_text())


def partitions(case):
    """Each partition's 7-tuples, in writing order."""
    found = [[] for _ in range(read(case, "case.json")["partition_count"])]
    for line in (folder(case).parent / "records.jsonl").read_text().splitlines():
        record = json.loads(line)
        fields = ("src", "dst", "type", "weight", "created_at", "removed_at")
        features = [_feature(each) for each in record["features"]]
        found[record["partition"]].append((*(record[name] for name in fields), features))
    return found


def _feature(stored):
    if stored is None:
        return None
    if stored["kind"] == "string":
        return stored["value"]
    if stored["kind"] == "temporal":
        return plain.Versions(
            (each["created_at"], np.array(each["values"], stored["dtype"]))
            for each in stored["versions"]
        )
    values = np.array(stored["values"], stored["dtype"])
    return (np.array(stored["coords"], np.int64), values) if stored["kind"] == "sparse" else values

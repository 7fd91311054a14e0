import numpy as np
import pytest

import arrowgraph as ag
from arrowgraph.writing import key_map
from tests.datasets import convert, random_edges, rows


def grown(folder, text_keys, types):
    """Some nodes are declared, twice or late, and others never."""
    for seed in range(2):
        edges = random_edges(400, seed=seed, nodes=100 + 50 * seed, text_keys=text_keys)
        declared = {"key": edges["src"][:60], "x": edges["x"][:60]}
        nodes = ag.Nodes(declared, key="key", node_type=types.get("src_type"))
        options = {"mode": "append", "on_error": "skip", "memory_limit": "4GB"}
        dataset = convert([nodes, ag.Edges(edges, **types)], folder, **options)
    return [rows(dataset, f"FROM {view} ORDER BY ALL") for view in ("edges", "nodes", "rejects")]


@pytest.mark.parametrize("types", [{}, {"src_type": "a", "dst_type": "b"}])
@pytest.mark.parametrize("text_keys", [False, True])
def test_keys_in_buckets_get_the_ids_that_they_get_together(
    tmp_path, monkeypatch, text_keys, types
):
    together = grown(tmp_path / "together", text_keys, types)
    counts, bucketed = [], key_map.bucketed

    def counted(*arguments):
        counts.append(len(buckets := bucketed(*arguments)))
        return buckets

    monkeypatch.setattr(key_map, "_key_flags", lambda *arguments: None)
    monkeypatch.setattr(key_map, "bucketed", counted)
    monkeypatch.setattr(key_map, "_BYTES_A_MENTION", 60_000_000)
    assert grown(tmp_path / "it's a=1 [apart]", text_keys, types) == together
    assert min(counts) > 3 and all(together)


@pytest.mark.parametrize("seed", range(12))
def test_flags_give_the_dataset_that_the_database_gives(tmp_path, monkeypatch, seed):
    rng, used = np.random.default_rng(seed), []
    highest, kind = (30, 200, 330)[seed % 3], (None, "user")[seed % 2]
    nodes = [{"key": rng.integers(0, highest, 20), "x": rng.random(20)} for _ in range(seed % 4)]
    tables = [ag.Nodes(each, key="key", node_type=kind, features=["x"]) for each in nodes]
    edges = random_edges(80, seed=seed, nodes=highest)
    tables.insert(seed % 2, ag.Edges(edges, src_type=kind, dst_type=kind))

    def made(name):
        dataset = convert(tables, tmp_path / name, on_error="skip", ids=(None, "keep")[seed // 6])
        meta = dataset._snapshot.meta
        return [file.checksum for file in meta.files], meta.ids, meta.max_node_id, meta.node_counts

    key_flags = key_map._key_flags
    monkeypatch.setattr(key_map, "_key_flags", lambda *a: used.append(key_flags(*a)) or used[0])
    quick = made("quick")
    assert (used[0] is not None) == (quick[1] == "keep")
    monkeypatch.setattr(key_map, "_key_flags", lambda *a: None)
    assert made("plain") == quick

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
    counts, bucketed = [], key_map._bucketed

    def counted(*arguments):
        counts.append(len(buckets := bucketed(*arguments)))
        return buckets

    monkeypatch.setattr(key_map, "_key_flags", lambda *arguments: None)
    monkeypatch.setattr(key_map, "_bucketed", counted)
    monkeypatch.setattr(key_map, "_BYTES_A_MENTION", 60_000_000)
    assert grown(tmp_path / "it's a=1 [apart]", text_keys, types) == together
    assert min(counts) > 3 and all(together)

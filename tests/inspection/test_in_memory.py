from types import SimpleNamespace

import pytest
import torch

from arrowgraph.exceptions import ArgumentError
from tests.inspection.graphs import convert, convert_in_parts, in_event_order, random_rows, shop
from tests.support import peer

pyg = peer("torch_geometric.data")
networkx = peer("networkx")


def test_networkx_has_every_edge_under_its_keys(tmp_path):
    rows = random_rows(0, removals=True)
    graph = convert_in_parts(rows, tmp_path).to_networkx()
    assert isinstance(graph, networkx.MultiDiGraph)
    assert graph.number_of_edges() == len(rows)
    for eid, row in enumerate(rows):
        attributes = {name: value for name, value in row.items() if value is not None}
        assert graph.edges[attributes.pop("src"), attributes.pop("dst"), eid] == {
            **attributes,
            "weight": 1,
        }


def test_networkx_keeps_key_spaces_apart(tmp_path):
    ds = shop(tmp_path)
    graph = ds.to_networkx()
    assert graph.nodes["user", 1] == {"type": "user", "weight": 1, "age": 30, "plan": "free"}
    assert graph.degree["item", 9] == 0
    part = ds.to_networkx(where="stars = 5", columns=[])
    assert list(part) == [("user", 1), ("item", 1)]
    assert [data for *_, data in part.edges(data=True)] == [
        {"type": "buys", "weight": 1, "time": 4}
    ]


@pytest.mark.parametrize("keys", ["text", "kept", "sparse"])
@pytest.mark.parametrize("limit", [None, 3])
def test_data_and_temporal_data_hold_the_edges_in_event_order(tmp_path, keys, limit):
    rows = random_rows(1, keys=keys)
    ds = convert_in_parts(
        rows, tmp_path, features=["amount"], ids="keep" if keys == "sparse" else None
    )
    rows = in_event_order(rows)[:limit]
    data, events = ds.to_pyg("data", limit=limit), ds.to_pyg(limit=limit)
    assert isinstance(events, pyg.TemporalData)
    assert data.validate()
    assert torch.equal(data.edge_index, torch.stack([events.src, events.dst]))
    for ends, name in zip(data.edge_index, ("src", "dst"), strict=True):
        assert ds.to_keys(data.node_id[ends]).tolist() == [row[name] for row in rows]
    assert data.time.tolist() == events.t.tolist() == [row["time"] for row in rows]
    assert data.edge_attr.tolist() == events.msg.tolist() == [[row["amount"] or 0] for row in rows]
    assert data.edge_id.tolist() == [row["eid"] for row in rows]
    assert data.edge_type.tolist() == [
        list(ds.info()["edge_types"]).index(row["type"]) for row in rows
    ]


def test_kept_ids_stay_the_numbers_of_their_nodes(tmp_path):
    data = convert({"src": [1, 2], "dst": [2, 4]}, tmp_path).to_pyg()
    assert type(data) is pyg.Data
    assert (data.edge_index.tolist(), data.num_nodes) == ([[1, 2], [2, 4]], 5)


def test_temporal_data_splits_and_loads(tmp_path):
    events = convert(random_rows(2), tmp_path, features=["amount"]).to_pyg(
        pyg.TemporalData, label="amount"
    )
    assert events.msg.shape == (120, 0)
    assert events.y.shape == (120,)
    train, _, _ = events.train_val_test_split()
    loader = peer("torch_geometric.loader").TemporalDataLoader(train, batch_size=32)
    assert torch.equal(torch.cat([batch.t for batch in loader]), events.t[: len(train)])


def test_hetero_data(tmp_path):
    ds = shop(tmp_path)
    data = ds.to_pyg()
    assert data.validate(raise_on_error=True)
    assert data["user"].x.tolist() == [[30], [40], [0]]
    assert data["user"].y.tolist() == [0, 1, 0]
    assert data["item"].x.tolist() == [[1, 2], [3, 4], [5, 6]]
    assert ds.to_keys(data["item"].node_id).tolist() == [1, 2, 9]
    buys, follows = data["user", "buys", "item"], data["user", "follows", "user"]
    assert buys.edge_index.tolist() == [[0, 1, 2, 0], [1, 0, 1, 0]]
    assert (buys.time.tolist(), buys.edge_attr.tolist()) == ([1, 2, 3, 4], [[3], [4], [1], [5]])
    assert follows.edge_index.tolist() == [[0, 2], [1, 0]]
    assert "edge_attr" not in follows
    assert ds.to_pyg("data").node_type.tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("kind", ["data", "hetero", "temporal"])
def test_no_edge_gives_an_empty_graph(tmp_path, kind):
    data = shop(tmp_path).to_pyg(kind, where="false")
    assert (data.num_events if kind == "temporal" else data.num_edges) == 0


def test_refusals(tmp_path, monkeypatch):
    ds = convert(random_rows(0, times=None), tmp_path)
    with pytest.raises(ArgumentError, match="static"):
        ds.to_pyg("temporal")
    with pytest.raises(ArgumentError, match="kind must be"):
        ds.to_pyg("graph")
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=10_000))
    with pytest.raises(ArgumentError, match="120 edges would take.*where="):
        ds.to_networkx()


@pytest.mark.parametrize("label", ["amount", "weight", ["amount", "weight"]])
def test_features_and_labels_are_those_of_the_graph(tmp_path, label):
    ds = convert(random_rows(3), tmp_path, features=["amount"])
    events, batch = ds.to_pyg(label=label), ds.graph(label=label, engine="sql").materialize()
    torch.testing.assert_close(events.y, batch.edge_y, equal_nan=True)
    assert events.msg.shape[1] == (0 if batch.edge_x is None else batch.edge_x.shape[1])
    with pytest.raises(ArgumentError, match="both the label and a feature"):
        ds.to_pyg(features=["amount", "weight"], label=label)

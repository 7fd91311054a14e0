"""Tensor frames equal those that pytorch-frame makes itself from the rows up to the cut-off."""

from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest
import torch

import arrowgraph as ag
from arrowgraph.pyg import LinkNeighborLoader, NeighborLoader, TensorFrames, statistics
from tests.datasets import convert
from tests.support import need, peer

need("torch_geometric")
torch_frame = peer("torch_frame")
stype, StatType = torch_frame.stype, torch_frame.data.StatType

START, ORDERS, UNTIL = datetime(1969, 11, 20), 90, 59
COLUMNS = {
    "order": ["ln(amount) AS size", "channel", "placed", "due", "words", "[items]::INT[1] AS items"]
}
KINDS = {"size": "numerical", "items": "numerical", "channel": "categorical"}
KINDS |= {"placed": "timestamp", "due": "timestamp", "words": "embedding"}


def moment(number):
    return START + timedelta(hours=31 * int(number), seconds=int(number))


@pytest.fixture(scope="module")
def orders():
    rng, numbers = np.random.default_rng(0), np.arange(ORDERS)
    channels = rng.choice(["till", "web", "phone"], ORDERS, p=[0.1, 0.6, 0.3])
    return pa.table(
        {
            "no": numbers,
            "buyer": numbers % 5,
            "shop": numbers % 2,
            "placed": list(map(moment, numbers)),
            "due": [None if each % 7 == 3 else moment(each * 9).date() for each in numbers],
            "amount": pa.array(rng.lognormal(size=ORDERS) * (1 + numbers), mask=numbers % 6 == 1),
            "items": rng.integers(9, size=ORDERS),
            "channel": pa.array(np.where(numbers > 80, "app", channels), mask=numbers % 11 == 2),
            "words": rng.random((ORDERS, 3), np.float32).tolist(),
        }
    )


@pytest.fixture(scope="module")
def dg(orders, tmp_path_factory):
    customers = pa.table({"no": range(5), "age": [20, 30, None, 50, 60]})
    plans = {"no": [0, 0, 1], "at": [moment(10), moment(70), moment(20)], "fee": [1.0, 100.0, 3.0]}
    roles = {"created_at": "placed", "links": {"buyer": "customer", "shop": "shop"}}
    tables = [
        ag.Nodes(customers, key="no", node_type="customer", features=["age"]),
        ag.Nodes(pa.table({"no": [0, 1]}), key="no", node_type="shop"),
        ag.Nodes(
            orders, key="no", node_type="order", features="items", categorical="channel", **roles
        ),
        ag.Nodes(pa.table(plans), key="no", node_type="customer", time="at", features=["fee"]),
    ]
    return convert(tables, tmp_path_factory.mktemp("frames"), time_unit="s", binary=False).graph()


def batch_of(dg, frames, time):
    times = torch.full((5,), int((moment(time) - datetime(1970, 1, 1)).total_seconds()))
    options = {"input_nodes": "customer", "input_time": times, "time_attr": "time"}
    return next(iter(NeighborLoader(dg, [-1, -1], batch_size=5, frames=frames, **options)))


def test_values_and_statistics_equal_the_librarys_own(dg, orders, monkeypatch):
    table = orders.to_pandas(date_as_object=False)
    table["size"] = np.log(table["amount"])
    kinds = {name: stype(kind) for name, kind in KINDS.items()}
    theirs = torch_frame.data.Dataset(table[: UNTIL + 1], kinds).materialize()
    frames = TensorFrames(dg, COLUMNS, until=moment(UNTIL))
    assert frames.col_names_dict["order"] == theirs.tensor_frame.col_names_dict
    for name, stats in theirs.col_stats.items():
        ours = frames.col_stats_dict["order"][name]
        assert stats.keys() == ours.keys()
        for stat, value in stats.items():
            if stat == StatType.COUNT:
                assert ours[stat] == value
            else:
                np.testing.assert_allclose(ours[stat], value, rtol=1e-6)

    nodes = batch_of(dg, frames, ORDERS)["order"]
    expected = theirs.convert_to_tensor_frame(table)[nodes.n_id]
    assert len(nodes.tf) == ORDERS and "x" not in nodes
    for kind, block in expected.feat_dict.items():
        ours = nodes.tf.feat_dict[kind]
        pair = (ours.values, block.values) if kind == stype.embedding else (ours, block)
        torch.testing.assert_close(*pair, equal_nan=True)

    monkeypatch.setattr(statistics, "_MOST_EXACT", 0)
    estimated = TensorFrames(dg.slice_time(None, moment(UNTIL + 1)), COLUMNS).col_stats_dict[
        "order"
    ]
    exact = theirs.col_stats["size"][StatType.QUANTILES]
    np.testing.assert_allclose(estimated["size"][StatType.QUANTILES], exact, atol=0.2)


def test_the_defaults_and_values_as_of_a_time(dg):
    frames = TensorFrames(dg, until=moment(UNTIL))
    assert frames.col_names_dict == {
        "customer": {stype.numerical: ["age", "fee"]},
        "shop": {stype.numerical: ["__const__"]},
        "order": {stype.numerical: ["items"], stype.timestamp: ["placed"]},
    }
    assert frames.col_stats_dict["customer"]["fee"][StatType.MEAN] == 2
    for time, fees in ((10, [1, -1]), (69, [1, 3]), (70, [100, 3])):
        numbers = batch_of(dg, frames, time)["customer"].tf.feat_dict[stype.numerical]
        assert numbers[:3].nan_to_num(-1).T.tolist() == [[20, 30, -1], [*fees, -1]]
    links = {"edge_label_index": ("order", "f2p_buyer", "customer"), "frames": frames}
    untimed = next(iter(LinkNeighborLoader(dg, [0], **links)))
    assert untimed["customer"].tf.feat_dict[stype.numerical].tolist() == [[20, 100]]
    with pytest.raises(ag.ArgumentTypeError, match="takes a TensorFrames"):
        NeighborLoader(dg, [1], input_nodes="shop", frames=True)


@pytest.mark.parametrize("until", [-1, UNTIL])
def test_the_librarys_encoders_take_them(dg, until):
    frames, nn = TensorFrames(dg, COLUMNS, until=moment(until)), torch_frame.nn
    encoders = {
        stype.numerical: nn.LinearEncoder,
        stype.categorical: nn.EmbeddingEncoder,
        stype.timestamp: nn.TimestampEncoder,
        stype.embedding: nn.LinearEmbeddingEncoder,
    }
    for type, tf in batch_of(dg, frames, ORDERS).tf_dict.items():
        names = frames.col_names_dict[type]
        own = {kind: encoders[kind]() for kind in names}
        encoded, _ = nn.StypeWiseFeatureEncoder(4, frames.col_stats_dict[type], names, own)(tf)
        assert encoded.shape == (len(tf), tf.num_cols, 4) and encoded.isfinite().all()

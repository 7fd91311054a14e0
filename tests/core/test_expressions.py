"""Features chosen by name, by type and by SQL expression; categories, and missing numbers."""

import pickle
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest
import torch

import arrowgraph as ag
from arrowgraph import hooks
from arrowgraph.data import DGDataLoader, NodeLoader
from arrowgraph.index import arrays
from arrowgraph.storage import computed
from tests.core import plain

NAN = float("nan")
START = datetime(2024, 1, 1)
QUIET = {"progress": False}
EDGE_FEATURES = ["ln(amount)", "amount", "hour(timestamp)", "channel = 'web'", "src_key[1] = 'a'"]
NODE_FEATURES = {"customer": ["age * 2", "sqrt(balance)", "country"], "shop": ["age IS NULL"]}


def sales(numbers, scale=1):
    numbers = np.array(numbers)
    table = {
        "sale": numbers,
        "src": [("ann", "bob", "cy")[each % 3] for each in numbers],
        "dst": [("s1", "s2")[each % 2] for each in numbers],
        "time": [START + timedelta(hours=int(each) * 7 % 50) for each in numbers],
        "amount": pa.array((numbers + 1) * scale, mask=numbers % 9 == 4),
        "channel": [("web", "till")[each % 2] for each in numbers],
    }
    types = {"src_type": "customer", "dst_type": "shop", "edge_type": "bought"}
    return ag.Edges(
        pa.table(table), row_key="sale", features=["amount"], categorical=["channel"], **types
    )


def customers(names, ages, countries):
    table = pa.table(
        {
            "name": names,
            "age": ages,
            "country": countries,
            "churned": [1] * len(names),
            "rank": [9] * len(names),
        }
    )
    roles = {"features": ["age", "country"], "categorical": ["country"], "label": "churned"}
    return ag.Nodes(table, key="name", node_type="customer", **roles)


def warehouse(folder):
    states = {
        "name": ["ann", "ann", "bob"],
        "at": [START + timedelta(hours=hours) for hours in (1, 20, 5)],
        "balance": [4.0, 9.0, None],
        "plan": ["free", "pro", None],
        "weight": [60, 61, 80],
        "rank": [1, 2, 3],
    }
    shops = {"name": ["s1", "s2"], "age": [None, 0], "v": [[1.0, 2.0], None], "plan": [1, 2]}
    likes = {"src": ["ann"], "dst": ["s2"], "time": [START], "stars": [5], "code": ["x"]}
    roles = {"features": ["balance", "plan", "weight"], "categorical": ["plan"]}
    tables = [
        customers(["ann", "bob", "cy"], [30, None, 0], ["NO", "SE", None]),
        ag.Nodes(pa.table(shops), key="name", node_type="shop", features=["age", "v"]),
        ag.Nodes(pa.table(states), key="name", node_type="customer", time="at", **roles),
        sales(range(60)),
        ag.Edges(
            pa.table(likes),
            src_type="customer",
            dst_type="shop",
            edge_type="liked",
            features="stars",
        ),
    ]
    return ag.convert(tables, folder, time_unit="s", binary=False, **QUIET)


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return warehouse(tmp_path_factory.mktemp("expressions") / "graph")


def same(tensor, expected):
    torch.testing.assert_close(tensor, torch.tensor(expected, dtype=tensor.dtype), equal_nan=True)


def by_sql(ds, texts, source):
    values = ", ".join(f"coalesce(({text})::FLOAT, 0)" for text in texts)
    return ds.sql(f"SELECT {values} FROM {source}").fetchall()


def test_expressions_equal_sql_through_appends_upserts_and_deletes(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 700)
    folder = tmp_path / "graph"

    def change(tables, mode):
        return lambda: ag.convert(tables, folder, mode=mode, **QUIET)

    steps = [
        lambda: warehouse(folder),
        change([sales(range(60, 66), 0.5), customers(["dee"], [1.5], ["DK"])], "append"),
        change([sales([3, 61], 100), customers(["bob"], [7], ["DK"])], "upsert"),
        lambda: ag.open(folder).delete("sale = 8", **QUIET),
    ]
    for step in steps:
        ds = step()
        expected = by_sql(ds, EDGE_FEATURES, "edges ORDER BY time, eid")
        people = "nodes_at('2024-01-01 10:00', 'customer') ORDER BY id"
        values = by_sql(
            ds, ["age * 2", "coalesce(enum_code(country)::INT, -1)", "sqrt(balance)"], people
        )
        for engine in ("index", "sql"):
            dg = ds.graph(EDGE_FEATURES, node_features=NODE_FEATURES, engine=engine)
            same(dg.edge_x, expected)
            ids = dg.node_ids("customer")
            same(dg.node_features(ids, "customer", times="2024-01-01 10:00"), values)
            same(dg.node_features(dg.node_ids("shop"), "shop", times=0), [[1], [0]])


def test_an_expression_is_computed_once(ds, monkeypatch):
    def read():
        dg = pickle.loads(pickle.dumps(ds.graph("amount + 1", node_features=NODE_FEATURES)))
        return plain.plain([dg.edge_x, dg.node_features(dg.node_ids(), times=2**40)])

    first = read()
    monkeypatch.setattr(computed, "evaluated", None)
    assert read() == first
    with pytest.raises(TypeError):
        _ = ds.graph("amount + 2").edge_x


def test_each_relation_may_have_its_own(ds):
    dg = ds.graph({"liked": ["stars / 5", "length(code)"]})
    liked = dg.edge_type == 1
    same(dg.edge_x[liked], [[1, 1]])
    assert torch.equal(dg.edge_x[~liked, :1], ds.graph().edge_x[~liked])
    found = dg.neighbors(ds.to_ids(["s2"], "shop"), num_nbrs=1, edge_types="liked")
    same(found.nbr_edge_x[0], [[[1, 1]]])
    assert dg.feature_layout("liked", edges=True).numbers == ("stars / 5", "length(code)")
    # An expression meets only its own type's rows.
    failing = "CASE WHEN type_name = 'liked' THEN error('met') ELSE 1 END"
    assert ds.graph({"bought": [failing]}).edge_x.sum() == 65
    with pytest.raises(ag.ArgumentError, match="no column 'stars'"):
        ds.graph({"bought": ["stars"]})
    with pytest.raises(ag.QueryError, match=r"(?s)'code::INT' fails on a row of edges.*try\("):
        _ = ds.graph(["ln(stars)", "code::INT"]).edge_x


@pytest.mark.parametrize("engine", ["index", "sql"])
def test_a_missing_number_can_be_told_from_zero(ds, engine):
    dg = ds.graph(missing=NAN, engine=engine)
    people = [*dg.node_ids("customer").tolist(), -1]
    rows = [[30, 0, 4, 0, 60], [NAN, 1, NAN, -1, 80], [0, -1, NAN, -1, NAN], [0] * 5]
    same(dg.node_features(people, "customer", times="2024-01-01 10:00"), rows)
    same(dg.node_features(people, times="2024-01-01 10:00")[:, [0, 1, 3, 4, 5]], rows)
    same(
        dg.node_features(dg.node_ids("shop"), times=0),
        [[NAN, 1, 2, 0, 0, 0], [0, NAN, NAN, 0, 0, 0]],
    )
    assert dg.edge_x.isnan().sum() == 7 and not ds.graph(engine=engine).edge_x.isnan().any()


def test_categories_come_as_codes_with_their_vocabulary(ds):
    band = (
        "(CASE WHEN age >= 18 THEN 'adult' WHEN age < 18 THEN 'child' END)::ENUM('child', 'adult')"
    )
    chosen = {
        "customer": ["plan", "country AS home", "[age, -age]::FLOAT[2] AS v", f"{band} AS band"]
    }
    dg = ds.graph(node_features=chosen, missing=NAN)
    layout = dg.feature_layout("customer", as_of=True)
    assert layout.numbers == ("v[0]", "v[1]")
    assert layout.categories == {
        "home": ("NO", "SE"),
        "band": ("child", "adult"),
        "plan": ("free", "pro"),
    }
    ids = dg.node_ids("customer")
    [batch] = NodeLoader(dg, ids, 3)  # as of the end, since an event's column was chosen
    for x in (batch.seed_x, dg.node_features(ids, "customer", times=2**40)):
        numbers, codes = layout.split(x)
        same(numbers, [[30, -30], [NAN, NAN], [0, 0]])
        assert codes.dtype == torch.int64 and codes.tolist() == [
            [0, 1, 1],
            [1, -1, -1],
            [-1, 0, -1],
        ]

    plain_graph = ds.graph()
    padded = plain_graph.node_features(ids[:1], times=2**40)
    numbers, codes = plain_graph.feature_layout("customer", as_of=True).split(padded)
    assert (numbers.tolist(), codes.tolist()) == ([[30, 9, 61]], [[0, 1]])
    with pytest.raises(ag.ArgumentError, match="6 numbers, but the layout is for 2 or 3"):
        plain_graph.feature_layout("customer").split(padded)
    with pytest.raises(ag.ArgumentError, match="name one"):
        plain_graph.feature_layout()


def test_a_name_in_both_node_tables(ds):
    def features(text, type):
        dg = ds.graph(node_features={type: [text]})
        return dg.node_features(dg.node_ids(type)[:1], type, times=2**40).tolist()

    assert features("weight", "customer") == [[61]] and features("nodes.weight", "customer") == [
        [1]
    ]
    assert features("plan * 3", "shop") == [[3]]
    assert features("node_events.rank", "customer") == [[2]]
    assert features("hour(timestamp)", "customer") == [[20]]
    with pytest.raises(ag.ArgumentError, match=r"Write nodes\.rank for the static value"):
        features("rank", "customer")
    with pytest.raises(ag.ArgumentError, match="both nodes and node_events"):
        features("balance / age", "customer")


REFUSED = {
    "amount - avg(amount)": "avg.*other rows",
    "amount.max()": "max.*other rows",
    "geomean(amount)": "geomean.*other rows",
    "lag(amount) OVER (ORDER BY time)": "a window.*other rows",
    "amount / (SELECT max(amount) FROM edges)": "a subquery",
    "src IN (FROM 'other.csv')": "a subquery",
    "amount * random()": "random.*row alone",
    "list_transform([amount], lambda x: x + RANDOM())[1]": "random.*row alone",
    "epoch(now()) - time": "now.*row alone",
    "current_date - timestamp::DATE": "current_date.*row alone",
    "timestamp < ago(INTERVAL 1 DAY)": "ago.*row alone",
    "epoch(age(timestamp))": "age.*today",
    "amount * getvariable('rate')": "getvariable",
    "unnest([amount, amount])": "one value for each row",
    "COLUMNS('amount')": "one value for each row",
    "#1 + amount": "position",
    "amout": "no column 'amout'. The columns are: .*amount",
    "amount usd": "no column 'amount usd'",
    "ln(amout)": "no column",
    "lnn(amount)": "lnn",
    "7": "no column '7'",
    "amount, stars": "no column",
    "amount FROM edges": "no column",
    "amount; SELECT 1": "no column",
    "upper(code)": "holds string",
    "[amount]": r"FLOAT\[3\]",
    "timestamp": "hour",
}


def test_what_is_not_a_number_of_one_row_is_refused(ds):
    for text, message in REFUSED.items():
        with pytest.raises(ag.ArgumentError, match=message):
            ds.graph([text])
    allowed = ["1 AS one", "list_sum([amount, 1]) -- a note", "epoch(age(timestamp, timestamp))"]
    assert ds.graph(allowed).edge_x[0].tolist() == [1, 2, 0]
    with pytest.raises(ag.ArgumentError, match="names the type 'client'"):
        ds.graph(node_features={"client": ["age"]})
    with pytest.raises(ag.ArgumentTypeError, match="columns or SQL expressions"):
        ds.graph(node_features={"shop": True})


def test_a_label_does_not_hide_in_an_expression(ds):
    with pytest.raises(ag.ArgumentError, match="shown its answer"):
        ds.graph(["ln(AMOUNT)"], label="amount")
    with pytest.raises(ag.ArgumentError, match="shown its answer"):
        ds.graph(node_features={"customer": ["age + churned"]})


def test_a_checkpoint_knows_its_expressions(ds):
    def loader(**chosen):
        return DGDataLoader(ds.graph(**chosen), 9, hooks=[hooks.RecencyNeighborHook(num_nbrs=[1])])

    for name, texts in (("features", "amount"), ("node_features", "age")):
        state = loader(**{name: f"ln({texts})"}).state_dict()
        loader(**{name: f"ln({texts})"}).load_state_dict(state)
        with pytest.raises(ag.ArgumentError, match="sqrt"):
            loader(**{name: f"sqrt({texts})"}).load_state_dict(state)


def test_a_types_columns_go_by_the_users_names(tmp_path):
    orders = {
        "no": [1, 2],
        "placed": [START, START + timedelta(hours=5)],
        "type": [7, 8],
        "v": [1, 2],
    }
    knows = {"a": [1], "b": [2]}
    tables = [
        ag.Nodes(pa.table({"no": [1], "v": ["text"]}), key="no", node_type="note"),
        ag.Nodes(pa.table(orders), key="no", node_type="order", created_at="placed"),
        ag.Edges(pa.table(knows), src="a", dst="b", src_type="order", dst_type="order", time=False),
    ]
    ds = ag.convert(tables, tmp_path / "graph", binary=False, **QUIET)
    for engine in ("index", "sql"):
        chosen = {"order": ["hour(placed)", "type", "v", "no * 10"]}
        dg = ds.graph("time IS NULL", node_features=chosen, engine=engine)
        same(dg.node_features(dg.node_ids("order"), "order"), [[0, 7, 1, 10], [5, 8, 2, 20]])
        assert dg.feature_layout("order").numbers == tuple(chosen["order"])
        same(dg.neighbors(dg.node_ids("order")[:1], num_nbrs=1).nbr_edge_x[0], [[[1]]])
    existing = ds.sql("SELECT key FROM nodes_at('2024-01-01 05:00', 'order')")
    assert existing.fetchall() == [(1,)]

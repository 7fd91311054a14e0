"""Node features as of a time: both engines, every loader and SQL, against a plain search."""

from dataclasses import dataclass
from itertools import product

import duckdb
import numpy as np
import pyarrow as pa
import pytest
import torch
from click.testing import CliRunner

import arrowgraph as ag
from arrowgraph import hooks
from arrowgraph.cli.app import main
from arrowgraph.core.node_features import node_reader
from arrowgraph.data import DGData, DGDataLoader, NodeLoader
from arrowgraph.index import arrays, node_events, reads
from arrowgraph.index.nodes import locate
from tests.core import plain

USERS, SHOPS, TAGS = range(12), range(12, 18), range(18, 20)
NODES = 20
NEW = {"time_unit": "s", "binary": False}


@dataclass
class World:
    """`events` has `(time, arrival, node, values)` for each live one."""

    ds: ag.Dataset
    events: list

    def row(self, node, time, end=np.inf):
        """Three static numbers and two of an event."""
        if node < 0:
            return [0.0] * 5
        static = [node + 0.5] if node in USERS else [node, -node, 1] if node in SHOPS else []
        own = [each for each in self.events if each[2] == node and each[0] < min(time, end)]
        timed = max(own)[3] if own else []
        return [*static, 0, 0, 0][:3] + [*timed, 0, 0][:2]

    def rows(self, ids, times, end=np.inf):
        ids, times = np.broadcast_arrays(np.asarray(ids), np.asarray(times))
        found = [self.row(*each, end) for each in zip(ids.flat, times.flat, strict=True)]
        return torch.tensor(found, dtype=torch.float32).reshape(*ids.shape, 5)


def edge_table(rng, count, type, ids):
    src, dst, time = rng.choice(USERS, count), rng.choice(ids, count), rng.integers(-10, 40, count)
    table = pa.table({"src": src, "dst": dst, "time": time})
    return ag.Edges(table, src_type="user", dst_type=type, edge_type=f"to_{type}")


def event_tables(rng, count, times, events):
    """The last user and the last shop never change."""
    tables = []
    for type, ids, names in (("user", USERS, ["balance", "visits"]), ("shop", SHOPS, ["stock"])):
        nodes, at = rng.choice(ids[:-1], count), rng.integers(*times, count)
        values = len(events) + 1.0 + np.arange(count)[:, None] + [0, 0.5][: len(names)]
        rows = zip(at.tolist(), nodes.tolist(), values.tolist(), strict=True)
        events += [(time, own[0], node, own) for time, node, own in rows]
        table = pa.table({"key": nodes, "at": at, **dict(zip(names, values.T, strict=True))})
        tables.append(ag.Nodes(table, key="key", time="at", node_type=type, features=names))
    return tables


@pytest.fixture(scope="module")
def worlds(tmp_path_factory):
    """As converted; with two more segments, of which one is late; and with deletes."""
    rng, events, folder = np.random.default_rng(0), [], tmp_path_factory.mktemp("as_of") / "graph"
    users = pa.table({"key": list(USERS), "age": [each + 0.5 for each in USERS]})
    shops = pa.table({"key": list(SHOPS), "v": [[each, -each, 1.0] for each in SHOPS]})
    tables = [
        ag.Nodes(users, key="key", node_type="user", features=["age"]),
        ag.Nodes(shops, key="key", node_type="shop", features=["v"]),
        ag.Nodes(pa.table({"key": list(TAGS)}), key="key", node_type="tag"),
        edge_table(rng, 100, "shop", SHOPS),
        edge_table(rng, 50, "tag", TAGS),
        *event_tables(rng, 150, (-10, 30), events),
    ]
    made = [World(ag.convert(tables, folder, progress=False, **NEW), list(events))]
    assert made[0].ds.to_keys(range(NODES)).tolist() == list(range(NODES))
    for count, times in ((30, (29, 40)), (6, (0, 35))):
        more = event_tables(rng, count, times, events)
        ds = ag.convert(more, folder, mode="append", progress=False)
    made.append(World(ds, list(events)))
    gone = "id = 0 OR (id = 1 AND time > 10) OR balance % 40 = 7"
    kept = [
        each
        for each in events
        if not (each[2] == 0 or (each[2] == 1 and each[0] > 10))
        and not (each[2] in USERS and each[1] % 40 == 7)
    ]
    ds = ag.open(folder).delete(gone, table="node_events", progress=False)
    assert ds._snapshot.meta.tables["node_events"].deletes
    return [*made, World(ds, kept)]


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 600)
    monkeypatch.setattr(reads, "FEW", 8)
    monkeypatch.setattr(reads, "WINDOW_BYTES", 700)


@pytest.mark.parametrize("way", ["index", "sql", "out of memory"])
def test_every_node_at_every_time(worlds, way, small_pieces, monkeypatch):
    if way == "out of memory":
        monkeypatch.setattr(reads, "available_memory", lambda: 0)
    ids, times = np.meshgrid(np.arange(-1, NODES), np.arange(-11, 43))
    for world in worlds:
        dg = world.ds.graph(engine="sql" if way == "sql" else "index")
        assert torch.equal(dg.node_features(ids, times=times), world.rows(ids, times))
        frozen = dg.slice_time(5, 20).node_features(ids, times=times)
        assert torch.equal(frozen, world.rows(ids, times, end=20))
        including = node_reader(dg, ids.ravel(), None, times.ravel(), inclusive=True)(3, 500)
        assert (including == world.rows(ids, times + 1).flatten(0, 1)[3:500].numpy()).all()


@pytest.mark.parametrize("engine", ["index", "sql"])
def test_a_type_has_its_own_width(worlds, engine):
    world, dg = worlds[-1], worlds[-1].ds.graph(engine=engine)
    for type, ids, columns in (
        ("user", USERS, [0, 3, 4]),
        ("shop", SHOPS, [0, 1, 2, 3]),
        ("tag", TAGS, []),
    ):
        ids = [-1, *ids]
        assert torch.equal(dg.node_features(ids, type, times=25), world.rows(ids, 25)[:, columns])
    assert dg.node_features([3], "user").tolist() == [[3.5]]
    at = dg.node_features([3], times="1970-01-01T00:00:25")
    assert torch.equal(at, world.rows([3], 25))


def test_a_view_may_end_among_the_events_of_one_time(worlds):
    for engine in ("index", "sql"):
        view = worlds[1].ds.graph(engine=engine).slice_events(0, 333)
        batch = view.materialize()
        last = dict(zip(batch.node_x_nids.tolist(), batch.node_x.tolist(), strict=True))
        assert view.node_features(list(last), times=99)[:, 3:].tolist() == list(last.values())


def test_a_graph_in_memory_with_assigned_static_features():
    data = DGData.from_raw(
        torch.tensor([1, 9]),
        torch.tensor([[0, 1], [1, 2]], dtype=torch.int32),
        node_x_time=torch.tensor([2, 5]),
        node_x_nids=torch.tensor([1, 1], dtype=torch.int32),
        node_x=torch.tensor([[20.0], [50.0]]),
        static_node_x=torch.tensor([[0.5], [1.5], [2.5]]),
    )
    dg = ag.DGraph(data)
    found = dg.node_features([1, 1, 1, 2, -1], times=[2, 5, 6, 6, 6])
    assert found.tolist() == [[1.5, 0], [1.5, 20], [1.5, 50], [2.5, 0], [0, 0]]
    assert dg.feature_layout(as_of=True).numbers == ("static_node_x", "node_x")


def test_locating_ids_equals_numpys_search():
    rng = np.random.default_rng(0)
    for dtype, size, gaps in product((np.int32, np.int64), (2, 3, 64, 1000), (1, 5, 10**6)):
        ids = 7 + np.sort(rng.choice(size + gaps, size, replace=False)).astype(dtype)
        wanted = np.append(ids, rng.integers(-2, size + gaps + 9, 200)).repeat(2).reshape(-1, 2).T
        positions, found = locate(ids, wanted)
        assert (positions == ids.searchsorted(wanted).clip(0, size - 1)).all()
        assert (found == np.isin(wanted, ids)).all()


def test_bad_arguments(worlds):
    dg = worlds[0].ds.graph()
    with pytest.raises(ag.ArgumentError, match=r"ids has shape \[2, 2\], but times has \[2\]"):
        dg.node_features([[1, 2], [3, 4]], times=[5, 6])
    with pytest.raises(ag.InvalidNodeIDError):
        dg.node_features([NODES], times=5)
    with pytest.raises(ag.ArgumentError, match="True, False or 'as_of'"):
        NodeLoader(dg, [1], node_features="age")


def node_loader(dg, *more, **options):
    ids, times = np.arange(60) % NODES, np.arange(60) * 7 % 50 - 5
    sampler = hooks.NeighborSamplerHook([3, 2], seed=1)
    return NodeLoader(dg, ids, 7, hooks=[sampler, *more], times=times, seed=0, **options)


@pytest.mark.parametrize("way", [{"reads": "mapped"}, {"reads": "planned"}, {"engine": "sql"}])
def test_node_loaders_give_values_as_of_the_seeds_time(worlds, way, small_pieces):
    world = worlds[-1]
    for batch in node_loader(world.ds.graph(**way), node_features="as_of"):
        times = batch.node_y_time
        assert torch.equal(batch.seed_x, world.rows(batch.node_y_nids, times))
        for ids, x in zip(batch.nbr_nids, batch.nbr_node_x, strict=True):
            expected = world.rows(ids.reshape(len(times), -1), times[:, None])
            assert torch.equal(x, expected.reshape(x.shape))


def test_loaders_keep_to_static_features_unless_asked(worlds):
    batch = next(iter(node_loader(worlds[0].ds.graph(), hooks.SubgraphHook())))
    assert batch.seed_x.shape == (7, 3) and batch.subgraph.ndata.x.shape[1] == 3


def test_seeds_without_a_time_see_to_the_views_end(worlds):
    view = worlds[0].ds.graph().slice_time(None, 12)
    [batch] = NodeLoader(view, range(NODES), NODES, node_features="as_of")
    assert torch.equal(batch.seed_x, worlds[0].rows(range(NODES), 12))


@pytest.mark.parametrize("merge", [False, True])
def test_subgraphs(worlds, merge):
    world, subgraphs = worlds[-1], hooks.SubgraphHook(merge, node_features="as_of")
    for batch in node_loader(world.ds.graph(), subgraphs):
        times, nodes = batch.node_y_time, batch.subgraph.ndata
        drawn = torch.cat(
            [each.reshape(len(times), -1) for each in (batch.node_y_nids, *batch.nbr_nids)], 1
        )
        if merge:
            own = [times[(drawn == node).any(1)].min().item() for node in nodes.n_id]
        else:
            own = times.repeat_interleave(
                torch.tensor([len({*row} - {-1}) for row in drawn.tolist()])
            )
        assert torch.equal(nodes.x, world.rows(nodes.n_id, own))


def edge_loader(dg, **options):
    chosen = [
        hooks.NegativeEdgeSamplerHook(0, NODES, seed=2),
        hooks.RecencyNeighborHook(num_nbrs=[3, 2]),
        hooks.NodeFeatureHook(),
    ]
    return DGDataLoader(dg, 60, hooks=chosen, seed=0, **options)


@pytest.mark.parametrize(
    "options", [{}, {"rank": 0, "world_size": 3}, {"num_workers": 1}, {"prefetch": 2}], ids=str
)
@pytest.mark.parametrize("way", ["mapped", "planned"])
def test_batches_of_edges(worlds, way, options):
    world, checked = worlds[-1], 0
    for batch in edge_loader(world.ds.graph(reads=way), **options):
        if len(times := batch.seed_times[0]):
            assert torch.equal(batch.seed_node_x, world.rows(batch.seed_nids[0], times))
            expected = world.rows(batch.nbr_nids[1].reshape(len(times), -1), times[:, None])
            assert torch.equal(batch.nbr_node_x[1], expected.reshape(-1, 2, 5))
            checked += 1
    assert checked > 5


def test_a_history_bounds_the_events_too(worlds):
    dg = worlds[1].ds.graph()
    batch = next(iter(edge_loader(dg.slice_time(30), history=dg.slice_time(None, 15))))
    assert torch.equal(batch.seed_node_x, worlds[1].rows(batch.seed_nids[0], 15))


def test_the_audit_finds_nothing(worlds):
    dg = worlds[-1].ds.graph()
    assert edge_loader(dg).audit(2) == {} == node_loader(dg, node_features="as_of").audit(2)


def test_planned_reads_are_made_for_the_span_and_not_for_the_batch(worlds, monkeypatch):
    in_span, read = [], node_events.EventIndex._read

    def noting(self, column, ids, *rest):
        in_span.extend([reads.current_span.get() is not None] * bool(len(ids)))
        return read(self, column, ids, *rest)

    monkeypatch.setattr(node_events.EventIndex, "_read", noting)
    planned = list(node_loader(worlds[-1].ds.graph(reads="planned"), node_features="as_of"))
    assert all(in_span) and 0 < len(in_span) < len(planned)
    assert plain.plain(planned) == plain.plain(
        list(node_loader(worlds[-1].ds.graph(), node_features="as_of"))
    )


def test_sql_has_the_same_values(worlds):
    world = worlds[-1]
    values = "coalesce(balance, stock, 0), coalesce(visits, 0)"
    for time in (-10, 0, 11, 29, 30, 99):
        for more, bound in (("", time), (", inclusive := true", time + 1)):
            found = world.ds.sql(f"SELECT {values} FROM nodes_at({time}{more}) ORDER BY id")
            assert (
                list(map(list, found.fetchall())) == world.rows(range(NODES), bound)[:, 3:].tolist()
            )
    shops = world.ds.sql("FROM nodes_at('1970-01-01 00:00:20', 'shop') ORDER BY id")
    assert shops.columns[-4:] == ["event_time", "balance", "visits", "stock"]
    assert [row[0] for row in shops.fetchall()] == list(SHOPS)
    assert shops.fetchall()[-1][-4:] == (None,) * 4
    with pytest.raises(duckdb.Error, match="needs a time"):
        world.ds.sql("FROM nodes_at(NULL)").fetchall()

    printed = CliRunner().invoke(main, ["sql", str(world.ds.path), "--print-views"]).output
    with duckdb.connect() as other:
        other.execute(printed).fetchall()
        query = "SELECT id, balance FROM nodes_at(25) ORDER BY id"
        assert other.sql(query).fetchall() == world.ds.sql(query).fetchall()


def test_sql_keeps_both_columns_of_one_name(tmp_path):
    people = pa.table({"name": ["ann", "bob"], "t": [1, 2], "node_type": ["a", "b"]})
    changes = pa.table({"name": ["ann", "ann"], "at": [3, 8], "t": [30, 80], "inclusive": [1, 2]})
    tables = [
        ag.Nodes(people, key="name"),
        ag.Nodes(changes, key="name", time="at", features=["t", "inclusive"]),
    ]
    ds = ag.convert(tables, tmp_path / "graph", time_unit="s", binary=False, progress=False)
    found = ds.sql("SELECT key, t, event_t, inclusive, event_time FROM nodes_at(8) ORDER BY key")
    assert found.fetchall() == [("ann", 1, 30, 1, 3), ("bob", 2, None, None, None)]

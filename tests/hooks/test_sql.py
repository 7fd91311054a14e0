import pyarrow as pa
import pytest
import torch

import arrowgraph as ag
from arrowgraph.exceptions import ArrowGraphError, QueryError
from arrowgraph.hooks import NegativeEdgeSamplerHook, SQLHook
from tests.hooks.small_graphs import batches, graph_of, joined, pairs, random_edges

REPEATS = """
    SELECT count(history.eid) AS repeats
    FROM batch LEFT JOIN history USING (src, dst)
    GROUP BY batch.time, batch.eid ORDER BY batch.time, batch.eid;  -- one row an edge
"""


def test_history_is_every_edge_before_the_batch():
    edges = random_edges(0, count=60, nodes=4, span=10)
    passed = batches(graph_of(edges).slice_events(20, 60), SQLHook(REPEATS, {"repeats"}), size=8)
    for start, batch in zip(range(20, 60, 8), passed, strict=True):
        earlier = [edge[:2] for edge in edges[:start]]
        assert batch.repeats.dtype == torch.int64
        assert batch.repeats.tolist() == list(map(earlier.count, pairs(batch.src, batch.dst)))


@pytest.mark.parametrize("engine", ["index", "sql"])
def test_own_columns_parameters_and_the_predicate_on_disk(tmp_path, engine):
    note = "it's; text"
    table = {"src": [0] * 5, "dst": [1] * 5, "time": [5, 4, 3, 2, 1], "rating": [8, -4, 2, 1, 16]}
    ds = ag.convert(pa.table(table | {"note": [note] * 4 + [""]}), tmp_path / "ds", progress=False)
    hook = SQLHook(
        """WITH past AS (FROM history WHERE note = $note)
           SELECT rating, (SELECT sum(rating) FROM past) AS total,
                  [rating, 0.5]::FLOAT[2] AS pair FROM batch""",
        produces=["rating", "total", "pair"],
        params={"note": note},
        fill_null={"total": 0},
        id="a",
    )
    passed = batches(ds.graph(engine=engine).where("rating > 0"), hook, size=2)
    assert joined(passed, "rating_a") == [16, 1, 2, 8]
    assert joined(passed, "total_a") == [0, 0, 1, 1]
    assert passed[1].pair_a.tolist() == [[2, 0.5], [8, 0.5]]


def test_per_edge_matches_rows_by_eid_and_sees_required_attributes():
    edges = random_edges(1, count=40, nodes=4)
    hook = SQLHook(
        """SELECT b.eid, count(*) AS seen FROM batch b JOIN history h
           ON h.src = b.src AND h.dst = b.neg GROUP BY b.eid ORDER BY b.eid DESC""",
        produces="seen",
        requires="neg",
        per_edge=True,
        fill_null=0,
    )
    passed = batches(graph_of(edges), hook, NegativeEdgeSamplerHook(), size=8)
    for start, batch in zip(range(0, 40, 8), passed, strict=True):
        earlier = [edge[:2] for edge in edges[:start]]
        assert batch.seen.tolist() == list(map(earlier.count, pairs(batch.src, batch.neg)))


def test_an_empty_window_gives_empty_tensors():
    hook = SQLHook("SELECT eid, edge_x[2] AS x FROM batch", "x", "edge_x", per_edge=True)
    dg = graph_of([(0, 1, 1), (0, 1, 3)], edge_x=torch.tensor([[1.0, 2], [3, 4]]))
    passed = batches(dg, hook, SQLHook(REPEATS, "repeats"), unit="s", on_empty=None)
    assert [batch.x.tolist() for batch in passed] == [[2], [], [4]]
    assert [batch.repeats.tolist() for batch in passed] == [[0], [], [1]]


@pytest.mark.parametrize(
    ("query", "error"),
    [("SELEC 1", QueryError), ("DROP VIEW edges", ValueError), ("SELECT 1; SELECT 2", ValueError)],
)
def test_anything_but_one_select_is_refused_at_once(query, error):
    with pytest.raises(error):
        SQLHook(query, "x")


@pytest.mark.parametrize(
    ("query", "options", "message"),
    [
        ("SELECT nope AS x FROM batch", {}, "nope"),
        ("SELECT src AS y FROM batch", {}, r"needs one column 'x', but its query gives \['y'\]"),
        ("SELECT max(src) AS x FROM history", {}, "fill_null"),
        ("SELECT 1 AS x", {"per_edge": True}, "needs one column 'eid'"),
        ("SELECT 1 AS x, b.eid FROM batch b, range(2)", {"per_edge": True}, "eids repeat"),
        ("SELECT 1 AS x", {"requires": "neg"}, r"shape \[1\] or \[1, D\], and is \[2\]"),
    ],
)
def test_a_result_that_does_not_fit_is_explained(query, options, message):
    hooks = SQLHook(query, "x", **options), NegativeEdgeSamplerHook(num_negatives=2)
    with pytest.raises(ArrowGraphError, match=message):
        batches(graph_of([(0, 1, 1)]), *hooks)

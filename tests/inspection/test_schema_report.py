"""The report on related tables."""

import re

from arrowgraph import Edges
from arrowgraph.inspection.queries import connected
from arrowgraph.inspection.report.facts import measure
from arrowgraph.inspection.report.findings import find
from tests.datasets import convert, rows
from tests.support import need
from tests.writing.test_links import shop

ENDS = {"src_type": "customer", "dst_type": "product"}


def test_it_draws_the_schema_and_lists_dangling_keys_and_rows_that_are_too_old(tmp_path):
    need("matplotlib")
    always = Edges({"src": [1, 1], "dst": [7, 7]}, time=False, edge_type="<likes>", **ENDS)
    viewed = Edges({"src": [1, 2], "dst": [7, 8], "t": [3, 3]}, edge_type="viewed", **ENDS)
    ds = convert([*shop(buyer=[2, None, 9]), always, viewed], tmp_path / "g")
    with connected(ds._snapshot) as connection:
        facts = measure(connection, ds._snapshot)
    listed = {each.headline: rows(ds, each.sql) for each in find(facts) if each.sql}
    assert listed["1 dangling key in order.buyer (50.0%)"] == [(3, 9)]
    assert listed["1 row older than what order.buyer points to (100%)"] == [(1, 2, 20, 35)]
    assert len(listed["1 edge of viewed older than an end's created_at (50.0%)"]) == 1
    assert facts.duplicates == 1
    split = facts.splits[0]
    parts = [part.num_edge_events for part in ds.graph(engine="sql").split()]
    assert parts == [split.train_edges, split.val_edges, split.test_edges]
    ds.report(tmp_path / "report.html")
    picture = re.search('<svg class="schema".*?</svg>', (tmp_path / "report.html").read_text())[0]
    texts = set(re.findall("<text.*?>(.*?)</text>", picture))
    assert texts >= {"customer", "order", "3 nodes", "buyer", "item", "&lt;likes&gt;, viewed"}
    assert picture.count("<path") == 3


def test_sound_tables_get_no_such_warning(tmp_path):
    ds = convert(shop(buyer=[1, None, 2]), tmp_path)
    with connected(ds._snapshot) as connection:
        passed = {f.headline for f in find(measure(connection, ds._snapshot)) if f.advice is None}
    assert passed >= {"No dangling keys", "No row is older than what it points to"}

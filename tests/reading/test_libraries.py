"""Formats and objects that another library owns."""

import datetime as dt
import gzip

import pyarrow as pa
import pytest

import arrowgraph as ag
from arrowgraph.decoders import JsonDecoder
from arrowgraph.exceptions import InputError
from tests.datasets import rows
from tests.reading.conftest import CASES
from tests.reading.reading import write
from tests.reading.test_dialects import edges
from tests.support import peer


def test_a_delta_table_gives_its_live_rows(converted):
    peer("deltalake")
    assert edges(converted("delta_table")[0]) == [(1, 2), (2, 3)]
    assert "Delta table" in converted("delta_table/*.parquet")[1]
    for source, options in (([CASES], {}), (CASES / "delta_table", {"decoder": JsonDecoder})):
        with pytest.raises(InputError, match="delta_table is a table of Delta"):
            converted(source, **options)


def test_appends_from_a_delta_table(converted, tmp_path):
    deltalake, path = peer("deltalake"), tmp_path / "a table"
    first = pa.table({"src": [1, 2], "dst": [2, 3], "day": ["a b", "c/%d"]})
    deltalake.write_deltalake(path, first, partition_by="day")
    dataset, _ = converted(path)
    deltalake.write_deltalake(path, pa.table({"src": [3], "dst": [4], "day": ["e"]}), mode="append")
    dataset, _ = converted(path, into=dataset)
    assert edges(dataset, "day") == [(1, 2, "a b"), (2, 3, "c/%d"), (3, 4, "e")]
    assert converted(path, into=dataset)[0].num_edges == 3
    deltalake.DeltaTable(path).delete("src = 1")
    with pytest.raises(InputError, match="deleted or rewritten.*--overwrite"):
        converted(path, into=dataset)
    assert edges(converted(path)[0]) == [(2, 3), (3, 4)]


def test_a_delta_table_with_deletion_vectors_enabled(converted, tmp_path):
    deltalake, table = peer("deltalake"), pa.table({"src": ["a", "b"], "dst": ["b", "c"]})
    features = {"delta.enableDeletionVectors": "true"}
    deltalake.write_deltalake(tmp_path / "t", table, configuration=features)
    deltalake.DeltaTable(tmp_path / "t").delete("src = 'a'")
    assert edges(converted(tmp_path / "t")[0]) == [("b", "c")]


@pytest.mark.parametrize(
    ("marker", "message"),
    [("metadata/v1.metadata.json", "Iceberg.*pyiceberg"), (".hoodie/hoodie.properties", "Hudi")],
)
def test_other_table_formats_are_refused_by_name(converted, tmp_path, marker, message):
    write(tmp_path / "lake/t" / marker, "{}")
    write(tmp_path / "lake/t/data/part.csv", "src,dst\n1,2\n")
    for folder in ("lake/t", "lake"):
        with pytest.raises(InputError, match=message):
            converted(tmp_path / folder)


def test_a_workbook(converted, tmp_path):
    peer("python_calamine")
    book, when = peer("openpyxl").Workbook(), dt.datetime(2024, 1, 31, 9, 15)
    midnight = dt.datetime(2024, 2, 1)
    for row in (
        ["Payments of January"],
        [],
        ["From", "To", "Date", "Amount", "Note"],
        ["007", 7, when, 1.234, 'a, "b"'],
        ["#8", 7, midnight, 2, None],
    ):
        book.active.append(row)
    other = book.create_sheet("More")
    other["B3"], other["C3"], other["B4"], other["C4"], other["B5"] = "src", "dst", 1, 2, 3
    book.save(path := tmp_path / "book.xlsx")
    dataset, said = converted(path)
    assert edges(dataset, "timestamp, amount, note") == [
        ("007", "7", when, 1.234, 'a, "b"'),
        ("#8", "7", midnight, 2, None),
    ]
    assert "not 'More'" in said and "sheet=" in said
    assert converted(path, into=dataset)[0].num_edges == 2
    dataset, _ = converted(path, sheet="More", on_error="skip")
    assert edges(dataset) == [(1, 2)]
    assert rows(dataset, "SELECT file, row FROM rejects") == [(str(path), 5)]
    with pytest.raises(InputError, match="no sheet 'x'.*'Sheet', 'More'"):
        converted(path, sheet="x")


def test_a_workbooks_numbers_are_never_in_doubt(converted, tmp_path):
    peer("python_calamine")
    book = peer("openpyxl").Workbook()
    sheet = book.create_sheet("Data")
    for row in (["src", "dst", "a", "b", "c"], [1, 2, 1.234, "1,5", "1.234,5"], [1, 2, 7, 2, 3]):
        sheet.append(row)
    book.copy_worksheet(sheet).title = "Next"
    book.save(path := tmp_path / "book.xlsx")
    with pytest.raises(InputError, match="is empty.*not 'Data'.*sheet="):
        converted(path)
    dataset, _ = converted(path, sheet="Data")
    assert edges(dataset, "a, b, c")[0] == (1, 2, 1.234, 1.5, 1234.5)
    assert converted(path, sheet="Next", into=dataset)[0].num_edges == 4


def triangle(kind="DiGraph"):
    graph = getattr(peer("networkx"), kind)()
    graph.add_nodes_from([("a", {"city": "Köln"}), ("b", {"city": "Oslo"}), "c", "alone"])
    graph.add_edge("a", "b", weight=0.5, note="x y")
    graph.add_edge("b", "c", weight=2.0)
    graph.add_edge("c", "a")
    return graph


@pytest.mark.parametrize("format", ["graphml", "gexf", "gml", "pajek", "object"])
def test_a_graph_keeps_its_nodes_and_attributes(converted, tmp_path, format):
    source = triangle()
    if format != "object":
        getattr(peer("networkx"), f"write_{format}")(source, str(tmp_path / "g"))
        source = write(tmp_path / "g", gzip.compress((tmp_path / "g").read_bytes()))
    dataset, said = converted(source, on_error="skip")
    expected = [("a", "b", 0.5, "x y"), ("b", "c", 2, None), ("c", "a", 1, None)]
    assert (edges(dataset, "weight, note"), said) == (expected, "")
    assert dict(rows(dataset, "SELECT key, city FROM nodes")) == {
        "a": "Köln",
        "b": "Oslo",
        "c": None,
        "alone": None,
    }


@pytest.mark.parametrize("case", ["g.graphml", "g.gexf"])
def test_the_cases_of_graph_files(converted, case):
    peer("networkx")
    dataset, _ = converted(case)
    assert edges(dataset) == [("a", "b"), ("b", "c"), ("c", "a")]
    assert converted(case, into=dataset)[0].num_edges == 3


def test_a_graph_may_be_appended_or_described(converted):
    networkx = peer("networkx")
    dataset, _ = converted(triangle())
    more = networkx.DiGraph([("a", "new", {"weight": 1})])
    with pytest.raises(InputError, match="already has the node a"):
        converted(more, into=dataset)
    dataset, _ = converted(ag.Edges(more), into=dataset)
    assert (dataset.num_edges, dataset.num_nodes) == (4, 5)
    assert rows(dataset, "SELECT city FROM nodes WHERE key = 'a'") == [("Köln",)]
    club = networkx.karate_club_graph()
    dataset, said = converted([ag.Nodes(club, key="key", label="club"), ag.Edges(club)])
    assert (dataset.num_nodes, dataset.num_edges) == (34, 78) and "undirected" in said


def test_what_graph_files_declare(converted, tmp_path):
    networkx, graph = peer("networkx"), triangle("MultiDiGraph")
    graph.add_edge("a", "b", key="second", weight=3.0)
    graph.graph["edge_default"] = {"note": "none"}
    networkx.write_graphml(graph, tmp_path / "g")
    assert edges(converted(tmp_path / "g")[0], "note, edge_key")[1] == ("a", "b", "none", "second")
    pajek = "*Vertices 3\n*Edges\n2 1\n% a note\n*Arcs\n3 1 5\n"
    assert edges(converted(text=pajek)[0], "weight") == [(2, 1, 1), (3, 1, 5)]
    gml = 'Creator "x"\ngraph\n[\n node [ id 1 ] node [ id 2 ] edge [ source 2 target 1 ] ]'
    assert edges(converted(text=gml)[0]) == [(1, 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('<?xml version="1.0"?>\n<graphml>\n<graph>\n<node id="a"/>\n', "as GraphML"),
        ("graph [\n edge [ source 1 target 2 ]\n]", "as GML"),
        ("*Vertices 3\n*Arcslist\n1 2 3\n", r"\*arcslist"),
        ("*Vertices 2\n1 a\n2 a\n*Arcs\n1 2\n", "declares 2 nodes"),
    ],
)
def test_a_bad_graph_file_is_no_table_of_markup(converted, text, message):
    peer("networkx")
    with pytest.raises(InputError, match=message):
        converted(text=text, on_error="skip")


def test_networkx_edge_lists(converted):
    peer("networkx")
    expected = [(1, 2, 0.5, 4), (2, 3, 2, 5), (3, 1, 4, 9)]
    assert edges(converted("two_attrs.edgelist")[0], "weight, time") == expected
    dataset, _ = converted("one_attr.edgelist", src=0, dst=1)
    assert edges(dataset, "weight") == [row[:3] for row in expected]
    text = "# c\nb,a,{}\na,b,{'weight': 2, 'c': '#f,  0'}\na,b,{'c': exit()}\nb,a,{}\n"
    dataset, _ = converted(text=text, on_error="skip")
    assert edges(dataset, "weight, c") == [
        *[("b", "a", 1, None), ("a", "b", 2, "#f,  0"), ("b", "a", 1, None)]
    ]
    ((line, reason),) = rows(dataset, "SELECT row, reason FROM rejects")
    assert line == 4 and "plain values" in reason


def test_braces_alone_make_no_edge_list(converted):
    peer("networkx")
    for text, last in [
        ("1,2,7,{}\n", "column3"),
        ('1\t2\t{}\n2\t3\t{"a": true}\n', "column2"),
        ("1\t2\t{'a': 1}\t5\n", "column2"),
    ]:
        assert edges(converted(text=text, src=0, dst=1)[0], last)[0][2].startswith("{")
    dataset, _ = converted(text="Ann Lee,Bo,{'weight': 2, 't': 3}\n")
    assert edges(dataset, "weight, time") == [("Ann Lee", "Bo", 2, 3)]


def test_what_networkx_would_pass_over_is_said(converted):
    peer("networkx")
    graphml = '<graphml><graph edgedefault="directed"><node id="a"/>{}</graph></graphml>'.format
    loop = '<edge id="e" source="a" target="a"/>'
    assert converted(text=graphml(loop))[0].num_edges == 1
    nested = f'<node id="b"><graph><node id="c"/>{loop}</graph></node>'
    for inside, counts in [(loop * 2, "2 edges, .* 1 and 1"), (nested, "3 nodes .* 2 and 0")]:
        with pytest.raises(InputError, match=counts):
            converted(text=graphml(inside))
    dataset, said = converted(text="*Vertices 3 1\n*Arcs\n1 2 1 [5-7]\n*Edges\n1 3\n")
    assert dataset.num_edges == 2 and "undirected" in said and "1 edge is read without" in said
    with pytest.raises(InputError, match="'2' is no edge"):
        converted(text="*Vertices 2\n*Arcs\n1 2\n2\n")


def test_pyg_data_comes_back_as_it_went_in(converted):
    torch, pyg = peer("torch"), peer("torch_geometric.data")
    data = pyg.Data(
        x=torch.rand(4, 3, requires_grad=True),
        y=torch.tensor([0, 1, 1, 2]),
        train_mask=torch.tensor([True, False, True, False]),
        edge_index=torch.tensor([[2, 0, 1], [0, 1, 2]]),
        edge_attr=torch.rand(3, 2),
        edge_weight=torch.tensor([0.5, 2, 4]),
        title="three edges",
    )
    dataset, said = converted(data)
    back = dataset.to_pyg()
    for name in ("x", "y", "edge_index", "edge_attr", "edge_weight"):
        assert torch.equal(back[name], data[name]), name
    assert rows(dataset, "SELECT key FROM nodes WHERE train_mask ORDER BY 1") == [(0,), (2,)]
    assert "'title'" in said and "left out" in said
    assert edges(converted(data.edge_index)[0]) == [(2, 0), (0, 1), (1, 2)]


def test_pyg_hetero_and_temporal_data_come_back(converted):
    torch, pyg = peer("torch"), peer("torch_geometric.data")
    data = pyg.HeteroData()
    data["user"].x, data["item"].x, data["tag"].num_nodes = torch.rand(2, 3), torch.rand(3, 5), 2
    data["user", "buys", "item"].edge_index = torch.tensor([[0, 1], [2, 0]])
    data["user", "buys", "item"].edge_attr = torch.rand(2, 4)
    data["item", "has", "tag"].edge_index = torch.tensor([[1], [1]])
    back = converted(data)[0].to_pyg()
    for kind in (*data.node_types, *data.edge_types):
        for name in set(data[kind]) - {"num_nodes"}:
            assert torch.equal(back[kind][name], data[kind][name]), (kind, name)
    assert back["tag"].num_nodes == 2
    src, dst, t, y = torch.tensor([[0, 1, 0], [1, 2, 2], [5, 6, 9], [0, 1, 0]])
    events = pyg.TemporalData(src=src, dst=dst, t=t, msg=torch.rand(3, 2), y=y)
    dataset, said = converted(events)
    back = dataset.to_pyg(label="y")
    assert all(torch.equal(back[name], value) for name, value in events.to_dict().items())
    assert said == ""


def test_a_graph_s_edge_to_the_node_minus_one_is_an_edge(converted):
    graph = peer("networkx").DiGraph([(3, -1, {"type": 0, "weight": 2.0})])
    assert rows(converted(graph)[0], "SELECT src_key, dst_key FROM edges") == [(3, -1)]


def test_a_pyg_time_may_lie_on_nodes_or_on_some_relations(tmp_path):
    pyg, torch = peer("torch_geometric.data"), peer("torch")
    data = pyg.HeteroData()
    data["user"].num_nodes, data["post"].num_nodes = 1, 2
    data["post"].time = torch.tensor([-3, 8])
    for name in ("wrote", "liked"):
        data["user", name, "post"].edge_index = torch.tensor([[0], [1]])
    assert ag.convert(data, tmp_path / "static", progress=False).info()["time"] is None
    ds = ag.convert(data, tmp_path / "nodes", time="time", progress=False)
    assert rows(ds, "SELECT created_at FROM nodes ORDER BY id") == [(None,), (-3,), (8,)]
    assert ds.info()["timeless_edges"] == 2 and ds.to_pyg()["post"].time.tolist() == [-3, 8]
    data["liked"].time = torch.tensor([9])
    ds = ag.convert(data, tmp_path / "edges", progress=False)
    assert rows(ds, "SELECT type_name, time FROM edges") == [("wrote", None), ("liked", 9)]

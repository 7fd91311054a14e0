"""Text that could be misread gives the right rows, a notice, or an error with the way out."""

import csv
import functools
import http.server
import io
import random
import threading

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner

import arrowgraph as ag
from arrowgraph.cli.convert import command
from arrowgraph.exceptions import ArgumentError, InputError
from arrowgraph.reading import limits
from arrowgraph.reading.delimited.fields import Grammar
from tests.datasets import column, rows
from tests.reading.reading import read, write
from tests.support import need, shared


def edges(dataset, more=""):
    return rows(dataset, f"SELECT src_key, dst_key{more and ', ' + more} FROM edges ORDER BY eid")


@pytest.mark.parametrize(("case", "first"), [("excel_na.csv", "#N/A"), ("ticket.csv", "#102")])
def test_full_rows_that_pass_for_comments_are_counted(converted, case, first):
    dataset, said = converted(case)
    assert dataset.num_edges == 2
    assert f"1 full row is left out as comments, first at line 3 ('{first}" in said
    assert "comments=False" in said
    assert converted(case, comments=False)[0].num_edges == 3
    assert converted(case, comments=True)[1] == ""


def test_comments_are_counted_over_all_blocks_and_prose_is_not(tmp_path):
    text = "# from, to\n# by us\n#1,2\n" + "1,2\n#3,4\n# later\n" * 500
    (notice,) = read(write(tmp_path / "e", text), chunk_bytes=1000).notices
    assert "501 full rows are" in notice and "line 3" in notice


def test_backslashes_before_quotes(converted):
    dataset, said = converted("backslash_keys.csv")
    assert "2 rows are read with a backslash" in said and "escape=" in said
    dataset, said = converted("backslash_keys.csv", escape="\\")
    assert (edges(dataset)[:2], said) == ([('Al "Red" Roe', "bo"), ("bo", 'the "Cat"')], "")
    with pytest.raises(InputError, match="line 2.*escape="):
        converted("backslash_comma.csv")
    dataset, _ = converted("backslash_comma.csv", escape="\\")
    assert edges(dataset, "note") == [(1, 2, 'said "hi", twice'), (2, 3, "plain")]
    assert converted(text='src,dst,dir,x\n1,2,"C:\\",5\n')[1] == ""


@pytest.mark.parametrize("quoting", [csv.QUOTE_ALL, csv.QUOTE_MINIMAL, csv.QUOTE_NONE])
def test_random_escapes_read_as_the_csv_module_wrote_them(tmp_path, quoting):
    rng, text = random.Random(quoting), io.StringIO()
    cells = [["x" + "".join(rng.choices('a\\",é', k=4)) for _ in "ab"] for _ in range(300)]
    writer = csv.writer(text, escapechar="\\", doublequote=False, quoting=quoting)
    writer.writerows([["src", "dst"], *cells])
    result = read(write(tmp_path / "e", text.getvalue()), escape="\\", chunk_bytes=500)
    assert (result.rows, result.rejects) == (list(map(tuple, cells)), {})


@pytest.mark.parametrize("delimiter", ["::", "§", " | "])
def test_a_long_delimiter(converted, delimiter):
    text = '1::2::5::978300760::a:b\x01\n1::3::4::978300761::"c::d"\n'.replace("::", delimiter)
    dataset, _ = converted(text=text, delimiter=delimiter, src=0, dst=1, weight=2, time=3)
    assert edges(dataset, "weight, time, column4") == [
        (1, 2, 5, 978300760, "a:b\x01"),
        (1, 3, 4, 978300761, f"c{delimiter}d"),
    ]


@pytest.mark.parametrize("text", ["1 2 a,b\n2 3 c,d\n", "a;b|c\nb;c|d\n"])
def test_a_delimiter_that_could_go_two_ways_is_asked_for(converted, text):
    with pytest.raises(InputError, match="both .* split rows like .*--delimiter"):
        converted(text=text)


def test_a_less_likely_delimiter_gets_a_notice(tmp_path):
    assert "whitespace" in read(write(tmp_path / "e", "u1 u2 x,3\nu2 u3 y,4\n")).notices[0]
    assert read(write(tmp_path / "e", "Ann Lee,Bob Ray,1\nBob Ray,Cy Do,2\n")).notices == []


def test_ragged_rows(converted):
    for options in ({}, {"src": 0, "dst": 2}):
        with pytest.raises(InputError, match="line 2.*ragged=True"):
            converted("ragged.tsv", **options)
    dataset, _ = converted("ragged.tsv", src=0, dst=2, ragged=True)
    assert edges(dataset, "column3, column4") == [
        ("<a>", "<b>", None, None),
        ("<b>", "<c>", "<occursSince>", 2012),
        ("<c>", "<a>", None, None),
    ]


def test_a_ragged_files_widest_row_may_come_last(tmp_path):
    path = write(tmp_path / "e", "src,dst,w\n" + "1,2\n" * 300 + "#c\n3,4,5,x,,\n")
    result = read(path, ragged=True, chunk_bytes=400)
    assert result.source.schema.names == ["src", "dst", "w", "column3"]
    assert result.rows == [(1, 2, None, None)] * 300 + [(3, 4, 5, "x")]


def test_real_ragged_rows(converted):
    path, ends = shared("data/f1/races.csv"), {"src": "raceId", "dst": "circuitId", "time": False}
    with pytest.raises(InputError, match="ragged=True"):
        converted(path, **ends)
    with path.open(encoding="utf-8") as file:
        expected = [int(row["raceId"]) for row in csv.DictReader(file)]
    assert [src for src, _ in edges(converted(path, **ends, ragged=True)[0])] == expected


def test_matrix_market(converted):
    dataset, said = converted("sym.mtx")
    assert edges(dataset) == [(2, 1), (3, 1), (3, 2)] and "only one triangle" in said
    banner = "%%MatrixMarket matrix coordinate pattern general\n"
    assert converted(text=banner + "2 2 1\n1 2\n")[1] == ""
    assert "--src-type row --dst-type column" in converted(text=banner + "2 3 1\n1 2\n")[1]
    with pytest.raises(InputError, match="declares 3 entries and has 2"):
        converted(text=banner + "4 4 3\n2 1\n3 1\n")
    with pytest.raises(InputError, match="dense"):
        converted(text="%%MatrixMarket matrix array real general\n1 2\n0.5\n1\n")


def test_konect(converted):
    assert "two id spaces" in converted("bip.edges")[1]
    dataset, said = converted("bip.edges", src_type="left", dst_type="right")
    assert (dataset.num_nodes, said) == (4, "")
    assert "undirected" in converted(text="% sym unweighted\n1 2\n")[1]


def test_zeek(converted):
    options = {"src": "id.orig_h", "dst": "id.resp_h", "time": "ts", "time_unit": "s"}
    dataset, said = converted("conn.log", **options)
    assert edges(dataset, "epoch_ms(timestamp), uid") == [
        ("192.0.2.1", "192.0.2.2", 1700000000250, "C1"),
        ("192.0.2.2", "192.0.2.3", 1700000001500, "C2"),
    ]
    assert said == ""
    text = "#separator \\x09\n#unset_field\t-\n#fields\tsrc\tdst\tn\n#types\ta\ta\tc\n"
    assert edges(converted(text=text + "a\tb\t-\nb\tc\t7\n")[0], "n")[0] == ("a", "b", None)


def test_neo4j(converted):
    assert edges(converted("neo4j.csv")[0], "type_name") == [("a", "b", "KNOWS")]
    dataset, said = converted(text=":START_ID(P),:END_ID(P),:TYPE\na,b,KNOWS\n")
    assert (edges(dataset, "type_name"), said) == ([("a", "b", "KNOWS")], "")
    said = converted(text="u:START_ID(User),m:END_ID(Movie)\n1,1\n")[1]
    assert "--src-type User --dst-type Movie" in said


def test_a_column_that_is_named_twice(converted):
    with pytest.raises(InputError, match="occurs twice, and the second is 'Person.id_1'"):
        converted("knows.csv", src="Person.id", dst="Person.id")
    assert edges(converted("knows.csv", src="Person.id", dst="Person.id_1")[0]) == [(1, 2), (2, 3)]
    assert "'time' occurs twice" in converted(text="src,dst,time,time\n1,2,3,4\n")[1]


def test_the_other_end_of_transfers(converted):
    assert converted("transfers.jsonl", src="from_address")[0].num_nodes == 3


@pytest.mark.parametrize(
    ("given", "partner"),
    [
        ("fromAddress", "toAddress"),
        ("account_from", "account_to"),
        ("source", "target_id"),
        ("user_id", "item_id"),
        ("protein1", "protein2"),
        ("author", "dst"),
        ("caller", "receiver"),
        ("from_user", "to"),
        ("payer", None),
        ("from", None),
    ],
)
def test_the_other_end_is_only_the_evident_partner(converted, given, partner):
    table = {"item_id": [9], "note": ["x"], given: [1]} | ({partner: [2]} if partner else {})
    if partner:
        assert edges(converted(table, src=given)[0]) == [(1, 2)]
    else:
        with pytest.raises(InputError, match="--dst"):
            converted(table, src=given)


def test_usual_names_are_partners_where_nothing_else_could_be(converted):
    ratings = {"user_id": [1], "movie_id": [2], "rating": [5]}
    assert edges(converted(ratings, dst="movie_id")[0]) == [(1, 2)]
    assert edges(converted({"payer": [1], "item": [2]}, src="payer")[0]) == [(1, 2)]
    with pytest.raises(InputError, match="'dst_ip' and 'dest' could each be"):
        converted({"src_ip": [1], "dst_ip": [2], "dest": [3]}, src="src_ip")


def test_a_destination_of_minus_one(converted):
    dataset, said = converted("minus_one.csv")
    assert dataset.num_edges == 2 and "1 row is read as" in said and "node_rows=False" in said
    dataset, said = converted("minus_one.csv", node_rows=False)
    assert (edges(dataset, "weight"), said) == ([(1, 2, 1), (2, -1, 4), (3, 1, 1)], "")


def test_commas_in_a_feature(converted):
    text = 'src,dst,f\n1,2,"0,1"\n'
    dataset, said = converted(text=text, features=["f"])
    assert edges(dataset, "f") == [(1, 2, 0.1)] and "decimal comma" in said and "decimal=" in said
    dataset, said = converted(text=text, features=["f"], decimal=".")
    assert (list(column(dataset, "SELECT f FROM edges")[0]), said) == ([0, 1], "")
    assert converted(text="src;dst;f\n1;2;0,1\n", features=["f"])[1] == ""
    dataset, _ = converted("vector_cells.csv", features=["feat"])
    vectors = column(dataset, "SELECT feat FROM edges ORDER BY eid")
    assert list(map(list, vectors)) == [[0.5, 0.25, 0.125], [0.1, 0.2, 0.3]]
    with pytest.raises(InputError, match="line 3.*'1,2,3'"):
        converted(text='src,dst,f\n1,2,7\n1,2,"1,2,3"\n1,2,8\n', features=["f"])


def test_hints_fit_the_source(converted):
    with pytest.raises(InputError, match=r"Its columns are: 'event', 'event\.") as caught:
        converted("nested_union.avro", src="event.a")
    assert "delimiter" not in str(caught.value)
    assert "mean 'event.Block.a'" in str(caught.value)
    assert converted("weighted.txt", src=0, dst=1, weight=2)[1] == ""
    assert "--time 2" in converted(text="1 2 3 4\n", src=0, dst=1, weight=3)[1]


def test_an_array_of_two_rows(converted):
    array = np.array([[0, 1, 2], [3, 4, 5]])
    dataset, said = converted(array)
    assert edges(dataset) == [(0, 3), (1, 4), (2, 5)] and "edge_index" in said
    with pytest.raises(ArgumentError, match="transpose"):
        converted(ag.Edges(array, src=0, dst=1))
    assert edges(converted(array, src=1, dst=2)[0]) == [(1, 2), (4, 5)]
    assert converted(array, into=dataset)[0].num_edges == 6
    of_rows, _ = converted(np.arange(9).reshape(3, 3), src=0, dst=1)
    assert edges(converted(array, into=of_rows)[0])[3:] == [(0, 1), (3, 4)]
    assert edges(converted(array, src=0, dst=1, time=2)[0], "time") == [(0, 1, 2), (3, 4, 5)]


@pytest.mark.parametrize("form", ["csv", "json", "table"])
def test_null_values(converted, form):
    source = {
        "csv": {"text": "src,dst,n\na,NA,1\na,b,-\nb,c,3\n"},
        "json": {
            "text": '{"src":"a","dst":"NA"}\n{"src":"a","dst":"b","n":"-"}\n'
            '{"src":"b","dst":"c","n":3}'
        },
        "table": {"source": pa.table({"src": [*"aab"], "dst": ["NA", *"bc"], "n": [*"1-3"]})},
    }[form]
    dataset, _ = converted(**source, null_values=["NA", "-"], on_error="skip")
    assert edges(dataset, "n") == [("a", "b", None), ("b", "c", "3" if form == "table" else 3)]
    assert column(dataset, "SELECT reason FROM rejects") == ["column 'dst' is empty"]


@pytest.mark.parametrize("way", ["command", "toml"])
def test_options_work_everywhere_and_are_remembered(tmp_path, converted, way):
    header = "src::dst::type::weight::note\n"
    path = write(tmp_path / "e.dat", header + '#a::-1::x::1::\\"\nb::c::x::1::?\nc::b::x::2\n')
    flags = "--delimiter :: --escape \\ --no-comments --ragged --null-values ? --no-node-rows"
    arguments = [str(path), *flags.split()]
    if way == "toml":
        top = "delimiter = '::'\nescape = '\\'\ncomments = false\nragged = true\n"
        table = "[[edges]]\nsource = 'e.dat'\nnull_values = ['?']\nnode_rows = false\n"
        arguments = [str(write(tmp_path / "graph.toml", top + table))]
    result = CliRunner().invoke(command, [*arguments, str(tmp_path / "d"), "--no-binary", "-q"])
    assert result.exit_code == 0, result.exception
    more = header + '#d::-1::x::1::\\"\ne::b::x::1::?\nb::e::x::2\n'
    dataset, _ = converted(text=more, into=ag.open(tmp_path / "d"))
    assert edges(dataset, "note") == [
        *[("#a", "-1", '"'), ("b", "c", None), ("c", "b", None)],
        *[("#d", "-1", '"'), ("e", "b", None), ("b", "e", None)],
    ]


def test_a_stray_quote_is_not_scanned_again_with_each_block(tmp_path, monkeypatch):
    scanned, records = [], Grammar.records

    def counting(self, block, *arguments):
        scanned.append(len(block.data))
        return records(self, block, *arguments)

    monkeypatch.setattr(Grammar, "records", counting)
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 100_000)
    text = "src,dst\n" + "a,b\n" * 300 + 'c,"d\n' + "e,f\n" * 50_000
    result = read(write(tmp_path / "e", text), verbatim=["src", "dst"], chunk_bytes=8000)
    assert (len(result.lines), list(result.rejects)) == (50_300, [302])
    assert sum(scanned) < len(text)


def test_urls_that_differ_only_in_their_query_are_two_sources(converted):
    need("aiohttp")

    class Pages(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = f"src,dst\n0,{self.path[-1]}\n".encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        log_message = functools.partial(lambda *arguments: None)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/e.csv?token=secret&page="
        try:
            dataset, _ = converted([url + "1", url + "2"])
            dataset, said = converted([url + "2", url + "3"], into=dataset)
        finally:
            server.shutdown()
    assert edges(dataset) == [(0, 1), (0, 2), (0, 3)] and "other content" not in said
    assert "secret" not in said + (dataset.path / "meta.json").read_text()

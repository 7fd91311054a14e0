import csv
import io
import random

import pyarrow as pa
import pytest

from arrowgraph.exceptions import ArgumentError, InputError
from arrowgraph.reading import limits
from arrowgraph.reading.delimited import splitting
from tests.reading.reading import read, write

CLEAN = "src,dst,time,amount\nann,José,10,1.5\nJosé,bob,20,-2.25\nbob,ann,30,1234.5\n"
EXPECTED = {
    "src": ["ann", "José", "bob"],
    "dst": ["José", "bob", "ann"],
    "time": [10, 20, 30],
    "amount": [1.5, -2.25, 1234.5],
}
HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")

SAVED = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN[:-1],
    "bom": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "latin-1": CLEAN.encode("latin-1"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "aligned": "  " + CLEAN.replace(",", "  \t ").replace("\n", " \n "),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1234", "1.234"),
    "thousands spaces": GERMAN.replace("1234", "1\u00a0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "quoted and spaced": "".join('"' + x.replace(",", '", "') + '"\n' for x in CLEAN.splitlines()),
    "quoted as R does": "".join('"' + x.replace(",", '" "') + '"\n' for x in CLEAN.splitlines()),
    "space after commas": CLEAN.replace(",", ", "),
    "space round commas": CLEAN.replace(",", " , "),
    "comments": f"# made, by, a, tool\n%MatrixMarket\n{HEADER}\n# it's 5\" long\n{BODY}% end\n",
    "many comments": "# licence text\n" * 5000 + CLEAN,
    "commented header": "# " + CLEAN,
    "header with a mark": "#" + CLEAN,
    "title": "Payments between people\n\n" + CLEAN,
    "title with a comma": "Payments, 2024\n" + CLEAN,
    "title as Excel pads it": "Payments,,,\n,,,\n" + CLEAN,
    "export details": "Report:,Payments\nExported:,2024-01-31\nUser:,ann\n\n" + CLEAN,
    "group names": "People,,Payment,\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "trailing commas in rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "trailing comma in the header": HEADER + ",\n" + BODY,
}


@pytest.fixture
def parse(tmp_path):
    return lambda content, **options: read(write(tmp_path / "edges", content), **options)


@pytest.mark.parametrize("chunk_bytes", [16, 1 << 20])
@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(parse, name, chunk_bytes):
    result = parse(SAVED[name], chunk_bytes=1 << 12 if name == "many comments" else chunk_bytes)
    assert (result.columns, result.rejects) == (EXPECTED, {})
    assert result.source.schema == result.table.schema


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("1 2\n3 4\n", [(1, 2), (3, 4)]),
        ("1,2\n", [(1, 2)]),
        ("0,1,2\n1,2,3\n", [(0, 1, 2), (1, 2, 3)]),
        ("% sym unweighted\n% 2 4 4\n1 2\n3 4\n", [(1, 2), (3, 4)]),
        ("1 2\t5\n3 4\t6\n", [(1, 2, 5), (3, 4, 6)]),
        ("1\t2\n3 4\n5\t6\n", [(1, 2), (3, 4), (5, 6)]),
        ("1\t\t5\n3\t4\t6\n", [(1, None, 5), (3, 4, 6)]),
        ("1;1,5\n2;2,5\n", [(1, 1.5), (2, 2.5)]),
        ("1;2;1,5;2,5\n2;3;2,5;3,5\n", [(1, 2, 1.5, 2.5), (2, 3, 2.5, 3.5)]),
        ("1 2 0,5\n2 3 1,5\n", [(1, 2, 0.5), (2, 3, 1.5)]),
        ("1, 2, 3\n4, 5, 6\n", [(1, 2, 3), (4, 5, 6)]),
        ("1,2,2020-01-01 10:00\n", [(1, 2, "2020-01-01 10:00")]),
        ("1\t2\t2020-01-01 10:00\n", [(1, 2, "2020-01-01 10:00")]),
        ("1,2,a;b\n3,4,c;d\n", [(1, 2, "a;b"), (3, 4, "c;d")]),
        ("1\tLee, Ann\n2\tRay, Bob\n", [(1, "Lee, Ann"), (2, "Ray, Bob")]),
        ("ann,bob\nbob,cy\n", [("ann", "bob"), ("bob", "cy")]),
        ("u1 p1\nu2 p2\n", [("u1", "p1"), ("u2", "p2")]),
        ("ann,bob,1\ncy,dee,2\n", [("ann", "bob", 1), ("cy", "dee", 2)]),
        ("1,2,NA\n3,4,5\n", [(1, 2, None), (3, 4, 5)]),
        ("x,2,5\n3,4,6\n", [("x", 2, 5), ("3", 4, 6)]),
        ("My graph of friends\n1 2\n3 4\n", [(1, 2), (3, 4)]),
        ("%%MatrixMarket matrix coordinate real\n% c\n4 4 1\n1 2 5\n", [(1, 2, 5)]),
        ("1 2 1/31/2020 2:05 PM 7\n", [(1, 2, "1/31/2020 2:05 PM", 7)]),
        ("1,2\n#3,4\n5,6\n", [(1, 2), (5, 6)]),
    ],
)
def test_a_file_with_no_header_keeps_its_first_row(parse, content, rows):
    result = parse(content)
    assert (result.rows, result.rejects, result.source.named) == (rows, {}, False)


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("a,b\n1,2\n", ["a", "b"]),
        ("source,target\nann,bob\n", ["source", "target"]),
        ("who,whom\nu1,u2\nu3,u4\n", ["who", "whom"]),
        (",u,i\n0,1,2\n", ["column0", "u", "i"]),
        ("src,dst,0,1\n5,6,0.5,0.5\n", ["src", "dst", "0", "1"]),
        ("a, A ,a,a_1\n1,2,3,4\n", ["a", "A_2", "a_3", "a_1"]),
        ("# Nodes: 3\n# FromNodeId\tToNodeId\n1\t2\n", ["FromNodeId", "ToNodeId"]),
        ('"src" "dst"\n"1" 4 5\n"2" 6 7\n', ["column0", "src", "dst"]),
        ("from node,to node\n1,2\n", ["from node", "to node"]),
        ("from node\tto node\n1\t2\n", ["from node", "to node"]),
        ("city\nNew York\nOslo\nRome\n", ["city"]),
        ('"a\nb","x\'); DROP"\n1,2\n', ["a\nb", "x'); DROP"]),
        ("src,dst,note\nuser,item,name\nu1,i1,a\n", ["src", "dst", "note"]),
        ("src,dst\nsource,target\nfrom,to\n", ["src", "dst"]),
        ("name,other\ntype,class\ncat,dog\n", ["name", "other"]),
        ("Graph of 2024\nsrc dst time\n1 2 3\n", ["src", "dst", "time"]),
        ("src dst at\n1 2 2020-01-01 10:00\n", ["src", "dst", "at"]),
        ("a b day at\n1 2 2020-01-01 10:00\n", ["a", "b", "day", "at"]),
        ("src,dst,time\n", ["src", "dst", "time"]),
    ],
)
def test_headers(parse, content, names):
    source = parse(content, mentioned=["city"]).source
    assert (source.schema.names, source.named) == (names, True)


def test_a_first_row_that_could_be_either_asks_for_the_option(parse):
    content = "mentor,pupil\nann,bob\ncy,dee\n"
    with pytest.raises(InputError, match="line 1.*'mentor,pupil'.*header=True or header=False"):
        parse(content)
    assert len(parse(content, header=True).rows) == 2
    assert len(parse(content, mentioned=["Mentor"]).rows) == 2
    assert len(parse(content, header=False).rows) == 3
    assert len(parse(content, names=["a", "b"]).rows) == 3


def test_options_override_what_is_detected(parse):
    result = parse("junk,1\n9,9\n1:2,5\n", skip_rows=2, delimiter=":", names=["a", "b"])
    assert (result.columns, result.lines) == ({"a": [1], "b": [2.5]}, [3])
    assert parse(CLEAN, names=list("wxyz")).columns["y"] == EXPECTED["time"]
    with pytest.raises(ArgumentError, match="2 names, but .* has 4 columns"):
        parse(CLEAN, names=["a", "b"])


@pytest.mark.parametrize(
    "options",
    [
        {"delimiter": '"'},
        {"escape": "ab"},
        {"ragged": "yes"},
        {"null_values": "NA"},
        {"decimal": ";"},
        {"skip_rows": -1},
        {"encoding": "x"},
        {"names": "a"},
    ],
)
def test_bad_options_are_named(parse, options):
    with pytest.raises(ArgumentError, match=next(iter(options))):
        parse(CLEAN, **options)


def test_a_title_is_left_out_aloud(parse):
    (notice,) = parse(SAVED["title"]).notices
    assert "starts at line 3" in notice and "Payments between people" in notice


def test_a_ragged_header_ends_in_a_list(parse):
    result = parse("u,i,ts,features\n0,1,0.0,0.5,1,2\n1,2,3.0,4,5,x\n", numeric=["features"])
    assert result.table["features"].type == pa.list_(pa.float64(), 3)
    assert result.columns["features"] == [[0.5, 1, 2]]
    assert "'x'" in result.rejects[3]


def test_a_repeated_header_is_no_edge(parse):
    result = parse("src,dst\n1,2\nsrc,dst\n3,4\n")
    assert (result.rows, result.rejects) == ([(1, 2), (3, 4)], {3: "the row repeats the header"})


def test_marks_inside_keys_are_text(parse):
    result = parse("src,dst\nC#x,x%20y\n#python,#java\n# a, comment\nann,bob\n")
    assert result.rows == [("C#x", "x%20y"), ("#python", "#java"), ("ann", "bob")]
    assert "line 3" in result.notices[0]


@pytest.mark.parametrize("chunk_bytes", [8, 64, 1 << 20])
def test_rejects_have_their_true_lines(parse, chunk_bytes):
    content = (
        b'# c\nsrc,dst,note\n1,2,a\n\n3,4\n5,6,"two\n# lines"\n7,8,b,c\n9,10,"open\n'
        b'11,12,"Big" Joe\n13,14,5" nail\n'
    ) + "15,16,é\n".encode() * 2
    result = parse(content + b"17,18,\xff\n19,20,z\n", chunk_bytes=chunk_bytes)
    assert result.lines == [3, 6, 10, 11, 12, 13, 15]
    assert result.columns["note"][:4] == ["a", "two\n# lines", '"Big" Joe', '5" nail']
    assert list(result.rejects) == [5, 8, 9, 14]
    assert "expected 3 fields, found 2: '3,4'" in result.rejects[5]
    assert "quote" in result.rejects[9] and "encoding=" in result.rejects[14]


@pytest.mark.parametrize("content", ["1,2\n3,4,5\n6,7,8\n", "ann,bob\ncy,dee,5\ndee,cy,8\n"])
def test_a_short_first_row_is_a_reject_and_no_title(parse, content):
    assert list(parse(content).rejects) == [1]


@pytest.mark.parametrize("name", ["Иван", "Лев"])
def test_other_scripts_ask_for_their_encoding(parse, name):
    content = f"src,dst\n{name},{name}\n".encode("cp1251")
    result = parse(content)
    assert result.lines == [] and "encoding=" in result.rejects[2]
    assert parse(content, encoding="cp1251").rows == [(name, name)]


def test_latin_1_is_found_late_and_never_mixed(parse):
    start = b"src,dst\n" + b"a,b\n" * 50_000
    result = parse(start + b"Jos\xe9,b\n", chunk_bytes=1 << 16)
    assert result.rows[-1] == ("José", "b") and "Latin-1" in result.notices[0]
    with pytest.raises(InputError, match="mixes Latin-1 with UTF-8"):
        parse(start + b"Jos\xe9,Ren\xe9\n" + b"a,b\n" * 2000 + "José,b\n".encode())


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
@pytest.mark.parametrize("rows", [1, 700])
@pytest.mark.parametrize("word", ["é", "€", "£5", "Åsa", "„Gruß“", "ääni", "€€€€", "1\u00a0x"])
def test_short_western_words_are_read_right(parse, word, rows, encoding):
    content = "src,dst\n" + f"1,{word}\n" * rows
    assert parse(content.encode(encoding)).columns["dst"] == [word] * rows


def test_a_word_of_accents_does_not_outvote_western_text(parse):
    content = "src,dst\nÄÖÜß,“ÉÀÇ”\n" + "Zoë,René\n" * 20
    assert parse(content.encode("cp1252")).rows[0] == ("ÄÖÜß", "“ÉÀÇ”")


def test_latin_1_has_the_bytes_that_cp1252_lacks(parse):
    assert parse(b"src,dst\nJos\xe9,a\x81\x80\n").rows == [("José", "a\x81€")]


@pytest.mark.parametrize("word", ["José", "北京", "東", "Иван", "Paweł", "😀"])
def test_damage_in_utf_8_spoils_only_its_line(parse, word):
    result = parse(b"src,dst\n1,\xc3\n" + f"2,{word}\n".encode() * 3)
    assert (result.columns["dst"], list(result.rejects)) == ([word] * 3, [2])


@pytest.mark.parametrize("start", range(4088, 4094))
def test_a_sample_may_end_inside_a_character(parse, start):
    assert parse("src,dst\nł," + "x" * start + "łł\n").rows[0][0] == "ł"
    wide = "src,dst\n1," + "x" * (start - 2054) + "😀😀\n"
    assert parse(wide.encode("utf-16")).rows[0][1].endswith("x😀😀")


def test_files_may_differ_in_layout(tmp_path):
    write(tmp_path / "1.csv", "Src,dst,w\n1,2,3\n")
    write(tmp_path / "2.csv", "4,5,6\n")
    write(tmp_path / "3.csv", "DST;src;w;extra\n8;7;9,5;x\n")
    write(tmp_path / "4.csv", "src,dst,w\n")
    result = read(tmp_path)
    assert result.source.schema.names == ["Src", "dst", "w", "extra"]
    assert result.rows == [(1, 2, 3.0, None), (4, 5, 6.0, None), (7, 8, 9.5, "x")]


def test_limits(parse, monkeypatch):
    with pytest.raises(InputError, match="line 1: .* limit of 65,536 columns"):
        parse(",".join("1" * (limits.MAX_COLUMNS + 1)))
    long_row = "a,b," + "x" * limits.MAX_NAMES_BYTES + "\n"
    with pytest.raises(InputError, match="line 2: .* limit of 4 MiB for a header.*header=False"):
        parse("# note\n" + long_row)
    assert parse(long_row, header=False, delimiter=",").lines == [1]
    assert parse("1" + long_row[1:] + "2,c,y\n").lines == [1, 2]
    monkeypatch.setattr(limits, "MAX_LEADING_LINES", 100)
    with pytest.raises(InputError, match="more than 100 blank or comment lines"):
        parse("\n" * 100_000 + "1,2\n")
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 1 << 20)
    with pytest.raises(InputError, match="line 3: the line is longer than the limit of 1 MiB"):
        parse("a,b\n1,2\n" + "x" * (2 << 20))


@pytest.mark.parametrize("content", ["", "\n\n", "# only a comment\n"])
def test_a_file_with_no_rows(parse, content):
    with pytest.raises(InputError, match="is empty|has no rows"):
        parse(content)


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("seed", range(12))
def test_random_tables_read_as_the_csv_module_wrote_them(parse, monkeypatch, seed, fast):
    if not fast:
        monkeypatch.setattr(splitting, "regular_rows", lambda block, layout: None)
    rng = random.Random(seed)
    delimiter = ",;\t"[seed % 3]
    alphabet = "abé01" * (1 + 20 * (seed % 2)) + ',;\t"\n #'
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=rng.choice([0, csv.QUOTE_ALL]))
    writer.writerow(["src", "dst", "note"])
    rows, lines = [], []
    for number in range(150):
        cells = ["".join(rng.choices(alphabet, k=rng.randrange(6))).strip() for _ in range(2)]
        lines.append(text.getvalue().count("\n") + 1)
        writer.writerow([f"k{number}", *cells])
        rows.append((f"k{number}", *(cell or None for cell in cells)))
    size = rng.choice([400, 2000, 1 << 20])
    result = parse(text.getvalue(), verbatim=["src", "dst", "note"], chunk_bytes=size)
    assert (result.rows, result.lines, result.rejects) == (rows, lines, {})


@pytest.mark.parametrize("seed", range(4))
def test_random_spacing_reads_as_split_does(parse, seed):
    rng = random.Random(seed)

    def blanks(least):
        return "".join(rng.choices(" \t", k=rng.randrange(least, 3)))

    lines = [
        blanks(0) + blanks(1).join(str(rng.randrange(99)) for _ in range(width)) + blanks(0)
        for width in rng.choices([3, 0, 2], [100, 1, 1], k=300)
    ]
    result = parse("1 2 3\n" + "\n".join(lines), chunk_bytes=2000)
    rows = dict(enumerate([(1, 2, 3), *(tuple(map(int, line.split())) for line in lines)], 1))
    assert dict(zip(result.lines, result.rows, strict=True)) == {
        line: row for line, row in rows.items() if len(row) == 3
    }
    assert list(result.rejects) == [line for line, row in rows.items() if len(row) == 2]


@pytest.mark.parametrize("seed", range(4))
def test_damaged_text_ends_in_rows_or_in_our_errors(parse, seed):
    rng, outcomes = random.Random(seed), set()
    for _ in range(40):
        sample = rng.choice([each for each in SAVED.values() if len(each) < 1000])
        data = bytearray(sample if isinstance(sample, bytes) else sample.encode())
        for _ in range(rng.randrange(1, 8)):
            at = rng.randrange(len(data))
            data[at : at + rng.randrange(9)] = rng.choices(
                b'",;\t \n\r#\0\xff\xc31[', k=rng.randrange(3)
            )
        try:
            result = parse(bytes(data), chunk_bytes=rng.choice([64, 1 << 20]))
        except InputError:
            continue
        for chunk in result.chunks:
            chunk.table.validate(full=True)
            assert len(chunk.rows) == len(chunk.table)
        assert not set(result.lines) & set(result.rejects)
        outcomes.add(bool(result.rejects))
    assert outcomes == {True, False}


def test_a_key_may_start_with_two_marks(parse):
    result = parse("##tokens\nsrc,dst\nplay,##ing\n##ing,the\n## no, row\nthe,play\n")
    assert result.columns["src"] == ["play", "##ing", "the"]

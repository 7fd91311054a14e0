import json
import random

import pyarrow as pa
import pytest

from arrowgraph.exceptions import InputError
from arrowgraph.reading import limits
from arrowgraph.reading.json import records as general
from arrowgraph.reading.json.kernel import read_records
from arrowgraph.reading.lines import Block
from tests.reading.reading import read, write
from tests.support import fuzz_seeds

RECORDS = [
    {"src": "ann", "dst": 'J"o\\sé {[', "w": 1.5, "at": "2020-01-01", "v": [1, 2], "m": {"k": 1}},
    {"src": "bob", "dst": "\\", "w": 2.0, "at": "2020-01-02", "v": [], "m": None},
]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
SAVED = {
    "lines": LINES,
    "crlf and blanks": LINES.replace("\n", "\r\n \r\n"),
    "utf-16": LINES.encode("utf-16"),
    "latin-1": LINES.encode("latin-1"),
    "commas after lines": LINES.replace("\n", ",\n"),
    "comment": "// exported\n" + LINES,
    "array": json.dumps(RECORDS),
    "array with a bom": "\ufeff" + json.dumps(RECORDS),
    "indented": json.dumps(RECORDS, indent=2),
    "trailing comma": json.dumps(RECORDS)[:-1] + ",]",
    "fenced": f"```json\n{json.dumps(RECORDS, indent=1)}\n```\n",
    "indented records": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "node-link": json.dumps({"nodes": [{"id": 1, "links": [{}]}], "links": RECORDS, "x": 1}),
    "indented edges": json.dumps({"data": [{"a": 1}], "edges": RECORDS}, indent=0),
}


@pytest.fixture(params=["compiled", "general"])
def parse(tmp_path, request, monkeypatch):
    monkeypatch.setattr(general, "_COMPILED_FROM", 0 if request.param == "compiled" else 1 << 60)
    return lambda content, **options: read(write(tmp_path / "edges", content), **options)


@pytest.mark.parametrize("chunk_bytes", [16, 1 << 20])
@pytest.mark.parametrize("name", SAVED)
def test_every_form_gives_the_same_rows(parse, name, chunk_bytes):
    result = parse(SAVED[name], chunk_bytes=chunk_bytes)
    assert (result.table.to_pylist(), result.rejects) == (RECORDS, {})
    assert result.source.schema == result.table.schema


def test_records_with_a_list_of_edges_are_rows_themselves(parse):
    assert parse('{"id":1,"edges":[{"to":2}]}\n{"id":2,"edges":[]}\n').columns["id"] == [1, 2]


def test_arrays_are_rows_with_no_names(parse):
    for content in ("[[1, 2],\n[3],\n[4, 5]]", "[1, 2]\n[3]\n[4, 5]\n"):
        result = parse(content)
        assert (result.rows, result.source.named) == ([(1, 2), (4, 5)], False)
        assert result.rejects == {2: "expected 2 items, found 1"}
        assert parse(content, names=["a", "b"]).columns == {"a": [1, 4], "b": [2, 5]}


def test_keys_and_times_arrive_as_they_are_written(parse):
    result = parse(
        '{"k": 7, "u": {"id": 1, "n": 1}, "t": 1700000000.123456789}\n'
        '{"k": "7", "u": {"id": "007", "n": 2}, "t": null}\n'
        f'{{"k": {2**64 - 1}, "u": null, "t": 1e9}}\n',
        verbatim=["k", "u.id", "t"],
    )
    assert result.columns == {
        "k": ["7", "7", str(2**64 - 1)],
        "u": [{"id": "1", "n": 1}, {"id": "007", "n": 2}, None],
        "t": ["1700000000.123456789", None, "1e9"],
    }


def test_strings_stay_text_unless_numbers_are_wanted(parse):
    content = f'{{"zip": "12345", "big": {2**64 - 1}, "ok": true}}\n{{"zip": 7}}\n{{"zip": "x"}}\n'
    assert parse(content).rows[0] == ("12345", 2**64 - 1, True)
    result = parse(content, numeric=["zip"])
    assert (result.columns["zip"], list(result.rejects)) == ([12345, 7], [3])


def test_late_columns_and_types_are_in_the_schema(parse):
    result = parse(
        '{"a": 1, "v": null}\n' * 9000 + '{"a": 1.7, "v": [1], "b": 2}\n', chunk_bytes=1 << 17
    )
    assert result.source.schema == pa.schema(
        {"a": pa.float64(), "v": pa.list_(pa.int64()), "b": pa.int64()}
    )
    assert result.rows[-1] == (1.7, [1], 2)


@pytest.mark.parametrize("chunk_bytes", [16, 1 << 20])
def test_broken_lines_are_rejects(parse, chunk_bytes):
    lines = ['{"a": 1}', '{"a": "cut', "", '{"a": [1]}', "5", '{"a": 2, "a": 3}', "{a: 1}"]
    lines += ['{"a": nope}', '{"a": "\\ud800"}', '{"a": 1}}', '{"a": 12x}', '{"a": 4}']
    result = parse("\n".join(lines), chunk_bytes=chunk_bytes, numeric=["a"])
    assert (result.columns, result.lines) == ({"a": [1, 4]}, [1, 12])
    assert list(result.rejects) == [2, *range(4, 12)]
    assert "'a' is a list here, and a single value before" in result.rejects[4]


def test_a_broken_first_line_spoils_only_itself(parse):
    result = parse('{"a": 1, "b\n{"a": 2}\n')
    assert (result.columns, list(result.rejects)) == ({"a": [2]}, [1])


def test_the_kernel_takes_an_arrays_later_blocks():
    records, lines = read_records(b',\n[1, 2],\n[3,\n"x"]', False, 100)
    assert (records.to_pylist(), lines.tolist()) == ([["1", "2"], ["3", " x"]], [1, 2])


def test_broken_items_of_an_array(parse):
    result = parse('[\n{"a": 1},\n7,\n{"a" 2},\n{"a":\n3}\n]')
    assert (result.columns, result.lines, list(result.rejects)) == ({"a": [1, 3]}, [2, 5], [3, 4])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"a": 1},\n{"a": 2', "line 2: the JSON is cut short"),
        ('[{"a": 1}]\n[{"a": 2}]', "line 2: more text follows"),
        ("[]", "has no records"),
        ("[" * 100_000, "line 1: .* limit of 32 levels"),
        ('{"a": 1}\n{"a": ' + "[" * 40 + "]" * 40 + "}\n", "line 2: .* limit of 32 levels"),
        ('{"a": 1}\n{"a": ' + "[" * 100_000, "line 2: .* limit of 32 levels"),
        ("".join(f'{{"k{n}": 1}}\n' for n in range(5000)), "more than 4,096 different fields"),
    ],
    ids=range(7),
)
def test_refusals(parse, content, message):
    with pytest.raises(InputError, match=message):
        parse(content)


def test_one_line_may_be_longer_than_the_limit_but_no_record(parse, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 1 << 20)
    edges = json.dumps({"edges": [{"note": "x" * 1000}] * 2000})
    assert len(parse(edges, chunk_bytes=1 << 20).lines) == 2000
    with pytest.raises(InputError, match="JSON record is longer than the limit"):
        parse(json.dumps([{"note": "x" * (3 << 20)}]), chunk_bytes=1 << 20)


def random_record(rng):
    def text():
        return "x" + "".join(rng.choices('ab"\\{}[],:\n1é😀', k=rng.randrange(5))) + "x"

    def maybe(value):
        return value if rng.random() < 0.8 else None

    return {
        "id": rng.randrange(-(2**63), 2**63),
        'na"me': maybe(text()),
        "x": maybe([maybe(rng.random() * 10.0 ** rng.randrange(-20, 20)) for _ in range(2)]),
        "deep": maybe([maybe({"b": maybe(rng.random() < 0.5), "t": text()})] * rng.randrange(3)),
    }


@pytest.mark.parametrize("seed", range(8))
def test_random_records_read_as_the_json_module_reads_them(parse, seed):
    rng = random.Random(seed)
    records = [random_record(rng) for _ in range(200)]
    style = {"ensure_ascii": seed % 3 == 0, "separators": rng.choice([(",", ":"), (" , ", " : ")])}
    if seed % 2:
        content = json.dumps(records, indent=rng.choice([None, 1]), **style)
    else:
        content = "\n".join(json.dumps(record, **style) for record in records)
    assert parse(content, chunk_bytes=rng.choice([3000, 1 << 20])).table.to_pylist() == records


@pytest.mark.parametrize("seed", range(4))
def test_damaged_json_ends_in_rows_or_in_our_errors(parse, seed):
    rng, outcomes = random.Random(seed), set()
    for _ in range(60):
        sample = rng.choice(list(SAVED.values()))
        data = bytearray(sample if isinstance(sample, bytes) else sample.encode())
        for _ in range(rng.randrange(1, 3)):
            at = rng.randrange(8, len(data))
            data[at : at + rng.randrange(4)] = rng.choices(b'"\\{}[],:\n\xff1n', k=rng.randrange(3))
        try:
            result = parse(bytes(data), chunk_bytes=rng.choice([64, 1 << 20]))
        except InputError:
            continue
        for chunk in result.chunks:
            chunk.table.validate(full=True)
            assert len(chunk.rows) == len(chunk.table)
        outcomes.add(bool(result.rejects))
    assert outcomes == {True, False}


@pytest.mark.parametrize("seed", fuzz_seeds(4))
def test_fuzz_what_the_kernel_accepts_it_reads_as_the_general_way_does(seed):
    rng, accepted = random.Random(seed), 0
    for damage in [0, 1, 1, 1, 2] * 60:
        rows = [list(random_record(rng).items()) for _ in range(3)]
        rows = [dict(rng.sample(row, rng.randrange(1, 5))) for row in rows]
        data = bytearray("".join(json.dumps(row) + "\n" for row in rows).encode())
        for _ in range(damage):
            at = rng.randrange(len(data) - 1)
            data[at : at + rng.randrange(3)] = rng.choices(
                b'"\\{}[],: \n\t1nud', k=rng.randrange(2)
            )
        found = read_records(bytes(data), True, 1 << 20)
        assert found or damage
        if found:
            accepted += bool(damage)
            (plain,) = general.RecordParser("f", True, 1 << 20, 0).parse(Block(bytes(data), 0))
            found[0].validate(full=True)
            assert (found[0].type, found[0].to_pylist()) == (
                plain.records.type,
                plain.records.to_pylist(),
            )
            assert (found[1].tolist(), plain.rejects) == (plain.lines.tolist(), [])
    assert accepted > 20


@pytest.mark.parametrize("form", ["{}\n", "{}\n{}\n", "[{}]", "[{},\n{}]", '{{"edges": [{}]}}'])
@pytest.mark.parametrize("indent", [None, 1])
def test_a_record_of_megabytes_is_read(parse, form, indent):
    record = {"src": 1, "note": "x" * (1 << 20), "v": [0.5] * 30_000}
    text = json.dumps(record, indent=indent)
    assert parse(form.format(text, text)).table.to_pylist() == [record] * form.count("{}")


@pytest.mark.parametrize("form", ["{}\n", "[{}]"])
def test_a_list_too_long_for_the_memory_is_refused(parse, form):
    content = form.format('{"v": [' + "1," * (3 << 20) + "1]}")
    with pytest.raises(InputError, match="line 1: .* more than 2,097,152 values.*--memory-limit"):
        parse(content, chunk_bytes=1 << 20)

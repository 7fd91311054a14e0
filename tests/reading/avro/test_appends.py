"""Avro's rules of evolution hold between appends, as they do between the files of one source."""

import itertools

import fastavro
import pytest

from tests.reading.test_dialects import edges


@pytest.fixture
def avro(tmp_path):
    numbers = itertools.count()

    def written(*fields, **values):
        ends = [{"name": name, "type": "long"} for name in ("src", "dst") if name in values]
        schema = {"type": "record", "name": "Edge", "fields": [*ends, *fields]}
        with (path := tmp_path / f"{next(numbers)}.avro").open("wb") as file:
            fastavro.writer(file, schema, [values])
        return path

    return written


def field(name, type="long", **more):
    return {"name": name, "type": type, **more}


def test_a_renamed_field_stays_one_column(converted, avro):
    dataset, _ = converted(avro(field("amt"), src=1, dst=2, amt=5))
    renamed = field("to", aliases=["dst"]), field("amount", aliases=["amt"])
    dataset, said = converted(avro(*renamed, src=2, to=3, amount=6), into=dataset)
    assert "'amount' continues 'amt'" in said
    again = field("to"), field("total", aliases=["amount"])  # the first aliases are gone by now
    dataset, _ = converted(avro(*again, src=3, to=4, total=7), into=dataset)
    assert edges(dataset, "amt") == [(1, 2, 5), (2, 3, 6), (3, 4, 7)]
    assert not {"amount", "total", "to"} & set(dataset.sql("FROM edges").columns)


def test_an_old_file_takes_the_datasets_names_and_defaults(converted, avro):
    fields = field("amount", aliases=["amt"]), field("unit", "string", default="EUR")
    dataset, _ = converted(avro(*fields, src=1, dst=2, amount=5, unit="USD"))
    dataset, _ = converted(avro(field("amt"), src=2, dst=3, amt=6), into=dataset)
    assert edges(dataset, "amount, unit") == [(1, 2, 5, "USD"), (2, 3, 6, "EUR")]


def test_an_alias_finds_a_column_that_came_from_another_format(converted, avro):
    dataset, _ = converted({"src": [1], "dst": [2], "amt": [5]})
    fields = field("amount", aliases=["amt"]), field("unit", "string", default="EUR")
    dataset, said = converted(avro(*fields, src=2, dst=3, amount=6, unit="USD"), into=dataset)
    assert edges(dataset, "amt, unit") == [(1, 2, 5, None), (2, 3, 6, "USD")]
    assert "not its default, 'EUR'" in said


@pytest.mark.parametrize("append", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "values", "together", "appended"),
    [
        ("int", "long", (1, 2**40), [1, 2**40], None),
        ("int", "float", (2**24 + 1, 0.5), [2**24 + 1, 0.5], None),
        ("long", "double", (1, 0.1), [1, 0.1], None),
        ("float", "double", (0.5, 0.1), [0.5, 0.1], None),
        ("bytes", ["null", "string"], ("é".encode(), "b"), ["é", "b"], ["é".encode(), b"b"]),
        ("string", "bytes", ("é", b"b"), ["é".encode(), b"b"], ["é", "b"]),
    ],
)
def test_promotions(converted, avro, append, old, new, values, together, appended):
    files = [
        avro(field("x", kind), src=1, dst=2, x=x)
        for kind, x in zip((old, new), values, strict=True)
    ]
    dataset, _ = converted(files[0] if append else files)
    if append:
        dataset, _ = converted(files[1], into=dataset)
    assert [x for *_, x in edges(dataset, "x")] == ((append and appended) or together)


@pytest.mark.parametrize(
    ("union", "default", "query"),
    [
        (["null", "string"], "x", "x"),
        (["string", "long"], 7, "x.long"),
        (["long", "string"], "7", "x.string"),
        (["int", "double"], 0.5, "x"),
        (["boolean", "long"], 1, "x.long"),
    ],
)
def test_a_unions_default_is_of_the_first_branch_that_matches(
    converted, avro, union, default, query
):
    files = [avro(src=1, dst=2), avro(field("x", union, default=default), src=2, dst=3, x=default)]
    assert edges(converted(files)[0], query) == [(1, 2, default), (2, 3, default)]

import datetime
import decimal
import gc

import duckdb
import numpy as np
import pyarrow as pa
import pytest
import torch
from torch import Tensor

import arrowgraph as ag
from tests.batching.items import Atom, Bond, Molecule, Point, points, random_molecule, sentences

NUMBERS = ["int8", "int16", "int32", "int64", "uint8", "uint32", "uint64", "float16", "float64"]


def convert(column, annotation=None, **options):
    """One column's batched value, under a class that annotates it so."""
    cls = ag.DFRow
    if annotation is not None:
        cls = type("Row", (ag.Batchable,), {"__annotations__": {"c": annotation}})
    return ag.Batch.from_arrow(cls, pa.record_batch({"c": column}), **options).c


def address(array):
    while hasattr(array, "values"):
        array = array.flatten()
    return array.buffers()[1].address + array.offset * array.type.byte_width


@pytest.mark.parametrize("dtype", NUMBERS)
def test_numbers_share_memory_both_ways(dtype):
    flat = pa.array(np.arange(24).astype(dtype))
    vectors = pa.FixedSizeListArray.from_arrays(flat, 2)
    matrices = pa.FixedSizeListArray.from_arrays(vectors, 3)
    source = pa.record_batch({"a": flat[:4], "b": vectors[:4], "c": matrices}).slice(1, 2)
    batch = ag.Batch.from_arrow(ag.DFRow, source)
    back = batch.to_arrow()
    assert back.equals(source) and batch.c.shape == (2, 3, 2)
    for name in "abc":
        assert batch[name].data_ptr() == address(source[name]) == address(back[name])
        assert batch[name].tolist() == source[name].to_pylist()


def test_duckdbs_buffers_are_shared_and_outlive_their_source():
    table = duckdb.sql(
        "SELECT range AS n, [range, 1]::FLOAT[2] AS x FROM range(5)"
    ).to_arrow_table()
    batch = ag.Batch.from_arrow(Point, table)
    assert batch.x.data_ptr() == address(table["x"].chunk(0))
    assert batch.n.data_ptr() == address(table["n"].chunk(0))
    del table
    gc.collect()
    assert batch.n.add_(1).tolist() == [1, 2, 3, 4, 5]


def test_a_read_only_map_is_safe_to_write_to(tmp_path):
    source = pa.record_batch({"c": np.arange(5000)})
    with pa.ipc.new_file(tmp_path / "file", source.schema) as writer:
        writer.write(source)
    column = pa.ipc.open_file(pa.memory_map(str(tmp_path / "file"))).get_batch(0)["c"]
    assert convert(column).zero_().sum() == 0
    assert column.equals(source["c"])
    assert convert(column, copy=False).data_ptr() == address(column)


def test_copy_protects_the_source():
    column = pa.array([1, 2])
    convert(column, copy=True).zero_()
    assert column.to_pylist() == [1, 2]


def test_misaligned_numbers_are_copied():
    buffer = pa.py_buffer(bytearray(b"\0" + np.arange(3).tobytes())).slice(1)
    tensor = convert(pa.Array.from_buffers(pa.int64(), 3, [None, buffer]))
    assert tensor.tolist() == [0, 1, 2] and tensor.data_ptr() % 8 == 0


def test_annotations_in_quotes_may_name_local_classes():
    class Inner(ag.Batchable):
        a: int

    class Outer(ag.Batchable):
        many: "list[Inner]"

    batch = ag.Batch.from_arrow(Outer, pa.table({"many": [[{"a": 1}, {"a": 2}]]}))
    assert list(batch[0].many) == [Inner(1), Inner(2)]


def test_structs_become_nested_batches():
    class Outer(ag.Batchable):
        point: "Point"
        weight: float = 0.5

    source = pa.table(
        {"point": [{"n": 1, "x": [1.0, 2.0]}, {"n": 2, "x": [3.0, 4.0]}], "z": [0, 0]}
    )
    batch = ag.Batch.from_arrow(Outer, source)
    assert (batch.point.item_type(), batch[1].point.total(), batch.point.count()) == (Point, 7, 2)
    assert (batch.attribute_names(), batch.weight.tolist()) == (["point", "weight"], [0.5, 0.5])


@pytest.mark.parametrize("kind", [pa.list_, pa.large_list, pa.list_view])
def test_variable_lists_become_values_plus_offsets(kind):
    column = pa.array([[9], [1, 2], [], [3]], kind(pa.int32()))[1:]
    ragged = convert(column)
    assert (ragged.values.tolist(), ragged.offsets.tolist()) == ([1, 2, 3], [0, 2, 2, 3])
    assert [row.tolist() for row in ragged[[2, 0]]] == [[3], [1, 2]]
    if kind is not pa.list_view:
        assert ragged.values.data_ptr() == address(column)


def test_equally_long_lists_become_a_matrix_where_a_tensor_is_asked_for():
    column = pa.array([[1, 2], [3, 4]])
    assert convert(column, Tensor).tolist() == [[1, 2], [3, 4]]
    assert convert(column, Tensor).data_ptr() == address(column)
    assert isinstance(convert(column, ag.Ragged), ag.Ragged)
    assert convert(pa.array([[1], [2, 3, 4]]), Tensor).lengths.tolist() == [1, 3]


def test_ragged_checks_its_offsets():
    for offsets in ([1, 3], [0, 2], [0, 4, 3], []):
        with pytest.raises(ValueError, match="offsets"):
            ag.Ragged(torch.zeros(3), torch.tensor(offsets, dtype=torch.int64))


def test_dictionaries_become_categories():
    column = pa.array(["b", "a", "b"]).dictionary_encode()
    codes = convert(column)
    assert (codes.tolist(), codes.categories, codes[0].num_classes) == ([0, 1, 0], ("b", "a"), (2,))
    assert convert(column, str) == ["b", "a", "b"]
    assert type(convert(column, int)) is Tensor
    back = ag.Batch(ag.DFRow, c=codes)[[1, 2]].to_arrow()["c"]
    assert pa.types.is_dictionary(back.type) and back.to_pylist() == ["a", "b"]


@pytest.mark.parametrize(
    ("column", "expected", "dtype"),
    [
        (pa.array([True, False, True])[1:], [False, True], torch.bool),
        (pa.array([5], pa.timestamp("ms")), [5], torch.int64),
        (pa.array([datetime.date(1970, 1, 3)]), [2], torch.int32),
        (pa.array([decimal.Decimal("1.5")]), [1.5], torch.float64),
        (pa.array([2**60 + 1], pa.decimal128(38, 0)), [2**60 + 1], torch.int64),
        (pa.array([], pa.float32()), [], torch.float32),
    ],
)
def test_other_scalars(column, expected, dtype):
    tensor = convert(column)
    assert (tensor.tolist(), tensor.dtype) == (expected, dtype)


def test_tensor_extension_columns_keep_their_shape():
    values = np.arange(24).reshape(2, 3, 4)
    assert convert(pa.FixedShapeTensorArray.from_numpy_ndarray(values)).tolist() == values.tolist()


NULLS = [
    (pa.array([1, None]), 7, [1, 7]),
    (pa.array([1.0, None], pa.float32()), 0, [1, 0]),
    (pa.array([True, None]), 0, [True, False]),
    (pa.array(["a", None]), "", ["a", ""]),
    (pa.array([None, None]), 3, [3, 3]),
    (pa.array([decimal.Decimal("0.5"), None]), -1, [0.5, -1]),
    (pa.array([1, None], pa.timestamp("s")), 0, [1, 0]),
    (pa.array([[1, 2], None], pa.list_(pa.int8(), 2)), 7, [[1, 2], [7, 7]]),
    (pa.array([[1, 2], None], pa.list_(pa.int8(), 2)), [8, 9], [[1, 2], [8, 9]]),
    (pa.array([[1, None]], pa.list_(pa.int8(), 2)), 7, [[1, 7]]),
    (pa.array([[1, None], None]), 7, [[1, 7], []]),
    (pa.array([{"a": 1}, None]), 7, [{"a": 1}, {"a": 7}]),
    (pa.array(["a", None]).dictionary_encode(), "?", ["a", "?"]),
    (pa.array([1.5, None]).dictionary_encode(), 0, [1.5, 0]),
    (pa.array(["a", None]).dictionary_encode(), 0, ["a", "a"]),
    (pa.array(["a", None]).dictionary_encode(), -1, ["a", None]),
    (pa.array(["a", None]).dictionary_encode(null_encoding="encode"), "a", ["a", "a"]),
]


@pytest.mark.parametrize(("column", "fill", "expected"), NULLS)
def test_nulls_are_refused_by_name_or_filled(column, fill, expected):
    with pytest.raises(ag.InputError, match=r"Column 'c(\.a)?' has . null"):
        convert(column)
    for fill_null in ({"c": fill}, fill):
        batch = ag.Batch.from_arrow(ag.DFRow, pa.table({"c": column}), fill_null=fill_null)
        assert batch.to_arrow()["c"].to_pylist() == expected


def test_null_vectors_are_filled_to_the_others_width():
    assert convert(pa.array([None, [1, 2]]), Tensor, fill_null=0).tolist() == [[0, 0], [1, 2]]
    with pytest.raises(ag.InputError, match="width is unknown"):
        convert(pa.array([None], pa.list_(pa.int8())), Tensor, fill_null=0)


def test_a_fill_category_is_there_even_without_nulls():
    column = pa.array(["a"]).dictionary_encode()
    assert convert(column, fill_null={"c": "?"}).categories == ("a", "?")


def test_optional_text_keeps_its_nulls():
    assert convert(pa.array(["a", None]), str | None) == ["a", None]


@pytest.mark.parametrize(
    ("values", "fill"), [([1], 0.5), ([1], float("nan")), ([1], "1"), (["a"], 0), ([True], 2)]
)
def test_a_fill_that_the_column_cannot_hold_is_refused(values, fill):
    with pytest.raises(ag.ArgumentError, match="cannot be filled"):
        convert(pa.array([*values, None]), fill_null=fill)


def test_mistakes_are_named():
    with pytest.raises(ag.InputError, match="needs a column 'x'.*: y"):
        ag.Batch.from_arrow(Point, pa.table({"y": [1]}))
    with pytest.raises(ag.InputError, match="two columns named 'a'"):
        ag.Batch.from_arrow(ag.DFRow, pa.table([[1], [2]], names=["a", "a"]))
    with pytest.raises(ag.InputError, match="'c' holds string"):
        convert(pa.array(["a"]), Tensor)
    with pytest.raises(ag.ArgumentError, match="names 'd'"):
        convert(pa.array([1]), fill_null={"d": 0})
    with pytest.raises(TypeError, match="subclass of Batchable"):
        ag.Batch.from_arrow(dict, pa.table({"y": [1]}))
    with pytest.raises(NotImplementedError, match="Field 'c'"):
        ag.Batch(ag.DFRow, c=[object()]).to_arrow()


@pytest.mark.parametrize("seed", range(5))
def test_random_nested_tables_survive_selection_and_the_way_back(seed):
    rng = np.random.default_rng(seed)

    def numbers():
        return rng.integers(99, size=rng.integers(4)).tolist()

    rows = [
        {
            "deep": [numbers() for _ in numbers()],
            "records": [{"a": n, "b": str(n), "c": numbers()} for n in numbers()],
            "words": list(map(str, numbers())),
            "inner": {"flag": bool(rng.integers(2)), "x": rng.random()},
        }
        for _ in range(20)
    ]
    table = pa.Table.from_pylist(rows)
    batch = ag.Batch.from_arrow(ag.DFRow, pa.concat_tables([table[3:9], table[9:]]))
    picked = rng.integers(17, size=9)
    assert batch.to_arrow().to_pylist() == rows[3:]
    assert batch[picked].to_arrow().to_pylist() == [rows[3 + i] for i in picked]


def test_collated_objects_go_to_arrow_and_back():
    for items in (points(3), sentences()):
        back = ag.Batch.from_arrow(type(items[0]), ag.collate(items).to_arrow())
        assert list(back) == items
    strided = ag.Batch(Point, x=torch.arange(6.0, requires_grad=True).view(2, 3).T, n=4)
    assert strided.to_arrow().to_pylist()[2] == {"x": [2, 5], "n": 4}


def test_graphs_go_to_arrow_and_back():
    class Sample(ag.Batchable):
        graph: ag.Graph[Atom, Bond]

    rng = np.random.default_rng(0)
    graphs = [random_molecule(rng) for _ in range(7)]
    table = ag.collate([Sample(graph) for graph in graphs]).to_arrow()
    assert table["graph"][3]["edges"].as_py() == list(map(list, graphs[3].edges))
    back = ag.Batch.from_arrow(Sample, table.slice(2)).graph
    assert [graph.edges for graph in back] == [graph.edges for graph in graphs[2:]]
    assert list(ag.Batch.from_arrow(Molecule, ag.collate(graphs).to_arrow())) == graphs

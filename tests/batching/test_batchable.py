import dataclasses
import inspect
import subprocess
import sys
from typing import ClassVar

import pytest
import torch

import arrowgraph as ag
from arrowgraph import merge
from tests.batching.items import Point, points
from tests.support import ROOT, need


class Parent(ag.Batchable):
    x: int
    n: int = 3


def test_annotations_give_constructor_repr_and_equality():
    assert repr(Point(torch.zeros(1))) == "Point(x=tensor([0.]), n=0)"
    assert Point(torch.ones(3), 1) == Point(x=torch.ones(3), n=1)
    assert Point(torch.ones(3)) != Point(torch.zeros(3))
    assert Point(torch.ones(3)) != Point(torch.ones(2))
    with pytest.raises(TypeError, match="unhashable"):
        hash(Parent(1))
    with pytest.raises(TypeError, match="'x'"):
        Parent()


def test_required_fields_move_first():
    class Child(Parent):
        y: int

    assert list(inspect.signature(Child).parameters) == ["x", "y", "n"]
    assert repr(Child(1, 2)).endswith("Child(x=1, n=3, y=2)")


def test_a_subclass_changes_a_default_without_annotating_it():
    class Child(Parent):
        n = 5

    assert (Child(1).n, Parent(1).n) == (5, 3)


def test_mutable_defaults_are_copied_for_each_item():
    class Bag(ag.Batchable):
        things: list = []
        total: torch.Tensor = torch.zeros(1)
        registry: ClassVar[list] = []

    first = Bag()
    first.things.append(1)
    first.total += 1
    assert (Bag().things, Bag().total.item(), Bag.registry) == ([], 0, [])
    assert list(Bag().asdict()) == ["things", "total"]


def test_post_init_and_the_standard_dataclass_tools_work():
    class Square(ag.Batchable):
        side: int
        tags: list = dataclasses.field(default_factory=list, repr=False)

        def __post_init__(self):
            self.area = self.side**2

    assert dataclasses.replace(Square(2), side=3).area == 9
    assert ag.collate([Square(2), Square(3)]).area.tolist() == [4, 9]
    assert "tags" not in repr(Square(1))


def test_a_written_constructor_is_kept_and_inherited():
    class Fixed(ag.Batchable):
        x: int

        def __init__(self):
            self.x, self.unannotated = 1, 2

    class Child(Fixed):
        pass

    assert ag.collate([Child()]).attribute_names() == ["x", "unannotated"]


def test_asdict_chooses_what_is_batched():
    class Partial(Parent):
        def asdict(self):
            return {"sum": self.x + self.n}

    assert ag.collate([Partial(1), Partial(2)]).asdict()["sum"].tolist() == [4, 5]


def test_get_batch_type_is_called_with_the_items_even_when_lazy():
    class Bundle(ag.BatchBase):
        def __init__(self, items):
            self.items = items

        def __len__(self):
            return len(self.items)

        def __getitem__(self, index):
            return self.items[index]

    class Loose(Parent):
        @staticmethod
        def get_batch_type():
            return Bundle

    assert ag.collate([Loose(1)], lazy=True).items == [Loose(1)]
    outer = ag.collate([ag.DFRow(inner=Loose(i)) for i in range(3)])
    assert list(outer[[2, 0]].inner) == [Loose(2), Loose(0)]


def test_dfrow_and_merge():
    row = ag.DFRow(a=1, b=torch.zeros(1))
    row["c"] = "x"
    assert (row["a"], row.c, list(row.keys()), "b" in row) == (1, "x", ["a", "b", "c"], True)
    assert list(row.items()) == list(zip(row.keys(), row.values(), strict=True))
    assert repr(row) == "DFRow(a=1, b=Tensor(shape=torch.Size([1]), dtype=torch.float32), c='x')"
    with pytest.raises(KeyError, match="no field 'z'"):
        row["z"]
    assert merge([ag.DFRow(a=1, b=2), ag.DFRow(b=3)]) == ag.DFRow(a=1, b=3)
    merged = merge([ag.collate(points(2)), ag.collate([ag.DFRow(n=7), ag.DFRow(n=8)])])
    assert (merged.item_type(), merged.attribute_names()) == (ag.DFRow, ["x", "n"])
    assert merged[1]["n"] == 8
    with pytest.raises(ValueError, match="different lengths"):
        merge([ag.collate(points(2)), ag.collate(points(3))])


TYPED = """
import arrowgraph as ag

class Person(ag.Batchable):
    name: str
    age: int = 0

Person("a", age=3)
Person(3)
Person()
Person("a", height=2)
batch = ag.collate([Person("a")])
reveal_type(batch)
reveal_type(batch[0].age)
reveal_type(ag.Graph([Person("a")], []).ndata)
"""


def test_mypy_understands_the_constructor(tmp_path):
    need("mypy")
    (tmp_path / "typed.py").write_text(TYPED)
    # Following torch and pyarrow would take a minute and has no bearing on this.
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nfollow_imports = silent\nimplicit_reexport = True\n"
        "[mypy-torch.*,pyarrow.*,numpy.*,numba.*,duckdb.*,pandas.*,rich.*]\n"
        "follow_imports = skip\nfollow_imports_for_stubs = True\n"
    )
    options = ["--config-file", tmp_path / "mypy.ini", "--cache-dir", tmp_path / "cache"]
    command = [sys.executable, "-m", "mypy", *options, tmp_path / "typed.py"]
    lines = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.splitlines()
    errors = [(line.split(":")[1], line.rpartition(" ")[2]) for line in lines if ": error:" in line]
    assert errors == [("9", "[arg-type]"), ("10", "[call-arg]"), ("11", "[call-arg]")]
    batch, age, nodes = (line.split('"')[1] for line in lines if "Revealed" in line)
    assert batch == nodes == "arrowgraph.batching.batch.Batch[typed.Person]"
    assert age.endswith("int")

import dataclasses

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

import arrowgraph as ag
from tests.batching.items import Point, points


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([1, 2], torch.int64),
        ([0.1, 2.0], torch.float64),
        ([True, False], torch.bool),
        ([1, 2.5], torch.float64),
        ([True, 2], torch.int64),
        ([np.float32(1), np.float32(2)], torch.float32),
        ([torch.tensor(1), 2], torch.int64),
        ([1, torch.tensor(2)], torch.int64),
    ],
)
def test_numbers(values, dtype):
    batched = ag.collate(values)
    assert (batched.dtype, batched.tolist()) == (dtype, values)


@pytest.mark.parametrize("values", [[2**63], [-1, 2**63], [2**70], [0.5, 2**70]])
def test_ints_that_do_not_fit_are_refused(values):
    with pytest.raises(ValueError, match="does not fit"):
        ag.collate(values)


class Bag(ag.Batchable):
    t: torch.Tensor
    a: np.ndarray
    listed: list


def test_plain_data_gives_what_torch_gives():
    rng = np.random.default_rng(0)
    items = [
        {"t": torch.tensor(rng.random((2, 3))), "a": rng.integers(9, size=4), "listed": [i, i / 2]}
        for i in range(7)
    ]
    torch.testing.assert_close(ag.collate(items), default_collate(items), rtol=0, atol=0)
    fields = ag.collate([Bag(**item) for item in items]).asdict()
    torch.testing.assert_close(fields, default_collate(items), rtol=0, atol=0)


@dataclasses.dataclass
class Plain:
    x: int


@pytest.mark.parametrize(
    "values",
    [
        ["a", "b"],
        [None, None],
        [{1}, {2}],
        [Plain(1), Plain(2)],
        [ag.collate(points(1)), ag.collate(points(3))],
        [torch.zeros(2), None],
        [None, torch.zeros(2)],
        [1, None],
        [points(1)[0], None],
        [np.array(["a"]), np.array(["b"])],
        [ag.NoStackTensor(torch.zeros(1)), ag.NoStackTensor(torch.zeros(2))],
        [ag.NoStackCatTensor(torch.zeros(size).long(), 2) for size in (1, 2)],
    ],
)
def test_other_values_stay_a_list(values):
    batch = ag.collate([ag.DFRow(field=value) for value in values])
    assert type(batch.field) is list
    assert all(batch[i].field is values[i] for i in range(2))


@pytest.mark.parametrize("zeros", [torch.zeros, np.zeros])
def test_unequal_shapes_name_the_field_and_the_item(zeros):
    items = [ag.DFRow(p=Point(zeros(size))) for size in (2, 2, 3)]
    with pytest.raises(RuntimeError, match=r"'p'.*'x'.*item 2 has shape \[3\]") as caught:
        ag.collate(items)
    assert isinstance(caught.value, ag.ArrowGraphError)


@pytest.mark.parametrize("first", [1, torch.zeros(1), (1,), {"a": 1}, points(1)[0]])
def test_mixed_kinds_are_refused(first):
    with pytest.raises(ValueError, match="item 1 is a str"):
        ag.collate([first, "x"])


def test_a_batch_is_returned_as_it_is():
    batch = ag.collate(points(2))
    assert ag.collate(batch) is batch


def test_gradients_flow():
    x = torch.ones(2, requires_grad=True)
    ag.collate([Point(x), Point(x * 2)])[[1, 1]].x.sum().backward()
    assert x.grad.tolist() == [4, 4]


@pytest.mark.parametrize("workers", [0, 2])
def test_data_loader(workers):
    items = points(5)
    batches = list(ag.DataLoader(items, batch_size=2, num_workers=workers))
    assert [len(batch) for batch in batches] == [2, 2, 1]
    assert [view for batch in batches for view in batch] == items


def test_data_loader_refuses_a_collate_fn():
    with pytest.raises(TypeError, match="collate_fn"):
        ag.DataLoader(points(2), collate_fn=list)

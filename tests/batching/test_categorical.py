import pytest
import torch

import arrowgraph as ag


@pytest.fixture
def codes():
    return ag.CategoricalTensor(torch.tensor([[0, 3], [2, 1], [1, 0]]), (3, 4))


def parts(value):
    return value.tensor.tolist(), value.num_classes


def test_it_describes_itself(codes):
    assert isinstance(codes, torch.Tensor)
    assert (codes.shape, codes.size(1), len(codes), codes.numel()) == ((3, 2), 2, 3, 6)
    assert (codes.dtype, codes.device.type) == (torch.int64, "cpu")
    assert repr(codes[0]) == "CategoricalTensor(tensor=tensor([0, 3]), num_classes=(3, 4))"
    assert ag.CategoricalTensor(torch.tensor([1, 9]), 5).num_classes == (5, 5)
    assert codes.to("meta").num_classes == (3, 4)
    assert parts(codes.cpu()) == parts(codes)


def test_bad_arguments():
    with pytest.raises(AssertionError, match="int64"):
        ag.CategoricalTensor(torch.zeros(2), 3)
    with pytest.raises(ag.ArrowGraphError, match="3 class counts"):
        ag.CategoricalTensor(torch.zeros(2).long(), (1, 2, 3))


def test_indexing_keeps_each_positions_count(codes):
    assert parts(codes[1:]) == ([[2, 1], [1, 0]], (3, 4))
    assert parts(codes[:, 1]) == ([3, 1, 0], (4, 4, 4))
    assert parts(codes[..., [1, 0]]) == ([[3, 0], [1, 2], [0, 1]], (4, 3))
    assert parts(codes[0][1]) == (3, (4,))
    assert parts(codes[:0][:, 1:]) == ([], (4,))
    assert [parts(row) for row in codes][2] == ([1, 0], (3, 4))


def test_stack_cat_and_split(codes):
    assert torch.stack([codes, codes]).shape == (2, 3, 2)
    assert torch.cat([codes, codes[:, :1]]).num_classes == (3, 4, 3)
    assert parts(torch.cat([codes, codes], dim=0)[3:]) == parts(codes)
    assert [each.num_classes for each in torch.split(codes, 1, dim=-1)] == [(3,), (4,)]
    assert [len(each) for each in torch.split(codes, 2)] == [2, 1]
    assert ag.collate([codes, codes]).num_classes == (3, 4)


def test_codes_that_mean_different_things_are_not_joined(codes):
    with pytest.raises(RuntimeError, match="class counts differ"):
        ag.collate([codes, ag.CategoricalTensor(codes.tensor, 4)])
    named = [ag.CategoricalTensor(torch.tensor(0), 2, names) for names in ("ab", "ba")]
    with pytest.raises(RuntimeError, match="different categories"):
        ag.collate(named)


@pytest.mark.parametrize("operation", [lambda t: t + 1, torch.sum, lambda t: t.float()])
def test_arithmetic_is_refused(codes, operation):
    with pytest.raises(NotImplementedError, match=r"\.tensor"):
        operation(codes)


def test_a_no_stack_tensor_computes_as_a_plain_one():
    weights = torch.ones(2, requires_grad=True)
    wrapped = ag.NoStackTensor(weights)
    assert type(wrapped + 1) is torch.Tensor
    assert type(wrapped.to(torch.float64)) is ag.NoStackTensor
    (wrapped * 3).sum().backward()
    assert weights.grad.tolist() == [3, 3]

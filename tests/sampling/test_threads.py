import pytest
import torch

from arrowgraph.sampling import threads


def test_items_made_at_once_keep_their_order_and_an_error_its_turn(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    made = threads.several_at_once(lambda n: (60 // n, threads.count()), [1, 2, 3, 4, 0, 5])
    assert [next(made) for _ in range(4)] == [(60, 1), (30, 1), (20, 1), (15, 1)]
    with pytest.raises(ZeroDivisionError):
        next(made)
    assert threads.count() == 3

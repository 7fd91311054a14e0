import random
from unittest.mock import MagicMock, call

import numpy as np
import pytest
import torch

from arrowgraph.util.seed import seed_everything, seeded


def draws(seed):
    seed_everything(seed)
    return np.array([random.random(), np.random.rand(), torch.rand(1).item()])


def test_one_seed_fixes_all_three_generators():
    assert (draws(1) == draws(1)).all()
    assert (draws(1) != draws(2)).all()


def unseeded_draws():
    return random.random(), np.random.rand(), torch.rand(1).item()


def test_the_key_decides_the_block_and_nothing_after_it():
    with seeded(1):
        expected = unseeded_draws(), unseeded_draws()
    with seeded(1):
        first = unseeded_draws()
        with pytest.raises(KeyError), seeded(2**63):
            assert unseeded_draws() != first
            raise KeyError
        assert (first, unseeded_draws()) == expected


@pytest.mark.parametrize("started", [True, False])
def test_cuda_is_seeded_and_restored_but_never_started(monkeypatch, started):
    cuda = MagicMock(spec=torch.cuda)
    cuda.is_initialized.return_value, cuda.get_rng_state_all.return_value = started, "before"
    monkeypatch.setattr(torch, "cuda", cuda)
    with seeded(7):
        inside = cuda.mock_calls[1:]
    assert inside == [call.get_rng_state_all(), call.manual_seed_all(7)] * started
    assert cuda.mock_calls[1 + len(inside) :] == [call.set_rng_state_all("before")] * started


def test_mps_is_seeded_and_restored(monkeypatch):
    mps = MagicMock(spec=torch.mps)
    mps.get_rng_state.return_value = "before"
    monkeypatch.setattr(torch, "mps", mps)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    with seeded(7):
        pass
    assert mps.mock_calls == [
        call.get_rng_state(),
        call.manual_seed(7),
        call.set_rng_state("before"),
    ]

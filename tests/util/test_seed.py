import random

import numpy as np
import torch

from arrowgraph.util.seed import seed_everything


def draws(seed):
    seed_everything(seed)
    return np.array([random.random(), np.random.rand(), torch.rand(1).item()])


def test_one_seed_fixes_all_three_generators():
    assert (draws(1) == draws(1)).all()
    assert (draws(1) != draws(2)).all()

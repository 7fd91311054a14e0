"""One seed for a whole script."""

import random

import numpy as np
import torch

__all__ = ["seed_everything"]


def seed_everything(seed: int) -> None:
    """Seed `random`, NumPy and torch. Call it before making hooks: they take their seeds then."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)

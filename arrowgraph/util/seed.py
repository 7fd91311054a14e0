"""Seeding the global random generators."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch.utils.data import get_worker_info

__all__ = ["seed_everything"]


def seed_everything(seed: int) -> None:
    """Seed `random`, NumPy and torch. Call it before making hooks: they take their seeds then."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


@contextmanager
def seeded(key: int) -> Iterator[None]:
    """In the block, `key` decides all global generators. Then they are as they were before.

    That takes in those of the accelerators that this process has started. It starts none, which
    would cost their memory, and fail in a forked worker.
    """
    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        random.seed(key)
        restore.callback(np.random.set_state, np.random.get_state())
        np.random.seed(key % 2**32)
        restore.callback(torch.set_rng_state, torch.get_rng_state())
        torch.default_generator.manual_seed(key)
        for backend in (torch.cuda, torch.xpu):
            if backend.is_initialized():
                restore.callback(backend.set_rng_state_all, backend.get_rng_state_all())
                backend.manual_seed_all(key)
        if get_worker_info() is None and torch.backends.mps.is_available():
            restore.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
            torch.mps.manual_seed(key)
        yield

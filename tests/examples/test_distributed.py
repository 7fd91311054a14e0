import pytest
import torch

from tests.data.launch import run_ranks
from tests.datasets import convert, random_edges
from tests.released.programs import in_both_releases


@pytest.mark.long
@in_both_releases
def test_ranks_train_and_another_number_of_them_goes_on(examples, tmp_path):
    checkpoint = tmp_path / "checkpoint.pt"
    # 401 of these train, so one rank's share of the last step is empty.
    dataset = convert(random_edges(573, times=10**9), tmp_path / "graph", binary=False)
    command = examples / "distributed.py", dataset.path, "--checkpoint", checkpoint
    assert run_ranks(*command, "--epochs", 1).startswith("epoch 1: validation AP 0.")
    before = torch.load(checkpoint, weights_only=True)["model"]
    (line,) = run_ranks(*command, "--epochs", 2, ranks=1).splitlines()
    assert line.startswith("epoch 2: validation AP 0.")
    after = torch.load(checkpoint, weights_only=True)["model"]
    assert all(0 < (after[name] - before[name]).abs().max() < 0.02 for name in before)

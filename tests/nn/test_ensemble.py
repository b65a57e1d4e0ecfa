"""`Ensemble`."""

import pytest
import torch

from pl_negsym import load, save
from pl_negsym.nn.ensemble import Ensemble


@pytest.mark.parametrize("symmetric", [False, True])
def test_only_a_symmetric_ensemble_starts_blind_to_negation(symmetric):
    torch.manual_seed(0)
    model = Ensemble(6, 3, 8, symmetric=symmetric)
    x = torch.rand(2, 5, 6)
    assert model(x).shape == (2, 5, 3)
    assert torch.allclose(model(x), model(1 - x), atol=1e-5) == symmetric


@pytest.mark.parametrize("symmetric", [False, True])
def test_it_saves_and_loads(symmetric, tmp_path):
    model = Ensemble(6, 3, 8, "XX-ZZ", symmetric=symmetric)
    x = torch.rand(5, 6)
    save(model, tmp_path / "model")
    assert torch.equal(load(tmp_path / "model")(x), model(x))

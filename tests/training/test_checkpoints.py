"""A checkpoint resumes the run that wrote it, and no other."""

import functools

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

from pl_negsym import QNN, Noise, fit
from pl_negsym.training import Logistic, mse

X = torch.rand(40, 4, generator=torch.Generator().manual_seed(0)).round()
Y = X[:, 0] == X[:, 1]
ROWS = TensorDataset(X, Y)


def run(path, model=None, **options):
    torch.manual_seed(0)
    model = model() if model else QNN(4)
    defaults = {"data": (X, Y), "epochs": 3, "batch_size": "auto", "progress": False, "checkpoint": path}
    fit(model, **(defaults | options))
    return model


def with_activation(kind):
    return {"model": lambda: nn.Sequential(nn.Linear(4, 2), kind(), nn.Linear(2, 1))}


def own_loss(power):
    return {"loss": lambda output, target: (output[:, 0] - 1.0 * target).abs().pow(power).mean()}


def monitored(sign):
    return {"validation": (X, Y), "metrics": {"own": lambda o, t: sign * mse(o, t)}, "monitor": "val_own"}


# The options of the run that writes a checkpoint, and of another that then opens it.
CHANGES = {
    "layers": ({}, {"model": lambda: QNN(4, layers="ZZ-XX")}),
    "readout": ({}, {"model": lambda: QNN(4, readout="Y")}),
    "noise": ({}, {"model": lambda: QNN(4, noise=Noise(dephasing=1e-6))}),
    "shots": ({}, {"model": lambda: QNN(4, shots=10)}),
    "a layer of the user's": (with_activation(nn.Tanh), with_activation(nn.ReLU)),
    "loss scale": ({"loss": Logistic(10)}, {"loss": Logistic(20)}),
    "a loss of the user's": (own_loss(2), own_loss(3)),
    "a metric of the user's": (monitored(1), monitored(-1)),
    "schedule": ({}, {"schedule": "cosine"}),
    "weight decay": ({}, {"optimizer": functools.partial(torch.optim.Adam, weight_decay=0.1)}),
    "validation set": ({"validation": (X, Y)}, {"validation": (X, ~Y)}),
    "subset": ({"data": Subset(ROWS, range(20))}, {"data": Subset(ROWS, [*range(19), 39])}),
    "sampler": tuple({"data": DataLoader(ROWS, 4, sampler=[*range(19), last])} for last in (19, 39)),
    "fewer epochs": ({}, {"epochs": 2}),
    "less patience": ({"validation": (X, ~Y)}, {"validation": (X, ~Y), "patience": 1}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_another_run_is_refused_and_nothing_changes(change, tmp_path):
    first, second = CHANGES[change]
    path = tmp_path / "run"
    finished = run(path, **first)
    content = path.read_bytes()
    torch.testing.assert_close(run(path, **first).state_dict(), finished.state_dict(), rtol=0, atol=0)
    model = second.get("model", lambda: QNN(4))()
    before = [weight.clone() for weight in model.parameters()]
    with pytest.raises(ValueError, match="comes from a run with"):
        run(path, **second | {"model": lambda: model})
    torch.testing.assert_close(list(model.parameters()), before, rtol=0, atol=0)
    assert path.read_bytes() == content


def shuffled_by_own_generator():
    return {"data": DataLoader(ROWS, 8, shuffle=True, generator=torch.Generator().manual_seed(3))}


@pytest.mark.parametrize("seed", [None, 0])
@pytest.mark.parametrize(
    "options",
    [
        shuffled_by_own_generator,
        lambda: {"data": Subset(ROWS, range(30)), "batch_size": 8, "validation": ROWS},
        lambda: {"model": lambda: nn.Sequential(nn.Dropout(), nn.BatchNorm1d(4), nn.Linear(4, 1))},
        lambda: {"optimizer": torch.optim.LBFGS, "lr": 0.01},
    ],
)
def test_a_resumed_run_is_an_unbroken_one(options, seed, tmp_path):
    run(tmp_path / "run", seed=seed, epochs=2, **options())
    resumed = run(tmp_path / "run", seed=seed, epochs=4, **options())
    unbroken = run(None, seed=seed, epochs=4, **options())
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


def test_data_that_no_seed_repeats_still_resumes(tmp_path):
    generator = np.random.default_rng(0)

    class Jittered(TensorDataset):
        def __getitem__(self, index):
            x, y = super().__getitem__(index)
            return x * generator.uniform(0.5, 1), y

    first = run(tmp_path / "run", data=Jittered(X, Y))
    assert torch.equal(run(tmp_path / "run", data=Jittered(X, Y)).weights, first.weights)
    with pytest.raises(ValueError, match="another Dataset"):
        run(tmp_path / "run", data=Jittered(X, ~Y))


def test_a_path_that_cannot_be_written_is_found_before_training(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="Could not write"):
        run(tmp_path / "file" / "run", objective=lambda *_: pytest.fail("it trained"))

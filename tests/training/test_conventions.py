"""`fit` and `evaluate` behave as a careful torch loop would."""

import copy
import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from pl_negsym import QNN, fit
from pl_negsym.data import Split
from pl_negsym.data.sinusoids import sinusoids
from pl_negsym.training import cross_entropy, evaluate

X = torch.randn(40, 3, generator=torch.Generator().manual_seed(0))
Y = X @ torch.tensor([1.0, -2, 0.5])


def quiet_fit(*args, **options):
    return fit(*args, progress=False, **options)


def test_a_datasets_own_rows_are_the_ones_used():
    class Negated(TensorDataset):
        def __getitem__(self, index):
            x, y = super().__getitem__(index)
            return x, -y

    model = nn.Linear(3, 1)
    quiet_fit(model, Negated(X, Y), "mse", epochs=100, lr=0.1)
    state = torch.get_rng_state()
    assert evaluate(model, Negated(X, Y), "mse") == pytest.approx(evaluate(model, (X, -Y), "mse"))
    assert evaluate(model, (X, -Y), "mse")["loss"] < 0.01
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("whole_model_in_eval", [False, True])
def test_a_frozen_backbone_stays_as_it_is_and_the_rest_trains(whole_model_in_eval):
    backbone = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout()).requires_grad_(False).eval()
    model = nn.Sequential(backbone, nn.Dropout(), nn.BatchNorm1d(3), nn.Linear(3, 1))
    seen = set()
    model.register_forward_hook(lambda *_: seen.add((backbone[2].training, model[1].training, model[2].training)))
    if whole_model_in_eval:
        model.eval()
    before = copy.deepcopy(backbone.state_dict())
    modes = [part.training for part in model.modules()]
    quiet_fit(model, (X, Y), "mse", epochs=2)
    torch.testing.assert_close(backbone.state_dict(), before, rtol=0, atol=0)
    assert seen == {(False, True, True)}
    assert [part.training for part in model.modules()] == modes


BROADCASTING = [
    {"loss": lambda output, target: ((output - target) ** 2).mean()},
    {"loss": nn.MSELoss()},
    {"loss": lambda output, target: functional.softplus(-output.tanh() * (2 * (target > 0) - 1)).mean()},
    {"objective": lambda model, x, y: (model(x) - y).abs().mean()},
    {"loss": "mse", "validation": (X, Y), "metrics": {"same": lambda o, t: (o.sign() == t.sign()).float().mean()}},
]


@pytest.mark.parametrize("options", BROADCASTING)
def test_a_loss_that_broadcasts_is_refused(options):
    with pytest.raises(ValueError, match=r"\(40, 1\).*\(40,\)"):
        quiet_fit(nn.Linear(3, 1), (X, Y), batch_size=None, **options)


@pytest.mark.parametrize(
    "loss",
    [
        lambda output, target: ((output[:, 0] - target) ** 2).mean(),
        lambda output, target: ((output - target[:, None]) ** 2).mean(),
        lambda output, target: ((output - output.squeeze()) - (target[:, None] - target)).square().mean(),
    ],
)
def test_a_loss_that_minds_its_shapes_trains(loss):
    assert quiet_fit(nn.Linear(3, 1), (X, Y), loss, epochs=100, lr=0.1)["loss"][-1] < 0.01


def test_nan_in_validation_data():
    spoilt = Y.index_fill(0, torch.tensor(3), math.nan)
    with pytest.raises(ValueError, match="NaN"):
        quiet_fit(nn.Linear(3, 1), (X, Y), "mse", validation=(X, spoilt))
    with pytest.raises(FloatingPointError, match="val_loss is NaN"):
        quiet_fit(nn.Linear(3, 1), (X, Y), "mse", validation=(X * spoilt[:, None], Y))

    def masked(output, target):
        return (output[:, 0] - target)[~target.isnan()].square().mean()

    assert quiet_fit(nn.Linear(3, 1), (X, spoilt), masked, validation=(X, spoilt)).best_epoch == 9


def test_class_labels_in_any_form_give_one_result():
    model = nn.Linear(3, 3)
    labels = X.argmax(1)
    expected = {
        "loss": functional.cross_entropy(model(X), labels).item(),
        "accuracy": (model(X).argmax(1) == labels).double().mean().item(),
    }
    for form in (labels, labels.float(), labels[:, None], functional.one_hot(labels)):
        assert evaluate(model, (X, form), "cross_entropy") == pytest.approx(expected)
    soft = X.softmax(1)
    assert cross_entropy(model(X), soft) == functional.cross_entropy(model(X), soft)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": (X, 0.9 * X.argmax(1)), "loss": "cross_entropy"}, "whole numbers"),
        ({"data": (X, torch.full((40,), -100)), "loss": "cross_entropy"}, "from 0"),
        ({"data": DataLoader(TensorDataset(X, X), 8), "batch_size": 32}, "DataLoader's is 8"),
        ({"metrics": {"one": lambda *_: 1}}, "validation"),
        ({"clip": -1}, "clip"),
        ({"optimizer": torch.optim.SGD(nn.Linear(1, 1).parameters()), "lr": 0.1}, "own rate"),
        ({"optimizer": torch.optim.SGD(nn.Linear(1, 1).parameters())}, "none of the optimizer's weights"),
    ],
)
def test_what_would_be_misread_or_dropped_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        quiet_fit(nn.Linear(3, 3), **{"data": (X, X), "loss": "mse", **options})


def test_lbfgs_takes_the_steps_of_a_bare_loop():
    model = nn.Linear(3, 1)
    bare = copy.deepcopy(model)
    quiet_fit(model, (X, Y), "mse", optimizer=torch.optim.LBFGS, lr=0.1, epochs=2, batch_size=None)
    optimizer = torch.optim.LBFGS(bare.parameters(), lr=0.1)

    def closure():
        optimizer.zero_grad()
        loss = functional.mse_loss(bare(X)[:, 0], Y)
        loss.backward()
        return loss

    optimizer.step(closure)
    optimizer.step(closure)
    torch.testing.assert_close(model.state_dict(), bare.state_dict())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_callers_mode_does_not_change_a_run(mode):
    qnn = QNN(3)
    twin = copy.deepcopy(qnn)
    options = {"objective": lambda model, x, y: (model(x)[:, 0] * y).mean(), "batch_size": None}
    quiet_fit(qnn, (X.sigmoid(), Y), **options)
    with mode():
        quiet_fit(twin, (X.sigmoid(), Y.clone()), **options)
    assert torch.equal(twin.weights, qnn.weights)


@pytest.mark.parametrize(
    "seed", [lambda: np.int32(4), lambda: np.random.default_rng(4), lambda: np.random.RandomState(4)]
)
def test_numpys_seeds(seed, tmp_path):
    start = nn.Linear(3, 1)

    def draws():
        history = quiet_fit(copy.deepcopy(start), (X, Y), "mse", seed=seed(), checkpoint=tmp_path / "run")
        _, held_out = Split(X, Y).hold_out(seed=seed())
        tasks = sinusoids(2, seed=seed())
        return history["loss"], held_out.y.tolist(), tasks.x_support.tolist()

    assert draws() == draws()

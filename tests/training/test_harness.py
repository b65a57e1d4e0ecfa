"""What `fit` does with each of its arguments."""

import copy
import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

from pl_negsym import QNN, fit
from pl_negsym.data import load_mnist
from pl_negsym.training import Logistic, accuracy, evaluate, hinge


@pytest.fixture
def data():
    x = torch.randn(50, 3)
    return x, (x[:, 0] > 0).long() * 2 - 1


def quiet_fit(*args, **options):
    return fit(*args, progress=False, **options)


def test_it_takes_the_steps_of_a_bare_loop(data):
    x, y = data
    model = nn.Linear(3, 1)
    bare = copy.deepcopy(model)
    quiet_fit(model, data, "hinge", epochs=2, batch_size=16, lr=0.1, schedule="cosine", clip=0.5, seed=3)
    torch.manual_seed(3)
    optimizer = torch.optim.Adam(bare.parameters(), 0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 8)
    for _ in range(2):
        for rows in torch.randperm(50).split(16):
            optimizer.zero_grad()
            (1 - y[rows] * bare(x[rows])[:, 0]).clamp(min=0).mean().backward()
            nn.utils.clip_grad_norm_(bare.parameters(), 0.5)
            optimizer.step()
            schedule.step()
    torch.testing.assert_close(model.state_dict(), bare.state_dict())


def test_losses_on_solved_cases():
    output = torch.tensor([[0.5], [-2.0]])
    for labels in ([1, 1], [True, True]):
        assert hinge(output, torch.tensor(labels)) == 1.75
    assert Logistic(2)(output, torch.tensor([-1, 0])) == pytest.approx(math.log((1 + math.e) * (1 + math.e**-4)) / 2)
    assert accuracy(output, torch.tensor([1, 1])) == 0.5
    assert accuracy(torch.eye(3), torch.tensor([0, 1, 1])) == pytest.approx(2 / 3)


def test_every_form_of_data_trains_alike(data):
    x, y = data
    dataset = TensorDataset(x, y)
    results = []
    forms = [(x, y), [x, y > 0], (x, (y > 0).float()[:, None]), (x.double().numpy(), y.tolist()), dataset]
    for form in [*forms, DataLoader(dataset, 50), Subset(dataset, range(50))]:
        torch.manual_seed(0)
        model = nn.Linear(3, 1)
        quiet_fit(model, form, epochs=3, batch_size=None)
        results.append(model.weight)
    for weight in results[1:]:
        torch.testing.assert_close(weight, results[0])


def test_a_seed_repeats_a_run_and_leaves_the_generator_alone(data):
    model = nn.Sequential(nn.Dropout(), nn.Linear(3, 1)).eval()
    state = torch.get_rng_state()
    first, second, other = (quiet_fit(copy.deepcopy(model), data, epochs=2, seed=seed) for seed in (1, 1, 2))
    assert first == second != other
    assert torch.equal(torch.get_rng_state(), state)
    quiet_fit(model, data, epochs=1)
    assert not model[0].training


def test_early_stopping_restores_the_best_epoch(data):
    x, y = data
    model = nn.Linear(3, 1)
    history = quiet_fit(model, data, validation=(x, -y), epochs=50, lr=0.1, patience=3)
    assert (history.best_epoch, history.epochs) == (0, 4)
    assert evaluate(model, (x, -y))["loss"] == history["val_loss"][0]
    assert [line.get_label() for line in history.plot().lines] == ["loss", "val_loss", "best epoch"]


def test_named_validation_sets_and_metrics(data):
    x, y = data
    options = {"validation": {"a": data, "b": (x, -y)}, "monitor": "a_accuracy", "metrics": {"size": lambda o, _: 7}}
    history = quiet_fit(nn.Linear(3, 1), data, lr=0.2, **options)
    assert history.best_epoch == np.argmax(history["a_accuracy"])
    assert np.allclose(np.add(history["a_accuracy"], history["b_accuracy"]), 1)
    assert history["b_size"] == [7] * 10


def test_an_objective_needs_no_data():
    model = nn.Linear(1, 1)
    quiet_fit(model, None, objective=lambda m: (m.bias - 3).square().sum(), epochs=200, lr=0.1)
    assert model.bias.item() == pytest.approx(3, abs=1e-2)


def test_the_defaults_train_784_qubits():
    data = load_mnist()
    qnn = QNN(784)
    quiet_fit(qnn, data.train, epochs=1)
    assert evaluate(qnn, data.test)["accuracy"] > 0.97


@pytest.mark.parametrize("cause", ["data holds NaN", "weights not finite", "overflowed"])
def test_a_loss_that_is_not_finite_leaves_the_last_good_weights(data, cause):
    x, y = data
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 1))
    seen = []  # the state at each finite loss
    if cause == "data holds NaN":
        x[37, 0] = math.nan

    def objective(model, x, y):
        loss = hinge(model(x), y)
        if len(seen) == 2 and cause == "overflowed":
            return loss * math.inf
        if loss.isfinite():
            seen.append(copy.deepcopy(model.state_dict()))
        if len(seen) == 2 and cause == "weights not finite":
            return loss + (0 * loss).sqrt()  # the same value, with a gradient of NaN
        return loss

    with pytest.raises(FloatingPointError, match=cause):
        quiet_fit(model, (x, y), objective=objective, batch_size=5, seed=1)
    torch.testing.assert_close(model.state_dict(), seen[-1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": (torch.ones(4, 3), torch.tensor([3, 6, 3, 6]))}, "positive_class"),
        ({"data": (torch.ones(4, 3), torch.ones(5))}, "same number of rows"),
        ({"data": (torch.ones(0, 3), torch.ones(0))}, "at least one"),
        ({"data": (torch.ones(4, 3), torch.ones(4, 2))}, "one label for each output"),
        ({"data": torch.ones(4, 3)}, "objective="),
        ({"loss": "hing"}, "hinge"),
        ({"batch_size": 0}, "batch_size"),
        ({"monitor": "val_loss"}, "monitor"),
        ({"schedule": "linear"}, "cosine"),
    ],
)
def test_bad_arguments(data, change, message):
    with pytest.raises(ValueError, match=message):
        quiet_fit(nn.Linear(3, 1), **{"data": data, **change})

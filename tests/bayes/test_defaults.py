"""`fit` with no settings learns, and gives predictions that mean what they say."""

import itertools

import pennylane as qp
import pytest
import torch
from torch import nn

from pl_negsym import BornMachine, MetaLearner, fit, load, save
from pl_negsym.bayes import BayesianNetwork, BinaryMLP
from pl_negsym.data import load_mnist
from pl_negsym.data.qpsk import qpsk
from pl_negsym.experiments.born_machines import deep_bnn
from pl_negsym.experiments.born_machines.common.classifier_scores import class_scores


@pytest.mark.parametrize(
    ("data", "sizes", "least"), [("moons", [2, 64, 2], 0.97), ("small_digits", [64, 64, 10], 0.95)]
)
def test_every_weight_binary(data, sizes, least):
    train, test = getattr(deep_bnn, data)(7)
    model = BayesianNetwork(BinaryMLP(sizes, likelihood="categorical"), n_examples=len(train.y))
    fit(model, train, progress=False)
    scores = class_scores(model(test.x), test.y)
    assert scores["accuracy"] >= least
    assert scores["calibration error"] < 0.04


@pytest.mark.parametrize("likelihood", ["bernoulli", "categorical"])
def test_validation_data_give_accuracy_and_calibration(likelihood, tmp_path):
    x = torch.randn(4200, 10)
    y = torch.rand(4200) < x[:, 0].sigmoid()  # so noisy that 200 rows are learned by heart
    model = BayesianNetwork(BinaryMLP([10, 64, 1 + (likelihood != "bernoulli")], likelihood=likelihood), n_examples=200)
    history = fit(
        model, (x[:200], y[:200]), validation=(x[200:700], y[200:700]), epochs=40, monitor="loss", progress=False
    )
    assert 0.55 < history["val_accuracy"][-1] < 0.75
    save(model, tmp_path / "model")
    positive = load(tmp_path / "model")(x[700:])[:, -1]
    assert class_scores(torch.stack([1 - positive, positive], 1), y[700:].long())["calibration error"] < 0.06


def test_a_meta_learned_demodulator_is_calibrated():
    learner, test = MetaLearner(BinaryMLP([2, 16, 4], likelihood="categorical"), steps=2), qpsk(200, queries=30, seed=1)
    fit(learner, qpsk(3200, seed=0), epochs=1, progress=False)
    scores = class_scores(learner(*test[:3]), test.y_query)
    assert scores["accuracy"] > 0.85
    assert scores["calibration error"] < 0.05


def test_a_regression_learns_its_scale_and_noise():
    x = torch.randn(1500, 3)
    y = 50 * (x.sum(1, keepdim=True).abs() + 0.2 * torch.randn(1500, 1))
    model = BayesianNetwork(BinaryMLP([3, 32, 1]), n_examples=1000)
    fit(model, (x[:1000], y[:1000]), progress=False)
    assert (model(x[1000:]) - y[1000:]).square().mean() < 0.1 * y.var()
    assert 9 < model.network.sigma < 16


def test_a_bare_cost_reaches_its_least_value():
    born, ring = BornMachine(12, block=6), qp.sum(*(qp.Z(k) @ qp.Z(k + 1) for k in range(11))) + qp.Z(0)
    history = fit(born, None, objective=lambda born: born.expectation(ring), progress=False)
    assert (history.epochs, history["loss"][-1] < -9.9) == (500, True)
    assert (
        fit(nn.Linear(1, 1), None, objective=lambda line: line.weight.square().sum(), progress=False)["loss"][-1] < 1e-6
    )


def test_more_depth_fits_no_worse():
    train, test = (split.x[:, 380:420] for split in load_mnist((3, 6)))
    losses = []
    for depth in (1, 2, 3):
        fit(born := BornMachine(40, depth), train, progress=False)
        losses.append(born.objective(test).item())
    assert all(deeper < shallower + 0.02 for shallower, deeper in itertools.pairwise(losses))


def test_a_bit_that_the_data_never_set_stays_possible():
    fit(born := BornMachine(300), torch.zeros(200, 300), progress=False)
    assert born(torch.eye(300)).isfinite().all()
    assert born(torch.zeros(300)) > -0.05


def test_settings_that_are_given_win_over_the_plan():
    born, bits = BornMachine(4, 2), torch.ones(300, 4)
    before = born.weights.detach().clone()
    assert fit(born, bits, epochs=1, batch_size=None, lr=0.003, progress=False).epochs == 1
    torch.testing.assert_close((born.weights - before).abs().max().item(), 0.003)  # Adam's first step is its rate


@pytest.mark.cuda
def test_a_deep_network_trains_on_cuda():
    train, test = deep_bnn.moons(0)
    model = BayesianNetwork(BinaryMLP([2, 64, 2], likelihood="categorical"), n_examples=200).cuda()
    fit(model, train, progress=False)
    assert (model.to_module()(test.x.cuda()).argmax(1).cpu() == test.y).float().mean() > 0.9


def test_predictions_repeat_and_have_a_gradient_to_the_input():
    model = BayesianNetwork(BinaryMLP([3, 20, 2], activation="tanh", likelihood="categorical")).double()
    model.sharpness.fill_(1.7)
    x, bits = torch.randn(4, 3, dtype=torch.float64, requires_grad=True), model.sample(5)
    state = torch.get_rng_state()
    torch.testing.assert_close(model.predict(x, seed=3), model.predict(x, seed=3), atol=0, rtol=0)
    assert torch.equal(state, torch.get_rng_state())
    assert not torch.equal(model(x), model(x))
    members = model.network(bits, x).softmax(-1)
    sharp = members.mean(0) ** 1.7
    torch.testing.assert_close(tuple(model.predict(x, bits=bits)), (sharp / sharp.sum(1, True), members.std(0, False)))
    assert torch.autograd.gradcheck(lambda x: model.predict(x, 8, seed=0), x)
    assert torch.autograd.grad(model.predict(x, 1).std.sum(), x)[0].isfinite().all()

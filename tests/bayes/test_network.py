"""Posteriors over binary networks against Bayes' rule."""

import pytest
import torch

from pl_negsym import BornMachine, fit, load, save
from pl_negsym.bayes import BayesianNetwork, BinaryMLP, BinaryNetwork
from tests.born_oracles import strings

X = torch.tensor([[1.0, 1.0], [1.0, 0.5], [0.2, -0.3], [1.0, 0.9]])
Y = torch.tensor([0.1, 0.3, 0.2, -0.2])
SIGMA = 2.0


def trained(x, y, batch_size=None, **options):
    model = BayesianNetwork(BinaryMLP([2, 1], scale=1.0, sigma=SIGMA), n_examples=len(x), **options)
    fit(model, (x, y), epochs=100, batch_size=batch_size, lr=0.05, schedule="cosine", progress=False)
    return model


def test_batches_and_an_earlier_posterior_both_give_bayes_rule(tmp_path):
    weights = 1.0 - 2 * strings(2)
    squared_errors = (weights @ X.T - Y).square().sum(-1)
    expected = (-squared_errors / (2 * SIGMA**2)).softmax(0)
    earlier = trained(X[:2], Y[:2])
    before = earlier.born.weights.detach().clone()
    for model in (trained(X, Y, 2), trained(X[2:], Y[2:], prior=earlier)):
        torch.testing.assert_close(model.born.probs(), expected, atol=0.02, rtol=0)
        save(model, tmp_path / "model")
        torch.testing.assert_close(load(tmp_path / "model").objective(X, Y), model.objective(X, Y))
    assert torch.equal(earlier.born.weights, before)


@pytest.mark.parametrize("likelihood", ["gaussian", "categorical"])
@pytest.mark.parametrize(("samples", "tolerance"), [(None, 1e-5), (40_000, 0.03)])
def test_predictions_are_the_ensembles_moments(likelihood, samples, tolerance):
    model = BayesianNetwork(BinaryMLP([2, 3], scale=0.5, likelihood=likelihood))
    x = torch.rand(60, 2)
    torch.nn.init.normal_(model.born.weights)
    outputs = x @ (0.5 - strings(6)).view(-1, 3, 2).mT
    if likelihood == "categorical":
        outputs = outputs.softmax(-1)
    shares = model.born.probs().detach()[:, None, None]
    mean = (shares * outputs).sum(0)
    std = (shares * (outputs - mean).square()).sum(0).sqrt()
    torch.testing.assert_close(tuple(model.predict(x, samples)), (mean, std), atol=tolerance, rtol=0)


def test_hundreds_of_weights_learn_a_classifier():
    x = torch.randn(2500, 120)
    y = x @ torch.randn(120).sign() > 0
    model = BayesianNetwork(BinaryMLP([120, 1], scale=0.3, likelihood="bernoulli"), n_examples=2000)
    fit(model, (x[:2000], y[:2000]), epochs=15, batch_size=500, lr=0.1, progress=False)
    assert ((model(x[2000:])[:, 0] > 0.5) == y[2000:]).float().mean() > 0.9


def test_a_wrong_width_and_a_missing_count_are_named():
    with pytest.raises(ValueError, match="n_examples"):
        fit(BayesianNetwork(BinaryMLP([2, 1])), (X, Y), progress=False)
    with pytest.raises(ValueError, match="2 binary weights but born has 3"):
        BayesianNetwork(BinaryMLP([2, 1]), BornMachine(3))


@pytest.mark.parametrize(
    ("network", "x", "message"),
    [
        (lambda: BinaryMLP([2, 2]), X[0], r"shape \(examples, 2\)"),
        (lambda: BinaryMLP([3, 2]), X, r"shape \(examples, 3\)"),
        (lambda: BinaryMLP([2, 2]), X / 0 - X / 0, "NaN"),
        (lambda: BinaryNetwork(torch.nn.Linear(2, 3)), X[0], "from 2 examples"),
        (lambda: BinaryNetwork(torch.nn.Linear(2, 2), likelihood="categorical"), X[0], "a logit for each class"),
    ],
)
def test_predicting_on_bad_input_names_its_cause(network, x, message):
    with pytest.raises(ValueError, match=message):
        BayesianNetwork(network()).predict(x)

"""Meta-gradients against finite differences, and the learner's promises."""

import copy
import pickle

import pytest
import torch

from pl_negsym import BornMachine, MetaLearner, fit, load, save
from pl_negsym.bayes import BinaryMLP, BinaryNetwork
from pl_negsym.data.sinusoids import sinusoids
from pl_negsym.training import mse
from tests.born_oracles import born_probs, strings


def learner(n=3, shots=None, **options):
    network = BinaryMLP([1, n, 1], [-1], activation="tanh", scale=1.0, sigma=2.0)
    return MetaLearner(network, BornMachine(n, shots=shots), **{"steps": 2, **options}).double()


def trained_parameters(model):
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def gradient(model, tasks):
    gradients = torch.autograd.grad(model.objective(*tasks), trained_parameters(model))
    return torch.cat([part.flatten() for part in gradients])


def finite_differences(model, tasks, step=1e-6):
    slopes = []
    for parameter in trained_parameters(model):
        entries = parameter.data.view(-1)
        for index in range(len(entries)):
            entries[index] += step
            above = model.objective(*tasks).item()
            entries[index] -= 2 * step
            below = model.objective(*tasks).item()
            entries[index] += step
            slopes.append((above - below) / (2 * step))
    return torch.tensor(slopes, dtype=torch.float64)


def test_the_second_order_gradient_matches_finite_differences():
    model = learner()
    tasks = sinusoids(3, seed=0)
    expected = finite_differences(model, tasks)
    torch.testing.assert_close(gradient(model, tasks), expected, atol=1e-7, rtol=1e-6)
    model.order = 1
    assert (gradient(model, tasks) - expected).abs().max() > 1e-2


def test_the_first_order_gradient_is_the_query_gradient_at_the_adapted_angles():
    model = learner(order=1)
    tasks = sinusoids(1, seed=0)
    weights = model.adapt(tasks.x_support[0], tasks.y_support[0]).born.weights
    cost = -model.network.log_likelihood(strings(3), tasks.x_query[0], tasks.y_query[0]) / 10
    expected = torch.autograd.grad(born_probs(weights) @ cost, weights)
    torch.testing.assert_close(torch.autograd.grad(model.objective(*tasks), model.born.weights), expected)


@pytest.mark.parametrize("backend", ["default.qubit", "lightning.qubit", "lightning.kokkos"])
def test_other_simulators_give_the_same_second_order_gradient(backend):
    model = learner(2, steps=2)
    tasks = sinusoids(2, seed=0)
    twin = model.with_backend(backend)
    assert twin.born.weights is model.born.weights
    torch.testing.assert_close(gradient(twin, tasks), gradient(model, tasks), atol=1e-9, rtol=0)


@pytest.mark.parametrize("route", ["score", None, "lightning.qubit"])
def test_sampled_meta_gradients_approach_the_exact_ones(route):
    tasks = sinusoids(2, seed=0)
    torch.manual_seed(0)
    if route == "score":
        exact = learner(2)
        sampled = learner(2, estimator="score", samples=200_000)
        sampled.load_state_dict(exact.state_dict())
    else:
        # A discriminator only approximates the KL term, which has tests of its own, so here it weighs little.
        exact = learner(2, order=1, beta=0.1, samples=4000)
        sampled = exact.with_backend(route, shots=20_000)
    expected = gradient(exact, tasks)
    assert (gradient(sampled, tasks) - expected).norm() < 0.1 * expected.norm()


def test_shots_never_fall_back_to_first_order():
    with pytest.raises(ValueError, match="order=1"):
        learner(shots=64)
    with pytest.raises(ValueError, match="order=1"):
        learner().with_backend(None, shots=64).objective(*sinusoids(2))


@pytest.mark.parametrize("options", [{}, {"estimator": "score"}, {"shots": 64, "order": 1}])
def test_adapt_leaves_the_learner_and_keeps_no_graph(options, tmp_path):
    model = learner(**options)
    x, y, query, _ = sinusoids(4, seed=0)
    before = copy.deepcopy(model.state_dict())
    posterior = model.adapt(x, y, batched=True)
    prediction = posterior.predict(query)
    assert prediction.mean.shape == prediction.std.shape == (4, 10, 1)
    assert posterior.born.weights.grad_fn is None
    assert not prediction.mean.requires_grad
    fit(model.adapt(x[0], y[0]), (x[0], y[0]), epochs=1, progress=False)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    save(model, tmp_path / "model")
    means = []
    for twin in (model, load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        torch.manual_seed(0)
        means.append(twin(x, y, query))
    torch.testing.assert_close(means[1:], means[:1] * 2)


def test_tasks_in_a_batch_adapt_as_they_would_alone():
    model = learner()
    x, y, query, _ = sinusoids(3, seed=0)
    torch.testing.assert_close(model(x, y, query)[2], model.adapt(x[2].numpy(), y[2].numpy())(query[2]))


def test_the_defaults_learn():
    model = MetaLearner(BinaryMLP([1, 32, 6, 1], [-1], activation="tanh", scale=1.0))
    history = fit(
        model, sinusoids(320, seed=0), validation=sinusoids(100, seed=1), metrics={"mse": mse}, progress=False
    )
    assert min(history["val_mse"]) < 2  # no predictor that does not adapt can beat 3.01


@pytest.mark.parametrize("options", [{}, {"shots": 16, "order": 1}])
def test_a_resumed_run_ends_as_an_unbroken_one(options, tmp_path):
    whole = learner(**options)
    tasks = sinusoids(8, seed=0)
    first = copy.deepcopy(whole)
    second = copy.deepcopy(whole)
    for model, epochs, name in ((whole, 2, "a"), (first, 1, "b"), (second, 2, "b")):
        fit(model, tasks, epochs=epochs, batch_size=4, seed=0, checkpoint=tmp_path / name, progress=False)
    torch.testing.assert_close(second.state_dict(), whole.state_dict(), atol=0, rtol=0)


def test_bad_tasks_are_named():
    with pytest.raises(ValueError, match="at least one example"):
        learner().adapt(torch.zeros(0, 1), torch.zeros(0, 1))
    with pytest.raises(FloatingPointError, match="NaN in the data"):
        learner().adapt(torch.zeros(2, 1), torch.full((2, 1), torch.nan))


def test_many_tasks_are_not_taken_for_one():
    tasks = sinusoids(4, seed=0)
    x, y = tasks.x_support, tasks.y_support
    with pytest.raises(ValueError, match="batched=True"):
        MetaLearner(BinaryMLP([1, 4, 1])).adapt(x, y)
    trained = MetaLearner(BinaryNetwork(torch.nn.Linear(1, 1)))
    fit(trained, tasks, epochs=1, progress=False)
    with pytest.raises(ValueError, match="batched=True"):
        trained.adapt(x, y)
    with pytest.raises(ValueError, match=r"x has shape \(0, 1\)"):
        trained.adapt(x[0, :0], y[0, :0])


def test_relu_features_learn_with_the_defaults():
    torch.manual_seed(3)
    learner = MetaLearner(BinaryMLP([1, 40, 40, 1], binary=[-1]))
    fit(learner, sinusoids(1000, seed=0), progress=False)
    x, y, x_query, y_query = sinusoids(200, seed=1)
    assert (learner(x, y, x_query) - y_query).square().mean() < 1.2  # without adapting, the best is 3.0

"""Binary networks against one plain module for each weight vector."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.distributions import Bernoulli, Categorical, Laplace, Normal

from pl_negsym.bayes import BinaryMLP, BinaryNetwork


def plain(module, bits):
    """`module` with these bits in its convolution and its last layer."""
    module = copy.deepcopy(module)
    signs = 1.0 - 2 * bits
    module[0].weight.data = signs[:6].view(2, 1, 3) / 3**0.5
    module[4].weight.data = 0.7 * signs[6:].view(-1, 5)
    return module


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(
    ("likelihood", "outputs", "y", "oracle"),
    [
        ("gaussian", 2, torch.arange(24.0).view(3, 4, 2) / 9, lambda out, y: Normal(out, 0.5).log_prob(y)),
        (
            "bernoulli",
            1,
            torch.arange(12).view(3, 4) % 2 * 2 - 1,
            lambda out, y: Bernoulli(logits=out[:, 0]).log_prob((y > 0).float()),
        ),
        ("categorical", 3, torch.arange(12).view(3, 4) % 3, lambda out, y: Categorical(logits=out).log_prob(y)),
        (
            lambda out, y: Laplace(out, 1).log_prob(y),
            1,
            torch.ones(3, 4, 1),
            lambda out, y: Laplace(out, 1).log_prob(y),
        ),
    ],
)
def test_all_tasks_and_samples_at_once(likelihood, outputs, y, oracle, shared):
    module = nn.Sequential(nn.Conv1d(1, 2, 3), nn.Flatten(), nn.Linear(8, 5), nn.Tanh(), nn.Linear(5, outputs))
    network = BinaryNetwork(module, ["0", "4.weight"], scale={"4": 0.7}, likelihood=likelihood, sigma=0.5)
    bits = torch.randint(2, (1 if shared else 3, 6, network.n_weights))
    x = torch.randn(3, 4, 1, 6)
    modules = [[plain(module, row) for row in rows] for rows in bits.expand(3, -1, -1)]
    expected = torch.stack([torch.stack([oracle(m(x[t]), y[t]).sum() for m in modules[t]]) for t in range(3)])
    got = network.log_likelihood(bits, x, y)
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(network.log_likelihood(bits[0], x[0], y[0]), expected[0])
    got.sum().backward()
    expected.sum().backward()
    torch.testing.assert_close(
        network.module[2].weight.grad, sum(m[2].weight.grad for row in modules for m in row), atol=1e-3, rtol=1e-4
    )
    assert [name for name, _ in network.module.named_parameters()] == ["0.bias", "2.weight", "2.bias", "4.bias"]
    assert isinstance(module[4].weight, nn.Parameter)


def test_a_network_pickles_and_changes_dtype():
    network = BinaryMLP([2, 3, 1])
    bits = torch.randint(2, (4, 9))
    x = torch.randn(5, 2)
    torch.testing.assert_close(
        pickle.loads(pickle.dumps(network)).double()(bits, x), network(bits, x).double(), atol=1e-6, rtol=0
    )


@pytest.mark.parametrize(
    ("options", "rows", "y", "message"),
    [
        ({}, 0, torch.zeros(0), "at least one example"),
        ({}, 3, torch.zeros(2), "a target for each"),
        ({}, 3, torch.zeros(3, 2), r"shape \(3, 1\)"),
        ({"likelihood": "bernoulli"}, 2, torch.tensor([3, 6]), "includes 3"),
        ({"likelihood": "poisson"}, 2, None, "likelihood must be"),
        ({"sigma": 0}, 2, None, "sigma"),
        ({"binary": ["head"]}, 2, None, "among"),
    ],
)
def test_bad_input_names_its_cause(options, rows, y, message):
    with pytest.raises(ValueError, match=message):
        BinaryNetwork(nn.Linear(2, 1), **options).log_likelihood(torch.zeros(4, 3), torch.zeros(rows, 2), y)


@pytest.mark.parametrize("binary", [None, ["0"], ["2"], ["0", "2"]])
@pytest.mark.parametrize("same_layer", [False, True])
def test_tied_weights_stay_tied(binary, same_layer):
    first = nn.Linear(2, 2, bias=False)
    second = first if same_layer else nn.Linear(2, 2, bias=False)
    second.weight = first.weight
    network = BinaryNetwork(nn.Sequential(first, nn.Tanh(), second), binary, scale=1.0).double()
    bits = torch.tensor([[0, 1, 1, 1]])
    x = torch.tensor([[0.2, 0.9]], dtype=torch.float64)
    weight = 1 - 2 * bits.view(2, 2).double()
    torch.testing.assert_close(network(bits, x)[0], (x @ weight.T).tanh() @ weight.T)
    assert (network.n_weights, list(network.parameters())) == (4, [])
    torch.testing.assert_close(copy.deepcopy(network)(bits, x), network(bits, x))


def test_a_scale_for_a_real_weight_is_refused():
    with pytest.raises(ValueError, match="not binary"):
        BinaryNetwork(nn.Linear(2, 1), ["weight"], scale={"bias": 2.0})

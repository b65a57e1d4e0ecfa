"""Any torch module made binary, against the plain module with the same weights."""

import copy
import pickle

import pytest
import torch
from torch import nn

from pl_negsym import MetaLearner, fit, load, save
from pl_negsym.bayes import BayesianNetwork, BinaryMLP, BinaryNetwork, Sign


class Last(nn.Module):
    def __init__(self, recurrent):
        super().__init__()
        self.recurrent = recurrent

    def forward(self, x):
        return self.recurrent(x)[0][:, -1]


class Branching(nn.Linear):
    def forward(self, x):
        y = super().forward(x.flatten(1))
        return y if y.sum() > 0 else 2 * y


def convolutional():
    layers = nn.BatchNorm1d(5), nn.Conv1d(5, 4, 2), nn.BatchNorm1d(4, momentum=None), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(8, 2))


def attention():
    return nn.Sequential(nn.TransformerEncoderLayer(3, 1, 4, 0.0, batch_first=True), nn.Flatten(), nn.Linear(15, 2))


# Each maps (examples, 5, 3) to (examples, 2).
MODULES = {
    "batch norm on both sides": (convolutional, [nn.Conv1d, nn.Linear]),
    "by default": (convolutional, None),
    "LSTM": (lambda: Last(nn.LSTM(3, 2, 2, batch_first=True)), ["recurrent"]),
    "GRU": (lambda: Last(nn.GRU(3, 1, batch_first=True, bidirectional=True)), nn.GRU),
    "real LSTM": (lambda: nn.Sequential(Last(nn.LSTM(3, 4, batch_first=True)), nn.Linear(4, 2)), ["1"]),
    "attention": (attention, [nn.MultiheadAttention, nn.Linear]),
    "branches on values": (lambda: Branching(15, 2), ["weight"]),
    "weight norm": (
        lambda: nn.Sequential(nn.Flatten(), nn.Linear(15, 3), nn.utils.parametrizations.weight_norm(nn.Linear(3, 2))),
        ["1"],
    ),
}


def with_weights(module, network, bits):
    module = copy.deepcopy(module)
    parts = (1.0 - 2 * bits).split([shape.numel() for shape in network.shapes.values()])
    for (name, scale), part in zip(network.scales.items(), parts, strict=True):
        module.get_parameter(name).data = scale * part.view(network.shapes[name])
    return module


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("tasks", "samples"), [(None, 1), (None, 3), (2, 1), (2, 3)])
@pytest.mark.parametrize("name", MODULES)
def test_outputs_and_gradients_are_the_plain_modules(name, tasks, samples, training):
    build, binary = MODULES[name]
    if build is convolutional and samples * (tasks or 1) > 1:
        training = False  # there they share their statistics, which the next test covers
    module = build().train(training)
    network = BinaryNetwork(module, binary).train(training)
    bits = torch.randint(2, (tasks or 1, samples, network.n_weights)).float().requires_grad_()
    x = torch.randn(1, 6, 5, 3).expand(tasks or 1, -1, -1, -1)
    got = network(bits, x) if tasks else network(bits[0], x[0])[None]
    plain = with_weights(module, network, bits[-1, -1].detach())
    expected = plain(x[-1])
    torch.testing.assert_close(got[-1, -1], expected, atol=1e-4, rtol=1e-4)
    got[-1, -1].square().sum().backward()
    expected.square().sum().backward()
    by_weight = [-2 * scale * plain.get_parameter(name).grad.flatten() for name, scale in network.scales.items()]
    torch.testing.assert_close(bits.grad[-1, -1], torch.cat(by_weight), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("tasks", [None, 2])
def test_batch_norm_pools_the_samples_and_tasks(tasks):
    module = nn.Sequential(nn.Conv1d(5, 4, 2), nn.BatchNorm1d(4))
    x = torch.randn(tasks or 1, 60, 5, 3)
    nn.init.normal_(module[1].weight)
    network = BinaryNetwork(module, nn.Conv1d, scale=0.5)
    bits = torch.randint(2, (tasks or 1, 3, 40)).float().requires_grad_()
    got = network(bits, x) if tasks else network(bits[0], x[0])
    before_norm = [
        nn.functional.conv1d(rows, (0.5 - string).view(4, 5, 2), module[0].bias)
        for strings, rows in zip(bits, x, strict=True)
        for string in strings
    ]
    expected = module[1](torch.cat(before_norm)).view(got.shape)
    mix = torch.randn(got.shape)
    torch.testing.assert_close(got, expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(*(torch.autograd.grad(y, bits, mix) for y in (got, expected)), atol=1e-3, rtol=0)
    torch.testing.assert_close(network.module[1].state_dict(), module[1].state_dict(), atol=2e-3, rtol=0)


def test_a_batch_norm_predicts_as_it_trained():
    """A binary bias before it is invisible to one sample's own statistics, and ruinous under the running ones."""
    x = torch.randn(600, 6) + 1
    y = (x[:, 0] > x[:, 1]).long()
    module = nn.Sequential(nn.Linear(6, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 2))
    model = BayesianNetwork(BinaryNetwork(module, likelihood="categorical"), n_examples=400)
    fit(model, (x[:400], y[:400]), validation=(x[:50], y[:50]), monitor="loss", epochs=50, progress=False)
    assert (model(x[400:]).argmax(1) == y[400:]).float().mean() > 0.93


@pytest.mark.parametrize("name", MODULES)
def test_each_trains_adapts_and_leaves_as_a_plain_module(name, tmp_path):
    build, binary = MODULES[name]
    x = torch.randn(64, 5, 3)
    y = (x[:, -1, 0] > 0).long()
    model = BayesianNetwork(BinaryNetwork(build(), binary, likelihood="categorical"), n_examples=64, samples=2)
    fit(model, (x, y), epochs=150, progress=False)
    assert (model.predict(x, 16).mean.argmax(1) == y).float().mean() > 0.75
    bits = model.sample(1)
    fresh = build().eval()
    fresh.load_state_dict(model.to_module(bits).state_dict())
    torch.testing.assert_close(fresh(x), model.network.eval()(bits, x)[0], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(copy.deepcopy(model).pack(bits)(x), fresh(x), atol=1e-4, rtol=1e-4)
    tasks = [column.unflatten(0, (8, 8)) for column in (x, y, x, y)]
    history = fit(MetaLearner(model.network.train(), steps=1, samples=2), tasks, epochs=1, batch_size=4, progress=False)
    assert history["loss"][0] < 5


def test_a_recurrent_layers_pair_of_outputs_is_named():
    network = BinaryNetwork(nn.LSTM(3, 2))
    with pytest.raises(TypeError, match="one tensor"):
        network(torch.zeros(2, network.n_weights), torch.ones(4, 5, 3))


def test_integer_inputs_are_indices_only_where_they_can_be():
    bits = torch.zeros(1, 6)
    x = torch.tensor([[0, 1], [2, 1]])
    dense = BinaryMLP([2, 3])
    torch.testing.assert_close(dense(bits, x), dense(bits, x.float()))
    assert BinaryNetwork(nn.Sequential(nn.Embedding(3, 2), nn.Flatten()), scale=1.0)(bits, x).tolist() == [
        [[1] * 4] * 2
    ]


def test_the_inner_module_does_not_pretend_to_have_weights():
    network = BinaryMLP([2, 3, 1])
    assert network.module[0].weight is None
    with pytest.raises(RuntimeError, match="to_module"):
        network.module(torch.ones(1, 2))


def test_the_sign_passes_a_clipped_gradient():
    x = torch.tensor([-2.0, -0.5, 0.0, 0.3, 1.5], requires_grad=True)
    y = Sign()(x)
    assert (y.tolist(), torch.autograd.grad(y.sum(), x)[0].tolist()) == ([-1, -1, 1, 1, 1], [0, 1, 1, 1, 0])


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({}, ["log_gains", "log_sigma", "module.0.bias"]),
        ({"sigma": 0.5}, ["log_gains", "module.0.bias"]),
        ({"affine": False}, []),
        ({"scale": 2.0}, []),
        ({"scale": 2.0, "affine": True, "likelihood": "bernoulli"}, ["log_gains", "module.0.bias"]),
    ],
)
def test_what_a_perceptron_learns_beside_the_circuit(options, names):
    assert [name for name, _ in BinaryMLP([2, 1], **options).named_parameters()] == names


def test_packed_weights_take_one_bit_each(tmp_path):
    model = BayesianNetwork(BinaryMLP([500, 201, 3], activation="sign"))
    x = torch.randn(4, 500)
    torch.nn.init.normal_(model.born.weights)
    model.network.log_gains.data += 0.3
    save(model.pack(), tmp_path / "packed")
    assert (tmp_path / "packed").stat().st_size < model.network.n_weights / 8 + 4 * 204 + 2000
    loaded = load(tmp_path / "packed")
    module = pickle.loads(pickle.dumps(model.to_module()))
    assert torch.equal(loaded.bits, model.distribution().mode)
    assert type(module) is nn.Sequential
    assert module[0].weight.abs().unique().tolist() == pytest.approx([model.network.scales["0.weight"]])
    torch.testing.assert_close(loaded(x), module(x))
    torch.testing.assert_close(loaded.to_module()(x), module(x))
    with pytest.raises(ValueError, match="one string"):
        model.to_module(model.sample(2))

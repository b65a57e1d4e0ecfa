import copy
import math
import pickle

import numpy as np
import pennylane as qp
import pytest
import torch
from pennylane.exceptions import DeviceError
from torch import nn
from torch.func import functional_call, grad, vmap

from pl_negsym import QNN, Noise, fit
from pl_negsym.engines.limits import SizeError
from tests.oracles import assert_same, reference

BACKENDS = [
    (None, "best"),
    (None, "parameter-shift"),
    ("default.qubit", "backprop"),
    ("default.qubit", "adjoint"),
    ("default.qubit", "parameter-shift"),
    ("lightning.qubit", "best"),
    ("lightning.qubit", "parameter-shift"),
    ("lightning.kokkos", "adjoint"),
    pytest.param(("lightning.gpu", "adjoint"), marks=pytest.mark.cuda),
]


@pytest.fixture(params=BACKENDS, ids=lambda pair: f"{pair[0]}-{pair[1]}")
def qnn(request):
    backend, method = request.param
    model = QNN(2, 2, bias=True, backend=backend, diff_method=method, dtype=torch.float64)
    nn.init.normal_(model.bias)
    return model


@pytest.fixture
def x():
    return torch.rand(2, 2, dtype=torch.float64)


def test_values_and_two_derivatives_are_right_on_every_backend(qnn, x):
    x.requires_grad_()
    assert_same(qnn(x), reference(qnn, x), [x, qnn.weights, qnn.bias], atol=1e-7)
    assert_same(qnn(x), reference(qnn, x), [x, qnn.weights, qnn.bias], order=1)
    assert_same(qnn.features(x, "Y"), reference(qnn, x, "Y"), [x, qnn.weights], order=1)


def test_input_types_and_shapes(qnn):
    bits = torch.tensor([[[0, 1], [1, 1], [0, 1]]])
    expected = reference(qnn, bits[0])[None]
    for form in (bits, bits.bool(), bits.byte(), bits.to(torch.uint16), bits.half(), bits.numpy(), bits.tolist()):
        torch.testing.assert_close(qnn(form), expected)
    torch.testing.assert_close(qnn(bits[0, 0]), expected[0, 0])
    assert qnn(bits[0, :0]).shape == (0, 2)
    assert qnn.features(bits[0, :0]).shape == (0, 2, 2)
    assert qnn.features(bits).shape == (1, 3, 2, 2)
    assert qnn.float()(bits.double()).dtype == torch.float32


def test_copies_are_equal_and_independent(qnn, x):
    before = qnn(x)
    before.sum().backward()
    for clone in (copy.deepcopy(qnn), pickle.loads(pickle.dumps(qnn))):
        torch.testing.assert_close(clone(x), before)
        nn.init.zeros_(clone.weights)
        assert not torch.allclose(clone(x), before)
        torch.testing.assert_close(qnn(x), before)


def test_state_dict_and_functional_call_use_the_weights_passed(qnn, x):
    other = QNN(2, 2, bias=True, dtype=torch.float64)
    torch.testing.assert_close(functional_call(qnn, dict(other.named_parameters()), x), other(x))
    qnn.load_state_dict(other.state_dict(), assign=True)
    torch.testing.assert_close(qnn(x), other(x))


def test_it_trains_behind_other_layers(qnn, x):
    model = nn.Sequential(nn.Linear(2, 2), nn.Sigmoid(), qnn).double()
    first = model[0].weight.detach().clone()
    history = fit(model, (x, torch.zeros(2, 2)), "mse", epochs=3, lr=0.05, progress=False)
    assert history["loss"][-1] < history["loss"][0]
    assert not torch.equal(model[0].weight, first)


@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor that is not a leaf")
@pytest.mark.parametrize("backend", [None, "lightning.qubit"])
def test_compile_gives_eagers_results(backend):
    model = nn.Sequential(nn.Linear(3, 3), nn.Sigmoid(), QNN(3, backend=backend), nn.Tanh())
    x = torch.randn(4, 3)
    compiled = torch.compile(model, backend="aot_eager")
    assert_same(compiled(x), model(x), list(model.parameters()), order=1, atol=1e-6)


def test_autocast_leaves_the_angles_alone():
    qnn = QNN(100)
    x = torch.rand(4, 100).round()
    with torch.autocast("cpu"):
        inside = qnn(x)
    assert torch.equal(inside, qnn(x))


@pytest.mark.parametrize("layers", ["ZZ-XX-ZZ", "ZZ-XX-ZZ-XX-ZZ", "-".join(["XX", "ZZ"] * 5)])
def test_vmap_and_grad(layers):
    qnn = QNN(3, 1, layers, dtype=torch.float64)
    x = torch.rand(4, 3).round()

    def value(weights, row):
        return functional_call(qnn, {"weights": weights}, row).sum()

    each = vmap(grad(value), (None, 0))(qnn.weights.detach(), x)
    expected = torch.stack([torch.autograd.grad(reference(qnn, row), qnn.weights)[0] for row in x])
    torch.testing.assert_close(each, expected)
    torch.testing.assert_close(vmap(qnn.features)(x), qnn.features(x))
    many = torch.stack([qnn.weights.detach()] * 2)
    torch.testing.assert_close(vmap(value, (0, None))(many, x), qnn(x).sum().expand(2))


def test_a_first_call_in_inference_mode_does_not_spoil_training():
    qnn = QNN(3, layers="ZZ-ZZ-XX-ZZ", readout="Y")
    x = torch.ones(1, 3)
    with torch.inference_mode():
        qnn(x)
    assert_same(qnn(x), reference(qnn, x), [qnn.weights], atol=1e-5)


def test_with_backend_shares_the_weights():
    qnn = QNN(3)
    x = torch.rand(2, 3)
    twin = qnn.with_backend("lightning.qubit")
    twin(x).sum().backward()
    assert qnn.weights.grad is not None
    qnn.load_state_dict(QNN(3).state_dict(), assign=True)
    torch.testing.assert_close(twin(x), qnn(x))
    assert (qnn.backend.name, twin.backend.name) == ("negsym.qubit", "lightning.qubit")


def test_a_lightning_device_object_survives_copying():
    qnn = QNN(2, backend=qp.device("lightning.qubit", wires=3, c_dtype=np.complex64))
    x = torch.rand(2, 2)
    before = qnn(x)
    torch.testing.assert_close(copy.deepcopy(qnn)(x), before)
    torch.testing.assert_close(pickle.loads(pickle.dumps(qnn))(x), before)


@pytest.mark.parametrize(
    "noise", [None, Noise(amplitude_damping=0.2, per="layer"), Noise(dephasing=0.1, readout=0.1, per="layer")]
)
def test_the_qnode_equals_the_module(noise):
    qnn = QNN(30, bias=True, noise=noise, dtype=torch.float64)
    x = torch.rand(3, 30, dtype=torch.float64)
    assert_same(qnn.qnode(x, qnn.weights[0], qnn.bias[0]), qnn(x)[:, 0], [qnn.weights, qnn.bias])
    assert_same(torch.stack(qnn.qnode(x, basis="Y"), -1), qnn.features(x, "Y")[:, 0], [qnn.weights])


def test_the_qnode_does_not_guess_a_bias():
    qnn = QNN(2, 2, bias=True)
    with pytest.raises(ValueError, match=r"qnn\.bias\[o\]"):
        qnn.qnode(torch.ones(2), qnn.weights[1])


def test_features_too_large_are_refused():
    with pytest.raises(SizeError, match="Send fewer rows"):
        QNN(784, 256).features(torch.zeros(784, dtype=torch.bool).expand(60_000, -1))


def test_the_qnode_draws():
    qnn = QNN(2)
    assert "StarCircuit" in qp.draw(qnn.qnode)(torch.ones(2))
    assert (
        qp.draw(qp.transforms.decompose(qnn.qnode, max_expansion=1))(torch.ones(2), qnn.weights).count("IsingZZ") == 4
    )


@pytest.mark.parametrize("width", [4, 784, 10_000])
def test_the_default_initialisation_has_a_gradient_at_any_width(width):
    qnn = QNN(width, layers="XX-ZZ-XX-ZZ")
    qnn(torch.rand(1, width).round()).backward()
    assert qnn.weights.grad.norm() > 0.05


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (torch.zeros(2, 4), r"shape \(\.\.\., 3\)"),
        (torch.tensor(1.0), "shape"),
        (torch.tensor([0, 255, 3], dtype=torch.uint8), "Divide pixel values by 255"),
        (torch.tensor([1, -1, 1]), "spins"),
        (torch.tensor([0, math.nan, 1]), "NaN"),
        (torch.tensor([0, math.inf, 1]), "largest value is inf"),
    ],
)
@pytest.mark.parametrize("backend", [None, "lightning.qubit"])
def test_bad_input(x, message, backend):
    qnn = QNN(3, backend=backend)
    for call in (qnn, qnn.features):
        with pytest.raises(ValueError, match=message):
            call(x)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"layers": "XX-YY"}, ValueError, "XX and ZZ"),
        ({"layers": 2}, ValueError, "XX and ZZ"),
        ({"readout": "H"}, ValueError, "'X', 'Y' or 'Z'"),
        ({"in_features": 0}, ValueError, "at least 1"),
        ({"shots": 0}, ValueError, "shots"),
        ({"shots": 5, "diff_method": "backprop"}, ValueError, "parameter-shift"),
        ({"dtype": torch.int64}, TypeError, "float32"),
        ({"backend": "lightning.qubits"}, DeviceError, "Check its name"),
        ({"backend": qp.device("default.qubit", wires=3)}, DeviceError, "needs 4 qubits"),
        ({"in_features": 64, "backend": "lightning.qubit"}, SizeError, "65 qubits would need about 1e12 GiB"),
        ({"in_features": 16, "backend": "default.mixed"}, SizeError, "1,280.0 GiB"),
        ({"in_features": 784, "layers": ["XX", "ZZ"] * 15}, SizeError, "(?s)30 layers.*GiB.*fewer layers"),
        ({"backend": "lightning.qubit", "noise": Noise(readout=0.1)}, DeviceError, "the default backend"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        QNN(**{"in_features": 3, **arguments})


@pytest.mark.cuda
@pytest.mark.parametrize("layers", ["ZZ", "XX-ZZ-XX-ZZ", "ZZ-XX-ZZ-XX-ZZ", "-".join(["XX", "ZZ"] * 6)])
def test_cuda_equals_the_cpu(layers):
    cpu = QNN(5, 2, layers, bias=True, dtype=torch.float64)
    gpu = copy.deepcopy(cpu).to("cuda")
    for x in (torch.rand(4, 5), torch.rand(4, 5) > 0.5):
        assert gpu(x).is_cuda
        torch.testing.assert_close(gpu(x).cpu(), cpu(x))
        torch.testing.assert_close(gpu.features(x).cpu(), cpu.features(x))
        torch.testing.assert_close(gpu.qnode(x.cuda()).cpu(), cpu.qnode(x))

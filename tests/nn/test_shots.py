import math

import pennylane as qp
import pytest
import torch

from pl_negsym import QNN, Noise
from pl_negsym.engines.star import qnn as star
from tests.oracles import assert_same, reference


@pytest.mark.parametrize("backend", [None, "default.qubit", "lightning.qubit"])
def test_torch_seeds_values_and_gradients(backend):
    qnn = QNN(2, backend=backend, shots=50)
    x = torch.rand(3, 2)

    def draw(seed):
        torch.manual_seed(seed)
        values = qnn(x)
        return torch.cat([values.flatten(), torch.autograd.grad(values.sum(), qnn.weights)[0].flatten()])

    assert torch.equal(draw(1), draw(1))
    assert not torch.equal(draw(1), draw(2))


def test_mean_and_variance_at_784_qubits():
    qnn = QNN(784)
    x = torch.rand(784).round()
    exact = qnn(x).item()
    found = qnn.with_backend(None, shots=20)(x.expand(5000, -1))
    assert found.mean().item() == pytest.approx(exact, abs=0.012)
    assert found.var().item() == pytest.approx((1 - exact**2) / 20, rel=0.08)


@pytest.mark.parametrize("noise", [None, Noise(amplitude_damping=0.2, readout=0.1, per="layer")])
@pytest.mark.parametrize("layers", ["ZZ-ZZ-XX", "XX-ZZ-XX-ZZ-XX-ZZ", "ZZ-XX-ZZ-XX-ZZ-XX-ZZ"])
@pytest.mark.parametrize("grey", [False, True])
def test_shifted_values_equal_shifted_circuits(monkeypatch, noise, layers, grey):
    monkeypatch.setattr(star, "_FEW_FACTORS", 0)
    qnn = QNN(3, 2, layers, noise=noise, dtype=torch.float64).requires_grad_(False)
    x = torch.rand(2, 3).double()
    x = x if grey else x.round()
    circuit = qnn._router.star.architecture
    weights, inputs = (star.shifted(circuit, x, qnn.weights, None, inputs=flag) for flag in (False, True))
    for side, sign in enumerate([1, -1]):
        moved = x + sign * torch.tensor([0, 0.5, 0])
        torch.testing.assert_close(inputs[side, :, :, 0, 1], star.expectation(circuit, moved, qnn.weights, None, False))
        moved = qnn.weights.clone()
        moved[:, 1, 2] += sign * math.pi / 2
        torch.testing.assert_close(weights[side, :, :, 1, 2], star.expectation(circuit, x, moved, None, False))


def test_gradients_have_parameter_shifts_mean_and_variance():
    shots = 10
    copies = 6000
    one = QNN(3, bias=True, dtype=torch.float64)
    x = torch.rand(1, 3, dtype=torch.float64, requires_grad=True)
    many = QNN(3, copies, bias=True, shots=shots, dtype=torch.float64)
    many.weights.data[:] = one.weights.data
    many.bias.data[:] = one.bias.data
    grad_x, grad_weights, grad_bias = torch.autograd.grad(many(x).sum(), [x, many.weights, many.bias])
    exact = torch.autograd.grad(one(x).sum(), [x, one.weights, one.bias])
    for found, expected in zip(
        [grad_x / copies, grad_weights.mean(0)[None], grad_bias.mean()[None]], exact, strict=True
    ):
        torch.testing.assert_close(found, expected, atol=0.03, rtol=0)
    variance = 0
    for step in (math.pi / 2, -math.pi):
        one.weights.data[0, 1, 2] += step
        variance += (1 - reference(one, x).item() ** 2) / shots / 4
    assert grad_weights[:, 1, 2].var().item() == pytest.approx(variance, rel=0.08)


def test_a_deep_narrow_circuit_has_sampled_gradients():
    qnn = QNN(2, layers=["XX", "ZZ"] * 15, dtype=torch.float64)
    x = torch.rand(2, 2).double().requires_grad_()
    assert_same(qnn.with_backend(None, shots=10**6)(x), qnn(x), [x, qnn.weights], order=1, atol=0.01)


def test_a_second_derivative_with_shots_raises():
    qnn = QNN(2, shots=10)
    with pytest.raises(RuntimeError, match="shots=None"):
        torch.autograd.grad(qnn(torch.ones(2)).sum(), qnn.weights, create_graph=True)


def test_features_are_sampled_jointly():
    qnn = QNN(200, layers="ZZ-XX", shots=1)
    with torch.no_grad():
        qnn.weights.zero_()[0, 1] = math.pi / 2  # every data qubit turns to +Y or -Y, as the readout's X says
        qnn.weights[0, 0, 0] = math.pi / 2  # which this makes an even chance
        found = qnn.features(torch.zeros(40, 200), "Y")[:, 0, 1:]
    assert set(found.mean(1).tolist()) == {-1, 1}


def test_sampled_features_have_the_right_gradient():
    qnn = QNN(2, dtype=torch.float64)
    x = torch.rand(1, 2)
    assert_same(qnn.with_backend(None, shots=20_000).features(x), qnn.features(x), [qnn.weights], order=1, atol=0.04)


def test_noise_means_the_same_on_default_mixed():
    noise = Noise(depolarizing=0.05, bit_flip=0.1, dephasing=0.07, amplitude_damping=0.2, readout=0.03, per="layer")
    qnn = QNN(2, bias=True, noise=noise, dtype=torch.float64)
    x = torch.rand(2, 2)
    mixed = qnn.with_backend("default.mixed", noise=noise)
    assert_same(mixed(x), qnn(x), [qnn.weights, qnn.bias])
    assert_same(mixed.features(x, "Y"), qnn.features(x, "Y"), [qnn.weights])


@pytest.mark.parametrize("backend", ["default.mixed", None])
def test_a_noise_model_acts_after_each_gate(backend):
    model = qp.NoiseModel({qp.noise.op_eq(qp.IsingZZ): lambda op, **_: qp.PhaseFlip(0.1, op.wires[0])})
    qnn = QNN(3, layers="ZZ", dtype=torch.float64)
    x = torch.rand(2, 3)
    assert_same(qnn.with_backend(backend, noise=model)(x), 0.8**3 * qnn(x), [qnn.weights])

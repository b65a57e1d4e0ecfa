"""Gradients that PennyLane alone would give as zero, NaN or noise."""

import math

import pennylane as qp
import pytest
import torch
from torch import nn

from pl_negsym import QuantumModule
from tests.oracles import assert_same

ELSEWHERE = [
    {"backend": "lightning.qubit"},
    {"backend": "default.qubit", "diff_method": "adjoint"},
    {"diff_method": "parameter-shift"},
]


def coefficients(x, w):
    qp.RY(x[0] + w[0], 0)
    qp.CRX(w[1], [0, 1])
    return qp.expval(w[2] * qp.Z(0) + w[3] * qp.X(0) @ qp.Y(1) + w[0] * qp.I(0)), qp.expval(qp.Z(1))


def variance(x, w):
    qp.RY(x[0] + w[0], 0)
    return qp.var(w[2] * qp.Z(0) + w[3] * qp.X(0))


def matrix(x, w):
    qp.RY(x[0], 0)
    square = w.reshape(2, 2)
    return qp.expval(qp.Hermitian(square + square.T, 0))


def amplitudes(x, w):
    qp.AmplitudeEmbedding(x, range(2), pad_with=0.0)
    qp.BasicEntanglerLayers(w[None, :2], range(2))
    return qp.expval(qp.Z(1))


@pytest.mark.parametrize("settings", ELSEWHERE)
@pytest.mark.parametrize("circuit", [coefficients, variance, matrix, amplitudes])
def test_two_derivatives_are_those_of_backprop(circuit, settings):
    module = QuantumModule(circuit, {"w": 4}, dtype=torch.float64, **settings)
    x = torch.tensor([0.3, -0.5, 0.0], dtype=torch.float64, requires_grad=True)
    if circuit is variance:  # PennyLane has no gradient of its own for it
        w = module.w
        angle = x[0] + module.w[0]
        expected = (w[2] ** 2 + w[3] ** 2 - (w[2] * angle.cos() + w[3] * angle.sin()) ** 2)[None]
    else:
        expected = qp.QNode(circuit, qp.device("default.qubit"))(x, module.w)
        expected = torch.hstack(expected) if isinstance(expected, tuple) else expected[None]
    inputs = [x, module.w]
    first = [
        torch.autograd.grad(y.sum(), inputs, retain_graph=True, materialize_grads=True) for y in (module(x), expected)
    ]
    torch.testing.assert_close(*first)
    assert_same(module(x), expected, inputs, atol=1e-8)


@pytest.mark.parametrize("settings", ELSEWHERE)
def test_a_third_derivative(settings):
    module = QuantumModule(
        lambda x, w: (qp.RX(w, 0), qp.expval(qp.Z(0)))[1], {"w": ()}, dtype=torch.float64, **settings
    )
    assert_same(module([0.0]), module.w.cos()[None], [module.w], order=3)


@pytest.mark.parametrize("settings", ELSEWHERE)
def test_a_weight_that_the_circuit_finds_for_itself_gets_its_gradient(settings):
    angle = nn.Parameter(torch.tensor(0.7))
    module = QuantumModule(lambda x: (qp.RX(angle, 0), qp.expval(qp.Z(0)))[1], {}, **settings)
    module([0.0]).backward()
    torch.testing.assert_close(angle.grad, -angle.detach().sin())


@pytest.mark.parametrize("backend", [None, "default.qubit", "lightning.qubit"])
def test_an_angle_inside_a_product(backend):
    def circuit(x, w):
        qp.adjoint(qp.prod(qp.CNOT([0, 1]), qp.RY(w, 0)))
        return qp.expval(qp.Z(0))

    module = QuantumModule(circuit, {"w": ()}, backend=backend, dtype=torch.float64)
    assert_same(module([0.0]), module.w.cos()[None], [module.w])


def test_autograd_on_circuits_that_mix_arrays_and_weights():
    def circuit(w):
        qp.H(0)
        qp.prod(qp.CNOT([0, 1]), qp.RY(w, 0))
        qp.Rot(qp.numpy.array([0.1, 0.2], requires_grad=False), w, 0.3, 0)
        qp.Toffoli([0, 1, 2])
        return qp.expval(qp.Z(0))

    ours, theirs = (qp.jacobian(qp.QNode(circuit, qp.device(name))) for name in ("negsym.qubit", "default.qubit"))
    assert ours(qp.numpy.array(0.7)) == pytest.approx(theirs(qp.numpy.array(0.7)))


def test_autograd_on_a_complex_result_after_an_odd_number_of_real_ones():
    @qp.qnode(qp.device("negsym.qubit"))
    def circuit(angle):
        qp.RX(angle, 0)
        return qp.var(qp.X(0) + qp.Z(0)), qp.density_matrix(0)

    def coherence(angle):
        return qp.math.imag(circuit(angle)[-1][0, 1])

    assert qp.grad(coherence)(qp.numpy.array(0.7)) == pytest.approx(math.cos(0.7) / 2)


def test_a_gate_without_a_shift_rule_is_not_trained_from_shots():
    def circuit(x, w):
        qp.X(0)
        qp.AmplitudeDamping(w, 0)
        return qp.expval(qp.Z(0))

    module = QuantumModule(circuit, {"w": torch.tensor(0.3)}, shots=100)
    with pytest.raises(ValueError, match="AmplitudeDamping"):
        module([0.0]).backward()


@pytest.mark.parametrize("backend", [None, "default.qubit", "lightning.qubit"])
@pytest.mark.parametrize("measure", [qp.state, lambda: qp.density_matrix(0)])
def test_complex_results_stay_complex(backend, measure):
    def circuit(x):
        qp.RX(x[..., 0], 0)
        return measure()

    x = torch.tensor([[1.0], [2.0]])
    expected = qp.QNode(circuit, qp.device("default.qubit"))(x).flatten(1)
    found = QuantumModule(circuit, {}, backend=backend, broadcast=True)(x)
    torch.testing.assert_close(found, expected.to(torch.complex64))


@pytest.mark.parametrize("backend", [None, "lightning.qubit"])
@pytest.mark.parametrize("embed", [qp.BasisEmbedding, qp.BasisState])
def test_a_batch_of_bits(backend, embed):
    def circuit(x, w):
        embed(x, range(2))
        qp.RY(w, 0)
        return qp.expval(qp.Z(0)), qp.expval(qp.Z(1))

    module = QuantumModule(circuit, {"w": ()}, backend=backend, broadcast=True)
    x = torch.tensor([[0, 1], [1, 1], [1, 0]])
    torch.testing.assert_close(module(x), (1 - 2 * x) * torch.stack([module.w.cos(), torch.tensor(1.0)]))


def test_a_batch_that_the_circuit_misreads_or_ignores():
    misread = QuantumModule(lambda x: (qp.RX(x[0], 0), qp.expval(qp.Z(0)))[1], {}, broadcast=True)
    with pytest.raises(ValueError, match=r"x\[\.\.\., k\]"):
        misread(torch.rand(2, 4))
    ignored = QuantumModule(lambda x: (qp.X(0), qp.probs(0))[1], {}, broadcast=True)
    assert ignored(torch.rand(2, 4)).tolist() == [[0, 1], [0, 1]]


@pytest.mark.parametrize("backend", [None, "default.mixed"])
def test_noisy_probabilities_of_which_one_is_zero(backend):
    def circuit(x, w):
        qp.RY(w, 0)
        qp.Toffoli([0, 1, 2])
        qp.BitFlip(0.1, 0)
        return qp.probs([0, 1]), qp.probs(op=qp.X(0))

    module = QuantumModule(circuit, {"w": ()}, backend=backend, dtype=torch.float64)
    z = 0.8 * module.w.cos()
    x = module.w.sin()
    zero = 0 * module.w
    assert_same(module([0.0]), torch.stack([1 + z, zero, 1 - z, zero, 1 + x, 1 - x]) / 2, [module.w])

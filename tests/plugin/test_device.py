import numpy as np
import pennylane as qp
import pytest
import torch

from pl_negsym import QNN
from tests.oracles import assert_same, paper_gates


def negsym(**options):
    return qp.device("negsym.qubit", **options)


def ghz(width, star=True):
    qp.H(0)
    for wire in range(1, width):
        qp.CNOT([0 if star else wire - 1, wire])


@pytest.mark.parametrize("star", [True, False])
def test_a_wide_ghz_state(star):
    def everywhere():
        return qp.prod(*map(qp.X, range(300)))

    @qp.qnode(negsym())
    def exact():
        ghz(300, star)
        return qp.expval(everywhere()), qp.var(qp.Z(3) + qp.Z(200) + qp.X(7)), qp.probs([299, 5])

    @qp.qnode(negsym(), shots=[100, 50])
    def sampled():
        ghz(300, star)
        return (
            qp.counts(),
            qp.sample(wires=[1, 250]),
            qp.counts(everywhere()),
            qp.counts(wires=[4, 9], all_outcomes=True),
        )

    np.testing.assert_allclose(np.hstack(exact()), [1, 5, 0.5, 0, 0, 0.5], atol=1e-10)
    for shots, (counts, bits, parity, pairs) in zip([100, 50], sampled(), strict=True):
        assert set(counts) == {"0" * 300, "1" * 300}
        assert bits.shape == (shots, 2)
        assert bits.sum(0).tolist() == [counts["1" * 300]] * 2
        assert parity == {1.0: shots}
        assert pairs == {"00": counts["0" * 300], "01": 0, "10": 0, "11": counts["1" * 300]}


@pytest.mark.parametrize("measure", [qp.counts, qp.sample, qp.probs])
@pytest.mark.parametrize("labels", [(2, 0, 1), (5, 0, 1), ("b", "a", 0)])
def test_bits_come_in_the_order_of_pennylanes_simulators(measure, labels):
    def circuit():
        qp.X(labels[0])
        qp.CNOT(labels[1:])
        return measure()

    ours, theirs = (qp.QNode(circuit, device, shots=5)() for device in (negsym(), qp.device("default.qubit")))
    np.testing.assert_equal(ours, theirs)


def test_seeds():
    def draw(device):
        return qp.QNode(lambda: (ghz(3), qp.sample())[1], device, shots=40)().tolist()

    first = draw(negsym())
    assert draw(negsym()) != first
    torch.manual_seed(0)
    assert draw(negsym()) == first
    assert draw(negsym(seed=4)) == draw(negsym(seed=4))


def paper_qnode(device, **options):
    @qp.qnode(device, **options)
    def circuit(inputs, weights):
        paper_gates(inputs, weights, "XX-ZZ")
        return qp.expval(qp.Z(0))

    return circuit


def test_the_papers_circuit_at_784_qubits_through_torch_layer():
    qnn = QNN(784, dtype=torch.float64)
    x = torch.rand(3, 784, dtype=torch.float64)
    layer = qp.qnn.TorchLayer(paper_qnode(qp.device("negsym.qubit", wires=785)), {"weights": (2, 784)}).double()
    layer.weights.data = qnn.weights.data[0].clone()
    ours = layer(x)
    expected = qnn(x)[:, 0]
    (ours + expected).sum().backward()
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(layer.weights.grad, qnn.weights.grad[0])


@pytest.mark.parametrize("method", ["best", "backprop", "adjoint", "parameter-shift"])
def test_numpy_values_and_autograd_gradients(method):
    x = np.random.default_rng(0).random((2, 3))
    weights = qp.numpy.array([[0.3, 0.4, 2], [1, -1, 0.2]])
    ours = paper_qnode(negsym(), diff_method=method)
    theirs = paper_qnode(qp.device("default.qubit"))
    assert type(ours(x, weights.numpy())) is np.ndarray
    np.testing.assert_allclose(ours(x, weights.numpy()), theirs(x, weights))
    np.testing.assert_allclose(qp.jacobian(ours)(x, weights), qp.jacobian(theirs)(x, weights), atol=1e-12)


def test_autograds_second_derivative_is_right():
    x = np.array([0.2, 0.9])
    weights = qp.numpy.array([[0.3, 0.4], [1, -1]])
    ours, theirs = (qp.jacobian(qp.grad(paper_qnode(qp.device(name)))) for name in ("negsym.qubit", "default.qubit"))
    np.testing.assert_allclose(ours(x, weights), theirs(x, weights), atol=1e-12)


@pytest.mark.parametrize("embed", [qp.BasisState, qp.BasisEmbedding])
def test_basis_states(embed):
    @qp.qnode(negsym())
    def circuit():
        embed(torch.tensor([1, 0] * 20), wires=range(40))
        qp.CNOT([0, 39])
        return [qp.expval(qp.Z(wire)) for wire in (0, 1, 39)]

    np.testing.assert_allclose(circuit(), [-1, 1, -1])


def test_trainable_coefficients_and_an_untouched_wire():
    weights = torch.tensor([0.5, 2.0], dtype=torch.float64, requires_grad=True)

    @qp.qnode(negsym(wires=["a", "b", "idle"]))
    def circuit():
        qp.RX(weights[0], "a")
        return qp.expval(qp.dot(weights, [qp.Z("idle"), qp.Y("a")])), qp.probs()

    value, probs = circuit()
    assert_same(value, weights[0] - weights[1] * weights[0].sin(), [weights])
    assert probs.nonzero().flatten().tolist() == [0, 4]


@pytest.mark.parametrize("seed", range(5))
def test_a_probability_of_zero_keeps_its_second_derivative(seed):
    angles = torch.tensor([0.0, 0.3 + seed], dtype=torch.float64, requires_grad=True)

    def circuit():
        qp.RY(angles[1], 0)
        qp.IsingXX(angles[0], [0, 1])
        return qp.probs([1, 0])

    ours, theirs = (qp.QNode(circuit, device)() for device in (negsym(), qp.device("default.qubit")))
    assert ours.min() >= 0
    assert_same(ours, theirs, [angles])


def ring(width):
    for wire in range(width):
        qp.RY(0.3 + wire, wire)
    for wire in range(width):
        qp.CNOT([wire, (wire + 1) % width])
    return qp.expval(qp.Z(0))


def test_any_other_narrow_circuit_is_computed():
    def measured():
        qp.H(0)
        qp.cond(qp.measure(0), qp.RY)(0.4, 1)
        qp.Toffoli([0, 1, 2])
        return qp.probs([1, 2])

    for circuit in (lambda: ring(6), measured, lambda: (ghz(3), qp.state())[1]):
        ours, theirs = (qp.QNode(circuit, qp.device(name))() for name in ("negsym.qubit", "default.qubit"))
        np.testing.assert_allclose(ours, theirs, atol=1e-12)

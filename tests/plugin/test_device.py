import numpy as np
import pennylane as qp
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pennylane.exceptions import DeviceError
from scipy.stats import chisquare

from pl_negsym import QNN
from pl_negsym.engines import limits
from pl_negsym.engines.limits import SizeError
from pl_negsym.plugin import simulate
from pl_negsym.plugin.chains import Chain
from pl_negsym.plugin.stars import read_star
from tests.oracles import assert_same, float64, paper_gates
from tests.plugin import random_circuits

seeds = st.integers(0, 2**31)


def engines_only(**options):
    return qp.device("negsym.qubit", max_state_wires=0, **options)


def compare(circuit, oracle, batch):
    measurements = circuit.measurements()
    x = torch.randn(*batch, len(circuit.wires), dtype=torch.float64, requires_grad=True)
    weights = torch.randn(circuit.n_weights, dtype=torch.float64, requires_grad=True)

    def run(device):
        @qp.qnode(device)
        def qnode():
            circuit(x, weights)
            return [measure() for measure in measurements]

        return qnode()

    with float64():
        ours, theirs = run(engines_only()), run(qp.device(oracle))
    assert [value.shape for value in ours] == [value.shape for value in theirs]
    assert_same(*(torch.cat([value.flatten() for value in values]) for values in (ours, theirs)), [x, weights])


@settings(max_examples=80)
@given(seeds, st.integers(1, 5), st.integers(1, 4), st.sampled_from([(), (3,)]), st.booleans())
def test_random_stars(monkeypatch, seed, width, depth, batch, noisy):
    monkeypatch.setattr(simulate, "Chain", read_star)
    compare(random_circuits.star(seed, width, depth, noisy), "default.mixed" if noisy else "default.qubit", batch)


@settings(max_examples=60)
@given(seeds, st.integers(1, 6), st.integers(0, 2), st.sampled_from([(), (3,)]))
def test_random_chains(monkeypatch, seed, width, depth, batch):
    monkeypatch.setattr(simulate, "read_star", Chain)
    compare(random_circuits.chain(seed, width, depth), "default.qubit", batch)


@pytest.mark.parametrize("shape", [random_circuits.star, random_circuits.chain])
def test_a_batch_in_pieces(monkeypatch, shape):
    monkeypatch.setattr(limits, "_LARGE_BYTES", 1)
    compare(shape(3, 4, 2), "default.qubit", (3,))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("shape", ["star", "noisy star", "chain"])
def test_samples_fit_the_exact_distribution(monkeypatch, shape, seed):
    if shape == "chain":
        circuit = random_circuits.chain(seed, 5, 2)
        monkeypatch.setattr(simulate, "read_star", Chain)
    else:
        circuit = random_circuits.star(seed, 4, 3, noisy=shape == "noisy star")
    x, weights = (torch.randn(size).double().numpy() for size in ((2, len(circuit.wires)), circuit.n_weights))
    word = circuit.word()

    def qnode():
        circuit(x, weights)
        return qp.probs(circuit.wires[:0:-1]), qp.expval(word()), qp.var(word())

    exact = qp.QNode(qnode, qp.device("default.mixed"))()
    found = qp.QNode(qnode, engines_only(), shots=20_000)()
    for observed, expected in zip(found[0], exact[0], strict=True):
        common = expected > 5e-4
        assert observed[~common].sum() < 5e-3
        assert chisquare(2e4 * observed[common], 2e4 * expected[common], sum_check=False).pvalue > 1e-4
    np.testing.assert_allclose(found[1:], exact[1:], atol=0.04)


def ghz(width, star=True):
    qp.H(0)
    for wire in range(1, width):
        qp.CNOT([0 if star else wire - 1, wire])


@pytest.mark.parametrize("star", [True, False])
def test_a_wide_ghz_state(star):
    def everywhere():
        return qp.prod(*map(qp.X, range(300)))

    @qp.qnode(engines_only())
    def exact():
        ghz(300, star)
        return qp.expval(everywhere()), qp.var(qp.Z(3) + qp.Z(200) + qp.X(7)), qp.probs([299, 5])

    @qp.qnode(engines_only(), shots=[100, 50])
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

    ours, theirs = (qp.QNode(circuit, device, shots=5)() for device in (engines_only(), qp.device("default.qubit")))
    np.testing.assert_equal(ours, theirs)


def test_seeds():
    def draw(device):
        return qp.QNode(lambda: (ghz(3), qp.sample())[1], device, shots=40)().tolist()

    first = draw(engines_only())
    assert draw(engines_only()) != first
    torch.manual_seed(0)
    assert draw(engines_only()) == first
    assert draw(engines_only(seed=4)) == draw(engines_only(seed=4))


def paper_qnode(device, **options):
    @qp.qnode(device, **options)
    def circuit(inputs, weights):
        paper_gates(inputs, weights, "XX-ZZ")
        return qp.expval(qp.Z(0))

    return circuit


def test_the_papers_circuit_at_784_qubits_through_torch_layer():
    qnn, x = QNN(784, dtype=torch.float64), torch.rand(3, 784, dtype=torch.float64)
    layer = qp.qnn.TorchLayer(paper_qnode(qp.device("negsym.qubit", wires=785)), {"weights": (2, 784)}).double()
    layer.weights.data = qnn.weights.data[0].clone()
    ours, expected = layer(x), qnn(x)[:, 0]
    (ours + expected).sum().backward()
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(layer.weights.grad, qnn.weights.grad[0])


@pytest.mark.parametrize("method", ["best", "backprop", "adjoint", "parameter-shift"])
def test_numpy_values_and_autograd_gradients(method):
    x, weights = np.random.default_rng(0).random((2, 3)), qp.numpy.array([[0.3, 0.4, 2], [1, -1, 0.2]])
    ours, theirs = paper_qnode(engines_only(), diff_method=method), paper_qnode(qp.device("default.qubit"))
    assert type(ours(x, weights.numpy())) is np.ndarray
    np.testing.assert_allclose(ours(x, weights.numpy()), theirs(x, weights))
    np.testing.assert_allclose(qp.jacobian(ours)(x, weights), qp.jacobian(theirs)(x, weights), atol=1e-12)


def test_autograds_second_derivative_is_right():
    x, weights = np.array([0.2, 0.9]), qp.numpy.array([[0.3, 0.4], [1, -1]])
    ours, theirs = (qp.jacobian(qp.grad(paper_qnode(qp.device(name)))) for name in ("negsym.qubit", "default.qubit"))
    np.testing.assert_allclose(ours(x, weights), theirs(x, weights), atol=1e-12)


@pytest.mark.parametrize("embed", [qp.BasisState, qp.BasisEmbedding])
def test_basis_states(embed):
    @qp.qnode(engines_only())
    def circuit():
        embed(torch.tensor([1, 0] * 20), wires=range(40))
        qp.CNOT([0, 39])
        return [qp.expval(qp.Z(wire)) for wire in (0, 1, 39)]

    np.testing.assert_allclose(circuit(), [-1, 1, -1])


def test_trainable_coefficients_and_an_untouched_wire():
    weights = torch.tensor([0.5, 2.0], dtype=torch.float64, requires_grad=True)

    @qp.qnode(engines_only(wires=["a", "b", "idle"]))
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

    ours, theirs = (qp.QNode(circuit, device)() for device in (engines_only(), qp.device("default.qubit")))
    assert ours.min() >= 0
    assert_same(ours, theirs, [angles])


def test_gates_that_commute_with_the_layer_do_not_end_it():
    gates = [gate for k in range(1, 30) for gate in (qp.IsingZZ(0.1, [k, 0]), qp.RZ(0.2, 0), qp.H(k))]
    assert read_star(gates, range(30)).bases == ["Z"]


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


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (lambda: (qp.CNOT([1, 2]), qp.CNOT([2, 3])), r"CNOT on wires \[1, 2\] does not touch.*lightning.qubit"),
        (lambda: qp.Toffoli([1, 2, 3]), r"Toffoli on wires \[1, 2, 3\]"),
        (lambda: [qp.CZ([0, 1]) @ qp.H(0) for _ in range(13)], "limit of 12"),
        (lambda: (qp.CZ([5, 6]), qp.BitFlip(0.1, 0)), "default.mixed"),
        (lambda: qp.StatePrep([0, 1, 0, 0], [50, 51]), "StatePrep"),
        (lambda: qp.measure(3, postselect=1), "Projector"),
    ],
)
def test_any_other_wide_circuit_is_refused(extra, message):
    @qp.qnode(qp.device("negsym.qubit"))
    def circuit():
        ghz(40)
        extra()
        return qp.expval(qp.Z(0))

    with pytest.raises(DeviceError, match=message):
        circuit()


def test_results_too_large_are_refused():
    with pytest.raises(SizeError, match="probs on 100 wires"):
        qp.QNode(lambda: (ghz(100), qp.probs())[1], engines_only())()
    with pytest.raises(DeviceError, match="State needs the whole state"):
        qp.QNode(lambda: (ghz(100), qp.state())[1], engines_only())()

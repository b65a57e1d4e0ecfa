"""Each engine, forced, against PennyLane's simulators: values and two derivatives."""

import numpy as np
import pennylane as qp
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare, unitary_group
from torch.autograd.functional import jacobian

from pl_negsym.engines import program
from pl_negsym.engines.vector import operands, pure, schedule, sequence
from tests.oracles import assert_same, float64
from tests.plugin import random_circuits
from tests.plugin.any_circuit import N_WEIGHTS, AnyCircuit

ENGINES = ["star", "mps", "vector", "network"]
seeds = st.integers(0, 2**31)
batches = st.sampled_from([(), (3,)])


def examples(count):
    return settings(max_examples=count, phases=[Phase.generate])


def on(engine):
    return qp.device("negsym.qubit", engine=engine)


def joined(values):
    return torch.cat([torch.view_as_real(torch.as_tensor(value) + 0j).flatten() for value in values])


def assert_agrees(function, engine, oracle, inputs):
    with float64():
        ours, theirs = (qp.QNode(function, device)() for device in (on(engine), qp.device(oracle)))
    assert [value.shape for value in ours] == [value.shape for value in theirs]
    assert_same(joined(ours), joined(theirs), inputs)


def compare(circuit, engine, oracle, batch):
    measurements = circuit.measurements()
    x = torch.randn(*batch, len(circuit.wires), dtype=torch.float64, requires_grad=True)
    weights = torch.randn(circuit.n_weights, dtype=torch.float64, requires_grad=True)

    def function():
        circuit(x, weights)
        return [measure() for measure in measurements]

    assert_agrees(function, engine, oracle, [x, weights])


@examples(80)
@given(seeds, st.integers(1, 5), st.integers(1, 4), batches, st.booleans())
def test_random_stars(seed, width, depth, batch, noisy):
    compare(random_circuits.star(seed, width, depth, noisy), "star", f"default.{'mixed' if noisy else 'qubit'}", batch)


@examples(60)
@given(seeds, st.integers(1, 6), st.integers(0, 2), batches)
def test_random_chains(seed, width, depth, batch):
    compare(random_circuits.chain(seed, width, depth), "mps", "default.qubit", batch)


@examples(40)
@given(seeds, st.integers(2, 4), st.integers(1, 3), batches)
def test_stars_with_a_noisy_hub(seed, width, passes, batch):
    compare(random_circuits.ladder(seed, width, passes), "mpo", "default.mixed", batch)


@examples(25)
@given(seeds, st.integers(2, 5), st.integers(1, 2), batches)
def test_noisy_chains(seed, width, depth, batch):
    compare(random_circuits.noisy_staircase(seed, width, depth), "mpo", "default.mixed", batch)


@pytest.mark.parametrize("shape", [random_circuits.ladder, random_circuits.noisy_staircase])
@pytest.mark.parametrize("seed", range(3))
def test_samples_of_a_matrix_product_operator(shape, seed):
    circuit = shape(seed, 5, 2)
    x, weights, wires = (
        np.random.default_rng(seed).normal(size=(2, 5)),
        np.arange(circuit.n_weights),
        circuit.wires[3::-1],
    )

    def measured(measure):
        circuit(x, weights)
        return measure(wires=wires)

    exact = qp.QNode(measured, qp.device("default.mixed"))(qp.probs)
    bits = qp.QNode(measured, on("mpo"), shots=20_000)(qp.sample)
    for row, probs in zip(bits, exact, strict=True):
        counts = np.bincount(row @ [8, 4, 2, 1], minlength=16)
        assert chisquare(counts, 20_000 * probs / probs.sum()).pvalue > 1e-4


@pytest.mark.parametrize("engine", ["vector", "network"])
@examples(30)
@given(seeds, st.integers(2, 6), batches, st.booleans())
def test_stars_and_chains_on_the_general_engines(engine, seed, width, batch, noisy):
    circuit = random_circuits.star(seed, min(width, 4), 3, noisy) if noisy else random_circuits.chain(seed, width, 3)
    compare(circuit, engine, "default.mixed" if noisy else "default.qubit", batch)


@pytest.mark.parametrize("engine", ["vector", "network"])
@examples(40)
@given(seeds)
def test_any_gates(engine, seed):
    circuit = AnyCircuit(seed, gates=14)
    measurements = circuit.measurements(real_only=engine == "network")
    x, weights = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((), N_WEIGHTS))

    def function():
        circuit(x, weights)
        return [measure() for measure in measurements]

    assert_agrees(function, engine, "default.qubit", [x, weights])


@pytest.mark.parametrize("engine", ENGINES)
def test_a_batch_in_pieces(monkeypatch, engine):
    monkeypatch.setattr(program, "_PIECES_IN_LIMIT", 2**60)
    shape = random_circuits.star if engine == "star" else random_circuits.chain
    compare(shape(3, 4, 2), engine, "default.qubit", (3,))


@examples(15)
@given(seeds)
def test_the_ways_of_a_long_state_vector(monkeypatch, seed):
    """Undoing the steps, a row at a time, and measuring in two halves."""
    monkeypatch.setattr(pure, "_KEPT_BYTES", 0)
    monkeypatch.setattr(pure, "PIECE_BYTES", 1)
    monkeypatch.setattr(operands, "_ONE_MATRIX", 4)
    x, weights = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((2, 6), (2, 6, 3)))
    chain = random_circuits.chain(seed, 6, 2)
    angles = torch.randn(chain.n_weights, dtype=torch.float64, requires_grad=True)

    def function():
        qp.IQPEmbedding(x, chain.wires)
        qp.StronglyEntanglingLayers(weights, chain.wires, imprimitive=qp.CZ if seed % 2 else qp.CNOT)
        chain(x, angles)
        return [qp.expval(qp.Z(chain.wires[0]) @ qp.Y(chain.wires[3])), qp.probs(chain.wires)]

    assert_agrees(function, "vector", "default.qubit", [x, weights, angles])
    ours, theirs = (joined(qp.QNode(function, device)()) for device in (on("vector"), qp.device("default.qubit")))
    assert_same(ours, theirs, [x, weights, angles], order=1)


def trainable(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


@pytest.mark.parametrize("kept_bytes", [0, 2**30])
def test_layers_of_real_gates_on_a_complex_state(monkeypatch, kept_bytes):
    monkeypatch.setattr(pure, "_KEPT_BYTES", kept_bytes)
    x, weights = trainable(2, 10), trainable(4, 10)

    def function():
        qp.AngleEmbedding(x, range(10))
        for gate, layer in zip([qp.IsingZZ, qp.IsingXX] * 2, weights, strict=True):
            for wire in range(10):
                gate(layer[wire], [wire, (wire + 1) % 10])
        return [qp.expval(qp.prod(*map(qp.X, range(10)))), qp.probs(range(10))]

    for order in (1, 2):
        ours, theirs = (joined(qp.QNode(function, device)()) for device in (on("vector"), qp.device("default.qubit")))
        assert_same(ours, theirs, [x, weights], order)


@pytest.mark.parametrize("most_gathered", [0, 18])
def test_jacobians_through_the_undone_steps(monkeypatch, most_gathered):
    monkeypatch.setattr(pure, "_KEPT_BYTES", 0)
    monkeypatch.setattr(sequence, "_MOST_GATHERED_WIRES", most_gathered)
    weights = trainable(3, 12 + most_gathered)

    def function(weights):
        qp.RandomLayers(weights, range(7), seed=most_gathered)
        return qp.probs([4, 1, 6])

    ours, theirs = (qp.QNode(function, device) for device in (on("vector"), qp.device("default.qubit")))
    for vectorize in (False, True):
        torch.testing.assert_close(jacobian(ours, weights, vectorize=vectorize), jacobian(theirs, weights))


def test_a_real_state_too_long_for_permutations(monkeypatch):
    monkeypatch.setattr(schedule, "_MOST_PERMUTED_WIRES", 0)
    weights = trainable(3, 7)

    def function():
        qp.SimplifiedTwoDesign(weights[0], weights[1:, :6].T.reshape(1, 6, 2), range(7))
        qp.BasicEntanglerLayers(weights, range(7), rotation=qp.RY)
        return [qp.probs(range(7))]

    assert_agrees(function, "vector", "default.qubit", [weights])


TEMPLATES = {
    "angle": lambda x, w: qp.AngleEmbedding(x, range(5), rotation="Z"),
    "iqp": lambda x, w: qp.IQPEmbedding(x, range(5), n_repeats=2, pattern=[[3, 1], [0, 4]]),
    "qaoa": lambda x, w: qp.QAOAEmbedding(x, w[:20].view(2, 10), range(5), local_field="X"),
    "basic": lambda x, w: qp.BasicEntanglerLayers(w[:10].view(2, 5), range(5), rotation=qp.RY),
    "strongly": lambda x, w: qp.StronglyEntanglingLayers(w.view(2, 5, 3), [4, 2, 0, 1, 3], ranges=[2, 3]),
    "two design": lambda x, w: qp.SimplifiedTwoDesign(w[:5], w[5:21].view(2, 4, 2), range(5)),
    "random": lambda x, w: qp.RandomLayers(w[:12].view(2, 6), range(5), seed=3),
    "fourier": lambda x, w: qp.QFT(range(5)),
    "undone": lambda x, w: qp.adjoint(qp.IQPEmbedding)(x * w[:5], range(5)),
    "controlled": lambda x, w: qp.ctrl(qp.BasicEntanglerLayers(w[:8].view(2, 4), range(4)), 4),
    "ising": lambda x, w: [qp.IsingXX(w[k], [k, (k + 1) % 5]) for k in range(5)],
    "long word": lambda x, w: qp.PauliRot(w[0], "XYZYX", range(5)),
    "excitation": lambda x, w: qp.DoubleExcitation(w[0], [3, 0, 1, 2]),
}


@pytest.mark.parametrize("engine", ["vector", "network"])
@pytest.mark.parametrize("name", TEMPLATES)
def test_templates(name, engine):
    x, weights = trainable(2, 5), trainable(30)

    def function():
        qp.AngleEmbedding(x, range(5), rotation="Y")
        TEMPLATES[name](x, weights)
        return [qp.expval(qp.X(0) @ qp.Y(2)), qp.probs(range(5))]

    assert_agrees(function, engine, "default.qubit", [x, weights])


@pytest.mark.parametrize("engine", ["vector", "network"])
@pytest.mark.parametrize("noisy", [False, True])
def test_trained_amplitudes(engine, noisy):
    x, weights = trainable(2, 6), trainable(1, 4, 3)

    def function():
        qp.AmplitudeEmbedding(x, [2, 0, 3], pad_with=0.1, normalize=True)
        qp.StronglyEntanglingLayers(weights, range(4))
        qp.AmplitudeDamping(0.2, 1) if noisy else None
        return [qp.expval(qp.X(0) @ qp.Z(1)), qp.expval(qp.Y(3))]

    assert_agrees(function, engine, "default.mixed" if noisy else "default.qubit", [x, weights])


MATRIX = unitary_group.rvs(4, random_state=0)
ON_A_FEW_WIRES = [
    lambda: qp.expval(qp.Hermitian(MATRIX + MATRIX.conj().T, [1, 0])),
    lambda: qp.var(qp.Hermitian(MATRIX + MATRIX.conj().T, [0, 2])),
    lambda: qp.expval(qp.Projector([1, 0], [2, 1])),
    lambda: qp.expval(qp.Projector(MATRIX[0], [2, 0])),
    lambda: qp.expval(qp.H(1) @ qp.X(2)),
    lambda: qp.density_matrix([2, 0]),
    lambda: qp.purity([0, 1]),
    lambda: qp.vn_entropy([1]),
    lambda: qp.mutual_info([0], [2]),
]


@pytest.mark.parametrize("engine", ENGINES)
def test_any_observable_on_a_few_of_many_wires(engine):
    """The wires past the first four are entangled with those, and then freed again."""
    weights = trainable(7)

    def function(width):
        qp.AngleEmbedding(weights[:4], range(4), rotation="Y")
        pairs = [[0 if engine == "star" else wire - 1, wire] for wire in range(1, width)]
        for angle, pair in zip(weights[4:], pairs, strict=False):
            qp.IsingXX(angle, pair)
        for pair in pairs[3:]:
            qp.CRZ(0.3, pair)
            qp.CRZ(-0.3, pair)
        qp.H(0)
        return [measure() for measure in ON_A_FEW_WIRES]

    ours = qp.QNode(function, on(engine))(12 if engine == "vector" else 200)
    assert_same(joined(ours), joined(qp.QNode(function, qp.device("default.qubit"))(4)), [weights], atol=1e-9)


def test_the_variance_of_a_sum_on_a_long_chain():
    """In a GHZ state all the Z's agree, so their sum is +n or -n."""
    n, angle = 400, trainable()

    @qp.qnode(on("mps"))
    def variance():
        qp.RY(angle, 0)
        for wire in range(1, n):
            qp.CNOT([wire - 1, wire])
        return qp.var(qp.sum(*map(qp.Z, range(n))))

    assert_same(variance() / n**2, angle.sin() ** 2, [angle])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("engine", "noisy"), [("mps", False), ("star", False), *((e, True) for e in ENGINES if e != "mps")]
)
def test_samples_fit_the_exact_distribution(engine, noisy, seed):
    circuit = random_circuits.chain(seed, 5, 2) if engine == "mps" else random_circuits.star(seed, 4, 3, noisy)
    x, weights = (torch.randn(size).double().numpy() for size in ((2, len(circuit.wires)), circuit.n_weights))
    word = circuit.word()

    def function():
        circuit(x, weights)
        return qp.probs(circuit.wires[:0:-1]), qp.expval(word()), qp.var(word())

    exact = qp.QNode(function, qp.device("default.mixed"))()
    found = qp.QNode(function, on(engine), shots=20_000)()
    for observed, expected in zip(found[0], exact[0], strict=True):
        common = expected > 5e-4
        assert observed[~common].sum() < 5e-3
        assert chisquare(2e4 * observed[common], 2e4 * expected[common], sum_check=False).pvalue > 1e-4
    np.testing.assert_allclose(found[1:], exact[1:], atol=0.04)


def test_one_array_as_a_batch_of_angles_and_as_a_templates_weights():
    square = trainable(3, 3)
    row = square[0]

    def function():
        qp.AngleEmbedding(square, range(3), rotation="Y")
        qp.BasicEntanglerLayers(square, range(3))
        qp.AngleEmbedding(row, range(3))
        qp.RY(row, 1)
        return [qp.probs(range(3))]

    ours, theirs = (qp.QNode(function, device)()[0] for device in (on(None), qp.device("default.qubit")))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("engine", ENGINES)
def test_on_a_gpu(engine):
    circuit = (random_circuits.star if engine == "star" else random_circuits.chain)(3, 4, 2)
    measurements, x, weights = circuit.measurements(), trainable(3, 4), trainable(circuit.n_weights)

    @qp.qnode(on(engine))
    def qnode(device):
        circuit(x.to(device), weights.to(device))
        return [measure() for measure in measurements]

    assert_same(joined(qnode("cuda")).cpu(), joined(qnode("cpu")), [x, weights])

"""What `audit` proves, against the paper and against brute force."""

import functools
import itertools

import numpy as np
import pennylane as qp
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pl_negsym import QNN, Noise, QuantumModule, audit
from pl_negsym.engines.limits import MEMORY_VARIABLE, SizeError

PI = np.pi
DEVICE = qp.device("default.qubit")


def all_bits(n):
    return np.array(list(itertools.product([0, 1], repeat=n)))


def confirm(report, table):
    """Check every claim against outputs (2^n, outputs) on `all_bits`. Returns the number of flips claimed."""
    assert report.proved, report.reason
    assert len(report.outputs) == table.shape[1]
    claimed = 0
    for part, values in [(report, table), *zip(report.outputs, table.T, strict=True)]:
        for code, mask in enumerate(all_bits(report.n_bits)):
            if (sign := part.sign(mask)) is not None:
                assert abs(values[np.arange(len(table)) ^ code] - sign * values).max() < 1e-9
                claimed += bool(code)
        assert part.negation != "zero" or abs(values).max() < 1e-9
        assert not part.constant or abs(values - values[0]).max() < 1e-9
    return claimed


TABLE_1 = {
    "XX": ("even", "zero", "zero"),
    "ZZ": ("even", "zero", "odd"),
    "XX-ZZ": ("even", "zero", "odd"),
    "ZZ-XX": ("even", "zero", "odd"),
}


@pytest.mark.parametrize("n", [3, 16])
@pytest.mark.parametrize("layers", TABLE_1)
def test_table_1(layers, n):
    reports = [audit(QNN(n, layers=layers, readout=readout)) for readout in "ZXY"]
    assert [(report.negation, report.proved) for report in reports] == [(c, True) for c in TABLE_1[layers]]
    assert reports[0].constant == (layers == "XX")


@pytest.mark.parametrize("n", [4, 784])
@pytest.mark.parametrize(("basis", "cell"), [("Z", "odd"), ("X", "zero"), ("Y", "odd")])
def test_table_2(basis, cell, n):
    report = audit(functools.partial(QNN(n).features, basis=basis))
    assert (report.negation, report.proved) == (cell, True)
    assert [output.negation for output in report.outputs] == [cell] * n


@pytest.mark.parametrize(("layers", "dead"), [("XX-ZZ", []), ("XX-ZZ-XX", [2]), ("ZZ-XX", [1]), ("ZZ-XX-ZZ", [])])
def test_a_last_xx_layer_is_dead(layers, dead):
    qnn = QNN(5, 2, layers, dtype=torch.float64)
    found = audit(qnn).dead_weights["weights"]
    assert np.flatnonzero(found.any((0, 2))).tolist() == dead
    qnn(torch.tensor(all_bits(5))).square().sum().backward()
    np.testing.assert_array_equal(found, qnn.weights.grad.abs() < 1e-12)


@pytest.mark.parametrize("noise", [None, Noise(depolarizing=0.1, bit_flip=0.1, dephasing=0.2, readout=0.1)])
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("layers", ["XX", "ZZ", "XX-ZZ", "ZZ-XX-ZZ"])
def test_claims_about_a_qnn_hold_on_the_engine(layers, bias, noise):
    torch.manual_seed(0)
    x = torch.tensor(all_bits(3))
    for pauli in "XYZ":
        qnn = QNN(3, 2, layers, readout=pauli, bias=bias, noise=noise, dtype=torch.float64).requires_grad_(False)
        reports = audit(qnn), audit(qnn.features, args=(pauli,))  # while the bias is still zero
        for weight in qnn.parameters():
            weight.normal_()
        confirm(reports[0], qnn(x).numpy())
        confirm(reports[1], qnn.features(x, pauli).flatten(1).numpy())


def test_a_bias_leaves_no_blind_flip():
    report = audit(QNN(16, bias=True))
    assert (report.negation, report.proved, len(report.even_flips)) == ("none", True, 0)


ANGLES = [
    lambda x, y, w: w,
    lambda x, y, w: w,
    lambda x, y, w: PI / 2,
    lambda x, y, w: 0.3,
    lambda x, y, w: PI * x,
    lambda x, y, w: PI * x + w,
    lambda x, y, w: PI / 2 * x,
    lambda x, y, w: PI / 2 - PI * (x + y),
    lambda x, y, w: PI * x * y,
    lambda x, y, w: PI * ((x + y) % 2),
    lambda x, y, w: (1 - 2 * x) * w,
    lambda x, y, w: (2 * x - 1) * (y - 0.5) * np.tanh(w),
    lambda x, y, w: w * x,
    lambda x, y, w: 2 * np.arcsin(x),
    lambda x, y, w: x - y,
]
ROTATIONS = [qp.RX, qp.RY, qp.RZ, qp.PhaseShift, qp.IsingXX, qp.IsingYY, qp.IsingZZ, qp.CRX, qp.CRZ, qp.IsingXY]
FIXED = [qp.H, qp.S, qp.T, qp.X, qp.Y, qp.SX, qp.CNOT, qp.CZ, qp.CY, qp.SWAP, qp.ISWAP, qp.Toffoli]


def random_circuit(rng):
    """An encoding and up to 11 more gates, of which a few come early. Returns the QNode and its number of bits."""
    n_bits = int(rng.integers(1, 7))
    n_wires = int(rng.integers(3, 6))
    # A step is a gate, its wires, one of `ANGLES`, and the indices of that angle's two bits and of its weight.
    steps = [(rng.choice(ROTATIONS[:2]), [k % n_wires], ANGLES[4], (k, k), 0) for k in range(n_bits)]
    for _ in range(rng.integers(1, 12)):
        gate = rng.choice(ROTATIONS if rng.random() < 0.6 else FIXED)
        wires = rng.permutation(n_wires)[: gate.num_wires].tolist()
        step = gate, wires, rng.choice(ANGLES), rng.integers(n_bits, size=2), rng.integers(5)
        place = rng.integers(len(steps) + 1) if rng.random() < 0.2 else len(steps)
        steps.insert(place, step)
    words = ["".join(rng.choice(list("IIZZXY"), n_wires - 1)) + rng.choice(list("XYZ")) for _ in range(3)]

    @qp.qnode(DEVICE, diff_method=None)
    def circuit(x, w):
        for gate, wires, angle, (j, k), weight in steps:
            if gate in ROTATIONS:
                gate(angle(x[..., j], x[..., k], w[weight]), wires=wires)
            else:
                gate(wires=wires)
        a, b, c = map(qp.pauli.string_to_pauli_word, words)
        return qp.expval(a), qp.expval(qp.Z(0)), qp.expval(0.5 * b - c)

    return circuit, n_bits


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32))
def test_brute_force_confirms_random_circuits(seed):
    rng = np.random.default_rng(seed)
    circuit, n_bits = random_circuit(rng)
    report = audit(circuit, n_bits, args=(np.zeros(5),))
    weights = rng.normal(size=5)
    x = all_bits(n_bits).astype(float)
    table = np.column_stack(circuit(x, weights))
    confirm(report, table)
    for index, output in enumerate(report.outputs):
        if (dead := output.dead_weights["w"]).any():
            np.testing.assert_allclose(circuit(x, weights + dead)[index], table[:, index], atol=1e-9)


WIRES = range(4)
EMBEDDINGS = {
    "basis": lambda x: qp.BasisEmbedding(x, WIRES),
    "list": lambda x: qp.BasisState([1 - x[0], x[1], x[3], x[2]], WIRES),
    "angle": lambda x: qp.AngleEmbedding(PI * x, WIRES),
    "angle in radians": lambda x: qp.AngleEmbedding(x, WIRES, rotation="Y"),
    "iqp": lambda x: qp.IQPEmbedding(PI * x, WIRES),
    "spins": lambda x: qp.IQPEmbedding(1 - 2 * x, WIRES, pattern=[[0, 1], [2, 3]]),
}
TEMPLATES = {
    "basic": (lambda w: qp.BasicEntanglerLayers(w, WIRES), (2, 4)),
    "strong": (lambda w: qp.StronglyEntanglingLayers(w, WIRES), (1, 4, 3)),
    "two-design": (lambda w: qp.SimplifiedTwoDesign(w[0, 0, :1].repeat(4), w, WIRES), (1, 3, 2)),
    "random": (lambda w: qp.RandomLayers(w, WIRES), (1, 5)),
    "tree": (lambda w: qp.TTN(WIRES, 2, lambda v, wires: qp.CRY(v[0], wires), 1, w), (3, 1)),
    "adjoint": (lambda w: qp.adjoint(qp.BasicEntanglerLayers)(w, WIRES, rotation=qp.RY), (1, 4)),
    "evolution": (lambda w: qp.ApproxTimeEvolution(qp.X(0) @ qp.X(1) + 0.5 * qp.Z(1), w[0], 2), (1,)),
    "excitations": (lambda w: (qp.DoubleExcitation(w[0], WIRES), qp.QFT([1, 2])), (1,)),
}


@pytest.mark.parametrize(
    ("embedding", "template"), [*((e, "basic") for e in EMBEDDINGS), *(("basis", t) for t in list(TEMPLATES)[1:])]
)
def test_pennylanes_templates(embedding, template):
    layers, shape = TEMPLATES[template]

    @qp.qnode(DEVICE)
    def circuit(x, w):
        EMBEDDINGS[embedding](x)
        layers(w)
        return qp.expval(qp.Z(0)), qp.expval(qp.X(1))

    weights = np.random.default_rng(0).normal(size=shape)
    claimed = confirm(audit(circuit, 4, args=(np.zeros(shape),)), np.array([circuit(x, weights) for x in all_bits(4)]))
    assert claimed


def test_qaoa_embedding():
    @qp.qnode(DEVICE)
    def circuit(x, w):
        qp.QAOAEmbedding(PI * x, w, WIRES)
        return qp.expval(qp.Z(0))

    weights = np.random.default_rng(0).normal(size=(1, 8))
    assert confirm(audit(circuit, 4, args=(weights,)), circuit(all_bits(4), weights)[:, None])


@pytest.mark.parametrize("broadcast", [False, True])
def test_a_quantum_module(broadcast):
    def circuit(x, angles):
        qp.AngleEmbedding(PI * (x[:, :3] if broadcast else x), wires=list("abc"), rotation="Y")
        qp.IsingXX(angles[0], ["a", "b"])
        qp.RZ(angles[1], "a")
        return qp.expval(qp.Z("a") @ qp.Z("b"))

    module = QuantumModule(circuit, {"angles": 2}, broadcast=broadcast, backend="default.qubit").double()
    report = audit(module, 3)
    assert confirm(report, module(torch.tensor(all_bits(3))).numpy(force=True))
    assert (report.sign([1, 1, 0]), report.sign([1, 0, 0]), report.sign([0, 0, 1])) == (1, -1, 1)
    assert report.dead_weights["angles"].all()


def test_a_wide_circuit_runs_nothing_on_its_device():
    device = qp.device("lightning.qubit")

    @qp.qnode(device)
    def circuit(x, w):
        qp.BasisEmbedding(x, range(300))
        for k in range(299):
            qp.IsingXX(w[k], [k, k + 1])
        return qp.expval(qp.sum(*(qp.Z(k) @ qp.Z(k + 1) for k in range(299))))

    with qp.Tracker(device) as tracker:
        report = audit(circuit, 300, args=(np.zeros(299),))
    assert (report.proved, report.negation, tracker.totals) == (True, "even", {})


def test_a_proof_past_the_memory_limit_is_refused(monkeypatch):
    qnn = QNN(400)
    monkeypatch.setenv(MEMORY_VARIABLE, "0.0001")
    with pytest.raises(SizeError, match="800 rotations"):
        audit(qnn)

"""Proofs about probabilities, matrices and mid-circuit measurements, against running the circuit."""

import functools
import itertools
import random

import numpy as np
import pennylane as qp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pl_negsym import audit

ROWS = np.array(list(itertools.product([0, 1], repeat=3)))
PARITY = np.array([[0, 0, 0, 1], [0, 2, 0, 0], [0, 0, 2, 0], [1, 0, 0, 0]])  # II, XX, YY and ZZ
MEASUREMENTS = [
    lambda m: qp.probs([2, 0]),
    lambda m: qp.probs(1),
    lambda m: qp.probs(op=qp.X(0) @ qp.Z(2)),
    lambda m: qp.expval(qp.Hermitian(PARITY, [0, 1])),
    lambda m: qp.expval(qp.Hermitian(np.array([[0, 1j], [-1j, 0]]), 2) + 2 * qp.Hermitian(np.diag([1, -1]), 0)),
    lambda m: qp.expval(qp.Hermitian(np.diag([1.0, -1]), 1) @ qp.Z(0)),
    lambda m: qp.expval(qp.Projector([1], wires=[0])),
    lambda m: qp.expval(m),
    lambda m: qp.probs(op=m),
    lambda m: qp.expval(qp.Z(2)),
]


def random_circuit(seed, measurement):
    rng = random.Random(seed)
    pairs = [(rng.choice([qp.IsingXX, qp.IsingZZ, qp.IsingYY]), rng.sample(range(3), 2)) for _ in range(3)]
    source = rng.choice([0, 2])
    measured = rng.choice([3, 3, 1])
    reset = rng.random() < 0.3
    turn = rng.choice([qp.RX, qp.RZ])
    target = rng.randrange(3)

    def circuit(x, weights):
        qp.AngleEmbedding(np.pi * x, range(3), "Y")
        for (gate, wires), angle in zip(pairs, weights, strict=False):
            gate(angle, wires)
        qp.CNOT([1, 3])
        qp.CNOT([source, 3])
        outcome = qp.measure(measured, reset=reset)
        qp.cond(outcome, turn)(weights[3], target)
        return MEASUREMENTS[measurement](outcome)

    return qp.QNode(circuit, qp.device("default.qubit"))


@settings(max_examples=40)
@given(st.integers(0, 1000), st.integers(0, len(MEASUREMENTS) - 1))
def test_every_claim_holds(seed, measurement):
    qnode = random_circuit(seed, measurement)
    weights = np.random.default_rng(seed).uniform(0, 6, 4)
    report = audit(qnode, 3, args=(weights,))
    assert report.proved
    values = np.array([np.atleast_1d(qnode(row, weights)) for row in ROWS])
    assert len(report.outputs) == values.shape[1]
    for output, column in zip(report.outputs, values.T, strict=True):
        for number, mask in enumerate(ROWS):
            if sign := output.sign(mask):
                np.testing.assert_allclose(column[np.arange(8) ^ number], sign * column, atol=1e-10)
    dead = report.dead_weights["weights"]
    np.testing.assert_allclose(np.atleast_1d(qnode(ROWS[5], weights + dead)), values[5], atol=1e-10)


def ising(x, weights):
    qp.BasisEmbedding(x, range(3))
    qp.IsingXX(weights[0], [0, 1])
    qp.IsingZZ(weights[1], [1, 2])
    qp.IsingXX(weights[2], [1, 2])


def parity_measured():
    qp.CNOT([0, 3])
    qp.CNOT([1, 3])
    outcome = qp.measure(3)
    qp.cond(outcome, qp.RX)(0.3, 2)
    return qp.expval(qp.Z(2))


@pytest.mark.parametrize(
    ("measure", "negation"),
    [
        (lambda: (qp.CNOT([0, 1]), qp.probs(1))[1], "even"),
        (lambda: qp.probs(), "none"),
        (lambda: qp.expval(qp.Hermitian(PARITY, [0, 2])), "even"),
        (lambda: qp.expval(qp.Hermitian(np.diag([1.0, -1]), 2)), "odd"),
        (parity_measured, "odd"),
    ],
)
@pytest.mark.parametrize("transform", [lambda qnode: qnode, qp.defer_measurements])
def test_symmetries_are_found(measure, negation, transform):
    def circuit(x, weights):
        ising(x, weights)
        return measure()

    report = audit(transform(qp.QNode(circuit, qp.device("default.qubit", wires=5))), 3, args=(np.zeros(3),))
    assert (report.proved, report.negation) == (True, negation)


@pytest.mark.parametrize(
    "measure",
    [
        lambda x, w: qp.expval(qp.Hermitian(np.diag([1.0, -1]) * x[0], 0)),
        lambda x, w: qp.expval(qp.Hermitian(np.diag([1.0, -1]) * w[0], 0)),
        lambda x, w: (qp.H(1), qp.measure(1, postselect=1), qp.probs(0))[2],
        lambda x, w: qp.var(qp.Z(0)),
    ],
)
def test_what_is_only_sampled(measure):
    def circuit(x, weights):
        ising(x, weights)
        return measure(x, weights)

    assert not audit(qp.QNode(circuit, qp.device("default.qubit")), 3, args=(np.ones(3),)).proved


def body(x, weights):
    ising(x, weights)
    return qp.expval(qp.Z(2))


W = np.zeros(3)


@pytest.mark.parametrize(
    ("function", "bind", "options"),
    [
        (lambda weights, x: body(x, weights), None, {"args": (W,)}),
        (lambda weights, x=None: body(x, weights), None, {"args": (W,)}),
        (lambda weights, *, features: body(features, weights), None, {"args": (W,)}),
        (lambda weights, row: body(row, weights), None, {"args": (W,)}),
        (lambda weights, shift, x: body(x, weights + shift), None, {"args": (W, 0.1)}),
        (lambda weights, x: body(x, weights), ((W,), {}), {}),
        (lambda weights, x: body(x, weights), ((), {"weights": W}), {}),
        (lambda a, weights, b: body(b, weights), None, {"args": (0.1, W), "input": "b"}),
    ],
)
def test_the_input_in_any_place(function, bind, options):
    model = qp.QNode(function, qp.device("default.qubit"))
    if bind is not None:
        args, keywords = bind
        model = functools.partial(model, *args, **keywords)
    report = audit(model, 3, **options)
    assert (report.proved, report.negation) == (True, "odd")
    assert report.dead_weights["weights"].shape == (3,)


def test_an_input_that_cannot_be_told():
    with pytest.raises(ValueError, match=r"any of \['a', 'b'\]"):
        audit(lambda params, a, b: a, 3, args=(W, W))
    with pytest.raises(ValueError, match="input must be one of"):
        audit(lambda params, a: a, 3, args=(W,), input="x")

"""A circuit that takes one row at a time gives the same on default.qubit whether or not its rows are joined."""

import itertools

import pennylane as qp
import pytest
import torch

from pl_negsym import QuantumModule

WIRES = range(3)


def gate_by_gate(x, w):
    for wire in WIRES:
        qp.RY(x[wire] / x.sum(), wire)
    qp.Rot(w[0], x[1], 2 * w[1], 0)
    qp.CRX(w[2] * x[0], [0, 1])
    qp.CNOT([1, 2])
    return qp.expval(qp.Z(0) @ qp.X(1)), qp.var(qp.Y(1)), qp.probs([1, 2])


def templates(x, w):
    qp.AmplitudeEmbedding(x, [0, 1], pad_with=0.5, normalize=True)
    qp.AngleEmbedding(x, WIRES, rotation="Y")
    qp.IQPEmbedding(x, WIRES)
    qp.BasicEntanglerLayers(w[None], WIRES)
    return qp.expval(qp.Z(1))


def branch_on_wires(x, w):
    qp.RY(w[0], int(x[0] > 0.5))
    return qp.expval(qp.Z(0))


def branch_on_setting(x, w):
    qp.PauliRot(w[0], "X" if x[0] > 0.5 else "Z", 0)
    return qp.expval(qp.Z(0))


def branch_inside_a_gate(x, w):
    qp.adjoint(qp.RX(w[0], 0) if x[0] > 0.5 else qp.RZ(w[0], 0))
    return qp.expval(qp.Z(0))


def branch_on_measurement(x, w):
    qp.RY(w[0], 0)
    return qp.expval(qp.Z(0) if x[0] > 0.5 else qp.X(0))


def template_without_batches(x, w):
    qp.StronglyEntanglingLayers(torch.outer(x, w)[None], WIRES)
    return qp.expval(qp.Z(0))


def measured_in_the_middle(x, w):
    qp.RY(x[0], 0)
    qp.cond(qp.measure(0), qp.RY)(w[0], 1)
    return qp.expval(qp.Z(1))


JOINED = [gate_by_gate, templates]
APART = [
    branch_on_wires,
    branch_on_setting,
    branch_inside_a_gate,
    branch_on_measurement,
    template_without_batches,
    measured_in_the_middle,
]


@pytest.mark.parametrize("circuit", JOINED + APART)
def test_results_and_gradients_are_those_of_a_qnode_for_each_row(circuit):
    device = qp.device("default.qubit")
    module = QuantumModule(circuit, {"w": (3,)}, backend=device, dtype=torch.float64)
    x = torch.tensor([[0.9, 0.2, 0.4], [0.1, 0.7, 0.3], [0.6, 0.5, 0.8]], dtype=torch.float64, requires_grad=True)
    with qp.Tracker(device) as tracker:
        got = module(x)
    assert tracker.totals["batches"] == (1 if circuit in JOINED else 3)

    def one_row(row):
        results = qp.QNode(circuit, qp.device("default.qubit"))(row, module.w)
        return torch.cat([part.flatten() for part in (results if isinstance(results, tuple) else [results])])

    expected = torch.stack([one_row(row) for row in x])
    torch.testing.assert_close(got, expected, atol=1e-7, rtol=0)
    gradients = [torch.autograd.grad(y.square().sum(), [x, module.w], materialize_grads=True) for y in (got, expected)]
    torch.testing.assert_close(*gradients, atol=1e-6, rtol=0)


def test_the_circuit_runs_once_for_each_row_even_where_the_rows_cannot_be_joined():
    calls = itertools.count()

    def circuit(x, w):
        if next(calls) == 1:
            qp.X(0)
        return qp.expval(qp.Z(0))

    module = QuantumModule(circuit, {"w": (1,)}, wires=1, backend="default.qubit")
    assert module(torch.arange(3.0)[:, None]).flatten().tolist() == [1, -1, 1]

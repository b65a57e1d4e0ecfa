"""OpenQASM text is strict, and Qiskit finds the same circuit in it."""

import numpy as np
import pennylane as qp
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import qasm2
from qiskit.quantum_info import Operator, Statevector
from qiskit_aer import AerSimulator
from torch import nn

from pl_negsym import QNN, BornMachine, Noise, QuantumModule
from tests.plugin.any_circuit import N_WEIGHTS, AnyCircuit


def read(text):
    """The circuit without its final measurements, which must read qubit k into bit k."""
    circuit = qasm2.loads(text, strict=True)
    measurements = [step for step in circuit if step.clbits]
    reads = [(circuit.find_bit(step.qubits[0]).index, circuit.find_bit(step.clbits[0]).index) for step in measurements]
    assert reads == [(k, k) for k in range(circuit.num_qubits)]
    return circuit.remove_final_measurements(inplace=False)


def distribution(text):
    """The probabilities that Qiskit finds, with an axis for each wire."""
    circuit = read(text)
    return Statevector(circuit).probabilities().reshape([2] * circuit.num_qubits).T


def mean(probabilities, wire):
    return np.moveaxis(probabilities, wire, 0).reshape(2, -1).sum(1) @ [1, -1]


@settings(max_examples=100)
@given(st.integers(0, 2**31), st.sampled_from([1e-5, 1.0, 1e17]))
def test_any_circuit_is_the_same_unitary(seed, x):
    circuit = AnyCircuit(seed)

    def function(x, weights):
        circuit(x[0], weights)
        return qp.probs(circuit.wires)

    module = QuantumModule(function, {"weights": N_WEIGHTS}, wires=circuit.wires, dtype=torch.float64)
    found = Operator(read(module.to_qasm([x]))).reverse_qargs().data
    expected = qp.matrix(function, circuit.wires)([x], module.weights.detach().numpy())
    assert abs(np.trace(found.conj().T @ expected)) == pytest.approx(8, abs=1e-9)


def test_qubit_k_is_wire_k():
    def circuit(x):
        qp.X(3)
        qp.CNOT([3, 1])
        return qp.expval(qp.Z(1))

    assert distribution(QuantumModule(circuit, {}).to_qasm([0.0]))[0, 1, 0, 1] == pytest.approx(1)


@pytest.mark.parametrize("readout", "XYZ")
def test_a_qnn(readout):
    qnn = QNN(3, 2, "ZZ-XX-ZZ-XX", readout=readout, bias=True, dtype=torch.float64)
    x = torch.rand(3).double()
    nn.init.normal_(qnn.bias)
    assert mean(distribution(qnn.to_qasm(x)), 0) == pytest.approx(qnn(x)[0].item(), abs=1e-12)
    found = distribution(qnn.to_qasm(x, output=1, basis=readout))
    np.testing.assert_allclose([mean(found, k) for k in (1, 2, 3)], qnn.features(x, readout)[1].detach(), atol=1e-12)


@pytest.mark.parametrize("shots", [None, 10])
def test_a_born_machine(shots):
    born = BornMachine(4, 2, rotations=("RY", "RX"), dtype=torch.float64)
    nn.init.normal_(born.weights)
    text = born.with_backend(None, shots=shots).to_qasm()
    np.testing.assert_allclose(distribution(text).flatten(), born.probs().detach(), atol=1e-12)


def test_embeddings_and_any_observable():
    observable = np.array([[1, 2j], [-2j, -3]])

    def circuit(x):
        qp.AmplitudeEmbedding(x, [0, 1], pad_with=0.0)
        qp.BasisEmbedding([1], [2])
        qp.CRY(0.4, [2, 0])
        return qp.expval(qp.Hermitian(observable, 0)), qp.expval(qp.X(1) @ qp.Z(2) + qp.X(1))

    module = QuantumModule(circuit, {})
    x = [0.3, -0.5, 0.1]
    found = distribution(module.to_qasm(x))
    assert found.sum((1, 2)) @ np.linalg.eigvalsh(observable) == pytest.approx(module(x)[0].item(), abs=1e-5)
    assert mean(found, 2) == pytest.approx(-1)


def test_mid_circuit_measurements():
    def circuit(x):
        qp.RY(x[0], 0)
        outcome = qp.measure(0, reset=True)
        qp.cond(outcome, qp.CRY)(1.0, [0, 1])
        qp.cond(outcome == 0, qp.H, qp.X)(2)
        return qp.probs([0, 1, 2])

    module = QuantumModule(circuit, {})
    run = AerSimulator(seed_simulator=0).run(qasm2.loads(module.to_qasm([1.5]), strict=True), shots=4000)
    found = np.zeros(8)
    for registers, count in run.result().get_counts().items():
        found[int(registers.split()[-1][::-1], 2)] += count / 4000
    np.testing.assert_allclose(found, module([1.5]), atol=0.03)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (lambda: qp.BitFlip(0.1, 0), "BitFlip"),
        (lambda: qp.measure(0, postselect=1), "postselection"),
        (lambda: qp.cond(qp.measure(0) & qp.measure(1), qp.X)(2), "defer_measurements"),
        (lambda: qp.RX(np.nan, 0), "nan"),
    ],
)
def test_what_the_standard_cannot_express_is_refused(extra, message):
    with pytest.raises(ValueError, match=message):
        QuantumModule(lambda x: (extra(), qp.expval(qp.Z(0)))[1], {}).to_qasm([0.0])


def test_two_bases_on_one_wire_are_refused():
    with pytest.raises(ValueError, match="measured as both"):
        QuantumModule(lambda x: (qp.expval(qp.X(0)), qp.probs(0)), {}).to_qasm([0.0])


def test_export_takes_one_row_of_any_type_and_leaves_noise_out():
    qnn = QNN(2)
    text = qnn.to_qasm(torch.tensor([True, False]))
    noisy = qnn.with_backend(None, noise=Noise(bit_flip=0.1, readout=0.1))
    assert text == noisy.to_qasm([1, 0])
    assert noisy.noise is not None
    with pytest.raises(ValueError, match="one row"):
        qnn.to_qasm(torch.ones(3, 2))
    with pytest.raises(ValueError, match="255"):
        qnn.to_qasm([255, 0])

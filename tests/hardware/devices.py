"""Offline devices, and an exact reading of Qiskit's circuits that shares no code with the package."""

import functools

import numpy as np
from qiskit import QuantumCircuit
from qiskit.quantum_info import DensityMatrix
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

manila = functools.cache(FakeManilaV2)


def exact_table(circuit, values):
    """The probability of each string of bits, with bit 0 the most significant, by following every outcome."""
    bound = circuit.assign_parameters(values)
    used = sorted({bound.find_bit(qubit).index for own in bound.data for qubit in own.qubits})
    branches = {0: DensityMatrix(QuantumCircuit(len(used)))}
    for own in bound.data:
        qubits = [used.index(bound.find_bit(qubit).index) for qubit in own.qubits]
        if own.name == "measure":
            weight = 1 << bound.num_clbits - 1 - bound.find_bit(own.clbits[0]).index
            branches = {
                string + bit * weight: state.evolve(np.diag([1 - bit, bit]), qubits)
                for string, state in branches.items()
                for bit in (0, 1)
            }
        elif own.name == "reset":
            branches = {string: state.reset(qubits) for string, state in branches.items()}
        elif own.name != "delay":
            branches = {string: state.evolve(own.operation, qubits) for string, state in branches.items()}
    return np.array([branches[string].trace().real for string in range(1 << bound.num_clbits)])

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
    used = sorted({bound.find_bit(qubit).index for step in bound.data for qubit in step.qubits})
    # For each string of bits so far, as a number, the state times the probability of that string.
    branches = {0: DensityMatrix(QuantumCircuit(len(used)))}
    for step in bound.data:
        qubits = [used.index(bound.find_bit(qubit).index) for qubit in step.qubits]
        if step.name == "measure":
            bit_index = bound.find_bit(step.clbits[0]).index
            weight = 2 ** (bound.num_clbits - 1 - bit_index)
            branches = {
                string + bit * weight: state.evolve(np.diag([1 - bit, bit]), qubits)
                for string, state in branches.items()
                for bit in (0, 1)
            }
        elif step.name == "reset":
            branches = {string: state.reset(qubits) for string, state in branches.items()}
        elif step.name != "delay":
            branches = {string: state.evolve(step.operation, qubits) for string, state in branches.items()}
    return np.array([branches[string].trace().real for string in range(2**bound.num_clbits)])

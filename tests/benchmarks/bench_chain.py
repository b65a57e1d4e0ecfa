"""The Born machine at depth 2, against lightning.qubit and Qiskit Aer."""

import importlib.util

import pennylane as qp
import scipy.sparse
import torch

from pl_negsym import BornMachine
from tests.benchmarks.harness import Row, peak_bytes, seconds
from tests.born_oracles import born_gates


def machine(n, dtype=torch.float32):
    born = BornMachine(n, 2, dtype=dtype)
    torch.nn.init.uniform_(born.weights, 0, 2 * torch.pi)
    return born


def expected_cost(n, target):
    born, table = machine(n, torch.float64), torch.randn(2**n, dtype=torch.float64)
    observable = qp.SparseHamiltonian(scipy.sparse.diags(table.numpy()).tocsr(), range(n))

    @qp.qnode(qp.device("lightning.qubit", wires=n), diff_method="adjoint")
    def circuit():
        born_gates(born.weights, range(n))
        return qp.expval(observable)

    steps = [lambda: torch.autograd.grad(born.expectation(table), born.weights)]
    steps.append(lambda: torch.autograd.grad(circuit(), born.weights))
    torch.testing.assert_close(steps[0](), steps[1](), atol=1e-6, rtol=0)
    return Row(f"expected cost and gradient, {n} qubits", *map(seconds, steps), "lightning.qubit", at_least=target)


def aer_seconds(born, shots):
    from qiskit import QuantumCircuit
    from qiskit_aer import AerSimulator

    circuit, simulator = QuantumCircuit(born.n_qubits), AerSimulator(method="matrix_product_state")
    for layer, angles in enumerate(born.weights[..., 0].tolist()):
        for k in range(born.n_qubits - 1) if layer else ():
            circuit.cx(k, k + 1)
        for k, angle in enumerate(angles):
            circuit.ry(angle, k)
    circuit.measure_all()
    return min(
        seconds(lambda how=how: simulator.run(circuit, shots=shots, mps_sample_measure_algorithm=how).result(), 0, 1)
        for how in ("mps_apply_measure", "mps_probabilities")
    )


def run():
    yield expected_cost(16, 20)
    yield expected_cost(20, 80)
    narrow, wide = machine(1000), machine(10_000)
    row = Row("256 samples, 1,000 qubits", seconds(lambda: narrow.sample(256)))
    if importlib.util.find_spec("qiskit_aer"):
        row = Row(row.name, row.ours, aer_seconds(narrow, 256), "Qiskit Aer, matrix product state", at_least=15)
    yield row
    bits = {born: born.sample(256) for born in (narrow, wide)}
    jobs = {
        "256 samples": lambda born: born.sample(256),
        "log_prob and gradient of 256 strings": lambda born: torch.autograd.grad(born(bits[born]).sum(), born.weights),
    }
    for name, job in jobs.items():
        for measure, unit in ((seconds, "s"), (peak_bytes, "bytes")):
            values = [measure(lambda born=born, job=job: job(born)) for born in (wide, narrow)]
            yield Row(f"{name}, 10,000 qubits", *values, "1,000 qubits", at_most=12, unit=unit)

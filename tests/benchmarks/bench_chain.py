"""The Born machine at depth 2, against lightning.qubit and Qiskit Aer."""

import importlib.util
from functools import partial

import pennylane as qp
import scipy.sparse
import torch

from pl_negsym import BornMachine
from pl_negsym.plugin.hardware_efficient import HardwareEfficient
from tests.benchmarks.harness import Row, peak_bytes, seconds, side_by_side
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
    return Row(
        f"A Born machine's expected cost and its gradient, {n} qubits",
        *side_by_side(*steps),
        "lightning.qubit",
        at_least=target,
    )


def aer_samplers(born, shots):
    from qiskit import QuantumCircuit
    from qiskit_aer import AerSimulator

    circuit, simulator = QuantumCircuit(born.n_qubits), AerSimulator(method="matrix_product_state")
    for layer, angles in enumerate(born.weights[..., 0].tolist()):
        for k in range(born.n_qubits - 1) if layer else ():
            circuit.cx(k, k + 1)
        for k, angle in enumerate(angles):
            circuit.ry(angle, k)
    circuit.measure_all()

    def sample(algorithm):
        return simulator.run(circuit, shots=shots, mps_sample_measure_algorithm=algorithm).result()

    return [partial(sample, algorithm) for algorithm in ("mps_apply_measure", "mps_probabilities")]


def variance(n):
    weights = torch.rand(3, n, 1, requires_grad=True)
    total = qp.sum(*map(qp.Z, range(n)))

    @qp.qnode(qp.device("negsym.qubit"))
    def circuit():
        HardwareEfficient(weights, range(n))
        return qp.var(total)

    return lambda: circuit().backward()


def run():
    yield expected_cost(16, 20)
    yield expected_cost(20, 80)
    narrow, wide = machine(1000), machine(10_000)
    bits = {born: born.sample(256) for born in (narrow, wide)}
    jobs = {
        "256 samples": lambda born: born.sample(256),
        "`log_prob` of 256 strings and its gradient": lambda born: torch.autograd.grad(
            born(bits[born]).sum(), born.weights
        ),
    }
    for name, job in jobs.items():
        pair, name = [partial(job, born) for born in (wide, narrow)], f"{name}, 10,000 qubits"
        yield Row(name, *side_by_side(*pair), "1,000 qubits", at_most=12)
        yield Row("Its memory", *map(peak_bytes, pair), "1,000 qubits", at_most=12, unit="bytes")
    on_qnode = narrow.with_backend(None, shots=256).qnode
    times = side_by_side(on_qnode, partial(narrow.sample, 256))
    yield Row("256 samples, 1,000 qubits, through the QNode", *times, "the module", at_most=1.5)
    yield Row(
        "The variance of a sum of Z's, 400 wires", *map(seconds, map(variance, (400, 100))), "100 wires", at_most=6
    )
    if importlib.util.find_spec("qiskit_aer"):
        ours, *peer = side_by_side(partial(narrow.sample, 256), *aer_samplers(narrow, 256))
        yield Row("256 samples of a Born machine, 1,000 qubits", ours, min(peer), "Qiskit Aer", at_least=15)

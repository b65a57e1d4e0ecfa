"""Each feature through each interface that users call, at a small and a large size that nothing was tuned to.

A job is a function of a size that sets things up, and returns what to time.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pennylane as qp
import torch
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from sklearn.datasets import make_classification

from pl_negsym import (
    QNN,
    BornMachine,
    MetaLearner,
    Noise,
    QNNClassifier,
    QNNRegressor,
    QuantumModule,
    audit,
    fit,
    load,
    save,
)
from pl_negsym.bayes import BayesianNetwork, BinaryMLP
from pl_negsym.data.sinusoids import sinusoids
from pl_negsym.plugin.hardware_efficient import HardwareEfficient
from pl_negsym.plugin.star_circuit import StarCircuit
from tests.benchmarks import peers
from tests.benchmarks.harness import Table, seconds, show

SHOTS = 500
NOISE = Noise(depolarizing=1e-4)


def step(call, *inputs):
    return lambda: call(*inputs).sum().backward()


def on_our_device(circuit):
    return qp.QNode(circuit, qp.device("negsym.qubit"))


def star(inputs, weights):
    StarCircuit(inputs, weights, wires=range(weights.shape[-1] + 1))
    return qp.expval(qp.Z(0))


def qnn_module(rows, width, **options):
    return step(QNN(width, **options), peers.bits(rows, width))


def qnn_qnode(rows, width):
    return step(on_our_device(star), peers.bits(rows, width), QNN(width).weights[0].detach().requires_grad_())


def qnn_fit(rows, width):
    return partial(fit, QNN(width), (peers.bits(rows, width), torch.randint(2, (rows,))), progress=False)


def qnn_pruned(rows, width):
    return partial(QNN(width).pruned, min(40, width // 2), (peers.bits(rows, width), torch.randint(2, (rows,))))


def audit_module(_rows, width):
    return partial(audit, QNN(width))


def audit_qnode(_rows, width):
    return partial(audit, on_our_device(star), width, args=(torch.randn(2, width),))


def save_and_load(_rows, width):
    qnn = QNN(width)

    def job():
        with tempfile.TemporaryDirectory() as folder:
            save(qnn, Path(folder, "model.safetensors"))
            load(Path(folder, "model.safetensors"))

    return job


def device_prediction(rows, width):
    return qnn_module(rows, width, noise=Noise.from_device(FakeManilaV2()))


def device_run(rows, width):
    return partial(QNN(width, backend=FakeManilaV2(), shots=SHOTS).requires_grad_(False), peers.bits(rows, width))


def own_circuit(inputs, weights):
    n = weights.shape[1]
    qp.AngleEmbedding(inputs, range(n))
    for layer in weights:
        for wire in range(n):
            qp.U3(*layer[wire, :3], wires=wire)
        for wire in range(n):
            qp.CRZ(layer[wire, 3], [wire, (wire + 2) % n])
    return qp.expval(qp.Z(0) + qp.Z(1) + qp.Z(2))


def own_module(rows, width, **options):
    return step(
        QuantumModule(on_our_device(own_circuit), {"weights": (2, width, 4)}, **options), torch.rand(rows, width)
    )


def own_qnode(rows, width):
    return step(on_our_device(own_circuit), torch.rand(rows, width), torch.rand(2, width, 4, requires_grad=True))


def own_torch_layer(rows, width):
    return step(qp.qnn.TorchLayer(on_our_device(own_circuit), {"weights": (2, width, 4)}), torch.rand(rows, width))


def born_sample(rows, width):
    return partial(BornMachine(width).sample, rows)


def born_sample_qnode(rows, width):
    return BornMachine(width, shots=rows).qnode


def born_log_prob(rows, width):
    return step(BornMachine(width), peers.bits(rows, width))


def born_completion(rows, width):
    return partial(BornMachine(width).sample, given=peers.bits(rows, width), known=torch.arange(width) < width // 2)


def ising_chain(width):
    return qp.sum(*(qp.Z(wire) @ qp.Z(wire + 1) for wire in range(width - 1)))


def born_energy(_rows, width):
    return step(BornMachine(width).expectation, ising_chain(width))


def born_energy_qnode(_rows, width):
    hamiltonian = ising_chain(width)

    def circuit(weights):
        HardwareEfficient(weights, range(width))
        return qp.expval(hamiltonian)

    return step(on_our_device(circuit), torch.rand(2, width, 1, requires_grad=True))


def bayesian(width, **born):
    network = BinaryMLP([width, width // 2, 7], likelihood="categorical")
    posterior = BornMachine(network.n_weights, **born) if born else None
    return BayesianNetwork(network, posterior, n_examples=5000)


def bayesian_step(rows, width, **born):
    return step(bayesian(width, **born).objective, torch.rand(rows, width), torch.randint(7, (rows,)))


def bayesian_prediction(rows, width):
    return partial(bayesian(width).predict, torch.rand(rows, width))


def meta_learner(width):
    return MetaLearner(BinaryMLP([1, width, width // 2, 1], activation="tanh"))


def meta_step(tasks, width):
    return step(meta_learner(width).objective, *sinusoids(tasks, seed=0))


def meta_adapt(tasks, width):
    x, y, _, _ = sinusoids(tasks, seed=0)
    return partial(meta_learner(width).adapt, x, y, batched=True)


def table(rows, columns):
    return make_classification(rows, columns, n_informative=5, n_redundant=0, n_classes=3, random_state=1)


def classifier_fit(rows, columns):
    return partial(QNNClassifier().fit, *table(rows, columns))


def classifier_prediction(rows, columns):
    x, y = table(rows, columns)
    return partial(QNNClassifier().fit(x, y).predict, x)


def regressor_fit(rows, columns):
    x, _ = table(rows, columns)
    return partial(QNNRegressor().fit, x, x[:, 0] * x[:, 1])


def command(*arguments):
    def job():
        with tempfile.TemporaryDirectory() as folder:
            program = [sys.executable, "-c", "from pl_negsym.cli import main; main()", *arguments]
            subprocess.run(program, cwd=folder, capture_output=True, check=True)

    return job


# How to name a size, the small size, and the large one.
INPUTS = ("{} rows, {:,} inputs", (7, 11), (300, 1900))
ONE_MODEL = ("{1:,} inputs", (1, 11), (1, 1900))
ON_DEVICE = ("{} rows, {} inputs", (5, 6), (20, 90))
WIRES = ("{} rows, {} wires", (7, 5), (100, 13))
STRINGS = ("{} strings, {:,} bits", (70, 13), (300, 2300))
QUBITS = ("{1:,} qubits", (1, 13), (1, 2300))
NETWORKS = ("{} rows, {} inputs", (40, 10), (200, 300))
TASKS = ("{} tasks, {} units", (3, 7), (13, 90))
TABLES = ("{:,} rows, {} columns", (170, 7), (7000, 45))

JOBS = [
    ("A QNN's step", "module", INPUTS, qnn_module),
    ("A QNN's step", "QNode", INPUTS, qnn_qnode),
    ("With 500 shots", "module", INPUTS, partial(qnn_module, shots=SHOTS)),
    ("With noise", "module", INPUTS, partial(qnn_module, noise=NOISE)),
    ("With noise and 10 outputs", "module", INPUTS, partial(qnn_module, noise=NOISE, out_features=10)),
    ("Ten epochs", "`fit`", INPUTS, qnn_fit),
    ("Pruning", "module", INPUTS, qnn_pruned),
    ("`audit`", "module", ONE_MODEL, audit_module),
    ("`audit`", "QNode", ONE_MODEL, audit_qnode),
    ("`save` and `load`", "module", ONE_MODEL, save_and_load),
    ("A step under a device's noise", "module", ON_DEVICE, device_prediction),
    ("Your circuit's step", "module, `broadcast=True`", WIRES, partial(own_module, broadcast=True)),
    ("Your circuit's step", "module, row by row", WIRES, own_module),
    ("Your circuit's step", "QNode", WIRES, own_qnode),
    ("Your circuit's step", "`TorchLayer`", WIRES, own_torch_layer),
    ("With 500 shots", "module", WIRES, partial(own_module, broadcast=True, shots=SHOTS)),
    ("With noise", "module", WIRES, partial(own_module, broadcast=True, noise=NOISE)),
    ("A Born machine's samples", "module", STRINGS, born_sample),
    ("A Born machine's samples", "QNode", STRINGS, born_sample_qnode),
    ("`log_prob` and its gradient", "module", STRINGS, born_log_prob),
    ("Completing strings", "module", STRINGS, born_completion),
    ("An Ising energy and its gradient", "module", QUBITS, born_energy),
    ("An Ising energy and its gradient", "QNode", QUBITS, born_energy_qnode),
    ("A Bayesian network's step", "module", NETWORKS, bayesian_step),
    ("In blocks of 8", "module", NETWORKS, partial(bayesian_step, block=8)),
    ("With 500 shots", "module", NETWORKS, partial(bayesian_step, block=4, shots=SHOTS)),
    ("Its prediction", "module", NETWORKS, bayesian_prediction),
    ("A meta-learner's step", "module", TASKS, meta_step),
    ("Adapting", "module", TASKS, meta_adapt),
    ("Classifier, `fit`", "estimator", TABLES, classifier_fit),
    ("Classifier, `predict`", "estimator", TABLES, classifier_prediction),
    ("Regressor, `fit`", "estimator", TABLES, regressor_fit),
    # Last, since Aer leaves threads behind that slow torch's own.
    ("A run on a fake device", "module", ON_DEVICE, device_run),
]
COMMANDS = [
    ("`--help`", ["--help"], ["reproduce", "--help"]),
    ("`train`", ["train", "--digits", "1", "7", "--size", "4"], ["train", "--layers", "ZZ-XX-ZZ"]),
    ("`reproduce`", ["reproduce", "--only", "symmetry"], ["reproduce", "--quick"]),
]


def usual_seconds(job):
    """The median of five calls, so that a pause of the garbage collector does not count. A slow job runs once."""
    first = seconds(job, 0, 1, warm=False)
    return first if first > 2.5 else seconds(job, 0.1, 5, warm=False)


def run():
    lines = []
    for feature, interface, (label, *sizes), job in JOBS:
        line = [feature, interface]
        for size in sizes:
            line += [label.format(*size), show(usual_seconds(job(*size)))]
        lines.append(line)
    for feature, *argument_lists in COMMANDS:
        line = [feature, "command"]
        for arguments in argument_lists:
            line += [f"`{' '.join(arguments)}`", show(usual_seconds(command(*arguments)))]
        lines.append(line)
    yield Table(["Feature", "Interface", "Small", "Time", "Large", "Time"], lines)

"""Forward plus backward, one axis at a time, from batch 32, 784 qubits, one XX-ZZ circuit and float32."""

import torch

from pl_negsym import QNN, Noise
from tests.benchmarks import peers
from tests.benchmarks.harness import Row, seconds

CHANGES = [
    {},
    {"rows": 1},
    {"rows": 60_000},
    {"qubits": 4},
    {"qubits": 10_000},
    {"circuits": 256},
    {"layers": 1},
    {"layers": 4},
    {"layers": 8},
    {"dtype": torch.float64},
    {"shots": 1000},
    {"noise": Noise(depolarizing=0.01, amplitude_damping=0.01)},
]


def measure(rows=32, qubits=784, circuits=1, layers=2, **options):
    qnn, grey = (
        QNN(qubits, circuits, peers.alternating(layers) if layers > 1 else "ZZ", **options),
        torch.rand(rows, qubits),
    )
    bits = grey.round()
    calls = {"bits": lambda: qnn(bits), "grey": lambda: qnn(grey)}
    if not qnn.shots:
        calls |= {"features": lambda: qnn.features(bits), "QNode": lambda: qnn.qnode(bits)}
    return {name: seconds(lambda call=call: call().sum().backward(), 0.2, 1) for name, call in calls.items()}


def run():
    for change in CHANGES:
        label = ", ".join(f"{name}={'on' if name == 'noise' else value}" for name, value in change.items()) or "base"
        for name, taken in measure(**change).items():
            yield Row(f"{label}, {name}", taken)

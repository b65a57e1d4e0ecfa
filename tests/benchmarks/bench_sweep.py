"""Forward plus backward, one axis at a time, from batch 32, 784 qubits, one XX-ZZ circuit and float32."""

import torch

from pl_negsym import QNN, Noise
from tests.benchmarks import peers
from tests.benchmarks.harness import Table, seconds, show

CHANGES = {
    "None": {},
    "One row": {"rows": 1},
    "60,000 rows": {"rows": 60_000},
    "4 inputs": {"qubits": 4},
    "10,000 inputs": {"qubits": 10_000},
    "256 circuits": {"circuits": 256},
    "One layer": {"layers": 1},
    "4 layers": {"layers": 4},
    "8 layers": {"layers": 8},
    "float64": {"dtype": torch.float64},
    "1,000 shots": {"shots": 1000},
    "Noise after each gate": {"noise": Noise(depolarizing=0.01, amplitude_damping=0.01)},
}
CALLS = ["Bits", "Grey values", "`features`", "`qnn.qnode`"]


def measure(rows=32, qubits=784, circuits=1, layers=2, **options):
    qnn = QNN(qubits, circuits, peers.alternating(layers) if layers > 1 else "ZZ", **options)
    grey = torch.rand(rows, qubits)
    bits = grey.round()
    calls = [lambda: qnn(bits), lambda: qnn(grey)]
    if not qnn.shots:
        calls += [lambda: qnn.features(bits), lambda: qnn.qnode(bits)]
    cells = [show(seconds(lambda call=call: call().sum().backward(), 0.2, 1)) for call in calls]
    return cells + [""] * (len(CALLS) - len(cells))


def run():
    yield Table(["Change", *CALLS], [[name, *measure(**change)] for name, change in CHANGES.items()])

"""Noise after each gate, and fake devices."""

import pennylane as qp
import torch
from qiskit_ibm_runtime.fake_provider import FakeManilaV2, FakeTorino

from pl_negsym import QNN, BornMachine, Noise
from tests.benchmarks import peers
from tests.benchmarks.harness import Row, seconds

NOISES = {
    "depolarising noise": Noise(depolarizing=1e-3),
    "all four channels": Noise(depolarizing=1e-3, bit_flip=1e-3, dephasing=1e-3, amplitude_damping=1e-3),
}


def step(qnn, x):
    return seconds(lambda: qnn(x).sum().backward(), 1, 1)


def run():
    wide = peers.bits(32, 784)
    for name, noise in NOISES.items():
        mixed = step(QNN(6, noise=noise, backend="default.mixed"), torch.rand(32, 6))
        for kind, x in (("bits", wide), ("grey values", torch.rand(32, 784))):
            ours = step(QNN(784, noise=noise), x)
            yield Row(
                f"`QNN`, 784 {kind}, {name} after each gate", ours, mixed, "default.mixed at 6 inputs", at_least=1
            )
    noise = NOISES["depolarising noise"]
    yield Row("784 bits, depolarising noise, XX-ZZ-XX-ZZ", step(QNN(784, 1, "XX-ZZ-XX-ZZ", noise=noise), wide))
    yield Row("784 bits, depolarising noise, 1,000 shots", step(QNN(784, noise=noise, shots=1000), wide))
    yield Row(
        "48 inputs under `FakeTorino`'s noise", step(QNN(48, noise=Noise.from_device(FakeTorino())), wide[:, :48])
    )
    born = BornMachine(1000, 2, noise=noise)
    yield Row("`log_prob` of 256 noisy strings of 1,000 bits, depth 2", step(born, born.sample(256)))

    qnn, x, manila = QNN(4).requires_grad_(False), torch.rand(32, 4), FakeManilaV2()
    plugin = qnn.with_backend(qp.device("qiskit.remote", wires=5, backend=manila), shots=1000)
    # Neither is warmed up, so ours pays for compiling.
    times = [
        seconds(lambda own=own: own(x), 0, 1, warm=False) for own in (qnn.with_backend(manila, shots=1000), plugin)
    ]
    yield Row("A batch of 32 on `FakeManilaV2`, 4 inputs, with compiling", *times, "pennylane-qiskit", at_least=10)

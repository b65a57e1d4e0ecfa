"""Forward plus backward through `QNN`, at batch 32 in float32."""

import torch

from pl_negsym import QNN
from tests.benchmarks import peers
from tests.benchmarks.harness import Row, peak_bytes, seconds

LIGHTNING = "lightning.qubit"


def step(call, x):
    return lambda: call(x).sum().backward()


def run():
    x, grey, lightning = peers.bits(32, 16), torch.rand(32, 16), {}
    for layers in ("XX-ZZ", "XX-ZZ-XX-ZZ"):
        qnn = QNN(16, layers=layers)
        ours, lightning[layers] = seconds(step(qnn, x)), seconds(peers.lightning_step(x, layers))
        yield Row(f"16 qubits, {layers}", ours, lightning[layers], LIGHTNING, at_least=2000)
        if peer := peers.tensorcircuit_step(x, layers):
            yield Row(f"16 qubits, {layers}", ours, seconds(peer), "TensorCircuit-NG", at_least=4)
        peer = seconds(peers.lightning_step(grey, layers))
        yield Row(f"16 qubits, {layers}, grey", seconds(step(qnn, grey)), peer, LIGHTNING, at_least=1000)
        peer = seconds(peers.lightning_step(x, layers, features=True))
        yield Row(f"16 qubits, {layers}, features", seconds(step(qnn.features, x)), peer, LIGHTNING, at_least=1000)
    full, wide = (step(QNN(width), peers.bits(32, width)) for width in (784, 7840))
    ours = seconds(full)
    yield Row("784 qubits, XX-ZZ", ours, lightning["XX-ZZ"], f"{LIGHTNING} at 16", at_least=1000)
    yield Row("7,840 qubits, time", seconds(wide), ours, "784 qubits", at_most=12)
    yield Row("7,840 qubits, memory", peak_bytes(wide), peak_bytes(full), "784 qubits", at_most=12, unit="bytes")

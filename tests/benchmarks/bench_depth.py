"""Shallow to deep at 16 data qubits: the default backend is never the slow choice."""

from pl_negsym import QNN
from tests.benchmarks import peers
from tests.benchmarks.harness import Row, seconds


def run():
    x = peers.bits(32, 16)
    for depth in (1, 2, 4, 6, 8, 10, 12, 16):
        qnn = QNN(16, layers=peers.alternating(depth))
        ours = seconds(lambda qnn=qnn: qnn(x).sum().backward(), 0.2, 1)
        peer = seconds(peers.lightning_step(x, qnn.layers), 0, 1)
        yield Row(f"`QNN`, 16 inputs, depth {depth}", ours, peer, "lightning.qubit", at_most=1.2)

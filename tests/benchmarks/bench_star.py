"""Forward plus backward through `QNN`, at batch 32 in float32."""

import torch

from pl_negsym import QNN
from tests.benchmarks import peers
from tests.benchmarks.harness import Row, peak_bytes, side_by_side

LIGHTNING = "lightning.qubit"


def step(call, x):
    return lambda: call(x).sum().backward()


def run():
    x, grey = peers.bits(32, 16), torch.rand(32, 16)
    for layers in ("XX-ZZ", "XX-ZZ-XX-ZZ"):
        qnn, name = QNN(16, layers=layers), f"`QNN`, 16 inputs, {layers}"
        yield Row(name, *side_by_side(step(qnn, x), peers.lightning_step(x, layers)), LIGHTNING, at_least=2000)
        if peer := peers.tensorcircuit_step(x, layers):
            yield Row(f"{name}, against a compiler", *side_by_side(step(qnn, x), peer), "TensorCircuit-NG", at_least=4)
        times = side_by_side(step(qnn, grey), peers.lightning_step(grey, layers))
        yield Row(f"{name}, grey values", *times, LIGHTNING, at_least=1000)
        times = side_by_side(step(qnn.features, x), peers.lightning_step(x, layers, features=True))
        yield Row(f"{name}, `features`", *times, LIGHTNING, at_least=1000)
    for width in (16, 784):
        times = side_by_side(*(step(model, peers.bits(32, width)) for model in (QNN(width), torch.nn.Linear(width, 1))))
        yield Row(f"`QNN`, {width} inputs, against a classical layer", *times, "`nn.Linear`", at_most=2.5)
    full, wide = (step(QNN(width), peers.bits(32, width)) for width in (784, 7840))
    times = side_by_side(full, peers.lightning_step(x, "XX-ZZ"))
    yield Row("`QNN`, 784 inputs, XX-ZZ", *times, f"{LIGHTNING} at 16 inputs", at_least=1000)
    yield Row("`QNN`, 7,840 inputs", *side_by_side(wide, full), "784 inputs", at_most=12)
    wider = step(QNN(78_400), peers.bits(32, 78_400))  # 784 inputs run in NumPy, which torch's profiler does not see
    yield Row("Memory at 78,400 inputs", peak_bytes(wider), peak_bytes(wide), "7,840 inputs", at_most=12, unit="bytes")

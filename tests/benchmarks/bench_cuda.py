"""The engines on a GPU against the CPU. Without a GPU there are no rows."""

import torch

from pl_negsym import QNN
from tests.benchmarks import peers
from tests.benchmarks.harness import Row, seconds


def step(device, rows, circuits, depth):
    qnn, x = QNN(784, circuits, peers.alternating(depth), device=device), torch.rand(rows, 784, device=device)
    return lambda: torch.autograd.grad(qnn(x).sum(), qnn.weights)[0].sum().item()


def run():
    cases = {"60,000 rows": (60_000, 1, 2), "256 circuits": (256, 256, 2), "8 layers": (32, 1, 8)}
    for name, case in cases.items() if torch.cuda.is_available() else ():
        yield Row(f"CUDA, grey, {name}", seconds(step("cuda", *case)), seconds(step("cpu", *case)), "CPU")

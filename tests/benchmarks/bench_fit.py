"""What the harness and the command add."""

import subprocess
import sys
from functools import partial

import torch

from pl_negsym import QNN, fit
from pl_negsym.data import load_mnist
from pl_negsym.training import hinge
from tests.benchmarks.harness import Row, seconds, side_by_side


def bare_epoch(model, x, y):
    """The same optimiser that `fit` picks, which is torch's fastest."""
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    for rows in torch.randperm(len(x)).split(32):
        optimizer.zero_grad()
        hinge(model(x[rows]), y[rows]).backward()
        optimizer.step()


def run():
    for size in (4, 28):
        qnn, train = QNN(size**2), load_mnist(size=size).train
        ours = partial(fit, qnn, train, "hinge", epochs=1, lr=1e-3, progress=False)
        times = side_by_side(ours, partial(bare_epoch, qnn, *train), rounds=5)
        yield Row(f"an epoch through fit, {size**2} qubits", *times, "a bare loop", at_most=1.2)
    command = [sys.executable, "-c", "from pl_negsym.cli import main; main()", "--help"]
    yield Row("pl-negsym --help", seconds(lambda: subprocess.run(command, capture_output=True, check=True)))

"""What the harness and the command add."""

import subprocess
import sys

import torch

from pl_negsym import QNN, fit
from pl_negsym.data import load_mnist
from pl_negsym.training import hinge
from tests.benchmarks.harness import Row, seconds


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
        bare = seconds(lambda qnn=qnn, train=train: bare_epoch(qnn, *train), 2)
        ours = seconds(lambda qnn=qnn, train=train: fit(qnn, train, "hinge", epochs=1, lr=1e-3, progress=False), 2)
        yield Row(f"an epoch through fit, {size**2} qubits", ours, bare, "a bare loop", at_most=1.2)
    command = [sys.executable, "-c", "from pl_negsym.cli import main; main()", "--help"]
    yield Row("pl-negsym --help", seconds(lambda: subprocess.run(command, capture_output=True, check=True)))

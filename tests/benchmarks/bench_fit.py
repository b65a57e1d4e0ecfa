"""What `fit` adds to a training step."""

from functools import partial

import torch

from pl_negsym import QNN, fit
from pl_negsym.data import load_mnist
from pl_negsym.training import hinge
from tests.benchmarks.harness import Row, side_by_side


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
        yield Row(
            f"An epoch of 12,049 images through `fit`, {size**2} inputs", *times, "a bare torch loop", at_most=1.2
        )

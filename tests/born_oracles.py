"""What the Born machine's tests compare with. None of it shares code with the package."""

import itertools

import pennylane as qp
import torch
from scipy import stats

from tests.oracles import float64


def strings(n):
    return torch.tensor(list(itertools.product([0, 1], repeat=n)))


def born_gates(weights, wires, rotations=("RY",), entangler="CNOT", after_layer=lambda wire: None):
    for layer in range(len(weights)):
        for k in range(len(wires) - 1) if layer else ():
            getattr(qp, entangler)([wires[k], wires[k + 1]])
        for k, wire in enumerate(wires):
            for j, name in enumerate(rotations):
                getattr(qp, name)(weights[layer, k, j], wire)
            after_layer(wire)


def born_probs(weights, *gates, device="default.qubit", **options):
    wires = range(weights.shape[1])

    @qp.qnode(qp.device(device, wires=wires), diff_method="backprop")
    def circuit():
        born_gates(weights, wires, *gates, **options)
        return qp.probs()

    with float64():
        return circuit()


def assert_fits(bits, probs):
    """Pearson's test of samples (k, n), with the rare strings pooled."""
    index = bits @ 2 ** torch.arange(bits.shape[-1] - 1, -1, -1)
    seen, expected = torch.bincount(index, minlength=len(probs)).double(), probs.detach().double() * len(bits)
    rare = expected < 5
    seen, expected = (torch.cat([counts[~rare], counts[rare].sum()[None] + 5]) for counts in (seen, expected))
    statistic = ((seen - expected).square() / expected).sum().item()
    assert stats.chi2.sf(statistic, len(seen) - 1) > 1e-3


def assert_averages_to(estimates, exact):
    """Independent estimates (runs, ...) are within 4.5 standard errors of `exact`, and those errors are small."""
    error = estimates.std(0) / len(estimates) ** 0.5
    assert ((estimates.mean(0) - exact).abs() <= 4.5 * error + 1e-9).all()
    assert error.max() < 0.03 * exact.abs().max()

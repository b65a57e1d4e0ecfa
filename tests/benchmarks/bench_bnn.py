"""A training step of a Bayesian binary network, beside a classical mean-field one in plain torch."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

from pl_negsym import BornMachine
from pl_negsym.bayes import BayesianNetwork, BinaryMLP
from pl_negsym.engines.limits import memory_limit
from tests.benchmarks.harness import Row, peak_bytes, seconds, side_by_side

EXAMPLES = 60_000
PEER = "mean-field"


class MeanField(nn.Module):
    """One sample a step, the exact KL term, real biases and learned scales: all that ours has but the circuit."""

    def __init__(self, sizes):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(before, after) for before, after in pairwise(sizes))
        self.log_gains = nn.Parameter(torch.zeros(len(self.layers)))

    def objective(self, x, y):
        divergence = 0
        for layer, gain in zip(self.layers, self.log_gains.exp(), strict=True):
            plus = layer.weight.sigmoid()
            sample = (torch.rand_like(plus) < plus).float()
            weight = (sample + (plus - plus.detach()) - 0.5) * (2 * gain * layer.in_features**-0.5)
            divergence += (plus * layer.weight - functional.softplus(layer.weight)).sum()
            logits = functional.linear(x, weight, layer.bias)
            x = logits.relu()
        return functional.cross_entropy(logits, y) + divergence / EXAMPLES


def ours(sizes, **born):
    network = BinaryMLP(sizes, likelihood="categorical")
    return BayesianNetwork(network, BornMachine(network.n_weights, **born) if born else None, n_examples=EXAMPLES)


def step_of(model, sizes, rows):
    x, y = torch.rand(rows, sizes[0]).round(), torch.randint(sizes[-1], (rows,))
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def step():
        optimizer.zero_grad()
        model.objective(x, y).backward()
        optimizer.step()

    return step


def run():
    mnist, deep = [784, 256, 10], [784, 2048, 2048, 2048, 10]
    for sizes, rows, born, target in (
        (mnist, 256, {}, 5),
        (mnist, 128, {}, 5),
        (mnist, 256, {"depth": 0}, None),
        (mnist, 256, {"block": 8}, None),
        ([64, 64, 10], 128, {}, None),
        (deep, 256, {}, None),
    ):
        times = side_by_side(*(step_of(model, sizes, rows) for model in (ours(sizes, **born), MeanField(sizes))))
        settings = [f"`{name}={value}`" for name, value in born.items()]
        name = ", ".join(["-".join(map(str, sizes)), f"batch {rows}", *settings])
        yield Row(name, *times, PEER, at_most=target)
    yield Row(
        "The largest one's peak memory",
        peak_bytes(step_of(ours(deep), deep, 256)),
        at_most=memory_limit(),
        unit="bytes",
    )
    for sizes in ([8, 2], [10, 2]):
        yield Row(f"{sizes[0] * 2} weights, batch 2,000", seconds(step_of(ours(sizes), sizes, 2000)))

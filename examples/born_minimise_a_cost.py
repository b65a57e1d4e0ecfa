"""Minimise a cost over bit strings: a large cut of a random graph. Descent may stop at a local optimum."""

import torch

from pl_negsym import BornMachine, fit

torch.manual_seed(0)
is_edge = (torch.rand(16, 16) < 0.3).triu(diagonal=1)
first, second = is_edge.nonzero(as_tuple=True)  # the two ends of each edge


def cut(bits):
    """The number of edges that cross between two groups of nodes, where bit k gives the group of node k."""
    return (bits[..., first] != bits[..., second]).sum(-1)


born = BornMachine(16, depth=2)
table = born.distribution().tabulate(cut)  # past 20 bits, pass the function itself, and samples are used
fit(born, None, objective=lambda born: -born.expectation(table), epochs=200, lr=0.03, progress=False)

best_sampled = cut(born.sample(100)).max()
print(f"best of 100 samples: {best_sampled} edges; brute force: {table.max():.0f}")

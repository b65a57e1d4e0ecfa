"""Products along a chain of matrices (rows or 1, sites, ..., size, size), taken from left to right.

They work in pairwise rounds and never divide, so their derivatives are right to any order.
"""

import itertools

import torch
from torch import Tensor

# A round multiplies whole matrices, and a step only what starts the chain. Past this ratio of their sizes, the rounds'
# arithmetic costs more than the calls that they save.
_MOST_WASTE = 16


def product(matrices: Tensor) -> Tensor:
    """The product (rows or 1, ..., size, size) of all the sites."""
    leftovers = []
    while (count := matrices.shape[1]) > 1:
        if count % 2:
            matrices, last = matrices.split([count - 1, 1], 1)
            leftovers.append(last)
        left, right = matrices.unflatten(1, (-1, 2)).unbind(2)
        matrices = left @ right
    for last in reversed(leftovers):
        matrices = matrices @ last
    return matrices.squeeze(1)


def product_of_choices(options: Tensor, choices: Tensor) -> Tensor:
    """`product` for many rows, each of which makes its choices (rows, sites) among options (count, sites, ...).

    Neighbours are first multiplied out for every pair of options, while there are fewer pairs than rows.
    """
    while (count := len(options)) ** 2 <= len(choices) and options.shape[1] > 1:
        if options.shape[1] % 2:
            identity = torch.eye(options.shape[-1], dtype=options.dtype, device=options.device)
            options = torch.cat([options, identity.expand(count, 1, *options.shape[2:])], 1)
            choices = torch.cat([choices, choices[:, :1]], 1)
        options = (options[:, None, ::2] @ options[None, :, 1::2]).flatten(0, 1)
        choices = count * choices[:, ::2] + choices[:, 1::2]
    n = options.shape[1]
    places = n * choices + torch.arange(n, device=choices.device)
    return product(options.flatten(0, 1).index_select(0, places.flatten()).unflatten(0, choices.shape))


def _in_rounds(first: Tensor, matrices: Tensor) -> Tensor:
    n = matrices.shape[1]
    if n == 1:
        return first
    if n % 2:
        matrices = torch.cat([matrices, matrices[:, -1:]], 1)  # the last matrix is never used
    even, odd = matrices.unflatten(1, (-1, 2)).unbind(2)
    before_even = _in_rounds(first, even @ odd)
    return torch.stack([before_even, before_even @ even], 2).flatten(1, 2)[:, :n]


def prefixes(first: Tensor, matrices: Tensor) -> Tensor:
    """For each site, `first` (height, size) times all the sites before it: (rows or 1, sites, ..., height, size)."""
    first = first.expand(len(matrices), 1, *matrices.shape[2:-2], -1, -1)
    if first.shape[-1] <= _MOST_WASTE * first.shape[-2]:
        return _in_rounds(first, matrices)
    return torch.cat(list(itertools.accumulate(matrices.split(1, 1)[:-1], torch.matmul, initial=first)), 1)


def suffixes(last: Tensor, matrices: Tensor) -> Tensor:
    """For each site, all the sites after it times `last` (size, width)."""
    return prefixes(last.mT, matrices.flip(1).mT).flip(1).mT

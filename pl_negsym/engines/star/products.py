"""Products over the first axis, as pairwise trees.

They never divide, so derivatives of every order are right where a factor is zero. Those of `torch.prod` and
`torch.cumprod` are not.
"""

import torch
from torch import Tensor


def product(factors: Tensor) -> Tensor:
    """(n, ...) -> (...)."""
    leftovers = []
    while (count := factors.shape[0]) > 1:
        left, right, *odd = factors.split_with_sizes([count // 2] * 2 + [1] * (count % 2))
        factors = left * right
        leftovers += odd
    for leftover in leftovers:
        factors = factors * leftover
    return factors.squeeze(0)


def leave_one_out(factors: Tensor) -> Tensor:
    """(n, ...) -> (n, ...): entry k is the product of all factors but the k-th."""
    half, odd = divmod(factors.shape[0], 2)
    if not half:
        return torch.ones_like(factors)
    left, right, last = factors.split_with_sizes([half, half, odd])
    pairs = left * right
    of_pairs, of_last = leave_one_out(torch.cat([pairs, last]) if odd else pairs).split_with_sizes([half, odd])
    return torch.cat([of_pairs * right, of_pairs * left, of_last])

"""Products over the first axis, as pairwise trees.

They never divide, so derivatives of every order are right where a factor is zero. Those of `torch.prod` and
`torch.cumprod` are not.
"""

import torch
from torch import Tensor


def product(factors: Tensor) -> Tensor:
    """The product (...) of `factors` (n, ...). Each round multiplies the first half by the second."""
    leftovers = []
    while factors.shape[0] > 1:
        half, odd = divmod(factors.shape[0], 2)
        if odd:
            left, right, last = factors.split_with_sizes([half, half, 1])
            leftovers.append(last)
        else:
            left, right = factors.split_with_sizes([half, half])
        factors = left * right
    for leftover in leftovers:
        factors = factors * leftover
    return factors.squeeze(0)


def leave_one_out(factors: Tensor) -> Tensor:
    """For each k, the product of all `factors` (n, ...) but the k-th. The result has their shape.

    The factors are paired up. To leave one out, leave out its pair and multiply by its partner.
    """
    half, odd = divmod(factors.shape[0], 2)
    if not half:
        return torch.ones_like(factors)
    left, right, last = factors.split_with_sizes([half, half, odd])
    pairs = left * right
    if odd:
        pairs = torch.cat([pairs, last])
    without_pair, without_last = leave_one_out(pairs).split_with_sizes([half, odd])
    return torch.cat([without_pair * right, without_pair * left, without_last])

"""torch's own distributions as distributions over bit strings."""

import torch
from torch.distributions import Bernoulli, Independent

from pl_negsym.distributions.base import BitDistribution
from pl_negsym.distributions.blocks import BlockDistribution
from pl_negsym.distributions.table import TableDistribution


def as_bit_distribution(distribution: object) -> BitDistribution | None:
    """A distribution as a `BitDistribution`, or `None` if it is none.

    torch's `Bernoulli` with a probability for each bit, bare or inside `Independent`, becomes blocks of one bit.
    """
    if isinstance(distribution, BitDistribution):
        return distribution
    if type(distribution) is Independent and distribution.reinterpreted_batch_ndims == 1:
        distribution = distribution.base_dist
    if type(distribution) is not Bernoulli or not distribution.batch_shape:
        return None
    ones = distribution.probs
    table = torch.stack([1 - ones, ones]).movedim(0, -1)
    return BlockDistribution([TableDistribution(table)])

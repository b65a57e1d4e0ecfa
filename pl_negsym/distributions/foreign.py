"""torch's own distributions as distributions over bit strings."""

import torch
from torch.distributions import Bernoulli, Distribution, Independent

from pl_negsym.distributions.base import BitDistribution
from pl_negsym.distributions.blocks import BlockDistribution
from pl_negsym.distributions.table import TableDistribution


def as_bit_distribution(distribution: object) -> BitDistribution | None:
    """One of ours as it is, and a `Bernoulli` with a probability for each bit as blocks of one. Otherwise `None`."""
    if isinstance(distribution, BitDistribution):
        return distribution
    inner: Distribution | object = distribution
    if type(distribution) is Independent and distribution.reinterpreted_batch_ndims == 1:
        inner = distribution.base_dist
    if type(inner) is not Bernoulli or not inner.batch_shape:
        return None
    table = torch.stack([1 - inner.probs, inner.probs]).movedim(0, -1)
    return BlockDistribution([TableDistribution(table)])

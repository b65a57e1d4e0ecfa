"""The Kullback-Leibler divergence between distributions over bit strings, for torch's `kl_divergence`."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Bernoulli, Independent, register_kl

from pl_negsym.distributions.base import EXACT_MAX_BITS, BitDistribution, Marginals, entropy_of
from pl_negsym.distributions.blocks import BlockDistribution
from pl_negsym.distributions.chain import ChainDistribution
from pl_negsym.distributions.foreign import as_bit_distribution
from pl_negsym.engines import tables
from pl_negsym.tensors import eager

_SURELY_POSSIBLE = 1e-12  # a smaller probability may be a zero that has been rounded


def _mean_log(of_q: list[Marginals], of_p: list[Marginals], roughly: bool) -> Tensor:
    """E_q[log p], from tables of the same bits."""
    total: Any = 0
    for (q, sign), (p, _) in zip(of_q, of_p, strict=True):
        p = p.to(q)
        total = total + sign * (q * tables.log(p)).sum((-2, -1))
        if not roughly:
            total = total.masked_fill(((p == 0) & (q > _SURELY_POSSIBLE)).flatten(-2).any(-1), -math.inf)
    return total


def _single_bits(q: BitDistribution) -> list[Marginals]:
    mean = q.mean
    return [Marginals(torch.stack([1 - mean, mean], -1))]


def _shared_marginals(
    q: BitDistribution, p: BitDistribution, roughly: bool
) -> tuple[list[Marginals], list[Marginals]] | None:
    """The tables that decide p, and q's tables of the same bits, if those can be had."""
    if p.block == 1:
        return _single_bits(q), _single_bits(p)
    if isinstance(q, ChainDistribution) and isinstance(p, ChainDistribution) and q.is_in_order:
        order = p.order if p.order is not None or not roughly else q.rough_order
        if order is not None and p.is_in_order:
            return q.as_markov_chain(order), p.as_markov_chain(order)
    if q.n <= EXACT_MAX_BITS:
        return [Marginals(q.probs()[..., None, :])], [Marginals(p.probs()[..., None, :])]
    return None


def mean_log_prob(q: BitDistribution, p: BitDistribution, *, roughly: bool = False) -> Tensor | None:
    """E_q[log p] for each task, or `None` if only samples can tell. `roughly` is as for `marginals`."""
    if isinstance(q, BlockDistribution) and isinstance(p, BlockDistribution) and q.block == p.block:
        each = [mean_log_prob(own, other, roughly=roughly) for own, other in zip(q.groups, p.groups, strict=True)]
        known = [own.sum(-1) for own in each if own is not None]
        return torch.stack(known).sum(0) if len(known) == len(each) else None
    shared = _shared_marginals(q, p, roughly)
    return None if shared is None else _mean_log(*shared, roughly)


@register_kl(BitDistribution, BitDistribution)
@register_kl(BitDistribution, Bernoulli)
@register_kl(BitDistribution, Independent)
@register_kl(Bernoulli, BitDistribution)
@register_kl(Independent, BitDistribution)
@eager
def _divergence(first: Any, second: Any) -> Tensor:
    q, p = as_bit_distribution(first), as_bit_distribution(second)
    if q is None or p is None or q.n != p.n:
        raise ValueError(f"kl_divergence needs two distributions over strings of one length, not {first} and {second}.")
    q.require_exact("The KL divergence")
    p.require_exact("The KL divergence")
    no_exact_form = NotImplementedError(
        f"This KL divergence over {q.n:,} bits has no exact form. That needs the same blocks of at most "
        f"{EXACT_MAX_BITS} bits, Markov chains, or independent bits in the second. "
        "Estimate it as (q.log_prob(bits) - p.log_prob(bits)).mean(0), with bits = q.sample(1000)."
    )
    try:
        entropy = entropy_of(q.marginals())
    except NotImplementedError:
        raise no_exact_form from None
    mean_log = mean_log_prob(q, p)
    if mean_log is None:
        raise no_exact_form
    return -entropy - mean_log

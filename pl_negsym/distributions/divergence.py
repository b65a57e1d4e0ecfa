"""The Kullback-Leibler divergence between distributions over bit strings, for torch's `kl_divergence`."""

import functools
import math

import torch
from torch import Tensor
from torch.distributions import Bernoulli, Distribution, Independent, register_kl

from pl_negsym.distributions.base import EXACT_MAX_BITS, BitDistribution
from pl_negsym.distributions.blocks import BlockDistribution
from pl_negsym.distributions.chain import ChainDistribution
from pl_negsym.distributions.entropy import Marginals, entropy_of
from pl_negsym.distributions.foreign import as_bit_distribution
from pl_negsym.engines import tables
from pl_negsym.tensors import eager

_SURELY_POSSIBLE = 1e-12  # a smaller probability may be a zero that has been rounded


def _mean_log_from_marginals(of_q: list[Marginals], of_p: list[Marginals], roughly: bool) -> Tensor:
    """E_q[log p], from marginals of the same bits. Unless `roughly`, it is -inf where q allows what p forbids."""
    terms = []
    for (q_probs, sign), (p_probs, _) in zip(of_q, of_p, strict=True):
        p_probs = p_probs.to(q_probs)
        term = sign * (q_probs * tables.log(p_probs)).sum((-2, -1))
        if not roughly:
            is_forbidden = (p_probs == 0) & (q_probs > _SURELY_POSSIBLE)
            term = term.masked_fill(is_forbidden.flatten(-2).any(-1), -math.inf)
        terms.append(term)
    return functools.reduce(torch.add, terms)


def _single_bits(q: BitDistribution) -> list[Marginals]:
    mean = q.mean
    return [Marginals(torch.stack([1 - mean, mean], -1))]


def _whole_string(q: BitDistribution) -> list[Marginals]:
    return [Marginals(q.probs()[..., None, :])]


def _shared_marginals(
    q: BitDistribution, p: BitDistribution, roughly: bool
) -> tuple[list[Marginals], list[Marginals]] | None:
    """The marginals of q and of p on the runs of bits that decide p, if those can be had."""
    if p.block == 1:
        return _single_bits(q), _single_bits(p)
    if isinstance(q, ChainDistribution) and isinstance(p, ChainDistribution) and q.is_in_order and p.is_in_order:
        order = p.order
        if order is None and roughly:
            order = q.rough_order
        if order is not None:
            return q.as_markov_chain(order), p.as_markov_chain(order)
    if q.n <= EXACT_MAX_BITS:
        return _whole_string(q), _whole_string(p)
    return None


def mean_log_prob(q: BitDistribution, p: BitDistribution, *, roughly: bool = False) -> Tensor | None:
    """E_q[log p] for each task, or `None` if only samples can tell. `roughly` is as for `marginals`."""
    if isinstance(q, BlockDistribution) and isinstance(p, BlockDistribution) and q.block == p.block:
        group_sums = []
        for q_group, p_group in zip(q.groups, p.groups, strict=True):
            by_block = mean_log_prob(q_group, p_group, roughly=roughly)
            if by_block is None:
                return None
            group_sums.append(by_block.sum(-1))
        return torch.stack(group_sums).sum(0)

    shared = _shared_marginals(q, p, roughly)
    if shared is None:
        return None
    return _mean_log_from_marginals(*shared, roughly)


@register_kl(BitDistribution, BitDistribution)
@register_kl(BitDistribution, Bernoulli)
@register_kl(BitDistribution, Independent)
@register_kl(Bernoulli, BitDistribution)
@register_kl(Independent, BitDistribution)
@eager
def _divergence(first: Distribution, second: Distribution) -> Tensor:
    """KL(q || p) = -H(q) - E_q[log p]."""
    q = as_bit_distribution(first)
    p = as_bit_distribution(second)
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

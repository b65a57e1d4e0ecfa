"""Distributions over a chain of bits, held as a matrix product state."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from pl_negsym.distributions.chain import ChainDistribution
from pl_negsym.engines import tables
from pl_negsym.engines.mps import bits as mps
from pl_negsym.engines.mps import marginals, parities
from pl_negsym.engines.mps.observables import right_canonical
from pl_negsym.engines.mps.parities import ZWord
from pl_negsym.engines.precision import widened
from pl_negsym.randomness import drawing_from
from pl_negsym.tensors import eager


def _viterbi(states: Tensor) -> Tensor:
    """The likeliest string (states, n) of each Markov chain (states, n, D, 2, D), by Viterbi's algorithm.

    The bond of such a chain is the *context*: the last few bits, on which the next one depends.
    """
    n_contexts = states.shape[-1]
    steps = states.detach().abs().log().unbind(1)  # each is (states, context, bit, next context)

    # Backwards: the most that the bits after each site can add, from each context.
    best_after = [torch.zeros_like(steps[0][:, :, 0, 0])]
    for step in reversed(steps[1:]):
        totals = step + best_after[-1][:, None, None]
        best_after.append(totals.amax((2, 3)))
    best_after.reverse()

    # Forwards: at each site, take the bit and the next context that reach it.
    each_state = torch.arange(len(states), device=states.device)
    context = torch.zeros_like(each_state)
    bits = []
    for step, after in zip(steps, best_after, strict=True):
        totals = step[each_state, context] + after[:, None]  # (states, bit, next context)
        best = totals.flatten(1).argmax(1)
        bits.append(best // n_contexts)
        context = best % n_contexts
    return torch.stack(bits, -1)


class MatrixProductDistribution(ChainDistribution):
    """The Born distribution of a matrix product state: a string's probability is its amplitude's squared modulus.

    Args:
        sites: The state's tensors (*tasks, n, D, 2, D): left bond, the bit's value, right bond.
        readout: The probability that each bit is reported flipped.
        bit_of_site: Which bit of a string each site gives, if that is not the site's own number.
        is_canonical: Whether the sites are right-canonical already.
        order: The number of bits before it that each bit depends on, if the bits are known to be a Markov chain.
    """

    def __init__(
        self,
        sites: Tensor,
        readout: float = 0.0,
        bit_of_site: Sequence[int] | None = None,
        is_canonical: bool = True,
        order: int | None = None,
    ) -> None:
        super().__init__(sites, readout, bit_of_site, order)
        self._is_canonical = is_canonical

    @property
    def depth(self) -> int:
        return self._bond.bit_length() - 1  # each layer doubles the bond

    def _table_by_site(self) -> Tensor:
        return tables.flip_table(mps.probs(self._sites), self._readout)

    def _with_environments(self) -> tuple[Tensor, Tensor, Tensor]:
        """The sites, and for each the contraction of all those to its left and of all those to its right."""
        states = widened(self._states)
        lefts = marginals.left_environments(states)
        rights = marginals.right_environments(states, self._is_canonical)
        return states, lefts, rights

    @eager
    def draw(self, k: int) -> Tensor:
        sites = self._sites if self._is_canonical else right_canonical(self._sites)
        with drawing_from(self.stream):
            reported = tables.flip_bits(mps.sample(sites, k), self._readout)
        return self._by_bit(reported)

    @eager
    def score(self, bits: Tensor) -> Tensor:
        return mps.log_prob(widened(self._sites), self._by_site(bits), self._readout).to(self.dtype)

    def _evidence(self, bits: Tensor, known: Tensor) -> Tensor:
        """How likely what is known of each bit is, if the true bit is 0 and if it is 1: (states, K, n, 2)."""
        one_hot = functional.one_hot(self._by_site(bits), 2).to(self.dtype)
        likelihoods = tables.flip_table(one_hot, self._readout)
        evidence = torch.where(self._by_site(known)[..., None], likelihoods, 1.0)
        return evidence.reshape(self.batch_shape.numel(), *evidence.shape[-3:])

    def score_known(self, bits: Tensor, known: Tensor) -> Tensor:
        scores = marginals.log_evidence(widened(self._states), widened(self._evidence(bits, known)))
        return scores.view(bits.shape[:-1]).to(self.dtype)

    def draw_given(self, k: int, bits: Tensor, known: Tensor) -> Tensor:
        with drawing_from(self.stream):
            drawn = marginals.sample_given(self._states, self._evidence(bits, known), k)
            reported = tables.flip_bits(drawn, self._readout)
        reported = self._by_bit(reported).view(*bits.shape[:-1], k, self.n)
        return torch.where(known[..., None, :], bits[..., None, :], reported)

    def windows(self, width: int) -> Tensor:
        probs = tables.non_negative(marginals.windows(*self._with_environments(), width))
        reported = tables.flip_table(probs, self._readout)
        return reported.view(*self.batch_shape, *probs.shape[1:]).to(self.dtype)

    @property
    def mode(self) -> Tensor:
        """The likeliest string (*tasks, n). For a Markov chain it is exact at any width."""
        if self.order == 0:
            return (self.mean > 0.5).long()
        if self.order is None:
            return super().mode
        return _viterbi(self._states).view(*self.batch_shape, self.n)

    def likeliest(self) -> Tensor:
        if self.order is not None:
            return self.mode
        if self.rough_order is None:
            return super().likeliest()
        sites = self._states if self._is_canonical else right_canonical(self._states)
        return self._by_bit(marginals.beam_search(sites)).view(*self.batch_shape, self.n)

    def z_means(self, words: tuple[ZWord, ...]) -> Tensor:
        means = parities.z_means(*self._with_environments(), self._on_sites(words))
        if self._readout:  # a flip with probability p shrinks each Z by 1 - 2 p
            shrinkage = [(1 - 2 * self._readout) ** len(word) for word in words]
            means = means * means.new_tensor(shrinkage)
        return means.view(*self.batch_shape, -1).to(self.dtype)

    @eager
    def exact_mean(self, table: Tensor) -> Tensor:
        fits_tasks = table.ndim <= 1 or table.shape[:-1] == self.batch_shape
        if not self.is_in_order or not fits_tasks:
            return super().exact_mean(table)
        return mps.expectation(self._sites, tables.flip_table(table, self._readout))

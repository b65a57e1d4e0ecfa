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


class MatrixProductDistribution(ChainDistribution):
    """The Born distribution of a matrix product state.

    It takes the arguments of `ChainDistribution`, and `is_canonical`: whether the sites are right-canonical already.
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
        return self._sites.shape[-1].bit_length() - 1

    def _table_by_site(self) -> Tensor:
        return tables.flip_table(mps.probs(self._sites), self._readout)

    def _with_environments(self) -> tuple[Tensor, Tensor, Tensor]:
        states = widened(self._states)
        return states, marginals.left_environments(states), marginals.right_environments(states, self._is_canonical)

    @eager
    def draw(self, k: int) -> Tensor:
        sites = self._sites if self._is_canonical else right_canonical(self._sites)
        with drawing_from(self.stream):
            return self._by_bit(tables.flip_bits(mps.sample(sites, k), self._readout))

    @eager
    def score(self, bits: Tensor) -> Tensor:
        return mps.log_prob(widened(self._sites), self._by_site(bits), self._readout).to(self.dtype)

    def _evidence(self, bits: Tensor, known: Tensor) -> Tensor:
        """How likely each reported bit is, if the true one is 0 and if it is 1."""
        reported = tables.flip_table(functional.one_hot(self._by_site(bits), 2).to(self.dtype), self._readout)
        evidence = torch.where(self._by_site(known)[..., None], reported, 1.0)
        return evidence.reshape(self.batch_shape.numel(), *evidence.shape[-3:])

    def score_known(self, bits: Tensor, known: Tensor) -> Tensor:
        scores = marginals.log_evidence(widened(self._states), widened(self._evidence(bits, known)))
        return scores.view(bits.shape[:-1]).to(self.dtype)

    def draw_given(self, k: int, bits: Tensor, known: Tensor) -> Tensor:
        with drawing_from(self.stream):
            drawn = marginals.sample_given(self._states, self._evidence(bits, known), k)
            drawn = self._by_bit(tables.flip_bits(drawn, self._readout)).view(*bits.shape[:-1], k, self.n)
        return torch.where(known[..., None, :], bits[..., None, :], drawn)

    def windows(self, width: int) -> Tensor:
        found = tables.non_negative(marginals.windows(*self._with_environments(), width))
        return tables.flip_table(found, self._readout).view(*self.batch_shape, *found.shape[1:]).to(self.dtype)

    @property
    def mode(self) -> Tensor:
        """Exact at any width for a Markov chain, by Viterbi's algorithm."""
        if self.order == 0:
            return (self.mean > 0.5).long()
        if self.order is None:
            return super().mode
        steps = self._states.detach().abs().log().unbind(1)  # each (states, context, bit, next context)
        ahead = [torch.zeros_like(steps[0][:, :, 0, 0])]  # the best that the bits to come can add, from each context
        for step in steps[:0:-1]:
            ahead.append((step + ahead[-1][:, None, None]).amax((2, 3)))
        states = torch.arange(len(steps[0]), device=self.device)
        context, bond, bits = torch.zeros_like(states), self._sites.shape[-1], []
        for step, later in zip(steps, reversed(ahead), strict=True):
            best = (step[states, context] + later[:, None]).flatten(1).argmax(1)
            bits.append(best // bond)
            context = best % bond
        return torch.stack(bits, -1).view(*self.batch_shape, self.n)

    def likeliest(self) -> Tensor:
        if self.order is not None:
            return self.mode
        if self.rough_order is None:
            return super().likeliest()
        sites = self._states if self._is_canonical else right_canonical(self._states)
        return self._by_bit(marginals.beam_search(sites)).view(*self.batch_shape, self.n)

    def z_means(self, words: tuple[ZWord, ...]) -> Tensor:
        means = parities.z_means(*self._with_environments(), self._on_sites(words))
        if self._readout:
            means = means * means.new_tensor([(1 - 2 * self._readout) ** len(word) for word in words])
        return means.view(*self.batch_shape, -1).to(self.dtype)

    @eager
    def exact_mean(self, table: Tensor) -> Tensor:
        if self._bit_of_site is not None or (table.ndim > 1 and table.shape[:-1] != self.batch_shape):
            return super().exact_mean(table)
        return mps.expectation(self._sites, tables.flip_table(table, self._readout))

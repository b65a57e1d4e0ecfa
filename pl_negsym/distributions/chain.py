"""Distributions over a chain of bits, held as a matrix product state."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pl_negsym.distributions.base import BitDistribution, Marginals
from pl_negsym.engines import tables
from pl_negsym.engines.mps import bits as mps
from pl_negsym.engines.mps import marginals, parities
from pl_negsym.engines.mps.observables import right_canonical
from pl_negsym.engines.mps.parities import ZWord
from pl_negsym.randomness import drawing_from
from pl_negsym.tensors import eager

# A rough entropy lets each bit depend on this many before it, for each layer of entanglers.
_ROUGH_ORDER = 3
_MAX_ROUGH_ORDER = 6
# One table of all strings is exact, and is taken while it is this small, or has this few entries for each state.
_SMALL_TABLES, _SMALL_TABLE = 2**20, 2**9


class MatrixProductDistribution(BitDistribution):
    """The Born distribution of a matrix product state.

    Args:
        sites: (*tasks, n, D, 2, D).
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
        super().__init__(sites.shape[:-4], sites.shape[-4], sites.real)
        self._sites = sites
        self._readout = readout
        self._is_canonical = is_canonical
        self._bit_of_site = None
        if bit_of_site is not None and list(bit_of_site) != list(range(self.n)):
            self._bit_of_site = list(bit_of_site)
        self.order = 0 if sites.shape[-1] == 1 else order

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        expanded = copy.copy(self)
        expanded._sites = self._sites.expand(*batch_shape, -1, -1, -1, -1)
        expanded._batch_shape = torch.Size(batch_shape)
        return expanded

    def _by_site(self, by_bit: Tensor) -> Tensor:
        return by_bit if self._bit_of_site is None else by_bit[..., self._bit_of_site]

    def _by_bit(self, by_site: Tensor) -> Tensor:
        return by_site if self._bit_of_site is None else by_site[..., np.argsort(self._bit_of_site).tolist()]

    @property
    def _states(self) -> Tensor:
        """The sites with one axis for all tasks."""
        return self._sites.reshape(-1, *self._sites.shape[-4:])

    def _with_environments(self) -> tuple[Tensor, Tensor, Tensor]:
        states = self._states
        return states, marginals.left_environments(states), marginals.right_environments(states, self._is_canonical)

    @eager
    def probs(self) -> Tensor:
        table = tables.flip_table(mps.probs(self._sites), self._readout)
        if self._bit_of_site is None:
            return table
        axes = [0, *(1 + np.argsort(self._bit_of_site)).tolist()]
        return table.reshape(-1, *[2] * self.n).permute(axes).reshape(table.shape)

    @eager
    def draw(self, k: int) -> Tensor:
        sites = self._sites if self._is_canonical else right_canonical(self._sites)
        with drawing_from(self.stream):
            return self._by_bit(tables.flip_bits(mps.sample(sites, k), self._readout))

    @eager
    def score(self, bits: Tensor) -> Tensor:
        return mps.log_prob(self._sites, self._by_site(bits), self._readout)

    def _evidence(self, bits: Tensor, known: Tensor) -> Tensor:
        """How likely each reported bit is, if the true one is 0 and if it is 1."""
        reported = tables.flip_table(functional.one_hot(self._by_site(bits), 2).to(self.dtype), self._readout)
        evidence = torch.where(self._by_site(known)[..., None], reported, 1.0)
        return evidence.reshape(self.batch_shape.numel(), *evidence.shape[-3:])

    def score_known(self, bits: Tensor, known: Tensor) -> Tensor:
        return marginals.log_evidence(self._states, self._evidence(bits, known)).view(bits.shape[:-1])

    def draw_given(self, k: int, bits: Tensor, known: Tensor) -> Tensor:
        with drawing_from(self.stream):
            drawn = marginals.sample_given(self._states, self._evidence(bits, known), k)
            drawn = self._by_bit(tables.flip_bits(drawn, self._readout)).view(*bits.shape[:-1], k, self.n)
        return torch.where(known[..., None, :], bits[..., None, :], drawn)

    def windows(self, width: int) -> Tensor:
        """The tables (*tasks, n - width + 1, 2**width) of each run of `width` neighbouring sites."""
        found = tables.non_negative(marginals.windows(*self._with_environments(), width))
        return tables.flip_table(found, self._readout).view(*self.batch_shape, *found.shape[1:])

    @property
    @eager
    def mean(self) -> Tensor:
        return self._by_bit(self.windows(1)[..., 1])

    def as_markov_chain(self, order: int) -> list[Marginals]:
        """The marginals of the Markov chain of this order that is nearest: windows, less their overlaps."""
        whole = self.windows(min(order + 1, self.n))
        overlaps = whole[..., 1:, :].unflatten(-1, (-1, 2)).sum(-1)
        return [Marginals(whole), Marginals(overlaps, -1)]

    @property
    def is_in_order(self) -> bool:
        """Whether neighbouring sites are neighbouring bits."""
        return self._bit_of_site is None

    @property
    def rough_order(self) -> int | None:
        """The order of a Markov chain that can stand in for this one, or `None` if the whole table is cheap."""
        if 1 << self.n <= _SMALL_TABLE or self.batch_shape.numel() << self.n <= _SMALL_TABLES:
            return None
        depth = self._sites.shape[-1].bit_length() - 1
        return min(_ROUGH_ORDER * depth, _MAX_ROUGH_ORDER)

    def marginals(self, *, roughly: bool = False) -> list[Marginals]:
        order = self.rough_order if roughly and self.order is None else self.order
        return super().marginals() if order is None else self.as_markov_chain(order)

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
        if self._bit_of_site is not None:
            site_of = np.argsort(self._bit_of_site).tolist()
            words = tuple(tuple(sorted(site_of[bit] for bit in word)) for word in words)
        means = parities.z_means(*self._with_environments(), words)
        if self._readout:
            means = means * means.new_tensor([(1 - 2 * self._readout) ** len(word) for word in words])
        return means.view(*self.batch_shape, -1)

    @eager
    def exact_mean(self, table: Tensor) -> Tensor:
        if self._bit_of_site is not None or (table.ndim > 1 and table.shape[:-1] != self.batch_shape):
            return super().exact_mean(table)
        return mps.expectation(self._sites, tables.flip_table(table, self._readout))

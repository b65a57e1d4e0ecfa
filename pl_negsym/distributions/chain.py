"""What the distributions over a chain of bits have in common."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from pl_negsym.distributions.base import BitDistribution, Marginals
from pl_negsym.engines.mps.parities import ZWord
from pl_negsym.tensors import eager

# A rough entropy lets each bit depend on this many before it, for each layer of entanglers.
_ROUGH_ORDER = 3
_MAX_ROUGH_ORDER = 6
# One table of all strings is exact, and is taken while it is this small, or has this few entries for each state.
_SMALL_TABLES, _SMALL_TABLE = 2**20, 2**9


class ChainDistribution(BitDistribution):
    """A distribution in which each bit has a site, and depends on the others only through that site's two bonds.

    Args:
        sites: (*tasks, n, D, 2, D).
        readout: The probability that each bit is reported flipped.
        bit_of_site: Which bit of a string each site gives, if that is not the site's own number.
        order: The number of bits before it that each bit depends on, if the bits are known to be a Markov chain.
    """

    def __init__(
        self, sites: Tensor, readout: float = 0.0, bit_of_site: Sequence[int] | None = None, order: int | None = None
    ) -> None:
        super().__init__(sites.shape[:-4], sites.shape[-4], sites.real)
        self._sites = sites
        self._readout = readout
        self._bit_of_site = None
        if bit_of_site is not None and list(bit_of_site) != list(range(self.n)):
            self._bit_of_site = list(bit_of_site)
        self.order = 0 if sites.shape[-1] == 1 else order

    @property
    @abstractmethod
    def depth(self) -> int:
        """The layers of entanglers that would give it its bond."""

    @abstractmethod
    def windows(self, width: int) -> Tensor:
        """The tables (*tasks, n - width + 1, 2**width) of each run of `width` neighbouring sites."""

    @abstractmethod
    def _table_by_site(self) -> Tensor:
        """`probs`, with the bits in the order of the sites."""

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

    def _on_sites(self, words: tuple[ZWord, ...]) -> tuple[ZWord, ...]:
        if self._bit_of_site is None:
            return words
        site_of = np.argsort(self._bit_of_site).tolist()
        return tuple(tuple(sorted(site_of[bit] for bit in word)) for word in words)

    @eager
    def probs(self) -> Tensor:
        table = self._table_by_site()
        if self._bit_of_site is None:
            return table
        axes = [0, *(1 + np.argsort(self._bit_of_site)).tolist()]
        return table.reshape(-1, *[2] * self.n).permute(axes).reshape(table.shape)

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
        return min(_ROUGH_ORDER * self.depth, _MAX_ROUGH_ORDER)

    def marginals(self, *, roughly: bool = False) -> list[Marginals]:
        order = self.rough_order if roughly and self.order is None else self.order
        return super().marginals() if order is None else self.as_markov_chain(order)

"""What the distributions over a chain of bits have in common.

Each bit has a *site*: a matrix for each of its two values. A string's amplitude or probability is an entry of the
product of the matrices that its bits pick. The index that two neighbouring sites share is their *bond*, of size D.
"""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pl_negsym.distributions.base import BitDistribution
from pl_negsym.distributions.entropy import Marginals
from pl_negsym.engines.mps.parities import ZWord
from pl_negsym.tensors import eager

# A rough entropy lets each bit depend on this many before it, for each layer of entanglers.
_ROUGH_ORDER_PER_LAYER = 3
_MAX_ROUGH_ORDER = 6
# The table of all strings is exact, and is taken instead while it has this few entries: for one task, or for all.
_SMALL_TABLE = 2**9
_SMALL_BATCH_OF_TABLES = 2**20


def _inverse(permutation: list[int]) -> list[int]:
    return np.argsort(permutation).tolist()


class ChainDistribution(BitDistribution):
    """A distribution in which each bit has a site, and depends on the others only through that site's two bonds.

    Args:
        sites: The sites (*tasks, n, D, 2, D): left bond, the bit's value, right bond.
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
        self.order = order
        if self._bond == 1:  # the bits are independent
            self.order = 0

    @property
    def _bond(self) -> int:
        return self._sites.shape[-1]

    @property
    @abstractmethod
    def depth(self) -> int:
        """How many layers of entanglers it would take to give a circuit this bond."""

    @abstractmethod
    def windows(self, width: int) -> Tensor:
        """The tables (*tasks, n - width + 1, 2**width) of each run of `width` neighbouring sites."""

    @abstractmethod
    def _table_by_site(self) -> Tensor:
        """`probs`, with the bits in the order of the sites."""

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> Self:
        expanded = copy.copy(self)
        expanded._sites = self._sites.expand(*batch_shape, -1, -1, -1, -1)
        expanded._batch_shape = torch.Size(batch_shape)
        return expanded

    def _by_site(self, by_bit: Tensor) -> Tensor:
        """Put a last axis that is in the order of the bits into that of the sites."""
        if self._bit_of_site is None:
            return by_bit
        return by_bit[..., self._bit_of_site]

    def _by_bit(self, by_site: Tensor) -> Tensor:
        """The inverse of `_by_site`."""
        if self._bit_of_site is None:
            return by_site
        return by_site[..., _inverse(self._bit_of_site)]

    @property
    def _states(self) -> Tensor:
        """The sites as the engines take them, with one axis for all tasks: (states, n, D, 2, D)."""
        return self._sites.reshape(-1, *self._sites.shape[-4:])

    def _on_sites(self, words: tuple[ZWord, ...]) -> tuple[ZWord, ...]:
        """Z words on bits, as words on those bits' sites."""
        if self._bit_of_site is None:
            return words
        site_of_bit = _inverse(self._bit_of_site)
        sites_of_words = [sorted(site_of_bit[bit] for bit in word) for word in words]
        return tuple(map(tuple, sites_of_words))

    @eager
    def probs(self) -> Tensor:
        table = self._table_by_site()
        if self._bit_of_site is None:
            return table
        grid = table.reshape(-1, *[2] * self.n)  # the tasks, and then an axis for each site
        axis_of_bit = [1 + site for site in _inverse(self._bit_of_site)]
        return grid.permute(0, *axis_of_bit).reshape(table.shape)

    @property
    @eager
    def mean(self) -> Tensor:
        return self._by_bit(self.windows(1)[..., 1])

    def as_markov_chain(self, order: int) -> list[Marginals]:
        """The marginals of the nearest Markov chain of this order: windows of order + 1 bits, less their overlaps."""
        windows = self.windows(min(order + 1, self.n))
        # A window overlaps the one before it in all but its last bit, which is summed out.
        overlaps = windows[..., 1:, :].unflatten(-1, (-1, 2)).sum(-1)
        return [Marginals(windows), Marginals(overlaps, sign=-1)]

    @property
    def is_in_order(self) -> bool:
        """Whether neighbouring sites are neighbouring bits."""
        return self._bit_of_site is None

    @property
    def rough_order(self) -> int | None:
        """The order of a Markov chain that can stand in for this one, or `None` if the whole table is cheap."""
        n_strings = 2**self.n
        if n_strings <= _SMALL_TABLE or self.batch_shape.numel() * n_strings <= _SMALL_BATCH_OF_TABLES:
            return None
        return min(_ROUGH_ORDER_PER_LAYER * self.depth, _MAX_ROUGH_ORDER)

    def marginals(self, *, roughly: bool = False) -> list[Marginals]:
        order = self.order
        if order is None and roughly:
            order = self.rough_order
        if order is None:
            return super().marginals()
        return self.as_markov_chain(order)

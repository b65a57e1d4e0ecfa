"""The distributions that our engines give."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from pl_negsym.distributions.base import BitDistribution
from pl_negsym.engines import tables
from pl_negsym.engines.mps import bits as mps
from pl_negsym.engines.mps.observables import right_canonical
from pl_negsym.randomness import drawing_from
from pl_negsym.tensors import eager


class TableDistribution(BitDistribution):
    """The distribution with these probabilities (*tasks, 2**n)."""

    def __init__(self, table: Tensor) -> None:
        super().__init__(table.shape[:-1], table.shape[-1].bit_length() - 1, table)
        self._table = table

    def probs(self) -> Tensor:
        return self._table


class MatrixProductDistribution(BitDistribution):
    """The Born distribution of a matrix product state.

    Args:
        sites: (*tasks, n, D, 2, D).
        readout: The probability that each bit is reported flipped.
        bit_of_site: Which bit of a string each site gives, if that is not the site's own number.
        is_canonical: Whether the sites are right-canonical already.
    """

    def __init__(
        self, sites: Tensor, readout: float = 0.0, bit_of_site: Sequence[int] | None = None, is_canonical: bool = True
    ) -> None:
        super().__init__(sites.shape[:-4], sites.shape[-4], sites.real)
        self._sites = sites
        self._readout = readout
        self._bit_of_site = (
            None if bit_of_site is None or list(bit_of_site) == list(range(self.n)) else list(bit_of_site)
        )
        self._is_canonical = is_canonical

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
            drawn = tables.flip_bits(mps.sample(sites, k), self._readout)
        return drawn if self._bit_of_site is None else drawn[..., np.argsort(self._bit_of_site).tolist()]

    @eager
    def score(self, bits: Tensor) -> Tensor:
        by_site = bits if self._bit_of_site is None else bits[..., self._bit_of_site]
        return mps.log_prob(self._sites, by_site, self._readout)

    @eager
    def exact_mean(self, table: Tensor) -> Tensor:
        if self._bit_of_site is not None or (table.ndim > 1 and table.shape[:-1] != self.batch_shape):
            return super().exact_mean(table)
        return mps.expectation(self._sites, tables.flip_table(table, self._readout))

"""Distributions over bit strings: from a table, a matrix product state, a device's shots, or blocks of those."""

from pl_negsym.distributions import divergence  # noqa: F401  (it registers with torch's `kl_divergence`)
from pl_negsym.distributions.base import BitDistribution
from pl_negsym.distributions.blocks import BlockDistribution
from pl_negsym.distributions.costs import Cost
from pl_negsym.distributions.matrix_product import MatrixProductDistribution
from pl_negsym.distributions.table import TableDistribution

__all__ = ["BitDistribution", "BlockDistribution", "Cost", "MatrixProductDistribution", "TableDistribution"]

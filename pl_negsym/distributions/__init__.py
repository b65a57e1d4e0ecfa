"""Distributions over bit strings: from a table, from a matrix product state, or from a device's shots."""

from pl_negsym.distributions.base import BitDistribution, Cost
from pl_negsym.distributions.exact import MatrixProductDistribution, TableDistribution

__all__ = ["BitDistribution", "Cost", "MatrixProductDistribution", "TableDistribution"]

"""Distributions over bit strings: from a table, a matrix product state, a device's shots, or blocks of those.

Terms that these modules share:

- The *tasks* are a distribution's batch axes, `(*tasks)`: it holds an independent distribution for each. They are a
  meta-learner's tasks, the blocks of a long string, or shifted copies of a circuit.
- A *table* lists a number for each of the 2**n strings, in PennyLane's order: the first bit is the most significant.
- A *cost* is a function of strings, or a table of its values, whose mean is to be minimised.
- A *Z word* is a product of Pauli Z on some bits, written as the tuple of their positions.
"""

from pl_negsym.distributions import divergence  # noqa: F401  (it registers with torch's `kl_divergence`)
from pl_negsym.distributions.base import BitDistribution
from pl_negsym.distributions.blocks import BlockDistribution
from pl_negsym.distributions.costs import Cost
from pl_negsym.distributions.matrix_product import MatrixProductDistribution
from pl_negsym.distributions.table import TableDistribution

__all__ = ["BitDistribution", "BlockDistribution", "Cost", "MatrixProductDistribution", "TableDistribution"]

"""A distribution that lists the probability of every string."""

from collections.abc import Sequence

from torch import Tensor

from pl_negsym.distributions.base import BitDistribution
from pl_negsym.engines import tables


class TableDistribution(BitDistribution):
    """A distribution that lists the probability of every string.

    Args:
        table: The probabilities (*tasks, 2**n), in PennyLane's order.
    """

    def __init__(self, table: Tensor) -> None:
        n = tables.width(table) if table.ndim else 0
        if n < 1 or table.shape[-1] != 2**n:
            raise ValueError(f"A table needs 2**n probabilities on its last axis, but it is {tuple(table.shape)}.")
        super().__init__(table.shape[:-1], n, table)
        self._table = table

    def probs(self) -> Tensor:
        return self._table

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> "TableDistribution":
        expanded = TableDistribution(self._table.expand(*batch_shape, -1))
        expanded.stream = self.stream
        return expanded

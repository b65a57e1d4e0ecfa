"""A distribution that lists the probability of every string."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from pl_negsym.distributions.base import BitDistribution
from pl_negsym.engines import tables


class TableDistribution(BitDistribution):
    """The distribution with these probabilities (*tasks, 2**n), in PennyLane's order."""

    def __init__(self, table: Tensor) -> None:
        if not table.ndim or table.shape[-1] != 1 << max(1, tables.width(table)):
            raise ValueError(f"A table needs 2**n probabilities on its last axis, but it is {tuple(table.shape)}.")
        super().__init__(table.shape[:-1], tables.width(table), table)
        self._table = table

    def probs(self) -> Tensor:
        return self._table

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "TableDistribution":
        expanded = TableDistribution(self._table.expand(*batch_shape, -1))
        expanded.stream = self.stream
        return expanded

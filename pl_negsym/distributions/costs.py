"""Costs of bit strings: what they may be, and the checks of their values."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pl_negsym.distributions.ising import Hamiltonian
from pl_negsym.tensors import as_real_tensor, check_values

# A function from integer bits (..., K, n) to values (..., K), or a table (..., 2**n) of its values.
Cost = Callable[[Tensor], Tensor] | Tensor
# What a user may pass as one. `BitDistribution.as_cost` turns it into a `Cost`.
CostLike = Cost | ArrayLike | Hamiltonian


@dataclass(frozen=True)
class SumOverBlocks:
    """A cost that is a sum of one term for each block of bits, which depends on that block alone.

    Attributes:
        block: The number of bits in a block. The last block may be shorter.
        terms: A function from bits (..., K, n) to the terms (..., blocks, K).
    """

    block: int
    terms: Callable[[Tensor], Tensor]

    def __call__(self, bits: Tensor) -> Tensor:
        return self.terms(bits).sum(-2)


def _check_finite(values: Tensor) -> None:
    if not values.sum().isfinite():
        raise FloatingPointError(
            "The cost is not finite for some bit strings. Look for NaN in the data, and smooth any "
            "probability of zero before taking its logarithm."
        )


def _checked(values: Tensor, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A cost's values in a distribution's dtype and on its device, if they are finite there."""
    values = values.to(device, dtype)
    check_values(values, _check_finite)
    return values


def call_cost(cost: Callable[[Tensor], Tensor], bits: Tensor, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The checked values (..., K) of a cost that is a function, at bits (..., K, n)."""
    values = as_real_tensor(cost(bits), "cost")
    if values.ndim != bits.ndim - 1 or values.shape[-1] != bits.shape[-2]:
        raise ValueError(
            f"cost must give one value for each string, but for bits of shape {tuple(bits.shape)} it gave "
            f"{tuple(values.shape)}. Reduce over the last axis only."
        )
    return _checked(values, dtype, device)


def check_cost_table(table: Tensor, n: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The checked values (..., 2**n) of a cost that is a table."""
    if not table.ndim or table.shape[-1] != 2**n:
        raise ValueError(
            f"cost must be a function of bits or a table of 2**{n} values, but it has shape {tuple(table.shape)}."
        )
    return _checked(table, dtype, device)

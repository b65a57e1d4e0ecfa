"""Checks of the bit strings that users pass."""

from typing import Any

import torch
from torch import Tensor

from pl_negsym.tensors import as_real_tensor, check_values


def _as_strings(values: Any, n: int, name: str) -> Tensor:
    values = as_real_tensor(values, name)
    if not values.ndim or values.shape[-1] != n:
        raise ValueError(f"{name} must have shape (..., {n}), but it has {tuple(values.shape)}. Give one string a row.")
    return values


def check_bits(bits: Any, n: int) -> Tensor:
    """`bits` as a tensor (..., n) of zeros and ones."""
    bits = _as_strings(bits, n, "bits")
    if bits.dtype != torch.bool:
        check_values(bits, _check_zeros_and_ones)
    return bits


def check_known(bits: Any, known: Any, n: int) -> tuple[Tensor, Tensor]:
    """Integer bits and a boolean mask, of one shape (..., n). A bit that is not known may hold anything, even NaN."""
    bits = _as_strings(bits, n, "bits")
    known = _as_strings(known, n, "known").to(bits.device)
    if known.dtype != torch.bool and not ((known == 0) | (known == 1)).all():
        raise ValueError("known must be a mask that is True where a bit is known, and not a list of places.")
    try:
        bits, known = torch.broadcast_tensors(bits, known.bool())
    except RuntimeError as error:
        raise ValueError(
            f"known has shape {tuple(known.shape)}, which does not fit bits of shape {tuple(bits.shape)}. "
            "Give one mask for all strings, or one for each."
        ) from error
    return check_bits(bits.masked_fill(~known, 0), n).long(), known


def _check_zeros_and_ones(values: Tensor) -> None:
    low, high = values.aminmax()
    if not (low >= 0 and high <= 1) or (values.is_floating_point() and values.frac().any()):
        raise ValueError(
            f"bits must be 0 or 1, but they include {values[(values != 0) & (values != 1)][0].item():g}. "
            "Threshold grey values, and turn +-1 spins s into bits with (1 - s) / 2."
        )

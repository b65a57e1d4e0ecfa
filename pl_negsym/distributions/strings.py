"""Bit strings: listing them all, cutting them into blocks, and checking those that users pass."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from pl_negsym.engines import tables
from pl_negsym.tensors import as_real_tensor, check_values


def all_strings(n: int, n_task_axes: int, device: torch.device) -> Tensor:
    """Every string of n bits in a table's order, as (1, ..., 1, 2**n, n) with a 1 for each axis of tasks."""
    strings = tables.to_bits(torch.arange(2**n, device=device), n)
    return strings.view(*[1] * n_task_axes, -1, n)


def padded_blocks(strings: Tensor, block: int) -> Tensor:
    """A value for each bit (..., K, n), cut into blocks: (..., blocks, K, block). Zeros fill the last block."""
    n_missing = -strings.shape[-1] % block
    return functional.pad(strings, (0, n_missing)).unflatten(-1, (-1, block)).transpose(-3, -2)


def _as_strings(values: ArrayLike, n: int, name: str) -> Tensor:
    tensor = as_real_tensor(values, name)
    if not tensor.ndim or tensor.shape[-1] != n:
        raise ValueError(f"{name} must have shape (..., {n}), but it has {tuple(tensor.shape)}. Give one string a row.")
    return tensor


def _check_zeros_and_ones(values: Tensor) -> None:
    low, high = values.aminmax()
    is_in_range = low >= 0 and high <= 1  # which NaN is not
    if not is_in_range or (values.is_floating_point() and values.frac().any()):
        wrong = values[(values != 0) & (values != 1)]
        raise ValueError(
            f"bits must be 0 or 1, but they include {wrong[0].item():g}. "
            "Threshold grey values, and turn +-1 spins s into bits with (1 - s) / 2."
        )


def check_bits(bits: ArrayLike, n: int) -> Tensor:
    """`bits` as a tensor (..., n) of zeros and ones."""
    strings = _as_strings(bits, n, "bits")
    if strings.dtype != torch.bool:
        check_values(strings, _check_zeros_and_ones)
    return strings


def check_known(bits: ArrayLike, known: ArrayLike, n: int) -> tuple[Tensor, Tensor]:
    """Partly known strings, as integer bits and a boolean mask of one shape (..., n).

    A bit that is not known may hold anything, even NaN. It comes back as 0.
    """
    strings = _as_strings(bits, n, "bits")
    mask = _as_strings(known, n, "known").to(strings.device)
    if mask.dtype != torch.bool and not ((mask == 0) | (mask == 1)).all():
        raise ValueError("known must be a mask that is True where a bit is known, and not a list of places.")
    try:
        strings, mask = torch.broadcast_tensors(strings, mask.bool())
    except RuntimeError as error:
        raise ValueError(
            f"known has shape {tuple(mask.shape)}, which does not fit bits of shape {tuple(strings.shape)}. "
            "Give one mask for all strings, or one for each."
        ) from error
    strings = strings.masked_fill(~mask, 0)
    return check_bits(strings, n).long(), mask

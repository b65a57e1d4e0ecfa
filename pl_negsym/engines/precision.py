"""Keeping enough digits on devices that round float32 products, or that have no float64."""

import functools

import torch
from torch import Tensor

from pl_negsym.engines.cached_arrays import for_reuse

_DOUBLE = {torch.float32: torch.float64, torch.complex64: torch.complex128}
_SINGLE = {double: single for single, double in _DOUBLE.items()}


@functools.cache
def has_float64(device: torch.device) -> bool:
    """Whether a device has double precision. Apple's GPUs have none."""
    try:
        with for_reuse():
            torch.empty(0, dtype=torch.float64, device=device)
    except TypeError:
        return False
    return True


def in_double(values: Tensor) -> Tensor:
    """In double precision, and on the CPU if their own device has none."""
    values = values if has_float64(values.device) else values.cpu()
    return values.to(torch.complex128 if values.is_complex() else torch.float64)


def rounds_products(values: Tensor) -> bool:
    """Whether torch has been told that it may round these values to TF32 or bfloat16 in a matrix product.

    That suits a neural network. But a phase that is a sum of 784 angles then moves by several hundredths.
    """
    if values.dtype not in _DOUBLE:
        return False
    library = torch.backends.mkldnn if values.is_cpu else torch.backends.cuda
    return library.matmul.fp32_precision in ("tf32", "bf16") and has_float64(values.device)


def widened(values: Tensor) -> Tensor:
    """In double precision if products of them would be rounded. Unlike torch's switch, that affects nothing else."""
    return in_double(values) if rounds_products(values) else values


def in_single(values: Tensor) -> Tensor:
    """In single precision if they are in double, and otherwise as they are."""
    return values.to(_SINGLE.get(values.dtype, values.dtype))


def moved(values: Tensor, device: torch.device) -> Tensor:
    """On `device`, in as much of their precision as it has."""
    if not has_float64(device):
        values = in_single(values)
    return values.to(device)

"""The limits on memory and time, and working through large batches in pieces."""

import math
import os
from collections.abc import Callable

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

MEMORY_VARIABLE = "PL_NEGSYM_MEMORY_GIB"
TIME_VARIABLE = "PL_NEGSYM_MINUTES"
_DEFAULT_GIB = 8
_DEFAULT_MINUTES = 60
_CACHE_BYTES = 2**24
_LARGE_BYTES = 2**28


class SizeError(ValueError, MemoryError):
    """A job would need more memory or time than the limits allow."""


def memory_limit() -> int:
    """Bytes that one job may use: 8 GiB, or the value of `PL_NEGSYM_MEMORY_GIB`."""
    return int(float(os.environ.get(MEMORY_VARIABLE, _DEFAULT_GIB)) * 2**30)


def time_limit() -> float:
    """Seconds that one batch may be expected to take: an hour, or the value of `PL_NEGSYM_MINUTES`."""
    return 60 * float(os.environ.get(TIME_VARIABLE, _DEFAULT_MINUTES))


def as_size(n_bytes: int) -> str:
    if n_bytes < 2**27:
        return f"{n_bytes / 2**20:.3g} MiB"
    if n_bytes < 2**50:
        return f"{n_bytes / 2**30:,.1f} GiB"
    return f"about 1e{round(math.log10(n_bytes >> 30))} GiB"


def as_duration(seconds: float) -> str:
    for unit, size, most in (("ms", 1e-3, 1), ("s", 1, 120), ("minutes", 60, 7200), ("hours", 3600, 1e6)):
        if seconds < most:
            return f"{float(f'{seconds / size:.2g}'):g} {unit}"
    return "weeks or more"


def require_memory(n_bytes: int, job: str, remedy: str) -> None:
    """Refuse `job`, before it allocates, if `n_bytes` is past the limit. Circuits are checked by the router."""
    if n_bytes > memory_limit():
        raise SizeError(
            f"{job} would need {as_size(n_bytes)} of memory, past the limit of {as_size(memory_limit())}. "
            f"{remedy} On a larger machine, raise {MEMORY_VARIABLE}."
        )


def can_branch() -> bool:
    """Whether code may read tensors' values, which `torch.func` transforms forbid."""
    return not torch._C._are_functorch_transforms_active()


def is_ordinary(gradient: Tensor) -> bool:
    """Whether a backward pass has one gradient, and not a batch of them as in a vectorised Jacobian."""
    return can_branch() and not torch._C._functorch.is_legacy_batchedtensor(gradient)


def has_tangent(tensor: Tensor) -> bool:
    """Whether forward-mode differentiation is following this tensor."""
    return forward_ad.unpack_dual(tensor).tangent is not None


def is_constant(tensor: Tensor) -> bool:
    """Whether a shortcut may depend on this tensor's values: no derivative with respect to it is wanted."""
    wanted = tensor.requires_grad and torch.is_grad_enabled()
    return not wanted and can_branch() and not has_tangent(tensor)


def by_rows(function: Callable[[Tensor], Tensor], rows: Tensor, row_bytes: int, *, costly: bool = False) -> Tensor:
    """`function(rows)`, in pieces of the first axis that fit in cache, given the scratch bytes of a row.

    Where backward would have to keep much scratch, each piece is recomputed there instead. A function that
    is `costly` to call at all gets larger pieces.
    """
    step = max(1, (_CACHE_BYTES if rows.is_cpu and not costly else _LARGE_BYTES) // max(1, row_bytes))
    count = rows.shape[0]
    if count <= step:
        return function(rows)
    pieces = rows.split(step)
    if torch.is_grad_enabled() and can_branch() and count * row_bytes > _LARGE_BYTES:
        return torch.cat([checkpoint(function, piece, use_reentrant=False) for piece in pieces])
    return torch.cat([function(piece) for piece in pieces])

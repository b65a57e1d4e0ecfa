"""The limits on memory and time, and working through large batches in pieces."""

import itertools
import math
import os
from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from pl_negsym.engines.shortcuts import can_branch

MEMORY_VARIABLE = "PL_NEGSYM_MEMORY_GIB"
TIME_VARIABLE = "PL_NEGSYM_MINUTES"
_DEFAULT_GIB = 8
_DEFAULT_MINUTES = 60
_MIB = 2**20
_GIB = 2**30
_CACHE_BYTES = 16 * _MIB  # of scratch, which roughly fits in a processor's last cache
_LARGE_BYTES = 256 * _MIB  # of scratch: the most in any piece, and the most that is kept for the backward pass
_SMALLEST_PIECE = 0.75  # as a share of the largest, so that there are not many more pieces
_SIZES_IN_A_CYCLE = 8  # roughly. Most pieces then follow a larger one, whose freed memory they fit into

# For each unit of time: its name, its seconds, and the seconds from which the next unit reads better.
_TIME_UNITS = [("ms", 1e-3, 1), ("s", 1, 120), ("minutes", 60, 7200), ("hours", 3600, 1e6)]


class SizeError(ValueError, MemoryError):
    """A job would need more memory or time than the limits allow."""


def memory_limit() -> int:
    """Bytes that one job may use: 8 GiB, or the value of `PL_NEGSYM_MEMORY_GIB`."""
    return int(float(os.environ.get(MEMORY_VARIABLE, _DEFAULT_GIB)) * _GIB)


def time_limit() -> float:
    """Seconds that one batch may be expected to take: an hour, or the value of `PL_NEGSYM_MINUTES`."""
    return 60 * float(os.environ.get(TIME_VARIABLE, _DEFAULT_MINUTES))


def as_size(n_bytes: int) -> str:
    """An amount of memory, as a message shows it. It may be too large for a float."""
    if n_bytes < 128 * _MIB:
        return f"{n_bytes / _MIB:.3g} MiB"
    if n_bytes < 2**20 * _GIB:
        return f"{n_bytes / _GIB:,.1f} GiB"
    return f"about 1e{round(math.log10(n_bytes // _GIB))} GiB"


def as_duration(seconds: float) -> str:
    """A time as a message shows it, to two significant figures."""
    for unit, unit_seconds, most_seconds in _TIME_UNITS:
        if seconds < most_seconds:
            rounded = float(f"{seconds / unit_seconds:.2g}")
            return f"{rounded:g} {unit}"  # formatted again, so that 120 is not shown as 1.2e+02
    return "weeks or more"


def require_memory(n_bytes: int, job: str, remedy: str) -> None:
    """Raise `SizeError`, before anything is allocated, if a job is past the limit. Circuits are checked by the router.

    Args:
        n_bytes: What the job would need.
        job: What to call it. It is the subject of the message's first sentence.
        remedy: A sentence that says how to need less.
    """
    if n_bytes > memory_limit():
        raise SizeError(
            f"{job} would need {as_size(n_bytes)} of memory, past the limit of {as_size(memory_limit())}. "
            f"{remedy} On a larger machine, raise {MEMORY_VARIABLE}."
        )


def require_samples(n_samples: int, n_bits: int) -> None:
    """Refuse to draw so many strings of bits, unless they fit twice over as int64."""
    n_bytes = 2 * torch.int64.itemsize * n_samples * n_bits
    require_memory(n_bytes, f"{n_samples:,} samples of {n_bits:,} bits", "Draw fewer at a time.")


def _piece_sizes(n_rows: int, most_rows: int) -> list[int]:
    """Cut a batch into pieces whose sizes fall a little from `most_rows`, again and again.

    Equal sizes would waste memory. glibc pads each aligned request, so the hole that a freed tensor leaves can be too
    small for the next one of the same size. With equal pieces, 60,000 rows took 5.7 GiB in most runs, and not 0.2.
    """
    smallest = math.ceil(_SMALLEST_PIECE * most_rows)
    step = max(1, (most_rows - smallest) // _SIZES_IN_A_CYCLE)
    falling_sizes = itertools.cycle(range(most_rows, smallest - 1, -step))
    sizes = []
    while n_rows:
        sizes.append(min(n_rows, next(falling_sizes)))
        n_rows -= sizes[-1]
    return sizes


def by_rows(function: Callable[[Tensor], Tensor], rows: Tensor, row_bytes: int, *, costly: bool = False) -> Tensor:
    """`function(rows)`, computed in pieces of the first axis that are small enough to stay in the cache.

    Where the backward pass would have to keep much scratch, it computes each piece again instead.

    Args:
        function: It must treat each row on its own.
        rows: The batch.
        row_bytes: Roughly, the scratch memory that `function` needs for one row.
        costly: Whether each call has much overhead. The pieces are then larger, as they are on an accelerator.
    """
    piece_bytes = _CACHE_BYTES if rows.is_cpu and not costly else _LARGE_BYTES
    piece_rows = max(1, piece_bytes // max(1, row_bytes))
    n_rows = rows.shape[0]
    if n_rows <= piece_rows:
        return function(rows)
    pieces = rows.split(_piece_sizes(n_rows, piece_rows))
    is_too_much_to_keep = n_rows * row_bytes > _LARGE_BYTES
    if is_too_much_to_keep and torch.is_grad_enabled() and can_branch():
        return torch.cat([checkpoint(function, piece, use_reentrant=False) for piece in pieces])
    return torch.cat([function(piece) for piece in pieces])

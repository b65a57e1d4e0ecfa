"""Memory for states. Fresh pages from the system would otherwise take up to five sixths of a sweep's time."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_LARGEST_REUSED_BYTES = 31 * 2**20  # just below the most that glibc allows
_CACHE_LINE = 64


@functools.cache
def keep_freed_memory() -> None:
    """Free one large block, after which glibc's malloc reuses smaller ones; see M_MMAP_THRESHOLD in mallopt(3)."""
    torch.empty(_LARGEST_REUSED_BYTES, dtype=torch.uint8, device="cpu")


def _block_like(state: Tensor) -> Tensor:
    """As many bytes as the state has. NumPy asks Linux for huge pages, which torch does not."""
    if not state.is_cpu:
        return state.new_empty(state.nbytes, dtype=torch.uint8)
    block = torch.from_numpy(np.empty(state.nbytes + _CACHE_LINE, np.uint8))
    start = -block.data_ptr() % _CACHE_LINE  # the first byte that begins a cache line
    return block[start : start + state.nbytes]


class Buffers:
    """Room for `count` states, handed out in turn. So a state lasts until as many more have been asked for."""

    def __init__(self, state: Tensor, count: int) -> None:
        self._blocks = itertools.cycle([_block_like(state) for _ in range(count)])

    def next(self, state: Tensor, shape: Sequence[int]) -> Tensor:
        """The next buffer, in this shape and with the dtype of `state`."""
        return next(self._blocks).view(state.dtype).view(shape)

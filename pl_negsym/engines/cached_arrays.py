"""Arrays that an engine works out once for a structure, and then needs as tensors at every call."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from pl_negsym.torch_private import outside_func_transforms


@contextmanager
def for_reuse() -> Iterator[None]:
    """Make tensors that can be kept between calls: plain ones on the CPU, whichever mode the first caller is in."""
    with outside_func_transforms(), torch.inference_mode(False), torch.no_grad(), torch.device("cpu"):
        yield


class Constant:
    """An array of indices, real numbers or complex numbers, which keeps a tensor for each precision and device."""

    def __init__(self, values: ArrayLike) -> None:
        self.array = np.ascontiguousarray(values)
        self._tensors: dict[tuple[torch.dtype, torch.device], Tensor] = {}

    def tensor_like(self, other: Tensor) -> Tensor:
        """As a tensor on the device of `other`. Unless it holds indices, it has the precision of `other` too."""
        key = other.dtype, other.device
        if key not in self._tensors:
            with for_reuse():
                self._tensors[key] = torch.from_numpy(self.array).to(other.device, self._dtype_beside(other))
        return self._tensors[key]

    def _dtype_beside(self, other: Tensor) -> torch.dtype:
        real = other.dtype.to_real()
        if np.issubdtype(self.array.dtype, np.floating):
            return real
        if np.issubdtype(self.array.dtype, np.complexfloating):
            return real.to_complex()
        return torch.long


def indices(values: ArrayLike) -> Constant:
    """A `Constant` of integers, even if there are none."""
    return Constant(np.asarray(values, np.int64))

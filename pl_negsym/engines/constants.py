"""Arrays that an engine works out once for a structure, and then needs as tensors at every call."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor


@contextmanager
def for_reuse() -> Iterator[None]:
    """Make ordinary CPU tensors, whichever mode the first caller happens to be in."""
    with torch._C._DisableFuncTorch(), torch.inference_mode(False), torch.no_grad(), torch.device("cpu"):
        yield


class Constant:
    """An array of indices, real numbers or complex numbers."""

    def __init__(self, values: ArrayLike) -> None:
        self.array = np.ascontiguousarray(values)
        self._tensors: dict[tuple[torch.dtype, torch.device], Tensor] = {}

    def like(self, other: Tensor) -> Tensor:
        """As a tensor on the device of `other`. Unless it holds indices, it has the precision of `other` too."""
        key = other.dtype, other.device
        if key not in self._tensors:
            real = other.dtype.to_real()
            dtype = {"f": real, "c": real.to_complex()}.get(self.array.dtype.kind, torch.long)
            with for_reuse():
                self._tensors[key] = torch.from_numpy(self.array).to(other.device, dtype)
        return self._tensors[key]


def indices(values: ArrayLike) -> Constant:
    return Constant(np.asarray(values, np.int64))

"""How the modules take their input, and keep torch's compiler and autocast away from their angles."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import ParamSpec, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.autograd.function import FunctionCtx

from pl_negsym.engines.precision import moved
from pl_negsym.engines.shortcuts import can_branch

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def eager(method: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Keep a method out of `torch.compile` and of autocast.

    The compiler can trace neither a QNode nor the engines' choice of route, and angles need full precision.
    """

    @functools.wraps(method)
    def wrapper(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(wrapper)(*args, **kwargs)
        for device_type in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device_type):
                with torch.autocast(device_type, enabled=False):
                    return wrapper(*args, **kwargs)
        return method(*args, **kwargs)

    return wrapper


def as_tensor(value: ArrayLike) -> Tensor:
    """A tensor as it is, and anything else as a copy with NumPy's dtype, in which a Python float stays float64."""
    return value if isinstance(value, Tensor) else torch.from_numpy(np.array(value))


def accelerator_of(tensors: Iterable[Tensor]) -> torch.device | None:
    """The device of the first tensor that is not on the CPU, or `None` if all are."""
    for tensor in tensors:
        if not tensor.is_cpu:
            return tensor.device
    return None


def stack(values: Sequence[ArrayLike], axis: int = 0) -> Tensor:
    """Tensors, arrays or numbers of one shape as one tensor, on an accelerator if any of them is."""
    # `qp.math.stack` rounds Python floats to float32 beside a float32 tensor, and is several times slower.
    if not any(isinstance(value, Tensor) for value in values):
        return torch.from_numpy(np.stack(values, axis))
    tensors = [as_tensor(value) for value in values]
    if device := accelerator_of(tensors):
        tensors = [moved(tensor, device) for tensor in tensors]
    return torch.stack(tensors, axis)


def as_real_tensor(x: ArrayLike, name: str = "x") -> Tensor:
    """A tensor, array, data frame or nested list as a tensor of real numbers. `name` is what the error calls it."""
    x = as_tensor(x)
    if x.is_complex():
        raise TypeError(f"{name} must hold real numbers, but its dtype is {x.dtype}.")
    return x


class _CheckValues(torch.autograd.Function):
    """Runs a check under `torch.func`, which hides a tensor's values from all but the rules of a custom function."""

    @staticmethod
    def forward(values: Tensor, check: Callable[[Tensor], None]) -> Tensor:
        check(values)
        return values.new_zeros(())

    @staticmethod
    def setup_context(ctx: FunctionCtx, inputs: object, output: Tensor) -> None:
        ctx.mark_non_differentiable(output)

    @staticmethod
    def vmap(info: object, in_dims: object, values: Tensor, check: Callable[[Tensor], None]) -> tuple[Tensor, None]:
        return _CheckValues.apply(values, check), None


def check_values(values: Tensor, check: Callable[[Tensor], None]) -> None:
    """Check a tensor's values in a way that works under `torch.func` too.

    Args:
        values: The tensor. An empty one passes.
        check: Raises for bad entries. It must take any shape, since under `vmap` it gets the mapped axes as well.
    """
    if values.numel() == 0:
        return
    if can_branch():
        check(values.detach())
    else:
        _CheckValues.apply(values.detach(), check)

"""Running a torch function on Autograd's or JAX's arrays, so that their derivatives of every order come from torch.

A *flat function* takes real tensors and gives one real vector. Its *pullback* (the vector-Jacobian product)
and its *pushforward* (the Jacobian-vector product) are flat functions too, and so can be differentiated in turn.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import autograd.extend
import numpy as np
import torch
from autograd.tracer import getval
from numpy.typing import DTypeLike
from pennylane.typing import TensorLike
from torch import Tensor

FlatFunction = Callable[..., Tensor]
Shape = tuple[int, ...]


def split(vector: TensorLike, shapes: Sequence[Shape]) -> list[TensorLike]:
    """Cut a vector of any library into arrays of these shapes."""
    parts = []
    start = 0
    for shape in shapes:
        end = start + math.prod(shape)
        parts.append(vector[start:end].reshape(shape))
        start = end
    return parts


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])


def _gradients(output: Tensor, inputs: Sequence[Tensor], cotangent: Tensor, *, create_graph: bool) -> Sequence[Tensor]:
    if not output.requires_grad:
        return [torch.zeros_like(tensor) for tensor in inputs]
    return torch.autograd.grad(output, inputs, cotangent, create_graph=create_graph, materialize_grads=True)


def _tracking(args: Sequence[Tensor], chosen: Sequence[int]) -> list[Tensor]:
    """The arguments, of which each chosen one is a new node in torch's graph, with a gradient of its own."""
    tracked = list(args)
    for index in chosen:
        arg = args[index]
        if arg.requires_grad:
            tracked[index] = arg.view_as(arg)
        else:
            tracked[index] = arg.detach().requires_grad_()
    return tracked


def pullback(function: FlatFunction, chosen: Sequence[int]) -> FlatFunction:
    """The function from (*args, cotangent) to the joined gradients of the arguments at the `chosen` indices."""

    @torch.enable_grad()
    def pulled_back(*args: Tensor) -> Tensor:
        *inputs, cotangent = _tracking(args, chosen)
        chosen_inputs = [inputs[index] for index in chosen]
        is_differentiated = any(tensor.requires_grad for tensor in args)
        return _joined(_gradients(function(*inputs), chosen_inputs, cotangent, create_graph=is_differentiated))

    return pulled_back


def pushforward(function: FlatFunction, chosen: Sequence[int]) -> FlatFunction:
    """The function from (*args, *tangents of the arguments at the `chosen` indices) to the result's tangent.

    The pullback is linear in its cotangent, so this is the pullback of the pullback, at any cotangent.
    """

    @torch.enable_grad()
    def pushed_forward(*args: Tensor) -> Tensor:
        inputs = _tracking(args[: -len(chosen)], chosen)
        tangents = args[-len(chosen) :]
        output = function(*inputs)
        cotangent = torch.zeros_like(output, requires_grad=True)
        gradients = _gradients(output, [inputs[index] for index in chosen], cotangent, create_graph=True)
        is_differentiated = any(tensor.requires_grad for tensor in args)
        return _gradients(_joined(gradients), [cotangent], _joined(tangents), create_graph=is_differentiated)[0]

    return pushed_forward


def call_on_arrays(function: FlatFunction, arrays: Sequence[TensorLike], dtype: DTypeLike) -> np.ndarray:
    """Call a flat function on anything that NumPy can convert, in the precision `dtype`."""
    with torch.inference_mode(False), torch.no_grad():
        tensors = [torch.from_numpy(np.array(array, dtype)) for array in arrays]
        return function(*tensors).numpy(force=True)


@autograd.extend.primitive
def through_autograd(*args: TensorLike, function: FlatFunction) -> np.ndarray:
    """`function(*args)` for arguments that Autograd may be tracing."""
    return call_on_arrays(function, args, np.float64)


def _autograd_rule(
    chosen: Sequence[int], _result: TensorLike, args: Sequence[TensorLike], options: Mapping[str, FlatFunction]
) -> Callable[[TensorLike], list[TensorLike]]:
    """The vector-Jacobian product of `through_autograd`, in the form that Autograd asks for."""

    def gradients(cotangent: TensorLike) -> list[TensorLike]:
        joined = through_autograd(*args, cotangent, function=pullback(options["function"], chosen))
        return split(joined, [np.shape(getval(args[index])) for index in chosen])

    return gradients


autograd.extend.defvjp_argnums(through_autograd, _autograd_rule)

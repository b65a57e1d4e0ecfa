"""Running a torch function on Autograd's or JAX's arrays, so that their derivatives of every order come from torch.

A *flat function* takes real tensors and gives one real vector. Its two derivatives here are flat functions too.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import autograd.extend
import numpy as np
import torch
from autograd.tracer import getval
from torch import Tensor

FlatFunction = Callable[..., Tensor]
Shape = tuple[int, ...]


def split(vector: Any, shapes: Sequence[Shape]) -> list[Any]:
    """A vector of any library as arrays of these shapes."""
    parts, start = [], 0
    for shape in shapes:
        parts.append(vector[start : start + math.prod(shape)].reshape(shape))
        start += math.prod(shape)
    return parts


def _gradients(output: Tensor, inputs: Sequence[Tensor], weights: Tensor, *, again: bool) -> Sequence[Tensor]:
    if not output.requires_grad:
        return [torch.zeros_like(tensor) for tensor in inputs]
    return torch.autograd.grad(output, inputs, weights, create_graph=again, materialize_grads=True)


def _differentiable(args: Sequence[Tensor], chosen: Sequence[int]) -> list[Tensor]:
    """The arguments, of which each chosen one is a tensor of its own that needs a gradient."""
    own = list(args)
    for place in chosen:
        own[place] = (
            args[place].view_as(args[place]) if args[place].requires_grad else args[place].detach().requires_grad_()
        )
    return own


def pullback(function: FlatFunction, chosen: Sequence[int]) -> FlatFunction:
    """(*args, cotangent) -> the gradients of the chosen arguments, joined."""

    @torch.enable_grad()
    def pulled_back(*args: Tensor) -> Tensor:
        *inputs, cotangent = _differentiable(args, chosen)
        again = any(tensor.requires_grad for tensor in args)
        gradients = _gradients(function(*inputs), [inputs[place] for place in chosen], cotangent, again=again)
        return torch.cat([gradient.flatten() for gradient in gradients])

    return pulled_back


def pushforward(function: FlatFunction, chosen: Sequence[int]) -> FlatFunction:
    """(*args, *tangents of the chosen arguments) -> the result's tangent. It is the pullback of the pullback."""

    @torch.enable_grad()
    def pushed_forward(*args: Tensor) -> Tensor:
        inputs, tangents = _differentiable(args[: -len(chosen)], chosen), args[-len(chosen) :]
        output = function(*inputs)
        weights = torch.zeros_like(output, requires_grad=True)
        gradients = _gradients(output, [inputs[place] for place in chosen], weights, again=True)
        joined = [torch.cat([tensor.flatten() for tensor in own]) for own in (gradients, tangents)]
        return _gradients(joined[0], [weights], joined[1], again=any(tensor.requires_grad for tensor in args))[0]

    return pushed_forward


def call_on_arrays(function: FlatFunction, arrays: Sequence[Any], dtype: Any) -> np.ndarray:
    """`function` on anything that NumPy can convert, in the precision `dtype`."""
    with torch.inference_mode(False), torch.no_grad():
        return function(*(torch.from_numpy(np.array(array, dtype)) for array in arrays)).numpy(force=True)


@autograd.extend.primitive
def through_autograd(*args: Any, function: FlatFunction) -> np.ndarray:
    """`function(*args)` for arguments that Autograd may be tracing."""
    return call_on_arrays(function, args, np.float64)


def _autograd_rule(chosen: Sequence[int], _: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
    def gradients(cotangent: Any) -> list[Any]:
        joined = through_autograd(*args, cotangent, function=pullback(options["function"], chosen))
        return split(joined, [np.shape(getval(args[place])) for place in chosen])

    return gradients


autograd.extend.defvjp_argnums(through_autograd, _autograd_rule)

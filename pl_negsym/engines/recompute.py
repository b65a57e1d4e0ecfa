"""The way out of a hand-written backward pass, for derivatives that it cannot give."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pl_negsym.engines.shortcuts import is_ordinary


def needs_autograd(gradient: Tensor) -> bool:
    """Whether a further derivative will follow this backward pass, or it carries a batch of gradients."""
    return torch.is_grad_enabled() or not is_ordinary(gradient)


def by_autograd(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], wanted: Sequence[bool], gradient: Tensor
) -> list[Tensor | None]:
    """The gradients of the `wanted` inputs, from running `function` again under autograd."""
    is_recorded = torch.is_grad_enabled()
    with torch.enable_grad():
        # One input may be computed from another. With a fresh view of each, none gets the other's gradient too.
        inputs = [tensor.view_as(tensor) for tensor in inputs]
        again = function(*inputs)
    differentiated = [tensor for tensor, is_wanted in zip(inputs, wanted, strict=True) if is_wanted]
    found = iter(torch.autograd.grad(again, differentiated, gradient, create_graph=is_recorded))
    return [next(found) if is_wanted else None for is_wanted in wanted]

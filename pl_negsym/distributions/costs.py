"""Costs of bit strings, and the ways in which their sampled means carry a gradient."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pl_negsym.randomness import current_stream, drawing_from

# A function from integer bits (..., K, n) to values (..., K), or a table (..., 2**n) of its values.
Cost = Callable[[Tensor], Tensor] | Tensor


def check_finite(values: Tensor) -> None:
    if not values.sum().isfinite():
        raise FloatingPointError(
            "The cost is not finite for some bit strings. Look for NaN in the data, and smooth any "
            "probability of zero before taking its logarithm."
        )


class _FirstOrder(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "An estimate from shots has first derivatives only, but create_graph=True asks for a second. "
                "Use a simulator without shots."
            )
        return grad


def first_order_only(value: Tensor) -> Tensor:
    """`value`, with a backward pass that raises when asked to prepare a second derivative."""
    return _FirstOrder.apply(value) if value.requires_grad else value


def score_mean(log_q: Tensor, values: Tensor) -> Tensor:
    """The mean of `values` (..., K) over samples with log-probabilities `log_q`, unbiased in every derivative.

    Each sample is weighted by q / stop_gradient(q), which is 1, and has the derivatives of q (Foerster et al.'s
    DiCE). Its baseline is the mean of the other samples, which is independent of it.
    """
    fixed = values.detach()
    baseline = (fixed.sum(-1, keepdim=True) - fixed) / max(1, values.shape[-1] - 1)
    return ((log_q - log_q.detach()).exp() * (values - baseline) + baseline).mean(-1)


def gradient_only(value: Tensor) -> Tensor:
    """Zero, with the derivatives of `value`."""
    return value - value.detach()


class _LateGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: Tensor, gradient: Callable[[], Tensor]) -> Tensor:
        ctx.gradient = gradient
        ctx.stream = current_stream()
        return weights.new_zeros(weights.shape[:-1])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        with drawing_from(ctx.stream):
            return grad[..., None] * ctx.gradient(), None


def zero_with_gradient(weights: Tensor, gradient: Callable[[], Tensor]) -> Tensor:
    """Zero for each of weights (..., count). Only a backward pass calls `gradient`, which gives their shape."""
    return _LateGradient.apply(weights, gradient)

"""Ways to give an estimate from samples the right derivatives, although no gradient flows through a sample."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from pl_negsym.randomness import Stream, current_stream, drawing_from


def gradient_only(value: Tensor) -> Tensor:
    """Zero, with the derivatives of `value`."""
    return value - value.detach()


def score_mean(log_q: Tensor, values: Tensor) -> Tensor:
    """The score-function estimate of a mean, which is unbiased in every derivative.

    Each sample is weighted by q / stop_gradient(q), which is 1, and has the derivatives of q (Foerster et al.'s
    DiCE). Its baseline is the mean of the other samples, which is independent of it.

    Args:
        log_q: The log-probabilities (..., K) of K samples of q.
        values: The values (..., K) at those samples.
    """
    constants = values.detach()
    sum_of_others = constants.sum(-1, keepdim=True) - constants
    n_others = max(1, values.shape[-1] - 1)
    baseline = sum_of_others / n_others
    ratio = gradient_only(log_q).exp()
    return (ratio * (values - baseline) + baseline).mean(-1)


class _FirstOrder(torch.autograd.Function):
    @staticmethod
    def forward(ctx: object, value: Tensor) -> Tensor:
        return value.clone()

    @staticmethod
    def backward(ctx: object, grad: Tensor) -> Tensor:
        if torch.is_grad_enabled():  # in a backward pass, only under create_graph=True
            raise RuntimeError(
                "An estimate from shots has first derivatives only, but create_graph=True asks for a second. "
                "Use a simulator without shots."
            )
        return grad


def first_order_only(value: Tensor) -> Tensor:
    """`value`, with a backward pass that raises when asked to prepare a second derivative."""
    if not value.requires_grad:
        return value
    return _FirstOrder.apply(value)


class _LateGradientContext(Protocol):
    """What `_LateGradient` keeps for its backward pass."""

    compute_gradient: Callable[[], Tensor]
    stream: Stream | None


class _LateGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: _LateGradientContext, weights: Tensor, compute_gradient: Callable[[], Tensor]) -> Tensor:
        ctx.compute_gradient = compute_gradient
        ctx.stream = current_stream()  # so that a seed around the forward pass decides the gradient's shots too
        return weights.new_zeros(weights.shape[:-1])

    @staticmethod
    def backward(ctx: _LateGradientContext, grad: Tensor) -> tuple[Tensor, None]:
        with drawing_from(ctx.stream):
            return grad[..., None] * ctx.compute_gradient(), None


def zero_with_gradient(weights: Tensor, compute_gradient: Callable[[], Tensor]) -> Tensor:
    """Zeros (...) whose gradient with respect to weights (..., count) is computed only if a backward pass asks.

    `compute_gradient` returns that gradient, in the shape of the weights.
    """
    return _LateGradient.apply(weights, compute_gradient)

"""Distributions over bit strings, and expectations under them that carry a gradient."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution, constraints

from pl_negsym.checks import check_count
from pl_negsym.engines import tables
from pl_negsym.randomness import Stream, drawing_from
from pl_negsym.tensors import as_real_tensor, check_values, eager

# A function from integer bits (..., K, n) to values (..., K), or a table (..., 2**n) of its values.
Cost = Callable[[Tensor], Tensor] | Tensor

EXACT_MAX_BITS = 20
_DEFAULT_SAMPLES = 256
_TABLE_ROWS = 2**14


def check_bits(bits: Any, n: int) -> Tensor:
    """`bits` as a tensor (..., n) of zeros and ones."""
    bits = as_real_tensor(bits, "bits")
    if not bits.ndim or bits.shape[-1] != n:
        raise ValueError(f"bits must have shape (..., {n}), but it has {tuple(bits.shape)}. Give one string a row.")
    if bits.dtype != torch.bool:
        check_values(bits, _check_zeros_and_ones)
    return bits


def _check_zeros_and_ones(values: Tensor) -> None:
    low, high = values.aminmax()
    if not (low >= 0 and high <= 1) or (values.is_floating_point() and values.frac().any()):
        raise ValueError(
            f"bits must be 0 or 1, but they include {values[(values != 0) & (values != 1)][0].item():g}. "
            "Threshold grey values, and turn +-1 spins s into bits with (1 - s) / 2."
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


class BitDistribution(Distribution):
    """A distribution over strings of n bits for each task. A subclass gives at least `probs`.

    `sample` and `log_prob` follow torch, and put the samples' axis first. `draw` and `score` put it after
    the tasks' axes, as costs take it.

    Attributes:
        shots: Shots for each circuit, where samples are all that there is.
        stream: The random numbers of a device that has its own seed.
    """

    arg_constraints: dict[str, constraints.Constraint] = {}  # noqa: RUF012
    support = constraints.independent(constraints.boolean, 1)
    shots: int | None = None
    stream: Stream | None = None

    def __init__(self, tasks: Sequence[int], n: int, like: Tensor) -> None:
        super().__init__(torch.Size(tasks), torch.Size([n]), validate_args=False)
        self.n, self.dtype, self.device = n, like.dtype, like.device

    def probs(self) -> Tensor:
        """(*tasks, 2**n), in PennyLane's order."""
        raise NotImplementedError

    def draw(self, k: int) -> Tensor:
        """Integer bits (*tasks, k, n)."""
        with torch.no_grad(), drawing_from(self.stream):
            return tables.sample(self.probs(), k)

    def score(self, bits: Tensor) -> Tensor:
        """Log-probabilities (*tasks, K) of bits (*tasks, K, n), which are not checked."""
        if self.shots:
            raise RuntimeError(
                "log_prob needs exact probabilities, and shots give only samples. "
                "Call born.with_backend(None, shots=None) to compute it on the default simulator."
            )
        return self.probs().gather(-1, tables.to_index(bits)).log()

    @eager
    def sample(self, sample_shape: int | Sequence[int] = ()) -> Tensor:
        """Integer bits (*sample_shape, *tasks, n), without a gradient."""
        sizes = sample_shape if isinstance(sample_shape, Sequence) else [sample_shape]
        shape = [check_count("The number of samples", size, 0) for size in sizes]
        return self.draw(math.prod(shape)).movedim(-2, 0).reshape(*shape, *self.batch_shape, self.n)

    @eager
    def log_prob(self, value: Any) -> Tensor:
        """Bits (..., *tasks, n) -> (..., *tasks). The tasks' axes broadcast."""
        bits = check_bits(value, self.n).to(self.device)
        shape = torch.broadcast_shapes(bits.shape[:-1], self.batch_shape)
        rows = math.prod(shape[: len(shape) - len(self.batch_shape)])
        tasks = shape[len(shape) - len(self.batch_shape) :]
        if tasks != self.batch_shape:
            raise ValueError(f"bits has the task axes {tuple(tasks)}, but the weights have {tuple(self.batch_shape)}.")
        bits = bits.expand(*shape, self.n).reshape(rows, *tasks, self.n)
        return self.score(bits.movedim(0, -2)).movedim(-1, 0).reshape(shape)

    def evaluate(self, cost: Cost, bits: Tensor) -> Tensor:
        """The checked values (..., K) of a function or a table at bits (..., K, n)."""
        if not callable(cost):
            table, index = self.tabulate(cost), tables.to_index(bits)
            tasks = torch.broadcast_shapes(table.shape[:-1], index.shape[:-1])
            return table.expand(*tasks, -1).gather(-1, index.expand(*tasks, -1))
        values = as_real_tensor(cost(bits), "cost").to(self.device, self.dtype)
        if values.ndim != bits.ndim - 1 or values.shape[-1] != bits.shape[-2]:
            raise ValueError(
                f"cost must give one value for each string, but for bits of shape {tuple(bits.shape)} it gave "
                f"{tuple(values.shape)}. Reduce over the last axis only."
            )
        check_values(values, _check_finite)
        return values

    @eager
    def tabulate(self, cost: Cost) -> Tensor:
        """A cost's values (..., 2**n) on all strings. A function sees axes of size 1 in place of the tasks'."""
        if callable(cost):
            tables.require_table(self.n, math.prod(self.batch_shape), self.dtype)
            shape = (1,) * len(self.batch_shape) + (-1, self.n)
            pieces = torch.arange(1 << self.n, device=self.device).split(_TABLE_ROWS)
            return torch.cat([self.evaluate(cost, tables.to_bits(i, self.n).view(shape)) for i in pieces], -1)
        table = as_real_tensor(cost, "cost").to(self.device, self.dtype)
        if not table.ndim or table.shape[-1] != 1 << self.n:
            raise ValueError(
                f"cost must be a function of bits or a table of 2**{self.n} values, but it has shape "
                f"{tuple(table.shape)}."
            )
        check_values(table, _check_finite)
        return table

    def exact_mean(self, table: Tensor) -> Tensor:
        """The mean (*tasks) of a table (..., 2**n)."""
        return (self.probs() * table).sum(-1)

    def sampled_mean(self, cost: Cost, k: int) -> Tensor:
        """A cost's mean (*tasks) over `k` samples, with the score function's derivatives."""
        bits = self.draw(k)
        values = self.evaluate(cost, bits)
        return score_mean(self.score(bits), values) if torch.is_grad_enabled() else values.mean(-1)

    @eager
    def expectation(self, cost: Cost, samples: int | None = None) -> Tensor:
        """E[cost] for each task, with its gradient to the weights and to anything that `cost` depends on.

        It is an exact sum for a table, and for a function of at most 20 bits. With shots, with `samples`,
        or past that width it is an unbiased estimate, by default from the shots or from 256 samples.
        """
        if samples is not None:
            return self.sampled_mean(cost, check_count("samples", samples, 1))
        if self.shots or (callable(cost) and self.n > EXACT_MAX_BITS):
            return self.sampled_mean(cost, self.shots or _DEFAULT_SAMPLES)
        return self.exact_mean(self.tabulate(cost))


def _check_finite(values: Tensor) -> None:
    if not values.sum().isfinite():
        raise FloatingPointError(
            "The cost is not finite for some bit strings. Look for NaN in the data, and smooth any "
            "probability of zero before taking its logarithm."
        )

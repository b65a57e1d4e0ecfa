"""Trainable distributions over bit strings."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from pl_negsym.distributions import BitDistribution
from pl_negsym.tensors import eager
from pl_negsym.training.plan import Plan, cosine

# An angle must be able to travel a radian or two in a few dozen steps.
ANGLE_RATE = 0.1
_LAST_RATE_SHARE = 0.03


def likelihood_schedule(done: float) -> float:
    """A cosine that ends above 0.

    At a vanishing rate, the amplitude of a bit that is never 1 in the data would settle on exactly 0, and a new string
    with that bit would have a log-probability of minus infinity.
    """
    return _LAST_RATE_SHARE + (1 - _LAST_RATE_SHARE) * cosine(done)


@runtime_checkable
class Posterior(Protocol):
    """What `FreeEnergy`, `BayesianNetwork` and `MetaLearner` need of a module to use it as a posterior.

    Attributes:
        weights: The one parameter that decides the distribution.
    """

    weights: nn.Parameter

    def distribution(self, weights: Any = None) -> Distribution:
        """The distribution of the module's own weights, or of these. Leading axes of `weights` are tasks.

        It is a `BitDistribution`, or torch's `Bernoulli` with a probability for each bit.
        """
        ...


class BitModel(nn.Module):
    """A `Posterior` that can also be asked questions, and be fitted to bit strings by maximum likelihood."""

    weights: nn.Parameter

    def distribution(self, weights: Any = None) -> BitDistribution:
        """The torch Distribution of `weights` (*tasks, *weight_shape), by default the module's own."""
        raise NotImplementedError

    @eager
    def sample(self, k: int | Sequence[int] = 1, *, given: Any = None, known: Any = None) -> Tensor:
        """Integer bits (k, n), without a gradient. `torch.manual_seed` makes them repeatable.

        With strings `given` (..., n) and a mask `known`, they are (k, ..., n). They keep the bits where the mask is
        True, and the others are drawn conditional on those.
        """
        return self.distribution(self.weights.detach()).sample(k, given=given, known=known)

    @eager
    def log_prob(self, bits: Any, *, known: Any = None) -> Tensor:
        """(..., n) -> (...), differentiable. With a mask `known`, it is the marginal of the bits where that is True."""
        return self.distribution().log_prob(bits, known=known)

    def forward(self, bits: Any, known: Any = None) -> Tensor:
        """`log_prob(bits, known=known)`."""
        return self.log_prob(bits, known=known)

    @eager
    def probs(self) -> Tensor:
        """(2**n,) in PennyLane's order, differentiable. With shots, these are frequencies."""
        return self.distribution().probs()

    @eager
    def expectation(self, cost: Any, samples: int | None = None) -> Tensor:
        """E[cost], with a gradient on any backend; see `BitDistribution.expectation`.

        `cost` maps integer bits (K, n) to values (K,), or is a table of 2**n values, or a PennyLane sum of Z words.
        """
        return self.distribution().expectation(cost, samples)

    def objective(self, bits: Tensor, known: Tensor | None = None) -> Tensor:
        """The mean negative log-likelihood, which `fit` minimises. `known` marks the bits that were observed."""
        if known is not None and known.shape != bits.shape:
            raise ValueError(
                "Fit to bits alone, or to (bits, known) where known is a mask of the same shape. "
                f"These have shapes {tuple(bits.shape)} and {tuple(known.shape)}."
            )
        return -(self(bits) if known is None else self(bits, known)).mean()

    def training_plan(self, rows: int | None) -> Plan:
        plan = Plan(steps=500, rates={self.weights: ANGLE_RATE}, schedule="cosine")
        if rows is None:
            return plan
        # A string of tiny probability gives a huge gradient, which would slow Adam for a thousand steps.
        return plan._replace(epochs=5, batch_size=128, beta2=0.95, schedule=likelihood_schedule)


def check_weights(weights: Tensor, shape: tuple[int, ...]) -> None:
    if weights.shape[weights.ndim - len(shape) :] != shape:
        raise ValueError(f"weights must end in the shape {shape}, but it has {tuple(weights.shape)}.")
    if weights.dtype not in (torch.float32, torch.float64):
        raise TypeError(f"A distribution's weights need float32 or float64, not {weights.dtype}. Call .float().")

"""What all trainable distributions over bit strings share, whether a circuit or a Markov chain defines them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.distributions import Distribution

from pl_negsym.distributions import BitDistribution
from pl_negsym.tensors import eager
from pl_negsym.training.plan import Plan, cosine

if TYPE_CHECKING:
    from pennylane.operation import Operator

ANGLE_RATE = 0.1  # Adam's learning rate: an angle must be able to travel a radian or two in a few dozen steps
_LAST_RATE_SHARE = 0.03  # where `likelihood_schedule` ends

# The defaults of `fit`.
_LEAST_STEPS = 500
_LEAST_EPOCHS = 5
_BATCH_SIZE = 128
# A string of tiny probability gives a huge gradient, which at the usual 0.999 would slow Adam for a thousand steps.
_ADAM_BETA2 = 0.95


def likelihood_schedule(done: float) -> float:
    """The factor on the learning rate once the share `done` of a run is over: a cosine that ends above 0.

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

    def distribution(self, weights: Tensor | None = None) -> Distribution:
        """The distribution over bit strings: a `BitDistribution`, or torch's `Bernoulli` with an entry for each bit.

        Args:
            weights: Values in place of the module's own. Any further leading axes give a batch, one for each task.
        """
        ...


class BitModel(nn.Module):
    """A trainable distribution q over strings of n bits, which `fit` trains on samples by maximum likelihood.

    A subclass gives `weights` and `distribution`, and the other methods follow from those. It is also a `Posterior`.
    """

    weights: nn.Parameter

    def distribution(self, weights: ArrayLike | None = None) -> BitDistribution:
        """The distribution over bit strings, as a torch `Distribution`.

        Args:
            weights: Values (*tasks, *weight_shape) in place of the module's own. Any leading axes give a batch.
        """
        raise NotImplementedError

    @eager
    def sample(
        self, k: int | Sequence[int] = 1, *, given: ArrayLike | None = None, known: ArrayLike | None = None
    ) -> Tensor:
        """Draw bit strings, without a gradient. `torch.manual_seed` makes them repeatable.

        Args:
            k: The number of strings, or the shape of a batch of them.
            given: Strings (..., n) to complete.
            known: A mask that is True for the bits of `given` to keep. The others are drawn conditional on those.

        Returns:
            Integer bits (k, n) or, with `given`, (k, ..., n).
        """
        return self.distribution(self.weights.detach()).sample(k, given=given, known=known)

    @eager
    def log_prob(self, bits: ArrayLike, *, known: ArrayLike | None = None) -> Tensor:
        """The log-probability (...) of each string, with its gradient.

        Args:
            bits: Strings (..., n).
            known: A mask that is True for the bits that count. The result is then their marginal log-probability.
        """
        return self.distribution().log_prob(bits, known=known)

    def forward(self, bits: ArrayLike, known: ArrayLike | None = None) -> Tensor:
        """The log-probability (...) of each string, as `log_prob` gives it.

        Args:
            bits: Strings (..., n).
            known: A mask that is True for the bits that count.
        """
        return self.log_prob(bits, known=known)

    @eager
    def probs(self) -> Tensor:
        """The probabilities (2**n,) of all strings in PennyLane's order, with their gradient.

        With shots, these are frequencies.
        """
        return self.distribution().probs()

    @eager
    def expectation(
        self, cost: Callable[[Tensor], Tensor] | ArrayLike | Operator, samples: int | None = None
    ) -> Tensor:
        """The mean of a cost over the distribution, with a gradient on any backend; see `BitDistribution.expectation`.

        Args:
            cost: A function from integer bits (K, n) to values (K,), a table of 2**n values, or a PennyLane sum of
                Z words.
            samples: Estimate the mean from this many samples. By default it is exact where that is possible.
        """
        return self.distribution().expectation(cost, samples)

    def objective(self, bits: Tensor, known: Tensor | None = None) -> Tensor:
        """The mean negative log-likelihood of a batch, which `fit` minimises.

        Args:
            bits: Strings (rows, n).
            known: A mask of the same shape that is True for the bits that were observed. By default all were.
        """
        if known is None:
            return -self(bits).mean()
        if known.shape != bits.shape:
            raise ValueError(
                "Fit to bits alone, or to (bits, known) where known is a mask of the same shape. "
                f"These have shapes {tuple(bits.shape)} and {tuple(known.shape)}."
            )
        return -self(bits, known).mean()

    def training_plan(self, rows: int | None) -> Plan:
        """The defaults that `fit` takes for this model.

        Args:
            rows: The number of rows of data, or `None` for an objective that needs none.
        """
        plan = Plan(steps=_LEAST_STEPS, rates={self.weights: ANGLE_RATE}, schedule="cosine")
        if rows is None:
            return plan
        return plan._replace(
            epochs=_LEAST_EPOCHS, batch_size=_BATCH_SIZE, beta2=_ADAM_BETA2, schedule=likelihood_schedule
        )


def check_weights(weights: Tensor, shape: tuple[int, ...]) -> None:
    """Raise unless `weights` has a dtype that distributions take, and has `shape` after any axes for tasks."""
    n_task_axes = weights.ndim - len(shape)
    if weights.shape[n_task_axes:] != shape:
        raise ValueError(f"weights must end in the shape {shape}, but it has {tuple(weights.shape)}.")
    if weights.dtype not in (torch.float32, torch.float64):
        raise TypeError(f"A distribution's weights need float32 or float64, not {weights.dtype}. Call .float().")

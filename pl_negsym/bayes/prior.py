"""The prior over bits, in the forms that the estimators need."""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from pl_negsym.distributions import BitDistribution
from pl_negsym.distributions.divergence import mean_log_prob
from pl_negsym.distributions.foreign import as_bit_distribution
from pl_negsym.distributions.gradients import score_mean
from pl_negsym.randomness import current_generator, seeded

_SAMPLES = 32  # for the mean of a log-prior that has no closed form


class PriorLike(Protocol):
    """What a user may give as a prior, such as a torch Distribution, a Born machine or an earlier posterior."""

    def sample(self, shape: tuple[int, ...], /) -> Tensor:
        """Draw strings of bits (*shape, n)."""

    def log_prob(self, bits: Tensor, /) -> Tensor:
        """The log-probability of each of the strings (..., n), or of each of their bits."""


def converted(value: Any, convert: Callable[[Tensor], Tensor]) -> Any:
    """A copy of a torch Distribution, with `convert` applied to all tensors in it. Other objects stay as they are.

    torch's distributions have no `to`, so this is how a prior follows its model to another dtype or device.
    """
    if isinstance(value, Tensor):
        return convert(value)
    if type(value) in (list, tuple):
        items = [converted(item, convert) for item in value]
        return type(value)(items)
    if not isinstance(value, Distribution):
        return value

    duplicate = copy.copy(value)
    for name, item in vars(value).items():
        vars(duplicate)[name] = converted(item, convert)
    if isinstance(duplicate, BitDistribution):
        probe = convert(torch.empty(0, dtype=duplicate.dtype, device=duplicate.device))
        duplicate.dtype = probe.dtype
        duplicate.device = probe.device
    return duplicate


def _device_of(prior: PriorLike, bits: Tensor) -> torch.device:
    """Where a prior takes its bits. A module or a distribution has moved with the model; any other is asked."""
    if bits.is_cpu or isinstance(prior, nn.Module | Distribution):
        return bits.device
    with seeded(0):
        return prior.sample((1,)).device


class Prior:
    """The prior as the estimators use it, whatever the user has given.

    Args:
        given: The user's prior, or `None` for the uniform one.
        n: The number of bits.
    """

    def __init__(self, given: PriorLike | None, n: int) -> None:
        self.given = given
        self.n = n

    def check(self) -> None:
        """Raise unless what was given is a prior over n bits."""
        if self.given is None:
            return
        if not hasattr(self.given, "sample") or not hasattr(self.given, "log_prob"):
            raise TypeError(f"prior needs the methods sample and log_prob, which {type(self.given).__name__} lacks.")
        with seeded(0):
            shape = tuple(self.given.sample((2,)).shape[1:])
        if shape != (self.n,):
            raise ValueError(f"prior must be over strings of {self.n} bits, but a sample of it has shape {shape}.")

    @property
    def log_uniform(self) -> float:
        """The log-probability of any string under the uniform prior."""
        return -self.n * math.log(2)

    @torch.no_grad()
    def distribution(self) -> BitDistribution | None:
        """The given prior as one of our distributions, if it is one."""
        if isinstance(self.given, nn.Module) and (distribution := getattr(self.given, "distribution", None)):
            return as_bit_distribution(distribution())
        return as_bit_distribution(self.given)

    def is_product_over(self, block: int) -> bool:
        """Whether the blocks of this size are known to be independent."""
        if self.given is None:
            return True
        distribution = self.distribution()
        return distribution is not None and block % distribution.block == 0

    def sample_like(self, bits: Tensor) -> Tensor:
        """Samples of the prior, with the shape (..., n) and the device of `bits`."""
        if self.given is None:
            return torch.empty_like(bits).random_(2, generator=current_generator(bits.device))
        count = bits.shape[:-1].numel()
        return self.given.sample((count,)).reshape(bits.shape).to(bits.device)

    @torch.no_grad()
    def log_prob(self, bits: Tensor, dtype: torch.dtype) -> Tensor:
        """The log-probabilities (...) of bits (..., n), in this dtype and without a gradient."""
        if self.given is None:
            return torch.full(bits.shape[:-1], self.log_uniform, dtype=dtype, device=bits.device)
        moved_bits = bits.to(_device_of(self.given, bits), dtype)
        values = self.given.log_prob(moved_bits).to(bits.device, dtype)
        if values.shape == bits.shape:  # one for each bit, as from torch's Bernoulli
            return values.sum(-1)
        return values

    def as_cost(self, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
        """`log_prob` as a function of bits alone, which a distribution can check and tabulate as it does a cost."""
        return functools.partial(self.log_prob, dtype=dtype)

    def mean_log_prob(self, q: BitDistribution) -> Tensor | float:
        """E_q[log prior] for each task: from marginals where both have them, and else from samples."""
        if self.given is None:
            return self.log_uniform
        distribution = self.distribution()
        if distribution is not None:
            mean = mean_log_prob(q, distribution, roughly=True)
            if mean is not None:
                return mean
        bits = q.draw(_SAMPLES)
        return score_mean(q.score(bits), q.evaluate(self.as_cost(q.dtype), bits))

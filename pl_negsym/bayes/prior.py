"""The prior over bits, in the forms that the estimators need."""

import copy
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from pl_negsym.distributions import BitDistribution
from pl_negsym.distributions.costs import score_mean
from pl_negsym.distributions.divergence import mean_log_prob
from pl_negsym.distributions.foreign import as_bit_distribution
from pl_negsym.randomness import current_generator, seeded

_SAMPLES = 32  # for the mean of a log-prior that has no closed form


def converted(value: Any, convert: Callable[[Tensor], Tensor]) -> Any:
    """A copy of a torch Distribution, with `convert` applied to its tensors. Other objects stay as they are."""
    if isinstance(value, Tensor):
        return convert(value)
    if type(value) in (list, tuple):
        return type(value)(converted(item, convert) for item in value)
    if not isinstance(value, Distribution):
        return value
    twin = copy.copy(value)
    vars(twin).update({name: converted(item, convert) for name, item in vars(value).items()})
    if isinstance(twin, BitDistribution):
        like = convert(torch.empty(0, dtype=twin.dtype, device=twin.device))
        twin.dtype = like.dtype
        twin.device = like.device
    return twin


class Prior:
    """A view of what the user gave as a prior over n bits: `None`, or anything with `sample` and `log_prob`."""

    def __init__(self, given: Any, n: int) -> None:
        self.given = given
        self.n = n

    def check(self) -> None:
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
        return -self.n * math.log(2)

    @torch.no_grad()
    def distribution(self) -> BitDistribution | None:
        """The given prior as one of our distributions, if it is one."""
        given = self.given
        if isinstance(given, nn.Module) and hasattr(given, "distribution"):
            given = given.distribution()  # type: ignore[operator]
        return as_bit_distribution(given)

    def is_product_over(self, block: int) -> bool:
        """Whether the blocks of this size are known to be independent."""
        if self.given is None:
            return True
        known = self.distribution()
        return known is not None and block % known.block == 0

    def sample_like(self, bits: Tensor) -> Tensor:
        if self.given is None:
            return torch.empty_like(bits).random_(2, generator=current_generator(bits.device))
        return self.given.sample((bits.shape[:-1].numel(),)).reshape(bits.shape).to(bits.device)

    def _device_for(self, bits: Tensor) -> torch.device:
        """A module or a distribution has moved with the model. Any other object is asked where its samples are."""
        if bits.is_cpu or isinstance(self.given, nn.Module | Distribution):
            return bits.device
        with seeded(0):
            return self.given.sample((1,)).device

    @torch.no_grad()
    def log_prob(self, bits: Tensor, dtype: torch.dtype) -> Tensor:
        """(..., n) -> (...)."""
        if self.given is None:
            return torch.full(bits.shape[:-1], self.log_uniform, dtype=dtype, device=bits.device)
        values = self.given.log_prob(bits.to(self._device_for(bits), dtype)).to(bits.device, dtype)
        return values.sum(-1) if values.shape == bits.shape else values  # as from torch's Bernoulli

    def mean_log_prob(self, q: BitDistribution) -> Tensor | float:
        """E_q[log prior] for each task: from marginals where both have them, and else from samples."""
        if self.given is None:
            return self.log_uniform
        known = self.distribution()
        mean = None if known is None else mean_log_prob(q, known, roughly=True)
        if mean is not None:
            return mean
        bits = q.draw(_SAMPLES)
        return score_mean(q.score(bits), q.evaluate(lambda own: self.log_prob(own, q.dtype), bits))

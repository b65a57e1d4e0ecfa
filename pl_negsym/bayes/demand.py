"""What a cost asks of an estimator, and the estimator that `"auto"` gives it.

Work is measured by how many numbers a cost computes. Unlike a timing, that is the same in every run.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pl_negsym.bayes.estimators import Estimator, Exact, ScoreFunction, StraightThrough, Trapezoid
from pl_negsym.bayes.from_shots import Adversarial, Linearised
from pl_negsym.distributions import BitDistribution, Cost
from pl_negsym.distributions.base import EXACT_MAX_BITS
from pl_negsym.distributions.blocks import BACKGROUNDS
from pl_negsym.randomness import seeded
from pl_negsym.torch_private import viewed_tensor

# When the sum over all strings is taken.
_ALWAYS_EXACT_BITS = 8  # all their strings are no more than the score function's samples
_MOST_EXACT_BITS = 16  # past this, the table of probabilities alone costs more than sampling does
_MOST_EXACT_NUMBERS = 2**23  # some tens of milliseconds, and 100 MiB with the gradient

# How many samples an estimator that uses the cost's gradient takes.
_FREE_NUMBERS = 2**17  # these cost no more than a step's overhead, so as many samples are taken as fit in them
_MOST_SAMPLES = 128  # with 16, noise cost a small posterior a quarter of what its correlations gain

# A meta-learner's task is weighed as if so many came at once. The true number would make it adapt otherwise when alone.
_USUAL_TASKS = 8
_TRAPEZOID_MAX_BLOCK = 32  # in a longer block, its second term is mostly noise
_SCORE_MAX_BITS = 2048  # the score function's variance grows with the bits, and from about 1,000 it learns little
_MOST_NUMBERS_FROM_SHOTS = 2**27  # that the paper's route may compute in the network for one step: about half a second


class Demand(NamedTuple):
    """What is known of a cost that bears on the choice of estimator.

    Attributes:
        numbers: How many numbers it computes for one string.
        is_smooth: Whether its gradient with respect to real bits tells how it changes. `None` if that is not known.
        fewest_samples: The fewest strings that it must be given at once, as batch norm needs several.
        has_few_steps: Whether it is minimised in an inner loop, which is too short to average the trapezoid's noise.
    """

    numbers: int = 0
    is_smooth: bool | None = None
    fewest_samples: int = 1
    has_few_steps: bool = False

    def in_inner_loop(self) -> "Demand":
        """The demand of the same cost as one of a meta-learner's tasks."""
        return self._replace(numbers=_USUAL_TASKS * self.numbers, has_few_steps=True)


class NumberCounter(TorchFunctionMode):
    """Inside a `with` block, counts the entries of the tensors that torch's functions return. Views are free.

    Args:
        counts: Says which of those tensors to count. By default, all.
    """

    def __init__(self, counts: Callable[[Tensor], bool] = lambda result: True) -> None:
        super().__init__()
        self._counts = counts
        self.total = 0

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        returned = function(*args, **(kwargs or {}))
        results = returned if isinstance(returned, tuple) else (returned,)
        for result in results:
            if isinstance(result, Tensor) and viewed_tensor(result) is None and self._counts(result):
                self.total += result.numel()
        return returned


def _numbers_computed(q: BitDistribution, cost: Callable[[Tensor], Tensor], n_strings: int) -> int:
    task_axes = [1] * len(q.batch_shape)
    bits = torch.zeros(*task_axes, n_strings, q.n, dtype=torch.long, device=q.device)
    with torch.no_grad(), seeded(0), NumberCounter() as counter:
        cost(bits)
    return counter.total


def demand_of(q: BitDistribution, cost: Cost) -> Demand:
    """A network's cost knows its demand. Another function is tried out, at the widths where that decides anything."""
    if hasattr(cost, "demand"):
        return cost.demand
    if not callable(cost) or not _ALWAYS_EXACT_BITS < q.n <= _MOST_EXACT_BITS:
        return Demand()
    for_one = _numbers_computed(q, cost, 1)
    for_two = _numbers_computed(q, cost, 2)
    return Demand(numbers=for_two - for_one)  # work that is done once for all strings drops out


def affordable_samples(demand: Demand) -> int:
    """The default number of samples for an estimator that uses the cost's gradient."""
    free_samples = _FREE_NUMBERS // max(1, demand.numbers)
    return max(demand.fewest_samples, min(_MOST_SAMPLES, free_samples))


def cheapest_that_learns(q: BitDistribution, cost: Cost | None, demand: Demand) -> type[Estimator]:
    """The kind of estimator that `"auto"` takes for a distribution without shots."""
    if isinstance(cost, Tensor) and q.n <= EXACT_MAX_BITS:  # the table is there already
        return Exact
    if q.n <= _ALWAYS_EXACT_BITS:
        return Exact
    if q.n <= _MOST_EXACT_BITS and demand.numbers * 2**q.n <= _MOST_EXACT_NUMBERS:
        return Exact
    if demand.is_smooth:
        if demand.has_few_steps or q.block > _TRAPEZOID_MAX_BLOCK:
            return StraightThrough
        return Trapezoid
    if demand.is_smooth is False and q.n > _SCORE_MAX_BITS:
        raise ValueError(
            f"The network's loss has no gradient with respect to some of its {q.n:,} binary weights, and so many "
            "cannot be learned without one. Replace steps such as torch.sign with pl_negsym.bayes.Sign, or insist "
            "with estimator='score'."
        )
    return ScoreFunction


def cheapest_from_shots(q: BitDistribution, demand: Demand) -> type[Estimator]:
    """The kind of estimator that `"auto"` takes for a distribution with shots: the paper's, while it is affordable."""
    assert q.shots
    shifted_shots = 4 * q.block * q.shots  # at depth 1, a bit has two angles, and each is shifted both ways
    n_strings = min(2**q.block, shifted_shots)
    if q.block < q.n:
        n_strings *= BACKGROUNDS * math.ceil(q.n / q.block)
    if demand.is_smooth and n_strings * demand.numbers > _MOST_NUMBERS_FROM_SHOTS:
        return Linearised
    return Adversarial

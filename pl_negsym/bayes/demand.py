"""What a cost asks of an estimator, and the estimator that `"auto"` gives it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pl_negsym.bayes.estimators import Estimator, Exact, ScoreFunction, StraightThrough, Trapezoid
from pl_negsym.distributions import BitDistribution, Cost
from pl_negsym.distributions.base import EXACT_MAX_BITS
from pl_negsym.randomness import seeded

_FEW_BITS = 8  # all their strings are no more than the score function's samples
_MANY_BITS = 16  # past this, the table of probabilities alone costs more than sampling does
_EXACT_NUMBERS = 2**23  # that an exact sum may compute: some tens of milliseconds, and 100 MiB with its gradient
_FREE_NUMBERS = 2**17  # cost no more than a step's overhead, so as many samples are taken as fit in them
_MOST_SAMPLES = 128  # with 16, noise cost a small posterior a quarter of what its correlations gain
# A meta-learner's task is weighed as if so many came at once. The true number would make it adapt otherwise when alone.
_USUAL_TASKS = 8
_TRAPEZOID_MAX_BLOCK = 32  # in a longer block, its second term is mostly noise
_SCORE_MAX_BITS = 2048  # the score function's variance grows with the bits, and from about 1,000 it learns little


class Demand(NamedTuple):
    """What is known of a cost.

    Attributes:
        numbers: How many numbers it computes for one string.
        is_smooth: Whether its gradient with respect to real bits tells how it changes. `None` if that is not known.
        fewest_samples: That it must be given at once.
        has_few_steps: Whether it is minimised in an inner loop, which is too short to average the trapezoid's noise.
    """

    numbers: int = 0
    is_smooth: bool | None = None
    fewest_samples: int = 1
    has_few_steps: bool = False

    def in_inner_loop(self) -> "Demand":
        return self._replace(numbers=_USUAL_TASKS * self.numbers, has_few_steps=True)


class NumberCounter(TorchFunctionMode):
    """Counts the numbers that torch's functions return, of those results that `counts` picks."""

    def __init__(self, counts: Callable[[Tensor], bool] = lambda result: True) -> None:
        super().__init__()
        self._counts = counts
        self.total = 0

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        returned = function(*args, **(kwargs or {}))
        for result in returned if isinstance(returned, tuple) else [returned]:
            if isinstance(result, Tensor) and not result._is_view() and self._counts(result):
                self.total += result.numel()
        return returned


def demand_of(q: BitDistribution, cost: Cost) -> Demand:
    """A network's cost knows its own. Another function is tried on one string and on two, if that can matter."""
    if hasattr(cost, "demand"):
        return cost.demand
    if not callable(cost) or not _FEW_BITS < q.n <= _MANY_BITS:
        return Demand()
    totals = []
    for count in (1, 2):
        bits = torch.zeros(*[1] * len(q.batch_shape), count, q.n, dtype=torch.long, device=q.device)
        with torch.no_grad(), seeded(0), NumberCounter() as counter:
            cost(bits)
        totals.append(counter.total)
    return Demand(totals[1] - totals[0])


def affordable_samples(demand: Demand) -> int:
    """For an estimator that uses the cost's gradient."""
    return max(demand.fewest_samples, min(_MOST_SAMPLES, _FREE_NUMBERS // max(1, demand.numbers)))


def cheapest_that_learns(q: BitDistribution, cost: Cost | None, demand: Demand) -> type[Estimator]:
    """The estimator for a distribution without shots."""
    if isinstance(cost, Tensor) and q.n <= EXACT_MAX_BITS:
        return Exact
    if q.n <= _FEW_BITS or (q.n <= _MANY_BITS and demand.numbers << q.n <= _EXACT_NUMBERS):
        return Exact
    if demand.is_smooth:
        return StraightThrough if demand.has_few_steps or q.block > _TRAPEZOID_MAX_BLOCK else Trapezoid
    if demand.is_smooth is False and q.n > _SCORE_MAX_BITS:
        raise ValueError(
            f"The network's loss has no gradient with respect to some of its {q.n:,} binary weights, and so many "
            "cannot be learned without one. Replace steps such as torch.sign with pl_negsym.bayes.Sign, or insist "
            "with estimator='score'."
        )
    return ScoreFunction

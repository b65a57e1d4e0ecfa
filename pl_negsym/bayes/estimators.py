"""Ways to compute the free energy F = E_q[cost] + beta * KL(q || prior), so that it carries a useful gradient."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

from pl_negsym.bayes.prior import Prior
from pl_negsym.checks import check_count
from pl_negsym.distributions import BitDistribution, Cost
from pl_negsym.distributions.base import USUAL_SAMPLES
from pl_negsym.distributions.entropy import entropy_of
from pl_negsym.distributions.gradients import gradient_only, score_mean
from pl_negsym.engines import tables


class Estimator(ABC):
    """A way to compute the free energy F = E_q[cost] + beta * KL(q || prior), with a gradient to q's weights.

    To write your own, subclass this, define `expectation`, and pass an instance as `estimator=`.

    Attributes:
        name: What `estimator=` calls it.
        from_shots: Whether it works from shots, in place of exact probabilities. It then has first derivatives only.
    """

    name: ClassVar[str] = "your own"
    from_shots: ClassVar[bool] = False

    @abstractmethod
    def expectation(self, q: BitDistribution, cost: Cost) -> Tensor:
        """E_q[cost] for each task.

        Args:
            q: The posterior's distribution. Its batch axes are the tasks.
            cost: A function from bits (*tasks, K, n) to values (*tasks, K), or a table of its 2**n values.
                `q.evaluate(cost, bits)` takes either.
        """

    def free_energy(self, q: BitDistribution, cost: Cost, beta: float, prior: Prior) -> Tensor:
        """F for each task. Unless a subclass knows better, the KL term comes from q's marginals.

        Args:
            q: As for `expectation`.
            cost: As for `expectation`.
            beta: The weight of the KL term.
            prior: The prior over the bits.
        """
        entropy = entropy_of(q.marginals(roughly=True))
        divergence = -entropy - prior.mean_log_prob(q)
        return self.expectation(q, cost) + beta * divergence

    def for_tasks(self, count: int | None) -> "Estimator":
        """An estimator that may be used without changing this one. Only one that has a state needs to make a copy.

        Args:
            count: The number of tasks that it will serve at once, or `None` for a distribution without tasks.
        """
        return self

    def follow(self, q: BitDistribution, prior: Prior) -> None:  # noqa: B027
        """Update any state that depends on q, as a discriminator must when q moves. By default there is none.

        Args:
            q: The posterior's present distribution.
            prior: The prior over the bits.
        """

    def for_many_steps(self, q: BitDistribution, cost: Cost) -> Cost:
        """`cost` in the form that is cheapest to use in every step of an inner loop, such as a table.

        If gradients are on when this is called, the result must keep the cost's derivatives.

        Args:
            q: The distribution from which the loop starts.
            cost: As for `expectation`.
        """
        return cost


class ValuesOnly(Estimator):
    """An estimator that needs only the cost's values, and not its gradient with respect to the bits."""

    def for_many_steps(self, q: BitDistribution, cost: Cost) -> Cost:
        if callable(cost) and not torch.is_grad_enabled():
            return torch.no_grad()(cost)  # the inner loop turns gradients on again, which the cost does not need
        return cost


class Exact(ValuesOnly):
    """Sums over all 2**n strings. It has no noise, and every derivative is exact, but it suits only few bits."""

    name = "exact"

    def expectation(self, q: BitDistribution, cost: Cost) -> Tensor:
        return q.exact_mean(q.tabulate(cost))

    def free_energy(self, q: BitDistribution, cost: Cost, beta: float, prior: Prior) -> Tensor:
        probs = q.probs()
        log_prior: Tensor | float = prior.log_uniform
        if prior.given is not None:
            log_prior = q.tabulate(prior.as_cost(q.dtype))
        log_ratio = tables.log(probs.clamp_min(0)) - log_prior
        energies = q.tabulate(cost) + beta * log_ratio
        return (probs * energies).sum(-1)

    def for_many_steps(self, q: BitDistribution, cost: Cost) -> Cost:
        return q.tabulate(cost)


class ScoreFunction(ValuesOnly):
    """The score-function (REINFORCE) estimator:  grad E[cost] = E[cost grad log q].

    It takes any cost, and is unbiased in every derivative, but its variance grows with the number of bits.

    Args:
        samples: Samples in each estimate. There must be at least 2, since the others are each one's baseline.
    """

    name = "score"

    def __init__(self, samples: int = USUAL_SAMPLES) -> None:
        self.samples = check_count("samples", samples, 2)

    def expectation(self, q: BitDistribution, cost: Cost) -> Tensor:
        return q.sampled_mean(cost, self.samples)

    def free_energy(self, q: BitDistribution, cost: Cost, beta: float, prior: Prior) -> Tensor:
        bits = q.draw(self.samples)
        log_q = q.score(bits)
        log_prior = q.evaluate(prior.as_cost(q.dtype), bits)
        energies = q.evaluate(cost, bits) + beta * (log_q - log_prior)
        # A control variate: it is 0, as are its derivatives on average, and it cancels the noise of d(log q).
        control = gradient_only(log_q).expm1().mean(-1)
        return score_mean(log_q, energies) - beta * control


def values_at_real_bits(q: BitDistribution, cost: Cost, bits: Tensor, estimator: str) -> Tensor:
    """The cost's values, for an estimator that will differentiate them with respect to the bits."""
    if not callable(cost):
        raise ValueError(f"estimator={estimator!r} needs a cost's gradient, and a table has none. Use 'auto'.")
    values = q.evaluate(cost, bits)
    if bits.requires_grad and not values.requires_grad:
        raise ValueError(
            f"estimator={estimator!r} needs a differentiable cost, but this one has no gradient with respect to "
            "the bits. Write it with arithmetic in place of comparisons and indexing, or use 'auto'."
        )
    return values


class StraightThrough(Estimator):
    """The straight-through estimator, which passes the cost's own gradient g at a sample on to the bits' mean m:

        grad E[cost]  ~  E[g] . grad m

    It is exact for a linear cost, and has little noise. It cannot learn correlations. The cost gets real bits, and
    must be differentiable with respect to them.

    Args:
        samples: Samples in each estimate.
    """

    name = "straight-through"

    def __init__(self, samples: int = 1) -> None:
        self.samples = check_count("samples", samples, 1)

    def _zero_with_gradient(self, q: BitDistribution, bits: Tensor) -> Tensor:
        """What to add to the sampled bits, so that the cost's backward pass gives this estimator."""
        return gradient_only(q.mean).unsqueeze(-2)

    def expectation(self, q: BitDistribution, cost: Cost) -> Tensor:
        bits = q.draw(self.samples).to(q.dtype)
        if torch.is_grad_enabled():
            bits = bits + self._zero_with_gradient(q, bits)
        return values_at_real_bits(q, cost, bits, self.name).mean(-1)


class Trapezoid(StraightThrough):
    """Straight-through with a second term, from the trapezoid rule on drawing one block of bits afresh.

    With s a sample, g the cost's gradient there, m the bits' exact mean, and q_b the distribution of block b:

        grad E[cost]  ~  1/2 E[g] . grad m  +  1/2 sum over b of  E[ g_b . (s_b - m_b)  grad log q_b(s_b) ]

    It is exact for any quadratic cost, so it learns correlations. Its variance grows with the block, and not with the
    number of bits. The cost gets real bits, and must be differentiable with respect to them.

    Args:
        samples: Samples in each estimate.
    """

    name = "trapezoid"

    def _zero_with_gradient(self, q: BitDistribution, bits: Tensor) -> Tensor:
        mean = q.mean.unsqueeze(-2)
        first_term = gradient_only(mean)
        deviations = bits - mean.detach()
        return torch.addcmul(first_term, deviations, q.block_ratios(bits)) / 2  # (first + deviations * ratios) / 2

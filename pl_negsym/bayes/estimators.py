"""Ways to compute the free energy F = E_q[cost] + beta * KL(q || prior), so that it carries a useful gradient."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

from pl_negsym.bayes.prior import Prior
from pl_negsym.checks import check_count
from pl_negsym.distributions import BitDistribution, Cost
from pl_negsym.distributions.base import USUAL_SAMPLES, entropy_of
from pl_negsym.distributions.costs import first_order_only, gradient_only, score_mean
from pl_negsym.engines import tables
from pl_negsym.nn.discriminator import Discriminator
from pl_negsym.training import fit


class Estimator(ABC):
    """The interface of an estimator. One of your own needs only `expectation`.

    Attributes:
        name: What `estimator=` calls it.
        from_shots: Whether it works from shots, in place of exact probabilities. It then has first derivatives only.
    """

    name: ClassVar[str] = "your own"
    from_shots: ClassVar[bool] = False

    @abstractmethod
    def expectation(self, q: BitDistribution, cost: Cost) -> Tensor:
        """E_q[cost] for each task."""

    def free_energy(self, q: BitDistribution, cost: Cost, beta: float, prior: Prior) -> Tensor:
        """F for each task. Unless a subclass knows better, the KL term comes from q's marginals."""
        divergence = -entropy_of(q.marginals(roughly=True)) - prior.mean_log_prob(q)
        return self.expectation(q, cost) + beta * divergence

    def for_tasks(self, count: int | None) -> "Estimator":
        """An estimator for a batch of so many tasks, or for one, whose use leaves this one as it is."""
        return self

    def follow(self, q: BitDistribution, prior: Prior) -> None:  # noqa: B027
        """Learn whatever it has to learn about q."""

    def for_many_steps(self, q: BitDistribution, cost: Cost) -> Cost:
        """`cost` in the form that is cheapest over an inner loop. Its derivatives are needed if gradients are on."""
        return cost


class _OfCostValues(Estimator):
    """An estimator that needs only the cost's values, and so takes any cost."""

    def for_many_steps(self, q: BitDistribution, cost: Cost) -> Cost:
        return torch.no_grad()(cost) if callable(cost) and not torch.is_grad_enabled() else cost


class Exact(_OfCostValues):
    """The sum over all 2**n strings."""

    name = "exact"

    def expectation(self, q: BitDistribution, cost: Cost) -> Tensor:
        return q.exact_mean(q.tabulate(cost))

    def free_energy(self, q: BitDistribution, cost: Cost, beta: float, prior: Prior) -> Tensor:
        probs = q.probs()
        log_prior: Tensor | float = prior.log_uniform
        if prior.given is not None:
            log_prior = q.tabulate(lambda bits: prior.log_prob(bits, q.dtype))
        log_ratio = tables.log(probs.clamp_min(0)) - log_prior
        return (probs * (q.tabulate(cost) + beta * log_ratio)).sum(-1)

    def for_many_steps(self, q: BitDistribution, cost: Cost) -> Cost:
        return q.tabulate(cost)


class ScoreFunction(_OfCostValues):
    """E[cost grad log q] over `samples` samples: unbiased in every derivative, with a variance that grows with n."""

    name = "score"

    def __init__(self, samples: int = USUAL_SAMPLES) -> None:
        self.samples = check_count("samples", samples, 2)

    def expectation(self, q: BitDistribution, cost: Cost) -> Tensor:
        return q.sampled_mean(cost, self.samples)

    def free_energy(self, q: BitDistribution, cost: Cost, beta: float, prior: Prior) -> Tensor:
        bits = q.draw(self.samples)
        log_q = q.score(bits)
        log_prior = q.evaluate(lambda own: prior.log_prob(own, q.dtype), bits)
        values = q.evaluate(cost, bits) + beta * (log_q - log_prior)
        # This is 0, as are its derivatives on average. It cancels the noise of d(log q).
        control = gradient_only(log_q).expm1().mean(-1)
        return score_mean(log_q, values) - beta * control


class Adversarial(_OfCostValues):
    """The paper's route, from shots alone: a discriminator's logit for log(q / prior), and parameter shift.

    Args:
        discriminator: It takes `steps` steps at the rate `lr` before each estimate.
        samples: Samples of q, and of the prior, for those steps.
    """

    name = "discriminator"
    from_shots = True

    def __init__(self, discriminator: Discriminator, samples: int, steps: int, lr: float) -> None:
        self.discriminator = discriminator
        self.samples = check_count("samples", samples, 2)
        self.steps = steps
        self.lr = lr

    def for_tasks(self, count: int | None) -> "Adversarial":
        return Adversarial(self.discriminator.for_tasks(count), self.samples, self.steps, self.lr)

    @torch.inference_mode(False)
    def follow(self, q: BitDistribution, prior: Prior) -> None:
        discriminator = self.discriminator
        from_q = q.draw(self.samples)
        pair = [bits.to(discriminator.first) for bits in (from_q, prior.sample_like(from_q))]
        try:
            fit(
                discriminator.requires_grad_(True),
                None,
                objective=lambda model: model.objective(*pair),
                epochs=self.steps,
                lr=self.lr,
                progress=False,
                distributed=False,
            )
        finally:
            discriminator.requires_grad_(False).zero_grad()

    def expectation(self, q: BitDistribution, cost: Cost) -> Tensor:
        assert q.shots
        return q.sampled_mean(cost, q.shots)

    def free_energy(self, q: BitDistribution, cost: Cost, beta: float, prior: Prior) -> Tensor:
        self.follow(q, prior)
        estimate = self.expectation(q, lambda bits: q.evaluate(cost, bits) + beta * self.discriminator(bits))
        # A frozen discriminator gives the right gradient, but its Hessian lacks the Fisher matrix.
        return first_order_only(estimate)


class StraightThrough(Estimator):
    """The cost's own gradient g at a sample, passed on to the bits' exact mean m:  grad E[cost] ~ E[g] . grad m.

    It is exact for a linear cost, and has little noise. It cannot learn correlations. The cost gets real bits, and
    must be differentiable with respect to them.
    """

    name = "straight-through"

    def __init__(self, samples: int = 1) -> None:
        self.samples = check_count("samples", samples, 1)

    def _zero_with_gradient(self, q: BitDistribution, bits: Tensor) -> Tensor:
        """What to add to the sampled bits, so that the cost's backward pass gives this estimator."""
        return gradient_only(q.mean).unsqueeze(-2)

    def expectation(self, q: BitDistribution, cost: Cost) -> Tensor:
        if not callable(cost):
            raise ValueError(f"estimator={self.name!r} needs a cost's gradient, and a table has none. Use 'exact'.")
        bits = q.draw(self.samples).to(q.dtype)
        if torch.is_grad_enabled():
            bits = bits + self._zero_with_gradient(q, bits)
        values = q.evaluate(cost, bits)
        if bits.requires_grad and not values.requires_grad:
            raise ValueError(
                f"estimator={self.name!r} needs a differentiable cost, but this one has no gradient with respect to "
                "the bits. Write it with arithmetic in place of comparisons and indexing, or use 'score'."
            )
        return values.mean(-1)


class Trapezoid(StraightThrough):
    """The trapezoid rule on drawing one block b afresh, with s a sample and g and m as for `StraightThrough`:

        grad E[cost]  ~  1/2 E[g] . grad m  +  1/2 sum over b of  E[ g_b . (s_b - m_b)  grad log q_b(s_b) ]

    It is exact for any quadratic cost, so it learns correlations. Its variance grows with the block, and not with n.
    """

    name = "trapezoid"

    def _zero_with_gradient(self, q: BitDistribution, bits: Tensor) -> Tensor:
        mean = q.mean.unsqueeze(-2)
        return torch.addcmul(gradient_only(mean), bits - mean.detach(), q.block_ratios(bits)) / 2

"""The variational free energy of a distribution over bits."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any, Self, TypedDict

import torch
from torch import Tensor, nn

from pl_negsym.bayes.demand import Demand, affordable_samples, cheapest_from_shots, cheapest_that_learns, demand_of
from pl_negsym.bayes.estimators import Estimator, Exact, ScoreFunction, StraightThrough, Trapezoid
from pl_negsym.bayes.from_shots import Adversarial, Linearised
from pl_negsym.bayes.prior import Prior, PriorLike, converted
from pl_negsym.checks import check_count
from pl_negsym.distributions import BitDistribution, Cost
from pl_negsym.distributions.base import USUAL_SAMPLES
from pl_negsym.distributions.costs import CostLike
from pl_negsym.distributions.foreign import as_bit_distribution
from pl_negsym.nn.bit_model import ANGLE_RATE, Posterior
from pl_negsym.nn.discriminator import Discriminator
from pl_negsym.randomness import seeded
from pl_negsym.tensors import eager
from pl_negsym.training.plan import Plan

_ESTIMATORS: dict[str, type[Estimator]] = {
    kind.name: kind for kind in (Exact, ScoreFunction, Trapezoid, StraightThrough, Adversarial, Linearised)
}


class FreeEnergyOptions(TypedDict, total=False):
    """The keyword arguments that the Bayesian models pass on to `FreeEnergy`."""

    prior: PriorLike | None
    estimator: str | Estimator
    samples: int | None
    discriminator: Discriminator | None
    discriminator_steps: int
    discriminator_lr: float


class FreeEnergy(nn.Module):
    """The variational free energy F = E_q[cost] + beta * KL(q || prior), where q is a Born machine's distribution.

    With cost = -log p(data | bits) and beta = 1, the q that minimises F is the posterior.

    Args:
        born: A `BornMachine`, a `MarkovChain` or any other `Posterior`.
        beta: The weight of the KL term.
        prior: Uniform, or anything with `sample(shape)` and `log_prob(bits)`, such as an earlier posterior.
            A module is copied and frozen.
        estimator: `"exact"` sums over all strings. `"score"` uses samples and their exact `log_prob`. `"trapezoid"`
            and `"straight-through"` use the cost's own gradient at real bits. `"discriminator"` uses shots alone, and
            has first derivatives only. `"linearised"` does so too, with the cost's gradient in place of most runs of
            the cost. `"auto"` takes the cheapest that learns. It may also be an `Estimator`.
        samples: Samples for each estimate, or for the discriminator's training. By default 256, or from 1 to 128 for
            the estimators that use the cost's gradient. Parameter shift uses the Born machine's shots.
        discriminator: The classifier that estimates log(q / prior). One is made when shots need it.
        discriminator_steps: Its steps of training before each estimate.
        discriminator_lr: Its learning rate.

    Examples:
        >>> from pl_negsym import BornMachine, fit
        >>> energy = FreeEnergy(BornMachine(2))
        >>> def objective(energy):
        ...     return energy(lambda bits: 3.0 * (bits[..., 0] != bits[..., 1]))
        >>> history = fit(energy, None, objective=objective, progress=False)
        >>> round(history["loss"][-1], 2), round(-math.log((1 + math.exp(-3)) / 2), 2)
        (0.64, 0.64)
    """

    def __init__(
        self,
        born: Posterior,
        *,
        beta: float = 1.0,
        prior: PriorLike | None = None,
        estimator: str | Estimator = "auto",
        samples: int | None = None,
        discriminator: Discriminator | None = None,
        discriminator_steps: int = 5,
        discriminator_lr: float = 0.02,
    ) -> None:
        super().__init__()
        if not (isinstance(born, nn.Module) and hasattr(born, "weights") and hasattr(born, "distribution")):
            raise TypeError(
                "born must be a BornMachine, a MarkovChain, or another module with a parameter `weights` and a method "
                f"`distribution(weights=None)`. {type(born).__name__} is not."
            )
        if not 0 <= beta < math.inf:
            raise ValueError(f"beta must be finite and at least 0, but it is {beta}.")
        names = ("auto", *_ESTIMATORS)
        if not isinstance(estimator, Estimator) and estimator not in names:
            raise ValueError(f"estimator must be one of {names} or an Estimator, not {estimator!r}.")
        if isinstance(estimator, Estimator) and samples is not None:
            raise ValueError("This Estimator has its own settings, so samples would do nothing. Set it there alone.")

        self.born: Posterior = born
        self.beta = float(beta)
        self.samples = None if samples is None else check_count("samples", samples, 1)
        self.discriminator_steps = check_count("discriminator_steps", discriminator_steps, 1)
        self.discriminator_lr = discriminator_lr
        if discriminator is not None:
            discriminator.requires_grad_(False)  # it is trained on an objective of its own
        self.discriminator = discriminator
        if isinstance(prior, nn.Module):
            prior = copy.deepcopy(prior).requires_grad_(False)
        self.prior: PriorLike | None = prior
        self._requested = estimator
        self._last_choice: dict[bool, str] = {}  # with shots, and without

        with torch.no_grad():
            q = self.distribution()
        self.n_bits = q.n
        self._prior().check()
        self._choose(q, None, Demand())  # refuses what does not fit, and makes any discriminator

    def distribution(self, weights: Tensor | None = None) -> BitDistribution:
        """The posterior's distribution q.

        Args:
            weights: Weights to take in place of the posterior's own. Leading axes are tasks.
        """
        given = self.born.distribution() if weights is None else self.born.distribution(weights)
        q = as_bit_distribution(given)
        if q is None:
            raise TypeError(
                "A posterior's distribution must be a BitDistribution, or a Bernoulli with a probability for each "
                f"bit, not {type(given).__name__}."
            )
        return q

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`to`, `cuda` and `double` come here. A prior that is a distribution, and no module, must follow them too."""
        if not isinstance(self.prior, nn.Module):
            with torch.no_grad():
                self.prior = converted(self.prior, fn)
        return super()._apply(fn, recurse)

    def _prior(self) -> Prior:
        return Prior(self.prior, self.n_bits)

    @property
    def estimator(self) -> str:
        """The name of the estimator in use. `"auto"` chooses for each cost, so this is its last choice."""
        with torch.no_grad():
            usual = self._choose(self.distribution(), None, Demand())
        return self._last_choice.get(usual.from_shots, usual.name)

    @property
    def insists_on_exact(self) -> bool:
        """Whether the user has asked for exact sums."""
        return self._requested == Exact.name or isinstance(self._requested, Exact)

    @property
    def is_learning(self) -> bool:
        """Whether a call may train the discriminator. One that only scores works on a copy."""
        return self.training and torch.is_grad_enabled()

    def _kind(self, q: BitDistribution, cost: Cost | None, demand: Demand) -> type[Estimator]:
        """The class of estimator to use. Raises if the user has asked for one that does not suit q or the cost."""
        if self._requested == "auto":
            if q.shots:
                return cheapest_from_shots(q, demand)
            return cheapest_that_learns(q, cost, demand)
        kind = _ESTIMATORS[self._requested] if isinstance(self._requested, str) else type(self._requested)
        if q.shots and not kind.from_shots:
            raise ValueError(
                f"estimator={kind.name!r} needs exact probabilities, which shots hide. Use 'discriminator'."
            )
        if kind.from_shots and not q.shots:
            raise ValueError(f"estimator={kind.name!r} works from shots. Give the BornMachine shots=, such as 1024.")
        if issubclass(kind, StraightThrough | Linearised) and demand.is_smooth is False:
            raise ValueError(
                f"estimator={kind.name!r} needs the loss's gradient with respect to each binary weight, and some get "
                "none. Replace steps such as torch.sign with pl_negsym.bayes.Sign, or use 'auto'."
            )
        return kind

    def _choose(self, q: BitDistribution, cost: Cost | None, demand: Demand) -> Estimator:
        """The estimator to use, with its settings. `cost` is `None` where none is known yet."""
        kind = self._kind(q, cost, demand)
        if isinstance(self._requested, Estimator):
            return self._requested
        if issubclass(kind, StraightThrough):
            return kind(self.samples or affordable_samples(demand))
        samples = self.samples or USUAL_SAMPLES
        if issubclass(kind, Adversarial):
            return kind(self._discriminator(q), samples, self.discriminator_steps, self.discriminator_lr)
        if kind is Exact:
            return Exact()
        if cost is None and self._requested == "auto":
            # samples=1 must not be refused yet: for the real cost, "auto" may take an estimator that needs no more.
            return ScoreFunction()
        return ScoreFunction(samples)

    def _discriminator(self, q: BitDistribution) -> Discriminator:
        """The discriminator, which is made when it is first needed."""
        if self.discriminator is None:
            block = q.block if self._prior().is_product_over(q.block) else None
            with torch.inference_mode(False), seeded(0):  # so that it starts the same whenever that is
                discriminator = Discriminator(q.n, block=block, device=q.device, dtype=q.dtype)
            self.discriminator = discriminator.requires_grad_(False).train(self.training)
        return self.discriminator

    def estimator_for(self, q: BitDistribution, cost: Cost, *, is_meta: bool = False) -> Estimator:
        """The estimator for this cost, which with `is_meta` is that of a meta-learner's task."""
        demand = Demand()
        if self._requested == "auto" or hasattr(cost, "demand"):  # only "auto" is worth trying a function out for
            demand = demand_of(q, cost)
        if is_meta:
            demand = demand.in_inner_loop()
        estimator = self._choose(q, cost, demand)
        self._last_choice[estimator.from_shots] = estimator.name
        return estimator

    def follow(self, estimator: Estimator) -> None:
        """While training, let an estimator from shots catch up with the distribution of the posterior's weights."""
        if self.is_learning and self.beta and estimator.from_shots:
            estimator.follow(self.distribution(), self._prior())

    def evaluate(self, q: BitDistribution, cost: Cost, estimator: Estimator, beta: float) -> Tensor:
        """F for each of q's tasks, with this estimator and this weight of the KL term."""
        if not beta:
            return estimator.expectation(q, cost)
        return estimator.free_energy(q, cost, beta, self._prior())

    @eager
    def forward(self, cost: CostLike) -> Tensor:
        """F at the posterior's weights, with its gradient.

        Args:
            cost: A function from bits (K, n) to values (K,), a table of its 2**n values, or a PennyLane sum of Z words.
        """
        q = self.distribution()
        return self.at(q, q.as_cost(cost))

    def at(self, q: BitDistribution, cost: Cost) -> Tensor:
        """F for a distribution that is already at hand, with the estimator that suits the cost."""
        estimator = self.estimator_for(q, cost)
        if q.batch_shape:
            estimator = estimator.for_tasks(q.batch_shape[0])
        elif not self.is_learning:
            estimator = estimator.for_tasks(None)
        return self.evaluate(q, cost, estimator, self.beta)

    def training_plan(self, rows: int | None) -> Plan:
        """The settings that `fit` takes by default."""
        return Plan(steps=500, rates={self.born.weights: ANGLE_RATE}, schedule="cosine")

    def adapt_state(self, state: dict[str, Tensor], prefix: str) -> None:
        """Fit a saved state to this model. Only shots need a discriminator, so the two may differ in having one."""
        discriminator_prefix = f"{prefix}discriminator."
        saved_names = [name for name in state if name.startswith(discriminator_prefix)]
        if self.discriminator is None:
            for name in saved_names:
                del state[name]
        elif not saved_names:  # keep this one's, in the dtype of the saved weights
            saved_weights = state.get(f"{prefix}born.weights", self.discriminator.first)
            for name, tensor in self.discriminator.state_dict().items():
                state[discriminator_prefix + name] = tensor.to(saved_weights)

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        return {
            "estimator": self._requested,
            "born": self.born,
            "beta": self.beta,
            "prior": self.prior,
            "samples": self.samples,
            "discriminator": self.discriminator,
            "discriminator_steps": self.discriminator_steps,
            "discriminator_lr": self.discriminator_lr,
        }

"""Meta-learning the starting point of variational inference."""

import copy
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from pl_negsym.bayes.network import BayesianModel, BayesianNetwork
from pl_negsym.checks import check_count
from pl_negsym.nn.binary import BinaryNetwork
from pl_negsym.nn.bit_model import Posterior
from pl_negsym.tensors import as_real_tensor, eager
from pl_negsym.training.modes import evaluation_mode
from pl_negsym.training.plan import Plan

_FLOOR = 1e-2  # a gradient whose root mean square is below this gives a shorter step
_CALIBRATION_TASKS = 128
_ANGLE_RATE = 0.03  # the starting angles serve all tasks, and so move with more care than one posterior's
_LOG_SIZE_RATE = 0.05  # scales and step sizes may have to change severalfold within a few hundred steps


def descend(
    loss: Callable[[Tensor], Tensor], start: Tensor, sizes: Tensor, *, second_order: bool, normalise: bool = True
) -> Tensor:
    """MAML's inner loop: a gradient step of each size, for every task at once, without mutation.

    Args:
        loss: Maps weights (tasks, ...) to each task's loss (tasks,).
        start: (tasks, ...).
        sizes: (steps, ...), each broadcasting against a task's weights.
        second_order: Differentiate through the gradients. Otherwise they count as constants.
        normalise: Divide each task's gradient by its root mean square.
    """
    weights = start
    for size in sizes:
        connected = second_order and torch.is_grad_enabled() and weights.requires_grad
        at = weights if connected else weights.detach().requires_grad_()
        with torch.enable_grad():
            (gradient,) = torch.autograd.grad(loss(at).sum(), at, create_graph=second_order and torch.is_grad_enabled())
        if normalise:
            mean_square = gradient.square().mean(tuple(range(1, gradient.ndim)), keepdim=True)
            gradient = gradient * (mean_square + _FLOOR**2).rsqrt()
        weights = weights - size * gradient
    return weights


class MetaLearner(BayesianModel):
    """MAML over a Born machine's angles (Nikoloska and Simeone, arXiv 2203.17089).

        inner loop:  phi = xi, then `steps` times  phi <- phi - size * g / rms(g),  g = dF(phi; support)/dphi
        outer loop:  minimise over xi the mean over tasks of  E_phi[-log p(query | weights)]

    `fit(learner, (x_support, y_support, x_query, y_query))`, each (tasks, examples, ...), runs the outer
    loop. It also trains the network's real parameters, which all tasks share.

    Args:
        network: The `BinaryNetwork`.
        born: The posterior's family, whose weights are xi; by default as for `BayesianNetwork`.
        steps: Inner steps.
        step_size: The root mean square change of an angle in the first step, in radians. The sizes fall
            evenly from there, to step_size / steps in the last.
        learn_step_sizes: Train a size for each step in the outer loop.
        order: 2 differentiates through the inner loop's gradients. 1 takes them for constants, and is the
            only order that shots allow.
        beta: The weight of the KL term. By default as for a `BayesianNetwork` of a task's examples.
        **options: `prior`, `estimator`, `samples` and the rest of `FreeEnergy`'s.

    Examples:
        >>> from pl_negsym import fit
        >>> from pl_negsym.bayes import BinaryMLP
        >>> from pl_negsym.data.sinusoids import sinusoids
        >>> learner, tasks = MetaLearner(BinaryMLP([1, 16, 6, 1], binary=[-1])), sinusoids(32, seed=0)
        >>> _ = fit(learner, tasks, epochs=1, progress=False)
        >>> learner.adapt(tasks.x_support[0], tasks.y_support[0]).predict(tasks.x_query[0]).mean.shape
        torch.Size([10, 1])
    """

    def __init__(
        self,
        network: BinaryNetwork,
        born: Posterior | None = None,
        *,
        steps: int = 5,
        step_size: float = 0.4,
        learn_step_sizes: bool = True,
        order: int = 2,
        beta: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__(network, born, beta, **options)
        if order not in (1, 2):
            raise ValueError(f"order must be 1 or 2, but it is {order!r}.")
        if not 0 < step_size < math.inf:
            raise ValueError(f"step_size must be positive, but it is {step_size}.")
        self.steps, self.order = check_count("steps", steps, 1), order
        self._check_order()
        sizes = torch.linspace(step_size, step_size / steps, steps).to(self.born.weights)
        self.log_step_sizes = nn.Parameter(sizes.log(), requires_grad=learn_step_sizes)

    def _check_order(self) -> None:
        if self.order == 2 and getattr(self.born, "shots", None):
            raise ValueError(
                "order=2 needs the free energy's Hessian, which shots and a discriminator do not give. "
                "Pass order=1, or use a simulator without shots."
            )

    def _inner_loop(self, x: Tensor, y: Tensor) -> Tensor:
        """Each task's adapted weights, from examples (tasks, N, ...)."""
        if torch.is_inference_mode_enabled():  # adapting takes gradients, even to predict
            with torch.inference_mode(False), torch.no_grad():
                return self._inner_loop(x.clone(), y.clone())
        if min(x.ndim, y.ndim) < 2 or not len(x):
            raise ValueError(
                f"x and y must have shapes (tasks, examples, ...), with at least one of each, but they have "
                f"{tuple(x.shape)} and {tuple(y.shape)}."
            )
        energy, weights = self.energy, self.born.weights
        start = weights.expand(len(x), *weights.shape)
        second_order = self.order == 2 and torch.is_grad_enabled()
        with torch.no_grad():
            first = energy.distribution(start)
        with torch.set_grad_enabled(second_order):
            network_cost = self.cost(x, y, has_tasks=True)
            estimator = energy.estimator_for(first, network_cost, is_meta=True)
            cost = estimator.for_many_steps(first, network_cost)
        energy.follow(estimator)  # every task's discriminator starts as the one that follows xi
        estimator = estimator.for_tasks(len(x))
        beta = energy.beta if self._has_beta else self._usual_beta(x.shape[1])

        def loss(weights: Tensor) -> Tensor:
            return energy.of(energy.distribution(weights), cost, estimator, beta)

        return descend(loss, start, self.log_step_sizes.exp(), second_order=second_order)

    @eager
    def objective(self, x_support: Tensor, y_support: Tensor, x_query: Tensor, y_query: Tensor) -> Tensor:
        """The outer loss: the expected log-loss of a query example after adaptation, averaged over tasks."""
        if torch.is_grad_enabled():
            self._check_order()
        q = self.energy.distribution(self._inner_loop(x_support, y_support))
        cost = self.cost(x_query, y_query, 1 / x_query.shape[1], has_tasks=True)
        return self.energy.estimator_for(q, cost, is_meta=True).expectation(q, cost).mean()

    def training_plan(self, rows: int | None) -> Plan:
        sizes = [self.log_step_sizes, *self.network.parameters(recurse=False)]
        rates = {self.born.weights: _ANGLE_RATE} | dict.fromkeys(sizes, _LOG_SIZE_RATE)
        return Plan(
            epochs=1,
            steps=500,
            batch_size=16,
            rates=rates,
            schedule="cosine",
            clip=1.0,
            calibration_rows=_CALIBRATION_TASKS if self._may_calibrate() else 0,
            calibrates_on_training_data=True,  # no task has adapted to its queries
        )

    def forward(self, x_support: Tensor, y_support: Tensor, x_query: Tensor) -> Tensor:
        """Each task's ensemble mean at its queries, without a gradient. `fit` scores `metrics` on it."""
        return self.adapt(x_support, y_support, batched=True)(x_query)

    @eager
    @torch.no_grad()
    def adapt(self, x: Any, y: Any, *, batched: bool = False) -> BayesianNetwork:
        """A new task's posterior from its examples (N, ...), or with `batched` many tasks' from (tasks, N, ...).

        The learner stays as it is. The result is a copy that holds no graph.
        """
        x, y = as_real_tensor(x), as_real_tensor(y, "y")
        with evaluation_mode(self):
            weights = self._inner_loop(x, y) if batched else self._inner_loop(x[None], y[None])[0]
        with torch.inference_mode(False):  # so that the posterior can be trained further
            parts = copy.deepcopy(self._shared_arguments())
            parts["born"].weights = nn.Parameter(weights.clone())
            posterior = BayesianNetwork(**parts, n_examples=x.shape[int(batched)])
            posterior.sharpness.copy_(self.sharpness)
        posterior.training = posterior.energy.training = self.training  # its parts have come with their own modes
        return posterior

    def _shared_arguments(self) -> dict[str, Any]:
        """Those that an adapted posterior takes too."""
        return super().architecture() | ({} if self._has_beta else {"beta": None})

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        own = {"steps": self.steps, "order": self.order, "learn_step_sizes": self.log_step_sizes.requires_grad}
        return {**self._shared_arguments(), **own}

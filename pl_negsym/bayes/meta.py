"""Meta-learning the starting point of variational inference."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any, Unpack

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from pl_negsym.bayes.free_energy import FreeEnergyOptions
from pl_negsym.bayes.model import BayesianModel
from pl_negsym.bayes.network import BayesianNetwork
from pl_negsym.checks import check_count
from pl_negsym.nn.binary import BinaryNetwork, check_examples
from pl_negsym.nn.binary_mlp import BinaryMLP
from pl_negsym.nn.bit_model import Posterior
from pl_negsym.tensors import as_real_tensor, eager
from pl_negsym.training.modes import evaluation_mode
from pl_negsym.training.plan import Plan

_RMS_FLOOR = 1e-2  # a gradient whose root mean square is below this gives a shorter step, and not a division by zero
_CALIBRATION_TASKS = 128  # the most that `fit` calibrates on
_ANGLE_RATE = 0.03  # the starting angles serve all tasks, and so move with more care than one posterior's
_LOG_SIZE_RATE = 0.05  # scales and step sizes may have to change severalfold within a few hundred steps
# For real weight matrices. At `fit`'s usual 0.01, networks of ReLU units learned worse on two families of curves, and
# in some runs nothing. Units that saturate do better at the usual rate.
_UNBOUNDED_UNITS_RATE = 0.003


def _task_gradients(loss: Callable[[Tensor], Tensor], weights: Tensor, second_order: bool) -> Tensor:
    """Each task's gradient, even where gradients are off. With `second_order` it can be differentiated in turn."""
    stays_in_graph = second_order and torch.is_grad_enabled() and weights.requires_grad
    if not stays_in_graph:
        weights = weights.detach().requires_grad_()
    with torch.enable_grad():
        total = loss(weights).sum()  # a task's loss depends only on its own weights
        (gradient,) = torch.autograd.grad(total, weights, create_graph=second_order)
    return gradient


def _normalised(gradient: Tensor) -> Tensor:
    """Each task's gradient, divided by its root mean square."""
    weight_axes = tuple(range(1, gradient.ndim))
    mean_square = gradient.square().mean(weight_axes, keepdim=True)
    return gradient * (mean_square + _RMS_FLOOR**2).rsqrt()


def descend(
    loss: Callable[[Tensor], Tensor], start: Tensor, sizes: Tensor, *, second_order: bool, normalise: bool = True
) -> Tensor:
    """MAML's inner loop: a gradient step of each size, for every task at once, without mutation.

    Args:
        loss: Maps weights (tasks, ...) to each task's loss (tasks,).
        start: The weights (tasks, ...) before the first step.
        sizes: The step sizes (steps, ...), each broadcasting against a task's weights.
        second_order: Differentiate through the gradients. Otherwise they count as constants.
        normalise: Divide each task's gradient by its root mean square.

    Returns:
        The weights (tasks, ...) after the last step.
    """
    weights = start
    for size in sizes:
        gradient = _task_gradients(loss, weights, second_order)
        if normalise:
            gradient = _normalised(gradient)
        weights = weights - size * gradient
    return weights


class MetaLearner(BayesianModel):
    """Learns starting angles xi from which a Born machine reaches a new task's posterior in a few steps.

    This is MAML over the angles (Nikoloska and Simeone, arXiv 2203.17089). A task has a few *support* examples to
    adapt to, and *query* examples that test the result. With F the free energy:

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
        **options: Unpack[FreeEnergyOptions],
    ) -> None:
        super().__init__(network, born, beta, **options)
        if order not in (1, 2):
            raise ValueError(f"order must be 1 or 2, but it is {order!r}.")
        if not 0 < step_size < math.inf:
            raise ValueError(f"step_size must be positive, but it is {step_size}.")
        self.steps = check_count("steps", steps, 1)
        self.order = order
        self._check_order()
        sizes = torch.linspace(step_size, step_size / steps, steps).to(self.born.weights)
        self.log_step_sizes = nn.Parameter(sizes.log(), requires_grad=learn_step_sizes)
        # The number of axes of one example. For a module of the user's, only training shows it.
        self._example_axes = 1 if isinstance(network, BinaryMLP) else None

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
        energy = self.energy
        n_tasks, n_examples = x.shape[:2]
        start = self.born.weights.expand(n_tasks, *self.born.weights.shape)
        second_order = self.order == 2 and torch.is_grad_enabled()

        # The estimator, and the form of the cost, are chosen once for all steps.
        with torch.no_grad():
            q_at_start = energy.distribution(start)
        with torch.set_grad_enabled(second_order):  # only then does the outer loop differentiate this cost
            network_cost = self.cost(x, y, has_tasks=True)
            estimator = energy.estimator_for(q_at_start, network_cost, is_meta=True)
            cost = estimator.for_many_steps(q_at_start, network_cost)
        energy.follow(estimator)  # every task's discriminator starts as the one that follows xi
        estimator = estimator.for_tasks(n_tasks)
        beta = energy.beta if self._has_beta else self._default_beta(n_examples)

        def free_energies(weights: Tensor) -> Tensor:
            return energy.evaluate(energy.distribution(weights), cost, estimator, beta)

        return descend(free_energies, start, self.log_step_sizes.exp(), second_order=second_order)

    @eager
    def objective(self, x_support: Tensor, y_support: Tensor, x_query: Tensor, y_query: Tensor) -> Tensor:
        """The outer loss: the expected log-loss of a query example after adaptation, averaged over tasks.

        Args:
            x_support: The examples (tasks, N, ...) that each task adapts to.
            y_support: Their targets.
            x_query: The examples (tasks, M, ...) that each task is then tested on.
            y_query: Their targets.
        """
        if torch.is_grad_enabled():
            self._check_order()
        adapted_weights = self._inner_loop(x_support, y_support)
        self._example_axes = x_support.ndim - 2
        q = self.energy.distribution(adapted_weights)
        n_queries = x_query.shape[1]
        cost = self.cost(x_query, y_query, factor=1 / n_queries, has_tasks=True)
        estimator = self.energy.estimator_for(q, cost, is_meta=True)
        return estimator.expectation(q, cost).mean()

    def training_plan(self, rows: int | None) -> Plan:
        """The settings that `fit` takes by default."""
        log_sizes = [self.log_step_sizes, *self.network.parameters(recurse=False)]  # the network's: scales and sigma
        rates = {self.born.weights: _ANGLE_RATE} | dict.fromkeys(log_sizes, _LOG_SIZE_RATE)
        module = self.network.module
        if not any(isinstance(layer, nn.Tanh | nn.Sigmoid) for layer in module.modules()):
            rates |= {weight: _UNBOUNDED_UNITS_RATE for weight in module.parameters() if weight.ndim > 1}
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
        """Adapt to each task, and give its ensemble's mean at its queries, without a gradient.

        `fit` scores `metrics` on this.

        Args:
            x_support: The examples (tasks, N, ...) that each task adapts to.
            y_support: Their targets.
            x_query: The examples (tasks, M, ...) to predict.
        """
        posterior = self.adapt(x_support, y_support, batched=True)
        return posterior(x_query)

    @eager
    @torch.no_grad()
    def adapt(self, x: ArrayLike, y: ArrayLike, *, batched: bool = False) -> BayesianNetwork:
        """Run the inner loop on a new task's examples. The learner stays as it is.

        Args:
            x: The examples (N, ...).
            y: Their targets (N, ...).
            batched: Adapt to many tasks at once. Then x and y are (tasks, N, ...).

        Returns:
            The task's posterior, or one that holds those of all the tasks. It is a copy, and holds no graph.
        """
        x = as_real_tensor(x)
        y = as_real_tensor(y, "y")
        if not batched:
            check_examples(x, y, has_tasks=False)
            if x.ndim - 2 == self._example_axes:
                raise ValueError(
                    f"x has the shape {tuple(x.shape)}, which is that of {len(x)} tasks, and not of one task's "
                    "examples. Pass batched=True, or one task as x[0] and y[0]."
                )
            x = x[None]
            y = y[None]
        with evaluation_mode(self):
            weights = self._inner_loop(x, y)
        if not batched:
            weights = weights[0]
        return self._posterior_with(weights, n_examples=x.shape[1])

    def _posterior_with(self, weights: Tensor, n_examples: int) -> BayesianNetwork:
        """A copy of the network and of the Born machine, with these angles."""
        with torch.inference_mode(False):  # so that the posterior can be trained further
            arguments = copy.deepcopy(self._shared_arguments())
            arguments["born"].weights = nn.Parameter(weights.clone())
            posterior = BayesianNetwork(**arguments, n_examples=n_examples)
            posterior.sharpness.copy_(self.sharpness)
        # The copied parts have come with their own modes, which `train` would overwrite.
        posterior.training = self.training
        posterior.energy.training = self.training
        return posterior

    def _shared_arguments(self) -> dict[str, Any]:
        """Those of the constructor's arguments that an adapted posterior takes too."""
        arguments = super().architecture()
        if not self._has_beta:  # the default depends on each task's number of examples
            arguments["beta"] = None
        return arguments

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        return {
            **self._shared_arguments(),
            "steps": self.steps,
            "order": self.order,
            "learn_step_sizes": self.log_step_sizes.requires_grad,
        }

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
from pl_negsym.nn.born import BornMachine
from pl_negsym.nn.markov import MarkovChain
from pl_negsym.tensors import as_real_tensor, eager
from pl_negsym.training.modes import evaluation_mode

_FLOOR = 1e-2  # a gradient whose root mean square is below this gives a shorter step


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
        born: The posterior's family, whose weights are xi; by default `BornMachine(network.n_weights)`.
        steps: Inner steps.
        step_size: The root mean square change of an angle in the first step, in radians. The sizes fall
            evenly from there, to step_size / steps in the last.
        learn_step_sizes: Train a size for each step in the outer loop.
        order: 2 differentiates through the inner loop's gradients. 1 takes them for constants, and is the
            only order that shots allow.
        **options: `beta`, `prior`, `estimator`, `samples` and the rest of `FreeEnergy`'s.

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
        born: BornMachine | MarkovChain | None = None,
        *,
        steps: int = 5,
        step_size: float = 0.4,
        learn_step_sizes: bool = True,
        order: int = 2,
        **options: Any,
    ) -> None:
        super().__init__(network, born, **options)
        if order not in (1, 2):
            raise ValueError(f"order must be 1 or 2, but it is {order!r}.")
        if not 0 < step_size < math.inf:
            raise ValueError(f"step_size must be positive, but it is {step_size}.")
        self.steps, self.order = check_count("steps", steps, 1), order
        self._check_order()
        sizes = torch.linspace(step_size, step_size / steps, steps).to(self.born.weights)
        self.log_step_sizes = nn.Parameter(sizes.log(), requires_grad=learn_step_sizes)

    def _check_order(self) -> None:
        if self.order == 2 and self.energy.estimator == "discriminator":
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
        energy, born = self.energy, self.born
        start, cost = born.weights.expand(len(x), *born.weights.shape), self.cost(x, y)
        second_order = self.order == 2 and torch.is_grad_enabled()
        discriminator = energy.discriminator
        if energy.estimator == "discriminator":
            discriminator = discriminator.for_tasks(len(x))
        elif energy.estimator == "exact":  # one table serves every step
            with torch.set_grad_enabled(second_order):
                cost = born.distribution(start.detach()).tabulate(cost)
        if callable(cost) and not second_order:
            cost = torch.no_grad()(cost)

        def loss(weights: Tensor) -> Tensor:
            return energy.of(born.distribution(weights), cost, discriminator)

        return descend(loss, start, self.log_step_sizes.exp(), second_order=second_order)

    @eager
    def objective(self, x_support: Tensor, y_support: Tensor, x_query: Tensor, y_query: Tensor) -> Tensor:
        """The outer loss: the expected log-loss of a query example after adaptation, averaged over tasks."""
        energy = self.energy
        if torch.is_grad_enabled():
            self._check_order()
        if energy.is_learning and energy.beta and energy.estimator == "discriminator":
            # Every task's discriminator starts as this one, which follows xi.
            energy.train_discriminator(self.born.distribution(), energy.discriminator)
        q = self.born.distribution(self._inner_loop(x_support, y_support))
        return energy.expected(q, self.cost(x_query, y_query)).mean() / x_query.shape[1]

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
            parts = copy.deepcopy(BayesianModel.architecture(self))
            parts["born"].weights = nn.Parameter(weights.clone())
            posterior = BayesianNetwork(**parts, n_examples=x.shape[int(batched)])
        posterior.training = posterior.energy.training = self.training  # its parts have come with their own modes
        return posterior

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        own = {"steps": self.steps, "order": self.order, "learn_step_sizes": self.log_step_sizes.requires_grad}
        return {**super().architecture(), **own}

"""The learners that the `meta` experiment compares, and how each is trained and tuned."""

import copy
import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.nn.functional import mse_loss

from pl_negsym.bayes import BinaryMLP, BinaryNetwork, MetaLearner
from pl_negsym.bayes.meta import descend
from pl_negsym.data.sinusoids import Tasks, sinusoids
from pl_negsym.experiments.born_machines.common.families import Family
from pl_negsym.randomness import seeded
from pl_negsym.training import fit

VALIDATION_SEED, TEST_SEED = 1000, 2000
BUMPS = 8
FEATURES = 128
_BUMP_WIDTH = 1.0
_CURVE_POINTS, _CURVE_TASKS = 5, 50


@dataclass(frozen=True)
class Budget:
    """What every learner of one setting gets.

    Attributes:
        seed: Seeds the weights and the training tasks.
        steps: Outer steps.
        warm_up: Earlier steps on real weights, where features are shared.
        validation: Tasks for tuning.
    """

    seed: int
    steps: int
    warm_up: int
    validation: Tasks

    def best(self, candidates: list["Trained"]) -> "Trained":
        return min(candidates, key=lambda candidate: candidate.error(self.validation))


@dataclass
class Trained:
    """A model that maps (x_support, y_support, x_query) to predictions, and the encoding of x that it takes.

    Attributes:
        curve: Validation error after each number of outer steps.
    """

    model: nn.Module
    encode: Callable[[Tensor], Tensor] = lambda x: x
    curve: dict[int, float] = field(default_factory=dict)

    def encoded(self, tasks: Tasks) -> Tasks:
        return Tasks(self.encode(tasks.x_support), tasks.y_support, self.encode(tasks.x_query), tasks.y_query)

    @torch.no_grad()
    def error(self, tasks: Tasks) -> float:
        """The mean squared error at the queries, after adapting to the support."""
        pieces = zip(*(column.split(50) for column in self.encoded(tasks)[:3]), strict=True)
        return mse_loss(torch.cat([self.model(*piece) for piece in pieces]), tasks.y_query).item()

    def train(self, budget: Budget, steps: int, batch: int, **options: Any) -> "Trained":
        """Meta-train on fresh tasks, noting the validation error on the way."""
        done, few = itertools.count(), Tasks(*(column[:_CURVE_TASKS] for column in budget.validation))

        def objective(model: Any, *tasks: Tensor) -> Tensor:
            if (step := next(done)) % max(1, steps // _CURVE_POINTS) == 0:
                self.curve[step] = self.error(few)
            return model.objective(*tasks)

        _fit(self.model, self.encoded(sinusoids(steps * batch, seed=budget.seed)), batch, objective, **options)
        self.curve[steps] = self.error(few)
        return self

    def tuned(self, budget: Budget, setter: Callable[[Any, float], None], values: list[float]) -> "Trained":
        """A copy with the value of one setting that does best on the validation tasks."""
        copies = [copy.deepcopy(self) for _ in values]
        for candidate, value in zip(copies, values, strict=True):
            setter(candidate.model, value)
        return budget.best(copies)


def _fit(model: nn.Module, tasks: Tasks, batch: int, objective: Callable[..., Tensor], **options: Any) -> None:
    fit(
        model,
        tasks,
        objective=objective,
        epochs=1,
        batch_size=batch,
        schedule="cosine",
        clip=1.0,
        progress=False,
        **options,
    )


def scale_steps(model: Any, factor: float) -> None:
    model.log_step_sizes.data += torch.tensor(factor).log()


def bumps(x: Tensor, count: int = BUMPS) -> Tensor:
    """Fixed hidden units: Gaussian bumps, evenly spaced on [-5, 5]."""
    return (((x - torch.linspace(-5, 5, count)) / _BUMP_WIDTH).square() / -2).exp()


def _on_bumps(family: Family, budget: Budget, order: int = 2, beta: float = 0.1) -> Trained:
    torch.manual_seed(budget.seed)
    tandem: dict[str, Any] = {"samples": 64, "discriminator_steps": 3, "discriminator_lr": 0.1}
    network = BinaryMLP([BUMPS, 1], scale=2.0)
    return Trained(
        MetaLearner(network, family(BUMPS), order=order, learn_step_sizes=order == 2, beta=beta, **tandem), bumps
    )


def circuit_only(family: Family, budget: Budget, order: int = 2) -> Trained:
    """The paper's setting: the network is fixed, and only the distribution over its weights is meta-learned."""
    betas = (0.1, 1.0) if order == 2 else (0.1,)  # to first order, 0.1 did as well or better in validation
    runs = [_on_bumps(family, budget, order, beta).train(budget, budget.steps, 16, lr=0.05) for beta in betas]
    return budget.best(runs).tuned(budget, scale_steps, [0.7, 1.0, 1.4])


def _tune_adaptation(trained: Trained, budget: Budget) -> Trained:
    """Without an outer loop to fit them, the inner loop's settings get a wider search."""
    trained = trained.tuned(budget, scale_steps, [0.25, 0.5, 0.7, 1.0, 1.4, 2.0])
    return trained.tuned(budget, lambda model, beta: setattr(model.energy, "beta", beta), [0.1, 1.0, 3.0, 10.0])


def from_scratch(family: Family, budget: Budget) -> Trained:
    """Each task starts from the uniform distribution."""
    return _tune_adaptation(_on_bumps(family, budget), budget)


def train_jointly(trained: Trained, budget: Budget, beta: float, **options: Any) -> None:
    """Fit one posterior to the pooled examples of all tasks."""

    def pooled(model: MetaLearner, x_support: Tensor, y_support: Tensor, x_query: Tensor, y_query: Tensor) -> Tensor:
        x = torch.cat([x_support, x_query], 1).flatten(0, 1)
        y = torch.cat([y_support, y_query], 1).flatten(0, 1)
        q, cost = model.energy.distribution(), model.cost(x, y, 1 / len(x_support))
        return model.energy.of(q, cost, model.energy.estimator_for(q, cost), beta)

    _fit(trained.model, trained.encoded(sinusoids(budget.steps * 16, seed=budget.seed)), 16, pooled, **options)


def joint(family: Family, budget: Budget) -> Trained:
    """One posterior for the pooled tasks, then adaptation. Its KL weight is tuned, so that it need not collapse."""
    candidates = []
    for beta in (0.1, 1.0, 10.0):
        trained = _on_bumps(family, budget, beta=beta)
        train_jointly(trained, budget, beta, lr=0.05)
        candidates.append(_tune_adaptation(trained, budget))
    return budget.best(candidates)


class _Regressor(nn.Module):
    """A few-shot predictor that is trained on its squared error at the queries."""

    def objective(self, x_support: Tensor, y_support: Tensor, x_query: Tensor, y_query: Tensor) -> Tensor:
        return mse_loss(self(x_support, y_support, x_query), y_query)


class _Ridge(_Regressor):
    """Ridge regression on real features. The penalty is for each feature."""

    def __init__(self, features: nn.Module) -> None:
        super().__init__()
        self.features, self.penalty = features, 0.01

    def forward(self, x_support: Tensor, y_support: Tensor, x_query: Tensor) -> Tensor:
        support, query = self.features(x_support), self.features(x_query)
        gram = support @ support.mT + self.penalty * support.shape[2] * torch.eye(support.shape[1])
        return query @ support.mT @ torch.linalg.solve(gram, y_support)


@torch.no_grad()
def _spread_units(count: int) -> nn.Linear:
    """A first layer whose units switch at even steps along [-5, 5].

    With torch's own first weights most of them switch near 0, and some seeds never learn the ends of a curve.
    """
    layer = nn.Linear(1, count)
    layer.weight.uniform_(0.3, 1.0)
    layer.bias.copy_(-layer.weight[:, 0] * torch.linspace(-5, 5, count))
    return layer


@functools.lru_cache(maxsize=8)
def _warm_features(seed: int, steps: int) -> _Ridge:
    """Features that are trained under a ridge head, which is far cheaper than a binary one. Copy them before use."""
    with seeded(seed):
        head = _Ridge(nn.Sequential(_spread_units(40), nn.Tanh(), nn.Linear(40, FEATURES), nn.Tanh()))
        _fit(head, sinusoids(steps * 16, seed=500 + seed), 16, _Ridge.objective, lr=0.02)
    return head


def shared_features(family: Family, budget: Budget) -> Trained:
    """Binary output weights on real features, meta-learned to first order."""
    module = nn.Sequential(_warm_features(budget.seed, budget.warm_up).features, nn.Linear(FEATURES, 1))
    network = BinaryNetwork(module, ["1"])
    learner = MetaLearner(network, family(FEATURES), steps=10, order=1, samples=4)
    groups = [
        {"params": network.module.parameters(), "lr": 0.003},
        {"params": [*network.parameters(recurse=False), learner.log_step_sizes], "lr": 0.001},
        {"params": learner.born.parameters(), "lr": 0.01},
    ]
    return Trained(learner).train(budget, budget.steps, 16, optimizer=torch.optim.Adam(groups, fused=True))


def ridge(budget: Budget) -> Trained:
    """The same features, with a ridge head in place of the binary one throughout."""
    head = copy.deepcopy(_warm_features(budget.seed, budget.warm_up))
    trained = Trained(head).train(budget, budget.steps, 16, lr=0.001)
    return trained.tuned(budget, lambda model, value: setattr(model, "penalty", value), [0.0003, 0.001, 0.003, 0.01])


class _RealMAML(_Regressor):
    """Second-order MAML on Finn et al.'s 1-40-40-1 network, with plain gradient steps."""

    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(1, 40), nn.ReLU(), nn.Linear(40, 40), nn.ReLU(), nn.Linear(40, 1))
        self.log_step_sizes = nn.Parameter(torch.full((5,), 0.01).log())

    def _outputs(self, flat: Tensor, x: Tensor) -> Tensor:
        shapes = {name: parameter.shape for name, parameter in self.network.named_parameters()}
        parts = flat.split([shape.numel() for shape in shapes.values()], 1)
        weights = {name: part.view(-1, *shapes[name]) for name, part in zip(shapes, parts, strict=True)}
        return vmap(lambda own, x: functional_call(self.network, own, (x,)))(weights, x)

    def forward(self, x_support: Tensor, y_support: Tensor, x_query: Tensor) -> Tensor:
        def loss(flat: Tensor) -> Tensor:
            return (self._outputs(flat, x_support) - y_support).square().mean((1, 2))

        start = nn.utils.parameters_to_vector(self.network.parameters()).expand(len(x_support), -1)
        adapted = descend(loss, start, self.log_step_sizes.exp(), second_order=True, normalise=False)
        return self._outputs(adapted, x_query)


def real_maml(budget: Budget) -> Trained:
    """As many tasks as the binary learners see, their warm-up included."""
    torch.manual_seed(budget.seed)
    trained = Trained(_RealMAML()).train(budget, budget.warm_up + budget.steps, 16, lr=0.03)
    return trained.tuned(budget, scale_steps, [0.5, 0.7, 1.0, 1.4])

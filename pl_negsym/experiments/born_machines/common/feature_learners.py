"""Learners of sinusoids that have real weights: a binary or a ridge head on shared features, and ordinary MAML.

The ridge head shows how much of the binary head's success belongs to the real features.
"""

import copy
import functools

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from pl_negsym.bayes import BinaryNetwork, MetaLearner
from pl_negsym.bayes.meta import descend
from pl_negsym.data.sinusoids import X_RANGE
from pl_negsym.experiments.born_machines.common.families import Family
from pl_negsym.experiments.born_machines.common.meta_training import (
    Budget,
    Learner,
    RealRegressor,
    fit_on_tasks,
    scale_steps,
    training_tasks,
)
from pl_negsym.randomness import seeded

FEATURES = 128
_HIDDEN = 40  # as in the network of Finn et al.
_WARM_UP_SEED_OFFSET = 500  # gives the warm-up other tasks than the meta-training that follows it
_MAML_INNER_STEPS = 5
_MAML_INITIAL_STEP_SIZE = 0.01


class Ridge(RealRegressor):
    """Adapts to a task by ridge regression on real features, which meta-training learns.

    Args:
        features: Maps x (tasks, examples, 1) to features (tasks, examples, n).

    Attributes:
        penalty: The weight of the squared norm, divided by the number of features.
    """

    def __init__(self, features: nn.Module) -> None:
        super().__init__()
        self.features = features
        self.penalty = 0.01

    def forward(self, x_support: Tensor, y_support: Tensor, x_query: Tensor) -> Tensor:
        """Predict at the queries. There are fewer examples than features, so this solves the dual problem."""
        support = self.features(x_support)
        query = self.features(x_query)
        _, n_examples, n_features = support.shape
        gram = support @ support.mT + self.penalty * n_features * torch.eye(n_examples)
        return query @ support.mT @ torch.linalg.solve(gram, y_support)


@torch.no_grad()
def _evenly_spread_layer(units: int) -> nn.Linear:
    """A first layer whose units change sign at even steps along the range of x.

    With torch's own first weights most of them do so near 0, and some seeds never learn the ends of a curve.
    """
    layer = nn.Linear(1, units)
    layer.weight.uniform_(0.3, 1.0)
    zero_crossings = torch.linspace(*X_RANGE, units)
    layer.bias.copy_(-layer.weight[:, 0] * zero_crossings)
    return layer


@functools.lru_cache(maxsize=8)
def _warmed_up_ridge(seed: int, steps: int) -> Ridge:
    """Train features under a ridge head, which is far cheaper than a binary one.

    All heads of one seed start from this same object, so copy it before training it further.
    """
    with seeded(seed):
        features = nn.Sequential(_evenly_spread_layer(_HIDDEN), nn.Tanh(), nn.Linear(_HIDDEN, FEATURES), nn.Tanh())
        model = Ridge(features)
        fit_on_tasks(model, training_tasks(steps, _WARM_UP_SEED_OFFSET + seed), Ridge.objective, lr=0.02)
    return model


def binary_head(family: Family, budget: Budget) -> Learner[MetaLearner]:
    """Put binary output weights on the warmed-up features, and meta-learn both to first order."""
    features = _warmed_up_ridge(budget.seed, budget.warm_up_steps).features
    module = nn.Sequential(features, nn.Linear(FEATURES, 1))
    network = BinaryNetwork(module, ["1"])  # copies the module, and makes its part "1", the head, binary
    model = MetaLearner(network, family(FEATURES), steps=10, order=1, samples=4)
    scales_and_step_sizes = [*network.parameters(recurse=False), model.log_step_sizes]
    groups = [
        {"params": network.module.parameters(), "lr": 0.003},
        {"params": scales_and_step_sizes, "lr": 0.001},
        {"params": model.born.parameters(), "lr": 0.01},
    ]
    return Learner(model).meta_train(budget, optimizer=torch.optim.Adam(groups, fused=True))


def _set_penalty(model: Ridge, penalty: float) -> None:
    model.penalty = penalty


def ridge_head(budget: Budget) -> Learner[Ridge]:
    """Keep the ridge head on the warmed-up features, train as long as a binary head does, and tune the penalty."""
    model = copy.deepcopy(_warmed_up_ridge(budget.seed, budget.warm_up_steps))
    learner = Learner(model).meta_train(budget, lr=0.001)
    return learner.tuned(budget, _set_penalty, [0.0003, 0.001, 0.003, 0.01])


class RealMAML(RealRegressor):
    """Second-order MAML on the 1-40-40-1 network of Finn et al., with plain gradient steps of learned sizes."""

    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(
            nn.Linear(1, _HIDDEN),
            nn.ReLU(),
            nn.Linear(_HIDDEN, _HIDDEN),
            nn.ReLU(),
            nn.Linear(_HIDDEN, 1),
        )
        step_sizes = torch.full((_MAML_INNER_STEPS,), _MAML_INITIAL_STEP_SIZE)
        self.log_step_sizes = nn.Parameter(step_sizes.log())

    def _outputs(self, flat_weights: Tensor, x: Tensor) -> Tensor:
        """Run the network on each task's x (tasks, examples, 1) with that task's weights (tasks, n_weights)."""
        parameters = dict(self.network.named_parameters())
        pieces = flat_weights.split([parameter.numel() for parameter in parameters.values()], 1)
        weights = {}
        for (name, parameter), piece in zip(parameters.items(), pieces, strict=True):
            weights[name] = piece.view(-1, *parameter.shape)

        def run_one_task(task_weights: dict[str, Tensor], task_x: Tensor) -> Tensor:
            return functional_call(self.network, task_weights, (task_x,))

        return vmap(run_one_task)(weights, x)

    def forward(self, x_support: Tensor, y_support: Tensor, x_query: Tensor) -> Tensor:
        """Adapt a copy of the weights to each task's support, and predict at its queries."""

        def support_errors(flat_weights: Tensor) -> Tensor:
            residuals = self._outputs(flat_weights, x_support) - y_support
            return residuals.square().mean((1, 2))

        shared_weights = nn.utils.parameters_to_vector(self.network.parameters())
        start = shared_weights.expand(len(x_support), -1)
        adapted = descend(support_errors, start, self.log_step_sizes.exp(), second_order=True, normalise=False)
        return self._outputs(adapted, x_query)


def real_maml(budget: Budget) -> Learner[RealMAML]:
    """Meta-train ordinary MAML on as many tasks as the other learners see, their warm-up included."""
    torch.manual_seed(budget.seed)
    learner = Learner(RealMAML())
    learner.meta_train(budget, steps=budget.warm_up_steps + budget.steps, lr=0.03)
    return learner.tuned(budget, scale_steps, [0.5, 0.7, 1.0, 1.4])

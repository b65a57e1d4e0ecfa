"""How a learner of sinusoids is meta-trained, tuned and scored.

A *task* is one curve. A learner adapts to the task's *support* examples, in a few *inner* steps, and is scored at its
*queries*. Meta-training repeats this over many tasks, and each *outer* step improves what the learner starts from.
"""

import copy
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Generic, Protocol, Self, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss
from torch.optim import Optimizer

from pl_negsym.bayes import MetaLearner
from pl_negsym.data.sinusoids import sinusoids
from pl_negsym.data.tasks import Tasks
from pl_negsym.training import fit

# Training tasks come from seeds near 0, and these keep the other tasks apart from them.
VALIDATION_SEED = 1000
TEST_SEED = 2000
SCORED_QUERIES = 20  # in each validation or test task
TASKS_PER_STEP = 16

_SCORING_BATCH = 50  # tasks that adapt at once
_CURVE_INTERVALS = 5  # a training curve has a point at the start and the end of each
_CURVE_TASKS = 50  # of the validation tasks


class RealRegressor(nn.Module):
    """A few-shot learner with real weights. A subclass's `forward` maps (x_support, y_support, x_query) to y."""

    def objective(self, x_support: Tensor, y_support: Tensor, x_query: Tensor, y_query: Tensor) -> Tensor:
        """What meta-training minimises: the mean squared error at the queries."""
        return mse_loss(self(x_support, y_support, x_query), y_query)


Model = TypeVar("Model", bound=MetaLearner | RealRegressor, covariant=True)


@dataclass(frozen=True, kw_only=True)
class Budget:
    """What each of the learners in one comparison gets, so that the comparison is fair.

    Attributes:
        seed: Seeds the weights and the training tasks.
        steps: Outer steps.
        warm_up_steps: Earlier steps on real weights, for learners that share features.
        validation: Tasks for tuning.
    """

    seed: int
    steps: int
    warm_up_steps: int = 0
    validation: Tasks


@dataclass(frozen=True)
class Learner(Generic[Model]):
    """A few-shot model, together with the encoding of x that it takes.

    Attributes:
        model: Maps (x_support, y_support, x_query) to predictions at the queries.
        encode: Turns a task's x into the model's input.
        curve: The validation error after each of several numbers of outer steps, once `meta_train` has run.
    """

    model: Model
    encode: Callable[[Tensor], Tensor] = lambda x: x
    curve: dict[int, float] = field(default_factory=dict)

    def encoded(self, tasks: Tasks) -> Tasks:
        """The tasks as the model takes them."""
        return tasks._replace(x_support=self.encode(tasks.x_support), x_query=self.encode(tasks.x_query))

    @torch.no_grad()
    def error(self, tasks: Tasks) -> float:
        """The mean squared error at the queries, after adapting to the support."""
        x_support, y_support, x_query, y_query = self.encoded(tasks)
        predictions = []
        for start in range(0, len(y_query), _SCORING_BATCH):
            batch = slice(start, start + _SCORING_BATCH)
            predictions.append(self.model(x_support[batch], y_support[batch], x_query[batch]))
        return mse_loss(torch.cat(predictions), y_query).item()

    def meta_train(
        self, budget: Budget, *, steps: int | None = None, lr: float | None = None, optimizer: Optimizer | None = None
    ) -> Self:
        """Meta-train the model in place on fresh tasks, and note the validation error on the way.

        Args:
            budget: Gives the seed of the tasks, and the validation tasks.
            steps: Outer steps, if not the budget's.
            lr: As for `fit`.
            optimizer: As for `fit`.
        """
        if steps is None:
            steps = budget.steps
        curve_tasks = Tasks(*(tensor[:_CURVE_TASKS] for tensor in budget.validation))
        steps_between_points = max(1, steps // _CURVE_INTERVALS)
        step_counter = itertools.count()

        def objective_that_notes_the_curve(model: MetaLearner | RealRegressor, *batch: Tensor) -> Tensor:
            step = next(step_counter)
            if step % steps_between_points == 0:
                self.curve[step] = self.error(curve_tasks)
            return model.objective(*batch)

        tasks = self.encoded(training_tasks(steps, budget.seed))
        fit_on_tasks(self.model, tasks, objective_that_notes_the_curve, lr=lr, optimizer=optimizer)
        self.curve[steps] = self.error(curve_tasks)
        return self

    def tuned(
        self, budget: Budget, change: Callable[[Model, float], None], values: Sequence[float]
    ) -> "Learner[Model]":
        """Try `change(model, value)` on a copy for each value, and return the copy that validates best."""
        candidates = []
        for value in values:
            candidate = copy.deepcopy(self)
            change(candidate.model, value)
            candidates.append(candidate)
        return best_on_validation(candidates, budget)


AnyLearner = Learner[MetaLearner | RealRegressor]
# Builds a learner, and trains and tunes it within a budget.
Recipe = Callable[[Budget], AnyLearner]


def best_on_validation(candidates: Iterable[Learner[Model]], budget: Budget) -> Learner[Model]:
    """The learner with the least error on the budget's validation tasks."""
    return min(candidates, key=lambda candidate: candidate.error(budget.validation))


def training_tasks(steps: int, seed: int) -> Tasks:
    """Enough sinusoids for this many outer steps, so that none is seen twice."""
    return sinusoids(steps * TASKS_PER_STEP, seed=seed)


def fit_on_tasks(
    model: nn.Module,
    tasks: Tasks,
    objective: Callable[..., Tensor],
    *,
    lr: float | None = None,
    optimizer: Optimizer | None = None,
) -> None:
    """Make one pass over the tasks, with the batches, the schedule and the clipping that every learner gets."""
    fit(
        model,
        tasks,
        objective=objective,
        epochs=1,
        batch_size=TASKS_PER_STEP,
        lr=lr,
        optimizer=optimizer,
        schedule="cosine",
        clip=1.0,
        progress=False,
    )


def train_jointly(learner: Learner[MetaLearner], budget: Budget, beta: float, lr: float | None = None) -> None:
    """*Joint learning*, the paper's baseline: fit one posterior to the pooled examples of all tasks, without adapting.

    Args:
        learner: Its starting point becomes that posterior.
        budget: Gives the steps and the seed.
        beta: The weight of the KL term.
        lr: As for `fit`.
    """

    def pooled_free_energy(
        model: MetaLearner, x_support: Tensor, y_support: Tensor, x_query: Tensor, y_query: Tensor
    ) -> Tensor:
        n_tasks = len(x_support)
        x = torch.cat([x_support, x_query], 1).flatten(0, 1)
        y = torch.cat([y_support, y_query], 1).flatten(0, 1)
        posterior = model.energy.distribution()
        cost = model.cost(x, y, 1 / n_tasks)
        estimator = model.energy.estimator_for(posterior, cost)
        return model.energy.evaluate(posterior, cost, estimator, beta)

    tasks = learner.encoded(training_tasks(budget.steps, budget.seed))
    fit_on_tasks(learner.model, tasks, pooled_free_energy, lr=lr)


class _HasInnerSteps(Protocol):
    log_step_sizes: nn.Parameter


def scale_steps(model: _HasInnerSteps, factor: float) -> None:
    """Multiply the size of each inner step by a factor. This is a `change` for `Learner.tuned`."""
    model.log_step_sizes.data += torch.tensor(factor).log()

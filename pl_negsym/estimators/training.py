"""One training run of an estimator's ensemble, and the recipes that it can follow."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pl_negsym.estimators.cosines import Cosines, spins_of
from pl_negsym.nn.ensemble import Ensemble
from pl_negsym.randomness import current_generator
from pl_negsym.training import History, fit

RowLosses = Callable[..., Tensor]  # as torch's: `loss(outputs, targets, reduction=...)`

# All of these were chosen on generated tables and on images held out of MNIST's training set.
_CIRCUITS = 96
_LEAST_STEPS = 200
_STEPS_FOR_ROOT_OF_ROWS = 6
_BATCH, _LARGE_BATCH, _MANY_ROWS = 128, 256, 4000
_ANGLE_SHRINKING = 0.01  # in a step at the peak rate, for 1,000 rows. It falls with the fourth root of the rows
_HEAD_SHRINKING = 0.012
_HEAD_RATE = 2 / 3
_FIRST_PHASES = 0.35  # their spread over the rows, in radians: the model starts nearly linear
_ADAM_MEMORY = (0.9, 0.97)  # shorter than usual, since a run is only hundreds of steps
_ADAM_FLOOR = 1e-6  # with a lower one, Adam would magnify the pull of rows that have almost no weight
_SAMPLED_ROWS = 4096  # from which the spins' means are taken


class Rows(NamedTuple):
    """Encoded rows with their targets, and their weights unless those are all equal."""

    x: Tensor
    y: Tensor
    weights: Tensor | None = None

    def select(self, chosen: Tensor) -> "Rows":
        return Rows(*(column if column is None else column[chosen.to(column.device)] for column in self))  # type: ignore[arg-type]


class Recipe(NamedTuple):
    """The size of a run, and how it is kept from overfitting.

    Attributes:
        angle_shrinking: The share of each angle that weight decay takes in a step at the peak rate.
        head_shrinking: The same for the head.
        rate: The factor on the estimator's `lr`.
        head_rate: The head's rate as a share of that, for the usual number of circuits or fewer.
        swapped: The share of the columns that each row borrows from another in each step.
    """

    n_circuits: int
    steps: int
    batch_size: int
    angle_shrinking: float
    head_shrinking: float = _HEAD_SHRINKING
    rate: float = 1.0
    head_rate: float = _HEAD_RATE
    swapped: float = 0.0

    @classmethod
    def usual(cls, n_rows: int) -> "Recipe":
        steps = max(_LEAST_STEPS, round(_STEPS_FOR_ROOT_OF_ROWS * math.sqrt(n_rows)))
        shrinking = _ANGLE_SHRINKING * min(1, (1000 / n_rows) ** 0.25)
        return cls(_CIRCUITS, steps, _BATCH if n_rows < _MANY_ROWS else _LARGE_BATCH, shrinking)


def mean_loss(loss: RowLosses, outputs: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
    """The weights have a mean of 1 over all the training rows."""
    if weights is None:
        return loss(outputs, y)
    return (loss(outputs, y, reduction="none").reshape(len(y), -1).mean(1) * weights).mean()


def with_swapped_columns(x: Tensor, share: float) -> Tensor:
    """Each row takes some columns from the row before it. Only a signal that many columns carry survives that."""
    is_swapped = torch.rand(x.shape[1], device=x.device, generator=current_generator(x.device)) < share
    return torch.where(is_swapped, x.roll(1, 0), x)


def _schedule(done: float) -> float:
    """A short warm-up, and a straight fall to 0."""
    return min(1, 0.1 + 10 * done) * (1 - done)


class Trainer(NamedTuple):
    """What all the runs of one `fit` share. The settings are the estimator's, and `None` leaves one to the recipe.

    Attributes:
        build: Makes an ensemble of so many circuits.
        first_outputs: What the model starts by predicting for every row.
        is_plain: Whether the ensemble has one ZZ layer, and runs exactly on our engines.
    """

    build: Callable[[int], Ensemble]
    loss: RowLosses
    first_outputs: Tensor
    is_plain: bool
    n_circuits: int | None
    epochs: int | None
    batch_size: int | None
    lr: float
    weight_decay: float | None
    verbose: bool

    @torch.no_grad()
    def _initialise(self, ensemble: Ensemble, spread: float) -> None:
        weights = ensemble.circuits.weights
        weights.normal_(std=_FIRST_PHASES / spread, generator=current_generator(weights.device))
        ensemble.head.weight.zero_()
        ensemble.head.bias.copy_(self.first_outputs)

    def _optimizer(self, ensemble: Ensemble, recipe: Recipe, spread: float) -> torch.optim.Optimizer:
        circuits, head = ensemble.circuits, ensemble.head
        lr = recipe.rate * self.lr
        head_rate = recipe.head_rate * lr * min(1, _CIRCUITS / circuits.out_features)

        def group(weights: nn.Parameter, rate: float, shrinking: float) -> dict[str, Any]:
            decay = shrinking / rate if rate else 0.0
            return {
                "params": [weights],
                "lr": rate,
                "weight_decay": decay if self.weight_decay is None else self.weight_decay,
            }

        biases = [bias for bias in (head.bias, circuits.bias) if bias is not None]
        groups = [
            group(circuits.weights, lr / spread, recipe.angle_shrinking),
            group(head.weight, head_rate, recipe.head_shrinking),
            {"params": biases, "lr": head_rate, "weight_decay": 0.0},
        ]
        return torch.optim.AdamW(groups, betas=_ADAM_MEMORY, eps=_ADAM_FLOOR, fused=True)

    def run(self, recipe: Recipe, rows: Rows) -> "Trained":
        ensemble = self.build(self.n_circuits or recipe.n_circuits).to(rows.x.device)
        spins = spins_of(rows.x[:: 1 + len(rows.x) // _SAMPLED_ROWS])
        mean_spins = spins.mean(0)
        is_centred = self.is_plain and ensemble.circuits.bias is not None
        # How far a phase moves when every angle moves by 1, at random.
        spread = max(1.0, (spins - mean_spins * is_centred).square().mean(0).sum().sqrt().item())
        self._initialise(ensemble, spread)
        model = Cosines(ensemble, rows.x, mean_spins) if self.is_plain else ensemble
        features = model.features(rows.x) if isinstance(model, Cosines) else rows.x

        def objective(model: nn.Module, x: Tensor, *targets: Tensor) -> Tensor:
            x = with_swapped_columns(x, recipe.swapped) if recipe.swapped else x
            return mean_loss(self.loss, model(x), *targets)

        n_rows = len(features)
        steps_in_epoch = (
            math.ceil(n_rows / self.batch_size) if self.batch_size else max(1, round(n_rows / recipe.batch_size))
        )
        history = fit(
            model,
            (features, *(column for column in rows[1:] if column is not None)),
            objective=objective,
            epochs=self.epochs or math.ceil(recipe.steps / steps_in_epoch),
            batch_size=self.batch_size or math.ceil(n_rows / steps_in_epoch),  # so that the last batch is not tiny
            optimizer=self._optimizer(ensemble, recipe, spread),
            schedule=_schedule,
            progress=self.verbose,
            distributed=False,
        )
        ensemble.zero_grad()
        return Trained(recipe, model.eval(), history)


class Trained(NamedTuple):
    """The end of a run. Its `model` is an ensemble, or what stands in for one."""

    recipe: Recipe
    model: Cosines | Ensemble
    history: History

    @torch.no_grad()
    def outputs(self, x: Tensor) -> Tensor:
        return self.model(self.model.features(x) if isinstance(self.model, Cosines) else x)

    def finished(self) -> Ensemble:
        """The ensemble itself. `outputs` then no longer holds."""
        if isinstance(self.model, Ensemble):
            return self.model
        self.model.finish()
        return self.model.ensemble

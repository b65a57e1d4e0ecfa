"""One training run of an estimator's ensemble, and the recipes that it can follow."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pl_negsym.estimators.cosines import Cosines, spins_of
from pl_negsym.nn.ensemble import Ensemble
from pl_negsym.randomness import current_generator
from pl_negsym.training import History, fit

TorchLoss = Callable[..., Tensor]  # called as torch's losses are: `loss(outputs, targets, reduction=...)`

# All of these were chosen on generated tables and on images held out of MNIST's training set.
_USUAL_CIRCUITS = 96
_LEAST_STEPS = 200
_STEPS_PER_ROOT_OF_ROWS = 6
_BATCH_SIZE = 128
_LARGE_BATCH_SIZE = 256
_ROWS_FOR_LARGE_BATCH = 4000
_ANGLE_SHRINKING = 0.01  # see `Recipe`
_ROWS_FOR_LESS_SHRINKING = 1000  # beyond these, the angles' shrinking falls with the fourth root of the rows
_HEAD_SHRINKING = 0.012
_HEAD_RATE = 2 / 3
_FIRST_PHASE_SPREAD = 0.35  # over the rows, in radians: the model starts nearly linear
_ADAM_BETAS = (0.9, 0.97)  # a shorter memory than usual, since a run is only hundreds of steps
_ADAM_EPS = 1e-6  # with a lower one, Adam would magnify the pull of rows that have almost no weight
_WARM_UP_START = 0.1  # the share of the peak rate at the first step
_WARM_UP_SLOPE = 10  # so the warm-up takes about a tenth of the run
_SAMPLED_ROWS = 4096  # at most about so many serve to find the spins' means


class Rows(NamedTuple):
    """Training data as tensors.

    Attributes:
        x: The qubits' inputs (rows, qubits).
        y: Class indices (rows,), or targets (rows, outputs).
        weights: The weight of each row, or `None` if all are equal. Over all the training rows, their mean is 1.
    """

    x: Tensor
    y: Tensor
    weights: Tensor | None = None

    def select(self, mask: Tensor) -> "Rows":
        """The rows where `mask` is True."""
        mask = mask.to(self.x.device)
        weights = None if self.weights is None else self.weights[mask]
        return Rows(self.x[mask], self.y[mask], weights)


class Recipe(NamedTuple):
    """The size of a run, and how it is kept from overfitting.

    Attributes:
        n_circuits: The number of circuits in the ensemble.
        steps: The least number of steps. The run is rounded up to whole epochs.
        batch_size: About how many rows a step takes.
        angle_shrinking: The share of each angle that weight decay takes in a step at the peak rate.
        head_shrinking: The same for the head's weights.
        rate: The factor on the estimator's `lr`.
        head_rate: The head's rate as a share of that, for the usual number of circuits or fewer.
        swapped_share: The share of the columns that each row borrows from another in each step.
    """

    n_circuits: int
    steps: int
    batch_size: int
    angle_shrinking: float
    head_shrinking: float = _HEAD_SHRINKING
    rate: float = 1.0
    head_rate: float = _HEAD_RATE
    swapped_share: float = 0.0

    @classmethod
    def usual(cls, n_rows: int) -> "Recipe":
        """The recipe that every fit tries first, for a table of `n_rows`."""
        return cls(
            n_circuits=_USUAL_CIRCUITS,
            steps=max(_LEAST_STEPS, round(_STEPS_PER_ROOT_OF_ROWS * math.sqrt(n_rows))),
            batch_size=_BATCH_SIZE if n_rows < _ROWS_FOR_LARGE_BATCH else _LARGE_BATCH_SIZE,
            angle_shrinking=_ANGLE_SHRINKING * min(1, (_ROWS_FOR_LESS_SHRINKING / n_rows) ** 0.25),
        )


class Trained(NamedTuple):
    """The result of a run.

    Attributes:
        recipe: The recipe that it followed.
        model: The trained ensemble, or the `Cosines` that stands in for it.
        history: Its losses.
    """

    recipe: Recipe
    model: Cosines | Ensemble
    history: History

    @torch.no_grad()
    def outputs(self, x: Tensor) -> Tensor:
        """The head's outputs (rows, outputs) for the qubits' inputs `x`."""
        return self.model(_inputs_for(self.model, x))

    def finished(self) -> Ensemble:
        """The trained ensemble itself. Call this once, and do not call `outputs` afterwards."""
        if isinstance(self.model, Ensemble):
            return self.model
        self.model.finish()
        return self.model.ensemble


class Trainer(NamedTuple):
    """Makes the training runs of one `fit`.

    The attributes from `n_circuits` on are the estimator's settings. One that is `None` is left to the recipe.

    Attributes:
        build: Makes an ensemble with a given number of circuits.
        loss: What to minimise.
        first_outputs: What the model starts by predicting for every row.
        trains_as_cosines: Whether `Cosines` can stand in: the ensemble has one ZZ layer, and runs exactly on our
            engines. Runs are then quick.
    """

    build: Callable[[int], Ensemble]
    loss: TorchLoss
    first_outputs: Tensor
    trains_as_cosines: bool
    n_circuits: int | None
    epochs: int | None
    batch_size: int | None
    lr: float
    weight_decay: float | None
    verbose: bool

    def run(self, recipe: Recipe, rows: Rows) -> Trained:
        """Train a new ensemble on `rows`."""
        ensemble = self.build(self.n_circuits or recipe.n_circuits).to(rows.x.device)
        is_centred = self.trains_as_cosines and ensemble.circuits.bias is not None
        mean_spins, spin_norm = _spin_statistics(rows.x, is_centred)
        self._initialise(ensemble, spin_norm)
        model = Cosines(ensemble, rows.x, mean_spins) if self.trains_as_cosines else ensemble

        def objective(model: nn.Module, x: Tensor, y: Tensor, weights: Tensor | None = None) -> Tensor:
            if recipe.swapped_share:
                x = with_swapped_columns(x, recipe.swapped_share)
            return mean_loss(self.loss, model(x), y, weights)

        data = [_inputs_for(model, rows.x), rows.y]
        if rows.weights is not None:
            data.append(rows.weights)
        epochs, batch_size = self._epochs_and_batch_size(recipe, len(rows.x))
        history = fit(
            model,
            tuple(data),
            objective=objective,
            epochs=epochs,
            batch_size=batch_size,
            optimizer=self._optimizer(ensemble, recipe, spin_norm),
            schedule=_schedule,
            progress=self.verbose,
            distributed=False,
        )
        ensemble.zero_grad()
        return Trained(recipe, model.eval(), history)

    @torch.no_grad()
    def _initialise(self, ensemble: Ensemble, spin_norm: float) -> None:
        angles = ensemble.circuits.weights
        angles.normal_(std=_FIRST_PHASE_SPREAD / spin_norm, generator=current_generator(angles.device))
        ensemble.head.weight.zero_()
        ensemble.head.bias.copy_(self.first_outputs)

    def _epochs_and_batch_size(self, recipe: Recipe, n_rows: int) -> tuple[int, int]:
        if self.batch_size:
            batch_size = self.batch_size
            steps_in_epoch = math.ceil(n_rows / batch_size)
        else:  # near the recipe's size, and such that the last batch is not tiny
            steps_in_epoch = max(1, round(n_rows / recipe.batch_size))
            batch_size = math.ceil(n_rows / steps_in_epoch)
        epochs = self.epochs or math.ceil(recipe.steps / steps_in_epoch)
        return epochs, batch_size

    def _optimizer(self, ensemble: Ensemble, recipe: Recipe, spin_norm: float) -> torch.optim.Optimizer:
        """AdamW, with one rate and decay for the angles and another for the head. Biases do not decay."""
        circuits = ensemble.circuits
        head = ensemble.head
        lr = recipe.rate * self.lr
        angle_lr = lr / spin_norm
        head_lr = recipe.head_rate * lr * min(1, _USUAL_CIRCUITS / circuits.out_features)
        angle_decay = self._weight_decay(recipe.angle_shrinking, angle_lr)
        head_decay = self._weight_decay(recipe.head_shrinking, head_lr)
        biases = [bias for bias in (head.bias, circuits.bias) if bias is not None]
        groups = [
            {"params": [circuits.weights], "lr": angle_lr, "weight_decay": angle_decay},
            {"params": [head.weight], "lr": head_lr, "weight_decay": head_decay},
            {"params": biases, "lr": head_lr, "weight_decay": 0.0},
        ]
        return torch.optim.AdamW(groups, betas=_ADAM_BETAS, eps=_ADAM_EPS, fused=True)

    def _weight_decay(self, shrinking: float, lr: float) -> float:
        """The user's `weight_decay`, or else the one with which a step at `lr` takes off the share `shrinking`."""
        if self.weight_decay is not None:
            return self.weight_decay
        return shrinking / lr if lr else 0.0


def mean_loss(loss: TorchLoss, outputs: Tensor, y: Tensor, weights: Tensor | None) -> Tensor:
    """The mean over the rows of each row's loss times its weight."""
    if weights is None:
        return loss(outputs, y)
    row_losses = loss(outputs, y, reduction="none").reshape(len(y), -1).mean(1)
    return (row_losses * weights).mean()


def with_swapped_columns(x: Tensor, share: float) -> Tensor:
    """Let each row take a random share of its columns from the row before it, as a regulariser.

    Only a signal that many columns carry survives that.
    """
    is_swapped = torch.rand(x.shape[1], device=x.device, generator=current_generator(x.device)) < share
    return torch.where(is_swapped, x.roll(1, 0), x)


def _inputs_for(model: Cosines | Ensemble, x: Tensor) -> Tensor:
    """The qubits' inputs `x` in the form that `model` takes."""
    return model.features(x) if isinstance(model, Cosines) else x


def _spin_statistics(x: Tensor, is_centred: bool) -> tuple[Tensor, float]:
    """The mean of each qubit's spin, and the root mean square length of a row of spins, which is at least 1.

    That length is how far a phase moves when every angle moves by 1, at random. If the model centres the spins, it is
    the length of the centred ones.
    """
    stride = 1 + len(x) // _SAMPLED_ROWS
    spins = spins_of(x[::stride])
    mean_spins = spins.mean(0)
    if is_centred:
        spins = spins - mean_spins
    norm = spins.square().mean(0).sum().sqrt().item()
    return mean_spins, max(1.0, norm)


def _schedule(done: float) -> float:
    """The factor on the rates once the share `done` of a run is over: a short warm-up, and a straight fall to 0."""
    warm_up = min(1, _WARM_UP_START + _WARM_UP_SLOPE * done)
    return warm_up * (1 - done)

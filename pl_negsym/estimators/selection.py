"""Choosing among recipes on held-out rows.

A strong regulariser can destroy the signal, as swapping columns does where one column decides the class. So each is
tried only where the usual recipe shows that it may help, and is kept only if it does better.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from pl_negsym.estimators.training import Recipe, Rows, Trained, Trainer, mean_loss, with_swapped_columns
from pl_negsym.randomness import current_generator

TOO_FEW_ROWS = 64  # up to this, held-out rows would tell nothing
_SMALL_TABLE = 1000  # below this, rows are too precious to leave out of the last run, and runs are quick
_HELD_OUT, _HELD_OUT_OF_SMALL, _MOST_HELD_OUT = 0.1, 0.3, 2000

# For noisy tables: a run of half the steps, with so many times the decay of the angles.
_STRONG_DECAY = 20
_OVERFITTING = 0.02  # the gap from the training loss to the held-out one that calls for it, over the loss of guessing
_BENEFIT_OF_DOUBT = 1.03  # few held-out rows are a noisy judge, so it wins even with a loss this much larger

# For images and other rows of many bits that say much the same.
_LONG = Recipe(
    n_circuits=512,
    steps=4500,  # on held-out MNIST, a third more gains under 0.1 points
    batch_size=256,
    angle_shrinking=1e-3,
    head_shrinking=1e-3,
    rate=0.6,
    head_rate=0.2,
    swapped=0.15,
)
_LEAST_BITS_TO_SWAP, _LEAST_ROWS_TO_SWAP = 128, 10_000
_MOST_HARM_OF_SWAPPING = 0.08  # the share of held-out predictions that it may change. On MNIST it is about 0.05
_FEW_ERRORS = 0.005  # with no more, a long run has little to gain
_LONG_EPOCHS, _ROWS_FOR_CIRCUIT = 30, 100  # fewer rows get a shorter and narrower run

# Sets the held-out outputs' scale and offset, by which the head is then changed.
Calibrate = Callable[[Tensor, Rows], tuple[float, Tensor]]


class Candidate(NamedTuple):
    """A run, and its held-out loss once its outputs are multiplied by `scale` and moved by `offset`."""

    trained: Trained
    scale: float = 1.0
    offset: Tensor | float = 0.0
    loss: float = 0.0


def _split(rows: Rows, is_by_class: bool) -> tuple[Rows, Rows]:
    """Training rows and held-out ones. Each class gives its share, rounded down, so none is lost to training."""
    n_rows = len(rows.y)
    share = _HELD_OUT_OF_SMALL if n_rows < _SMALL_TABLE else min(_HELD_OUT, _MOST_HELD_OUT / n_rows)
    order = torch.randperm(n_rows, generator=current_generator())
    classes = rows.y.cpu()[order] if is_by_class else torch.zeros(n_rows, dtype=torch.long)
    by_class = order[classes.argsort(stable=True)].split(classes.bincount().tolist())
    is_held_out = torch.zeros(n_rows, dtype=torch.bool)
    is_held_out[torch.cat([own[: int(share * len(own))] for own in by_class])] = True
    return rows.select(~is_held_out), rows.select(is_held_out)


def _survives_swapping(trained: Trained, held_out: Rows) -> bool:
    """Whether the predicted classes hardly change, in the mean over a few swaps."""
    classes = trained.outputs(held_out.x).argmax(1)
    shuffled = (held_out.x[torch.randperm(len(classes), generator=current_generator())] for _ in range(8))
    changes = [
        (trained.outputs(with_swapped_columns(x, _LONG.swapped)).argmax(1) != trained.outputs(x).argmax(1))
        .float()
        .mean()
        for x in shuffled
    ]
    return bool(torch.stack(changes).mean() < _MOST_HARM_OF_SWAPPING)


def _long_recipe(first: Trained, n_rows: int, held_out: Rows) -> Recipe | None:
    """For a classifier, more circuits and steps with swapped columns, if that has a chance."""
    is_many_bits = held_out.x.dtype == torch.bool and held_out.x.shape[1] >= _LEAST_BITS_TO_SWAP
    if not is_many_bits or n_rows < _LEAST_ROWS_TO_SWAP:
        return None
    errors = (first.outputs(held_out.x).argmax(1) != held_out.y).float().mean()
    if errors < _FEW_ERRORS or not _survives_swapping(first, held_out):
        return None
    steps = min(_LONG_EPOCHS * n_rows // _LONG.batch_size, _LONG.steps)
    return _LONG._replace(n_circuits=min(n_rows // _ROWS_FOR_CIRCUIT, _LONG.n_circuits), steps=steps)


def _overfits(first: Candidate, trainer: Trainer, held_out: Rows) -> bool:
    guesses = trainer.first_outputs.to(held_out.x.device).expand(len(held_out.y), -1)
    gap = first.loss - first.trained.history["loss"][-1]
    return bool(gap > _OVERFITTING * mean_loss(trainer.loss, guesses, *held_out[1:]))


def best_run(trainer: Trainer, rows: Rows, calibrate: Calibrate | None) -> Candidate:
    """The run to keep. A classifier has a `calibrate`, and a regressor has none."""
    n_rows = len(rows.y)
    usual = Recipe.usual(n_rows)
    is_by_class = calibrate is not None
    chooses_decay = trainer.is_plain and trainer.weight_decay is None
    if n_rows <= TOO_FEW_ROWS or not (is_by_class or chooses_decay):
        return Candidate(trainer.run(usual, rows))
    train, held_out = _split(rows, is_by_class)
    if not len(held_out.y):  # every class is tiny
        return Candidate(trainer.run(usual, rows))

    def tried(recipe: Recipe) -> Candidate:
        trained = trainer.run(recipe, train)
        outputs = trained.outputs(held_out.x)
        scale, offset = (1.0, torch.zeros_like(outputs[0])) if calibrate is None else calibrate(outputs, held_out)
        return Candidate(
            trained, scale, offset, mean_loss(trainer.loss, scale * outputs + offset, *held_out[1:]).item()
        )

    best = tried(usual)
    if not trainer.is_plain:  # each further run would be slow, or billed
        return best
    if is_by_class and (long_recipe := _long_recipe(best.trained, n_rows, held_out)):
        best = min(best, tried(long_recipe), key=lambda candidate: candidate.loss)
    elif chooses_decay and _overfits(best, trainer, held_out):
        cautious = tried(usual._replace(steps=usual.steps // 2, angle_shrinking=_STRONG_DECAY * usual.angle_shrinking))
        best = cautious if cautious.loss < _BENEFIT_OF_DOUBT * best.loss else best
    if n_rows < _SMALL_TABLE:
        return best._replace(trained=trainer.run(best.trained.recipe, rows))
    return best

"""Choosing among recipes on held-out rows.

A strong regulariser can destroy the signal, as swapping columns does where one column decides the class. So each is
tried only where the usual recipe shows that it may help, and is kept only if it does better.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pl_negsym.estimators.training import Recipe, Rows, TorchLoss, Trained, Trainer, mean_loss, with_swapped_columns
from pl_negsym.randomness import current_generator

TOO_FEW_ROWS = 64  # up to this, held-out rows would tell nothing
_SMALL_TABLE_ROWS = 1000  # below this, rows are too precious to leave out of the last run, and runs are quick
_HELD_OUT_SHARE = 0.1
_HELD_OUT_SHARE_IF_SMALL = 0.3
_MOST_HELD_OUT_ROWS = 2000

# The cautious recipe is for noisy tables. It has half the steps, and a stronger decay of the angles.
_STRONG_DECAY = 20  # times the usual one
_OVERFITTING = 0.02  # the gap from the training loss to the held-out one that calls for it, over the loss of guessing
_BENEFIT_OF_DOUBT = 1.03  # few held-out rows are a noisy judge, so it wins even with a loss this much larger

# The long recipe is for images and other rows of many bits that say much the same. This is its full size.
_LONG = Recipe(
    n_circuits=512,
    steps=4500,  # on held-out MNIST, a third more gains under 0.1 points
    batch_size=256,
    angle_shrinking=1e-3,
    head_shrinking=1e-3,
    rate=0.6,
    head_rate=0.2,
    swapped_share=0.15,
)
# Fewer rows get a shorter and narrower run.
_MOST_LONG_EPOCHS = 30
_ROWS_PER_CIRCUIT = 100
# It is tried only on a table that is at least this large.
_LEAST_BITS_TO_SWAP = 128
_LEAST_ROWS_TO_SWAP = 10_000
_FEW_ERRORS = 0.005  # with no larger share of errors, a long run has little to gain
_MOST_HARM_OF_SWAPPING = 0.08  # the share of held-out predictions that it may change. On MNIST it is about 0.05
_SWAP_TRIALS = 8  # that share is a mean over this many random swaps

# From a classifier's logits on the held-out rows, and those rows, to a factor and offsets that improve the logits.
Calibrate = Callable[[Tensor, Rows], tuple[float, Tensor]]


class Candidate(NamedTuple):
    """A run, and its held-out loss once its outputs are multiplied by `scale` and moved by `offset`."""

    trained: Trained
    scale: float = 1.0
    offset: Tensor | float = 0.0
    loss: float = 0.0


def best_run(trainer: Trainer, rows: Rows, calibrate: Calibrate | None) -> Candidate:
    """Train with the usual recipe and perhaps one other, and give the run to keep.

    Args:
        trainer: What makes each run.
        rows: All the training rows. Some are held out, if there is anything to choose or to calibrate.
        calibrate: How a classifier corrects its logits. A regressor passes `None`.
    """
    n_rows = len(rows.y)
    usual = Recipe.usual(n_rows)
    is_classifier = calibrate is not None
    chooses_decay = trainer.trains_as_cosines and trainer.weight_decay is None
    needs_held_out_rows = is_classifier or chooses_decay
    if n_rows <= TOO_FEW_ROWS or not needs_held_out_rows:
        return Candidate(trainer.run(usual, rows))
    train, held_out = _split(rows, by_class=is_classifier)
    if len(held_out.y) == 0:  # every class is tiny
        return Candidate(trainer.run(usual, rows))

    def try_recipe(recipe: Recipe) -> Candidate:
        return _scored(trainer.run(recipe, train), trainer.loss, held_out, calibrate)

    best = try_recipe(usual)
    if not trainer.trains_as_cosines:  # each further run would be slow, or billed
        return best

    if is_classifier and _long_run_may_help(best.trained, n_rows, held_out):
        long = try_recipe(_long_recipe(n_rows))
        if long.loss < best.loss:
            best = long
    elif chooses_decay and _overfits(best, trainer, held_out):
        cautious = try_recipe(_cautious_recipe(usual))
        if cautious.loss < _BENEFIT_OF_DOUBT * best.loss:
            best = cautious

    if n_rows < _SMALL_TABLE_ROWS:
        on_all_rows = trainer.run(best.trained.recipe, rows)
        return best._replace(trained=on_all_rows)
    return best


def _split(rows: Rows, by_class: bool) -> tuple[Rows, Rows]:
    """Training rows and held-out ones. Each class gives its share, rounded down, so none is lost to training."""
    n_rows = len(rows.y)
    share = min(_HELD_OUT_SHARE, _MOST_HELD_OUT_ROWS / n_rows)
    if n_rows < _SMALL_TABLE_ROWS:
        share = _HELD_OUT_SHARE_IF_SMALL

    shuffled = torch.randperm(n_rows, generator=current_generator())
    groups: Sequence[Tensor] = [shuffled]
    if by_class:
        classes = rows.y.cpu()[shuffled]
        sorted_by_class = shuffled[classes.argsort(stable=True)]
        groups = sorted_by_class.split(classes.bincount().tolist())

    is_held_out = torch.zeros(n_rows, dtype=torch.bool)
    for group in groups:
        n_held_out = int(share * len(group))
        is_held_out[group[:n_held_out]] = True
    return rows.select(~is_held_out), rows.select(is_held_out)


def _scored(trained: Trained, loss: TorchLoss, held_out: Rows, calibrate: Calibrate | None) -> Candidate:
    """A run with its calibration, and its loss on the held-out rows after that."""
    outputs = trained.outputs(held_out.x)
    scale = 1.0
    offset = torch.zeros_like(outputs[0])
    if calibrate is not None:
        scale, offset = calibrate(outputs, held_out)
    held_out_loss = mean_loss(loss, scale * outputs + offset, held_out.y, held_out.weights)
    return Candidate(trained, scale, offset, held_out_loss.item())


def _overfits(candidate: Candidate, trainer: Trainer, held_out: Rows) -> bool:
    """Whether a run does clearly worse on the held-out rows than it did in its last epoch of training."""
    guesses = trainer.first_outputs.to(held_out.x.device).expand(len(held_out.y), -1)
    loss_of_guessing = mean_loss(trainer.loss, guesses, held_out.y, held_out.weights)
    training_loss = candidate.trained.history["loss"][-1]
    return bool(candidate.loss - training_loss > _OVERFITTING * loss_of_guessing)


def _cautious_recipe(usual: Recipe) -> Recipe:
    return usual._replace(steps=usual.steps // 2, angle_shrinking=_STRONG_DECAY * usual.angle_shrinking)


def _long_run_may_help(classifier: Trained, n_rows: int, held_out: Rows) -> bool:
    """Whether more circuits and steps with swapped columns have a chance to beat this run of the usual recipe."""
    has_many_bits = held_out.x.dtype == torch.bool and held_out.x.shape[1] >= _LEAST_BITS_TO_SWAP
    if not has_many_bits or n_rows < _LEAST_ROWS_TO_SWAP:
        return False
    predicted = classifier.outputs(held_out.x).argmax(1)
    error_rate = (predicted != held_out.y).float().mean()
    if error_rate < _FEW_ERRORS:
        return False
    return _survives_swapping(classifier, held_out.x)


def _survives_swapping(classifier: Trained, x: Tensor) -> bool:
    """Whether the classes that are predicted for the rows `x` hardly change when columns are swapped among them."""
    changed_shares = []
    for _ in range(_SWAP_TRIALS):
        shuffled = x[torch.randperm(len(x), generator=current_generator())]
        swapped = with_swapped_columns(shuffled, _LONG.swapped_share)
        is_changed = classifier.outputs(swapped).argmax(1) != classifier.outputs(shuffled).argmax(1)
        changed_shares.append(is_changed.float().mean())
    return bool(torch.stack(changed_shares).mean() < _MOST_HARM_OF_SWAPPING)


def _long_recipe(n_rows: int) -> Recipe:
    n_circuits = min(n_rows // _ROWS_PER_CIRCUIT, _LONG.n_circuits)
    steps = min(_MOST_LONG_EPOCHS * n_rows // _LONG.batch_size, _LONG.steps)
    return _LONG._replace(n_circuits=n_circuits, steps=steps)

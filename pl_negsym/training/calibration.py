"""The last part of a run, for a model whose plan asks for it: fitting its confidence to rows that it has not seen."""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, cast

import torch
from torch import Tensor, nn

from pl_negsym.randomness import seeded
from pl_negsym.training.batches import Batch, Batches, count_rows
from pl_negsym.training.plan import Plan

# Without validation data, a copy of the model is trained on all rows but this share, and calibrated on the rest.
_HELD_OUT_SHARE = 0.2
_FEWEST_ROWS = 25  # with fewer, the held-out ones would say nothing
_MOST_ROWS = 20_000  # with more, a second run is long, and an ensemble is close to calibrated without it


class Calibratable(Protocol):
    """What a model must have if its plan sets `calibration_rows`."""

    sharpness: Tensor

    def calibrate_on(self, batches: Iterable[Batch]) -> None:
        """Set the buffer `sharpness` from batches of inputs and labels."""


def _first_batches(batches: Batches, rows: int) -> Iterator[Batch]:
    """Shuffled batches, until they hold `rows` rows or the data end."""
    rows_given = 0
    for batch in batches.epoch(shuffle=True):
        yield batch
        rows_given += count_rows(batch)
        if rows_given >= rows:
            return


class Calibration:
    """Calibrates a model on rows that it has not been fitted to. Make it before training, and `run` it afterwards.

    It takes the validation data if there are any. Otherwise it takes the training data, if the plan allows that, or
    else it trains a copy of the model on most of them, and takes that copy's result on the rest.

    Args:
        model: The untrained model. It is `Calibratable` if its plan asks for calibration.
        plan: The model's plan.
        batches: The training data.
        validation: The first set of validation data, if any.
        train: Trains a model on some arrays as this run does, or `None` if no copy may be trained.
    """

    def __init__(
        self,
        model: nn.Module,
        plan: Plan,
        batches: Batches,
        validation: Batches | None,
        train: Callable[[nn.Module, Batch], None] | None,
    ) -> None:
        self._model = cast(Calibratable, model)
        self._rows = plan.calibration_rows
        self._batches = batches
        self._train = train
        self._unseen = validation
        if validation is None and plan.calibrates_on_training_data:
            self._unseen = batches

        needs_copy = self._rows > 0 and self._unseen is None
        can_split = bool(batches.columns) and _FEWEST_ROWS <= batches.rows <= _MOST_ROWS
        self._untrained_copy = None
        if needs_copy and can_split and train is not None:
            self._untrained_copy = copy.deepcopy(model)

    def run(self) -> None:
        """Set the trained model's `sharpness`, if there is a way to."""
        with seeded(0):  # the same in every process, and after resuming
            if self._rows and self._unseen is not None:
                self._model.calibrate_on(_first_batches(self._unseen, self._rows))
            elif self._untrained_copy is not None:
                self._model.sharpness.copy_(self._sharpness_of_copy(self._untrained_copy))

    def _sharpness_of_copy(self, model_copy: nn.Module) -> Tensor:
        """Train the copy on most of the training data, and calibrate it on the rest."""
        assert self._train is not None
        columns = self._batches.columns
        rows = self._batches.rows
        n_held_out = min(self._rows, round(_HELD_OUT_SHARE * rows))
        held_out, kept = torch.randperm(rows).split([n_held_out, rows - n_held_out])
        self._train(model_copy, [column[kept] for column in columns])

        trained = cast(Calibratable, model_copy)
        held_out_batch = [column[held_out] for column in columns]
        trained.calibrate_on([held_out_batch])
        return trained.sharpness

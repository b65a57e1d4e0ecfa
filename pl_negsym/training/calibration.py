"""The last part of a run, for a model whose plan asks for it: fitting its confidence to rows that it has not seen."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from pl_negsym.randomness import seeded
from pl_negsym.training.batches import Batch, Batches, count_rows
from pl_negsym.training.plan import Plan

_HELD_OUT_SHARE = 0.2
_FEWEST_ROWS = 25  # with fewer, the held-out ones would say nothing
_MOST_ROWS = 20_000  # with more, a second run is long, and an ensemble is close to calibrated without it


def _first_rows(batches: Batches, most: int) -> Iterator[Batch]:
    for batch in batches.epoch(shuffle=True):
        yield batch
        most -= count_rows(batch)
        if most <= 0:
            return


class Calibration:
    """Made before training, and run after it.

    It takes the validation data if there are any. Otherwise it takes the training data, if the plan allows that, or
    else it trains a copy of the model on most of them, and takes that copy's result on the rest.

    Args:
        model: It has `calibrate_on(batches)`, which sets its buffer `sharpness`.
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
        train: Callable[[nn.Module, Batch], object] | None,
    ) -> None:
        self._model: Any = model
        self._rows = plan.calibration_rows
        self._batches = batches
        self._unseen = validation or (batches if plan.calibrates_on_training_data else None)
        self._train = train
        self._copy = None
        if (
            self._rows
            and self._unseen is None
            and train
            and batches.columns
            and _FEWEST_ROWS <= batches.rows <= _MOST_ROWS
        ):
            self._copy = copy.deepcopy(model)

    def run(self) -> None:
        with seeded(0):  # the same in every process, and after resuming
            if self._rows and self._unseen is not None:
                self._model.calibrate_on(_first_rows(self._unseen, self._rows))
            elif self._copy is not None:
                self._model.sharpness.copy_(self._rehearse(self._copy).sharpness)

    def _rehearse(self, twin: Any) -> Any:
        assert self._train is not None
        columns, rows = self._batches.columns, self._batches.rows
        count = min(self._rows, round(_HELD_OUT_SHARE * rows))
        held_out, kept = torch.randperm(rows).split([count, rows - count])
        self._train(twin, [column[kept] for column in columns])
        twin.calibrate_on([[column[held_out] for column in columns]])
        return twin

"""A training run: its epochs, its history and its best weights."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from pl_negsym.randomness import current_generator, global_generators
from pl_negsym.training.batches import Batches, count_rows
from pl_negsym.training.history import History
from pl_negsym.training.stepper import Stepper
from pl_negsym.training.task import Task


class EpochLosses(NamedTuple):
    """The loss of an epoch's first batch, and the mean over its rows."""

    first: float
    mean: float


@dataclass
class Run:
    """Everything that the next epoch depends on.

    Attributes:
        batches: The training data.
        held_out: The sets of validation data, by name.
        epochs: As for `fit`, and so are `monitor`, `patience` and `seed`.
        best_weights: The model's state after the best epoch so far, if a score is monitored.
    """

    task: Task
    stepper: Stepper
    batches: Batches
    held_out: dict[str, Batches]
    epochs: int
    monitor: str | None = None
    patience: int | None = None
    seed: int | None = None
    history: History = field(default_factory=History)
    best_weights: dict[str, Tensor] | None = None

    def __post_init__(self) -> None:
        if self.monitor is None:
            if self.held_out:
                self.monitor = self.validation_curves[0]
            elif self.patience is not None:
                self.monitor = "loss"
        if self.monitor not in [None, *self.curves]:
            raise ValueError(f"monitor must be one of {self.curves}, not {self.monitor!r}.")

    @property
    def validation_curves(self) -> list[str]:
        """The names of each validation set's loss and metrics in the history."""
        scores = ["loss", *self.task.metrics]
        return [f"{name}_{score}" for name in self.held_out for score in scores]

    @property
    def curves(self) -> list[str]:
        """All the names in the history."""
        return ["loss", *self.validation_curves]

    def _improves(self, value: float, best: float) -> bool:
        assert self.monitor is not None
        if self.monitor.endswith("accuracy"):
            return value > best
        return value < best

    def _is_out_of_patience(self, epochs_since_best: int) -> bool:
        return self.patience is not None and epochs_since_best >= max(self.patience, 1)

    @property
    def is_over(self) -> bool:
        """Whether the epochs or the patience have run out."""
        if self.history.epochs >= self.epochs:
            return True
        last_epoch = self.history.epochs - 1
        best_epoch = self.history.best_epoch or 0
        return self._is_out_of_patience(last_epoch - best_epoch)

    def stops_sooner(self, history: Mapping[str, list[float]]) -> bool:
        """Whether this run would have stopped before the end of `history`."""
        curve = history[self.monitor or "loss"]
        if len(curve) > self.epochs:
            return True
        if self.monitor is None:
            return False
        best_epoch = 0
        for epoch, value in enumerate(curve[:-1]):
            if self._improves(value, curve[best_epoch]):
                best_epoch = epoch
            if self._is_out_of_patience(epoch - best_epoch):
                return True
        return False

    def share_done(self, epoch: int, step: int) -> float:
        """The share of all the run's steps that come before this step of this epoch."""
        steps = len(self.batches)
        return (epoch * steps + step) / (self.epochs * steps)

    def train_epoch(self, after_step: Callable[[], object]) -> EpochLosses:
        """Take a step on each batch. `finish_epoch` must follow."""
        epoch = self.history.epochs
        first_loss = math.nan
        summed_loss = 0.0
        rows_seen = 0
        for step, batch in enumerate(self.batches.epoch(shuffle=True)):
            loss = self.stepper.step(batch, self.share_done(epoch, step), epoch)
            if step == 0:
                first_loss = loss
            rows = count_rows(batch)
            summed_loss += loss * rows
            rows_seen += rows
            after_step()
        if not rows_seen:
            raise ValueError(f"data gave no rows in epoch {epoch + 1}. It must be possible to go through it again.")
        if self.held_out or epoch == self.epochs - 1:  # otherwise the next step's loss checks them
            self.stepper.check_weights(epoch)
        return EpochLosses(first_loss, summed_loss / rows_seen)

    def validate(self) -> dict[str, float]:
        """The present value of each of the `validation_curves`."""
        values = {}
        for name, batches in self.held_out.items():
            for score, value in self.task.score(batches, roughly=True).items():
                values[f"{name}_{score}"] = value
        return values

    def finish_epoch(self, loss: float) -> None:
        """Validate, add the epoch to the history, and keep its weights if they are the best so far."""
        history = self.history
        values = {"loss": loss} | self.validate()
        if self.monitor is not None and math.isnan(values[self.monitor]):
            raise FloatingPointError(
                f"{self.monitor} is NaN after epoch {history.epochs + 1}, so no epoch can be called the best. "
                "Look for NaN in the validation data, and for a metric that divides by zero."
            )
        for name, value in values.items():
            history.setdefault(name, []).append(value)
        if self.monitor is None:
            return
        curve = history[self.monitor]
        if history.best_epoch is None or self._improves(curve[-1], curve[history.best_epoch]):
            history.best_epoch = history.epochs - 1
            self.best_weights = copy.deepcopy(self.task.model.state_dict())

    def _generators(self) -> dict[str, torch.Generator]:
        """All the random generators that a step can draw from, by the names that checkpoints give them."""
        generators = {}
        for generator in global_generators(self.task.first_weight.device):
            generators[f"global {generator.device.type}"] = generator
            if stream_generator := current_generator(generator.device):
                generators[f"stream {generator.device.type}"] = stream_generator
        for index, generator in enumerate(self.batches.generators()):
            generators[f"loader {index}"] = generator
        return generators

    def random_state(self) -> dict[str, Tensor]:
        """The state of every generator that a step can draw from."""
        return {name: generator.get_state() for name, generator in self._generators().items()}

    def set_random_state(self, state: Mapping[str, Tensor | None]) -> None:
        """Restore a `random_state`. A generator that it does not name stays as it is."""
        for name, generator in self._generators().items():
            saved = state.get(name)
            if saved is not None:
                generator.set_state(saved)

    def align_processes(self) -> None:
        """Give every process the first one's weights and random state, and so its order of rows."""
        processes = self.task.processes
        if processes.size > 1:
            processes.broadcast_model(self.task.model)
            self.set_random_state(processes.broadcast(self.random_state()))
        else:
            processes.mark_as_separate(self.task.model)

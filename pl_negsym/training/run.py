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
    """Everything that the next epoch depends on. The settings are those of `fit`."""

    task: Task
    stepper: Stepper
    batches: Batches
    held_out: dict[str, Batches]
    epochs: int
    monitor: str | None
    patience: int | None
    seed: int | None
    history: History = field(default_factory=History)
    best_weights: dict[str, Tensor] | None = None

    def __post_init__(self) -> None:
        if self.monitor is None and (self.held_out or self.patience is not None):
            self.monitor = self.curves[1] if self.held_out else "loss"
        if self.monitor not in [None, *self.curves]:
            raise ValueError(f"monitor must be one of {self.curves}, not {self.monitor!r}.")

    @property
    def curves(self) -> list[str]:
        """The names in the history."""
        return ["loss", *(f"{name}_{score}" for name in self.held_out for score in ["loss", *self.task.metrics])]

    def _improves(self, value: float, best: float) -> bool:
        assert self.monitor is not None
        return value > best if self.monitor.endswith("accuracy") else value < best

    def _is_out_of_patience(self, epochs_since_best: int) -> bool:
        return self.patience is not None and epochs_since_best >= max(self.patience, 1)

    @property
    def is_over(self) -> bool:
        trained = self.history.epochs
        return trained >= self.epochs or self._is_out_of_patience(trained - 1 - (self.history.best_epoch or 0))

    def stops_sooner(self, history: Mapping[str, list[float]]) -> bool:
        """Whether this run would have stopped before the end of `history`."""
        curve = history[self.monitor or "loss"]
        best = 0
        for epoch, value in enumerate(curve[:-1] if self.monitor else []):
            if self._improves(value, curve[best]):
                best = epoch
            if self._is_out_of_patience(epoch - best):
                return True
        return len(curve) > self.epochs

    def share_done(self, epoch: int, step: int) -> float:
        steps = len(self.batches)
        return (epoch * steps + step) / (self.epochs * steps)

    def train_epoch(self, after_step: Callable[[], object]) -> EpochLosses:
        epoch = self.history.epochs
        first, total, rows = math.nan, 0.0, 0
        for step, batch in enumerate(self.batches.epoch(shuffle=True)):
            loss = self.stepper.step(batch, self.share_done(epoch, step), epoch)
            if step == 0:
                first = loss
            total += loss * count_rows(batch)
            rows += count_rows(batch)
            after_step()
        if not rows:
            raise ValueError(f"data gave no rows in epoch {epoch + 1}. It must be possible to go through it again.")
        if self.held_out or epoch == self.epochs - 1:
            self.stepper.check_weights(epoch)
        return EpochLosses(first, total / rows)

    def validate(self) -> dict[str, float]:
        return {
            f"{name}_{score}": value
            for name, batches in self.held_out.items()
            for score, value in self.task.score(batches, roughly=True).items()
        }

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
        """All that a step can draw from, by name."""
        found = {}
        for generator in global_generators(self.task.first_weight.device):
            found[f"global {generator.device.type}"] = generator
            if own := current_generator(generator.device):
                found[f"stream {generator.device.type}"] = own
        return found | {f"loader {index}": generator for index, generator in enumerate(self.batches.generators())}

    def random_state(self) -> dict[str, Tensor]:
        return {name: generator.get_state() for name, generator in self._generators().items()}

    def set_random_state(self, state: Mapping[str, Tensor | None]) -> None:
        for name, generator in self._generators().items():
            if (saved := state.get(name)) is not None:
                generator.set_state(saved)

    def align_processes(self) -> None:
        """Give every process the first one's weights and random state, and so its order of rows."""
        model, processes = self.task.model, self.task.processes
        if processes.size > 1:
            processes.share_first_model(model)
            self.set_random_state(processes.from_first(self.random_state()))
        else:
            processes.forget(model)

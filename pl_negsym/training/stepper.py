"""Optimiser steps that can be taken back."""

import inspect
import math
from collections.abc import Iterable
from typing import NoReturn

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from pl_negsym.torch_private import copy_each
from pl_negsym.training.batches import Batch, count_rows
from pl_negsym.training.plan import Schedule, StepFactors
from pl_negsym.training.task import Task


def _all_finite(tensors: Iterable[Tensor]) -> bool:
    return all(bool(tensor.isfinite().all()) for tensor in tensors)


def _needs_closure(optimizer: Optimizer) -> bool:
    """Whether an optimiser evaluates the loss itself, several times a step, as LBFGS does."""
    closure = inspect.signature(type(optimizer).step).parameters.get("closure")
    return closure is not None and closure.default is inspect.Parameter.empty


class Stepper:
    """Takes optimiser steps, and goes back to the last good weights when one fails.

    Args:
        task: The model and its loss.
        optimizer: The optimiser of the model's weights.
        schedule: The factor on the learning rates through the run, if they change.
        clip: The largest norm of the gradient, if there is one.
        step_factors: As in `Plan`.

    Attributes:
        parameters: The weights that are trained.
        rates: Each parameter group's learning rate, before the schedule.
    """

    def __init__(
        self, task: Task, optimizer: Optimizer, schedule: Schedule | None, clip: float | None, step_factors: StepFactors
    ) -> None:
        self.task = task
        self.optimizer = optimizer
        self.schedule = schedule
        self.clip = clip
        self._step_factors = step_factors

        self.parameters: list[nn.Parameter] = []
        for group in optimizer.param_groups:
            self.parameters += [parameter for parameter in group["params"] if parameter.requires_grad]
        if any(parameter.is_inference() for parameter in self.parameters):
            raise ValueError("The model was built under torch.inference_mode, so it cannot learn. Build it outside.")
        self.rates = [float(group["lr"]) for group in optimizer.param_groups]
        self._has_had_gradient = False
        self._needs_closure = _needs_closure(optimizer)

        # All that a step can change, and a copy of it from when the loss was last finite.
        weights = [parameter.detach() for parameter in self.parameters]
        self._live = [*weights, *task.model.buffers()]
        self._last_good = [tensor.clone() for tensor in self._live]

    def scale_rates(self, factor: float) -> None:
        """Set each group's learning rate to `factor` times its first one."""
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * factor

    def step(self, batch: Batch, done: float, epoch: int) -> float:
        """Take a step when the share `done` of the run is over. Returns the loss before it."""
        if self.schedule:
            self.scale_rates(self.schedule(done))
        if self._needs_closure:
            return self._step_with_closure(batch, epoch)
        loss = self._compute_gradients(batch, epoch)
        self.optimizer.step()
        self._apply_step_factors(done)
        return loss

    def _step_with_closure(self, batch: Batch, epoch: int) -> float:
        losses = []

        def closure() -> float:
            loss = self._compute_gradients(batch, epoch)
            losses.append(loss)
            return loss

        self.optimizer.step(closure)
        return losses[0]

    def _compute_gradients(self, batch: Batch, epoch: int) -> float:
        """Set the gradients of a batch's loss, and return the loss. If that is finite, the weights count as good."""
        shard = self.task.processes.shard(batch)
        loss = self._backpropagate(shard)
        loss = self.task.processes.average(loss, shard, self.parameters)

        if not math.isfinite(loss):
            self._restore_and_raise(f"The loss is {loss} in epoch {epoch + 1}", batch)
        if not self._has_had_gradient and all(parameter.grad is None for parameter in self.parameters):
            raise ValueError("The loss depends on none of the optimizer's weights. Build it from this model.")
        self._has_had_gradient = True
        copy_each(self._last_good, self._live)

        if self.clip is not None:
            nn.utils.clip_grad_norm_(self.parameters, self.clip)
        return loss

    def _backpropagate(self, shard: Batch) -> float:
        """Set the gradients of the loss on this process's rows, and return that loss."""
        for parameter in self.parameters:
            parameter.grad = None
        if not count_rows(shard):
            return 0.0
        loss = self.task.mean_loss(shard)
        if torch.is_autocast_enabled(loss.device.type):  # it is meant for the forward pass alone
            with torch.autocast(loss.device.type, enabled=False):
                loss.backward(inputs=self.parameters)
        else:
            loss.backward(inputs=self.parameters)
        return loss.item()

    def _apply_step_factors(self, done: float) -> None:
        """Shorten the step that was just taken, by moving weights part of the way back."""
        for parameter, before in zip(self.parameters, self._last_good, strict=False):  # the buffers come last
            if parameter in self._step_factors:
                factors = self._step_factors[parameter](done).to(before)
                parameter.detach().lerp_(before, 1 - factors)

    def check_weights(self, epoch: int) -> None:
        """If the last step left a weight that is not finite, take that step back and raise."""
        if not _all_finite(self.parameters):
            self._restore_and_raise(f"Training diverged in epoch {epoch + 1}", [])

    def _restore_and_raise(self, problem: str, batch: Batch) -> NoReturn:
        if not _all_finite(batch):
            cause = "a batch of the data holds NaN or infinity. Clean the data"
        elif not _all_finite(self.parameters):
            cause = "a gradient or a step made the weights not finite. Lower lr, or look for a singular gradient"
        else:
            cause = "data and weights are finite, so the model or the loss overflowed. Lower lr or set clip"
        copy_each(self._live, self._last_good)
        raise FloatingPointError(f"{problem}: {cause}. The model holds the last weights that gave a finite loss.")

"""Optimiser steps that can be taken back."""

import inspect
import math
from collections.abc import Callable

import torch
from torch import nn
from torch.optim import Optimizer

from pl_negsym.training.batches import Batch, count_rows
from pl_negsym.training.plan import StepFactors
from pl_negsym.training.task import Task

Schedule = Callable[[float], float]


def _all_finite(tensors: Batch) -> bool:
    return all(bool(tensor.isfinite().all()) for tensor in tensors)


def _needs_closure(optimizer: Optimizer) -> bool:
    """Whether it evaluates the loss itself, several times a step, as LBFGS does."""
    closure = inspect.signature(type(optimizer).step).parameters.get("closure")
    return closure is not None and closure.default is inspect.Parameter.empty


class Stepper:
    """Takes optimiser steps, and goes back to the last good weights when one fails.

    Attributes:
        parameters: The weights that are trained.
        rates: Each parameter group's learning rate, before the schedule.
    """

    def __init__(
        self, task: Task, optimizer: Optimizer, schedule: Schedule | None, clip: float | None, factors: StepFactors
    ) -> None:
        self.task = task
        self.optimizer = optimizer
        self.schedule = schedule
        self.clip = clip
        self._factors = factors
        self.parameters = [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]
        if any(p.is_inference() for p in self.parameters):
            raise ValueError("The model was built under torch.inference_mode, so it cannot learn. Build it outside.")
        self.rates = [float(group["lr"]) for group in optimizer.param_groups]
        self._has_learned = False
        self._needs_closure = _needs_closure(optimizer)
        self._live = [*(p.detach() for p in self.parameters), *task.model.buffers()]
        self._last_good = [tensor.clone() for tensor in self._live]

    def scale_rates(self, factor: float) -> None:
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * factor

    def _differentiate(self, batch: Batch, epoch: int) -> float:
        """Set the gradients of a batch's loss, and return the loss."""
        shard, value = self.task.processes.shard(batch), 0.0
        for parameter in self.parameters:
            parameter.grad = None
        if count_rows(shard):
            loss = self.task.mean_loss(shard)
            if torch.is_autocast_enabled(loss.device.type):  # it is meant for the forward pass alone
                with torch.autocast(loss.device.type, enabled=False):
                    loss.backward(inputs=self.parameters)
            else:
                loss.backward(inputs=self.parameters)
            value = loss.item()
        value = self.task.processes.average(value, shard, self.parameters)
        if not math.isfinite(value):
            self._stop(f"The loss is {value} in epoch {epoch + 1}", batch)
        if not self._has_learned and all(parameter.grad is None for parameter in self.parameters):
            raise ValueError("The loss depends on none of the optimizer's weights. Build it from this model.")
        self._has_learned = True
        torch._foreach_copy_(self._last_good, self._live)
        if self.clip is not None:
            nn.utils.clip_grad_norm_(self.parameters, self.clip)
        return value

    def step(self, batch: Batch, done: float, epoch: int) -> float:
        """Take a step when the share `done` of the run is over. Returns the loss before it."""
        if self.schedule:
            self.scale_rates(self.schedule(done))
        if not self._needs_closure:
            loss = self._differentiate(batch, epoch)
            self.optimizer.step()
            self._scale_steps(done)
            return loss
        losses = []

        def closure() -> float:
            losses.append(self._differentiate(batch, epoch))
            return losses[-1]

        self.optimizer.step(closure)
        return losses[0]

    def _scale_steps(self, done: float) -> None:
        for parameter, before in zip(self.parameters, self._last_good, strict=False):
            if parameter in self._factors:
                parameter.detach().lerp_(before, 1 - self._factors[parameter](done).to(before))

    def check_weights(self, epoch: int) -> None:
        if not _all_finite(self.parameters):
            self._stop(f"Training diverged in epoch {epoch + 1}", [])

    def _stop(self, what: str, batch: Batch) -> None:
        if not _all_finite(batch):
            cause = "a batch of the data holds NaN or infinity. Clean the data"
        elif not _all_finite(self.parameters):
            cause = "a gradient or a step made the weights not finite. Lower lr, or look for a singular gradient"
        else:
            cause = "data and weights are finite, so the model or the loss overflowed. Lower lr or set clip"
        torch._foreach_copy_(self._live, self._last_good)
        raise FloatingPointError(f"{what}: {cause}. The model holds the last weights that gave a finite loss.")

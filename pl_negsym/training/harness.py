"""`fit` and `evaluate`."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from tqdm.auto import tqdm

from pl_negsym.checks import check_count
from pl_negsym.files import StrPath
from pl_negsym.training import losses
from pl_negsym.training.batches import Batch, Batches, count_rows
from pl_negsym.training.checkpoint import Run, read_checkpoint
from pl_negsym.training.history import History
from pl_negsym.training.losses import Loss
from pl_negsym.training.team import Team

Objective = Callable[..., Tensor]
Schedule = Callable[[float], float]

_EVALUATION_ROWS = 1024
_USUAL_LR = 1e-2
_SCHEDULES: dict[str, Schedule] = {"cosine": lambda done: (1 + math.cos(math.pi * done)) / 2}


class _Task:
    """A model with its loss and metrics: what a batch is worth."""

    def __init__(
        self,
        model: nn.Module,
        loss: str | Loss | None,
        objective: Objective | None,
        metrics: Mapping[str, Loss] | None,
        distributed: bool,
    ) -> None:
        if loss is not None and objective is not None:
            raise ValueError("Pass either loss, a function of (output, target), or objective, not both.")
        self.model = model
        self.like = next(model.parameters(), torch.empty(0))
        self.team = Team(distributed, self.like.device)
        self.objective = objective or (getattr(type(model), "objective", None) if loss is None else None)
        self.loss = None if self.objective else losses.find_loss(loss or "logistic")
        classifies = losses.is_binary(self.loss) or self.loss is losses.cross_entropy
        self.metrics = {**({"accuracy": losses.accuracy} if classifies else {}), **(metrics or {})}

    def batches(self, data: Any, size: int | None) -> Batches:
        return Batches(data, size, self.like, losses.check_binary_labels if losses.is_binary(self.loss) else None)

    def held_out(self, data: Any, size: int | None) -> Batches:
        """Plain predictions are cheap without gradients, so they go in larger batches."""
        return self.batches(data, max(size, _EVALUATION_ROWS) if size and self.loss else size)

    def _output(self, batch: Batch) -> Tensor:
        if len(batch) < 2:
            raise ValueError("A loss or metric needs data of the form (x, y). Without labels, pass objective=.")
        return self.model(*batch[:-1])

    def __call__(self, batch: Batch, output: Tensor | None = None) -> Tensor:
        if self.objective:
            return self.objective(self.model, *batch)
        assert self.loss is not None
        return self.loss(self._output(batch) if output is None else output, batch[-1])

    @torch.no_grad()
    def score(self, batches: Batches) -> dict[str, float]:
        sums = [0.0] * (2 + len(self.metrics))
        with module_mode(self.model, training=False):
            for shard in map(self.team.shard, batches.epoch(shuffle=False)):
                if rows := count_rows(shard):
                    output = self._output(shard) if self.metrics else None
                    metrics = [metric(output, shard[-1]) for metric in self.metrics.values()]  # type: ignore[arg-type]
                    values = [1.0, self(shard, output).item(), *map(float, metrics)]
                    sums = [total + rows * value for total, value in zip(sums, values, strict=True)]
        count, *sums = self.team.total(sums)
        return {name: total / count for name, total in zip(["loss", *self.metrics], sums, strict=True)}


@contextmanager
def module_mode(model: nn.Module, *, training: bool) -> Iterator[None]:
    """Set training or evaluation mode, and afterwards give each submodule its own back."""
    before = [(module, module.training) for module in model.modules()]
    model.train(training)
    try:
        yield
    finally:
        for module, was_training in before:
            module.training = was_training


class _Stepper:
    """Takes optimiser steps, and goes back to the last good weights when one fails."""

    def __init__(self, task: _Task, optimizer: Optimizer, schedule: Schedule | None, clip: float | None) -> None:
        self.task, self.optimizer, self.schedule, self.clip = task, optimizer, schedule, clip
        self.parameters = [p for group in optimizer.param_groups for p in group["params"]]
        self.rates = [float(group["lr"]) for group in optimizer.param_groups]
        self.live = [*(p.detach() for p in self.parameters), *task.model.buffers()]
        self.good = [tensor.clone() for tensor in self.live]

    def scale_rates(self, factor: float) -> None:
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * factor

    def step(self, batch: Batch, done: float, epoch: int) -> float:
        shard, value = self.task.team.shard(batch), 0.0
        for parameter in self.parameters:
            parameter.grad = None
        if count_rows(shard):
            loss = self.task(shard)
            loss.backward(inputs=[p for p in self.parameters if p.requires_grad])
            value = loss.item()
        value = self.task.team.average(value, shard, self.parameters)
        if not math.isfinite(value):
            self._stop(f"The loss is {value} in epoch {epoch + 1}", batch)
        torch._foreach_copy_(self.good, self.live)
        if self.clip is not None:
            nn.utils.clip_grad_norm_(self.parameters, self.clip)
        if self.schedule:
            self.scale_rates(self.schedule(done))
        self.optimizer.step()
        return value

    def check_weights(self, epoch: int) -> None:
        if not _finite(self.parameters):
            self._stop(f"Training diverged in epoch {epoch + 1}", [])

    def _stop(self, what: str, batch: Batch) -> None:
        if not _finite(batch):
            cause = "a batch of the data holds NaN or infinity. Clean the data"
        elif not _finite(self.parameters):
            cause = "a gradient or a step made the weights not finite. Lower lr, or look for a singular gradient"
        else:
            cause = "data and weights are finite, so the model or the loss overflowed. Lower lr or set clip"
        torch._foreach_copy_(self.live, self.good)
        raise FloatingPointError(f"{what}: {cause}. The model holds the last weights that gave a finite loss.")


def _finite(tensors: Batch) -> bool:
    return all(bool(tensor.isfinite().all()) for tensor in tensors)


def _make_optimizer(
    optimizer: Optimizer | Callable[..., Optimizer] | None, model: nn.Module, lr: float | None
) -> Optimizer:
    if isinstance(optimizer, Optimizer):
        return optimizer
    parameters = [p for p in model.parameters() if p.requires_grad]
    if not parameters:
        raise ValueError("The model has no parameter that requires a gradient, so there is nothing to fit.")
    if lr is None:
        lr = min(getattr(module, "suggested_lr", _USUAL_LR) for module in model.modules())
    if optimizer is not None:
        return optimizer(parameters, lr=lr)
    return torch.optim.Adam(parameters, lr=lr, fused=all(p.is_floating_point() for p in parameters))


def _record(run: Run, values: dict[str, float], monitor: str | None) -> None:
    """Add an epoch to the history, and keep its weights if they are the best so far."""
    history = run.history
    for name, value in values.items():
        history.setdefault(name, []).append(value)
    if monitor is None:
        return
    sign = -1 if monitor.endswith("accuracy") else 1
    best = math.inf if history.best_epoch is None else sign * history[monitor][history.best_epoch]
    if sign * values[monitor] < best:
        history.best_epoch, run.best_weights = history.epochs - 1, copy.deepcopy(run.model.state_dict())


def fit(
    model: nn.Module,
    data: Any,
    loss: str | Loss | None = None,
    *,
    objective: Objective | None = None,
    validation: Any = None,
    epochs: int = 10,
    batch_size: int | None = 32,
    lr: float | None = None,
    optimizer: Optimizer | Callable[..., Optimizer] | None = None,
    schedule: str | Schedule | None = None,
    clip: float | None = None,
    metrics: Mapping[str, Loss] | None = None,
    monitor: str | None = None,
    patience: int | None = None,
    seed: int | None = None,
    progress: bool = True,
    checkpoint: StrPath | None = None,
    distributed: bool = True,
) -> History:
    """Train any module in place by minibatch gradient descent.

    Args:
        model: The module. With validation it ends with the weights of its best epoch.
        data: Tensors or arrays that share their first axis, such as `(x, y)`; a `Dataset` or `DataLoader`;
            or `None`, for one step an epoch on an objective that needs no data.
        loss: `"logistic"` (the default), `"hinge"`, `"cross_entropy"`, `"mse"`, or a function that is
            called as `loss(model(*batch[:-1]), batch[-1])`.
        objective: In place of `loss`, a function `objective(model, *batch)` that gives the mean loss of the
            rows. A model with a method `objective` needs neither.
        validation: Data to score after each epoch as `"val_loss"` and so on, or a dict of named sets.
        epochs: The most passes over the data.
        batch_size: Rows in a step; `None` takes them all.
        lr: The learning rate, unless `optimizer` is an instance. By default the least `suggested_lr` among
            the modules, where one without that attribute suggests 0.01.
        optimizer: An optimiser, or a class that is called as `optimizer(parameters, lr=lr)`. Default: Adam.
        schedule: `"cosine"`, or a function from the share of the run done to a factor on the rate.
        clip: The largest norm of the gradient.
        metrics: More functions of `(output, target)` to score on validation data. Classification losses
            bring `"accuracy"`.
        monitor: The curve that picks the best epoch; by default the first validation set's loss. A name
            that ends in `accuracy` is maximised, any other minimised.
        patience: Stop after this many epochs without a better `monitor`.
        seed: Seeds the order of rows and all sampling, and leaves torch's random state as it was.
        progress: Show a progress bar.
        checkpoint: A file that is written after each epoch. If it exists, the run resumes from it.
        distributed: Under `torchrun`, share each batch among the processes.

    Raises:
        FloatingPointError: The loss is not finite. The model keeps its last good weights.

    Examples:
        >>> x = torch.tensor([[0.0], [1.0]]).repeat(20, 1)
        >>> history = fit(nn.Linear(1, 1), (x, x > 0), validation=(x, x > 0), lr=0.5, seed=0, progress=False)
        >>> history["val_accuracy"][-1]
        1.0
    """
    epochs = check_count("epochs", epochs, 0)
    if isinstance(schedule, str):
        if schedule not in _SCHEDULES:
            raise ValueError(f"schedule must be one of {list(_SCHEDULES)} or a function, not {schedule!r}.")
        schedule = _SCHEDULES[schedule]
    task = _Task(model, loss, objective, metrics, distributed)
    batches, team = task.batches(data, batch_size), task.team
    named = validation if isinstance(validation, Mapping) else {} if validation is None else {"val": validation}
    held_out = {name: task.held_out(rows, batch_size) for name, rows in named.items()}
    curves = ["loss", *(f"{name}_{score}" for name in held_out for score in ["loss", *task.metrics])]
    monitor = monitor or (curves[1] if held_out else "loss" if patience is not None else None)
    if monitor not in [None, *curves]:
        raise ValueError(f"monitor must be one of {curves}, not {monitor!r}.")

    run = Run(model, _make_optimizer(optimizer, model, lr))
    history, stepper = run.history, _Stepper(task, run.optimizer, schedule, clip)
    with ExitStack() as stack:
        stack.enter_context(torch.enable_grad())
        stack.enter_context(module_mode(model, training=True))
        stack.callback(stepper.scale_rates, 1.0)
        if seed is not None:
            stack.enter_context(torch.random.fork_rng([task.like.device] if task.like.is_cuda else []))
            torch.manual_seed(seed)
        if checkpoint is not None:
            settings = {
                "model": {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()},
                "data or batch_size": batches.fingerprint(),
                "optimizer or lr": [type(run.optimizer).__name__, *stepper.rates],
                "validation or monitor": [monitor, *curves],
                "loss or clip": [getattr(task.objective or task.loss, "__name__", None), clip],
                "seed": seed,
            }
            if state := team.from_first(read_checkpoint(checkpoint) if team.rank == 0 else None):
                run.resume(state, checkpoint, settings)
        steps, bar = len(batches), None
        if progress and team.rank == 0:
            bar = stack.enter_context(tqdm(total=epochs * steps, initial=history.epochs * steps, unit="step"))
        for epoch in range(history.epochs, epochs):
            if patience is not None and epoch - 1 - (history.best_epoch or 0) >= max(patience, 1):
                break
            team.align([*model.parameters(), *model.buffers()])
            total = count = 0.0
            for index, batch in enumerate(batches.epoch(shuffle=True), epoch * steps):
                total += stepper.step(batch, index / (epochs * steps), epoch) * count_rows(batch)
                count += count_rows(batch)
                if bar is not None:
                    bar.update()
            if held_out or checkpoint is not None or epoch == epochs - 1:
                stepper.check_weights(epoch)
            values = {"loss": total / count}
            for name, rows in held_out.items():
                values |= {f"{name}_{score}": value for score, value in task.score(rows).items()}
            _record(run, values, monitor)
            if checkpoint is not None and team.rank == 0:
                run.write(checkpoint, settings)
            if bar is not None:
                bar.set_postfix(values, refresh=False)
    if run.best_weights is not None:
        model.load_state_dict(run.best_weights)
    return history


def evaluate(
    model: nn.Module,
    data: Any,
    loss: str | Loss | None = None,
    *,
    objective: Objective | None = None,
    metrics: Mapping[str, Loss] | None = None,
    batch_size: int | None = 32,
) -> dict[str, float]:
    """The mean loss and metrics of a model on data, without gradients. The arguments are those of `fit`."""
    task = _Task(model, loss, objective, metrics, distributed=False)
    return task.score(task.held_out(data, batch_size))

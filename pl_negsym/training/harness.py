"""`fit` and `evaluate`: from the user's arguments to a `Run`, and the loop over its epochs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader
from tqdm import tqdm

from pl_negsym.checks import check_count
from pl_negsym.files import StrPath
from pl_negsym.randomness import Seed, as_integer, global_generators, seeded
from pl_negsym.training.batches import Batch, BatchSize, Data
from pl_negsym.training.calibration import Calibration
from pl_negsym.training.checkpoint import Checkpoint, began_in_version_1
from pl_negsym.training.history import History
from pl_negsym.training.losses import Loss
from pl_negsym.training.modes import training_mode
from pl_negsym.training.plan import Plan, Schedule, cosine, plan_for
from pl_negsym.training.run import Run
from pl_negsym.training.stepper import Stepper
from pl_negsym.training.task import Objective, Task

_SCHEDULES: dict[str, Schedule] = {"cosine": cosine}
_ADAM_BETA1 = 0.9  # torch's default


@dataclass(frozen=True)
class _StepSettings:
    """The arguments of `fit` that decide how a step is taken. The plan fills in those that are `None`."""

    optimizer: Optimizer | Callable[..., Optimizer] | None
    lr: float | None
    schedule: str | Schedule | None
    clip: float | None

    def make_stepper(self, task: Task, plan: Plan) -> Stepper:
        optimizer = self._make_optimizer(task.model, plan)
        schedule = self.schedule or plan.schedule
        if isinstance(schedule, str):
            schedule = _SCHEDULES[schedule]
        clip = plan.clip if self.clip is None else float(self.clip)
        return Stepper(task, optimizer, schedule, clip, plan.step_factors)

    def _make_optimizer(self, model: nn.Module, plan: Plan) -> Optimizer:
        if isinstance(self.optimizer, Optimizer):
            if self.lr is not None:
                raise ValueError(
                    "This optimizer has its own rate, so lr would do nothing. Set it on the optimizer alone."
                )
            return self.optimizer

        parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        if not parameters:
            raise ValueError("The model has no parameter that requires a gradient, so there is nothing to fit.")
        groups: list[dict[str, Any]] = [{"params": parameters, "lr": self.lr}]
        if self.lr is None:
            groups = plan.parameter_groups(model)

        if self.optimizer is not None:  # not every kind of optimiser takes groups
            lowest_rate = min(group["lr"] for group in groups)
            return self.optimizer(parameters, lr=lowest_rate)
        can_fuse = all(parameter.is_floating_point() for parameter in parameters)
        return torch.optim.Adam(groups, betas=(_ADAM_BETA1, plan.beta2), fused=can_fuse)


def _by_name(validation: Data | Mapping[str, Data]) -> Mapping[str, Data]:
    """The sets of validation data, under the names that begin their curves."""
    if isinstance(validation, Mapping):
        return validation
    if validation is None:
        return {}
    return {"val": validation}


def _train(run: Run, checkpoint: Checkpoint | None, progress: bool) -> None:
    """Run the epochs that are left, and give the model the weights of the best."""
    bar = None
    if progress and run.task.processes.rank == 0:
        steps = len(run.batches)
        bar = tqdm(total=run.epochs * steps, initial=run.history.epochs * steps, unit="step")

    def after_step() -> None:
        if bar is not None:
            bar.update()

    try:
        while not run.is_over:
            run.align_processes()
            if checkpoint is not None:
                checkpoint.train_epoch(after_step)
            else:
                losses = run.train_epoch(after_step)
                run.finish_epoch(losses.mean)
            if bar is not None:
                latest = {name: curve[-1] for name, curve in run.history.items()}
                bar.set_postfix(latest, refresh=False)
    finally:
        if bar is not None:
            bar.close()

    if run.best_weights is not None:
        run.task.model.load_state_dict(run.best_weights)
    run.align_processes()  # batch norm's statistics follow each process's own rows


def _resume_and_train(run: Run, path: StrPath | None, is_old_run: bool, progress: bool) -> None:
    """Train under the run's seed, from the checkpoint at `path` if there is one. Modes and rates are given back."""
    with ExitStack() as stack:
        stack.enter_context(training_mode(run.task.model, run.stepper.parameters))
        stack.callback(run.stepper.scale_rates, 1.0)
        if run.seed is not None:
            _, *gpu_generators = global_generators(run.task.first_weight.device)
            stack.enter_context(seeded(run.seed, gpu_generators))
        checkpoint = None
        if path is not None:
            checkpoint = Checkpoint(path, run, is_old_run)
            checkpoint.resume()
        _train(run, checkpoint, progress)


@torch.inference_mode(False)  # this also turns gradients on
def fit(
    model: nn.Module,
    data: Data,
    loss: str | Loss | None = None,
    *,
    objective: Objective | None = None,
    validation: Data | Mapping[str, Data] = None,
    epochs: int | None = None,
    batch_size: BatchSize = "auto",
    lr: float | None = None,
    optimizer: Optimizer | Callable[..., Optimizer] | None = None,
    schedule: str | Schedule | None = None,
    clip: float | None = None,
    metrics: Mapping[str, Loss] | None = None,
    monitor: str | None = None,
    patience: int | None = None,
    seed: Seed | None = None,
    progress: bool = True,
    checkpoint: StrPath | None = None,
    distributed: bool = True,
) -> History:
    """Train any module in place by minibatch gradient descent.

    Born machines, Bayesian networks and meta-learners bring their own `epochs`, `batch_size` and rates. If you set
    none of `epochs`, `lr` and `optimizer`, they also bring a `schedule` and perhaps a `clip`. Their classifiers
    are calibrated at the end, on the validation data if there are any.

    Args:
        model: The module. With validation it ends with the weights of its best epoch. Parts of it that you
            have put in evaluation mode stay so.
        data: Tensors or arrays that share their first axis, such as `(x, y)`; a `Dataset` or `DataLoader`;
            or `None`, for one step an epoch on an objective that needs no data.
        loss: `"logistic"` (the default), `"hinge"`, `"cross_entropy"`, `"mse"`, or a function that is
            called as `loss(model(*batch[:-1]), batch[-1])`.
        objective: In place of `loss`, a function `objective(model, *batch)` that gives the mean loss of the
            rows. A model with a method `objective` needs neither.
        validation: Data to score after each epoch as `"val_loss"` and so on, or a dict of named sets.
        epochs: The most passes over the data. By default 10, or 500 without data.
        batch_size: Rows in a step; `None` takes them all. By default 32, or a `DataLoader`'s own.
        lr: The learning rate. By default the least `suggested_lr` among the modules, where one without that
            attribute suggests 0.01. An `optimizer` that is an instance has its own.
        optimizer: An optimiser, or a class that is called as `optimizer(parameters, lr=lr)`. Default: Adam.
        schedule: `"cosine"`, or a function from the share of the run done to a factor on the rate.
        clip: The largest norm of the gradient.
        metrics: More functions of `(output, target)` to score on validation data. Classification losses
            and Bayesian classifiers bring `"accuracy"`.
        monitor: The curve that picks the best epoch; by default the first validation set's loss. A name
            that ends in `accuracy` is maximised, any other minimised.
        patience: Stop after this many epochs without a better `monitor`.
        seed: An integer or a generator. It seeds the order of rows and all sampling, and leaves torch's random
            state as it was.
        progress: Show a progress bar.
        checkpoint: A file that is written after each epoch. If it exists, the run resumes from it.
        distributed: Under `torchrun`, share each batch among the processes.

    Returns:
        The loss and the validation scores after each epoch.

    Raises:
        FloatingPointError: The loss is not finite, or the monitored score is NaN. The model keeps its last good
            weights.

    Examples:
        >>> x = torch.tensor([[0.0], [1.0]]).repeat(20, 1)
        >>> history = fit(nn.Linear(1, 1), (x, x > 0), validation=(x, x > 0), lr=0.5, seed=0, progress=False)
        >>> history["val_accuracy"][-1]
        1.0
    """
    if epochs is not None:
        epochs = check_count("epochs", epochs, 0)
    if patience is not None:
        patience = check_count("patience", patience, 0)
    if clip is not None and not clip > 0:
        raise ValueError(f"clip is the largest norm of the gradient and must be positive, but it is {clip}.")
    if metrics and validation is None:
        raise ValueError("metrics are scored on validation data, and there is none. Pass validation=.")
    if isinstance(schedule, str) and schedule not in _SCHEDULES:
        raise ValueError(f"schedule must be one of {list(_SCHEDULES)} or a function, not {schedule!r}.")
    if seed is not None:
        seed = as_integer(seed)

    task = Task(model, loss, objective, metrics, distributed)
    batches = task.batches(data, batch_size)
    held_out = {name: task.held_out(rows, batch_size) for name, rows in _by_name(validation).items()}

    # The model's plan, less what the user's arguments overrule.
    is_old_run = checkpoint is not None and began_in_version_1(checkpoint, task.processes)
    n_rows = None if data is None else batches.rows
    plan = Plan() if is_old_run else plan_for(model, n_rows)
    if epochs is not None or lr is not None or optimizer is not None:
        plan = plan.for_user_settings(batches.rows, has_schedule=schedule is not None)
    if loss is not None or objective is not None or epochs == 0:  # the rows need not be what the model itself takes
        plan = plan._replace(calibration_rows=0, scoring_size=None)

    # The plan fills in what the user has left open.
    if batch_size == "auto":
        batches.resize(plan.batch_size)
        for validation_batches in held_out.values():
            validation_batches.resize(plan.scoring_size or validation_batches.size)
    if epochs is None:
        epochs = plan.epochs_of(len(batches))
    settings = _StepSettings(optimizer, lr, schedule, clip)
    run = Run(task, settings.make_stepper(task, plan), batches, held_out, epochs, monitor, patience, seed)

    def train_copy(model_copy: nn.Module, columns: Batch) -> None:
        """Train a copy of the model on other rows, with this run's settings and no validation."""
        copy_task = Task(model_copy, loss=None, objective=None, metrics=None, distributed=distributed)
        stepper = settings.make_stepper(copy_task, plan.for_copy(model, model_copy))
        copy_run = Run(copy_task, stepper, copy_task.batches(columns, batches.size), held_out={}, epochs=epochs)
        with training_mode(model_copy, stepper.parameters):
            _train(copy_run, None, progress)

    can_train_copy = not isinstance(optimizer, Optimizer)  # an instance is bound to this model's weights
    first_held_out = next(iter(held_out.values()), None)
    calibration = Calibration(model, plan, batches, first_held_out, train_copy if can_train_copy else None)
    _resume_and_train(run, checkpoint, is_old_run, progress)
    calibration.run()
    return run.history


def evaluate(
    model: nn.Module,
    data: Data,
    loss: str | Loss | None = None,
    *,
    objective: Objective | None = None,
    metrics: Mapping[str, Loss] | None = None,
    batch_size: BatchSize = "auto",
) -> dict[str, float]:
    """Score a model on data, in evaluation mode and without gradients.

    Args:
        model: The module, which stays as it is.
        data: Tensors or arrays that share their first axis, such as `(x, y)`, or a `Dataset` or `DataLoader`.
        loss: `"logistic"` (the default), `"hinge"`, `"cross_entropy"`, `"mse"`, or a function of `(output, target)`.
        objective: In place of `loss`, a function `objective(model, *batch)` that gives the mean loss of the rows.
            A model with a method `objective` needs neither.
        metrics: More functions of `(output, target)` to score. Classification losses and Bayesian classifiers
            bring `"accuracy"`.
        batch_size: Rows to score at once; `None` takes them all. With a loss it is at least 1,024, and with an
            objective it is 32 by default. A `DataLoader` keeps its own.

    Returns:
        The mean over all rows of `"loss"`, and of each metric under its name.
    """
    task = Task(model, loss, objective, metrics, distributed=False)
    if isinstance(data, DataLoader):  # `batches` refuses a batch_size that contradicts the loader's
        return task.score(task.batches(data, batch_size))
    return task.score(task.held_out(data, batch_size))

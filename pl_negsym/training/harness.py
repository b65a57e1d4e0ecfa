"""`fit` and `evaluate`."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from tqdm.auto import tqdm

from pl_negsym.checks import check_count
from pl_negsym.files import StrPath
from pl_negsym.randomness import Seed, as_integer, global_generators, seeded
from pl_negsym.training.batches import Batch, BatchSize
from pl_negsym.training.calibration import Calibration
from pl_negsym.training.checkpoint import Checkpoint, began_in_version_1
from pl_negsym.training.history import History
from pl_negsym.training.losses import Loss
from pl_negsym.training.modes import training_mode
from pl_negsym.training.plan import Plan, cosine, plan_for
from pl_negsym.training.run import Run
from pl_negsym.training.stepper import Schedule, Stepper
from pl_negsym.training.task import Objective, Task

_SCHEDULES: dict[str, Schedule] = {"cosine": cosine}


def _make_optimizer(
    optimizer: Optimizer | Callable[..., Optimizer] | None, model: nn.Module, lr: float | None, plan: Plan
) -> Optimizer:
    if isinstance(optimizer, Optimizer):
        if lr is not None:
            raise ValueError("This optimizer has its own rate, so lr would do nothing. Set it on the optimizer alone.")
        return optimizer
    parameters = [p for p in model.parameters() if p.requires_grad]
    if not parameters:
        raise ValueError("The model has no parameter that requires a gradient, so there is nothing to fit.")
    groups: list[dict[str, Any]] = plan.parameter_groups(model) if lr is None else [{"params": parameters, "lr": lr}]
    if optimizer is not None:  # not every kind takes groups
        return optimizer(parameters, lr=min(group["lr"] for group in groups))
    return torch.optim.Adam(groups, betas=(0.9, plan.beta2), fused=all(p.is_floating_point() for p in parameters))


def _make_stepper(
    task: Task, optimizer: Optimizer, schedule: str | Schedule | None, clip: float | None, plan: Plan
) -> Stepper:
    schedule = schedule or plan.schedule
    if isinstance(schedule, str):
        schedule = _SCHEDULES[schedule]
    return Stepper(task, optimizer, schedule, plan.clip if clip is None else float(clip), plan.step_factors)


def _train(run: Run, checkpoint: Checkpoint | None, progress: bool) -> None:
    steps = len(run.batches)
    with ExitStack() as stack:
        bar = None
        if progress and run.task.processes.rank == 0:
            bar = stack.enter_context(tqdm(total=run.epochs * steps, initial=run.history.epochs * steps, unit="step"))
        after_step = bar.update if bar is not None else lambda: None
        while not run.is_over:
            run.align_processes()
            if checkpoint is not None:
                checkpoint.train_epoch(after_step)
            else:
                run.finish_epoch(run.train_epoch(after_step).mean)
            if bar is not None:
                bar.set_postfix({name: curve[-1] for name, curve in run.history.items()}, refresh=False)
    if run.best_weights is not None:
        run.task.model.load_state_dict(run.best_weights)
    run.align_processes()  # batch norm's statistics follow each process's own rows


@torch.inference_mode(False)  # this also turns gradients on
def fit(
    model: nn.Module,
    data: Any,
    loss: str | Loss | None = None,
    *,
    objective: Objective | None = None,
    validation: Any = None,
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
    if not isinstance(validation, Mapping):
        validation = {} if validation is None else {"val": validation}
    seed = None if seed is None else as_integer(seed)

    task = Task(model, loss, objective, metrics, distributed)
    batches = task.batches(data, batch_size)
    held_out = {name: task.held_out(rows, batch_size) for name, rows in validation.items()}
    is_old_run = checkpoint is not None and began_in_version_1(checkpoint, task.processes)
    plan = Plan() if is_old_run else plan_for(model, None if data is None else batches.rows)
    if epochs is not None or lr is not None or optimizer is not None:
        plan = plan.for_own_settings(batches.rows, schedule is not None)
    if loss is not None or objective is not None or epochs == 0:  # the rows need not be what the model itself takes
        plan = plan._replace(calibration_rows=0, scoring_size=None)
    if batch_size == "auto":
        batches.resize(plan.batch_size)
        for rows in held_out.values():
            rows.resize(plan.scoring_size or rows.size)
    if epochs is None:
        epochs = plan.epochs_of(len(batches))

    def stepper_for(own: Task) -> Stepper:
        own_plan = plan.for_copy(model, own.model)
        return _make_stepper(own, _make_optimizer(optimizer, own.model, lr, own_plan), schedule, clip, own_plan)

    def train_alike(twin: nn.Module, rows: Batch) -> None:
        own = Task(twin, None, None, None, distributed)
        rehearsal = Run(own, stepper_for(own), own.batches(rows, batches.size), {}, epochs, None, None, None)
        with training_mode(twin, rehearsal.stepper.parameters):
            _train(rehearsal, None, progress)

    stepper = stepper_for(task)
    run = Run(task, stepper, batches, held_out, epochs, monitor, patience, seed)
    first_held_out = next(iter(held_out.values()), None)
    is_repeatable = not isinstance(optimizer, Optimizer)  # an instance is bound to this model's weights
    calibration = Calibration(model, plan, batches, first_held_out, train_alike if is_repeatable else None)
    with ExitStack() as stack:
        stack.enter_context(training_mode(model, stepper.parameters))
        stack.callback(stepper.scale_rates, 1.0)
        if seed is not None:
            stack.enter_context(seeded(seed, global_generators(task.first_weight.device)[1:]))
        file = None if checkpoint is None else Checkpoint(checkpoint, run, is_old_run)
        if file is not None:
            file.resume()
        _train(run, file, progress)
    calibration.run()
    return run.history


def evaluate(
    model: nn.Module,
    data: Any,
    loss: str | Loss | None = None,
    *,
    objective: Objective | None = None,
    metrics: Mapping[str, Loss] | None = None,
    batch_size: BatchSize = "auto",
) -> dict[str, float]:
    """The mean loss and metrics of a model on data, without gradients. The arguments are those of `fit`."""
    task = Task(model, loss, objective, metrics, distributed=False)
    is_loader = isinstance(data, torch.utils.data.DataLoader)
    return task.score(task.batches(data, batch_size) if is_loader else task.held_out(data, batch_size))

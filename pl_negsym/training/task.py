"""A model with its loss and metrics."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from pl_negsym.training import losses
from pl_negsym.training.batches import Batch, Batches, BatchSize, count_rows
from pl_negsym.training.broadcasting import BroadcastWatch
from pl_negsym.training.losses import Loss
from pl_negsym.training.modes import evaluation_mode
from pl_negsym.training.processes import Processes

Objective = Callable[..., Tensor]

_EVALUATION_ROWS = 1024


class Task:
    """Turns batches into a model's loss, and data sets into its scores. The arguments are those of `fit`.

    Attributes:
        first_weight: A tensor with the model's dtype and device.
    """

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
        self.first_weight = next(model.parameters(), torch.empty(0))
        self.processes = Processes(distributed, self.first_weight.device)
        own_metrics: dict[str, Loss] = {}
        if loss is None and objective is None:
            objective = getattr(type(model), "objective", None)
            own_metrics = getattr(model, "usual_metrics", {})
        self.objective = objective
        self.loss = None if objective else losses.find_loss(loss or "logistic")
        self.metrics = losses.usual_metrics(self.loss) | own_metrics | dict(metrics or {})
        self._may_score_roughly = hasattr(model, "rough_output") and bool(own_metrics) and not metrics
        self._watched: set[tuple[int, int]] = set()

    def batches(self, data: Any, size: BatchSize) -> Batches:
        return Batches(data, size, self.first_weight, losses.target_check(self.loss))

    def held_out(self, data: Any, size: BatchSize) -> Batches:
        """Plain predictions are cheap without gradients, so they go in larger batches. A DataLoader keeps its own."""
        if isinstance(data, torch.utils.data.DataLoader):
            size = "auto"
        elif self.loss and size is not None:
            size = _EVALUATION_ROWS if size == "auto" else max(size, _EVALUATION_ROWS)
        return self.batches(data, size)

    def _output(self, batch: Batch) -> Tensor:
        if len(batch) < 2:
            raise ValueError("A loss or metric needs data of the form (x, y). Without labels, pass objective=.")
        return self.model(*batch[:-1])

    def _watch(self, function: Callable[..., Any], batch: Batch, output: Any) -> AbstractContextManager[Any]:
        """Watch a user's function for broadcasting, the first time that it meets such targets."""
        if count_rows(batch) < 2 or batch[-1].shape[1:] not in ((), (1,)):
            return nullcontext()
        key = id(function), batch[-1].ndim
        if key in self._watched or (getattr(function, "__module__", None) or "").startswith("pl_negsym."):
            return nullcontext()
        self._watched.add(key)
        return BroadcastWatch(batch[-1], output)

    def _apply(self, function: Loss, output: Tensor, batch: Batch) -> Tensor:
        with self._watch(function, batch, output):
            return function(output, batch[-1])

    def mean_loss(self, batch: Batch, output: Tensor | None = None) -> Tensor:
        """The loss of a batch. `output` is the model's on it, if that is at hand."""
        if self.objective:
            with self._watch(self.objective, batch, None):
                return self.objective(self.model, *batch)
        assert self.loss is not None
        return self._apply(self.loss, self._output(batch) if output is None else output, batch)

    def _batch_scores(self, batch: Batch, roughly: bool) -> list[float]:
        if not self.metrics:
            return [float(self.mean_loss(batch))]
        model: Any = self.model
        output = model.rough_output(*batch[:-1]) if roughly and self._may_score_roughly else self._output(batch)
        loss = self.mean_loss(batch, output)
        return [float(loss), *(float(self._apply(metric, output, batch)) for metric in self.metrics.values())]

    @torch.no_grad()
    def score(self, batches: Batches, *, roughly: bool = False) -> dict[str, float]:
        """The means over all rows of the loss and of each metric. `roughly` lets a model save work on its own."""
        names = ["loss", *self.metrics]
        count, sums = 0, [0.0] * len(names)
        with evaluation_mode(self.model):
            for shard in map(self.processes.shard, batches.epoch(shuffle=False)):
                if rows := count_rows(shard):
                    count += rows
                    scores = self._batch_scores(shard, roughly)
                    sums = [total + rows * value for total, value in zip(sums, scores, strict=True)]
        all_rows, *sums = self.processes.total([count, *sums])
        return {name: total / all_rows for name, total in zip(names, sums, strict=True)}

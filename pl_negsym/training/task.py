"""A model with its loss and metrics."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from pl_negsym.training import losses
from pl_negsym.training.batches import Batch, Batches, BatchSize, Data, count_rows
from pl_negsym.training.broadcasting import BroadcastWatch
from pl_negsym.training.losses import Loss
from pl_negsym.training.modes import evaluation_mode
from pl_negsym.training.processes import Processes

Objective = Callable[..., Tensor]  # called as `objective(model, *batch)`

_EVALUATION_ROWS = 1024  # plain predictions are cheap without gradients, so they are scored in batches this large


class Task:
    """Turns batches into a model's loss, and data sets into its scores. The arguments are those of `fit`.

    Attributes:
        objective: What gives the loss from the model and a batch. Exactly one of this and `loss` is `None`.
        loss: What gives the loss from the model's output and the targets.
        metrics: Those that come with the loss or the model, and the user's.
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

        model_metrics: dict[str, Loss] = {}
        if loss is None and objective is None:
            objective = getattr(type(model), "objective", None)
            model_metrics = getattr(model, "usual_metrics", {})
        self.objective = objective
        self.loss = None
        if not objective:
            self.loss = losses.find_loss(loss or "logistic")
        self.metrics = losses.usual_metrics(self.loss) | model_metrics | dict(metrics or {})

        # A model's cheaper `rough_output` is good enough for its own metrics, but perhaps not for the user's.
        self._rough_output: Callable[..., Tensor] | None = None
        if model_metrics and not metrics:
            self._rough_output = getattr(model, "rough_output", None)
        self._watched: set[tuple[int, int]] = set()  # a function's id, and the number of axes of the targets it met

    def batches(self, data: Data, size: BatchSize) -> Batches:
        """Batches of `data` on the model's device, whose targets are checked against the loss."""
        return Batches(data, size, self.first_weight, losses.target_check(self.loss))

    def held_out(self, data: Data, size: BatchSize) -> Batches:
        """Batches that are only scored, given the `size` of those for training. A DataLoader keeps its own size."""
        if isinstance(data, DataLoader):
            return self.batches(data, "auto")
        if not self.loss or size is None:
            return self.batches(data, size)
        if size == "auto":
            return self.batches(data, _EVALUATION_ROWS)
        return self.batches(data, max(size, _EVALUATION_ROWS))

    def _output(self, batch: Batch, roughly: bool = False) -> Tensor:
        if roughly and self._rough_output is not None:
            return self._rough_output(*batch[:-1])
        if len(batch) < 2:
            raise ValueError("A loss or metric needs data of the form (x, y). Without labels, pass objective=.")
        return self.model(*batch[:-1])

    def _watch(self, function: Loss | Objective, batch: Batch, output: Tensor | None) -> AbstractContextManager[object]:
        """Watch a user's function for broadcasting, the first time that it meets targets (rows,) or (rows, 1)."""
        if count_rows(batch) < 2:
            return nullcontext()
        target = batch[-1]
        if target.shape[1:] not in ((), (1,)):
            return nullcontext()
        key = (id(function), target.ndim)
        module_name = getattr(function, "__module__", None) or ""
        if key in self._watched or module_name.startswith("pl_negsym."):
            return nullcontext()
        self._watched.add(key)
        return BroadcastWatch(target, output)

    def _compare(self, loss_or_metric: Loss, output: Tensor, batch: Batch) -> Tensor:
        with self._watch(loss_or_metric, batch, output):
            return loss_or_metric(output, batch[-1])

    def mean_loss(self, batch: Batch, output: Tensor | None = None) -> Tensor:
        """The loss of a batch. `output` is the model's on it, if that is at hand."""
        if self.objective:
            with self._watch(self.objective, batch, None):
                return self.objective(self.model, *batch)
        assert self.loss is not None
        if output is None:
            output = self._output(batch)
        return self._compare(self.loss, output, batch)

    def _batch_scores(self, batch: Batch, roughly: bool) -> list[float]:
        """The loss of a batch, and then each metric."""
        if not self.metrics:
            return [float(self.mean_loss(batch))]
        output = self._output(batch, roughly)
        scores = [float(self.mean_loss(batch, output))]
        for metric in self.metrics.values():
            scores.append(float(self._compare(metric, output, batch)))
        return scores

    @torch.no_grad()
    def score(self, batches: Batches, *, roughly: bool = False) -> dict[str, float]:
        """The means over all rows of the loss and of each metric. `roughly` allows the model's `rough_output`."""
        names = ["loss", *self.metrics]
        rows_scored = 0
        sums = [0.0] * len(names)
        with evaluation_mode(self.model):
            for batch in batches.epoch(shuffle=False):
                shard = self.processes.shard(batch)
                rows = count_rows(shard)
                if not rows:
                    continue
                rows_scored += rows
                for index, score in enumerate(self._batch_scores(shard, roughly)):
                    sums[index] += rows * score
        all_rows, *all_sums = self.processes.total([rows_scored, *sums])
        return {name: total / all_rows for name, total in zip(names, all_sums, strict=True)}

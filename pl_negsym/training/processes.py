"""Data-parallel training: the processes that `torchrun` starts each take a shard of every batch.

torch's `DistributedDataParallel` (DDP) does not do this job, so gradients are averaged here:

- DDP gives every process the same weight. Where a batch does not divide evenly, that is not the batch's gradient.
- DDP averages only what has gone through its own `forward`. A loss that calls another method, such as a model's
  `objective`, leaves each process with its own gradient, and raises no error.
- DDP communicates from inside the backward pass, which a process with an empty shard does not run.

tests/training/test_processes.py shows the first two, and checks this module on all three.
"""

import atexit
import weakref
from collections.abc import Sequence
from importlib import import_module
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from pl_negsym.training.batches import Batch, count_rows

_Value = TypeVar("_Value")

# The models of which every process holds an equal copy.
_trained_together: "weakref.WeakSet[nn.Module]" = weakref.WeakSet()


def is_writer(model: object) -> bool:
    """Whether this process should save `model`. Where all processes hold the same model, only the first does."""
    in_group = dist.is_available() and dist.is_initialized()
    if not in_group or dist.get_rank() == 0:
        return True
    is_shared = isinstance(model, nn.parallel.DistributedDataParallel) or model in _trained_together
    return not is_shared


def _join_process_group(device: torch.device) -> None:
    # An optimiser would import this later, and it would then keep the group's threads alive until they abort the
    # process at exit.
    import_module("torch.distributed.nn")
    if device.type == "cuda":  # NCCL sends Python objects by way of the current GPU, which by default is the first
        torch.cuda.set_device(device)
    backend = "gloo" if device.type == "cpu" else None
    dist.init_process_group(backend)
    atexit.register(_leave_process_group)


def _leave_process_group() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


class Processes:
    """The processes that train one model. A run that is not distributed has one, and then nothing is sent.

    Args:
        distributed: Whether to join the other processes, if there are any.
        device: The model's device in this process.

    Attributes:
        size: The number of processes.
        rank: This one's number, from 0.
    """

    def __init__(self, distributed: bool, device: torch.device) -> None:
        self.size = 1
        self.rank = 0
        self._device = device
        if not distributed or not dist.is_available():
            return
        if dist.is_torchelastic_launched() and not dist.is_initialized():
            _join_process_group(device)
        if dist.is_initialized():
            self.size = dist.get_world_size()
            self.rank = dist.get_rank()

    def broadcast(self, value: _Value) -> _Value:
        """The `value` that the first process passes."""
        values = [value]
        if self.size > 1:
            dist.broadcast_object_list(values)
        return values[0]

    def broadcast_model(self, model: nn.Module) -> None:
        """Give every process the first one's weights and buffers."""
        _trained_together.add(model)
        for tensor in [*model.parameters(), *model.buffers()]:
            dist.broadcast(tensor.detach(), 0)

    def mark_as_separate(self, model: nn.Module) -> None:
        """Note that `model` is about to be trained apart from the other processes' copies."""
        _trained_together.discard(model)

    def shard(self, batch: Batch) -> Batch:
        """This process's rows of a batch, which may be none."""
        if self.size == 1:
            return batch
        return [column.tensor_split(self.size)[self.rank] for column in batch]

    def total(self, values: list[float]) -> list[float]:
        """Each of `values`, summed over the processes."""
        if self.size == 1:
            return values
        sums = torch.tensor(values, dtype=torch.float64, device=self._device)
        dist.all_reduce(sums)
        return sums.tolist()

    def average(self, loss: float, shard: Batch, parameters: Sequence[Tensor]) -> float:
        """Turn each shard's mean loss and gradients into those of the whole batch, by weighting shards by their rows.

        The gradients are replaced in `parameters`, and the loss is returned.
        """
        if self.size == 1:
            return loss
        rows = count_rows(shard)
        has_gradient = [parameter.grad is not None for parameter in parameters]
        batch_rows, summed_loss, *gradient_counts = self.total([rows, loss * rows, *has_gradient])

        for parameter, gradient_count in zip(parameters, gradient_counts, strict=True):
            if not gradient_count:  # no process used it, so it keeps `None` and the optimiser skips it
                continue
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            parameter.grad = parameter.grad.contiguous() * (rows / batch_rows)
            dist.all_reduce(parameter.grad)
        return summed_loss / batch_rows

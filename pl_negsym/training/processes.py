"""The processes that `torchrun` starts, training one model together."""

import atexit
import weakref
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from pl_negsym.training.batches import Batch, count_rows

_trained_together: "weakref.WeakSet[nn.Module]" = weakref.WeakSet()


def is_writer(model: Any) -> bool:
    """Whether this process saves `model`. It leaves that to the first only where the first has the same model."""
    if not (dist.is_available() and dist.is_initialized()) or dist.get_rank() == 0:
        return True
    return not (isinstance(model, nn.parallel.DistributedDataParallel) or model in _trained_together)


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


class Processes:
    """Shares out each batch and sums the results. With one process every method is a no-op."""

    def __init__(self, distributed: bool, device: torch.device) -> None:
        distributed = distributed and dist.is_available()
        if distributed and dist.is_torchelastic_launched() and not dist.is_initialized():
            # An optimiser would import this later, and it would then keep the group's threads alive until they abort
            # the process at exit.
            import_module("torch.distributed.nn")
            if device.type == "cuda":  # NCCL sends Python objects by way of the current GPU, which is the first
                torch.cuda.set_device(device)
            dist.init_process_group("gloo" if device.type == "cpu" else None)
            atexit.register(_leave)
        joined = distributed and dist.is_initialized()
        self.size, self.rank = (dist.get_world_size(), dist.get_rank()) if joined else (1, 0)
        self._device = device

    def from_first(self, value: Any) -> Any:
        """The first process's `value`."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box)
        return box[0]

    def share_first_model(self, model: nn.Module) -> None:
        """Give every process the first one's weights."""
        _trained_together.add(model)
        for tensor in [*model.parameters(), *model.buffers()]:
            dist.broadcast(tensor.detach(), 0)

    def forget(self, model: nn.Module) -> None:
        """Note that `model` is about to be trained apart from the other processes' copies."""
        _trained_together.discard(model)

    def shard(self, batch: Batch) -> Batch:
        """This process's rows, which may be none."""
        return batch if self.size == 1 else [column.tensor_split(self.size)[self.rank] for column in batch]

    def total(self, values: list[float]) -> list[float]:
        if self.size == 1:
            return values
        summed = torch.tensor(values, dtype=torch.float64, device=self._device)
        dist.all_reduce(summed)
        return summed.tolist()

    def average(self, loss: float, shard: Batch, parameters: Sequence[Tensor]) -> float:
        """Replace each shard's loss and gradients by those of the whole batch, weighting shards by rows."""
        if self.size == 1:
            return loss
        rows = count_rows(shard)
        all_rows, all_loss, *used = self.total([rows, loss * rows, *(p.grad is not None for p in parameters)])
        for parameter, count in zip(parameters, used, strict=True):
            if count:
                grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                parameter.grad = grad.contiguous() * (rows / all_rows)
                dist.all_reduce(parameter.grad)
        return all_loss / all_rows

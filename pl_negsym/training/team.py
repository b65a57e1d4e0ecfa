"""The processes that `torchrun` starts, training one model together."""

import atexit
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from pl_negsym.training.batches import Batch, count_rows


def is_writer() -> bool:
    """Whether this process writes files: the first of a team, or one that works alone."""
    return not (dist.is_available() and dist.is_initialized()) or dist.get_rank() == 0


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


class Team:
    """Shares out each batch and sums the results. With one process every method is a no-op."""

    def __init__(self, distributed: bool, device: torch.device) -> None:
        distributed = distributed and dist.is_available()
        if distributed and dist.is_torchelastic_launched() and not dist.is_initialized():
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

    def align(self, tensors: Sequence[Tensor]) -> None:
        """Give every process the first one's weights and random state, and so its order of rows."""
        if self.size > 1:
            for tensor in tensors:
                dist.broadcast(tensor.detach(), 0)
            torch.set_rng_state(self.from_first(torch.get_rng_state()))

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

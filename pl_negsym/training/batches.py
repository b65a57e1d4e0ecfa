"""The forms that data may take, as one source of batches."""

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from pl_negsym.checks import check_count
from pl_negsym.randomness import current_generator, seeded

Batch = Sequence[Tensor]
BatchSize = int | Literal["auto"] | None

_USUAL_SIZE = 32


def count_rows(batch: Batch) -> int:
    """Rows in a batch. A step without data counts as one."""
    return batch[0].shape[0] if batch else 1


def _checksum(tensor: Tensor, so_far: int = 0) -> int:
    return zlib.crc32(tensor.detach().cpu().contiguous().view(torch.uint8).numpy().data, so_far)


class Batches:
    """Batches from arrays that share a first axis, a Dataset, a DataLoader or `None`.

    Args:
        data: As for `fit`.
        size: As `fit`'s `batch_size`.
        weight: A tensor with the model's dtype and device.
        check_targets: Raises for a last column that the loss cannot take.

    Attributes:
        columns: The data, if they were given as arrays.
        size: Rows in a batch, unless a DataLoader makes them.
    """

    def __init__(
        self, data: Any, size: BatchSize, weight: Tensor, check_targets: Callable[[Tensor], None] | None
    ) -> None:
        self._weight = weight
        self._check_targets = check_targets
        self.columns: list[Tensor] = []
        self._source: DataLoader | Dataset | None = None
        if type(data) is TensorDataset:  # a subclass may change the rows that it hands out
            data = data.tensors
        if isinstance(data, DataLoader) and size not in ("auto", None, data.batch_size):
            raise ValueError(f"batch_size is {size}, but the DataLoader's is {data.batch_size}. Set it there alone.")
        if isinstance(data, DataLoader | Dataset):
            self._source = data
            if not len(data):  # type: ignore[arg-type]
                raise ValueError("data must hold at least one row, but it is empty.")
        elif data is not None:
            self.columns = self._read(data)
        self._rows = len(data) if isinstance(data, Dataset) else count_rows(self.columns)  # type: ignore[arg-type]
        if size is None:
            self.size = self._rows
        else:
            self.size = _USUAL_SIZE if size == "auto" else check_count("batch_size", size, 1)

    @property
    def rows(self) -> int:
        """Rows in an epoch. For a DataLoader, at most that."""
        if isinstance(self._source, DataLoader):
            return len(self._source) * (self._source.batch_size or 1)
        return self._rows

    def resize(self, size: int) -> None:
        """Give batches of this size, unless a DataLoader makes them."""
        if not isinstance(self._source, DataLoader):
            self.size = size

    def _read(self, data: Any) -> list[Tensor]:
        columns = [self._tensor(column) for column in (data if isinstance(data, tuple | list) else [data])]
        lengths = [len(column) if column.ndim else 0 for column in columns]
        if len(set(lengths)) != 1 or not lengths[0]:
            raise ValueError(
                "data must be arrays such as (x, y) with the same number of rows, at least one, "
                f"but their lengths are {lengths[:5]}."
            )
        if self._check_targets:
            self._check_targets(columns[-1])
        return columns

    def _tensor(self, column: Any) -> Tensor:
        if isinstance(column, Tensor):
            # Autograd cannot keep a tensor that was made under `torch.inference_mode`.
            return column.to(self._weight.device, copy=column.is_inference())
        tensor = torch.from_numpy(np.array(column))
        return tensor.to(self._weight.device, self._weight.dtype if tensor.is_floating_point() else None)

    def __len__(self) -> int:
        return len(self._source) if isinstance(self._source, DataLoader) else math.ceil(self._rows / self.size)

    def _loader(self, shuffle: bool) -> DataLoader:
        assert self._source is not None
        if isinstance(self._source, DataLoader):
            return self._source
        order = None
        if shuffle and not isinstance(self._source, IterableDataset):
            order = torch.randperm(self._rows, generator=current_generator()).tolist()
        # Without a generator of its own, a loader would take a seed from the global one, even to score.
        return DataLoader(self._source, self.size, sampler=order, generator=torch.Generator())

    def epoch(self, *, shuffle: bool) -> Iterator[Batch]:
        if self._source is not None:
            yield from map(self._read, self._loader(shuffle))
        elif len(self) == 1:
            yield self.columns
        elif shuffle:
            order = torch.randperm(self._rows, generator=current_generator())
            for rows in order.to(self._weight.device).split(self.size):
                yield [column.index_select(0, rows) for column in self.columns]
        else:
            yield from zip(*(column.split(self.size) for column in self.columns), strict=True)

    def generators(self) -> list[torch.Generator]:
        """Those that a user's DataLoader and its sampler were given."""
        if not isinstance(self._source, DataLoader):
            return []
        owners = self._source, self._source.sampler, getattr(self._source.batch_sampler, "sampler", None)
        found = (getattr(owner, "generator", None) for owner in owners)
        return [generator for generator in found if isinstance(generator, torch.Generator)]

    def fingerprint(self) -> list[int]:
        """Numbers that change with the batch size, and with data that was given as arrays."""
        return [len(self), self.size, *map(_checksum, self.columns)]

    def loaded_fingerprint(self) -> list[int]:
        """A checksum for each column of a Dataset or DataLoader, from one pass with fixed seeds."""
        if self._source is None:
            return []
        checksums: dict[int, int] = {}
        with seeded(0, self.generators()):
            for batch in self.epoch(shuffle=False):
                for index, column in enumerate(batch):
                    checksums[index] = _checksum(column, checksums.get(index, 0))
        return list(checksums.values())

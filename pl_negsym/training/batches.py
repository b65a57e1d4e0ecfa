"""The forms that data may take, as one source of batches.

A *column* is one of the arrays that share their first axis, such as x or y in `(x, y)`. A *row* is one example.
"""

import math
import zlib
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from pl_negsym.checks import check_count
from pl_negsym.randomness import current_generator, seeded
from pl_negsym.training.losses import TargetCheck

Columns = ArrayLike | Sequence[ArrayLike]
Data = Columns | Dataset | DataLoader | None
Batch = Sequence[Tensor]  # the same rows of each column
BatchSize = int | Literal["auto"] | None

DEFAULT_BATCH_SIZE = 32


def count_rows(batch: Batch) -> int:
    """The number of rows in a batch. A step without data counts as one."""
    return batch[0].shape[0] if batch else 1


def _checksum(tensor: Tensor, so_far: int = 0) -> int:
    raw_bytes = tensor.detach().cpu().contiguous().view(torch.uint8)
    return zlib.crc32(raw_bytes.numpy().data, so_far)


class Batches:
    """Batches on the model's device, from arrays that share a first axis, a Dataset, a DataLoader or `None`.

    Args:
        data: As for `fit`.
        size: As `fit`'s `batch_size`.
        weight: A tensor with the model's dtype and device.
        check_targets: Raises for a last column that the loss cannot take.

    Attributes:
        columns: The data, if they were given as arrays.
        size: Rows in a batch, unless a DataLoader makes them.
    """

    def __init__(self, data: Data, size: BatchSize, weight: Tensor, check_targets: TargetCheck | None) -> None:
        self._weight = weight
        self._check_targets = check_targets
        if type(data) is TensorDataset:  # a subclass may change the rows that it hands out
            data = data.tensors
        if isinstance(data, DataLoader) and size not in ("auto", None, data.batch_size):
            raise ValueError(f"batch_size is {size}, but the DataLoader's is {data.batch_size}. Set it there alone.")

        self.columns: list[Tensor] = []
        self._source: DataLoader | Dataset | None = None
        self._rows = 1  # without data, an epoch is one step
        if isinstance(data, DataLoader | Dataset):
            self._source = data
            length = len(data)  # type: ignore[arg-type]
            if not length:
                raise ValueError("data must hold at least one row, but it is empty.")
            if isinstance(data, Dataset):
                self._rows = length
        elif data is not None:
            self.columns = self._read_columns(data)
            self._rows = count_rows(self.columns)

        if size is None:
            self.size = self._rows
        elif size == "auto":
            self.size = DEFAULT_BATCH_SIZE
        else:
            self.size = check_count("batch_size", size, 1)

    @property
    def rows(self) -> int:
        """Rows in an epoch. For a DataLoader, whose last batch may be short, this is an upper bound."""
        if isinstance(self._source, DataLoader):
            return len(self._source) * (self._source.batch_size or 1)
        return self._rows

    def __len__(self) -> int:
        """Batches in an epoch."""
        if isinstance(self._source, DataLoader):
            return len(self._source)
        return math.ceil(self._rows / self.size)

    def resize(self, size: int) -> None:
        """Give batches of this size, unless a DataLoader makes them."""
        if not isinstance(self._source, DataLoader):
            self.size = size

    def _read_columns(self, data: Columns) -> list[Tensor]:
        """One array, or a tuple or list of arrays, as checked tensors."""
        arrays = data if isinstance(data, tuple | list) else [data]
        columns = [self._as_column(array) for array in arrays]
        lengths = [len(column) if column.ndim else 0 for column in columns]
        if len(set(lengths)) != 1 or lengths[0] == 0:
            raise ValueError(
                "data must be arrays such as (x, y) with the same number of rows, at least one, "
                f"but their lengths are {lengths[:5]}."
            )
        if self._check_targets:
            self._check_targets(columns[-1])
        return columns

    def _as_column(self, array: object) -> Tensor:
        """An array on the model's device. A tensor keeps its dtype, and other floats take the model's."""
        device = self._weight.device
        if isinstance(array, Tensor):
            # Autograd cannot keep a tensor that was made under `torch.inference_mode`.
            return array.to(device, copy=array.is_inference())
        tensor = torch.from_numpy(np.array(array))
        if tensor.is_floating_point():
            return tensor.to(device, self._weight.dtype)
        return tensor.to(device)

    def _loader(self, shuffle: bool) -> DataLoader:
        """The user's DataLoader, or one for an epoch over their Dataset."""
        assert self._source is not None
        if isinstance(self._source, DataLoader):
            return self._source
        order = None
        if shuffle and not isinstance(self._source, IterableDataset):
            order = torch.randperm(self._rows, generator=current_generator()).tolist()
        # Without a generator of its own, a loader would take a seed from the global one, even to score.
        return DataLoader(self._source, self.size, sampler=order, generator=torch.Generator())

    def epoch(self, *, shuffle: bool) -> Iterator[Batch]:
        """The batches of one pass over the data. A user's DataLoader decides for itself whether to shuffle."""
        if self._source is not None:
            for batch in self._loader(shuffle):
                yield self._read_columns(batch)
        elif len(self) == 1:
            yield self.columns
        elif shuffle:
            order = torch.randperm(self._rows, generator=current_generator())
            for rows in order.to(self._weight.device).split(self.size):
                yield [column.index_select(0, rows) for column in self.columns]
        else:
            split_columns = [column.split(self.size) for column in self.columns]
            yield from zip(*split_columns, strict=True)

    def generators(self) -> list[torch.Generator]:
        """The random generators that a user's DataLoader and its samplers were given."""
        if not isinstance(self._source, DataLoader):
            return []
        loader = self._source
        sampler_of_batches = getattr(loader.batch_sampler, "sampler", None)
        generators = []
        for owner in (loader, loader.sampler, sampler_of_batches):
            generator = getattr(owner, "generator", None)
            if isinstance(generator, torch.Generator):
                generators.append(generator)
        return generators

    def fingerprint(self) -> list[int]:
        """Numbers that change with the batch size, and with data that were given as arrays."""
        checksums = [_checksum(column) for column in self.columns]
        return [len(self), self.size, *checksums]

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

"""The forms that data may take, as one source of batches."""

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, TensorDataset

from pl_negsym.checks import check_count

Batch = Sequence[Tensor]


def count_rows(batch: Batch) -> int:
    """Rows in a batch. A step without data counts as one."""
    return batch[0].shape[0] if batch else 1


class Batches:
    """Batches on `like`'s device, from arrays that share a first axis, a Dataset, a DataLoader or `None`."""

    def __init__(
        self, data: Any, size: int | None, like: Tensor, check_labels: Callable[[Tensor], None] | None
    ) -> None:
        size = None if size is None else check_count("batch_size", size, 1)
        if isinstance(data, TensorDataset):
            data = data.tensors
        elif isinstance(data, Dataset):
            data = DataLoader(data, size or len(data), shuffle=True)  # type: ignore[arg-type]
        self._like, self._check_labels = like, check_labels
        self._loader = data if isinstance(data, DataLoader) else None
        self._columns = [] if data is None or self._loader is not None else self._read(data)
        self._size = size or count_rows(self._columns)

    def _read(self, data: Any) -> list[Tensor]:
        columns = [self._tensor(column) for column in (data if isinstance(data, tuple | list) else [data])]
        lengths = [len(column) if column.ndim else 0 for column in columns]
        if len(set(lengths)) != 1 or not lengths[0]:
            raise ValueError(
                "data must be arrays such as (x, y) with the same number of rows, at least one, "
                f"but their lengths are {lengths[:5]}."
            )
        if self._check_labels:
            self._check_labels(columns[-1])
        return columns

    def _tensor(self, column: Any) -> Tensor:
        if isinstance(column, Tensor):
            return column.to(self._like.device)
        tensor = torch.from_numpy(np.array(column))
        return tensor.to(self._like.device, self._like.dtype if tensor.is_floating_point() else None)

    def __len__(self) -> int:
        return len(self._loader) if self._loader is not None else math.ceil(count_rows(self._columns) / self._size)

    def epoch(self, *, shuffle: bool) -> Iterator[Batch]:
        if self._loader is not None:
            yield from map(self._read, self._loader)
        elif len(self) == 1:
            yield self._columns
        elif shuffle:
            for rows in torch.randperm(count_rows(self._columns)).to(self._like.device).split(self._size):
                yield [column.index_select(0, rows) for column in self._columns]
        else:
            yield from zip(*(column.split(self._size) for column in self._columns), strict=True)

    def fingerprint(self) -> list[int]:
        """Numbers that change with the data or the batch size."""
        as_bytes = (column.detach().cpu().contiguous().view(torch.uint8).numpy() for column in self._columns)
        return [len(self), self._size, *(zlib.crc32(array.data) for array in as_bytes)]

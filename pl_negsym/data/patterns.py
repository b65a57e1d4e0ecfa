"""Labelled rows, and what their repeated patterns allow."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pl_negsym.randomness import Seed, Stream


def _label_counts(groups: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's group as 0, 1, ..., and the table (groups, labels) of counts."""
    (found, group), (labels, label) = groups.unique(return_inverse=True), y.unique(return_inverse=True)
    cells = torch.bincount(group * len(labels) + label, minlength=len(found) * len(labels))
    return group, cells.reshape(len(found), len(labels))


def accuracy_ceiling(groups: Tensor, y: Tensor) -> float:
    """The best accuracy on labels `y` of any classifier that gives all rows of a group one answer."""
    return int(_label_counts(groups, y)[1].amax(1).sum()) / len(y)


class Patterns(NamedTuple):
    """How many rows, how many distinct patterns, how many of those have several labels, and the best
    accuracy that this leaves."""

    rows: int
    distinct: int
    contradictory: int
    ceiling: float

    def __str__(self) -> str:
        return (
            f"{self.rows} images, {self.distinct} distinct patterns, {self.contradictory} contradictory; "
            f"accuracy ceiling {self.ceiling:.2%}"
        )


class Split(NamedTuple):
    """Inputs `x` (rows, features) in [0, 1] and labels `y` (rows,). `fit` takes it as its data."""

    x: Tensor
    y: Tensor

    def select(self, rows: Tensor) -> "Split":
        """The rows that an index or a mask picks."""
        return Split(self.x[rows], self.y[rows])

    def negated(self) -> "Split":
        """Every bit flipped (a grey value v becomes 1 - v), with the same labels."""
        return Split(~self.x if self.x.dtype == torch.bool else 1 - self.x, self.y)

    def hold_out(self, share: float = 0.1, seed: Seed = 0) -> tuple["Split", "Split"]:
        """A random division into rows for training and this share of rows for validation."""
        count = round(share * len(self.y))
        if not 0 < count < len(self.y):
            raise ValueError(f"A share of {share} of {len(self.y)} rows leaves one side empty.")
        order = torch.randperm(len(self.y), generator=Stream(seed).generator())
        return self.select(order[count:]), self.select(order[:count])

    def _groups(self) -> Tensor:
        seen: dict[bytes, int] = {}
        rows = np.ascontiguousarray(self.x.numpy(force=True))
        return torch.tensor([seen.setdefault(row.tobytes(), len(seen)) for row in rows])

    def patterns(self) -> Patterns:
        """Count the distinct and the contradictory patterns."""
        groups = self._groups()
        counts = _label_counts(groups, self.y)[1]
        contradictory = int((counts.count_nonzero(1) > 1).sum())
        return Patterns(len(self.y), len(counts), contradictory, accuracy_ceiling(groups, self.y))

    def without_contradictions(self) -> "Split":
        """Drop every row whose pattern occurs with more than one label. Duplicates stay."""
        group, counts = _label_counts(self._groups(), self.y)
        return self.select(counts.count_nonzero(1)[group] == 1)

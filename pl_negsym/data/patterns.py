"""Labelled rows, and the accuracy that their repeated patterns allow.

A *pattern* is a row's values. Small binary images often share one, and it is *contradictory* if it occurs with more
than one label. No classifier can get all the rows of such a pattern right.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pl_negsym.randomness import Seed, Stream


def _label_counts(groups: Tensor, y: Tensor) -> Tensor:
    """Count how often each label occurs in each group, as a table (groups, labels). Both are in ascending order."""
    distinct_groups, group_index = groups.unique(return_inverse=True)
    distinct_labels, label_index = y.unique(return_inverse=True)
    n_groups = len(distinct_groups)
    n_labels = len(distinct_labels)
    cell_index = group_index * n_labels + label_index
    return torch.bincount(cell_index, minlength=n_groups * n_labels).reshape(n_groups, n_labels)


def _is_contradictory(groups: Tensor, y: Tensor) -> Tensor:
    """For each group in ascending order, whether it has more than one label."""
    return _label_counts(groups, y).count_nonzero(1) > 1


def accuracy_ceiling(groups: Tensor, y: Tensor) -> float:
    """The best accuracy of any classifier that gives all the rows of a group one answer.

    Args:
        groups: A number (rows,) for each row's group.
        y: The labels (rows,).
    """
    commonest_label_counts = _label_counts(groups, y).amax(1)
    return int(commonest_label_counts.sum()) / len(y)


class Patterns(NamedTuple):
    """How often the rows of a `Split` repeat.

    Attributes:
        rows: The number of rows.
        distinct: The number of distinct patterns among them.
        contradictory: The number of patterns that occur with more than one label.
        ceiling: The best accuracy that any classifier can have on these rows.
    """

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
    """A set of labelled rows, such as a training or a test set. `fit` takes it as its data.

    Attributes:
        x: The inputs (rows, features), in [0, 1].
        y: The labels (rows,).
    """

    x: Tensor
    y: Tensor

    def select(self, rows: Tensor) -> "Split":
        """The rows that an index or a mask picks."""
        return Split(self.x[rows], self.y[rows])

    def negated(self) -> "Split":
        """The same rows and labels, with every bit flipped. A grey value v becomes 1 - v."""
        if self.x.dtype == torch.bool:
            return Split(~self.x, self.y)
        return Split(1 - self.x, self.y)

    def hold_out(self, share: float = 0.1, seed: Seed = 0) -> tuple["Split", "Split"]:
        """Divide the rows at random into a training set and a validation set, which are returned in that order.

        Args:
            share: The share of the rows that go to validation.
            seed: Decides which rows do.
        """
        n_rows = len(self.y)
        n_held_out = round(share * n_rows)
        if not 0 < n_held_out < n_rows:
            raise ValueError(f"A share of {share} of {n_rows} rows leaves one side empty.")
        shuffled = torch.randperm(n_rows, generator=Stream(seed).generator())
        return self.select(shuffled[n_held_out:]), self.select(shuffled[:n_held_out])

    def _pattern_numbers(self) -> Tensor:
        """Number the patterns 0, 1, ... as they first appear, and give each row's number."""
        number_of_pattern: dict[bytes, int] = {}
        numbers = []
        for row in np.ascontiguousarray(self.x.numpy(force=True)):
            next_number = len(number_of_pattern)
            numbers.append(number_of_pattern.setdefault(row.tobytes(), next_number))
        return torch.tensor(numbers)

    def patterns(self) -> Patterns:
        """Count the distinct rows, and those that occur with more than one label and so limit the accuracy."""
        numbers = self._pattern_numbers()
        is_contradictory = _is_contradictory(numbers, self.y)
        return Patterns(
            rows=len(self.y),
            distinct=len(is_contradictory),
            contradictory=int(is_contradictory.sum()),
            ceiling=accuracy_ceiling(numbers, self.y),
        )

    def without_contradictions(self) -> "Split":
        """Drop every row whose pattern occurs with more than one label. Duplicates stay."""
        numbers = self._pattern_numbers()
        is_contradictory = _is_contradictory(numbers, self.y)
        return self.select(~is_contradictory[numbers])

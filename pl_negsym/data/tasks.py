"""Few-shot tasks, and N-way K-shot ones from any labelled data."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils.data import Dataset

from pl_negsym.checks import check_count
from pl_negsym.randomness import Seed, as_integer, draw_seed


class Tasks(NamedTuple):
    """A batch of few-shot tasks. A learner adapts to a task's *support* examples, and is scored on its *queries*.

    Attributes:
        x_support: The support's inputs (tasks, examples, ...).
        y_support: Their labels or targets (tasks, examples, ...).
        x_query: The queries' inputs (tasks, queries, ...).
        y_query: Their labels or targets (tasks, queries, ...).
    """

    x_support: Tensor
    y_support: Tensor
    x_query: Tensor
    y_query: Tensor


# For each class, the numbers of its rows.
_RowsByClass = dict[Hashable, list[int]]


def _is_missing(label: Hashable) -> bool:
    # NaN differs from itself, and pandas' own marks for a gap compare to something that is no bool.
    equals_itself = label == label
    return label is None or equals_itself is not True


def _row_labels(name: str, values: Tensor | ArrayLike, n_rows: int) -> list[Hashable]:
    """Read the argument called `name` as one plain label for each row."""
    if isinstance(values, Tensor):
        values = values.cpu()
    array = np.asarray(values)
    if array.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"{name} must hold one label for each of the {n_rows} rows of x, but it has shape {array.shape}."
        )
    labels = array.reshape(n_rows).tolist()
    if any(_is_missing(label) for label in labels):
        raise ValueError(f"{name} has missing labels. Drop those rows.")
    return labels


def _sort_rows(y: Tensor | ArrayLike, groups: Tensor | ArrayLike | None, n_rows: int) -> dict[Hashable, _RowsByClass]:
    """Sort the rows by group, and within a group by class. Without groups, all are in the one group `None`."""
    class_labels = _row_labels("y", y, n_rows)
    group_labels: list[Hashable] = [None] * n_rows
    if groups is not None:
        group_labels = _row_labels("groups", groups, n_rows)
    rows_by_group: dict[Hashable, _RowsByClass] = defaultdict(lambda: defaultdict(list))
    for row, (group, label) in enumerate(zip(group_labels, class_labels, strict=True)):
        rows_by_group[group][label].append(row)
    return rows_by_group


class Episodes(Dataset[Tasks]):
    """N-way K-shot classification tasks, as a `Dataset` for `fit`. Each is drawn when it is asked for.

    A task takes `ways` classes, and numbers them from 0 in random order. Its *support* is the examples that a learner
    adapts to, and its *queries* are those that it is scored on. No example is both.
    `episodes[i]` is always the same task, and a slice such as `episodes[:]` gives `Tasks` of stacked tensors.

    Args:
        x: The examples (rows, ...).
        y: Their classes: numbers or strings.
        count: The number of tasks.
        ways: Classes in a task.
        shots: Support examples of each class.
        queries: Query examples of each class.
        groups: For each row a group, such as its alphabet. A task then takes all its classes from one group.
        seed: Decides the tasks.

    Examples:
        >>> episodes = Episodes(torch.rand(60, 7), torch.arange(60) % 6, count=100, ways=3, shots=2)
        >>> episodes[:10].x_support.shape
        torch.Size([10, 6, 7])
    """

    def __init__(
        self,
        x: Tensor | ArrayLike,
        y: Tensor | ArrayLike,
        count: int,
        ways: int = 5,
        shots: int = 1,
        queries: int = 1,
        *,
        groups: Tensor | ArrayLike | None = None,
        seed: Seed | None = None,
    ) -> None:
        if not isinstance(x, Tensor):
            x = torch.from_numpy(np.array(x))
        self.x = x
        self.count = check_count("count", count, 1)
        self.ways = check_count("ways", ways, 2)
        self.shots = check_count("shots", shots, 1)
        self.queries = check_count("queries", queries, 1)
        self._seed = draw_seed() if seed is None else as_integer(seed)

        # For each group, an array of row numbers for each of its classes.
        self._groups = []
        for group, rows_by_class in _sort_rows(y, groups, len(x)).items():
            self._check_group(group, rows_by_class)
            self._groups.append([np.array(rows) for rows in rows_by_class.values()])
        # A group is drawn in proportion to its classes, so that every class comes equally often.
        class_counts = np.array([len(classes) for classes in self._groups])
        self._group_probabilities = class_counts / class_counts.sum()

    def _check_group(self, group: Hashable, rows_by_class: _RowsByClass) -> None:
        """Require enough classes for a task, and enough examples of each."""
        of_group = "" if group is None else f" of the group {group!r}"
        if len(rows_by_class) < self.ways:
            raise ValueError(
                f"A task needs {self.ways} classes, but the rows{of_group} have {len(rows_by_class)}. Lower ways."
            )
        needed = self.shots + self.queries
        for label, rows in rows_by_class.items():
            if len(rows) < needed:
                raise ValueError(
                    f"A task needs {needed} examples of a class, but the class {label!r}{of_group} has "
                    f"{len(rows)}. Drop it, or lower shots or queries."
                )

    def __len__(self) -> int:
        return self.count

    def _draw_rows(self, index: int) -> Tensor:
        """The row numbers (ways, shots + queries) of one task. It has its own generator, so it is always the same."""
        generator = np.random.default_rng([abs(self._seed), index])
        group = generator.choice(len(self._groups), p=self._group_probabilities)
        classes = self._groups[group]
        rows = []
        for chosen in generator.choice(len(classes), self.ways, replace=False):
            rows.append(generator.choice(classes[chosen], self.shots + self.queries, replace=False))
        return torch.from_numpy(np.stack(rows))

    def _task(self, index: int) -> Tasks:
        rows = self._draw_rows(index)
        labels = torch.arange(self.ways)[:, None].expand(rows.shape)
        support = slice(None, self.shots)
        query = slice(self.shots, None)
        return Tasks(
            x_support=self.x[rows[:, support].flatten()],
            y_support=labels[:, support].flatten(),
            x_query=self.x[rows[:, query].flatten()],
            y_query=labels[:, query].flatten(),
        )

    def __getitem__(self, index: int | slice) -> Tasks:
        """One task, whose tensors are (examples, ...), or for a slice several, as (tasks, examples, ...)."""
        picked = range(self.count)[index]  # handles negative indices, and raises IndexError
        if isinstance(picked, int):
            return self._task(picked)
        tasks = [self._task(number) for number in picked]
        tensors_by_field = zip(*tasks, strict=True)
        return Tasks(*(torch.stack(tensors) for tensors in tensors_by_field))

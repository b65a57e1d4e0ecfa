"""Few-shot tasks, and N-way K-shot ones from any labelled data."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from pl_negsym.checks import check_count
from pl_negsym.randomness import Seed, as_integer, draw_seed


class Tasks(NamedTuple):
    """Examples to adapt to and examples to be scored on, each (tasks, examples, ...)."""

    x_support: Tensor
    y_support: Tensor
    x_query: Tensor
    y_query: Tensor


def _one_for_each_row(name: str, values: Any, rows: int) -> list[Any]:
    array = np.asarray(values.cpu() if isinstance(values, Tensor) else values)
    if array.shape not in ((rows,), (rows, 1)):
        raise ValueError(
            f"{name} must hold one label for each of the {rows} rows of x, but it has shape {array.shape}."
        )
    labels = array.reshape(rows).tolist()
    # NaN differs from itself, and pandas' own marks for a gap compare to something that is no bool.
    if any(label is None or (label == label) is not True for label in labels):
        raise ValueError(f"{name} has missing labels. Drop those rows.")
    return labels


class Episodes(Dataset[Tasks]):
    """N-way K-shot classification tasks, as a `Dataset` for `fit`. Each is drawn when it is asked for.

    A task takes `ways` classes, and numbers them from 0 in random order. No example is both support and query.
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
        x: Any,
        y: Any,
        count: int,
        ways: int = 5,
        shots: int = 1,
        queries: int = 1,
        *,
        groups: Any = None,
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
        labels = _one_for_each_row("y", y, len(x))
        owners = [None] * len(x) if groups is None else _one_for_each_row("groups", groups, len(x))
        rows_of: dict[Any, dict[Any, list[int]]] = defaultdict(lambda: defaultdict(list))
        for row, (owner, label) in enumerate(zip(owners, labels, strict=True)):
            rows_of[owner][label].append(row)
        for owner, classes in rows_of.items():
            self._check(classes, "" if groups is None else f" of the group {owner!r}")
        self._groups = [[np.array(rows) for rows in classes.values()] for classes in rows_of.values()]
        sizes = np.array([len(classes) for classes in self._groups])
        self._chances = sizes / sizes.sum()  # so that every class comes equally often

    def _check(self, classes: dict[Any, list[int]], where: str) -> None:
        if len(classes) < self.ways:
            raise ValueError(f"A task needs {self.ways} classes, but the rows{where} have {len(classes)}. Lower ways.")
        for label, rows in classes.items():
            if len(rows) < self.shots + self.queries:
                raise ValueError(
                    f"A task needs {self.shots + self.queries} examples of a class, but the class {label!r}{where} has "
                    f"{len(rows)}. Drop it, or lower shots or queries."
                )

    def __len__(self) -> int:
        return self.count

    def _task(self, index: int) -> Tasks:
        generator = np.random.default_rng([abs(self._seed), index])
        classes = self._groups[generator.choice(len(self._groups), p=self._chances)]
        chosen = generator.choice(len(classes), self.ways, replace=False)
        drawn = [generator.choice(classes[number], self.shots + self.queries, replace=False) for number in chosen]
        rows = torch.from_numpy(np.stack(drawn))
        labels = torch.arange(self.ways)[:, None].expand(rows.shape)
        support, query = slice(self.shots), slice(self.shots, None)
        return Tasks(
            self.x[rows[:, support].flatten()],
            labels[:, support].flatten(),
            self.x[rows[:, query].flatten()],
            labels[:, query].flatten(),
        )

    def __getitem__(self, index: int | slice) -> Tasks:
        picked = range(self.count)[index]
        if isinstance(picked, int):
            return self._task(picked)
        return Tasks(*map(torch.stack, zip(*map(self._task, picked), strict=True)))

"""Short ways to write lists and sets of indices, for a printed report."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

_SHOWN_ITEMS = 4


def abridged(items: Sequence[str], separator: str = ", ") -> str:
    """Join the first few items, and count the rest.

    >>> abridged("abcdef")
    'a, b, c, d and 2 more'
    """
    text = separator.join(items[:_SHOWN_ITEMS])
    if len(items) > _SHOWN_ITEMS:
        text += f" and {len(items) - _SHOWN_ITEMS} more"
    return text


def _consecutive_runs(indices: ArrayLike) -> list[NDArray]:
    starts = np.flatnonzero(np.diff(indices) != 1) + 1
    return np.split(np.asarray(indices), starts)


def index_ranges(indices: ArrayLike) -> str:
    """Write sorted indices with a range for each run of three or more.

    >>> index_ranges([0, 1, 3, 4, 5])
    '0, 1, 3-5'
    """
    parts = []
    for run in _consecutive_runs(indices):
        if len(run) > 2:
            parts.append(f"{run[0]}-{run[-1]}")
        else:
            parts.append(", ".join(map(str, run)))
    return abridged(parts)


def _covering_indices(mask: NDArray[np.bool_]) -> list[list[str]]:
    """Indices, each with a part for every axis, that together cover the true entries of `mask`."""
    if not mask.any():
        return []
    if mask.all():
        return [[":"] * mask.ndim]
    if mask.ndim == 1:
        runs = _consecutive_runs(np.flatnonzero(mask))
        return [[f"{run[0]}:{run[-1] + 1}" if len(run) > 1 else str(run[0])] for run in runs]
    if (mask == mask[0]).all():
        return [[":", *rest] for rest in _covering_indices(mask[0])]
    return [[str(index), *rest] for index, part in enumerate(mask) for rest in _covering_indices(part)]


def entries_of(name: str, mask: NDArray[np.bool_]) -> list[str]:
    """Write the entries of the array `name` at which `mask` is true as Python's slices.

    >>> entries_of("weights", np.array([[True, True, False], [True, True, True]]))
    ['weights[0, 0:2]', 'weights[1, :]']
    """
    return [f"{name}[{', '.join(index)}]" if index else name for index in _covering_indices(mask)]

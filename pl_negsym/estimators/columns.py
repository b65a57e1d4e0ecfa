"""What kind of column is this? The statistics of a training table from which its `Encoding` is learned."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.preprocessing import StandardScaler

from pl_negsym.checks import RANGE_SLACK
from pl_negsym.estimators.table import Table

_MOST_CATEGORIES = 256  # of a column. The rarest beyond those count as unseen
_LEAST_COUNT = 2  # a category that was seen once, such as a name, can only be memorised
_FEW_CATEGORIES = 8  # a column with no more keeps even those that were seen once, since its table may just be tiny

# A column is skewed if its standard deviation is this many times what its central 80% would give a normal one.
_SKEWED_SPREAD = 1.5
_NORMAL_CENTRAL_80 = 2.563  # the width of a normal distribution's central 80%, in standard deviations
_SAMPLED_VALUES = 2**21  # about this many values of a large table serve to find its quantiles

Levels = tuple[float, float]  # the two values that stand for the bits 0 and 1


class Summary(NamedTuple):
    """What each column of a table holds. All the attributes are (columns,).

    Attributes:
        low: The smallest value, or 0 for a column of only gaps.
        high: The largest value, likewise.
        has_gaps: Whether some value is missing.
        has_values_between: Whether some value is neither of the two extremes.
    """

    low: NDArray[np.float64]
    high: NDArray[np.float64]
    has_gaps: NDArray[np.bool_]
    has_values_between: NDArray[np.bool_]


def require_finite(values: np.ndarray, names: Sequence[str]) -> None:
    """Raise if one of the columns of `values` (rows, columns), which have these names, holds infinity."""
    infinite_columns = np.flatnonzero(np.isinf(values).any(0))
    if infinite_columns.size:
        raise ValueError(f"Column {names[infinite_columns[0]]} holds infinity. Write a gap as NaN.")


def summarise(table: Table) -> Summary:
    """Go through a table piece by piece, and note what each column holds."""
    # `fmin` and `fmax` pass over NaN.
    low = np.fmin.reduce([np.fmin.reduce(piece.numbers) for piece in table.pieces()]).astype(float)
    high = np.fmax.reduce([np.fmax.reduce(piece.numbers) for piece in table.pieces()]).astype(float)
    require_finite(np.stack([low, high]), table.names)

    has_gaps = np.zeros(len(low), bool)
    has_values_between = np.zeros(len(low), bool)
    for piece in table.pieces():
        if piece.numbers.dtype != bool:
            has_gaps |= np.isnan(piece.numbers).any(0)
            has_values_between |= ((piece.numbers > low) & (piece.numbers < high)).any(0)
    return Summary(np.nan_to_num(low), np.nan_to_num(high), has_gaps, has_values_between)


def shared_levels(summary: Summary) -> Levels | None:
    """The values that stand for 0 and 1, if the whole table holds no others."""
    levels = set(summary.low) | set(summary.high)
    if summary.has_values_between.any():
        return None
    if levels <= {0, 1}:
        return 0.0, 1.0
    if len(levels) == 2:
        return min(levels), max(levels)
    return None


def symmetric_levels(table: Table, summary: Summary) -> Levels:
    """The two ends of the range that negation mirrors, for `symmetric=True`. Raises if the table suggests none."""
    if table.texts:
        name = table.names[min(table.texts)]
        raise ValueError(f"With symmetric=True every column must be numbers, but {name} is not.")
    low = summary.low.min()
    high = summary.high.max()
    if low >= -RANGE_SLACK and high <= 1 + RANGE_SLACK:
        return 0.0, 1.0
    levels = shared_levels(summary)
    lies_in_spin_range = low >= -1 - RANGE_SLACK and high <= 1 + RANGE_SLACK
    if lies_in_spin_range and levels != (-1, 0):  # a table of only -1 and 0 is one of bits, which negation swaps
        return -1.0, 1.0
    if levels is not None:
        return levels
    farthest_column = int(np.maximum(summary.high, -summary.low).argmax())
    raise ValueError(
        f"With symmetric=True, X must hold two values, or lie in [0, 1] or in [-1, 1]. It runs from {low:g} to "
        f"{high:g}, and column {table.names[farthest_column]} goes farthest. Scale or threshold it yourself."
    )


def frequent_categories(texts: NDArray[np.str_]) -> list[str]:
    """The categories of a column of text that are common enough to learn from, in alphabetical order."""
    categories, counts = np.unique(texts, return_counts=True)
    least_count = _LEAST_COUNT if len(categories) > _FEW_CATEGORIES else 1
    n_kept = min((counts >= least_count).sum(), _MOST_CATEGORIES)
    commonest = np.argsort(-counts, kind="stable")[:n_kept]
    return categories[np.sort(commonest)].tolist()


def sorted_sample(table: Table, columns: Sequence[int]) -> NDArray[np.float64]:
    """Some columns of evenly spaced rows (rows, columns), each sorted on its own, with its gaps last."""
    stride = 1 + table.n_rows * len(table.names) // _SAMPLED_VALUES
    sample = table.rows(slice(None, None, stride))
    values = np.concatenate([piece.numbers[:, columns] for piece in sample.pieces()], dtype=float)
    values.sort(0)
    return values


def are_skewed(sorted_values: NDArray[np.float64]) -> NDArray[np.bool_]:
    """For each column of a `sorted_sample`, whether its tails are so long that they decide its standard deviation."""
    n_present = (~np.isnan(sorted_values)).sum(0)

    def quantile(share: float) -> NDArray[np.float64]:
        row_in_each_column = (share * (n_present - 1)).astype(int)
        return np.take_along_axis(sorted_values, row_in_each_column[None], 0)[0]

    low = quantile(0.1)
    high = quantile(0.9)
    without_empty_columns = np.where(n_present > 0, sorted_values, 0)
    with np.errstate(over="ignore", invalid="ignore"):  # a column whose variance overflows counts as skewed
        variances = StandardScaler().fit(without_empty_columns).var_
        spreads = np.sqrt(np.nan_to_num(variances, nan=np.inf))
    return (high > low) & (spreads > _SKEWED_SPREAD * (high - low) / _NORMAL_CENTRAL_80)

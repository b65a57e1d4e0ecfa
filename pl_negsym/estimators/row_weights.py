"""The weights of the training rows: checking them, and making a weight of 2 mean the same as a repeated row."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array

from pl_negsym.estimators.selection import TOO_FEW_ROWS
from pl_negsym.estimators.table import Table

_MOST_ROWS_TO_MERGE = 1000  # finding the repeated rows of a larger table would cost more than it saves

Weights = NDArray[np.float64]  # one for each row


def checked_weights(sample_weight: ArrayLike | None, n_rows: int) -> Weights:
    """The `sample_weight` of an estimator's `fit`, as one weight of at least 0 for each row."""
    if sample_weight is None:
        return np.ones(n_rows)
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have one value for each of the {n_rows} rows, not shape {weights.shape}.")
    if (weights < 0).any():
        raise ValueError(f"sample_weight must not be negative, but it holds {weights.min():g}.")
    return weights


def rows_that_count(table: Table, targets: np.ndarray, weights: Weights) -> tuple[Table, np.ndarray, Weights]:
    """The rows to train on: none of weight zero and, in a tiny table, none twice. Their weights have a mean of 1."""
    if not weights.any():
        raise ValueError("Every row has the weight zero, so there is nothing to fit.")
    if not weights.all():
        has_weight = weights > 0
        table = table.rows(has_weight)
        targets = targets[has_weight]
        weights = weights[has_weight]
    table, targets, weights = _merged_if_few(table, targets, weights)
    return table, targets, weights / weights.mean()


def _merged_if_few(table: Table, targets: np.ndarray, weights: Weights) -> tuple[Table, np.ndarray, Weights]:
    """If a table has only a few distinct rows, just those, sorted, each with the sum of its weights.

    Then a weight of 2 gives exactly what a repeated row gives, and the order of the rows does not matter.
    """
    if table.n_rows > _MOST_ROWS_TO_MERGE:
        return table, targets, weights
    keys = _row_keys(table, targets)
    # `np.unique` compares each row as one string of bytes.
    bytes_in_row = keys.itemsize * keys.shape[1]
    keys_as_bytes = np.ascontiguousarray(keys).view(f"V{bytes_in_row}").ravel()
    _, distinct_rows, index_of_row = np.unique(keys_as_bytes, return_index=True, return_inverse=True)
    if len(distinct_rows) > TOO_FEW_ROWS:
        return table, targets, weights

    summed_weights = np.bincount(index_of_row, weights).astype(float)
    order = np.lexsort(keys[distinct_rows].T)  # by value, so that bits and spins come in the same order
    kept = distinct_rows[order]
    return table.rows(kept), targets[kept], summed_weights[order]


def _row_keys(table: Table, targets: np.ndarray) -> NDArray[np.float64]:
    """Each row with its targets as numbers, in such a way that equal rows have equal bytes."""
    numbers = np.concatenate([piece.numbers for piece in table.pieces()])
    category_codes = [np.unique(texts, return_inverse=True)[1] for texts in table.texts.values()]
    keys = np.column_stack([np.nan_to_num(numbers, nan=np.inf), *category_codes, targets])
    return keys + 0.0  # turns -0.0 into 0.0

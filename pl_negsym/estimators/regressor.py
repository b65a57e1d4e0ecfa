"""The scikit-learn regressor, which trains on standardised targets and predicts them in their own units."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Tags, check_array
from torch import Tensor, nn
from torch.nn import functional

from pl_negsym.estimators.base import QNNEstimator
from pl_negsym.estimators.row_weights import checked_weights, rows_that_count
from pl_negsym.estimators.table import TableLike


class QNNRegressor(RegressorMixin, QNNEstimator):
    """A scikit-learn regressor made of QNNs, which fits one target or several by least squares.

    It takes the settings of `QNNEstimator`.

    Examples:
        >>> x = np.linspace(-2, 2, 50)[:, None]
        >>> QNNRegressor(random_state=0).fit(x, x[:, 0] ** 2).predict([[1.5]]).round(0)
        array([2.])
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn how to encode the columns, and train the circuits and the head.

        Args:
            X: An array, data frame or sparse matrix (rows, columns) of numbers, text and missing values.
            y: The targets (rows,) or (rows, targets).
            sample_weight: A weight of at least 0 for each row. By default all are equal.
        """
        table = self._begin_fit(X, y)
        targets = _checked_targets(y)
        self._is_one_vector = targets.ndim == 1
        weights = checked_weights(sample_weight, len(targets))
        table, targets, weights = rows_that_count(table, targets.reshape(len(targets), -1), weights)

        magnitudes = _magnitudes(targets)
        targets = targets / magnitudes
        with np.errstate(invalid="ignore"):  # with weights, the variance of a constant target can round to below 0
            scaler = StandardScaler().fit(targets, sample_weight=weights)
        first_outputs = np.zeros(targets.shape[1])  # the mean of each standardised target
        module = self._train(table, scaler.transform(targets), weights, functional.mse_loss, first_outputs)
        _undo_standardising(module.head, magnitudes * scaler.mean_, magnitudes * scaler.scale_)
        self.module_ = module
        return self

    def predict(self, X: TableLike) -> NDArray[np.float64]:
        """The predicted targets: (rows,) or (rows, targets), as `y` was in `fit`.

        Args:
            X: Rows (rows, columns), with the columns that `fit` saw.
        """
        outputs = self._outputs(X).numpy()
        return outputs[:, 0] if self._is_one_vector else outputs

    def score(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The coefficient of determination R2, as a mean over the targets. Unlike scikit-learn's, it takes any unit.

        Args:
            X: Rows (rows, columns), with the columns that `fit` saw.
            y: Their true targets (rows,) or (rows, targets).
            sample_weight: A weight for each row. By default all are equal.
        """
        predicted = self.predict(X)
        targets = _checked_targets(y)
        magnitudes = _magnitudes(targets)
        return float(r2_score(targets / magnitudes, predicted / magnitudes, sample_weight=sample_weight))

    def _fitted(self) -> dict[str, Any]:
        return super()._fitted() | {"is_one_vector": self._is_one_vector}

    def _restore(self, fitted: Mapping[str, Any]) -> None:
        super()._restore(fitted)
        self._is_one_vector = fitted["is_one_vector"]


def _checked_targets(y: ArrayLike) -> NDArray[np.float64]:
    """`y` as finite numbers (rows,) or (rows, targets)."""
    if isinstance(y, Tensor):
        y = y.numpy(force=True)
    return check_array(y, ensure_2d=False, dtype=float, input_name="y")


def _magnitudes(targets: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each target, a power of two near its largest absolute value.

    The squares of numbers such as 1e200 overflow, and those of 1e-200 become 0. Dividing by this first prevents both,
    and rounds nothing.
    """
    _, exponents = np.frexp(np.abs(targets).max(0))
    return np.ldexp(0.5, exponents)


@torch.no_grad()
def _undo_standardising(head: nn.Linear, means: NDArray[np.float64], spreads: NDArray[np.float64]) -> None:
    """Change a head that gives standardised targets into one that gives them in their own units."""
    scale = torch.from_numpy(spreads).to(head.bias)
    offset = torch.from_numpy(means).to(head.bias)
    head.weight.mul_(scale[:, None])
    head.bias.mul_(scale).add_(offset)
    largest_outputs = head.weight.abs().sum(1) + head.bias.abs()  # each readout lies in [-1, 1]
    if not largest_outputs.isfinite().all():
        raise ValueError("y holds numbers so large that predictions could overflow. Rescale it.")

"""`QNNRegressor`."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import RegressorMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_array
from torch import Tensor
from torch.nn import functional

from pl_negsym.estimators.base import QNNEstimator, checked_weights


class QNNRegressor(RegressorMixin, QNNEstimator):
    """A regressor of one target or several, by least squares. It takes the settings of `QNNEstimator`.

    Examples:
        >>> x = np.linspace(-2, 2, 50)[:, None]
        >>> QNNRegressor(random_state=0).fit(x, x[:, 0] ** 2).predict([[1.5]]).round(0)
        array([2.])
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on `X` (rows, columns), an array, data frame or sparse matrix, and `y` (rows,) or (rows, targets)."""
        table = self._training_table(X, y)
        y = y.numpy(force=True) if isinstance(y, Tensor) else y
        y = check_array(y, ensure_2d=False, dtype=float, input_name="y")
        self._is_one_vector = y.ndim == 1
        table, targets, weights = self._rows_that_count(
            table, y.reshape(len(y), -1), checked_weights(sample_weight, len(y))
        )
        scaler = StandardScaler().fit(targets, sample_weight=weights)
        module = self._train(table, scaler.transform(targets), weights, functional.mse_loss, np.zeros(targets.shape[1]))
        with torch.no_grad():  # so that it gives the targets in their own units
            scale, mean = (torch.from_numpy(own).to(module.head.bias) for own in (scaler.scale_, scaler.mean_))
            module.head.weight *= scale[:, None]
            module.head.bias.mul_(scale).add_(mean)
        self.module_ = module
        return self

    def predict(self, X: Any) -> NDArray[np.float64]:
        """(rows,) or (rows, targets), as `y` was."""
        outputs = self._outputs(X).numpy()
        return outputs[:, 0] if self._is_one_vector else outputs

    def _fitted(self) -> dict[str, Any]:
        return super()._fitted() | {"is_one_vector": self._is_one_vector}

    def _restore(self, fitted: Mapping[str, Any]) -> None:
        super()._restore(fitted)
        self._is_one_vector = fitted["is_one_vector"]

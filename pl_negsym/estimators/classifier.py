"""`QNNClassifier`."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import optimize, sparse, special
from sklearn.base import ClassifierMixin
from sklearn.utils import assert_all_finite, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from torch import Tensor
from torch.nn import functional

from pl_negsym.estimators.base import QNNEstimator, checked_weights
from pl_negsym.estimators.table import is_missing
from pl_negsym.estimators.training import Rows

# The spreads of normal priors on a calibration. A rare class's few held-out rows must not move it far.
_LOG_SCALE_SPREAD, _OFFSET_SPREAD = 0.5, 0.25
_LEAST_SHARE = 1e-9  # of a class whose weight is zero


def _classes(y: NDArray) -> tuple[NDArray, NDArray]:
    """The distinct labels, sorted if they can be, and each row's index among them."""
    if y.dtype != object:
        if y.dtype.kind == "f":
            assert_all_finite(y, input_name="y")
            check_classification_targets(y)
        return np.unique(y, return_inverse=True)
    labels = list(dict.fromkeys(y))
    if all(isinstance(label, float) for label in labels):
        check_classification_targets(labels)
    with suppress(TypeError):
        labels = sorted(labels)
    index = {label: number for number, label in enumerate(labels)}
    return np.fromiter(labels, object), np.array([index[label] for label in y])


def _calibration(logits: Tensor, held_out: Rows) -> tuple[float, Tensor]:
    """The factor on the logits, and the offset for each class, that the held-out rows make likeliest."""
    values = logits.cpu().double().numpy()
    is_true = held_out.y.cpu().numpy()[:, None] == np.arange(values.shape[1])
    weights = np.ones(len(values)) if held_out.weights is None else held_out.weights.cpu().numpy()
    precisions = np.array([_LOG_SCALE_SPREAD, *[_OFFSET_SPREAD] * values.shape[1]]) ** -2

    def loss_and_gradient(unknowns: NDArray) -> tuple[float, NDArray]:
        scaled = np.exp(unknowns[0]) * values
        log_probabilities = special.log_softmax(scaled + unknowns[1:], 1)
        errors = weights[:, None] * (np.exp(log_probabilities) - is_true)
        loss = precisions @ unknowns**2 / 2 - weights @ log_probabilities[is_true]
        return loss, precisions * unknowns + np.append((errors * scaled).sum(), errors.sum(0))

    log_scale, *offsets = optimize.minimize(loss_and_gradient, 0 * precisions, jac=True, method="L-BFGS-B").x
    return float(np.exp(log_scale)), torch.tensor(offsets, dtype=logits.dtype).to(logits.device)


class QNNClassifier(ClassifierMixin, QNNEstimator):
    """A classifier whose probabilities are calibrated on held-out rows. It takes the settings of `QNNEstimator`.

    Args:
        class_weight: A weight for each label, or `"balanced"` to give every class the same in all. The probabilities
            are then those of a world with the classes in that proportion.

    Attributes:
        classes_: The labels (classes,).

    Examples:
        >>> x = [[0, 0], [0, 1], [1, 0], [1, 1]]
        >>> QNNClassifier(random_state=0).fit(x, ["same", "other", "other", "same"]).predict([[1, 1]])
        array(['same'], dtype='<U5')
    """

    def __init__(
        self,
        n_circuits: int | None = None,
        *,
        layers: str = "ZZ",
        symmetric: bool = False,
        qubits_per_column: int | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        lr: float = 0.12,
        weight_decay: float | None = None,
        class_weight: Mapping[Any, float] | str | None = None,
        backend: Any = None,
        shots: int | None = None,
        noise: Any = None,
        device: torch.device | str | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            n_circuits,
            layers=layers,
            symmetric=symmetric,
            qubits_per_column=qubits_per_column,
            epochs=epochs,
            batch_size=batch_size,
            lr=lr,
            weight_decay=weight_decay,
            backend=backend,
            shots=shots,
            noise=noise,
            device=device,
            random_state=random_state,
            verbose=verbose,
        )
        self.class_weight = class_weight

    def _class_weights(self, totals: NDArray) -> NDArray[np.float64]:
        """For each class, given the sum of its rows' weights."""
        if self.class_weight is None:
            return np.ones(len(totals))
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            return 1 / np.where(totals > 0, totals, np.inf)
        if not isinstance(self.class_weight, Mapping):
            raise ValueError(f"class_weight must be None, 'balanced' or a dict, but it is {self.class_weight!r}.")
        labels = list(self.classes_)
        unknown = [label for label in self.class_weight if label not in labels]
        if unknown and any(label not in self.class_weight for label in labels):  # a fold may lack a rare class
            raise ValueError(f"class_weight names {unknown}, but the classes are {self.classes_.tolist()}.")
        weights = np.array([self.class_weight.get(label, 1.0) for label in labels], float)
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError(f"class_weight must hold finite numbers of at least 0, but it is {self.class_weight}.")
        return weights

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on `X` (rows, columns), an array, data frame or sparse matrix, and labels `y` (rows,)."""
        table = self._training_table(X, y)
        y = y.numpy(force=True) if isinstance(y, Tensor) else y
        may_have_gaps = not sparse.issparse(y) and np.asarray(y).dtype.kind not in "biu"
        if may_have_gaps and any(map(is_missing, np.asarray(y, object).flat)):
            raise ValueError("y holds a missing value (None, NaN or NA). Drop the rows that have no label.")
        self.classes_, labels = _classes(column_or_1d(y, warn=True))
        if len(self.classes_) < 2:
            raise ValueError(f"y must hold at least two classes, but it holds one class, {self.classes_[0]}.")
        weights = checked_weights(sample_weight, len(labels))
        weights = weights * self._class_weights(np.bincount(labels, weights))[labels]
        table, labels, weights = self._rows_that_count(table, labels, weights)
        shares = np.bincount(labels, weights, len(self.classes_)) / len(labels)
        self._smoothing = 0.0
        first_logits = np.log(shares.clip(_LEAST_SHARE))
        self.module_ = self._train(table, labels, weights, functional.cross_entropy, first_logits, _calibration)
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """The probability (rows, classes) of each of `classes_`."""
        probabilities = self._outputs(X).softmax(1)
        if self._smoothing:  # a file of version 1 has learned to add a floor to each. Take it off, softly
            floor = self._smoothing / probabilities.shape[1]
            probabilities = functional.normalize(functional.softplus(probabilities - floor, beta=4 / floor), 1)
        return probabilities.numpy()

    def predict(self, X: Any) -> NDArray:
        """The likeliest label of each row."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. Unlike scikit-learn's, it takes labels of any type."""
        predicted, y = self.predict(X), column_or_1d(y)
        check_consistent_length(predicted, y, sample_weight)
        return float(np.average(predicted == y, weights=sample_weight))

    def _fitted(self) -> dict[str, Any]:
        kind = self.classes_.dtype.kind
        labels = self.classes_.astype({"S": str, "M": int, "m": int}.get(kind, self.classes_.dtype)).tolist()
        for label in labels:
            if type(label.item() if isinstance(label, np.generic) else label) not in (str, int, float, bool):
                raise TypeError(
                    f"A file holds no code, so it cannot hold labels of type {type(label).__name__}. "
                    "Fit on strings or numbers."
                )
        own = {"labels": labels, "label_dtype": self.classes_.dtype.str, "smoothing": self._smoothing}
        return super()._fitted() | own

    def _restore(self, fitted: Mapping[str, Any]) -> None:
        super()._restore(fitted)
        self.classes_ = np.array(fitted["labels"], fitted["label_dtype"])
        self._smoothing = fitted["smoothing"]

    def architecture(self) -> dict[str, Any]:
        """What `save` keeps beside the tensors. JSON's keys are text, so a `class_weight` goes as pairs."""
        settings = super().architecture()
        if isinstance(self.class_weight, Mapping):
            settings["class_weight"] = list(self.class_weight.items())
        return settings

    @classmethod
    def from_architecture(cls, fitted: Mapping[str, Any], **settings: Any) -> Self:
        if isinstance(settings.get("class_weight"), list):
            settings["class_weight"] = dict(settings["class_weight"])
        return super().from_architecture(fitted, **settings)

"""The scikit-learn classifier: its labels, its class weights and the calibration of its probabilities."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, sparse, special
from sklearn.base import ClassifierMixin
from sklearn.utils import assert_all_finite, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from torch import Tensor
from torch.nn import functional

from pl_negsym.estimators.base import QNNEstimator
from pl_negsym.estimators.row_weights import checked_weights, rows_that_count
from pl_negsym.estimators.table import TableLike, is_missing
from pl_negsym.estimators.training import Rows
from pl_negsym.nn.backend_settings import BackendLike, NoiseLike
from pl_negsym.randomness import Seed

# The standard deviations of normal priors on a calibration. A rare class's few held-out rows must not move it far.
_LOG_SCALE_SPREAD = 0.5
_OFFSET_SPREAD = 0.25

_LEAST_SHARE = 1e-9  # of a class whose weight is zero, so that its first logit is finite
_KINDS_WITHOUT_GAPS = "biu"  # NumPy's codes for the dtypes of booleans and integers
_SAVED_TYPES = {"S": str, "M": int, "m": int}  # JSON has no bytes, dates or durations, so such labels go as these


class QNNClassifier(ClassifierMixin, QNNEstimator):
    """A scikit-learn classifier made of QNNs, whose probabilities are calibrated on held-out rows.

    It takes the settings of `QNNEstimator`, and one more.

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
        backend: BackendLike = None,
        shots: int | None = None,
        noise: NoiseLike = None,
        device: torch.device | str | None = None,
        random_state: Seed | None = None,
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

    def fit(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn how to encode the columns, and train the circuits and the head.

        Args:
            X: An array, data frame or sparse matrix (rows, columns) of numbers, text and missing values.
            y: The labels (rows,), of any type.
            sample_weight: A weight of at least 0 for each row. By default all are equal.
        """
        table = self._begin_fit(X, y)
        self.classes_, class_of_row = _classes(_checked_labels(y))
        if len(self.classes_) < 2:
            raise ValueError(f"y must hold at least two classes, but it holds one class, {self.classes_[0]}.")

        weights = checked_weights(sample_weight, len(class_of_row))
        class_weights = self._class_weights(totals=np.bincount(class_of_row, weights))
        table, class_of_row, weights = rows_that_count(table, class_of_row, weights * class_weights[class_of_row])

        # The model starts by giving each class its share of the rows as its probability.
        shares = np.bincount(class_of_row, weights, len(self.classes_)) / len(class_of_row)
        first_logits = np.log(shares.clip(_LEAST_SHARE))
        self._smoothing = 0.0  # only a model from a file of format version 1 has any
        self.module_ = self._train(table, class_of_row, weights, functional.cross_entropy, first_logits, _calibration)
        return self

    def _class_weights(self, totals: np.ndarray) -> NDArray[np.float64]:
        """The weight that `class_weight` gives to each of `classes_`, given the sum of its rows' weights."""
        if self.class_weight is None:
            return np.ones(len(totals))
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            return 1 / np.where(totals > 0, totals, np.inf)
        if not isinstance(self.class_weight, Mapping):
            raise ValueError(f"class_weight must be None, 'balanced' or a dict, but it is {self.class_weight!r}.")

        labels = list(self.classes_)
        unknown = [label for label in self.class_weight if label not in labels]
        # A dict that names every class may name more, since a fold of cross-validation can lack a rare one.
        if unknown and any(label not in self.class_weight for label in labels):
            raise ValueError(f"class_weight names {unknown}, but the classes are {self.classes_.tolist()}.")
        weights = np.array([self.class_weight.get(label, 1.0) for label in labels], float)
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError(f"class_weight must hold finite numbers of at least 0, but it is {self.class_weight}.")
        return weights

    def predict_proba(self, X: TableLike) -> NDArray[np.float64]:
        """The probability (rows, classes) of each of `classes_` for each row.

        Args:
            X: Rows (rows, columns), with the columns that `fit` saw.
        """
        probabilities = self._outputs(X).softmax(1)
        if self._smoothing:
            probabilities = _without_smoothing(probabilities, self._smoothing)
        return probabilities.numpy()

    def predict(self, X: TableLike) -> np.ndarray:
        """The likeliest label of each row.

        Args:
            X: Rows (rows, columns), with the columns that `fit` saw.
        """
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def score(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of the rows whose label is predicted rightly. Unlike scikit-learn's, it takes labels of any type.

        Args:
            X: Rows (rows, columns), with the columns that `fit` saw.
            y: Their true labels (rows,).
            sample_weight: A weight for each row. By default all are equal.
        """
        predicted = self.predict(X)
        labels = column_or_1d(y)
        check_consistent_length(predicted, labels, sample_weight)
        weights = None if sample_weight is None else np.asarray(sample_weight)
        return float(np.average(predicted == labels, weights=weights))

    # Saving

    def _fitted(self) -> dict[str, Any]:
        return super()._fitted() | {
            "labels": _labels_for_file(self.classes_),
            "label_dtype": self.classes_.dtype.str,
            "smoothing": self._smoothing,
        }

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
        """As for `QNNEstimator`. A `class_weight` that comes as pairs becomes a dict again."""
        if isinstance(settings.get("class_weight"), list):
            settings["class_weight"] = dict(settings["class_weight"])
        return super().from_architecture(fitted, **settings)


def _checked_labels(y: ArrayLike) -> np.ndarray:
    """`y` as an array (rows,) in which no label is missing."""
    if isinstance(y, Tensor):
        y = y.numpy(force=True)
    may_have_gaps = not sparse.issparse(y) and np.asarray(y).dtype.kind not in _KINDS_WITHOUT_GAPS
    if may_have_gaps and any(map(is_missing, np.asarray(y, object).flat)):
        raise ValueError("y holds a missing value (None, NaN or NA). Drop the rows that have no label.")
    return column_or_1d(y, warn=True)


def _classes(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct labels, sorted if they can be, and each row's index among them."""
    if y.dtype != object:
        if y.dtype.kind == "f":  # refuse the targets of a regression
            assert_all_finite(y, input_name="y")
            check_classification_targets(y)
        return np.unique(y, return_inverse=True)

    labels = list(dict.fromkeys(y))
    if all(isinstance(label, float) for label in labels):
        check_classification_targets(labels)
    with suppress(TypeError):
        labels = sorted(labels)
    index_of = {label: index for index, label in enumerate(labels)}
    return np.fromiter(labels, object), np.array([index_of[label] for label in y])


def _labels_for_file(classes: np.ndarray) -> list[object]:
    """The labels as values that JSON can hold."""
    saved_type = _SAVED_TYPES.get(classes.dtype.kind, classes.dtype)
    labels = classes.astype(saved_type).tolist()
    for label in labels:
        plain = label.item() if isinstance(label, np.generic) else label
        if type(plain) not in (str, int, float, bool):
            raise TypeError(
                f"A file holds no code, so it cannot hold labels of type {type(label).__name__}. "
                "Fit on strings or numbers."
            )
    return labels


def _calibration(logits: Tensor, held_out: Rows) -> tuple[float, Tensor]:
    """The factor on the logits, and the offset for each class, that are likeliest given the held-out rows.

    The unknowns are the logarithm of the factor and then the offsets. Each has a normal prior around 0.
    """
    raw_logits = logits.cpu().double().numpy()
    n_rows, n_classes = raw_logits.shape
    is_true_class = held_out.y.cpu().numpy()[:, None] == np.arange(n_classes)
    weights = np.ones(n_rows) if held_out.weights is None else held_out.weights.cpu().numpy()
    prior_spreads = np.array([_LOG_SCALE_SPREAD] + [_OFFSET_SPREAD] * n_classes)
    precisions = prior_spreads**-2

    def loss_and_gradient(unknowns: np.ndarray) -> tuple[float, np.ndarray]:
        """The negative logarithm of the posterior."""
        scaled_logits = np.exp(unknowns[0]) * raw_logits
        log_probabilities = special.log_softmax(scaled_logits + unknowns[1:], 1)
        prior_loss = precisions @ unknowns**2 / 2
        log_likelihood = weights @ log_probabilities[is_true_class]

        by_logit = weights[:, None] * (np.exp(log_probabilities) - is_true_class)
        by_log_scale = (by_logit * scaled_logits).sum()
        by_offset = by_logit.sum(0)
        return prior_loss - log_likelihood, precisions * unknowns + np.append(by_log_scale, by_offset)

    no_change = np.zeros(1 + n_classes)
    log_scale, *offsets = optimize.minimize(loss_and_gradient, no_change, jac=True, method="L-BFGS-B").x
    return float(np.exp(log_scale)), torch.tensor(offsets, dtype=logits.dtype).to(logits.device)


def _without_smoothing(probabilities: Tensor, smoothing: float) -> Tensor:
    """Take off the floor that a model learned to add to each probability, if it was trained on smoothed labels.

    Models in files of format version 1 were. A softplus takes it off softly, so that no probability becomes 0.
    """
    floor = smoothing / probabilities.shape[1]
    above_floor = functional.softplus(probabilities - floor, beta=4 / floor)  # it bends within a quarter of the floor
    return functional.normalize(above_floor, p=1)

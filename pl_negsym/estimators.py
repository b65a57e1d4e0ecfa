"""`QNNClassifier`: many circuits under a linear head, as a scikit-learn estimator."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor
from torch.nn import functional

from pl_negsym.checks import RANGE_SLACK, check_count
from pl_negsym.engines.limits import SizeError, require_memory
from pl_negsym.nn.ensemble import Ensemble
from pl_negsym.randomness import Stream, current_generator, drawing_from
from pl_negsym.training import fit

_PIECE_VALUES = 2**21
_SMOOTHING = 0.1
_SWAPPED_BITS = 0.15
_LEAST_BITS_TO_SWAP = 128  # in a short row, one bit can decide the class
_COUNTS = ("n_circuits", "qubits_per_column", "epochs", "batch_size")


def _pieces(X: Any) -> Iterator[NDArray]:
    """Dense blocks of rows, small enough that copies of them cost little memory."""
    step = max(1, _PIECE_VALUES // X.shape[1])
    for start in range(0, X.shape[0], step):
        piece = X[start : start + step]
        yield piece.toarray() if sparse.issparse(piece) else piece


def _two_levels(X: Any) -> tuple[float, float] | None:
    """The values that stand for 0 and 1, if `X` holds no others."""
    low, high = float(X.min()), float(X.max())
    low, high = (0.0, 1.0) if {low, high} <= {0, 1} else (low, high)
    return (low, high) if low < high and all(((p == low) | (p == high)).all() for p in _pieces(X)) else None


def _is_missing(label: Any) -> bool:
    try:
        return label is None or bool(label != label)
    except TypeError:  # pandas.NA
        return True


def _classes(y: NDArray) -> tuple[NDArray, NDArray]:
    """The distinct labels, sorted if they can be, and each row's index among them."""
    if y.dtype != object:
        if y.dtype.kind == "f":
            check_classification_targets(y)
        return np.unique(y, return_inverse=True)
    labels = list(dict.fromkeys(y))
    if all(isinstance(label, float) for label in labels):
        check_classification_targets(labels)
    with suppress(TypeError):
        labels = sorted(labels)
    index = {label: number for number, label in enumerate(labels)}
    return np.fromiter(labels, object), np.array([index[label] for label in y])


def _schedule(done: float) -> float:
    """A short warm-up, then a cosine."""
    return min(1, 0.04 + 10 * done) * (1 + math.cos(math.pi * done)) / 2


def _objective(module: Ensemble, x: Tensor, y: Tensor) -> Tensor:
    """Cross-entropy. Against overfitting, labels are smoothed and wide rows borrow bits from a neighbour."""
    if x.dtype == torch.bool and x.shape[1] >= _LEAST_BITS_TO_SWAP:
        swapped = torch.rand(x.shape[1], generator=current_generator()) < _SWAPPED_BITS
        x = x ^ (x ^ x.roll(1, 0)) & swapped
    return functional.cross_entropy(module(x), y, label_smoothing=_SMOOTHING)


class QNNClassifier(ClassifierMixin, BaseEstimator):
    """A classifier of bits or numbers: many QNNs side by side, under a classical linear head.

    Data that holds only two values, such as 0 and 1 or -1 and +1, is read as bits. In any other data, each
    column is standardised and squashed into (0, 1). A setting that is `None` follows the size of the data.

    Args:
        n_circuits: By default from 64 to 512 for bits, and to 128 for numbers.
        layers: Each circuit's layers, as for `QNN`.
        symmetric: Give x and 1 - x the same prediction. Input must then lie in [0, 1], and is not rescaled.
        qubits_per_column: With one qubit and one layer, logits are monotonic in each column on its own.
            By default 1 for bits or with `symmetric`, and otherwise from 4 down to 1 as the data widens.
        epochs: By default 35 for bits and 20 for numbers, or as many as make 400 to 8,000 steps.
        batch_size: By default from 32 to 256.
        lr: AdamW's peak rate for the angles, times the square root of the number of data qubits. The head's
            rate is proportional to it.
        weight_decay: AdamW's.
        backend: As for `QNN`. Give a name rather than a device where scikit-learn will clone the estimator.
        shots: As for `QNN`.
        random_state: Seeds the first weights, the order of rows and any shots. An integer or a generator.
        verbose: Show a progress bar.

    Attributes:
        classes_: The labels (classes,).
        module_: The trained `Ensemble`, in float64. It takes the rows that `encode` gives.
        history_: The `History` of training. It is not saved.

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
        lr: float = 0.07,
        weight_decay: float = 0.3,
        backend: Any = None,
        shots: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.n_circuits = n_circuits
        self.layers = layers
        self.symmetric = symmetric
        self.qubits_per_column = qubits_per_column
        self.epochs = epochs
        self.batch_size = batch_size
        self.lr = lr
        self.weight_decay = weight_decay
        self.backend = backend
        self.shots = shots
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.non_deterministic = self.shots is not None
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "module_")

    def _check_settings(self) -> None:
        for name in _COUNTS:
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), 1)
        for name, value in (("lr", self.lr), ("weight_decay", self.weight_decay)):
            if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
                raise ValueError(f"{name} must be a finite number of at least 0, but it is {value!r}.")
        if not isinstance(self.symmetric, bool | np.bool_):
            raise ValueError(f"symmetric must be True or False, but it is {self.symmetric!r}.")

    def _stream(self) -> Stream:
        if isinstance(self.random_state, Integral | None):
            return Stream(check_random_state(self.random_state))
        return Stream(self.random_state)

    def _validated(self, X: Any, *y: Any, reset: bool) -> Any:
        X = X.numpy(force=True) if isinstance(X, Tensor) else X
        return validate_data(self, X, *y, reset=reset, accept_sparse="csr")

    def _learn_scaling(self, X: Any) -> bool:
        """Set `_offset`, `_scale` and `_squash`, and tell whether `X` is bits."""
        levels = _two_levels(X)
        self._squash = levels is None and not self.symmetric
        if self._squash:
            scaler = StandardScaler()
            for piece in _pieces(X):
                scaler.partial_fit(np.ascontiguousarray(piece, float))
            self._offset, self._scale = scaler.mean_, scaler.scale_
            return False
        low, high = (0.0, 1.0) if levels is None or self.symmetric else levels
        self._offset, self._scale = np.full(X.shape[1], low), np.full(X.shape[1], high - low)
        return levels == (low, high)

    def _encode(self, piece: NDArray, copies: int) -> Tensor:
        """Rows in [0, 1], as booleans if they are bits."""
        low, high = self._offset[0], self._offset[0] + self._scale[0]
        if not self._squash and ((ones := piece == high) | (piece == low)).all():
            return torch.from_numpy(ones.repeat(copies, 1) if copies > 1 else ones)
        values = torch.from_numpy((piece - self._offset) / self._scale).double()
        if self._squash:  # a column's qubits are steepest at points a standard deviation apart, or closer
            reach = min(2, (copies - 1) / 2)
            shifted = values[..., None] - torch.linspace(-reach, reach, copies, dtype=torch.float64)
            return shifted.flatten(1).atan_().div_(math.pi).add_(0.5)
        if values.min() < -RANGE_SLACK or values.max() > 1 + RANGE_SLACK:
            found = f"must lie in [{low:g}, {high:g}], but it runs from {piece.min():g} to {piece.max():g}"
            if self.symmetric:
                raise ValueError(f"With symmetric=True, X {found}. Scale or threshold it yourself.")
            raise ValueError(f"The training data held two values, so X {found}. Prepare it in the same way.")
        return values.clamp_(0, 1).repeat_interleave(copies, 1)

    def _encode_all(self, X: Any, copies: int, dtype: torch.dtype) -> Tensor:
        shape = X.shape[0], X.shape[1] * copies
        job = f"A dense copy of {shape[0]:,} rows on {shape[1]:,} qubits"
        require_memory(math.prod(shape) * dtype.itemsize, job, "Use fewer rows or columns, as TruncatedSVD gives.")
        rows, start = torch.empty(shape, dtype=dtype), 0
        for piece in _pieces(X):
            rows[start : start + len(piece)] = self._encode(piece, copies)
            start += len(piece)
        return rows

    def _train(self, module: Ensemble, x: Tensor, y: Tensor) -> None:
        usual_epochs, usual_steps = (35, 128) if x.dtype == torch.bool else (20, 64)  # bits cost less
        batch_size = self.batch_size or min(max(32, len(x) // usual_steps), 256)
        steps = math.ceil(len(x) / batch_size)
        epochs = self.epochs or min(max(usual_epochs, math.ceil(400 / steps)), math.ceil(8000 / steps))
        circuits, head = module.circuits, module.head
        biases = [head.bias] if circuits.bias is None else [head.bias, circuits.bias]
        groups: list[dict[str, Any]] = [
            {"params": [circuits.weights], "lr": self.lr / math.sqrt(circuits.in_features)},
            {"params": [head.weight]},
            {"params": biases, "weight_decay": 0.0},
        ]
        head_rate = 16 * self.lr / max(64, circuits.out_features)
        optimizer = torch.optim.AdamW(groups, head_rate, weight_decay=self.weight_decay, fused=True)
        self.history_ = fit(
            module,
            (x, y),
            objective=_objective,
            epochs=epochs,
            batch_size=batch_size,
            optimizer=optimizer,
            schedule=_schedule,
            progress=self.verbose,
        )

    def fit(self, X: Any, y: Any) -> Self:
        """Train on `X` (rows, columns), an array, data frame or sparse matrix, and labels `y` (rows,)."""
        self.__dict__.pop("module_", None)  # a fit that fails must not leave old weights with a new scaling
        self._check_settings()
        if y is not None and not sparse.issparse(y) and any(map(_is_missing, np.asarray(y, object).flat)):
            raise ValueError("y holds a missing value (None, NaN or NA). Drop the rows that have no label.")
        X, y = self._validated(X, y, reset=True)
        self.classes_, labels = _classes(y)
        if len(self.classes_) < 2:
            raise ValueError(f"y must hold at least two classes, but it holds one class, {self.classes_[0]}.")
        bits, (n_rows, n_columns) = self._learn_scaling(X), X.shape
        copies = self.qubits_per_column or (min(math.ceil(192 / n_columns), 4) if self._squash else 1)
        n_circuits = self.n_circuits or min(max(64, n_rows // 32), 512 if bits else 128)
        with drawing_from(self._stream()), torch.inference_mode(False):
            settings = {"symmetric": bool(self.symmetric), "backend": self.backend, "shots": self.shots}
            try:
                module = Ensemble(n_columns * copies, len(self.classes_), n_circuits, self.layers, **settings)
            except SizeError as error:
                error.add_note(f"That is for n_circuits={n_circuits} and qubits_per_column={copies}.")
                raise
            x = self._encode_all(X, copies, torch.bool if bits else torch.float32)
            self._train(module, x, torch.from_numpy(labels))
            module.zero_grad()
            # In float64, a row's result does not depend on the rows beside it.
            self.module_ = module.double().eval()
        return self

    @property
    def _copies(self) -> int:
        return self.module_.in_features // self.n_features_in_

    def encode(self, X: Any) -> Tensor:
        """`X` (rows, columns) as the values in [0, 1] that the circuits get: (rows, data qubits)."""
        check_is_fitted(self)
        return self._encode_all(self._validated(X, reset=False), self._copies, torch.float64)

    @torch.no_grad()
    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """The probability (rows, classes) of each of `classes_`."""
        check_is_fitted(self)
        pieces = _pieces(self._validated(X, reset=False))
        with drawing_from(self._stream() if self.module_.circuits.shots else None):
            logits = torch.cat([self.module_(self._encode(piece, self._copies)) for piece in pieces])
        # Label smoothing taught the model to add a floor to every probability. Take it off, softly.
        floor = _SMOOTHING / logits.shape[1]
        excess = functional.softplus(logits.softmax(1) - floor, beta=4 / floor)
        return (excess / excess.sum(1, keepdim=True)).numpy(force=True)

    def predict(self, X: Any) -> NDArray:
        """The likeliest label of each row."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. Unlike scikit-learn's, it takes labels of any type."""
        predicted, y = self.predict(X), column_or_1d(y)
        check_consistent_length(predicted, y, sample_weight)
        return float(np.average(predicted == y, weights=sample_weight))

    def architecture(self) -> dict[str, Any]:
        """What `save` keeps beside the tensors. The backend is left out."""
        check_is_fitted(self)
        settings = {name: value for name, value in self.get_params().items() if name != "backend"}
        if not isinstance(self.random_state, Integral):
            settings["random_state"] = None
        kind = self.classes_.dtype.kind
        labels = self.classes_.astype({"S": str, "M": int, "m": int}.get(kind, self.classes_.dtype)).tolist()
        for label in labels:
            if type(label.item() if isinstance(label, np.generic) else label) not in (str, int, float, bool):
                raise TypeError(
                    f"A file holds no code, so it cannot hold labels of type {type(label).__name__}. "
                    "Fit on strings or numbers."
                )
        names = getattr(self, "feature_names_in_", None)
        fitted = {
            "module": self.module_,
            "labels": labels,
            "label_dtype": self.classes_.dtype.str,
            "names": None if names is None else names.tolist(),
            "squash": self._squash,
        }
        return {**settings, "fitted": fitted}

    @classmethod
    def from_architecture(cls, fitted: Mapping[str, Any], **settings: Any) -> Self:
        """The classifier that `architecture` describes. `load_state_dict` completes it."""
        self = cls(**settings)
        self.module_, self._squash = fitted["module"].eval(), fitted["squash"]
        self.classes_ = np.array(fitted["labels"], fitted["label_dtype"])
        if fitted["names"] is not None:
            self.feature_names_in_ = np.array(fitted["names"], object)
        return self

    def state_dict(self) -> dict[str, Tensor]:
        """The module's weights, and the scaling."""
        check_is_fitted(self)
        return {**self.module_.state_dict(), "scaling": torch.from_numpy(np.stack([self._offset, self._scale]))}

    def load_state_dict(self, state: Mapping[str, Tensor], assign: bool = False) -> None:
        """Take what `state_dict` gave."""
        weights = dict(state)
        scaling = weights.pop("scaling").numpy()
        self.module_.load_state_dict(weights, assign=assign)
        (self._offset, self._scale), self.n_features_in_ = scaling, scaling.shape[1]

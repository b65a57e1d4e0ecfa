"""All that the classifier and the regressor share: everything but the loss and the head."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from pl_negsym.checks import check_count
from pl_negsym.engines.limits import SizeError
from pl_negsym.engines.precision import has_float64
from pl_negsym.estimators.encoding import Encoding
from pl_negsym.estimators.selection import TOO_FEW_ROWS, Calibrate, best_run
from pl_negsym.estimators.table import Table, as_array_like, in_order, read_table
from pl_negsym.estimators.training import RowLosses, Rows, Trainer
from pl_negsym.nn.ensemble import Ensemble
from pl_negsym.plugin.simulators import OURS
from pl_negsym.plugin.star_circuit import parse_layers
from pl_negsym.randomness import Stream, drawing_from

_COUNTS = ("n_circuits", "qubits_per_column", "epochs", "batch_size")
_MOST_ROWS_TO_MERGE = 1000  # finding the repeated rows of a larger table would cost more than it is worth


def checked_weights(sample_weight: Any, n_rows: int) -> NDArray[np.float64]:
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


def _merged_if_few(table: Table, targets: NDArray, weights: NDArray) -> tuple[Table, NDArray, NDArray]:
    """A table of only a few distinct rows as those, sorted, each with the sum of its weights.

    Then a weight of 2 gives exactly what a repeated row gives, and their order does not matter.
    """
    if table.n_rows > _MOST_ROWS_TO_MERGE:
        return table, targets, weights
    codes = [np.unique(texts, return_inverse=True)[1] for texts in table.texts.values()]
    numbers = np.concatenate([piece.numbers for piece in table.pieces()])
    keys = np.column_stack([np.nan_to_num(numbers, nan=np.inf), *codes, targets]) + 0.0  # -0.0 becomes 0.0
    as_bytes = np.ascontiguousarray(keys).view(f"V{keys.itemsize * keys.shape[1]}").ravel()
    _, first, inverse = np.unique(as_bytes, return_index=True, return_inverse=True)
    if len(first) > TOO_FEW_ROWS:
        return table, targets, weights
    order = np.lexsort(keys[first].T)  # by value, so that bits and spins come in the same order
    return table.rows(first[order]), targets[first[order]], np.bincount(inverse, weights)[order]


class QNNEstimator(BaseEstimator):
    """Many QNNs side by side, under a classical linear head. A setting that is `None` follows the data.

    Args:
        n_circuits: By default 96, or up to 512 for many rows of many bits.
        layers: Each circuit's layers, as for `QNN`.
        symmetric: Give a row and its negation the same prediction. `X` must then hold two values, or lie in [0, 1],
            where negation is 1 - x, or in [-1, 1], where it is -x.
        qubits_per_column: For each column that is no category. By default 1 for bits, and for numbers from 8 down to 1
            as there are more of them.
        epochs: By default as many as make 6 sqrt(rows) steps, and at least 200.
        batch_size: By default about 128, or 256 from 4,000 rows.
        lr: AdamW's peak rate for the angles, times the spread of a row's spins. The head's rate is proportional to it.
        weight_decay: AdamW's. By default it follows the number of rows, and a small table chooses it on held-out rows.
        backend: As for `QNN`. Give a name rather than a device where scikit-learn will clone the estimator.
        shots: As for `QNN`.
        noise: As for `QNN`.
        device: The torch device to train and predict on. Predictions are always NumPy's arrays.
        random_state: Seeds the first weights, the order of rows and any shots. An integer or a generator.
        verbose: Show a progress bar for each run.

    Attributes:
        module_: The trained `Ensemble`, in float64. It takes the rows that `encode` gives.
        encoding_: How each column was read; see `Encoding`.
        history_: The `History` of the run that was kept. It is not saved.
    """

    module_: Ensemble
    encoding_: Encoding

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
        backend: Any = None,
        shots: int | None = None,
        noise: Any = None,
        device: torch.device | str | None = None,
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
        self.noise = noise
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = True
        tags.non_deterministic = self.shots is not None
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "module_")

    def _check_settings(self) -> None:
        for name in _COUNTS:
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), 1)
        for name, value in (("lr", self.lr), ("weight_decay", self.weight_decay or 0)):
            if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
                raise ValueError(f"{name} must be a finite number of at least 0, but it is {value!r}.")
        if not isinstance(self.symmetric, bool | np.bool_):
            raise ValueError(f"symmetric must be True or False, but it is {self.symmetric!r}.")

    def _stream(self) -> Stream:
        if isinstance(self.random_state, Integral | None):
            return Stream(check_random_state(self.random_state))
        return Stream(self.random_state)

    def _training_table(self, X: Any, y: Any) -> Table:
        """Begin a fit."""
        self.__dict__.pop("module_", None)  # a fit that fails must not leave old weights with a new encoding
        self._check_settings()
        X = as_array_like(X)
        validate_data(self, X, y, skip_check_array=True)
        check_consistent_length(X, y)
        return read_table(X)

    def _table(self, X: Any) -> Table:
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        X = as_array_like(in_order(X, None if names is None else names.tolist()))
        validate_data(self, X, reset=False, skip_check_array=True)
        return read_table(X, self.encoding_.text_columns)

    @staticmethod
    def _rows_that_count(table: Table, targets: NDArray, weights: NDArray) -> tuple[Table, NDArray, NDArray]:
        """Without the rows of weight zero. The weights then have a mean of 1."""
        if not weights.any():
            raise ValueError("Every row has the weight zero, so there is nothing to fit.")
        if not weights.all():
            table, targets, weights = table.rows(weights > 0), targets[weights > 0], weights[weights > 0]
        table, targets, weights = _merged_if_few(table, targets, weights)
        return table, targets, weights / weights.mean()

    def _ensemble(self, n_outputs: int, n_circuits: int) -> Ensemble:
        settings = {
            "symmetric": bool(self.symmetric),
            "backend": self.backend,
            "shots": self.shots,
            "noise": self.noise,
        }
        try:
            return Ensemble(self.encoding_.n_qubits, n_outputs, n_circuits, self.layers, **settings)
        except SizeError as error:
            error.add_note(f"That is for n_circuits={n_circuits} and qubits_per_column={self.encoding_.copies}.")
            raise

    @torch.inference_mode(False)
    def _train(
        self,
        table: Table,
        targets: NDArray,
        weights: NDArray,
        loss: RowLosses,
        first_outputs: NDArray,
        calibrate: Calibrate | None = None,
    ) -> Ensemble:
        """Learn the encoding, and then an ensemble whose outputs start as `first_outputs`."""
        self.encoding_ = Encoding.learn(table, symmetric=bool(self.symmetric), copies=self.qubits_per_column)
        device = torch.device(self.device or "cpu")
        x = self.encoding_.of_all(table, torch.float32).to(device)
        y = torch.from_numpy(targets)
        y = (y.float() if y.is_floating_point() else y).to(device)
        row_weights = None if (weights == weights[0]).all() else torch.from_numpy(weights).float().to(device)
        is_ideal = self.backend in (None, OURS) and self.shots is None and self.noise is None
        trainer = Trainer(
            build=lambda n_circuits: self._ensemble(len(first_outputs), n_circuits),
            loss=loss,
            first_outputs=torch.from_numpy(first_outputs).float(),
            is_plain=is_ideal and parse_layers(self.layers) == ("ZZ",),
            **{
                name: getattr(self, name)
                for name in ("n_circuits", "epochs", "batch_size", "lr", "weight_decay", "verbose")
            },
        )
        with drawing_from(self._stream()):
            best = best_run(trainer, Rows(x, y, row_weights), calibrate)
        self.history_ = best.trained.history
        ensemble = best.trained.finished()
        with torch.no_grad():
            ensemble.head.weight *= best.scale
            ensemble.head.bias.mul_(best.scale).add_(best.offset)
        # In float64, a row's result does not depend on the rows beside it.
        return (ensemble if has_float64(x.device) else ensemble.cpu()).double().eval()

    def encode(self, X: Any) -> Tensor:
        """`X` (rows, columns) as the values in [0, 1] that the circuits get: (rows, data qubits)."""
        table = self._table(X)
        return self.encoding_.of_all(table, torch.float64).double()

    @torch.no_grad()
    def _outputs(self, X: Any) -> Tensor:
        """The head's (rows, outputs), on the CPU."""
        pieces = self._table(X).pieces()
        with drawing_from(self._stream() if self.module_.circuits.shots else None):
            return torch.cat([self.module_(self.encoding_(piece, torch.float64)).cpu() for piece in pieces])

    def _fitted(self) -> dict[str, Any]:
        """What `fit` has learned, apart from the module's weights. A subclass adds its own."""
        names = getattr(self, "feature_names_in_", None)
        return {
            "module": self.module_,
            "encoding": asdict(self.encoding_),
            "names": None if names is None else names.tolist(),
        }

    def _restore(self, fitted: Mapping[str, Any]) -> None:
        """Take what `_fitted` gave."""
        self.module_ = fitted["module"].eval()
        self.encoding_ = Encoding(**fitted["encoding"])
        self.n_features_in_ = len(self.encoding_.offset)
        if fitted["names"] is not None:
            self.feature_names_in_ = np.array(fitted["names"], object)

    def architecture(self) -> dict[str, Any]:
        """What `save` keeps beside the tensors. The backend and the device are left out."""
        check_is_fitted(self)
        settings = {name: value for name, value in self.get_params().items() if name not in ("backend", "device")}
        if not isinstance(self.random_state, Integral):
            settings["random_state"] = None
        return {**settings, "fitted": self._fitted()}

    @classmethod
    def from_architecture(cls, fitted: Mapping[str, Any], **settings: Any) -> Self:
        """The estimator that `architecture` describes. `load_state_dict` completes it."""
        estimator = cls(**settings)
        estimator._restore(fitted)
        return estimator

    def state_dict(self) -> dict[str, Tensor]:
        """The module's weights."""
        check_is_fitted(self)
        return self.module_.state_dict()

    def load_state_dict(self, state: Mapping[str, Tensor], assign: bool = False) -> None:
        """Take what `state_dict` gave."""
        self.module_.load_state_dict(state, assign=assign)

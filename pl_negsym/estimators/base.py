"""All that the classifier and the regressor share: everything but the loss and the head."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import asdict
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from pl_negsym.checks import check_count
from pl_negsym.engines.limits import SizeError
from pl_negsym.engines.precision import has_float64
from pl_negsym.estimators.encoding import Encoding
from pl_negsym.estimators.row_weights import Weights
from pl_negsym.estimators.selection import Calibrate, best_run
from pl_negsym.estimators.table import Table, TableLike, checked_input, in_order, read_table
from pl_negsym.estimators.training import Rows, TorchLoss, Trainer
from pl_negsym.nn.backend_settings import BackendLike, NoiseLike
from pl_negsym.nn.ensemble import Ensemble
from pl_negsym.plugin.other_devices import OURS
from pl_negsym.plugin.star_circuit import parse_layers
from pl_negsym.randomness import Seed, Stream, drawing_from

_COUNT_SETTINGS = ("n_circuits", "qubits_per_column", "epochs", "batch_size")


class QNNEstimator(BaseEstimator):
    """The base of `QNNClassifier` and `QNNRegressor`: many QNNs side by side, under a classical linear head.

    A setting that is `None` is chosen to suit the data.

    Args:
        n_circuits: The number of QNN circuits. By default 96, or up to 512 for many rows of many bits.
        layers: Each circuit's layers, as for `QNN`.
        symmetric: Give a row and its negation the same prediction. `X` must then hold two values, or lie in [0, 1],
            where negation is 1 - x, or in [-1, 1], where it is -x.
        qubits_per_column: The number of qubits for each column that is no category. By default 1 for bits, and for
            numbers from 8 down to 1 as there are more columns of them.
        epochs: Passes over the rows. By default as many as make 6 sqrt(rows) steps, and at least 200.
        batch_size: Rows in a step. By default about 128, or 256 from 4,000 rows.
        lr: AdamW's peak rate for the angles, times the spread of a row's spins. The head's rate is proportional to it.
        weight_decay: AdamW's weight decay. By default it follows the number of rows, and a small table chooses it on
            held-out rows.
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
        backend: BackendLike = None,
        shots: int | None = None,
        noise: NoiseLike = None,
        device: torch.device | str | None = None,
        random_state: Seed | None = None,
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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = True
        tags.non_deterministic = self.shots is not None
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "module_")

    def _stream(self) -> Stream:
        """The random numbers that `random_state` stands for. Integers and `None` mean what they do in scikit-learn."""
        if self.random_state is None or isinstance(self.random_state, Integral):
            return Stream(check_random_state(self.random_state))
        return Stream(self.random_state)

    # Fitting

    def _begin_fit(self, X: TableLike, y: ArrayLike) -> Table:
        """Forget any earlier fit, check the settings and the data, and read `X`."""
        self.__dict__.pop("module_", None)  # a fit that fails must not leave old weights with a new encoding
        self._check_settings()
        X = checked_input(X)
        validate_data(self, X, y, skip_check_array=True)
        check_consistent_length(X, y)
        return read_table(X)

    def _check_settings(self) -> None:
        for name in _COUNT_SETTINGS:
            count = getattr(self, name)
            if count is not None:
                check_count(name, count, 1)
        _check_rate("lr", self.lr)
        _check_rate("weight_decay", self.weight_decay or 0)
        if not isinstance(self.symmetric, bool | np.bool_):
            raise ValueError(f"symmetric must be True or False, but it is {self.symmetric!r}.")

    @torch.inference_mode(False)
    def _train(
        self,
        table: Table,
        targets: np.ndarray,
        weights: Weights,
        loss: TorchLoss,
        first_outputs: np.ndarray,
        calibrate: Calibrate | None = None,
    ) -> Ensemble:
        """Learn `encoding_`, and then train an ensemble on the encoded rows.

        Args:
            table: The training rows.
            targets: Class indices (rows,), or standardised values (rows, outputs).
            weights: The rows' weights, with a mean of 1.
            loss: What to minimise.
            first_outputs: What the model starts by giving for every row: (outputs,).
            calibrate: For a classifier, how to correct its logits on held-out rows.
        """
        self.encoding_ = Encoding.learn(table, symmetric=bool(self.symmetric), copies=self.qubits_per_column)
        rows = self._encoded_rows(table, targets, weights)
        trainer = self._trainer(loss, first_outputs)
        with drawing_from(self._stream()):
            best = best_run(trainer, rows, calibrate)
        self.history_ = best.trained.history

        ensemble = best.trained.finished()
        with torch.no_grad():  # the calibration becomes part of the head
            ensemble.head.weight *= best.scale
            ensemble.head.bias.mul_(best.scale).add_(best.offset)
        # In float64, a row's result does not depend on the rows beside it.
        if not has_float64(rows.x.device):
            ensemble = ensemble.cpu()
        return ensemble.double().eval()

    def _encoded_rows(self, table: Table, targets: np.ndarray, weights: Weights) -> Rows:
        """The training data as tensors on the estimator's device, in single precision."""
        device = torch.device(self.device or "cpu")
        x = self.encoding_.encode_table(table, torch.float32).to(device)
        y = torch.from_numpy(targets)
        if y.is_floating_point():
            y = y.float()
        y = y.to(device)
        if (weights == weights[0]).all():
            return Rows(x, y)
        return Rows(x, y, torch.from_numpy(weights).float().to(device))

    def _trainer(self, loss: TorchLoss, first_outputs: np.ndarray) -> Trainer:
        is_ideal = self.backend in (None, OURS) and self.shots is None and self.noise is None
        return Trainer(
            build=functools.partial(self._ensemble, len(first_outputs)),
            loss=loss,
            first_outputs=torch.from_numpy(first_outputs).float(),
            trains_as_cosines=is_ideal and parse_layers(self.layers) == ("ZZ",),
            n_circuits=self.n_circuits,
            epochs=self.epochs,
            batch_size=self.batch_size,
            lr=self.lr,
            weight_decay=self.weight_decay,
            verbose=self.verbose,
        )

    def _ensemble(self, n_outputs: int, n_circuits: int) -> Ensemble:
        """A new, untrained ensemble for the qubits of `encoding_`."""
        try:
            return Ensemble(
                self.encoding_.n_qubits,
                n_outputs,
                n_circuits,
                self.layers,
                symmetric=bool(self.symmetric),
                backend=self.backend,
                shots=self.shots,
                noise=self.noise,
            )
        except SizeError as error:
            error.add_note(f"That is for n_circuits={n_circuits} and qubits_per_column={self.encoding_.copies}.")
            raise

    # Predicting

    def encode(self, X: TableLike) -> Tensor:
        """The inputs that the circuits get for some rows, and that `module_` therefore takes.

        Args:
            X: Rows (rows, columns), with the columns that `fit` saw.

        Returns:
            Values in [0, 1]: (rows, data qubits).
        """
        table = self._read_as_in_training(X)
        return self.encoding_.encode_table(table, torch.float64).double()

    @torch.no_grad()
    def _outputs(self, X: TableLike) -> Tensor:
        """The head's outputs (rows, outputs), on the CPU."""
        table = self._read_as_in_training(X)
        stream = self._stream() if self.module_.circuits.shots else None
        outputs = []
        with drawing_from(stream):
            for piece in table.pieces():
                x = self.encoding_.encode_piece(piece, torch.float64)
                outputs.append(self.module_(x).cpu())
        return torch.cat(outputs)

    def _read_as_in_training(self, X: TableLike) -> Table:
        """Check that `X` has the columns that `fit` saw, and read each as the kind that it was then."""
        check_is_fitted(self)
        names = self._column_names()
        if names is not None:
            X = in_order(X, names)
        X = checked_input(X)
        validate_data(self, X, reset=False, skip_check_array=True)
        return read_table(X, self.encoding_.text_columns)

    def _column_names(self) -> list[str] | None:
        """The names of the columns that `fit` saw, if they had any."""
        names = getattr(self, "feature_names_in_", None)
        return None if names is None else names.tolist()

    # Saving

    def _fitted(self) -> dict[str, Any]:
        """What `fit` has learned, apart from the module's weights. A subclass adds its own."""
        return {"module": self.module_, "encoding": asdict(self.encoding_), "names": self._column_names()}

    def _restore(self, fitted: Mapping[str, Any]) -> None:
        """Take what `_fitted` gave."""
        self.module_ = fitted["module"].eval()
        self.encoding_ = Encoding(**fitted["encoding"])
        self.n_features_in_ = len(self.encoding_.offset)
        if fitted["names"] is not None:
            self.feature_names_in_ = np.array(fitted["names"], object)

    def architecture(self) -> dict[str, Any]:
        """The settings and the fitted state that `save` keeps beside the tensors, without the backend and device."""
        check_is_fitted(self)
        settings = {name: value for name, value in self.get_params().items() if name not in ("backend", "device")}
        if not isinstance(self.random_state, Integral):  # a file cannot hold a generator
            settings["random_state"] = None
        return {**settings, "fitted": self._fitted()}

    @classmethod
    def from_architecture(cls, fitted: Mapping[str, Any], **settings: Any) -> Self:
        """The estimator that `architecture` describes. `load_state_dict` completes it.

        Args:
            fitted: The entry of that name.
            **settings: The other entries, which are arguments of the constructor.
        """
        estimator = cls(**settings)
        estimator._restore(fitted)
        return estimator

    def state_dict(self) -> dict[str, Tensor]:
        """The weights of `module_`."""
        check_is_fitted(self)
        return self.module_.state_dict()

    def load_state_dict(self, state: Mapping[str, Tensor], assign: bool = False) -> None:
        """Put weights into `module_`.

        Args:
            state: What `state_dict` gave.
            assign: Take the tensors themselves, with their dtype, and do not copy their values.
        """
        self.module_.load_state_dict(state, assign=assign)


def _check_rate(name: str, value: object) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise ValueError(f"{name} must be a finite number of at least 0, but it is {value!r}.")

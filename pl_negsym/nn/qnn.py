"""The quantum neural network with negational symmetry.

A call takes one of two ways. On our own device it goes straight to an engine; see `readout`. On any other backend, or
if a subclass has changed the circuit, `QNN.circuit` runs in a QNode.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import pennylane as qp
import torch
from numpy.typing import ArrayLike
from pennylane.measurements import ExpectationMP
from pennylane.typing import TensorLike
from torch import Tensor, nn

from pl_negsym.checks import check_count
from pl_negsym.engines.cached_arrays import indices
from pl_negsym.engines.precision import in_double, rounds_products
from pl_negsym.engines.star.qnn import are_bits
from pl_negsym.nn import pruning
from pl_negsym.nn.backend_settings import BackendLike, NoiseLike
from pl_negsym.nn.qnn_checks import check_columns, check_pauli, check_range
from pl_negsym.nn.quantum import QuantumModule
from pl_negsym.nn.readout import ReadoutRouter
from pl_negsym.nn.sampled_readout import SampledReadout
from pl_negsym.plugin.backend import Backend
from pl_negsym.plugin.options import KEEP, DiffMethod
from pl_negsym.plugin.star_circuit import PAULI_OBSERVABLES, StarCircuit, parse_layers
from pl_negsym.randomness import Seed, current_generator, drawing_from, seeded
from pl_negsym.tensors import as_real_tensor, check_values, eager
from pl_negsym.training.batches import Data
from pl_negsym.training.losses import Loss

# A step of Adam can move the output's phase by the learning rate times the number of data qubits.
_PHASE_PER_STEP = 1.2  # in radians. A rough value: it should be near 1
_HIGHEST_LR = 0.1  # for the narrowest circuits


class QNN(QuantumModule):
    """A quantum neural network: circuits in which each data qubit interacts with one readout qubit.

    Each input sets one data qubit, and each output is the expectation of the readout qubit of a circuit of its own.
    See `StarCircuit` for the gates.

        f(x) = <readout on wire 0>,  in [-1, 1]

    With the Z readout and no bias, f(x) = f(1 - x) whatever the weights. That is the negational symmetry.

    Args:
        in_features: The number of inputs in a row. Each is a bit, or a grey value in [0, 1].
        out_features: The number of independent circuits.
        layers: `"XX"` and `"ZZ"` layers in order, joined by hyphens.
        readout: The Pauli measured on the readout qubit: `"X"`, `"Y"` or `"Z"`.
        bias: Add a trainable RZ on the readout qubit, which breaks the symmetry.
        inputs: The columns of a row that get a data qubit, in order. By default all do. `pruned` chooses them.
        backend: A PennyLane device or its name, or a Qiskit backend. `None` is `"negsym.qubit"`.
        shots: Shots for each circuit; `None` is exact.
        diff_method: As for `qp.QNode`.
        noise: A `Noise` or a `qp.NoiseModel`.
        device: The torch device of the weights.
        dtype: The dtype of the weights: `torch.float32` or `torch.float64`.

    Attributes:
        weights: Angles (out_features, n_layers, data qubits), in radians.
        bias: Angles (out_features,), or `None`.

    Examples:
        >>> qnn = QNN(784)
        >>> x = torch.rand(32, 784) > 0.5
        >>> qnn(x).shape, torch.allclose(qnn(x), qnn(~x))
        (torch.Size([32, 1]), True)
    """

    weights: nn.Parameter
    bias: nn.Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int = 1,
        layers: str | Sequence[str] = "XX-ZZ",
        *,
        readout: str = "Z",
        bias: bool = False,
        inputs: Iterable[int] | None = None,
        backend: BackendLike = None,
        shots: int | None = None,
        diff_method: DiffMethod = "best",
        noise: NoiseLike = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.in_features = check_count("in_features", in_features, 1)
        self.out_features = check_count("out_features", out_features, 1)
        self.inputs = None if inputs is None else check_columns(inputs, self.in_features)
        self._input_indices = None if self.inputs is None else indices(self.inputs)
        self._n_data_qubits = self.in_features if self.inputs is None else len(self.inputs)
        self._layers = parse_layers(layers)
        self._readout = check_pauli("readout", readout)
        self._has_bias = bool(bias)
        super().__init__(
            circuit=None,
            weight_shapes={},
            wires=self._n_data_qubits + 1,
            broadcast=True,
            backend=backend,
            shots=shots,
            diff_method=diff_method,
            noise=noise,
            dtype=dtype,
        )
        # This comes before the weights, so that a QNN that is too large is refused before anything is allocated.
        self._router = self._make_router(dtype or torch.get_default_dtype())

        shape = (self.out_features, len(self._layers), self._n_data_qubits)
        self.weights = nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        if bias:
            self.bias = nn.Parameter(torch.empty(self.out_features, device=device, dtype=dtype))
        else:
            self.register_parameter("bias", None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new angles of scale 1 / sqrt(data qubits * n_layers). Larger ones make a wide circuit output 0."""
        generator = current_generator(self.weights.device)
        angles_per_circuit = self.weights[0].numel()
        nn.init.normal_(self.weights, std=angles_per_circuit**-0.5, generator=generator)
        if self.bias is not None:  # at a bias of 0 the model is still symmetric, which is a saddle point
            nn.init.uniform_(self.bias, math.pi / 4, 3 * math.pi / 4, generator)

    @property
    def suggested_lr(self) -> float:
        """A learning rate for Adam, which `fit` takes by default. It falls as the circuit gets wider."""
        return min(_HIGHEST_LR, _PHASE_PER_STEP / self._n_data_qubits)

    @property
    def layers(self) -> str:
        """The layers, such as `"XX-ZZ"`."""
        return "-".join(self._layers)

    @property
    def readout(self) -> str:
        """The Pauli measured on the readout qubit."""
        return self._readout

    # The circuit

    def circuit(
        self,
        x: TensorLike,
        weights: TensorLike | None = None,
        bias: TensorLike | None = None,
        *,
        basis: str | None = None,
    ) -> ExpectationMP | list[ExpectationMP]:
        """Apply one output's gates and return its measurement, as a quantum function does inside a QNode.

        Args:
            x: One row (in_features,), or a batch (rows, in_features).
            weights: The output's angles (n_layers, data qubits). By default those of the first output.
            bias: The output's bias, if the QNN has one. By default that of the first output.
            basis: Measure this Pauli on every data qubit, in place of the readout.
        """
        weights, bias = self._angles_of_one_output(weights, bias)
        if self.inputs is not None:
            x = [x[column] for column in self.inputs] if isinstance(x, list | tuple) else x[..., list(self.inputs)]

        wires = range(self._n_data_qubits + 1)
        StarCircuit(x, weights, bias, wires=wires, layers=self._layers, noise=self.backend.plain_noise)
        if basis is None:
            return qp.expval(PAULI_OBSERVABLES[self.readout](0))
        return [qp.expval(PAULI_OBSERVABLES[basis](wire)) for wire in wires[1:]]

    def _angles_of_one_output(
        self, weights: TensorLike | None, bias: TensorLike | None
    ) -> tuple[TensorLike, TensorLike | None]:
        """The arguments of `circuit` with their defaults filled in, and without an axis for a single output."""
        if bias is None and self.bias is not None:
            if weights is not None and self.out_features > 1:
                raise ValueError("This QNN has a bias for each output. Pass qnn.bias[o] beside qnn.weights[o].")
            bias = self.bias[0]
        if weights is None:
            weights = self.weights[0]
        if qp.math.ndim(weights) == 3 and len(weights) == 1:
            weights = weights[0]
        if bias is not None and tuple(qp.math.shape(bias)) == (1,):
            bias = bias[0]
        return weights, bias

    def _is_template(self) -> bool:
        return type(self).circuit is QNN.circuit

    # Running it

    @eager
    def forward(self, x: ArrayLike) -> Tensor:
        """The expectation of each circuit's readout qubit or, with shots, its mean over them.

        Args:
            x: Bits, or grey values in [0, 1]: (..., in_features).

        Returns:
            Values in [-1, 1]: (..., out_features).
        """
        x = as_real_tensor(x)
        weights: Tensor = self.weights
        bias: Tensor | None = self.bias
        dtype = weights.dtype
        rows, on_bits = self._checked_rows(x, weights)

        needs_double = rounds_products(weights)  # torch may be set to TF32, which is too coarse for a sum of angles
        if needs_double:
            weights = weights.double()
            bias = None if bias is None else bias.double()

        if self._router is None:
            outputs = self._run_qnode(x, basis=None).squeeze(-1)
        elif self.backend.shots:
            readout = self._router.choose(rows, dtype, on_bits)
            with drawing_from(self.backend.stream):
                outputs = SampledReadout.apply(readout, self.backend.shots, rows, weights, bias)
        else:
            outputs = self._router.choose(rows, dtype, on_bits).expectation(rows, weights, bias, on_bits)

        if needs_double:
            outputs = outputs.float()
        if x.ndim == 2:  # the usual case, where even a reshape would be a noticeable share of a step
            return outputs
        return outputs.reshape(*x.shape[:-1], self.out_features)

    @eager
    def features(self, x: ArrayLike, basis: str = "Z") -> Tensor:
        """The expectation of a Pauli on each data qubit at the end of the circuit: the representation of the input.

        With shots, all the qubits of a circuit are measured in the same shots.

        Args:
            x: Bits, or grey values in [0, 1]: (..., in_features).
            basis: The Pauli: `"X"`, `"Y"` or `"Z"`.

        Returns:
            Values in [-1, 1]: (..., out_features, data qubits).
        """
        x = as_real_tensor(x)
        basis = check_pauli("basis", basis)
        rows, on_bits = self._checked_rows(x, self.weights)
        if self._router is None or self.shots:
            features = self._run_qnode(x, basis)
        else:
            readout = self._router.choose(rows, self.weights.dtype, on_bits, basis)
            features = readout.features(rows, self.weights, self.bias, on_bits, basis)
        return features.reshape(*x.shape[:-1], self.out_features, self._n_data_qubits)

    def columns_in_use(self, x: Tensor) -> Tensor:
        """Pick the columns that have a data qubit, which `inputs` lists.

        Args:
            x: Whole rows (..., in_features).

        Returns:
            The data qubits' inputs (..., data qubits).
        """
        if self._input_indices is None:
            return x
        return x.index_select(-1, self._input_indices.tensor_like(self.weights).to(x.device))

    def _checked_rows(self, x: Tensor, weights: Tensor) -> tuple[Tensor, bool]:
        """`x` as (rows, data qubits) on the device of the weights, and whether it holds only bits."""
        if x.ndim == 0 or x.shape[-1] != self.in_features:
            raise ValueError(
                f"x must have shape (..., {self.in_features}), but it has {tuple(x.shape)}. "
                "Flatten each image with x.flatten(1), or set in_features to the length of a row."
            )
        if weights.dtype.itemsize < torch.float32.itemsize:
            raise TypeError(f"A QNN's angles need float32 or float64, not {weights.dtype}. Call .float() on it.")
        if x.ndim != 2:
            x = x.reshape(-1, self.in_features)
        rows = self.columns_in_use(x).to(weights.device)
        on_bits = are_bits(rows)
        if not on_bits:
            check_values(rows, check_range)
        return rows, on_bits

    def _run_qnode(self, x: Tensor, basis: str | None) -> Tensor:
        """Run `circuit` on the backend once for each output: (rows, out_features, measurements)."""
        circuit = functools.partial(self.circuit, basis=basis)
        rows = x.reshape(-1, self.in_features).to(self.weights)
        parameters = [self.weights] if self.bias is None else [self.weights, self.bias]
        angles_by_output = list(zip(*parameters, strict=True))
        if self.backend.is_remote and len(rows):  # all the outputs go in one job
            calls = [(rows, *angles) for angles in angles_by_output]
            results = self.backend.run_all(circuit, calls, len(rows))
        else:
            results = [self.run_rows(circuit, rows, *angles) for angles in angles_by_output]
        return torch.stack(results, 1)

    def _use_backend(self, backend: Backend) -> None:
        super()._use_backend(backend)
        if hasattr(self, "weights"):  # until then, the constructor has yet to make the first router
            self._router = self._make_router(self.weights.dtype)

    def _make_router(self, dtype: torch.dtype) -> ReadoutRouter | None:
        """What chooses an engine for each call, or `None` if calls must go through a QNode."""
        if not (self.backend.skips_tape and self._is_template()):
            return None
        return ReadoutRouter(
            self.backend, self._n_data_qubits, self.out_features, self._layers, self._has_bias, self._readout, dtype
        )

    # Pruning

    def pruned(
        self, n_inputs: int, data: Data, loss: str | Loss | None = None, *, seed: Seed | None = None, **options: Any
    ) -> QNN:
        """A new QNN that takes the same rows, and has qubits for only the `n_inputs` columns that matter most.

        It has the same symmetry, backend, shots and noise. Columns go in stages, and after each the rest are retrained,
        exactly and without noise on the default simulator. This QNN stays as it is.

        Args:
            n_inputs: The number of columns to keep. `inputs` then lists them.
            data: Training data, as for `fit`.
            loss: What to retrain on. By default the new QNN learns to give this one's outputs, which needs no labels.
            seed: As for `fit`.
            **options: Further arguments for each stage's `fit`, such as `epochs`.
        """
        if check_count("n_inputs", n_inputs, 1) > self._n_data_qubits:
            raise ValueError(f"n_inputs must be at most the {self._n_data_qubits} inputs in use, but it is {n_inputs}.")
        if not self._is_template():
            raise TypeError(f"{type(self).__name__} has a circuit of its own, so pruning cannot make a narrower one.")

        teacher = self._ideal_copy(self.inputs, self.weights)
        student = teacher
        seeding = nullcontext() if seed is None else seeded(seed)
        with seeding, torch.inference_mode(False):
            retraining = pruning.Retraining(teacher, data, loss, options)
            for width in pruning.stage_widths(self._n_data_qubits, n_inputs):
                student = student._narrowed(width, retraining.ranking_rows)
                retraining.train(student, is_last_stage=width == n_inputs)
        student._use_backend(self.backend.replace(KEEP, student.wires))
        return student.train(self.training)

    @torch.no_grad()
    def _narrowed(self, width: int, x: Tensor) -> QNN:
        """A copy with only the `width` data qubits that matter most on the rows `x`. It is not yet retrained."""
        assert self._router is not None  # only an ideal copy is narrowed
        rows, on_bits = self._checked_rows(x, self.weights)
        readout = self._router.choose(rows, self.weights.dtype, on_bits)
        shifted_outputs = readout.shifted(rows, self.weights, self.bias, inputs=True)
        influences = pruning.influences(self(x), shifted_outputs)
        kept, weights = pruning.choose_qubits(width, rows, influences, self.weights, self._layers)
        columns = self.inputs or range(self.in_features)
        return self._ideal_copy([columns[qubit] for qubit in kept], weights)

    def _ideal_copy(self, inputs: Iterable[int] | None, weights: Tensor) -> QNN:
        """A QNN like this one, with these inputs and a copy of these weights, that runs without shots or noise."""
        settings = QNN.architecture(self)
        settings.update(inputs=inputs, shots=None, noise=None)
        state = {"weights": weights}
        if self.bias is not None:
            state["bias"] = self.bias
        with seeded(0), torch.inference_mode(False):  # the seed leaves the caller's random numbers as they were
            twin = QNN(**settings, device=weights.device, dtype=weights.dtype)
            twin.load_state_dict(state)
        return twin

    # Export, saving and printing

    def to_qasm(self, x: ArrayLike, output: int = 0, basis: str | None = None) -> str:
        """One output's circuit for one row, without noise, as OpenQASM 2. Bit 0 is the readout: 0 for +1, 1 for -1.

        Args:
            x: One row (in_features,).
            output: The index of the circuit.
            basis: Measure the `features` in this basis, in place of the readout. Bit k + 1 then holds feature k.
        """
        row = as_real_tensor(x)
        self._checked_rows(row, self.weights)
        bias = None if self.bias is None else self.bias[output]
        if basis:
            basis = check_pauli("basis", basis)
        return self._as_qasm(lambda make_tape: make_tape(in_double(row), self.weights[output], bias, basis=basis))

    def _call_device(self, *inputs: ArrayLike) -> Tensor:
        """Every row has the same gates, so without inputs a row of zeros serves."""
        return self(*inputs) if inputs else self(torch.zeros(self.in_features))

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        return {
            "in_features": self.in_features,
            "out_features": self.out_features,
            "layers": self.layers,
            "readout": self.readout,
            "bias": self.bias is not None,
            "inputs": self.inputs,
            "shots": self.shots,
            "noise": self.noise,
        }

    def extra_repr(self) -> str:
        """The settings that `print(qnn)` shows."""
        sizes = f"{self.in_features}, {self.out_features}, {self.layers!r}"
        if self.inputs is not None:
            sizes += f", {self._n_data_qubits} inputs in use"
        return f"{sizes}, readout={self.readout!r}, bias={self.bias is not None}, {super().extra_repr()}"

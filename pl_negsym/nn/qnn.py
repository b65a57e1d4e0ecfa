"""The quantum neural network with negational symmetry."""

import functools
import math
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from numbers import Integral
from typing import Any

import pennylane as qp
import torch
from torch import Tensor, nn

from pl_negsym.checks import RANGE_SLACK, check_count
from pl_negsym.circuit.quantities import Expectations
from pl_negsym.circuit.templates import StarTemplate, star_template, template_circuit
from pl_negsym.engines.choose import Job, Route, is_surveying
from pl_negsym.engines.constants import indices
from pl_negsym.engines.precision import in_double, rounds_products, widened
from pl_negsym.engines.program import Workload
from pl_negsym.engines.star import qnn as star
from pl_negsym.engines.star.template import TemplateProgram, readout_architecture
from pl_negsym.nn.pruning import prune
from pl_negsym.nn.quantum import QuantumModule
from pl_negsym.nn.readout import OnRoute, OnStar, Readout, SampledReadout
from pl_negsym.plugin.backend import Backend
from pl_negsym.plugin.options import KEEP
from pl_negsym.plugin.running import choose_route
from pl_negsym.plugin.star_circuit import PAULI_OBSERVABLES, StarCircuit, parse_layers
from pl_negsym.randomness import Seed, current_generator, drawing_from, seeded
from pl_negsym.tensors import as_real_tensor, check_values, eager
from pl_negsym.training.losses import Loss

_FEW_LAYERS = 4  # up to these, the star has so few terms that no other engine is faster for any batch


@functools.lru_cache(maxsize=64)
def _features(n_features: int, basis: str) -> Expectations:
    return Expectations(tuple(((wire, basis),) for wire in range(1, n_features + 1)))


def _check_pauli(name: str, value: str) -> str:
    if str(value).upper() not in PAULI_OBSERVABLES:
        raise ValueError(f"{name} must be 'X', 'Y' or 'Z', but it is {value!r}.")
    return value.upper()


def _check_range(x: Tensor) -> None:
    low, high = (bound.item() for bound in (x if x.is_floating_point() else x.float()).aminmax())
    if math.isnan(high):
        raise ValueError("x holds NaN. Fill in or drop those rows.")
    if high > 1 + RANGE_SLACK:
        raise ValueError(
            f"x must lie in [0, 1], but its largest value is {high:g}. Divide pixel values by 255, or threshold "
            "them; after another layer, add nn.Sigmoid()."
        )
    if low < -RANGE_SLACK:
        raise ValueError(
            f"x must lie in [0, 1], but its smallest value is {low:g}. Turn +-1 spins s into bits with "
            "(1 - s) / 2; after another layer, add nn.Sigmoid()."
        )


def _check_inputs(inputs: Iterable[int], in_features: int) -> tuple[int, ...]:
    columns = inputs.tolist() if hasattr(inputs, "tolist") else list(inputs)
    are_columns = all(isinstance(own, Integral) and not isinstance(own, bool) for own in columns)
    if not columns or not are_columns or len(set(columns) & set(range(in_features))) < len(columns):
        raise ValueError(f"inputs must be distinct columns from 0 to {in_features - 1}, but it is {inputs!r:.80}.")
    return tuple(map(int, columns))


class QNN(QuantumModule):
    """`out_features` circuits of one readout qubit and `in_features` data qubits; see `StarCircuit`.

        f(x) = <readout on wire 0>,  in [-1, 1]

    With the Z readout and no bias, f(x) = f(1 - x) whatever the weights.

    Args:
        in_features: The number of bits or grey values in a row.
        out_features: The number of independent circuits.
        layers: `"XX"` and `"ZZ"` layers in order, joined by hyphens.
        readout: The Pauli measured on the readout qubit: `"X"`, `"Y"` or `"Z"`.
        bias: Add a trainable RZ on the readout qubit, which breaks the symmetry.
        inputs: The columns of a row that get a data qubit, in order. By default all do. `pruned` chooses them.
        backend: A PennyLane device or its name, or a Qiskit backend. `None` is `"negsym.qubit"`.
        shots: Shots for each circuit; `None` is exact.
        diff_method: As for `qp.QNode`.
        noise: A `Noise` or a `qp.NoiseModel`.
        device: As in torch.
        dtype: As in torch.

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
        backend: Any = None,
        shots: int | None = None,
        diff_method: str | None = "best",
        noise: Any = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.in_features = check_count("in_features", in_features, 1)
        self.out_features = check_count("out_features", out_features, 1)
        self.inputs = None if inputs is None else _check_inputs(inputs, self.in_features)
        self._columns = None if self.inputs is None else indices(self.inputs)
        self._width = self.in_features if self.inputs is None else len(self.inputs)
        self._layers = parse_layers(layers)
        self._readout = _check_pauli("readout", readout)
        self._has_bias = bool(bias)
        super().__init__(
            None,
            {},
            wires=self._width + 1,
            broadcast=True,
            backend=backend,
            shots=shots,
            diff_method=diff_method,
            noise=noise,
            dtype=dtype,
        )
        self._settle_route(dtype or torch.get_default_dtype())
        empty = functools.partial(torch.empty, device=device, dtype=dtype)
        self.weights = nn.Parameter(empty(self.out_features, len(self._layers), self._width))
        self.register_parameter("bias", nn.Parameter(empty(self.out_features)) if bias else None)
        self.reset_parameters()

    def _has_layers(self) -> bool:
        return type(self).circuit is QNN.circuit

    def _use(self, backend: Backend) -> None:
        super()._use(backend)
        self._direct = backend.direct and self._has_layers()
        self._contrast = 1 - 2 * backend.plain_noise.readout
        circuit = readout_architecture(self._template, self._readout)
        self._star = circuit and OnStar(circuit._replace(contrast=circuit.contrast * self._contrast))
        self._is_always_star = False
        if hasattr(self, "weights"):
            self._settle_route(self.weights.dtype)

    @property
    def _template(self) -> StarTemplate:
        return star_template(self._width, self._layers, self._has_bias, self.backend.plain_noise.places)

    def _route(self, dtype: torch.dtype, rows: int, on_bits: bool, basis: str | None) -> Route:
        """The router's choice for the readout or, given a `basis`, for the features."""
        template = self._template
        quantity = Expectations((((0, self._readout),),)) if basis is None else _features(self._width, basis)
        workload = Workload(rows, torch.is_grad_enabled(), self.out_features, on_bits)
        batched = (True, False, False)[: len(template.sizes)]
        job = Job(template_circuit(template, batched), (quantity,), dtype, workload, self.backend.engine_options)
        subject = f"A QNN with {len(self._layers)} layers, {self._width:,} inputs and {self.out_features:,} output(s)"
        return choose_route(job, subject=subject)

    def _settle_route(self, dtype: torch.dtype) -> None:
        """Refuse at once what no engine can hold. If one engine is best for any batch, a step need not ask again."""
        if not self._direct:
            return
        with torch.enable_grad():
            for_one_row = self._route(dtype, 1, True, None)
        self._is_always_star = isinstance(for_one_row.program, TemplateProgram) and len(self._layers) <= _FEW_LAYERS

    def _engine_for(self, rows: Tensor, on_bits: bool, basis: str | None = None) -> Readout:
        """What computes the readout of these rows or, given a `basis`, their features."""
        if not self._is_always_star or basis is not None or is_surveying():
            route = self._route(self.weights.dtype, len(rows), on_bits, basis)
            if not isinstance(route.program, TemplateProgram):
                return OnRoute(route, self._contrast)
        assert self._star is not None
        return self._star

    def reset_parameters(self) -> None:
        """Draw angles of scale 1 / sqrt(data qubits * n_layers). Larger ones make a wide circuit output 0."""
        generator = current_generator(self.weights.device)
        nn.init.normal_(self.weights, std=self.weights[0].numel() ** -0.5, generator=generator)
        if self.bias is not None:  # at 0 it is still symmetric: a saddle
            nn.init.uniform_(self.bias, math.pi / 4, 3 * math.pi / 4, generator)

    @property
    def suggested_lr(self) -> float:
        """A rate at which Adam trains this width: a step can move the output's phase by rate x width."""
        return min(0.1, 1.2 / self._width)

    @property
    def layers(self) -> str:
        """The layers, such as `"XX-ZZ"`."""
        return "-".join(self._layers)

    @property
    def readout(self) -> str:
        """The Pauli measured on the readout qubit."""
        return self._readout

    def circuit(self, x: Any, weights: Any = None, bias: Any = None, *, basis: str | None = None) -> Any:
        """One output's circuit, for `weights` (n_layers, data qubits); by default, the first output's.

        It measures the readout or, given a `basis`, every data qubit.
        """
        if bias is None and self.bias is not None:
            if weights is not None and self.out_features > 1:
                raise ValueError("This QNN has a bias for each output. Pass qnn.bias[o] beside qnn.weights[o].")
            bias = self.bias[0]
        weights = self.weights[0] if weights is None else weights
        if qp.math.ndim(weights) == 3 and len(weights) == 1:
            weights = weights[0]
        if bias is not None and tuple(qp.math.shape(bias)) == (1,):
            bias = bias[0]
        if self.inputs is not None:
            x = [x[column] for column in self.inputs] if isinstance(x, list | tuple) else x[..., list(self.inputs)]
        wires = range(self._width + 1)
        StarCircuit(x, weights, bias, wires=wires, layers=self._layers, noise=self.backend.plain_noise)
        if basis is None:
            return qp.expval(PAULI_OBSERVABLES[self.readout](0))
        return [qp.expval(PAULI_OBSERVABLES[basis](wire)) for wire in wires[1:]]

    def columns_in_use(self, x: Tensor) -> Tensor:
        """(..., in_features) -> (..., data qubits)."""
        return x if self._columns is None else x.index_select(-1, self._columns.like(self.weights).to(x.device))

    def _rows(self, x: Tensor, weights: Tensor) -> tuple[Tensor, bool]:
        """The columns in use of `x`, as checked rows beside the weights, and whether they are bits."""
        if not x.ndim or x.shape[-1] != self.in_features:
            raise ValueError(
                f"x must have shape (..., {self.in_features}), but it has {tuple(x.shape)}. "
                "Flatten each image with x.flatten(1), or set in_features to the length of a row."
            )
        if weights.dtype.itemsize < 4:
            raise TypeError(f"A QNN's angles need float32 or float64, not {weights.dtype}. Call .float() on it.")
        rows = self.columns_in_use(x if x.ndim == 2 else x.reshape(-1, self.in_features)).to(weights.device)
        bits = star.are_bits(rows)
        if not bits:
            check_values(rows, _check_range)
        return rows, bits

    def _on_backend(self, x: Tensor, basis: str | None) -> Tensor:
        """(rows, out_features, results), through the QNode."""
        circuit = functools.partial(self.circuit, basis=basis)
        rows = x.reshape(-1, self.in_features).to(self.weights)
        parameters = [self.weights] if self.bias is None else [self.weights, self.bias]
        outputs = list(zip(*parameters, strict=True))
        if self.backend.is_remote and len(rows):  # all the outputs in one job
            return torch.stack(self.backend.run_all(circuit, [(rows, *own) for own in outputs], len(rows)), 1)
        return torch.stack([self.run_rows(circuit, rows, *own) for own in outputs], 1)

    @eager
    def forward(self, x: Any) -> Tensor:
        """Bits, or grey values in [0, 1]: (..., in_features) -> (..., out_features)."""
        x = as_real_tensor(x)
        weights: Tensor = self.weights
        bias: Tensor | None = self.bias
        backend = self.backend
        rows, bits = self._rows(x, weights)
        is_widened = rounds_products(weights)
        if is_widened:
            weights = weights.double()
            bias = None if bias is None else bias.double()
        if not self._direct:
            result = self._on_backend(x, None).squeeze(-1)
        elif backend.shots:
            with drawing_from(backend.stream):
                result = SampledReadout.apply(self._engine_for(rows, bits), backend.shots, rows, weights, bias)
        else:
            result = self._engine_for(rows, bits).mean(rows, weights, bias, bits)
        if is_widened:
            result = result.float()
        return result if x.ndim == 2 else result.reshape(*x.shape[:-1], self.out_features)

    @eager
    def features(self, x: Any, basis: str = "Z") -> Tensor:
        """Each data qubit's expectation of `basis`: (..., in_features) -> (..., out_features, data qubits).

        With shots, all the qubits of a circuit are measured in the same shots.
        """
        x = as_real_tensor(x)
        basis = _check_pauli("basis", basis)
        rows, bits = self._rows(x, self.weights)
        if not self._direct or self.shots:
            result = self._on_backend(x, basis)
        elif isinstance(engine := self._engine_for(rows, bits, basis), OnRoute):
            result = engine.results(rows, self.weights, self.bias)
        else:
            result = star.features(engine.circuit.for_features(basis), rows, widened(self.weights), bits).to(
                self.weights.dtype
            )
        return result.reshape(*x.shape[:-1], self.out_features, self._width)

    def pruned(
        self, n_inputs: int, data: Any, loss: str | Loss | None = None, *, seed: Seed | None = None, **options: Any
    ) -> "QNN":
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
        if check_count("n_inputs", n_inputs, 1) > self._width:
            raise ValueError(f"n_inputs must be at most the {self._width} inputs in use, but it is {n_inputs}.")
        if not self._has_layers():
            raise TypeError(f"{type(self).__name__} has a circuit of its own, so pruning cannot make a narrower one.")
        exact = self._copy_with(self.inputs, self.weights)
        with nullcontext() if seed is None else seeded(seed), torch.inference_mode(False):
            small = prune(exact, n_inputs, data, loss, options)
        small._use(self.backend.replace(KEEP, small.wires))
        return small.train(self.training)

    def _copy_with(self, inputs: Iterable[int] | None, weights: Tensor) -> "QNN":
        """An exact, noiseless QNN like this one, with these inputs and a copy of these weights."""
        settings: dict[str, Any] = QNN.architecture(self) | {"inputs": inputs, "shots": None, "noise": None}
        with seeded(0), torch.inference_mode(False):
            twin = QNN(**settings, device=weights.device, dtype=weights.dtype)
            twin.load_state_dict({"weights": weights} | ({} if self.bias is None else {"bias": self.bias}))
        return twin

    def to_qasm(self, x: Any, output: int = 0, basis: str | None = None) -> str:
        """One output's circuit for one row, without noise, as OpenQASM 2.

        Bit 0 holds the readout (0 for +1, 1 for -1) or, given a `basis`, bit k + 1 holds feature k.
        """
        x = as_real_tensor(x)
        self._rows(x, self.weights)
        bias = None if self.bias is None else self.bias[output]
        basis = basis and _check_pauli("basis", basis)
        return self._export(lambda circuit: circuit(in_double(x), self.weights[output], bias, basis=basis))

    def _sent_for(self, *inputs: Any) -> Tensor:
        return self(*inputs or [torch.zeros(self.in_features)])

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
        sizes = f"{self.in_features}, {self.out_features}, {self.layers!r}"
        if self.inputs is not None:
            sizes += f", {self._width} inputs in use"
        return f"{sizes}, readout={self.readout!r}, bias={self.bias is not None}, {super().extra_repr()}"

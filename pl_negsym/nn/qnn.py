"""The quantum neural network with negational symmetry."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import pennylane as qp
import torch
from torch import Tensor, nn

from pl_negsym.checks import RANGE_SLACK, check_count
from pl_negsym.circuit import Parameters
from pl_negsym.circuit.quantities import Expectations
from pl_negsym.circuit.templates import star_template, template_circuit
from pl_negsym.engines.choose import Job, Route, is_surveying
from pl_negsym.engines.noise import Noise
from pl_negsym.engines.program import Workload
from pl_negsym.engines.star import qnn as star
from pl_negsym.engines.star.plan import Architecture
from pl_negsym.engines.star.shots import SampledReadout
from pl_negsym.engines.star.template import TemplateProgram
from pl_negsym.nn.quantum import QuantumModule
from pl_negsym.plugin.backend import Backend
from pl_negsym.plugin.running import choose_route
from pl_negsym.plugin.star_circuit import PAULI_OBSERVABLES, StarCircuit, parse_layers
from pl_negsym.randomness import current_generator, drawing_from
from pl_negsym.tensors import as_real_tensor, check_values, eager

_FEW_LAYERS = 4  # up to these, the star has so few terms that no other engine is faster for any batch


@functools.lru_cache(maxsize=64)
def _features(n_features: int, basis: str) -> Expectations:
    return Expectations(tuple(((wire, basis),) for wire in range(1, n_features + 1)))


def _check_pauli(name: str, value: str) -> str:
    if str(value).upper() not in PAULI_OBSERVABLES:
        raise ValueError(f"{name} must be 'X', 'Y' or 'Z', but it is {value!r}.")
    return value.upper()


def _check_range(x: Tensor) -> None:
    low, high = (bound.item() for bound in (x if x.is_floating_point() else x.double()).aminmax())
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
        backend: A PennyLane device or its name. `None` is `"negsym.qubit"`.
        shots: Shots for each circuit; `None` is exact.
        diff_method: As for `qp.QNode`.
        noise: A `Noise`, applied after each layer, or a `qp.NoiseModel`.
        device: As in torch.
        dtype: As in torch.

    Attributes:
        weights: Angles (out_features, n_layers, in_features), in radians.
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
        backend: Any = None,
        shots: int | None = None,
        diff_method: str | None = "best",
        noise: Any = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.in_features = check_count("in_features", in_features, 1)
        self.out_features = check_count("out_features", out_features, 1)
        self._circuit = Architecture(parse_layers(layers), _check_pauli("readout", readout), bool(bias))
        super().__init__(
            None,
            {},
            wires=self.in_features + 1,
            broadcast=True,
            backend=backend,
            shots=shots,
            diff_method=diff_method,
            noise=noise,
            dtype=dtype,
        )
        self._settle_route(dtype or torch.get_default_dtype())
        empty = functools.partial(torch.empty, device=device, dtype=dtype)
        self.weights = nn.Parameter(empty(self.out_features, len(self._circuit.layers), self.in_features))
        self.register_parameter("bias", nn.Parameter(empty(self.out_features)) if bias else None)
        self.reset_parameters()

    def _has_layers(self) -> bool:
        return type(self).circuit is QNN.circuit

    def _use(self, backend: Backend) -> None:
        super()._use(backend)
        noise = backend.layer_noise or Noise()
        self._direct = backend.direct and self._has_layers()
        self._circuit = self._circuit._replace(noise=noise.channels, contrast=1 - 2 * noise.readout)
        self._is_always_star = False
        if hasattr(self, "weights"):
            self._settle_route(self.weights.dtype)

    def _route(self, dtype: torch.dtype, rows: int, on_bits: bool, basis: str | None) -> Route:
        """The router's choice for the readout or, given a `basis`, for the features."""
        circuit, n = self._circuit, self.in_features
        template = star_template(n, circuit.layers, circuit.bias, circuit.noise)
        quantity = Expectations((((0, circuit.readout),),)) if basis is None else _features(n, basis)
        workload = Workload(rows, torch.is_grad_enabled(), self.out_features, on_bits)
        batched = (True, False, False)[: len(template.sizes)]
        job = Job(template_circuit(template, batched), (quantity,), dtype, workload, self.backend.engine_options)
        return choose_route(
            job, subject=f"A QNN with {len(circuit.layers)} layers, {n:,} inputs and {self.out_features:,} output(s)"
        )

    def _settle_route(self, dtype: torch.dtype) -> None:
        """Refuse at once what no engine can hold. If one engine is best for any batch, a step need not ask again."""
        if not self._direct:
            return
        with torch.enable_grad():
            for_one_row = self._route(dtype, 1, True, None)
        self._is_always_star = (
            isinstance(for_one_row.program, TemplateProgram) and len(self._circuit.layers) <= _FEW_LAYERS
        )

    def _other_route(self, rows: Tensor, on_bits: bool, basis: str | None) -> Route | None:
        """The route for these rows, or `None` if that is the QNN's own star."""
        if self._is_always_star and basis is None and not is_surveying():
            return None
        route = self._route(self.weights.dtype, len(rows), on_bits, basis)
        return None if isinstance(route.program, TemplateProgram) else route

    def _on_route(self, route: Route, rows: Tensor) -> Tensor:
        """(rows, out_features, results), one output's circuit at a time."""
        if not len(rows):
            return self._on_route(route, rows.new_zeros(1, self.in_features))[:0]
        shared = self.weights.flatten(1)
        if self.bias is not None:
            shared = torch.cat([shared, self.bias[:, None]], 1)
        results = [route.run(Parameters(own, rows.to(own.dtype)))[0] for own in shared]
        return torch.stack(results, 1) * self._circuit.contrast

    def reset_parameters(self) -> None:
        """Draw angles of scale 1 / sqrt(in_features * n_layers). Larger ones make a wide circuit output 0."""
        generator = current_generator(self.weights.device)
        nn.init.normal_(self.weights, std=self.weights[0].numel() ** -0.5, generator=generator)
        if self.bias is not None:  # at 0 it is still symmetric: a saddle
            nn.init.uniform_(self.bias, math.pi / 4, 3 * math.pi / 4, generator)

    @property
    def suggested_lr(self) -> float:
        """A rate at which Adam trains this width: a step can move the output's phase by rate x width."""
        return min(0.1, 1.2 / self.in_features)

    @property
    def layers(self) -> str:
        """The layers, such as `"XX-ZZ"`."""
        return "-".join(self._circuit.layers)

    @property
    def readout(self) -> str:
        """The Pauli measured on the readout qubit."""
        return self._circuit.readout

    def circuit(self, x: Any, weights: Any = None, bias: Any = None, *, basis: str | None = None) -> Any:
        """One output's circuit, for `weights` (n_layers, in_features); by default, the first output's.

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
        wires = range(self.in_features + 1)
        StarCircuit(x, weights, bias, wires=wires, layers=self._circuit.layers, noise=self.backend.layer_noise)
        if basis is None:
            return qp.expval(PAULI_OBSERVABLES[self.readout](0))
        return [qp.expval(PAULI_OBSERVABLES[basis](wire)) for wire in wires[1:]]

    def _rows(self, x: Tensor, weights: Tensor) -> tuple[Tensor, bool]:
        """`x` as checked rows beside the weights, and whether they are bits."""
        if not x.ndim or x.shape[-1] != self.in_features:
            raise ValueError(
                f"x must have shape (..., {self.in_features}), but it has {tuple(x.shape)}. "
                "Flatten each image with x.flatten(1), or set in_features to the length of a row."
            )
        if weights.dtype.itemsize < 4:
            raise TypeError(f"A QNN's angles need float32 or float64, not {weights.dtype}. Call .float() on it.")
        rows = (x if x.ndim == 2 else x.reshape(-1, self.in_features)).to(weights.device)
        bits = star.are_bits(rows)
        if not bits:
            check_values(rows, _check_range)
        return rows, bits

    def _on_backend(self, rows: Tensor, basis: str | None) -> Tensor:
        """(rows, out_features, results), through the QNode."""
        circuit, rows = functools.partial(self.circuit, basis=basis), rows.to(self.weights.dtype)
        parameters = [self.weights] if self.bias is None else [self.weights, self.bias]
        return torch.stack([self.run_rows(circuit, rows, *own) for own in zip(*parameters, strict=True)], 1)

    @eager
    def forward(self, x: Any) -> Tensor:
        """Bits, or grey values in [0, 1]: (..., in_features) -> (..., out_features)."""
        x, weights, backend = as_real_tensor(x), self.weights, self.backend
        rows, bits = self._rows(x, weights)
        route = self._other_route(rows, bits, None) if self._direct else None
        if not self._direct or (route is not None and backend.shots):
            result = self._on_backend(rows, None).squeeze(-1)
        elif route is not None:
            result = self._on_route(route, rows).squeeze(-1)
        elif backend.shots:
            with drawing_from(backend.stream):
                result = SampledReadout.apply(self._circuit, backend.shots, rows, weights, self.bias)
        else:
            result = star.expectation(self._circuit, rows, weights, self.bias, bits)
        return result if x.ndim == 2 else result.reshape(*x.shape[:-1], self.out_features)

    @eager
    def features(self, x: Any, basis: str = "Z") -> Tensor:
        """Each data qubit's expectation of `basis`: (..., in_features) -> (..., out_features, in_features).

        With shots, all the qubits of a circuit are measured in the same shots.
        """
        x, basis = as_real_tensor(x), _check_pauli("basis", basis)
        rows, bits = self._rows(x, self.weights)
        if not self._direct or self.shots:
            result = self._on_backend(rows, basis)
        elif route := self._other_route(rows, bits, basis):
            result = self._on_route(route, rows)
        else:
            result = star.features(self._circuit.for_features(basis), rows, self.weights, bits)
        return result.reshape(*x.shape[:-1], self.out_features, self.in_features)

    def to_qasm(self, x: Any, output: int = 0, basis: str | None = None) -> str:
        """One output's circuit for one row, without noise, as OpenQASM 2.

        Bit 0 holds the readout (0 for +1, 1 for -1) or, given a `basis`, bit k + 1 holds feature k.
        """
        x = as_real_tensor(x)
        self._rows(x, self.weights)
        bias = None if self.bias is None else self.bias[output]
        basis = basis and _check_pauli("basis", basis)
        return self._export(lambda circuit: circuit(x.double(), self.weights[output], bias, basis=basis))

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        return {
            "in_features": self.in_features,
            "out_features": self.out_features,
            "layers": self.layers,
            "readout": self.readout,
            "bias": self.bias is not None,
            "shots": self.shots,
            "noise": self.noise,
        }

    def extra_repr(self) -> str:
        sizes = f"{self.in_features}, {self.out_features}, {self.layers!r}"
        return f"{sizes}, readout={self.readout!r}, bias={self.bias is not None}, {super().extra_repr()}"

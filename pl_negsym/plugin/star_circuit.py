"""The QNN's circuit as a PennyLane template."""

import math
from collections.abc import Sequence
from typing import Any

import pennylane as qp

from pl_negsym.circuit.gates import RY
from pl_negsym.circuit.templates import ENCODING, StarTemplate, star_template
from pl_negsym.engines.noise import Noise, require_channels
from pl_negsym.plugin.reader import as_operations

PAULI_OBSERVABLES = {"X": qp.X, "Y": qp.Y, "Z": qp.Z}


def parse_layers(layers: str | Sequence[str]) -> tuple[str, ...]:
    """`"XX-ZZ"` or `["XX", "ZZ"]` as a tuple of layer names."""
    parts = layers.split("-") if isinstance(layers, str) else layers if isinstance(layers, Sequence) else ()
    names = tuple(str(name).strip().upper() for name in parts)
    if not names or not set(names) <= {"XX", "ZZ"}:
        raise ValueError(f"layers must be XX and ZZ joined by hyphens, such as 'XX-ZZ', but it is {layers!r}.")
    return names


def _template(n_features: int, layers: tuple[str, ...], has_bias: bool, noise: Noise | None) -> StarTemplate:
    return star_template(n_features, layers, has_bias, (noise or Noise()).places)


class StarCircuit(qp.operation.Operation):
    """Data qubits that each interact with one readout qubit.

    `RY(pi * x[k])` on data wire k; X then H on the readout; for each layer l and each k, `IsingXX` or
    `IsingZZ(weights[l, k])` on the readout and data wire k; `RZ(bias)` on the readout, if given; H on it.

    Args:
        x: (features,), or (rows, features) for a batch.
        weights: (layers, features), in radians.
        bias: A scalar, or `None`.
        wires: The readout wire, then one wire for each feature.
        layers: Such as `"XX-ZZ"`.
        noise: Its channels follow each two-qubit gate or each layer. Readout error is left to the backend.

    Examples:
        >>> @qp.qnode(qp.device("negsym.qubit"))
        ... def circuit(x, weights):
        ...     StarCircuit(x, weights, wires=range(785), layers="ZZ")
        ...     return qp.expval(qp.Z(0))
        >>> round(float(circuit([1.0] * 784, [[math.pi / 784] * 784])), 6)
        1.0
    """

    grad_method = None

    def __init__(
        self,
        x: Any,
        weights: Any,
        bias: Any = None,
        *,
        wires: Any,
        layers: str | Sequence[str] = "XX-ZZ",
        noise: Noise | None = None,
    ) -> None:
        names, wires = parse_layers(layers), qp.wires.Wires(wires)
        shape = (len(names), len(wires) - 1)
        if tuple(qp.math.shape(weights)) != shape or tuple(qp.math.shape(x))[-1:] != shape[1:]:
            raise ValueError(
                f"{len(names)} layers on {len(wires)} wires need weights of shape {shape} and {shape[1]} features, "
                f"but weights has shape {tuple(qp.math.shape(weights))} and x has {tuple(qp.math.shape(x))}."
            )
        require_channels(noise)
        self._hyperparameters = {"layers": names, "noise": noise}
        super().__init__(x, weights, *([] if bias is None else [bias]), wires=wires)

    @property
    def ndim_params(self) -> tuple[int, ...]:
        return (1, 2, 0)[: len(self.data)]

    @property
    def template(self) -> StarTemplate:
        """The circuit as plain data."""
        settings = self.hyperparameters
        return _template(len(self.wires) - 1, settings["layers"], len(self.data) > 2, settings["noise"])

    @staticmethod
    def compute_decomposition(
        x: Any, weights: Any, bias: Any = None, *, wires: Any, layers: tuple[str, ...], noise: Noise | None
    ) -> list[Any]:
        template = _template(len(wires) - 1, layers, bias is not None, noise)
        angles = [*(math.pi * qp.math.T(x)), *(angle for row in weights for angle in row), bias]
        gates = (gate._replace(kind=RY) if gate.kind is ENCODING else gate for gate in template.gates())
        return as_operations(gates, wires, angles)

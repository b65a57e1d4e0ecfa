"""The QNN's circuit as a PennyLane template."""

import math
from collections.abc import Sequence

import pennylane as qp
from pennylane.operation import Operator
from pennylane.typing import TensorLike
from pennylane.wires import Wires, WiresLike

from pl_negsym.circuit.gates import RY
from pl_negsym.circuit.templates import ENCODING, StarTemplate, star_template
from pl_negsym.engines.noise import Noise, require_channels
from pl_negsym.plugin.reader import as_operations

PAULI_OBSERVABLES = {"X": qp.X, "Y": qp.Y, "Z": qp.Z}


def parse_layers(layers: str | Sequence[str]) -> tuple[str, ...]:
    """`"XX-ZZ"` or `["XX", "ZZ"]` as a tuple of layer names."""
    parts: Sequence[str] = ()
    if isinstance(layers, str):
        parts = layers.split("-")
    elif isinstance(layers, Sequence):
        parts = layers
    names = tuple(str(name).strip().upper() for name in parts)
    if not names or not set(names) <= {"XX", "ZZ"}:
        raise ValueError(f"layers must be XX and ZZ joined by hyphens, such as 'XX-ZZ', but it is {layers!r}.")
    return names


def _template(n_features: int, layers: tuple[str, ...], has_bias: bool, noise: Noise | None) -> StarTemplate:
    return star_template(n_features, layers, has_bias, (noise or Noise()).places)


class StarCircuit(qp.operation.Operation):
    """The circuit of a QNN: data qubits that each interact with one readout qubit, and not with each other.

    Its gates are, in order:

    1. `RY(pi * x[k])` on each data wire k.
    2. X and then H on the readout.
    3. For each layer l and each k, `IsingXX(weights[l, k])` or `IsingZZ(weights[l, k])` on the readout and data wire k.
    4. `RZ(bias)` on the readout, if there is a bias.
    5. H on the readout.

    Args:
        x: The input, of shape (features,), or (rows, features) for a batch.
        weights: The angles (layers, features), in radians.
        bias: A scalar angle, or `None`.
        wires: The readout wire, then one wire for each feature.
        layers: The kind of each layer, such as `"XX-ZZ"`.
        noise: Its channels follow each two-qubit gate or each layer. Readout error is left to the backend.

    Examples:
        >>> @qp.qnode(qp.device("negsym.qubit"))
        ... def circuit(x, weights):
        ...     StarCircuit(x, weights, wires=range(785), layers="ZZ")
        ...     return qp.expval(qp.Z(0))
        >>> round(float(circuit([1.0] * 784, [[math.pi / 784] * 784])), 6)
        1.0
    """

    grad_method = None  # so that parameter shift decomposes the template, and does not take finite differences

    def __init__(
        self,
        x: TensorLike,
        weights: TensorLike,
        bias: TensorLike | None = None,
        *,
        wires: WiresLike,
        layers: str | Sequence[str] = "XX-ZZ",
        noise: Noise | None = None,
    ) -> None:
        names = parse_layers(layers)
        wires = Wires(wires)
        n_features = len(wires) - 1
        expected_shape = (len(names), n_features)
        weights_shape = tuple(qp.math.shape(weights))
        x_shape = tuple(qp.math.shape(x))
        if weights_shape != expected_shape or x_shape[-1:] != (n_features,):
            raise ValueError(
                f"{len(names)} layers on {len(wires)} wires need weights of shape {expected_shape} and {n_features} "
                f"features, but weights has shape {weights_shape} and x has {x_shape}."
            )
        require_channels(noise)
        self._hyperparameters = {"layers": names, "noise": noise}
        parameters = (x, weights) if bias is None else (x, weights, bias)
        super().__init__(*parameters, wires=wires)

    @property
    def ndim_params(self) -> tuple[int, ...]:
        """The number of axes that x, the weights and any bias have without a batch."""
        return (1, 2, 0)[: len(self.data)]

    @property
    def template(self) -> StarTemplate:
        """The circuit as plain data, which the engines take."""
        settings = self.hyperparameters
        has_bias = len(self.data) > 2
        return _template(len(self.wires) - 1, settings["layers"], has_bias, settings["noise"])

    @staticmethod
    def compute_decomposition(
        x: TensorLike,
        weights: TensorLike,
        bias: TensorLike | None = None,
        *,
        wires: Wires,
        layers: tuple[str, ...],
        noise: Noise | None,
    ) -> list[Operator]:
        """The circuit as PennyLane's own gates and channels. The arguments are those of the class."""
        template = _template(len(wires) - 1, layers, bias is not None, noise)
        encoding_angles = math.pi * qp.math.T(x)
        weight_angles = [angle for layer in weights for angle in layer]
        # PennyLane has no class for the encoding gate RY(pi * x), so the factor of pi goes into the angle.
        gates = (gate._replace(kind=RY) if gate.kind is ENCODING else gate for gate in template.gates())
        return as_operations(gates, wires, [*encoding_angles, *weight_angles, bias])

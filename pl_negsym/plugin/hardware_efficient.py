"""The Born machine's circuit as a PennyLane template."""

from collections.abc import Sequence
from typing import Any

import pennylane as qp

from pl_negsym.checks import check_block
from pl_negsym.circuit.templates import ENTANGLERS, ROTATIONS, StaircaseTemplate, staircase_template
from pl_negsym.engines.noise import Noise, require_channels
from pl_negsym.plugin.reader import as_operations


def check_gates(rotations: Sequence[str], entangler: str) -> tuple[str, ...]:
    """The rotations as a tuple, if they and the entangler are among those allowed."""
    names = (rotations,) if isinstance(rotations, str) else tuple(rotations)
    if not names or any(name not in ROTATIONS for name in names):
        raise ValueError(
            f"rotations must be one or more of 'RX', 'RY' and 'RZ', such as ('RY', 'RZ'), but it is {rotations!r}. "
            "For other gates, write your own ansatz."
        )
    if entangler not in ENTANGLERS:
        raise ValueError(
            f"entangler must be 'CNOT' or 'CZ', but it is {entangler!r}. For other gates, write your own ansatz."
        )
    return names


def _template(
    weights: Any, rotations: Sequence[str], entangler: str, noise: Noise | None, block: int | None
) -> StaircaseTemplate:
    layers, n_qubits, _ = qp.math.shape(weights)[-3:]
    return staircase_template(n_qubits, layers - 1, tuple(rotations), entangler, (noise or Noise()).places, block)


class HardwareEfficient(qp.operation.Operation):
    """Layers of one-qubit rotations, with entanglers on neighbouring wires between them.

    Rotation layer 0; then `depth` times, the entangler on wires (0, 1), (1, 2), ... and the next rotation
    layer. A rotation layer applies `rotations` in order on each wire.

    Args:
        weights: (depth + 1, wires, len(rotations)) in radians, or with a leading batch axis.
        wires: The wires, in the order of the chain.
        rotations: One or more of `"RX"`, `"RY"` and `"RZ"`.
        entangler: `"CNOT"` or `"CZ"`.
        noise: Its channels follow each entangler or each rotation layer. Readout error is left to the backend.
        block: Leave out the entangler after every `block` wires.

    Examples:
        >>> @qp.qnode(qp.device("negsym.qubit"))
        ... def ghz(weights):
        ...     HardwareEfficient(weights, wires=range(100))
        ...     return qp.probs(wires=[0, 99])
        >>> weights = qp.math.zeros((2, 100, 1))
        >>> weights[0, 0] = qp.numpy.pi / 2
        >>> ghz(weights).round(6).tolist()
        [0.5, 0.0, 0.0, 0.5]
    """

    grad_method = None
    num_params = 1
    ndim_params = (3,)

    def __init__(
        self,
        weights: Any,
        wires: Any,
        rotations: Sequence[str] = ("RY",),
        entangler: str = "CNOT",
        noise: Noise | None = None,
        block: int | None = None,
    ) -> None:
        names, wires = check_gates(rotations, entangler), qp.wires.Wires(wires)
        shape = tuple(qp.math.shape(weights))
        if len(shape) not in (3, 4) or shape[-2:] != (len(wires), len(names)) or not shape[-3]:
            raise ValueError(
                f"weights must have shape (depth + 1, {len(wires)}, {len(names)}) for these wires and rotations, "
                f"but it has {shape}."
            )
        block = check_block(block, len(wires))
        require_channels(noise)
        self._hyperparameters = {"rotations": names, "entangler": entangler, "noise": noise, "block": block}
        super().__init__(weights, wires=wires)

    @property
    def template(self) -> StaircaseTemplate:
        """The circuit as plain data."""
        return _template(self.data[0], **self.hyperparameters)

    @staticmethod
    def compute_decomposition(
        weights: Any, wires: Any, rotations: Sequence[str], entangler: str, noise: Noise | None, block: int | None
    ) -> list[Any]:
        template = _template(weights, rotations, entangler, noise, block)
        if qp.math.ndim(weights) == 4:
            weights = qp.math.moveaxis(weights, 0, -1)
        return as_operations(template.gates(), wires, [angle for layer in weights for row in layer for angle in row])

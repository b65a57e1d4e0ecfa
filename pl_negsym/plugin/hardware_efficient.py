"""The Born machine's circuit as a PennyLane template."""

from collections.abc import Sequence

import pennylane as qp
from pennylane.operation import Operator
from pennylane.typing import TensorLike
from pennylane.wires import Wires, WiresLike

from pl_negsym.checks import check_block
from pl_negsym.circuit.templates import ENTANGLERS, ROTATIONS, StaircaseTemplate, staircase_template
from pl_negsym.engines.noise import Noise, require_channels
from pl_negsym.plugin.reader import as_operations


def check_gates(rotations: Sequence[str], entangler: str) -> tuple[str, ...]:
    """Check the names of the rotations and of the entangler, and return those of the rotations as a tuple."""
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
    weights: TensorLike, rotations: Sequence[str], entangler: str, noise: Noise | None, block: int | None
) -> StaircaseTemplate:
    n_layers, n_qubits, _ = qp.math.shape(weights)[-3:]
    depth = n_layers - 1
    return staircase_template(n_qubits, depth, tuple(rotations), entangler, (noise or Noise()).places, block)


class HardwareEfficient(qp.operation.Operation):
    """The circuit of a Born machine: layers of one-qubit rotations, with entanglers on neighbouring wires between them.

    It starts with a rotation layer, which applies `rotations` in order on each wire. Then come, `depth` times, the
    entangler on wires (0, 1), (1, 2), ... and the next rotation layer.

    Args:
        weights: The angles (depth + 1, wires, len(rotations)) in radians. A further first axis makes a batch.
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

    grad_method = None  # so that parameter shift decomposes the template, and does not take finite differences
    num_params = 1
    ndim_params = (3,)

    def __init__(
        self,
        weights: TensorLike,
        wires: WiresLike,
        rotations: Sequence[str] = ("RY",),
        entangler: str = "CNOT",
        noise: Noise | None = None,
        block: int | None = None,
    ) -> None:
        names = check_gates(rotations, entangler)
        wires = Wires(wires)
        shape = tuple(qp.math.shape(weights))
        if len(shape) not in (3, 4) or shape[-2:] != (len(wires), len(names)) or shape[-3] == 0:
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
        """The circuit as plain data, which the engines take."""
        return _template(self.data[0], **self.hyperparameters)

    @staticmethod
    def compute_decomposition(
        weights: TensorLike,
        wires: Wires,
        rotations: Sequence[str],
        entangler: str,
        noise: Noise | None,
        block: int | None,
    ) -> list[Operator]:
        """The circuit as PennyLane's own gates and channels. The arguments are those of the class."""
        template = _template(weights, rotations, entangler, noise, block)
        if qp.math.ndim(weights) == 4:  # with the batch last, each angle below is a vector over the batch
            weights = qp.math.moveaxis(weights, 0, -1)
        angles = [angle for layer in weights for on_wire in layer for angle in on_wire]
        return as_operations(template.gates(), wires, angles)

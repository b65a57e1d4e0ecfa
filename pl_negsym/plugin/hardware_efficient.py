"""The Born machine's circuit as a PennyLane template."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import pennylane as qp

from pl_negsym.engines.chain_circuit import ChainCircuit
from pl_negsym.engines.noise import Noise
from pl_negsym.plugin.channels import layer_noise


class HardwareEfficient(qp.operation.Operation):
    """Layers of one-qubit rotations, with entanglers on neighbouring wires between them.

    Rotation layer 0; then `depth` times, the entangler on wires (0, 1), (1, 2), ... and the next rotation
    layer. A rotation layer applies `rotations` in order on each wire.

    Args:
        weights: (depth + 1, wires, len(rotations)) in radians, or with a leading batch axis.
        wires: The wires, in the order of the chain.
        rotations: One or more of `"RX"`, `"RY"` and `"RZ"`.
        entangler: `"CNOT"` or `"CZ"`.
        noise: Channels to apply on every wire after each rotation layer.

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
    ) -> None:
        names, wires = ChainCircuit(rotations, entangler).rotations, qp.wires.Wires(wires)
        shape = tuple(qp.math.shape(weights))
        if len(shape) not in (3, 4) or shape[-2:] != (len(wires), len(names)) or not shape[-3]:
            raise ValueError(
                f"weights must have shape (depth + 1, {len(wires)}, {len(names)}) for these wires and rotations, "
                f"but it has {shape}."
            )
        self._hyperparameters = {"rotations": names, "entangler": entangler, "noise": noise}
        super().__init__(weights, wires=wires)

    @staticmethod
    def compute_decomposition(
        weights: Any, wires: Any, rotations: Sequence[str], entangler: str, noise: Noise | None
    ) -> list[Any]:
        if qp.math.ndim(weights) == 4:
            weights = qp.math.moveaxis(weights, 0, -1)
        gates = []
        for layer, rows in enumerate(weights):
            if layer:
                gates += [getattr(qp, entangler)(pair) for pair in pairwise(wires)]
            for wire, row in zip(wires, rows, strict=True):
                gates += [getattr(qp, name)(angle, wire) for name, angle in zip(rotations, row, strict=True)]
            gates += layer_noise(noise, wires)
        return gates

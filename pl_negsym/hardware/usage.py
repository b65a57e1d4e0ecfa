"""What some work takes of a device."""

from collections.abc import Sequence
from typing import Self


class Usage(tuple[int, int]):
    """What would be sent to a device. As a tuple it is `(circuits, shots)`.

    Attributes:
        circuits: The circuits, counting each set of angles as one.
        shots: Their shots in all.
        jobs: The jobs that they go in.
        qubits: The most qubits in a circuit.
        two_qubit_gates: The most gates on two qubits in a circuit.
        depth: The most operations that follow each other in a circuit.
        duration: The seconds of one shot of the longest circuit, or `None` where the device does not tell.
        device_seconds: The seconds of all shots, with the device's pause between two. Queues and loading come on top.
    """

    jobs: int
    qubits: int
    two_qubit_gates: int
    depth: int
    duration: float | None
    device_seconds: float | None

    def __new__(
        cls,
        circuits: int = 0,
        shots: int = 0,
        jobs: int = 0,
        qubits: int = 0,
        two_qubit_gates: int = 0,
        depth: int = 0,
        duration: float | None = None,
        device_seconds: float | None = None,
    ) -> Self:
        usage = super().__new__(cls, (circuits, shots))
        usage.jobs = jobs
        usage.qubits = qubits
        usage.two_qubit_gates = two_qubit_gates
        usage.depth = depth
        usage.duration = duration
        usage.device_seconds = device_seconds
        return usage

    def __getnewargs__(self) -> tuple[int, ...]:
        return tuple(self)

    @property
    def circuits(self) -> int:
        """The number of circuits, counting each set of angles as one."""
        return self[0]

    @property
    def shots(self) -> int:
        """The shots of all the circuits together."""
        return self[1]

    def __repr__(self) -> str:
        fields = {"circuits": self.circuits, "shots": self.shots, **vars(self)}
        shown = []
        for name, value in fields.items():
            if isinstance(value, float):
                shown.append(f"{name}={value:.3g}")
            elif value is not None:
                shown.append(f"{name}={value}")
        return f"Usage({', '.join(shown)})"


def total(parts: Sequence[Usage]) -> Usage:
    """The usage of all the parts together."""
    is_timed = bool(parts) and all(part.duration is not None for part in parts)
    return Usage(
        circuits=sum(part.circuits for part in parts),
        shots=sum(part.shots for part in parts),
        jobs=sum(part.jobs for part in parts),
        qubits=max((part.qubits for part in parts), default=0),
        two_qubit_gates=max((part.two_qubit_gates for part in parts), default=0),
        depth=max((part.depth for part in parts), default=0),
        duration=max(part.duration or 0.0 for part in parts) if is_timed else None,
        device_seconds=sum(part.device_seconds or 0.0 for part in parts) if is_timed else None,
    )

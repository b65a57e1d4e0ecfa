"""Templates: circuits whose angles come as whole arrays, so that their gates need not be read at each call."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from pl_negsym.circuit import gates
from pl_negsym.circuit.gates import Channel
from pl_negsym.circuit.structure import Circuit, Gate, inverse


class Template:
    """Gates on wires 0, 1, ... Their slots count through the template's arrays, flattened and joined.

    Attributes:
        n_wires: The number of wires.
        sizes: The number of angles in each array.
    """

    def __init__(self, n_wires: int, sizes: Sequence[int], own_gates: Sequence[Gate] = ()) -> None:
        self.n_wires = n_wires
        self.sizes = tuple(sizes)
        self._gates = own_gates

    def gates(self) -> Iterator[Gate]:
        return iter(self._gates)

    @cached_property
    def adjoint(self) -> "Template":
        return Template(self.n_wires, self.sizes, inverse(list(self.gates())))

    def placed(self, wires: Sequence[int], starts: Sequence[int], batched: Sequence[bool]) -> Iterator[Gate]:
        """The gates on a circuit's `wires`, where each array is `batched` or not and begins at its slot in `starts`."""
        places = [
            (start + offset, is_batched)
            for start, size, is_batched in zip(starts, self.sizes, batched, strict=True)
            for offset in range(size)
        ]
        for gate in self.gates():
            own_wires = tuple(wires[wire] for wire in gate.wires)
            yield Gate(gate.kind, own_wires) if gate.slot is None else Gate(gate.kind, own_wires, *places[gate.slot])


@functools.lru_cache(maxsize=256)
def template_circuit(template: Template, batched: tuple[bool, ...]) -> Circuit:
    """The circuit that is this template alone. Its batched arrays are joined in order, and so are the others."""
    pairs = list(zip(template.sizes, batched, strict=True))
    starts = [sum(size for size, other in pairs[:index] if other == own) for index, own in enumerate(batched)]
    make_gates = functools.partial(template.placed, range(template.n_wires), starts, batched)
    return Circuit(template.n_wires, make_gates, template, batched)


@dataclass(frozen=True)
class NoisePlaces:
    """One-qubit channels for every wire after each layer, and for both wires after each two-qubit gate."""

    after_layer: tuple[Channel, ...] = ()
    after_gate: tuple[Channel, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.after_layer or self.after_gate)

    def end_of_layer(self, n_wires: int) -> Iterator[Gate]:
        return (Gate(kind, (wire,)) for wire in range(n_wires) for kind in self.after_layer)

    def noisy(self, gate: Gate) -> Iterator[Gate]:
        """A two-qubit gate, and its noise."""
        yield gate
        yield from (Gate(kind, (wire,)) for wire in gate.wires for kind in self.after_gate)


ENCODING = gates.RY.scaled(math.pi)  # takes a bit to |0> or |1>


@dataclass(eq=False)
class StarTemplate(Template):
    """The QNN's circuit; see `StarCircuit`. Its arrays are x, the weights and, if it has one, the bias."""

    n_features: int
    layers: tuple[str, ...]
    has_bias: bool
    noise: NoisePlaces

    def __post_init__(self) -> None:
        sizes = [self.n_features, len(self.layers) * self.n_features]
        super().__init__(self.n_features + 1, [*sizes, 1] if self.has_bias else sizes)

    def gates(self) -> Iterator[Gate]:
        slots = itertools.count()
        data_wires = range(1, self.n_wires)
        yield from (Gate(ENCODING, (wire,), next(slots)) for wire in data_wires)
        yield Gate(gates.X, (0,))
        yield Gate(gates.H, (0,))
        for layer in self.layers:
            kind = gates.rotation(layer)
            for wire in data_wires:
                yield from self.noise.noisy(Gate(kind, (0, wire), next(slots)))
            yield from self.noise.end_of_layer(self.n_wires)
        if self.has_bias:
            yield Gate(gates.RZ, (0,), next(slots))
        yield Gate(gates.H, (0,))


ROTATIONS = {"RX": gates.RX, "RY": gates.RY, "RZ": gates.RZ}
ENTANGLERS = {"CNOT": gates.CNOT, "CZ": gates.CZ}


@dataclass(eq=False)
class StaircaseTemplate(Template):
    """The Born machine's circuit; see `HardwareEfficient`. Its one array is (depth + 1, n_qubits, rotations).

    With `block`, no entangler joins one run of that many wires to the next.
    """

    n_qubits: int
    depth: int
    rotations: tuple[str, ...]
    entangler: str
    noise: NoisePlaces
    block: int | None = None

    def __post_init__(self) -> None:
        self.shape = (self.depth + 1, self.n_qubits, len(self.rotations))
        super().__init__(self.n_qubits, [math.prod(self.shape)])

    def gates(self) -> Iterator[Gate]:
        slots = itertools.count()
        wires = range(self.n_qubits)
        pairs = [(wire - 1, wire) for wire in wires if wire % (self.block or self.n_qubits)]
        for layer in range(self.depth + 1):
            for pair in pairs if layer else ():
                yield from self.noise.noisy(Gate(ENTANGLERS[self.entangler], pair))
            yield from (Gate(ROTATIONS[name], (wire,), next(slots)) for wire in wires for name in self.rotations)
            yield from self.noise.end_of_layer(self.n_qubits)


# Equal arguments give one object, so that what the router has worked out for it is found again.
star_template = functools.lru_cache(maxsize=256)(StarTemplate)
staircase_template = functools.lru_cache(maxsize=256)(StaircaseTemplate)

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

_KEPT_TEMPLATES = 256


class Template:
    """Gates on wires 0, 1, ... Their slots count through the template's arrays, flattened and joined.

    Args:
        n_wires: The number of wires.
        sizes: The number of angles in each array.
        listed_gates: The gates, unless a subclass makes them in `gates`.
    """

    def __init__(self, n_wires: int, sizes: Sequence[int], listed_gates: Sequence[Gate] = ()) -> None:
        self.n_wires = n_wires
        self.sizes = tuple(sizes)
        self._gates = listed_gates

    def gates(self) -> Iterator[Gate]:
        """The gates, in order."""
        return iter(self._gates)

    @cached_property
    def adjoint(self) -> "Template":
        """The template that undoes this one, given the same arrays."""
        return Template(self.n_wires, self.sizes, inverse(list(self.gates())))

    def placed(self, wires: Sequence[int], starts: Sequence[int], batched: Sequence[bool]) -> Iterator[Gate]:
        """The gates as a part of a circuit, with that circuit's wires and slots.

        Args:
            wires: The circuit's wire for each of the template's.
            starts: For each array, the circuit's slot for its first angle.
            batched: For each array, whether it is among the circuit's batched angles, or its shared ones.
        """
        places: list[tuple[int, bool]] = []  # for each of the template's slots
        for start, size, is_batched in zip(starts, self.sizes, batched, strict=True):
            places += [(slot, is_batched) for slot in range(start, start + size)]
        for gate in self.gates():
            gate_wires = tuple(wires[wire] for wire in gate.wires)
            if gate.slot is None:
                yield Gate(gate.kind, gate_wires)
            else:
                slot, is_batched = places[gate.slot]
                yield Gate(gate.kind, gate_wires, slot, is_batched)


@functools.lru_cache(maxsize=_KEPT_TEMPLATES)
def template_circuit(template: Template, batched: tuple[bool, ...]) -> Circuit:
    """The circuit that is this template alone. Its batched arrays are joined in order, and so are the others."""
    starts = []
    next_slot = {True: 0, False: 0}  # among the batched angles, and among the shared ones
    for size, is_batched in zip(template.sizes, batched, strict=True):
        starts.append(next_slot[is_batched])
        next_slot[is_batched] += size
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
        """The noise that follows a layer."""
        return (Gate(kind, (wire,)) for wire in range(n_wires) for kind in self.after_layer)

    def noisy(self, gate: Gate) -> Iterator[Gate]:
        """A two-qubit gate, and its noise."""
        yield gate
        yield from (Gate(kind, (wire,)) for wire in gate.wires for kind in self.after_gate)


ENCODING = gates.RY.scaled(math.pi)  # takes a bit to |0> or |1>


@dataclass(eq=False)
class StarTemplate(Template):
    """The QNN's circuit, in which each data qubit meets only the readout qubit, or *hub*.

    `gates` is the definition of that circuit. Before you change it, read `engines/star/fixed_gates.py`, which lists the
    formulas that are derived from it. Wire 0 is the hub, and wire k + 1 holds x[k]. The arrays are x
    (n_features,), the weights (layers, n_features) and, if it has one, the bias.

    Attributes:
        n_features: The number of data qubits.
        layers: The Pauli word of each layer's rotations, "XX" or "ZZ".
        has_bias: Whether an RZ on the hub follows the layers.
        noise: The channels that follow its two-qubit gates or its layers.
    """

    n_features: int
    layers: tuple[str, ...]
    has_bias: bool
    noise: NoisePlaces

    def __post_init__(self) -> None:
        sizes = [self.n_features, len(self.layers) * self.n_features]
        if self.has_bias:
            sizes.append(1)
        super().__init__(self.n_features + 1, sizes)

    def gates(self) -> Iterator[Gate]:
        """The encoding, the hub's preparation in |->, the layers, the bias, and a last H on the hub."""
        slots = itertools.count()
        hub = 0
        data_wires = range(1, self.n_wires)
        for wire in data_wires:
            yield Gate(ENCODING, (wire,), next(slots))
        yield Gate(gates.X, (hub,))
        yield Gate(gates.H, (hub,))
        for layer in self.layers:
            kind = gates.rotation(layer)
            for wire in data_wires:
                yield from self.noise.noisy(Gate(kind, (hub, wire), next(slots)))
            yield from self.noise.end_of_layer(self.n_wires)
        if self.has_bias:
            yield Gate(gates.RZ, (hub,), next(slots))
        yield Gate(gates.H, (hub,))


ROTATIONS = {"RX": gates.RX, "RY": gates.RY, "RZ": gates.RZ}
ENTANGLERS = {"CNOT": gates.CNOT, "CZ": gates.CZ}


@dataclass(eq=False)
class StaircaseTemplate(Template):
    """The Born machine's circuit: layers of rotations, with a staircase of two-qubit gates between each two.

    Its one array of angles has the `shape` (depth + 1, n_qubits, rotations).

    Attributes:
        n_qubits: The number of wires.
        depth: The number of staircases. Each joins wire 0 to 1, then 1 to 2, and so on.
        rotations: The names, among `ROTATIONS`, of the gates on each wire in each layer.
        entangler: The name, among `ENTANGLERS`, of the two-qubit gate.
        noise: The channels that follow its two-qubit gates or its layers.
        block: If given, no entangler joins one run of that many wires to the next.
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
        """A layer of rotations, and then `depth` times a staircase and another such layer."""
        slots = itertools.count()
        wires = range(self.n_qubits)
        block = self.block or self.n_qubits
        pairs = [(wire - 1, wire) for wire in wires if wire % block != 0]
        for layer in range(self.depth + 1):
            if layer > 0:
                for pair in pairs:
                    yield from self.noise.noisy(Gate(ENTANGLERS[self.entangler], pair))
            for wire in wires:
                for name in self.rotations:
                    yield Gate(ROTATIONS[name], (wire,), next(slots))
            yield from self.noise.end_of_layer(self.n_qubits)


# Equal arguments give one object, so that what the router has worked out for it is found again.
star_template = functools.lru_cache(maxsize=_KEPT_TEMPLATES)(StarTemplate)
staircase_template = functools.lru_cache(maxsize=_KEPT_TEMPLATES)(StaircaseTemplate)

"""Fitting a circuit on few qubits. Routing, and the device's own gates, are left to Qiskit's transpiler.

A *wire* belongs to the circuit and a *qubit* to the device; one qubit may serve several wires in turn. In a *star*,
such as a QNN's circuit, every two-qubit gate joins one wire, the *hub*, to one of the others, the *leaves*.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pl_negsym.circuit import Circuit, Gate, gates, reuse
from pl_negsym.circuit.cones import wires_in
from pl_negsym.circuit.structure import as_cnots_and_rotations, basis_change_gates
from pl_negsym.engines.program import Unsupported
from pl_negsym.engines.star.layers import Layers, read_star
from pl_negsym.hardware.simplify import needed_gates

# Wires in rising order, each with the Pauli that is measured on it. The first gives bit 0.
Setting = tuple[tuple[int, str], ...]


class Measure(NamedTuple):
    """Measure a qubit in Z, and store the outcome in a classical bit."""

    qubit: int
    bit: int


class Reset(NamedTuple):
    """Put a qubit back in |0>."""

    qubit: int


class Compiled(NamedTuple):
    """Operations on qubits 0, 1, ... Its gates take their angles from the slots of the circuit that it came from."""

    n_qubits: int
    operations: list[Gate | Measure | Reset]


def on_qubits(gate: Gate, qubit_of: dict[int, int]) -> Gate:
    """A gate, moved from its wires to their qubits."""
    return gate._replace(wires=tuple(qubit_of[wire] for wire in gate.wires))


def _reusing_qubits(circuit_gates: Sequence[Gate], wires: Sequence[int], bit_of: dict[int, int]) -> Compiled:
    """Measure each wire after its last gate, and give its qubit to the next wire that starts."""
    operations: list[Gate | Measure | Reset] = []
    qubit_of: dict[int, int] = {}
    free: deque[int] = deque()

    def assign_qubit(wire: int) -> None:
        if wire in qubit_of:
            return
        if free:
            qubit_of[wire] = free.popleft()
            operations.append(Reset(qubit_of[wire]))
        else:
            qubit_of[wire] = len(qubit_of)

    bases_of_gates = [dict(zip(gate.wires, gate.kind.bases, strict=True)) for gate in circuit_gates]
    for stage in reuse.stages(bases_of_gates, wires):
        for number in stage.gates:
            for wire in circuit_gates[number].wires:
                assign_qubit(wire)
            operations.append(on_qubits(circuit_gates[number], qubit_of))
        assign_qubit(stage.finished)
        qubit = qubit_of.pop(stage.finished)
        free.append(qubit)
        if stage.finished in bit_of:
            operations.append(Measure(qubit, bit_of[stage.finished]))
    return Compiled(len(free), operations)  # by now every qubit is free


def _measured_at_the_end(circuit_gates: Sequence[Gate], qubit_of: dict[int, int], bit_of: dict[int, int]) -> Compiled:
    measurements = [Measure(qubit_of[wire], bit) for wire, bit in bit_of.items()]
    return Compiled(len(qubit_of), [*circuit_gates, *measurements])


def _trading_places(circuit_gates: Sequence[Gate], qubit_of: dict[int, int]) -> Iterator[Gate]:
    """The hub's gates with one leaf, in which the two also swap their qubits. `qubit_of` is updated to match.

    A SWAP is three CNOTs. Where it follows a CNOT, two cancel, so a ZZ gate with its SWAP takes three and not five.
    """
    parts = []
    for gate in circuit_gates:
        is_kept = len(gate.wires) == 1 or gate.kind in (gates.CNOT, gates.CZ)
        parts += [gate] if is_kept else as_cnots_and_rotations(gate)
    last = max(number for number, gate in enumerate(parts) if len(gate.wires) == 2)
    first, second = parts[last].wires
    swap = [Gate(gates.CNOT, pair) for pair in ((first, second), (second, first), (first, second))]
    until_swapped = [*parts[: last + 1], *swap]
    if parts[last] == swap[0]:
        del until_swapped[last : last + 2]  # two equal CNOTs in a row
    yield from (on_qubits(gate, qubit_of) for gate in until_swapped)
    qubit_of[first], qubit_of[second] = qubit_of[second], qubit_of[first]
    yield from (on_qubits(gate, qubit_of) for gate in parts[last + 1 :])


def _walking_the_hub(star: Layers, bit_of: dict[int, int]) -> Compiled:
    """Put the qubits on a line, along which the hub walks to and fro, once for each layer.

    It starts between the first two leaves, and swaps with all but the two at the ends.
    """
    hub, *leaves = star.wires
    line = [leaves[0], hub, *leaves[1:]]
    qubit_of = {wire: qubit for qubit, wire in enumerate(line)}
    opening, *layers = star.stages
    placed = [on_qubits(gate, qubit_of) for wire in star.wires for gate in opening[wire]]
    for layer in layers:
        for leaf in leaves:
            if leaf in (leaves[0], leaves[-1]):
                placed += [on_qubits(gate, qubit_of) for gate in layer[leaf]]
            else:
                placed += _trading_places(layer[leaf], qubit_of)
        placed += [on_qubits(gate, qubit_of) for gate in layer[hub]]
        leaves.reverse()
    return _measured_at_the_end(placed, qubit_of, bit_of)


def _as_full_star(circuit_gates: Sequence[Gate], wires: Sequence[int]) -> Layers | None:
    """The gates as a star whose hub meets every leaf in every layer, if they are one."""
    try:
        star = read_star(circuit_gates, wires)
    except Unsupported:
        return None
    is_full = all(layer[leaf] for layer in star.stages[1:] for leaf in star.wires[1:])
    is_entangling = any(len(gate.wires) == 2 for gate in circuit_gates)
    return star if is_full and is_entangling else None


def compile_circuit(circuit: Circuit, setting: Setting, *, can_reset: bool, neighbours: int | None) -> Compiled:
    """Fit a circuit on few qubits, so that its measured bits keep the distribution that they have in this setting.

    Args:
        circuit: Its gates must be those of the gate table.
        setting: What to measure.
        can_reset: Whether the device can reset a qubit.
        neighbours: The most qubits that one of the device's is joined to, or `None` if each is joined to all.
    """
    for gate in circuit.gates:
        if not isinstance(gate.kind, gates.PauliGate):
            raise ValueError(f"A device runs only gates, and this circuit has {gate.kind.name}. Take it out.")
    bit_of = {wire: bit for bit, (wire, _) in enumerate(setting)}
    in_z = dict.fromkeys(bit_of, "Z")
    circuit_gates = needed_gates([*circuit.gates, *basis_change_gates(dict(setting))], in_z)
    wires = wires_in(circuit_gates, in_z)
    if can_reset:
        reused = _reusing_qubits(circuit_gates, wires, bit_of)
        if reused.n_qubits < len(wires):
            return reused
    n_leaves = len(wires) - 1
    is_too_dense = neighbours is not None and n_leaves > max(neighbours, 2)  # a star of two leaves is a line already
    if is_too_dense and (star := _as_full_star(circuit_gates, wires)):
        return _walking_the_hub(star, bit_of)
    qubit_of = {wire: qubit for qubit, wire in enumerate(wires)}
    return _measured_at_the_end([on_qubits(gate, qubit_of) for gate in circuit_gates], qubit_of, bit_of)

"""Dropping the gates, and the parts of gates, that cannot change what is measured."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from pl_negsym.circuit import Gate
from pl_negsym.circuit.cones import light_cone
from pl_negsym.circuit.gates import LETTERS, PauliGate, pauli_gate

_ROUNDING = 1e-12  # in a state that a few fixed gates have made


def _eigenvalue(state: NDArray | None, basis: str | None) -> int | None:
    """+1 or -1, if a wire is known to be in an eigenstate of this Pauli."""
    if state is None or basis is None:
        return None
    image = LETTERS[basis] @ state
    for sign in (1, -1):
        if abs(image - sign * state).max() < _ROUNDING:
            return sign
    return None


def _without_wire(gate: Gate, index: int, eigenvalue: int) -> Gate:
    """What a gate does to its other wires, when its Pauli on the one at `index` has this value."""
    assert isinstance(gate.kind, PauliGate)
    terms = []
    for word, coefficient in gate.kind.terms:
        if word[index] != "I":
            coefficient = eigenvalue * coefficient
        terms.append((word[:index] + word[index + 1 :], coefficient))
    if gate.kind.takes_angle:  # its terms commute, so equal ones add up
        totals: dict[str, float] = defaultdict(float)
        for word, coefficient in terms:
            totals[word] += coefficient
        terms = [(word, total) for word, total in totals.items() if total]
        if not terms:
            identity = "I" * (len(gate.wires) - 1)
            terms = [(identity, 0.0)]
    kind = pauli_gate(tuple(terms), gate.kind.takes_angle)
    return gate._replace(kind=kind, wires=gate.wires[:index] + gate.wires[index + 1 :])


def _given_known_states(gates: Sequence[Gate]) -> Iterator[Gate]:
    """Take each gate off the wires whose state is known and which it leaves in that state.

    A QNN's hub starts in an eigenstate of X. So each gate of a first XX layer is only an RX on its data qubit.
    """
    # The state of each wire, while only fixed one-qubit gates have changed it. After any other it is `None`.
    states: dict[int, NDArray | None] = defaultdict(lambda: np.array([1, 0], complex))
    for gate in gates:
        for wire in gate.wires:
            index = gate.wires.index(wire)
            if eigenvalue := _eigenvalue(states[wire], gate.kind.bases[index]):
                gate = _without_wire(gate, index, eigenvalue)
        assert isinstance(gate.kind, PauliGate)
        if gate.kind.is_global_phase:
            continue
        is_fixed_one_qubit_gate = len(gate.wires) == 1 and not gate.kind.takes_angle
        for wire in gate.wires:
            state = states[wire]
            if is_fixed_one_qubit_gate and state is not None:
                states[wire] = gate.kind.matrix @ state
            else:
                states[wire] = None
        yield gate


def needed_gates(gates: Sequence[Gate], measured: Mapping[int, str]) -> list[Gate]:
    """Fewer and smaller gates that give the `measured` wires the same distribution, at all angles."""
    return light_cone(list(_given_known_states(gates)), measured)

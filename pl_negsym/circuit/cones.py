"""Light cones: the gates that a measurement can depend on."""

from collections.abc import Mapping, Sequence

from pl_negsym.circuit.structure import Gate


def _commutes(gate: Gate, observable: Mapping[int, str | None]) -> bool:
    """Whether a gate and an observable are diagonal in one basis on every wire that they share."""
    for wire, basis in zip(gate.wires, gate.kind.bases, strict=True):
        if wire in observable and (basis is None or observable[wire] != basis):
            return False
    return True


def light_cone(gates: Sequence[Gate], bases: Mapping[int, str | None]) -> list[Gate]:
    """Find the gates that can affect an observable.

    The observable is carried back through the circuit. A gate that commutes with it drops out. Any other spreads it
    to the gate's own wires, and a gate such as H changes its basis.

    Args:
        gates: The circuit.
        bases: The observable's wires, each with the Pauli in whose basis it is diagonal there, or `None`.
    """
    observable = dict(bases)
    cone = []
    for gate in reversed(gates):
        if _commutes(gate, observable) or gate.kind.is_global_phase:
            continue
        cone.append(gate)
        for wire, gate_basis in zip(gate.wires, gate.kind.bases, strict=True):
            basis_after = observable.get(wire, gate_basis)
            if basis_after is None or basis_after == gate_basis:
                observable[wire] = basis_after
            else:
                observable[wire] = gate.kind.bases_before.get(basis_after)
    return cone[::-1]


def wires_in(gates: Sequence[Gate], measured: Mapping[int, object]) -> list[int]:
    """The wires that the gates act on or that are measured, in rising order."""
    return sorted({wire for gate in gates for wire in gate.wires} | measured.keys())

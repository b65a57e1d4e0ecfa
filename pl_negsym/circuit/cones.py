"""Light cones: the gates that a measurement can depend on."""

from collections.abc import Mapping, Sequence

from pl_negsym.circuit.structure import Gate


def light_cone(gates: Sequence[Gate], bases: Mapping[int, str | None]) -> list[Gate]:
    """The gates that affect an observable on the wires in `bases`, which is diagonal on each in its basis, if any.

    The observable is carried back through the circuit. A gate commutes with it, and so drops out, if both are
    diagonal in one basis on every wire that they share. A gate such as H changes the basis.
    """
    reached = dict(bases)
    cone = []
    for gate in reversed(gates):
        pairs = list(zip(gate.wires, gate.kind.bases, strict=True))
        commutes = all(wire not in reached or (basis is not None and reached[wire] == basis) for wire, basis in pairs)
        if commutes or gate.kind.is_global_phase:
            continue
        cone.append(gate)
        for wire, basis in pairs:
            after = reached.get(wire, basis)
            reached[wire] = basis if after == basis else gate.kind.bases_before.get(after or "")
    return cone[::-1]


def wires_in(gates: Sequence[Gate], measured: Mapping[int, object]) -> list[int]:
    """The wires that the gates act on or that are measured, in rising order."""
    return sorted({wire for gate in gates for wire in gate.wires} | measured.keys())

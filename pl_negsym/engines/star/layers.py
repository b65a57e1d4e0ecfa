"""Recognising a star: finding its hub, and sorting its gates into layers."""

from collections.abc import Sequence

from pl_negsym.circuit import Gate
from pl_negsym.engines.program import Unsupported, require_one_or_two_wires

MAX_LAYERS = 12  # each multiplies the terms by 4, so one more fits in no memory


class Layers:
    """Gates sorted into layers, each diagonal in one basis of the hub. Raises `Unsupported` if `hub` is no hub.

    Attributes:
        wires: The hub, then the leaves.
        bases: The hub's basis in each layer.
        stages: Each wire's gates in the *opening*, which comes before any layer, and then in each layer. A two-qubit
            gate is listed under its leaf. The hub's one-qubit gates act after the rest of their layer.
    """

    def __init__(self, gates: Sequence[Gate], wires: Sequence[int], hub: int) -> None:
        self.hub = hub
        self.wires = [hub, *(wire for wire in wires if wire != hub)]
        self.bases: list[str] = []
        self.stages: list[dict[int, list[Gate]]] = [{wire: [] for wire in self.wires}]
        # A leaf's one-qubit gates join the last stage that touched it, so an embedding stays in the opening.
        latest_stage = dict.fromkeys(self.wires, 0)
        open_basis = None  # that of the last layer, while more gates can join it
        for gate in gates:
            if len(gate.wires) == 1:
                (owner,) = gate.wires
                if owner == hub and gate.kind.bases != (open_basis,):
                    open_basis = None
            else:
                owner, basis = self._leaf_and_basis(gate)
                if basis != open_basis:
                    if len(self.bases) == MAX_LAYERS:
                        raise Unsupported.gate(gate, f"begins a layer past a star's limit of {MAX_LAYERS}")
                    self._begin_layer(basis)
                    open_basis = basis
                latest_stage[hub] = len(self.bases)
                latest_stage[owner] = len(self.bases)
            self.stages[latest_stage[owner]][owner].append(gate)
        if not self.bases:
            self._begin_layer("Z")

    def _begin_layer(self, basis: str) -> None:
        self.bases.append(basis)
        self.stages.append({wire: [] for wire in self.wires})

    def _leaf_and_basis(self, gate: Gate) -> tuple[int, str]:
        """The leaf of a two-qubit gate, and the basis in which the gate is diagonal on the hub."""
        if self.hub not in gate.wires:
            raise Unsupported.gate(gate, "does not touch the wire that the gates before it share")
        side = gate.wires.index(self.hub)
        basis = gate.kind.bases[side]
        if basis is None:
            raise Unsupported.gate(gate, "is not diagonal in X, Y or Z on the hub")
        return gate.wires[1 - side], basis


def possible_hubs(gates: Sequence[Gate], wires: Sequence[int]) -> list[int]:
    """The one or two wires that the first two-qubit gates share."""
    pairs = (gate.wires for gate in gates if len(gate.wires) == 2)
    hubs = list(next(pairs, wires[:1]))
    for pair in pairs:
        shared = [wire for wire in hubs if wire in pair]
        if shared:  # if not, whoever reads the gates will refuse this one
            hubs = shared
        if len(hubs) == 1:
            break
    return hubs


def read_star(gates: Sequence[Gate], wires: Sequence[int]) -> Layers:
    """The gates as a star with the fewest layers. Raises `Unsupported` if they form none."""
    require_one_or_two_wires(gates)
    stars = []
    failures = []
    for hub in possible_hubs(gates, wires):
        try:
            stars.append(Layers(gates, wires, hub))
        except Unsupported as failure:
            failures.append(failure)
    if not stars:
        raise failures[0]
    return min(stars, key=lambda star: len(star.bases))

"""Fusing runs of gates into blocks, each of which an engine applies as one matrix."""

from collections.abc import Iterable
from typing import NamedTuple

from pl_negsym.circuit.gates import Preparation
from pl_negsym.circuit.structure import Gate


class Block(NamedTuple):
    """Gates that act, in order, on some or all of `wires`. The block's matrix is over the wires in that order."""

    wires: tuple[int, ...]
    gates: tuple[Gate, ...] = ()

    @property
    def batched(self) -> bool:
        return any(gate.batched for gate in self.gates)

    @property
    def is_preparation(self) -> bool:
        return bool(self.gates) and isinstance(self.gates[0].kind, Preparation)

    def basis(self, wire: int) -> str | None:
        """The Pauli in whose basis all the gates are diagonal on `wire`, or `None`."""
        bases = {gate.kind.bases[gate.wires.index(wire)] for gate in self.gates if wire in gate.wires}
        return bases.pop() if len(bases) == 1 else None


class Fused(NamedTuple):
    """A circuit in blocks.

    Attributes:
        starts: Blocks that give every wire its first state: a preparation, or the one-qubit gates on |0>.
        blocks: The rest, in order.
    """

    starts: list[Block]
    blocks: list[Block]


def fuse(gates: Iterable[Gate], wires: Iterable[int], *, absorb: bool = False) -> Fused:
    """Join each run of one-qubit gates, and each run of gates on one set of wires.

    With `absorb`, one-qubit gates also join a larger block beside them, unless they would make it batched.
    """
    waiting: dict[int, list[Gate]] = {wire: [] for wire in wires}  # one-qubit gates since the wire's last block
    latest: dict[int, list[Gate] | None] = {}  # the last larger block of each wire that has started
    starts: list[Block] = []
    blocks: list[tuple[tuple[int, ...], list[Gate]]] = []

    def settle(wire: int, neighbour: list[Gate] | None) -> None:
        run = waiting[wire]
        waiting[wire] = []
        if wire not in latest:
            starts.append(Block((wire,), tuple(run)))
        elif neighbour is not None and not any(gate.batched for gate in run):
            neighbour += run
        elif run:
            blocks.append(((wire,), run))

    for gate in gates:
        if isinstance(gate.kind, Preparation):
            starts.append(Block(gate.wires, (gate,)))
            latest.update(dict.fromkeys(gate.wires))
            continue
        if len(gate.wires) == 1:
            waiting[gate.wires[0]].append(gate)
            continue
        members = latest.get(gate.wires[0])
        continues = members is not None and all(latest.get(wire) is members for wire in gate.wires)
        if members is not None and continues and len(members[-1].wires) == len(gate.wires):
            for wire in gate.wires:
                members += waiting[wire]
                waiting[wire] = []
        else:
            members = []
            for wire in gate.wires:
                settle(wire, members if absorb else None)
                latest[wire] = members
            blocks.append((gate.wires, members))
        members.append(gate)
    for wire in waiting:
        settle(wire, latest.get(wire) if absorb else None)
    return Fused(starts, [Block(block_wires, tuple(members)) for block_wires, members in blocks])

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
        """Whether its matrix differs from row to row."""
        return any(gate.batched for gate in self.gates)

    @property
    def is_preparation(self) -> bool:
        """Whether it puts its wires in a state that is among the parameters."""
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


class _OpenBlock(NamedTuple):
    """A block that may still gain gates."""

    wires: tuple[int, ...]
    gates: list[Gate]


class _Fuser:
    """Takes in gates in order. One-qubit gates wait on their wire until it is clear which block they belong to."""

    def __init__(self, wires: Iterable[int], absorb: bool) -> None:
        self._absorb = absorb
        self._starts: list[Block] = []
        self._blocks: list[_OpenBlock] = []
        self._waiting: dict[int, list[Gate]] = {wire: [] for wire in wires}
        # For each wire that has its first state, its latest block on several wires, if any.
        self._latest: dict[int, _OpenBlock | None] = {}

    def add(self, gate: Gate) -> None:
        if isinstance(gate.kind, Preparation):
            self._starts.append(Block(gate.wires, (gate,)))
            self._latest.update(dict.fromkeys(gate.wires))
        elif len(gate.wires) == 1:
            self._waiting[gate.wires[0]].append(gate)
        else:
            self._block_for(gate.wires).gates.append(gate)

    def _block_for(self, wires: tuple[int, ...]) -> _OpenBlock:
        """The block for a gate on several wires: the latest on them all, if it has no other wire, or a new one."""
        block = self._latest.get(wires[0])
        is_latest_on_all = all(self._latest.get(wire) is block for wire in wires)
        if block is not None and is_latest_on_all and len(block.wires) == len(wires):
            for wire in wires:
                block.gates.extend(self._take_waiting(wire))
            return block
        block = _OpenBlock(wires, [])
        for wire in wires:
            self._place_waiting(wire, neighbour=block)
            self._latest[wire] = block
        self._blocks.append(block)
        return block

    def _take_waiting(self, wire: int) -> list[Gate]:
        run = self._waiting[wire]
        self._waiting[wire] = []
        return run

    def _place_waiting(self, wire: int, neighbour: _OpenBlock | None) -> None:
        """Make a wire's waiting gates its start, or a part of the block beside them, or a block of their own."""
        run = self._take_waiting(wire)
        if wire not in self._latest:
            self._starts.append(Block((wire,), tuple(run)))
        elif self._absorb and neighbour is not None and not any(gate.batched for gate in run):
            neighbour.gates.extend(run)
        elif run:
            self._blocks.append(_OpenBlock((wire,), run))

    def finish(self) -> Fused:
        for wire in self._waiting:
            self._place_waiting(wire, neighbour=self._latest.get(wire))
        return Fused(self._starts, [Block(block.wires, tuple(block.gates)) for block in self._blocks])


def fuse(gates: Iterable[Gate], wires: Iterable[int], *, absorb: bool = False) -> Fused:
    """Join each run of one-qubit gates, and each run of gates on one set of wires, into a block.

    Args:
        gates: The circuit.
        wires: The wires that need a first state, whether or not a gate acts on them.
        absorb: Whether one-qubit gates also join a larger block beside them, unless they would make it batched.
    """
    fuser = _Fuser(wires, absorb)
    for gate in gates:
        fuser.add(gate)
    return fuser.finish()

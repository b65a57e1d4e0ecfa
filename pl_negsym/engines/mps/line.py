"""The sites of any circuit on neighbouring wires.

A two-qubit block is a sum of products of one-qubit matrices: 2 of them if it is diagonal on one wire, else 4. The
index of that sum joins the bond between its wires.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pl_negsym.circuit import Gate, Parameters
from pl_negsym.circuit.blocks import Block, fuse
from pl_negsym.circuit.gates import LETTERS
from pl_negsym.circuit.structure import is_noise
from pl_negsym.engines.constants import Constant
from pl_negsym.engines.matrices import Matrices, Selection, conditional, grouped, joined
from pl_negsym.engines.program import Unsupported, require_one_or_two_wires

MAX_BOND = 256  # a site of the next size takes 8 MiB for each row

_PROJECTORS = {basis: Constant([[[(LETTERS["I"] + s * LETTERS[basis]) / 2 for s in (1, -1)]]]) for basis in "XYZ"}
_MATRIX_UNITS = Constant(np.eye(4, dtype=complex).reshape(1, 1, 4, 2, 2))


def _line_up(gates: Sequence[Gate], wires: Sequence[int]) -> list[int]:
    """The wires in an order that makes every gate's two wires neighbours."""
    neighbours: dict[int, list[int]] = defaultdict(list)
    far_end = {wire: wire for wire in wires}  # for each end of a piece of the line, its other end
    for gate in gates:
        if len(gate.wires) == 2 and gate.wires[1] not in neighbours[gate.wires[0]]:
            a, b = gate.wires
            if a not in far_end or b not in far_end or far_end[a] == b:
                raise Unsupported.gate(gate, "joins wires that cannot be neighbours on a line")
            end_a, end_b = far_end.pop(a), far_end.pop(b)
            far_end[end_a], far_end[end_b] = end_b, end_a
            neighbours[a].append(b)
            neighbours[b].append(a)
    line: dict[int, None] = {}
    for start in wires:
        ahead = [start] if start in far_end and start not in line else []
        while ahead:
            line[ahead[0]] = None
            ahead = [wire for wire in neighbours[ahead[0]] if wire not in line]
    return list(line)


class _Split(NamedTuple):
    """How a block becomes a sum of products: of so many terms, and on which side it is diagonal in which basis."""

    rank: int
    control: int = 0
    basis: str = ""

    @classmethod
    def of(cls, block: Block) -> "_Split":
        if len(block.wires) == 1:
            return cls(1)
        diagonal = (cls(2, side, basis) for side, wire in enumerate(block.wires) if (basis := block.basis(wire)))
        return next(diagonal, cls(4))

    def sides(self, matrices: Tensor) -> list[Tensor]:
        """For each wire of blocks (rows or 1, blocks, size, size), its matrices (rows or 1, blocks, rank, 2, 2)."""
        if self.rank == 1:
            return [matrices[:, :, None]]
        if self.rank == 2:
            constant, rest = _PROJECTORS[self.basis], conditional(matrices, self.control, self.basis)
        else:
            constant = _MATRIX_UNITS
            rest = matrices.reshape(*matrices.shape[:2], 2, 2, 2, 2).transpose(3, 4).flatten(2, 3)
        on_control = constant.like(matrices).expand(-1, matrices.shape[1], -1, -1, -1)
        return [rest, on_control] if self.control else [on_control, rest]


class _Part(NamedTuple):
    """A block's share on one site: its place among the parts of its rank, and which bond it widens."""

    rank: int
    rightward: bool
    place: int


class Line:
    """Gates on a line of wires. Raises `Unsupported` if they form none, or too deep a one.

    Attributes:
        wires: The wire of each site.
        bond: The bond dimension.
        calls: Roughly, the torch calls that `sites` takes.
    """

    is_canonical = False
    is_real = False

    def __init__(self, gates: Sequence[Gate], wires: Sequence[int]) -> None:
        require_one_or_two_wires(gates)
        for gate in gates:
            if is_noise(gate.kind):
                raise Unsupported.gate(gate, "is noise, which a matrix product state cannot hold")
        self.wires = _line_up(gates, wires)
        site_of = {wire: site for site, wire in enumerate(self.wires)}
        starts, blocks = fuse(gates, self.wires)
        splits = [_Split.of(block) for block in blocks]
        self.bond = self._largest_bond(blocks, splits, site_of)

        # The parts of one rank form a pool, in the order in which `sites` computes them.
        groups = grouped(range(len(blocks)), splits.__getitem__)
        self._blocks = [(splits[group[0]], Matrices([blocks[number] for number in group])) for group in groups]
        pool_sizes = {1: 0, 2: 0, 4: 0}
        places: dict[tuple[int, int], int] = {}
        for group in groups:
            for side, number in itertools.product(range(len(blocks[group[0]].wires)), group):
                places[number, side] = pool_sizes[splits[number].rank]
                pool_sizes[splits[number].rank] += 1
        parts: list[list[_Part]] = [[] for _ in self.wires]
        for number, block in enumerate(blocks):
            sites = [site_of[wire] for wire in block.wires]
            for side, site in enumerate(sites):
                parts[site].append(_Part(splits[number].rank, site < max(sites), places[number, side]))

        # Sites whose parts widen their bonds alike are built together.
        alike = grouped(range(len(parts)), lambda site: tuple((part.rank, part.rightward) for part in parts[site]))
        order = list(itertools.chain(*alike))
        start_of = {block.wires[0]: block for block in starts}
        self._starts = Matrices([start_of[self.wires[site]] for site in order])
        self._group_sizes = [len(group) for group in alike]
        self._columns = [
            [
                (column[0], Selection([part.place for part in column], pool_sizes[column[0].rank]))
                for column in zip(*(parts[site] for site in group), strict=True)
            ]
            for group in alike
        ]
        self._in_line = Selection(np.argsort(order).tolist(), len(order))
        self.calls = self._starts.calls + sum(matrices.calls + 5 for _, matrices in self._blocks)
        self.calls += sum(4 + 8 * len(columns) for columns in self._columns)

    @staticmethod
    def _largest_bond(blocks: Sequence[Block], splits: Sequence[_Split], site_of: dict[int, int]) -> int:
        bonds = [1] * len(site_of)
        for block, split in zip(blocks, splits, strict=True):
            left = min(site_of[wire] for wire in block.wires)
            bonds[left] *= split.rank
            if bonds[left] > MAX_BOND:
                raise Unsupported.gate(block.gates[0], f"takes the bond dimension past the limit of {MAX_BOND}")
        return max(bonds)

    def sites(self, parameters: Parameters) -> Tensor:
        """(rows or 1, sites, bond, 2, bond)."""
        sides: dict[int, list[Tensor]] = defaultdict(list)
        for split, matrices in self._blocks:
            sides[split.rank] += split.sides(matrices(parameters))
        pools = {rank: joined(own) for rank, own in sides.items()}
        starts = self._starts(parameters)[:, :, None, :, :1]
        built = []
        for state, columns in zip(starts.split(self._group_sizes, 1), self._columns, strict=True):
            for part, selection in columns:
                # Rows, sites; the sum's index k; the new and the old bit, t and s; the bonds l and r.
                step = selection(pools[part.rank])
                if part.rightward:
                    state = torch.einsum("bnkts,bnlsr->bnltrk", step, state).flatten(4)
                else:
                    state = torch.einsum("bnkts,bnlsr->bnlktr", step, state).flatten(2, 3)
            built.append(functional.pad(state, (0, self.bond - state.shape[4], 0, 0, 0, self.bond - state.shape[2])))
        return self._in_line(joined(built))

"""The sites of any circuit whose wires can be put on a line, so that every gate joins neighbours.

A two-qubit block is a sum of products of one-qubit matrices: 2 of them if it is diagonal on one wire, else 4. That
number is its *rank*. Each of its two sites takes its own matrices, and the sum's index joins the bond between them.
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
from pl_negsym.engines.cached_arrays import Constant
from pl_negsym.engines.matrices import Matrices, Selection, conditional, grouped, joined
from pl_negsym.engines.program import Unsupported, require_one_or_two_wires

MAX_BOND = 256  # a site of the next size takes 8 MiB for each row

# Roughly, the torch calls that the sites take.
_SPLIT_CALLS = 5
_GROUP_CALLS = 4
_PART_CALLS = 8


def _projectors(basis: str) -> Constant:
    """The projectors (1, 1, 2, 2, 2) on a Pauli's two eigenvectors."""
    projectors = [(LETTERS["I"] + sign * LETTERS[basis]) / 2 for sign in (1, -1)]
    return Constant([[projectors]])


_PROJECTORS = {basis: _projectors(basis) for basis in "XYZ"}
_MATRIX_UNITS = Constant(np.eye(4, dtype=complex).reshape(1, 1, 4, 2, 2))  # |0><0|, |0><1|, |1><0| and |1><1|


def _line_up(gates: Sequence[Gate], wires: Sequence[int]) -> list[int]:
    """The wires in an order that makes every gate's two wires neighbours."""
    # Each wire starts as a piece of the line, and a gate may join the ends of two different pieces.
    neighbours: dict[int, list[int]] = defaultdict(list)
    far_end = {wire: wire for wire in wires}  # for each end of a piece, its other end
    for gate in gates:
        if len(gate.wires) != 2:
            continue
        first, second = gate.wires
        if second in neighbours[first]:
            continue
        if first not in far_end or second not in far_end or far_end[first] == second:
            raise Unsupported.gate(gate, "joins wires that cannot be neighbours on a line")
        one_end = far_end.pop(first)
        other_end = far_end.pop(second)
        far_end[one_end] = other_end
        far_end[other_end] = one_end
        neighbours[first].append(second)
        neighbours[second].append(first)

    line: dict[int, None] = {}  # an ordered set
    for start in wires:
        if start not in far_end or start in line:
            continue
        ahead = [start]
        while ahead:
            wire = ahead[0]
            line[wire] = None
            ahead = [neighbour for neighbour in neighbours[wire] if neighbour not in line]
    return list(line)


class _Split(NamedTuple):
    """How a block becomes a sum of products of one-qubit matrices.

    Attributes:
        rank: The number of products. It is 1 for a block on one wire.
        control: For the rank 2, which of the block's two wires it is diagonal on.
        basis: And in which basis.
    """

    rank: int
    control: int = 0
    basis: str = ""

    @classmethod
    def for_block(cls, block: Block) -> "_Split":
        if len(block.wires) == 1:
            return cls(rank=1)
        for side, wire in enumerate(block.wires):
            basis = block.basis(wire)
            if basis:
                return cls(rank=2, control=side, basis=basis)
        return cls(rank=4)

    def sides(self, matrices: Tensor) -> list[Tensor]:
        """For each wire of blocks (rows or 1, blocks, size, size), its matrices (rows or 1, blocks, rank, 2, 2)."""
        if self.rank == 1:
            return [matrices[:, :, None]]
        if self.rank == 2:
            constant = _PROJECTORS[self.basis]
            on_target = conditional(matrices, self.control, self.basis)
        else:
            constant = _MATRIX_UNITS
            on_target = matrices.reshape(*matrices.shape[:2], 2, 2, 2, 2).transpose(3, 4).flatten(2, 3)
        on_control = constant.tensor_like(matrices).expand(-1, matrices.shape[1], -1, -1, -1)
        if self.control == 0:
            return [on_control, on_target]
        return [on_target, on_control]


class _Part(NamedTuple):
    """A block's share on one site.

    Attributes:
        rank: The block's.
        rightward: Whether it widens the site's right bond, and not its left one.
        place: Where it is in the *pool*, the one tensor that holds all the parts of this rank.
    """

    rank: int
    rightward: bool
    place: int


def _parts_of_sites(
    blocks: Sequence[Block], splits: Sequence[_Split], groups: Sequence[list[int]], site_of: dict[int, int]
) -> tuple[list[list[_Part]], dict[int, int]]:
    """Each site's parts in the order in which they act, and the size of each rank's pool.

    `groups` holds the numbers of the blocks that are split alike. A pool is filled group by group and side by side.
    """
    pool_sizes = {1: 0, 2: 0, 4: 0}
    places: dict[tuple[int, int], int] = {}
    for group in groups:
        rank = splits[group[0]].rank
        for side in range(len(blocks[group[0]].wires)):
            for number in group:
                places[number, side] = pool_sizes[rank]
                pool_sizes[rank] += 1
    parts: list[list[_Part]] = [[] for _ in site_of]
    for number, block in enumerate(blocks):
        sites = [site_of[wire] for wire in block.wires]
        for side, site in enumerate(sites):
            parts[site].append(_Part(splits[number].rank, site < max(sites), places[number, side]))
    return parts, pool_sizes


class Line:
    """Builds the sites of gates on a line of wires. Raises `Unsupported` if they form none, or too deep a one.

    Attributes:
        wires: The wire of each site.
        bond: The bond dimension.
        calls: Roughly, the torch calls that `sites` takes.
        is_canonical: Whether the sites come out right-canonical.
        is_real: Whether they come out real.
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
        splits = [_Split.for_block(block) for block in blocks]
        self.bond = self._largest_bond(blocks, splits, site_of)

        groups = grouped(range(len(blocks)), lambda number: splits[number])
        self._blocks = []
        for group in groups:
            self._blocks.append((splits[group[0]], Matrices([blocks[number] for number in group])))
        parts, pool_sizes = _parts_of_sites(blocks, splits, groups, site_of)

        # Sites whose parts widen their bonds alike are built together.
        alike = grouped(range(len(parts)), lambda site: tuple((part.rank, part.rightward) for part in parts[site]))
        start_of = {block.wires[0]: block for block in starts}
        self._starts = Matrices([start_of[self.wires[site]] for site in itertools.chain(*alike)])
        self._group_sizes = [len(group) for group in alike]
        self._steps = []  # for each such group, a step applies the next part of each of its sites
        for group in alike:
            steps = []
            for next_parts in zip(*(parts[site] for site in group), strict=True):
                typical = next_parts[0]
                steps.append((typical, Selection([part.place for part in next_parts], pool_sizes[typical.rank])))
            self._steps.append(steps)
        self._in_line = Selection.ungrouping(alike)

        self.calls = self._starts.calls + sum(matrices.calls + _SPLIT_CALLS for _, matrices in self._blocks)
        self.calls += sum(_GROUP_CALLS + _PART_CALLS * len(steps) for steps in self._steps)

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
        """The state's sites (rows or 1, sites, bond, 2, bond)."""
        sides: dict[int, list[Tensor]] = defaultdict(list)
        for split, matrices in self._blocks:
            sides[split.rank] += split.sides(matrices(parameters))
        pools = {rank: joined(parts) for rank, parts in sides.items()}
        starts = self._starts(parameters)[:, :, None, :, :1]  # what the first gates make of |0>, with bonds of 1
        built = []
        for sites, steps in zip(starts.split(self._group_sizes, 1), self._steps, strict=True):
            for part, selection in steps:
                # Rows b and sites n; the sum's index k; the new and the old bit, t and s; the bonds l and r.
                matrices_of_step = selection(pools[part.rank])
                if part.rightward:
                    sites = torch.einsum("bnkts,bnlsr->bnltrk", matrices_of_step, sites).flatten(4)
                else:
                    sites = torch.einsum("bnkts,bnlsr->bnlktr", matrices_of_step, sites).flatten(2, 3)
            left_bond, _, right_bond = sites.shape[2:]
            built.append(functional.pad(sites, (0, self.bond - right_bond, 0, 0, 0, self.bond - left_bond)))
        return self._in_line(joined(built))

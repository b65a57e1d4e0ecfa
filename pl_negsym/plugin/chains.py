"""Reading a gate-level circuit on neighbouring wires as an exact matrix product state.

A two-qubit gate is a sum of products: 2 of them where it is diagonal on one wire, else 4. The index of that
sum joins the bond between its wires, so nothing is decomposed numerically and nothing is truncated.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from pl_negsym.engines import chain, mps
from pl_negsym.engines.limits import require_memory
from pl_negsym.engines.paths import PAULIS
from pl_negsym.plugin import gates
from pl_negsym.plugin.gates import TURNS, Unsupported
from pl_negsym.plugin.measuring import PROJECTORS, Word

MAX_BOND = 256


class _Part(NamedTuple):
    """A gate's share on one wire: which of its wires that is, and which bond it widens by what factor."""

    op: Any
    side: int = 0
    rightward: bool = False
    rank: int = 1


def _line_up(ops: Sequence[Any], wires: Sequence[Hashable]) -> list[Hashable]:
    """The wires in an order that makes every gate's two wires neighbours."""
    neighbours: dict[Hashable, list[Hashable]] = defaultdict(list)
    far_end = {wire: wire for wire in wires}  # for each end of a piece of the line, its other end
    for op in ops:
        if gates.is_channel(op):
            raise Unsupported.gate(op, "is noise, which a chain cannot hold")
        if len(op.wires) == 2 and op.wires[1] not in neighbours[op.wires[0]]:
            a, b = op.wires.labels
            if a not in far_end or b not in far_end or far_end[a] == b:
                raise Unsupported.gate(op, "joins wires that cannot be neighbours in a chain")
            end_a, end_b = far_end.pop(a), far_end.pop(b)
            far_end[end_a], far_end[end_b] = end_b, end_a
            neighbours[a].append(b)
            neighbours[b].append(a)
    line: dict[Hashable, None] = {}
    for start in wires:
        ahead = [start] if start in far_end and start not in line else []
        while ahead:
            line[ahead[0]] = None
            ahead = [wire for wire in neighbours[ahead[0]] if wire not in line]
    return list(line)


def _part_matrices(parts: list[_Part], rows: Tensor) -> Tensor:
    """(parts or 1, rows or 1, rank, 2, 2)."""
    op, side, _, rank = parts[0]
    if rank == 4 and side == 0:
        return torch.eye(4, dtype=torch.complex128, device=rows.device).reshape(1, 1, 4, 2, 2)
    control, basis = next(((wire, basis) for wire, basis in enumerate(gates.bases(op)) if basis), (0, "Z"))
    if rank == 2 and side == control:
        return PROJECTORS[basis].to(rows.device)[None, None]
    matrix = gates.matrices([part.op for part in parts], rows)
    if rank == 4:
        return matrix.reshape(*matrix.shape[:2], 2, 2, 2, 2).transpose(3, 4).flatten(2, 3)
    return gates.conditional(matrix, control, basis) if rank == 2 else matrix[:, :, None]


class Chain:
    """Gates on a line of wires. Raises `Unsupported` if they form none, or too deep a one."""

    def __init__(self, ops: Sequence[Any], wires: Sequence[Hashable]) -> None:
        self.sites = {wire: site for site, wire in enumerate(_line_up(ops, wires))}
        self._parts: list[list[_Part]] = [[] for _ in self.sites]
        bonds = [1] * len(self.sites)
        for op in ops:
            own = [self.sites[wire] for wire in op.wires.labels]
            rank = 1 if len(own) == 1 else 2 if any(gates.bases(op)) else 4
            bonds[min(own)] *= rank
            if bonds[min(own)] > MAX_BOND:
                raise Unsupported.gate(op, f"takes a chain's bond dimension past the limit of {MAX_BOND}")
            for side, site in enumerate(own):
                self._parts[site].append(_Part(op, side, site < max(own), rank))
        self.bond = max(bonds)

    def work(self, rows: int) -> int:
        """Roughly, the numbers that evaluating it touches, with the cost of a step along the chain."""
        return len(self.sites) * (rows * self.bond**3 + 2000)

    def memory(self, rows: int) -> int:
        """Roughly, the bytes that so many rows need at once."""
        return rows * len(self.sites) * self.bond**2 * 320

    def tensors(self, rows: Tensor) -> Tensor:
        """(sites, rows or 1, bond, 2, bond). Sites whose gates widen their bonds alike are built together."""

        job = f"A chain of bond dimension {self.bond} on {len(self.sites)} wires"
        require_memory(self.memory(len(rows)), job, "Each layer multiplies the cost by 4: use fewer.")

        def build(sites: list[list[_Part]]) -> Tensor:
            state = PAULIS["I"][0].to(rows.device).reshape(1, 1, 1, 2, 1)
            for column in zip(*sites, strict=True):
                step = gates.by_kind(column, lambda p: (gates.kind(p.op), p.side), lambda p: _part_matrices(p, rows))
                if column[0].rightward:
                    state = torch.einsum("nbkts,nblsr->nbltrk", step, state).flatten(4)
                else:
                    state = torch.einsum("nbkts,nblsr->nblktr", step, state).flatten(2, 3)
            return functional.pad(state, (0, self.bond - state.shape[4], 0, 0, 0, self.bond - state.shape[2]))

        return gates.by_kind(self._parts, lambda parts: tuple(part[2:] for part in parts), build)

    def expect(self, words: Sequence[Word], rows: Tensor) -> Tensor:
        """The expectations (rows or 1, words) of Pauli words."""
        paulis = {name: matrix[None].to(rows.device) for name, matrix in PAULIS.items()}
        by_site = [{self.sites[wire]: paulis[name] for wire, name in word.items()} for word in words]
        return torch.cat(mps.expectations(self.tensors(rows), by_site)).T

    def probs(self, bases: Word, rows: Tensor) -> Tensor:
        """The distribution (rows or 1, 2**wires) of these wires, each measured in its basis."""
        sites = [self.sites[wire] for wire in bases]
        by_amplitudes, by_wires = 2 ** len(self.sites), 5 * 2 ** len(sites) * self.bond**2
        size = 80 * len(rows) * min(by_amplitudes, by_wires)
        require_memory(size, f"probs on {len(sites)} wires of this chain", "Ask for fewer wires, or for samples.")
        if by_amplitudes <= by_wires:
            joint = chain.probs(self._turned(bases, rows).transpose(0, 1)).unflatten(1, [2] * len(self.sites))
            others = [1 + site for site in self.sites.values() if site not in sites]
            joint = joint.sum(others) if others else joint
        else:
            word = {self.sites[wire]: PROJECTORS[basis].to(rows.device) for wire, basis in bases.items()}
            joint = mps.expectations(self.tensors(rows), [word])[0].T.unflatten(1, [2] * len(sites))
        return joint.permute(0, *(1 + sorted(sites).index(site) for site in sites)).flatten(1)

    def _turned(self, bases: Word, rows: Tensor) -> Tensor:
        """The tensors, with each measured wire turned so that its basis is Z."""
        turns = torch.stack([TURNS[bases.get(wire, "Z")] for wire in self.sites]).to(rows.device)
        return turns[:, None, None] @ self.tensors(rows)

    def sample(self, bases: Word, shots: int, rows: Tensor) -> Tensor:
        """Joint outcomes (rows, shots, wires)."""
        tensors = mps.right_canonical(self._turned(bases, rows)).expand(-1, len(rows), -1, -1, -1)
        return chain.sample(tensors.transpose(0, 1), shots)[..., [self.sites[wire] for wire in bases]]

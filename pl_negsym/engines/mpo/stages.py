"""The sites of a circuit that needs few qubits at a time; see `circuit.reuse`.

Such a circuit runs in *stages*, each of which applies the gates that one more wire needs and then finishes that wire. A
wire is *live* from its first gate until then. A site is one stage: the map from the Pauli means of the wires that are
live before it to those that are live after.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from pl_negsym.circuit import Gate, Parameters, reuse
from pl_negsym.circuit.blocks import Block
from pl_negsym.engines.cached_arrays import indices
from pl_negsym.engines.matrices import Selection, grouped, joined
from pl_negsym.engines.mpo.sites import MAX_BOND, SiteBuilder
from pl_negsym.engines.program import Unsupported, require_one_or_two_wires
from pl_negsym.engines.superoperators import PAULI_BASIS_CALLS, Maps, PauliTensors

_MOST_PASSING = (MAX_BOND.bit_length() - 1) // 2  # wires that stay live between stages. The bond is 4 to that power
_MOST_LIVE = _MOST_PASSING + 2  # within a stage

# Roughly, the torch calls for the stages of one shape, and for each of their steps.
_SHAPE_CALLS = 8
_STEP_CALLS = 6


class _Pool(NamedTuple):
    """Blocks that are computed together: those that start a wire, or those on so many wires."""

    starts: bool
    n_wires: int
    batched: bool


class _Shape(NamedTuple):
    """All of a stage but its gates. Stages of one shape are computed together.

    Attributes:
        entering: The number of wires that are live before it.
        steps: Each block's pool, and the places of its wires among the live ones. A new wire comes last.
        finished: The place of the wire that it finishes.
    """

    entering: int
    steps: tuple[tuple[_Pool, tuple[int, ...]], ...]
    finished: int


def _apply(matrices: Tensor, places: Sequence[int], maps: Tensor) -> Tensor:
    """Apply transfer matrices (rows or 1, stages, size, size) to maps (rows or 1, stages, entering, 4, ..., 4)."""
    axes = [3 + place for place in places]
    last_axes = list(range(-len(places), 0))
    moved = maps.movedim(axes, last_axes)
    applied = moved.reshape(*moved.shape[:2], -1, matrices.shape[-1]) @ matrices.mT
    return applied.view(-1, *moved.shape[1:]).movedim(last_axes, axes)


class Stages(SiteBuilder):
    """Builds one site for each stage."""

    terms = 1
    edge_rows = 1

    def __init__(self, gates: Sequence[Gate], wires: Sequence[int]) -> None:
        require_one_or_two_wires(gates)
        starts, blocks = PauliTensors.fused(gates, wires)
        self._start_of = {block.wires[0]: block for block in starts}
        self._pools: dict[_Pool, list[Block]] = {}
        self.wires = []
        self.gates = []
        live: list[int] = []
        shapes = []
        places_of_stages = []
        bases = [{wire: block.basis(wire) for wire in block.wires} for block in blocks]
        for stage in reuse.stages(bases, wires):
            shape, places_in_pools = self._add_stage([blocks[number] for number in stage.gates], stage.finished, live)
            shapes.append(shape)
            places_of_stages.append(places_in_pools)
        self.bond = 4 ** max(shape.entering for shape in shapes)
        self._maps = {pool: Maps(members) for pool, members in self._pools.items()}

        alike = grouped(range(len(shapes)), lambda number: shapes[number])
        self._groups = []
        for group in alike:
            shape = shapes[group[0]]
            selections = []  # for each step, the block of each of the group's stages
            for step, (pool, _) in enumerate(shape.steps):
                places = [places_of_stages[number][step] for number in group]
                selections.append(Selection(places, len(self._pools[pool])))
            self._groups.append((shape, indices(group), selections))
        self._in_order = Selection.ungrouping(alike)
        self.calls = sum(maps.calls + PAULI_BASIS_CALLS for maps in self._maps.values())
        self.calls += sum(_SHAPE_CALLS + _STEP_CALLS * len(shape.steps) for shape, _, _ in self._groups)

    def _add_stage(self, blocks: list[Block], finished: int, live: list[int]) -> tuple[_Shape, list[int]]:
        """The stage's shape, and the place of each step's block in its pool. `live` is brought up to date."""
        entering = len(live)
        steps = []
        places_in_pools = []
        gates: list[Gate] = []

        def add(block: Block, starts: bool) -> None:
            pool = _Pool(starts, len(block.wires), block.batched)
            steps.append((pool, tuple(map(live.index, block.wires))))
            members = self._pools.setdefault(pool, [])
            places_in_pools.append(len(members))
            members.append(block)
            gates.extend(block.gates)

        def start(wires: Sequence[int]) -> None:
            for wire in wires:
                if wire not in live:
                    live.append(wire)
                    add(self._start_of[wire], starts=True)

        for block in blocks:
            start(block.wires)
            add(block, starts=False)
        start([finished])
        if entering > _MOST_PASSING or len(live) > _MOST_LIVE:
            raise Unsupported(f"it has {len(live)} wires in use at once, and can pass on {_MOST_PASSING} at most")
        shape = _Shape(entering, tuple(steps), live.index(finished))
        live.remove(finished)
        self.wires.append(finished)
        self.gates.append(gates)
        return shape, places_in_pools

    def sites(self, parameters: Parameters, covectors: Tensor) -> Tensor:
        pools = {
            pool: maps.means_from_zero(parameters) if pool.starts else maps.on_paulis(parameters)
            for pool, maps in self._maps.items()
        }
        built = []
        for shape, numbers, selections in self._groups:
            side = 4**shape.entering
            identity = torch.eye(side, dtype=covectors.dtype, device=covectors.device)
            # Each stage's map so far, with an axis of 4 for each live wire.
            maps = identity.expand(1, len(numbers.array), side, side).view(1, -1, side, *[4] * shape.entering)
            for (pool, places), selection in zip(shape.steps, selections, strict=True):
                applied = selection(pools[pool])
                if pool.starts:  # a new wire's means, which take a new last axis
                    maps = maps[..., None] * applied.view(*applied.shape[:2], *[1] * (maps.ndim - 2), 4)
                else:
                    maps = _apply(applied, places, maps)
            finished_first = maps.movedim(3 + shape.finished, 2).flatten(3)
            sites = (covectors[numbers.tensor_like(covectors)] @ finished_first).unflatten(3, (1, side, -1))
            built.append(functional.pad(sites, (0, self.bond - sites.shape[-1], 0, self.bond - side)))
        return self._in_order(joined(built))

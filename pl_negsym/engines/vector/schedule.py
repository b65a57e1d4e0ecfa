"""Packing a circuit into few passes over the state.

A run of CNOTs and their like is one permutation, and a run of diagonal gates one vector of phases. A layer of one-qubit
gates is a few Kronecker products. Whatever is left is packed into matrices on a few wires each.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from pl_negsym.circuit import Gate
from pl_negsym.circuit.blocks import Block
from pl_negsym.circuit.gates import PauliGate, pauli_gate
from pl_negsym.circuit.structure import basis_change_gates, inverse

PACKED_WIRES = 4  # in one matrix. Each more doubles the arithmetic of a pass, which by here outweighs its traffic
_LEAST_RUN = 3  # gates on several wires; fewer fit in one matrix
_LEAST_DIAGONAL_LAYER = 10  # one-qubit gates; as matrices they would take three passes or more
_MOST_PERMUTED_WIRES = 20  # a permutation is kept between calls, and here it takes 16 MiB
_LOOK_AHEAD = 1000  # blocks, so that scheduling a deep circuit takes linear time


class Pass(NamedTuple):
    """Blocks that are applied together, and in which of the four forms."""

    form: Literal["permutation", "phases", "layer", "matrix"]
    blocks: list[Block]


def _as_diagonal(gate: Gate) -> Gate:
    """The same rotation with Z in place of each X and Y."""
    assert isinstance(gate.kind, PauliGate)
    terms = tuple((word.replace("X", "Z").replace("Y", "Z"), weight) for word, weight in gate.kind.terms)
    return gate._replace(kind=pauli_gate(terms, gate.kind.takes_angle))


def with_diagonal_runs(gates: Iterable[Gate]) -> Iterator[Gate]:
    """Turn each long run of commuting rotations, such as a layer of `IsingXX`, to the basis in which it is diagonal."""
    run: list[Gate] = []
    bases: dict[int, str] = {}

    def finish_run() -> list[Gate]:
        is_long = len(run) > _LEAST_RUN or any(len(gate.wires) > PACKED_WIRES for gate in run)
        finished = run.copy()
        if is_long:
            turns = basis_change_gates(bases)
            finished = [*turns, *map(_as_diagonal, run), *inverse(turns)]
        run.clear()
        bases.clear()
        return finished

    for gate in gates:
        gate_bases = {wire: basis for wire, basis in zip(gate.wires, gate.kind.bases, strict=True) if basis}
        is_rotation = gate.kind.takes_angle and len(gate.wires) > 1 and len(gate_bases) == len(gate.wires)
        shares_bases = all(bases.get(wire, basis) == basis for wire, basis in gate_bases.items())
        if not (is_rotation and shares_bases):
            yield from finish_run()
        if is_rotation:
            run.append(gate)
            bases.update(gate_bases)
        else:
            yield gate
    yield from finish_run()


def _is_single(block: Block) -> bool:
    return len(block.wires) == 1


def _is_diagonal(block: Block) -> bool:
    return all(set(gate.kind.bases) == {"Z"} for gate in block.gates)


def _is_monomial(block: Block) -> bool:
    """Whether all its gates are fixed, and take basis states to basis states up to a phase."""
    kinds = (gate.kind for gate in block.gates)
    return all(
        isinstance(kind, PauliGate) and not kind.takes_angle and np.count_nonzero(kind.matrix) == 2**kind.n_wires
        for kind in kinds
    )


def _take(blocks: Sequence[Block], accepts: Callable[[Block], bool]) -> tuple[list[Block], list[Block]]:
    """The accepted blocks that can be applied first, and the others."""
    taken = []
    left = []
    waiting: set[int] = set()  # wires with an earlier block that is left
    for block in blocks[:_LOOK_AHEAD]:
        if waiting.isdisjoint(block.wires) and accepts(block):
            taken.append(block)
        else:
            left.append(block)
            waiting.update(block.wires)
    return taken, [*left, *blocks[_LOOK_AHEAD:]]


def _has_long_or_wide_run(blocks: Sequence[Block]) -> bool:
    """Whether these blocks' gates on several wires are too many for one matrix, or one of them is too wide."""
    widths = [len(gate.wires) for block in blocks for gate in block.gates if len(gate.wires) > 1]
    return len(widths) >= _LEAST_RUN or max(widths, default=0) > PACKED_WIRES


def _take_run(blocks: Sequence[Block], n_wires: int) -> tuple[Pass, list[Block]] | None:
    """A permutation or a run of phases that can be applied first and deserves a pass, with the other blocks."""
    if n_wires <= _MOST_PERMUTED_WIRES:
        run, left = _take(blocks, _is_monomial)
        if _has_long_or_wide_run(run):
            return Pass("permutation", run), left
    run, left = _take(blocks, _is_diagonal)
    if _has_long_or_wide_run(run) or len(run) >= _LEAST_DIAGONAL_LAYER:
        return Pass("phases", run), left
    return None


def _take_matrix(blocks: Sequence[Block]) -> tuple[Pass, list[Block]]:
    """The first block on several wires, with as many others as fit on `PACKED_WIRES`."""
    wires: set[int] = set()

    def is_batched_single(block: Block) -> bool:
        return _is_single(block) and block.batched  # it would make the whole matrix batched

    def joins(block: Block) -> bool:
        fits = not wires or len(wires.union(block.wires)) <= PACKED_WIRES
        if not fits or is_batched_single(block):
            return False
        wires.update(block.wires)
        return True

    # First choose the wires, which `joins` gathers. Then take every block that lies within them.
    deciding = [block for block in blocks[:_LOOK_AHEAD] if not _is_single(block) or block.batched]
    _take(deciding, joins)
    packed, left = _take(blocks, lambda block: wires.issuperset(block.wires) and not is_batched_single(block))
    return Pass("matrix", packed), left


def _take_layer(blocks: Sequence[Block], n_wires: int) -> tuple[Pass, list[Block]] | None:
    """The one-qubit blocks that can be applied first, unless they had better join the matrices after them."""
    singles, left = _take(blocks, _is_single)
    if not singles:
        return None
    is_last_layer = all(map(_is_single, blocks[:_LOOK_AHEAD]))
    if is_last_layer or any(block.batched for block in singles) or _take_run(left, n_wires):
        return Pass("layer", singles), left
    return None


def schedule(blocks: Sequence[Block], n_wires: int) -> Iterator[Pass]:
    """Passes that apply all the blocks, each after those that precede it on its wires."""
    while blocks:
        first, blocks = _take_run(blocks, n_wires) or _take_layer(blocks, n_wires) or _take_matrix(blocks)
        yield first


def even_groups(count: int, size: int) -> list[int]:
    """Sizes that add up to `count` and differ by at most one: about `size`, and never past `PACKED_WIRES`."""
    groups = max(count // size, math.ceil(count / PACKED_WIRES))
    bounds = [count * index // groups for index in range(groups + 1)]
    return [end - start for start, end in itertools.pairwise(bounds)]

"""A circuit's passes as steps, with the sources of their operands."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor

from pl_negsym.circuit import Gate, Parameters
from pl_negsym.circuit.blocks import Block
from pl_negsym.engines.vector.operands import BlockMatrices, Monomial, Phases
from pl_negsym.engines.vector.schedule import PACKED_WIRES, Pass, even_groups, schedule
from pl_negsym.engines.vector.steps import NO_OPERAND, Multiply, Permute, Phase, Step, SwitchView, Transpose

# The cost of each step for one amplitude, forward and backward, in units of one pass that only reads and writes.
_TRANSPOSE_PASSES = 24
_PERMUTE_PASSES = 9
_PHASE_PASSES = 7
_PASSES_FOR_EACH_COLUMN = 2  # of a matrix, which is used in four products
_LEAST_COLUMNS = 8  # a smaller matrix is reckoned to cost as much
_SINE_PASSES = 50
_WORDS_FOR_EACH_PASS = 2  # in summing a row's phases

# Rough counts for the estimate: a step's torch calls, and the vectors as long as a state that its operand takes.
_STEP_CALLS = 3
_MONOMIAL_VECTORS = 3
_PHASES_VECTORS = 4

_PARTS = -1  # stands among the wires for the axis of real and imaginary parts
_LEAST_BATCHED_WIRES = 2  # in the Kronecker product of a layer that differs from row to row
_LEAST_WIRES_IN_PARTS = 10  # below this, calls cost more than arithmetic
_MOST_GATHERED_WIRES = 18  # up to here a transposition is a permutation too: several times faster, for 4 MiB of indices


def _is_fixed_real(block: Block) -> bool:
    return all(gate.slot is None and gate.kind.is_real for gate in block.gates)


class _Source(NamedTuple):
    """A function that gives the operands (rows or 1, steps, ...) of these steps."""

    function: Callable[[Parameters], Tensor]
    steps: list[int]
    batched: bool


class _MatrixKind(NamedTuple):
    """Steps that agree in all of this share one source. `group` is the number of blocks in each matrix."""

    n_wires: int
    group: int
    batched: bool
    is_real: bool


class StepSequence:
    """The steps that apply blocks to a state.

    Args:
        blocks: In order.
        order: The wires of the state's axes.
        layer_wires: About how many one-qubit blocks go in a Kronecker product.
        is_real: Whether the state and all the blocks are.

    Attributes:
        order: The wires of the axes afterwards.
        calls: Roughly, the torch calls that a sweep takes.
        passes: Roughly, its cost for each amplitude; see above.
        shared_vectors: Roughly, the memory of the operands that all rows share, in states.
        row_vectors: The same for each row's own operands.
        matrix_entries: The size of each row's own matrices.
    """

    def __init__(self, blocks: Sequence[Block], order: Sequence[int], layer_wires: int, is_real: bool) -> None:
        self.order = list(order)
        self.steps: list[Step] = []
        self.calls = 0
        self.passes = 0
        self.shared_vectors = 0
        self.row_vectors = 0
        self.matrix_entries = 0
        self._is_real = is_real
        self._sources: list[_Source] = []
        self._waiting: list[Gate] = []  # of a permutation, which can also reorder the axes for the step after it
        self._monomials: dict[tuple[object, ...], Monomial] = {}
        # The steps of each kind, and their blocks.
        self._matrices: dict[_MatrixKind, tuple[list[int], list[Block]]] = defaultdict(lambda: ([], []))
        for scheduled in schedule(blocks, len(order)):
            self._add_pass(scheduled, layer_wires)
        self._bring_to_front([])
        for kind, (steps, members) in self._matrices.items():
            source = BlockMatrices(members, kind.group, kind.is_real)
            self._sources.append(_Source(source, steps, kind.batched))
            self.calls += source.calls

    def _add_step(self, step: Step, passes: int) -> int:
        """Append a step, and return its number."""
        self.steps.append(step)
        self.passes += passes
        self.calls += _STEP_CALLS
        return len(self.steps) - 1

    def _bring_to_front(self, wires: Sequence[int]) -> None:
        """Make these wires the state's first axes. This also applies the permutation's gates that are waiting."""
        new_order = [*wires, *(wire for wire in self.order if wire not in wires)]
        moves = new_order != self.order
        if self._waiting or (moves and len(self.order) <= _MOST_GATHERED_WIRES):
            self._add_monomial(self._waiting, new_order)
            self._waiting = []
            self.order = new_order
        elif moves:
            step = Transpose(self.order, list(wires))
            self._add_step(step, _TRANSPOSE_PASSES)
            self.order = step.order

    def _add_matrix(self, blocks: Sequence[Block], batched: bool) -> None:
        """One block, or the Kronecker product of several on one wire each."""
        wires = [wire for block in blocks for wire in block.wires]
        self._bring_to_front(wires)
        is_real = self._is_real or _PARTS in self.order
        steps, members = self._matrices[_MatrixKind(len(wires), len(blocks), batched, is_real)]
        size = 2 ** len(wires)
        steps.append(self._add_step(Multiply(size), _PASSES_FOR_EACH_COLUMN * max(_LEAST_COLUMNS, size)))
        members += blocks
        self.order = self.order[len(wires) :] + wires
        if batched:
            self.matrix_entries += size**2 * len(blocks[0].gates)

    def _add_layer(self, blocks: Sequence[Block], layer_wires: int) -> None:
        on_wire = {block.wires[0]: block for block in blocks}
        wires = [wire for wire in self.order if wire in on_wire]
        batched = any(block.batched for block in blocks)
        if batched:  # a row's matrix should not outgrow its state
            layer_wires = min(layer_wires, max(_LEAST_BATCHED_WIRES, len(self.order) // 2))
        self._bring_to_front(wires)
        covers_long_state = len(wires) == len(self.order) >= _LEAST_WIRES_IN_PARTS
        if covers_long_state and not self._is_real and all(map(_is_fixed_real, blocks)):
            self._add_layer_in_parts(on_wire)
            return
        for size in even_groups(len(wires), layer_wires):
            self._add_matrix([on_wire[wire] for wire in self.order[:size]], batched)

    def _add_layer_in_parts(self, on_wire: dict[int, Block]) -> None:
        """Real gates on every wire, such as Hadamards, take half the arithmetic on the real and imaginary parts."""
        self._add_step(SwitchView(), 0)
        self.order.append(_PARTS)
        for size in even_groups(len(self.order), PACKED_WIRES):
            self._add_matrix([on_wire.get(wire, Block((wire,))) for wire in self.order[:size]], batched=False)
        self.order.pop()
        self._add_step(SwitchView(), 0)

    def _add_monomial(self, gates: Sequence[Gate], new_order: list[int]) -> None:
        key = (*gates, *self.order, *new_order)  # layers often repeat
        if key not in self._monomials:
            self._monomials[key] = Monomial(gates, self.order, new_order, self._is_real)
            self.shared_vectors += _MONOMIAL_VECTORS
        monomial = self._monomials[key]
        if monomial.moves:
            step = self._add_step(Permute(), _PERMUTE_PASSES)
            self._sources.append(_Source(monomial.permutation, [step], batched=False))
        if monomial.has_phases:
            step = self._add_step(Phase(), _PHASE_PASSES)
            self._sources.append(_Source(monomial.phases, [step], batched=False))

    def _add_phases(self, gates: Sequence[Gate]) -> None:
        self._bring_to_front([])
        phases = Phases(gates, self.order, self._is_real)
        passes = _PHASE_PASSES
        if phases.batched:  # then each row computes its own diagonal
            passes += _SINE_PASSES + phases.n_words // _WORDS_FOR_EACH_PASS
            self.row_vectors += _PHASES_VECTORS
        else:
            self.shared_vectors += _PHASES_VECTORS
        step = self._add_step(Phase(), passes)
        self._sources.append(_Source(phases, [step], phases.batched))
        self.calls += phases.calls

    def _add_pass(self, scheduled: Pass, layer_wires: int) -> None:
        gates = [gate for block in scheduled.blocks for gate in block.gates]
        if scheduled.form == "permutation":
            self._waiting += gates
        elif scheduled.form == "phases":
            self._add_phases(gates)
        elif scheduled.form == "layer":
            self._add_layer(scheduled.blocks, layer_wires)
        else:
            wires = list(dict.fromkeys(wire for block in scheduled.blocks for wire in block.wires))
            if set(self.order[: len(wires)]) == set(wires):  # then take them as they lie, which saves a transposition
                wires = self.order[: len(wires)]
            block = Block(tuple(wires), tuple(gates))
            self._add_matrix([block], block.batched)

    def shared_operands(self, parameters: Parameters) -> list[Tensor | None]:
        """What each source gives that is the same for all rows. It serves every piece of a batch."""
        return [None if source.batched else source.function(parameters) for source in self._sources]

    def operands(self, shared: Sequence[Tensor | None], parameters: Parameters, rows: int | None) -> list[Tensor]:
        """Each step's operand. A matrix that all share is repeated for so many `rows`, if they are given."""
        operands = [NO_OPERAND] * len(self.steps)
        for source, values in zip(self._sources, shared, strict=True):
            if values is None:
                values = source.function(parameters)
            first_step = self.steps[source.steps[0]]
            each: Sequence[Tensor]
            if isinstance(first_step, Permute):
                each = [values[0, 0]]
            elif isinstance(first_step, Phase):
                each = [values.squeeze(1)]
            elif rows is not None:
                each = values.expand(rows, -1, -1, -1).unbind(1)
            elif source.batched:
                each = values.unbind(1)
            else:
                each = values.squeeze(0).unbind()
            for step, operand in zip(source.steps, each, strict=True):
                operands[step] = operand
        return operands

"""Quantities from a state vector."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pl_negsym.circuit import Circuit, Parameters
from pl_negsym.circuit.blocks import Block, fuse
from pl_negsym.circuit.gates import LETTERS, MatrixGate
from pl_negsym.circuit.quantities import Density, Quantity, State, Word, shared_settings
from pl_negsym.circuit.structure import basis_change_gates
from pl_negsym.engines.matrices import Matrices, Selection, joined, kronecker
from pl_negsym.engines.program import CALL_SECONDS, Estimate, Operators, Program, Unsupported, Workload
from pl_negsym.engines.tables import squared
from pl_negsym.engines.vector.memory import keep_freed_memory
from pl_negsym.engines.vector.operands import ProductWeights
from pl_negsym.engines.vector.schedule import PACKED_WIRES, with_diagonal_runs
from pl_negsym.engines.vector.sequence import StepSequence
from pl_negsym.engines.vector.steps import Transpose
from pl_negsym.engines.vector.sweep import apply_reversibly, apply_steps

MAX_WIRES = 40  # no computer holds more
PASS_SECONDS = 1.8e-11  # to read and write one byte of a state
PIECE_BYTES = 2**21  # of states that go through the steps together, so that they stay in the processor's cache

_KEPT_BYTES = 2**22  # of states on the way, up to which keeping them is faster than undoing the steps
_FEW_AMPLITUDES = 2**12  # in a batch, up to which one product for all rows is faster than one for each
# A long complex64 state is limited by arithmetic, and there smaller matrices do less of it for each wire.
_LONG_STATE_WIRES = 10
_LONG_STATE_LAYER_WIRES = 3

# Rough costs; see `Estimate`.
_MEASURING_PASSES = 20
_MEASURING_CALLS = 6
_ROUND_CALLS = 4  # in the Kronecker product that gives the first state
_ROW_MATRIX_PASSES = 100  # to compute an entry of a row's own matrices
_ROW_MATRIX_COPIES = 4  # of those, with their gradients
_WORKING_COPIES = 6  # of one state, in the backward pass
_ALWAYS_KEPT = 2  # states of each row, for the backward pass: the first and the last

# Each letter's values at the bits 0 and 1, once its wire is turned to the letter's basis.
_DIAGONALS = {letter: LETTERS["Z" if letter in "XY" else letter].diagonal().real for letter in LETTERS}


class _State(NamedTuple):
    """The amplitudes (rows or 1, 2**wires) at the end of the circuit, and the parameters that gave them."""

    amplitudes: Tensor
    parameters: Parameters


def require_few_wires(n_wires: int, most: int) -> None:
    """Raise `Unsupported` for a state of more than `most` wires."""
    if n_wires > most:
        raise Unsupported(f"the full state of {n_wires:,} wires is too large for any computer")


def outer_product(vectors: Sequence[Tensor]) -> Tensor:
    """The Kronecker product of vectors (rows or 1, length)."""
    product, *others = vectors
    for vector in others:
        product = (product[:, :, None] * vector[:, None]).flatten(1)
    return product


class _WordMeans:
    """The means of words.

    A *setting* gives each wire one basis. Once the state is turned to it, the mean of every word that it covers is a
    weighted sum of the probabilities.

    Attributes:
        turns: For each setting, the steps that turn the state.
    """

    def __init__(self, words: Sequence[Word], order: Sequence[int], is_real: bool) -> None:
        settings, setting_of_word = shared_settings(words)
        groups: list[list[int]] = [[] for _ in settings]
        for number, place in enumerate(setting_of_word):
            groups[place].append(number)
        self.turns = []
        self._weights = []
        for setting, group in zip(settings, groups, strict=True):
            to_turn = {wire: basis for wire, basis in setting.items() if basis != "Z"}
            blocks = [Block((wire,), tuple(basis_change_gates({wire: basis}))) for wire, basis in to_turn.items()]
            turn = StepSequence(blocks, order, PACKED_WIRES, is_real)
            covered = [dict(words[number]) for number in group]
            factors = []
            for wire in turn.order:
                factors.append(np.transpose([_DIAGONALS[word.get(wire, "I")] for word in covered]))
            if not is_real:  # the real and the imaginary part are one more axis
                factors.append(np.ones((2, len(group))))
            self.turns.append(turn)
            self._weights.append(ProductWeights(factors))
        self._in_order = Selection.ungrouping(groups)

    def __call__(self, state: _State) -> Tensor:
        amplitudes, parameters = state
        means = []
        for turn, weights in zip(self.turns, self._weights, strict=True):
            turned = amplitudes
            if turn.steps:
                operands = turn.operands(turn.shared_operands(parameters), parameters, len(amplitudes))
                turned = apply_steps(turn.steps, amplitudes, operands)
            parts = torch.view_as_real(turned) if turned.is_complex() else turned
            means.append(weights.weigh(parts.square()))
        return self._in_order(joined(means))


class _MeasuredFirst:
    """Brings the measured wires to the front: (rows, entries) -> (rows, their outcomes, those of the others)."""

    def __init__(self, order: Sequence[int], wires: Sequence[int]) -> None:
        self._transpose = Transpose(order, wires)
        self._outcomes = 2 ** len(wires)

    def __call__(self, entries: Tensor) -> Tensor:
        return self._transpose.apply(entries).view(len(entries), self._outcomes, -1)


class VectorProgram(Program[_State]):
    """Takes a product state through the circuit's steps, in real arithmetic if the gates and the means allow it."""

    engine = "vector"

    def __init__(self, circuit: Circuit, quantities: tuple[Quantity, ...], dtype: torch.dtype) -> None:
        super().__init__(circuit, quantities, dtype)
        gates, wires = self.needed_gates()
        require_few_wires(len(wires), MAX_WIRES)
        keep_freed_memory()
        self.state_wires = len(wires)
        gates = list(with_diagonal_runs(gates))
        wanted = [self._wanted(quantity) for quantity in quantities]
        words = [word for means in wanted if not isinstance(means, Operators) for word in means]
        measures_y = any(letter == "Y" for word in words for _, letter in word)
        self._is_real = all(gate.kind.is_real for gate in gates) and not measures_y
        self._is_batched = any(gate.batched for gate in gates)
        self._is_reversible = not any(isinstance(gate.kind, MatrixGate) for gate in gates)  # those may not be unitary
        self._amplitude_bytes = dtype.itemsize if self._is_real else 2 * dtype.itemsize
        self._state_bytes = self._amplitude_bytes * 2**self.state_wires

        starts, blocks = fuse(gates, wires)
        singles = sorted(block for block in starts if not block.is_preparation)
        self._preparations = [block.gates[0] for block in starts if block.is_preparation]
        self._singles = Matrices(singles, is_real=self._is_real) if singles else None
        order = [block.wires[0] for block in singles]
        order += [wire for gate in self._preparations for wire in gate.wires]
        self._sequence = StepSequence(blocks, order, self._layer_wires(), self._is_real)
        self._readers = [self._reader(means) for means in wanted]

    def _wanted(self, quantity: Quantity) -> tuple[Word, ...] | Operators:
        """`as_means`, except that a `State` is read as the probabilities of its wires are."""
        if isinstance(quantity, State):
            return Operators(quantity.wires, "01")
        return self.as_means(quantity)

    def _layer_wires(self) -> int:
        """About how many one-qubit gates go in one Kronecker product."""
        is_complex64 = not self._is_real and self.dtype == torch.float32
        if is_complex64 and self.state_wires > _LONG_STATE_WIRES:
            return _LONG_STATE_LAYER_WIRES
        return PACKED_WIRES

    def _reader(self, wanted: Sequence[Word] | Operators) -> _WordMeans | _MeasuredFirst:
        if isinstance(wanted, Operators):
            return _MeasuredFirst(self._sequence.order, wanted.wires)
        return _WordMeans(wanted, self._sequence.order, self._is_real)

    def estimate(self, workload: Workload) -> Estimate:
        turns = [turn for reader in self._readers if isinstance(reader, _WordMeans) for turn in reader.turns]
        measurements = len(turns) + sum(isinstance(reader, _MeasuredFirst) for reader in self._readers)
        sequences = [self._sequence, *turns]

        calls = sum(sequence.calls for sequence in sequences) + _MEASURING_CALLS * measurements
        if self._singles is not None:
            calls += self._singles.calls + _ROUND_CALLS * self.state_wires.bit_length()
        call_seconds = CALL_SECONDS * calls

        passes = sum(sequence.passes for sequence in sequences) + _MEASURING_PASSES * measurements
        passes += sum(2 ** len(quantity.wires) for quantity in self.quantities if isinstance(quantity, Density))
        state_seconds = PASS_SECONDS * self._state_bytes * passes
        if self._is_real:  # a byte then takes half of the arithmetic
            state_seconds /= 2

        working_bytes = self._state_bytes * (_WORKING_COPIES + self._sequence.shared_vectors)
        matrix_bytes = self._amplitude_bytes * self._sequence.matrix_entries
        row_bytes = _ROW_MATRIX_COPIES * matrix_bytes
        if workload.gradient:
            kept = _ALWAYS_KEPT + measurements + self._sequence.row_vectors + sum(len(turn.steps) for turn in turns)
            if not self._is_reversible:
                kept += len(self._sequence.steps)
            row_bytes += self._state_bytes * kept

        if not self._is_batched:  # then one row serves them all
            return Estimate(call_seconds + state_seconds, 0.0, working_bytes + row_bytes, 0)
        share_of_piece = min(1, self._state_bytes / PIECE_BYTES)  # each piece of a batch makes the calls again
        row_seconds = state_seconds + _ROW_MATRIX_PASSES * PASS_SECONDS * matrix_bytes + call_seconds * share_of_piece
        return Estimate(call_seconds, row_seconds, working_bytes, row_bytes)

    def _first_state(self, parameters: Parameters) -> Tensor:
        """The product (rows or 1, 2**wires) of each wire's state after its first one-qubit gates, or as it is given."""
        vectors = []
        if self._singles is not None:
            vectors.append(kronecker(self._singles(parameters)[..., :1]).squeeze(-1))
        complex_dtype = parameters.shared.dtype.to_complex()
        vectors += [parameters.arrays[gate.slot or 0].to(complex_dtype) for gate in self._preparations]
        return outer_product(vectors)

    def _evolve(self, shared: Sequence[Tensor | None], parameters: Parameters) -> _State:
        """Run the circuit, given the operands that all rows share."""
        state = self._first_state(parameters)
        if self._is_batched and len(state) < parameters.rows:
            state = state.expand(parameters.rows, -1)
        steps = self._sequence.steps
        is_large = len(steps) * len(state) * self._state_bytes > _KEPT_BYTES
        is_tiny = not is_large and state.numel() <= _FEW_AMPLITUDES
        operands = self._sequence.operands(shared, parameters, rows=None if is_tiny else len(state))
        sweep = apply_reversibly if is_large and self._is_reversible else apply_steps
        return _State(sweep(steps, state, operands), parameters)

    def prepare(self, parameters: Parameters) -> _State:
        return self._evolve(self._sequence.shared_operands(parameters), parameters)

    def run_piece(self, parameters: Parameters) -> list[Tensor]:
        """On the CPU, the rows go through the whole circuit a few at a time, so that their states stay in the cache."""
        rows_in_cache = max(1, PIECE_BYTES // self._state_bytes)
        if parameters.rows <= rows_in_cache or not self._is_batched or not parameters.shared.is_cpu:
            return super().run_piece(parameters)
        shared = self._sequence.shared_operands(parameters)
        pieces = [self.answers(self._evolve(shared, piece), piece) for piece in parameters.split(rows_in_cache)]
        return [torch.cat(parts) for parts in zip(*pieces, strict=True)]

    def means(self, state: _State, index: int) -> Tensor:
        reader = self._readers[index]
        if isinstance(reader, _WordMeans):
            return reader(state)
        probabilities = reader(squared(state.amplitudes))
        measures_all_wires = probabilities.shape[2] == 1
        return probabilities.squeeze(2) if measures_all_wires else probabilities.sum(2)

    def answer(self, state: _State, index: int, parameters: Parameters) -> Tensor:
        quantity = self.quantities[index]
        if isinstance(quantity, State | Density):
            reader = self._readers[index]
            assert isinstance(reader, _MeasuredFirst)
            amplitudes = reader(state.amplitudes)
            result = amplitudes.squeeze(2) if isinstance(quantity, State) else amplitudes @ amplitudes.mH
            return result.to(parameters.shared.dtype.to_complex())
        return super().answer(state, index, parameters)

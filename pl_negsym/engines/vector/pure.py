"""Quantities from a state vector."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pl_negsym.circuit import Circuit, Parameters
from pl_negsym.circuit.blocks import Block, fuse
from pl_negsym.circuit.gates import LETTERS, MatrixGate
from pl_negsym.circuit.quantities import Density, Quantity, State, Word, shared_settings
from pl_negsym.circuit.structure import turns_to_z
from pl_negsym.engines.matrices import Matrices, Selection, kronecker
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
_MEASURING_PASSES = 20
_WORKING_COPIES = 6  # of one state, in the backward pass
_DIAGONALS = {letter: LETTERS["Z" if letter in "XY" else letter].diagonal().real for letter in LETTERS}


def require_few_wires(n_wires: int, most: int) -> None:
    if n_wires > most:
        raise Unsupported(f"the full state of {n_wires:,} wires is too large for any computer")


def outer_product(vectors: Sequence[Tensor]) -> Tensor:
    """The Kronecker product of vectors (rows or 1, length)."""
    product, *others = vectors
    for vector in others:
        product = (product[:, :, None] * vector[:, None]).flatten(1)
    return product


class _WordMeans:
    """The means of words. Those that one setting measures are weighted sums of its probabilities."""

    def __init__(self, words: Sequence[Word], order: Sequence[int], is_real: bool) -> None:
        settings, chosen = shared_settings(words)
        members = [[number for number, own in enumerate(chosen) if own == place] for place in range(len(settings))]
        self.settings = []
        for setting, numbers in zip(settings, members, strict=True):
            turns = [
                Block((wire,), tuple(turns_to_z({wire: basis}))) for wire, basis in setting.items() if basis != "Z"
            ]
            sequence = StepSequence(turns, order, PACKED_WIRES, is_real)
            letters = [dict(words[number]) for number in numbers]
            factors = [np.transpose([_DIAGONALS[own.get(wire, "I")] for own in letters]) for wire in sequence.order]
            if not is_real:  # the real and the imaginary part are one more axis
                factors.append(np.ones((2, len(numbers))))
            self.settings.append((sequence, ProductWeights(factors)))
        self._in_order = Selection(np.argsort(list(itertools.chain(*members))).tolist(), len(words))

    def __call__(self, state: Tensor, parameters: Parameters) -> Tensor:
        means = []
        for sequence, weights in self.settings:
            turned = state
            if sequence.steps:
                operands = sequence.operands(sequence.shared_operands(parameters), parameters, len(state))
                turned = apply_steps(sequence.steps, state, operands)
            parts = torch.view_as_real(turned) if turned.is_complex() else turned
            means.append(weights.weigh(parts.square()))
        return self._in_order(means[0] if len(means) == 1 else torch.cat(means, 1))


class VectorProgram(Program):
    engine = "vector"

    def __init__(self, circuit: Circuit, quantities: tuple[Quantity, ...], dtype: torch.dtype) -> None:
        super().__init__(circuit, quantities, dtype)
        gates, wires = self.needed_gates()
        require_few_wires(len(wires), MAX_WIRES)
        keep_freed_memory()
        self.state_wires = len(wires)
        gates = list(with_diagonal_runs(gates))
        wanted = [None if isinstance(quantity, State) else self.as_means(quantity) for quantity in quantities]
        words = [own for own in wanted if own is not None and not isinstance(own, Operators)]
        measures_y = any(letter == "Y" for own in words for word in own for _, letter in word)
        self._is_real = all(gate.kind.is_real for gate in gates) and not measures_y
        self._is_batched = any(gate.batched for gate in gates)
        self._is_reversible = not any(isinstance(gate.kind, MatrixGate) for gate in gates)  # those may not be unitary
        self._amplitude_bytes = dtype.itemsize * (1 if self._is_real else 2)

        starts, blocks = fuse(gates, wires)
        singles = sorted(block for block in starts if not block.is_preparation)
        self._preparations = [block.gates[0] for block in starts if block.is_preparation]
        self._singles = Matrices(singles, is_real=self._is_real) if singles else None
        order = [block.wires[0] for block in singles] + [wire for gate in self._preparations for wire in gate.wires]
        # A long complex64 state is limited by arithmetic, and there smaller matrices do less of it for each wire.
        layer_wires = 3 if self._amplitude_bytes == 8 and not self._is_real and len(wires) > 10 else PACKED_WIRES
        self._sequence = StepSequence(blocks, order, layer_wires, self._is_real)
        self._readers = [
            _WordMeans(own, self._sequence.order, self._is_real)
            if own is not None and not isinstance(own, Operators)
            else Transpose(self._sequence.order, quantity.wires)  # type: ignore[union-attr]
            for quantity, own in zip(quantities, wanted, strict=True)
        ]

    def estimate(self, workload: Workload) -> Estimate:
        state_bytes = self._amplitude_bytes << self.state_wires
        turns = [own for reader in self._readers if isinstance(reader, _WordMeans) for own, _ in reader.settings]
        measurements = len(turns) + sum(isinstance(reader, Transpose) for reader in self._readers)
        sequences = [self._sequence, *turns]
        calls = sum(own.calls for own in sequences) + 6 * measurements
        calls += self._singles.calls + 4 * self.state_wires.bit_length() if self._singles else 0
        passes = sum(own.passes for own in sequences) + _MEASURING_PASSES * measurements
        passes += sum(2 ** len(own.wires) for own in self.quantities if isinstance(own, Density))
        state_seconds = PASS_SECONDS * state_bytes * passes / (2 if self._is_real else 1)
        matrix_bytes = self._amplitude_bytes * self._sequence.matrix_entries

        kept = 2 + measurements + self._sequence.vectors[True] + sum(len(own.steps) for own in turns)
        if not self._is_reversible:
            kept += len(self._sequence.steps)
        working = state_bytes * (_WORKING_COPIES + self._sequence.vectors[False])
        row_bytes = 4 * matrix_bytes + (state_bytes * kept if workload.gradient else 0)
        if not self._is_batched:
            return Estimate(CALL_SECONDS * calls + state_seconds, 0.0, working + row_bytes, 0)
        pieces_seconds = CALL_SECONDS * calls * min(1, state_bytes / PIECE_BYTES)
        row_seconds = state_seconds + 100 * PASS_SECONDS * matrix_bytes + pieces_seconds
        return Estimate(CALL_SECONDS * calls, row_seconds, working, row_bytes)

    def _first_state(self, parameters: Parameters) -> Tensor:
        vectors = []
        if self._singles is not None:
            vectors.append(kronecker(self._singles(parameters)[..., :1]).squeeze(-1))
        complex_dtype = parameters.shared.dtype.to_complex()
        vectors += [parameters.arrays[gate.slot or 0].to(complex_dtype) for gate in self._preparations]
        return outer_product(vectors)

    def _evolve(self, shared: Sequence[Tensor | None], parameters: Parameters) -> tuple[Tensor, Parameters]:
        state = self._first_state(parameters)
        if self._is_batched and len(state) < parameters.rows:
            state = state.expand(parameters.rows, -1)
        steps = self._sequence.steps
        is_large = len(steps) * len(state) * (self._amplitude_bytes << self.state_wires) > _KEPT_BYTES
        is_tiny = not is_large and state.numel() <= _FEW_AMPLITUDES
        operands = self._sequence.operands(shared, parameters, None if is_tiny else len(state))
        sweep = apply_reversibly if is_large and self._is_reversible else apply_steps
        return sweep(steps, state, operands), parameters

    def prepare(self, parameters: Parameters) -> tuple[Tensor, Parameters]:
        return self._evolve(self._sequence.shared_operands(parameters), parameters)

    def run_piece(self, parameters: Parameters) -> list[Tensor]:
        step = max(1, PIECE_BYTES // (self._amplitude_bytes << self.state_wires))
        if parameters.rows <= step or not self._is_batched or not parameters.shared.is_cpu:
            return super().run_piece(parameters)
        shared = self._sequence.shared_operands(parameters)
        pieces = [self.answers(self._evolve(shared, piece), piece) for piece in parameters.split(step)]
        return [torch.cat(parts) for parts in zip(*pieces, strict=True)]

    def _with_measured_wires_first(self, state: Tensor, index: int) -> Tensor:
        """(rows, outcomes of the measured wires, those of the others)."""
        reader, quantity = self._readers[index], self.quantities[index]
        assert isinstance(reader, Transpose)
        return reader.apply(state).view(len(state), 1 << len(quantity.wires), -1)  # type: ignore[union-attr]

    def means(self, state: tuple[Tensor, Parameters], index: int) -> Tensor:
        reader = self._readers[index]
        if isinstance(reader, _WordMeans):
            return reader(*state)
        probabilities = self._with_measured_wires_first(squared(state[0]), index)
        return probabilities.squeeze(2) if probabilities.shape[2] == 1 else probabilities.sum(2)

    def answer(self, state: tuple[Tensor, Parameters], index: int, parameters: Parameters) -> Tensor:
        quantity = self.quantities[index]
        if isinstance(quantity, State | Density):
            amplitudes = self._with_measured_wires_first(state[0], index)
            result = amplitudes.squeeze(2) if isinstance(quantity, State) else amplitudes @ amplitudes.mH
            return result.to(parameters.shared.dtype.to_complex())
        return super().answer(state, index, parameters)

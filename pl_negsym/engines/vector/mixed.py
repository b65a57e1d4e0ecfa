"""Quantities from a density matrix, held in the Pauli basis: a real vector with an axis of 4 for each wire."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pl_negsym.circuit import Circuit, Parameters
from pl_negsym.circuit.quantities import Quantity, Word
from pl_negsym.engines.program import CALL_SECONDS, Estimate, Operators, Program, Workload
from pl_negsym.engines.superoperators import PauliTensors, on_each_wire, pauli_covectors
from pl_negsym.engines.vector.memory import keep_freed_memory
from pl_negsym.engines.vector.operands import ProductWeights
from pl_negsym.engines.vector.pure import MAX_WIRES, PASS_SECONDS, outer_product, require_few_wires
from pl_negsym.engines.vector.steps import NO_OPERAND, Multiply, Step, Transpose
from pl_negsym.engines.vector.sweep import apply_steps

# Rough costs; see `Estimate`.
_STEP_PASSES = 20  # the mean over products and transpositions, which keep their states
_STEP_CALLS = 4
_MEASURING_STEPS = 2  # for each quantity
_WORKING_COPIES = 4  # of one state


class DensityProgram(Program[Tensor]):
    """Applies each block's Pauli transfer matrix in turn. Channels cannot be undone, so autograd keeps every state."""

    engine = "vector"

    def __init__(self, circuit: Circuit, quantities: tuple[Quantity, ...], dtype: torch.dtype) -> None:
        super().__init__(circuit, quantities, dtype)
        gates, wires = self.needed_gates()
        require_few_wires(len(wires), MAX_WIRES // 2)  # a density matrix is as large as a state of twice the wires
        wanted = [self.as_means(quantity) for quantity in quantities]
        keep_freed_memory()
        self.state_wires = 2 * len(wires)
        self._tensors = PauliTensors(*PauliTensors.fused(gates, wires))
        self._is_batched = any(gate.batched for gate in gates)

        order = [wire for block in self._tensors.starts for wire in block.wires]
        self._steps: list[Step] = []
        for block in self._tensors.blocks:
            width = len(block.wires)
            if tuple(order[:width]) != block.wires:
                transpose = Transpose(order, block.wires, dimension=4)
                self._steps.append(transpose)
                order = transpose.order
            self._steps.append(Multiply(4**width))
            order = order[width:] + order[:width]
        self._readers = [self._reader(means, order) for means in wanted]

    @staticmethod
    def _reader(wanted: Sequence[Word] | Operators, order: Sequence[int]) -> Transpose | ProductWeights:
        """What brings the wires of operators to the front, or weighs the Pauli means to give those of words."""
        if isinstance(wanted, Operators):
            return Transpose(order, wanted.wires, dimension=4)
        words = [dict(word) for word in wanted]
        factors = []
        for wire in order:
            letters = "".join(word.get(wire, "I") for word in words)
            factors.append(pauli_covectors(letters).array.T)
        return ProductWeights(factors)

    def estimate(self, workload: Workload) -> Estimate:
        state_bytes = self.dtype.itemsize * 2**self.state_wires
        steps = len(self._steps) + _MEASURING_STEPS * len(self._readers)
        calls = self._tensors.calls + _STEP_CALLS * (steps + len(self._tensors.starts))
        state_seconds = PASS_SECONDS * state_bytes * _STEP_PASSES * steps
        kept_states = steps if workload.gradient else 0
        kept_bytes = state_bytes * (_WORKING_COPIES + kept_states)
        shared = self._tensors.cost(batched=False, dtype=self.dtype)
        per_row = self._tensors.cost(batched=True, dtype=self.dtype)
        seconds = CALL_SECONDS * calls + shared.seconds
        if not self._is_batched:  # then one row serves them all
            return Estimate(seconds + state_seconds, 0.0, shared.bytes + kept_bytes, 0)
        return Estimate(seconds, state_seconds + per_row.seconds, shared.bytes, kept_bytes + per_row.bytes)

    def prepare(self, parameters: Parameters) -> Tensor:
        """The Pauli means (rows or 1, 4**wires) at the end of the circuit."""
        starts, maps = self._tensors(parameters)
        rows = parameters.rows if self._is_batched else 1
        matrices = (matrix.mT.expand(rows, -1, -1) for matrix in maps)
        operands = [next(matrices) if isinstance(step, Multiply) else NO_OPERAND for step in self._steps]
        return apply_steps(self._steps, outer_product(starts).expand(rows, -1), operands)

    def means(self, state: Tensor, index: int) -> Tensor:
        reader = self._readers[index]
        if isinstance(reader, ProductWeights):
            return reader.weigh(state)
        wanted = self.as_means(self.quantities[index])
        assert isinstance(wanted, Operators)
        # The entry for I on all the other wires traces them out.
        reduced = reader.apply(state).view(len(state), 4 ** len(wanted.wires), -1)[..., 0]
        return on_each_wire(pauli_covectors(wanted.letters).tensor_like(state), reduced, len(wanted.wires))

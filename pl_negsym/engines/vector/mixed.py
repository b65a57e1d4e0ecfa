"""Quantities from a density matrix, held in the Pauli basis: a real vector with an axis of 4 for each wire."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pl_negsym.circuit import Circuit, Parameters
from pl_negsym.circuit.quantities import Quantity, Word
from pl_negsym.engines.program import CALL_SECONDS, Estimate, Operators, Program, Workload
from pl_negsym.engines.transfer import PauliTensors, on_each_wire, pauli_covectors
from pl_negsym.engines.vector.memory import keep_freed_memory
from pl_negsym.engines.vector.operands import ProductWeights
from pl_negsym.engines.vector.pure import MAX_WIRES, PASS_SECONDS, outer_product, require_few_wires
from pl_negsym.engines.vector.steps import NO_OPERAND, Multiply, Step, Transpose
from pl_negsym.engines.vector.sweep import apply_steps

_STEP_PASSES = 20  # the mean over products and transpositions, which keep their states
_WORKING_COPIES = 4


class DensityProgram(Program):
    engine = "vector"

    def __init__(self, circuit: Circuit, quantities: tuple[Quantity, ...], dtype: torch.dtype) -> None:
        super().__init__(circuit, quantities, dtype)
        gates, wires = self.needed_gates()
        require_few_wires(len(wires), MAX_WIRES // 2)
        wanted = [self.as_means(quantity) for quantity in quantities]
        keep_freed_memory()
        self.state_wires = 2 * len(wires)
        self._tensors = PauliTensors.of_gates(gates, wires)
        self._is_batched = any(gate.batched for gate in gates)

        order = [wire for block in self._tensors.starts for wire in block.wires]
        self._steps: list[Step] = []
        for block in self._tensors.blocks:
            width = len(block.wires)
            if tuple(order[:width]) != block.wires:
                self._steps.append(transpose := Transpose(order, block.wires, dimension=4))
                order = transpose.order
            self._steps.append(Multiply(4**width))
            order = order[width:] + order[:width]
        self._readers = [
            Transpose(order, own.wires, dimension=4) if isinstance(own, Operators) else self._weights(own, order)
            for own in wanted
        ]

    @staticmethod
    def _weights(words: Sequence[Word], order: Sequence[int]) -> ProductWeights:
        letters = [dict(word) for word in words]
        return ProductWeights([pauli_covectors("".join(own.get(w, "I") for own in letters)).array.T for w in order])

    def estimate(self, workload: Workload) -> Estimate:
        state_bytes = self.dtype.itemsize << self.state_wires
        steps = len(self._steps) + 2 * len(self._readers)
        calls = self._tensors.calls + 4 * (steps + len(self._tensors.starts))
        state_seconds = PASS_SECONDS * state_bytes * _STEP_PASSES * steps
        kept = state_bytes * (_WORKING_COPIES + (steps if workload.gradient else 0))
        shared, per_row = (self._tensors.cost(batched, self.dtype) for batched in (False, True))
        seconds = CALL_SECONDS * calls + shared.seconds
        if not self._is_batched:
            return Estimate(seconds + state_seconds, 0.0, shared.bytes + kept, 0)
        return Estimate(seconds, state_seconds + per_row.seconds, shared.bytes, kept + per_row.bytes)

    def prepare(self, parameters: Parameters) -> Tensor:
        starts, maps = self._tensors(parameters)
        rows = parameters.rows if self._is_batched else 1
        matrices = (own.mT.expand(rows, -1, -1) for own in maps)
        operands = [next(matrices) if isinstance(step, Multiply) else NO_OPERAND for step in self._steps]
        return apply_steps(self._steps, outer_product(starts).expand(rows, -1), operands)

    def means(self, state: Tensor, index: int) -> Tensor:
        reader, wanted = self._readers[index], self.as_means(self.quantities[index])
        if isinstance(reader, ProductWeights):
            return reader.weigh(state)
        assert isinstance(wanted, Operators)
        reduced = reader.apply(state).view(len(state), 4 ** len(wanted.wires), -1)[..., 0]
        return on_each_wire(pauli_covectors(wanted.letters).like(state), reduced, len(wanted.wires))

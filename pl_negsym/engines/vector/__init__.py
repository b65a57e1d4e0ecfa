"""The state vector engine holds the full state of a whole batch, so it takes any circuit on few enough wires.

Without noise the state is 2**n amplitudes for each row. With noise it is a density matrix, held as its 4**n Pauli
means. Either is a tensor with one axis for each wire.

Applying one gate at a time would pay Python's overhead, and one *pass* through the state's memory, for every gate. So
the gates are packed into few *steps*: a matrix on about four wires, a permutation of the amplitudes, or a vector of
phases. What a step multiplies or indexes by is its *operand*, and is computed from the parameters at each run. To save
transposing, the order of the state's axes changes from step to step, and is tracked as a list of wires, `order`.

On a large state the gradient comes from the *adjoint method*. Since each step is unitary, the backward pass can undo
it, and need not keep the states on the way.

`schedule` packs the gates, and `sequence` turns the result into `steps` and their `operands`. `sweep` applies those and
their gradient, with the buffers of `memory`. `pure` and `mixed` are the programs without and with noise, and `narrow`
is for the many small circuits of a Born machine in blocks.
"""

import torch

from pl_negsym.circuit import Circuit
from pl_negsym.circuit.quantities import Quantity
from pl_negsym.engines.program import Program
from pl_negsym.engines.vector.mixed import DensityProgram
from pl_negsym.engines.vector.narrow import NarrowProgram
from pl_negsym.engines.vector.pure import VectorProgram


def plan_vector(circuit: Circuit, quantities: tuple[Quantity, ...], dtype: torch.dtype) -> Program:
    """The state vector engine's program for a circuit. Raises `Unsupported` if it has too many wires."""
    if NarrowProgram.takes(circuit, quantities):
        return NarrowProgram(circuit, quantities, dtype)
    if circuit.is_mixed:
        return DensityProgram(circuit, quantities, dtype)
    return VectorProgram(circuit, quantities, dtype)

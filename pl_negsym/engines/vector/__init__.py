"""The full state of a whole batch: a state vector or, with noise, a density matrix. It takes any circuit.

Python's overhead is paid for each layer and not for each gate or row. `schedule` packs the gates into few `steps`,
`sweep` applies them and their gradient, and `pure` and `mixed` measure the result. `narrow` is for the many
small circuits of a Born machine in blocks.
"""

import torch

from pl_negsym.circuit import Circuit
from pl_negsym.circuit.quantities import Quantity
from pl_negsym.engines.program import Program
from pl_negsym.engines.vector.mixed import DensityProgram
from pl_negsym.engines.vector.narrow import NarrowProgram
from pl_negsym.engines.vector.pure import VectorProgram


def plan_vector(circuit: Circuit, quantities: tuple[Quantity, ...], dtype: torch.dtype) -> Program:
    if NarrowProgram.takes(circuit, quantities):
        return NarrowProgram(circuit, quantities, dtype)
    kind = DensityProgram if circuit.is_mixed else VectorProgram
    return kind(circuit, quantities, dtype)

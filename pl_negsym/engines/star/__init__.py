"""Stars: circuits in which every two-qubit gate touches one hub. Their cost is linear in the width.

`paths` has the maths. `general` applies it to any star, and `qnn` to the QNN's template, whose terms it works out once.
"""

import torch

from pl_negsym.circuit import Circuit
from pl_negsym.circuit.quantities import Quantity
from pl_negsym.engines.program import Program
from pl_negsym.engines.star.general import StarProgram
from pl_negsym.engines.star.template import TemplateProgram


def plan_star(circuit: Circuit, quantities: tuple[Quantity, ...], dtype: torch.dtype) -> Program:
    kind = TemplateProgram if TemplateProgram.takes(circuit, quantities) else StarProgram
    return kind(circuit, quantities, dtype)

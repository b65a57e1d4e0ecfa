"""The star engine simulates circuits in which every two-qubit gate touches one qubit, in time linear in the width.

That qubit is the *hub* and the others are the *leaves*. In a QNN the hub is the readout qubit, and the leaves hold
the data. A *layer* is a run of gates that are all diagonal in one basis of the hub, as a run of ZZ gates is in Z.

The method is Feynman's sum over paths, taken over the hub alone:

1. Write the hub in a layer's basis. Each of the two basis states, s = 0 or 1, is a *branch*. Within a branch the layer
   entangles nothing: it applies a one-qubit gate U_s to each leaf.
2. A *path* picks a branch in every layer. Along a path the leaves stay in a product state.
3. A density matrix has a ket and a bra, and each follows a path of its own. Their branches (p, q) in one layer are a
   *branch pair*. Its number is 2p + q, the place of the entry (p, q) in the hub's flattened density matrix.
4. A *term* picks a branch pair in every layer. Within a term each qubit evolves on its own, by linear maps, and
   contributes one complex number, its *factor*:

       <O_1 ... O_n> = Re sum over terms of  product over qubits k of  tr(O_k maps_k(rho_k))

   The hub is one more such qubit. Its map keeps the entry (p, q) of its state and drops the other three.

There are up to 4**layers terms, so the engine suits wide and shallow circuits. Noise on the leaves is one more linear
map, and so is noise on the hub between two layers.

`paths` has the algebra above. For any star, `layers` sorts the gates into layers and `general` sums the terms.

The QNN's circuit has a faster way, which `template` offers to the router. `fixed_gates` says what that way assumes of
the circuit, and `plan` works out the terms once. `qnn` then evaluates them, with the help of `cosines` and
`small_step` for inputs that are bits, and of `series` for many one-layer circuits.
"""

import torch

from pl_negsym.circuit import Circuit
from pl_negsym.circuit.quantities import Quantity
from pl_negsym.engines.program import Program
from pl_negsym.engines.star.general import StarProgram
from pl_negsym.engines.star.template import TemplateProgram


def plan_star(circuit: Circuit, quantities: tuple[Quantity, ...], dtype: torch.dtype) -> Program:
    """The star engine's program for a circuit. Raises `Unsupported` if the circuit is no star."""
    if TemplateProgram.takes(circuit, quantities):
        return TemplateProgram(circuit, quantities, dtype)
    return StarProgram(circuit, quantities, dtype)

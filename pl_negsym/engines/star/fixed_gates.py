"""What the QNN's fast way takes from the circuit that `circuit.templates.StarTemplate` defines.

The fast way never goes through that template's gates at run time. The hub's gates before the first layer and after the
last are read from the template here, once. The rest of its structure is written into closed formulas, so a change to
any of these in the template must be made again by hand:

- The encoding is RY(pi x) on |0>. See `INPUT_PARTS` and `STATE_OF_ZERO` below, `qnn._factors`, the inputs' shifts in
  `qnn.shifted`, and the formulas of `cosines`, `small_step` and `series`.
- A layer "PP" is exp(-i w P P / 2) on the hub and each leaf, and `after_layer` noise follows it on every wire. See
  `plan.Plan`. For `after_gate` noise, see `template.readout_architecture`.
- The bias is RZ on the hub, just before its closing gates. See `plan.Plan` and `qnn._coefficients`.
- The hub is wire 0, and the angles come in the order x, weights, bias. See `template.TemplateProgram`.

`test_readout_and_two_derivatives_match_default_qubit` in tests/engines/test_star.py ties the two together, as does the
test of features after it. Each holds this engine and the state vector, which does run the template's gates, to one
reference.
"""

import torch
from torch import Tensor

from pl_negsym.circuit import Gate
from pl_negsym.circuit.gates import PauliGate, without_rounding
from pl_negsym.circuit.templates import NoisePlaces, StarTemplate
from pl_negsym.engines.star.paths import COVECTORS, PAULIS, gate_map

HUB_WIRE = 0


def _hub_gates() -> tuple[list[Gate], list[Gate]]:
    """The template's gates on the hub before its layers, and those after them."""
    smallest = StarTemplate(n_features=1, layers=("ZZ",), has_bias=False, noise=NoisePlaces())
    on_hub = [gate for gate in smallest.gates() if HUB_WIRE in gate.wires]
    (layer,) = [place for place, gate in enumerate(on_hub) if len(gate.wires) == 2]
    return on_hub[:layer], on_hub[layer + 1 :]


def _map_of(gates: list[Gate]) -> Tensor:
    """The map (4, 4) of fixed one-qubit gates in turn."""
    kinds = []
    for gate in gates:
        assert isinstance(gate.kind, PauliGate)
        kinds.append(gate.kind)
    # The maps of X and H have only whole and half entries, so twice the map can be rid of its rounding errors.
    return torch.from_numpy(without_rounding(2 * gate_map(kinds).numpy()) / 2)


def _flat(letter: str) -> Tensor:
    """A letter's matrix, flattened as a state is."""
    return PAULIS[letter].flatten()


def _pauli_of(covector: Tensor) -> str:
    """The Pauli that an observable is, up to its sign."""
    (letter,) = [letter for letter in "IXYZ" if covector @ _flat(letter) != 0]
    return letter


_OPENING, _CLOSING = _hub_gates()

# The hub's density matrix as it enters the first layer.
HUB_STATE = _map_of(_OPENING) @ _flat("0")

# For each Pauli that is measured on the hub, the observable that this amounts to before the closing gates,
HUB_OBSERVABLES = {letter: COVECTORS[letter] @ _map_of(_CLOSING) for letter in "IXYZ"}
# and which Pauli that is, up to its sign. A closing Hadamard gate swaps X and Z.
PAULI_BEFORE_CLOSING = {letter: _pauli_of(observable) for letter, observable in HUB_OBSERVABLES.items()}

# The density matrix of RY(pi x)|0> is the sum of these three, weighted by 1, sin(pi x) and cos(pi x).
INPUT_PARTS = torch.stack([_flat(letter) / 2 for letter in "IXZ"])
# The same at x = 0, as a list of one state.
STATE_OF_ZERO = INPUT_PARTS[:1] + INPUT_PARTS[2:]

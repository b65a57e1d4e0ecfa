"""The QNN's fast way as a program for the router. It serves the means of Paulis on one qubit each.

This file relies on the structure of `StarTemplate`. `fixed_gates` lists how, and names the test that checks it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pl_negsym.circuit import Circuit, Parameters
from pl_negsym.circuit.gates import ROUNDING
from pl_negsym.circuit.quantities import Expectations, Quantity
from pl_negsym.circuit.templates import StarTemplate
from pl_negsym.engines.matrices import Selection, joined
from pl_negsym.engines.program import Estimate, Program, Workload, capped
from pl_negsym.engines.star import paths, qnn
from pl_negsym.engines.star.fixed_gates import HUB_WIRE, PAULI_BEFORE_CLOSING
from pl_negsym.engines.star.plan import Architecture, plan_for

# Rough costs; see `Estimate`.
_CALL_SECONDS = 1e-4  # for one call of `qnn`
_TABLE_SECONDS = 4e-8  # for each term and qubit
_FACTOR_SECONDS = 8e-9  # for each term, qubit and row, where the factors are multiplied one by one
_MATRIX_PRODUCT_GAIN = 100  # how much less a factor costs in the cosine network's matrix product
_NUMBERS_IN_TABLE = 48  # for each term and qubit, with scratch and gradients


class _Angles(NamedTuple):
    """The circuit's parameters, as `qnn` takes them."""

    x: Tensor
    weights: Tensor
    bias: Tensor | None


def readout_architecture(template: StarTemplate, pauli: str) -> Architecture | None:
    """The template with this Pauli measured on its hub, or `None` if no `Architecture` can express its noise.

    Noise after each gate can be expressed in only one case. With a lone ZZ layer, the output depends only on the hub's
    coherence (the off-diagonal entry of its state), and a data qubit's noise comes too late to matter. Channels that
    only shrink that coherence then scale the output, once for each gate.
    """
    noise = template.noise
    architecture = Architecture(template.layers, pauli, template.has_bias, noise.after_layer)
    if not noise.after_gate:
        return architecture
    if template.layers != ("ZZ",) or PAULI_BEFORE_CLOSING[pauli] == "Z":
        return None
    # What each entry of the hub's state contributes to the coherence after the channels.
    contributions = paths.noise_map(noise.after_gate)[paths.PAIR_01].tolist()
    shrinking = contributions.pop(paths.PAIR_01).real
    if any(abs(other) > ROUNDING for other in contributions):
        return None
    return architecture._replace(contrast=shrinking**template.n_features)


def _can_measure(template: StarTemplate, wire: int, letter: str) -> bool:
    if letter not in "XYZ":
        return False
    if not template.noise.after_gate:
        return True
    return wire == HUB_WIRE and readout_architecture(template, letter) is not None


class TemplateProgram(Program[_Angles]):
    """`StarTemplate` on the functions of `qnn`, which a `QNN` also calls for all its outputs at once."""

    engine = "star"
    takes_copies = True

    @staticmethod
    def takes(circuit: Circuit, quantities: tuple[Quantity, ...]) -> bool:
        """Whether the circuit is the template with only its inputs batched, and `qnn` can give the quantities."""
        template = circuit.template
        if not isinstance(template, StarTemplate) or any(circuit.batched[1:]) or len(quantities) > 1:
            return False
        (quantity,) = quantities
        if not isinstance(quantity, Expectations) or any(len(word) != 1 for word in quantity.words):
            return False
        return all(_can_measure(template, wire, letter) for ((wire, letter),) in quantity.words)

    def __init__(self, circuit: Circuit, quantities: tuple[Quantity, ...], dtype: torch.dtype) -> None:
        super().__init__(circuit, quantities, dtype)
        template = circuit.template
        assert isinstance(template, StarTemplate)
        assert isinstance(quantities[0], Expectations)
        self._template = template

        # An architecture gives one column of means for the hub, or one for every data qubit. They are joined in order.
        self._architectures: list[Architecture] = []
        first_column: dict[tuple[bool, str], int] = {}
        n_columns = 0
        wanted_columns = []
        for ((wire, pauli),) in quantities[0].words:
            on_hub = wire == HUB_WIRE
            if (on_hub, pauli) not in first_column:
                first_column[on_hub, pauli] = n_columns
                n_columns += 1 if on_hub else template.n_features
                readout = readout_architecture(template, pauli)
                assert readout is not None
                self._architectures.append(readout if on_hub else readout.for_features(pauli))
            offset = 0 if on_hub else wire - 1
            wanted_columns.append(first_column[on_hub, pauli] + offset)
        self._columns = Selection(wanted_columns, n_columns)

    def estimate(self, workload: Workload) -> Estimate:
        seconds = 0.0
        row_seconds = 0.0
        n_bytes = 0
        for architecture in self._architectures:
            plan = plan_for(architecture, self.dtype, torch.device("cpu"))
            observables = 1 if architecture.feature == "I" else 2
            terms = observables * plan.terms * workload.copies
            factors = terms * self._template.n_features
            is_cosine_network = workload.on_bits and plan.bits_are_conjugate and observables == 1
            row_work = terms + factors // _MATRIX_PRODUCT_GAIN if is_cosine_network else factors
            seconds += _CALL_SECONDS + _TABLE_SECONDS * capped(factors)
            row_seconds += _FACTOR_SECONDS * capped(row_work)
            n_bytes += _NUMBERS_IN_TABLE * factors * self.dtype.itemsize
        return Estimate(seconds, row_seconds, n_bytes, row_bytes=0)  # `qnn` takes the rows in pieces itself

    def prepare(self, parameters: Parameters) -> _Angles:
        template = self._template
        if self.circuit.batched[0]:
            x = parameters.batched
            weights = parameters.shared
        else:
            x = parameters.shared[None, : template.n_features]
            weights = parameters.shared[template.n_features :]
        bias = None
        if template.has_bias:
            weights, bias = weights[:-1], weights[-1:]
        return _Angles(x, weights.view(1, len(template.layers), -1), bias)

    def means(self, state: _Angles, index: int) -> Tensor:
        x, weights, bias = state
        bits = qnn.are_bits(x)
        parts = []
        for architecture in self._architectures:
            if architecture.feature == "I":
                parts.append(qnn.expectation(architecture, x, weights, bias, bits))
            else:
                parts.append(qnn.features(architecture, x, weights, bits).squeeze(1))
        return self._columns(joined(parts))

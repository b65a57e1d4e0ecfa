"""The QNN's template as a program, for Paulis on one qubit each."""

import torch
from torch import Tensor

from pl_negsym.circuit import Circuit, Parameters
from pl_negsym.circuit.gates import ROUNDING
from pl_negsym.circuit.quantities import Expectations, Quantity
from pl_negsym.circuit.templates import StarTemplate
from pl_negsym.engines.matrices import Selection
from pl_negsym.engines.program import Estimate, Program, Workload
from pl_negsym.engines.star import paths, qnn
from pl_negsym.engines.star.plan import Architecture, plan_for

_CALL_SECONDS = 1e-4
_TABLE_SECONDS = 4e-8  # for each term and qubit
_FACTOR_SECONDS = 8e-9  # for each term, qubit and row, where the factors are multiplied one by one
_NUMBERS_IN_TABLE = 48  # for each term and qubit, with scratch and gradients


def readout_architecture(template: StarTemplate, pauli: str) -> Architecture | None:
    """The template with this Pauli measured on its hub, or `None` if its noise has no such form.

    Of noise after each gate, only one case has. With a lone ZZ layer, all depends on the hub's coherence, and a data
    qubit's noise comes too late to matter. Channels that only shrink that coherence then scale the output.
    """
    noise = template.noise
    architecture = Architecture(template.layers, pauli, template.has_bias, noise.after_layer)
    if not noise.after_gate:
        return architecture
    coherence_from = paths.noise_map(noise.after_gate)[1].tolist()
    shrinking = coherence_from.pop(1).real
    if template.layers != ("ZZ",) or pauli == "X" or max(map(abs, coherence_from)) > ROUNDING:
        return None
    return architecture._replace(contrast=shrinking**template.n_features)


class TemplateProgram(Program):
    """`StarTemplate` on the functions of `qnn`, which a `QNN` also calls for all its outputs at once."""

    engine = "star"
    takes_copies = True

    @staticmethod
    def takes(circuit: Circuit, quantities: tuple[Quantity, ...]) -> bool:
        template = circuit.template
        if not isinstance(template, StarTemplate) or any(circuit.batched[1:]) or len(quantities) > 1:
            return False
        (quantity,) = quantities
        if not isinstance(quantity, Expectations) or any(len(word) != 1 for word in quantity.words):
            return False
        return all(
            pauli in "XYZ" and (not template.noise.after_gate or (wire == 0 and readout_architecture(template, pauli)))
            for ((wire, pauli),) in quantity.words
        )

    def __init__(self, circuit: Circuit, quantities: tuple[Quantity, ...], dtype: torch.dtype) -> None:
        super().__init__(circuit, quantities, dtype)
        assert isinstance(circuit.template, StarTemplate)
        assert isinstance(quantities[0], Expectations)
        self._template = template = circuit.template
        self._architectures: list[Architecture] = []
        starts: dict[tuple[bool, str], int] = {}  # of each architecture's columns
        columns, count = [], 0
        for ((wire, pauli),) in quantities[0].words:
            on_hub = wire == 0
            if (on_hub, pauli) not in starts:
                starts[on_hub, pauli] = count
                count += 1 if on_hub else template.n_features
                readout = readout_architecture(template, pauli)
                assert readout is not None
                self._architectures.append(readout if on_hub else readout.for_features(pauli))
            columns.append(starts[on_hub, pauli] + max(wire - 1, 0))
        self._columns = Selection(columns, count)

    def estimate(self, workload: Workload) -> Estimate:
        seconds, row_seconds, n_bytes = 0.0, 0.0, 0
        for architecture in self._architectures:
            plan = plan_for(architecture, self.dtype, torch.device("cpu"))
            observables = 1 if architecture.feature == "I" else 2
            terms = observables * plan.terms * workload.copies
            factors = terms * self._template.n_features
            is_cosine_network = workload.on_bits and plan.conjugate and observables == 1
            seconds += _CALL_SECONDS + _TABLE_SECONDS * min(factors, 10**100)
            row_seconds += _FACTOR_SECONDS * min(terms + factors // 100 if is_cosine_network else factors, 10**100)
            n_bytes += _NUMBERS_IN_TABLE * factors * self.dtype.itemsize
        return Estimate(seconds, row_seconds, n_bytes, 0)  # `qnn` takes the rows in pieces itself

    def prepare(self, parameters: Parameters) -> tuple[Tensor, Tensor, Tensor | None]:
        """x, the weights and the bias, as `qnn` takes them."""
        template = self._template
        if self.circuit.batched[0]:
            x, rest = parameters.batched, parameters.shared
        else:
            x, rest = parameters.shared[None, : template.n_features], parameters.shared[template.n_features :]
        weights, bias = (rest[:-1], rest[-1:]) if template.has_bias else (rest, None)
        return x, weights.view(1, len(template.layers), -1), bias

    def means(self, state: tuple[Tensor, Tensor, Tensor | None], index: int) -> Tensor:
        x, weights, bias = state
        bits = qnn.are_bits(x)
        parts = [
            qnn.expectation(own, x, weights, bias, bits)
            if own.feature == "I"
            else qnn.features(own, x, weights, bits).squeeze(1)
            for own in self._architectures
        ]
        return self._columns(parts[0] if len(parts) == 1 else torch.cat(parts, 1))

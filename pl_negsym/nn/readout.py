"""Computing a QNN's readout exactly on our own engines, without a QNode.

The star engine suits most QNNs, and takes all their outputs at once. Very deep or noisy ones may be faster on another.
`StarReadout` and `RoutedReadout` give the two cases the same methods, and `ReadoutRouter` chooses between them.

Throughout, `x` is (rows, qubits), `weights` is (outputs, layers, qubits) and `bias` is (outputs,).
`on_bits` says that `x` holds only 0 and 1 and needs no gradient, which allows a faster formula.
"""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from pl_negsym.circuit import Parameters
from pl_negsym.circuit.quantities import Expectations
from pl_negsym.circuit.templates import StarTemplate, star_template, template_circuit
from pl_negsym.engines.choose import Job, Route, is_surveying
from pl_negsym.engines.precision import widened
from pl_negsym.engines.program import Workload
from pl_negsym.engines.star import qnn as star
from pl_negsym.engines.star.plan import Architecture
from pl_negsym.engines.star.template import TemplateProgram, readout_architecture
from pl_negsym.plugin.backend import Backend
from pl_negsym.plugin.engine_runner import choose_route

QUARTER_TURN = math.pi / 2  # the shift of the parameter-shift rule
RADIANS_PER_INPUT = math.pi  # a data qubit starts with the gate RY(pi x)

_FEW_LAYERS = 4  # up to these, the star has so few terms that no other engine is faster for any batch


class StarReadout(NamedTuple):
    """A QNN on the star engine.

    Attributes:
        architecture: The layers, the noise and the Pauli that is read out.
    """

    architecture: Architecture

    def expectation(self, x: Tensor, weights: Tensor, bias: Tensor | None, on_bits: bool) -> Tensor:
        """The readout's expectation (rows, outputs)."""
        return star.expectation(self.architecture, x, weights, bias, on_bits)

    def features(self, x: Tensor, weights: Tensor, bias: Tensor | None, on_bits: bool, basis: str) -> Tensor:
        """Each data qubit's expectation of the Pauli `basis`: (rows, outputs, qubits)."""
        features = star.features(self.architecture.for_features(basis), x, widened(weights), on_bits)
        return features.to(weights.dtype)

    def shifted(self, x: Tensor, weights: Tensor, bias: Tensor | None, *, inputs: bool) -> Tensor:
        """The readout with each gate in turn moved a quarter turn up, and down: (2, rows, outputs, gates, qubits).

        A qubit's gates are those of its layers or, with `inputs`, the one that encodes its input.
        """
        return star.shifted(self.architecture, x, weights, bias, inputs=inputs)


class RoutedReadout(NamedTuple):
    """A QNN on any other engine, which takes one output's circuit at a time. See `StarReadout` for the methods.

    Attributes:
        route: The engine's program, which measures either the readout or the features.
        contrast: The factor by which readout error shrinks an expectation.
    """

    route: Route
    contrast: float

    def expectation(self, x: Tensor, weights: Tensor, bias: Tensor | None, on_bits: bool) -> Tensor:
        return self._measured(x, weights, bias).squeeze(-1)

    def features(self, x: Tensor, weights: Tensor, bias: Tensor | None, on_bits: bool, basis: str) -> Tensor:
        return self._measured(x, weights, bias)  # the route was chosen for this basis

    def shifted(self, x: Tensor, weights: Tensor, bias: Tensor | None, *, inputs: bool) -> Tensor:
        shift = QUARTER_TURN / RADIANS_PER_INPUT if inputs else QUARTER_TURN
        gates_shape = (1, x.shape[1]) if inputs else weights.shape[1:]
        outputs = _parameters_by_output(x, weights, bias)

        def moved_by(step: float) -> Tensor:
            return torch.stack([self.route.with_each_moved(parameters, inputs, step) for parameters in outputs], 1)

        readouts = torch.stack([moved_by(shift), moved_by(-shift)])
        without_bias = readouts[..., : math.prod(gates_shape)]
        return without_bias.unflatten(-1, gates_shape) * self.contrast

    def _measured(self, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        """All the expectations that the route measures: (rows, outputs, expectations)."""
        if len(x) == 0:  # one row of zeros shows the shape
            return self._measured(x.new_zeros(1, x.shape[1]), weights, bias)[:0]
        by_output = [self.route.run(parameters)[0] for parameters in _parameters_by_output(x, weights, bias)]
        return torch.stack(by_output, 1) * self.contrast


Readout = StarReadout | RoutedReadout


def _parameters_by_output(x: Tensor, weights: Tensor, bias: Tensor | None) -> list[Parameters]:
    """The angles of each output's circuit, in the order in which `StarTemplate` counts them."""
    angles_by_output = weights.flatten(1)
    if bias is not None:
        angles_by_output = torch.cat([angles_by_output, bias[:, None]], 1)
    return [Parameters(angles, x.to(angles.dtype)) for angles in angles_by_output]


@functools.lru_cache(maxsize=64)
def _on_each_data_qubit(n_inputs: int, pauli: str) -> Expectations:
    """The expectation of one Pauli on each of the wires from 1 to `n_inputs`."""
    words = tuple(((wire, pauli),) for wire in range(1, n_inputs + 1))
    return Expectations(words)


class ReadoutRouter:
    """Chooses the engine for each call of a QNN. Making one refuses a QNN that no engine can hold.

    Args:
        backend: Our own device, with the QNN's noise.
        n_inputs: The number of data qubits.
        n_outputs: The number of circuits.
        layers: The name of each layer.
        has_bias: Whether the circuits have a bias.
        pauli: The Pauli that is measured on the readout qubit.
        dtype: The dtype of the weights.

    Attributes:
        star: The QNN on the star engine, or `None` if that engine cannot take its noise.
    """

    def __init__(
        self,
        backend: Backend,
        n_inputs: int,
        n_outputs: int,
        layers: tuple[str, ...],
        has_bias: bool,
        pauli: str,
        dtype: torch.dtype,
    ) -> None:
        self._backend = backend
        self._n_inputs = n_inputs
        self._n_outputs = n_outputs
        self._layers = layers
        self._has_bias = has_bias
        self._pauli = pauli
        self._contrast = 1 - 2 * backend.plain_noise.readout

        self.star: StarReadout | None = None
        architecture = readout_architecture(self._template(), pauli)
        if architecture is not None:
            self.star = StarReadout(architecture._replace(contrast=architecture.contrast * self._contrast))

        # If one engine is best for any batch, a training step need not ask again.
        with torch.enable_grad():
            for_one_row = self._route(dtype, n_rows=1, on_bits=True, basis=None)
        self._is_always_star = isinstance(for_one_row.program, TemplateProgram) and len(layers) <= _FEW_LAYERS

    def choose(self, x: Tensor, dtype: torch.dtype, on_bits: bool, basis: str | None = None) -> Readout:
        """The fastest way to the readout of the rows `x` or, given a `basis`, to their features."""
        if not self._is_always_star or basis is not None or is_surveying():  # `explain` must see the choice being made
            route = self._route(dtype, len(x), on_bits, basis)
            if not isinstance(route.program, TemplateProgram):
                return RoutedReadout(route, self._contrast)
        assert self.star is not None
        return self.star

    def _template(self) -> StarTemplate:
        """Looked up at each use, since routes are kept by the template's identity, which a copy would lose."""
        return star_template(self._n_inputs, self._layers, self._has_bias, self._backend.plain_noise.places)

    def _route(self, dtype: torch.dtype, n_rows: int, on_bits: bool, basis: str | None) -> Route:
        if basis is None:
            on_readout_qubit = ((0, self._pauli),)
            quantity = Expectations((on_readout_qubit,))
        else:
            quantity = _on_each_data_qubit(self._n_inputs, basis)
        # Of the template's arrays, x has a batch axis, and the weights and the bias have none.
        is_batched = (True, False, False) if self._has_bias else (True, False)
        circuit = template_circuit(self._template(), is_batched)
        workload = Workload(n_rows, torch.is_grad_enabled(), self._n_outputs, on_bits)
        job = Job(circuit, (quantity,), dtype, workload, self._backend.engine_options)
        subject = f"A QNN with {len(self._layers)} layers, {self._n_inputs:,} inputs and {self._n_outputs:,} output(s)"
        return choose_route(job, subject=subject)

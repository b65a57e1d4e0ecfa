"""The distribution of a circuit's measured bits, on our engines or on any backend."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import pennylane as qp
import scipy.sparse
import torch
from pennylane.measurements import MeasurementProcess
from pennylane.operation import Operator
from torch import Tensor
from torch.nn import functional

from pl_negsym.circuit import Circuit, Parameters
from pl_negsym.circuit.quantities import Distribution
from pl_negsym.circuit.templates import StaircaseTemplate, template_circuit
from pl_negsym.distributions.base import EXACT_MAX_BITS, BitDistribution
from pl_negsym.distributions.costs import Cost
from pl_negsym.distributions.gradients import first_order_only, gradient_only, zero_with_gradient
from pl_negsym.distributions.matrix_product import MatrixProductDistribution
from pl_negsym.distributions.noisy_chain import NoisyChainDistribution
from pl_negsym.distributions.table import TableDistribution
from pl_negsym.engines import tables
from pl_negsym.engines.choose import Job, Route
from pl_negsym.engines.limits import memory_limit
from pl_negsym.engines.mpo import MpoProgram
from pl_negsym.engines.mps import MpsProgram
from pl_negsym.engines.program import Workload
from pl_negsym.plugin.backend import Backend
from pl_negsym.plugin.engine_input import as_one_batch, read
from pl_negsym.plugin.engine_runner import CircuitTooCostly, choose_route
from pl_negsym.plugin.queuing import unrecorded
from pl_negsym.plugin.transforms import has_dynamic_parts
from pl_negsym.randomness import drawing_from
from pl_negsym.tensors import eager

# For at least this many chains of at most this many bits, a table each serves every question faster than the chain.
_MANY_CHAINS = 256
_SHORT_CHAIN_BITS = 8
# Parameter shift runs many circuits in one batch. A simulator samples at most this many bits at once, over them all.
_SIMULATED_BITS_AT_ONCE = 2**22
# On hardware only memory splits the batch. A bit takes this much as an integer, with the copies that a cost makes.
_BYTES_PER_BIT = 32


class _PlainCircuit(NamedTuple):
    """An ansatz at some weights, as the engines take it."""

    circuit: Circuit
    wire_of_bit: tuple[int, ...]
    parameters: Parameters


class Ansatz(NamedTuple):
    """A circuit of weights whose wires are all measured, and where it runs.

    Attributes:
        circuit: `circuit(weights, samples=...)` applies the gates, and returns `qp.sample` or else `qp.probs`.
        n_bits: The number of wires.
        weight_shape: The shape of one task's weights.
        backend: Where it runs.
        template: The circuit as plain data, if it is ours and not a user's.
    """

    circuit: Callable[..., MeasurementProcess]
    n_bits: int
    weight_shape: tuple[int, ...]
    backend: Backend
    template: StaircaseTemplate | None

    def tasks_of(self, weights: Tensor) -> torch.Size:
        """The axes of weights (*tasks, *weight_shape) that are tasks."""
        return weights.shape[: weights.ndim - len(self.weight_shape)]

    def gates(self, weights: Tensor) -> list[Operator]:
        """The gates of `circuit`, without its measurement. Nothing is queued."""
        with unrecorded():
            return qp.tape.make_qscript(self.circuit)(weights).operations

    def route(self, circuit: Circuit, wires: tuple[int, ...], dtype: torch.dtype, workload: Workload) -> Route:
        """The engine's program for the distribution of these wires. Raises if no engine can hold it."""
        job = Job(circuit, (Distribution(wires),), dtype, workload, self.backend.engine_options)
        subject = f"A Born machine of {self.n_bits:,} qubits"
        if workload.rows > 1:
            subject = f"A batch of {workload.rows:,} Born machines, or blocks, of {self.n_bits:,} qubits"
        return choose_route(job, subject=subject)

    def _from_template(self, template: StaircaseTemplate, weights: Tensor) -> _PlainCircuit:
        """Our own circuit, for which no PennyLane operation need be made."""
        is_batched = bool(self.tasks_of(weights))
        empty = weights.new_empty(0)
        if is_batched:
            parameters = Parameters(empty, weights.reshape(-1, template.sizes[0]))
        else:
            parameters = Parameters(weights.flatten(), empty[None])
        return _PlainCircuit(template_circuit(template, (is_batched,)), tuple(range(self.n_bits)), parameters)

    def _from_operations(self, weights: Tensor) -> _PlainCircuit | None:
        """Any circuit, read from the operations that it makes for each task. `None` if only a QNode can run it."""
        with unrecorded():
            make_tape = qp.tape.make_qscript(self.circuit)
            tapes = [make_tape(row) for row in weights.reshape(-1, *self.weight_shape)]
            if any(has_dynamic_parts(tape.operations) for tape in tapes):
                return None
            for_device = self.backend.calibration is not None
            noisy_tapes = [self.backend.with_noise(tape) for tape in tapes]
            readings = [read(tape.operations, range(self.n_bits), for_device=for_device) for tape in noisy_tapes]
            reading = as_one_batch(readings)
        if reading is None or len(reading.layout.labels) > self.n_bits:
            return None
        layout = reading.layout
        parameters = layout.parameters(reading.values, len(tapes), weights.dtype, weights.device)
        wire_of_bit = tuple(layout.wire_of[bit] for bit in range(self.n_bits))
        return _PlainCircuit(layout.circuit, wire_of_bit, parameters)

    def _distribution_from(self, route: Route, result: Tensor, wire_of_bit: tuple[int, ...]) -> BitDistribution:
        """Wrap what an engine has returned: the sites of a noisy chain, those of a pure one, or a table."""
        program = route.program
        readout = self.backend.plain_noise.readout
        if isinstance(program, MpoProgram):
            return NoisyChainDistribution(result, readout, program.bit_of_site)
        if not isinstance(program, MpsProgram):
            return TableDistribution(tables.flip_table(result, readout))
        if program.line.is_canonical and self.template is not None:
            return MatrixProductDistribution(result, readout)
        bit_of_wire = {wire: bit for bit, wire in enumerate(wire_of_bit)}
        bit_of_site = [bit_of_wire[wire] for wire in program.line.wires]
        return MatrixProductDistribution(result, readout, bit_of_site, is_canonical=False)

    def exact(self, weights: Tensor) -> BitDistribution | None:
        """The distribution of weights (*tasks, *weight_shape) from an engine, or `None` if none can give it."""
        if not self.backend.skips_qnode:
            return None
        template = self.template if self.backend.skips_tape else None
        plain = self._from_operations(weights) if template is None else self._from_template(template, weights)
        if plain is None:
            return None

        circuit, wire_of_bit, parameters = plain
        workload = Workload(parameters.rows, parameters.wants_gradient)
        try:
            route = self.route(circuit, wire_of_bit, weights.dtype, workload)
        except (CircuitTooCostly, qp.exceptions.DeviceError):
            if template is not None:
                raise
            return None  # samples may still be had, as from a wide star
        (result,) = route.run(parameters)
        result = result.reshape(*self.tasks_of(weights), *result.shape[1:])

        distribution = self._distribution_from(route, result, wire_of_bit)
        if self.n_bits <= _SHORT_CHAIN_BITS and parameters.rows >= _MANY_CHAINS:
            distribution = TableDistribution(distribution.probs())
        distribution.stream = self.backend.stream
        return distribution

    def distribution(self, weights: Tensor) -> BitDistribution:
        """The distribution of weights (*tasks, *weight_shape): from an engine if possible, else from the backend."""
        if not self.backend.shots:
            exact = self.exact(weights)
            if exact is not None:
                return exact
        return DeviceDistribution(self, weights)


class DeviceDistribution(BitDistribution):
    """The distribution of an ansatz that runs through its QNode, or that gives only shots.

    Args:
        ansatz: The circuit and its backend.
        weights: Its weights (*tasks, *weight_shape).
    """

    def __init__(self, ansatz: Ansatz, weights: Tensor) -> None:
        super().__init__(ansatz.tasks_of(weights), ansatz.n_bits, weights)
        self._ansatz = ansatz
        self._backend = ansatz.backend
        self._weights = weights
        self.shots = ansatz.backend.shots
        self.stream = ansatz.backend.stream

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> "DeviceDistribution":
        return DeviceDistribution(self._ansatz, self._weights.expand(*batch_shape, *self._ansatz.weight_shape))

    def _run(self, backend: Backend, *, samples: bool) -> Tensor:
        """Run the circuit for each task, and stack its shots, or else its probabilities."""
        ansatz = self._ansatz
        rows = self._weights.reshape(-1, *ansatz.weight_shape)

        def circuit(weights: Tensor) -> MeasurementProcess:
            return ansatz.circuit(weights, samples=samples)

        if backend.backprop and ansatz.template is not None and len(rows) > 1:
            return backend.run(circuit, rows, rows=len(rows))
        if samples:
            rows = rows.detach()
        arguments = [(row,) for row in rows]
        return torch.stack(backend.run_all(circuit, arguments))

    @eager
    def probs(self) -> Tensor:
        tables.require_table(self.n, self.batch_shape.numel(), self.dtype)
        return self._run(self._backend, samples=False).reshape(*self.batch_shape, -1)

    def exact_mean(self, table: Tensor) -> Tensor:
        """lightning's adjoint method covers no `probs`, but does cover a diagonal observable."""
        backend = self._backend
        uses_adjoint = backend.name.startswith("lightning.") and backend.diff_method in ("best", "adjoint")
        is_one_observable = table.ndim <= 1 and not table.requires_grad
        if not uses_adjoint or not is_one_observable or self.shots or self.batch_shape:
            return super().exact_mean(table)
        diagonal = scipy.sparse.diags(table.cpu().double().numpy(), format="csr")

        def circuit(weights: Tensor) -> MeasurementProcess:
            for gate in self._ansatz.gates(weights):
                qp.apply(gate)
            return qp.expval(qp.SparseHamiltonian(diagonal, range(self.n)))

        return backend.run(circuit, self._weights).squeeze(0)

    def draw(self, k: int) -> Tensor:
        if self.shots:  # on our own device, shots are samples of an engine's distribution
            exact = self._ansatz.exact(self._weights.detach())
            if exact is not None:
                return exact.draw(k)
        if not k:
            return torch.zeros(*self.batch_shape, 0, self.n, dtype=torch.long, device=self.device)
        if not self.shots and self.n <= EXACT_MAX_BITS:
            return super().draw(k)
        backend = self._backend
        if k != self.shots:
            backend = backend.replace(shots=k, diff_method=None)
        return self._run(backend, samples=True).long().reshape(*self.batch_shape, k, self.n)

    def sampled_mean(self, cost: Cost, k: int) -> Tensor:
        """With shots, the gradient too comes from samples alone, by the parameter-shift rule."""
        if not self.shots:
            return super().sampled_mean(cost, k)
        needs_gradient = torch.is_grad_enabled() and self._weights.requires_grad
        can_shift = self._ansatz.template is not None and self._backend.shifts_plainly
        if needs_gradient and not can_shift:
            return self._mean_by_pennylane(cost)

        if 2**self.n <= k:  # fewer strings than shots: cost each once
            cost = self.tabulate(cost)
        one_circuit = self._weights.detach().unsqueeze(len(self.batch_shape))
        mean = self._means_over_shots(one_circuit, cost, k).squeeze(-1)
        if not needs_gradient:
            return mean
        return first_order_only(mean + self._zero_with_shift_gradient(cost, k))

    def _mean_by_pennylane(self, cost: Cost) -> Tensor:
        """Only PennyLane knows other methods, and the shift rule of an unknown gate. It differentiates a table."""
        if self.n > EXACT_MAX_BITS:
            raise ValueError(
                f"With shots, your own ansatz or diff_method has gradients up to {EXACT_MAX_BITS} qubits, not "
                f"{self.n}. Use our circuit with parameter shift, or the default backend without shots."
            )
        return first_order_only(self.exact_mean(self.tabulate(cost)))

    def _zero_with_shift_gradient(self, cost: Cost, k: int) -> Tensor:
        """Zeros (*tasks) that carry the gradient of the cost's mean, from `k` shots of each shifted circuit."""
        angles = self._weights.reshape(*self.batch_shape, -1)
        fixed_angles = angles.detach().clone()  # the weights may change before a backward pass comes
        bits_at_once = _SIMULATED_BITS_AT_ONCE
        if self._backend.is_remote:
            bits_at_once = memory_limit() // _BYTES_PER_BIT
        bits_per_angle = 2 * self.batch_shape.numel() * k * self.n
        angles_at_once = max(1, bits_at_once // bits_per_angle)

        @torch.no_grad()
        def compute_gradient() -> Tensor:
            pieces = torch.arange(angles.shape[-1], device=self.device).split(angles_at_once)
            return torch.cat([self._shift_derivatives(fixed_angles, indices, cost, k) for indices in pieces], -1)

        if self._backend.is_remote:  # its circuits are billed, so they wait for a backward pass
            return zero_with_gradient(angles, compute_gradient)
        return (gradient_only(angles) * compute_gradient()).sum(-1)

    def _shift_derivatives(self, angles: Tensor, indices: Tensor, cost: Cost, k: int) -> Tensor:
        """The derivatives (*tasks, indices) with respect to some of the angles (*tasks, count), from one batch:

        dE/dw_j = (E[cost; w + pi/2 e_j] - E[cost; w - pi/2 e_j]) / 2
        """
        shifts = functional.one_hot(indices, angles.shape[-1]).to(angles) * (math.pi / 2)
        shifted = angles[..., None, :] + torch.cat([shifts, -shifts])
        means = self._means_over_shots(shifted.unflatten(-1, self._ansatz.weight_shape), cost, k)
        plus, minus = means.chunk(2, -1)
        return (plus - minus) / 2

    def _means_over_shots(self, weights: Tensor, cost: Cost, k: int) -> Tensor:
        """The cost's mean (*tasks, circuits) over `k` shots of each of weights (*tasks, circuits, *weight_shape)."""
        if not callable(cost) and 2**self.n <= k:  # drawing how often each string comes is cheaper than drawing shots
            exact = self._ansatz.exact(weights)
            if exact is not None:
                with drawing_from(self.stream):
                    frequencies = tables.frequencies(exact.probs(), k)
                return (frequencies @ self.tabulate(cost)[..., None]).squeeze(-1)
        bits = DeviceDistribution(self._ansatz, weights).draw(k)
        values = self.evaluate(cost, bits.flatten(-3, -2))
        return values.unflatten(-1, (-1, k)).mean(-1)

"""The distribution of a circuit's measured bits, on our engines or on any backend."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pennylane as qp
import scipy.sparse
import torch
from torch import Tensor
from torch.nn import functional

from pl_negsym.circuit import Circuit, Parameters
from pl_negsym.circuit.quantities import Distribution
from pl_negsym.circuit.templates import StaircaseTemplate, template_circuit
from pl_negsym.distributions.base import EXACT_MAX_BITS, BitDistribution
from pl_negsym.distributions.costs import Cost, first_order_only, gradient_only, zero_with_gradient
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
from pl_negsym.plugin.queuing import unrecorded
from pl_negsym.plugin.reading import as_one_batch, read
from pl_negsym.plugin.running import CircuitTooCostly, choose_route
from pl_negsym.plugin.transforms import has_dynamic_parts
from pl_negsym.randomness import drawing_from
from pl_negsym.tensors import eager

# For this many short chains, one table each serves every question faster than the chain does.
_TABLE_BITS, _MANY_ROWS = 8, 256
_SHIFTED_BITS = 2**22  # sampled at once, over all shifted circuits
_BYTES_FOR_EACH_BIT = 32  # as an integer, with the copies that a cost makes. On hardware only memory splits a gradient


class Ansatz(NamedTuple):
    """A circuit of weights whose wires are all measured, and where it runs.

    Attributes:
        circuit: `circuit(weights, samples=...)` applies the gates, and returns `qp.sample` or else `qp.probs`.
        template: The circuit as plain data, if it is ours.
    """

    circuit: Callable[..., Any]
    n_bits: int
    weight_shape: tuple[int, ...]
    backend: Backend
    template: StaircaseTemplate | None

    def tasks_of(self, weights: Tensor) -> torch.Size:
        return weights.shape[: weights.ndim - len(self.weight_shape)]

    def gates(self, weights: Tensor) -> list[Any]:
        """`circuit` without its measurement. Nothing is queued."""
        with unrecorded():
            return qp.tape.make_qscript(self.circuit)(weights).operations

    def route(self, circuit: Circuit, wires: tuple[int, ...], dtype: torch.dtype, workload: Workload) -> Route:
        job = Job(circuit, (Distribution(wires),), dtype, workload, self.backend.engine_options)
        subject = f"A Born machine of {self.n_bits:,} qubits"
        if workload.rows > 1:
            subject = f"A batch of {workload.rows:,} Born machines, or blocks, of {self.n_bits:,} qubits"
        return choose_route(job, subject=subject)

    def _as_plain_data(self, weights: Tensor) -> tuple[Circuit, tuple[int, ...], Parameters] | None:
        """The circuit, its wire for each bit, and its parameters. `None` if only a QNode can run it."""
        if self.template is not None and self.backend.direct:
            batched = bool(self.tasks_of(weights))
            empty = weights.new_empty(0)
            if batched:
                parameters = Parameters(empty, weights.reshape(-1, self.template.sizes[0]))
            else:
                parameters = Parameters(weights.flatten(), empty[None])
            return template_circuit(self.template, (batched,)), tuple(range(self.n_bits)), parameters
        with unrecorded():
            tapes = [qp.tape.make_qscript(self.circuit)(row) for row in weights.reshape(-1, *self.weight_shape)]
            if any(has_dynamic_parts(tape.operations) for tape in tapes):
                return None
            for_device = self.backend.calibration is not None
            noisy = [self.backend.with_noise(tape).operations for tape in tapes]
            reading = as_one_batch([read(own, range(self.n_bits), for_device=for_device) for own in noisy])
        if reading is None or len(reading.layout.labels) > self.n_bits:
            return None
        layout = reading.layout
        parameters = layout.parameters(reading.values, len(tapes), weights.dtype, weights.device)
        return layout.circuit, tuple(layout.wire_of[bit] for bit in range(self.n_bits)), parameters

    def exact(self, weights: Tensor) -> BitDistribution | None:
        """The distribution of weights (*tasks, *weight_shape) from an engine, or `None` if none can give it."""
        plain = self._as_plain_data(weights) if self.backend.skips_qnode else None
        if plain is None:
            return None
        circuit, wires, parameters = plain
        try:
            route = self.route(circuit, wires, weights.dtype, Workload(parameters.rows, parameters.wants_gradient))
        except (CircuitTooCostly, qp.exceptions.DeviceError):
            if self.template is not None and self.backend.direct:
                raise
            return None  # samples may still be had, as from a wide star
        (result,) = route.run(parameters)
        result = result.reshape(*self.tasks_of(weights), *result.shape[1:])
        readout = self.backend.plain_noise.readout
        distribution: BitDistribution
        if isinstance(route.program, MpoProgram):
            distribution = NoisyChainDistribution(result, readout, route.program.bit_of_site)
        elif not isinstance(route.program, MpsProgram):
            distribution = TableDistribution(tables.flip_table(result, readout))
        elif route.program.line.is_canonical and self.template is not None:
            distribution = MatrixProductDistribution(result, readout)
        else:
            bit_of_wire = {wire: bit for bit, wire in enumerate(wires)}
            bit_of_site = [bit_of_wire[wire] for wire in route.program.line.wires]
            distribution = MatrixProductDistribution(result, readout, bit_of_site, is_canonical=False)
        if self.n_bits <= _TABLE_BITS and parameters.rows >= _MANY_ROWS:
            distribution = TableDistribution(distribution.probs())
        distribution.stream = self.backend.stream
        return distribution

    def distribution(self, weights: Tensor) -> BitDistribution:
        exact = None if self.backend.shots else self.exact(weights)
        return exact or DeviceDistribution(self, weights)


class DeviceDistribution(BitDistribution):
    """An ansatz that runs through its QNode, or that gives only shots."""

    def __init__(self, ansatz: Ansatz, weights: Tensor) -> None:
        super().__init__(ansatz.tasks_of(weights), ansatz.n_bits, weights)
        self._ansatz = ansatz
        self._backend = ansatz.backend
        self._weights = weights
        self.shots = ansatz.backend.shots
        self.stream = ansatz.backend.stream

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "DeviceDistribution":
        return DeviceDistribution(self._ansatz, self._weights.expand(*batch_shape, *self._ansatz.weight_shape))

    def _run(self, backend: Backend, *, samples: bool) -> Tensor:
        ansatz = self._ansatz
        rows = self._weights.reshape(-1, *ansatz.weight_shape)

        def circuit(weights: Tensor) -> Any:
            return ansatz.circuit(weights, samples=samples)

        if backend.backprop and ansatz.template is not None and len(rows) > 1:
            return backend.run(circuit, rows, rows=len(rows))
        return torch.stack(backend.run_all(circuit, [(row,) for row in (rows.detach() if samples else rows)]))

    @eager
    def probs(self) -> Tensor:
        tables.require_table(self.n, math.prod(self.batch_shape), self.dtype)
        return self._run(self._backend, samples=False).reshape(*self.batch_shape, -1)

    def exact_mean(self, table: Tensor) -> Tensor:
        """lightning's adjoint method covers no `probs`, but does cover a diagonal observable."""
        backend = self._backend
        adjoint = backend.name.startswith("lightning.") and backend.diff_method in ("best", "adjoint")
        if not adjoint or self.shots or self.batch_shape or table.ndim > 1 or table.requires_grad:
            return super().exact_mean(table)
        diagonal = scipy.sparse.diags(table.cpu().double().numpy(), format="csr")

        def circuit(weights: Tensor) -> Any:
            for gate in self._ansatz.gates(weights):
                qp.apply(gate)
            return qp.expval(qp.SparseHamiltonian(diagonal, range(self.n)))

        return backend.run(circuit, self._weights).squeeze(0)

    def draw(self, k: int) -> Tensor:
        if self.shots and (exact := self._ansatz.exact(self._weights.detach())):
            return exact.draw(k)
        if not k:
            return torch.zeros(*self.batch_shape, 0, self.n, dtype=torch.long, device=self.device)
        if not self.shots and self.n <= EXACT_MAX_BITS:
            return super().draw(k)
        backend = self._backend if k == self.shots else self._backend.replace(shots=k, diff_method=None)
        return self._run(backend, samples=True).long().reshape(*self.batch_shape, k, self.n)

    def sampled_mean(self, cost: Cost, k: int) -> Tensor:
        """With shots, from samples alone: dE/dw_j = (E[cost; w + pi/2 e_j] - E[cost; w - pi/2 e_j]) / 2."""
        if not self.shots:
            return super().sampled_mean(cost, k)
        weights = self._weights
        needs_gradient = torch.is_grad_enabled() and weights.requires_grad
        if needs_gradient and (self._ansatz.template is None or not self._backend.shifts_plainly):
            # Only PennyLane knows other methods, and the shift rule of an unknown gate. It differentiates a table.
            if self.n > EXACT_MAX_BITS:
                raise ValueError(
                    f"With shots, your own ansatz or diff_method has gradients up to {EXACT_MAX_BITS} qubits, not "
                    f"{self.n}. Use our circuit with parameter shift, or the default backend without shots."
                )
            return first_order_only(self.exact_mean(self.tabulate(cost)))
        if 1 << self.n <= k:  # fewer strings than shots: cost each once
            cost = self.tabulate(cost)
        mean = self._means(weights.detach().unsqueeze(len(self.batch_shape)), cost, k).squeeze(-1)
        if not needs_gradient:
            return mean
        flat = weights.reshape(*self.batch_shape, -1)
        bits_at_once = memory_limit() // _BYTES_FOR_EACH_BIT if self._backend.is_remote else _SHIFTED_BITS
        step = max(1, bits_at_once // (2 * math.prod(self.batch_shape) * k * self.n))
        fixed = flat.detach().clone()

        @torch.no_grad()
        def gradient() -> Tensor:
            angles = torch.arange(flat.shape[-1], device=self.device).split(step)
            return torch.cat([self._shift(fixed, some, cost, k) for some in angles], -1)

        if self._backend.is_remote:  # its circuits are billed, so they wait for a backward pass
            return first_order_only(mean + zero_with_gradient(flat, gradient))
        return first_order_only(mean + (gradient_only(flat) * gradient()).sum(-1))

    def _shift(self, flat: Tensor, angles: Tensor, cost: Cost, k: int) -> Tensor:
        """The derivatives (*tasks, len(angles)), with all the shifted circuits in one batch."""
        shifts = functional.one_hot(angles, flat.shape[-1]).to(flat) * (math.pi / 2)
        shifted = (flat[..., None, :] + torch.cat([shifts, -shifts])).unflatten(-1, self._ansatz.weight_shape)
        plus, minus = self._means(shifted, cost, k).chunk(2, -1)
        return (plus - minus) / 2

    def _means(self, weights: Tensor, cost: Cost, k: int) -> Tensor:
        """The cost's mean (*tasks, circuits) over `k` shots of each circuit's weights."""
        if not callable(cost) and 1 << self.n <= k and (exact := self._ansatz.exact(weights)):
            with drawing_from(self.stream):
                shares = tables.frequencies(exact.probs(), k)
            return (shares @ self.tabulate(cost)[..., None]).squeeze(-1)
        bits = DeviceDistribution(self._ansatz, weights).draw(k).flatten(-3, -2)
        return self.evaluate(cost, bits).unflatten(-1, (-1, k)).mean(-1)

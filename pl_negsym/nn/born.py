"""The Born machine: a circuit's measured bits as a trainable distribution."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import pennylane as qp
import scipy.sparse
import torch
from pennylane.exceptions import DeviceError
from torch import Tensor, nn

from pl_negsym.checks import check_count
from pl_negsym.engines import chain
from pl_negsym.engines.chain_circuit import ChainCircuit
from pl_negsym.engines.limits import require_memory
from pl_negsym.nn.born_distribution import (
    EXACT_MAX_BITS,
    BitDistribution,
    ChainDistribution,
    Cost,
    first_order_only,
)
from pl_negsym.nn.quantum import QuantumModule
from pl_negsym.nn.tensors import as_real_tensor, check_values, eager
from pl_negsym.plugin import gates
from pl_negsym.plugin.backend import Backend
from pl_negsym.plugin.chains import Chain
from pl_negsym.plugin.hardware_efficient import HardwareEfficient
from pl_negsym.plugin.queuing import unrecorded
from pl_negsym.plugin.simulators import OURS
from pl_negsym.randomness import current_generator, drawing_from

_TABLE_MAX_QUBITS = 12  # past this, a user's ansatz on our device is read as a chain if it is one
_SHIFTED_BITS = 2**22  # sampled at once, over all shifted circuits


def _check_finite(weights: Tensor) -> None:
    if not math.isfinite(weights.sum()):
        raise FloatingPointError("The Born machine's weights hold NaN or infinity. Lower the learning rate.")


class BornMachine(QuantumModule):
    """The distribution of the bits measured from a circuit; see `HardwareEfficient`.

        q(s) = |<s| U(weights) |0...0>|^2

    `fit(born, bits)` trains it by maximum likelihood. It starts near the uniform distribution.

    Args:
        n_qubits: The number of bits.
        depth: Layers of entanglers. 0 makes the bits independent.
        rotations: The gates of a rotation layer: one or more of `"RX"`, `"RY"` and `"RZ"`.
        entangler: `"CNOT"` or `"CZ"`.
        ansatz: Your own circuit in place of ours: a function or template `ansatz(weights, wires)`.
        weight_shape: The shape of your ansatz's weights, if it is not that of ours.
        backend: A PennyLane device or its name. `None` is `"negsym.qubit"`.
        shots: Shots for each circuit; `None` is exact.
        diff_method: As for `qp.QNode`.
        noise: A `Noise` or a `qp.NoiseModel`. Anything but readout error needs `"default.mixed"`.
        device: As in torch.
        dtype: As in torch.

    Attributes:
        weights: Angles (depth + 1, n_qubits, len(rotations)), in radians.

    Examples:
        >>> born = BornMachine(1000, depth=2)
        >>> bits = born.sample(4)
        >>> bits.shape, born.log_prob(bits).shape
        (torch.Size([4, 1000]), torch.Size([4]))
    """

    weights: nn.Parameter

    def __init__(
        self,
        n_qubits: int,
        depth: int = 1,
        *,
        rotations: Sequence[str] = ("RY",),
        entangler: str = "CNOT",
        ansatz: Callable[..., Any] | None = None,
        weight_shape: Sequence[int] | None = None,
        backend: Any = None,
        shots: int | None = None,
        diff_method: str | None = "best",
        noise: Any = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.n_qubits, self.depth = check_count("n_qubits", n_qubits, 1), check_count("depth", depth, 0)
        self._chain = ChainCircuit(rotations, entangler)
        if ansatz is None and weight_shape is not None:
            raise ValueError("weight_shape belongs to an ansatz of your own. Ours is shaped by depth and rotations.")
        if ansatz is not None and not callable(ansatz):
            raise TypeError(f"ansatz must be a function of (weights, wires), not {type(ansatz).__name__}.")
        if isinstance(ansatz, qp.QNode):
            raise TypeError("ansatz must only apply gates, and a QNode runs them too. Pass the function, without one.")
        if ansatz is not None and entangler != "CNOT":
            raise ValueError("entangler belongs to our circuit. An ansatz of your own brings its own gates.")
        ours = (self.depth + 1, self.n_qubits, len(self._chain.rotations))
        self.weight_shape = ours if weight_shape is None else tuple(weight_shape)
        super().__init__(
            ansatz,
            {},
            wires=self.n_qubits,
            backend=backend,
            shots=shots,
            diff_method=diff_method,
            noise=noise,
            dtype=dtype,
        )
        self.weights = nn.Parameter(torch.empty(self.weight_shape, device=device, dtype=dtype))
        self.reset_parameters()

    def _has_layers(self) -> bool:
        return self._user is None and type(self).circuit is BornMachine.circuit

    def _use(self, backend: Backend) -> None:
        super()._use(backend)
        channels = isinstance(backend.noise, qp.NoiseModel) or getattr(backend.noise, "has_channels", False)
        if backend.is_ours and channels:
            raise DeviceError(
                f"{OURS} applies no noise to a Born machine but readout error. Use backend='default.mixed'."
            )
        self._direct = backend.direct and self._has_layers()
        self._dense = self._chain.prefers_dense(self.n_qubits, self.depth)
        if self._direct and not self._dense:
            self._chain.require_sites(self.weight_shape, torch.float32)

    @property
    def scales(self) -> bool:
        """Whether `log_prob` is exact at any width, as it is for our circuit on our device."""
        return self._direct and not self.shots

    def reset_parameters(self) -> None:
        """Start our circuit near the uniform distribution, and an ansatz of yours anywhere in [0, 2 pi).

        The first layer turns each qubit to the equator, from where both the bits' biases and their
        correlations have a gradient. Random angles would hide them in a wide circuit.
        """
        generator = current_generator(self.weights.device)
        if self._user is not None:
            nn.init.uniform_(self.weights, 0, 2 * math.pi, generator)
            return
        nn.init.normal_(self.weights, std=0.1 / math.sqrt(self.depth + 1), generator=generator)
        turning = [index for index, name in enumerate(self._chain.rotations) if name != "RZ"]
        if turning:
            self.weights.data[..., 0, :, turning[0]] += math.pi / 2

    def circuit(self, weights: Any = None, *, samples: bool | None = None) -> Any:
        """The gates, then `qp.probs` or, by default where there are shots, `qp.sample`."""
        weights, wires = self.weights if weights is None else weights, range(self.n_qubits)
        if self._user is None:
            HardwareEfficient(weights, wires, self._chain.rotations, self._chain.entangler, self.backend.layer_noise)
        else:
            self._user.function(weights, wires=wires)
        sampled = bool(self.shots) if samples is None else samples
        return (qp.sample if sampled else qp.probs)(wires=wires)

    def _gates(self, weights: Tensor) -> list[Any]:
        """`circuit` without its measurement. Nothing is queued."""
        with unrecorded():
            return qp.tape.make_qscript(self.circuit)(weights).operations

    @eager
    def distribution(self, weights: Any = None) -> BitDistribution:
        """The torch Distribution of `weights` (*tasks, *weight_shape), by default the module's own."""
        weights = self.weights if weights is None else as_real_tensor(weights, "weights")
        if weights.shape[weights.ndim - len(self.weight_shape) :] != self.weight_shape:
            raise ValueError(f"weights must end in the shape {self.weight_shape}, but it has {tuple(weights.shape)}.")
        if weights.dtype not in (torch.float32, torch.float64):
            raise TypeError(f"A Born machine's angles need float32 or float64, not {weights.dtype}. Call .float().")
        check_values(weights, _check_finite)
        if self.scales:
            distribution = self._simulated(weights)
            distribution.stream = self.backend.stream
            return distribution
        ours = self.backend.direct and not self.shots
        return (_AsChain if ours and self.n_qubits > _TABLE_MAX_QUBITS else _OnBackend)(self, weights)

    def _simulated(self, weights: Tensor) -> BitDistribution:
        """The exact distribution, from an engine."""
        readout = self.noise.readout if self.noise else 0.0
        if self._dense:
            return _Table(chain.flip_table(self._chain.dense_probs(weights), readout))
        return ChainDistribution(self._chain.sites(weights), readout)

    @eager
    def sample(self, k: int | Sequence[int] = 1) -> Tensor:
        """Integer bits (k, n_qubits), without a gradient. `torch.manual_seed` makes them repeatable."""
        return self.distribution(self.weights.detach()).sample(k)

    @eager
    def log_prob(self, bits: Any) -> Tensor:
        """(..., n_qubits) -> (...), differentiable. Raises with shots."""
        return self.distribution().log_prob(bits)

    def forward(self, bits: Any) -> Tensor:
        """`log_prob(bits)`."""
        return self.log_prob(bits)

    @eager
    def probs(self) -> Tensor:
        """(2**n_qubits,) in PennyLane's order, differentiable. With shots, these are frequencies."""
        return self.distribution().probs()

    @eager
    def expectation(self, cost: Cost, samples: int | None = None) -> Tensor:
        """E[cost], with a gradient on any backend; see `BitDistribution.expectation`.

        `cost` maps integer bits (K, n_qubits) to values (K,), or is a table of 2**n_qubits values.
        """
        return self.distribution().expectation(cost, samples)

    def objective(self, bits: Tensor) -> Tensor:
        """The mean negative log-likelihood, which `fit` minimises."""
        return -self(bits).mean()

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        noise = self.backend.layer_noise
        return {
            "n_qubits": self.n_qubits,
            "depth": self.depth,
            "rotations": self._chain.rotations,
            "entangler": self._chain.entangler,
            "backend": "default.mixed" if noise and noise.has_channels else None,
            "shots": self.shots,
            "noise": self.noise,
            **({} if self._user is None else {"ansatz": self._user.function}),
        }

    def extra_repr(self) -> str:
        ours = f"depth={self.depth}, rotations={self._chain.rotations}, entangler={self._chain.entangler!r}"
        return f"{self.n_qubits}, {'ansatz=...' if self._user else ours}, {super().extra_repr()}"


class _Table(BitDistribution):
    def __init__(self, table: Tensor) -> None:
        super().__init__(table.shape[:-1], table.shape[-1].bit_length() - 1, table)
        self._table = table

    def probs(self) -> Tensor:
        return self._table


class _OnBackend(BitDistribution):
    """A Born machine that runs through its QNode, or that gives only shots."""

    def __init__(self, born: BornMachine, weights: Tensor) -> None:
        super().__init__(weights.shape[: weights.ndim - len(born.weight_shape)], born.n_qubits, weights)
        self._born, self._weights, self.shots = born, weights, born.shots
        self.stream = born.backend.stream

    def _run(self, backend: Backend, *, samples: bool) -> Tensor:
        born, rows = self._born, self._weights.reshape(-1, *self._born.weight_shape)

        def circuit(weights: Tensor) -> Any:
            return born.circuit(weights, samples=samples)

        if backend.backprop and born._has_layers() and len(rows) > 1:
            return backend.run(circuit, rows, rows=len(rows))
        return torch.stack([backend.run(circuit, row.detach() if samples else row) for row in rows])

    @eager
    def probs(self) -> Tensor:
        chain.require_table(self.n, math.prod(self.batch_shape), self.dtype)
        return self._run(self._born.backend, samples=False).reshape(*self.batch_shape, -1)

    def exact_mean(self, table: Tensor) -> Tensor:
        """lightning's adjoint method covers no `probs`, but does cover a diagonal observable."""
        born, backend = self._born, self._born.backend
        adjoint = backend.name.startswith("lightning.") and backend.diff_method in ("best", "adjoint")
        if not adjoint or self.shots or self.batch_shape or table.ndim > 1 or table.requires_grad:
            return super().exact_mean(table)
        diagonal = scipy.sparse.diags(table.cpu().double().numpy(), format="csr")

        def circuit(weights: Tensor) -> Any:
            for gate in born._gates(weights):
                qp.apply(gate)
            return qp.expval(qp.SparseHamiltonian(diagonal, range(self.n)))

        return backend.run(circuit, self._weights).squeeze(0)

    def draw(self, k: int) -> Tensor:
        born, backend = self._born, self._born.backend
        if born._direct:
            with drawing_from(backend.stream):
                return born._simulated(self._weights.detach()).draw(k)
        if not k:
            return torch.zeros(*self.batch_shape, 0, self.n, dtype=torch.long, device=self.device)
        if not self.shots and self.n <= EXACT_MAX_BITS:
            return super().draw(k)
        if k != self.shots:
            backend = backend.replace(shots=k, diff_method=None)
        return self._run(backend, samples=True).long().reshape(*self.batch_shape, k, self.n)

    def sampled_mean(self, cost: Cost, k: int) -> Tensor:
        """With shots, from samples alone: dE/dw_j = (E[cost; w + pi/2 e_j] - E[cost; w - pi/2 e_j]) / 2."""
        if not self.shots:
            return super().sampled_mean(cost, k)
        weights = self._weights
        needs_gradient = torch.is_grad_enabled() and weights.requires_grad
        if needs_gradient and not (self._born._has_layers() and self._born.backend.shifts_plainly):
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
        with torch.no_grad():
            step = max(1, _SHIFTED_BITS // (2 * math.prod(self.batch_shape) * k * self.n))
            angles = torch.arange(flat.shape[-1], device=self.device).split(step)
            gradient = torch.cat([self._shift(flat, some, cost, k) for some in angles], -1)
        return first_order_only(mean + ((flat - flat.detach()) * gradient).sum(-1))

    def _shift(self, flat: Tensor, angles: Tensor, cost: Cost, k: int) -> Tensor:
        """The derivatives (*tasks, len(angles)), with all the shifted circuits in one batch."""
        shifts = nn.functional.one_hot(angles, flat.shape[-1]).to(flat) * (math.pi / 2)
        shifted = (flat[..., None, :] + torch.cat([shifts, -shifts])).unflatten(-1, self._born.weight_shape)
        plus, minus = self._means(shifted, cost, k).chunk(2, -1)
        return (plus - minus) / 2

    def _means(self, weights: Tensor, cost: Cost, k: int) -> Tensor:
        """The cost's mean (*tasks, circuits) over `k` shots of each circuit's weights."""
        if self._born._direct and not callable(cost) and 1 << self.n <= k:
            with drawing_from(self._born.backend.stream):
                shares = chain.frequencies(self._born._simulated(weights).probs(), k)
            return (shares @ self.tabulate(cost)[..., None]).squeeze(-1)
        bits = _OnBackend(self._born, weights).draw(k).flatten(-3, -2)
        return self.evaluate(cost, bits).unflatten(-1, (-1, k)).mean(-1)


class _AsChain(_OnBackend):
    """A user's ansatz on our device. If it joins only neighbours, the chain engine takes it."""

    def _states(self) -> list[tuple[ChainDistribution, list[int]]]:
        """Each task's state, and the wires in the order of its sites. Raises `Unsupported` for no chain."""
        born, states = self._born, []
        rows = self._weights.reshape(-1, *born.weight_shape)
        for row in rows:
            with unrecorded():
                line = Chain(list(gates.elementary(born._gates(row))), range(self.n))
            require_memory(len(rows) * line.memory(1), f"This ansatz on {self.n} qubits", "Use fewer layers.")
            sites = line.tensors(torch.arange(1, device=self.device))[:, 0]
            wires: list[Any] = list(line.sites)
            states.append((ChainDistribution(sites, born.noise.readout if born.noise else 0.0), wires))
        return states

    @eager
    def probs(self) -> Tensor:
        try:
            states = self._states()
        except gates.Unsupported:
            return super().probs()
        tables = [q.probs().view([2] * self.n).movedim(list(range(self.n)), wires) for q, wires in states]
        return torch.stack(tables).reshape(*self.batch_shape, -1).to(self.dtype)

    def score(self, bits: Tensor) -> Tensor:
        try:
            states = self._states()
        except gates.Unsupported:
            return super().score(bits)
        rows = bits.reshape(len(states), *bits.shape[-2:])
        scores = [q.score(own[:, wires]) for (q, wires), own in zip(states, rows, strict=True)]
        return torch.stack(scores).reshape(bits.shape[:-1]).to(self.dtype)

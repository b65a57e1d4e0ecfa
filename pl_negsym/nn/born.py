"""The Born machine: a circuit's measured bits as a trainable distribution."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import pennylane as qp
import torch
from torch import Tensor, nn

from pl_negsym.checks import check_count
from pl_negsym.circuit.templates import staircase_template, template_circuit
from pl_negsym.distributions import BitDistribution, Cost
from pl_negsym.distributions.circuit import Ansatz
from pl_negsym.engines.program import Workload
from pl_negsym.nn.quantum import QuantumModule
from pl_negsym.plugin.backend import Backend
from pl_negsym.plugin.hardware_efficient import HardwareEfficient, check_gates
from pl_negsym.randomness import current_generator
from pl_negsym.tensors import as_real_tensor, check_values, eager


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
        noise: A `Noise` or a `qp.NoiseModel`. Anything but readout error needs a density matrix, and so few qubits.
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
        self.rotations = check_gates(rotations, entangler)
        self.entangler = entangler
        if ansatz is None and weight_shape is not None:
            raise ValueError("weight_shape belongs to an ansatz of your own. Ours is shaped by depth and rotations.")
        if ansatz is not None and not callable(ansatz):
            raise TypeError(f"ansatz must be a function of (weights, wires), not {type(ansatz).__name__}.")
        if isinstance(ansatz, qp.QNode):
            raise TypeError("ansatz must only apply gates, and a QNode runs them too. Pass the function, without one.")
        if ansatz is not None and entangler != "CNOT":
            raise ValueError("entangler belongs to our circuit. An ansatz of your own brings its own gates.")
        ours = (self.depth + 1, self.n_qubits, len(self.rotations))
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

    def _ansatz(self, backend: Backend) -> Ansatz:
        template = None
        if self._has_layers():
            channels = backend.layer_noise.channels if backend.layer_noise else ()
            template = staircase_template(self.n_qubits, self.depth, self.rotations, self.entangler, channels)
        return Ansatz(self.circuit, self.n_qubits, self.weight_shape, backend, template)

    def _use(self, backend: Backend) -> None:
        ansatz = self._ansatz(backend)
        if backend.direct and ansatz.template is not None:  # refuse at once what no engine can hold
            circuit = template_circuit(ansatz.template, (False,))
            ansatz.route(circuit, tuple(range(self.n_qubits)), torch.float32, Workload(rows=1, gradient=True))
        super()._use(backend)

    @property
    def scales(self) -> bool:
        """Whether `log_prob` is exact at any width, as it is for our circuit on our device."""
        return self.backend.direct and self._has_layers() and not self.shots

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
        turning = [index for index, name in enumerate(self.rotations) if name != "RZ"]
        if turning:
            self.weights.data[..., 0, :, turning[0]] += math.pi / 2

    def circuit(self, weights: Any = None, *, samples: bool | None = None) -> Any:
        """The gates, then `qp.probs` or, by default where there are shots, `qp.sample`."""
        weights, wires = self.weights if weights is None else weights, range(self.n_qubits)
        if self._user is None:
            HardwareEfficient(weights, wires, self.rotations, self.entangler, self.backend.layer_noise)
        else:
            self._user.function(weights, wires=wires)
        sampled = bool(self.shots) if samples is None else samples
        return (qp.sample if sampled else qp.probs)(wires=wires)

    @eager
    def distribution(self, weights: Any = None) -> BitDistribution:
        """The torch Distribution of `weights` (*tasks, *weight_shape), by default the module's own."""
        weights = self.weights if weights is None else as_real_tensor(weights, "weights")
        if weights.shape[weights.ndim - len(self.weight_shape) :] != self.weight_shape:
            raise ValueError(f"weights must end in the shape {self.weight_shape}, but it has {tuple(weights.shape)}.")
        if weights.dtype not in (torch.float32, torch.float64):
            raise TypeError(f"A Born machine's angles need float32 or float64, not {weights.dtype}. Call .float().")
        check_values(weights, _check_finite)
        return self._ansatz(self.backend).distribution(weights)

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
        return {
            "n_qubits": self.n_qubits,
            "depth": self.depth,
            "rotations": self.rotations,
            "entangler": self.entangler,
            "shots": self.shots,
            "noise": self.noise,
            **({} if self._user is None else {"ansatz": self._user.function}),
        }

    def extra_repr(self) -> str:
        ours = f"depth={self.depth}, rotations={self.rotations}, entangler={self.entangler!r}"
        return f"{self.n_qubits}, {'ansatz=...' if self._user else ours}, {super().extra_repr()}"

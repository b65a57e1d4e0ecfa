"""The Born machine: a circuit's measured bits as a trainable distribution."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import pennylane as qp
import torch
from torch import Tensor, nn

from pl_negsym.checks import check_block, check_count
from pl_negsym.circuit.templates import staircase_template, template_circuit
from pl_negsym.distributions import BitDistribution, BlockDistribution
from pl_negsym.distributions.blocks import in_blocks
from pl_negsym.distributions.circuit import Ansatz
from pl_negsym.engines.program import Workload
from pl_negsym.nn.bit_model import ANGLE_RATE, BitModel, check_weights, likelihood_schedule
from pl_negsym.nn.quantum import QuantumModule
from pl_negsym.plugin.backend import Backend
from pl_negsym.plugin.hardware_efficient import HardwareEfficient, check_gates
from pl_negsym.plugin.options import KEEP
from pl_negsym.randomness import current_generator
from pl_negsym.tensors import as_real_tensor, check_values, eager
from pl_negsym.training.plan import Plan

# An early angle moves many bits at once, and at the usual rate it undoes what the later layers have learned.
_LATER_RATE = ANGLE_RATE / 5
_FIRST_STAGE = 0.2  # of a later stage's length, since independent bits are quick to fit
_IDLE_NOISE = 0.1  # of the others' spread: enough to leave a saddle point


def _check_finite(weights: Tensor) -> None:
    if not math.isfinite(weights.sum()):
        raise FloatingPointError("The Born machine's weights hold NaN or infinity. Lower the learning rate.")


class BornMachine(BitModel, QuantumModule):
    """The distribution of the bits measured from a circuit; see `HardwareEfficient`.

        q(s) = |<s| U(weights) |0...0>|^2

    `fit(born, bits)` trains it by maximum likelihood. It starts near the uniform distribution.

    Args:
        n_qubits: The number of bits.
        depth: Layers of entanglers. 0 makes the bits independent.
        block: Leave out the entangler after every `block` qubits. Each block is then a small circuit of its own, so a
            device needs only that many qubits.
        rotations: The gates of a rotation layer: one or more of `"RX"`, `"RY"` and `"RZ"`.
        entangler: `"CNOT"` or `"CZ"`.
        ansatz: Your own circuit in place of ours: a function or template `ansatz(weights, wires)`.
        weight_shape: The shape of your ansatz's weights, if it is not that of ours.
        backend: A PennyLane device or its name, or a Qiskit backend. `None` is `"negsym.qubit"`.
        shots: Shots for each circuit; `None` is exact.
        diff_method: As for `qp.QNode`.
        noise: A `Noise` or a `qp.NoiseModel`.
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
        block: int | None = None,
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
        self.n_qubits = check_count("n_qubits", n_qubits, 1)
        self.depth = check_count("depth", depth, 0)
        self.block = check_block(block, self.n_qubits)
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
        if block is not None and (ansatz is not None or type(self).circuit is not BornMachine.circuit):
            raise ValueError("block belongs to our circuit. In one of your own, leave out the gates between blocks.")
        ours = (self.depth + 1, self.n_qubits, len(self.rotations))
        self.weight_shape = ours if weight_shape is None else tuple(weight_shape)
        super().__init__(
            ansatz,
            {},
            wires=self.block or self.n_qubits,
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

    def _ansatz(self, backend: Backend, n_qubits: int) -> Ansatz:
        """The circuit of one block, or of the whole machine if it has none."""
        if not self._has_layers():
            return Ansatz(self.circuit, n_qubits, self.weight_shape, backend, None)
        template = staircase_template(n_qubits, self.depth, self.rotations, self.entangler, backend.plain_noise.places)
        return Ansatz(self.circuit, n_qubits, template.shape, backend, template)

    def _block_on(self, backend: Backend) -> int | None:
        """Qubits without entanglers are blocks of one. Only where that costs no further circuits are they run so."""
        is_free = backend.direct and not backend.shots and self._has_layers()
        return 1 if self.depth == 0 and is_free else self.block

    def _use(self, backend: Backend) -> None:
        ansatz = self._ansatz(backend, self._block_on(backend) or self.n_qubits)
        if backend.direct and ansatz.template is not None:  # refuse at once what no engine can hold
            blocks = self.n_qubits // ansatz.n_bits
            circuit = template_circuit(ansatz.template, (blocks > 1,))
            ansatz.route(circuit, tuple(range(ansatz.n_bits)), torch.float32, Workload(blocks, gradient=True))
        super()._use(backend)

    def become_as_in_version_1(self) -> None:
        """Put back the entanglers between blocks."""
        self.block = None
        self._use(self.backend.replace(KEEP, self.wires))

    @property
    def wires(self) -> range:
        """The wires of the whole circuit. The backend has those of one block."""
        return range(self.n_qubits)

    @property
    def qnode(self) -> Any:
        """The whole circuit as a QNode on this module's backend, for `qp.draw`, `qp.specs` and transforms."""
        return super().qnode if self.block is None else self.backend.replace(KEEP, self.wires).qnode(self.circuit)

    def reset_parameters(self) -> None:
        """Start our circuit near the uniform distribution, and an ansatz of yours anywhere in [0, 2 pi).

        One layer turns each qubit to the equator, from where both the bits' biases and their correlations have a
        gradient. Random angles would hide them in a wide circuit. The layers before the last two start idle, so a
        deep circuit starts as one of depth 1.
        """
        generator = current_generator(self.weights.device)
        if self._user is not None:
            nn.init.uniform_(self.weights, 0, 2 * math.pi, generator)
            return
        nn.init.normal_(self.weights, std=0.1 / math.sqrt(min(self.depth, 1) + 1), generator=generator)
        layers = self.weights.data.movedim(-3, 0)
        layers[:-2] *= _IDLE_NOISE
        turning = [index for index, name in enumerate(self.rotations) if name != "RZ"]
        if turning:
            # CNOT leaves qubits on the X axis alone, and CZ only those at the pole.
            first = 0 if self.entangler == "CNOT" else max(0, self.depth - 1)
            layers[first, ..., turning[0]] += math.pi / 2

    def training_plan(self, rows: int | None) -> Plan:
        """On data, the layers are freed in stages: the last alone, which is mean-field, and then one more at a time.

        So each depth starts from the best of the one below. With all layers free from the start, stretches of the chain
        settle on solutions that do not fit together, and more depth fits worse.
        """
        plan = super().training_plan(rows)
        if rows is None or not self.depth or not self._has_layers():
            return plan
        length = _FIRST_STAGE + self.depth  # in runs of the usual length
        rate = ANGLE_RATE if self.depth == 1 else _LATER_RATE  # it is also that of a run without stages

        def factors(done: float) -> Tensor:
            earlier_layers, within = divmod(done * length - _FIRST_STAGE + 1, 1)
            own_rate = _LATER_RATE
            if earlier_layers < 1:
                own_rate, within = ANGLE_RATE, done * length / _FIRST_STAGE
            is_free = torch.arange(self.depth + 1) >= self.depth - earlier_layers
            return is_free.view(-1, 1, 1) * likelihood_schedule(within) * own_rate / rate

        return plan._replace(
            epochs=math.ceil(plan.epochs * length),
            steps=math.ceil(plan.steps * length),
            rates={self.weights: rate},
            schedule=None,
            step_factors={self.weights: factors},
        )

    def circuit(self, weights: Any = None, *, samples: bool | None = None) -> Any:
        """The gates, then `qp.probs` or, by default where there are shots, `qp.sample`."""
        weights = self.weights if weights is None else weights
        if self._user is None:
            wires = range(qp.math.shape(weights)[-2])  # all, or those of one block
            HardwareEfficient(weights, wires, self.rotations, self.entangler, self.backend.plain_noise, self.block)
        else:
            wires = self.wires
            self._user.function(weights, wires=wires)
        sampled = bool(self.shots) if samples is None else samples
        return (qp.sample if sampled else qp.probs)(wires=wires)

    @eager
    def distribution(self, weights: Any = None) -> BitDistribution:
        """The torch Distribution of `weights` (*tasks, *weight_shape), by default the module's own."""
        weights = self.weights if weights is None else as_real_tensor(weights, "weights")
        check_weights(weights, self.weight_shape)
        check_values(weights, _check_finite)
        block = self._block_on(self.backend)
        if block is None:
            return self._ansatz(self.backend, self.n_qubits).distribution(weights)
        groups = [own.transpose(-4, -3) for own in in_blocks(weights, -2, block)]
        return BlockDistribution([self._ansatz(self.backend, own.shape[-2]).distribution(own) for own in groups])

    def _sent_for(self, *inputs: Any) -> Tensor:
        """Without inputs, `cost` and `to_qiskit` are about the shots that give any cost its mean."""
        return self(*inputs) if inputs else self.expectation(lambda bits: bits.sum(-1))

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        return {
            "n_qubits": self.n_qubits,
            "depth": self.depth,
            "block": self.block,
            "rotations": self.rotations,
            "entangler": self.entangler,
            "shots": self.shots,
            "noise": self.noise,
            **({} if self._user is None else {"ansatz": self._user.function}),
        }

    def extra_repr(self) -> str:
        ours = f"depth={self.depth}, block={self.block}, rotations={self.rotations}, entangler={self.entangler!r}"
        return f"{self.n_qubits}, {'ansatz=...' if self._user else ours}, {super().extra_repr()}"

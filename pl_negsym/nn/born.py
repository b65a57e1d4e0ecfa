"""The Born machine: a circuit's measured bits as a trainable distribution.

This file holds the circuit, its first weights and its plan of training. `BitModel` has the methods that sample and
give probabilities, and they all ask `BornMachine.distribution`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import pennylane as qp
import torch
from numpy.typing import ArrayLike
from pennylane.measurements import MeasurementProcess
from pennylane.typing import TensorLike
from torch import Tensor, nn

from pl_negsym.checks import check_block, check_count
from pl_negsym.circuit.templates import staircase_template, template_circuit
from pl_negsym.distributions import BitDistribution, BlockDistribution
from pl_negsym.distributions.blocks import in_blocks
from pl_negsym.distributions.circuit import Ansatz
from pl_negsym.engines.program import Workload
from pl_negsym.nn.backend_settings import BackendLike, NoiseLike
from pl_negsym.nn.bit_model import ANGLE_RATE, BitModel, check_weights, likelihood_schedule
from pl_negsym.nn.quantum import QuantumModule
from pl_negsym.plugin.backend import Backend
from pl_negsym.plugin.hardware_efficient import HardwareEfficient, check_gates
from pl_negsym.plugin.options import KEEP, DiffMethod
from pl_negsym.randomness import current_generator
from pl_negsym.tensors import as_real_tensor, check_values, eager
from pl_negsym.training.plan import Plan

# The axes of our circuit's weights (..., layers, qubits, rotations).
_LAYER_AXIS = -3
_QUBIT_AXIS = -2

# The first weights.
_ACTIVE_LAYERS = 2  # the last rotation layers, which make a circuit of depth 1. Earlier ones start idle
_INITIAL_SPREAD = 0.1  # in radians, of the sum of a qubit's active angles: small, so the start is nearly uniform
_IDLE_SPREAD = 0.1  # as a share of an active angle's spread: enough to leave a saddle point

# Training in stages.
_FIRST_STAGE_LENGTH = 0.2  # as a share of a later stage's length, since independent bits are quick to fit
# An early angle moves many bits at once, and at the usual rate it undoes what the later layers have learned.
_LATER_STAGE_RATE = ANGLE_RATE / 5


class BornMachine(BitModel, QuantumModule):
    """A trainable distribution over bit strings: that of the bits which are measured from a circuit.

        q(s) = |<s| U(weights) |0...0>|^2

    The circuit U alternates layers of rotations with layers of entanglers between neighbouring qubits; see
    `HardwareEfficient`. It starts near the uniform distribution, and `fit(born, bits)` trains it by maximum likelihood.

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
        device: The torch device of the weights.
        dtype: The dtype of the weights: `torch.float32` or `torch.float64`.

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
        ansatz: Callable[..., object] | None = None,
        weight_shape: Sequence[int] | None = None,
        backend: BackendLike = None,
        shots: int | None = None,
        diff_method: DiffMethod = "best",
        noise: NoiseLike = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.n_qubits = check_count("n_qubits", n_qubits, 1)
        self.depth = check_count("depth", depth, 0)
        self.block = check_block(block, self.n_qubits)
        self.rotations = check_gates(rotations, entangler)
        self.entangler = entangler
        _check_ansatz(ansatz, weight_shape, entangler)
        is_users_circuit = ansatz is not None or type(self).circuit is not BornMachine.circuit
        if block is not None and is_users_circuit:
            raise ValueError("block belongs to our circuit. In one of your own, leave out the gates between blocks.")

        if weight_shape is None:
            weight_shape = (self.depth + 1, self.n_qubits, len(self.rotations))
        self.weight_shape = tuple(weight_shape)
        super().__init__(
            circuit=ansatz,
            weight_shapes={},
            wires=self.block or self.n_qubits,  # the backend runs one block at a time
            backend=backend,
            shots=shots,
            diff_method=diff_method,
            noise=noise,
            dtype=dtype,
        )
        self.weights = nn.Parameter(torch.empty(self.weight_shape, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Start our circuit near the uniform distribution, and an ansatz of yours anywhere in [0, 2 pi).

        One layer turns each qubit to the equator, from where both the bits' biases and their correlations have a
        gradient. Random angles would hide them in a wide circuit. The layers before the last two start idle, so a
        deep circuit starts as one of depth 1.
        """
        generator = current_generator(self.weights.device)
        if self._user_circuit is not None:
            nn.init.uniform_(self.weights, 0, 2 * math.pi, generator)
            return

        n_active = min(self.depth + 1, _ACTIVE_LAYERS)
        nn.init.normal_(self.weights, std=_INITIAL_SPREAD / math.sqrt(n_active), generator=generator)
        angles_by_layer = self.weights.data.movedim(_LAYER_AXIS, 0)
        angles_by_layer[:-_ACTIVE_LAYERS] *= _IDLE_SPREAD

        tilting_rotations = [index for index, name in enumerate(self.rotations) if name != "RZ"]
        if tilting_rotations:  # RZ alone cannot move a qubit off the pole
            # CNOT leaves qubits on the X axis alone, so they can be tilted at once. CZ leaves only those at the pole.
            layer = 0 if self.entangler == "CNOT" else max(0, self.depth - 1)
            angles_by_layer[layer, ..., tilting_rotations[0]] += math.pi / 2

    # The circuit

    def circuit(self, weights: TensorLike | None = None, *, samples: bool | None = None) -> MeasurementProcess:
        """Apply the gates and measure every qubit, as a quantum function does inside a QNode.

        Args:
            weights: The angles. By default the module's own.
            samples: Return `qp.sample` and not `qp.probs`. By default it does so if the module has shots.
        """
        if weights is None:
            weights = self.weights
        if self._user_circuit is None:
            wires = range(qp.math.shape(weights)[_QUBIT_AXIS])  # all the wires, or those of one block
            HardwareEfficient(weights, wires, self.rotations, self.entangler, self.backend.plain_noise, self.block)
        else:
            wires = self.wires
            self._user_circuit.function(weights, wires=wires)

        if samples is None:
            samples = bool(self.shots)
        return qp.sample(wires=wires) if samples else qp.probs(wires=wires)

    @property
    def wires(self) -> range:
        """The wires of the whole circuit. The backend has those of one block."""
        return range(self.n_qubits)

    @property
    def qnode(self) -> qp.QNode:
        """The whole circuit as a QNode on this module's backend, for `qp.draw`, `qp.specs` and transforms."""
        if self.block is None:
            return super().qnode
        return self.backend.replace(KEEP, self.wires).qnode(self.circuit)

    def _is_template(self) -> bool:
        return self._user_circuit is None and type(self).circuit is BornMachine.circuit

    # Its distribution

    @eager
    def distribution(self, weights: ArrayLike | None = None) -> BitDistribution:
        """The distribution of the measured bits, as a torch `Distribution`.

        Args:
            weights: The angles (*tasks, *weight_shape), where any leading axes give a batch of distributions.
                By default the module's own.
        """
        weights = self.weights if weights is None else as_real_tensor(weights, "weights")
        check_weights(weights, self.weight_shape)
        check_values(weights, _check_finite)
        block = self._block_size_on(self.backend)
        if block is None:
            return self._ansatz(self.backend, self.n_qubits).distribution(weights)

        # Blocks of one size run as one batch. There is a second group if the last block is shorter.
        groups = []
        for group in in_blocks(weights, _QUBIT_AXIS, block):  # (*tasks, layers, blocks, qubits, rotations)
            weights_by_block = group.transpose(-4, -3)  # (*tasks, blocks, layers, qubits, rotations)
            ansatz = self._ansatz(self.backend, weights_by_block.shape[_QUBIT_AXIS])
            groups.append(ansatz.distribution(weights_by_block))
        return BlockDistribution(groups)

    def _block_size_on(self, backend: Backend) -> int | None:
        """The number of qubits that run as one circuit, or `None` if all do.

        Without entanglers, each qubit can be a block of its own. It is only where that costs no further circuits.
        """
        circuits_are_free = backend.skips_tape and not backend.shots and self._is_template()
        if self.depth == 0 and circuits_are_free:
            return 1
        return self.block

    def _ansatz(self, backend: Backend, n_qubits: int) -> Ansatz:
        """The circuit of one block of `n_qubits`, or of the whole machine if it has no blocks, ready to run."""
        if not self._is_template():
            return Ansatz(self.circuit, n_qubits, self.weight_shape, backend, template=None)
        template = staircase_template(n_qubits, self.depth, self.rotations, self.entangler, backend.plain_noise.places)
        return Ansatz(self.circuit, n_qubits, template.shape, backend, template)

    def _use_backend(self, backend: Backend) -> None:
        n_qubits = self._block_size_on(backend) or self.n_qubits
        ansatz = self._ansatz(backend, n_qubits)
        if backend.skips_tape and ansatz.template is not None:
            # Ask for a route now, so that a circuit which no engine can hold is refused at once.
            n_blocks = self.n_qubits // n_qubits
            is_batched = n_blocks > 1
            circuit = template_circuit(ansatz.template, (is_batched,))
            ansatz.route(circuit, tuple(range(n_qubits)), torch.float32, Workload(n_blocks, gradient=True))
        super()._use_backend(backend)

    def _call_device(self, *inputs: ArrayLike) -> Tensor:
        """Without inputs, estimate an expectation. Any cost needs the same shots, so the number of ones serves."""
        if inputs:
            return self(*inputs)
        return self.expectation(lambda bits: bits.sum(-1))

    # Training

    def training_plan(self, rows: int | None) -> Plan:
        """The defaults that `fit` takes for this model.

        On data, the layers are freed in stages: the last alone, which is mean-field, and then one more at a time.
        So each depth starts from the best of the one below. With all layers free from the start, stretches of the chain
        settle on solutions that do not fit together, and more depth fits worse.

        Args:
            rows: The number of rows of data, or `None` for an objective that needs none.
        """
        plan = super().training_plan(rows)
        if rows is None or self.depth == 0 or not self._is_template():
            return plan
        length = _FIRST_STAGE_LENGTH + self.depth  # each later stage is as long as a usual run
        base_rate = ANGLE_RATE if self.depth == 1 else _LATER_STAGE_RATE  # a run without stages gets this rate too
        return plan._replace(
            epochs=math.ceil(plan.epochs * length),
            steps=math.ceil(plan.steps * length),
            rates={self.weights: base_rate},
            schedule=None,
            step_factors={self.weights: functools.partial(_stage_factors, self.depth, base_rate)},
        )

    # Saving and printing

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        arguments: dict[str, Any] = {
            "n_qubits": self.n_qubits,
            "depth": self.depth,
            "block": self.block,
            "rotations": self.rotations,
            "entangler": self.entangler,
            "shots": self.shots,
            "noise": self.noise,
        }
        if self._user_circuit is not None:
            arguments["ansatz"] = self._user_circuit.function
        return arguments

    def become_as_in_version_1(self) -> None:
        """Put back the entanglers between blocks, so that a file of format version 1, which had no blocks, fits."""
        self.block = None
        self._use_backend(self.backend.replace(KEEP, self.wires))

    def extra_repr(self) -> str:
        """The settings that `print(born)` shows."""
        if self._user_circuit is None:
            gates = f"depth={self.depth}, block={self.block}, rotations={self.rotations}, entangler={self.entangler!r}"
        else:
            gates = "ansatz=..."
        return f"{self.n_qubits}, {gates}, {super().extra_repr()}"


def _stage_factors(depth: int, base_rate: float, done: float) -> Tensor:
    """The factor (layers, 1, 1) on each layer's step, once the share `done` of a run in stages is over.

    In stage s, counted from 0, the last s + 1 layers are free and the others have the factor 0. Each stage runs
    through the whole schedule of rates.
    """
    elapsed = done * (_FIRST_STAGE_LENGTH + depth)  # in lengths of a later stage
    stage, done_in_stage = divmod(elapsed - _FIRST_STAGE_LENGTH + 1, 1)
    rate = _LATER_STAGE_RATE
    if stage < 1:
        rate = ANGLE_RATE
        done_in_stage = elapsed / _FIRST_STAGE_LENGTH
    is_free = torch.arange(depth + 1) >= depth - stage
    return is_free.view(-1, 1, 1) * likelihood_schedule(done_in_stage) * rate / base_rate


def _check_ansatz(ansatz: Callable[..., object] | None, weight_shape: Sequence[int] | None, entangler: str) -> None:
    """Raise unless these arguments of `BornMachine` describe either our circuit or a user's."""
    if ansatz is None:
        if weight_shape is not None:
            raise ValueError("weight_shape belongs to an ansatz of your own. Ours is shaped by depth and rotations.")
        return
    if not callable(ansatz):
        raise TypeError(f"ansatz must be a function of (weights, wires), not {type(ansatz).__name__}.")
    if isinstance(ansatz, qp.QNode):
        raise TypeError("ansatz must only apply gates, and a QNode runs them too. Pass the function, without one.")
    if entangler != "CNOT":
        raise ValueError("entangler belongs to our circuit. An ansatz of your own brings its own gates.")


def _check_finite(weights: Tensor) -> None:
    if not math.isfinite(weights.sum()):
        raise FloatingPointError("The Born machine's weights hold NaN or infinity. Lower the learning rate.")

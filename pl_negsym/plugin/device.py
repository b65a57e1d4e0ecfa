"""The device `negsym.qubit`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pennylane as qp
import torch
from autograd.tracer import isbox
from pennylane.devices import ExecutionConfig, preprocess
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.measurements import (
    ClassicalShadowMP,
    ExpectationMP,
    ProbabilityMP,
    SampleMeasurement,
    ShadowExpvalMP,
    VarianceMP,
)

from pl_negsym.plugin.full_state import FullState
from pl_negsym.plugin.gates import as_tensor
from pl_negsym.plugin.simulate import simulate

_OWN_METHODS = ("best", "backprop", "adjoint")
_OWN_INTERFACES = ("torch", "numpy", "auto")


@qp.transform
def _defer_measurements(tape: Any) -> Any:
    if any(isinstance(op, qp.ops.MidMeasure) for op in tape.operations):
        return qp.defer_measurements(tape)
    return [tape], lambda results: results[0]


def _interface(config: Any) -> str:
    return qp.math.Interface(config.interface).value


def _wants_vjp(config: Any, circuit: Any) -> bool:
    """Whether Autograd asks for no more than first derivatives of real results, which torch can hand back."""
    if _interface(config) != "autograd" or config.derivative_order > 1 or circuit is None:
        return False
    nested = any(isbox(value) and isbox(value._value) for value in circuit.get_parameters(trainable_only=False))
    return not nested and all(isinstance(mp, ExpectationMP | VarianceMP | ProbabilityMP) for mp in circuit.measurements)


@simulator_tracking
@single_tape_support
class NegsymQubit(qp.devices.Device):
    """Exact simulation of stars and chains at any width, with whole batches and backprop.

    Args:
        wires: As for any device.
        shots: Deprecated by PennyLane; set them on the QNode.
        seed: Gives the device random numbers of its own. By default they follow `torch.manual_seed`.
        max_state_wires: A circuit of any other shape runs on a state vector up to this many wires (with
            noise, on a density matrix up to half as many), and is refused past it.

    Examples:
        >>> @qp.qnode(qp.device("negsym.qubit"))
        ... def ghz():
        ...     qp.H(0)
        ...     for wire in range(1, 500):
        ...         qp.CNOT([0, wire])
        ...     return qp.probs([7, 499])
        >>> ghz().round(6)
        array([0.5, 0. , 0. , 0.5])
    """

    name = "negsym.qubit"

    def __init__(
        self, wires: Any = None, shots: Any = None, *, seed: int | None = None, max_state_wires: int = 20
    ) -> None:
        super().__init__(wires=wires, shots=shots)
        self.max_state_wires = max_state_wires
        self._seeds = None if seed is None else torch.Generator().manual_seed(seed)

    def supports_derivatives(self, execution_config: Any = None, circuit: Any = None) -> bool:
        """Without shots, torch backpropagates through the engines, and Autograd gets first derivatives from it.

        JAX, and Autograd's higher derivatives, backpropagate through a state vector where one is allowed.
        """
        if execution_config is None or circuit is None:
            return execution_config is None or execution_config.gradient_method in _OWN_METHODS
        if execution_config.gradient_method not in _OWN_METHODS or circuit.shots:
            return False
        own = _interface(execution_config) in _OWN_INTERFACES or _wants_vjp(execution_config, circuit)
        return own or FullState(circuit, self.max_state_wires).available

    supports_vjp = supports_derivatives

    def setup_execution_config(self, config: Any = None, circuit: Any = None) -> Any:
        config = config or ExecutionConfig()
        if config.gradient_method not in _OWN_METHODS:
            return config
        through_vjp = _wants_vjp(config, circuit)
        return replace(
            config,
            gradient_method="adjoint" if through_vjp else "backprop",
            use_device_gradient=True,
            use_device_jacobian_product=through_vjp,
            grad_on_execution=False,
        )

    def preprocess_transforms(self, execution_config: Any = None) -> Any:
        """Batches and templates stay whole."""
        pipeline = qp.CompilePipeline()
        pipeline.add_transform(preprocess.validate_device_wires, self.wires, name=self.name)
        pipeline.add_transform(_defer_measurements)
        pipeline.add_transform(
            preprocess.validate_measurements,
            sample_measurements=lambda mp: isinstance(mp, SampleMeasurement | ClassicalShadowMP | ShadowExpvalMP),
            name=self.name,
        )
        return pipeline

    @contextmanager
    def _randomness(self) -> Iterator[None]:
        gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
        with torch.random.fork_rng(gpus, enabled=self._seeds is not None):
            if self._seeds is not None:
                torch.manual_seed(int(torch.randint(2**62, (), generator=self._seeds)))
            yield

    def execute(self, circuits: Any, execution_config: Any = None) -> Any:
        config = execution_config or ExecutionConfig()
        foreign = config.gradient_method == "backprop" and _interface(config) not in _OWN_INTERFACES
        with self._randomness(), qp.QueuingManager.stop_recording():
            if foreign:
                return tuple(FullState(tape, self.max_state_wires).run(_interface(config)) for tape in circuits)
            return tuple(simulate(tape, self.max_state_wires) for tape in circuits)

    def compute_vjp(self, circuits: Any, cotangents: Any, execution_config: Any = None) -> Any:
        with torch.enable_grad(), qp.QueuingManager.stop_recording():
            return tuple(map(self._vjp, circuits, cotangents))

    def _vjp(self, tape: Any, cotangent: Any) -> tuple[Any, ...]:
        leaves = [as_tensor(1.0 * value).requires_grad_() for value in tape.get_parameters()]
        if not leaves:
            return ()
        results = simulate(tape.bind_new_parameters(leaves, tape.trainable_params), self.max_state_wires)
        pairs = zip(results, cotangent, strict=True) if len(tape.measurements) > 1 else [(results, cotangent)]
        total = sum((as_tensor(value) * as_tensor(weight)).sum() for value, weight in pairs)
        total = total + 0 * leaves[0].real.sum()  # the results need not depend on any parameter
        return tuple(
            grad.conj().numpy(force=True) for grad in torch.autograd.grad(total, leaves, materialize_grads=True)
        )

"""The device `negsym.qubit`."""

import uuid
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pennylane as qp
import torch
from autograd.tracer import isbox
from pennylane.devices import ExecutionConfig, preprocess
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.exceptions import DeviceError
from pennylane.measurements import (
    ClassicalShadowMP,
    SampleMeasurement,
    ShadowExpvalMP,
)

from pl_negsym.checks import check_count
from pl_negsym.plugin.full_state import FullState
from pl_negsym.plugin.gates import as_tensor, in_double
from pl_negsym.plugin.queuing import unrecorded
from pl_negsym.plugin.simulate import simulate
from pl_negsym.plugin.transforms import expand_as_default_qubit, expand_products, name_measured_wires, only_result
from pl_negsym.randomness import Seed, Stream, draw_seed, drawing_from

_OWN_METHODS = ("best", "backprop", "adjoint")
_DEVICE_OPTIONS = ("max_state_wires", "expand_templates")
_OWN_INTERFACES = ("torch", "numpy", "auto")


class _ExactlyHashed(qp.tape.QuantumScript):
    """A tape that PennyLane's cache cannot mistake for another whose parameters only print alike."""

    @cached_property
    def _serial_number(self) -> int:
        return uuid.uuid4().int

    @property
    def hash(self) -> int:
        values = self.get_parameters(trainable_only=False)
        if not all(isinstance(value, float | int | np.ndarray | np.generic) for value in values):
            return self._serial_number  # its results carry its own gradient, and so serve no other tape
        return hash((super().hash, *(np.asarray(value).tobytes() for value in values)))


@qp.transform
def _hash_exactly(tape: Any) -> Any:
    return [_ExactlyHashed(tape.operations, tape.measurements, tape.shots, tape.trainable_params)], only_result


@qp.transform
def _defer_measurements(tape: Any) -> Any:
    """Also gives labels to the wires that the circuit allocates."""
    if not any(isinstance(op, qp.ops.MidMeasure | qp.allocation.Allocate) for op in tape.operations):
        return [tape], only_result
    with unrecorded():
        (tape,), _ = preprocess.device_resolve_dynamic_wires(tape, None, allow_resets=False)
        return qp.defer_measurements(tape)


def with_seeded_sampler(method: Any, gradient_kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """`gradient_kwargs`, with a generator for SPSA's random directions. It would take an unseeded one."""
    if method in ("spsa", qp.gradients.spsa_grad) and gradient_kwargs.get("sampler_rng") is None:
        return {**gradient_kwargs, "sampler_rng": np.random.default_rng(draw_seed())}
    return dict(gradient_kwargs)


def _in_double_precision(method: Any) -> Any:
    """A gradient method by finite differences, whose step of 1e-7 would be lost in a float32 angle."""

    def gradient(tape: Any, **kwargs: Any) -> Any:
        with unrecorded():
            widened = tape.bind_new_parameters([in_double(v) for v in tape.get_parameters()], tape.trainable_params)
            return method(widened, **kwargs)

    def expand(tape: Any, **kwargs: Any) -> Any:
        return method.expand_transform(tape, **kwargs)

    return qp.transform(gradient, expand_transform=expand, final_transform=True)


_IN_DOUBLE_PRECISION = {
    method: _in_double_precision(method) for method in (qp.gradients.finite_diff, qp.gradients.spsa_grad)
}


def _refuse_unsupported(config: ExecutionConfig) -> None:
    """Raise for each setting that would have no effect here."""
    reasons = [f"the device option {name!r}" for name in config.device_options if name not in _DEVICE_OPTIONS]
    if config.mcm_config.mcm_method not in (None, "deferred", "device"):
        reasons.append(f"mcm_method='{config.mcm_config.mcm_method}', since it defers mid-circuit measurements")
    if config.executor_backend is not ExecutionConfig().executor_backend:
        reasons.append("executor_backend, since torch shares out its work")
    if config.gradient_method in _OWN_METHODS and config.grad_on_execution:
        reasons.append("grad_on_execution=True, since it computes gradients in the backward pass")
    if config.gradient_method in _OWN_METHODS and config.gradient_keyword_arguments:
        reasons.append("gradient_kwargs, since it differentiates exactly unless diff_method names another way")
    if reasons:
        raise DeviceError(f"Not supported on negsym.qubit: {'; '.join(reasons)}. Leave that out.")


def _interface(config: Any) -> str:
    return qp.math.Interface(config.interface).value


def _wants_vjp(config: Any, circuit: Any) -> bool:
    """Whether Autograd asks for no more than first derivatives of real results, which torch can hand back."""
    if _interface(config) != "autograd" or config.derivative_order > 1 or circuit is None:
        return False
    nested = any(isbox(value) and isbox(value._value) for value in circuit.get_parameters(trainable_only=False))
    return not nested and all(mp.numeric_type is float for mp in circuit.measurements)


@simulator_tracking
@single_tape_support
class NegsymQubit(qp.devices.Device):
    """Exact simulation of stars and chains at any width, with whole batches and backprop.

    Args:
        wires: As for any device.
        shots: Deprecated by PennyLane; set them on the QNode.
        seed: An integer or a generator, for random numbers of the device's own. By default they follow
            `torch.manual_seed`.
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
        self, wires: Any = None, shots: Any = None, *, seed: Seed | str | None = None, max_state_wires: int = 20
    ) -> None:
        super().__init__(wires=wires, shots=shots)
        self.max_state_wires = check_count("max_state_wires", max_state_wires, 0)
        is_global = seed is None or (isinstance(seed, str) and seed == "global")  # PennyLane's name for the default
        self.stream = None if is_global else Stream(seed)  # type: ignore[arg-type]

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
        _refuse_unsupported(config)
        # A transform on the device makes a subclass of it, and expects the gates that default.qubit would show it.
        options = {"max_state_wires": self.max_state_wires, "expand_templates": type(self) is not NegsymQubit}
        config = replace(config, device_options=options | dict(config.device_options))
        method = config.gradient_method
        if method not in _OWN_METHODS:
            with drawing_from(self.stream):
                kwargs = with_seeded_sampler(method, config.gradient_keyword_arguments)
            return replace(
                config, gradient_method=_IN_DOUBLE_PRECISION.get(method, method), gradient_keyword_arguments=kwargs
            )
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
        config = execution_config or ExecutionConfig()
        pipeline = qp.CompilePipeline()
        if config.device_options.get("expand_templates"):
            pipeline.add_transform(expand_as_default_qubit)
        pipeline.add_transform(name_measured_wires, self.wires)
        if self.wires:
            pipeline.add_transform(preprocess.validate_device_wires, self.wires, name=self.name)
        pipeline.add_transform(_defer_measurements)
        pipeline.add_transform(expand_products)
        pipeline.add_transform(
            preprocess.validate_measurements,
            sample_measurements=lambda mp: isinstance(mp, SampleMeasurement | ClassicalShadowMP | ShadowExpvalMP),
            name=self.name,
        )
        pipeline.add_transform(_hash_exactly)
        return pipeline

    def execute(self, circuits: Any, execution_config: Any = None) -> Any:
        config = execution_config or ExecutionConfig()
        _refuse_unsupported(config)
        foreign = config.gradient_method == "backprop" and _interface(config) not in _OWN_INTERFACES
        max_wires = config.device_options.get("max_state_wires", self.max_state_wires)
        postselect_mode = config.mcm_config.postselect_mode
        with drawing_from(self.stream), unrecorded():
            if foreign:
                return tuple(FullState(tape, max_wires).run(_interface(config)) for tape in circuits)
            return tuple(simulate(tape, max_wires, postselect_mode) for tape in circuits)

    def compute_vjp(self, circuits: Any, cotangents: Any, execution_config: Any = None) -> Any:
        with torch.inference_mode(False), unrecorded():
            return tuple(map(self._vjp, circuits, cotangents))

    def _vjp(self, tape: Any, cotangent: Any) -> tuple[Any, ...]:
        # PennyLane's gates cannot mix arrays with tensors, so the fixed parameters become tensors too.
        values = [as_tensor(value) for value in tape.get_parameters(trainable_only=False)]
        for index in tape.trainable_params:
            values[index] = in_double(1.0 * values[index]).requires_grad_()
        leaves = [values[index] for index in tape.trainable_params]
        if not leaves:
            return ()
        results = simulate(tape.bind_new_parameters(values, range(len(values))), self.max_state_wires)
        pairs = zip(results, cotangent, strict=True) if len(tape.measurements) > 1 else [(results, cotangent)]
        total = sum((as_tensor(value) * as_tensor(weight)).sum() for value, weight in pairs)
        total = total + 0 * leaves[0].real.sum()  # the results need not depend on any parameter
        return tuple(
            grad.conj().numpy(force=True) for grad in torch.autograd.grad(total, leaves, materialize_grads=True)
        )

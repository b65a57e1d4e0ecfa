"""The device `negsym.qubit`."""

import uuid
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pennylane as qp
from pennylane.devices import ExecutionConfig
from pennylane.devices.modifiers import simulator_tracking, single_tape_support
from pennylane.exceptions import DeviceError
from pennylane.measurements import (
    ClassicalShadowMP,
    CountsMP,
    SampleMeasurement,
    SampleMP,
    ShadowExpvalMP,
    StateMeasurement,
)

from pl_negsym.checks import check_count
from pl_negsym.engines.choose import ENGINES, Options
from pl_negsym.plugin import transforms
from pl_negsym.plugin.queuing import unrecorded
from pl_negsym.plugin.simulate import simulate
from pl_negsym.plugin.transforms import in_double
from pl_negsym.randomness import Seed, Stream, draw_seed, drawing_from
from pl_negsym.tensors import as_tensor, eager

_OWN_METHODS = ("best", "backprop", "adjoint")
_DEVICE_OPTIONS = ("engine", "max_state_wires", "expand_templates")
_DEFAULT_EXECUTOR = ExecutionConfig().executor_backend
_WITH_SHOTS = (SampleMeasurement, ClassicalShadowMP, ShadowExpvalMP)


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
def _prepare(tape: Any, device_wires: Any, expand_templates: bool) -> Any:
    """Check a tape, name its measurements' wires, and defer its mid-circuit measurements."""
    if expand_templates:
        (tape,), _ = transforms.expand_as_default_qubit(tape)
    transforms.require_wires(tape, device_wires)
    tape = transforms.with_measured_wires(tape, device_wires)
    for mp in tape.measurements:
        if not isinstance(mp, _WITH_SHOTS if tape.shots else StateMeasurement):
            raise DeviceError(
                f"{mp} is not accepted {'with finite' if tape.shots else 'without'} shots on negsym.qubit."
            )
    tapes, finish = transforms.without_dynamic_parts(tape)
    return [_ExactlyHashed(own.operations, own.measurements, own.shots, own.trainable_params) for own in tapes], finish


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
    if config.executor_backend is not _DEFAULT_EXECUTOR:
        reasons.append("executor_backend, since torch shares out its work")
    if config.gradient_method == "adjoint" and config.grad_on_execution:  # PennyLane reads it for no other method
        reasons.append("grad_on_execution=True, since it computes gradients in the backward pass")
    if config.gradient_method in _OWN_METHODS and config.gradient_keyword_arguments:
        reasons.append("gradient_kwargs, since it differentiates exactly unless diff_method names another way")
    if reasons:
        raise DeviceError(f"Not supported on negsym.qubit: {'; '.join(reasons)}. Leave that out.")


def _engine_options(engine: str | None, max_state_wires: int | None) -> Options:
    if engine is not None and engine not in ENGINES:
        raise ValueError(f"engine must be None or one of {list(ENGINES)}, but it is {engine!r}.")
    return Options(engine, None if max_state_wires is None else check_count("max_state_wires", max_state_wires, 0))


def _has_no_gradient(config: ExecutionConfig, tape: Any) -> bool:
    """Whether a tape only samples. A gradient method would then take its templates apart for nothing."""
    is_torch = qp.math.Interface(config.interface) is qp.math.Interface.TORCH
    return (
        is_torch
        and config.gradient_method == "best"
        and all(isinstance(mp, SampleMP | CountsMP) for mp in tape.measurements)
    )


def _as_tensors(result: Any) -> Any:
    if isinstance(result, tuple | list):
        return tuple(map(_as_tensors, result))
    return result if isinstance(result, dict) else as_tensor(result)


@simulator_tracking
@single_tape_support
class NegsymQubit(qp.devices.Device):
    """Exact simulation of any circuit, on whichever of five engines is fastest for it, with whole batches.

    Args:
        wires: As for any device.
        shots: Deprecated by PennyLane; set them on the QNode.
        seed: An integer or a generator, for random numbers of the device's own. By default they follow
            `torch.manual_seed`.
        engine: `"star"`, `"mps"`, `"vector"`, `"mpo"` or `"network"`, to force one.
        max_state_wires: The most wires that may go on a state vector. A density matrix counts double. By default
            only the limits on memory and time hold.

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
        self,
        wires: Any = None,
        shots: Any = None,
        *,
        seed: Seed | str | None = None,
        engine: str | None = None,
        max_state_wires: int | None = None,
    ) -> None:
        super().__init__(wires=wires, shots=shots)
        self.engine_options = _engine_options(engine, max_state_wires)
        is_global = seed is None or (isinstance(seed, str) and seed == "global")  # PennyLane's name for the default
        self.stream = None if is_global else Stream(seed)  # type: ignore[arg-type]

    def supports_derivatives(self, execution_config: Any = None, circuit: Any = None) -> bool:
        """Without shots, torch backpropagates through the engines, and hands Autograd and JAX their derivatives."""
        if execution_config is None:
            return True
        if circuit is not None and circuit.shots:
            return _has_no_gradient(execution_config, circuit)
        return execution_config.gradient_method in _OWN_METHODS

    supports_vjp = supports_derivatives

    def setup_execution_config(self, config: Any = None, circuit: Any = None) -> Any:
        config = config or ExecutionConfig()
        _refuse_unsupported(config)
        # A transform on the device makes a subclass of it, and expects the gates that default.qubit would show it.
        options = {"expand_templates": type(self) is not NegsymQubit, **config.device_options}
        method = config.gradient_method
        if method in _OWN_METHODS:
            return replace(
                config,
                gradient_method="backprop",
                use_device_gradient=True,
                grad_on_execution=False,
                device_options=options,
            )
        with drawing_from(self.stream):
            kwargs = with_seeded_sampler(method, config.gradient_keyword_arguments)
        method = _IN_DOUBLE_PRECISION.get(method, method)
        return replace(config, gradient_method=method, gradient_keyword_arguments=kwargs, device_options=options)

    def preprocess_transforms(self, execution_config: Any = None) -> Any:
        """Batches and templates stay whole."""
        expand_templates = execution_config is not None and execution_config.device_options.get("expand_templates")
        pipeline = qp.CompilePipeline()
        pipeline.add_transform(_prepare, self.wires, bool(expand_templates))
        return pipeline

    @eager
    def execute(self, circuits: Any, execution_config: Any = None) -> Any:
        config = execution_config or ExecutionConfig()
        _refuse_unsupported(config)
        given = {**self.engine_options._asdict(), **config.device_options}
        options = _engine_options(given["engine"], given["max_state_wires"])._replace(calibration=given["calibration"])
        results = []
        with drawing_from(self.stream), unrecorded():
            for tape in circuits:
                result = simulate(
                    transforms.with_measured_wires(tape, self.wires), options, config.mcm_config.postselect_mode
                )
                results.append(_as_tensors(result) if tape.shots and config.gradient_method == "backprop" else result)
        return tuple(results)

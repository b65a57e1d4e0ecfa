"""The device `negsym.qubit`."""

import uuid
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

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
from pennylane.measurements.shots import ShotsLike
from pennylane.tape import QuantumScript, QuantumScriptBatch
from pennylane.transforms.core import Transform
from pennylane.typing import Result, ResultBatch
from pennylane.wires import Wires, WiresLike

from pl_negsym.checks import check_count
from pl_negsym.engines.choose import ENGINES, Options
from pl_negsym.plugin import transforms
from pl_negsym.plugin.options import DiffMethod
from pl_negsym.plugin.queuing import unrecorded
from pl_negsym.plugin.run_on_engines import simulate
from pl_negsym.plugin.transforms import Transformed, in_double
from pl_negsym.randomness import Seed, Stream, draw_seed, drawing_from
from pl_negsym.tensors import as_tensor, eager

# The values of `diff_method` under which torch differentiates through the engines.
_BACKPROP_METHODS = ("best", "backprop", "adjoint")
_DEVICE_OPTIONS = ("engine", "max_state_wires", "expand_templates")
_DEFAULT_EXECUTOR = ExecutionConfig().executor_backend
_MEASUREMENTS_WITH_SHOTS = (SampleMeasurement, ClassicalShadowMP, ShadowExpvalMP)


class _ExactlyHashed(QuantumScript):
    """A tape that PennyLane's cache cannot mistake for another whose parameters only print alike."""

    @cached_property
    def _serial_number(self) -> int:
        return uuid.uuid4().int

    @property
    def hash(self) -> int:
        values = self.get_parameters(trainable_only=False)
        if not all(isinstance(value, float | int | np.ndarray | np.generic) for value in values):
            return self._serial_number  # its results carry its own gradient, and so serve no other tape
        exact_values = [np.asarray(value).tobytes() for value in values]
        return hash((super().hash, *exact_values))


def _require_accepted_measurements(tape: QuantumScript) -> None:
    accepted = _MEASUREMENTS_WITH_SHOTS if tape.shots else StateMeasurement
    for mp in tape.measurements:
        if not isinstance(mp, accepted):
            condition = "with finite shots" if tape.shots else "without shots"
            raise DeviceError(f"{mp} is not accepted {condition} on negsym.qubit.")


@qp.transform
def _prepare(tape: QuantumScript, device_wires: Wires | None, expand_templates: bool) -> Transformed:
    """Check a tape, name its measurements' wires, and defer its mid-circuit measurements."""
    if expand_templates:
        (tape,), _ = transforms.expand_as_default_qubit(tape)
    transforms.require_wires(tape, device_wires)
    tape = transforms.with_measured_wires(tape, device_wires)
    _require_accepted_measurements(tape)
    tapes, finish = transforms.without_dynamic_parts(tape)
    hashed = [_ExactlyHashed(part.operations, part.measurements, part.shots, part.trainable_params) for part in tapes]
    return hashed, finish


def with_seeded_sampler(method: DiffMethod, gradient_kwargs: Mapping[str, object]) -> dict[str, object]:
    """`gradient_kwargs`, with a seeded generator for SPSA's random directions. SPSA would take an unseeded one."""
    if method in ("spsa", qp.gradients.spsa_grad) and gradient_kwargs.get("sampler_rng") is None:
        return {**gradient_kwargs, "sampler_rng": np.random.default_rng(draw_seed())}
    return dict(gradient_kwargs)


def _in_double_precision(method: Transform) -> Transform:
    """A method of finite differences, made to work in float64. Its step of 1e-7 would be lost in a float32 angle."""

    def gradient(tape: QuantumScript, **kwargs: object) -> Transformed:
        with unrecorded():
            values = [in_double(value) for value in tape.get_parameters()]
            return method(tape.bind_new_parameters(values, tape.trainable_params), **kwargs)

    def expand(tape: QuantumScript, **kwargs: object) -> Transformed:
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
    if config.gradient_method in _BACKPROP_METHODS and config.gradient_keyword_arguments:
        reasons.append("gradient_kwargs, since it differentiates exactly unless diff_method names another way")
    if reasons:
        raise DeviceError(f"Not supported on negsym.qubit: {'; '.join(reasons)}. Leave that out.")


def _engine_options(engine: str | None, max_state_wires: int | None) -> Options:
    if engine is not None and engine not in ENGINES:
        raise ValueError(f"engine must be None or one of {list(ENGINES)}, but it is {engine!r}.")
    if max_state_wires is not None:
        max_state_wires = check_count("max_state_wires", max_state_wires, 0)
    return Options(engine, max_state_wires)


def _has_no_gradient(config: ExecutionConfig, tape: QuantumScript) -> bool:
    """Whether a tape only samples. A gradient method would then take its templates apart for nothing."""
    is_torch = qp.math.Interface(config.interface) is qp.math.Interface.TORCH
    if not is_torch or config.gradient_method != "best":
        return False
    return all(isinstance(mp, SampleMP | CountsMP) for mp in tape.measurements)


def _as_tensors(result: Result) -> Result:
    """A nested result with its arrays as tensors and its lists as tuples. `qp.pytrees` would keep the lists."""
    if isinstance(result, tuple | list):
        return tuple(map(_as_tensors, result))
    if isinstance(result, dict):  # counts
        return result
    return as_tensor(result)


@simulator_tracking
@single_tape_support
class NegsymQubit(qp.devices.Device):
    """A PennyLane device that simulates any circuit exactly, on whichever of five engines is fastest for it.

    Make one with `qp.device("negsym.qubit")`. The rows of a batch are computed together, not one after another.

    Args:
        wires: The number of wires, or their labels. By default a circuit may use any.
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
        wires: WiresLike | None = None,
        shots: ShotsLike = None,
        *,
        seed: Seed | str | None = None,
        engine: str | None = None,
        max_state_wires: int | None = None,
    ) -> None:
        super().__init__(wires=wires, shots=shots)
        self.engine_options = _engine_options(engine, max_state_wires)
        is_global = seed is None or (isinstance(seed, str) and seed == "global")  # PennyLane's name for the default
        self.stream = None if is_global else Stream(seed)  # type: ignore[arg-type]

    def supports_derivatives(
        self, execution_config: ExecutionConfig | None = None, circuit: QuantumScript | None = None
    ) -> bool:
        """Whether the device differentiates a circuit by itself, so that PennyLane needs no gradient transform.

        Without shots, torch backpropagates through the engines, and hands Autograd and JAX their derivatives.

        Args:
            execution_config: The settings, among them the `diff_method`. With `None`, any method counts.
            circuit: The tape, if it is known.
        """
        if execution_config is None:
            return True
        if circuit is not None and circuit.shots:
            return _has_no_gradient(execution_config, circuit)
        return execution_config.gradient_method in _BACKPROP_METHODS

    supports_vjp = supports_derivatives

    def setup_execution_config(
        self, config: ExecutionConfig | None = None, circuit: QuantumScript | None = None
    ) -> ExecutionConfig:
        """Check a QNode's settings, and settle how its gradient is computed.

        Args:
            config: The settings, or `None` for PennyLane's defaults.
            circuit: The tape. The choice does not depend on it.
        """
        config = config or ExecutionConfig()
        _refuse_unsupported(config)
        # A transform on the device makes a subclass of it, and expects the gates that default.qubit would show it.
        is_transformed = type(self) is not NegsymQubit
        options = {"expand_templates": is_transformed, **config.device_options}
        method = config.gradient_method
        if method in _BACKPROP_METHODS:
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

    def preprocess_transforms(self, execution_config: ExecutionConfig | None = None) -> qp.CompilePipeline:
        """The transforms that prepare a tape. Unlike PennyLane's default ones, they split no batch and no template.

        Args:
            execution_config: The settings that `setup_execution_config` gave.
        """
        expand_templates = execution_config is not None and execution_config.device_options.get("expand_templates")
        pipeline = qp.CompilePipeline()
        pipeline.add_transform(_prepare, self.wires, bool(expand_templates))
        return pipeline

    @eager
    def execute(self, circuits: QuantumScriptBatch, execution_config: ExecutionConfig | None = None) -> ResultBatch:
        """Simulate some tapes, and return a result for each.

        Args:
            circuits: The tapes.
            execution_config: The settings. Its `device_options` override `engine` and `max_state_wires`.
        """
        config = execution_config or ExecutionConfig()
        _refuse_unsupported(config)
        settings = {**self.engine_options._asdict(), **config.device_options}
        options = _engine_options(settings["engine"], settings["max_state_wires"])
        options = options._replace(calibration=settings["calibration"])
        results = []
        with drawing_from(self.stream), unrecorded():
            for tape in circuits:
                tape = transforms.with_measured_wires(tape, self.wires)
                result = simulate(tape, options, config.mcm_config.postselect_mode)
                if tape.shots and config.gradient_method == "backprop":  # PennyLane then converts nothing itself
                    result = _as_tensors(result)
                results.append(result)
        return tuple(results)

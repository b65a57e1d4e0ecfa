"""Where and how a circuit runs: the device, shots, gradients and noise."""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import cloudpickle
import pennylane as qp
import torch
from pennylane.devices import Device
from pennylane.exceptions import DeviceError
from pennylane.measurements import MeasurementProcess
from pennylane.tape import QuantumScript
from pennylane.transforms.core import BoundTransform, Transform
from torch import Tensor

from pl_negsym.checks import check_count
from pl_negsym.circuit.calibration import Calibration
from pl_negsym.engines.choose import Options
from pl_negsym.engines.noise import Noise
from pl_negsym.hardware.jobs import Service, is_qiskit_backend
from pl_negsym.plugin import derivatives, other_devices, run_on_device
from pl_negsym.plugin.channels import gate_noise, readout_error
from pl_negsym.plugin.device import NegsymQubit
from pl_negsym.plugin.merged_rows import Recording, in_batches
from pl_negsym.plugin.noise_models import apply_noise_model
from pl_negsym.plugin.options import (
    KEEP,
    OPTIONS,
    PARAMETER_SHIFT,
    DiffMethod,
    Keep,
    total_shots,
    without_gradient_options,
)
from pl_negsym.plugin.other_devices import OURS
from pl_negsym.plugin.qiskit_device import QiskitDevice, call_together
from pl_negsym.plugin.queuing import unrecorded
from pl_negsym.plugin.results import as_module_output, flattened, measurements_of
from pl_negsym.plugin.run_on_engines import simulate_batch, simulate_rows
from pl_negsym.plugin.samples import samples_from_counts
from pl_negsym.plugin.transforms import (
    Transformed,
    expand_templates,
    name_measured_wires,
    require_wires,
    with_measured_wires,
)
from pl_negsym.randomness import Stream, draw_seed, drawing_from

if TYPE_CHECKING:
    from qiskit.providers import BackendV2

# A function that applies PennyLane's operations and returns measurements, nested in any way.
QuantumFunction = Callable[..., object]

_NO_NOISE = Noise()


def _check_arguments(device: object, noise: object, options: Mapping[str, object]) -> None:
    if not isinstance(device, str | Device | None):
        raise TypeError(
            f"backend must be a PennyLane device or its name, or a Qiskit backend, not {type(device).__name__}."
        )
    if not isinstance(noise, Noise | qp.NoiseModel | None):
        raise TypeError(f"noise must be a pl_negsym.Noise or a qp.NoiseModel, not {type(noise).__name__}.")
    if unknown := sorted(options.keys() - OPTIONS.keys()):
        raise TypeError(f"A backend takes shots, diff_method, noise and {', '.join(OPTIONS)}, but not {unknown}.")


def _with_flat_measurements(circuit: QuantumFunction) -> Callable[..., list[MeasurementProcess]]:
    return lambda *args: measurements_of(circuit(*args))


def _on_cpu_in_double(tensor: Tensor) -> Tensor:
    return tensor.cpu().double() if tensor.is_floating_point() else tensor.cpu()


class Backend:
    """A device or its name, with the settings to run circuits on it. It is never changed once made.

    A device given by name is made anew for each call, seeded from torch, so it carries no state. One given as
    an object is used as it is, with its own seed.

    Args:
        device: A PennyLane device or its name, a Qiskit backend, or `None` for ours.
        wires: The circuit's wires, if they are known.
        shots: `KEEP` takes the device's own.
        diff_method: As for `qp.QNode`.
        noise: A `Noise`, a `qp.NoiseModel` or `None`.
        options: Further arguments of `qp.QNode`, among `OPTIONS`.

    Attributes:
        name: The device's name.
        is_ours: Whether it is our device, with no transform or subclass to change what it computes.
        backprop: Whether torch differentiates through the simulation.
        shifts_plainly: Whether gradients from shots come from parameter shift with its usual shifts.
        is_remote: Whether it is a Qiskit backend.
        skips_qnode: Whether the engines may be given a tape that `with_noise` has prepared.
        skips_tape: Whether a module may also skip the tape, and give them its template.
        merges_rows: Whether circuits that take one row at a time are joined into a batch for this other device.
        engine_options: What our device was told about the choice of an engine.
        stream: Our device's own random numbers, if it was given a seed.
    """

    def __init__(
        self,
        device: "str | Device | BackendV2 | None",
        wires: Sequence[Hashable] | None,
        shots: int | Keep | None = KEEP,
        diff_method: DiffMethod = "best",
        noise: Noise | qp.NoiseModel | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        if is_qiskit_backend(device):
            device = QiskitDevice(Service(device))
        options = options or {}
        _check_arguments(device, noise, options)
        self.device: str | Device = OURS if device is None else device
        self.name: str = self.device if isinstance(self.device, str) else other_devices.short_name(self.device)
        self.wires = wires
        self.diff_method = diff_method
        self.is_remote = isinstance(device, QiskitDevice)
        self.noise = None if isinstance(noise, Noise) and self._adds_nothing(noise) else noise
        self.options = {name: value for name, value in options.items() if value not in (None, OPTIONS[name])}

        other_devices.require_state(self.name, len(wires or ()))
        opened = self.open_device(seed=0)
        if shots is KEEP:
            shots = total_shots(opened.shots)
        self.shots: int | None = None if shots is None else check_count("shots", shots, 1)
        self.is_ours = type(opened) is NegsymQubit
        self.stream: Stream | None = opened.stream if self.is_ours else None
        self.engine_options: Options = opened.engine_options if self.is_ours else Options()
        self._device_wires = opened.wires
        self._check(opened)

        self.backprop = self.backpropagates(opened)
        self.shifts_plainly = diff_method in PARAMETER_SHIFT and "gradient_kwargs" not in self.options
        samples_plainly = bool(self.shots) and self.shifts_plainly
        self.skips_qnode = self.is_ours and (self.backprop or samples_plainly) and not self.options
        has_noise_model = isinstance(noise, qp.NoiseModel)  # which may look at each gate and its parameters
        self.skips_tape = self.skips_qnode and not has_noise_model
        self.merges_rows = type(opened) is qp.devices.DefaultQubit and self.backprop and not has_noise_model

    def _adds_nothing(self, noise: Noise) -> bool:
        """Whether a `Noise` has no error at all, or is the noise that this very device has anyway."""
        is_of_this_device = self.is_remote and noise.calibration is not None and noise.calibration.name == self.name
        return noise.is_ideal or is_of_this_device

    def replace(
        self,
        device: "str | Device | BackendV2 | Keep | None" = KEEP,
        wires: Sequence[Hashable] | Keep | None = KEEP,
        /,
        **settings: object,
    ) -> "Backend":
        """A backend like this one, but for what is given.

        Args:
            device: Another device. If this backend has no shots, the new one takes that device's.
            wires: Other wires.
            settings: `shots`, `diff_method`, `noise` or some of `OPTIONS`. Another `diff_method` drops the options
                that belonged to the old one.
        """
        given = {name: value for name, value in settings.items() if value is not KEEP}
        kept = {"shots": self.shots or KEEP, "diff_method": self.diff_method, "noise": self.noise, **self.options}
        if given.get("diff_method", self.diff_method) != self.diff_method:
            kept = without_gradient_options(kept)
        if device is KEEP:
            device = self.device
            kept["shots"] = self.shots
        if wires is KEEP:
            wires = self.wires
        options: dict[str, Any] = kept | given
        shots = options.pop("shots")
        diff_method = options.pop("diff_method")
        noise = options.pop("noise")
        return Backend(device, wires, shots, diff_method, noise, options)

    def _check(self, opened: Device) -> None:
        """Refuse settings that cannot work together, or on this device."""
        if opened.wires and self.wires and len(opened.wires) < len(self.wires):
            raise DeviceError(
                f"The circuit needs {len(self.wires)} qubits, but {self.name} has {len(opened.wires)}. "
                "Choose a larger device, or a smaller model."
            )
        if self.shots and self.diff_method in ("backprop", "adjoint"):
            raise ValueError(
                f"diff_method={self.diff_method!r} cannot work with shots. Pass diff_method='parameter-shift'."
            )
        if (self.is_remote or self.name == "qiskit.remote") and not self.shots:
            raise ValueError("Hardware gives no exact expectations. Pass shots=, such as shots=1024.")
        if self.is_remote and (self.options or self.diff_method not in (*PARAMETER_SHIFT, None)):
            raise ValueError(
                f"{self.name} takes gradients by plain parameter shift, and no options of a QNode. Leave those out, or "
                "pass qp.device('qiskit.remote', ...) as the backend."
            )
        try:
            qp.QNode(lambda: None, opened, diff_method=self.diff_method, **self.options)
        except qp.exceptions.QuantumFunctionError as error:
            error.add_note(f"Pass diff_method='best' to let {self.name} choose.")
            raise
        if self.noise is not None and not self._applies_noise(opened):
            raise DeviceError(f"{self.name} cannot apply noise of this kind. Use the default backend, or noise=None.")

    def _applies_noise(self, opened: Device) -> bool:
        """Whether the device can simulate this backend's noise. It is tried on a circuit of one channel."""
        if self.is_remote or self.calibration is not None:
            return self.is_ours
        wire = opened.wires[0] if opened.wires else 0
        try:
            with unrecorded():
                probe = QuantumScript([qp.BitFlip(0.5, wire)], [qp.expval(qp.Z(wire))], shots=self.shots)
                config = opened.setup_execution_config(circuit=probe)
                preprocess = opened.preprocess_transforms(config)
                preprocess([probe])
        except DeviceError:
            return False
        return True

    def backpropagates(self, opened: Device, tape: QuantumScript | None = None) -> bool:
        """Whether torch differentiates through the simulation on the opened device, for this tape or in general."""
        if self.shots or self.diff_method not in ("best", "backprop"):
            return False
        return opened.supports_derivatives(qp.devices.ExecutionConfig(gradient_method="backprop"), tape)

    @property
    def calibration(self) -> Calibration | None:
        """The calibration of the real device whose noise is simulated, if there is one."""
        return self.noise.calibration if isinstance(self.noise, Noise) else None

    @property
    def plain_noise(self) -> Noise:
        """The channels and the readout error that a `Noise` lists. Our templates apply those channels themselves."""
        if isinstance(self.noise, Noise) and self.calibration is None:
            return self.noise
        return _NO_NOISE

    def open_device(self, seed: int) -> Device:
        """The device as an object. One that was given by name is made anew, with this seed."""
        opened = self.device
        if isinstance(opened, str):
            opened = other_devices.open_device(self.name, self.wires, seed)
        if self.calibration is not None and type(opened) is NegsymQubit:
            opened = copy.copy(opened)
            opened.engine_options = opened.engine_options._replace(calibration=self.calibration)
        return opened

    def qnode(self, circuit: QuantumFunction, transforms: Sequence[BoundTransform] = ()) -> qp.QNode:
        """`circuit` as a QNode on this backend, with its shots and noise, after a user's `transforms`."""
        needs_seed = self.shots and not (self.is_ours or self.is_remote)
        opened = self.open_device(seed=draw_seed() if needs_seed else 0)
        qnode = qp.QNode(circuit, opened, diff_method=self.diff_method, shots=self.shots, cache=False, **self.options)
        pipeline = qnode.compile_pipeline
        if transforms:
            pipeline.add_transform(expand_templates)
        for transform in transforms:
            pipeline.append(transform)
        if self.is_remote:
            return qnode
        if self.noise is not None or not self.is_ours:
            pipeline.add_transform(name_measured_wires, opened.wires)
        for transform, arguments in self._noise_transforms():
            pipeline.add_transform(transform, *arguments)
        if self.plain_noise.readout:
            pipeline.add_transform(readout_error, self.plain_noise.readout)
        if not self.is_ours:
            pipeline.add_transform(expand_templates)
        if self.shots and not other_devices.samples_shot_by_shot(self.name):
            pipeline.add_transform(samples_from_counts)
        return qnode

    def _noise_transforms(self) -> list[tuple[Transform, tuple[object, ...]]]:
        """The transforms that add channels among the gates, each with its arguments."""
        if isinstance(self.noise, qp.NoiseModel):
            return [(expand_templates, ()), (apply_noise_model, (self.noise,))]
        if self.plain_noise.places.after_gate:
            return [(gate_noise, (self.noise,))]
        return []

    def with_noise(self, tape: QuantumScript) -> QuantumScript:
        """Add this backend's channels to a tape of one measurement. The readout error of a `Noise` is left out."""
        for transform, arguments in self._noise_transforms():
            (tape,), _ = transform(tape, *arguments)
        return tape

    def run(
        self,
        circuit: QuantumFunction,
        *args: Tensor,
        rows: int | None = None,
        transforms: Sequence[BoundTransform] = (),
    ) -> Tensor:
        """Run `circuit(*args)`, differentiably, and flatten and join its measurements.

        Args:
            circuit: The quantum function.
            args: Its arguments. The result has the precision and the device of the last, unless it holds integers.
            rows: The size of the batch that the circuit is given, if it is given one.
            transforms: A user's transforms, which are applied before the noise.

        Returns:
            A tensor (values,) or, with `rows`, (rows, values).
        """
        if self.is_remote:
            return self.run_all(circuit, [args], rows, transforms)[0]
        if self._runs_tapes(transforms):
            with unrecorded():
                tape = self._record(circuit, args)
                if tape is not None:
                    values, batch = simulate_batch(tape, self.engine_options, args[-1].dtype)
                    return as_module_output(values, batch, rows, args[-1])
        values, batch = self._run_qnode(circuit, args, rows, transforms)
        return as_module_output(values, batch, rows, args[-1])

    def _run_qnode(
        self, circuit: QuantumFunction, args: Sequence[Tensor], rows: int | None, transforms: Sequence[BoundTransform]
    ) -> tuple[Tensor, int | None]:
        """Run through a QNode. It returns the results (batch or 1, values), and the size of the batch."""
        if not (self.is_ours and self.backprop):  # other devices, and PennyLane's gradient rules, need the CPU
            args = [_on_cpu_in_double(arg) for arg in args]
        batch = rows

        @qp.transform
        def execute(tape: QuantumScript) -> Transformed:
            """As the QNode's last transform, this runs each tape our way and leaves the QNode none to run."""
            nonlocal batch
            if rows is not None and not transforms:
                batch = tape.batch_size
            result = run_on_device.execute(self, tape, qnode.device)
            return [], lambda _: result

        precision = nullcontext() if self.is_ours else derivatives.DoublePrecision()
        with unrecorded(), drawing_from(self.stream), precision:
            qnode = self.qnode(_with_flat_measurements(circuit), transforms)
            results = execute(qnode)(*args)
        return flattened(results, batch), batch

    def run_all(
        self,
        circuit: QuantumFunction,
        calls: Sequence[Sequence[Tensor]],
        rows: int | None = None,
        transforms: Sequence[BoundTransform] = (),
    ) -> list[Tensor]:
        """`run` for each of several sets of arguments. On a Qiskit backend they all go in one job."""
        if not self.is_remote:
            return [self.run(circuit, *args, rows=rows, transforms=transforms) for args in calls]
        qnode = self.qnode(_with_flat_measurements(circuit), transforms)
        outputs = []
        for args, (results, batch) in zip(calls, call_together(qnode, calls), strict=True):
            if transforms or rows is None:
                batch = rows
            outputs.append(as_module_output(flattened(results, batch), batch, rows, args[-1]))
        return outputs

    def run_each(
        self, circuit: QuantumFunction, x: Tensor, *args: Tensor, transforms: Sequence[BoundTransform] = ()
    ) -> Tensor:
        """`run` for each row of `x`, as (rows, values). On our engines and default.qubit, they still run together."""
        if self._runs_tapes(transforms):
            with unrecorded():
                tapes = [self._record(circuit, (row, *args)) for row in x]
                if all(tape is not None for tape in tapes):
                    values = simulate_rows(tapes, self.engine_options, x.dtype)
                    return as_module_output(values, batch=len(x), rows=len(x), reference=x)
        if self.merges_rows and not transforms:
            return self._run_merged(circuit, x, args)
        calls = [(row, *args) for row in x]
        return torch.stack(self.run_all(circuit, calls, transforms=transforms))

    def _run_merged(self, circuit: QuantumFunction, x: Tensor, args: Sequence[Tensor]) -> Tensor:
        """Record the circuit for each row, and run the recordings as one batch if they can be joined."""
        rows, *weights = map(_on_cpu_in_double, (x, *args))
        with unrecorded(), derivatives.DoublePrecision():
            recordings = [Recording.of_call(circuit, (row, *weights)) for row in rows]
        n_wires = len(self._device_wires or recordings[0].tape.wires)
        results = []
        for recording, n_rows in in_batches(recordings, n_wires):
            results.append(torch.atleast_2d(self.run(recording.replay, x, *args, rows=n_rows)))
        return torch.cat(results)

    def _runs_tapes(self, transforms: Sequence[BoundTransform]) -> bool:
        """Whether a recorded tape can go straight to the engines, which saves the overhead of a QNode."""
        return self.skips_tape and not self.shots and not transforms

    def _record(self, circuit: QuantumFunction, args: Sequence[Tensor]) -> QuantumScript | None:
        """The tape that our device would run, or `None` if it needs the rewrites that a QNode gets."""
        recording = Recording.of_call(circuit, args)
        if not recording.is_plain:
            return None
        tape = recording.tape
        require_wires(tape, self._device_wires)
        tape = self.with_noise(with_measured_wires(tape, self._device_wires))
        if self.plain_noise.readout:
            (tape,), _ = readout_error(tape, self.plain_noise.readout)
        return tape

    def __deepcopy__(self, memo: dict[int, object]) -> "Backend":
        return self

    def __reduce__(self) -> tuple[Callable[[bytes], "Backend"], tuple[bytes]]:
        settings = self.device, self.wires, self.shots, self.diff_method, self.noise, self.options
        return _restore, (other_devices.pickled(settings),)


def _restore(pickled: bytes) -> Backend:
    return Backend(*cloudpickle.loads(pickled))

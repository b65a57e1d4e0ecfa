"""Where and how a circuit runs: the device, shots, gradients and noise."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import cloudpickle
import pennylane as qp
import torch
from pennylane.exceptions import DeviceError
from torch import Tensor

from pl_negsym.checks import check_count
from pl_negsym.engines.limits import require_memory
from pl_negsym.engines.noise import Noise
from pl_negsym.plugin.channels import readout_error
from pl_negsym.plugin.derivatives import differentiate, precision

OURS = "negsym.qubit"
_WORKING_COPIES = 5  # of the state, in an adjoint gradient

# For each simulator, the amplitudes that a qubit multiplies its state by, and its argument for a seed.
_SIMULATORS = {
    "default.qubit": (2, "seed"),
    "default.mixed": (4, "seed"),
    "lightning.qubit": (2, "seed"),
    "lightning.kokkos": (2, "seed"),
    "lightning.gpu": (2, "seed"),
    "qiskit.aer": (2, "seed_simulator"),
}
_PLUGINS = {
    "lightning.gpu": "pennylane-lightning-gpu (the extra `gpu`)",
    "lightning.kokkos": "pennylane-lightning-kokkos (the extra `kokkos`)",
    "qiskit": "pennylane-qiskit (the extra `qiskit`)",
}


def state_bytes(name: str, n_wires: int) -> int:
    """The size of a simulator's state, or 0 for a device that keeps none that we know of."""
    return 16 * _SIMULATORS[name][0] ** n_wires if name in _SIMULATORS else 0


def _short_name(device: Any) -> str:
    """The name that `qp.device` knows. Plugins on the older interface, such as Qiskit's, keep it apart."""
    return getattr(device, "short_name", device.name)


def _open(name: str, wires: Any, **options: Any) -> Any:
    try:
        return qp.device(name, wires=wires, **options)
    except (DeviceError, ImportError) as error:
        plugin = _PLUGINS.get(name) or _PLUGINS.get(name.split(".")[0], "the PennyLane plugin that provides it")
        raise DeviceError(f"The backend {name!r} is not available. Check its name, or install {plugin}.") from error
    except TypeError as error:
        raise DeviceError(
            f"The backend {name!r} needs more than a name. Pass backend=qp.device({name!r}, wires=..., ...)."
        ) from error


@qp.transform
def expand_templates(tape: Any) -> Any:
    """Write our templates out as gates, which noise models and gradient rules would otherwise not see."""
    with qp.QueuingManager.stop_recording():
        parts = [op.decomposition() if op.__module__.startswith("pl_negsym.") else [op] for op in tape.operations]
    return [tape.copy(operations=[gate for part in parts for gate in part])], lambda results: results[0]


def require_state(name: str, n_wires: int, copies: int = _WORKING_COPIES) -> None:
    """Refuse a circuit whose state, so many times over, the simulator cannot hold."""
    narrower = f"Use fewer qubits, or the default backend, {OURS}, which keeps no state vector."
    require_memory(
        copies * state_bytes(name, n_wires),
        f"{name} with {n_wires} qubits",
        narrower if copies == _WORKING_COPIES else f"Backprop keeps a state for each gate. {narrower}",
    )


@qp.transform
def _guard(tape: Any, name: str, backprop: bool) -> Any:
    """Refuse a circuit too large for the simulator. Split a batch that parameter shift cannot take whole."""
    trained = [op for op in tape.operations if any(map(qp.math.requires_grad, op.data))]
    kept = 2 * len(tape.operations) if backprop and trained and torch.is_grad_enabled() else 0
    require_state(name, len(tape.wires), _WORKING_COPIES + kept)
    if not backprop and any(op.batch_size for op in trained):
        return qp.transforms.broadcast_expand(tape)
    return [tape], lambda results: results[0]


class Backend:
    """A device or its name, with the settings to run circuits on it. It is never changed once made.

    A device given by name is made anew for each call, seeded from torch, so it carries no state. One given as
    an object is used as it is, with its own seed.

    Attributes:
        name: The device's name.
        backprop: Whether torch differentiates through the simulation.
        direct: Whether a module may skip the QNode and call an engine.
    """

    def __init__(
        self, device: Any, wires: Sequence[Hashable] | None, shots: int | None, diff_method: str | None, noise: Any
    ) -> None:
        if not isinstance(device, str | qp.devices.Device | None):
            raise TypeError(f"backend must be a PennyLane device or its name, not {type(device).__name__}.")
        if not isinstance(noise, Noise | qp.NoiseModel | None):
            raise TypeError(f"noise must be a pl_negsym.Noise or a qp.NoiseModel, not {type(noise).__name__}.")
        self.device = OURS if device is None else device
        self.name: str = self.device if isinstance(self.device, str) else _short_name(self.device)
        self.wires, self.diff_method = wires, diff_method
        self.noise = None if isinstance(noise, Noise) and noise == Noise() else noise
        require_state(self.name, len(wires or ()))
        opened = self._opened(seeded=False)
        self.shots: int | None = opened.shots.total_shots if shots is None else check_count("shots", shots, 1)
        self._check(opened)
        config = qp.devices.ExecutionConfig(gradient_method="backprop")
        plain = diff_method in ("best", "backprop")
        self.backprop = plain and not self.shots and opened.supports_derivatives(config)
        sampled = bool(self.shots) and diff_method == "parameter-shift"
        self.direct = self.name == OURS and (plain or sampled) and not isinstance(noise, qp.NoiseModel)

    def _check(self, opened: Any) -> None:
        if opened.wires and self.wires and len(opened.wires) < len(self.wires):
            raise DeviceError(
                f"The circuit needs {len(self.wires)} qubits, but {self.name} has {len(opened.wires)}. "
                "Choose a larger device, or a smaller model."
            )
        if self.shots and self.diff_method in ("backprop", "adjoint"):
            raise ValueError(f"diff_method={self.diff_method!r} cannot work with shots. Use 'parameter-shift'.")
        if self.name == "qiskit.remote" and not self.shots:
            raise ValueError("Hardware gives no exact expectations. Pass shots=, such as shots=1024.")
        qp.QNode(lambda: None, opened, diff_method=self.diff_method)
        if self.noise is not None:
            with qp.QueuingManager.stop_recording():
                wire = opened.wires[0] if opened.wires else 0
                probe = qp.tape.QuantumScript([qp.BitFlip(0.5, wire)], [qp.expval(qp.Z(wire))], shots=self.shots)
            try:
                opened.preprocess_transforms(opened.setup_execution_config(circuit=probe))([probe])
            except DeviceError as error:
                raise DeviceError(
                    f"{self.name} cannot apply noise. Use backend='default.mixed', or leave noise out."
                ) from error

    @property
    def layer_noise(self) -> Noise | None:
        """The noise that a template applies after each layer."""
        return self.noise if isinstance(self.noise, Noise) else None

    def _opened(self, *, seeded: bool) -> Any:
        if not isinstance(self.device, str):
            return self.device
        if seeded and self.name in _SIMULATORS:
            return _open(self.name, self.wires, **{_SIMULATORS[self.name][1]: int(torch.randint(2**31, ()))})
        return _open(self.name, self.wires)

    def qnode(self, circuit: Callable[..., Any], transforms: Sequence[Any] = (), **options: Any) -> Any:
        """`circuit` as a QNode on this backend, with its shots and noise. `options` go to `qp.QNode`."""
        options = {"diff_method": self.diff_method, "cache": False, **options}
        qnode = qp.QNode(circuit, self._opened(seeded=bool(self.shots)), shots=self.shots, **options)
        for transform in transforms:
            qnode = transform(qnode)
        if isinstance(self.noise, qp.NoiseModel):
            return qp.add_noise(expand_templates(qnode), self.noise)
        return readout_error(qnode, self.noise.readout) if self.noise and self.noise.readout else qnode

    def run(self, circuit: Callable[..., Any], *args: Tensor, rows: int = 1, transforms: Sequence[Any] = ()) -> Tensor:
        """Run `circuit(*args)`, differentiably. Derivatives up to the second are right on every device.

        One measurement keeps its shape; several are joined as (rows, values). The result has the dtype and
        the device of the last argument, unless it holds integer samples.
        """
        like = args[-1]
        if self.name != OURS:
            args = tuple(arg.to("cpu", torch.float64 if arg.is_floating_point() else None) for arg in args)

        def call(*args: Tensor, **options: Any) -> Tensor:
            qnode = self.qnode(circuit, transforms, interface="torch", **options)
            if not (self.name == OURS and self.backprop):
                qnode = _guard(qnode if self.name == OURS else expand_templates(qnode), self.name, self.backprop)
            result = qnode(*args)
            if isinstance(result, tuple | list):
                return torch.cat([torch.as_tensor(part).reshape(rows, -1) for part in result], -1)
            return torch.as_tensor(result)

        with precision(like.dtype):
            result = call(*args) if self.backprop else differentiate(call, args, like.dtype)
        return result.to(like.device, like.dtype if result.is_floating_point() else None)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Backend":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        opened = self.device
        if not isinstance(opened, str) and self.name.startswith("lightning."):  # its state cannot be pickled
            opened = functools.partial(_open, self.name, opened.wires, c_dtype=opened.c_dtype)
        return _restore, (cloudpickle.dumps((opened, self.wires, self.shots, self.diff_method, self.noise)),)


def _restore(pickled: bytes) -> Backend:
    device, *settings = cloudpickle.loads(pickled)
    return Backend(device() if isinstance(device, functools.partial) else device, *settings)

"""What we know of other people's devices: how to open and seed them, and how much memory they take."""

import io
from importlib import import_module
from typing import Any

import cloudpickle
import pennylane as qp
from pennylane.exceptions import DeviceError

from pl_negsym.engines.limits import require_memory

OURS = "negsym.qubit"
WORKING_COPIES = 5  # of the state, in an adjoint gradient

# The amplitudes that each qubit multiplies a simulator's state by.
_AMPLITUDES = {
    **dict.fromkeys(["default.qubit", "lightning.qubit", "lightning.kokkos", "lightning.gpu", "qiskit.aer"], 2),
    "default.mixed": 4,
}
_SEED_ARGUMENTS = {
    **dict.fromkeys(["default.qubit", "default.mixed", "default.clifford", "reference.qubit"], "seed"),
    **dict.fromkeys(["lightning.qubit", "lightning.kokkos", "lightning.gpu"], "seed"),
    **dict.fromkeys(["qiskit.aer", "qiskit.basicsim"], "seed_simulator"),
}
_PLUGINS = {
    "lightning.gpu": "pennylane-lightning-gpu (the extra `gpu`)",
    "lightning.kokkos": "pennylane-lightning-kokkos (the extra `kokkos`)",
    "qiskit": "pennylane-qiskit (the extra `qiskit`)",
}


def state_bytes(name: str, n_wires: int) -> int:
    """The size of a simulator's state, or 0 for a device that keeps none that we know of."""
    return 16 * _AMPLITUDES[name] ** n_wires if name in _AMPLITUDES else 0


def require_state(name: str, n_wires: int, copies: int = WORKING_COPIES) -> None:
    """Refuse a circuit whose state, so many times over, the simulator cannot hold."""
    narrower = f"Use fewer qubits. A circuit that is shallow, a star or a tree may fit on the default backend, {OURS}."
    require_memory(
        copies * state_bytes(name, n_wires),
        f"{name} with {n_wires} qubits",
        narrower if copies == WORKING_COPIES else f"Backprop keeps a state for each gate. {narrower}",
    )


def samples_shot_by_shot(name: str) -> bool:
    """Whether a device is known to give samples in the order in which it drew them."""
    return name == OURS or name.startswith(("default.", "lightning."))


def short_name(device: Any) -> str:
    """The name that `qp.device` knows. Plugins on the older interface, such as Qiskit's, keep it apart."""
    return getattr(device, "short_name", device.name)


def _seed_options(name: str, seed: int) -> dict[str, Any]:
    """Without these, a simulator would take its seed from NumPy's global generator."""
    if name == "cirq.simulator":
        return {"simulator": import_module("cirq").Simulator(seed=seed)}
    return {_SEED_ARGUMENTS[name]: seed} if name in _SEED_ARGUMENTS else {}


def open_device(name: str, wires: Any, seed: int) -> Any:
    """`qp.device(name)`, seeded if it takes a seed, with errors that say what to do."""
    try:
        return qp.device(name, wires=wires, **_seed_options(name, seed))
    except (DeviceError, ImportError) as error:
        plugin = _PLUGINS.get(name) or _PLUGINS.get(name.split(".")[0], "the PennyLane plugin that provides it")
        raise DeviceError(f"The backend {name!r} is not available. Check its name, or install {plugin}.") from error
    except TypeError as error:
        raise DeviceError(
            f"The backend {name!r} needs more than a name. Pass backend=qp.device({name!r}, wires=..., ...)."
        ) from error


def _imported(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


def _transformed(device: Any, transform: Any, args: Any, kwargs: Any) -> Any:
    return transform(device, *args, **kwargs)


class _PennyLanePickler(cloudpickle.Pickler):
    """Pickles what PennyLane's objects cannot on their own."""

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind.__name__.endswith("StateVector") and kind.__module__.startswith("pennylane_lightning."):
            return type(None), ()  # a device without its last state makes one anew
        if isinstance(value, qp.devices.Device) and hasattr(value, "original_device"):
            return _transformed, (value.original_device, value.transform, value.targs, value.tkwargs)
        if isinstance(value, qp.transforms.core.Transform) and value.tape_transform.__module__.startswith("pennylane."):
            module, name = value.tape_transform.__module__, value.tape_transform.__name__
            if getattr(import_module(module), name, None) is value:
                return _imported, (module, name)
        return super().reducer_override(value)


def pickled(value: Any) -> bytes:
    """Something that holds functions, transforms or a device, with the device's options and seed."""
    buffer = io.BytesIO()
    _PennyLanePickler(buffer).dump(value)
    return buffer.getvalue()

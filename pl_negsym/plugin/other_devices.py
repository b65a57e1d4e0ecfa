"""What we know of other people's devices: how to open and seed them, and how much memory they take."""

import io
from collections.abc import Hashable, Mapping, Sequence
from importlib import import_module

import cloudpickle
import pennylane as qp
from pennylane.devices import Device
from pennylane.exceptions import DeviceError
from pennylane.transforms.core import Transform

from pl_negsym.engines.limits import require_memory

OURS = "negsym.qubit"
WORKING_COPIES = 5  # of the state, in an adjoint gradient
_AMPLITUDE_BYTES = 16  # complex128

# For each simulator, the factor by which one more qubit grows its state: 2 for a vector, 4 for a density matrix.
_GROWTH_PER_QUBIT = {
    "default.qubit": 2,
    "default.mixed": 4,
    "lightning.qubit": 2,
    "lightning.kokkos": 2,
    "lightning.gpu": 2,
    "qiskit.aer": 2,
}
# The name under which each simulator takes its seed.
_SEED_ARGUMENTS = {
    "default.qubit": "seed",
    "default.mixed": "seed",
    "default.clifford": "seed",
    "reference.qubit": "seed",
    "lightning.qubit": "seed",
    "lightning.kokkos": "seed",
    "lightning.gpu": "seed",
    "qiskit.aer": "seed_simulator",
    "qiskit.basicsim": "seed_simulator",
}
# What to install for a device, by its name or by the part of that before the dot.
_PLUGINS = {
    "lightning.gpu": "pennylane-lightning-gpu (the extra `gpu`)",
    "lightning.kokkos": "pennylane-lightning-kokkos (the extra `kokkos`)",
    "qiskit": "pennylane-qiskit (the extra `qiskit`)",
}


def state_bytes(name: str, n_wires: int) -> int:
    """The bytes in a simulator's state, or 0 for a device that keeps none that we know of."""
    if name not in _GROWTH_PER_QUBIT:
        return 0
    return _AMPLITUDE_BYTES * _GROWTH_PER_QUBIT[name] ** n_wires


def require_state(name: str, n_wires: int, copies: int = WORKING_COPIES) -> None:
    """Refuse a circuit if so many copies of the simulator's state would pass the memory limit."""
    advice = f"Use fewer qubits. A circuit that is shallow, a star or a tree may fit on the default backend, {OURS}."
    if copies != WORKING_COPIES:
        advice = f"Backprop keeps a state for each gate. {advice}"
    require_memory(copies * state_bytes(name, n_wires), f"{name} with {n_wires} qubits", advice)


def samples_shot_by_shot(name: str) -> bool:
    """Whether a device is known to give samples in the order in which it drew them."""
    return name == OURS or name.startswith(("default.", "lightning."))


def short_name(device: Device) -> str:
    """The name that `qp.device` knows. Plugins on the older interface, such as Qiskit's, keep it apart."""
    return getattr(device, "short_name", device.name)


def _seed_options(name: str, seed: int) -> dict[str, object]:
    """The arguments that seed a simulator. Without them it would take its seed from NumPy's global generator."""
    if name == "cirq.simulator":
        return {"simulator": import_module("cirq").Simulator(seed=seed)}
    return {_SEED_ARGUMENTS[name]: seed} if name in _SEED_ARGUMENTS else {}


def open_device(name: str, wires: Sequence[Hashable] | None, seed: int) -> Device:
    """`qp.device(name)`, seeded if it takes a seed, with errors that say what to do."""
    try:
        return qp.device(name, wires=wires, **_seed_options(name, seed))
    except (DeviceError, ImportError) as error:
        family = name.split(".")[0]
        plugin = _PLUGINS.get(name) or _PLUGINS.get(family, "the PennyLane plugin that provides it")
        raise DeviceError(f"The backend {name!r} is not available. Check its name, or install {plugin}.") from error
    except TypeError as error:
        raise DeviceError(
            f"The backend {name!r} needs more than a name. Pass backend=qp.device({name!r}, wires=..., ...)."
        ) from error


def _imported(module: str, name: str) -> object:
    return getattr(import_module(module), name)


def _transformed(device: Device, transform: Transform, args: Sequence[object], kwargs: Mapping[str, object]) -> Device:
    return transform(device, *args, **kwargs)


def _is_lightning_state(value: object) -> bool:
    cls = type(value)
    return cls.__name__.endswith("StateVector") and cls.__module__.startswith("pennylane_lightning.")


class _PennyLanePickler(cloudpickle.Pickler):
    """Pickles those of PennyLane's objects that cannot be pickled as they are."""

    def reducer_override(self, value: object) -> object:
        """A function and its arguments that rebuild `value`, as `__reduce__` would give them."""
        if _is_lightning_state(value):
            return type(None), ()  # a device without its last state makes one anew
        if isinstance(value, Device) and hasattr(value, "original_device"):  # a device with a transform applied to it
            return _transformed, (value.original_device, value.transform, value.targs, value.tkwargs)
        if isinstance(value, Transform) and value.tape_transform.__module__.startswith("pennylane."):
            module = value.tape_transform.__module__
            name = value.tape_transform.__name__
            if getattr(import_module(module), name, None) is value:
                return _imported, (module, name)
        return super().reducer_override(value)


def pickled(value: object) -> bytes:
    """Pickle something that may hold functions, transforms or a device. A device keeps its options and its seed."""
    buffer = io.BytesIO()
    _PennyLanePickler(buffer).dump(value)
    return buffer.getvalue()

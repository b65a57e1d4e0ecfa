"""Any PennyLane circuit as a torch module."""

import copy
import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Concatenate, NamedTuple, ParamSpec, Self, TypeVar

import cloudpickle
import pennylane as qp
import torch
from torch import Tensor, nn

from pl_negsym.engines.limits import by_rows, can_branch, is_constant
from pl_negsym.plugin import export
from pl_negsym.plugin.backend import Backend, state_bytes
from pl_negsym.plugin.gates import as_tensor

_Arguments = ParamSpec("_Arguments")
_Module = TypeVar("_Module", bound=nn.Module)
_Result = TypeVar("_Result")


def eager(
    method: Callable[Concatenate[_Module, _Arguments], _Result],
) -> Callable[Concatenate[_Module, _Arguments], _Result]:
    """Keep a method out of `torch.compile` and of autocast.

    The compiler can trace neither a QNode nor the engines' choice of route, and angles need full precision.
    """

    @functools.wraps(method)
    def wrapper(self: _Module, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(wrapper)(self, *args, **kwargs)
        if torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"):
            with torch.autocast("cpu" if torch.is_autocast_enabled("cpu") else "cuda", enabled=False):
                return wrapper(self, *args, **kwargs)
        return method(self, *args, **kwargs)

    return wrapper


def as_real_tensor(x: Any, name: str = "x") -> Tensor:
    """A tensor, array, data frame or nested list as a tensor of real numbers."""
    x = as_tensor(x)
    if x.is_complex():
        raise TypeError(f"{name} must hold real numbers, but its dtype is {x.dtype}.")
    return x


class Usage(NamedTuple):
    """Circuits sent to a device, and their shots in all."""

    circuits: int
    shots: int


class _UserCircuit:
    """A user's function, and the transforms of the QNode that it came from. Lambdas pickle too."""

    def __init__(self, function: Callable[..., Any], transforms: Sequence[Any]) -> None:
        self.function, self.transforms = function, transforms

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(self.__dict__)

    def __setstate__(self, state: bytes) -> None:
        self.__dict__.update(cloudpickle.loads(state))


class QuantumModule(nn.Module):
    """A circuit with trainable weights, on any backend. It maps (..., features) to (..., results).

    It copies, pickles, follows `torch.manual_seed` and `functional_call`, and has right second derivatives.

    Args:
        circuit: A function `circuit(x, **weights)` that applies gates and returns measurements, or a QNode
            of one, whose device, shots, `diff_method` and transforms then are the defaults. Subclasses pass
            `None` and override `circuit`.
        weight_shapes: For each weight's name, its shape (it starts uniform on [0, 2 pi)) or its first value.
        wires: The number of wires, or their labels. Needed by devices that cannot infer them.
        broadcast: Whether `circuit` takes a whole batch, indexing features as `x[..., k]`. That is much
            faster than the default, one row at a time.
        backend: A PennyLane device or its name. `None` is `"negsym.qubit"`.
        shots: Shots for each circuit; `None` is exact.
        diff_method: As for `qp.QNode`.
        noise: A `Noise` or a `qp.NoiseModel`.
        device: As in torch.
        dtype: As in torch.

    Examples:
        >>> def circuit(x, angles):
        ...     qp.AngleEmbedding(x, wires=[0, 1])
        ...     qp.CRY(angles[0], wires=[0, 1])
        ...     return qp.expval(qp.Z(0)), qp.expval(qp.Z(1))
        >>> QuantumModule(circuit, {"angles": (1,)}, broadcast=True)(torch.rand(5, 2)).shape
        torch.Size([5, 2])
    """

    def __init__(
        self,
        circuit: Any,
        weight_shapes: Mapping[str, int | Sequence[int] | Tensor],
        *,
        wires: int | Sequence[Hashable] | None = None,
        broadcast: bool = False,
        backend: Any = None,
        shots: int | None = None,
        diff_method: str | None = "best",
        noise: Any = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        dtype = dtype or torch.get_default_dtype()
        if dtype not in (torch.float32, torch.float64):
            raise TypeError(f"dtype must be torch.float32 or torch.float64, not {dtype}.")
        transforms = []
        if isinstance(circuit, qp.QNode):
            if backend is None:
                backend, shots = circuit.device, shots or circuit.shots.total_shots
                diff_method = circuit.diff_method if diff_method == "best" else diff_method
            wires = circuit.device.wires if wires is None else wires
            circuit, transforms = circuit.func, list(circuit.compile_pipeline)
        self._user = None if circuit is None else _UserCircuit(circuit, transforms)
        self.broadcast = broadcast
        self.weight_names = tuple(weight_shapes)
        labels = range(wires) if isinstance(wires, int) else wires
        self._use(Backend(backend, labels, shots, diff_method, noise))
        for name, shape in weight_shapes.items():
            if isinstance(shape, Tensor):
                value = shape.detach().to(device=device, dtype=dtype, copy=True)
            else:
                value = 2 * math.pi * torch.rand(shape, device=device, dtype=dtype)
            self.register_parameter(name, nn.Parameter(value))

    def _has_layers(self) -> bool:
        """Whether `circuit` is one of our templates, which take a `Noise` and have an engine."""
        return False

    def _use(self, backend: Backend) -> None:
        """Adopt a backend. Subclasses extend this to refuse one that they cannot run on."""
        if not self._has_layers() and backend.layer_noise and backend.layer_noise.has_channels:
            raise ValueError("Noise acts after each layer, and this circuit names none. Pass a qp.NoiseModel.")
        self.backend = backend

    @property
    def shots(self) -> int | None:
        """Shots for each circuit. `with_backend` changes them."""
        return self.backend.shots

    @property
    def noise(self) -> Any:
        """The noise. `with_backend` changes it."""
        return self.backend.noise

    def circuit(self, *args: Any, **kwargs: Any) -> Any:
        """Apply the gates and return the measurements."""
        if self._user is None:
            raise NotImplementedError("Pass a circuit to QuantumModule, or override this method.")
        return self._user.function(*args, **kwargs)

    @property
    def qnode(self) -> Any:
        """`circuit` as a QNode on this module's backend, for `qp.draw`, `qp.specs` and transforms."""
        return self.backend.qnode(self.circuit, self._user.transforms if self._user else ())

    def with_backend(
        self, backend: Any, *, shots: int | None = None, diff_method: str | None = "best", noise: Any = None
    ) -> Self:
        """A module that shares these weights and runs elsewhere. This one stays as it is."""
        twin = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, dict | set) and name != "_parameters":
                vars(twin)[name] = copy.copy(value)
        twin._use(Backend(backend, self.backend.wires, shots, diff_method, noise))
        return twin

    def run_rows(self, circuit: Callable[..., Any], x: Tensor, *weights: Tensor) -> Tensor:
        """`circuit(x, *weights)` on the backend for rows x (rows, features), as (rows, results)."""
        backend, count = self.backend, len(x)
        if not count:
            return self.run_rows(circuit, x.new_zeros(1, x.shape[1]), *weights)[:0]
        inverse = None
        if not backend.shots and is_constant(x):
            x, inverse = x.detach().unique(dim=0, return_inverse=True)
        transforms = self._user.transforms if self._user else ()

        def piece(x: Tensor) -> Tensor:
            parts = [x] if self.broadcast else x.unbind()
            rows = len(x) // len(parts)
            results = [backend.run(circuit, part, *weights, rows=rows, transforms=transforms) for part in parts]
            return torch.cat([result.reshape(rows, -1) for result in results])

        if backend.backprop and self.broadcast:  # such a simulator keeps a state for each row and gate
            n_wires = len(backend.wires or ()) or x.shape[1]
            states = n_wires + sum(weight.numel() for weight in weights) if torch.is_grad_enabled() else 3
            result = by_rows(piece, x, states * state_bytes(backend.name, n_wires), costly=True)
        else:
            result = piece(x)
        return result if inverse is None else result[inverse]

    @eager
    def forward(self, x: Any) -> Tensor:
        """(..., features) -> (..., results): all measurements, flattened and joined."""
        weights = [getattr(self, name) for name in self.weight_names]
        x = as_real_tensor(x).to(weights[0] if weights else torch.empty(0))
        if not x.ndim:
            raise ValueError("x must have shape (..., features), but it is a scalar.")
        if can_branch() and not x.isfinite().all():
            raise ValueError("x holds NaN or infinity. Fill in or drop those rows.")

        def circuit(x: Tensor, *weights: Tensor) -> Any:
            return self.circuit(x, **dict(zip(self.weight_names, weights, strict=True)))

        result = self.run_rows(circuit, x.reshape(-1, x.shape[-1]), *weights)
        return result.reshape(*x.shape[:-1], result.shape[-1]).to(x.dtype)

    def cost(self, *inputs: Any, gradient: bool = False) -> Usage:
        """What `self(*inputs)`, and with `gradient` its backward pass, would send to the device. Nothing is sent.

        For a whole model or training step, use `count_circuits`.
        """

        def step(twin: nn.Module) -> None:
            with torch.set_grad_enabled(gradient):
                output = twin(*inputs)
                if gradient:
                    output.sum().backward()

        return count_circuits(self, step)

    def to_qasm(self, *args: Any, **kwargs: Any) -> str:
        """`circuit(*args, **kwargs)` with the module's weights and without noise, as OpenQASM 2.

        Qubit k is wire k. Each is turned to the basis in which it is measured, then read into bit k.
        """
        weights = {name: getattr(self, name) for name in self.weight_names}
        quiet = self.with_backend(None)
        return export.to_qasm(quiet.qnode, self.backend.wires, *args, **(weights | kwargs))

    def extra_repr(self) -> str:
        settings = {"backend": self.backend.name, "shots": self.shots, "noise": self.noise}
        return ", ".join(f"{name}={value!r}" for name, value in settings.items() if value is not None)


def count_circuits(model: _Module, step: Callable[[_Module], object]) -> Usage:
    """What `step(model)` would send to the devices of all the `QuantumModule`s in `model`.

    The step runs on a copy whose device only counts, so nothing is sent and the model stays as it is.
    """
    twin, counter = copy.deepcopy(model), qp.device("null.qubit")
    for module in twin.modules():
        if isinstance(module, QuantumModule):
            module._use(Backend(counter, module.backend.wires, module.shots, module.backend.diff_method, None))
    with qp.Tracker(counter) as tracker, torch.random.fork_rng([]):
        step(twin)
    return Usage(tracker.totals.get("executions", 0), tracker.totals.get("shots", 0))

"""Any PennyLane circuit as a torch module."""

import copy
import inspect
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from numbers import Integral
from typing import Any, Self, TypeVar

import cloudpickle
import pennylane as qp
import torch
from torch import Tensor, nn

from pl_negsym.engines.limits import by_rows, is_constant
from pl_negsym.hardware.executable import import_qiskit
from pl_negsym.hardware.jobs import Pub
from pl_negsym.hardware.usage import Usage, total
from pl_negsym.plugin import qasm
from pl_negsym.plugin.backend import Backend
from pl_negsym.plugin.counting import CountedJobs, stand_in_for
from pl_negsym.plugin.options import KEEP, Keep, qnode_options, total_shots, without_gradient_options
from pl_negsym.plugin.results import result_dtype
from pl_negsym.plugin.simulators import pickled, state_bytes
from pl_negsym.randomness import current_generator, seeded
from pl_negsym.tensors import as_real_tensor, check_values, eager

_Module = TypeVar("_Module", bound=nn.Module)

Initialiser = Callable[[Tensor], Tensor] | Tensor


def _check_finite(x: Tensor) -> None:
    if not math.isfinite(x.sum()) and not x.isfinite().all():  # the sum is faster, but it can overflow
        raise ValueError("x holds NaN or infinity. Fill in or drop those rows.")


def _first_value(name: str, shape: Sequence[int], initialiser: Initialiser | None, empty: Tensor) -> Tensor:
    """A weight's first value, with the dtype and device of `empty`."""
    value = empty.new_empty(tuple(shape))
    if initialiser is None:
        return 2 * math.pi * value.uniform_(generator=current_generator(value.device))
    given = initialiser if isinstance(initialiser, Tensor) else initialiser(value)
    if not isinstance(given, Tensor) or given.shape != value.shape:
        raise ValueError(f"init_method must give {name} a tensor of shape {tuple(shape)}, but it gives {given!r:.80}.")
    return value.copy_(given.detach())


def _takes_no_batch(error: ValueError) -> bool:
    """Whether this is how `qp.BasisEmbedding` and `qp.BasisState` refuse a batch."""
    return str(error).startswith("State must be one-dimensional")


class _UserCircuit:
    """A user's function, and the transforms of the QNode that it came from. Lambdas pickle too."""

    def __init__(self, function: Callable[..., Any], transforms: Sequence[Any]) -> None:
        self.function, self.transforms = function, transforms

    @property
    def parameter_names(self) -> list[str]:
        return list(inspect.signature(self.function).parameters)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __getstate__(self) -> bytes:
        return pickled(self.__dict__)

    def __setstate__(self, state: bytes) -> None:
        self.__dict__.update(cloudpickle.loads(state))


def _backend_for(qnode: Any, device: Any, wires: Any, shots: int | None, diff_method: Any, noise: Any) -> Backend:
    """The backend that a module's arguments ask for. A QNode's settings stand in for those that were not given."""
    if isinstance(wires, Integral):
        wires = range(int(wires))
    if qnode is None:
        return Backend(
            device, wires, KEEP if shots is None else shots, "best" if diff_method is KEEP else diff_method, noise
        )
    options = qnode_options(qnode)
    if diff_method is KEEP:
        diff_method = qnode.diff_method
    elif diff_method != qnode.diff_method:
        options = without_gradient_options(options)
    if shots is None:
        shots = total_shots(qnode.shots)
    return Backend(
        qnode.device if device is None else device,
        qnode.device.wires if wires is None else wires,
        KEEP if shots is None and device is not None else shots,
        diff_method,
        noise,
        options,
    )


class QuantumModule(nn.Module):
    """A circuit with trainable weights, on any backend. It maps (..., features) to (..., results).

    It copies, pickles, follows `torch.manual_seed` and `functional_call`, and has right second derivatives.

    Args:
        circuit: A function `circuit(x, **weights)` that applies gates and returns measurements, or a QNode
            of one, whose device, shots, transforms and other settings then are the defaults. The input is its
            first argument that is no weight. Subclasses pass `None` and override `circuit`.
        weight_shapes: For each weight's name, its shape or its first value. If the input is called `inputs`, as
            for `TorchLayer`, the shape `1` means a scalar.
        init_method: A function from `torch.nn.init`, or a dict with such a function or a tensor for each weight.
            By default they start uniform on [0, 2 pi).
        wires: The number of wires, or their labels. Needed by devices that cannot infer them.
        broadcast: Whether `circuit` takes a whole batch, indexing features as `x[..., k]`. That is much
            faster than the default, one row at a time.
        backend: A PennyLane device or its name, or a Qiskit backend. `None` is `"negsym.qubit"`.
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
        init_method: Callable[[Tensor], Tensor] | Mapping[str, Initialiser] | None = None,
        *,
        wires: int | Sequence[Hashable] | None = None,
        broadcast: bool = False,
        backend: Any = None,
        shots: int | None = None,
        diff_method: Any = KEEP,
        noise: Any = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        dtype = dtype or torch.get_default_dtype()
        if dtype not in (torch.float32, torch.float64):
            raise TypeError(f"dtype must be torch.float32 or torch.float64, not {dtype}.")
        qnode = circuit if isinstance(circuit, qp.QNode) else None
        if qnode is not None:
            self._user: _UserCircuit | None = _UserCircuit(qnode.func, list(qnode.compile_pipeline))
        else:
            self._user = None if circuit is None else _UserCircuit(circuit, [])
        self.broadcast = broadcast
        self.weight_names = tuple(weight_shapes)
        self._use(_backend_for(qnode, backend, wires, shots, diff_method, noise))
        self._add_weights(weight_shapes, init_method, torch.empty(0, device=device, dtype=dtype))

    def _add_weights(self, shapes: Mapping[str, Any], init_method: Any, empty: Tensor) -> None:
        if isinstance(init_method, Mapping) and init_method.keys() != shapes.keys():
            raise ValueError(f"init_method must name the weights {list(shapes)}, but it names {list(init_method)}.")
        follows_torch_layer = bool(shapes) and self._user is not None and "inputs" in self._user.parameter_names
        for name, shape in shapes.items():
            initialiser = init_method[name] if isinstance(init_method, Mapping) else init_method
            if isinstance(shape, Tensor):
                if initialiser is not None:
                    raise ValueError(f"{name} has both a first value and an init_method. Give its shape instead.")
                initialiser, shape = shape, shape.shape
            elif isinstance(shape, Integral):
                shape = () if shape == 1 and follows_torch_layer else (shape,)
            self.register_parameter(name, nn.Parameter(_first_value(name, shape, initialiser, empty)))

    def _has_layers(self) -> bool:
        """Whether `circuit` is one of our templates, which have layers and an engine of their own."""
        return False

    def _use(self, backend: Backend) -> None:
        """Adopt a backend. Subclasses extend this to refuse one that they cannot run on."""
        if not self._has_layers() and backend.plain_noise.places.after_layer:
            raise ValueError("Noise with per='layer' needs layers, and this circuit names none. Use per='gate'.")
        self.backend = backend

    @property
    def shots(self) -> int | None:
        """Shots for each circuit. `with_backend` changes them."""
        return self.backend.shots

    @property
    def noise(self) -> Any:
        """The noise. `with_backend` changes it."""
        return self.backend.noise

    @property
    def wires(self) -> Sequence[Hashable] | None:
        """The wires of `circuit`, if they are known."""
        return self.backend.wires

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
        self,
        backend: Any,
        *,
        shots: int | Keep | None = KEEP,
        diff_method: Any = KEEP,
        noise: Any = KEEP,
        **options: Any,
    ) -> Self:
        """A module that shares these weights and runs elsewhere. This one stays as it is.

        It keeps the settings that you leave out, and `None` removes one. `options` are further arguments of
        `qp.QNode`, such as `gradient_kwargs`. Those that belong to one `diff_method` go when you name another.
        """
        twin = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, dict | set) and name != "_parameters":
                vars(twin)[name] = copy.copy(value)
        twin._use(self.backend.replace(backend, shots=shots, diff_method=diff_method, noise=noise, **options))
        return twin

    def run_rows(self, circuit: Callable[..., Any], x: Tensor, *weights: Tensor) -> Tensor:
        """`circuit(x, *weights)` on the backend for rows x (rows, features), as (rows, results)."""
        backend, count = self.backend, len(x)
        if not count:  # only the shape is wanted, which is not worth a job
            unbilled = self.with_backend(CountedJobs(backend).backend.device) if backend.is_remote else self
            return unbilled.run_rows(circuit, x.new_zeros(1, x.shape[1]), *weights)[:0]
        inverse = None
        # Where our engines take a batch whole, finding the repeated rows would cost more than it saves.
        if not backend.shots and not (backend.direct and self.broadcast) and is_constant(x):
            x, inverse = x.detach().unique(dim=0, return_inverse=True)
        transforms = self._user.transforms if self._user else ()

        def piece(x: Tensor) -> Tensor:
            if self.broadcast:
                try:
                    return backend.run(circuit, x, *weights, rows=len(x), transforms=transforms)
                except ValueError as error:
                    if not _takes_no_batch(error):
                        raise
            return backend.run_each(circuit, x, *weights, transforms=transforms)

        # Other simulators keep a state for each row and gate.
        if backend.backprop and self.broadcast and not backend.is_ours:
            n_wires = len(backend.wires or ()) or x.shape[1]
            states = n_wires + sum(weight.numel() for weight in weights) if torch.is_grad_enabled() else 3
            result = by_rows(piece, x, states * state_bytes(backend.name, n_wires), costly=True)
        else:
            result = piece(x)
        return result if inverse is None else result[inverse]

    def _input(self, x: Any) -> Tensor:
        """`x` with the weights' dtype and device."""
        x = as_real_tensor(x).to(getattr(self, self.weight_names[0]) if self.weight_names else torch.empty(0))
        if not x.ndim:
            raise ValueError("x must have shape (..., features), but it is a scalar.")
        check_values(x, _check_finite)
        return x

    def call_circuit(self, function: Callable[..., Any], x: Any, weights: Mapping[str, Any]) -> Any:
        """`function`, which has the signature of `circuit`, on an input and weights."""
        names = self._user.parameter_names if self._user else []
        if names and names[0] in weights:
            return function(**{next(name for name in names if name not in weights): x}, **weights)
        return function(x, **weights)

    @eager
    def forward(self, x: Any) -> Tensor:
        """(..., features) -> (..., results): all measurements, flattened and joined. A state stays complex."""
        x = self._input(x)

        def circuit(x: Tensor, *weights: Tensor) -> Any:
            return self.call_circuit(self.circuit, x, dict(zip(self.weight_names, weights, strict=True)))

        weights = [getattr(self, name) for name in self.weight_names]
        try:
            result = self.run_rows(circuit, x.reshape(-1, x.shape[-1]), *weights)
        except IndexError as error:
            if not self.broadcast:
                error.add_note("The circuit gets one row at a time. If it expects a batch, pass broadcast=True.")
            raise
        return result.reshape(*x.shape[:-1], result.shape[-1]).to(result_dtype(result, x.dtype))

    def _sent_for(self, *inputs: Any) -> Tensor:
        """The call that `cost` and `to_qiskit` are about."""
        return self(*inputs)

    def cost(self, *inputs: Any, gradient: bool = False) -> Usage:
        """What `self(*inputs)`, and with `gradient` its backward pass, would send to the device. Nothing is sent.

        For a whole model or training step, use `count_circuits`.
        """

        @torch.inference_mode(False)
        def step(twin: Self) -> None:
            # Copies, so that no gradient reaches the layers that made the input.
            own = [x.detach().clone().requires_grad_(x.requires_grad) if isinstance(x, Tensor) else x for x in inputs]
            with torch.set_grad_enabled(gradient):
                output = twin._sent_for(*own)
                if gradient:
                    output.sum().backward()

        return count_circuits(self, step)

    def to_qiskit(self, *inputs: Any) -> list[Pub]:
        """What `self(*inputs)` would send to a Qiskit backend: compiled, parametrised circuits with their values.

        On a Qiskit backend they are in its own gates, and ready for its `SamplerV2`. On any other, they are for no
        device in particular. Most models give one circuit. Bit k holds the k-th of the wires that it measures.
        """
        stand_in = CountedJobs(self.backend)
        twin = copy.copy(self)
        twin._use(stand_in.backend)
        with torch.no_grad():
            twin._sent_for(*inputs)
        return stand_in.pubs

    def to_qasm3(self, *inputs: Any) -> str:
        """The circuit of `to_qiskit` as OpenQASM 3, with an `input` for each parameter. A `QNN` needs no `x` for it."""
        pub, *others = self.to_qiskit(*inputs)
        if others:
            raise ValueError(
                f"OpenQASM holds one circuit, but this takes {1 + len(others)}. Pass each circuit of to_qiskit to "
                "qiskit.qasm3.dumps."
            )
        return import_qiskit("qiskit.qasm3").dumps(pub.circuit)

    def _export(self, call: Callable[[Any], Any]) -> str:
        """`call(circuit)` as OpenQASM, where `circuit` has the user's transforms but no noise."""
        quiet = copy.copy(self)
        quiet._use(Backend(None, self.wires, self.shots))
        return qasm.to_qasm(lambda: call(qp.workflow.construct_tape(quiet.qnode, level="user")), self.wires)

    def to_qasm(self, *args: Any, **kwargs: Any) -> str:
        """`circuit(*args, **kwargs)` with the module's weights and without noise, as OpenQASM 2.

        Qubit k is wire k, or the k-th of the module's `wires`. Each is turned to the basis in which it is
        measured, then read into bit k.
        """
        weights = {name: getattr(self, name) for name in self.weight_names} | kwargs
        if len(args) == 1 and self.weight_names:
            return self._export(lambda circuit: self.call_circuit(circuit, self._input(args[0]), weights))
        return self._export(lambda circuit: circuit(*args, **weights))

    def architecture(self) -> dict[str, Any]:
        """The settings that `save` and checkpoints compare. Our own models give their constructor's arguments."""
        return {"shots": self.shots, "noise": self.noise}

    def extra_repr(self) -> str:
        settings = {"backend": self.backend.name, "shots": self.shots, "noise": self.noise}
        return ", ".join(f"{name}={value!r}" for name, value in settings.items() if value is not None)


def count_circuits(model: _Module, step: Callable[[_Module], object]) -> Usage:
    """What `step(model)` would send to the devices of all the `QuantumModule`s in `model`.

    The step runs on a copy whose device only counts, so nothing is sent and the model stays as it is.
    """
    stand_ins = []
    with seeded(0), torch.inference_mode(False):
        twin = copy.deepcopy(model)
        for module in twin.modules():
            if isinstance(module, QuantumModule):
                stand_ins.append(stand_in_for(module.backend))
                module._use(stand_ins[-1].backend)
        step(twin)
    return total([own.usage for own in stand_ins if own.usage.circuits])

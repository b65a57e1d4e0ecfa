"""Any PennyLane circuit as a torch module.

`QuantumModule` is also the base of `QNN` and `BornMachine`. It gives them their backend, their cost and their export.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Self, TypeVar

import pennylane as qp
import torch
from numpy.typing import ArrayLike
from pennylane.typing import TensorLike
from torch import Tensor, nn

from pl_negsym.engines.limits import by_rows
from pl_negsym.engines.shortcuts import is_constant
from pl_negsym.hardware.executable import import_qiskit
from pl_negsym.hardware.jobs import Pub
from pl_negsym.hardware.usage import Usage, total
from pl_negsym.nn.backend_settings import BackendLike, NoiseLike, WiresLike, backend_for_function, backend_for_qnode
from pl_negsym.nn.user_circuit import InitMethod, UserCircuit, WeightShapes, initial_weights
from pl_negsym.plugin import qasm
from pl_negsym.plugin.backend import Backend
from pl_negsym.plugin.dry_run import CountedJobs, stand_in_for
from pl_negsym.plugin.options import KEEP, DiffMethod, Keep
from pl_negsym.plugin.other_devices import state_bytes
from pl_negsym.plugin.results import result_dtype
from pl_negsym.randomness import seeded
from pl_negsym.tensors import as_real_tensor, check_values, eager
from pl_negsym.torch_private import PARAMETERS_ATTRIBUTE

_Module = TypeVar("_Module", bound=nn.Module)
_Result = TypeVar("_Result")

_STATES_WITHOUT_GRADIENT = 3  # a rough count of the states that a simulator holds for a row while it applies a gate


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
        backend: A PennyLane device or its name, or a Qiskit backend. By default a function runs on `"negsym.qubit"`,
            and a QNode stays on its own device.
        shots: Shots for each circuit; `None` is exact.
        diff_method: As for `qp.QNode`.
        noise: A `Noise` or a `qp.NoiseModel`.
        device: The torch device of the weights.
        dtype: The dtype of the weights: `torch.float32` or `torch.float64`.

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
        circuit: Callable[..., object] | qp.QNode | None,
        weight_shapes: WeightShapes,
        init_method: InitMethod = None,
        *,
        wires: WiresLike = None,
        broadcast: bool = False,
        backend: BackendLike = None,
        shots: int | None = None,
        diff_method: DiffMethod | Keep = KEEP,
        noise: NoiseLike = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        dtype = dtype or torch.get_default_dtype()
        if dtype not in (torch.float32, torch.float64):
            raise TypeError(f"dtype must be torch.float32 or torch.float64, not {dtype}.")
        self._user_circuit = None if circuit is None else UserCircuit(circuit)
        self.broadcast = broadcast
        self.weight_names = tuple(weight_shapes)

        if isinstance(circuit, qp.QNode):
            self._use_backend(backend_for_qnode(circuit, backend, wires, shots, diff_method, noise))
        else:
            self._use_backend(backend_for_function(backend, wires, shots, diff_method, noise))

        prototype = torch.empty(0, device=device, dtype=dtype)
        for name, value in initial_weights(self._user_circuit, weight_shapes, init_method, prototype).items():
            self.register_parameter(name, nn.Parameter(value))

    # The circuit

    def circuit(self, *args: Any, **kwargs: Any) -> object:
        """Apply the gates and return the measurements, as a quantum function does inside a QNode.

        Args:
            *args: The arguments of the function that the module was given.
            **kwargs: Its keyword arguments.
        """
        if self._user_circuit is None:
            raise NotImplementedError("Pass a circuit to QuantumModule, or override this method.")
        return self._user_circuit.function(*args, **kwargs)

    @property
    def qnode(self) -> qp.QNode:
        """`circuit` as a QNode on this module's backend, for `qp.draw`, `qp.specs` and transforms."""
        return self.backend.qnode(self.circuit, self._transforms())

    def call_circuit(self, function: Callable[..., _Result], x: TensorLike, weights: Mapping[str, object]) -> _Result:
        """Call a function that has the signature of `circuit`, with the input in the place where `circuit` takes it.

        Args:
            function: `circuit` itself, or a function that wraps it.
            x: The input. It goes to the first argument that is no weight.
            weights: The weights, by name.
        """
        names = self._user_circuit.parameter_names if self._user_circuit else []
        if names and names[0] in weights:
            input_name = next(name for name in names if name not in weights)
            return function(**{input_name: x}, **weights)
        return function(x, **weights)

    def _transforms(self) -> Sequence[qp.transforms.core.BoundTransform]:
        return self._user_circuit.transforms if self._user_circuit else ()

    def _is_template(self) -> bool:
        """Whether `circuit` is one of this package's templates, which have layers and an engine of their own."""
        return False

    # Running it

    @eager
    def forward(self, x: ArrayLike) -> Tensor:
        """Run the circuit on each row of `x`.

        Args:
            x: The inputs (..., features).

        Returns:
            All the measurements, flattened and joined: (..., results). A state stays complex.
        """
        x = self._checked_input(x)

        def circuit(rows: Tensor, *weights: Tensor) -> object:
            named_weights = dict(zip(self.weight_names, weights, strict=True))
            return self.call_circuit(self.circuit, rows, named_weights)

        weights = [getattr(self, name) for name in self.weight_names]
        try:
            results = self.run_rows(circuit, x.reshape(-1, x.shape[-1]), *weights)
        except IndexError as error:
            if not self.broadcast:
                error.add_note("The circuit gets one row at a time. If it expects a batch, pass broadcast=True.")
            raise
        results = results.reshape(*x.shape[:-1], results.shape[-1])
        return results.to(result_dtype(results, x.dtype))

    def _checked_input(self, x: ArrayLike) -> Tensor:
        """`x` as a finite tensor with the weights' dtype and device."""
        prototype = getattr(self, self.weight_names[0]) if self.weight_names else torch.empty(0)
        x = as_real_tensor(x).to(prototype)
        if x.ndim == 0:
            raise ValueError("x must have shape (..., features), but it is a scalar.")
        check_values(x, _check_finite)
        return x

    def run_rows(self, circuit: Callable[..., object], x: Tensor, *weights: Tensor) -> Tensor:
        """Run a quantum function on this module's backend, for each row of `x`.

        Args:
            circuit: A function `circuit(x, *weights)` that applies gates and returns measurements.
            x: The inputs (rows, features).
            *weights: The further arguments of `circuit`, which all the rows share.

        Returns:
            The measurements, flattened and joined: (rows, results).
        """
        backend = self.backend
        if len(x) == 0:  # one row of zeros shows the shape of the results, which is no reason to send a job
            local = self.with_backend(CountedJobs(backend).backend.device) if backend.is_remote else self
            return local.run_rows(circuit, x.new_zeros(1, x.shape[1]), *weights)[:0]

        # Where our engines take a batch whole, finding the repeated rows would cost more than it saves.
        is_one_fast_batch = backend.skips_tape and self.broadcast
        if backend.shots or is_one_fast_batch or not is_constant(x):
            return self._run_in_pieces(circuit, x, weights)
        distinct_rows, index_of_row = x.detach().unique(dim=0, return_inverse=True)
        return self._run_in_pieces(circuit, distinct_rows, weights)[index_of_row]

    def _run_in_pieces(self, circuit: Callable[..., object], x: Tensor, weights: Sequence[Tensor]) -> Tensor:
        """Split a batch that would fill the memory of another simulator, which keeps a state for each row and gate."""
        backend = self.backend
        keeps_states = backend.backprop and self.broadcast and not backend.is_ours
        if not keeps_states:
            return self._run_batch(circuit, x, weights)

        n_wires = len(backend.wires or ()) or x.shape[1]
        if torch.is_grad_enabled():  # count a gate for each wire's input, and one for each weight
            n_states = n_wires + sum(weight.numel() for weight in weights)
        else:
            n_states = _STATES_WITHOUT_GRADIENT
        row_bytes = n_states * state_bytes(backend.name, n_wires)
        return by_rows(lambda rows: self._run_batch(circuit, rows, weights), x, row_bytes, costly=True)

    def _run_batch(self, circuit: Callable[..., object], x: Tensor, weights: Sequence[Tensor]) -> Tensor:
        """Give the circuit all the rows at once if it can take them, and otherwise one at a time."""
        transforms = self._transforms()
        if self.broadcast:
            try:
                return self.backend.run(circuit, x, *weights, rows=len(x), transforms=transforms)
            except ValueError as error:
                if not _is_refusal_of_batch(error):
                    raise
        return self.backend.run_each(circuit, x, *weights, transforms=transforms)

    # Where it runs

    @property
    def shots(self) -> int | None:
        """The shots for each circuit, or `None` if results are exact. `with_backend` changes them."""
        return self.backend.shots

    @property
    def noise(self) -> NoiseLike:
        """The noise that is added to the circuit. `with_backend` changes it."""
        return self.backend.noise

    @property
    def wires(self) -> Sequence[Hashable] | None:
        """The wires of `circuit`, if they are known."""
        return self.backend.wires

    def with_backend(
        self,
        backend: BackendLike | Keep,
        *,
        shots: int | Keep | None = KEEP,
        diff_method: DiffMethod | Keep = KEEP,
        noise: NoiseLike | Keep = KEEP,
        **options: object,
    ) -> Self:
        """A module that shares these weights and runs elsewhere. This one stays as it is.

        It keeps the settings that you leave out, and `None` removes one.

        Args:
            backend: A PennyLane device or its name, or a Qiskit backend. `None` is `"negsym.qubit"`.
            shots: Shots for each circuit; `None` is exact.
            diff_method: As for `qp.QNode`.
            noise: A `Noise` or a `qp.NoiseModel`.
            **options: Further arguments of `qp.QNode`, such as `gradient_kwargs`. Those that belong to one
                `diff_method` are dropped when you name another.
        """
        twin = copy.copy(self)
        # torch keeps hooks, buffers and submodules in dicts and sets. Only the dict of parameters stays shared.
        for name, value in vars(self).items():
            if isinstance(value, dict | set) and name != PARAMETERS_ATTRIBUTE:
                vars(twin)[name] = copy.copy(value)
        twin._use_backend(self.backend.replace(backend, shots=shots, diff_method=diff_method, noise=noise, **options))
        return twin

    def _use_backend(self, backend: Backend) -> None:
        """Adopt a backend. Subclasses extend this to refuse one that they cannot run on."""
        if not self._is_template() and backend.plain_noise.places.after_layer:
            raise ValueError("Noise with per='layer' needs layers, and this circuit names none. Use per='gate'.")
        self.backend = backend

    # Cost and export

    def cost(self, *inputs: ArrayLike, gradient: bool = False) -> Usage:
        """Count the circuits, shots and jobs that a call would send to the device. Nothing is sent.

        For a whole model or training step, use `count_circuits`.

        Args:
            *inputs: The arguments of the call, as in `module(*inputs)`.
            gradient: Count the backward pass too.
        """

        @torch.inference_mode(False)
        def step(twin: Self) -> None:
            leaves = [_as_leaf(x) for x in inputs]
            with torch.set_grad_enabled(gradient):
                output = twin._call_device(*leaves)
                if gradient:
                    output.sum().backward()

        return count_circuits(self, step)

    def to_qiskit(self, *inputs: ArrayLike) -> list[Pub]:
        """What a call would send to a Qiskit backend: compiled, parametrised circuits with their values.

        On a Qiskit backend they are in its own gates, and ready for its `SamplerV2`. On any other, they are for no
        device in particular. Most models give one circuit. Bit k holds the k-th of the wires that it measures.

        Args:
            *inputs: The arguments of the call, as in `module(*inputs)`.
        """
        stand_in = CountedJobs(self.backend)
        twin = copy.copy(self)
        twin._use_backend(stand_in.backend)
        with torch.no_grad():
            twin._call_device(*inputs)
        return stand_in.pubs

    def to_qasm3(self, *inputs: ArrayLike) -> str:
        """The circuit of `to_qiskit` as OpenQASM 3, with an `input` for each parameter.

        Args:
            *inputs: As for `to_qiskit`. A `QNN` needs none.
        """
        pub, *others = self.to_qiskit(*inputs)
        if others:
            raise ValueError(
                f"OpenQASM holds one circuit, but this takes {1 + len(others)}. Pass each circuit of to_qiskit to "
                "qiskit.qasm3.dumps."
            )
        return import_qiskit("qiskit.qasm3").dumps(pub.circuit)

    def to_qasm(self, *args: Any, **kwargs: Any) -> str:
        """The circuit with the module's weights and without noise, as OpenQASM 2.

        Qubit k is wire k, or the k-th of the module's `wires`. Each is turned to the basis in which it is
        measured, then read into bit k.

        Args:
            *args: The arguments of `circuit` that are no weights. Usually that is one row `x`.
            **kwargs: Its keyword arguments. One with the name of a weight takes that weight's place.
        """
        weights = {name: getattr(self, name) for name in self.weight_names} | kwargs
        if len(args) == 1 and self.weight_names:
            return self._as_qasm(lambda make_tape: self.call_circuit(make_tape, self._checked_input(args[0]), weights))
        return self._as_qasm(lambda make_tape: make_tape(*args, **weights))

    def _call_device(self, *inputs: ArrayLike) -> Tensor:
        """Make the call whose circuits `cost` counts and `to_qiskit` exports."""
        return self(*inputs)

    def _as_qasm(self, call: Callable[[Callable[..., qp.tape.QuantumScript]], qp.tape.QuantumScript]) -> str:
        """The tape of `call(make_tape)` as OpenQASM 2, with the user's transforms but no noise.

        `make_tape` takes the arguments of `circuit`, and returns its tape.
        """
        noiseless = copy.copy(self)
        noiseless._use_backend(Backend(None, self.wires, self.shots))
        return qasm.to_qasm(lambda: call(qp.workflow.construct_tape(noiseless.qnode, level="user")), self.wires)

    # Saving and printing

    def architecture(self) -> dict[str, Any]:
        """The settings that `save` and checkpoints compare. Our own models give their constructor's arguments."""
        return {"shots": self.shots, "noise": self.noise}

    def extra_repr(self) -> str:
        """The settings that `print(module)` shows."""
        settings = {"backend": self.backend.name, "shots": self.shots, "noise": self.noise}
        return ", ".join(f"{name}={value!r}" for name, value in settings.items() if value is not None)


def count_circuits(model: _Module, step: Callable[[_Module], object]) -> Usage:
    """Count the circuits, shots and jobs that some work would send to the devices of all of a model's circuits.

    The work runs on a copy whose devices only count, so nothing is sent and the model stays as it is.

    Args:
        model: A `QuantumModule`, or any module that holds some.
        step: A function that does the work on the copy that it is given, such as a forward and a backward pass.
    """
    stand_ins = []
    with seeded(0), torch.inference_mode(False):  # the seed leaves the caller's random numbers as they were
        twin = copy.deepcopy(model)
        for module in twin.modules():
            if isinstance(module, QuantumModule):
                stand_in = stand_in_for(module.backend)
                module._use_backend(stand_in.backend)
                stand_ins.append(stand_in)
        step(twin)
    usages = [stand_in.usage for stand_in in stand_ins]
    return total([usage for usage in usages if usage.circuits])


def _check_finite(x: Tensor) -> None:
    if not math.isfinite(x.sum()) and not x.isfinite().all():  # the sum is faster, but it can overflow
        raise ValueError("x holds NaN or infinity. Fill in or drop those rows.")


def _is_refusal_of_batch(error: ValueError) -> bool:
    """Whether this is how `qp.BasisEmbedding` and `qp.BasisState` refuse a batch."""
    return str(error).startswith("State must be one-dimensional")


def _as_leaf(x: ArrayLike) -> ArrayLike:
    """A copy of a tensor, through which no gradient reaches the layers that made it. Anything else stays as it is."""
    if not isinstance(x, Tensor):
        return x
    return x.detach().clone().requires_grad_(x.requires_grad)

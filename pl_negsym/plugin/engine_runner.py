"""Asking the router for quantities of a circuit that has been read, and answering in the user's own kind of array."""

import functools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
import pennylane as qp
import torch
from autograd.tracer import Box, getval
from pennylane.exceptions import DeviceError
from pennylane.typing import TensorLike
from torch import Tensor

from pl_negsym.circuit import Circuit
from pl_negsym.circuit.quantities import Density, Expectations, MeanSquare, Quantity, State
from pl_negsym.circuit.structure import basis_change_gates
from pl_negsym.engines.choose import Job, NoEngine, Options, Route, choose
from pl_negsym.engines.limits import SizeError
from pl_negsym.engines.program import Workload
from pl_negsym.hardware.executable import DoesNotFit
from pl_negsym.hardware.prediction import predicted_route
from pl_negsym.plugin import foreign
from pl_negsym.plugin.engine_input import Reading
from pl_negsym.tensors import accelerator_of

# Wires that are measured in the basis of X or Y, each with that letter. They are rotated to Z after the last gate.
BasisChanges = tuple[tuple[int, str], ...]

_CPU = torch.device("cpu")


class CircuitTooCostly(SizeError, DeviceError):
    """Every engine that takes a circuit would pass the limit on memory or on time."""


def choose_route(job: Job, labels: Sequence[Hashable] = (), subject: str = "") -> Route:
    """The router's choice of an engine, or its refusal as the error that PennyLane's users expect of a device.

    Args:
        job: The circuit, and what is wanted of it.
        labels: The user's label for each wire, for the text of a refusal.
        subject: What a refusal calls the circuit.
    """
    try:
        if job.options.calibration is not None:
            return predicted_route(job, subject)
        return choose(job, labels, subject)
    except SizeError as error:
        raise CircuitTooCostly(str(error)) from None
    except (NoEngine, DoesNotFit) as error:
        raise DeviceError(str(error)) from None


def interface_of(values: Iterable[TensorLike]) -> str:
    """The library whose arrays some values are: `"torch"`, `"jax"`, `"autograd"` or `"numpy"`."""
    classes = set(map(type, values))
    if any(issubclass(cls, Tensor) for cls in classes):
        return "torch"
    if any(cls.__module__.startswith("jax") for cls in classes):
        return "jax"
    if any(issubclass(cls, Box | qp.numpy.tensor) for cls in classes):
        return "autograd"
    return "numpy"


def basis_changes_for(bases: Mapping[int, str]) -> BasisChanges:
    """The changes of basis that measure each of some wires in its own basis."""
    return tuple(sorted((wire, basis) for wire, basis in bases.items() if basis != "Z"))


@functools.lru_cache(maxsize=256)
def with_basis_changes(circuit: Circuit, changes: BasisChanges) -> Circuit:
    """A circuit, followed by the gates that make these changes of basis."""
    if not changes:
        return circuit
    return Circuit(circuit.n_wires, lambda: [*circuit.gates, *basis_change_gates(dict(changes))])


class Runner:
    """Computes quantities of one circuit at its values, on the engine that the router chooses.

    Args:
        reading: The circuit and its values.
        options: The user's say in the choice of an engine.
        interface: The library whose arrays come back; see `interface_of`.
        dtype: The precision. JAX has its own.
    """

    def __init__(self, reading: Reading, options: Options, interface: str, dtype: torch.dtype) -> None:
        self.reading = reading
        self.rows = reading.batch or 1
        self.interface = interface
        self._options = options
        self._dtype = dtype

    def __call__(
        self, quantities: Sequence[Quantity], changes: BasisChanges = (), extra_values: Sequence[TensorLike] = ()
    ) -> list[TensorLike]:
        """Each quantity, with the rows first. The `extra_values` become the last arrays among the parameters."""
        values = [*self.reading.values, *extra_values]
        if self.interface in ("jax", "autograd"):
            return self._through_foreign(tuple(quantities), changes, values)
        tensors = [value for value in values if isinstance(value, Tensor)]
        gradient = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
        route = self._route(tuple(quantities), changes, self._dtype, gradient)
        device = accelerator_of(tensors) or _CPU
        results = route.run(self.reading.layout.parameters(values, self.rows, self._dtype, device))
        if self.interface == "torch":
            return results
        return [result.numpy(force=True) for result in results]

    def _route(
        self, quantities: tuple[Quantity, ...], changes: BasisChanges, dtype: torch.dtype, gradient: bool
    ) -> Route:
        layout = self.reading.layout
        circuit = with_basis_changes(layout.circuit, changes)
        job = Job(circuit, quantities, dtype, Workload(self.rows, gradient), self._options)
        return choose_route(job, layout.labels)

    def _through_foreign(
        self, quantities: tuple[Quantity, ...], changes: BasisChanges, values: list[TensorLike]
    ) -> list[TensorLike]:
        """Run for Autograd or JAX. Only real arrays cross over, so no convention for complex gradients matters."""
        dtype = self._dtype
        if self.interface == "jax":
            from pl_negsym.plugin import jax_primitive

            dtype = getattr(torch, jax_primitive.real_dtype().name)
        traced = _TracedValues(values)
        route = self._route(quantities, changes, dtype, gradient=bool(traced.real_arrays))

        def function(*tensors: Tensor) -> Tensor:
            parameters = self.reading.layout.parameters(traced.values_from(tensors), self.rows, dtype, _CPU)
            return torch.cat([_as_real(result).flatten() for result in route.run(parameters)])

        shapes = [(self.rows, *_real_shape(quantity)) for quantity in quantities]
        if self.interface == "jax":
            size = sum(map(math.prod, shapes))
            joined = jax_primitive.through_jax(*traced.real_arrays, function=function, size=size)
        else:
            joined = foreign.through_autograd(*traced.real_arrays, function=function)
            if not traced.real_arrays:
                joined = qp.numpy.array(joined)
        results = []
        for quantity, part in zip(quantities, foreign.split(joined, shapes), strict=True):
            if isinstance(quantity, Density | State):
                part = part[..., 0] + 1j * part[..., 1]
            results.append(part)
        return results


class _TracedValues:
    """A circuit's values, split into those that Autograd or JAX is tracing and those that are fixed.

    Attributes:
        real_arrays: The traced values. A complex one is there as its real and its imaginary part.
    """

    def __init__(self, values: Sequence[TensorLike]) -> None:
        self.real_arrays: list[TensorLike] = []
        self._fixed: list[TensorLike] = [None] * len(values)
        self._is_complex: dict[int, bool] = {}  # by the index of each traced value
        for index, value in enumerate(values):
            if not _is_traced(value):
                self._fixed[index] = np.asarray(value)
                continue
            self._is_complex[index] = np.iscomplexobj(getval(value))
            if self._is_complex[index]:
                self.real_arrays += [qp.math.real(value), qp.math.imag(value)]
            else:
                self.real_arrays.append(value)

    def values_from(self, tensors: Sequence[Tensor]) -> list[TensorLike]:
        """All the values, with these tensors in place of `real_arrays`."""
        values = list(self._fixed)
        remaining = iter(tensors)
        for index, is_complex in self._is_complex.items():
            real = next(remaining)
            values[index] = torch.complex(real, next(remaining)) if is_complex else real
        return values


def _is_traced(value: TensorLike) -> bool:
    """JAX's class goes by its name, so that JAX need not be imported."""
    return isinstance(value, Box) or any(cls.__name__ == "Tracer" for cls in type(value).__mro__)


def _as_real(tensor: Tensor) -> Tensor:
    """A tensor with each complex number as a pair, on a new last axis.

    The backward pass of `torch.view_as_real` would raise where the pairs start at an odd index of the joined results.
    """
    if not tensor.is_complex():
        return tensor
    tensor = tensor.resolve_conj()
    return torch.stack([tensor.real, tensor.imag], -1)


def _real_shape(quantity: Quantity) -> tuple[int, ...]:
    """The shape of one row of a quantity, after `_as_real`."""
    if isinstance(quantity, Expectations):
        return (len(quantity.words),)
    if isinstance(quantity, MeanSquare):
        return ()
    size = 2 ** len(quantity.wires)
    if isinstance(quantity, Density):
        return (size, size, 2)
    if isinstance(quantity, State):
        return (size, 2)
    return (size,)

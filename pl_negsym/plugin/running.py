"""Asking the router for quantities of a circuit that has been read, and answering in the user's own kind of array."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pennylane as qp
import torch
from autograd.tracer import Box, getval
from pennylane.exceptions import DeviceError
from torch import Tensor

from pl_negsym.circuit import Circuit
from pl_negsym.circuit.quantities import Density, Expectations, MeanSquare, Quantity, State
from pl_negsym.circuit.structure import turns_to_z
from pl_negsym.engines.choose import Job, NoEngine, Options, Route, choose
from pl_negsym.engines.limits import SizeError
from pl_negsym.engines.program import Workload
from pl_negsym.hardware.executable import DoesNotFit
from pl_negsym.hardware.prediction import predicted_route
from pl_negsym.plugin import foreign
from pl_negsym.plugin.reading import Reading
from pl_negsym.tensors import accelerator_of

Turns = tuple[tuple[int, str], ...]  # wires that are turned from a basis to Z before they are measured

_CPU = torch.device("cpu")


class CircuitTooCostly(SizeError, DeviceError):
    """Every engine that takes a circuit would pass the limit on memory or on time."""


def choose_route(job: Job, labels: Sequence[Any] = (), subject: str = "") -> Route:
    """The router's choice, or its refusal as the error that PennyLane's users expect of a device."""
    try:
        return choose(job, labels, subject) if job.options.calibration is None else predicted_route(job, subject)
    except SizeError as error:
        raise CircuitTooCostly(str(error)) from None
    except (NoEngine, DoesNotFit) as error:
        raise DeviceError(str(error)) from None


def interface_of(values: Iterable[Any]) -> str:
    """`"torch"`, `"jax"`, `"autograd"` or `"numpy"`."""
    kinds = set(map(type, values))
    if any(issubclass(kind, Tensor) for kind in kinds):
        return "torch"
    if any(kind.__module__.startswith("jax") for kind in kinds):
        return "jax"
    return "autograd" if any(issubclass(kind, Box | qp.numpy.tensor) for kind in kinds) else "numpy"


@functools.lru_cache(maxsize=256)
def turned(circuit: Circuit, turns: Turns) -> Circuit:
    return Circuit(circuit.n_wires, lambda: [*circuit.gates, *turns_to_z(dict(turns))]) if turns else circuit


def _shape(quantity: Quantity) -> tuple[int, ...]:
    """Of one row. A complex number is a pair."""
    if isinstance(quantity, Expectations | MeanSquare):
        return (len(quantity.words),) if isinstance(quantity, Expectations) else ()
    size = 2 ** len(quantity.wires)
    return {Density: (size, size, 2), State: (size, 2)}.get(type(quantity), (size,))


class Runner:
    """Computes quantities of one reading.

    Args:
        reading: The circuit.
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

    def __call__(self, quantities: Sequence[Quantity], turns: Turns = (), extra: Sequence[Any] = ()) -> list[Any]:
        """Each quantity, with the rows first. `extra` values become the last arrays among the parameters."""
        values = [*self.reading.values, *extra]
        if self.interface in ("jax", "autograd"):
            return self._through_foreign(tuple(quantities), turns, values)
        tensors = [value for value in values if isinstance(value, Tensor)]
        gradient = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
        route = self._route(tuple(quantities), turns, self._dtype, gradient)
        device = accelerator_of(tensors) or _CPU
        results = route.run(self.reading.layout.parameters(values, self.rows, self._dtype, device))
        return results if self.interface == "torch" else [result.numpy(force=True) for result in results]

    def _route(self, quantities: tuple[Quantity, ...], turns: Turns, dtype: torch.dtype, gradient: bool) -> Route:
        layout = self.reading.layout
        job = Job(turned(layout.circuit, turns), quantities, dtype, Workload(self.rows, gradient), self._options)
        return choose_route(job, layout.labels)

    def _through_foreign(self, quantities: tuple[Quantity, ...], turns: Turns, values: list[Any]) -> list[Any]:
        """Only real arrays cross between the libraries, so no convention for complex gradients matters."""
        dtype = self._dtype
        if self.interface == "jax":
            from pl_negsym.plugin import jax_primitive

            dtype = getattr(torch, jax_primitive.real_dtype().name)
        traced = {place: _is_complex(value) for place, value in enumerate(values) if _is_traced(value)}
        route = self._route(quantities, turns, dtype, bool(traced))
        fixed = [None if place in traced else np.asarray(value) for place, value in enumerate(values)]
        args = []
        for place, is_complex in traced.items():
            args += [qp.math.real(values[place]), qp.math.imag(values[place])] if is_complex else [values[place]]

        def function(*tensors: Tensor) -> Tensor:
            parts, own = iter(tensors), list(fixed)
            for place, is_complex in traced.items():
                own[place] = torch.complex(next(parts), next(parts)) if is_complex else next(parts)  # type: ignore[call-overload]
            results = route.run(self.reading.layout.parameters(own, self.rows, dtype, _CPU))
            return torch.cat(
                [(torch.view_as_real(r.resolve_conj()) if r.is_complex() else r).flatten() for r in results]
            )

        shapes = [(self.rows, *_shape(quantity)) for quantity in quantities]
        if self.interface == "jax":
            joined = jax_primitive.through_jax(*args, function=function, size=sum(map(math.prod, shapes)))
        else:
            joined = foreign.through_autograd(*args, function=function)
            joined = joined if traced else qp.numpy.array(joined)
        return [
            part[..., 0] + 1j * part[..., 1] if isinstance(quantity, Density | State) else part
            for quantity, part in zip(quantities, foreign.split(joined, shapes), strict=True)
        ]


def _is_traced(value: Any) -> bool:
    return isinstance(value, Box) or any(kind.__name__ == "Tracer" for kind in type(value).__mro__)


def _is_complex(value: Any) -> bool:
    return np.iscomplexobj(getval(value))


def as_turns(bases: Mapping[int, str]) -> Turns:
    return tuple(sorted((wire, basis) for wire, basis in bases.items() if basis != "Z"))

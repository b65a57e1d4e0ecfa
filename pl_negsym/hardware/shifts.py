"""Estimates from a device's shots as torch tensors, whose whole gradient is one more call of the device.

The gradient comes from the parameter-shift rule. For a rotation by `c * x`, the derivative of a mean `f` is
`c / 2 * (f(x + s) - f(x - s))`, where `s = pi / (2 * c)`.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pl_negsym.circuit import Parameters
from pl_negsym.hardware.executable import Executable
from pl_negsym.hardware.jobs import Request, Service, Statistic
from pl_negsym.randomness import current_stream, drawing_from


class Task(NamedTuple):
    """One executable, to be run at each row of some angles.

    Attributes:
        angles: The values (rows, parameters) of its parameters.
        trained: The indices of the parameters whose gradient is wanted.
        statistic: Turns bits (rows, shots, bits) into results. To have a gradient, those must be means (rows, count).
    """

    executable: Executable
    shots: int
    angles: Tensor
    trained: NDArray[np.int64]
    statistic: Statistic


def angles_of(executable: Executable, parameters: Parameters) -> Tensor:
    """The values (rows, parameters) that the circuit's slots give an executable's parameters."""
    shared = parameters.shared.expand(parameters.rows, -1)
    n_shared = shared.shape[1]
    columns = [n_shared + rotation.slot if rotation.batched else rotation.slot for rotation in executable.rotations]
    return torch.cat([shared, parameters.batched], 1)[:, columns]


def _request(task: Task, values: NDArray) -> Request:
    return Request(task.executable, task.shots, len(values), lambda sets: values[sets], task.statistic)


def _coefficients(task: Task) -> NDArray:
    """The factor by which each trained parameter enters its rotation."""
    return np.array([task.executable.rotations[index].coefficient for index in task.trained])


def _shifted_request(task: Task, values: NDArray) -> Request:
    """For each row and each trained parameter, its rotation moved by a quarter turn up, and then down."""
    shape = (len(values), len(task.trained), 2)
    steps = math.pi / 2 / _coefficients(task)

    def angles(sets: range) -> NDArray:
        rows, moved, is_down = np.unravel_index(sets, shape)
        shifted = values[rows]
        shifted[np.arange(len(sets)), task.trained[moved]] += np.where(is_down, -steps[moved], steps[moved])
        return shifted

    return Request(task.executable, task.shots, math.prod(shape), angles, task.statistic)


def _jacobian(task: Task, shifted_results: NDArray) -> Tensor:
    """The derivatives (rows, trained parameters, results), from the results of `_shifted_request`."""
    by_direction = shifted_results.reshape(len(task.angles), len(task.trained), 2, -1)
    up = by_direction[:, :, 0]
    down = by_direction[:, :, 1]
    return torch.from_numpy((up - down) * _coefficients(task)[:, None] / 2)


def _as_result(array: NDArray, angles: Tensor) -> Tensor:
    """A task's results on the torch device of its angles. Means get their precision too, and bits stay bits."""
    result = torch.from_numpy(array)
    dtype = angles.dtype if result.is_floating_point() else None
    return result.to(angles.device, dtype)


class _Estimates(torch.autograd.Function):
    """The results of some tasks as a function of their angles. Each pass is one call of the service."""

    @staticmethod
    def forward(ctx: Any, service: Service, tasks: Sequence[Task], *angles: Tensor) -> tuple[Tensor, ...]:
        values = [tensor.numpy(force=True).astype(float) for tensor in angles]
        if not all(np.isfinite(array).all() for array in values):
            raise ValueError("A gate's angle is NaN or infinite, so nothing was sent. Check the weights and the input.")
        ctx.service = service
        ctx.tasks = tasks
        ctx.values = values
        ctx.stream = current_stream()
        ctx.set_materialize_grads(False)  # a result that the loss does not use then costs no shots
        results = service.run(list(map(_request, tasks, values)))
        return tuple(map(_as_result, results, angles))

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("A device's estimates have no second derivative (create_graph=True). Use a simulator.")
        tasks: Sequence[Task] = ctx.tasks
        wanted = {}
        for index, cotangent in enumerate(cotangents):
            if cotangent is not None and len(tasks[index].trained):
                wanted[index] = cotangent
        with drawing_from(ctx.stream):
            results = ctx.service.run([_shifted_request(tasks[index], ctx.values[index]) for index in wanted])
        gradients = [torch.zeros_like(task.angles) for task in tasks]
        for (index, cotangent), shifted_results in zip(wanted.items(), results, strict=True):
            task = tasks[index]
            jacobian = _jacobian(task, shifted_results).to(cotangent.dtype).to(cotangent.device)
            gradients[index][:, task.trained.tolist()] = (jacobian * cotangent[:, None]).sum(2)
        return None, None, *gradients


def estimate(service: Service, tasks: Sequence[Task]) -> Sequence[Tensor]:
    """Each task's results, from one call of the service. Torch can differentiate them once by the tasks' angles."""
    return _Estimates.apply(service, tasks, *(task.angles for task in tasks))

"""Estimates from a device's shots as torch tensors, whose whole gradient is one more call of the device."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pl_negsym.circuit import Parameters
from pl_negsym.hardware.executable import Executable
from pl_negsym.hardware.jobs import Request, Service
from pl_negsym.randomness import current_stream, drawing_from


class Task(NamedTuple):
    """A batch of one executable.

    Attributes:
        angles: The values (rows, parameters) of its parameters.
        trained: The numbers of the parameters whose gradient is wanted.
        statistic: Turns bits (rows, shots, bits) into results. To have a gradient, those must be means (rows, count).
    """

    executable: Executable
    shots: int
    angles: Tensor
    trained: NDArray[np.int64]
    statistic: Callable[[NDArray[np.bool_]], NDArray]


def angles_of(executable: Executable, parameters: Parameters) -> Tensor:
    """The values (rows, parameters) that the circuit's slots give an executable's parameters."""
    shared = parameters.shared.expand(parameters.rows, -1)
    columns = [rotation.slot + shared.shape[1] * rotation.batched for rotation in executable.rotations]
    return torch.cat([shared, parameters.batched], 1)[:, columns]


def _request(task: Task, values: NDArray) -> Request:
    return Request(task.executable, task.shots, len(values), lambda sets: values[sets], task.statistic)


def _coefficients(task: Task) -> NDArray:
    return np.array([task.executable.rotations[number].coefficient for number in task.trained])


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


class _Estimates(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, service: Service, tasks: Sequence[Task], *angles: Tensor) -> tuple[Tensor, ...]:
        values = [own.numpy(force=True).astype(float) for own in angles]
        if not all(np.isfinite(own).all() for own in values):
            raise ValueError("A gate's angle is NaN or infinite, so nothing was sent. Check the weights and the input.")
        ctx.service, ctx.tasks, ctx.values, ctx.stream = service, tasks, values, current_stream()
        ctx.set_materialize_grads(False)
        results = service.run(list(map(_request, tasks, values)))
        pairs = zip(map(torch.from_numpy, results), angles, strict=True)
        return tuple(own.to(like.device, like.dtype if own.is_floating_point() else None) for own, like in pairs)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("A device's estimates have no second derivative (create_graph=True). Use a simulator.")
        tasks: Sequence[Task] = ctx.tasks
        wanted = {number: own for number, own in enumerate(upstream) if own is not None and len(tasks[number].trained)}
        with drawing_from(ctx.stream):
            results = ctx.service.run([_shifted_request(tasks[number], ctx.values[number]) for number in wanted])
        gradients = [torch.zeros_like(task.angles) for task in tasks]
        for (number, of_results), shifted in zip(wanted.items(), results, strict=True):
            task = tasks[number]
            up, down = np.moveaxis(shifted.reshape(len(task.angles), len(task.trained), 2, -1), 2, 0)
            slopes = torch.from_numpy((up - down) * _coefficients(task)[:, None] / 2)
            slopes = slopes.to(of_results.dtype).to(of_results.device)
            gradients[number][:, task.trained.tolist()] = (slopes * of_results[:, None]).sum(2)
        return None, None, *gradients


def estimate(service: Service, tasks: Sequence[Task]) -> Sequence[Tensor]:
    """Each task's results, from one call of the service."""
    return _Estimates.apply(service, tasks, *(task.angles for task in tasks))

"""The few-shot regression tasks of Finn, Abbeel and Levine (arXiv 1703.03400)."""

import math

import torch
from torch import Tensor

from pl_negsym.data.tasks import Tasks
from pl_negsym.randomness import Seed, Stream, current_generator

X_RANGE = (-5.0, 5.0)
_AMPLITUDE_RANGE = (0.1, 5.0)
_PHASE_RANGE = (0.0, math.pi)


def sinusoids(count: int, shots: int = 5, queries: int = 10, *, seed: Seed | None = None) -> Tasks:
    """Draw regression tasks, each of which is one curve y = A sin(x - phase).

    A is uniform on [0.1, 5], the phase on [0, pi] and x on [-5, 5]. All four tensors are (tasks, examples, 1).

    Args:
        count: The number of tasks.
        shots: Support examples in a task, to adapt to.
        queries: Query examples in a task, to be scored on.
        seed: Decides the tasks. With one `seed` and `count`, the curves and the queries are the same whatever
            `shots` is.

    Examples:
        >>> sinusoids(100, seed=0).x_support.shape
        torch.Size([100, 5, 1])
    """
    if min(count, shots, queries) < 1:
        raise ValueError(f"count, shots and queries must be at least 1, but they are {count}, {shots} and {queries}.")
    generator = current_generator() if seed is None else Stream(seed).generator()

    def uniform(bounds: tuple[float, float], examples: int) -> Tensor:
        low, high = bounds
        return low + (high - low) * torch.rand(count, examples, 1, generator=generator)

    amplitude = uniform(_AMPLITUDE_RANGE, 1)
    phase = uniform(_PHASE_RANGE, 1)
    x_query = uniform(X_RANGE, queries)
    x_support = uniform(X_RANGE, shots)  # drawn last, so that `shots` changes nothing else
    y_support = amplitude * (x_support - phase).sin()
    y_query = amplitude * (x_query - phase).sin()
    return Tasks(x_support, y_support, x_query, y_query)

"""The few-shot regression tasks of Finn, Abbeel and Levine (arXiv 1703.03400)."""

import math

import torch
from torch import Tensor

from pl_negsym.data.tasks import Tasks
from pl_negsym.randomness import Seed, Stream, current_generator


def sinusoids(count: int, shots: int = 5, queries: int = 10, *, seed: Seed | None = None) -> Tasks:
    """Tasks y = A sin(x - phase), with A uniform on [0.1, 5], phase on [0, pi] and x on [-5, 5].

    With one `seed` and `count`, the curves and the queries are the same whatever `shots` is.

    >>> sinusoids(100, seed=0).x_support.shape
    torch.Size([100, 5, 1])
    """
    if min(count, shots, queries) < 1:
        raise ValueError(f"count, shots and queries must be at least 1, but they are {count}, {shots} and {queries}.")
    generator = current_generator() if seed is None else Stream(seed).generator()

    def uniform(low: float, high: float, examples: int) -> Tensor:
        return low + (high - low) * torch.rand(count, examples, 1, generator=generator)

    amplitude, phase = uniform(0.1, 5, 1), uniform(0, math.pi, 1)
    query, support = uniform(-5, 5, queries), uniform(-5, 5, shots)
    return Tasks(support, amplitude * (support - phase).sin(), query, amplitude * (query - phase).sin())

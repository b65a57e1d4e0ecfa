"""Where random numbers come from.

By default they come from torch's global generator, and so follow `torch.manual_seed`. A seed opens a `Stream`
instead. Only the thread that entered a stream draws from it, so seeded work repeats whatever other threads do.
Every draw in the package passes `generator=current_generator(device)`.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral

import numpy as np
import torch

Seed = int | np.integer | np.random.Generator | np.random.RandomState | np.random.SeedSequence | torch.Generator

_CPU = torch.device("cpu")
_SEED_RANGE = 2**31  # every simulator takes a seed below this

_entered: ContextVar["Stream | None"] = ContextVar("stream", default=None)
_global_generator_lock = threading.RLock()


def as_integer(seed: Seed) -> int:
    """A seed as a whole number. A generator is asked for one, and so moves on."""
    if isinstance(seed, Integral) and not isinstance(seed, bool):
        return int(seed)
    if isinstance(seed, torch.Generator):
        return int(torch.randint(_SEED_RANGE, (), generator=seed, device=seed.device))
    if isinstance(seed, np.random.RandomState):
        return int(seed.randint(_SEED_RANGE))
    if isinstance(seed, np.random.Generator | np.random.BitGenerator | np.random.SeedSequence):
        return int(np.random.default_rng(seed).integers(_SEED_RANGE))
    raise TypeError(f"seed must be a whole number, or a generator of NumPy or torch, not {type(seed).__name__}.")


class Stream:
    """Random numbers that depend on a seed alone: one torch generator for each device."""

    def __init__(self, seed: Seed) -> None:
        self.seed = as_integer(seed)
        self.generators: dict[torch.device, torch.Generator] = {}

    def generator(self, device: torch.device = _CPU) -> torch.Generator:
        """The stream's generator on `device`, which is made when it is first needed."""
        if device not in self.generators:
            self.generators[device] = torch.Generator(device).manual_seed(self.seed)
        return self.generators[device]


def current_stream() -> Stream | None:
    """The stream that this thread has entered, if any."""
    return _entered.get()


def current_generator(device: torch.device | str | None = _CPU) -> torch.Generator | None:
    """The generator to draw from on `device`. `None` stands for torch's global one."""
    stream = _entered.get()
    if stream is None:
        return None
    resolved_device = torch.empty(0, device=device).device  # "cuda" and "cuda:0" are one device
    return stream.generator(resolved_device)


@contextmanager
def drawing_from(stream: Stream | None) -> Iterator[None]:
    """Take the package's random numbers from `stream`. With `None`, they come from where they did before."""
    token = _entered.set(stream or _entered.get())
    try:
        yield
    finally:
        _entered.reset(token)


def draw_seed() -> int:
    """A seed for a simulator that has a generator of its own."""
    return int(torch.randint(_SEED_RANGE, (), generator=current_generator(), device=_CPU))


def global_generators(device: torch.device) -> list[torch.Generator]:
    """torch's own generators for the CPU and, if `device` is a GPU, for that one."""
    if device.type == "cuda":
        return [torch.default_generator, torch.cuda.default_generators[device.index]]
    return [torch.default_generator]


@contextmanager
def seeded(seed: Seed, others: Sequence[torch.Generator] = ()) -> Iterator[None]:
    """Make a block repeatable that may run users' code, and leave torch's generators as they were.

    Code such as `nn.Dropout` can draw only from torch's global generator. So the block borrows that one too, and
    any `others`, and threads take turns at it.
    """
    stream = Stream(seed)
    other_seed = stream.seed ^ _SEED_RANGE  # one bit differs, or they would draw the stream's numbers over again
    borrowed = [torch.default_generator, *others]
    with _global_generator_lock, drawing_from(stream):
        states = [generator.get_state() for generator in borrowed]
        try:
            for generator in borrowed:
                generator.manual_seed(other_seed)
            yield
        finally:
            for generator, state in zip(borrowed, states, strict=True):
                generator.set_state(state)

"""Which way a user's code goes, instruction by instruction.

Symbols refuse to give their values, so the branches of a traced run depend on no bit. They can still depend on the
input's type, which symbols cannot always notice, or on chance. A real run that executes the very same instructions
has met no such test on the way.
"""

import os
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

import numpy as np
import torch

_LIBRARIES = {"autograd", "autoray", "numpy", "pennylane", "pl_negsym", "scipy", "torch", *sys.stdlib_module_names}
_INSTALL_FOLDERS = {"site-packages", "dist-packages"}
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
_RANDOM_NAMES = {
    *("random", "default_rng", "RandomState", "rng", "secrets", "urandom"),
    *("rand", "rand_like", "randn", "randn_like", "randint", "randint_like", "randperm"),
    *("bernoulli", "multinomial", "normal", "uniform", "uniform_", "normal_", "dropout"),
}


def _package(module_name: object) -> str:
    return str(module_name).partition(".")[0]


def is_users(frame: FrameType) -> bool:
    """Whether a frame runs code from outside Python's library, ours and those that we build on."""
    package = _package(frame.f_globals.get("__name__"))
    return package not in _LIBRARIES and not package.startswith("namedtuple_")


def _may_draw(frame: FrameType) -> bool:
    """Whether a function names a source of random numbers, or holds one."""
    names = frame.f_code.co_names
    values: list[Any] = [*frame.f_locals.values(), *(frame.f_globals.get(name) for name in names)]
    owners = (value.__self__ if type(value).__name__.endswith("method") else value for value in values)
    return not _RANDOM_NAMES.isdisjoint(names) or any(issubclass(type(owner), _GENERATORS) for owner in owners)


class Route:
    """The instructions of users' code that a block has run.

    Attributes:
        steps: Each instruction, as its function and its place there.
        is_random: Whether that code can draw random numbers.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._home = _package(getattr(function, "__module__", None))
        self.steps: list[tuple[CodeType, int]] = []
        self.is_random = False

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        # Other installed packages run code at moments of their own, as when garbage is collected.
        is_installed = not _INSTALL_FOLDERS.isdisjoint(frame.f_code.co_filename.split(os.sep))
        if not is_users(frame) or (is_installed and _package(frame.f_globals.get("__name__")) != self._home):
            return None
        self.is_random = self.is_random or _may_draw(frame)
        frame.f_trace = self._on_instruction
        frame.f_trace_lines = False
        frame.f_trace_opcodes = True
        return self._on_instruction

    def _on_instruction(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "opcode":
            self.steps.append((frame.f_code, frame.f_lasti))
        return self._on_instruction


@contextmanager
def following(function: Callable[..., Any]) -> Iterator[Route]:
    """Record the route of a block that calls `function`.

    Python's tracing belongs to one thread, and a debugger's is put back.
    """
    route, earlier = Route(function), sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 reports instructions only if some frame asks beforehand
    sys.settrace(route._on_call)
    try:
        yield route
    finally:
        sys.settrace(earlier)

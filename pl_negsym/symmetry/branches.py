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


def _top_package(module_name: object) -> str:
    return str(module_name).partition(".")[0]


def _package_of(frame: FrameType) -> str:
    return _top_package(frame.f_globals.get("__name__"))


def is_user_code(frame: FrameType) -> bool:
    """Whether a frame runs code from outside Python's library, ours and those that we build on."""
    package = _package_of(frame)
    return package not in _LIBRARIES and not package.startswith("namedtuple_")


def _is_generator_or_its_method(value: object) -> bool:
    if type(value).__name__.endswith("method"):  # whether it is written in Python or in C
        value = getattr(value, "__self__", None)
    return issubclass(type(value), _GENERATORS)


def _may_draw(frame: FrameType) -> bool:
    """Whether a function names a source of random numbers, or holds one."""
    names = frame.f_code.co_names
    if not _RANDOM_NAMES.isdisjoint(names):
        return True
    global_values = [frame.f_globals.get(name) for name in names]
    return any(map(_is_generator_or_its_method, [*frame.f_locals.values(), *global_values]))


class ExecutionPath:
    """The bytecode instructions of users' code that a block has run. Record one with `recording_path`.

    Attributes:
        instructions: Each instruction, as its function's code and its offset there.
        is_random: Whether that code can draw random numbers.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self._function_package = _top_package(getattr(function, "__module__", None))
        self.instructions: list[tuple[CodeType, int]] = []
        self.is_random = False

    def _should_follow(self, frame: FrameType) -> bool:
        if not is_user_code(frame):
            return False
        # Other installed packages run code at moments of their own, as when garbage is collected.
        is_installed = not _INSTALL_FOLDERS.isdisjoint(frame.f_code.co_filename.split(os.sep))
        return not is_installed or _package_of(frame) == self._function_package

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Callable | None:
        if not self._should_follow(frame):
            return None
        self.is_random = self.is_random or _may_draw(frame)
        frame.f_trace = self._on_instruction
        frame.f_trace_lines = False
        frame.f_trace_opcodes = True
        return self._on_instruction

    def _on_instruction(self, frame: FrameType, event: str, argument: object) -> Callable:
        if event == "opcode":
            self.instructions.append((frame.f_code, frame.f_lasti))
        return self._on_instruction


@contextmanager
def recording_path(function: Callable[..., object]) -> Iterator[ExecutionPath]:
    """Record the execution path of a block that calls `function`.

    Python's tracing belongs to one thread, and a debugger's is put back.
    """
    path = ExecutionPath(function)
    earlier_tracer = sys.gettrace()
    sys._getframe().f_trace_opcodes = True  # Python 3.12 reports instructions only if some frame asks beforehand
    sys.settrace(path._on_call)
    try:
        yield path
    finally:
        sys.settrace(earlier_tracer)

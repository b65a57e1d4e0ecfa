"""A function of bits with its other arguments, and the weights among those."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from numbers import Integral, Number
from typing import Any, NamedTuple

import numpy as np
import torch

Replace = Callable[[str, Any], Any]
Style = Callable[[np.ndarray], Any]  # turns bits into one kind of array

_INPUT_TYPES = ("float64", "int64", "float32", "bool", "uint8")
# What PennyLane's demos and their readers call a circuit's arguments.
_WEIGHT_NAME = re.compile(r"(.*_)?(weights?|params?|parameters|thetas?|var|w)(_.*|\d+)?", re.IGNORECASE)
_INPUT_NAME = re.compile(r"x(_.*)?|(.*_)?(inputs?|features?|data|bits|image|sample)(_.*)?", re.IGNORECASE)


def is_weight(value: Any) -> bool:
    """Whether `value` is a real number, or an array of them."""
    if isinstance(value, torch.Tensor):
        return not value.is_complex()
    is_array = hasattr(value, "__array_namespace__")  # NumPy's or JAX's
    return (is_array or isinstance(value, Number | np.generic)) and np.asarray(value).dtype.kind in "biuf"


def like(values: Any, original: Any) -> Any:
    """A copy of the NumPy `values` as real numbers, in torch if `original` is."""
    if isinstance(original, torch.Tensor):
        dtype = original.dtype if original.is_floating_point() else torch.get_default_dtype()
        return torch.tensor(values, dtype=dtype, device=original.device)
    return float(values) if isinstance(original, Number) else np.array(values, float)


def _walk(replace: Replace, name: str, value: Any) -> Any:
    if type(value) is dict:
        return {key: _walk(replace, f"{name}[{key!r}]", item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_walk(replace, f"{name}[{index}]", item) for index, item in enumerate(value))
    return value if value is None or isinstance(value, str | type) else replace(name, value)


def _is_setting(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_setting, value))
    return isinstance(value, Integral) or not (is_weight(value) or isinstance(value, dict))


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Those that have a name."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [own for own in parameters if own.kind not in (own.VAR_POSITIONAL, own.VAR_KEYWORD)]


def _guessed_input(free: list[str]) -> str:
    """The first of the parameters that are still free, unless its name says that it holds weights."""
    if len(free) == 1 or not _WEIGHT_NAME.fullmatch(free[0]):
        return free[0]
    named = [name for name in free if _INPUT_NAME.fullmatch(name)]
    candidates = named or [name for name in free if not _WEIGHT_NAME.fullmatch(name)] or free[:1]
    if len(candidates) > 1:
        raise ValueError(f"The model's input may be any of {candidates}. Name it, as in input={candidates[0]!r}.")
    return candidates[0]


def place_of_input(function: Callable[..., Any], n_args: int, keywords: Collection[str], name: str | None) -> int | str:
    """Where the bits go in a call with so many other arguments: their place among those, or their keyword."""
    parameters = _parameters(function)
    free = [own.name for own in parameters if own.name not in keywords]
    if name is not None and name not in free:
        raise ValueError(f"input must be one of the model's arguments {free}, but it is {name!r}.")
    if not free:
        return 0
    name = name or _guessed_input(free)
    place = [own.name for own in parameters].index(name)
    is_positional = place <= n_args and parameters[place].kind != inspect.Parameter.KEYWORD_ONLY
    return place if is_positional else name


class Call(NamedTuple):
    """A function of bits x. Any number in its other arguments is a weight, but for integer keywords.

    Attributes:
        input: The place of x among `args`, or its keyword.
    """

    function: Callable[..., Any]
    args: tuple[Any, ...]
    keywords: Mapping[str, Any]
    input: int | str = 0

    def __call__(self, x: Any) -> Any:
        if isinstance(self.input, str):
            return self.function(*self.args, **{self.input: x}, **self.keywords)
        return self.function(*self.args[: self.input], x, *self.args[self.input :], **self.keywords)

    def _names(self) -> list[str]:
        parameters = enumerate(_parameters(self.function))
        names = [own.name for place, own in parameters if self.input != place and own.kind != own.KEYWORD_ONLY]
        return [names[index] if index < len(names) else f"args[{index}]" for index in range(len(self.args))]

    def replaced(self, replace: Replace) -> "Call":
        """The same call with `replace(name, value)` for each value that may be or hold weights."""
        args = tuple(_walk(replace, name, arg) for name, arg in zip(self._names(), self.args, strict=True))
        keywords = {k: v if _is_setting(v) else _walk(replace, k, v) for k, v in self.keywords.items()}
        return self._replace(args=args, keywords=keywords)

    def leaves(self) -> list[Any]:
        """The values that `replaced` visits."""
        found: list[Any] = []
        self.replaced(lambda _, value: found.append(value))
        return found

    def input_styles(self) -> dict[str, Style]:
        """Ways to hand over bits, the likeliest first: each common type in NumPy and in torch, and a list."""
        tensors = [value for value in self.leaves() if isinstance(value, torch.Tensor)]
        original = tensors[0] if tensors else torch.zeros((), dtype=torch.float64)
        in_numpy: dict[str, Style] = {f"numpy {name}": partial(np.array, dtype=name) for name in _INPUT_TYPES}
        in_torch: dict[str, Style] = {"torch float": partial(like, original=original)}
        in_torch |= {f"torch {name}": partial(torch.tensor, dtype=getattr(torch, name)) for name in _INPUT_TYPES[1:]}
        arrays = in_torch | in_numpy if tensors else in_numpy | in_torch
        return arrays | {"list int": lambda x: x.astype(int).tolist()}

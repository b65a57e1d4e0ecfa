"""A function of bits with its other arguments, and the weights among those."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral, Number
from typing import Any, NamedTuple

import numpy as np
import torch

Replace = Callable[[str, Any], Any]
Style = Callable[[np.ndarray], Any]  # turns bits into one kind of array

_INPUT_TYPES = ("float64", "int64", "float32", "bool", "uint8")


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


class Call(NamedTuple):
    """`function(x, *args, **keywords)`. Any number in them is a weight, but for integer keywords."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    keywords: Mapping[str, Any]

    def __call__(self, x: Any) -> Any:
        return self.function(x, *self.args, **self.keywords)

    def _names(self) -> list[str]:
        try:
            parameters = list(inspect.signature(self.function).parameters.values())[1:]
        except (TypeError, ValueError):
            parameters = []
        names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        return [names[index] if index < len(names) else f"args[{index}]" for index in range(len(self.args))]

    def replaced(self, replace: Replace) -> "Call":
        """The same call with `replace(name, value)` for each value that may be or hold weights."""
        args = tuple(_walk(replace, name, arg) for name, arg in zip(self._names(), self.args, strict=True))
        keywords = {k: v if _is_setting(v) else _walk(replace, k, v) for k, v in self.keywords.items()}
        return Call(self.function, args, keywords)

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

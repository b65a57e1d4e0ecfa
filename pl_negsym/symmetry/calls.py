"""A call of a model: where its input bits go, in what kinds of array, and which other arguments are weights."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from inspect import Parameter
from numbers import Integral, Number
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

Replace = Callable[[str, object], object]  # takes a value's name, such as "params['a'][0]", and the value

_OTHER_INPUT_TYPES = ("int64", "float32", "bool", "uint8")  # those that are tried after the likeliest float
# What PennyLane's demos and their readers call a circuit's arguments.
_WEIGHT_NAME = re.compile(r"(.*_)?(weights?|params?|parameters|thetas?|var|w)(_.*|\d+)?", re.IGNORECASE)
_INPUT_NAME = re.compile(r"x(_.*)?|(.*_)?(inputs?|features?|data|bits|image|sample)(_.*)?", re.IGNORECASE)


class InputFormat(NamedTuple):
    """One way to hand bits to a model.

    Attributes:
        type_name: The type of each entry, such as "uint8".
        convert: Turns a NumPy array of bits into this format.
    """

    type_name: str
    convert: Callable[[NDArray], object]


def is_weight(value: object) -> bool:
    """Whether `value` is a real number, or an array of them."""
    if isinstance(value, Tensor):
        return not value.is_complex()
    is_array = hasattr(value, "__array_namespace__")  # NumPy's or JAX's
    is_scalar = isinstance(value, Number | np.generic)
    return (is_array or is_scalar) and np.asarray(value).dtype.kind in "biuf"


def floats_like(values: ArrayLike, original: object) -> Tensor | NDArray | float:
    """Copy NumPy `values` as floats, into the kind of object that `original` is: a tensor, a number or an array."""
    if isinstance(original, Tensor):
        dtype = original.dtype if original.is_floating_point() else torch.get_default_dtype()
        return torch.tensor(values, dtype=dtype, device=original.device)
    array = np.array(values, float)
    return float(array) if isinstance(original, Number) else array


def _replace_leaves(replace: Replace, name: str, value: object) -> object:
    """Rebuild nested lists, tuples and dicts, with `replace` applied to whatever in them could be a weight.

    `qp.pytrees` would not do: it gives no names, and takes the labels in a `qp.wires.Wires` for numbers.
    """
    if type(value) is dict:
        return {key: _replace_leaves(replace, f"{name}[{key!r}]", item) for key, item in value.items()}
    if type(value) is list or type(value) is tuple:
        items = [_replace_leaves(replace, f"{name}[{index}]", item) for index, item in enumerate(value)]
        return type(value)(items)
    if value is None or isinstance(value, str | type):
        return value
    return replace(name, value)


def _is_setting(value: object) -> bool:
    """Whether a keyword's value is a setting, such as a depth or a list of wires, and holds no weights."""
    if isinstance(value, list | tuple):
        return all(map(_is_setting, value))
    if isinstance(value, Integral):
        return True
    return not is_weight(value) and not isinstance(value, dict)


def _named_parameters(function: Callable[..., object]) -> list[Parameter]:
    """A function's parameters other than `*args` and `**kwargs`, or none if it has no signature."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    variadic = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    return [parameter for parameter in parameters if parameter.kind not in variadic]


def _guess_input_name(unbound: list[str]) -> str:
    """The first of the parameters that are still unbound, unless its name says that it holds weights."""
    first = unbound[0]
    if len(unbound) == 1 or not _WEIGHT_NAME.fullmatch(first):
        return first
    named_as_input = [name for name in unbound if _INPUT_NAME.fullmatch(name)]
    not_named_as_weights = [name for name in unbound if not _WEIGHT_NAME.fullmatch(name)]
    candidates = named_as_input or not_named_as_weights or [first]
    if len(candidates) > 1:
        raise ValueError(f"The model's input may be any of {candidates}. Name it, as in input={candidates[0]!r}.")
    return candidates[0]


def place_of_input(
    function: Callable[..., object], n_args: int, keywords: Collection[str], name: str | None
) -> int | str:
    """Find where the bits go in a call: their index among the positional arguments, or their keyword.

    Args:
        function: The model.
        n_args: The number of other positional arguments.
        keywords: The names of the arguments that are bound by keyword.
        name: The parameter that takes the bits, or `None` to guess it.
    """
    parameters = _named_parameters(function)
    names = [parameter.name for parameter in parameters]
    unbound = [other for other in names if other not in keywords]
    if name is not None and name not in unbound:
        raise ValueError(f"input must be one of the model's arguments {unbound}, but it is {name!r}.")
    if not unbound:
        return 0
    name = name or _guess_input_name(unbound)
    place = names.index(name)
    is_positional = place <= n_args and parameters[place].kind != Parameter.KEYWORD_ONLY
    return place if is_positional else name


class Call(NamedTuple):
    """A function with all its arguments but the bits x. Any number among them is a weight, but for integer keywords.

    Attributes:
        function: The model.
        args: Its positional arguments, without x.
        keywords: Its keyword arguments, without x.
        input: The index at which x goes among `args`, or its keyword.
    """

    function: Callable[..., object]
    args: tuple[object, ...]
    keywords: Mapping[str, object]
    input: int | str = 0

    def __call__(self, x: object) -> object:
        if isinstance(self.input, str):
            return self.function(*self.args, **{self.input: x}, **self.keywords)
        return self.function(*self.args[: self.input], x, *self.args[self.input :], **self.keywords)

    def _names_of_args(self) -> list[str]:
        names = [
            parameter.name
            for place, parameter in enumerate(_named_parameters(self.function))
            if place != self.input and parameter.kind != Parameter.KEYWORD_ONLY
        ]
        names += [f"args[{index}]" for index in range(len(names), len(self.args))]
        return names[: len(self.args)]

    def replace_weights(self, replace: Replace) -> "Call":
        """The same call with `replace(name, value)` in place of each value that may be or hold weights."""
        named_args = zip(self._names_of_args(), self.args, strict=True)
        args = tuple(_replace_leaves(replace, name, value) for name, value in named_args)
        keywords = dict(self.keywords)
        for name, value in self.keywords.items():
            if not _is_setting(value):
                keywords[name] = _replace_leaves(replace, name, value)
        return self._replace(args=args, keywords=keywords)

    def possible_weights(self) -> list[object]:
        """The values that `replace_weights` visits."""
        found: list[object] = []
        self.replace_weights(lambda _, value: found.append(value))
        return found

    def input_formats(self) -> list[InputFormat]:
        """Ways to hand over bits, the likeliest first: each common type in NumPy and in torch, and a list."""
        tensors = [value for value in self.possible_weights() if isinstance(value, Tensor)]
        example = tensors[0] if tensors else torch.zeros((), dtype=torch.float64)
        in_numpy = [InputFormat("float64", partial(np.array, dtype="float64"))]
        in_torch = [InputFormat("float", partial(floats_like, original=example))]
        for name in _OTHER_INPUT_TYPES:
            in_numpy.append(InputFormat(name, partial(np.array, dtype=name)))
            in_torch.append(InputFormat(name, partial(torch.tensor, dtype=getattr(torch, name))))
        as_list = InputFormat("int", lambda bits: bits.astype(int).tolist())
        if tensors:
            return [*in_torch, *in_numpy, as_list]
        return [*in_numpy, *in_torch, as_list]

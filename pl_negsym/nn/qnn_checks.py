"""Checks of a QNN's arguments and inputs."""

import math
from collections.abc import Iterable
from numbers import Integral

from torch import Tensor

from pl_negsym.checks import RANGE_SLACK
from pl_negsym.plugin.star_circuit import PAULI_OBSERVABLES


def check_pauli(name: str, value: str) -> str:
    """`value` in upper case, if it names a Pauli operator. `name` is what the error calls the argument."""
    if str(value).upper() not in PAULI_OBSERVABLES:
        raise ValueError(f"{name} must be 'X', 'Y' or 'Z', but it is {value!r}.")
    return value.upper()


def check_columns(inputs: Iterable[int], in_features: int) -> tuple[int, ...]:
    """`inputs` as a tuple, if it lists one or more distinct columns of a row with `in_features` values."""
    columns = inputs.tolist() if hasattr(inputs, "tolist") else list(inputs)

    def is_column(value: object) -> bool:
        return isinstance(value, Integral) and not isinstance(value, bool) and 0 <= int(value) < in_features

    if not columns or not all(map(is_column, columns)) or len(set(columns)) < len(columns):
        raise ValueError(f"inputs must be distinct columns from 0 to {in_features - 1}, but it is {inputs!r:.80}.")
    return tuple(map(int, columns))


def check_range(x: Tensor) -> None:
    """Raise unless every value of `x` lies in [0, 1]."""
    if not x.is_floating_point():
        x = x.float()
    low, high = (bound.item() for bound in x.aminmax())
    if math.isnan(high):
        raise ValueError("x holds NaN. Fill in or drop those rows.")
    if high > 1 + RANGE_SLACK:
        raise ValueError(
            f"x must lie in [0, 1], but its largest value is {high:g}. Divide pixel values by 255, or threshold "
            "them; after another layer, add nn.Sigmoid()."
        )
    if low < -RANGE_SLACK:
        raise ValueError(
            f"x must lie in [0, 1], but its smallest value is {low:g}. Turn +-1 spins s into bits with "
            "(1 - s) / 2; after another layer, add nn.Sigmoid()."
        )

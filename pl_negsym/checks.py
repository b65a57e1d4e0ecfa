"""Checks of arguments that several parts share."""

from numbers import Integral
from typing import Any

RANGE_SLACK = 1e-5  # scaling to [0, 1] in floating point can overshoot


def check_count(name: str, value: Any, least: int) -> int:
    """`value` as an int, if it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, but it is {value!r}.")
    return int(value)


def check_block(block: Any, n_bits: int) -> int | None:
    """The size of a block of bits, or `None` where one block holds them all."""
    if block is None or check_count("block", block, 1) >= n_bits:
        return None
    return int(block)

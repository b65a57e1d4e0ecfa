"""Checks of arguments that several parts share."""

from numbers import Integral

RANGE_SLACK = 1e-5  # scaling to [0, 1] in floating point can overshoot


def check_count(name: str, value: object, least: int) -> int:
    """Return the argument `name` as an int, or raise `ValueError` unless it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, but it is {value!r}.")
    return int(value)


def check_block(block: object, n_bits: int) -> int | None:
    """Check the argument `block`, and return it as an int, or `None` where one block would hold all the bits."""
    if block is None:
        return None
    size = check_count("block", block, 1)
    return size if size < n_bits else None

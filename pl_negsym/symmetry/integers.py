"""Arithmetic that is still in the input's own type.

A proof treats bits as the numbers 0 and 1. But True + True is True, and 0 - 1 is 255 in `uint8`. So the tracer
bounds each whole number that a circuit computes from its bits, and the proof covers only the types that hold them all.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

NARROW_TYPES = ("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16")


class Whole(NamedTuple):
    """Bounds on a whole number.

    Attributes:
        is_boolean: Whether it would be a boolean, if the input were.
        has_bits: Whether it comes from the input, and is no constant.
    """

    low: int
    high: int
    is_boolean: bool = False
    has_bits: bool = False


BIT = Whole(0, 1, is_boolean=True, has_bits=True)


@dataclass
class Arithmetic:
    """What a circuit has computed in its input's type."""

    low: int = 0
    high: int = 1
    adds_booleans: bool = False

    def apply(self, operation: Callable[[int, int], int], a: Whole, b: Whole) -> Whole | None:
        """Bounds on `operation(a, b)`, or `None` where the result is a float."""
        if operation is operator.truediv:
            return None
        if operation is operator.xor:
            low, high = 0, 1  # the tracer refuses it for anything but bits
        elif operation is operator.mod:
            low, high = min(b.low + 1, 0), max(b.high - 1, 0)
        elif operation is operator.pow:
            high = max(abs(a.low), abs(a.high), 1) ** min(max(b.high, 0), 64)  # no type holds more than 2**64
            low = -high if a.low < 0 else 0
        else:
            corners = [operation(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
            low, high = min(corners), max(corners)
        result = Whole(low, high, a.is_boolean and b.is_boolean, a.has_bits or b.has_bits)
        if result.has_bits:
            self.low = min(self.low, low, a.low, b.low)
            self.high = max(self.high, high, a.high, b.high)
            self.adds_booleans |= result.is_boolean and (low < 0 or high > 1)
        return result

    def unsafe_types(self) -> set[str]:
        """The types of input in which that arithmetic may give other numbers."""

        def is_unsafe(name: str) -> bool:
            if name == "bool":
                return self.adds_booleans
            return self.low < np.iinfo(name).min or self.high > np.iinfo(name).max

        return set(filter(is_unsafe, NARROW_TYPES))

"""Arithmetic that is still in the input's own type.

A proof treats bits as the numbers 0 and 1. But True + True is True, and 0 - 1 is 255 in `uint8`. So the tracer
bounds each integer that a circuit computes from its bits, and the proof covers only the types that hold them all.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

NARROW_TYPES = ("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16")

_LARGEST_EXPONENT = 64  # no type holds 2**64, so a higher power would tell no more


class Bounds(NamedTuple):
    """The range of an integer.

    Attributes:
        low: It is no less than this.
        high: It is no more than this.
        is_boolean: Whether it would be a boolean, if the input were.
        has_bits: Whether it comes from the input, and is no constant.
    """

    low: int
    high: int
    is_boolean: bool = False
    has_bits: bool = False


BIT = Bounds(0, 1, is_boolean=True, has_bits=True)


def _range_of_result(operation: Callable[[int, int], int], left: Bounds, right: Bounds) -> tuple[int, int]:
    if operation is operator.xor:
        return 0, 1  # the tracer refuses it for anything but bits
    if operation is operator.mod:
        return min(right.low + 1, 0), max(right.high - 1, 0)
    if operation is operator.pow:
        base = max(abs(left.low), abs(left.high), 1)
        exponent = min(max(right.high, 0), _LARGEST_EXPONENT)
        high = base**exponent
        low = -high if left.low < 0 else 0
        return low, high
    corners = [operation(a, b) for a in (left.low, left.high) for b in (right.low, right.high)]
    return min(corners), max(corners)


@dataclass
class IntegerArithmetic:
    """What a circuit has computed in its input's type.

    Attributes:
        low: The least value that any operand or result can take.
        high: The greatest.
        adds_booleans: Whether a result of two booleans can be other than 0 or 1.
    """

    low: int = 0
    high: int = 1
    adds_booleans: bool = False

    def record(self, operation: Callable[[int, int], int], left: Bounds, right: Bounds) -> Bounds | None:
        """Take note of `operation(left, right)`, and return the bounds on its result, or `None` if that is a float."""
        if operation is operator.truediv:
            return None
        low, high = _range_of_result(operation, left, right)
        is_boolean = left.is_boolean and right.is_boolean
        has_bits = left.has_bits or right.has_bits
        if has_bits:
            self.low = min(self.low, low, left.low, right.low)
            self.high = max(self.high, high, left.high, right.high)
            if is_boolean and (low < 0 or high > 1):
                self.adds_booleans = True
        return Bounds(low, high, is_boolean, has_bits)

    def _overflows(self, type_name: str) -> bool:
        if type_name == "bool":
            return self.adds_booleans
        limits = np.iinfo(type_name)
        return self.low < limits.min or self.high > limits.max

    def unsafe_types(self) -> set[str]:
        """The types of input in which that arithmetic may give other numbers."""
        return {name for name in NARROW_TYPES if self._overflows(name)}

"""Stand-ins for bits and weights, which record arithmetic and refuse everything else.

With z[k] = 1 - 2 x[k], any function of bits is a sum of coefficients times products of z's. A `Symbol` holds
that sum. A coefficient is a number or, once a weight is involved, only the set of weights that it depends on.
"""

import math
import numbers
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

import autoray  # type: ignore[import-untyped]
import numpy as np
import pennylane as qp
import torch
from scipy.linalg import hadamard
from scipy.special import expit
from torch.overrides import TorchFunctionMode

from pl_negsym.symmetry.branches import is_users
from pl_negsym.symmetry.integers import Arithmetic, Whole

Coefficient = float | frozenset[int]
OUTSIDE_WEIGHT = -1  # a value that requires a gradient, but is not among the arguments

_FIRST_TICKET = 2  # 0 and 1 stand for themselves
_MAX_TERMS = 256
_MAX_TABULATED_TERMS = 6
_LARGEST_NUMBER = 1e6  # beyond this, rounding could swallow a bit


@dataclass
class Session:
    """What one trace has come across.

    Attributes:
        refusals: Reasons for which it is no proof.
        arithmetic: What it has computed in the input's own type.
        basis_bits: The symbols that it has handed to `qp.BasisState`; see `Symbol.__int__`.
    """

    refusals: list[str] = field(default_factory=list)
    arithmetic: Arithmetic = field(default_factory=Arithmetic)
    basis_bits: list["Symbol"] = field(default_factory=list)


_session: ContextVar[Session | None] = ContextVar("session", default=None)


def _current() -> Session:
    return _session.get() or Session()


class Unprovable(Exception):
    """The circuit is outside what the proof covers. The message completes "not proved, because"."""


def _refuse(reason: str) -> NoReturn:
    _current().refusals.append(reason)
    raise Unprovable(reason)


def _note_type_test() -> None:
    """A symbol has failed an `isinstance` or a `hasattr`. In the user's code, real input may pass it."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_name in ("__instancecheck__", "is_tensor"):
        frame = frame.f_back
    if is_users(frame):
        _current().refusals.append("it tests the type of a traced value, or uses an attribute that the tracer lacks")


def _in_basis_state() -> bool:
    """Whether the constructor of `qp.BasisState` is asking, and not a user's code."""
    frame: Any = sys._getframe(1)
    while frame and not is_users(frame):
        if frame.f_code is qp.BasisState.__init__.__code__:
            return True
        frame = frame.f_back
    return False


def basis_bit(entry: int) -> "Symbol | int":
    """What an entry of a `qp.BasisState` stands for."""
    return entry if entry < _FIRST_TICKET else _current().basis_bits[entry - _FIRST_TICKET]


def _combine(operation: Callable[[float, float], float], a: Coefficient, b: Coefficient) -> Coefficient:
    if isinstance(a, frozenset):
        return a | b if isinstance(b, frozenset) else a
    return b if isinstance(b, frozenset) else operation(a, b)


def _bit(values: Any) -> Any:
    """Bits as they are, and NaN, which symbols refuse, for anything else."""
    return np.where((values == 0) | (values == 1), values, np.nan)


def _binary(
    operation: Callable[[int, int], Any], rule: Callable[["Symbol", "Symbol"], "Symbol"], *, reflected: bool = False
) -> Callable[["Symbol", Any], Any]:
    """An operator from its rule for two symbols. With an array it works on each entry."""

    def on_symbols(a: "Symbol", b: "Symbol") -> "Symbol":
        if reflected:
            a, b = b, a
        result = rule(a, b)
        if a.whole and b.whole:
            result.whole = _current().arithmetic.apply(operation, a.whole, b.whole)
        return result

    def apply(self: "Symbol", other: Any) -> Any:
        if isinstance(other, Symbol | numbers.Number):
            return on_symbols(self, Symbol.of(other))
        if isinstance(other, np.ndarray | np.bool_ | torch.Tensor):
            return _each(lambda entry: on_symbols(self, Symbol.of(entry)), _lift(other))
        return NotImplemented

    return apply


class _TorchLike:
    """The functions and methods of torch and NumPy that symbols follow."""

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = function.__name__.strip("_")
        if name not in _FUNCTIONS:
            _refuse(f"the tracer does not follow torch's {name}")
        return _wrap(_FUNCTIONS[name](*map(_lift, args), **(kwargs or {})))

    def __getattr__(self, name: str) -> Any:
        if name not in _FUNCTIONS:
            if not name.startswith("__"):  # NumPy and torch look for protocols from the user's frame
                _note_type_test()
            raise AttributeError(name)
        return partial(_FUNCTIONS[name], self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks for this before it says no."""
        _note_type_test()
        return type(self)

    def astype(self, *args: Any, **kwargs: Any) -> Any:
        if _in_basis_state():
            return np.asarray(self).astype(*args, **kwargs)
        return _cast(self, *args, **kwargs)


class Symbol(_TorchLike):
    """One number that depends on bits or weights.

    Attributes:
        terms: The coefficient of each product of z's, under the flip that holds those bits.
        probes: Its values on a few concrete inputs, for checking the trace against real runs.
        whole: Bounds on it, if it is a whole number that has not yet been made a float.
    """

    shape, ndim = (), 0

    def __init__(self, terms: dict[int, Coefficient], probes: Any, whole: Whole | None = None) -> None:
        if len(terms) > _MAX_TERMS:
            _refuse(f"an angle mixes more than {_MAX_TERMS} products of input bits")
        self.terms, self.probes = {bits: c for bits, c in terms.items() if c != 0}, probes
        self.whole = whole

    @classmethod
    def of(cls, value: Any) -> "Symbol":
        """A symbol for a real scalar of any library."""
        if isinstance(value, Symbol):
            return value
        trainable = getattr(value, "requires_grad", False)
        if isinstance(value, np.ndarray | np.generic | torch.Tensor):
            if math.prod(value.shape) != 1:
                _refuse("a gate has a batch of angles")
            value = value.item()
        if isinstance(value, Symbol):
            return value
        if not isinstance(value, numbers.Real) or not abs(float(value)) < _LARGEST_NUMBER:
            _refuse(f"it computes with the value {value}")
        whole = Whole(value, value, isinstance(value, bool)) if isinstance(value, int) else None
        return cls({0: frozenset([OUTSIDE_WEIGHT]) if trainable else float(value)}, float(value), whole)

    @property
    def has_bits(self) -> bool:
        """Whether it depends on the input."""
        return any(self.terms)

    @property
    def weights(self) -> frozenset[int]:
        """The weights that it depends on."""
        return frozenset().union(*(c for c in self.terms.values() if isinstance(c, frozenset)))

    def _plus(self, other: "Symbol") -> "Symbol":
        terms = dict(self.terms)
        for bits, c in other.terms.items():
            terms[bits] = _combine(operator.add, terms.get(bits, 0.0), c)
        return Symbol(terms, self.probes + other.probes)

    def _times(self, other: "Symbol") -> "Symbol":
        terms: dict[int, Coefficient] = {}
        for bits, c in self.terms.items():
            for other_bits, d in other.terms.items():
                both = bits ^ other_bits
                terms[both] = _combine(operator.add, terms.get(both, 0.0), _combine(operator.mul, c, d))
        return Symbol(terms, self.probes * other.probes)

    def map(self, function: Callable[[Any], Any], *, jumps: bool = False) -> "Symbol":
        """A function of this symbol, found from a table of its values. One that `jumps` needs them exact."""
        probes = function(np.asarray(self.probes))
        if not self.has_bits and self.weights:
            return Symbol({0: self.weights}, probes)
        varying = {bits: c for bits, c in self.terms.items() if bits}
        if self.weights or len(varying) > _MAX_TABULATED_TERMS:
            _refuse("it applies a nonlinear function to a mixture of input bits and other values")
        if jumps and any(c % 2**-10 for c in self.terms.values() if isinstance(c, float)):
            _refuse("it rounds a scaled input")
        products, spectrum = [0], np.zeros(2 ** len(varying))
        spectrum[0] = self.terms.get(0, 0.0)
        for bits, c in varying.items():
            spectrum[len(products)] = c
            products += [product ^ bits for product in products]
        signs = hadamard(len(products))
        terms: dict[int, Coefficient] = {}
        for bits, c in zip(products, signs @ function(signs @ spectrum) / len(products), strict=True):
            terms[bits] = _combine(operator.add, terms.get(bits, 0.0), Symbol.of(c).probes)
        return Symbol(terms, probes)

    def _number(self) -> float:
        if self.has_bits or self.weights:
            self._escape()
        return self.probes

    def _power(self, exponent: "Symbol") -> "Symbol":
        if exponent.has_bits or exponent.weights:
            return exponent.map(lambda v: self._number() ** v, jumps=True)
        return self.map(lambda v: v ** exponent._number())

    def _minus(self, other: "Symbol") -> "Symbol":
        return self._plus(other._times(Symbol.of(-1)))

    def _over(self, other: "Symbol") -> "Symbol":
        return self._times(other.map(np.reciprocal))

    def _modulo(self, other: "Symbol") -> "Symbol":
        return self.map(lambda v: v % other._number(), jumps=True)

    def _xor(self, other: "Symbol") -> "Symbol":
        return self.map(_bit)._plus(other.map(_bit))._modulo(Symbol.of(2))

    __add__ = __radd__ = _binary(operator.add, _plus)
    __mul__ = __rmul__ = _binary(operator.mul, _times)
    __sub__ = _binary(operator.sub, _minus)
    __rsub__ = _binary(operator.sub, _minus, reflected=True)
    __truediv__ = _binary(operator.truediv, _over)
    __rtruediv__ = _binary(operator.truediv, _over, reflected=True)
    __pow__ = _binary(operator.pow, _power)
    __rpow__ = _binary(operator.pow, _power, reflected=True)
    __mod__ = _binary(operator.mod, _modulo)
    __xor__ = __rxor__ = _binary(operator.xor, _xor)

    def __neg__(self) -> "Symbol":
        return self * -1

    def __abs__(self) -> "Symbol":
        result = self.map(np.abs)
        if self.whole:
            result.whole = self.whole._replace(low=0, high=max(-self.whole.low, self.whole.high))
        return result

    def _escape(self, *_: Any) -> NoReturn:
        what = "its input" if self.has_bits else "a value in args (bind settings with functools.partial)"
        _refuse(f"it branches on, compares or converts {what}")

    __bool__ = __float__ = __complex__ = __index__ = __round__ = __trunc__ = _escape
    __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _escape
    __repr__ = __format__ = __reduce_ex__ = _escape

    # `qp.BasisState` checks that its entries are in {0, 1}, and then makes integers of them. So there a symbol
    # passes for 0, and gives a ticket by which `basis_bit` finds it again.

    def __hash__(self) -> int:
        return 0 if _in_basis_state() else self._escape()

    def __eq__(self, other: object) -> bool:
        return _in_basis_state() or self._escape()

    def __int__(self) -> int:
        if not _in_basis_state():
            self._escape()
        if self.weights:
            _refuse("a basis state depends on a weight")
        self.map(_bit)  # refuses a symbol that can be another number
        tickets = _current().basis_bits
        tickets.append(self)
        return _FIRST_TICKET + len(tickets) - 1

    def __deepcopy__(self, _: Any = None) -> "Symbol":
        return self

    __copy__ = __deepcopy__


class Symbols(_TorchLike, np.ndarray):
    """An array of symbols. NumPy does the indexing and the broadcasting."""


def _wrap(value: Any) -> Any:
    return value.view(Symbols) if isinstance(value, np.ndarray) else value


def _each(function: Callable[[Any], Symbol], values: Any) -> Any:
    return _wrap(np.frompyfunc(function, 1, 1)(values))


def _lift(value: Any) -> Any:
    """`value` with its tensors as arrays of symbols, which remember whether they were trainable."""
    if isinstance(value, list | tuple):
        return type(value)(map(_lift, value))
    if getattr(value, "requires_grad", False):
        return _each(lambda v: Symbol({0: frozenset([OUTSIDE_WEIGHT])}, v), np.array(value.tolist()))
    return np.array(value.tolist()) if isinstance(value, torch.Tensor) else value


def _mapped(function: Callable[[Any], Any], *, jumps: bool = False) -> Callable[[Any], Any]:
    return partial(_each, lambda entry: Symbol.of(entry).map(function, jumps=jumps))


def _cast(values: Any, *targets: Any, **named: Any) -> Any:
    """A copy, in a type where arithmetic means what it does for real numbers."""
    values = _each(Symbol.of, np.array(values, dtype=object))
    for target in (*targets, named.get("dtype")):
        if target is None or isinstance(target, torch.device) or target in ("cpu", "cuda"):
            continue
        name = str(target).removeprefix("torch.") if isinstance(target, torch.dtype) else np.dtype(target).name
        if name in ("int32", "int64"):
            values = _mapped(np.trunc, jumps=True)(values)
        elif name in ("float32", "float64"):
            values = _each(lambda entry: entry * 1.0, values)
        elif name != "object":
            _refuse(f"it casts a traced value to {name}")
    return values


_ELEMENTWISE = "sin cos tan tanh exp log sqrt arcsin arccos arctan asin acos atan"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _mapped(getattr(np, name)) for name in _ELEMENTWISE.split()},
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "pow", "neg", "matmul")},
    **dict.fromkeys(("to", "as_tensor", "tensor", "clone", "detach", "cpu"), _cast),
    **dict.fromkeys(("float", "double"), lambda values: _cast(values, float)),
    "square": lambda values: values * values,
    "abs": partial(_each, lambda entry: abs(Symbol.of(entry))),
    "div": operator.truediv,
    "sigmoid": _mapped(expit),
    **dict.fromkeys(("int", "long"), lambda values: _cast(values, int)),
    "stack": lambda values, dim=0: np.stack(values, dim),
    "cat": lambda values, dim=0: np.concatenate(values, dim),
    "flip": lambda values, dims: _wrap(np.flip(values, tuple(dims))),
    "unbind": lambda values, dim=0: tuple(np.moveaxis(values, dim, 0)),
}
autoray.register_backend(Symbol, "numpy")


def is_symbolic(value: Any) -> bool:
    """Whether a scalar, an array or a list holds a symbol."""
    if isinstance(value, list | tuple):
        return any(map(is_symbolic, value))
    return isinstance(value, Symbol) or (isinstance(value, np.ndarray) and value.dtype == object)


class _Conversions(TorchFunctionMode):
    """torch offers no other hook for the functions that make a tensor."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (torch.as_tensor, torch.tensor) and args and is_symbolic(args[0]):
            function = _cast
        return function(*args, **(kwargs or {}))


@contextmanager
def tracing() -> Iterator[Session]:
    """Raise `Unprovable` if the block fails or reads a symbol's value, even where it catches the refusal."""
    session = Session()
    token = _session.set(session)
    try:
        with _Conversions(), np.errstate(all="ignore"):
            yield session
    except Unprovable:
        raise
    except Exception as error:
        session.refusals.append(f"the tracer could not follow it ({type(error).__name__}: {str(error)[:100]})")
    finally:
        _session.reset(token)
    if session.refusals:
        raise Unprovable(session.refusals[0])

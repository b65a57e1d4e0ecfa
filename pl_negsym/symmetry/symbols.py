"""Stand-ins for bits and weights, which record arithmetic and refuse everything else.

A `Symbol` is one number, held as a polynomial in the input bits (see `polynomials`), and a `SymbolArray` is a NumPy
array of them. Both also answer to the common functions of torch, so that a circuit written for either library runs.
"""

import math
import numbers
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

import autoray  # type: ignore[import-untyped]
import numpy as np
import torch
from numpy.typing import NDArray
from pennylane import pytrees
from scipy.special import expit
from torch.overrides import TorchFunctionMode

from pl_negsym.symmetry import polynomials
from pl_negsym.symmetry.basis_states import in_basis_state, issue_ticket
from pl_negsym.symmetry.integers import Bounds
from pl_negsym.symmetry.polynomials import CONSTANT, OUTSIDE_WEIGHT, Polynomial
from pl_negsym.symmetry.session import Session, current_session, note_type_test, open_session, refuse

_MAX_TERMS = 256  # each product can square the number of terms, so it needs some limit
_MAX_TABULATED_TERMS = 6  # a nonlinear function of n terms needs a table of 2^n values
_LARGEST_NUMBER = 1e6  # beyond this, rounding could swallow a bit
_EXACT_STEP = 2**-10  # multiples of this add up with no rounding, below `_LARGEST_NUMBER`


def _checked_float(value: object) -> float:
    """Refuse what is complex, huge or NaN."""
    if not isinstance(value, numbers.Real) or not abs(float(value)) < _LARGEST_NUMBER:
        refuse(f"it computes with the value {value}")
    return float(value)


def _bits_or_nan(values: NDArray) -> NDArray:
    """Bits as they are, and NaN, which symbols refuse, for anything else."""
    return np.where((values == 0) | (values == 1), values, np.nan)


def _operator_method(
    operation: Callable[[int, int], int], rule: Callable[["Symbol", "Symbol"], "Symbol"], *, reflected: bool = False
) -> Callable[["Symbol", object], "Symbolic"]:
    """Make a method such as `__add__`, which takes a symbol, a number or an array.

    Args:
        operation: What it does to two integers, from which the bounds on its result follow.
        rule: What it does to two symbols.
        reflected: Whether `self` is the right operand, as in `__rsub__`.
    """

    def on_scalar(self: "Symbol", other: object) -> "Symbol":
        left = self
        right = Symbol.from_scalar(other)
        if reflected:
            left, right = right, left
        result = rule(left, right)
        if left.bounds and right.bounds:
            result.bounds = current_session().arithmetic.record(operation, left.bounds, right.bounds)
        return result

    def method(self: "Symbol", other: object) -> "Symbolic":
        if isinstance(other, Symbol | numbers.Number):
            return on_scalar(self, other)
        if isinstance(other, np.ndarray | np.bool_ | torch.Tensor):
            return _map_entries(partial(on_scalar, self), _without_torch(other))
        return NotImplemented

    return method


class _TensorLike:
    """Answers to the functions and methods in `_FUNCTIONS`, and notes when code probes for any others."""

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., object], types: object, args: Sequence[object] = (), kwargs: dict | None = None
    ) -> object:
        name = function.__name__.strip("_")
        if name not in _FUNCTIONS:
            refuse(f"the tracer does not follow torch's {name}")
        return _as_symbolic(_FUNCTIONS[name](*map(_without_torch, args), **(kwargs or {})))

    def __getattr__(self, name: str) -> Callable[..., object]:
        if name in _FUNCTIONS:
            return partial(_FUNCTIONS[name], self)
        if not name.startswith("__"):  # NumPy and torch look for protocols from the user's frame
            note_type_test(sys._getframe(1))
        raise AttributeError(name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks for this before it says no."""
        note_type_test(sys._getframe(1))
        return type(self)

    def astype(self, *args: Any, **kwargs: Any) -> Any:
        """NumPy's cast, with any of its arguments. Only `qp.BasisState` gets real integers from it."""
        if in_basis_state():
            return np.asarray(self).astype(*args, **kwargs)
        return _cast(self, *args, **kwargs)


class Symbol(_TensorLike):
    """One number that depends on bits or weights.

    Attributes:
        terms: The number as a polynomial, with no zero coefficients.
        probes: Its value on each *probe*: a concrete choice of bits and weights, on which the tracer will compare
            the trace with a real run. A constant has one value for all.
        bounds: Its range, if it is an integer that has not yet been made a float.
    """

    shape = ()
    ndim = 0

    def __init__(self, terms: Polynomial, probes: NDArray | float, bounds: Bounds | None = None) -> None:
        if len(terms) > _MAX_TERMS:
            refuse(f"an angle mixes more than {_MAX_TERMS} products of input bits")
        self.terms = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient != 0}
        self.probes = probes
        self.bounds = bounds

    @classmethod
    def from_scalar(cls, value: object) -> "Symbol":
        """A symbol for a real scalar of any library. One that requires a gradient counts as a weight."""
        if isinstance(value, Symbol):
            return value
        is_trainable = getattr(value, "requires_grad", False)
        if isinstance(value, np.ndarray | np.generic | torch.Tensor):
            if math.prod(value.shape) != 1:
                refuse("a gate has a batch of angles")
            value = value.item()
        if isinstance(value, Symbol):  # it was the one entry of an array
            return value
        number = _checked_float(value)
        bounds = Bounds(value, value, is_boolean=isinstance(value, bool)) if isinstance(value, int) else None
        if is_trainable:
            return cls(polynomials.of_weight(OUTSIDE_WEIGHT), number, bounds)
        return cls({CONSTANT: number}, number, bounds)

    @property
    def has_bits(self) -> bool:
        """Whether it depends on the input."""
        return any(monomial != CONSTANT for monomial in self.terms)

    @property
    def weights(self) -> frozenset[int]:
        """The numbers of the weights that it depends on."""
        weight_sets = [coefficient for coefficient in self.terms.values() if isinstance(coefficient, frozenset)]
        return frozenset().union(*weight_sets)

    def value_on(self, probe: int) -> float:
        """Its value on one of the probes."""
        values = np.asarray(self.probes)
        return float(values[probe] if values.ndim else values)

    def map(self, function: Callable[[NDArray], NDArray], *, discontinuous: bool = False) -> "Symbol":
        """Apply a nonlinear function to this symbol, by way of a table of the values that the symbol can take.

        Args:
            function: It acts on each entry of an array.
            discontinuous: Whether it has jumps, as rounding has. The table's values must then be exact.
        """
        probes = function(np.asarray(self.probes))
        if self.weights and not self.has_bits:
            return Symbol({CONSTANT: self.weights}, probes)
        if self.weights or len(self.terms.keys() - {CONSTANT}) > _MAX_TABULATED_TERMS:
            refuse("it applies a nonlinear function to a mixture of input bits and other values")
        if discontinuous and not self._has_exact_values():
            refuse("it rounds a scaled input")
        monomials, coefficients = polynomials.terms_of_function(function, self.terms)
        checked = [_checked_float(coefficient) for coefficient in coefficients.tolist()]
        return Symbol(polynomials.from_terms(monomials, checked), probes)

    def _has_exact_values(self) -> bool:
        known = [coefficient for coefficient in self.terms.values() if isinstance(coefficient, float)]
        return all(coefficient % _EXACT_STEP == 0 for coefficient in known)

    def _as_constant(self) -> float:
        if self.has_bits or self.weights:
            self._refuse_to_reveal()
        return self.value_on(0)

    def _plus(self, other: "Symbol") -> "Symbol":
        return Symbol(polynomials.add(self.terms, other.terms), self.probes + other.probes)

    def _times(self, other: "Symbol") -> "Symbol":
        return Symbol(polynomials.multiply(self.terms, other.terms), self.probes * other.probes)

    def _minus(self, other: "Symbol") -> "Symbol":
        return self._plus(other._times(Symbol.from_scalar(-1)))

    def _divided_by(self, other: "Symbol") -> "Symbol":
        return self._times(other.map(np.reciprocal))

    def _power(self, exponent: "Symbol") -> "Symbol":
        if exponent.has_bits or exponent.weights:
            # A negative base, as in (-1) ** x, has a real power only where the exponent is exactly whole.
            return exponent.map(lambda values: self._as_constant() ** values, discontinuous=True)
        return self.map(lambda values: values ** exponent._as_constant())

    def _modulo(self, other: "Symbol") -> "Symbol":
        return self.map(lambda values: values % other._as_constant(), discontinuous=True)

    def _xor(self, other: "Symbol") -> "Symbol":
        total = self.map(_bits_or_nan)._plus(other.map(_bits_or_nan))
        return total._modulo(Symbol.from_scalar(2))

    __add__ = __radd__ = _operator_method(operator.add, _plus)
    __mul__ = __rmul__ = _operator_method(operator.mul, _times)
    __sub__ = _operator_method(operator.sub, _minus)
    __rsub__ = _operator_method(operator.sub, _minus, reflected=True)
    __truediv__ = _operator_method(operator.truediv, _divided_by)
    __rtruediv__ = _operator_method(operator.truediv, _divided_by, reflected=True)
    __pow__ = _operator_method(operator.pow, _power)
    __rpow__ = _operator_method(operator.pow, _power, reflected=True)
    __mod__ = _operator_method(operator.mod, _modulo)
    __xor__ = __rxor__ = _operator_method(operator.xor, _xor)

    def __neg__(self) -> "Symbolic":
        return self * -1

    def __abs__(self) -> "Symbol":
        result = self.map(np.abs)
        if self.bounds:
            largest = max(-self.bounds.low, self.bounds.high)
            result.bounds = self.bounds._replace(low=0, high=largest)
        return result

    def _refuse_to_reveal(self, *_: object) -> NoReturn:
        """Code that learned a symbol's value could branch on it, and the trace would show only one branch."""
        what = "its input" if self.has_bits else "a value in args (bind settings with functools.partial)"
        refuse(f"it branches on, compares or converts {what}")

    __bool__ = __float__ = __complex__ = __index__ = __round__ = __trunc__ = _refuse_to_reveal
    __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse_to_reveal
    __repr__ = __format__ = __reduce_ex__ = _refuse_to_reveal

    # The next three refuse too, unless `qp.BasisState` is asking; see `basis_states`.

    def __hash__(self) -> int:
        if not in_basis_state():
            self._refuse_to_reveal()
        return hash(0)

    def __eq__(self, other: object) -> bool:
        if not in_basis_state():
            self._refuse_to_reveal()
        return True

    def __int__(self) -> int:
        if not in_basis_state():
            self._refuse_to_reveal()
        if self.weights:
            refuse("a basis state depends on a weight")
        self.map(_bits_or_nan)  # refuses a symbol that can be another number
        return issue_ticket(self)

    def __copy__(self) -> "Symbol":
        return self

    def __deepcopy__(self, memo: object) -> "Symbol":
        return self


class SymbolArray(_TensorLike, np.ndarray):
    """An array of symbols. NumPy does the indexing and the broadcasting."""


Symbolic = Symbol | SymbolArray

autoray.register_backend(Symbol, "numpy")  # so that `qp.math` hands symbols to NumPy


def _as_symbolic(result: Symbol | NDArray) -> Symbolic:
    """NumPy returns plain arrays, which would not answer to torch's functions."""
    return result.view(SymbolArray) if isinstance(result, np.ndarray) else result


def _map_entries(function: Callable[..., Symbolic], values: object) -> Symbolic:
    """Apply `function` to a scalar, or to each entry of an array."""
    return _as_symbolic(np.frompyfunc(function, 1, 1)(values))


def _without_torch(argument: object) -> object:
    """An argument with its tensors as NumPy arrays. The entries of trainable ones become symbols of weights."""
    leaves, structure = pytrees.flatten(argument)
    for index, leaf in enumerate(leaves):
        if getattr(leaf, "requires_grad", False):
            leaves[index] = _map_entries(_outside_weight, np.array(leaf.tolist()))
        elif isinstance(leaf, torch.Tensor):
            leaves[index] = np.array(leaf.tolist())
    return pytrees.unflatten(leaves, structure)


def _outside_weight(value: float) -> Symbol:
    return Symbol(polynomials.of_weight(OUTSIDE_WEIGHT), value)


def _elementwise(
    function: Callable[[NDArray], NDArray], *, discontinuous: bool = False
) -> Callable[[object], Symbolic]:
    """The counterpart, for symbols, of a NumPy function that acts on each entry."""
    return partial(_map_entries, lambda entry: Symbol.from_scalar(entry).map(function, discontinuous=discontinuous))


def _cast(values: object, *targets: torch.dtype | torch.device | str | type | None, **options: Any) -> Symbolic:
    """Stand in for `Tensor.to` and its kin: copy, to a type where arithmetic means what it does for real numbers."""
    symbols = _map_entries(Symbol.from_scalar, np.array(values, dtype=object))
    for target in (*targets, options.get("dtype")):
        if target is None or isinstance(target, torch.device) or target in ("cpu", "cuda"):
            continue
        name = str(target).removeprefix("torch.") if isinstance(target, torch.dtype) else np.dtype(target).name
        if name in ("int32", "int64"):
            symbols = _elementwise(np.trunc, discontinuous=True)(symbols)
        elif name in ("float32", "float64"):
            symbols = _map_entries(lambda entry: entry * 1.0, symbols)  # a float has no integer bounds
        elif name != "object":
            refuse(f"it casts a traced value to {name}")
    return symbols


_NUMPY_FUNCTIONS = "sin cos tan tanh exp log sqrt arcsin arccos arctan asin acos atan"

# What symbols follow, by its name in torch. On an array of objects, `np.sin` too calls each entry's method `sin`.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    # Functions of each entry
    **{name: _elementwise(getattr(np, name)) for name in _NUMPY_FUNCTIONS.split()},
    "sigmoid": _elementwise(expit),
    "abs": partial(_map_entries, lambda entry: abs(Symbol.from_scalar(entry))),
    # Arithmetic
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "pow", "neg", "matmul")},
    "div": operator.truediv,
    "square": lambda values: values * values,
    # Copies and casts
    **dict.fromkeys(("to", "as_tensor", "tensor", "clone", "detach", "cpu"), _cast),
    **dict.fromkeys(("float", "double"), lambda values: _cast(values, float)),
    **dict.fromkeys(("int", "long"), lambda values: _cast(values, int)),
    # Rearranging
    "stack": lambda values, dim=0: np.stack(values, dim),
    "cat": lambda values, dim=0: np.concatenate(values, dim),
    "flip": lambda values, dims: _as_symbolic(np.flip(values, tuple(dims))),
    "unbind": lambda values, dim=0: tuple(np.moveaxis(values, dim, 0)),
}


def _is_symbolic(value: object) -> bool:
    """Whether a scalar, an array or a sequence holds a symbol. `qp.pytrees` would not look inside a named tuple."""
    if isinstance(value, list | tuple):
        return any(map(_is_symbolic, value))
    return isinstance(value, Symbol) or (isinstance(value, np.ndarray) and value.dtype == object)


class _TensorConstructors(TorchFunctionMode):
    """Lets `torch.tensor` and `torch.as_tensor` take symbols. torch offers no other hook for them."""

    def __torch_function__(
        self, function: Callable[..., object], types: object, args: Sequence[object] = (), kwargs: dict | None = None
    ) -> object:
        if function in (torch.as_tensor, torch.tensor) and args and _is_symbolic(args[0]):
            function = _cast
        return function(*args, **(kwargs or {}))


@contextmanager
def tracing() -> Iterator[Session]:
    """Run a block on symbols. Raises `Unprovable` if it fails or reads a symbol's value, even where it catches that."""
    with open_session() as session, _TensorConstructors(), np.errstate(all="ignore"):
        yield session

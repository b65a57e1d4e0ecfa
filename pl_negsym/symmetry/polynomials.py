"""Functions of the input bits, as polynomials in the spins z[k] = 1 - 2 x[k].

Since z[k]^2 = 1, any function of bits is a sum of coefficients times *monomials*, which are products of distinct
spins. A monomial is written as the flip of its bits (see `flips`), so the product of two is their XOR.

A coefficient is a number or, once a weight is involved, only the set of the weights that it depends on. A proof
holds for all values of the weights, so it needs to know no more.
"""

import operator
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import hadamard

from pl_negsym.symmetry.flips import single_flip

Coefficient = float | frozenset[int]
Polynomial = dict[int, Coefficient]  # the coefficient of each monomial

CONSTANT = 0  # the monomial with no spin in it
OUTSIDE_WEIGHT = -1  # the number of any value that requires a gradient, but is not among the arguments


def of_bit(index: int) -> Polynomial:
    """The polynomial of the bit x[index], which is (1 - z[index]) / 2."""
    return {CONSTANT: 0.5, single_flip(index): -0.5}


def of_weight(number: int) -> Polynomial:
    """The polynomial of the weight that has this number."""
    return {CONSTANT: frozenset([number])}


def _combine(operation: Callable[[float, float], float], a: Coefficient, b: Coefficient) -> Coefficient:
    """The sum or product of two coefficients. It depends on every weight that either depends on."""
    if isinstance(a, frozenset):
        return a | b if isinstance(b, frozenset) else a
    if isinstance(b, frozenset):
        return b
    return operation(a, b)


def add(first: Polynomial, second: Polynomial) -> Polynomial:
    """The sum of two polynomials."""
    total = dict(first)
    for monomial, coefficient in second.items():
        total[monomial] = _combine(operator.add, total.get(monomial, 0.0), coefficient)
    return total


def multiply(first: Polynomial, second: Polynomial) -> Polynomial:
    """The product of two polynomials."""
    product: Polynomial = {}
    for first_monomial, first_coefficient in first.items():
        for second_monomial, second_coefficient in second.items():
            monomial = first_monomial ^ second_monomial
            coefficient = _combine(operator.mul, first_coefficient, second_coefficient)
            product[monomial] = _combine(operator.add, product.get(monomial, 0.0), coefficient)
    return product


def from_terms(monomials: Sequence[int], coefficients: Sequence[float]) -> Polynomial:
    """The sum of these terms, among which a monomial may come more than once."""
    total: Polynomial = {}
    for monomial, coefficient in zip(monomials, coefficients, strict=True):
        total[monomial] = _combine(operator.add, total.get(monomial, 0.0), coefficient)
    return total


def terms_of_function(
    function: Callable[[NDArray], NDArray], polynomial: Polynomial
) -> tuple[list[int], NDArray[np.float64]]:
    """The monomials and coefficients of `function(polynomial)`, for a polynomial that has no weights.

    Each of its n monomials other than the constant is +1 or -1, so it takes at most 2^n values. A Walsh-Hadamard
    transform lists them, `function` maps them, and the inverse transform gives a coefficient for each product of
    those monomials.
    """
    varying = [monomial for monomial in polynomial if monomial != CONSTANT]
    products = [CONSTANT]
    coefficients = np.zeros(2 ** len(varying))
    coefficients[0] = polynomial.get(CONSTANT, 0.0)
    for monomial in varying:
        coefficients[len(products)] = polynomial[monomial]
        products += [product ^ monomial for product in products]
    transform = hadamard(len(products))
    values = function(transform @ coefficients)
    return products, transform @ values / len(products)

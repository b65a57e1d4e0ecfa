"""What every engine provides: a program for one circuit and some quantities, with its cost.

A *quantity* is what is asked of a circuit, such as probabilities or samples; see `circuit.quantities`. Nearly all of
them follow from the means of *words*, which are products of one-qubit operators, each named by a *letter*.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from pl_negsym.circuit import Circuit, Gate, Parameters
from pl_negsym.circuit.cones import light_cone, wires_in
from pl_negsym.circuit.gates import Preparation
from pl_negsym.circuit.quantities import (
    Density,
    Distribution,
    Expectations,
    MeanSquare,
    Probabilities,
    Quantity,
    Samples,
    State,
    Word,
    measured_bases,
    word_product,
)
from pl_negsym.engines import tables
from pl_negsym.engines.cached_arrays import Constant, indices
from pl_negsym.engines.limits import memory_limit
from pl_negsym.engines.shortcuts import can_branch
from pl_negsym.engines.superoperators import PAULIS, density_from_paulis

Prepared = TypeVar("Prepared")  # what an engine computes once from the parameters, and all the quantities then share

CALL_SECONDS = 4e-6  # a torch call on small tensors, with its share of the backward pass
MOST_COUNTED_WIRES = 100  # in the estimate for a table. So many are far past any limit, and its size is still a float

_HUGE_COUNT = 10**100  # far past any limit, and still a float
_PIECES_IN_LIMIT = 8  # a piece of a batch takes at most this share of the memory limit, which leaves room for the rest
_MAX_PRODUCTS = 10**6  # of pairs of words; working them out would take many seconds


def capped(count: int) -> int:
    """A count of operations that can be turned into seconds. Python's integers outgrow its floats."""
    return min(count, _HUGE_COUNT)


class Unsupported(Exception):
    """An engine does not take this circuit. The text says why, and may have a place `{wires}` for a gate's wires."""

    def __init__(self, reason: str, wires: Sequence[int] = ()) -> None:
        super().__init__(reason)
        self.wires = wires

    @classmethod
    def gate(cls, gate: Gate, reason: str) -> "Unsupported":
        """A refusal that names the gate at fault. `reason` goes on from "CNOT on wires [0, 1]"."""
        return cls(f"{gate.kind.name} on wires {{wires}} {reason}", gate.wires)


def require_one_or_two_wires(gates: Sequence[Gate]) -> None:
    """Raise `Unsupported` for a gate on more than two wires, and for the preparation of a given state."""
    for gate in gates:
        if isinstance(gate.kind, Preparation):
            raise Unsupported.gate(gate, "prepares a state")
        if len(gate.wires) > 2:
            raise Unsupported.gate(gate, "acts on more than two wires")


def rows_in_piece(row_bytes: int) -> int:
    """How many rows of a large batch to run at once, if each needs `row_bytes` of memory."""
    piece_bytes = memory_limit() // _PIECES_IN_LIMIT
    return max(1, piece_bytes // max(1, row_bytes))


class Workload(NamedTuple):
    """How a circuit is going to be run.

    Attributes:
        rows: The size of the batch.
        gradient: Whether a backward pass follows.
        copies: Independent sets of weights, as a QNN has for its outputs.
        on_bits: Whether the batched angles are known to be 0 or 1, and to need no gradient.
    """

    rows: int
    gradient: bool
    copies: int = 1
    on_bits: bool = False


class Estimate(NamedTuple):
    """A program's cost, forward and backward, on two CPU cores.

    An engine counts its torch calls, the numbers that it writes and its multiplications, and weighs them by constants
    at the top of its file. Those are rough, and serve to compare engines and to refuse what cannot fit.

    Attributes:
        seconds: The time that does not grow with the batch.
        row_seconds: The time that each row adds.
        bytes: The memory that does not grow with the batch.
        row_bytes: The memory that each row adds.
    """

    seconds: float
    row_seconds: float
    bytes: int
    row_bytes: int


class Work(NamedTuple):
    """The torch calls of some part of a program, and the numbers that it writes and multiplies for each row."""

    calls: int = 0
    numbers: int = 0
    products: int = 0

    @classmethod
    def total(cls, parts: Iterable["Work"]) -> "Work":
        """The work of several parts together."""
        calls, numbers, products = zip(*parts, strict=True)
        return cls(sum(calls), sum(numbers), sum(products))


class Operators(NamedTuple):
    """A request for the means (rows, letters**wires) of every word that has one of `letters` on each of `wires`.

    With the projectors "01" those are the probabilities of the wires' bits. With "IXYZ" they fix their density matrix.
    """

    wires: tuple[int, ...]
    letters: str


def as_operators(quantity: Probabilities | Samples | Distribution | Density) -> Operators:
    """The means from which a quantity follows."""
    return Operators(quantity.wires, PAULIS if isinstance(quantity, Density) else "01")


class _Square:
    """The square of a sum of Pauli words as another such sum. Words that anticommute cancel in it."""

    def __init__(self, words: Sequence[Word]) -> None:
        if len(words) ** 2 > _MAX_PRODUCTS:
            raise Unsupported(f"the square of a sum of {len(words):,} words has too many terms")
        place_of: dict[Word, int] = {}
        terms = []
        for first, second in itertools.combinations_with_replacement(range(len(words)), 2):
            phase, word = word_product(words[first], words[second])
            if phase.real:  # the two words commute
                weight = phase.real if first == second else 2 * phase.real
                place = place_of.setdefault(word, len(place_of))
                terms.append((first, second, place, weight))
        self.words = tuple(place_of)
        firsts, seconds, places, weights = zip(*terms, strict=True)
        self._first = indices(firsts)
        self._second = indices(seconds)
        self._place = indices(places)
        self._weights = Constant(np.array(weights, float))

    def mean(self, means: Tensor, coefficients: Tensor) -> Tensor:
        """The square's mean (rows,), from the means (rows, words) of `words` and the coefficients of the sum."""
        products = coefficients[self._first.tensor_like(means)] * coefficients[self._second.tensor_like(means)]
        return means[:, self._place.tensor_like(means)] @ (products * self._weights.tensor_like(means))


class Measurer(ABC, Generic[Prepared]):
    """Works some quantities out from the means of words and of `Operators`, which a subclass gives."""

    def __init__(self, circuit: Circuit, quantities: tuple[Quantity, ...], dtype: torch.dtype) -> None:
        self.circuit = circuit
        self.quantities = quantities
        self.dtype = dtype
        self._squares: dict[MeanSquare, _Square] = {}

    def as_means(self, quantity: Quantity) -> tuple[Word, ...] | Operators:
        """The words or the operators from whose means a quantity follows."""
        if isinstance(quantity, State):
            raise Unsupported("it does not keep the whole state")
        if isinstance(quantity, MeanSquare):
            if quantity not in self._squares:
                self._squares[quantity] = _Square(quantity.words)
            return self._squares[quantity].words
        if isinstance(quantity, Expectations):
            return quantity.words
        return as_operators(quantity)

    @abstractmethod
    def means(self, state: Prepared, index: int) -> Tensor:
        """The means (rows or 1, ...) that `as_means` names for the quantity at `index`."""

    def answer(self, state: Prepared, index: int, parameters: Parameters) -> Tensor:
        """The quantity at `index`, for all rows or as one row that serves them all."""
        quantity = self.quantities[index]
        means = self.means(state, index)
        if isinstance(quantity, Expectations):
            return means
        if isinstance(quantity, MeanSquare):
            return self._squares[quantity].mean(means, parameters.arrays[quantity.slot][0])
        if isinstance(quantity, Density):
            return density_from_paulis(means, len(quantity.wires))
        if isinstance(quantity, Samples):
            return tables.sample(means.expand(parameters.rows, -1), quantity.shots).bool()
        return tables.non_negative(means)

    def answers(self, state: Prepared, parameters: Parameters) -> list[Tensor]:
        """All the quantities, each with one entry for every row."""
        rows = parameters.rows
        results = [self.answer(state, index, parameters) for index in range(len(self.quantities))]
        return [result if len(result) == rows else result.expand(rows, *result.shape[1:]) for result in results]


def _place_among_tensors(gate: Gate) -> int:
    """Where a gate's value is in `Parameters.tensors`: the shared angles, the batched ones, and then each array."""
    assert gate.slot is not None
    if not gate.kind.takes_angle:
        return 2 + gate.slot
    return 1 if gate.batched else 0


class Program(Measurer[Prepared]):
    """One engine's way to compute some quantities of a circuit. Making one raises `Unsupported` if there is none.

    A subclass prepares a state of its own kind, and gives the means of words and of `Operators` in it. The other
    quantities follow from those, unless it knows a better way.
    """

    engine: ClassVar[str]
    takes_copies = False  # whether its estimate covers all of a workload's copies, since it computes them together
    is_best_order = False  # whether an engine that searches for an order of contraction could only find this one
    state_wires = 0  # how many wires of a state vector it holds, if it holds one

    def __init__(self, circuit: Circuit, quantities: tuple[Quantity, ...], dtype: torch.dtype) -> None:
        super().__init__(circuit, quantities, dtype)
        self._used: set[int] | None = None  # places in `Parameters.tensors`, if some gates are left out

    def needed_gates(self) -> tuple[list[Gate], list[int]]:
        """The gates that can affect the quantities, which are their *light cone*, and the wires that are left."""
        bases = measured_bases(self.quantities)
        if any(isinstance(quantity, State) for quantity in self.quantities):
            return list(self.circuit.gates), sorted(bases)
        gates = light_cone(self.circuit.gates, bases)
        self._used = {_place_among_tensors(gate) for gate in gates if gate.slot is not None}
        return gates, wires_in(gates, bases) or [0]

    def unused(self, parameters: Parameters) -> list[Tensor]:
        """The tensors of which no gate in the light cone takes anything."""
        if self._used is None:
            return []
        return [tensor for place, tensor in enumerate(parameters.tensors) if place not in self._used]

    @abstractmethod
    def estimate(self, workload: Workload) -> Estimate:
        """What running it would cost. This allocates nothing large, so that it can be asked of any circuit."""

    @abstractmethod
    def prepare(self, parameters: Parameters) -> Prepared:
        """Compute what all the quantities share, such as the state at the end of the circuit."""

    def with_each_moved(self, parameters: Parameters, batched: bool, step: float) -> Tensor:
        """The mean (rows, angles) of the one word that is asked for, with each angle in turn moved by `step`.

        The parameter-shift rule needs these. The angles are the `batched` ones, or else the shared ones.
        """
        angles = parameters.batched if batched else parameters.shared
        columns = []
        for slot in range(angles.shape[-1]):
            moved = parameters.shifted(batched, [slot], step)
            columns.append(self.run_piece(moved)[0])
        return torch.cat(columns, 1)

    def run_piece(self, parameters: Parameters) -> list[Tensor]:
        """The quantities for rows that fit in memory together."""
        return self.answers(self.prepare(parameters), parameters)

    def run(self, parameters: Parameters, row_bytes: int) -> list[Tensor]:
        """The quantities. A large batch goes in pieces, which the backward pass computes again rather than keeps."""
        step = rows_in_piece(row_bytes)
        if parameters.rows <= step:
            return self.run_piece(parameters)
        if parameters.wants_gradient and can_branch():
            pieces = [checkpoint(self.run_piece, piece, use_reentrant=False) for piece in parameters.split(step)]
        else:
            pieces = [self.run_piece(piece) for piece in parameters.split(step)]
        return [torch.cat(parts) for parts in zip(*pieces, strict=True)]

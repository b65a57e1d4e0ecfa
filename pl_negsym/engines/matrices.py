"""The matrices of many blocks of gates, from a few torch calls.

A short run of rotations and fixed gates is a trigonometric polynomial in its angles t:

    U(t) = sum over j of  sin(f_j . t + s_j) C_j

The frequencies f, shifts s and matrices C depend only on the kinds of the gates and their places, the run's *pattern*.
So all runs of one pattern cost one sine and two matrix products together. A longer block is cut into such runs, called
*factors*. The factors of all blocks are computed into one tensor, the *pool*, and then multiplied.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pl_negsym.circuit import Gate, Parameters
from pl_negsym.circuit.blocks import Block
from pl_negsym.circuit.gates import BASIS_CHANGES, LETTERS, MatrixGate, PauliGate, without_rounding
from pl_negsym.engines.cached_arrays import Constant, indices

Item = TypeVar("Item")

_MAX_FREQUENCIES = 27  # in a factor: three controlled rotations. Past that, a matrix product costs less than the sines

# Roughly, the torch calls for the factors of one pattern, and for one round of products.
_PATTERN_CALLS = 7
_ROUND_CALLS = 6


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """The items of each key, in order of first appearance."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def joined(parts: Sequence[Tensor]) -> Tensor:
    """Tensors (rows or 1, count, ...) joined along their second axis."""
    if len(parts) == 1:
        return parts[0]
    rows = max(part.shape[0] for part in parts)
    expanded = []
    for part in parts:
        if part.shape[0] != rows:
            part = part.expand(rows, *part.shape[1:])
        expanded.append(part)
    return torch.cat(expanded, 1)


def embedded(matrix: Tensor, places: Sequence[int], n_places: int, dimension: int = 2) -> Tensor:
    """Matrices (..., size, size) on some `places` among a block's wires, as matrices on all `n_places` of them.

    `dimension` is that of one wire: 2 for amplitudes, and 4 for Pauli means.
    """
    if list(places) == list(range(n_places)):
        return matrix
    # Take the Kronecker product with the identity on the other places, and then put the wires' axes in order.
    others = [place for place in range(n_places) if place not in places]
    identity = torch.eye(dimension ** len(others), dtype=matrix.dtype, device=matrix.device)
    wide = matrix[..., :, None, :, None] * identity[:, None, :]
    order = [*places, *others]
    row_axes = [1 + order.index(place) for place in range(n_places)]
    column_axes = [axis + n_places for axis in row_axes]
    wide = wide.reshape(-1, *[dimension] * (2 * n_places)).permute(0, *row_axes, *column_axes)
    return wide.reshape(*matrix.shape[:-2], dimension**n_places, dimension**n_places)


class Selection:
    """Picks the `chosen` ones of `count` entries along the second axis. Picking all, in order, costs nothing."""

    def __init__(self, chosen: Sequence[int], count: int) -> None:
        picks_all = list(chosen) == list(range(count))
        self._indices = None if picks_all else indices(chosen)

    @classmethod
    def ungrouping(cls, groups: Sequence[Sequence[int]]) -> "Selection":
        """Puts entries back in the order of their numbers, after they were computed group by group."""
        numbers = list(itertools.chain(*groups))
        return cls(np.argsort(numbers).tolist(), len(numbers))

    def __call__(self, pool: Tensor) -> Tensor:
        return pool if self._indices is None else pool.index_select(1, self._indices.tensor_like(pool))


def _after_round(sequences: Sequence[Sequence[int]], n_products: int) -> list[list[int]]:
    """The sequences' places in the next pool, which holds the pairs' products and then the unpaired matrices."""
    product_places = itertools.count()
    unpaired_places = itertools.count(n_products)
    halved = []
    for sequence in sequences:
        places = [next(product_places) for _ in range(len(sequence) // 2)]
        if len(sequence) % 2:
            places.append(next(unpaired_places))
        halved.append(places)
    return halved


class OrderedProducts:
    """Multiplies sequences of matrices from one pool, all at once, by halving every sequence in each round.

    Args:
        sequences: For each product, the places in the pool of its matrices, the first to be applied first.
        count: The size of the pool.

    Attributes:
        calls: Roughly, the torch calls that it takes.
    """

    def __init__(self, sequences: Sequence[Sequence[int]], count: int) -> None:
        self._rounds: list[tuple[Selection, Selection, Selection | None]] = []
        while any(len(sequence) > 1 for sequence in sequences):
            earlier = [place for sequence in sequences for place in sequence[:-1:2]]
            later = [place for sequence in sequences for place in sequence[1::2]]
            unpaired = [sequence[-1] for sequence in sequences if len(sequence) % 2]
            rest = Selection(unpaired, count) if unpaired else None
            self._rounds.append((Selection(earlier, count), Selection(later, count), rest))
            sequences = _after_round(sequences, len(earlier))
            count = len(earlier) + len(unpaired)
        self._results = Selection([sequence[0] for sequence in sequences], count)
        self.calls = _ROUND_CALLS * len(self._rounds)

    @classmethod
    def for_blocks(cls, block_numbers: Sequence[int], groups: Sequence[Sequence[int]]) -> "OrderedProducts":
        """The product of each block's factors, from a pool that is filled group by group.

        Args:
            block_numbers: Which block each factor belongs to. They rise, and no block is left out.
            groups: The numbers of the factors that are computed together.
        """
        place_in_pool = {factor: place for place, factor in enumerate(itertools.chain(*groups))}
        sequences = grouped(range(len(block_numbers)), lambda factor: block_numbers[factor])
        places = [[place_in_pool[factor] for factor in sequence] for sequence in sequences]
        return cls(places, len(block_numbers))

    def __call__(self, pool: Tensor) -> Tensor:
        """(rows, count, ..., size, size) -> (rows, sequences, ..., size, size)."""
        for earlier, later, rest in self._rounds:
            products = later(pool) @ earlier(pool)
            pool = products if rest is None else torch.cat([products, rest(pool)], 1)
        return self._results(pool)


# The kinds of a factor's gates, with their places in the block and whether their angles are batched.
_Pattern = tuple[tuple[Hashable, tuple[int, ...], bool], ...]


def _pattern(factor: Block) -> _Pattern:
    return tuple((gate.kind, places_in(factor, gate), gate.batched) for gate in factor.gates)


def places_in(block: Block, gate: Gate) -> tuple[int, ...]:
    """Where a gate's wires are among those of its block."""
    return tuple(block.wires.index(wire) for wire in gate.wires)


def _count_frequencies(gate: Gate) -> int:
    if not isinstance(gate.kind, PauliGate):
        return _MAX_FREQUENCIES + 1  # a given matrix, which then shares its factor with no other gate
    return len(gate.kind.spectrum) if gate.kind.takes_angle else 1


def _factors(block: Block) -> Iterator[Block]:
    """The block in runs that are each one polynomial, or one given matrix. An empty block is one identity."""
    run: list[Gate] = []
    frequencies = 1
    for gate in block.gates:
        gate_frequencies = _count_frequencies(gate)
        if run and frequencies * gate_frequencies > _MAX_FREQUENCIES:
            yield Block(block.wires, tuple(run))
            run = []
            frequencies = 1
        run.append(gate)
        frequencies *= gate_frequencies
    yield Block(block.wires, tuple(run))


def _exponential_series(pattern: _Pattern, n_wires: int) -> dict[tuple[float, ...], NDArray]:
    """A factor as the sum of exp(i f . t) C over these frequencies f and matrices C."""
    series: dict[tuple[float, ...], NDArray] = {(): np.eye(2**n_wires, dtype=complex)}
    for kind, places, _ in pattern:
        assert isinstance(kind, PauliGate)
        gate_series: dict[tuple[float, ...], NDArray]
        if kind.takes_angle:
            gate_series = {(frequency,): matrix for frequency, matrix in kind.spectrum.items()}
        else:
            gate_series = {(): kind.matrix}
        for frequencies, matrix in gate_series.items():
            gate_series[frequencies] = embedded(torch.from_numpy(matrix), places, n_wires).numpy()
        pairs = itertools.product(series.items(), gate_series.items())
        series = {earlier + later: matrix @ product for (earlier, product), (later, matrix) in pairs}
    return series


@functools.lru_cache(maxsize=4096)
def _sine_series(pattern: _Pattern, n_wires: int) -> tuple[NDArray, NDArray, NDArray]:
    """A factor's frequencies (angles, terms), shifts (terms,) and matrices (terms, size, size)."""
    matrices: dict[tuple[tuple[float, ...], float], NDArray] = {}  # under their frequencies and their shift
    for frequencies, matrix in _exponential_series(pattern, n_wires).items():
        # f and -f share their sine and their cosine, which is the sine shifted by pi / 2.
        negated = tuple(-frequency for frequency in frequencies)
        positive = max(frequencies, negated)
        sign = 1 if positive == frequencies else -1
        cosine = (positive, np.pi / 2)
        sine = (positive, 0.0)
        matrices[cosine] = matrices.get(cosine, 0) + matrix
        if any(frequencies):
            matrices[sine] = matrices.get(sine, 0) + 1j * sign * matrix
    terms = {key: without_rounding(matrix) for key, matrix in matrices.items()}
    terms = {key: matrix for key, matrix in terms.items() if matrix.any()}
    frequency_rows, shifts = zip(*terms, strict=True)
    return np.array(frequency_rows, float).T, np.array(shifts), np.array(list(terms.values()))


class _Polynomials:
    """Factors of one pattern of rotations and fixed gates."""

    def __init__(self, factors: Sequence[Block], is_real: bool) -> None:
        frequencies, shifts, matrices = _sine_series(_pattern(factors[0]), len(factors[0].wires))
        self._is_real = is_real
        self._shape = (-1, len(factors), *matrices.shape[1:])
        rotations = [[gate for gate in factor.gates if gate.kind.takes_angle] for factor in factors]
        batched = np.array([gate.batched for gate in rotations[0]], bool)
        slots = np.array([[gate.slot for gate in gates] for gates in rotations], np.int64)
        self._shared_slots = indices(slots[:, ~batched].ravel())
        self._batched_slots = indices(slots[:, batched].ravel())
        self._shared_frequencies = Constant(frequencies[~batched])
        self._batched_frequencies = Constant(frequencies[batched])
        self._shifts = Constant(np.tile(shifts, (len(factors), 1)))
        # Real and imaginary parts side by side, so that the product with the real sines is real too.
        entries = matrices.real if is_real else matrices.view(float)
        self._matrices = Constant(entries.reshape(len(shifts), -1))

    def __call__(self, parameters: Parameters) -> Tensor:
        shared = parameters.shared
        count = self._shape[1]
        phases = self._shifts.tensor_like(shared)
        if self._shared_slots.array.size:
            angles = shared.index_select(0, self._shared_slots.tensor_like(shared)).view(count, -1)
            phases = phases.addmm(angles, self._shared_frequencies.tensor_like(shared))
        if self._batched_slots.array.size:
            angles = parameters.batched.index_select(1, self._batched_slots.tensor_like(shared))
            phases = phases + angles.view(parameters.rows, count, -1) @ self._batched_frequencies.tensor_like(shared)
        entries = phases.sin() @ self._matrices.tensor_like(shared)
        if self._is_real:
            return entries.view(self._shape)
        return torch.view_as_complex(entries.view(*self._shape, 2))


class _GivenMatrices:
    """Factors that are each one matrix from the parameters, in the same places of their blocks."""

    def __init__(self, factors: Sequence[Block]) -> None:
        ((kind, self._places, _),) = _pattern(factors[0])
        assert isinstance(kind, MatrixGate)
        self._inverted = kind.inverted
        self._n_wires = len(factors[0].wires)
        self._slots = [factor.gates[0].slot or 0 for factor in factors]

    def __call__(self, parameters: Parameters) -> Tensor:
        matrices = torch.stack([parameters.arrays[slot] for slot in self._slots], 1)
        matrices = matrices.to(parameters.shared.dtype.to_complex())
        return embedded(matrices.mH if self._inverted else matrices, self._places, self._n_wires)


class Matrices:
    """The unitaries of blocks that have one number of wires.

    Args:
        blocks: At least one.
        is_real: Whether to give real matrices, which all the gates must have.

    Attributes:
        calls: Roughly, the torch calls that it takes.
    """

    def __init__(self, blocks: Sequence[Block], *, is_real: bool = False) -> None:
        factors = []
        block_numbers = []
        for number, block in enumerate(blocks):
            for factor in _factors(block):
                factors.append(factor)
                block_numbers.append(number)
        groups = grouped(range(len(factors)), lambda number: _pattern(factors[number]))
        self._groups: list[Callable[[Parameters], Tensor]] = []
        for group in groups:
            members = [factors[number] for number in group]
            is_given = any(isinstance(gate.kind, MatrixGate) for gate in members[0].gates)
            self._groups.append(_GivenMatrices(members) if is_given else _Polynomials(members, is_real))
        self._products = OrderedProducts.for_blocks(block_numbers, groups)
        self.calls = _PATTERN_CALLS * len(groups) + self._products.calls

    def __call__(self, parameters: Parameters) -> Tensor:
        """The unitaries (rows or 1, blocks, size, size)."""
        return self._products(joined([group(parameters) for group in self._groups]))


@functools.cache
def _conditioning(side: int, basis: str) -> Constant:
    """The matrix (16, 8) that takes a two-qubit gate's entries to those that `conditional` gives."""
    identity = LETTERS["I"]
    turn = identity
    for gate in BASIS_CHANGES[basis]:
        turn = gate.matrix @ turn
    # The eigenvector s; the gate's row and column, a and b on the wire `side` and i and j on the other; the result's.
    entries = "aibj" if side == 0 else "iajb"
    weights = np.einsum(f"sa,sb,ik,jl->{entries}skl", turn, turn.conj(), identity, identity)
    return Constant(weights.reshape(16, 8))


def conditional(matrices: Tensor, side: int, basis: str) -> Tensor:
    """The gates (..., 2, 2, 2) that one wire gets for each eigenvector of `basis` on the other.

    The two-qubit `matrices` (..., 4, 4) must be diagonal in that basis on their wire `side`.
    """
    return (matrices.flatten(-2) @ _conditioning(side, basis).tensor_like(matrices)).unflatten(-1, (2, 2, 2))


def kronecker(factors: Tensor) -> Tensor:
    """The Kronecker products of matrices (..., count, height, width), by multiplying neighbours in rounds."""
    lead = factors.shape[:-3]
    count, height, width = factors.shape[-3:]
    leftovers = []
    while count > 1:
        if count % 2:
            factors, last = factors.reshape(-1, count, height, width).split([count - 1, 1], 1)
            leftovers.append(last)
        count //= 2
        left, right = factors.reshape(-1, count, 2, height, 1, width, 1).unbind(2)
        factors = left * right.view(-1, count, 1, height, 1, width)
        height *= height
        width *= width
    for last in reversed(leftovers):
        factors = factors.reshape(-1, height, 1, width, 1) * last.unsqueeze(3)
        height *= last.shape[2]
        width *= last.shape[3]
    return factors.reshape(*lead, height, width)

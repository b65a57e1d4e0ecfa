"""What the steps multiply or index by, from the parameters.

A *source* computes the operands of several steps at once, as a tensor (rows or 1, steps, ...).
"""

import functools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pl_negsym.circuit import Gate, Parameters
from pl_negsym.circuit.blocks import Block
from pl_negsym.circuit.gates import PauliGate
from pl_negsym.engines.cached_arrays import Constant, for_reuse, indices
from pl_negsym.engines.matrices import Matrices, kronecker

_ALWAYS_KEPT_WIRES = 14  # a permutation of more takes over 256 KiB, so only the latest few are kept
_ONE_MATRIX = 2**11  # entries, up to which `ProductWeights` is a single matrix

# Roughly, the torch calls of a source of matrices, of each factor in its Kronecker products, and of `Phases`.
_SOURCE_CALLS = 3
_KRONECKER_CALLS = 2
_PHASES_CALLS = 12


class BlockMatrices:
    """The transposed matrices of blocks, or of the Kronecker products of each `group` one-qubit blocks in turn."""

    def __init__(self, blocks: Sequence[Block], group: int, is_real: bool) -> None:
        self._matrices = Matrices(blocks, is_real=is_real)
        self._group = group
        self.calls = self._matrices.calls + _SOURCE_CALLS + _KRONECKER_CALLS * group

    def __call__(self, parameters: Parameters) -> Tensor:
        matrices = self._matrices(parameters)
        if self._group > 1:
            matrices = kronecker(matrices.view(len(matrices), -1, self._group, 2, 2))
        return matrices.mT


class ProductWeights:
    """Vectors over the entries of a state, each the Kronecker product of a short vector for each axis.

    Long ones are kept as two halves, which take the square root of the memory.

    Args:
        factors: For each axis, the short vectors (length, count).
    """

    def __init__(self, factors: Sequence[NDArray]) -> None:
        self._factors = factors
        sizes = np.cumprod([len(factor) for factor in factors], dtype=float)
        self._cut = 0  # the number of axes in the first half
        if sizes[-1] > _ONE_MATRIX:
            self._cut = int(np.searchsorted(sizes, np.sqrt(sizes[-1])))

    @functools.cached_property
    def _halves(self) -> list[Constant]:
        halves = []
        for factors in (self._factors[: self._cut], self._factors[self._cut :]):
            product = np.ones((1, self._factors[0].shape[1]))
            for factor in factors:
                product = (product[:, None] * factor).reshape(-1, factor.shape[1])
            halves.append(Constant(product))
        return halves

    def weigh(self, entries: Tensor) -> Tensor:
        """Each vector's product (rows, count) with entries (rows, ...)."""
        first, second = (half.tensor_like(entries) for half in self._halves)
        weighed = entries.reshape(-1, len(second)).mm(second)
        if not self._cut:
            return weighed
        return (weighed.view(-1, *first.shape) * first).sum(1)

    def combine(self, coefficients: Tensor) -> Tensor:
        """The vectors' sum (rows, entries) with coefficients (rows, count)."""
        first, second = (half.tensor_like(coefficients) for half in self._halves)
        if not self._cut:
            return coefficients.mm(second.T)
        return ((coefficients[:, None] * first) @ second.T).flatten(1)


class Phases:
    """The diagonal of a run of gates that are all diagonal.

    Each gate is a product of rotations exp(-i c t P / 2), where the word P has only Z's. So an amplitude's phase is a
    sum over those words, of a coefficient times the word's sign +-1 at that amplitude.

    Attributes:
        n_words: How many different words there are.
        batched: Whether the diagonal differs from row to row.
        calls: Roughly, the torch calls that it takes.
    """

    calls = _PHASES_CALLS

    def __init__(self, gates: Sequence[Gate], order: Sequence[int], is_real: bool) -> None:
        self._is_real = is_real
        words: dict[frozenset[int], int] = {}  # each word's wires, and its place
        fixed: dict[int, float] = defaultdict(float)  # what gates with no angle add to each word's coefficient
        shared_terms: list[tuple[int, int, float]] = []  # an angle's slot, its word's place, and its weight
        batched_terms: list[tuple[int, int, float]] = []
        for gate in gates:
            assert isinstance(gate.kind, PauliGate)
            for letters, coefficient in gate.kind.terms:
                word = frozenset(wire for wire, letter in zip(gate.wires, letters, strict=True) if letter == "Z")
                place = words.setdefault(word, len(words))
                weight = -coefficient / 2
                if gate.kind.takes_angle:
                    terms = batched_terms if gate.batched else shared_terms
                    terms.append((gate.slot or 0, place, weight))
                else:
                    fixed[place] += weight

        self._fixed = Constant([[fixed[place] for place in range(len(words))]])
        self._terms = []
        for batched, terms in [(False, shared_terms), (True, batched_terms)]:
            if terms:
                slots, places, weights = zip(*terms, strict=True)
                self._terms.append((batched, indices(slots), indices(places), Constant(weights)))
        signs_of_wires = []
        for wire in order:
            at_zero = [1.0] * len(words)
            at_one = [-1.0 if wire in word else 1.0 for word in words]
            signs_of_wires.append(np.array([at_zero, at_one]))
        self._signs = ProductWeights(signs_of_wires)
        self.n_words = len(words)
        self.batched = bool(batched_terms)

    def __call__(self, parameters: Parameters) -> Tensor:
        """(rows or 1, 1, amplitudes)."""
        shared = parameters.shared
        rows = parameters.rows if self.batched else 1
        coefficients = self._fixed.tensor_like(shared).expand(rows, -1)
        for batched, slots, places, weights in self._terms:
            all_angles = parameters.batched if batched else shared[None]
            angles = all_angles.index_select(1, slots.tensor_like(shared))
            weighted = (angles * weights.tensor_like(shared)).expand(rows, -1)
            coefficients = coefficients.index_add(1, places.tensor_like(shared), weighted)
        phases = self._signs.combine(coefficients)
        diagonal = phases.cos()
        if not self._is_real:
            diagonal = torch.complex(diagonal, phases.sin())
        return diagonal[:, None]


def _gathered_bits(numbers: Tensor, shifts: Sequence[int]) -> Tensor:
    """The numbers whose bit k is the bit `shifts[k]` of these."""
    gathered = torch.zeros_like(numbers)
    for bit, shift in enumerate(shifts):
        gathered += ((numbers >> shift) & 1) << bit
    return gathered


def _spread_bits(numbers: NDArray[np.int64], shifts: Sequence[int]) -> NDArray[np.int64]:
    """The numbers whose bit `shifts[k]` is the bit k of these, and whose other bits are 0."""
    spread = np.zeros_like(numbers)
    for bit, shift in enumerate(shifts):
        spread += ((numbers >> bit) & 1) << shift
    return spread


class Monomial:
    """A run of fixed gates that each take basis states to basis states, as one permutation and then phases.

    Such a gate's matrix is *monomial*: it has one entry in each row. The permutation also takes the state's axes from
    the wires in `order` to those in `new_order`.

    Attributes:
        moves: Whether the permutation is needed.
        has_phases: Whether the phases are.
    """

    def __init__(self, gates: Sequence[Gate], order: Sequence[int], new_order: Sequence[int], is_real: bool) -> None:
        self._gates = gates
        self._axes = [order.index(wire) for wire in new_order]
        # Which bit of an amplitude's index each wire is, counted from the least significant.
        self._shifts = {wire: len(order) - 1 - axis for axis, wire in enumerate(order)}
        self._is_real = is_real
        matrices = [gate.kind.matrix for gate in gates if isinstance(gate.kind, PauliGate)]
        self.moves = order != new_order or any(not matrix.diagonal().all() for matrix in matrices)
        self.has_phases = any((matrix.sum(0) != 1).any() for matrix in matrices)
        self._kept_short = functools.cache(self.build)

    @for_reuse()
    def build(self, real: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
        """The operands of the `Permute` step and of the `Phase` step, by following each amplitude back."""
        size = 2 ** len(self._shifts)
        dtype = real if self._is_real else real.to_complex()
        source = torch.arange(size, device=device).view([2] * len(self._axes)).permute(self._axes).flatten()
        phases = torch.ones(size if self.has_phases else 1, dtype=dtype, device=device)
        for gate in reversed(self._gates):
            assert isinstance(gate.kind, PauliGate)
            shifts = [self._shifts[wire] for wire in reversed(gate.wires)]
            matrix = gate.kind.matrix
            row = _gathered_bits(source, shifts)
            if self.has_phases:
                entries = matrix.sum(1)  # the one of each row
                phases *= phases.new_tensor(entries.real if self._is_real else entries)[row]
            # An amplitude comes from the column of its row's entry. So flip the bits in which those two differ.
            columns = abs(matrix).argmax(1)
            differing_bits = columns ^ np.arange(len(matrix))
            source ^= source.new_tensor(_spread_bits(differing_bits, shifts))[row]
        target = torch.empty_like(source).scatter_(0, source, torch.arange(size, device=device))
        return torch.stack([source, target])[None, None], phases[None, None]

    def _tensors(self, angles: Tensor) -> tuple[Tensor, Tensor]:
        if len(self._shifts) <= _ALWAYS_KEPT_WIRES:
            return self._kept_short(angles.dtype, angles.device)
        return _kept_long(self, angles.dtype, angles.device)

    def permutation(self, parameters: Parameters) -> Tensor:
        """Where each amplitude comes from, and where each goes: (1, 1, 2, amplitudes)."""
        return self._tensors(parameters.shared)[0]

    def phases(self, parameters: Parameters) -> Tensor:
        """What each is then multiplied by: (1, 1, amplitudes)."""
        return self._tensors(parameters.shared)[1]


_kept_long = functools.lru_cache(maxsize=64)(Monomial.build)

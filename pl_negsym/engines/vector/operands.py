"""What the steps multiply or index by, from the parameters.

A *source* computes the operands of several steps at once, as a tensor (rows or 1, steps, ...).
"""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pl_negsym.circuit import Gate, Parameters
from pl_negsym.circuit.blocks import Block
from pl_negsym.circuit.gates import PauliGate
from pl_negsym.engines.constants import Constant, for_reuse, indices
from pl_negsym.engines.matrices import Matrices, kronecker

_ALWAYS_KEPT_WIRES = 14  # a permutation of more takes over 256 KiB, so only the latest few are kept
_ONE_MATRIX = 2**11  # entries, up to which `ProductWeights` is a single matrix


class BlockMatrices:
    """The transposed matrices of blocks, or of the Kronecker products of each `group` one-qubit blocks in turn."""

    def __init__(self, blocks: Sequence[Block], group: int, is_real: bool) -> None:
        self._matrices = Matrices(blocks, is_real=is_real)
        self._group = group
        self.calls = self._matrices.calls + 3 + 2 * group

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
        self._cut = 0 if sizes[-1] <= _ONE_MATRIX else int(np.searchsorted(sizes, np.sqrt(sizes[-1])))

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
        first, second = (half.like(entries) for half in self._halves)
        weighed = entries.reshape(-1, len(second)).mm(second)
        return (weighed.view(-1, *first.shape) * first).sum(1) if self._cut else weighed

    def combine(self, coefficients: Tensor) -> Tensor:
        """The vectors' sum (rows, entries) with coefficients (rows, count)."""
        first, second = (half.like(coefficients) for half in self._halves)
        return ((coefficients[:, None] * first) @ second.T).flatten(1) if self._cut else coefficients.mm(second.T)


class Phases:
    """The diagonal of a run of gates that are all diagonal. Its logarithm is a weighted sum of words of Z's."""

    def __init__(self, gates: Sequence[Gate], order: Sequence[int], is_real: bool) -> None:
        self._is_real = is_real
        words: dict[frozenset[int], int] = {}
        # The slots, the words and the weights of the terms with a shared angle, a batched angle, or none.
        terms: dict[bool | None, list[tuple[int, int, float]]] = {False: [], True: [], None: []}
        for gate in gates:
            assert isinstance(gate.kind, PauliGate)
            for letters, coefficient in gate.kind.terms:
                word = frozenset(wire for wire, letter in zip(gate.wires, letters, strict=True) if letter == "Z")
                term = gate.slot or 0, words.setdefault(word, len(words)), -coefficient / 2
                terms[gate.batched if gate.kind.takes_angle else None].append(term)
        fixed = np.zeros((1, len(words)))
        for _, word_place, weight in terms.pop(None):
            fixed[0, word_place] += weight
        self._fixed = Constant(fixed)
        self._terms = []
        for batched, own in terms.items():
            if own:
                slots, places, weights = zip(*own, strict=True)
                self._terms.append((batched, indices(slots), indices(places), Constant(weights)))
        self._signs = ProductWeights(
            [np.array([[1.0] * len(words), [1 - 2 * (w in own) for own in words]]) for w in order]
        )
        self.n_words = len(words)
        self.batched = bool(terms[True])
        self.calls = 12

    def __call__(self, parameters: Parameters) -> Tensor:
        like = parameters.shared
        coefficients = self._fixed.like(like).expand(parameters.rows if self.batched else 1, -1)
        for batched, slots, places, weights in self._terms:
            angles = (parameters.batched if batched else parameters.shared[None]).index_select(1, slots.like(like))
            weighted = (angles * weights.like(like)).expand(len(coefficients), -1)
            coefficients = coefficients.index_add(1, places.like(like), weighted)
        logarithm = self._signs.combine(coefficients)
        diagonal = logarithm.cos() if self._is_real else torch.complex(logarithm.cos(), logarithm.sin())
        return diagonal[:, None]


class Monomial:
    """A run of fixed gates that each take basis states to basis states, as one permutation and then phases.

    The permutation also takes the state's axes from the wires in `order` to those in `new_order`.

    Attributes:
        moves: Whether the permutation is needed.
        has_phases: Whether the phases are.
    """

    def __init__(self, gates: Sequence[Gate], order: Sequence[int], new_order: Sequence[int], is_real: bool) -> None:
        self._gates = gates
        self._axes = [order.index(wire) for wire in new_order]
        self._shifts = {wire: len(order) - 1 - axis for axis, wire in enumerate(order)}
        self._is_real = is_real
        matrices = [gate.kind.matrix for gate in gates if isinstance(gate.kind, PauliGate)]
        self.moves = order != new_order or any(not matrix.diagonal().all() for matrix in matrices)
        self.has_phases = any((matrix.sum(0) != 1).any() for matrix in matrices)
        self._kept_short = functools.cache(self.build)

    @for_reuse()
    def build(self, real: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
        """Follow each amplitude back through the gates."""
        size = 1 << len(self._shifts)
        dtype = real if self._is_real else real.to_complex()
        source = torch.arange(size, device=device).view([2] * len(self._axes)).permute(self._axes).flatten()
        phases = torch.ones(size if self.has_phases else 1, dtype=dtype, device=device)
        for gate in reversed(self._gates):
            assert isinstance(gate.kind, PauliGate)
            shifts = [self._shifts[wire] for wire in reversed(gate.wires)]
            matrix = gate.kind.matrix
            row = sum((source >> shift & 1) << bit for bit, shift in enumerate(shifts))
            changed = abs(matrix).argmax(1) ^ np.arange(len(matrix))
            if self.has_phases:
                phases *= phases.new_tensor(matrix.sum(1).real if self._is_real else matrix.sum(1))[row]
            source ^= source.new_tensor(sum((changed >> bit & 1) << shift for bit, shift in enumerate(shifts)))[row]
        target = torch.empty_like(source).scatter_(0, source, torch.arange(size, device=device))
        return torch.stack([source, target])[None, None], phases[None, None]

    def _tensors(self, like: Tensor) -> tuple[Tensor, Tensor]:
        if len(self._shifts) <= _ALWAYS_KEPT_WIRES:
            return self._kept_short(like.dtype, like.device)
        return _kept_long(self, like.dtype, like.device)

    def permutation(self, parameters: Parameters) -> Tensor:
        return self._tensors(parameters.shared)[0]

    def phases(self, parameters: Parameters) -> Tensor:
        return self._tensors(parameters.shared)[1]


_kept_long = functools.lru_cache(maxsize=64)(Monomial.build)

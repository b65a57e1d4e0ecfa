"""The flips that a circuit of Pauli rotations cannot see, from algebra alone.

Clifford gates, and Pauli gates that input bits switch on, are moved out of the way by rewriting the later
gates. What remains is rotations about words (-1)^(s.x) P on |0...0>, and measured words of the same form.
Conjugating the circuit by a string of Z's, q, and perhaps (c = 1) taking its complex conjugate, changes
neither the initial state nor the expectation. It multiplies a word with X or Y on the wires u, and with y
letters Y, by (-1)^(q.u + c y), and each angle by (-1)^c. So the flip m gives the sign (-1)^t if, modulo 2,

    q.u + c (y + 1) + s.m = 0    for each rotation in the word's light cone, and
    q.u + c y       + s.m = t    for the measured word.

Eliminating q and c leaves the equations of a group of flips.
"""

from collections.abc import Hashable, Iterator
from functools import reduce
from math import pi
from operator import and_, or_
from typing import NamedTuple

import numpy as np

from pl_negsym.engines.limits import require_memory
from pl_negsym.symmetry.flips import SIGN, Flips, eliminate, unpack
from pl_negsym.symmetry.outputs import Word
from pl_negsym.symmetry.rotations import Rotations
from pl_negsym.symmetry.symbols import Coefficient, Symbol, Unprovable

_ROUNDING = 1e-12  # how near an angle must be to a multiple of pi/2 to count as one


class _Pauli(NamedTuple):
    """A word, up to a fixed sign, as sets of bits that all combine by XOR when words are multiplied."""

    x: int = 0  # wires with X or Y
    z: int = 0  # wires with Z or Y
    inputs: int = 0  # input bits that change its sign
    crossed: int = 0  # earlier rotations that it anticommutes with

    def __xor__(self, other: "_Pauli") -> "_Pauli":
        return _Pauli(self[0] ^ other[0], self[1] ^ other[1], self[2] ^ other[2], self[3] ^ other[3])


def _quarter_turns(angle: Coefficient) -> int | None:
    if isinstance(angle, frozenset):
        return None
    turns = round(angle / (pi / 2))
    return turns if abs(angle - turns * pi / 2) < _ROUNDING else None


class _Frame:
    """Takes in gates. Knows what each wire's X and Z have become, and the rotations that remain."""

    def __init__(self) -> None:
        self.images: dict[Hashable, list[_Pauli]] = {}
        self.rotations: list[_Pauli] = []
        self.weights: list[frozenset[int]] = []
        self._crossed_so_far: list[int] = []

    def image(self, word: Word) -> _Pauli:
        product = _Pauli()
        for wire, letter in word:
            if wire not in self.images:
                self.images[wire] = [_Pauli(x=1 << len(self.images)), _Pauli(z=1 << len(self.images))]
            x, z = self.images[wire]
            product ^= x if letter == "X" else z if letter == "Z" else x ^ z
        return product

    def _multiply_anticommuting(self, word: Word, factor: _Pauli) -> None:
        for wire, letter in word:
            if letter != "X":
                self.images[wire][0] ^= factor
            if letter != "Z":
                self.images[wire][1] ^= factor

    def rotate(self, word: Word, angle: Symbol) -> None:
        axis, offset = self.image(word), 0
        for inputs, coefficient in angle.terms.items():
            if not inputs:
                continue
            if (turns := _quarter_turns(coefficient)) is None:
                self._keep(word, axis ^ _Pauli(inputs=inputs), coefficient)
            elif turns % 2:  # a quarter turn either way is a fixed one, then the Pauli gate or nothing
                self._multiply_anticommuting(word, _Pauli(inputs=inputs))
                offset += 1
        fixed = angle.terms.get(0, 0.0)
        if (turns := _quarter_turns(fixed)) is None:
            self._keep(word, axis, fixed)
        if (offset + (turns or 0)) % 2:
            self._multiply_anticommuting(word, axis)

    def _keep(self, word: Word, axis: _Pauli, angle: Coefficient) -> None:
        if not axis.x and not axis.crossed:
            return  # it reaches |0...0>, and only gives it a phase
        self._multiply_anticommuting(word, _Pauli(crossed=1 << len(self.rotations)))
        self._crossed_so_far.append(axis.crossed | (self._crossed_so_far[-1] if self.rotations else 0))
        self.rotations.append(axis)
        self.weights.append(angle if isinstance(angle, frozenset) else frozenset())

    def light_cone(self, measured: _Pauli) -> int:
        """The rotations that cannot be commuted past the measurement."""
        cone = waiting = measured.crossed
        while waiting:
            latest = waiting.bit_length() - 1
            if not self._crossed_so_far[latest] & ~cone:
                break
            cone |= self.rotations[latest].crossed
            waiting = cone & ((1 << latest) - 1)
        return cone


def _members(bits: int) -> list[int]:
    return np.flatnonzero(unpack([bits], bits.bit_length())).tolist()


class _Solver:
    """Eliminates q and c for many measured words at once. Their light cones overlap, so halves share work."""

    def __init__(self, rotations: list[_Pauli], n_bits: int) -> None:
        self.n_bits, self.conjugation = n_bits, 2 << n_bits
        self.rows = [self._row(axis) ^ self.conjugation for axis in rotations]
        self.basis: dict[int, int] = {}

    def _row(self, word: _Pauli) -> int:
        """The unknowns, from the highest bit: q, c, m, t."""
        return (2 * word.x + (word.x & word.z).bit_count() % 2) << (self.n_bits + 1) | word.inputs

    def solve(self, words: list[tuple[_Pauli, int]], done: int = 0, blocks: tuple = ()) -> Iterator[Flips]:
        """The group of each (word, light cone), given what the rotations in `done` have left."""
        shared = reduce(and_, (cone for _, cone in words))
        rows = [self.rows[index] for index in _members(shared & ~done)]
        added = eliminate(self.basis, rows if len(words) > 1 else [*rows, self._row(words[0][0]) | SIGN])
        blocks = (*blocks, [row for row in added if row < self.conjugation])
        if len(words) == 1:
            group = Flips(self.n_bits, blocks)
            yield Flips(self.n_bits) if group.zero else group
        else:
            yield from self.solve(words[: len(words) // 2], shared, blocks)
            yield from self.solve(words[len(words) // 2 :], shared, blocks)
        for row in added:
            del self.basis[row.bit_length() - 1]


class Proof:
    """What holds for each output of a circuit, whatever its weights.

    Attributes:
        groups: The flips of each output.
    """

    def __init__(self, circuit: Rotations, n_bits: int) -> None:
        factors = [Symbol.of(getattr(factor, "real", factor)) for factor in circuit.factors]
        if any(factor.has_bits for factor in factors):
            raise Unprovable("its input enters an observable or a channel")
        angles = [Symbol.of(angle) for _, angle in circuit.rotations]
        count = sum(_quarter_turns(c) is None for angle in angles for c in angle.terms.values())
        require_memory(
            count * (count + 4 * n_bits + 16_000) // 4, f"A proof over {count} rotations", "Use fewer layers."
        )
        frame = _Frame()
        for (word, _), angle in zip(circuit.rotations, angles, strict=True):
            frame.rotate(word, angle)
        distinct = {id(output): output for output in circuit.outputs}  # all the entries of `probs` share one list
        measured = [frame.image(word) for output in distinct.values() for word in output]
        words = [(word, frame.light_cone(word)) for word in measured]
        solved = zip(_Solver(frame.rotations, n_bits).solve(words), words, strict=True)

        groups: dict[int, Flips] = {}
        cones: dict[int, int] = {}
        for key, output in distinct.items():
            terms = [next(solved) for _ in output]
            groups[key] = Flips.common_to([Flips(n_bits), *(group for group, _ in terms)])
            cones[key] = reduce(or_, (cone for group, (_, cone) in terms if not group.zero), 0)
        self.groups = [groups[id(output)] for output in circuit.outputs]
        self._cones = [cones[id(output)] for output in circuit.outputs]
        self._weights = frame.weights
        self._in_factors = frozenset[int]().union(*(factor.weights for factor in factors))

    def live_weights(self, output: int | None) -> frozenset[int]:
        """The weights that may affect one output, or any."""
        cone = reduce(or_, self._cones) if output is None else self._cones[output]
        return self._in_factors.union(*(self._weights[index] for index in _members(cone)))

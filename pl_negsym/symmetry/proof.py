"""The flips that a circuit of Pauli rotations cannot see, from algebra alone.

Clifford gates, and Pauli gates that input bits switch on, are moved out of the way by rewriting the later
gates. What remains is rotations about words (-1)^(s.x) P on |0...0>, and measured words of the same form.
Conjugating the circuit by a string of Z's, q, and perhaps (c = 1) taking its complex conjugate, changes
neither the initial state nor the expectation. It multiplies a word with X or Y on the wires u, and with y
letters Y, by (-1)^(q.u + c y), and each angle by (-1)^c. So the flip m gives the sign (-1)^t if, modulo 2,

    q.u + c (y + 1) + s.m = 0    for each rotation in the word's light cone, and
    q.u + c y       + s.m = t    for the measured word.

Eliminating q and c leaves the equations of a group of flips.

Sets of wires, of input bits and of rotations are all *bit sets*: integers with one bit for each possible member.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import reduce
from math import pi
from operator import and_, or_
from typing import NamedTuple

import numpy as np

from pl_negsym.engines.limits import require_memory
from pl_negsym.symmetry.flips import SIGN, FlipGroup, eliminate, unpack
from pl_negsym.symmetry.outputs import LabelledWord
from pl_negsym.symmetry.polynomials import CONSTANT, Coefficient
from pl_negsym.symmetry.rotations import RotationCircuit
from pl_negsym.symmetry.session import Unprovable
from pl_negsym.symmetry.symbols import Symbol

_ROUNDING = 1e-12  # how near an angle must be to a multiple of pi/2 to count as one
_BYTES_PER_ROTATION = 4000  # a rough allowance for its Python objects


class _Pauli(NamedTuple):
    """A Pauli word, up to a fixed sign, as bit sets.

    Attributes:
        x: The wires on which it has X or Y.
        z: The wires on which it has Z or Y.
        inputs: The input bits that change its sign, as a flip.
        anticommuting: The earlier rotations that it anticommutes with.
    """

    x: int = 0
    z: int = 0
    inputs: int = 0
    anticommuting: int = 0

    def times(self, other: "_Pauli") -> "_Pauli":
        """The product of two words. Each of its sets holds what is in just one of theirs."""
        return _Pauli(
            self.x ^ other.x,
            self.z ^ other.z,
            self.inputs ^ other.inputs,
            self.anticommuting ^ other.anticommuting,
        )


class _MeasuredWord(NamedTuple):
    pauli: _Pauli
    light_cone: int  # a bit set of rotations


def _members(bit_set: int) -> list[int]:
    return np.flatnonzero(unpack([bit_set], bit_set.bit_length())).tolist()


def _quarter_turns(angle: Coefficient) -> int | None:
    """The angle as a multiple of pi/2, which makes its rotation a Clifford gate, or `None` if it need not be one."""
    if isinstance(angle, frozenset):
        return None
    turns = round(angle / (pi / 2))
    return turns if abs(angle - turns * pi / 2) < _ROUNDING else None


class _CliffordFrame:
    """Takes in a circuit's rotations in order, absorbs the Clifford ones, and keeps the rest.

    A Clifford gate maps Pauli words to Pauli words. So it can be dropped, if each later word is replaced by its
    *image*: what the word becomes when it is carried back through all the Clifford gates so far.

    Attributes:
        rotations: The image of the word of each rotation that it has kept.
        weights: The numbers of the weights in each of those rotations' angles.
    """

    def __init__(self) -> None:
        self.rotations: list[_Pauli] = []
        self.weights: list[frozenset[int]] = []
        self._image_of_x: dict[Hashable, _Pauli] = {}
        self._image_of_z: dict[Hashable, _Pauli] = {}
        # For each rotation, the union of `anticommuting` over it and all before it.
        self._anticommuting_so_far: list[int] = []

    def image(self, word: LabelledWord) -> _Pauli:
        """What a word becomes when it is carried back through the Clifford gates so far."""
        product = _Pauli()
        for wire, letter in word:
            if wire not in self._image_of_x:
                wire_bit = 1 << len(self._image_of_x)
                self._image_of_x[wire] = _Pauli(x=wire_bit)
                self._image_of_z[wire] = _Pauli(z=wire_bit)
            if letter in "XY":
                product = product.times(self._image_of_x[wire])
            if letter in "YZ":
                product = product.times(self._image_of_z[wire])
        return product

    def _multiply_anticommuting(self, word: LabelledWord, factor: _Pauli) -> None:
        """Multiply by `factor` the image of each wire's X and Z that anticommutes with `word`."""
        for wire, letter in word:
            if letter != "X":
                self._image_of_x[wire] = self._image_of_x[wire].times(factor)
            if letter != "Z":
                self._image_of_z[wire] = self._image_of_z[wire].times(factor)

    def rotate(self, word: LabelledWord, angle: Symbol) -> None:
        """Take in a rotation, as one rotation about the same word for each term of its angle."""
        axis = self.image(word)
        fixed_turns = 0
        for monomial, coefficient in angle.terms.items():
            if monomial == CONSTANT:
                continue
            input_sign = _Pauli(inputs=monomial)
            turns = _quarter_turns(coefficient)
            if turns is None:
                self._keep(word, axis.times(input_sign), coefficient)
            elif turns % 2:  # a quarter turn either way is a fixed one, then the Pauli gate or nothing
                self._multiply_anticommuting(word, input_sign)
                fixed_turns += 1

        constant = angle.terms.get(CONSTANT, 0.0)
        turns = _quarter_turns(constant)
        if turns is None:
            self._keep(word, axis, constant)
        else:
            fixed_turns += turns
        if fixed_turns % 2:  # a half turn is a Pauli gate, which changes only fixed signs
            self._multiply_anticommuting(word, axis)

    def _keep(self, word: LabelledWord, axis: _Pauli, angle: Coefficient) -> None:
        """Keep a rotation that is not Clifford. `axis` is the image of its `word`."""
        if not axis.x and not axis.anticommuting:
            return  # it reaches |0...0>, and only gives it a phase
        rotation_bit = 1 << len(self.rotations)
        self._multiply_anticommuting(word, _Pauli(anticommuting=rotation_bit))
        before = self._anticommuting_so_far[-1] if self.rotations else 0
        self._anticommuting_so_far.append(axis.anticommuting | before)
        self.rotations.append(axis)
        self.weights.append(angle if isinstance(angle, frozenset) else frozenset())

    def light_cone(self, measured: _Pauli) -> int:
        """The bit set of the rotations that cannot be commuted past the measurement."""
        cone = measured.anticommuting
        unvisited = cone
        while unvisited:
            latest = unvisited.bit_length() - 1
            could_still_join = self._anticommuting_so_far[latest] & ~cone
            if not could_still_join:
                break
            cone |= self.rotations[latest].anticommuting
            all_earlier = (1 << latest) - 1
            unvisited = cone & all_earlier
        return cone


class _Solver:
    """Eliminates q and c for many measured words at once.

    An equation is a vector over GF(2) whose bits are, from the highest, the coefficients of q, c, m and t. Elimination
    clears the highest bits first, so the equations that it leaves with neither q nor c are those of a `FlipGroup`.
    """

    def __init__(self, rotations: Sequence[_Pauli], n_bits: int) -> None:
        self._n_bits = n_bits
        self._c_place = n_bits + 1
        self._c_bit = 1 << self._c_place
        # A rotation has y + 1 where a measured word has y.
        self._rotation_equations = [self._equation(axis) ^ self._c_bit for axis in rotations]
        self._basis: dict[int, int] = {}

    def _equation(self, word: _Pauli) -> int:
        """The coefficients of q.u + c y + s.m."""
        n_letters_y = (word.x & word.z).bit_count()
        q_part = word.x << (self._c_place + 1)
        c_part = self._c_bit if n_letters_y % 2 else 0
        return q_part | c_part | word.inputs

    def solve(
        self, words: Sequence[_MeasuredWord], eliminated: int = 0, blocks: Sequence[list[int]] = ()
    ) -> Iterator[FlipGroup]:
        """Yield the group of each word.

        Light cones overlap. So this eliminates the rotations that are in all of them once, and then solves each half
        of the words in the same way.

        Args:
            words: At least one measured word.
            eliminated: The bit set of the rotations whose equations are in the basis already.
            blocks: The equations of flips that those have left.
        """
        in_every_cone = reduce(and_, (word.light_cone for word in words))
        equations = [self._rotation_equations[index] for index in _members(in_every_cone & ~eliminated)]
        if len(words) == 1:
            equations.append(self._equation(words[0].pauli) | SIGN)
        added = eliminate(self._basis, equations)
        without_q_or_c = [equation for equation in added if equation < self._c_bit]
        blocks = (*blocks, without_q_or_c)

        if len(words) == 1:
            group = FlipGroup(self._n_bits, blocks)
            # A mean that is always zero is blind to every flip, whatever the other equations say.
            yield FlipGroup(self._n_bits) if group.is_zero else group
        else:
            middle = len(words) // 2
            yield from self.solve(words[:middle], in_every_cone, blocks)
            yield from self.solve(words[middle:], in_every_cone, blocks)

        for equation in added:  # leave the basis as it was, for the caller's other half
            del self._basis[equation.bit_length() - 1]


def _require_memory_for(angles: Sequence[Symbol], n_bits: int) -> None:
    """Refuse a proof that would not fit. Each rotation that is kept has two bit sets of the earlier ones."""
    n_kept = sum(_quarter_turns(coefficient) is None for angle in angles for coefficient in angle.terms.values())
    bit_set_bytes = 2 * n_kept**2 // 8
    other_bytes = n_kept * (n_bits + _BYTES_PER_ROTATION)
    require_memory(bit_set_bytes + other_bytes, f"A proof over {n_kept} rotations", "Use fewer layers.")


def _solve_outputs(
    frame: _CliffordFrame, outputs: Sequence[Sequence[LabelledWord]], n_bits: int
) -> Iterator[tuple[FlipGroup, int]]:
    """Yield the group of each sum of words, and the bit set of the rotations that can affect it."""
    paulis = [frame.image(word) for output in outputs for word in output]
    words = [_MeasuredWord(pauli, frame.light_cone(pauli)) for pauli in paulis]
    solved = zip(_Solver(frame.rotations, n_bits).solve(words), words, strict=True)
    for output in outputs:
        groups = [FlipGroup(n_bits)]  # that of zero, which is the sum of no words
        light_cone = 0
        for _ in output:
            group, word = next(solved)
            groups.append(group)
            if not group.is_zero:
                light_cone |= word.light_cone
        yield FlipGroup.common_to(groups), light_cone


class Proof:
    """What holds for each output of a circuit, whatever its weights.

    Args:
        circuit: A traced circuit, whose angles are symbols.
        n_bits: The length of its input.

    Attributes:
        groups: The flips of each output.
    """

    def __init__(self, circuit: RotationCircuit, n_bits: int) -> None:
        factors = [Symbol.from_scalar(factor) for factor in circuit.real_factors()]
        if any(factor.has_bits for factor in factors):
            raise Unprovable("its input enters an observable or a channel")
        angles = [Symbol.from_scalar(rotation.angle) for rotation in circuit.rotations]
        _require_memory_for(angles, n_bits)

        frame = _CliffordFrame()
        for rotation, angle in zip(circuit.rotations, angles, strict=True):
            frame.rotate(rotation.word, angle)

        distinct = {id(output): output for output in circuit.outputs}  # all the entries of `probs` share one list
        results = _solve_outputs(frame, list(distinct.values()), n_bits)
        result_by_id = dict(zip(distinct, results, strict=True))
        self.groups: list[FlipGroup] = []
        self._light_cones: list[int] = []
        for output in circuit.outputs:
            group, light_cone = result_by_id[id(output)]
            self.groups.append(group)
            self._light_cones.append(light_cone)

        self._weights_in_rotations = frame.weights
        self._weights_in_factors = frozenset[int]().union(*(factor.weights for factor in factors))

    def live_weights(self, output: int | None) -> frozenset[int]:
        """The numbers of the weights that may affect one output or, with `None`, any."""
        light_cone = reduce(or_, self._light_cones) if output is None else self._light_cones[output]
        in_light_cone = [self._weights_in_rotations[index] for index in _members(light_cone)]
        return self._weights_in_factors.union(*in_light_cone)

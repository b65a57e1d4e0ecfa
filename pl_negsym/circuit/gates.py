"""The one table of gates.

Each named gate is defined as a product of Pauli rotations, exp(-i c P / 2) for each of its terms (P, c). Its matrix,
the bases in which it is diagonal, its inverse, its controlled form, its OpenQASM and its part in `audit` all follow
from those terms. There is one object for each kind of gate, so kinds are compared by identity.
"""

import functools
import itertools
from dataclasses import dataclass
from functools import cached_property
from math import pi

import numpy as np
from numpy.typing import NDArray

Term = tuple[str, float]  # a Pauli letter for each wire, and a coefficient

# The one-qubit operators that observables are written in. "0" and "1" project on those bits.
LETTERS: dict[str, NDArray[np.complex128]] = {
    "I": np.array([[1, 0], [0, 1]], complex),
    "X": np.array([[0, 1], [1, 0]], complex),
    "Y": np.array([[0, -1j], [1j, 0]], complex),
    "Z": np.array([[1, 0], [0, -1]], complex),
    "0": np.array([[1, 0], [0, 0]], complex),
    "1": np.array([[0, 0], [0, 1]], complex),
}

ROUNDING = 1e-14  # an entry of a constant below this is a zero that floating point has missed
_TERMS_IN_NAME = 3  # a gate that has no name is called after its first few terms


def word_matrix(letters: str) -> NDArray[np.complex128]:
    """The Kronecker product of these letters."""
    return functools.reduce(np.kron, [LETTERS[letter] for letter in letters], np.eye(1, dtype=complex))


def without_rounding(matrix: NDArray[np.complex128]) -> NDArray[np.complex128]:
    """Round the real and imaginary parts of a constant matrix wherever they are nearly whole numbers."""
    parts = np.stack([matrix.real, matrix.imag])
    nearest = parts.round()
    real, imaginary = np.where(abs(parts - nearest) < ROUNDING, nearest, parts)
    return real + 1j * imaginary


@dataclass(frozen=True, eq=False)
class PauliGate:
    """A product of Pauli rotations, applied in order. Make one with `pauli_gate`.

    Attributes:
        terms: Each rotation's word and coefficient.
        takes_angle: Whether one angle multiplies all the coefficients. The terms then commute.
    """

    terms: tuple[Term, ...]
    takes_angle: bool

    @property
    def n_wires(self) -> int:
        """The number of wires that it acts on."""
        return len(self.terms[0][0])

    @property
    def takes_value(self) -> bool:
        """Whether it has a slot among the parameters."""
        return self.takes_angle

    @property
    def name(self) -> str:
        """What messages call it."""
        first_words = ", ".join(word for word, _ in self.terms[:_TERMS_IN_NAME])
        return _NAMES.get(self, f"A gate of {first_words}")

    @cached_property
    def bases(self) -> tuple[str | None, ...]:
        """For each wire, the Pauli in whose basis the gate is diagonal there, or `None`."""
        return tuple(self._basis_on(wire) for wire in range(self.n_wires))

    def _basis_on(self, wire: int) -> str | None:
        paulis = {word[wire] for word, _ in self.terms} - {"I"}
        if not paulis:
            return "Z"  # the identity is diagonal in any basis
        return paulis.pop() if len(paulis) == 1 else None

    @cached_property
    def is_global_phase(self) -> bool:
        """Whether it only multiplies the state by a phase."""
        return all(set(word) <= {"I"} for word, _ in self.terms)

    @cached_property
    def is_real(self) -> bool:
        """Whether its matrix is real. -iP is so where P has an odd number of Y's."""
        if self.takes_angle:
            return all(word.count("Y") % 2 for word, _ in self.terms)
        return not self.matrix.imag.any()

    @cached_property
    def spectrum(self) -> dict[float, NDArray[np.complex128]]:
        """The matrix at angle t is the sum of exp(i f t) C over these frequencies f and matrices C.

        A term (P, c) multiplies the projectors (I + P) / 2 and (I - P) / 2 by exp(-i c t / 2) and exp(i c t / 2).
        """
        identity = word_matrix("I" * self.n_wires)
        spectrum = {0.0: identity}
        for word, coefficient in self.terms:
            product: dict[float, NDArray[np.complex128]] = {}
            for sign in (1, -1):
                projector = (identity + sign * word_matrix(word)) / 2
                for frequency, matrix in spectrum.items():
                    shifted = frequency - sign * coefficient / 2
                    product[shifted] = product.get(shifted, 0) + projector @ matrix
            spectrum = {frequency: matrix for frequency, matrix in product.items() if matrix.any()}
        return spectrum

    @cached_property
    def matrix(self) -> NDArray[np.complex128]:
        """The matrix of a gate that takes no angle."""
        parts = [np.exp(1j * frequency) * matrix for frequency, matrix in self.spectrum.items()]
        return without_rounding(np.sum(parts, axis=0))

    @cached_property
    def bases_before(self) -> dict[str, str]:
        """How a fixed gate U on one wire changes bases: {P: Q} wherever U^dagger P U is the Pauli Q or -Q.

        To measure P after the gate is then to measure Q before it. For any other gate this is empty.
        """
        if self.takes_angle or self.n_wires != 1:
            return {}
        bases = {}
        for after in "XYZ":
            pulled_back = self.matrix.conj().T @ LETTERS[after] @ self.matrix
            for before, sign in itertools.product("XYZ", (1, -1)):
                if abs(pulled_back - sign * LETTERS[before]).max() < ROUNDING:
                    bases[after] = before
        return bases

    @cached_property
    def adjoint(self) -> "PauliGate":
        """The inverse gate. That of a gate such as H is the very same object."""
        undone = tuple((word, -coefficient) for word, coefficient in reversed(self.terms))
        inverse = pauli_gate(undone, self.takes_angle)
        is_its_own_inverse = not self.takes_angle and np.allclose(inverse.matrix, self.matrix)
        return self if is_its_own_inverse else inverse

    def controlled(self, value: int = 1) -> "PauliGate":
        """The gate with one more wire in front, which must hold `value`. The projector on that is (I +- Z) / 2."""
        sign = -1 if value else 1
        terms = []
        for word, coefficient in self.terms:
            terms.append(("I" + word, coefficient / 2))
            terms.append(("Z" + word, sign * coefficient / 2))
        return pauli_gate(tuple(terms), self.takes_angle)

    def scaled(self, factor: float) -> "PauliGate":
        """The gate whose angle is `factor` times the one that it is given."""
        return pauli_gate(tuple((word, factor * coefficient) for word, coefficient in self.terms), True)

    def at(self, angle: float) -> "PauliGate":
        """The gate with its angle fixed."""
        return pauli_gate(self.scaled(angle).terms, False)


# Equal arguments give one object. The cache tells keywords from positions, so always pass both by position.
pauli_gate = functools.cache(PauliGate)


@dataclass(frozen=True, eq=False)
class _Unstructured:
    """A gate of which only the size is known. It has the properties of a `PauliGate` that need no terms."""

    name: str
    n_wires: int

    takes_angle = False
    is_real = False
    is_global_phase = False

    @property
    def bases_before(self) -> dict[str, str]:
        return {}

    @property
    def takes_value(self) -> bool:
        return True

    @property
    def bases(self) -> tuple[str | None, ...]:
        return (None,) * self.n_wires


@dataclass(frozen=True, eq=False)
class MatrixGate(_Unstructured):
    """A unitary whose matrix is among the circuit's parameters. Make one with `matrix_gate`."""

    inverted: bool = False

    @property
    def adjoint(self) -> "MatrixGate":
        """The inverse gate, which takes the same matrix from the parameters."""
        return matrix_gate(self.name, self.n_wires, not self.inverted)


@dataclass(frozen=True, eq=False)
class Channel(_Unstructured):
    """Noise, as a quantum channel. Make one with `channel` or, if it is among the parameters, `given_channel`.

    Attributes:
        strength: Its argument, if it is one of `CHANNELS`.
        kraus: Its Kraus operators (count, size, size), or `None` if they are among the parameters.
    """

    strength: float | None = None
    kraus: NDArray[np.complex128] | None = None

    @property
    def takes_value(self) -> bool:
        """Whether it has a slot among the parameters."""
        return self.kraus is None


@dataclass(frozen=True, eq=False)
class Preparation(_Unstructured):
    """Wires that no gate has touched take on a state from the parameters: amplitudes, or a density matrix."""

    is_mixed: bool = False


GateKind = PauliGate | MatrixGate | Channel | Preparation

matrix_gate = functools.cache(MatrixGate)
given_channel = functools.cache(Channel)
preparation = functools.cache(Preparation)


def rotation(word: str) -> PauliGate:
    """The gate exp(-i angle P / 2), for a Pauli word P such as "XX"."""
    return pauli_gate(((word, 1.0),), True)


def _generated_by(*terms: Term) -> PauliGate:
    """The gate exp(-i angle G / 2), whose generator G is the sum of these commuting terms."""
    return pauli_gate(terms, True)


GLOBAL_PHASE = _generated_by(("", 2.0))
RX = rotation("X")
RY = rotation("Y")
RZ = rotation("Z")
PHASE = _generated_by(("Z", 1.0), ("I", -1.0))
X_POWER = _generated_by(("X", pi), ("I", -pi))  # X to the power of its angle, which sets a bit
X = X_POWER.at(1)
Y = _generated_by(("Y", 1.0), ("I", -1.0)).at(pi)
Z = PHASE.at(pi)
S = PHASE.at(pi / 2)
T = PHASE.at(pi / 4)
SX = X_POWER.at(0.5)
H = pauli_gate((("Z", pi / 2), ("X", pi / 2), ("Z", pi / 2), ("I", -pi)), False)
CNOT = X.controlled()
CY = Y.controlled()
CZ = Z.controlled()
TOFFOLI = CNOT.controlled()
SWAP = _generated_by(("XX", 0.5), ("YY", 0.5), ("ZZ", 0.5), ("II", -0.5)).at(pi)
ISING_XY = _generated_by(("XX", -0.5), ("YY", -0.5))
SINGLE_EXCITATION = _generated_by(("XY", -0.5), ("YX", 0.5))

# The gates that take each Pauli's eigenvectors for +1 and -1 to |0> and |1>.
BASIS_CHANGES: dict[str, tuple[PauliGate, ...]] = {"X": (H,), "Y": (S.adjoint, H), "Z": ()}

_NAMES = {CNOT: "CNOT", CY: "CY", CZ: "CZ", TOFFOLI: "Toffoli", SWAP: "SWAP", ISING_XY: "IsingXY"}
_NAMES |= {rotation(2 * letter): f"Ising{2 * letter}" for letter in "XYZ"}
_NAMES |= {rotation(letter).controlled(): f"CR{letter}" for letter in "XYZ"}


def _pauli_errors(letters: str, probability: float) -> list[NDArray[np.complex128]]:
    """The Kraus operators of applying, with this probability, one of the Paulis at random."""
    errors = [np.sqrt(probability / len(letters)) * LETTERS[letter] for letter in letters]
    return [np.sqrt(1 - probability) * LETTERS["I"], *errors]


def _damping(gamma: float, jump: NDArray[np.complex128]) -> list[NDArray[np.complex128]]:
    """The Kraus operators of a channel in which `jump` acts on |1> with probability `gamma`."""
    return [LETTERS["0"] + np.sqrt(1 - gamma) * LETTERS["1"], np.sqrt(gamma) * jump]


# For each channel of one strength, its Kraus operators. The names are PennyLane's.
CHANNELS = {
    "DepolarizingChannel": functools.partial(_pauli_errors, "XYZ"),
    "BitFlip": functools.partial(_pauli_errors, "X"),
    "PhaseFlip": functools.partial(_pauli_errors, "Z"),
    "AmplitudeDamping": functools.partial(_damping, jump=LETTERS["0"] @ LETTERS["X"]),
    "PhaseDamping": functools.partial(_damping, jump=LETTERS["1"]),
}


@functools.lru_cache(maxsize=1024)
def channel(name: str, strength: float) -> Channel:
    """One of `CHANNELS`, with its strength fixed."""
    return Channel(name, 1, strength, np.array(CHANNELS[name](strength)))

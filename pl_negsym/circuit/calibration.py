"""What a device's maker has measured of it, as plain data, and the channels that follow from that.

The model is that of Qiskit Aer. Each gate is followed by depolarising noise and then by decay for its duration, so
that together they have the gate's measured error. An idle qubit only decays.
"""

import functools
import hashlib
import itertools
import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pl_negsym.circuit.gates import CHANNELS, LETTERS, Channel, word_matrix


class Qubit(NamedTuple):
    """Times in seconds, or `None` where they are not known, and the probabilities of misreading a 0 and a 1."""

    t1: float | None
    t2: float | None
    misread_zero: float
    misread_one: float

    @property
    def is_impossible(self) -> bool:
        """T2 is at most twice T1, but the two are measured at different times."""
        return (self.t2 or 0.0) > 2 * (self.t1 or math.inf)


class Instruction(NamedTuple):
    """One of the device's operations on some of its qubits: its seconds, and one minus its mean fidelity."""

    name: str
    qubits: tuple[int, ...]
    duration: float | None
    error: float | None


_FEW_RESETS = 3

Kraus = NDArray[np.complex128]  # (operators, size, size)


def _in_turn(first: Kraus, second: Kraus) -> Kraus:
    return (second[:, None] @ first).reshape(-1, *first.shape[1:])


def _decay(qubit: Qubit, seconds: float) -> Kraus:
    """A 1 falls to 0 at the rate 1 / T1. That destroys coherence at half the rate, and dephasing does the rest."""
    fall_rate = 1 / qubit.t1 if qubit.t1 else 0.0
    dephasing_rate = max(0.0, (1 / qubit.t2 if qubit.t2 else 0.0) - fall_rate / 2)
    fall = CHANNELS["AmplitudeDamping"](-math.expm1(-seconds * fall_rate))
    dephasing = CHANNELS["PhaseFlip"](-math.expm1(-seconds * dephasing_rate) / 2)
    return _in_turn(np.array(fall), np.array(dephasing))


def _depolarising(n_qubits: int, share: float) -> Kraus:
    """Replaces this share of the state by the maximally mixed one."""
    words = np.array([word_matrix("".join(word)) for word in itertools.product("IXYZ", repeat=n_qubits)])
    weights = np.full(len(words), share / len(words))
    weights[0] = max(0.0, 1 - weights[1:].sum())
    return np.sqrt(weights)[:, None, None] * words


def _mean_fidelity(kraus: Kraus) -> float:
    size = kraus.shape[1]
    overlap = (abs(np.trace(kraus, axis1=1, axis2=2)) ** 2).sum()
    return float(overlap + size) / (size * (size + 1))


class Calibration:
    """A device's qubits and instructions. Two are equal if all their numbers are.

    Args:
        name: The device's name.
        qubits: A `Qubit` for each.
        instructions: Each `Instruction` that it has.
        timing: Its clock's period `dt` and its constraints on timing, under the names of Qiskit's `Target`.
    """

    def __init__(
        self,
        name: str,
        qubits: Sequence[Sequence[Any]],
        instructions: Sequence[Sequence[Any]],
        timing: dict[str, float | None],
    ) -> None:
        self.name = name
        self.qubits = [Qubit(*qubit) for qubit in qubits]
        each = [Instruction(gate, tuple(on), duration, error) for gate, on, duration, error in instructions]
        self.instructions = {(own.name, own.qubits): own for own in each}
        self.timing = dict(timing)
        digest = hashlib.sha256(json.dumps(self.architecture()).encode()).hexdigest()
        self.fingerprint = f"{name}, {digest[:12]}"

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments, which `save` keeps."""
        instructions = list(self.instructions.values())
        return {"name": self.name, "qubits": self.qubits, "instructions": instructions, "timing": self.timing}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Calibration) and other.fingerprint == self.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return f"Calibration({self.fingerprint})"

    def __deepcopy__(self, memo: dict[int, Any]) -> "Calibration":
        return self

    @functools.cached_property
    def resets_slowly(self) -> bool:
        """Whether a qubit that waits for a few resets has lost its state, as where a reset is only a long pause."""
        resets = [own.duration for own in self.instructions.values() if own.name == "reset" and own.duration]
        lifetimes = [qubit.t2 for qubit in self.qubits if qubit.t2]
        return bool(resets and lifetimes and _FEW_RESETS * np.median(resets) > np.median(lifetimes))

    def after_gate(self, name: str, qubits: tuple[int, ...]) -> Channel | None:
        """The noise that follows a gate, if it has any."""
        instruction = self.instructions[name, qubits]
        if not (instruction.duration or instruction.error):
            return None
        return _gate_noise(tuple(self.qubits[qubit] for qubit in qubits), instruction.duration, instruction.error)

    def while_idle(self, qubit: int, seconds: float) -> Channel:
        return _gate_noise((self.qubits[qubit],), seconds, None)

    def before_measuring(self, qubit: int) -> Channel:
        """Readout error, as a channel that flips the bit."""
        return _misreading(self.qubits[qubit].misread_zero, self.qubits[qubit].misread_one)


@functools.lru_cache(maxsize=4096)
def _gate_noise(qubits: tuple[Qubit, ...], seconds: float | None, error: float | None) -> Channel:
    kraus, *others = (_decay(qubit, seconds or 0.0) for qubit in qubits)
    for other in others:
        kraus = np.array([np.kron(left, right) for left in kraus for right in other])
    size = kraus.shape[1]
    fidelity = _mean_fidelity(kraus)
    worst_error = size / (size + 1)  # no channel has a larger one
    unexplained = min(error or 0.0, worst_error) - (1 - fidelity)
    if unexplained > 0:
        share = min(size * unexplained / (size * fidelity - 1), size**2 / (size**2 - 1))
        kraus = _in_turn(_depolarising(len(qubits), share), kraus)
    return Channel("A device's noise", len(qubits), kraus=kraus)


@functools.lru_cache(maxsize=4096)
def _misreading(of_zero: float, of_one: float) -> Channel:
    kraus = []
    for projector, chance in ((LETTERS["0"], of_zero), (LETTERS["1"], of_one)):
        kraus += [math.sqrt(1 - chance) * projector, math.sqrt(chance) * LETTERS["X"] @ projector]
    return Channel("Readout error", 1, kraus=np.array(kraus))


_TIMING = ("dt", "granularity", "min_length", "pulse_alignment", "acquire_alignment")
# The instructions of Qiskit's standard library that a compiled circuit may hold, and that are read back from it.
_ONE_QUBIT_GATES = ("id", "x", "y", "z", "h", "s", "sdg", "t", "tdg", "sx", "sxdg", "rx", "ry", "rz", "p", "u", "r")
KNOWN_INSTRUCTIONS = (*_ONE_QUBIT_GATES, "u1", "u2", "u3", "cx", "cz", "ecr", "iswap", "measure", "reset", "delay")


def _misreadings(backend: Any, errors: Sequence[float]) -> list[tuple[float, float]]:
    """For each qubit, of a 0 and of a 1. Only IBM's properties tell them apart; a `Target` has their mean."""
    properties = backend.properties() if callable(getattr(backend, "properties", None)) else None
    pairs = []
    for qubit, error in enumerate(errors):
        known = properties.qubit_property(qubit) if properties else {}
        of_zero, of_one = (known.get(name, (error,))[0] for name in ("prob_meas1_prep0", "prob_meas0_prep1"))
        pairs.append((float(of_zero), float(of_one)))
    return pairs


def read_calibration(backend: Any) -> Calibration:
    """That of a Qiskit backend. Raises `ValueError` if it has none."""
    if not hasattr(backend, "target"):
        raise TypeError(f"A Qiskit backend is needed, such as FakeTorino(), and not a {type(backend).__name__}.")
    target = backend.target
    instructions = [
        Instruction(name, qubits, getattr(measured, "duration", None), getattr(measured, "error", None))
        for name in target.operation_names
        if name in KNOWN_INSTRUCTIONS
        for qubits, measured in target[name].items()
        if qubits is not None
    ]
    has_entangler = any(len(own.qubits) == 2 for own in instructions) or target.num_qubits == 1
    if not has_entangler or not any(own.error for own in instructions):
        raise ValueError(f"{backend.name} lists no errors for standard gates on its qubits, so it has no calibration.")
    readout = {own.qubits[0]: own.error for own in instructions if own.name == "measure"}
    misreadings = _misreadings(backend, [readout.get(qubit) or 0.0 for qubit in range(target.num_qubits)])
    lifetimes = target.qubit_properties or [None] * target.num_qubits
    qubits = [
        Qubit(getattr(own, "t1", None), getattr(own, "t2", None), *misread)
        for own, misread in zip(lifetimes, misreadings, strict=True)
    ]
    return Calibration(backend.name, qubits, sorted(instructions), {name: getattr(target, name) for name in _TIMING})

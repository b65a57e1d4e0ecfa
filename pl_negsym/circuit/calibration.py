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
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pl_negsym.circuit.gates import CHANNELS, LETTERS, Channel, word_matrix

if TYPE_CHECKING:
    from qiskit.providers import BackendV2
    from qiskit.transpiler import Target

_FEW_RESETS = 3  # resets are slow if so many of them outlast a qubit's T2
_KEPT_CHANNELS = 4096

Kraus = NDArray[np.complex128]  # a channel's Kraus operators (operators, size, size)


class Qubit(NamedTuple):
    """What has been measured of one qubit.

    Attributes:
        t1: The seconds in which a 1 decays to 0, or `None` if that is not known.
        t2: The seconds in which a superposition loses its coherence, or `None`.
        misread_zero: The probability that a 0 is read as 1.
        misread_one: The probability that a 1 is read as 0.
    """

    t1: float | None
    t2: float | None
    misread_zero: float
    misread_one: float

    @property
    def is_impossible(self) -> bool:
        """Whether T2 exceeds twice T1. No qubit's can, but the two are measured at different times."""
        return (self.t2 or 0.0) > 2 * (self.t1 or math.inf)


class Instruction(NamedTuple):
    """What has been measured of one of the device's operations.

    Attributes:
        name: Qiskit's name for it.
        qubits: Where it acts.
        duration: Its seconds, or `None` if they are not known.
        error: One minus its mean fidelity, or `None`.
    """

    name: str
    qubits: tuple[int, ...]
    duration: float | None
    error: float | None


def _in_turn(first: Kraus, second: Kraus) -> Kraus:
    """The channel that applies `first` and then `second`."""
    return (second[:, None] @ first).reshape(-1, *first.shape[1:])


def _decay(qubit: Qubit, seconds: float) -> Kraus:
    """A 1 falls to 0 at the rate 1 / T1. That destroys coherence at half the rate, and dephasing does the rest."""
    fall_rate = 1 / qubit.t1 if qubit.t1 else 0.0
    decoherence_rate = 1 / qubit.t2 if qubit.t2 else 0.0
    dephasing_rate = max(0.0, decoherence_rate - fall_rate / 2)
    fall_probability = -math.expm1(-seconds * fall_rate)
    flip_probability = -math.expm1(-seconds * dephasing_rate) / 2
    fall = CHANNELS["AmplitudeDamping"](fall_probability)
    dephasing = CHANNELS["PhaseFlip"](flip_probability)
    return _in_turn(np.array(fall), np.array(dephasing))


def _depolarising(n_qubits: int, share: float) -> Kraus:
    """The channel that replaces this share of the state by the maximally mixed one."""
    words = np.array([word_matrix("".join(word)) for word in itertools.product("IXYZ", repeat=n_qubits)])
    weights = np.full(len(words), share / len(words))
    weights[0] = max(0.0, 1 - weights[1:].sum())  # the first word is the identity
    return np.sqrt(weights)[:, None, None] * words


def _mean_fidelity(kraus: Kraus) -> float:
    """The fidelity between a pure state and what the channel makes of it, averaged over all states."""
    size = kraus.shape[1]
    overlap = (abs(np.trace(kraus, axis1=1, axis2=2)) ** 2).sum()
    return float(overlap + size) / (size * (size + 1))


class Calibration:
    """A device's qubits and instructions. Two are equal if all their numbers are.

    Args:
        name: The device's name.
        qubits: A `Qubit` for each, or a list of its fields as a saved file has them.
        instructions: Each `Instruction` that it has, or a list of its fields.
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
        self.instructions: dict[tuple[str, tuple[int, ...]], Instruction] = {}
        for gate_name, gate_qubits, duration, error in instructions:
            instruction = Instruction(gate_name, tuple(gate_qubits), duration, error)
            self.instructions[instruction.name, instruction.qubits] = instruction
        self.timing = dict(timing)
        digest = hashlib.sha256(json.dumps(self.architecture()).encode()).hexdigest()
        self.fingerprint = f"{name}, {digest[:12]}"

    def architecture(self) -> dict[str, object]:
        """The constructor's arguments, which `save` keeps."""
        instructions = list(self.instructions.values())
        return {"name": self.name, "qubits": self.qubits, "instructions": instructions, "timing": self.timing}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Calibration) and other.fingerprint == self.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return f"Calibration({self.fingerprint})"

    def __deepcopy__(self, memo: object) -> "Calibration":
        return self

    @functools.cached_property
    def resets_slowly(self) -> bool:
        """Whether a qubit that waits for a few resets has lost its state, as where a reset is only a long pause."""
        resets = [instruction for instruction in self.instructions.values() if instruction.name == "reset"]
        durations = [reset.duration for reset in resets if reset.duration]
        lifetimes = [qubit.t2 for qubit in self.qubits if qubit.t2]
        if not durations or not lifetimes:
            return False
        return bool(_FEW_RESETS * np.median(durations) > np.median(lifetimes))

    def after_gate(self, name: str, qubits: tuple[int, ...]) -> Channel | None:
        """The noise that follows a gate, if it has any."""
        instruction = self.instructions[name, qubits]
        if not (instruction.duration or instruction.error):
            return None
        return _gate_noise(tuple(self.qubits[qubit] for qubit in qubits), instruction.duration, instruction.error)

    def while_idle(self, qubit: int, seconds: float) -> Channel:
        """The decay of a qubit that waits for so many seconds."""
        return _gate_noise((self.qubits[qubit],), seconds, None)

    def before_measuring(self, qubit: int) -> Channel:
        """Readout error, as a channel that flips the bit."""
        return _misreading(self.qubits[qubit].misread_zero, self.qubits[qubit].misread_one)


@functools.lru_cache(maxsize=_KEPT_CHANNELS)
def _gate_noise(qubits: tuple[Qubit, ...], seconds: float | None, error: float | None) -> Channel:
    """The qubits' decay over these seconds, after as much depolarising as makes up the rest of the gate's `error`."""
    kraus, *others = (_decay(qubit, seconds or 0.0) for qubit in qubits)
    for other in others:
        kraus = np.array([np.kron(left, right) for left in kraus for right in other])
    size = kraus.shape[1]
    fidelity = _mean_fidelity(kraus)
    worst_error = size / (size + 1)  # no channel has a larger one
    unexplained = min(error or 0.0, worst_error) - (1 - fidelity)
    if unexplained > 0:
        needed_share = size * unexplained / (size * fidelity - 1)
        largest_share = size**2 / (size**2 - 1)  # past this, the identity would have a negative probability
        share = min(needed_share, largest_share)
        kraus = _in_turn(_depolarising(len(qubits), share), kraus)
    return Channel("A device's noise", len(qubits), kraus=kraus)


@functools.lru_cache(maxsize=_KEPT_CHANNELS)
def _misreading(of_zero: float, of_one: float) -> Channel:
    """The channel that measures a qubit, and flips a 0 and a 1 with these probabilities."""
    kraus = []
    for projector, chance in ((LETTERS["0"], of_zero), (LETTERS["1"], of_one)):
        kraus += [math.sqrt(1 - chance) * projector, math.sqrt(chance) * LETTERS["X"] @ projector]
    return Channel("Readout error", 1, kraus=np.array(kraus))


_TIMING = ("dt", "granularity", "min_length", "pulse_alignment", "acquire_alignment")
# The instructions of Qiskit's standard library that a compiled circuit may hold, and that are read back from it.
_ONE_QUBIT_GATES = ("id", "x", "y", "z", "h", "s", "sdg", "t", "tdg", "sx", "sxdg", "rx", "ry", "rz", "p", "u", "r")
KNOWN_INSTRUCTIONS = (*_ONE_QUBIT_GATES, "u1", "u2", "u3", "cx", "cz", "ecr", "iswap", "measure", "reset", "delay")


def _read_instructions(target: "Target") -> list[Instruction]:
    instructions = []
    for name in target.operation_names:
        if name not in KNOWN_INSTRUCTIONS:
            continue
        for qubits, measured in target[name].items():
            if qubits is not None:  # a simulator lists a gate once for all its qubits
                duration = getattr(measured, "duration", None)
                error = getattr(measured, "error", None)
                instructions.append(Instruction(name, qubits, duration, error))
    return instructions


def _read_qubits(backend: "BackendV2", instructions: Sequence[Instruction]) -> list[Qubit]:
    """Only IBM's properties tell the misreading of a 0 from that of a 1. A `Target` has their mean."""
    target = backend.target
    measurements = [instruction for instruction in instructions if instruction.name == "measure"]
    readout_errors = {measurement.qubits[0]: measurement.error for measurement in measurements}
    ibm_properties = backend.properties() if callable(getattr(backend, "properties", None)) else None
    all_lifetimes = target.qubit_properties or [None] * target.num_qubits

    qubits = []
    for index, lifetimes in zip(range(target.num_qubits), all_lifetimes, strict=True):
        mean_error = readout_errors.get(index) or 0.0
        known = ibm_properties.qubit_property(index) if ibm_properties else {}
        values = {name: value for name, (value, *_) in known.items()}  # each comes with its date
        qubit = Qubit(
            t1=getattr(lifetimes, "t1", None),
            t2=getattr(lifetimes, "t2", None),
            misread_zero=float(values.get("prob_meas1_prep0", mean_error)),
            misread_one=float(values.get("prob_meas0_prep1", mean_error)),
        )
        qubits.append(qubit)
    return qubits


def read_calibration(backend: "BackendV2") -> Calibration:
    """Read the calibration of a Qiskit backend. Raises `ValueError` if it has none, as an ideal simulator has not."""
    if not hasattr(backend, "target"):
        raise TypeError(f"A Qiskit backend is needed, such as FakeTorino(), and not a {type(backend).__name__}.")
    target = backend.target
    instructions = _read_instructions(target)
    can_entangle = any(len(instruction.qubits) == 2 for instruction in instructions) or target.num_qubits == 1
    has_errors = any(instruction.error for instruction in instructions)
    if not can_entangle or not has_errors:
        raise ValueError(f"{backend.name} lists no errors for standard gates on its qubits, so it has no calibration.")
    timing = {name: getattr(target, name) for name in _TIMING}
    return Calibration(backend.name, _read_qubits(backend, instructions), sorted(instructions), timing)

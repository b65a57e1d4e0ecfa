"""Noise: a few channels of given strengths, or a real device's."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from pl_negsym.circuit.calibration import Calibration, read_calibration
from pl_negsym.circuit.gates import Channel, channel
from pl_negsym.circuit.templates import NoisePlaces

if TYPE_CHECKING:
    from qiskit.providers import BackendV2

_WORST_READOUT = 0.5  # a bit that is flipped half of the time says nothing

# PennyLane's name for each of the channels, in the order in which they act.
_CHANNELS = {
    "depolarizing": "DepolarizingChannel",
    "bit_flip": "BitFlip",
    "dephasing": "PhaseFlip",
    "amplitude_damping": "AmplitudeDamping",
}


@dataclass(frozen=True, kw_only=True, repr=False)
class Noise:
    """The errors of a quantum computer, to be simulated. Pass it as `noise=` to a `QNN` or a `BornMachine`.

    Each setting is a probability, and 0 by default. The four channels act in the order below, on both wires after each
    two-qubit gate. For the noise of a real device, use `from_device`.

    Args:
        depolarizing: The `p` of `qp.DepolarizingChannel`: X, Y and Z each with probability p / 3.
        bit_flip: The `p` of `qp.BitFlip`.
        dephasing: The `p` of `qp.PhaseFlip`: Z with probability p.
        amplitude_damping: The `gamma` of `qp.AmplitudeDamping`.
        readout: The probability, at most 0.5, that a measured bit is reported flipped.
        per: With `"layer"`, the channels act on every wire after each layer of a `QNN` or a `BornMachine` instead.
        calibration: What `from_device` has read. It stands in for all the rest.
    """

    depolarizing: float = 0.0
    bit_flip: float = 0.0
    dephasing: float = 0.0
    amplitude_damping: float = 0.0
    readout: float = 0.0
    per: str = "gate"
    calibration: Calibration | None = None

    def __post_init__(self) -> None:
        for name in (*_CHANNELS, "readout"):
            strength = getattr(self, name)
            most = _WORST_READOUT if name == "readout" else 1
            if not 0 <= strength <= most:
                raise ValueError(f"{name} is a probability and must lie in [0, {most}], but it is {strength}.")
            object.__setattr__(self, name, float(strength))
        if self.per not in ("gate", "layer"):
            raise ValueError(f"per must be 'gate' or 'layer', but it is {self.per!r}.")
        if not isinstance(self.calibration, Calibration | None):
            raise TypeError("calibration is for Noise.from_device(backend) to fill in. Call that instead.")
        if self.calibration is not None and (self.channels or self.readout or self.per != "gate"):
            raise ValueError("A device's calibration decides all of its noise. Leave out the other settings.")

    @classmethod
    def from_device(cls, backend: "BackendV2") -> Self:
        """The noise of a Qiskit backend: its gates' errors, its readout errors, and decay while a qubit is idle.

        A circuit with this noise is compiled for that device, just as it would be to run there, and then simulated
        exactly. Only the calibration is read and kept. No job is sent.

        Args:
            backend: A real device, or one of Qiskit's fake backends.
        """
        return cls(calibration=read_calibration(backend))

    @property
    def channels(self) -> tuple[Channel, ...]:
        """The channels whose probability is not 0, in the order in which they act."""
        channels = []
        for name, pennylane_name in _CHANNELS.items():
            strength = getattr(self, name)
            if strength:
                channels.append(channel(pennylane_name, strength))
        return tuple(channels)

    @property
    def places(self) -> NoisePlaces:
        """The channels, sorted by whether they act after each gate or after each layer."""
        if self.per == "gate":
            return NoisePlaces(after_gate=self.channels)
        return NoisePlaces(after_layer=self.channels)

    @property
    def is_ideal(self) -> bool:
        """Whether it has no error at all."""
        return not (self.channels or self.readout or self.calibration)

    def __repr__(self) -> str:
        settings = []
        for name, value in vars(self).items():
            default = getattr(Noise, name)
            if value != default:
                settings.append(f"{name}={value!r}")
        return f"Noise({', '.join(settings)})"


def require_channels(noise: Noise | None) -> None:
    """Refuse a device's noise in a template, which is not yet compiled for any device."""
    if noise is not None and noise.calibration is not None:
        raise ValueError("A device's noise belongs to a whole compiled circuit. Pass it to a module as noise=.")

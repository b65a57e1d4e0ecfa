"""The strengths of the noise channels."""

from dataclasses import asdict, dataclass

from pl_negsym.circuit.gates import Channel, channel


@dataclass(frozen=True, kw_only=True)
class Noise:
    """Probabilities of errors. The four channels act in this order on every wire after each layer.

    Attributes:
        depolarizing: The `p` of `qp.DepolarizingChannel`: X, Y and Z each with probability p / 3.
        bit_flip: The `p` of `qp.BitFlip`.
        dephasing: The `p` of `qp.PhaseFlip`: Z with probability p.
        amplitude_damping: The `gamma` of `qp.AmplitudeDamping`.
        readout: The probability, at most 0.5, that a measured bit is reported flipped.
    """

    depolarizing: float = 0.0
    bit_flip: float = 0.0
    dephasing: float = 0.0
    amplitude_damping: float = 0.0
    readout: float = 0.0

    def __post_init__(self) -> None:
        for name, strength in asdict(self).items():
            most = 0.5 if name == "readout" else 1
            if not 0 <= strength <= most:
                raise ValueError(f"{name} is a probability and must lie in [0, {most}], but it is {strength}.")
            object.__setattr__(self, name, float(strength))

    @property
    def channels(self) -> tuple[Channel, ...]:
        """The channels that are set, in order."""
        strengths = {
            "DepolarizingChannel": self.depolarizing,
            "BitFlip": self.bit_flip,
            "PhaseFlip": self.dephasing,
            "AmplitudeDamping": self.amplitude_damping,
        }
        return tuple(channel(name, strength) for name, strength in strengths.items() if strength)

    @property
    def has_channels(self) -> bool:
        """Whether anything but readout error is set."""
        return bool(self.channels)

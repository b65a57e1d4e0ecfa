"""Many circuits under a classical linear head."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pl_negsym.nn.qnn import QNN
from pl_negsym.randomness import current_generator

_INITIAL_SCALE = 0.3  # of a QNN's own angles


class Ensemble(nn.Module):
    """logits = W f(x) + b, where f is the readouts of `n_circuits` independent circuits.

    Args:
        in_features: The number of bits or grey values in a row.
        out_features: The number of logits.
        n_circuits: The number of circuits.
        layers: Each circuit's layers, as for `QNN`.
        symmetric: Leave out the circuits' biases, so that x and 1 - x get the same logits.
        backend: As for `QNN`.
        shots: As for `QNN`.
        diff_method: As for `QNN`.
        noise: As for `QNN`.

    Attributes:
        circuits: The `QNN`.
        head: The `nn.Linear`.

    Examples:
        >>> model = Ensemble(784, 10, n_circuits=64, symmetric=True)
        >>> x = torch.rand(5, 784) > 0.5
        >>> model(x).shape, torch.allclose(model(x), model(~x), atol=1e-5)
        (torch.Size([5, 10]), True)
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        n_circuits: int = 256,
        layers: str | Sequence[str] = "ZZ",
        *,
        symmetric: bool = False,
        backend: Any = None,
        shots: int | None = None,
        diff_method: str | None = "best",
        noise: Any = None,
    ) -> None:
        super().__init__()
        self.in_features = in_features
        self.circuits = QNN(
            in_features,
            n_circuits,
            layers,
            bias=not symmetric,
            backend=backend,
            shots=shots,
            diff_method=diff_method,
            noise=noise,
        )
        if "ZZ" not in self.circuits.layers:
            raise ValueError(f"layers must include ZZ, or the circuits ignore their input, but it is {layers!r}.")
        # `nn.Linear` would draw its weights from torch's global generator, whatever the seed.
        self.head = nn.utils.skip_init(nn.Linear, n_circuits, out_features, device=self.circuits.weights.device)
        generator = current_generator(self.circuits.weights.device)
        with torch.no_grad():
            for parameter in self.head.parameters():
                parameter.uniform_(-(n_circuits**-0.5), n_circuits**-0.5, generator=generator)
            self.circuits.weights.mul_(_INITIAL_SCALE)
            if self.circuits.bias is not None:  # at zero, every circuit would start out blind to negation
                self.circuits.bias.uniform_(-math.pi, math.pi, generator=generator)

    def forward(self, x: Any) -> Tensor:
        """Bits, or grey values in [0, 1]: (..., in_features) -> (..., out_features)."""
        return self.head(self.circuits(x))

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        return {
            "in_features": self.in_features,
            "out_features": self.head.out_features,
            "n_circuits": self.circuits.out_features,
            "layers": self.circuits.layers,
            "symmetric": self.circuits.bias is None,
            "shots": self.circuits.shots,
            "noise": self.circuits.noise,
        }

"""Many circuits under a classical linear head."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from pl_negsym.nn.backend_settings import BackendLike, NoiseLike
from pl_negsym.nn.qnn import QNN
from pl_negsym.plugin.options import DiffMethod
from pl_negsym.randomness import current_generator

_INITIAL_SCALE = 0.3  # the circuits start with angles of this share of a lone QNN's. A rough value


class Ensemble(nn.Module):
    """Many independent QNN circuits whose readouts a classical linear layer, the head, combines into logits.

        logits = W f(x) + b,  where f(x) holds the readout of each circuit

    Args:
        in_features: The number of inputs in a row. Each is a bit, or a grey value in [0, 1].
        out_features: The number of logits.
        n_circuits: The number of circuits.
        layers: Each circuit's layers, as for `QNN`.
        symmetric: Leave out the circuits' biases, so that x and 1 - x get the same logits.
        backend: As for `QNN`.
        shots: As for `QNN`.
        diff_method: As for `QNN`.
        noise: As for `QNN`.

    Attributes:
        circuits: A `QNN` with one output for each circuit.
        head: The `nn.Linear` that holds W and b.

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
        backend: BackendLike = None,
        shots: int | None = None,
        diff_method: DiffMethod = "best",
        noise: NoiseLike = None,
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
        self._initialise()

    @torch.no_grad()
    def _initialise(self) -> None:
        """Draw the head's weights, and adapt the circuits' first weights to working together."""
        generator = current_generator(self.circuits.weights.device)
        bound = self.head.in_features**-0.5  # as in `nn.Linear`
        self.head.weight.uniform_(-bound, bound, generator=generator)
        self.head.bias.uniform_(-bound, bound, generator=generator)

        self.circuits.weights.mul_(_INITIAL_SCALE)
        if self.circuits.bias is not None:  # at zero, every circuit would start out blind to negation
            self.circuits.bias.uniform_(-math.pi, math.pi, generator=generator)

    def forward(self, x: ArrayLike) -> Tensor:
        """The logits (..., out_features).

        Args:
            x: Bits, or grey values in [0, 1]: (..., in_features).
        """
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

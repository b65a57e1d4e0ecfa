"""Training an ensemble of one-layer circuits as the network of cosines that it is.

A data qubit with the spin z = cos(pi x) and the angle w gives its circuit the factor cos w + i z sin w. On bits that is
exp(i w z), so the readout is the cosine of a weighted sum. On grey values, with a = 2 tan(w / 2), its logarithm is

    i (a z - a^3 T_3(z) / 12)  +  a^2 (T_2(z) - 1) / 4  +  O(a^4)

where T_k are Chebyshev's polynomials; see `engines.star.series`. Training takes just these terms, which are three
matrix products. Predictions come from the exact circuits.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from pl_negsym.nn.ensemble import Ensemble

_LARGEST_GREY_WEIGHT = 0.85  # up to this `a`, the terms that are left out change a factor by under 3%
_MATCHED_ROWS = 2048
_RIDGE = 1e-5  # for each row. It leaves the head as it is wherever those rows tell nothing


def spins_of(x: Tensor) -> Tensor:
    return 1 - 2 * x.float() if x.dtype == torch.bool else (math.pi * x).cos()


class Cosines(nn.Module):
    """Stands in for an `Ensemble` while it trains, and shares its parameters. `finish` gives them their true meaning.

    Each phase is taken from its mean over the rows. Otherwise a step in the weights of a column that is nearly constant
    would mostly move the bias.

    Args:
        ensemble: It has one ZZ layer, and runs exactly.
        x: The training rows.
        mean_spins: The mean of each qubit's spin over those.
    """

    def __init__(self, ensemble: Ensemble, x: Tensor, mean_spins: Tensor) -> None:
        super().__init__()
        self.ensemble = ensemble
        is_grey = torch.zeros(0) if x.dtype == torch.bool else ((x != 0) & (x != 1)).any(0)
        self._n_grey = max(is_grey.nonzero().flatten().tolist(), default=-1) + 1  # an encoding puts them first
        self._is_centred = ensemble.circuits.bias is not None
        self._mean_spins = mean_spins * self._is_centred
        self._mean_cubics = self._cubics(spins_of(x[:, : self._n_grey])).mean(0) * self._is_centred
        self._some_rows = x[:: math.ceil(len(x) / _MATCHED_ROWS)]
        self._of_bits = -1 - self._mean_spins, 1 - self._mean_spins

    @staticmethod
    def _cubics(spins: Tensor) -> Tensor:
        """-T_3 / 12."""
        return spins * (3 - 4 * spins.square()) / 12

    def features(self, x: Tensor) -> Tensor:
        """What `forward` takes for these rows. Bits stay as they are, which takes a quarter of the memory."""
        if x.dtype == torch.bool:
            return x
        spins = spins_of(x)
        grey = spins[:, : self._n_grey]
        return torch.cat([spins - self._mean_spins, self._cubics(grey) - self._mean_cubics, (grey.square() - 1) / 2], 1)

    def _angles(self) -> Tensor:
        """(circuits, qubits), after bringing those of the grey qubits within their bound."""
        angles = self.ensemble.circuits.weights.squeeze(1)
        if self._n_grey:
            angles.data[:, : self._n_grey].clamp_(-_LARGEST_GREY_WEIGHT, _LARGEST_GREY_WEIGHT)
        return angles

    def forward(self, features: Tensor) -> Tensor:
        head = self.ensemble.head
        bias = self.ensemble.circuits.bias
        angles = self._angles()
        if not self._n_grey:
            spins = torch.where(features, *self._of_bits) if features.dtype == torch.bool else features
            return head(functional.linear(spins, angles, bias).cos())
        spins, cubics, squares = features.split([angles.shape[1], self._n_grey, self._n_grey], 1)
        grey = angles if self._n_grey == angles.shape[1] else angles[:, : self._n_grey]
        grey_squared = grey * grey
        phases = functional.linear(spins, angles, bias) + functional.linear(cubics, grey_squared * grey)
        return head(phases.cos() * functional.linear(squares, grey_squared).exp())

    @torch.no_grad()
    def finish(self) -> None:
        """Make the ensemble compute what this has learned."""
        learned = self(self.features(self._some_rows))
        angles = self._angles()
        grey = angles[:, : self._n_grey]
        if self.ensemble.circuits.bias is not None:
            self.ensemble.circuits.bias.sub_(angles @ self._mean_spins + grey**3 @ self._mean_cubics)
        grey.copy_(2 * (grey / 2).atan())
        self.ensemble.head.weight.neg_()  # the hub starts in |->, so a readout is minus the cosine
        if self._n_grey:
            self._match(learned)

    def _match(self, learned: Tensor) -> None:
        """A large head magnifies the terms that were left out. Least squares on the exact readouts takes that back."""
        head = self.ensemble.head
        readouts = self.ensemble.circuits(self._some_rows)
        errors = (learned - head(readouts)).cpu().double()
        inputs = functional.pad(readouts, (0, 1), value=1).cpu().double()
        gram = inputs.T @ inputs + _RIDGE * len(inputs) * torch.eye(inputs.shape[1])
        change = torch.linalg.solve(gram, inputs.T @ errors).float().to(readouts.device)
        head.weight += change[:-1].T
        head.bias += change[-1]

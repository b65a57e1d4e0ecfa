"""Training an ensemble of one-layer circuits as the network of cosines that it is.

A data qubit with the spin z = cos(pi x) and the angle w gives its circuit the factor cos w + i z sin w. On bits that is
exp(i w z), so the readout is the cosine of a weighted sum. On grey values, with a = 2 tan(w / 2), its logarithm is

    i (a z - a^3 T_3(z) / 12)  +  a^2 (T_2(z) - 1) / 4  +  O(a^4)

where T_k are Chebyshev's polynomials; see `engines.star.series`. Training takes just these terms, which are three
matrix products. Predictions come from the exact circuits.

A qubit is called grey if its input is neither 0 nor 1 in some training row.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from pl_negsym.nn.ensemble import Ensemble

_LARGEST_GREY_WEIGHT = 0.85  # up to this `a`, the terms that are left out change a factor by under 3%
_MATCHED_ROWS = 2048  # at most so many rows serve to fit the head to the exact circuits at the end
_RIDGE = 1e-5  # in that fit, for each row. It leaves the head as it is wherever those rows tell nothing


def spins_of(x: Tensor) -> Tensor:
    """The spins cos(pi x) of the qubits' inputs: +1 for the bit 0, and -1 for the bit 1."""
    if x.dtype == torch.bool:
        return 1 - 2 * x.float()
    return (math.pi * x).cos()


def _cubic_terms(spins: Tensor) -> Tensor:
    """-T_3(z) / 12, which a^3 multiplies in the phase."""
    return spins * (3 - 4 * spins.square()) / 12


def _square_terms(spins: Tensor) -> Tensor:
    """(T_2(z) - 1) / 4, which a^2 multiplies in the logarithm of the amplitude."""
    return (spins.square() - 1) / 2


def _count_grey(x: Tensor) -> int:
    """The number of qubits up to and including the last grey one. An encoding puts the grey ones first."""
    if x.dtype == torch.bool:
        return 0
    is_grey = ((x != 0) & (x != 1)).any(0)
    grey_qubits = is_grey.nonzero().flatten().tolist()
    return grey_qubits[-1] + 1 if grey_qubits else 0


class Cosines(nn.Module):
    """Stands in for an `Ensemble` while it trains, and shares its parameters. `finish` gives them their true meaning.

    Until then, the weight of a grey qubit holds `a` and not the angle. If the circuits have biases, each phase is also
    centred: it is taken from its mean over the rows. Otherwise a step in the weights of a column that is nearly
    constant would mostly move the bias.

    Args:
        ensemble: An ensemble that has one ZZ layer, and runs exactly.
        x: The training rows.
        mean_spins: The mean of each qubit's spin over those.
    """

    def __init__(self, ensemble: Ensemble, x: Tensor, mean_spins: Tensor) -> None:
        super().__init__()
        self.ensemble = ensemble
        self._n_grey = _count_grey(x)
        self._spin_centres = mean_spins
        self._cubic_centres = _cubic_terms(spins_of(x[:, : self._n_grey])).mean(0)
        if ensemble.circuits.bias is None:  # there is no bias to take over the means at the end
            self._spin_centres = torch.zeros_like(self._spin_centres)
            self._cubic_centres = torch.zeros_like(self._cubic_centres)
        self._centred_spin_of_0 = 1 - self._spin_centres
        self._centred_spin_of_1 = -1 - self._spin_centres
        stride = math.ceil(len(x) / _MATCHED_ROWS)
        self._matched_rows = x[::stride]

    def features(self, x: Tensor) -> Tensor:
        """What `forward` takes for the rows `x`: all the spins, and then the grey qubits' cubic and square terms.

        Booleans stay as they are, which takes a quarter of the memory.
        """
        if x.dtype == torch.bool:
            return x
        spins = spins_of(x)
        grey_spins = spins[:, : self._n_grey]
        cubics = _cubic_terms(grey_spins) - self._cubic_centres
        return torch.cat([spins - self._spin_centres, cubics, _square_terms(grey_spins)], 1)

    def forward(self, features: Tensor) -> Tensor:
        """The head's outputs (rows, outputs), for what `features` gave."""
        head = self.ensemble.head
        bias = self.ensemble.circuits.bias
        weights = self._bounded_weights()
        if self._n_grey == 0:
            spins = features
            if features.dtype == torch.bool:
                spins = torch.where(features, self._centred_spin_of_1, self._centred_spin_of_0)
            return head(functional.linear(spins, weights, bias).cos())

        n_qubits = weights.shape[1]
        spins, cubics, squares = features.split([n_qubits, self._n_grey, self._n_grey], 1)
        a = weights if self._n_grey == n_qubits else weights[:, : self._n_grey]
        a_squared = a * a
        phases = functional.linear(spins, weights, bias) + functional.linear(cubics, a_squared * a)
        cosines = phases.cos()
        amplitudes = functional.linear(squares, a_squared).exp()
        return head(cosines * amplitudes)

    def _bounded_weights(self) -> Tensor:
        """A view (circuits, qubits) of the circuits' weights, after bringing the grey qubits' within their bound."""
        weights = self.ensemble.circuits.weights.squeeze(1)
        if self._n_grey:
            weights.data[:, : self._n_grey].clamp_(-_LARGEST_GREY_WEIGHT, _LARGEST_GREY_WEIGHT)
        return weights

    @torch.no_grad()
    def finish(self) -> None:
        """Change the shared parameters so that the ensemble computes what this has learned, and this no longer does."""
        learned_outputs = self(self.features(self._matched_rows))
        weights = self._bounded_weights()
        a = weights[:, : self._n_grey]
        if self.ensemble.circuits.bias is not None:
            mean_phases = weights @ self._spin_centres + a**3 @ self._cubic_centres
            self.ensemble.circuits.bias.sub_(mean_phases)
        a.copy_(2 * (a / 2).atan())  # back to angles
        self.ensemble.head.weight.neg_()  # the readout qubit starts in |->, so a readout is minus the cosine
        if self._n_grey:
            self._match_head(learned_outputs)

    def _match_head(self, learned_outputs: Tensor) -> None:
        """Correct the head by ridge regression on the exact readouts, since it magnifies the neglected terms."""
        head = self.ensemble.head
        readouts = self.ensemble.circuits(self._matched_rows)
        errors = (learned_outputs - head(readouts)).cpu().double()
        design = functional.pad(readouts, (0, 1), value=1).cpu().double()  # the column of ones is for the bias
        gram = design.T @ design + _RIDGE * len(design) * torch.eye(design.shape[1])
        correction = torch.linalg.solve(gram, design.T @ errors).float().to(readouts.device)
        head.weight += correction[:-1].T
        head.bias += correction[-1]

"""What the star engine works out once for a QNN's architecture: its terms, and each qubit's factor in them.

The readout qubit's factor in a term is a constant, the term's *coefficient*. A data qubit's factor depends on its input
and on its own angle in each layer. A *table* holds those factors for given angles, in a form that serves any input.

This file relies on the structure of `StarTemplate`. `fixed_gates` lists how, and names the test that checks it.
"""

import functools
import itertools
import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

from pl_negsym.circuit.gates import ROUNDING, Channel
from pl_negsym.engines.cached_arrays import for_reuse
from pl_negsym.engines.star import fixed_gates, paths
from pl_negsym.engines.star.paths import COVECTORS, PAULIS

# From the angles (layers, qubits) to a table (parts of factors, qubits).
TableFunction = Callable[[Tensor], Tensor]

_POLYNOMIAL_LAYERS = 4  # past this, 3**layers monomials cost more than multiplying the layers out


class Architecture(NamedTuple):
    """The fixed part of a QNN's circuit, and what is measured on it.

    Attributes:
        layers: Each layer's gate, such as "XX" or "ZZ".
        readout: The Pauli that is measured on the readout qubit.
        bias: Whether the readout qubit gets a bias.
        noise: The channels on every wire after each layer.
        contrast: The factor by which other noise shrinks the readout's mean.
        feature: The Pauli that is measured on each data qubit in turn, or "I" for none.
    """

    layers: tuple[str, ...]
    readout: str = "Z"
    bias: bool = False
    noise: tuple[Channel, ...] = ()
    contrast: float = 1.0
    feature: str = "I"

    def for_features(self, basis: str) -> "Architecture":
        """The same circuit, where the data qubits are measured in `basis`."""
        return self._replace(readout="I", bias=False, feature=basis)


class Polynomial(NamedTuple):
    """A table as a trigonometric polynomial in the angles: coefficients @ sin(frequencies @ angles + shifts)."""

    coefficients: Tensor
    frequencies: Tensor
    shifts: Tensor


class BitArrays(NamedTuple):
    """A plan's `Polynomial` for bits, and the polar form of its terms' coefficients, in NumPy."""

    coefficients: NDArray
    frequencies: NDArray
    shifts: NDArray
    term_moduli: NDArray
    term_phases: NDArray


class Plan:
    """The terms of a QNN's circuit. Making one allocates little, so `terms` can be checked against the limit.

    Attributes:
        layers: The layers that matter, with runs of one kind merged.
        merge: The matrix (merged layers, layers) that sums each run's angles.
        is_one_zz_layer: Whether it is a lone ZZ layer, whose one term has the factors cos w + i cos(pi x) sin w.
        terms: How many terms the sum has.
        bits_are_conjugate: Whether the factor of an input 1 is the complex conjugate of that of a 0. This is the
            negational symmetry, which of our channels only amplitude damping breaks.
        feels_bias: Whether there is a bias, and it changes what is measured.
        one: The number 1 as a tensor, which a call then need not make.
    """

    def __init__(self, circuit: Architecture, dtype: torch.dtype, device: torch.device) -> None:
        self.circuit = circuit
        self.dtype = dtype
        self.device = device
        self._is_noisy = bool(circuit.noise)
        self.bits_are_conjugate = all(channel.name != "AmplitudeDamping" for channel in circuit.noise)

        measured = fixed_gates.PAULI_BEFORE_CLOSING[circuit.readout]
        measures_coherence = measured in "XY"  # the off-diagonal entries of the hub's state, which RZ turns
        self.feels_bias = circuit.bias and measures_coherence

        runs = self._runs_that_matter(measured)
        self.layers = [circuit.layers[run[0]] for run in runs]
        self.is_one_zz_layer = self.layers == ["ZZ"] and not self._is_noisy and measures_coherence
        # In these two cases, measure 2 Re(rho_10) alone. RZ(b) then multiplies every term by exp(ib), and the one
        # layer multiplies its term by exp(iw) for each input 0.
        self._hermitian = not (self.feels_bias or self.is_one_zz_layer)

        with for_reuse():
            is_in_run = [[layer in run for layer in range(len(circuit.layers))] for run in runs]
            self.merge = self._cast(torch.tensor(is_in_run))
            self.one = self._cast(torch.ones(()))
            self._noise = paths.noise_map(circuit.noise)
            self._hub_state, self._hub_after = self._hub_in_bases_of_layers()
            self._observable = fixed_gates.HUB_OBSERVABLES[circuit.readout]
            if not self._hermitian:
                twice_entry_10 = torch.tensor([0, 0, 2, 0])
                self._observable = self._observable * twice_entry_10
            first_pairs = paths.live_pairs(self._hub_state)
            last_pairs = paths.live_pairs(self._observable @ self._hub_after[-1])
        self._pairs = paths.choose_pairs(len(runs), first_pairs, last_pairs, hermitian=self._hermitian)
        self.terms = math.prod(len(pairs) for pairs in self._pairs)

    def _runs_that_matter(self, measured: str) -> list[list[int]]:
        """The layers' numbers, in runs that each act as one layer, given the Pauli measured on the hub after them."""
        layers = self.circuit.layers
        numbers = range(len(layers))
        if self._is_noisy:  # then a channel lies between any two layers
            return [[number] for number in numbers]
        runs = [list(run) for _, run in itertools.groupby(numbers, lambda number: layers[number])]
        last_commutes_with_readout = layers[-1] == 2 * measured and not self.feels_bias
        if len(runs) > 1 and last_commutes_with_readout:
            runs.pop()
        return runs

    def _hub_in_bases_of_layers(self) -> tuple[Tensor, list[Tensor]]:
        """The hub's state in the first layer's basis, and its map from each layer's basis to the next one's.

        The last map leads back to the computational basis. Each includes the noise after its layer.
        """
        turns = [paths.TURN_MAPS[layer[0]] for layer in self.layers]
        state = turns[0] @ fixed_gates.HUB_STATE
        # The turn for XX or ZZ is its own inverse.
        after = [following @ self._noise @ current for current, following in itertools.pairwise(turns)]
        after.append(self._noise @ turns[-1])
        return state, after

    def _cast(self, tensor: Tensor) -> Tensor:
        """In the plan's precision and on its device."""
        dtype = self.dtype.to_complex() if tensor.is_complex() else self.dtype
        return tensor.to(self.device, dtype).contiguous()

    @cached_property
    def coefficients(self) -> Tensor:
        """The readout qubit's factor in each term: complex (terms,)."""
        with for_reuse():
            maps = paths.hub_maps(self._hub_after, self._pairs, hermitian=self._hermitian)
            factors = paths.factors_from_both_ends(self._observable[None], maps, self._hub_state[None])
            return self._cast(factors.flatten() * self.circuit.contrast)

    @cached_property
    def polar(self) -> tuple[Tensor, Tensor]:
        """The modulus and the phase of `coefficients`."""
        with for_reuse():
            return self.coefficients.abs(), self.coefficients.angle()

    def _multiply_out(self, angles: Tensor, states: Tensor) -> Tensor:
        """The table of each data qubit's factors, by multiplying its layers' maps.

        Args:
            angles: The merged angles (layers, qubits).
            states: The states (states, 4) that a data qubit may start in.

        Returns:
            (2 * observables * terms * states, qubits), with the real parts first and then the imaginary ones. The
            observables are I and, if one is asked for, the feature.
        """

        def as_complex(constant: Tensor) -> Tensor:
            return constant.to(angles.device, angles.dtype.to_complex())

        maps = []
        half_angles = angles[..., None, None, None] / 2
        for layer, pairs, half_angle in zip(self.layers, self._pairs, half_angles, strict=True):
            # In the hub's two branches, exp(-i w P P / 2) turns the data qubit about P by w and by -w.
            pauli = PAULIS[layer[0]]
            generators = as_complex(torch.stack([-1j * pauli, 1j * pauli]))
            unitaries = half_angle.cos() * as_complex(PAULIS["I"]) + half_angle.sin() * generators
            layer_maps = paths.leaf_maps(unitaries, pairs)
            if self._is_noisy:
                layer_maps = as_complex(self._noise) @ layer_maps
            maps.append(layer_maps)
        letters = ["I"] if self.circuit.feature == "I" else ["I", self.circuit.feature]
        observables = torch.stack([COVECTORS[letter] for letter in letters])
        factors = paths.factors_from_both_ends(as_complex(observables), maps, as_complex(states))
        return torch.view_as_real(factors).transpose(0, -1).flatten(0, -2)

    @property
    def is_polynomial(self) -> bool:
        """Whether the tables come from a `Polynomial`."""
        return len(self.layers) <= _POLYNOMIAL_LAYERS

    def _polynomial(self, states: Tensor) -> Polynomial:
        """The polynomial, in the angles before they are merged, that equals `_multiply_out` for these states.

        Each angle enters a factor with the frequency -1, 0 or 1. So it is found by interpolation, on a grid with three
        values of each angle.
        """
        with for_reuse():
            combinations = list(itertools.product((-1, 0, 1), repeat=len(self.layers)))
            frequencies = torch.tensor(combinations, dtype=torch.float64)
            # The second half of the frequencies is the first half negated, so one half serves sines and the other
            # cosines. Sines go unshifted, since float32's error in pi/2 would otherwise add up over the qubits.
            is_cosine = torch.arange(len(frequencies)) >= len(frequencies) // 2
            shifts = is_cosine.double()[:, None] * (math.pi / 2)

            grid = frequencies.T * (2 * math.pi / 3)
            sines_on_grid = (frequencies @ grid + shifts).sin()
            coefficients = torch.linalg.solve(sines_on_grid, self._multiply_out(grid, states), left=False)
            coefficients[coefficients.abs() < ROUNDING] = 0
            used = coefficients.any(0)
            return Polynomial(
                coefficients=self._cast(coefficients[:, used]),
                frequencies=self._cast(frequencies[used]) @ self.merge,
                shifts=self._cast(shifts[used]),
            )

    def _table_function(self, states: Tensor) -> TableFunction:
        """A function from angles (layers, qubits) to what `_multiply_out` gives for them once they are merged."""
        if not self.is_polynomial:
            return lambda angles: self._multiply_out(self.merge @ angles, states)
        coefficients, frequencies, shifts = self._polynomial(states)
        return lambda angles: coefficients.mm(shifts.addmm(frequencies, angles).sin())

    @cached_property
    def bit_arrays(self) -> BitArrays:
        """All that `small_step` needs."""
        tensors = [*self._polynomial(fixed_gates.STATE_OF_ZERO), *self.polar]
        return BitArrays(*(tensor.numpy() for tensor in tensors))

    @cached_property
    def bit_table(self) -> TableFunction:
        """Gives the factors of an input 0. Its rows are (2, terms), for their real and imaginary parts."""
        return self._table_function(fixed_gates.STATE_OF_ZERO)

    @cached_property
    def full_table(self) -> TableFunction:
        """Gives the factors as coefficients of 1, sin(pi x) and cos(pi x). Its rows are (2, observables, terms, 3)."""
        return self._table_function(fixed_gates.INPUT_PARTS)


plan_for = functools.lru_cache(maxsize=128)(Plan)


def angles_by_layer(weights: Tensor) -> Tensor:
    """Weights (outputs, layers, qubits) as a table function takes them: (layers, outputs * qubits).

    A qubit's factors depend on its own angles alone, so the other outputs' circuits just add more qubits.
    """
    if weights.shape[0] == 1:
        return weights.squeeze(0)
    return weights.transpose(0, 1).flatten(1)


def angles_of_one_layer(plan: Plan, weights: Tensor) -> Tensor:
    """The merged angles (outputs, qubits) of a plan that `is_one_zz_layer`."""
    if weights.shape[1] > 1:
        weights = plan.merge @ weights
    return weights.squeeze(1)

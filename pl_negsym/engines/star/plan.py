"""What the star engine works out once for an architecture: its terms, and each qubit's factor in them."""

import functools
import itertools
import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

from pl_negsym.circuit.gates import Channel
from pl_negsym.engines.constants import for_reuse
from pl_negsym.engines.star import paths
from pl_negsym.engines.star.paths import COVECTORS, PAULIS

Table = Callable[[Tensor], Tensor]

_POLYNOMIAL_LAYERS = 4  # past this, 3**layers monomials cost more than multiplying the layers out
_HUB_STATE = (PAULIS["I"] - PAULIS["X"]).flatten() / 2
# The closing Hadamard gate swaps X and Z.
_HUB_OBSERVABLES = {"I": COVECTORS["I"], "X": COVECTORS["Z"], "Y": -COVECTORS["Y"], "Z": COVECTORS["X"]}
# The input RY(pi x)|0> is (I + sin(pi x) X + cos(pi x) Z) / 2.
_INPUT_PARTS = torch.stack([PAULIS[name].flatten() / 2 for name in "IXZ"])
_ZERO = _INPUT_PARTS[:1] + _INPUT_PARTS[2:]


class Architecture(NamedTuple):
    """The fixed part of a QNN's circuit, and the Paulis measured on the readout and on each data qubit.

    Attributes:
        noise: The channels on every wire after each layer.
        contrast: What readout error leaves of a mean.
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


class Plan:
    """The terms of a circuit. Making one allocates little, so `terms` can be checked against the limit.

    Attributes:
        layers: The layers that matter, with runs of one kind merged.
        merge: (merged layers, layers): sums each run's angles.
        one_layer: Whether it is a lone ZZ layer, whose one term has factors cos w + i cos(pi x) sin w.
        terms: How many terms the sum has.
        conjugate: Whether a 1 gives the complex conjugate of a 0's factor.
    """

    def __init__(self, circuit: Architecture, dtype: torch.dtype, device: torch.device) -> None:
        self.circuit, self.dtype, self.device = circuit, dtype, device
        self.noisy = bool(circuit.noise)
        self.conjugate = all(channel.name != "AmplitudeDamping" for channel in circuit.noise)
        self.biased = circuit.bias and circuit.readout in "YZ"
        runs = [list(run) for _, run in itertools.groupby(range(len(circuit.layers)), self._run_key)]
        commutes = {"X": "ZZ", "Z": None if self.biased else "XX"}.get(circuit.readout)
        if not self.noisy and len(runs) > 1 and circuit.layers[-1] == commutes:
            runs.pop()
        self.layers = [circuit.layers[run[0]] for run in runs]
        self.one_layer = self.layers == ["ZZ"] and not self.noisy and circuit.readout in "YZ"
        # Measure 2 Re(rho_10) alone: RZ(b) multiplies it by exp(ib), and one layer by exp(iw) for each 0.
        self._hermitian = not (self.biased or self.one_layer)
        with for_reuse():
            self.merge = self._cast(torch.tensor([[i in run for i in range(len(circuit.layers))] for run in runs]))
            self.one = self._cast(torch.ones(()))
            self._noise = paths.noise_map(circuit.noise)
            turns = [paths.TURN_MAPS[layer[0]] for layer in self.layers]
            self._hub_state = turns[0] @ _HUB_STATE
            self._after = [new @ self._noise @ old for old, new in itertools.pairwise(turns)]
            self._after.append(self._noise @ turns[-1])
            self._observable = _HUB_OBSERVABLES[circuit.readout]
            if not self._hermitian:
                self._observable = self._observable * torch.tensor([0, 0, 2, 0])
            ends = paths.live_digits(self._hub_state), paths.live_digits(self._observable @ self._after[-1])
        self._digits = paths.choose_digits(len(runs), *ends, hermitian=self._hermitian)
        self.terms = math.prod(map(len, self._digits))

    def _run_key(self, index: int) -> int | str:
        return index if self.noisy else self.circuit.layers[index]

    def _cast(self, tensor: Tensor) -> Tensor:
        dtype = self.dtype.to_complex() if tensor.is_complex() else self.dtype
        return tensor.to(self.device, dtype).contiguous()

    @cached_property
    def coefficients(self) -> Tensor:
        """The readout qubit's factor in each term: complex (terms,)."""
        with for_reuse():
            maps = paths.hub_maps(self._after, self._digits, hermitian=self._hermitian)
            return self._cast(
                paths.meet(self._observable[None], maps, self._hub_state[None]).flatten() * self.circuit.contrast
            )

    @cached_property
    def polar(self) -> tuple[Tensor, Tensor]:
        """The modulus and the phase of `coefficients`."""
        with for_reuse():
            return self.coefficients.abs(), self.coefficients.angle()

    def _multiply_out(self, angles: Tensor, states: Tensor) -> Tensor:
        """Merged angles (layers, qubits) -> (2 * observables * terms * states, qubits): the real and the imaginary
        part of each qubit's factors. The observables are I and, if asked for, the feature."""

        def like(constant: Tensor) -> Tensor:
            return constant.to(angles.device, angles.dtype.to_complex())

        maps = []
        for layer, digits, half in zip(self.layers, self._digits, angles[..., None, None, None] / 2, strict=True):
            generator = like(torch.stack([-1j * PAULIS[layer[0]], 1j * PAULIS[layer[0]]]))
            layer_maps = paths.leaf_maps(half.cos() * like(PAULIS["I"]) + half.sin() * generator, digits)
            maps.append(like(self._noise) @ layer_maps if self.noisy else layer_maps)
        observables = torch.stack([COVECTORS[name] for name in dict.fromkeys(["I", self.circuit.feature])])
        return torch.view_as_real(paths.meet(like(observables), maps, like(states))).transpose(0, -1).flatten(0, -2)

    @property
    def is_polynomial(self) -> bool:
        return len(self.layers) <= _POLYNOMIAL_LAYERS

    def _polynomial(self, states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`mix`, `steps` and `shifts`, with which `_multiply_out` gives mix @ sin(steps @ angles + shifts)."""
        depth = len(self.layers)
        with for_reuse():
            # Each angle enters with frequency -1, 0 or 1, so three values of it fix the polynomial.
            steps = torch.tensor(list(itertools.product((-1, 0, 1), repeat=depth)), dtype=torch.float64)
            # Half of the frequencies serve sines and the rest cosines. Sines go unshifted, since float32's
            # error in pi/2 would otherwise add up over the qubits.
            shifts = (torch.arange(len(steps)) >= len(steps) // 2).double()[:, None] * (math.pi / 2)
            grid = steps.T * (2 * math.pi / 3)
            mix = torch.linalg.solve((steps @ grid + shifts).sin(), self._multiply_out(grid, states), left=False)
            mix[mix.abs() < 1e-14] = 0
            used = mix.any(0)
            return self._cast(mix[:, used]), self._cast(steps[used]) @ self.merge, self._cast(shifts[used])

    def _table(self, states: Tensor) -> Table:
        """A function from angles (layers, qubits) to what `_multiply_out` gives for them."""
        if not self.is_polynomial:
            return lambda angles: self._multiply_out(self.merge @ angles, states)
        mix, steps, shifts = self._polynomial(states)
        return lambda angles: mix.mm(shifts.addmm(steps, angles).sin())

    @cached_property
    def bit_arrays(self) -> tuple[NDArray, ...]:
        """The polynomial of `bit_table`, and then `polar`, in NumPy."""
        return tuple(tensor.numpy() for tensor in (*self._polynomial(_ZERO), *self.polar))

    @cached_property
    def bit_table(self) -> Table:
        """Rows (2, terms): the real and imaginary parts of the factor of a 0."""
        return self._table(_ZERO)

    @cached_property
    def full_table(self) -> Table:
        """Rows (2, observables, terms, 3): the factors as coefficients of 1, sin(pi x) and cos(pi x)."""
        return self._table(_INPUT_PARTS)


plan_for = functools.lru_cache(maxsize=128)(Plan)

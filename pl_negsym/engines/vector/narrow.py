"""The probabilities of very many RY staircases on a few wires each: the blocks of a Born machine.

The rows lie along the last axis, so that every step is a matrix product or a long vector operation. A layer of RY
gates is diagonal in the eigenvectors of Y on all wires. In a real state those come in conjugate pairs, so the state is
2**(n - 1) points (x, y) in the plane, and the layer turns each by a signed sum of its half angles.

A name `d_y` is the gradient of the loss with respect to y.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pl_negsym.circuit import Circuit, Parameters
from pl_negsym.circuit.quantities import Distribution, Quantity
from pl_negsym.circuit.templates import StaircaseTemplate
from pl_negsym.engines.cached_arrays import Constant
from pl_negsym.engines.program import CALL_SECONDS, Estimate, Program, Workload
from pl_negsym.engines.recompute import by_autograd, needs_autograd
from pl_negsym.engines.shortcuts import can_branch, has_tangent
from pl_negsym.engines.vector.memory import keep_freed_memory

_MAX_WIRES = 6  # the matrix products cost 4**n, and from 7 wires a matrix product state is cheaper
_MANY_ROWS = 1024  # from here the arithmetic costs more than the calls

# Rough costs; see `Estimate`.
_LAYER_CALLS = 10
_ENTRY_SECONDS = 3e-9  # for each amplitude and layer, with its gradient
_LAYER_COPIES = 8  # of the state, that a layer and its gradient hold


def _entangler_matrix(n: int, name: str) -> NDArray[np.float64]:
    """One staircase of CNOT or CZ gates."""
    bits = np.array(list(itertools.product([0, 1], repeat=n)))
    if name == "CZ":
        neighbouring_ones = (bits[:, 1:] * bits[:, :-1]).sum(1)
        return np.diag((-1.0) ** neighbouring_ones)
    parities = bits.cumsum(1) % 2  # the CNOTs leave in each bit the parity of all the bits up to it
    place_values = 2 ** np.arange(n)[::-1]
    return np.eye(2**n)[:, parities @ place_values]


def _y_eigenvector(signs: NDArray[np.int64]) -> NDArray[np.complex128]:
    """The product state that has these eigenvalues of Y on the wires. Its entries have the modulus 1."""
    vector = np.ones(1, complex)
    for sign in signs:
        vector = np.outer(vector, [1, 1j * sign]).ravel()
    return vector


def _turned(state: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """The points (x, y) of a state, each turned by its own angle."""
    x, y = state.chunk(2)
    return torch.addcmul(x * cos, y, sin, value=-1), torch.addcmul(y * cos, x, sin)


class _Probabilities(torch.autograd.Function):
    """A backward pass that goes over the rows a third as often as autograd's would."""

    @staticmethod
    def forward(ctx: Any, program: "NarrowProgram", angles: Tensor) -> Tensor:
        turns: list[Tensor] = []
        amplitudes = program.amplitudes(angles, turns)
        ctx.program = program
        ctx.save_for_backward(angles, amplitudes, *turns)
        return amplitudes.square()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        angles, amplitudes, *turns = ctx.saved_tensors
        if needs_autograd(gradient):
            return None, *by_autograd(lambda again: ctx.program.amplitudes(again).square(), [angles], [True], gradient)
        return None, 2 * ctx.program.angle_gradient(amplitudes * gradient, turns)


class NarrowProgram(Program[Tensor]):
    """Answers only `Distribution`, with a table that is a view in which the rows are adjacent in memory."""

    engine = "vector"

    @staticmethod
    def takes(circuit: Circuit, quantities: tuple[Quantity, ...]) -> bool:
        """Whether the circuit is one small staircase of RY gates, and all that is asked for is its distribution."""
        template = circuit.template
        if not isinstance(template, StaircaseTemplate) or template.n_qubits > _MAX_WIRES:
            return False
        is_plain = template.rotations == ("RY",) and not template.noise and not template.block
        return is_plain and quantities == (Distribution(tuple(range(template.n_qubits))),)

    def __init__(self, circuit: Circuit, quantities: tuple[Quantity, ...], dtype: torch.dtype) -> None:
        super().__init__(circuit, quantities, dtype)
        assert isinstance(circuit.template, StaircaseTemplate)
        self._layers, n, _ = circuit.template.shape
        self.state_wires = n
        n_points = 2 ** (n - 1)
        # One of each conjugate pair of eigenvectors: that with the eigenvalue +1 on the first wire.
        signs = np.array([(1, *rest) for rest in itertools.product([1, -1], repeat=n - 1)])
        vectors = np.array([_y_eigenvector(row) for row in signs]).T
        to_amplitudes = np.hstack([vectors.real, -vectors.imag]) / n_points**0.5  # from all x, then all y
        entangle = to_amplitudes.T @ _entangler_matrix(n, circuit.template.entangler) @ to_amplitudes
        self._after_layers = [Constant(entangle)] * (self._layers - 1) + [Constant(to_amplitudes)]
        self._frequencies = Constant(-signs / 2)
        self._first_x = n_points**-0.5  # of every point in |0...0>, whose y is 0

    def estimate(self, workload: Workload) -> Estimate:
        entries = self._layers * 2**self.state_wires
        seconds = CALL_SECONDS * _LAYER_CALLS * self._layers
        return Estimate(seconds, _ENTRY_SECONDS * entries, 0, _LAYER_COPIES * entries * self.dtype.itemsize)

    def amplitudes(self, angles: Tensor, turns: list[Tensor] | None = None) -> Tensor:
        """The amplitudes (2**n, rows) for angles (rows, layers, n).

        For `angle_gradient`, each layer adds four tensors to `turns`: its cosines and sines, and then its x and y.
        """
        state = None
        for layer, after in zip(angles.unbind(1), self._after_layers, strict=True):
            phases = self._frequencies.tensor_like(angles) @ layer.T
            cos = phases.cos()
            sin = phases.sin()
            if state is None:  # the points start on the x axis, and their radius is left to the matrix product
                x, y = cos, sin
                radius = self._first_x
            else:
                x, y = _turned(state, cos, sin)
                radius = 1
            from_x, from_y = after.tensor_like(angles).chunk(2, 1)
            state = torch.addmm(from_x @ x, from_y, y, beta=radius, alpha=radius)
            if turns is not None:
                turns += [cos, sin, x, y]
        assert state is not None
        return state

    def angle_gradient(self, d_state: Tensor, turns: Sequence[Tensor]) -> Tensor:
        """The angles' gradient (rows, layers, n), from that of the amplitudes (2**n, rows)."""
        d_angles = d_state.new_empty(self._layers, d_state.shape[1], self.state_wires)
        frequencies = self._frequencies.tensor_like(d_state)
        for layer in reversed(range(self._layers)):
            cos, sin, x, y = turns[4 * layer : 4 * layer + 4]
            d_x, d_y = (self._after_layers[layer].tensor_like(d_state).T @ d_state).chunk(2)
            d_phases = (d_y * x).addcmul_(d_x, y, value=-1)
            if layer == 0:
                torch.mm(d_phases.T, frequencies * self._first_x, out=d_angles[layer])
                break
            torch.mm(d_phases.T, frequencies, out=d_angles[layer])
            # Turn the gradient back.
            d_state = torch.empty_like(d_state, memory_format=torch.contiguous_format)
            d_x_before, d_y_before = d_state.chunk(2)
            torch.mul(d_x, cos, out=d_x_before).addcmul_(d_y, sin)
            torch.mul(d_y, cos, out=d_y_before).addcmul_(d_x, sin, value=-1)
        return d_angles.transpose(0, 1)

    def prepare(self, parameters: Parameters) -> Tensor:
        """The probabilities (2**n, rows)."""
        angles = parameters.batched if self.circuit.batched[0] else parameters.shared
        angles = angles.reshape(-1, self._layers, self.state_wires)
        if len(angles) < _MANY_ROWS:
            return self.amplitudes(angles).square()
        keep_freed_memory()
        if parameters.wants_gradient and can_branch() and not has_tangent(angles):
            return _Probabilities.apply(self, angles)
        return self.amplitudes(angles).square()

    def means(self, state: Tensor, index: int) -> Tensor:
        return state.T

    def answer(self, state: Tensor, index: int, parameters: Parameters) -> Tensor:
        return self.means(state, index)  # squares are never rounded to below 0

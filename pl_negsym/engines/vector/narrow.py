"""The probabilities of very many RY staircases on a few wires each: the blocks of a Born machine.

The rows lie along the last axis, so that every step is a matrix product or a long vector operation. A layer of RY
gates is diagonal in the eigenvectors of Y on all wires. In a real state those come in conjugate pairs, so the state is
2**(n - 1) points (x, y) in the plane, and the layer turns each by a signed sum of its half angles.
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
from pl_negsym.engines.constants import Constant
from pl_negsym.engines.limits import can_branch, has_tangent
from pl_negsym.engines.program import CALL_SECONDS, Estimate, Program, Workload
from pl_negsym.engines.recompute import by_autograd, needs_autograd
from pl_negsym.engines.vector.memory import keep_freed_memory

_MAX_WIRES = 6  # the matrix products cost 4**n, and from 7 wires a matrix product state is cheaper
_MANY_ROWS = 1024  # from here the arithmetic costs more than the calls
_LAYER_CALLS = 10
_ENTRY_SECONDS = 3e-9  # for each amplitude and layer, with its gradient
_LAYER_COPIES = 8  # of the state, that a layer and its gradient hold


def _entangler_matrix(n: int, name: str) -> NDArray[np.float64]:
    """One staircase of CNOT or CZ gates."""
    bits = np.array(list(itertools.product([0, 1], repeat=n)))
    if name == "CZ":
        return np.diag((-1.0) ** (bits[:, 1:] * bits[:, :-1]).sum(1))
    images = bits.cumsum(1) % 2 @ 2 ** np.arange(n)[::-1]
    return np.eye(1 << n)[:, images]


def _y_eigenvector(signs: NDArray[np.int64]) -> NDArray[np.complex128]:
    """With these eigenvalues of Y on the wires, and entries of size 1."""
    vector = np.ones(1, complex)
    for sign in signs:
        vector = np.outer(vector, [1, 1j * sign]).ravel()
    return vector


def _turned(state: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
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
            return None, *by_autograd(lambda own: ctx.program.amplitudes(own).square(), [angles], [True], gradient)
        return None, 2 * ctx.program.angle_gradient(amplitudes * gradient, turns)


class NarrowProgram(Program):
    """Its `Distribution` is a table, as a view in which the rows are adjacent in memory."""

    engine = "vector"

    @staticmethod
    def takes(circuit: Circuit, quantities: tuple[Quantity, ...]) -> bool:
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
        half = 1 << n - 1
        signs = np.array([(1, *rest) for rest in itertools.product([1, -1], repeat=n - 1)])
        vectors = np.array([_y_eigenvector(row) for row in signs]).T
        to_amplitudes = np.hstack([vectors.real, -vectors.imag]) / half**0.5  # from all x, then all y
        entangle = to_amplitudes.T @ _entangler_matrix(n, circuit.template.entangler) @ to_amplitudes
        self._after_layers = [Constant(entangle)] * (self._layers - 1) + [Constant(to_amplitudes)]
        self._frequencies = Constant(-signs / 2)
        self._first_x = half**-0.5  # of every point in |0...0>, whose y is 0

    def estimate(self, workload: Workload) -> Estimate:
        entries = self._layers << self.state_wires
        seconds = CALL_SECONDS * _LAYER_CALLS * self._layers
        return Estimate(seconds, _ENTRY_SECONDS * entries, 0, _LAYER_COPIES * entries * self.dtype.itemsize)

    def amplitudes(self, angles: Tensor, turns: list[Tensor] | None = None) -> Tensor:
        """(rows, layers, n) -> (2**n, rows). Each layer adds its cosines and sines to `turns`, and then its x and y."""
        state = None
        for layer, after in zip(angles.unbind(1), self._after_layers, strict=True):
            phases = self._frequencies.like(angles) @ layer.T
            cos, sin = phases.cos(), phases.sin()
            x, y = (cos, sin) if state is None else _turned(state, cos, sin)
            size = self._first_x if state is None else 1
            of_x, of_y = after.like(angles).chunk(2, 1)
            state = torch.addmm(of_x @ x, of_y, y, beta=size, alpha=size)
            if turns is not None:
                turns += [cos, sin, x, y]
        assert state is not None
        return state

    def angle_gradient(self, gradient: Tensor, turns: Sequence[Tensor]) -> Tensor:
        """From the amplitudes' gradient (2**n, rows) to the angles' (rows, layers, n)."""
        result = gradient.new_empty(self._layers, gradient.shape[1], self.state_wires)
        frequencies = self._frequencies.like(gradient)
        for layer in reversed(range(self._layers)):
            cos, sin, x, y = turns[4 * layer : 4 * layer + 4]
            of_x, of_y = (self._after_layers[layer].like(gradient).T @ gradient).chunk(2)
            of_phases = (of_y * x).addcmul_(of_x, y, value=-1)
            torch.mm(of_phases.T, frequencies if layer else frequencies * self._first_x, out=result[layer])
            if layer:  # turn the gradient back
                gradient = torch.empty_like(gradient, memory_format=torch.contiguous_format)
                back_x, back_y = gradient.chunk(2)
                torch.mul(of_x, cos, out=back_x).addcmul_(of_y, sin)
                torch.mul(of_y, cos, out=back_y).addcmul_(of_x, sin, value=-1)
        return result.transpose(0, 1)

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

"""Superoperators: gates and channels as linear *maps* on density matrices.

A density matrix is written either by its entries, row after row, or by its means of the Pauli words I, X, Y and Z on
each wire. In that *Pauli basis* states and maps are real, and tracing a wire out is taking its entry for I. A map in
the Pauli basis is known as a Pauli transfer matrix.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pl_negsym.circuit import Gate, Parameters
from pl_negsym.circuit.blocks import Block, Fused, fuse
from pl_negsym.circuit.gates import LETTERS, Channel, PauliGate, Preparation, word_matrix
from pl_negsym.circuit.structure import as_cnots_and_rotations
from pl_negsym.engines.cached_arrays import Constant
from pl_negsym.engines.matrices import Matrices, OrderedProducts, embedded, grouped, joined, places_in

PAULIS = "IXYZ"

_MOST_WIRES = 3  # of a gate that is kept whole; a wider rotation is cheaper as CNOTs

# Rough costs; see `program.Estimate`.
PAULI_BASIS_CALLS = 8  # to take one group of maps to the Pauli basis
_GROUP_CALLS = 10  # for the maps of all unitaries, or of all channels of one kind
_ENTRY_SECONDS = 2e-8  # for each entry of a transfer matrix, with its gradient
_PRODUCT_SECONDS = 4e-10  # for each multiplication in changing its basis
_COPIES = 12  # of a transfer matrix, which is complex on the way


def sandwich(left: Tensor, right: Tensor) -> Tensor:
    """The map rho -> left rho right^dagger on entries: (..., m, n) twice -> (..., m * m, n * n)."""
    outer = left[..., :, None, :, None] * right.conj()[..., None, :, None, :]
    return outer.flatten(-2).flatten(-3, -2)


def kraus_map(kraus: Tensor) -> Tensor:
    """The map on entries of Kraus operators (..., count, size, size)."""
    return sandwich(kraus, kraus).sum(-3)


@functools.cache
def _pauli_means(n_wires: int) -> Constant:
    """The matrix that takes a density matrix's entries to its Pauli means."""
    words = itertools.product(PAULIS, repeat=n_wires)
    return Constant([word_matrix("".join(word)).T.ravel() for word in words])


def _in_pauli_basis(maps: Tensor, n_wires: int) -> Tensor:
    """Maps on entries as Pauli transfer matrices."""
    means = _pauli_means(n_wires).tensor_like(maps)
    return (means @ maps @ means.mH).real / 2**n_wires


@functools.cache
def pauli_covectors(letters: str) -> Constant:
    """For each letter, the weights (letters, 4) that give its mean from a wire's Pauli means."""
    covectors = []
    for letter in letters:
        covectors.append([np.trace(LETTERS[letter] @ LETTERS[pauli]).real / 2 for pauli in PAULIS])
    return Constant(covectors)


def on_each_wire(matrix: Tensor, tensor: Tensor, n_wires: int) -> Tensor:
    """Apply a matrix (new, old) to each wire's axis: (rows, old**n_wires) -> (rows, new**n_wires)."""
    rows = len(tensor)
    for _ in range(n_wires):  # each product takes the first axis to the back
        tensor = tensor.reshape(rows, matrix.shape[1], -1).mT @ matrix.T
    return tensor.reshape(rows, -1)


def _entry_axes(n_wires: int) -> list[int]:
    """The axes of a matrix (rows, 2, 2, ...) in the order that puts each wire's row and column side by side."""
    axes = [0]
    for row_axis in range(1, n_wires + 1):
        axes += [row_axis, row_axis + n_wires]
    return axes


def density_from_paulis(means: Tensor, n_wires: int) -> Tensor:
    """Pauli means (rows, 4**n_wires) as density matrices."""
    means = means.to(means.dtype.to_complex())
    to_entries = _pauli_means(1).tensor_like(means).mH / 2
    entries = on_each_wire(to_entries, means, n_wires).view(-1, *[2] * (2 * n_wires))
    rows_then_columns = np.argsort(_entry_axes(n_wires)).tolist()
    return entries.permute(*rows_then_columns).reshape(-1, 2**n_wires, 2**n_wires)


def prepared_means(gate: Gate, parameters: Parameters) -> Tensor:
    """The Pauli means (rows or 1, 4**wires) of the state that a preparation gives."""
    assert isinstance(gate.kind, Preparation)
    assert gate.slot is not None
    state = parameters.arrays[gate.slot].to(parameters.shared.dtype.to_complex())
    density = state if gate.kind.is_mixed else state[:, :, None] * state.conj()[:, None]
    n_wires = len(gate.wires)
    entries = density.reshape(-1, *[2] * (2 * n_wires)).permute(_entry_axes(n_wires))
    return on_each_wire(_pauli_means(1).tensor_like(state), entries, n_wires).real


@functools.lru_cache(maxsize=1024)
def _fixed_map(kind: Channel) -> Constant:
    """The map on entries (1, 1, size, size) of a channel whose Kraus operators are constants."""
    assert kind.kraus is not None
    side = kind.kraus.shape[-1] ** 2
    return Constant(np.einsum("kac,kbd->abcd", kind.kraus, kind.kraus.conj()).reshape(1, 1, side, side))


def _channel_maps(channels: Sequence[Gate], parameters: Parameters) -> Tensor:
    """The maps on entries (1, channels, size, size) of channels of one kind. Fixed ones share one map."""
    kind = channels[0].kind
    assert isinstance(kind, Channel)
    if not kind.takes_value:
        return _fixed_map(kind).tensor_like(parameters.shared)
    dtype = parameters.shared.dtype.to_complex()
    maps = [kraus_map(parameters.arrays[gate.slot or 0].to(dtype)) for gate in channels]
    return torch.stack(maps, 1)


def _runs(block: Block) -> list[Block]:
    """The block cut at each channel, which is a run of its own."""
    runs = []
    for are_channels, gates in itertools.groupby(block.gates, lambda gate: isinstance(gate.kind, Channel)):
        if are_channels:
            runs += [Block(block.wires, (gate,)) for gate in gates]
        else:
            runs.append(Block(block.wires, tuple(gates)))
    return runs or [block]


def _channel_in(run: Block) -> tuple[Channel, tuple[int, ...]] | None:
    """A run's channel and its places among the block's wires, or `None` if the run is unitary."""
    if run.gates and isinstance(run.gates[0].kind, Channel):
        return run.gates[0].kind, places_in(run, run.gates[0])
    return None


class Maps:
    """The maps of blocks that have one number of wires, and that may hold channels.

    Attributes:
        calls: Roughly, the torch calls that it takes.
    """

    def __init__(self, blocks: Sequence[Block]) -> None:
        runs = []
        block_numbers = []
        for number, block in enumerate(blocks):
            for run in _runs(block):
                runs.append(run)
                block_numbers.append(number)
        groups = grouped(range(len(runs)), lambda number: _channel_in(runs[number]))
        groups.sort(key=lambda group: _channel_in(runs[group[0]]) is not None)  # the unitaries come first

        self._unitaries = None
        self._channels = []
        for group in groups:
            members = [runs[number] for number in group]
            channel = _channel_in(members[0])
            if channel is None:
                self._unitaries = Matrices(members)
            else:
                _, places = channel
                self._channels.append(([run.gates[0] for run in members], places))
        self._products = OrderedProducts.for_blocks(block_numbers, groups)
        self.n_wires = len(blocks[0].wires)
        self.calls = _GROUP_CALLS * len(groups) + self._products.calls
        if self._unitaries is not None:
            self.calls += self._unitaries.calls

    def __call__(
        self,
        parameters: Parameters,
        from_unitaries: Callable[[Tensor], Tensor],
        from_channels: Callable[[Tensor, tuple[int, ...]], Tensor],
    ) -> Tensor:
        """The blocks' maps (rows or 1, blocks, ...), in the form that the two functions give to their parts.

        `from_channels` gets the channels' maps on entries, and their places among a block's wires.
        """
        parts = [] if self._unitaries is None else [from_unitaries(self._unitaries(parameters))]
        for channels, places in self._channels:
            maps = from_channels(_channel_maps(channels, parameters), places)
            parts.append(maps.expand(-1, len(channels), *maps.shape[2:]))
        return self._products(joined(parts))

    def on_entries(self, parameters: Parameters) -> Tensor:
        """For blocks of one wire: complex (rows or 1, blocks, 4, 4)."""
        return self(parameters, lambda unitaries: sandwich(unitaries, unitaries), lambda maps, _: maps)

    def on_paulis(self, parameters: Parameters) -> Tensor:
        """The Pauli transfer matrices: real (rows or 1, blocks, 4**wires, 4**wires)."""

        def from_unitaries(unitaries: Tensor) -> Tensor:
            return _in_pauli_basis(sandwich(unitaries, unitaries), self.n_wires)

        def from_channels(maps: Tensor, places: tuple[int, ...]) -> Tensor:
            return embedded(_in_pauli_basis(maps, len(places)), places, self.n_wires, dimension=4)

        return self(parameters, from_unitaries, from_channels)

    def means_from_zero(self, parameters: Parameters) -> Tensor:
        """For blocks of one wire, the Pauli means (rows or 1, blocks, 4) that they give to |0>."""
        entries = self.entries_from_zero(parameters)
        return (entries @ _pauli_means(1).tensor_like(entries).T).real

    def entries_from_zero(self, parameters: Parameters) -> Tensor:
        """For blocks of one wire, the entries (rows or 1, blocks, 4) of the states that they make of |0>."""
        if self._unitaries is None or self._channels:
            return self.on_entries(parameters)[..., 0]
        amplitudes = self._unitaries(parameters)[..., :1]
        return sandwich(amplitudes, amplitudes).squeeze(-1)


class TensorCost(NamedTuple):
    """The time and the memory that some `PauliTensors` take."""

    seconds: float
    bytes: int


class PauliTensors:
    """Blocks in the Pauli basis: the states that `starts` give, and the transfer matrices of `blocks`.

    Attributes:
        calls: Roughly, the torch calls that it takes.
    """

    def __init__(self, starts: Sequence[Block], blocks: Sequence[Block]) -> None:
        self.starts = starts
        self.blocks = blocks
        from_zero = [place for place, block in enumerate(starts) if not block.is_preparation]
        self._start_maps = self._grouped(starts, from_zero)
        self._block_maps = self._grouped(blocks, range(len(blocks)))
        self.calls = sum(maps.calls + PAULI_BASIS_CALLS for _, maps in (*self._start_maps, *self._block_maps))

    @staticmethod
    def _grouped(blocks: Sequence[Block], places: Iterable[int]) -> list[tuple[list[int], Maps]]:
        """The blocks at these places, in groups that are computed together: each group's places, and its maps."""
        groups = grouped(places, lambda place: (len(blocks[place].wires), blocks[place].batched))
        return [(group, Maps([blocks[place] for place in group])) for group in groups]

    @staticmethod
    def fused(gates: Iterable[Gate], wires: Iterable[int]) -> Fused:
        """Blocks that suit this basis, in which a matrix on k wires has 16**k entries."""
        narrow = []
        for gate in gates:
            if isinstance(gate.kind, PauliGate) and len(gate.wires) > _MOST_WIRES:
                narrow += as_cnots_and_rotations(gate)
            else:
                narrow.append(gate)
        return fuse(narrow, wires, absorb=True)

    def cost(self, batched: bool, dtype: torch.dtype) -> TensorCost:
        """The cost of the tensors that differ from row to row, for one row, or else of those that all rows share."""
        entries = sum(4 ** len(block.wires) for block in self.starts if block.batched == batched)
        products = 0
        for block in self.blocks:
            if block.batched == batched:
                n_runs = len(_runs(block))
                side = 4 ** len(block.wires)
                entries += n_runs * side**2
                products += n_runs * side**3
        seconds = _ENTRY_SECONDS * entries + _PRODUCT_SECONDS * products
        return TensorCost(seconds, _COPIES * dtype.itemsize * entries)

    def __call__(self, parameters: Parameters) -> tuple[list[Tensor], list[Tensor]]:
        """Each start's means (rows or 1, 4**wires), and each block's matrix (rows or 1, 4**wires, 4**wires)."""
        starts = {
            place: prepared_means(block.gates[0], parameters)
            for place, block in enumerate(self.starts)
            if block.is_preparation
        }
        for places, maps in self._start_maps:
            starts.update(zip(places, maps.means_from_zero(parameters).unbind(1), strict=True))
        matrices: dict[int, Tensor] = {}
        for places, maps in self._block_maps:
            matrices.update(zip(places, maps.on_paulis(parameters).unbind(1), strict=True))
        return [starts[place] for place in range(len(starts))], [matrices[place] for place in range(len(matrices))]

"""Gates and channels as linear maps on density matrices.

A density matrix is written either by its entries, row after row, or by its means of the Pauli words I, X, Y and Z on
each wire. In that *Pauli basis* states and maps are real, and tracing a wire out is taking its entry for I.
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
from pl_negsym.engines.constants import Constant
from pl_negsym.engines.matrices import Matrices, OrderedProducts, embedded, grouped, joined

PAULIS = "IXYZ"

_MOST_WIRES = 3  # of a gate that is kept whole; a wider rotation is cheaper as CNOTs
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
    means = _pauli_means(n_wires).like(maps)
    return (means @ maps @ means.mH).real / 2**n_wires


@functools.cache
def pauli_covectors(letters: str) -> Constant:
    """For each letter, the weights (letters, 4) that give its mean from a wire's Pauli means."""
    return Constant([[np.trace(LETTERS[letter] @ LETTERS[pauli]).real / 2 for pauli in PAULIS] for letter in letters])


def on_each_wire(matrix: Tensor, tensor: Tensor, n_wires: int) -> Tensor:
    """Apply a matrix (new, old) to each wire's axis: (rows, old**n_wires) -> (rows, new**n_wires)."""
    rows = len(tensor)
    for _ in range(n_wires):  # each product takes the first axis to the back
        tensor = tensor.reshape(rows, matrix.shape[1], -1).mT @ matrix.T
    return tensor.reshape(rows, -1)


def _entry_axes(n_wires: int) -> list[int]:
    """The axes of a matrix (rows, 2, 2, ...) in the order that puts each wire's row and column side by side."""
    return [0, *(axis for wire in range(1, n_wires + 1) for axis in (wire, wire + n_wires))]


def density_from_paulis(means: Tensor, n_wires: int) -> Tensor:
    """Pauli means (rows, 4**n_wires) as density matrices."""
    means = means.to(means.dtype.to_complex())
    entries = on_each_wire(_pauli_means(1).like(means).mH / 2, means, n_wires).view(-1, *[2] * (2 * n_wires))
    return entries.permute(*np.argsort(_entry_axes(n_wires)).tolist()).reshape(-1, 2**n_wires, 2**n_wires)


def prepared_means(gate: Gate, parameters: Parameters) -> Tensor:
    """The Pauli means (rows or 1, 4**wires) of the state that a preparation gives."""
    assert isinstance(gate.kind, Preparation)
    assert gate.slot is not None
    state = parameters.arrays[gate.slot].to(parameters.shared.dtype.to_complex())
    density = state if gate.kind.is_mixed else state[:, :, None] * state.conj()[:, None]
    n_wires = len(gate.wires)
    entries = density.reshape(-1, *[2] * (2 * n_wires)).permute(_entry_axes(n_wires))
    return on_each_wire(_pauli_means(1).like(state), entries, n_wires).real


@functools.lru_cache(maxsize=1024)
def _fixed_map(kind: Channel) -> Constant:
    assert kind.kraus is not None
    side = kind.kraus.shape[-1] ** 2
    return Constant(np.einsum("kac,kbd->abcd", kind.kraus, kind.kraus.conj()).reshape(1, 1, side, side))


def _channel_maps(channels: Sequence[Gate], parameters: Parameters) -> Tensor:
    """The maps on entries (1, channels, size, size) of channels of one kind. Fixed ones share one map."""
    kind, like = channels[0].kind, parameters.shared
    assert isinstance(kind, Channel)
    if not kind.takes_value:
        return _fixed_map(kind).like(like)
    arrays = (parameters.arrays[gate.slot or 0].to(like.dtype.to_complex()) for gate in channels)
    return torch.stack([kraus_map(kraus) for kraus in arrays], 1)


def _runs(block: Block) -> list[Block]:
    """The block cut at each channel, which is a run of its own."""
    runs = []
    for is_channel, own in itertools.groupby(block.gates, lambda gate: isinstance(gate.kind, Channel)):
        gates = tuple(own)
        runs += [Block(block.wires, (gate,)) for gate in gates] if is_channel else [Block(block.wires, gates)]
    return runs or [block]


class Maps:
    """The maps of blocks that have one number of wires, and that may hold channels.

    Attributes:
        calls: Roughly, the torch calls that it takes.
    """

    def __init__(self, blocks: Sequence[Block]) -> None:
        runs = [(index, run) for index, block in enumerate(blocks) for run in _runs(block)]

        def channel_key(number: int) -> tuple[Channel, tuple[int, ...]] | None:
            run = runs[number][1]
            if run.gates and isinstance(kind := run.gates[0].kind, Channel):
                return kind, tuple(map(run.wires.index, run.gates[0].wires))
            return None

        groups = grouped(range(len(runs)), channel_key)
        groups.sort(key=lambda group: channel_key(group[0]) is not None)  # the unitaries come first
        self._unitaries = None
        self._channels = []
        for group in groups:
            if (key := channel_key(group[0])) is None:
                self._unitaries = Matrices([runs[number][1] for number in group])
            else:
                self._channels.append(([runs[number][1].gates[0] for number in group], key[1]))
        place_in_pool = {number: place for place, number in enumerate(itertools.chain(*groups))}
        sequences: list[list[int]] = [[] for _ in blocks]
        for number, (index, _) in enumerate(runs):
            sequences[index].append(place_in_pool[number])
        self._products = OrderedProducts(sequences, len(runs))
        self.n_wires = len(blocks[0].wires)
        self.calls = 10 * len(groups) + 6 * len(self._products) + (self._unitaries.calls if self._unitaries else 0)

    def __call__(
        self,
        parameters: Parameters,
        of_unitaries: Callable[[Tensor], Tensor],
        of_channels: Callable[[Tensor, tuple[int, ...]], Tensor],
    ) -> Tensor:
        """The blocks' maps (rows or 1, blocks, ...), in the form that the two functions give to their parts.

        `of_channels` gets the channels' maps on entries, and their places among a block's wires.
        """
        parts = [] if self._unitaries is None else [of_unitaries(self._unitaries(parameters))]
        for channels, places in self._channels:
            maps = of_channels(_channel_maps(channels, parameters), places)
            parts.append(maps.expand(-1, len(channels), *maps.shape[2:]))
        return self._products(joined(parts))

    def on_entries(self, parameters: Parameters) -> Tensor:
        """For blocks of one wire: complex (rows or 1, blocks, 4, 4)."""
        return self(parameters, lambda unitaries: sandwich(unitaries, unitaries), lambda maps, _: maps)

    def on_paulis(self, parameters: Parameters) -> Tensor:
        """The Pauli transfer matrices: real (rows or 1, blocks, 4**wires, 4**wires)."""

        def of_unitaries(unitaries: Tensor) -> Tensor:
            return _in_pauli_basis(sandwich(unitaries, unitaries), self.n_wires)

        def of_channels(maps: Tensor, places: tuple[int, ...]) -> Tensor:
            return embedded(_in_pauli_basis(maps, len(places)), places, self.n_wires, dimension=4)

        return self(parameters, of_unitaries, of_channels)

    def means_from_zero(self, parameters: Parameters) -> Tensor:
        """For blocks of one wire, the Pauli means (rows or 1, blocks, 4) that they give to |0>."""
        entries = self.entries_from_zero(parameters)
        return (entries @ _pauli_means(1).like(entries).T).real

    def entries_from_zero(self, parameters: Parameters) -> Tensor:
        """For blocks of one wire, the entries (rows or 1, blocks, 4) of the states that they make of |0>."""
        if self._unitaries is None or self._channels:
            return self.on_entries(parameters)[..., 0]
        amplitudes = self._unitaries(parameters)[..., :1]
        return sandwich(amplitudes, amplitudes).squeeze(-1)


class TensorCost(NamedTuple):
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
        singles = [place for place, block in enumerate(starts) if not block.is_preparation]
        self._start_maps = self._grouped(starts, singles)
        self._block_maps = self._grouped(blocks, range(len(blocks)))
        self.calls = sum(maps.calls + 8 for _, maps in (*self._start_maps, *self._block_maps))

    @staticmethod
    def _grouped(blocks: Sequence[Block], places: Iterable[int]) -> list[tuple[list[int], Maps]]:
        groups = grouped(places, lambda place: (len(blocks[place].wires), blocks[place].batched))
        return [(group, Maps([blocks[place] for place in group])) for group in groups]

    @staticmethod
    def fused(gates: Iterable[Gate], wires: Iterable[int]) -> Fused:
        """Blocks that suit this basis, in which a matrix on k wires has 16**k entries."""
        narrow = []
        for gate in gates:
            is_wide = isinstance(gate.kind, PauliGate) and len(gate.wires) > _MOST_WIRES
            narrow += as_cnots_and_rotations(gate) if is_wide else [gate]
        return fuse(narrow, wires, absorb=True)

    @classmethod
    def of_gates(cls, gates: Iterable[Gate], wires: Iterable[int]) -> "PauliTensors":
        return cls(*cls.fused(gates, wires))

    def cost(self, batched: bool, dtype: torch.dtype) -> TensorCost:
        """Of the tensors that all rows share, or of one row's own."""
        entries = sum(4 ** len(block.wires) for block in self.starts if block.batched == batched)
        products = 0
        for block in self.blocks:
            if block.batched == batched:
                entries += len(_runs(block)) * 16 ** len(block.wires)
                products += len(_runs(block)) * 64 ** len(block.wires)
        return TensorCost(_ENTRY_SECONDS * entries + _PRODUCT_SECONDS * products, _COPIES * dtype.itemsize * entries)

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

"""A circuit's structure, and the numbers that go with it."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from pl_negsym.circuit import gates
from pl_negsym.circuit.gates import Channel, GateKind, PauliGate, Preparation


class Gate(NamedTuple):
    """One gate in its place.

    Attributes:
        kind: What it does.
        wires: Where it acts. Wires are numbered from 0.
        slot: The place of its angle, or of its array, in the `Parameters`. `None` if it takes neither.
        batched: Whether that angle or array differs from row to row.
    """

    kind: GateKind
    wires: tuple[int, ...]
    slot: int | None = None
    batched: bool = False


class Parameters(NamedTuple):
    """The numbers in a circuit, for a batch of rows.

    Attributes:
        shared: The angles (count,) that all rows share. Engines compute in its precision and on its device.
        batched: The angles (rows, count) that differ from row to row. Without a batch there is one row.
        arrays: Matrices, states and coefficients, each (rows or 1, ...).
    """

    shared: Tensor
    batched: Tensor
    arrays: tuple[Tensor, ...] = ()

    @property
    def rows(self) -> int:
        """The size of the batch."""
        return self.batched.shape[0]

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """The shared angles, the batched angles, and then each array."""
        return self.shared, self.batched, *self.arrays

    @property
    def wants_gradient(self) -> bool:
        """Whether autograd will record what is computed from these numbers."""
        return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in self.tensors)

    def shifted(self, batched: bool, slots: Sequence[int], step: float) -> "Parameters":
        """A copy in which some angles are shifted, as for the parameter-shift rule.

        Args:
            batched: Whether the slots are those of batched angles, or of shared ones.
            slots: The angles to shift.
            step: What to add to each.
        """
        original = self.batched if batched else self.shared
        angles = original.clone()
        angles[..., list(slots)] += step
        if batched:
            return self._replace(batched=angles)
        return self._replace(shared=angles)

    def split(self, step: int) -> Iterator["Parameters"]:
        """The batch in pieces of `step` rows."""
        split_arrays = [array.split(step) for array in self.arrays]
        for index, batched in enumerate(self.batched.split(step)):
            # An array of one row serves every piece.
            arrays = tuple(pieces[index] if len(pieces) > 1 else pieces[0] for pieces in split_arrays)
            yield Parameters(self.shared, batched, arrays)


class Circuit:
    """Gates on wires that start in |0>. Circuits are compared by identity, so whoever makes one keeps it for reuse.

    Args:
        n_wires: The number of wires.
        make_gates: Gives the gates. It is called only when an engine needs them.
        template: The template that the whole circuit consists of, if any. Some engines have a faster way for it.
        batched: For that template, which of its parameters are batched.
    """

    def __init__(
        self,
        n_wires: int,
        make_gates: Callable[[], Iterable[Gate]],
        template: object = None,
        batched: Sequence[bool] = (),
    ) -> None:
        self.n_wires = n_wires
        self.template = template
        self.batched = tuple(batched)
        self._make_gates = make_gates

    @cached_property
    def gates(self) -> tuple[Gate, ...]:
        """The gates, in order."""
        return tuple(self._make_gates())

    @cached_property
    def is_mixed(self) -> bool:
        """Whether it has noise, and so no state vector."""
        return any(is_noise(gate.kind) for gate in self.gates)


def is_noise(kind: GateKind) -> bool:
    """Whether a gate of this kind can leave a mixed state."""
    return isinstance(kind, Channel) or (isinstance(kind, Preparation) and kind.is_mixed)


def basis_change_gates(bases: Mapping[int, str]) -> list[Gate]:
    """The gates after which measuring these wires in Z measures each in its basis."""
    return [Gate(kind, (wire,)) for wire, basis in bases.items() for kind in gates.BASIS_CHANGES[basis]]


def inverse(sequence: Sequence[Gate]) -> list[Gate]:
    """The gates that undo a sequence of unitary gates."""
    return [gate._replace(kind=gate.kind.adjoint) for gate in reversed(sequence)]  # type: ignore[union-attr]


def as_cnots_and_rotations(gate: Gate) -> list[Gate]:
    """Rewrite a `PauliGate` as CNOTs and one-qubit gates, up to a global phase.

    For each term, turn its wires to Z, gather their parity on the last, rotate that about Z, and undo the rest.
    """
    assert isinstance(gate.kind, PauliGate)
    result = []
    for word, coefficient in gate.kind.terms:
        bases = {wire: letter for wire, letter in zip(gate.wires, word, strict=True) if letter != "I"}
        if not bases:
            continue
        wires = list(bases)
        cnot_ladder = [Gate(gates.CNOT, pair) for pair in itertools.pairwise(wires)]
        gather = basis_change_gates(bases) + cnot_ladder
        rz = gates.RZ.scaled(coefficient) if gate.kind.takes_angle else gates.RZ.at(coefficient)
        rotation = gate._replace(kind=rz, wires=(wires[-1],))  # it keeps the gate's slot
        result += [*gather, rotation, *inverse(gather)]
    return result

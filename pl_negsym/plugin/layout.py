"""The structure of a circuit that has been read: the numbers of its wires, and where each of its values goes.

The engines take all values as one `Parameters`: a table of the angles that the rows share, a table of the angles that
differ between rows, and arrays such as matrices and states. A gate finds its value by its *slot*, which is a column of
its table or an index among the arrays.
"""

import functools
from collections.abc import Hashable, Iterator, Sequence

import torch
from pennylane.typing import TensorLike
from torch import Tensor

from pl_negsym.circuit import Circuit, Gate, Parameters, gates
from pl_negsym.circuit.gates import GateKind
from pl_negsym.circuit.templates import Template, template_circuit
from pl_negsym.engines.precision import moved
from pl_negsym.tensors import as_tensor, stack

# The steps of a circuit without their values: each is a gate or a template, with the labels of its wires.
Structure = tuple[tuple[GateKind | Template, tuple[Hashable, ...]], ...]


class Layout:
    """A circuit, with the user's labels for its wires and the slot of each of its values. Get one from `layout_for`.

    Args:
        structure: The steps. Their values are numbered in this order.
        batched: For each value, whether it differs between rows.
        measured: The labels of the measured wires.

    Attributes:
        circuit: The gates, on wires 0, 1, ...
        labels: The label of each wire, in order of first use.
        wire_of: The wire of each label.
        n_arrays: The number of values that are arrays, and not angles.
    """

    def __init__(self, structure: Structure, batched: tuple[bool, ...], measured: tuple[Hashable, ...]) -> None:
        self.structure = structure
        self.batched = batched
        self.measured = measured
        acted_on = [label for _, labels in structure for label in labels]
        self.labels = list(dict.fromkeys([*acted_on, *measured])) or [0]
        self.wire_of = {label: wire for wire, label in enumerate(self.labels)}

        # The indices of the values of each sort. Those of angles are listed by whether they are batched.
        self._single_angles: dict[bool, list[int]] = {False: [], True: []}
        self._template_angles: dict[bool, list[int]] = {False: [], True: []}
        self._arrays: list[int] = []
        self._n_angles: dict[int, int] = {}  # in each value of a template
        self._sort_values()
        self._slot_of = self._assign_slots()
        self.n_arrays = len(self._arrays)
        self.circuit = self._make_circuit()

    def _value_indices(self) -> Iterator[range]:
        """The indices of each step's values."""
        start = 0
        for kind, _ in self.structure:
            count = len(kind.sizes) if isinstance(kind, Template) else int(kind.takes_value)
            yield range(start, start + count)
            start += count

    def _sort_values(self) -> None:
        for (kind, _), indices in zip(self.structure, self._value_indices(), strict=True):
            for offset, index in enumerate(indices):
                if isinstance(kind, Template):
                    self._template_angles[self.batched[index]].append(index)
                    self._n_angles[index] = kind.sizes[offset]
                elif kind.takes_angle:
                    self._single_angles[self.batched[index]].append(index)
                else:
                    self._arrays.append(index)

    def _assign_slots(self) -> dict[int, int]:
        """The first slot of each value. Single angles come first in their table, so that one `stack` makes them all."""
        slot_of = {index: slot for slot, index in enumerate(self._arrays)}
        for is_batched in (False, True):
            slot = 0
            for index in (*self._single_angles[is_batched], *self._template_angles[is_batched]):
                slot_of[index] = slot
                slot += self._n_angles.get(index, 1)
        return slot_of

    def _make_circuit(self) -> Circuit:
        n_wires = len(self.labels)
        if len(self.structure) == 1:
            kind, _ = self.structure[0]
            if isinstance(kind, Template) and kind.n_wires == n_wires:
                return template_circuit(kind, self.batched)
        return Circuit(n_wires, self._gates)

    def _gates(self) -> Iterator[Gate]:
        global_phases = []  # they come last, so that they touch no wire before its state is prepared
        for (kind, labels), indices in zip(self.structure, self._value_indices(), strict=True):
            wires = tuple(self.wire_of[label] for label in labels)
            slots = [self._slot_of[index] for index in indices]
            batched = [self.batched[index] for index in indices]
            if isinstance(kind, Template):
                yield from kind.placed(wires, slots, batched)
            elif not wires:
                assert isinstance(kind, gates.PauliGate)
                _, coefficient = kind.terms[0]
                global_phases.append(Gate(gates.rotation("I").scaled(coefficient), (0,), slots[0], batched[0]))
            elif slots:
                yield Gate(kind, wires, slots[0], batched[0])
            else:
                yield Gate(kind, wires)
        yield from global_phases

    def _angle_table(
        self, values: Sequence[TensorLike], batch_shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
    ) -> Tensor:
        """The table of batched angles if `batch_shape` is (rows,), or that of the shared ones if it is ()."""
        is_batched = bool(batch_shape)
        parts = [as_tensor(values[index]).reshape(*batch_shape, -1) for index in self._template_angles[is_batched]]
        single_angles = [values[index] for index in self._single_angles[is_batched]]
        if single_angles:
            parts.insert(0, stack(single_angles, -1))
        if not parts:
            return torch.empty(*batch_shape, 0, dtype=dtype, device=device)
        parts = [part.real if part.is_complex() else part for part in parts]
        parts = [part.to(device, dtype) for part in parts]
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    def parameters(
        self, values: Sequence[TensorLike], rows: int, dtype: torch.dtype, device: torch.device
    ) -> Parameters:
        """Gather the circuit's values into the tensors that the engines take.

        Args:
            values: Tensors, NumPy arrays or numbers. Any past the circuit's own become further arrays of one row.
            rows: The size of the batch, or 1.
            dtype: The precision of the angles.
            device: Where the tensors go.
        """
        shared = self._angle_table(values, (), dtype, device)
        batched = self._angle_table(values, (rows,), dtype, device)
        arrays = []
        for index in self._arrays:
            array = moved(as_tensor(values[index]), device)
            arrays.append(array if self.batched[index] else array[None])
        for extra in values[len(self.batched) :]:
            arrays.append(as_tensor(extra).to(device, dtype)[None])
        return Parameters(shared, batched, tuple(arrays))


# Equal arguments give one object, so that what the router has worked out for its circuit is found again.
layout_for = functools.lru_cache(maxsize=256)(Layout)

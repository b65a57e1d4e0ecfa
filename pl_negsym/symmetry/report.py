"""What an audit found."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from pl_negsym.data.patterns import accuracy_ceiling
from pl_negsym.symmetry.flips import FlipGroup, flip_from_mask, unpack
from pl_negsym.symmetry.phrases import abridged, entries_of, index_ranges
from pl_negsym.symmetry.proof import Proof
from pl_negsym.symmetry.sampling import Counterexample, Samples

_SHOWN_BITS = 32  # of a counter-example
_NEGATION_SENTENCES = {
    "even": "Negation is even: f(1 - x) = f(x), so the model cannot tell an input from its negation.",
    "odd": "Negation is odd: f(1 - x) = -f(x).",
    "zero": "The output is zero for every input.",
    "none": "No symmetry under negation was found.",
}


class Evidence(NamedTuple):
    """All that a report is made from.

    Attributes:
        source: A proof, or else samples.
        remedy: Advice on how to break the symmetry, or an empty string.
        weight_numbers: For each argument, in its shape, the numbers by which the proof knows its weights.
        copies: The number of circuits, each with its own weights, that one proof stands for, as in a `QNN`.
        reason: Why there is no proof.
        unsafe_types: Types of input that the proof does not cover.
    """

    source: Proof | Samples
    remedy: str
    weight_numbers: dict[str, NDArray[np.int64]]
    copies: int | None = None
    reason: str | None = None
    unsafe_types: tuple[str, ...] = ()


def _as_array(values: ArrayLike | sparse.sparray) -> NDArray:
    if sparse.issparse(values):
        matrix: sparse.sparray = values
        return matrix.toarray()
    if isinstance(values, torch.Tensor):
        return values.numpy(force=True)
    return np.asarray(values)


def _as_bits(name: str, values: ArrayLike) -> NDArray[np.bool_]:
    array = _as_array(values)
    if array.dtype != bool:
        is_other = (array != 0) & (array != 1)
        if is_other.any():
            raise ValueError(f"{name} must hold only 0 and 1, but it holds {array[is_other][0]}. Threshold it.")
    return array.astype(bool)


def _number_labels(labels: NDArray) -> NDArray[np.int64]:
    """Number labels in order of first appearance. Unlike `np.unique`, this takes ones that cannot be sorted."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(label, len(numbers)) for label in labels.ravel().tolist()])


def _name_of_flip(mask: NDArray[np.bool_]) -> str:
    return "all bits" if mask.all() else f"x[{index_ranges(np.flatnonzero(mask))}]"


class Report:
    """The bit flips that a model's output does not see, or that only change its sign. Print it.

    `audit` makes one. With several outputs it describes what holds for all of them at once, and `outputs` describes
    each. A flip is *even* if it leaves the output as it is, and *odd* if it only changes the sign.

    Attributes:
        n_bits: The length of an input.
        proved: True if all that it found holds for every input and every value of the weights. False if it
            only sampled.
        reason: Why there is no proof, or `None`.
        unsafe_types: Types of input, such as `"uint8"`, in which the circuit's own arithmetic may overflow. It
            then is another function, of which nothing is claimed.
    """

    def __init__(self, evidence: Evidence, output: int | None = None) -> None:
        self._evidence = evidence
        self._source = evidence.source
        self._output = output
        if output is None:
            self._groups = self._source.groups
            self._copies = evidence.copies
        else:
            self._groups = [self._source.groups[output]]
            self._copies = None
        self._common_group = FlipGroup.common_to(self._groups) if len(self._groups) > 1 else self._groups[0]

        self.n_bits = self._common_group.n_bits
        self.proved = evidence.reason is None
        self.reason = evidence.reason
        self.unsafe_types = evidence.unsafe_types

    @property
    def negation(self) -> str:
        """What flipping every bit does: `"even"`, `"odd"`, `"zero"` (both at once) or `"none"` found."""
        return self._common_group.negation

    @property
    def constant(self) -> bool:
        """Whether the output was found not to depend on the input."""
        return self._common_group.is_constant

    @cached_property
    def outputs(self) -> list[Report]:
        """A report for each output, in the order of the flattened result."""
        if self._output is not None:
            return [self]
        reports = [Report(self._evidence, index) for index in range(len(self._groups))]
        return reports * (self._copies or 1)

    def sign(self, mask: ArrayLike) -> int | None:
        """Tell what flipping some of the input's bits does to the output.

        Args:
            mask: Bits (n_bits,), with 1 for each input bit to flip.

        Returns:
            +1 or -1 where f(x XOR mask) = sign * f(x) for all x, and +1 where f is zero. Otherwise `None`.
        """
        bits = _as_bits("mask", mask)
        if bits.shape != (self.n_bits,):
            raise ValueError(f"mask must have shape ({self.n_bits},), with 1 for a flip, but it has {bits.shape}.")
        return self._common_group.sign(flip_from_mask(bits))

    def _as_masks(self, flips: Sequence[int]) -> NDArray[np.bool_]:
        return unpack(flips, self.n_bits + 1)[:, 1:]  # without the sign bit

    @property
    def even_flips(self) -> NDArray[np.bool_]:
        """Masks (k, n_bits) whose 2^k combinations are the flips found to leave the output as it is."""
        return self._as_masks(list(self._common_group.even_basis.values()))

    @cached_property
    def dead_weights(self) -> dict[str, NDArray[np.bool_]]:
        """For each argument, in its shape, True where a weight cannot affect the output. Empty if sampled.

        In the report on one output of a `QNN`, the shape is that of one circuit's weights.
        """
        if not isinstance(self._source, Proof):
            return {}
        live = list(self._source.live_weights(self._output))
        dead = {}
        for name, numbers in self._evidence.weight_numbers.items():
            mask = np.isin(numbers, live, invert=True)
            dead[name] = np.stack([mask] * self._copies) if self._copies else mask
        return dead

    @property
    def counterexample(self) -> Counterexample | None:
        """Where sampling found no symmetry under negation, an input that shows it. Otherwise `None`."""
        if not isinstance(self._source, Samples) or self.negation != "none":
            return None
        return self._source.counterexample(self._output)

    def _orbits_and_labels(self, x: ArrayLike, y: ArrayLike) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Check a data set, and number each row's label and its *orbit*: the inputs that the model confuses with it."""
        array = _as_array(x)
        if array.dtype.name in self.unsafe_types:
            raise TypeError(
                f"x holds {array.dtype.name}, in which this circuit's arithmetic may give other angles than it does "
                "on numbers. Convert x to floats, here and for the circuit."
            )
        bits = _as_bits("x", array)
        labels = _as_array(y)
        has_rows_of_bits = bits.ndim >= 2 and len(bits) > 0 and bits[0].size == self.n_bits
        if not has_rows_of_bits or labels.shape not in ((len(bits),), (len(bits), 1)):
            raise ValueError(
                f"x must have shape (rows, {self.n_bits}) and y (rows,), with at least one row, "
                f"but they have {bits.shape} and {labels.shape}."
            )
        if (labels != labels).any():  # `np.isnan` does not take text
            raise ValueError("y holds NaN. Drop the rows that have no label.")
        orbits = self._common_group.orbits(bits.reshape(len(bits), -1))
        return orbits, _number_labels(labels)

    def ceiling(self, x: ArrayLike, y: ArrayLike) -> float:
        """The best accuracy that any model with these symmetries can reach on a data set.

        Rows that are equal, or that an even flip joins, must get one answer. Odd flips do not lower it.

        Args:
            x: Bits (rows, n_bits), as an array, a tensor, a data frame or a sparse matrix.
            y: Labels (rows,) of any kind.
        """
        orbits, labels = self._orbits_and_labels(x, y)
        return accuracy_ceiling(torch.from_numpy(orbits), torch.from_numpy(labels))

    def collisions(self, x: ArrayLike, y: ArrayLike) -> NDArray[np.int64]:
        """Find the rows of a data set that have different labels, but must get one answer.

        Args:
            x: Bits (rows, n_bits), as an array, a tensor, a data frame or a sparse matrix.
            y: Labels (rows,) of any kind.

        Returns:
            Indices (pairs, 2), with one pair for each error that the best model must make. The first row of a pair
            has the commonest label among the rows that the model confuses with the second.
        """
        orbits, labels = self._orbits_and_labels(x, y)
        # A row's votes are the rows that have both its orbit and its label.
        orbit_and_label = orbits * len(labels) + labels
        _, pair_numbers, pair_counts = np.unique(orbit_and_label, return_inverse=True, return_counts=True)
        votes = pair_counts[pair_numbers]
        # Sorted by orbit and then by falling votes, the first row of each orbit is its winner.
        order = np.lexsort((labels, -votes, orbits))
        _, orbit_starts = np.unique(orbits[order], return_index=True)
        winner_of_orbit = order[orbit_starts]
        winners = winner_of_orbit[orbits]
        losers = np.flatnonzero(labels != labels[winners])
        return np.column_stack([winners[losers], losers])

    def _method_lines(self, n_outputs: int) -> Iterator[str]:
        size = f"{self.n_bits} bits"
        if n_outputs > 1:
            size += f", {n_outputs} outputs"
        if isinstance(self._source, Samples):
            yield f"Not proved, because {self.reason}."
            yield f"Sampled {self._source.method} ({size})."
        else:
            yield f"Proved from the gates, for all weights ({size})."
        if self.unsafe_types:
            types = ", ".join(self.unsafe_types)
            yield f"That is for bits as floats or int64. In {types}, the circuit's arithmetic may give other angles."

    def _negation_line(self, groups: Sequence[FlipGroup]) -> str:
        if self.constant and self.negation != "zero":
            return "The output does not depend on the input."
        kinds = Counter(group.negation for group in groups)
        if self.negation == "none" and len(kinds) > 1:
            tally = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
            return f"Under negation, by output: {tally}."
        return _NEGATION_SENTENCES[self.negation]

    def _counterexample_lines(self) -> Iterator[str]:
        example = self.counterexample
        if example is None:
            return
        clearest = abs(example.output - example.negated_output).argmax()
        shown = "".join(map(str, example.x[:_SHOWN_BITS]))
        if self.n_bits > _SHOWN_BITS:
            shown += "..."
        yield (
            f"Counter-example: x = {shown} gives {example.output[clearest]:.6g}, "
            f"and its negation {example.negated_output[clearest]:.6g}."
        )

    def _flip_lines(self) -> Iterator[str]:
        """The flips other than negation, which has a line of its own."""
        masks = self.even_flips
        is_single = masks.sum(axis=1) == 1
        if is_single.any():
            ignored = np.flatnonzero(masks[is_single].any(axis=0))
            yield f"It ignores x[{index_ranges(ignored)}]."
        joint_masks = masks[~is_single]
        if len(joint_masks) and not joint_masks.all():
            names = abridged([_name_of_flip(mask) for mask in joint_masks], "; ")
            any_mix = ", or any combination of these" if len(joint_masks) > 1 else ""
            yield f"It cannot see a flip of {names}{any_mix}."
        odd_flip = self._common_group.odd_flip
        if odd_flip is not None and self.negation != "odd":
            (mask,) = self._as_masks([odd_flip])
            yield f"A flip of {_name_of_flip(mask)} only changes its sign."

    def _dead_weight_lines(self) -> Iterator[str]:
        names = [entry for name, mask in self.dead_weights.items() for entry in entries_of(name, mask)]
        if names:
            n_dead = sum(mask.sum() for mask in self.dead_weights.values())
            n_weights = sum(mask.size for mask in self.dead_weights.values())
            yield f"Weights with no effect ({n_dead} of {n_weights}): {abridged(names)}."

    def _lines(self) -> Iterator[str]:
        groups = self._groups * (self._copies or 1)  # one for each output
        constant_outputs = [index for index, group in enumerate(groups) if group.is_constant]
        yield from self._method_lines(len(groups))
        yield self._negation_line(groups)
        yield from self._counterexample_lines()
        if not self.constant:
            yield from self._flip_lines()
            if constant_outputs:
                yield f"Constant outputs: {index_ranges(constant_outputs)}."
        yield from self._dead_weight_lines()
        group = self._common_group
        if self._evidence.remedy and (constant_outputs or group.even_basis or group.odd_flip):
            yield f"Remedy: {self._evidence.remedy}"

    def __repr__(self) -> str:
        return "\n".join(self._lines())

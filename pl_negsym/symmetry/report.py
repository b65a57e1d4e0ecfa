"""What an audit found."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from pl_negsym.data.patterns import accuracy_ceiling
from pl_negsym.symmetry.flips import Flips, pack, unpack
from pl_negsym.symmetry.proof import Proof
from pl_negsym.symmetry.sampling import Counterexample, Samples

_SHOWN = 4
_NEGATION = {
    "even": "Negation is even: f(1 - x) = f(x), so the model cannot tell an input from its negation.",
    "odd": "Negation is odd: f(1 - x) = -f(x).",
    "zero": "The output is zero for every input.",
    "none": "No symmetry under negation was found.",
}


class Evidence(NamedTuple):
    """A proof with the numbers of each argument's weights, or samples with the reason for no proof.

    `copies` is the number of circuits, each with its own weights, that one proof stands for.
    """

    source: Proof | Samples
    remedy: str
    weights: dict[str, NDArray[np.int64]]
    copies: int | None = None
    reason: str | None = None
    unsafe_types: tuple[str, ...] = ()


def _array(values: Any) -> NDArray:
    if sparse.issparse(values):
        return values.toarray()
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)


def _bits(name: str, values: Any) -> NDArray[np.bool_]:
    array = _array(values)
    if array.dtype != bool and (others := (array != 0) & (array != 1)).any():
        raise ValueError(f"{name} must hold only 0 and 1, but it holds {array[others][0]}. Threshold it.")
    return array.astype(bool)


def _some(items: Sequence[str], separator: str = ", ") -> str:
    more = f" and {len(items) - _SHOWN} more" if len(items) > _SHOWN else ""
    return separator.join(items[:_SHOWN]) + more


def _consecutive(indices: Any) -> list[NDArray]:
    return np.split(np.asarray(indices), np.flatnonzero(np.diff(indices) != 1) + 1)


def _runs(indices: Any) -> str:
    """Sorted indices as, for instance, "0, 2-9"."""
    runs = _consecutive(indices)
    return _some([f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs])


def _slices(mask: NDArray[np.bool_]) -> list[list[str]]:
    """Indices, with ":" where possible, that cover the true entries of `mask`."""
    if not mask.any() or mask.all():
        return [[":"] * mask.ndim] if mask.any() else []
    if mask.ndim == 1:
        runs = _consecutive(np.flatnonzero(mask))
        return [[f"{run[0]}:{run[-1] + 1}" if len(run) > 1 else str(run[0])] for run in runs]
    if (mask == mask[0]).all():
        return [[":", *rest] for rest in _slices(mask[0])]
    return [[str(index), *rest] for index, part in enumerate(mask) for rest in _slices(part)]


class Report:
    """The bit flips that a model's output does not see, or that only change its sign. Print it.

    With several outputs it describes what holds for all of them at once, and `outputs` describes each.

    Attributes:
        n_bits: The length of an input.
        proved: True if all that it found holds for every input and every value of the weights. False if it
            only sampled.
        reason: Why there is no proof, or `None`.
        unsafe_types: Types of input, such as `"uint8"`, in which the circuit's own arithmetic may overflow. It
            then is another function, of which nothing is claimed.
    """

    def __init__(self, evidence: Evidence, output: int | None = None) -> None:
        self._evidence, self._source, self._output = evidence, evidence.source, output
        self._groups = self._source.groups if output is None else [self._source.groups[output]]
        self._copies = evidence.copies if output is None else None
        self._group = Flips.common_to(self._groups) if len(self._groups) > 1 else self._groups[0]
        self.n_bits, self.proved, self.reason = self._group.n_bits, evidence.reason is None, evidence.reason
        self.unsafe_types = evidence.unsafe_types

    @property
    def negation(self) -> str:
        """What flipping every bit does: `"even"`, `"odd"`, `"zero"` (both at once) or `"none"` found."""
        return self._group.negation

    @property
    def constant(self) -> bool:
        """Whether the output was found not to depend on the input."""
        return self._group.constant

    @cached_property
    def outputs(self) -> list["Report"]:
        """A report for each output, in the order of the flattened result."""
        if self._output is not None:
            return [self]
        return [Report(self._evidence, index) for index in range(len(self._groups))] * (self._copies or 1)

    def sign(self, mask: Any) -> int | None:
        """+1 or -1 where f(x XOR mask) = sign * f(x) for all x, and +1 where f is zero. Otherwise `None`."""
        mask = _bits("mask", mask)
        if mask.shape != (self.n_bits,):
            raise ValueError(f"mask must have shape ({self.n_bits},), with 1 for a flip, but it has {mask.shape}.")
        return self._group.sign(pack(mask))

    def _masks(self, flips: Sequence[int]) -> NDArray[np.bool_]:
        return unpack(flips, self.n_bits + 1)[:, 1:]

    @property
    def even_flips(self) -> NDArray[np.bool_]:
        """Masks (k, n_bits). Their 2^k combinations are the flips found to leave the output as it is."""
        return self._masks(list(self._group.even.values()))

    @cached_property
    def dead_weights(self) -> dict[str, NDArray[np.bool_]]:
        """For each argument, in its shape, True where a weight cannot affect the output. Empty if sampled.

        In the report on one output of a `QNN`, the shape is that of one circuit's weights.
        """
        if not isinstance(self._source, Proof):
            return {}
        live = list(self._source.live_weights(self._output))
        dead = {name: np.isin(numbers, live, invert=True) for name, numbers in self._evidence.weights.items()}
        return {name: np.stack([mask] * self._copies) if self._copies else mask for name, mask in dead.items()}

    @property
    def counterexample(self) -> Counterexample | None:
        """Where sampling found no symmetry under negation, an input that shows it."""
        if not isinstance(self._source, Samples) or self.negation != "none":
            return None
        return self._source.counterexample(slice(self._output, None if self._output is None else self._output + 1))

    def _classes(self, x: Any, y: Any) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each row's class of indistinguishable inputs, and its label, as numbers."""
        if (name := _array(x).dtype.name) in self.unsafe_types:
            raise TypeError(
                f"x holds {name}, in which this circuit's arithmetic may give other angles than it does on numbers. "
                "Convert x to floats, here and for the circuit."
            )
        x, y = _bits("x", x), _array(y)
        if x.ndim < 2 or not len(x) or x[0].size != self.n_bits or y.shape not in ((len(x),), (len(x), 1)):
            raise ValueError(
                f"x must have shape (rows, {self.n_bits}) and y (rows,), with at least one row, "
                f"but they have {x.shape} and {y.shape}."
            )
        if (y != y).any():
            raise ValueError("y holds NaN. Drop the rows that have no label.")
        seen: dict[Any, int] = {}
        labels = np.array([seen.setdefault(label, len(seen)) for label in y.ravel().tolist()])
        return self._group.classes(x.reshape(len(x), -1)), labels

    def ceiling(self, x: Any, y: Any) -> float:
        """The best accuracy on bits `x` (rows, n_bits) and labels `y` (rows,) of any model this blind.

        Rows that are equal, or that an even flip joins, must get one answer. Odd flips do not lower it.
        """
        return accuracy_ceiling(*map(torch.from_numpy, self._classes(x, y)))

    def collisions(self, x: Any, y: Any) -> NDArray[np.int64]:
        """Indices (pairs, 2) of rows with different labels that must get one answer.

        The first row of a pair has the commonest label among such rows. There is one pair for each error
        that the best model must make.
        """
        classes, labels = self._classes(x, y)
        _, cell, counts = np.unique(classes * len(labels) + labels, return_inverse=True, return_counts=True)
        order = np.lexsort((labels, -counts[cell], classes))
        winners = order[np.unique(classes[order], return_index=True)[1]][classes]
        losers = np.flatnonzero(labels != labels[winners])
        return np.column_stack([winners[losers], losers])

    def _flip_lines(self) -> Iterator[str]:
        def name(mask: NDArray[np.bool_]) -> str:
            return "all bits" if mask.all() else f"x[{_runs(np.flatnonzero(mask))}]"

        even = self.even_flips
        alone = even.sum(1) == 1
        if alone.any():
            yield f"It ignores x[{_runs(np.flatnonzero(even[alone].any(0)))}]."
        if len(joint := even[~alone]) and not joint.all():
            any_mix = ", or any combination of these" if len(joint) > 1 else ""
            yield f"It cannot see a flip of {_some([name(mask) for mask in joint], '; ')}{any_mix}."
        if self._group.odd is not None and self.negation != "odd":
            yield f"A flip of {name(self._masks([self._group.odd])[0])} only changes its sign."

    def _lines(self) -> Iterator[str]:
        groups = self._groups * (self._copies or 1)
        size = f"{self.n_bits} bits" + (f", {len(groups)} outputs" if len(groups) > 1 else "")
        if isinstance(self._source, Samples):
            yield f"Not proved, because {self.reason}."
            yield f"Sampled {self._source.method} ({size})."
        else:
            yield f"Proved from the gates, for all weights ({size})."
        if self.unsafe_types:
            types = ", ".join(self.unsafe_types)
            yield f"That is for bits as floats or int64. In {types}, the circuit's arithmetic may give other angles."
        kinds = Counter(group.negation for group in groups)
        if self.constant and self.negation != "zero":
            yield "The output does not depend on the input."
        elif self.negation == "none" and len(kinds) > 1:
            yield f"Under negation, by output: {', '.join(f'{n} {kind}' for kind, n in kinds.most_common())}."
        else:
            yield _NEGATION[self.negation]
        if example := self.counterexample:
            gaps = abs(example.output - example.negated_output)
            shown = "".join(map(str, example.x[:32])) + "..." * (self.n_bits > 32)
            yield (
                f"Counter-example: x = {shown} gives {example.output[gaps.argmax()]:.6g}, "
                f"and its negation {example.negated_output[gaps.argmax()]:.6g}."
            )
        constant = [index for index, group in enumerate(groups) if group.constant]
        if not self.constant:
            yield from self._flip_lines()
            if constant:
                yield f"Constant outputs: {_runs(constant)}."
        dead = self.dead_weights
        if names := [f"{name}[{', '.join(at)}]" if at else name for name in dead for at in _slices(dead[name])]:
            count, total = sum(mask.sum() for mask in dead.values()), sum(mask.size for mask in dead.values())
            yield f"Weights with no effect ({count} of {total}): {_some(names)}."
        if self._evidence.remedy and (constant or self._group.even or self._group.odd):
            yield f"Remedy: {self._evidence.remedy}"

    def __repr__(self) -> str:
        return "\n".join(self._lines())

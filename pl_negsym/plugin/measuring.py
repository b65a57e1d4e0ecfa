"""PennyLane's measurements, from an engine's Pauli expectations, marginals and samples."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from pennylane import measurements as kinds
from torch import Tensor

from pl_negsym.engines.limits import by_rows, require_memory
from pl_negsym.engines.paths import PAULIS
from pl_negsym.plugin.gates import Unsupported, as_tensor, stack

Word = Mapping[Hashable, str]  # a Pauli for each of some wires

# For each Pauli, the projectors (2, 2, 2) of the outcomes 0 (+1) and 1 (-1).
PROJECTORS = {name: torch.stack([PAULIS["I"] + PAULIS[name], PAULIS["I"] - PAULIS[name]]) / 2 for name in "XYZ"}

_FEW_WIRES = "Ask for fewer wires, or for samples."


class Engine(Protocol):
    """A circuit that an engine can hold. `rows` picks from its batch."""

    def work(self, rows: int) -> int: ...
    def memory(self, rows: int) -> int: ...
    def expect(self, words: Sequence[Word], rows: Tensor) -> Tensor: ...
    def probs(self, bases: Word, rows: Tensor) -> Tensor: ...
    def sample(self, bases: Word, shots: int, rows: Tensor) -> Tensor: ...


def _row_bytes(engine: Engine) -> int:
    return engine.memory(1) - engine.memory(0)


def _fits(word: Word, bases: Word) -> bool:
    return all(bases.get(wire, pauli) == pauli for wire, pauli in word.items())


def _shared_bases(words: Sequence[Word]) -> dict[Hashable, str] | None:
    """The one setting that measures all these words, if there is one."""
    bases = {wire: pauli for word in words for wire, pauli in word.items()}
    return bases if all(_fits(word, bases) for word in words) else None


def check(measurements: Sequence[Any], *, sampled: bool) -> None:
    """Raise `Unsupported` for a measurement that the engines cannot give."""
    allowed = [kinds.ExpectationMP, kinds.VarianceMP, kinds.ProbabilityMP] + [kinds.SampleMP, kinds.CountsMP] * sampled
    for mp in measurements:
        name = type(mp).__name__.removesuffix("MP")
        if type(mp) not in allowed or mp.mv is not None:
            raise Unsupported(f"the measurement {name} needs the whole state" + ", or shots" * (not sampled))
        if mp.obs is None:
            if type(mp) in allowed[:2] or mp.eigvals() is not None:
                raise Unsupported(f"the measurement {name} has no observable")
        elif mp.obs.pauli_rep is None or mp.obs.batch_size or isinstance(mp, kinds.ProbabilityMP):
            raise Unsupported(f"the measurement {name} of {mp.obs.name} is not one of a sum of Pauli words")
        elif sampled and not isinstance(mp, kinds.ExpectationMP) and _shared_bases(list(mp.obs.pauli_rep)) is None:
            raise Unsupported(f"the terms of {mp.obs.name} cannot be sampled in one setting")


def _weights(sentence: Any, like: Tensor) -> Tensor:
    weights = stack(list(sentence.values()))
    return (weights.real if weights.is_complex() else weights).to(like)


def exact(engine: Engine, measurements: Sequence[Any], wires: Sequence[Hashable], rows: Tensor) -> list[Tensor]:
    """Each measurement's exact value, with the rows first."""
    sentences = [
        [] if mp.obs is None else [(own := mp.obs.pauli_rep), *([own @ own] if type(mp) is kinds.VarianceMP else [])]
        for mp in measurements
    ]
    words = list(dict.fromkeys(word for own in sentences for sentence in own for word in sentence))
    index, size = {word: column for column, word in enumerate(words)}, _row_bytes(engine)

    def each(function: Any, row_bytes: int) -> Tensor:
        return by_rows(lambda own: function(own).expand(len(own), -1), rows, row_bytes, costly=True)

    values = each(lambda own: engine.expect(words, own), size) if words else rows.new_zeros(len(rows), 0).double()
    columns = values.unbind(1)

    def expect(sentence: Any) -> Tensor:
        if len(sentence) == 1 and type(weight := next(iter(sentence.values()))) in (int, float) and weight == 1:
            return columns[index[next(iter(sentence))]]
        return values[:, [index[word] for word in sentence]] @ _weights(sentence, values)

    results = []
    for mp, own in zip(measurements, sentences, strict=True):
        if own:
            results.append(expect(own[0]) if len(own) == 1 else expect(own[1]) - expect(own[0]) ** 2)
        else:
            bases = dict.fromkeys(mp.wires or wires, "Z")
            outcomes = 2 ** len(bases)
            require_memory(outcomes * (80 + 16 * len(rows)), f"probs on {len(bases)} wires", _FEW_WIRES)
            probs = each(lambda own, bases=bases: engine.probs(bases, own), size + outcomes * size // len(wires))
            results.append(probs - probs.detach().clamp(max=0))  # a zero rounded to below 0 still has a curvature
    return results


class _Shots:
    """Samples in as few settings as a greedy grouping finds. Words that share a setting share their shots."""

    def __init__(self, engine: Engine, wanted: Sequence[Word], shots: int, rows: Tensor) -> None:
        self.settings: list[dict[Hashable, str]] = []
        for word in wanted:
            bases = next((bases for bases in self.settings if _fits(word, bases)), None)
            if bases is None:
                self.settings.append(bases := {})
            bases.update(word)
        self.shape = (len(rows), shots)
        total = sum(map(len, self.settings))
        require_memory(16 * len(rows) * shots * total, f"{shots} shots of {total} wires", "Send fewer rows at once.")

        def draw(bases: Word) -> Any:
            if not bases:
                return np.zeros((*self.shape, 0), bool)
            bits = by_rows(lambda own: engine.sample(bases, shots, own).bool(), rows, _row_bytes(engine), costly=True)
            return bits.numpy(force=True)

        self.bits = [draw(bases) for bases in self.settings]
        self.columns = [{wire: column for column, wire in enumerate(bases)} for bases in self.settings]

    def of(self, word: Word, within: Word) -> Any:
        """The bits (rows, shots, wires) of `word`, from the first setting that holds all of `within`."""
        which = next(k for k, bases in enumerate(self.settings) if within.items() <= bases.items())
        return self.bits[which][..., [self.columns[which][wire] for wire in word]]

    def values(self, sentence: Any) -> Any:
        """A sum of words in each shot: (rows, shots)."""
        shared, total = _shared_bases(list(sentence)), np.zeros(self.shape)
        for word, weight in sentence.items():
            signs = 1 - 2 * (self.of(word, word if shared is None else shared).sum(-1) % 2)
            total += as_tensor(weight).numpy(force=True).real * signs
        return total


def _counts(mp: Any, outcomes: Any) -> dict[Any, int]:
    if mp.obs is not None:
        found = Counter(outcomes.tolist())
        values = np.unique(mp.obs.eigvals() if mp.all_outcomes else np.empty(0))
        return {float(value): 0 for value in values if not np.isclose(value, list(found)).any()} | found
    width = outcomes.shape[1]
    if mp.all_outcomes:
        require_memory(2**width * 200, f"counts of all outcomes on {width} wires", _FEW_WIRES)
    found = Counter(row.tobytes().decode() for row in outcomes.astype(np.uint8) + ord("0"))
    possible = [format(value, f"0{width}b") for value in range(2**width)] if mp.all_outcomes else sorted(found)
    return {key: found[key] for key in possible}


def _statistic(mp: Any, outcomes: Any) -> Any:
    """A measurement's result for each row, from values (rows, shots) or bits (rows, shots, wires)."""
    if isinstance(mp, kinds.ExpectationMP):
        return outcomes.mean(1)
    if isinstance(mp, kinds.VarianceMP):
        return outcomes.var(1)
    if isinstance(mp, kinds.CountsMP):
        return [_counts(mp, row) for row in outcomes]
    if isinstance(mp, kinds.SampleMP):
        return outcomes.astype(mp.numeric_type)
    rows, shots, width = outcomes.shape
    require_memory(8 * rows * 2**width, f"probs on {width} wires", _FEW_WIRES)
    numbers = outcomes @ 2 ** np.arange(width)[::-1]
    return np.stack([np.bincount(row, minlength=2**width) for row in numbers]) / shots


def sampled(
    engine: Engine, measurements: Sequence[Any], wires: Sequence[Hashable], rows: Tensor, shots: Any
) -> list[list[Any]]:
    """For each entry of the shot vector, each measurement's estimate, with the rows first."""
    wanted: list[Word] = []
    for mp in measurements:
        if mp.obs is None:
            wanted.append(dict.fromkeys(mp.wires or wires, "Z"))
        else:
            shared = _shared_bases(list(mp.obs.pauli_rep))
            wanted += list(mp.obs.pauli_rep) if shared is None else [shared]
    drawn = _Shots(engine, wanted, shots.total_shots, rows)
    results = []
    for mp in measurements:
        plain = dict.fromkeys(mp.wires or wires, "Z")
        outcomes = drawn.of(plain, plain) if mp.obs is None else drawn.values(mp.obs.pauli_rep)
        results.append([_statistic(mp, outcomes[:, start:stop]) for start, stop in shots.bins()])
    return [list(entry) for entry in zip(*results, strict=True)]

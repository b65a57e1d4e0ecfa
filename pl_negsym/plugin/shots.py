"""PennyLane's measurements from shots, in NumPy. Those that one setting can measure share their shots."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pennylane as qp
import torch
from numpy.typing import NDArray
from pennylane import measurements as kinds

from pl_negsym.circuit.quantities import Samples, Word, shared_settings, word_values
from pl_negsym.engines import tables
from pl_negsym.engines.limits import require_memory
from pl_negsym.plugin.measurements import Questions
from pl_negsym.plugin.observables import Terms, probabilities_in_eigenbasis, terms_of
from pl_negsym.plugin.running import Runner, as_turns
from pl_negsym.randomness import current_generator, draw_seed
from pl_negsym.tensors import as_tensor

Estimate = Callable[[slice], Any]  # a measurement's result for each row, from some of the shots

_FEWER_WIRES = "Ask for fewer wires, or for samples."
_BYTES_FOR_EACH_COUNT = 200  # a key and a value in a dict
_STATISTICS = (kinds.ExpectationMP, kinds.VarianceMP, kinds.SampleMP, kinds.CountsMP, kinds.ProbabilityMP)


def _drawn_from(table: NDArray, shots: int) -> NDArray[np.int64]:
    return tables.sample(torch.from_numpy(np.nan_to_num(table)), shots).numpy()


def _ask(runner: Runner, question: Callable[[Questions], Callable[[], Any]]) -> Any:
    questions = Questions(runner)
    answer = question(questions)
    questions.run()
    return answer()


class _Shots:
    """Draws bits in as few settings as a greedy grouping finds.

    Attributes:
        bins: The shots of each entry of the shot vector.
    """

    def __init__(self, runner: Runner, shots: Any, postselect_mode: str | None) -> None:
        self.runner = runner
        self.wire_of = runner.reading.layout.wire_of
        counts = list(shots)
        if runner.reading.postselected and postselect_mode != "fill-shots":  # the runs that fail are dropped
            success = torch.tensor(_ask(runner, lambda questions: questions.joint_probabilities([]))).clamp(0, 1)
            counts = [int(torch.binomial(0 * success + count, success, current_generator())[0]) for count in counts]
        self.total = sum(counts)
        self.bins = list(itertools.starmap(slice, itertools.pairwise(itertools.accumulate(counts, initial=0))))
        self._wanted: list[Word] = []
        self._drawn: list[tuple[dict[int, int], NDArray]] = []  # for each of those, its setting's columns and bits

    def want(self, word: Word) -> Callable[[Sequence[int]], NDArray]:
        """Note that these letters are measured together. The result gives some of their bits (rows, shots, wires)."""
        place = len(self._wanted)
        self._wanted.append(word)

        def bits(wires: Sequence[int]) -> NDArray:
            columns, drawn = self._drawn[place]
            return drawn[..., [columns[wire] for wire in wires]]

        return bits

    def settings(self) -> list[dict[int, str]]:
        return shared_settings(self._wanted)[0]

    def receive(self, drawn: Sequence[NDArray[np.bool_]]) -> None:
        """Take the bits (rows, shots, wires) of each of the settings."""
        settings, chosen = shared_settings(self._wanted)
        columns = [{wire: column for column, wire in enumerate(own)} for own in settings]
        self._drawn = [(columns[place], drawn[place]) for place in chosen]

    def simulate(self, setting: dict[int, str]) -> NDArray[np.bool_]:
        if not setting:
            return np.zeros((self.runner.rows, self.total, 0), bool)
        if self.runner.reading.postselected:
            labels = [self.runner.reading.layout.labels[wire] for wire in setting]
            table = _ask(self.runner, lambda questions: questions.joint_probabilities(labels, as_turns(setting)))
            if self.total and not table.any(1).all():
                raise ValueError("A postselected outcome has probability 0, so its shots cannot be filled.")
            return _drawn_from(table, self.total).astype(bool)
        return self.runner([Samples(tuple(setting), self.total)], as_turns(setting))[0]

    def in_eigenbasis(self, observable: Any) -> NDArray[np.int64]:
        """Shots of their own (rows, shots, wires) for an observable that is no sum of words."""
        density = _ask(self.runner, lambda questions: questions.density(observable.wires))
        return _drawn_from(probabilities_in_eigenbasis(observable, density), self.total)


def _sum_in_each_shot(shots: _Shots, terms: Terms, together: dict[int, str] | None) -> Callable[[], NDArray]:
    """An observable's values (rows, shots). Unless its words are measured `together`, only their mean is right."""
    shared = None if together is None else shots.want(tuple(together.items()))
    sources = [shared or shots.want(word) for word in terms.words]

    def values() -> NDArray:
        parts = [
            (coefficient, word_values(word, bits([wire for wire, _ in word])))
            for coefficient, word, bits in zip(terms.coefficients, terms.words, sources, strict=True)
        ]
        for coefficient, other in terms.others:
            index = tables.to_index(torch.from_numpy(shots.in_eigenbasis(other))).numpy()
            parts.append((coefficient, as_tensor(other.eigvals()).numpy(force=True)[index]))
        total = np.zeros((shots.runner.rows, shots.total))
        for coefficient, part in parts:
            total += (as_tensor(coefficient).numpy(force=True) * part).real
        return total

    return values


def _counts(mp: Any, outcomes: NDArray) -> dict[Any, int]:
    if mp.obs is not None:
        found = Counter(outcomes.tolist())
        values = np.unique(mp.obs.eigvals() if mp.all_outcomes else np.empty(0))
        return {float(value): 0 for value in values if not np.isclose(value, list(found)).any()} | found
    width = outcomes.shape[1]
    if mp.all_outcomes:
        require_memory(_BYTES_FOR_EACH_COUNT << width, f"counts of all outcomes on {width} wires", _FEWER_WIRES)
    found = Counter(row.tobytes().decode() for row in outcomes.astype(np.uint8) + ord("0"))
    possible = [format(value, f"0{width}b") for value in range(2**width)] if mp.all_outcomes else sorted(found)
    return {key: found[key] for key in possible}


def _statistic(mp: Any, outcomes: NDArray) -> Any:
    """A measurement's result for each row, from values (rows, shots) or bits (rows, shots, wires)."""
    if isinstance(mp, kinds.ExpectationMP):
        return outcomes.mean(1)
    if isinstance(mp, kinds.VarianceMP):
        return outcomes.var(1)
    if isinstance(mp, kinds.CountsMP):
        return [_counts(mp, row) for row in outcomes]
    if isinstance(mp, kinds.SampleMP):
        return outcomes.astype(mp.numeric_type)
    return tables.shares(outcomes)


def _by_pennylane(mp: Any, bits: NDArray, wires: Any) -> Any:
    results = [mp.process_samples(row.astype(np.int64), wires) for row in bits]
    return results if isinstance(results[0], dict) else np.stack(results)


def _shadow(shots: _Shots, mp: Any) -> Estimate:
    """A classical shadow measures each shot in another basis, which PennyLane does from the whole state."""
    labels = Questions(shots.runner).all_labels
    is_mixed = shots.runner.reading.layout.circuit.is_mixed
    states = _ask(shots.runner, lambda questions: (questions.density if is_mixed else questions.state)(labels))
    process = mp.process_density_matrix_with_shots if is_mixed else mp.process_state_with_shots
    shape, wires = [2] * len(labels) * (2 if is_mixed else 1), qp.wires.Wires(labels)
    return lambda own: np.stack(
        [process(s.reshape(shape), wires, own.stop - own.start, rng=draw_seed()) for s in states]
    )


def _plan(shots: _Shots, mp: Any) -> Callable[[], Estimate]:
    """Note what a measurement needs. Once that is drawn, the result gives its estimate."""
    if isinstance(mp, kinds.ClassicalShadowMP | kinds.ShadowExpvalMP):
        return lambda: _shadow(shots, mp)
    is_standard = type(mp) in _STATISTICS
    outcomes: Callable[[], NDArray]
    if mp.obs is None:
        wires = [shots.wire_of[label] for label in mp.wires]
        bits = shots.want(tuple((wire, "Z") for wire in wires))
        outcomes = lambda: bits(wires)  # noqa: E731
        is_standard = is_standard and mp.mv is None and mp.eigvals() is None
    else:
        terms = terms_of(mp.obs, shots.wire_of)
        settings, _ = shared_settings(terms.words)
        together = settings[0] if len(settings) == 1 and not terms.others else None
        is_standard = is_standard and not isinstance(mp, kinds.ProbabilityMP)
        if is_standard and (together is not None or isinstance(mp, kinds.ExpectationMP)):
            outcomes = _sum_in_each_shot(shots, terms, together)
        else:
            outcomes, is_standard = (lambda: shots.in_eigenbasis(mp.obs)), False

    def estimate() -> Estimate:
        drawn = outcomes()
        return lambda own: _statistic(mp, drawn[:, own]) if is_standard else _by_pennylane(mp, drawn[:, own], mp.wires)

    return estimate


class PlannedShots:
    """Measurements that wait for their bits.

    Attributes:
        settings: Each is the basis of some wires, which are to be measured together.
    """

    def __init__(self, runner: Runner, measurements: Sequence[Any], shots: Any, postselect_mode: str | None) -> None:
        self._shots = _Shots(runner, shots, postselect_mode)
        self._plans = [_plan(self._shots, mp) for mp in measurements]
        self.settings = self._shots.settings()

    def simulated_bits(self) -> list[NDArray[np.bool_]]:
        return [self._shots.simulate(setting) for setting in self.settings]

    def estimates(self, drawn: Sequence[NDArray[np.bool_]]) -> list[list[Any]]:
        """From each setting's bits: for each entry of the shot vector, each measurement's value (rows, ...)."""
        self._shots.receive(drawn)
        estimates = [plan() for plan in self._plans]
        return [[estimate(own) for estimate in estimates] for own in self._shots.bins]

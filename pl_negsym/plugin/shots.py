"""PennyLane's measurements from shots, in NumPy.

A *setting* is a basis, X, Y or Z, for each of some wires. Measurements that one setting serves share their shots. Each
first notes the words that it needs, then the bits of every setting are drawn, and then each makes its estimate.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import pennylane as qp
import torch
from numpy.typing import NDArray
from pennylane.measurements import (
    ClassicalShadowMP,
    CountsMP,
    ExpectationMP,
    MeasurementProcess,
    ProbabilityMP,
    SampleMP,
    ShadowExpvalMP,
    Shots,
    VarianceMP,
)
from pennylane.operation import Operator
from pennylane.typing import Result

from pl_negsym.circuit.quantities import Samples, Word, shared_settings, word_values
from pl_negsym.engines import tables
from pl_negsym.engines.limits import require_memory
from pl_negsym.plugin.engine_runner import Runner, basis_changes_for
from pl_negsym.plugin.observables import Terms, probabilities_in_eigenbasis, terms_of
from pl_negsym.plugin.queries import Deferred, Queries
from pl_negsym.randomness import current_generator, draw_seed
from pl_negsym.tensors import as_tensor

Estimator = Callable[[slice], Result]  # gives a measurement's result for each row, from a range of the shots
Plan = Callable[[], Estimator]  # to be called once the bits are drawn

_FEWER_WIRES = "Ask for fewer wires, or for samples."
_BYTES_FOR_EACH_COUNT = 200  # a key and a value in a dict
_STATISTICS = (ExpectationMP, VarianceMP, SampleMP, CountsMP, ProbabilityMP)


def _draw_from(table: NDArray, shots: int) -> NDArray[np.int64]:
    """Bits (rows, shots, wires) from probabilities (rows, 2**wires)."""
    return tables.sample(torch.from_numpy(np.nan_to_num(table)), shots).numpy()


def _exact_value(runner: Runner, query: Callable[[Queries], Deferred]) -> NDArray:
    """Run the engines for one query, without shots."""
    queries = Queries(runner)
    value = query(queries)
    queries.run()
    return value()


def _surviving_shots(runner: Runner, counts: Sequence[int]) -> list[int]:
    """Draw how many of each number of shots pass the circuit's postselection."""
    probability = _exact_value(runner, lambda queries: queries.joint_probabilities([]))
    success = torch.tensor(probability).clamp(0, 1)
    surviving = []
    for count in counts:
        drawn = torch.binomial(torch.full_like(success, count), success, current_generator())
        surviving.append(int(drawn[0]))
    return surviving


class _Sampler:
    """Collects the words that are to be measured, and holds the bits of the few settings that serve them all.

    The settings come from `shared_settings`. PennyLane's `compute_partition_indices`, which `split_non_commuting`
    calls too, compares every pair of words on every wire: for 1,000 words on 500 wires it took 157 ms and 1 GB to find
    the two settings that ours finds in 2 ms.

    Attributes:
        total: The number of shots.
        bins: The range of shots of each entry of the shot vector.
    """

    def __init__(self, runner: Runner, shots: Shots, postselect_mode: str | None) -> None:
        self.runner = runner
        self.wire_of = runner.reading.layout.wire_of
        counts = list(shots)
        if runner.reading.postselected and postselect_mode != "fill-shots":
            counts = _surviving_shots(runner, counts)
        self.total = sum(counts)
        edges = itertools.accumulate(counts, initial=0)
        self.bins = [slice(start, stop) for start, stop in itertools.pairwise(edges)]
        self._words: list[Word] = []
        # For each word, from the setting that serves it: the column of each wire, and the bits.
        self._drawn: list[tuple[dict[int, int], NDArray]] = []

    def request(self, word: Word) -> Callable[[Sequence[int]], NDArray]:
        """Note that a word's wires are measured together, each in the basis of its letter.

        Once the bits are drawn, the result gives those (rows, shots, wires) of any of these wires.
        """
        index = len(self._words)
        self._words.append(word)

        def bits_on(wires: Sequence[int]) -> NDArray:
            column_of, bits = self._drawn[index]
            return bits[..., [column_of[wire] for wire in wires]]

        return bits_on

    def settings(self) -> list[dict[int, str]]:
        """The settings that serve all the words so far."""
        settings, _ = shared_settings(self._words)
        return settings

    def receive(self, bits: Sequence[NDArray[np.bool_]]) -> None:
        """Take the bits (rows, shots, wires) of each of the settings."""
        settings, setting_of_word = shared_settings(self._words)
        columns = [{wire: column for column, wire in enumerate(setting)} for setting in settings]
        self._drawn = [(columns[index], bits[index]) for index in setting_of_word]

    def simulate(self, setting: dict[int, str]) -> NDArray[np.bool_]:
        """Draw the bits (rows, shots, wires) of one setting on our engines."""
        if not setting:
            return np.zeros((self.runner.rows, self.total, 0), bool)
        changes = basis_changes_for(setting)
        if not self.runner.reading.postselected:
            return self.runner([Samples(tuple(setting), self.total)], changes)[0]
        labels = [self.runner.reading.layout.labels[wire] for wire in setting]
        table = _exact_value(self.runner, lambda queries: queries.joint_probabilities(labels, changes))
        is_possible = table.any(axis=1)
        if self.total and not is_possible.all():
            raise ValueError("A postselected outcome has probability 0, so its shots cannot be filled.")
        return _draw_from(table, self.total).astype(bool)

    def in_eigenbasis(self, observable: Operator) -> NDArray[np.int64]:
        """Draw bits (rows, shots, wires) in the eigenbasis of an observable that no setting serves."""
        density = _exact_value(self.runner, lambda queries: queries.density(observable.wires))
        return _draw_from(probabilities_in_eigenbasis(observable, density), self.total)


def _value_in_each_shot(sampler: _Sampler, terms: Terms, setting: dict[int, str] | None) -> Callable[[], NDArray]:
    """Request an observable's words. The result gives its values (rows, shots), once the bits are drawn.

    With a `setting` that serves all the words, those are true samples. Without one, only their mean is right.
    """
    if setting is None:
        sources = [sampler.request(word) for word in terms.words]
    else:
        sources = [sampler.request(tuple(setting.items()))] * len(terms.words)

    def values() -> NDArray:
        parts = []
        for coefficient, word, bits_on in zip(terms.coefficients, terms.words, sources, strict=True):
            bits = bits_on([wire for wire, _ in word])
            parts.append((coefficient, word_values(word, bits)))
        for coefficient, observable in terms.others:
            bits = sampler.in_eigenbasis(observable)
            outcomes = tables.to_index(torch.from_numpy(bits)).numpy()
            eigenvalues = as_tensor(observable.eigvals()).numpy(force=True)
            parts.append((coefficient, eigenvalues[outcomes]))
        total = np.zeros((sampler.runner.rows, sampler.total))
        for coefficient, part in parts:
            total += (as_tensor(coefficient).numpy(force=True) * part).real
        return total

    return values


def _counts_of_values(mp: CountsMP, values: NDArray) -> dict[float, int]:
    """How often an observable took each value, from its value (shots,) in each shot."""
    counts = Counter(values.tolist())
    never_seen = {}
    if mp.all_outcomes:
        for eigenvalue in np.unique(mp.obs.eigvals()):
            if not np.isclose(eigenvalue, list(counts)).any():
                never_seen[float(eigenvalue)] = 0
    return never_seen | counts


def _counts_of_bits(mp: CountsMP, bits: NDArray) -> dict[str, int]:
    """How often each bit string came up, from bits (shots, wires).

    `CountsMP.process_samples` writes the strings one bit at a time: 92 ms for 1,000 shots of 1,000 wires, against 0.7.
    """
    n_wires = bits.shape[1]
    if mp.all_outcomes:
        require_memory(_BYTES_FOR_EACH_COUNT * 2**n_wires, f"counts of all outcomes on {n_wires} wires", _FEWER_WIRES)
    ascii_codes = bits.astype(np.uint8) + ord("0")
    counts = Counter(shot.tobytes().decode() for shot in ascii_codes)
    if mp.all_outcomes:
        strings = [format(outcome, f"0{n_wires}b") for outcome in range(2**n_wires)]
        return {string: counts[string] for string in strings}
    return dict(sorted(counts.items()))


def _statistic(mp: MeasurementProcess, outcomes: NDArray) -> Result:
    """The result of one of `_STATISTICS` for each row, from values (rows, shots) or bits (rows, shots, wires)."""
    if isinstance(mp, ExpectationMP):
        return outcomes.mean(1)
    if isinstance(mp, VarianceMP):
        return outcomes.var(1)
    if isinstance(mp, CountsMP):
        count = _counts_of_bits if mp.obs is None else _counts_of_values
        return [count(mp, row) for row in outcomes]
    if isinstance(mp, SampleMP):
        return outcomes.astype(mp.numeric_type)
    return tables.shares(outcomes)


def _processed_by_pennylane(mp: MeasurementProcess, bits: NDArray) -> Result:
    """The result of any measurement for each row, from bits (rows, shots, wires) in its eigenbasis."""
    results = [mp.process_samples(row.astype(np.int64), mp.wires) for row in bits]
    return results if isinstance(results[0], dict) else np.stack(results)


def _shadow_estimator(runner: Runner, mp: ClassicalShadowMP | ShadowExpvalMP) -> Estimator:
    """A classical shadow measures each shot in another basis, which PennyLane does from the whole state."""
    labels = Queries(runner).all_labels
    wires = qp.wires.Wires(labels)
    if runner.reading.layout.circuit.is_mixed:
        states = _exact_value(runner, lambda queries: queries.density(labels))
        process = mp.process_density_matrix_with_shots
        shape = [2] * (2 * len(labels))
    else:
        states = _exact_value(runner, lambda queries: queries.state(labels))
        process = mp.process_state_with_shots
        shape = [2] * len(labels)

    def estimate(shots: slice) -> Result:
        n_shots = shots.stop - shots.start
        return np.stack([process(state.reshape(shape), wires, n_shots, rng=draw_seed()) for state in states])

    return estimate


def _plan_from(
    mp: MeasurementProcess,
    get_outcomes: Callable[[], NDArray],
    process: Callable[[MeasurementProcess, NDArray], Result],
) -> Plan:
    """The plan that gets all the outcomes (rows, shots, ...) once, and applies `process` to any range of the shots."""

    def make_estimator() -> Estimator:
        outcomes = get_outcomes()
        return lambda shots: process(mp, outcomes[:, shots])

    return make_estimator


def _plan_on_wires(sampler: _Sampler, mp: MeasurementProcess) -> Plan:
    wires = [sampler.wire_of[label] for label in mp.wires]
    bits_on = sampler.request(tuple((wire, "Z") for wire in wires))
    is_of_plain_bits = type(mp) in _STATISTICS and mp.mv is None and mp.eigvals() is None
    process = _statistic if is_of_plain_bits else _processed_by_pennylane
    return _plan_from(mp, lambda: bits_on(wires), process)


def _plan_on_observable(sampler: _Sampler, mp: MeasurementProcess) -> Plan:
    terms = terms_of(mp.obs, sampler.wire_of)
    settings, _ = shared_settings(terms.words)
    has_one_setting = len(settings) == 1 and not terms.others
    if has_one_setting and type(mp) in (ExpectationMP, VarianceMP, SampleMP, CountsMP):
        return _plan_from(mp, _value_in_each_shot(sampler, terms, settings[0]), _statistic)
    if type(mp) is ExpectationMP:  # only a mean can be summed from terms that are measured apart
        return _plan_from(mp, _value_in_each_shot(sampler, terms, None), _statistic)
    return _plan_from(mp, lambda: sampler.in_eigenbasis(mp.obs), _processed_by_pennylane)


def _plan(sampler: _Sampler, mp: MeasurementProcess) -> Plan:
    """Tell the sampler what a measurement needs."""
    if isinstance(mp, ClassicalShadowMP | ShadowExpvalMP):
        return lambda: _shadow_estimator(sampler.runner, mp)
    if mp.obs is None:
        return _plan_on_wires(sampler, mp)
    return _plan_on_observable(sampler, mp)


class PlannedShots:
    """A tape's measurements, waiting for bits. Those may come from `simulated_bits` or from a real device.

    Args:
        runner: The circuit, on NumPy's arrays if it is to be simulated.
        measurements: The tape's measurements.
        shots: The tape's shots, which may be a shot vector.
        postselect_mode: With `"fill-shots"` every shot passes postselection. Otherwise those that fail are dropped.

    Attributes:
        settings: The settings whose bits are needed.
    """

    def __init__(
        self, runner: Runner, measurements: Sequence[MeasurementProcess], shots: Shots, postselect_mode: str | None
    ) -> None:
        self._sampler = _Sampler(runner, shots, postselect_mode)
        self._plans = [_plan(self._sampler, mp) for mp in measurements]
        self.settings = self._sampler.settings()

    def simulated_bits(self) -> list[NDArray[np.bool_]]:
        """Draw the bits (rows, shots, wires) of each setting on our engines."""
        return [self._sampler.simulate(setting) for setting in self.settings]

    def estimates(self, bits: Sequence[NDArray[np.bool_]]) -> list[list[Result]]:
        """From each setting's bits: for each entry of the shot vector, each measurement's value (rows, ...)."""
        self._sampler.receive(bits)
        estimators = [plan() for plan in self._plans]
        return [[estimator(shots) for estimator in estimators] for shots in self._sampler.bins]

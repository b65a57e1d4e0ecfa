"""Timing and reporting. Each `bench_NAME.py` beside this file has a generator `run()` of `Row`s."""

import statistics
import time
from dataclasses import dataclass

from torch.profiler import ProfilerActivity, profile


def seconds(function, budget=0.5, repeats=3, *, warm=True):
    """The median time of a call, after one to warm up, over `budget` seconds and at least `repeats` calls."""
    if warm:
        function()
    times, deadline = [], time.perf_counter() + budget
    while len(times) < repeats or time.perf_counter() < deadline:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def side_by_side(*functions, rounds=3):
    """Each function's least median over rounds in which they take turns, since a shared machine's speed drifts."""
    times = [[seconds(function, 0.3, 1, warm=not turn) for function in functions] for turn in range(rounds)]
    return [min(own) for own in zip(*times, strict=True)]


def peak_bytes(function):
    """The most memory that torch holds during a call, beyond what it held before."""
    function()
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recorded:
        function()
    events = [event for event in recorded.profiler.kineto_results.events() if event.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak


def _show(value, unit):
    if unit == "bytes":
        return f"{value / 2**20:,.2f} MiB"
    if unit != "s":
        return f"{value:.4g} {unit}"
    return f"{value * 1e3:,.3g} ms" if value < 0.9995 else f"{value:,.2f} s"


@dataclass
class Row:
    """One measurement. `at_least` bounds peer / ours; `at_most` bounds ours / peer or, with no peer, ours."""

    name: str
    ours: float
    peer: float | None = None
    peer_name: str = ""
    at_least: float | None = None
    at_most: float | None = None
    unit: str = "s"

    @property
    def missed(self):
        if self.at_least is not None:
            return self.peer / self.ours < self.at_least
        return self.at_most is not None and self.ours / (self.peer or 1) > self.at_most

    def __str__(self):
        against = ratio = target = ""
        if self.peer is not None:
            against = f"{self.peer_name}: {_show(self.peer, self.unit)}"
            times = self.peer / self.ours if self.at_most is None else self.ours / self.peer
            ratio = f"{times:,.0f}x" if times >= 100 else f"{times:.3g}x"
            ratio += " faster" if self.at_most is None else " the cost"
        if self.at_least is not None:
            target = f"at least {self.at_least:,}x"
        elif self.at_most not in (None, float("inf")):
            target = f"at most {self.at_most}x" if self.peer else f"at most {_show(self.at_most, self.unit)}"
        cells = [self.name, _show(self.ours, self.unit), against, ratio, target + " MISSED" * self.missed]
        return f"| {' | '.join(cells)} |"

"""Timing and reporting. Each `bench_NAME.py` beside this file has a generator `run()` of `Row`s and `Table`s."""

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


def show(value, unit="s"):
    """A time or a size, to about three digits."""
    if unit == "bytes":
        return f"{value / 2**20:,.1f} MiB" if value < 2**30 else f"{value / 2**30:.1f} GiB"
    return f"{value * 1e3:,.3g} ms" if value < 0.9995 else f"{value:,.2f} s"


def show_ratio(times):
    """Two digits, since timings on a shared machine have no more."""
    return f"{float(f'{times:.2g}'):,g}"


def _line(cells):
    return f"| {' | '.join(cells)} |"


@dataclass
class Table:
    """A Markdown table, for results that do not fit `Row`'s columns."""

    header: list[str]
    lines: list[list[str]]

    def __str__(self):
        return "\n".join(map(_line, [self.header, ["---"] * len(self.header), *self.lines]))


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
    def cells(self):
        ours = show(self.ours, self.unit)
        if self.peer is None:
            return [self.name, ours, "", ""]
        if self.ours <= self.peer:
            ratio = f"{show_ratio(self.peer / self.ours)}x faster"
        else:
            ratio = f"{show_ratio(self.ours / self.peer)}x the cost"
        return [self.name, ours, f"{self.peer_name}, {show(self.peer, self.unit)}", ratio]

    @property
    def missed_target(self):
        """The target in words, if this row misses it."""
        if self.at_least is not None and self.peer / self.ours < self.at_least:
            return f"at least {self.at_least:,}x faster"
        if self.at_most is None or self.ours / (self.peer or 1) <= self.at_most:
            return None
        return f"at most {self.at_most}x the cost" if self.peer else f"at most {show(self.at_most, self.unit)}"

    def __str__(self):
        line = _line(self.cells)
        return f"{line} MISSED: {self.missed_target}" if self.missed_target else line


def table_of(rows):
    return Table(["What", "Ours", "Against", "Ratio"], [row.cells for row in rows])

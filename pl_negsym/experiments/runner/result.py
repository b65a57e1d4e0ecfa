"""What an experiment gives back."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from matplotlib.figure import Figure


@dataclass
class Row:
    """One line of `results.json`: a value for each seed, beside the published one."""

    model: str
    metric: str
    values: list[Any]
    paper: float | str | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    def __str__(self) -> str:
        """The median, and the range where the seeds differ."""
        if isinstance(self.values[0], str):
            return " / ".join(dict.fromkeys(self.values))
        low, high = number(min(self.values)), number(max(self.values))
        return low if low == high else f"{number(self.median)} ({low} to {high})"


def number(value: Any) -> str:
    if value is None or isinstance(value, str | int):
        return "" if value is None else str(value)
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e3 else f"{value:.1e}"


@dataclass
class Result:
    """An experiment's rows, its part of the report in Markdown, and its figures.

    Attributes:
        title: The heading in the report.
        summary: One line, computed from the values, for the terminal.
    """

    title: str
    summary: str = ""
    rows: list[Row] = field(default_factory=list)
    blocks: list[str] = field(default_factory=list)
    figures: dict[str, Figure] = field(default_factory=dict)

    def add(self, model: str, metric: str, values: Iterable[Any], paper: float | str | None = None) -> Row:
        """Record a row, and return it for use in a table."""
        plain = [value.item() if hasattr(value, "item") else value for value in values]
        self.rows.append(Row(model, metric, plain, paper))
        return self.rows[-1]

    def text(self, paragraph: str) -> None:
        self.blocks.append(paragraph)

    def table(self, header: Sequence[str], lines: Iterable[Sequence[Any]]) -> None:
        """A cell may be text, a number, `None` or a `Row`."""
        cells = [[str(cell) if isinstance(cell, Row) else number(cell) for cell in line] for line in lines]
        self.text("\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *cells]))

    def figure(self, name: str, caption: str, columns: int = 1, rows: int = 1, height: float = 3.2) -> Any:
        """Start `figures/NAME.png` at the width of a README, and return its axes."""
        figure = self.figures[name] = Figure(figsize=(8, height), dpi=100, layout="constrained")
        self.text(f"![{caption}](figures/{name}.png)")
        return figure.subplots(rows, columns)

"""What an experiment gives back: measured values, and its section of the report."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

# What one seed measured: a number, a tensor of one number, or a word such as "even".
Value = float | str | Tensor

# 800 pixels in all, the width of a README.
_FIGURE_INCHES = 8
_FIGURE_DPI = 100
FIGURE_PIXELS = _FIGURE_INCHES * _FIGURE_DPI
_USUAL_HEIGHT = 3.2  # inches


def _format(value: float | str | None) -> str:
    """Show a float with four decimals, or with an exponent if it is very small or large."""
    if value is None:
        return ""
    if isinstance(value, str | int):
        return str(value)
    if value == 0 or 1e-3 <= abs(value) < 1e3:
        return f"{value:.4f}"
    return f"{value:.1e}"


@dataclass
class Row:
    """One entry of `results.json`: one metric of one model, over all seeds.

    Attributes:
        model: What was measured, such as "Q1".
        metric: How it was measured, such as "accuracy".
        values: A value for each seed. Either all are numbers, or all are words.
        paper: The published value, if there is one.
    """

    model: str
    metric: str
    values: list[float | str]
    paper: float | str | None = None

    @property
    def _numbers(self) -> list[float]:
        return [value for value in self.values if not isinstance(value, str)]

    @property
    def median(self) -> float:
        """The median over the seeds."""
        return statistics.median(self._numbers)

    @property
    def lowest(self) -> float:
        """The least value of any seed."""
        return min(self._numbers)

    @property
    def highest(self) -> float:
        """The greatest value of any seed."""
        return max(self._numbers)

    def __str__(self) -> str:
        """The median, and the range where the seeds differ. Of words, each distinct one."""
        if isinstance(self.values[0], str):
            distinct_words = dict.fromkeys(map(str, self.values))
            return " / ".join(distinct_words)
        lowest = _format(self.lowest)
        highest = _format(self.highest)
        if lowest == highest:
            return lowest
        return f"{_format(self.median)} ({lowest} to {highest})"


# A cell of a table in the report. `None` leaves it empty.
Cell = Row | float | str | None
# The cells of one line of a table.
Line = Sequence[Cell]


def _markdown_line(cells: Line) -> str:
    texts = [str(cell) if isinstance(cell, Row) else _format(cell) for cell in cells]
    return f"| {' | '.join(texts)} |"


@dataclass
class Result:
    """All that an experiment found. It adds text, tables and figures in the order in which the report shows them.

    Attributes:
        title: The heading in the report.
        summary: One line, computed from the values, for the terminal.
        rows: The measured values, for `results.json`.
        blocks: The report's paragraphs, tables and links to figures, in Markdown.
        figures: Each figure, by the name of its file.
    """

    title: str
    summary: str = ""
    rows: list[Row] = field(default_factory=list)
    blocks: list[str] = field(default_factory=list)
    figures: dict[str, Figure] = field(default_factory=dict)

    def add(self, model: str, metric: str, values: Iterable[Value], paper: float | str | None = None) -> Row:
        """Record a metric's value for each seed, and return the row for use in a table. See `Row`."""
        plain_values = [value.item() if isinstance(value, Tensor) else value for value in values]
        row = Row(model, metric, plain_values, paper)
        self.rows.append(row)
        return row

    def add_scores(self, model: str, seed_scores: Sequence[Mapping[str, Value]]) -> dict[str, Row]:
        """Record several metrics at once, from a mapping of metric to value for each seed. Returns each one's row."""
        rows = {}
        for metric in seed_scores[0]:
            rows[metric] = self.add(model, metric, [scores[metric] for scores in seed_scores])
        return rows

    def text(self, paragraph: str) -> None:
        """Add a paragraph of Markdown to the report."""
        self.blocks.append(paragraph)

    def table(self, header: Sequence[str], lines: Iterable[Line]) -> None:
        """Add a table to the report. A `Row` in a cell shows its median and range."""
        rule = ["---"] * len(header)
        self.text("\n".join(_markdown_line(line) for line in [header, rule, *lines]))

    def figure(self, name: str, caption: str) -> Axes:
        """Add `figures/NAME.png` to the report, and return its one panel to draw on."""
        return self.panels(name, caption, columns=1)[0]

    def panels(self, name: str, caption: str, columns: int, height: float = _USUAL_HEIGHT) -> list[Axes]:
        """As `figure`, with several panels side by side. The height is in inches."""
        return self.grid(name, caption, rows=1, columns=columns, height=height)[0]

    def grid(self, name: str, caption: str, rows: int, columns: int, height: float) -> list[list[Axes]]:
        """As `panels`, with several rows of them."""
        figure = Figure(figsize=(_FIGURE_INCHES, height), dpi=_FIGURE_DPI, layout="constrained")
        self.figures[name] = figure
        self.text(f"![{caption}](figures/{name}.png)")
        return figure.subplots(rows, columns, squeeze=False).tolist()


LegendPlace = Literal["outside upper center", "outside lower left", "outside lower center", "outside lower right"]


def figure_legend(ax: Axes, place: LegendPlace, columns: int = 1, *, small: bool = False, frame: bool = True) -> None:
    """Put one panel's legend in the figure's margin, where it can serve all panels.

    Args:
        ax: The panel whose labels are listed.
        place: Where in the margin, in Matplotlib's words.
        columns: The number of labels side by side.
        small: Use a small font.
        frame: Draw a box around it.
    """
    handles, labels = ax.get_legend_handles_labels()
    font_size = "small" if small else None
    ax.figure.legend(handles, labels, loc=place, ncols=columns, fontsize=font_size, frameon=frame)

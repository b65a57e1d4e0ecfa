"""Run the code in the manual's pages, and write what it prints and plots under it.

    python -m docs.tools.outputs [PAGE ...]

A page's `python` blocks run from top to bottom as one program. What a block prints goes into a `text` block right after
it. A block that calls `plt.show()` is followed by an image link, and the plot is saved where that link points.
"""

import contextlib
import io
import re
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

from docs.tools import pages

_EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```\n"
    r"(?P<output>(?:\n```text\n(?P<shown>.*?)^```\n)?)"
    r"(?:\n!\[[^\]]*\]\((?P<image>[^)]+)\))?",
    re.DOTALL | re.MULTILINE,
)


@dataclass
class Example:
    """A block of code that has run.

    Attributes:
        place: The block in its page, with the output and the image that the page shows for it.
        printed: What it printed just now.
        plot: What it showed with `plt.show()`, if anything.
    """

    place: re.Match[str]
    printed: str
    plot: Figure | None


def pages_with_code() -> list[Path]:
    return [page for page in pages() if _EXAMPLE.search(page.read_text("utf-8"))]


def run_examples(page: Path) -> Iterator[Example]:
    """Run a page's blocks in turn, in the current folder."""
    namespace = {"__name__": "__main__"}
    for place in _EXAMPLE.finditer(page.read_text("utf-8")):
        with contextlib.redirect_stdout(io.StringIO()) as printed, mock.patch.object(plt, "show") as show:
            exec(compile(place["code"], page.name, "exec"), namespace)
        plot = plt.gcf() if show.called else None
        plt.close("all")
        yield Example(place, printed.getvalue(), plot)


def _as_block(printed: str) -> str:
    if not printed.strip():
        return ""
    lines = [line.rstrip() for line in printed.rstrip().splitlines()]
    return "\n".join(["", "```text", *lines, "```", ""])


def write_outputs(page: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        examples = list(run_examples(page))
    text = page.read_text("utf-8")
    for example in reversed(examples):  # from the end, so that the earlier places do not move
        start, end = example.place.span("output")
        text = text[:start] + _as_block(example.printed) + text[end:]
        if example.plot is None:
            continue
        if example.place["image"] is None:
            raise ValueError(f"{page.name} needs an image link after this code:\n{example.place['code']}")
        example.plot.savefig(page.parent / example.place["image"], dpi=100, bbox_inches="tight")
    page.write_text(text, "utf-8")


if __name__ == "__main__":
    plt.switch_backend("Agg")
    for page in [Path(name).resolve() for name in sys.argv[1:]] or pages_with_code():
        write_outputs(page)
        print(f"Wrote {page.name}.")

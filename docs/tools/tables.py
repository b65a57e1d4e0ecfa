"""Write the manual's tables from what the experiments and the benchmarks have left in a folder of results.

    python -m docs.tools.tables [FOLDER]

A comment before a table names the experiments or benchmarks that it comes from, and its header picks the columns:

    <!-- table: architectures -->            all rows of the tables there that have these columns
    <!-- rows: bench/star bench/chain -->    only the rows that the page already has, known by their first cells

A table whose source has not been run is left as it is. The experiments' figures that the manual shows are copied too.
"""

import json
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from docs.tools import ROOT, pages

_TABLE = r"(?:^\|.*\|\n)+"
MARKED_TABLE = re.compile(rf"^<!-- (?P<kind>table|rows): (?P<sources>.+) -->\n\n(?P<table>{_TABLE})", re.MULTILINE)

Cells = list[str]


def _parsed(table: str) -> tuple[Cells, list[Cells]]:
    """The header and the rows of a Markdown table."""
    lines = [[cell.strip() for cell in line[1:-1].split("|")] for line in table.splitlines()]
    header, _rule, *rows = lines
    return header, rows


def _formatted(header: Cells, rows: list[Cells]) -> str:
    rule = ["---"] * len(header)
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [header, rule, *rows])


def _output_of(source: str, results: Path) -> str | None:
    """The Markdown that an experiment or a benchmark wrote, or `None` if it has not been run."""
    if source.startswith("bench/"):
        file = results / "benchmarks" / f"{source.removeprefix('bench/')}.md"
        return file.read_text("utf-8") if file.exists() else None
    file = results / "experiments" / f"{source}.json"
    if not file.exists():
        return None
    experiment = json.loads(file.read_bytes())
    if experiment["settings"]["quick"]:
        raise ValueError(f"{file} is from a quick run, which is only a check. Run the experiment in full.")
    return experiment["text"] + "\n"


def _places_of(wanted: Cells, header: Cells) -> list[int] | None:
    """Where the wanted columns stand in a header, in order, or `None` if it lacks one. Names may repeat."""
    places: list[int] = []
    start = 0
    for name in wanted:
        if name not in header[start:]:
            return None
        places.append(header.index(name, start))
        start = places[-1] + 1
    return places


def _rows_with_columns(wanted: Cells, output: str) -> Iterator[Cells]:
    for table in re.findall(_TABLE, output, re.MULTILINE):
        header, rows = _parsed(table)
        places = _places_of(wanted, header)
        if places is not None:
            yield from ([row[place] for place in places] for row in rows)


def _fresh_table(marked: re.Match[str], results: Path) -> str:
    outputs = [_output_of(source, results) for source in marked["sources"].split()]
    if None in outputs:
        return marked["table"]
    header, shown = _parsed(marked["table"])
    rows = [row for output in outputs for row in _rows_with_columns(header, output)]
    if not rows:
        raise ValueError(f"{marked['sources']} has no table with the columns {header}.")
    if marked["kind"] == "table":
        return _formatted(header, rows)
    first_with_name = {row[0]: row for row in reversed(rows)}
    if missing := [row[0] for row in shown if row[0] not in first_with_name]:
        raise ValueError(f"{marked['sources']} has no rows named {missing}.")
    return _formatted(header, [first_with_name[row[0]] for row in shown])


def with_fresh_tables(text: str, results: Path) -> str:
    def replacement(marked: re.Match[str]) -> str:
        comment = text[marked.start() : marked.start("table")]
        return comment + _fresh_table(marked, results)

    return MARKED_TABLE.sub(replacement, text)


def copy_figures(results: Path) -> None:
    for figure in results.glob("figures/*.png"):
        shown = ROOT / "docs" / "figures" / figure.name
        if shown.exists():
            shutil.copyfile(figure, shown)


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "results")
    if not folder.is_dir():
        print(f"There is no folder {folder}, so the tables stay as they are.")
    for page in pages():
        page.write_text(with_fresh_tables(page.read_text("utf-8"), folder), "utf-8")
    copy_figures(folder)

"""The text of `report.md` and `results.json`, which cover all the experiments in a folder."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import TypedDict

_PREFACE = """# Results

Every value was computed by `pl-negsym reproduce`. A cell such as 0.98 (0.97 to 0.99) is the median over the seeds,
and their range. `results.json` has each seed's value."""
_QUICK_NOTE = "*A quick run: brief training, not for comparison with the paper.*"
_SKIPPED_HEADING = "## Skipped on this backend"
_SKIPPED_SECTION = re.compile(rf"{_SKIPPED_HEADING}\n\n```json\n.*?\n```\n\n", re.DOTALL)


class Settings(TypedDict):
    """How an experiment was run: the fields of its `Context`, torch's threads, and the packages' versions."""

    quick: bool
    n_seeds: int | None
    backend: str | None
    data: str | None
    threads: int
    versions: dict[str, str]


class Record(TypedDict):
    """A finished experiment as plain data: its heading, its Markdown, its entries of `results.json`, its settings."""

    title: str
    text: str
    rows: list[dict[str, object]]
    settings: Settings


def to_json(value: object) -> str:
    """JSON in the one layout that all our files have."""
    return json.dumps(value, indent=1)


def _json_block(value_as_json: str) -> str:
    """A fenced block. As JSON, a folder's or a backend's name stays on one line, and so cannot close the fence."""
    return f"```json\n{value_as_json}\n```"


def results_json(records: Mapping[str, Record]) -> str:
    """The rows of all these experiments, as one JSON list."""
    rows = []
    for record in records.values():
        rows.extend(record["rows"])
    return to_json(rows)


def _settings_paragraphs(records: Mapping[str, Record]) -> list[str]:
    """Each distinct set of settings once, with the experiments that had it."""
    names_by_settings = defaultdict(list)
    for name, record in records.items():
        names_by_settings[to_json(record["settings"])].append(name)
    return [f"For {', '.join(names)}:\n\n{_json_block(settings)}" for settings, names in names_by_settings.items()]


def report_markdown(records: Mapping[str, Record], skipped: dict[str, str]) -> str:
    """A section for each of these experiments, then the reason for each one that was `skipped`, then the settings."""
    paragraphs = [_PREFACE]
    for name, record in records.items():
        paragraphs.append(f"## {record['title']} (`{name}`)")
        if record["settings"]["quick"]:
            paragraphs.append(_QUICK_NOTE)
        paragraphs.append(record["text"])
    if skipped:
        paragraphs.append(_SKIPPED_HEADING)
        paragraphs.append(_json_block(to_json(skipped)))
    paragraphs.append("## Versions and settings")
    paragraphs.extend(_settings_paragraphs(records))
    return "\n\n".join(paragraphs) + "\n"


def without_skipped(report: str) -> str:
    """A report less its section on skipped experiments, which is the only part that the records do not determine."""
    return _SKIPPED_SECTION.sub("", report)

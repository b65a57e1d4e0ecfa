"""The folder that `reproduce` fills: `report.md`, `results.json`, `figures/` and a file for each experiment.

The first two follow from the experiments' files. One that does not is the user's own, and is never overwritten.
"""

import dataclasses
import io
import itertools
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from pl_negsym.experiments import EXPERIMENTS
from pl_negsym.experiments.runner.result import Result
from pl_negsym.files import require_writable, write_atomically

_PREFACE = """# Results

Every value was computed by `pl-negsym reproduce`. A cell such as 0.98 (0.97 to 0.99) is the median over the seeds,
and their range. `results.json` has each seed's value."""
_SKIPPED_HEADING = "## Skipped on this backend"
_SKIPPED_SECTION = re.compile(rf"{_SKIPPED_HEADING}\n\n```json\n.*?\n```\n\n", re.DOTALL)
_CHOSEN_SETTINGS = ("n_seeds", "backend", "data")


def _json(value: Any) -> str:
    return json.dumps(value, indent=1)


def _not_ours(file: Path) -> FileExistsError:
    return FileExistsError(
        f"{file} is not as `reproduce` left it, and would be overwritten. Move it, or name another folder with --out."
    )


class ResultsFolder:
    """The experiments that a folder holds. Raises if writing to it would fail, or lose a file of the user's."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser()
        self._parts: dict[str, dict[str, Any]] = {}
        for name in EXPERIMENTS:
            if self._file(name).exists():
                self._parts[name] = self._read_part(self._file(name))
        for name, text in self._summaries({}).items():
            file = self.path / name
            require_writable(file)
            if file.exists() and _SKIPPED_SECTION.sub("", file.read_text("utf-8", "replace")) != text:
                raise _not_ours(file)
        require_writable(self.path / "experiments" / "any.json")
        require_writable(self.path / "figures" / "any.png")

    @classmethod
    def for_run(cls, path: Path, names: Sequence[str], settings: dict[str, Any]) -> Self:
        """Where a run goes. Only a full run with the same settings replaces a full run."""
        folder = cls(path)
        earlier = {name: folder._parts[name]["settings"] for name in names if name in folder._parts}
        full = {name: own for name, own in earlier.items() if not own["quick"]}
        if full and settings["quick"]:
            return cls.for_run(path / "quick", names, settings)
        for name, own in full.items():
            if changed := [key for key in _CHOSEN_SETTINGS if own[key] != settings[key]]:
                raise FileExistsError(
                    f"{path} holds a full run of {name} with other settings ({', '.join(changed)}), which would be "
                    "lost. Name another folder with --out."
                )
        return folder

    def _file(self, name: str) -> Path:
        return self.path / "experiments" / f"{name}.json"

    @staticmethod
    def _read_part(file: Path) -> dict[str, Any]:
        try:
            part = json.loads(file.read_bytes())
        except ValueError as error:
            raise _not_ours(file) from error
        if not isinstance(part, dict) or part.keys() != {"title", "text", "rows", "settings"}:
            raise _not_ours(file)
        return part

    def _figure_link(self, label: str) -> str:
        """`figures/LABEL.png`, numbered if the user has a file of that name."""
        candidates = (f"figures/{label}{f'-{number}' * (number > 1)}.png" for number in itertools.count(1))
        texts = "".join(part["text"] for part in self._parts.values())
        return next(link for link in candidates if f"({link})" in texts or not (self.path / link).exists())

    def add(self, name: str, result: Result, settings: dict[str, Any]) -> None:
        """Write a finished experiment."""
        text = "\n\n".join(result.blocks)
        for label, figure in result.figures.items():
            link, image = self._figure_link(label), io.BytesIO()
            figure.savefig(image, format="png", dpi=figure.dpi)
            write_atomically(self.path / link, image.getvalue())
            text = text.replace(f"(figures/{label}.png)", f"({link})")
        rows = [{"experiment": name, **dataclasses.asdict(row)} for row in result.rows]
        part = {"title": result.title, "text": text, "rows": rows, "settings": settings}
        write_atomically(self._file(name), _json(part).encode())
        self._parts[name] = part

    def _summaries(self, skipped: dict[str, str]) -> dict[str, str]:
        """The text of each file that covers all the experiments."""
        parts = {name: self._parts[name] for name in EXPERIMENTS if name in self._parts}
        sections = [_PREFACE]
        alike: dict[str, list[str]] = {}
        for name, part in parts.items():
            note = "*A quick run: brief training, not for comparison with the paper.*\n\n" * part["settings"]["quick"]
            sections.append(f"## {part['title']} (`{name}`)\n\n{note}{part['text']}")
            alike.setdefault(_json(part["settings"]), []).append(name)
        # As JSON, a folder's or a backend's name stays on one line inside the fence.
        if skipped:
            sections.append(f"{_SKIPPED_HEADING}\n\n```json\n{_json(skipped)}\n```")
        sections.append("## Versions and settings")
        sections += [f"For {', '.join(names)}:\n\n```json\n{settings}\n```" for settings, names in alike.items()]
        rows = [row for part in parts.values() for row in part["rows"]]
        return {"results.json": _json(rows), "report.md": "\n\n".join(sections) + "\n"}

    def write_report(self, skipped: dict[str, str]) -> None:
        """Write the report of all that the folder holds, with the reason for each experiment that was `skipped`."""
        for name, text in self._summaries(skipped).items():
            write_atomically(self.path / name, text.encode())

"""The folder that `reproduce` fills.

    experiments/NAME.json    The `Record` of each finished experiment
    figures/*.png            Their figures
    report.md, results.json  All the records together

The last two follow from the records. If one does not, then the user wrote or changed it, and it is never overwritten.
"""

import dataclasses
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Final, Self

from matplotlib.figure import Figure

from pl_negsym.experiments import EXPERIMENTS
from pl_negsym.experiments.runner.report import (
    Record,
    Settings,
    report_markdown,
    results_json,
    to_json,
    without_skipped,
)
from pl_negsym.experiments.runner.result import Result
from pl_negsym.files import require_writable, write_atomically

# The settings that make two full runs different experiments. Threads and versions do not.
_USER_SETTINGS: Final = ("n_seeds", "backend", "data")


def _users_file_error(file: Path) -> FileExistsError:
    return FileExistsError(
        f"{file} is not as `reproduce` left it, and would be overwritten. Move it, or name another folder with --out."
    )


def _read_record(file: Path) -> Record:
    try:
        content = json.loads(file.read_bytes())
    except ValueError as error:
        raise _users_file_error(file) from error
    is_record = isinstance(content, dict) and content.keys() == Record.__required_keys__
    if not is_record:
        raise _users_file_error(file)
    return content


class ResultsFolder:
    """A folder of results, to which experiments can be added one at a time.

    Args:
        path: The folder. It need not exist yet.

    Raises:
        OSError: Writing to it would fail, or would lose a file of the user's.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser()
        self._records: dict[str, Record] = {}
        for name in EXPERIMENTS:
            file = self._record_file(name)
            if file.exists():
                self._records[name] = _read_record(file)
        self._require_safe_to_write()

    @classmethod
    def for_run(cls, path: Path, names: Sequence[str], settings: Settings) -> Self:
        """Choose where a run of the named experiments goes, so that it loses no earlier full run.

        Only a full run with the same settings replaces a full run. A quick one goes to the subfolder `quick`, and
        a full one with other settings is refused.
        """
        folder = cls(path)
        for name in names:
            record = folder._records.get(name)
            if record is None or record["settings"]["quick"]:
                continue
            if settings["quick"]:
                return cls.for_run(path / "quick", names, settings)
            changed = [key for key in _USER_SETTINGS if record["settings"][key] != settings[key]]
            if changed:
                raise FileExistsError(
                    f"{path} holds a full run of {name} with other settings ({', '.join(changed)}), which would be "
                    "lost. Name another folder with --out."
                )
        return folder

    def add(self, name: str, result: Result, settings: Settings) -> None:
        """Write the figures and the record of a finished experiment."""
        text = "\n\n".join(result.blocks)
        for figure_name, figure in result.figures.items():
            link = self._write_figure(figure_name, figure)
            text = text.replace(f"(figures/{figure_name}.png)", f"({link})")
        rows = [{"experiment": name, **dataclasses.asdict(row)} for row in result.rows]
        record = Record(title=result.title, text=text, rows=rows, settings=settings)
        write_atomically(self._record_file(name), to_json(record).encode())
        self._records[name] = record

    def write_report(self, skipped: dict[str, str]) -> None:
        """Write the report of all that the folder holds, with the reason for each experiment that was `skipped`."""
        for file, text in self._report_files(skipped).items():
            write_atomically(file, text.encode())

    def _record_file(self, name: str) -> Path:
        return self.path / "experiments" / f"{name}.json"

    def _report_files(self, skipped: dict[str, str]) -> dict[Path, str]:
        """The text of each file that covers all the experiments."""
        in_order = {name: self._records[name] for name in EXPERIMENTS if name in self._records}
        return {
            self.path / "results.json": results_json(in_order),
            self.path / "report.md": report_markdown(in_order, skipped),
        }

    def _require_safe_to_write(self) -> None:
        for file, expected in self._report_files(skipped={}).items():
            require_writable(file)
            if not file.exists():
                continue
            found = file.read_text(encoding="utf-8", errors="replace")
            if without_skipped(found) != expected:
                raise _users_file_error(file)
        require_writable(self.path / "experiments" / "any.json")
        require_writable(self.path / "figures" / "any.png")

    def _is_users_figure(self, link: str) -> bool:
        """Whether a file lies there that no experiment's text shows."""
        is_ours = any(f"({link})" in record["text"] for record in self._records.values())
        return not is_ours and (self.path / link).exists()

    def _write_figure(self, name: str, figure: Figure) -> str:
        """Write `figures/NAME.png`, numbered if the user has a file of that name. Returns the link to it."""
        link = f"figures/{name}.png"
        number = 1
        while self._is_users_figure(link):
            number += 1
            link = f"figures/{name}-{number}.png"
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=figure.dpi)
        write_atomically(self.path / link, image.getvalue())
        return link

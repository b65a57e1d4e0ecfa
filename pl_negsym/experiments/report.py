"""Running experiments, and writing `report.md`, `results.json` and the figures."""

import dataclasses
import io
import json
import platform
import time
from collections.abc import Sequence
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

import torch
from pennylane.exceptions import DeviceError
from tqdm.auto import tqdm

from pl_negsym.engines.limits import SizeError
from pl_negsym.experiments import EXPERIMENTS
from pl_negsym.experiments.result import Context, Result
from pl_negsym.files import write_atomically
from pl_negsym.plugin.backend import Backend

_PACKAGES = ["pl_negsym", "torch", "pennylane", "pennylane-lightning", "numpy", "scikit-learn"]
_PREFACE = """# Results

Every value was computed by `pl-negsym reproduce`. A cell such as 0.98 (0.97 to 0.99) is the median over the seeds,
and their range. `results.json` has each seed's value."""


def _write_json(path: Path, value: Any) -> None:
    write_atomically(path, json.dumps(value, indent=1).encode())


def _run_one(name: str, context: Context) -> Result:
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return import_module(f"pl_negsym.experiments.{EXPERIMENTS[name]}").run(context)


def _keep(name: str, result: Result, settings: dict[str, Any], out: Path) -> None:
    """Write a finished experiment, then the report of all that this folder holds."""
    for label, figure in result.figures.items():
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=figure.dpi)
        write_atomically(out / "figures" / f"{label}.png", image.getvalue())
    rows = [{"experiment": name, **dataclasses.asdict(row)} for row in result.rows]
    part = {"title": result.title, "text": "\n\n".join(result.blocks), "rows": rows, "settings": settings}
    _write_json(out / "experiments" / f"{name}.json", part)


def _assemble(out: Path, skipped: dict[str, str]) -> None:
    files = {name: out / "experiments" / f"{name}.json" for name in EXPERIMENTS}
    parts = {name: json.loads(file.read_bytes()) for name, file in files.items() if file.exists()}
    sections = [_PREFACE]
    for name, part in parts.items():
        note = "*A quick run: brief training, not for comparison with the paper.*\n\n" * part["settings"]["quick"]
        sections.append(f"## {part['title']} (`{name}`)\n\n{note}{part['text']}")
    # As JSON, a folder's or a backend's name stays on one line inside the fence.
    if skipped:
        sections.append(f"## Skipped on this backend\n\n```json\n{json.dumps(skipped, indent=1)}\n```")
    alike: dict[str, list[str]] = {}
    for name, part in parts.items():
        alike.setdefault(json.dumps(part["settings"], indent=1), []).append(name)
    sections.append("## Versions and settings")
    sections += [f"For {', '.join(names)}:\n\n```json\n{settings}\n```" for settings, names in alike.items()]
    _write_json(out / "results.json", [row for part in parts.values() for row in part["rows"]])
    write_atomically(out / "report.md", ("\n\n".join(sections) + "\n").encode())


def reproduce(names: Sequence[str], context: Context, out: Path) -> None:
    """Compute the named experiments afresh. Each is written as it ends, beside those that `out` already has."""
    Backend(context.backend, range(1), None, "best", None)  # a wrong name is an error, not a reason to skip
    settings = {
        **{name: getattr(context, name) for name in ("quick", "n_seeds", "backend", "data")},
        "threads": torch.get_num_threads(),
        "versions": {"python": platform.python_version(), **{name: metadata.version(name) for name in _PACKAGES}},
    }
    skipped: dict[str, str] = {}
    _assemble(out, skipped)
    for index, name in enumerate(names):
        start = time.perf_counter()
        try:
            with tqdm(desc=f"[{index + 1}/{len(names)}] {name}", unit=" runs", leave=False, disable=None) as bar:
                result = _run_one(name, dataclasses.replace(context, tick=bar.update))
            _keep(name, result, settings, out)
            print(f"{name} ({time.perf_counter() - start:.0f} s): {result.summary}", flush=True)
        except (SizeError, DeviceError) as reason:
            if context.backend is None:
                raise
            skipped[name] = str(reason)
            print(f"{name}: skipped. {reason}", flush=True)
        except KeyboardInterrupt:
            rest = " ".join(f"--only {later}" for later in names[index:])
            print(f"\nThe finished experiments are in {out}. For the rest, run again with: {rest}")
            raise
        finally:
            _assemble(out, skipped)
    print(f"Wrote {out / 'report.md'}, results.json and figures/.")

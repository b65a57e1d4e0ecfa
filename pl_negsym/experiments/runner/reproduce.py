"""Running experiments one after another, into a folder of results."""

import dataclasses
import platform
import time
from collections.abc import Sequence
from importlib import import_module, metadata
from pathlib import Path

import torch
from pennylane.exceptions import DeviceError
from tqdm.auto import tqdm

from pl_negsym.engines.limits import SizeError
from pl_negsym.experiments import EXPERIMENTS
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.folder import ResultsFolder
from pl_negsym.experiments.runner.result import Result
from pl_negsym.plugin.backend import Backend

_PACKAGES = ["pl_negsym", "torch", "pennylane", "pennylane-lightning", "numpy", "scikit-learn"]


def _run_one(name: str, context: Context) -> Result:
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return import_module(f"pl_negsym.experiments.{EXPERIMENTS[name]}").run(context)


def reproduce(names: Sequence[str], context: Context, out: Path) -> None:
    """Compute the named experiments afresh. Each is written as it ends, beside those that `out` already has."""
    Backend(context.backend, range(1))  # a wrong name is an error, not a reason to skip
    settings = {
        **{name: getattr(context, name) for name in ("quick", "n_seeds", "backend", "data")},
        "threads": torch.get_num_threads(),
        "versions": {"python": platform.python_version(), **{name: metadata.version(name) for name in _PACKAGES}},
    }
    folder = ResultsFolder.for_run(out, names, settings)
    skipped: dict[str, str] = {}
    for index, name in enumerate(names):
        start = time.perf_counter()
        try:
            with tqdm(desc=f"[{index + 1}/{len(names)}] {name}", unit=" runs", leave=False, disable=None) as bar:
                result = _run_one(name, dataclasses.replace(context, tick=bar.update))
            folder.add(name, result, settings)
            print(f"{name} ({time.perf_counter() - start:.0f} s): {result.summary}", flush=True)
        except (SizeError, DeviceError, ImportError) as reason:
            if context.backend is None and not isinstance(reason, ImportError):
                raise
            skipped[name] = str(reason)
            print(f"{name}: skipped. {reason}", flush=True)
        except KeyboardInterrupt:
            rest = " ".join(f"--only {later}" for later in names[index:])
            print(f"\nThe finished experiments are in {folder.path}. For the rest, run again with: {rest}")
            raise
        finally:
            folder.write_report(skipped)
    print(f"Wrote {folder.path / 'report.md'}, results.json and figures/.")

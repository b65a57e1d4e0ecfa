"""Running experiments one after another, into a folder of results."""

import dataclasses
import platform
import time
from collections.abc import Sequence
from importlib import import_module, metadata
from pathlib import Path

import torch
from pennylane.exceptions import DeviceError
from tqdm import tqdm

from pl_negsym.engines.limits import SizeError
from pl_negsym.experiments import EXPERIMENTS
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.folder import ResultsFolder
from pl_negsym.experiments.runner.report import Settings
from pl_negsym.experiments.runner.result import Result
from pl_negsym.plugin.backend import Backend

_REPORTED_PACKAGES = ["pl_negsym", "torch", "pennylane", "pennylane-lightning", "numpy", "scikit-learn"]


def _settings(context: Context) -> Settings:
    versions = {"python": platform.python_version()}
    for package in _REPORTED_PACKAGES:
        versions[package] = metadata.version(package)
    return Settings(
        quick=context.quick,
        n_seeds=context.n_seeds,
        backend=context.backend,
        data=context.data,
        threads=torch.get_num_threads(),
        versions=versions,
    )


def _run_one(name: str, context: Context) -> Result:
    """Run an experiment from a fixed random state, so that its values do not depend on what ran before it."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        experiment = import_module(f"pl_negsym.experiments.{EXPERIMENTS[name]}")
        return experiment.run(context)


def _run_with_progress(name: str, context: Context, label: str) -> Result:
    # With `disable=None`, tqdm draws only on a terminal.
    with tqdm(desc=label, unit=" runs", leave=False, disable=None) as bar:
        return _run_one(name, dataclasses.replace(context, tick=bar.update))


def _is_reason_to_skip(error: Exception, context: Context) -> bool:
    """An optional package may be missing, and the user's backend may be too small. Our own device must hold all."""
    return isinstance(error, ImportError) or context.backend is not None


def reproduce(names: Sequence[str], context: Context, out: Path) -> None:
    """Compute experiments afresh. Each is written as it ends, beside those that the folder already has.

    Args:
        names: Keys of `EXPERIMENTS`, in the order in which to run them.
        context: The settings of the run.
        out: The folder to write.
    """
    Backend(context.backend, range(1))  # raises on a wrong name, which would otherwise skip every experiment
    settings = _settings(context)
    folder = ResultsFolder.for_run(out, names, settings)
    skipped: dict[str, str] = {}
    for index, name in enumerate(names):
        start = time.perf_counter()
        try:
            result = _run_with_progress(name, context, label=f"[{index + 1}/{len(names)}] {name}")
            folder.add(name, result, settings)
            print(f"{name} ({time.perf_counter() - start:.0f} s): {result.summary}", flush=True)
        except (SizeError, DeviceError, ImportError) as error:
            if not _is_reason_to_skip(error, context):
                raise
            skipped[name] = str(error)
            print(f"{name}: skipped. {error}", flush=True)
        except KeyboardInterrupt:
            rest = " ".join(f"--only {unfinished}" for unfinished in names[index:])
            print(f"\nThe finished experiments are in {folder.path}. For the rest, run again with: {rest}")
            raise
        finally:
            folder.write_report(skipped)
    print(f"Wrote {folder.path / 'report.md'}, results.json and figures/.")

"""The file that holds a run between two epochs, and the checks that it belongs to the run that opens it.

Settings are compared where they can be read. A user's own model, loss and metrics cannot be read. So the file also
keeps what is needed to repeat the last epoch's first loss and its validation, and those must come out as they did.
"""

import copy
import io
import math
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from pl_negsym.description import adapted_state, describe_layers, differences
from pl_negsym.files import StrPath, require_writable, write_atomically
from pl_negsym.training.batches import count_rows
from pl_negsym.training.processes import Processes
from pl_negsym.training.run import Run

VERSION = 2

_TOLERANCE = 1e-4  # on a repeated score: another processor rounds float32 differently
_REPEATS = 3  # before a score counts as changed, since shots on hardware can agree twice by chance
# Of an optimiser's parameter group. The rate has been scaled by the schedule, and the others only choose a kernel.
_NOT_SETTINGS = ("params", "param_names", "lr", "fused", "foreach", "capturable")


def read_checkpoint(path: StrPath) -> dict[str, Any] | None:
    """The saved state, or `None` where there is no file yet. Reading runs no code."""
    file = Path(path).expanduser()
    if not file.exists():
        return None
    content = io.BytesIO(file.read_bytes())
    try:
        state = torch.load(content, map_location="cpu", weights_only=True)
        version, _ = state["version"], state["settings"]
    except (RuntimeError, ValueError, EOFError, LookupError, TypeError, pickle.UnpicklingError) as error:
        raise ValueError(
            f"{path} is truncated, or is not a checkpoint of `fit`. Name another file to start afresh."
        ) from error
    if version > VERSION:
        raise ValueError(f"{path} is a checkpoint of version {version}, newer than {VERSION}. Upgrade pl_negsym.")
    return state


def _read_in_first(path: StrPath, processes: Processes) -> dict[str, Any] | None:
    """The saved state, as the first process reads it."""
    state = None
    if processes.rank == 0:
        require_writable(path)
        state = read_checkpoint(path)
    return processes.from_first(state)


def began_in_version_1(path: StrPath, processes: Processes) -> bool:
    """Whether the file holds a run from before models brought their own settings. It goes on as it began."""
    state = _read_in_first(path, processes)
    return state is not None and state.get("began_in_version_1", state["version"] == 1)


def _optimizer_settings(state: dict[str, Any]) -> list[dict[str, Any]]:
    return [
        {"weights": len(group["params"])} | {name: repr(group[name]) for name in group if name not in _NOT_SETTINGS}
        for group in state["param_groups"]
    ]


def _settings_in_version_1(layer: dict[str, Any]) -> dict[str, Any]:
    """Those of a layer's settings that had only one value then: no blocks, and channels only after each layer."""
    settings: dict[str, Any] = {"block": None}
    noise = layer.get("noise")
    if isinstance(noise, dict) and any(value for name, value in noise.items() if name not in ("per", "readout")):
        settings["noise"] = noise | {"per": "layer", "calibration": None}
    return settings


def _close(first: float, second: float) -> bool:
    both_nan = math.isnan(first) and math.isnan(second)
    return both_nan or math.isclose(first, second, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE**2)


def _has_changed(saved: float, repeat: Callable[[], float]) -> bool:
    """Whether a score now comes out otherwise. One that differs each time, as on hardware, tells nothing."""
    now = repeat()
    return not _close(saved, now) and all(_close(now, repeat()) for _ in range(_REPEATS - 1))


class Checkpoint:
    """Writes `run` to `path` after each epoch, and resumes it from there."""

    def __init__(self, path: StrPath, run: Run, is_old_run: bool) -> None:
        self.path = path
        self._is_old_run = is_old_run
        self.run = run
        task = run.task
        self._settings: dict[str, Any] = {
            "model": {name: tuple(tensor.shape) for name, tensor in task.model.state_dict().items()},
            "data or batch_size": run.batches.fingerprint(),
            "optimizer or lr": [type(run.stepper.optimizer).__name__, *run.stepper.rates],
            "validation or monitor": [run.monitor, *run.curves],
            "loss or clip": [getattr(task.objective or task.loss, "__name__", None), run.stepper.clip],
            "seed": run.seed,
            "set of frozen weights": [name for name, p in task.model.named_parameters() if not p.requires_grad],
        }
        self._layers = describe_layers(task.model)
        self._loaded_data = run.batches.loaded_fingerprint()
        self._rate_factors: dict[float, float] = {}  # the schedule at each epoch's last step

    def _rate_factor(self, done: float) -> float:
        schedule = self.run.stepper.schedule
        return float(schedule(done)) if schedule else 1.0

    def train_epoch(self, after_step: Callable[[], object]) -> None:
        """Train and validate for an epoch, then write the file."""
        run = self.run
        replay: dict[str, Any] = {"layout": self._layout()}
        replay["weights"] = copy.deepcopy(run.task.model.state_dict())
        replay["random"] = run.random_state()
        losses = run.train_epoch(after_step)
        run.stepper.check_weights(run.history.epochs)
        replay["loss"] = losses.first
        replay["random_at_validation"] = run.random_state()
        done = run.share_done(run.history.epochs, len(run.batches) - 1)
        self._rate_factors[done] = self._rate_factor(done)
        run.finish_epoch(losses.mean)
        if run.task.processes.rank == 0:
            self._write(replay)

    def _layout(self) -> list[Any]:
        """What changes the random numbers of a step, though the run is the same."""
        return [self.run.task.first_weight.device.type, self.run.task.processes.size]

    def _write(self, replay: dict[str, Any]) -> None:
        run = self.run
        state = {
            "version": VERSION,
            "began_in_version_1": self._is_old_run,
            "settings": self._settings,
            "layers": self._layers,
            "loaded_data": self._loaded_data,
            "rate_factors": self._rate_factors,
            "replay": replay,
            "weights": run.task.model.state_dict(),
            "optimizer": run.stepper.optimizer.state_dict(),
            "history": dict(run.history),
            "best_epoch": run.history.best_epoch,
            "best_weights": run.best_weights,
            "random": run.random_state(),
        }
        buffer = io.BytesIO()
        torch.save(state, buffer)
        write_atomically(self.path, buffer.getvalue())

    def resume(self) -> None:
        """Take up the file's run, if there is one. Raises, and changes nothing, if it is another run."""
        run = self.run
        state = _read_in_first(self.path, run.task.processes)
        if state is None:
            return
        if state["version"] == 1:
            state = self._from_version_1(state)
        if changed := self._changed_settings(state) or self._changed_scores(state):
            raise ValueError(
                f"The checkpoint {self.path} comes from a run with {' and '.join(changed)}. "
                "Restore those, or name another file to start afresh."
            )
        run.task.model.load_state_dict(state["weights"])
        run.stepper.optimizer.load_state_dict(state["optimizer"])
        run.history.update(state["history"])
        run.history.best_epoch = state["best_epoch"]
        run.best_weights = state["best_weights"]
        run.set_random_state(state["random"])
        self._rate_factors = state["rate_factors"]

    def _from_version_1(self, state: dict[str, Any]) -> dict[str, Any]:
        """Version 1 drew everything from torch's global generators, and kept less to compare."""
        random = {"cpu": state["random"], "cuda": state["cuda_random"]}
        random = {f"{owner} {kind}": random[kind] for owner in ("global", "stream") for kind in random}
        unknown: dict[str, Any] = {"loaded_data": self._loaded_data, "rate_factors": {}, "replay": None}
        unknown["layers"] = {name: _settings_in_version_1(layer) for name, layer in self._layers.items()}
        for name in ("weights", "best_weights"):
            state[name] = state[name] and adapted_state(self.run.task.model, state[name])
        state["settings"]["model"] = {name: tuple(tensor.shape) for name, tensor in state["weights"].items()}
        if self._loaded_data:  # of a Dataset or DataLoader, it knew only the number of batches
            key = "data or batch_size"
            state["settings"][key][1:] = self._settings[key][1:]
        return state | unknown | {"random": random}

    def _changed_settings(self, state: dict[str, Any]) -> list[str]:
        run = self.run
        changed = [name for name, value in state["settings"].items() if self._settings[name] != value]
        saved_groups = _optimizer_settings(state["optimizer"])
        for saved, present in zip(saved_groups, _optimizer_settings(run.stepper.optimizer.state_dict()), strict=False):
            changed += [f"optimizer setting, {name}" for name in saved if present.get(name, saved[name]) != saved[name]]
        if not all(math.isclose(self._rate_factor(done), factor) for done, factor in state["rate_factors"].items()):
            changed.append("schedule")
        if self._has_other_data(state["loaded_data"]):
            changed.append("Dataset or DataLoader")
        changed = [f"another {name}" for name in changed] + differences(state["layers"], self._layers)
        if not changed and run.stops_sooner(state["history"]):
            changed.append(f"more epochs or patience: it has run for {len(state['history']['loss'])} epochs")
        return changed

    def _has_other_data(self, saved: list[int]) -> bool:
        """A column that differs on every pass, as under NumPy's random augmentations, tells nothing."""
        if saved == self._loaded_data:
            return False
        again = self.run.batches.loaded_fingerprint()
        if len(saved) != len(again):
            return True
        return any(first == second != old for old, first, second in zip(saved, self._loaded_data, again, strict=True))

    def _changed_scores(self, state: dict[str, Any]) -> list[str]:
        run, replay = self.run, state["replay"]
        if replay is None or replay["layout"] != self._layout():
            return []
        task = run.task

        def first_loss() -> float:
            task.model.load_state_dict(replay["weights"])
            run.set_random_state(replay["random"])
            shard = task.processes.shard(next(run.batches.epoch(shuffle=True)))
            return task.processes.average(task.mean_loss(shard).item() if count_rows(shard) else 0.0, shard, [])

        def monitored() -> float:
            task.model.load_state_dict(state["weights"])
            run.set_random_state(replay["random_at_validation"])
            scores = run.validate()
            return sum(scores[name] for name in compared)

        compared = [name for name in run.curves[1:] if name == run.monitor or name.endswith("_loss")]
        weights, random = copy.deepcopy(task.model.state_dict()), run.random_state()
        try:
            if _has_changed(replay["loss"], first_loss):
                return ["another model, loss or objective: the same weights and rows now give another loss"]
            if compared and _has_changed(sum(state["history"][name][-1] for name in compared), monitored):
                return ["another validation set or metric: the same weights now get other scores"]
            return []
        finally:
            task.model.load_state_dict(weights)
            run.set_random_state(random)

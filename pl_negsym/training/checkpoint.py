"""The file that holds a run between two epochs, and the checks that it belongs to the run that opens it.

Settings are compared where they can be read. A user's own model, loss and metrics cannot be read. So the file also
keeps what is needed to repeat the last epoch's first loss and its validation, and those must come out as they did.
"""

import copy
import io
import math
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypedDict

import torch
from torch import Tensor

from pl_negsym.description import adapted_state, describe_layers, differences
from pl_negsym.files import StrPath, require_writable, write_atomically
from pl_negsym.training.batches import count_rows
from pl_negsym.training.processes import Processes
from pl_negsym.training.run import Run

VERSION = 2

_TOLERANCE = 1e-4  # on a repeated score: another processor rounds float32 differently
_REPEATS = 3  # before a score counts as changed, since shots on hardware can agree twice by chance
# The keys of an optimiser's parameter group that are not compared. The rate has been scaled by the schedule, and the
# last three only choose a kernel.
_NOT_SETTINGS = ("params", "param_names", "lr", "fused", "foreach", "capturable")


class Replay(TypedDict):
    """What it takes to repeat the last epoch's first loss and its validation."""

    layout: list[str | int]  # see `Checkpoint._layout`
    weights: dict[str, Tensor]  # at the start of the epoch
    random: dict[str, Tensor]  # the random state then
    loss: float  # of the first batch
    random_at_validation: dict[str, Tensor]


class SavedRun(TypedDict):
    """The content of a checkpoint."""

    version: int
    began_in_version_1: bool
    settings: dict[str, Any]  # under the names by which an error calls them
    layers: dict[str, dict[str, Any]]  # from `describe_layers`
    loaded_data: list[int]  # the checksums of a Dataset or DataLoader
    rate_factors: dict[float, float]  # the schedule at each epoch's last step, by the share of the run done
    replay: Replay | None
    weights: dict[str, Tensor]
    optimizer: dict[str, Any]
    history: dict[str, list[float]]
    best_epoch: int | None
    best_weights: dict[str, Tensor] | None
    random: Mapping[str, Tensor | None]


def read_checkpoint(path: StrPath) -> SavedRun | None:
    """The saved run, or `None` where there is no file yet. Reading runs no code."""
    file = Path(path).expanduser()
    if not file.exists():
        return None
    content = io.BytesIO(file.read_bytes())
    try:
        saved = torch.load(content, map_location="cpu", weights_only=True)
        version = saved["version"]
        _ = saved["settings"]  # another program's file may have a version too
    except (RuntimeError, ValueError, EOFError, LookupError, TypeError, pickle.UnpicklingError) as error:
        raise ValueError(
            f"{path} is truncated, or is not a checkpoint of `fit`. Name another file to start afresh."
        ) from error
    if version > VERSION:
        raise ValueError(f"{path} is a checkpoint of version {version}, newer than {VERSION}. Upgrade pl_negsym.")
    return saved


def _read_in_first_process(path: StrPath, processes: Processes) -> SavedRun | None:
    """The saved run, which the first process reads and sends to the others."""
    saved = None
    if processes.rank == 0:
        require_writable(path)
        saved = read_checkpoint(path)
    return processes.broadcast(saved)


def began_in_version_1(path: StrPath, processes: Processes) -> bool:
    """Whether the file holds a run from before models brought their own settings. It goes on as it began."""
    saved = _read_in_first_process(path, processes)
    if saved is None:
        return False
    return saved.get("began_in_version_1", saved["version"] == 1)


def _shapes(weights: Mapping[str, Tensor]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(tensor.shape) for name, tensor in weights.items()}


def _readable_settings(run: Run) -> dict[str, Any]:
    """The settings that a resumed run must share with the saved one, under the names that an error gives them."""
    task = run.task
    loss_name = getattr(task.objective or task.loss, "__name__", None)
    frozen = [name for name, parameter in task.model.named_parameters() if not parameter.requires_grad]
    return {
        "model": _shapes(task.model.state_dict()),
        "data or batch_size": run.batches.fingerprint(),
        "optimizer or lr": [type(run.stepper.optimizer).__name__, *run.stepper.rates],
        "validation or monitor": [run.monitor, *run.curves],
        "loss or clip": [loss_name, run.stepper.clip],
        "seed": run.seed,
        "set of frozen weights": frozen,
    }


def _group_settings(group: Mapping[str, Any]) -> dict[str, int | str]:
    """What is compared of one of an optimiser's parameter groups."""
    settings: dict[str, int | str] = {"weights": len(group["params"])}
    for name, value in group.items():
        if name not in _NOT_SETTINGS:
            settings[name] = repr(value)
    return settings


def _changed_optimizer_settings(saved_state: Mapping[str, Any], present_state: Mapping[str, Any]) -> list[str]:
    """The names of the settings that two optimisers' `state_dict`s both have, and that differ."""
    changed = []
    for saved_group, present_group in zip(saved_state["param_groups"], present_state["param_groups"], strict=False):
        present = _group_settings(present_group)
        for name, value in _group_settings(saved_group).items():
            if name in present and present[name] != value:
                changed.append(name)
    return changed


def _settings_in_version_1(layer: Mapping[str, object]) -> dict[str, object]:
    """Those of a layer's settings that had only one value then: no blocks, and channels only after each layer."""
    settings: dict[str, object] = {"block": None}
    noise = layer.get("noise")
    if isinstance(noise, dict):
        has_channels = any(value for name, value in noise.items() if name not in ("per", "readout"))
        if has_channels:
            settings["noise"] = noise | {"per": "layer", "calibration": None}
    return settings


def _are_close(first: float, second: float) -> bool:
    both_nan = math.isnan(first) and math.isnan(second)
    return both_nan or math.isclose(first, second, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE**2)


def _has_changed(saved_score: float, repeat: Callable[[], float]) -> bool:
    """Whether a score now comes out otherwise. One that differs each time, as on hardware, tells nothing."""
    score = repeat()
    if _are_close(saved_score, score):
        return False
    return all(_are_close(score, repeat()) for _ in range(_REPEATS - 1))


class Checkpoint:
    """Writes a run to a file after each epoch, and resumes it from there.

    Args:
        path: The file.
        run: The run, before its first epoch.
        is_old_run: What `began_in_version_1` says of the file.
    """

    def __init__(self, path: StrPath, run: Run, is_old_run: bool) -> None:
        self.path = path
        self.run = run
        self._is_old_run = is_old_run
        self._settings = _readable_settings(run)
        self._layers = describe_layers(run.task.model)
        self._loaded_data = run.batches.loaded_fingerprint()
        self._rate_factors: dict[float, float] = {}

    def _rate_factor(self, done: float) -> float:
        schedule = self.run.stepper.schedule
        return float(schedule(done)) if schedule else 1.0

    def _layout(self) -> list[str | int]:
        """The kind of device and the number of processes. They change a step's random numbers, but not the run."""
        return [self.run.task.first_weight.device.type, self.run.task.processes.size]

    # Writing.

    def train_epoch(self, after_step: Callable[[], object]) -> None:
        """Train and validate for an epoch, then write the file."""
        run = self.run
        weights_at_start = copy.deepcopy(run.task.model.state_dict())
        random_at_start = run.random_state()
        losses = run.train_epoch(after_step)
        run.stepper.check_weights(run.history.epochs)
        replay = Replay(
            layout=self._layout(),
            weights=weights_at_start,
            random=random_at_start,
            loss=losses.first,
            random_at_validation=run.random_state(),
        )
        done = run.share_done(run.history.epochs, len(run.batches) - 1)
        self._rate_factors[done] = self._rate_factor(done)
        run.finish_epoch(losses.mean)
        if run.task.processes.rank == 0:
            self._write(replay)

    def _write(self, replay: Replay) -> None:
        run = self.run
        saved = SavedRun(
            version=VERSION,
            began_in_version_1=self._is_old_run,
            settings=self._settings,
            layers=self._layers,
            loaded_data=self._loaded_data,
            rate_factors=self._rate_factors,
            replay=replay,
            weights=run.task.model.state_dict(),
            optimizer=run.stepper.optimizer.state_dict(),
            history=dict(run.history),
            best_epoch=run.history.best_epoch,
            best_weights=run.best_weights,
            random=run.random_state(),
        )
        buffer = io.BytesIO()
        torch.save(saved, buffer)
        write_atomically(self.path, buffer.getvalue())

    # Resuming.

    def resume(self) -> None:
        """Take up the file's run, if there is one. Raises, and changes nothing, if it is another run."""
        run = self.run
        saved = _read_in_first_process(self.path, run.task.processes)
        if saved is None:
            return
        if saved["version"] == 1:
            saved = self._from_version_1(saved)
        changes = self._changed_settings(saved) or self._changed_scores(saved)
        if changes:
            raise ValueError(
                f"The checkpoint {self.path} comes from a run with {' and '.join(changes)}. "
                "Restore those, or name another file to start afresh."
            )
        run.task.model.load_state_dict(saved["weights"])
        run.stepper.optimizer.load_state_dict(saved["optimizer"])
        run.history.update(saved["history"])
        run.history.best_epoch = saved["best_epoch"]
        run.best_weights = saved["best_weights"]
        run.set_random_state(saved["random"])
        self._rate_factors = saved["rate_factors"]

    def _from_version_1(self, old: Mapping[str, Any]) -> SavedRun:
        """A file of version 1 in today's form. What it did not record is taken to be as in this run."""
        model = self.run.task.model
        weights = adapted_state(model, old["weights"])
        best_weights = old["best_weights"]
        if best_weights:
            best_weights = adapted_state(model, best_weights)

        settings = old["settings"]
        settings["model"] = _shapes(weights)
        if self._loaded_data:  # of a Dataset or DataLoader, it knew only the first entry: the number of batches
            settings["data or batch_size"][1:] = self._settings["data or batch_size"][1:]

        random = {}
        for owner in ("global", "stream"):  # it drew everything from torch's global generators
            random[f"{owner} cpu"] = old["random"]
            random[f"{owner} cuda"] = old["cuda_random"]

        return SavedRun(
            version=1,
            began_in_version_1=True,
            settings=settings,
            layers={name: _settings_in_version_1(layer) for name, layer in self._layers.items()},
            loaded_data=self._loaded_data,
            rate_factors={},
            replay=None,
            weights=weights,
            optimizer=old["optimizer"],
            history=old["history"],
            best_epoch=old["best_epoch"],
            best_weights=best_weights,
            random=random,
        )

    def _changed_settings(self, saved: SavedRun) -> list[str]:
        """How the saved run's settings differ from this one's, as phrases that follow "a run with"."""
        run = self.run
        names = [name for name, value in saved["settings"].items() if self._settings[name] != value]
        for name in _changed_optimizer_settings(saved["optimizer"], run.stepper.optimizer.state_dict()):
            names.append(f"optimizer setting, {name}")
        if self._has_other_schedule(saved["rate_factors"]):
            names.append("schedule")
        if self._has_other_data(saved["loaded_data"]):
            names.append("Dataset or DataLoader")

        changes = [f"another {name}" for name in names]
        changes += differences(saved["layers"], self._layers)
        if not changes and run.stops_sooner(saved["history"]):
            saved_epochs = len(saved["history"]["loss"])
            changes.append(f"more epochs or patience: it has run for {saved_epochs} epochs")
        return changes

    def _has_other_schedule(self, saved_factors: Mapping[float, float]) -> bool:
        return not all(math.isclose(self._rate_factor(done), factor) for done, factor in saved_factors.items())

    def _has_other_data(self, saved_checksums: list[int]) -> bool:
        """Whether a column has changed. One that differs on every pass, as with random augmentation, tells nothing."""
        if saved_checksums == self._loaded_data:
            return False
        second_pass = self.run.batches.loaded_fingerprint()
        if len(saved_checksums) != len(second_pass):
            return True
        for saved, first, second in zip(saved_checksums, self._loaded_data, second_pass, strict=True):
            is_repeatable = first == second
            if is_repeatable and first != saved:
                return True
        return False

    def _changed_scores(self, saved: SavedRun) -> list[str]:
        """Repeat the saved run's last epoch in part, and say what comes out otherwise. The run stays as it is."""
        replay = saved["replay"]
        if replay is None or replay["layout"] != self._layout():
            return []
        model = self.run.task.model
        weights = copy.deepcopy(model.state_dict())
        random_state = self.run.random_state()
        try:
            if self._first_loss_has_changed(replay):
                return ["another model, loss or objective: the same weights and rows now give another loss"]
            if self._validation_has_changed(saved, replay):
                return ["another validation set or metric: the same weights now get other scores"]
            return []
        finally:
            model.load_state_dict(weights)
            self.run.set_random_state(random_state)

    def _first_loss_has_changed(self, replay: Replay) -> bool:
        run = self.run
        task = run.task

        def first_loss() -> float:
            task.model.load_state_dict(replay["weights"])
            run.set_random_state(replay["random"])
            batch = next(run.batches.epoch(shuffle=True))
            shard = task.processes.shard(batch)
            loss = 0.0
            if count_rows(shard):
                loss = task.mean_loss(shard).item()
            return task.processes.average(loss, shard, parameters=[])

        return _has_changed(replay["loss"], first_loss)

    def _validation_has_changed(self, saved: SavedRun, replay: Replay) -> bool:
        """Compares the sum of the validation losses and the monitored score."""
        run = self.run
        compared = [name for name in run.validation_curves if name == run.monitor or name.endswith("_loss")]
        if not compared:
            return False

        def summed_scores() -> float:
            run.task.model.load_state_dict(saved["weights"])
            run.set_random_state(replay["random_at_validation"])
            scores = run.validate()
            return sum(scores[name] for name in compared)

        saved_sum = sum(saved["history"][name][-1] for name in compared)
        return _has_changed(saved_sum, summed_scores)

"""The state of a run between two epochs, and its file."""

import io
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pl_negsym.files import StrPath, write_atomically
from pl_negsym.training.history import History

VERSION = 1


@dataclass
class Run:
    """Everything that the next epoch depends on, besides the data and torch's random state."""

    model: nn.Module
    optimizer: torch.optim.Optimizer
    history: History = field(default_factory=History)
    best_weights: dict[str, Tensor] | None = None

    def write(self, path: StrPath, settings: dict[str, Any]) -> None:
        buffer = io.BytesIO()
        state = {
            "version": VERSION,
            "settings": settings,
            "weights": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "history": dict(self.history),
            "best_epoch": self.history.best_epoch,
            "best_weights": self.best_weights,
            "random": torch.get_rng_state(),
            "cuda_random": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
        }
        torch.save(state, buffer)
        write_atomically(path, buffer.getvalue())

    def resume(self, state: dict[str, Any], path: StrPath, settings: dict[str, Any]) -> None:
        changed = [name for name, value in settings.items() if state["settings"].get(name) != value]
        if changed:
            raise ValueError(
                f"The checkpoint {path} comes from a run with another {' and '.join(changed)}. "
                "Restore those, or name another file to start afresh."
            )
        self.model.load_state_dict(state["weights"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.history.update(state["history"])
        self.history.best_epoch, self.best_weights = state["best_epoch"], state["best_weights"]
        torch.set_rng_state(state["random"])
        if state["cuda_random"] is not None and torch.cuda.is_initialized():
            torch.cuda.set_rng_state(state["cuda_random"])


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

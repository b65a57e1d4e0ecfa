"""Exact quantum neural networks and Born machines on binary data, for PennyLane and torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pl_negsym.bayes import MetaLearner
    from pl_negsym.engines.noise import Noise
    from pl_negsym.estimators import QNNClassifier, QNNRegressor
    from pl_negsym.nn.born import BornMachine
    from pl_negsym.nn.qnn import QNN
    from pl_negsym.nn.quantum import QuantumModule
    from pl_negsym.plugin.explain import explain
    from pl_negsym.saving import load, save
    from pl_negsym.symmetry import audit
    from pl_negsym.training import fit

__all__ = [
    "QNN",
    "BornMachine",
    "MetaLearner",
    "Noise",
    "QNNClassifier",
    "QNNRegressor",
    "QuantumModule",
    "audit",
    "explain",
    "fit",
    "load",
    "save",
]

# Names are imported on first use, so that `pl-negsym --help` does not wait for torch.
_HOMES = {
    "QNN": "nn.qnn",
    "BornMachine": "nn.born",
    "MetaLearner": "bayes",
    "Noise": "engines.noise",
    "QNNClassifier": "estimators",
    "QNNRegressor": "estimators",
    "QuantumModule": "nn.quantum",
    "audit": "symmetry",
    "explain": "plugin.explain",
    "fit": "training",
    "load": "saving",
    "save": "saving",
}
_SUBPACKAGES = ("bayes", "data", "distributions", "estimators", "hardware", "symmetry", "training")


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

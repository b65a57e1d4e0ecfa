"""The job behind `pl-negsym train`."""

from collections.abc import Sequence
from typing import Any

import torch

from pl_negsym.data import Split, load_mnist
from pl_negsym.experiments.negational_symmetry.common import protocols
from pl_negsym.nn.qnn import QNN

_EPOCHS = 60


class Job:
    """One circuit for two classes, or a symmetric `QNNClassifier` that predicts the digits for more."""

    def __init__(
        self,
        digits: Sequence[int],
        size: int,
        layers: str | None,
        epochs: int | None,
        fashion: bool,
        backend: str | None,
        seed: int,
        data: str | None,
    ) -> None:
        self.digits, self.epochs, self.seed = torch.tensor(digits), epochs, seed
        self.model: Any
        if len(digits) <= 2:
            torch.manual_seed(seed)
            self.model = QNN(size**2, 1, layers or "XX-ZZ-XX-ZZ", backend=backend)
        else:
            from pl_negsym.estimators import QNNClassifier  # scikit-learn takes a second to import

            options: dict[str, Any] = {"epochs": epochs, "backend": backend, "random_state": seed, "verbose": True}
            self.model = QNNClassifier(layers=layers or "ZZ", symmetric=True, **options)
        self.data = load_mnist(digits, size, fashion=fashion, root=data)

    def train(self) -> None:
        if isinstance(self.model, QNN):
            protocols.train_soundly(self.model, self.data.train, self.epochs or _EPOCHS, self.seed, progress=True)
        else:
            self.model.fit(self.data.train.x, self.digits[self.data.train.y].numpy())

    def accuracy(self, split: Split) -> float:
        if isinstance(self.model, QNN):
            return protocols.accuracy(self.model, split)
        return self.model.score(split.x, self.digits[split.y].numpy())

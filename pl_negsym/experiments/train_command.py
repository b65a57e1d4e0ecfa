"""The work behind `pl-negsym train`: choosing a model for some of MNIST's digits, training it and scoring it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from pl_negsym.data import Split
from pl_negsym.experiments.negational_symmetry.common.negation_scores import accuracy
from pl_negsym.experiments.negational_symmetry.common.protocols import train_soundly
from pl_negsym.nn.qnn import QNN

# The command's help names these layers too.
_TWO_CLASS_LAYERS = "XX-ZZ-XX-ZZ"
_MANY_CLASS_LAYERS = "ZZ"
_TWO_CLASS_EPOCHS = 60


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """What the user chose on the command line. `None` leaves a choice to the trainer.

    Attributes:
        digits: The classes to tell apart.
        size: The side of an image, in pixels.
        layers: XX and ZZ layers, joined by hyphens.
        epochs: Passes over the data.
        backend: The name of a PennyLane device.
        seed: Seeds the weights and the order of the images.
    """

    digits: Sequence[int]
    size: int
    layers: str | None
    epochs: int | None
    backend: str | None
    seed: int


class TwoClassTrainer:
    """Trains one circuit, whose sign tells two classes apart, by the sound protocol of the experiments."""

    def __init__(self, options: TrainingOptions) -> None:
        self._options = options
        layers = options.layers or _TWO_CLASS_LAYERS
        torch.manual_seed(options.seed)
        self.model = QNN(options.size**2, 1, layers, backend=options.backend)

    def train(self, split: Split) -> None:
        """Fit the model to images labelled +1 and -1."""
        epochs = self._options.epochs or _TWO_CLASS_EPOCHS
        train_soundly(self.model, split, epochs, self._options.seed, progress=True)

    def accuracy(self, split: Split) -> float:
        """The share of these images that the model gets right."""
        return accuracy(self.model, split)


class ManyClassTrainer:
    """Trains a `QNNClassifier` that keeps the symmetry: many circuits under a classical linear head."""

    def __init__(self, options: TrainingOptions) -> None:
        from pl_negsym.estimators import QNNClassifier  # scikit-learn takes a second to import

        self._digits = torch.tensor(options.digits)
        self.model = QNNClassifier(
            layers=options.layers or _MANY_CLASS_LAYERS,
            symmetric=True,
            epochs=options.epochs,
            backend=options.backend,
            random_state=options.seed,
            verbose=True,
        )

    def train(self, split: Split) -> None:
        """Fit the model to images labelled 0, 1, ... It learns to predict the digits for which those labels stand."""
        self.model.fit(split.x, self._digits[split.y].numpy())

    def accuracy(self, split: Split) -> float:
        """The share of these images that the model gets right."""
        return self.model.score(split.x, self._digits[split.y].numpy())


def make_trainer(options: TrainingOptions) -> TwoClassTrainer | ManyClassTrainer:
    """Build the untrained model that suits the number of digits."""
    if len(options.digits) <= 2:
        return TwoClassTrainer(options)
    return ManyClassTrainer(options)

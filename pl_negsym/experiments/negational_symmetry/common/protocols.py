"""The two ways in which the first paper's models are trained.

The *authors' protocol* repeats what they did, so that our numbers can stand beside theirs. It flatters every model,
since test labels decide both which images count and which epoch is kept. The *sound protocol* is ours, and uses the
test set for nothing but the final score.
"""

import functools
import math
from typing import NamedTuple, Unpack

import torch
from torch import Tensor, nn

from pl_negsym.data import Digits, Split
from pl_negsym.experiments.negational_symmetry.common.datasets import FULL_PIXELS, PAPER_PIXELS, mnist
from pl_negsym.experiments.negational_symmetry.common.models import QNNOptions, build
from pl_negsym.experiments.runner.context import Context
from pl_negsym.nn.qnn import QNN
from pl_negsym.randomness import current_generator
from pl_negsym.training import History, Logistic, fit

# What the report says of each protocol.
AUTHORS_DESCRIPTION = (
    "**The authors' protocol**: their 3649 training images, batches of 32, Adam at 1e-3, and the best of 10 epochs "
    "on their 890 test images. A QNN has their uniform initial angles and the hinge loss; the rate applies to angles "
    "in units of pi, and is 2e-3 for Q3 and Q5. A classical model has the logistic loss."
)
SOUND_DESCRIPTION = (
    "**The sound protocol**: no training image is filtered out, a tenth of them is held out to choose the epoch, "
    "and the test images are scored once. Batches of 128, AdamW with a cosine schedule, and the logistic loss, "
    "on a scaled output for a QNN. At 28x28 a random quarter of the pixels is blanked in each training step."
)

# The settings of the authors' released code. Their paper gives a rate of 1e-4.
_AUTHORS_EPOCHS = 10
_AUTHORS_RATE = 1e-3
_AUTHORS_RATE_FOR_TWO_ZZ_LAYERS = 2e-3  # Q3 and Q5
_AUTHORS_ADAM_EPSILON = 1e-7  # Keras's default, where torch's is 1e-8

# Our settings, chosen on held-out training images of 3 and 6, at 4x4 and at 28x28.
_HELD_OUT_SHARE = 0.1
_SOUND_BATCH = 128
_EPOCHS_AT_PAPER_SIZE = 8
_EPOCHS_ABOVE_PAPER_SIZE = 20
_CLASSICAL_RATE = 0.01
_CLASSICAL_WEIGHT_DECAY = 0.01
_BLANKED_SHARE_AT_FULL_SIZE = 0.25
# A QNN's output lies in [-1, 1], which is too narrow for a logit. Its scale grows from about 10 at 4x4 to 40 at 28x28.
_LEAST_LOGIT_SCALE = 10
_EXTRA_LOGIT_SCALE_AT_FULL_SIZE = 30


class TrainedModel(NamedTuple):
    """A model after training, and its scores after each epoch."""

    model: nn.Module
    history: History


def train_as_authors(model: nn.Module, data: Digits, context: Context, seed: int) -> History:
    """Train a model in place by the authors' protocol, and leave it at its best epoch on the test set.

    Returns:
        The history, whose curves include `test_accuracy` and, for the negated test set, `negated_accuracy`.
    """
    loss = "logistic"
    rate = _AUTHORS_RATE
    epsilon = _AUTHORS_ADAM_EPSILON
    if isinstance(model, QNN):
        loss = "hinge"
        if model.layers.count("ZZ") > 1:
            rate = _AUTHORS_RATE_FOR_TWO_ZZ_LAYERS
        # Their weights are exponents t of Cirq's gates, which start uniform on [0, 2 pi). Our angle is pi t. So the
        # same training takes steps that are pi times as long, on gradients that are pi times as small.
        nn.init.uniform_(model.weights, 0, 2 * math.pi**2)
        rate *= math.pi
        epsilon /= math.pi
    return fit(
        model,
        data.train,
        loss,
        validation={"test": data.test, "negated": data.test.negated()},
        monitor="test_accuracy",
        epochs=context.pick(_AUTHORS_EPOCHS, quick=1),
        lr=rate,
        optimizer=functools.partial(torch.optim.Adam, eps=epsilon, fused=True),
        seed=seed,
        progress=False,
    )


class _BlankPixels(nn.Module):
    """In training, set a random share of the pixels to 0. Unlike dropout's, the result is still bits."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        is_kept = torch.rand(x.shape[-1], generator=current_generator()) >= self.share
        return x & is_kept


def train_soundly(model: nn.Module, train: Split, epochs: int, seed: int, *, progress: bool = False) -> History:
    """Train a model in place by the sound protocol, and leave it at its best epoch on held-out training images.

    Args:
        model: A QNN or a classical baseline.
        train: Images as bits, labelled +1 and -1.
        epochs: Passes over the images.
        seed: Decides the held-out images, the order of the others, and the blanked pixels.
        progress: Show a progress bar.
    """
    # Regularisation helps where there are many pixels. It is 1 at 28x28, and fades to almost nothing at 4x4.
    share_of_full_size = train.x.shape[1] / FULL_PIXELS
    regularisation = share_of_full_size**2
    if isinstance(model, QNN):
        loss = Logistic(_LEAST_LOGIT_SCALE + _EXTRA_LOGIT_SCALE_AT_FULL_SIZE * share_of_full_size)
        rate = model.suggested_lr
        weight_decay = regularisation
    else:
        loss = Logistic()
        rate = _CLASSICAL_RATE
        weight_decay = _CLASSICAL_WEIGHT_DECAY
    blank_pixels = _BlankPixels(_BLANKED_SHARE_AT_FULL_SIZE * regularisation)
    as_bools = Split(train.x.bool(), train.y)
    train, validation = as_bools.hold_out(_HELD_OUT_SHARE, seed)
    return fit(
        nn.Sequential(blank_pixels, model),
        train,
        loss,
        validation=validation,
        epochs=epochs,
        batch_size=_SOUND_BATCH,
        lr=rate,
        optimizer=functools.partial(torch.optim.AdamW, weight_decay=weight_decay, fused=True),
        schedule="cosine",
        seed=seed,
        progress=progress,
    )


def authors_runs(name: str, context: Context, seeds: int) -> list[TrainedModel]:
    """Build the named model for each seed, and train it on the paper's images by the authors' protocol."""
    data = mnist(context.data, filtered=True)
    runs = []
    for seed in context.seeds(seeds):
        model = build(name, context, seed)
        history = train_as_authors(model, data, context, seed)
        runs.append(TrainedModel(model, history))
    return runs


def sound_runs(name: str, context: Context, seeds: int, train: Split, **options: Unpack[QNNOptions]) -> list[nn.Module]:
    """Build the named model for each seed, and train it by the sound protocol.

    Every model of one width gets the same epochs.
    """
    width = train.x.shape[1]
    usual_epochs = _EPOCHS_AT_PAPER_SIZE if width <= PAPER_PIXELS else _EPOCHS_ABOVE_PAPER_SIZE
    models = []
    for seed in context.seeds(seeds):
        model = build(name, context, seed, width, **options)
        train_soundly(model, train, context.pick(usual_epochs, quick=1), seed)
        models.append(model)
    return models

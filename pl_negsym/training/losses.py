"""Losses and metrics, each a function of `(output, target)` that gives a mean over rows.

Binary labels may be -1 and +1, 0 and 1, or booleans: the larger is the class of a positive output.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

Loss = Callable[[Tensor, Tensor], Tensor]
TargetCheck = Callable[[Tensor], None]  # raises for targets that a loss cannot take


def _target_for(output: Tensor, target: Tensor) -> Tensor:
    """`target` in the shape of `output`, since (rows, 1) against (rows,) would broadcast to a square."""
    rows_differ = output.ndim > 0 and target.ndim > 0 and len(output) != len(target)
    if output.numel() != target.numel() or rows_differ:
        raise ValueError(
            f"The model's output has shape {tuple(output.shape)} but the labels have {tuple(target.shape)}. "
            "This loss needs one label for each output; for several classes use loss='cross_entropy'."
        )
    return target.reshape(output.shape)


def _class_indices(logits: Tensor, target: Tensor) -> Tensor:
    """`target` as integer indices (rows, ...) of the classes that lie along the second axis of `logits`."""
    if target.is_floating_point() and target.frac().any():
        fractional = target[target.frac() != 0]
        raise ValueError(
            f"Class labels must be whole numbers, but they include {fractional[0].item():g}. "
            "Give class indices, or a probability for every class; for regression use loss='mse'."
        )
    return _target_for(logits[:, 0], target).long()


def hinge(output: Tensor, target: Tensor) -> Tensor:
    """The hinge loss of a binary classifier: the mean of max(0, 1 - y f), with y = +-1.

    Args:
        output: The model's outputs f.
        target: A label for each output: -1 and +1, 0 and 1, or booleans.
    """
    is_positive = _target_for(output, target) > 0
    margin = torch.where(is_positive, output, -output)
    return (1 - margin).relu().mean()


@dataclass(frozen=True)
class Logistic:
    """The logistic loss of a binary classifier: the mean of log(1 + exp(-scale y f)), with y = +-1.

    Call it as `loss(output, target)`, with a label for each output f: -1 and +1, 0 and 1, or booleans.

    Args:
        scale: The factor that turns an output into a logit. A QNN has |f| <= 1, so give it a scale near 10.
    """

    scale: float = 1.0

    def __call__(self, output: Tensor, target: Tensor) -> Tensor:
        is_positive = _target_for(output, target) > 0
        return functional.binary_cross_entropy_with_logits(output * self.scale, is_positive.to(output.dtype))


def cross_entropy(output: Tensor, target: Tensor) -> Tensor:
    """The mean cross-entropy of a classifier with a logit for each class.

    Args:
        output: Logits (rows, classes).
        target: Class indices (rows,), or probabilities (rows, classes).
    """
    if output.ndim < 2 or output.shape[1] < 2:
        raise ValueError(
            f"Cross-entropy needs a logit for each class, but the model's output has shape {tuple(output.shape)}. "
            "For one logit use loss='logistic'."
        )
    if target.shape == output.shape:
        return functional.cross_entropy(output, target.to(output.dtype))
    return functional.cross_entropy(output, _class_indices(output, target))


def mse(output: Tensor, target: Tensor) -> Tensor:
    """The mean squared error of a regression.

    Args:
        output: The model's outputs.
        target: A value for each output.
    """
    target = _target_for(output, target).to(output.dtype)
    return functional.mse_loss(output, target)


def accuracy(output: Tensor, target: Tensor) -> Tensor:
    """The share of rows that a classifier gets right.

    Args:
        output: One output for each label, whose sign is the class. Or logits (rows, classes), of which the largest is.
        target: Binary labels, or class indices.
    """
    if output.numel() != target.numel():
        return _top_class_accuracy(output, target)
    is_positive = _target_for(output, target) > 0
    return _share_true((output > 0) == is_positive)


def _top_class_accuracy(output: Tensor, target: Tensor) -> Tensor:
    predicted = output.argmax(1)
    if target.shape == output.shape:  # a probability for each class
        return _share_true(predicted == target.to(output.dtype).argmax(1))
    return _share_true(predicted == _class_indices(output, target))


def _share_true(flags: Tensor) -> Tensor:
    return flags.cpu().double().mean()  # on the CPU, since not every accelerator has float64


_NAMED_LOSSES: dict[str, Loss] = {"hinge": hinge, "logistic": Logistic(), "cross_entropy": cross_entropy, "mse": mse}


def find_loss(loss: str | Loss) -> Loss:
    """The loss with this name. A function is returned as it is."""
    if callable(loss):
        return loss
    if loss not in _NAMED_LOSSES:
        raise ValueError(f"loss must be one of {list(_NAMED_LOSSES)} or a function of (output, target), not {loss!r}.")
    return _NAMED_LOSSES[loss]


def _is_binary(loss: Loss | None) -> bool:
    return loss is hinge or isinstance(loss, Logistic)


def usual_metrics(loss: Loss | None) -> dict[str, Loss]:
    """The metrics that come with a loss: accuracy, for those that classify."""
    if loss is cross_entropy:
        return {"accuracy": _top_class_accuracy}
    if _is_binary(loss):
        return {"accuracy": accuracy}
    return {}


def _check_binary_labels(target: Tensor) -> None:
    """Refuse labels such as 3 and 6, which a binary loss would read as one class."""
    labels = target.unique().tolist()
    if not (set(labels) <= {0, 1} or set(labels) <= {-1, 1}):
        raise ValueError(
            f"The hinge and logistic losses need labels -1 and +1, or 0 and 1, but these include {labels[:5]}. "
            "Pass `y == positive_class`, or use loss='cross_entropy'."
        )


def _check_finite(target: Tensor) -> None:
    if not target.isfinite().all():
        raise ValueError("The targets hold NaN or infinity. Fill in or drop those rows.")


def _check_classes(target: Tensor) -> None:
    """Refuse negative labels, of which torch would skip -100 in silence."""
    _check_finite(target)
    if (target < 0).any():
        raise ValueError(f"Classes are numbered from 0, but the labels include {target.min().item():g}.")


def target_check(loss: Loss | None) -> TargetCheck | None:
    """The check for targets that one of our losses would misread. A user's loss has none, as it may take anything."""
    if _is_binary(loss):
        return _check_binary_labels
    if loss is cross_entropy:
        return _check_classes
    if loss is mse:
        return _check_finite
    return None

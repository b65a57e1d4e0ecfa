"""Losses and metrics, each a function of `(output, target)` that gives a mean over rows.

Binary labels may be -1 and +1, 0 and 1, or booleans: the larger is the class of a positive output.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

Loss = Callable[[Tensor, Tensor], Tensor]


def _shaped_like(output: Tensor, target: Tensor) -> Tensor:
    """`target` in `output`'s shape, since (rows, 1) against (rows,) would broadcast to a square."""
    if output.numel() != target.numel() or (output.ndim and target.ndim and len(output) != len(target)):
        raise ValueError(
            f"The model's output has shape {tuple(output.shape)} but the labels have {tuple(target.shape)}. "
            "This loss needs one label for each output; for several classes use loss='cross_entropy'."
        )
    return target.reshape(output.shape)


def hinge(output: Tensor, target: Tensor) -> Tensor:
    """Mean of max(0, 1 - y f), with y = +-1."""
    return (1 - torch.where(_shaped_like(output, target) > 0, output, -output)).relu().mean()


@dataclass(frozen=True)
class Logistic:
    """Mean of log(1 + exp(-scale y f)), with y = +-1. A QNN has |f| <= 1, so give it a `scale` near 10."""

    scale: float = 1.0

    def __call__(self, output: Tensor, target: Tensor) -> Tensor:
        positive = (_shaped_like(output, target) > 0).to(output.dtype)
        return functional.binary_cross_entropy_with_logits(output * self.scale, positive)


def _class_indices(logits: Tensor, target: Tensor) -> Tensor:
    """`target` as the indices (rows, ...) of classes along the second axis of `logits`."""
    if target.is_floating_point() and target.frac().any():
        raise ValueError(
            f"Class labels must be whole numbers, but they include {target[target.frac() != 0][0].item():g}. "
            "Give class indices, or a probability for every class; for regression use loss='mse'."
        )
    return _shaped_like(logits[:, 0], target).long()


def cross_entropy(output: Tensor, target: Tensor) -> Tensor:
    """Cross-entropy of logits (rows, classes) against class indices (rows,), or probabilities (rows, classes)."""
    if output.ndim < 2 or output.shape[1] < 2:
        raise ValueError(
            f"Cross-entropy needs a logit for each class, but the model's output has shape {tuple(output.shape)}. "
            "For one logit use loss='logistic'."
        )
    if target.shape == output.shape:
        return functional.cross_entropy(output, target.to(output.dtype))
    return functional.cross_entropy(output, _class_indices(output, target))


def mse(output: Tensor, target: Tensor) -> Tensor:
    """Mean squared error."""
    return functional.mse_loss(output, _shaped_like(output, target).to(output.dtype))


def accuracy(output: Tensor, target: Tensor) -> Tensor:
    """Share of rows classified right: by sign with one output for each label, else by the largest output."""
    if output.numel() == target.numel():
        return ((output > 0) == (_shaped_like(output, target) > 0)).cpu().double().mean()
    return _top_class_accuracy(output, target)


def _top_class_accuracy(output: Tensor, target: Tensor) -> Tensor:
    classes = target.to(output.dtype).argmax(1) if target.shape == output.shape else _class_indices(output, target)
    return (output.argmax(1) == classes).cpu().double().mean()


_NAMED: dict[str, Loss] = {"hinge": hinge, "logistic": Logistic(), "cross_entropy": cross_entropy, "mse": mse}


def find_loss(loss: str | Loss) -> Loss:
    if callable(loss):
        return loss
    if loss not in _NAMED:
        raise ValueError(f"loss must be one of {list(_NAMED)} or a function of (output, target), not {loss!r}.")
    return _NAMED[loss]


def _is_binary(loss: Loss | None) -> bool:
    return loss is hinge or isinstance(loss, Logistic)


def usual_metrics(loss: Loss | None) -> dict[str, Loss]:
    """Accuracy, for the losses that classify."""
    if loss is cross_entropy:
        return {"accuracy": _top_class_accuracy}
    return {"accuracy": accuracy} if _is_binary(loss) else {}


def _check_binary_labels(target: Tensor) -> None:
    """Refuse labels such as 3 and 6, which a binary loss would read as one class."""
    found = target.unique().tolist()
    if not (set(found) <= {0, 1} or set(found) <= {-1, 1}):
        raise ValueError(
            f"The hinge and logistic losses need labels -1 and +1, or 0 and 1, but these include {found[:5]}. "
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


def target_check(loss: Loss | None) -> Callable[[Tensor], None] | None:
    """What refuses the targets that one of our losses would misread. A user's own may have a use for any."""
    if _is_binary(loss):
        return _check_binary_labels
    if loss is cross_entropy:
        return _check_classes
    return _check_finite if loss is mse else None

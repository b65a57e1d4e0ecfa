"""The classical models that the paper compares with, and an ordinary CNN for full-size images.

Each maps rows (..., in_features) of any real dtype to logits (..., out_features), as `QNN` does.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

_HIDDEN = {"D1": (2,), "D2": (16,), "D3": (16, 2), "D4": (16, 16)}
_CONVOLUTIONS = {"C1": 1, "C2": 2}
NAMES = (*_HIDDEN, *_CONVOLUTIONS, "CNN")


class _Baseline(nn.Module):
    def __init__(self, layers: Sequence[nn.Module], **arguments: Any) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)
        for layer in layers:
            # With torch's own initialisation, both of D1's hidden units often die.
            if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d) and layer.bias is not None:
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)
        self.in_features, self._arguments = arguments["in_features"], arguments

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        return self._arguments

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1:] != (self.in_features,):
            raise ValueError(f"x must have shape (..., {self.in_features}), but it has {tuple(x.shape)}.")
        logits = self.layers(x.to(next(self.parameters())).reshape(-1, self.in_features))
        return logits.reshape(*x.shape[:-1], logits.shape[-1])


class Dense(_Baseline):
    """Fully connected layers with ReLU between them."""

    def __init__(self, in_features: int, hidden: Sequence[int], out_features: int = 1) -> None:
        sizes = itertools.pairwise([in_features, *hidden, out_features])
        layers = [layer for pair in sizes for layer in (nn.Linear(*pair), nn.ReLU())][:-1]
        super().__init__(layers, in_features=in_features, hidden=list(hidden), out_features=out_features)


class ChannelCNN(_Baseline):
    """The authors' CNN: the pixels are the channels of a sequence of length 1, under 16 filters of width 3."""

    def __init__(self, in_features: int, depth: int = 1, out_features: int = 1) -> None:
        sizes = itertools.pairwise([in_features] + [16] * depth)
        hidden = [layer for pair in sizes for layer in (nn.Conv1d(*pair, 3, padding=1), nn.ReLU())]
        layers = [nn.Unflatten(1, (in_features, 1)), *hidden, nn.Flatten(), nn.Linear(16, out_features)]
        super().__init__(layers, in_features=in_features, depth=depth, out_features=out_features)


class ImageCNN(_Baseline):
    """Two 3x3 convolutions of stride 2, with 8 and 16 filters, and a linear layer, for square images."""

    def __init__(self, in_features: int, out_features: int = 1) -> None:
        side = math.isqrt(in_features)
        if side**2 != in_features:
            raise ValueError(f"in_features must be the pixel count of a square image, but it is {in_features}.")
        sizes = itertools.pairwise([1, 8, 16])
        hidden = [layer for pair in sizes for layer in (nn.Conv2d(*pair, 3, stride=2, padding=1), nn.ReLU())]
        head = nn.Linear(16 * math.ceil(side / 4) ** 2, out_features)
        layers = [nn.Unflatten(1, (1, side, side)), *hidden, nn.Flatten(), head]
        super().__init__(layers, in_features=in_features, out_features=out_features)


def baseline(name: str, in_features: int = 16, out_features: int = 1) -> nn.Module:
    """One of the paper's models, `"D1"` to `"D4"`, `"C1"` and `"C2"`, or the 2-D `"CNN"`.

    Examples:
        >>> [sum(p.numel() for p in baseline(name).parameters()) for name in NAMES[:6]]
        [37, 289, 309, 561, 801, 1585]
    """
    if name in _HIDDEN:
        return Dense(in_features, _HIDDEN[name], out_features)
    if name in _CONVOLUTIONS:
        return ChannelCNN(in_features, _CONVOLUTIONS[name], out_features)
    if name == "CNN":
        return ImageCNN(in_features, out_features)
    raise ValueError(f"name must be one of {NAMES}, not {name!r}.")

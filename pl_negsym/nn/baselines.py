"""The classical models that the QNN's paper compares with, and an ordinary CNN for full-size images.

Each maps rows (..., in_features) of any real dtype to logits (..., out_features), as `QNN` does.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

# The paper's models, under its names for them.
_HIDDEN_WIDTHS = {"D1": (2,), "D2": (16,), "D3": (16, 2), "D4": (16, 16)}
_N_CONVOLUTIONS = {"C1": 1, "C2": 2}
_PAPER_FILTERS = 16  # in each convolution of C1 and C2

_IMAGE_FILTERS = (8, 16)  # in the two convolutions of `ImageCNN`

NAMES = (*_HIDDEN_WIDTHS, *_N_CONVOLUTIONS, "CNN")


class _Baseline(nn.Module):
    """A sequence of layers that takes rows as a QNN does, and that `save` can describe.

    Args:
        layers: The layers, from rows (rows, in_features) to logits (rows, out_features).
        in_features: The length of a row.
        **arguments: The other arguments of the subclass's constructor.
    """

    def __init__(self, layers: Sequence[nn.Module], in_features: int, **arguments: object) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)
        self.in_features = in_features
        self._arguments = {"in_features": in_features, **arguments}
        for layer in layers:
            # With torch's own initialisation, both of D1's hidden units often die.
            if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d) and layer.bias is not None:
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor) -> Tensor:
        """The logits (..., out_features).

        Args:
            x: Rows (..., in_features) of any real dtype.
        """
        if x.shape[-1:] != (self.in_features,):
            raise ValueError(f"x must have shape (..., {self.in_features}), but it has {tuple(x.shape)}.")
        first_weight = next(self.parameters())
        rows = x.to(first_weight).reshape(-1, self.in_features)
        logits = self.layers(rows)
        return logits.reshape(*x.shape[:-1], logits.shape[-1])

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        return self._arguments


class Dense(_Baseline):
    """Fully connected layers with ReLU between them, such as the paper's D1 to D4.

    Args:
        in_features: The length of a row.
        hidden: The width of each hidden layer.
        out_features: The number of logits.
    """

    def __init__(self, in_features: int, hidden: Sequence[int], out_features: int = 1) -> None:
        widths = [in_features, *hidden]
        layers: list[nn.Module] = []
        for n_in, n_out in pairwise(widths):
            layers += [nn.Linear(n_in, n_out), nn.ReLU()]
        layers.append(nn.Linear(widths[-1], out_features))
        super().__init__(layers, in_features, hidden=list(hidden), out_features=out_features)


class ChannelCNN(_Baseline):
    """The paper's C1 and C2, as its authors built them.

    The pixels are the channels of a sequence of length 1, and each convolution has 16 filters of width 3.

    Args:
        in_features: The length of a row.
        depth: The number of convolutions.
        out_features: The number of logits.
    """

    def __init__(self, in_features: int, depth: int = 1, out_features: int = 1) -> None:
        channels = [in_features] + [_PAPER_FILTERS] * depth
        layers: list[nn.Module] = [nn.Unflatten(1, (in_features, 1))]
        for n_in, n_out in pairwise(channels):
            layers += [nn.Conv1d(n_in, n_out, kernel_size=3, padding=1), nn.ReLU()]
        layers += [nn.Flatten(), nn.Linear(_PAPER_FILTERS, out_features)]
        super().__init__(layers, in_features, depth=depth, out_features=out_features)


class ImageCNN(_Baseline):
    """A CNN for square images: two 3x3 convolutions of stride 2, with 8 and 16 filters, and a linear layer.

    Args:
        in_features: The number of pixels in an image, which comes flattened into a row.
        out_features: The number of logits.
    """

    def __init__(self, in_features: int, out_features: int = 1) -> None:
        side = math.isqrt(in_features)
        if side**2 != in_features:
            raise ValueError(f"in_features must be the pixel count of a square image, but it is {in_features}.")
        layers: list[nn.Module] = [nn.Unflatten(1, (1, side, side))]
        for n_in, n_out in pairwise([1, *_IMAGE_FILTERS]):
            layers += [nn.Conv2d(n_in, n_out, kernel_size=3, stride=2, padding=1), nn.ReLU()]
            side = math.ceil(side / 2)
        layers += [nn.Flatten(), nn.Linear(_IMAGE_FILTERS[-1] * side**2, out_features)]
        super().__init__(layers, in_features, out_features=out_features)


def baseline(name: str, in_features: int = 16, out_features: int = 1) -> nn.Module:
    """Make a classical model to compare a QNN with. It maps rows (..., in_features) to logits (..., out_features).

    Args:
        name: `"D1"` to `"D4"` for the paper's dense networks, `"C1"` or `"C2"` for its convolutional ones, or `"CNN"`
            for an ordinary CNN on square images.
        in_features: The length of a row. The paper's images have 4 x 4 pixels.
        out_features: The number of logits.

    Examples:
        >>> [sum(p.numel() for p in baseline(name).parameters()) for name in NAMES[:6]]
        [37, 289, 309, 561, 801, 1585]
    """
    if name in _HIDDEN_WIDTHS:
        return Dense(in_features, _HIDDEN_WIDTHS[name], out_features)
    if name in _N_CONVOLUTIONS:
        return ChannelCNN(in_features, _N_CONVOLUTIONS[name], out_features)
    if name == "CNN":
        return ImageCNN(in_features, out_features)
    raise ValueError(f"name must be one of {NAMES}, not {name!r}.")

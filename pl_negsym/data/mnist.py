"""MNIST as bits, for any digits and size."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pl_negsym.data.idx import read_idx
from pl_negsym.data.patterns import Split

EXTRACT = Path(__file__).with_name("mnist_extract.npz")
BUNDLED = {4: tuple(range(10)), 28: (3, 6)}  # the digits that the extract holds at each size
SPLITS = ("train", "test")


class Digits(NamedTuple):
    """A training and a test set. Printing it tells how many patterns are distinct or contradictory."""

    train: Split
    test: Split

    def __str__(self) -> str:
        return f"train: {self.train.patterns()}\ntest:  {self.test.patterns()}"


def pixels(images: Tensor, size: int, *, grey: bool = False) -> Tensor:
    """Images of 0 to 255 as rows in [0, 1]: resized bilinearly without antialiasing, then cut at 128."""
    values = images.float()
    if size != images.shape[-1]:
        values = functional.interpolate(values[:, None], size, mode="bilinear", antialias=False)
    return (values / 255).clamp(0, 1).flatten(1) if grey else (values >= 128).float().flatten(1)


def _from_extract(split: str, size: int) -> Split:
    with np.load(EXTRACT) as extract:
        bits, labels = np.unpackbits(extract[f"{split}_{size}"], axis=1), extract[f"{split}_labels"]
    labels = labels[np.isin(labels, BUNDLED[size])]
    return Split(torch.from_numpy(bits).float(), torch.from_numpy(labels).long())


def load_mnist(
    digits: Sequence[int] = (3, 6),
    size: int = 28,
    *,
    drop_contradictory: bool = False,
    grey: bool = False,
    fashion: bool = False,
    root: str | os.PathLike[str] | None = None,
    download: bool = False,
) -> Digits:
    """MNIST as float32 rows of `size * size` bits.

    All digits at size 4, and 3 and 6 at size 28, come with the package. Anything else is read from `root`
    or, without one, downloaded to `~/.cache/pl_negsym`.

    Args:
        digits: The classes to keep. Of two, the first is labelled +1 and the second -1. Of more, each is
            labelled by its position in `digits`.
        size: The side of an image, from 1 to 28.
        drop_contradictory: In each split on its own, drop the images whose pattern has several labels. With
            `size=4` this is the paper's preprocessing. It uses test labels, and so flatters every model.
        grey: Keep grey values in [0, 1] instead of bits.
        fashion: Read Fashion-MNIST.
        root: A folder with the four IDX files, gzipped or not, or torchvision's root.
        download: Download to `root` if the files are not there.

    Examples:
        >>> print(load_mnist((3, 6), size=4).test.patterns().rows)
        1968
    """
    digits = list(digits)
    if len(set(digits)) != len(digits) or len(digits) < 2 or not set(digits) <= set(range(10)):
        raise ValueError(f"digits must be two or more different numbers from 0 to 9, but they are {digits}.")
    if size not in range(1, 29):
        raise ValueError(f"size must be a whole number from 1 to 28, but it is {size}.")
    wanted = torch.tensor(digits)
    if root is None and not grey and not fashion and set(digits) <= set(BUNDLED.get(size, ())):
        splits = [_from_extract(split, size) for split in SPLITS]
        splits = [split.select(torch.isin(split.y, wanted)) for split in splits]
    else:
        splits = [Split(*pair).select(torch.isin(pair[1], wanted)) for pair in read_idx(root, fashion, download)]
        for name, split in zip(SPLITS, splits, strict=True):
            if missing := sorted(set(digits) - set(split.y.unique().tolist())):
                raise ValueError(f"The {name} set in {root} has no image of the classes {missing}. Choose others.")
        splits = [Split(pixels(images, size, grey=grey), labels) for images, labels in splits]
    label_of = torch.zeros(10, dtype=torch.long)
    label_of[wanted] = torch.tensor([1, -1]) if len(digits) == 2 else torch.arange(len(digits))
    splits = [Split(x, label_of[y]) for x, y in splits]
    return Digits(*(split.without_contradictions() if drop_contradictory else split for split in splits))


def grey_samples() -> Split:
    """The first 16 test images of 3 and 6, as rows of 784 grey values, labelled by their digits."""
    with np.load(EXTRACT) as extract:
        images, labels = torch.from_numpy(extract["grey"]), torch.from_numpy(extract["grey_labels"])
    return Split(pixels(images, 28, grey=True), labels.long())

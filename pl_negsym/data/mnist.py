"""MNIST as bits, for any digits and size."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pl_negsym.data.idx import CLASSES, SIDE, read_idx
from pl_negsym.data.patterns import Split
from pl_negsym.files import StrPath

# The extract is the part of MNIST that comes with the package. `make_extract.py` builds it, and describes its arrays.
EXTRACT = Path(__file__).with_name("mnist_extract.npz")
BUNDLED_DIGITS = {4: tuple(range(CLASSES)), 28: (3, 6)}  # at each size
SPLIT_NAMES = ("train", "test")

_WHITE = 255
_BIT_THRESHOLD = 128  # the paper's: with it, the counts of images come out as published


class Digits(NamedTuple):
    """A training and a test set. Printing it tells how many patterns are distinct or contradictory; see `Patterns`."""

    train: Split
    test: Split

    def __str__(self) -> str:
        return f"train: {self.train.patterns()}\ntest:  {self.test.patterns()}"


def pixels(images: Tensor, size: int, *, grey: bool = False) -> Tensor:
    """Preprocess images as the paper does: resize them bilinearly without antialiasing, and threshold them to bits.

    Args:
        images: (rows, side, side), with values from 0 to 255.
        size: The side after resizing.
        grey: Scale the values to [0, 1] instead of thresholding them.

    Returns:
        float32 rows (rows, size * size).
    """
    values = images.float()
    if size != images.shape[-1]:
        values = functional.interpolate(values[:, None], size, mode="bilinear", antialias=False)
    rows = values.flatten(1)
    if grey:
        return (rows / _WHITE).clamp(0, 1)
    return (rows >= _BIT_THRESHOLD).float()


def only_digits(split: Split, digits: Sequence[int]) -> Split:
    """The rows whose label is one of these digits."""
    return split.select(torch.isin(split.y, torch.tensor(digits)))


def _from_extract(digits: list[int], size: int) -> list[Split]:
    """The training and the test set, labelled by their digits."""
    splits = []
    with np.load(EXTRACT) as extract:
        for name in SPLIT_NAMES:
            bits = np.unpackbits(extract[f"{name}_{size}"], axis=1)
            all_labels = extract[f"{name}_labels"]
            labels = all_labels[np.isin(all_labels, BUNDLED_DIGITS[size])]
            bundled = Split(torch.from_numpy(bits).float(), torch.from_numpy(labels).long())
            splits.append(only_digits(bundled, digits))
    return splits


def _from_files(
    digits: list[int], size: int, *, grey: bool, fashion: bool, root: StrPath | None, download: bool
) -> list[Split]:
    """The training and the test set, labelled by their digits."""
    splits = []
    for name, whole in zip(SPLIT_NAMES, read_idx(root, fashion, download), strict=True):
        images, labels = only_digits(whole, digits)
        missing = sorted(set(digits) - set(labels.unique().tolist()))
        if missing:
            raise ValueError(f"The {name} set in {root} has no image of the classes {missing}. Choose others.")
        splits.append(Split(pixels(images, size, grey=grey), labels))
    return splits


def _relabelled(split: Split, digits: list[int]) -> Split:
    """Label two digits +1 and -1, and more than two 0, 1, ... in their order."""
    label_of_digit = torch.zeros(CLASSES, dtype=torch.long)
    chosen = torch.tensor(digits)
    if len(digits) == 2:
        label_of_digit[chosen] = torch.tensor([1, -1])
    else:
        label_of_digit[chosen] = torch.arange(len(digits))
    return Split(split.x, label_of_digit[split.y])


def load_mnist(
    digits: Sequence[int] = (3, 6),
    size: int = 28,
    *,
    drop_contradictory: bool = False,
    grey: bool = False,
    fashion: bool = False,
    root: StrPath | None = None,
    download: bool = False,
) -> Digits:
    """Load MNIST's training and test set as float32 rows of `size * size` bits.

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
    are_distinct = len(set(digits)) == len(digits)
    are_classes = set(digits) <= set(range(CLASSES))
    if len(digits) < 2 or not are_distinct or not are_classes:
        raise ValueError(f"digits must be two or more different numbers from 0 to 9, but they are {digits}.")
    if size not in range(1, SIDE + 1):
        raise ValueError(f"size must be a whole number from 1 to 28, but it is {size}.")

    is_bundled = not grey and not fashion and set(digits) <= set(BUNDLED_DIGITS.get(size, ()))
    if root is None and is_bundled:
        splits = _from_extract(digits, size)
    else:
        splits = _from_files(digits, size, grey=grey, fashion=fashion, root=root, download=download)
    splits = [_relabelled(split, digits) for split in splits]
    if drop_contradictory:
        splits = [split.without_contradictions() for split in splits]
    return Digits(*splits)


def grey_samples() -> Split:
    """The first 16 test images of 3 and 6, as rows of 784 grey values, labelled by their digits."""
    with np.load(EXTRACT) as extract:
        images = torch.from_numpy(extract["grey"])
        labels = torch.from_numpy(extract["grey_labels"])
    return Split(pixels(images, SIDE, grey=True), labels.long())

"""Rebuild the bundled extract: `python -m pl_negsym.data.make_extract [FOLDER]`.

The extract is derived from MNIST, by Yann LeCun, Corinna Cortes and Christopher Burges; see MNIST_CREDIT.md.
Its arrays are these, where SPLIT is `train` or `test`:

    SPLIT_labels         The labels of the whole split
    SPLIT_4, SPLIT_28    At that size, the images of the digits in `BUNDLED_DIGITS`, with eight pixels in a byte
    grey, grey_labels    The first test images of 3 and 6 as they are, and their labels
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pl_negsym.data.idx import SIDE, read_idx
from pl_negsym.data.mnist import BUNDLED_DIGITS, EXTRACT, SPLIT_NAMES, only_digits, pixels

_GREY_IMAGES = 16


def extract_arrays(root: str | None) -> dict[str, NDArray[np.uint8]]:
    """Make the extract's arrays from MNIST's files in `root`, or without one from a download."""
    train, test = read_idx(root, fashion=False, download=False)
    arrays = {}
    for name, split in zip(SPLIT_NAMES, (train, test), strict=True):
        arrays[f"{name}_labels"] = split.y.byte().numpy()
        for size, digits in BUNDLED_DIGITS.items():
            bits = pixels(only_digits(split, digits).x, size).bool()
            arrays[f"{name}_{size}"] = np.packbits(bits.numpy(), axis=1)
    images, labels = only_digits(test, BUNDLED_DIGITS[SIDE])
    arrays["grey"] = images[:_GREY_IMAGES].numpy()
    arrays["grey_labels"] = labels[:_GREY_IMAGES].byte().numpy()
    return arrays


if __name__ == "__main__":
    folder = sys.argv[1] if len(sys.argv) > 1 else None
    # Any, since mypy would otherwise match the arrays against NumPy's flag `allow_pickle`.
    named_arrays: dict[str, Any] = extract_arrays(folder)
    np.savez_compressed(EXTRACT, **named_arrays)

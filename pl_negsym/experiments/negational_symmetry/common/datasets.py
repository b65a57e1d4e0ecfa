"""The data of the first paper's experiments."""

import functools

import torch

from pl_negsym.data import Digits, Split, load_mnist

# The paper shrinks the images to 4x4, which gives 16 data qubits.
PAPER_SIDE = 4
PAPER_PIXELS = PAPER_SIDE**2
FULL_SIDE = 28
FULL_PIXELS = FULL_SIDE**2


@functools.cache
def mnist(
    folder: str | None, side: int = PAPER_SIDE, digits: tuple[int, int] = (3, 6), *, filtered: bool = False
) -> Digits:
    """Two of MNIST's digits as bits, read once for all experiments. Do not change the tensors in place.

    Args:
        folder: MNIST's files, or `None` for the bundled extract.
        side: The side of an image, in pixels.
        digits: The digit that is labelled +1, and the one that is labelled -1.
        filtered: As the paper does, drop the images whose pattern of bits occurs with both labels. At 4x4 this
            leaves 3649 training images, and 890 of the 1968 test images.
    """
    return load_mnist(digits, side, drop_contradictory=filtered, root=folder)


def negation_task(split: Split) -> Split:
    """Table 5's task: each image, labelled +1, and its negation, labelled -1."""
    ones = torch.ones_like(split.y)
    images = torch.cat([split.x, split.negated().x])
    labels = torch.cat([ones, -ones])
    return Split(images, labels)

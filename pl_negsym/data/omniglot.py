"""Omniglot's handwritten characters as 28x28 bits, by Lake, Salakhutdinov and Tenenbaum; see OMNIGLOT_CREDIT.md."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pl_negsym.data.tasks import Tasks

BUNDLE = Path(__file__).with_name("omniglot.npz")
SIDE = 28


class Characters(NamedTuple):
    """Images (rows, 1, 28, 28) with 1 for ink, and the numbers of each one's character and alphabet."""

    x: Tensor
    y: Tensor
    alphabet: Tensor


def _images(packed: NDArray[np.uint8]) -> Tensor:
    return torch.from_numpy(np.unpackbits(packed, axis=-1)).float().unflatten(-1, (1, SIDE, SIDE))


def omniglot_alphabets() -> list[str]:
    """The names of the eight background alphabets, in the order of their numbers."""
    with np.load(BUNDLE) as bundle:
        return bundle["alphabet_names"].tolist()


def load_omniglot(alphabets: Sequence[str] | None = None) -> Characters:
    """The two small background sets, to train and validate on: 20 drawings of each of 242 characters.

    Args:
        alphabets: Names among `omniglot_alphabets()`. By default all eight.

    Examples:
        >>> load_omniglot(["Greek"]).x.shape
        torch.Size([480, 1, 28, 28])
    """
    known = omniglot_alphabets()
    wanted = known if alphabets is None else [alphabets] if isinstance(alphabets, str) else list(alphabets)
    if not wanted or not set(wanted) <= set(known):
        raise ValueError(f"alphabets must be some of {known}, but they are {wanted}.")
    with np.load(BUNDLE) as bundle:
        kept = np.isin(bundle["alphabets"], [known.index(name) for name in wanted])
        numbers = [torch.from_numpy(bundle[name][kept]).long() for name in ("characters", "alphabets")]
        return Characters(_images(bundle["background"][kept]), *numbers)


def omniglot_runs() -> Tasks:
    """The test set: the authors' 20 runs. Each is 20-way and one-shot, within one unseen alphabet.

    >>> omniglot_runs().x_query.shape
    torch.Size([20, 20, 1, 28, 28])
    """
    with np.load(BUNDLE) as bundle:
        answers = torch.from_numpy(bundle["labels"]).long()
        classes = torch.arange(answers.shape[1]).repeat(len(answers), 1)
        return Tasks(_images(bundle["support"]), classes, _images(bundle["queries"]), answers)

"""Omniglot's handwritten characters as 28x28 bits, by Lake, Salakhutdinov and Tenenbaum; see OMNIGLOT_CREDIT.md."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pl_negsym.data.tasks import Tasks

# `make_omniglot.py` builds this file, and describes its arrays.
BUNDLE = Path(__file__).with_name("omniglot.npz")
SIDE = 28


class Characters(NamedTuple):
    """Drawings of handwritten characters.

    Attributes:
        x: The images (rows, 1, 28, 28), with 1 for ink.
        y: The number (rows,) of each one's character.
        alphabet: The number (rows,) of each one's alphabet, as an index into `omniglot_alphabets()`.
    """

    x: Tensor
    y: Tensor
    alphabet: Tensor


def _unpacked_images(packed: NDArray[np.uint8]) -> Tensor:
    """Images (..., 1, 28, 28) of float32, from bytes that hold eight pixels each."""
    bits = torch.from_numpy(np.unpackbits(packed, axis=-1))
    return bits.float().unflatten(-1, (1, SIDE, SIDE))


def omniglot_alphabets() -> list[str]:
    """The names of the eight background alphabets, in the order of their numbers."""
    with np.load(BUNDLE) as bundle:
        return bundle["alphabet_names"].tolist()


def load_omniglot(alphabets: Sequence[str] | None = None) -> Characters:
    """Load the characters to train and validate on: 20 drawings of each of 242 characters.

    They are the two small *background* sets, which is Omniglot's word for the alphabets that the test leaves out.

    Args:
        alphabets: Names among `omniglot_alphabets()`. By default all eight.

    Examples:
        >>> load_omniglot(["Greek"]).x.shape
        torch.Size([480, 1, 28, 28])
    """
    known = omniglot_alphabets()
    if alphabets is None:
        wanted = known
    elif isinstance(alphabets, str):
        wanted = [alphabets]
    else:
        wanted = list(alphabets)
    if not wanted or not set(wanted) <= set(known):
        raise ValueError(f"alphabets must be some of {known}, but they are {wanted}.")
    wanted_numbers = [known.index(name) for name in wanted]
    with np.load(BUNDLE) as bundle:
        is_wanted = np.isin(bundle["alphabets"], wanted_numbers)
        return Characters(
            x=_unpacked_images(bundle["background"][is_wanted]),
            y=torch.from_numpy(bundle["characters"][is_wanted]).long(),
            alphabet=torch.from_numpy(bundle["alphabets"][is_wanted]).long(),
        )


def omniglot_runs() -> Tasks:
    """Load the test set: the 20 tasks that Omniglot's authors call *runs*.

    Each shows one drawing of each of 20 characters from one unseen alphabet, in the order of their labels. Its queries
    are another drawing of each.

    Examples:
        >>> omniglot_runs().x_query.shape
        torch.Size([20, 20, 1, 28, 28])
    """
    with np.load(BUNDLE) as bundle:
        x_support = _unpacked_images(bundle["support"])
        x_query = _unpacked_images(bundle["queries"])
        y_query = torch.from_numpy(bundle["labels"]).long()
    n_runs, n_characters = y_query.shape
    y_support = torch.arange(n_characters).repeat(n_runs, 1)
    return Tasks(x_support, y_support, x_query, y_query)

"""Rebuild the bundled Omniglot: `python -m pl_negsym.data.make_omniglot FOLDER`.

FOLDER holds `images_background_small1.zip`, `images_background_small2.zip` and `all_runs.zip`, from the Omniglot data
set of Lake, Salakhutdinov and Tenenbaum; see OMNIGLOT_CREDIT.md. In the bundle an image has eight pixels in a byte,
and its arrays are these:

    background               The images to train on
    characters, alphabets    The numbers of each one's character and alphabet
    alphabet_names           The name for each of those numbers
    support, queries         The images (runs, 20, bytes) of the test's runs
    labels                   For each query, the place in its run's support of the same character
"""

import sys
from pathlib import Path, PurePosixPath
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pl_negsym.data.omniglot import BUNDLE, SIDE

# A stroke is about 3 of the 105 pixels wide, and so covers at least this share of the small pixels that it crosses.
_INK_SHARE = 0.25


def _read_image(archive: ZipFile, name: str) -> NDArray[np.uint8]:
    """Shrink an image, and return it as packed bits with 1 for ink."""
    with archive.open(name) as file:
        image = Image.open(file).convert("F").resize((SIDE, SIDE), Image.Resampling.BOX)
    ink_share = 1 - np.asarray(image) / 255
    return np.packbits(ink_share >= _INK_SHARE)


def _background_arrays(folder: Path) -> dict[str, NDArray[np.generic]]:
    # Greek and Latin are in both archives. Keyed by alphabet, character and drawing, each image counts once.
    images = {}
    for number in (1, 2):
        with ZipFile(folder / f"images_background_small{number}.zip") as archive:
            for name in archive.namelist():
                if name.endswith(".png"):
                    _, alphabet, character, drawing = PurePosixPath(name).parts
                    images[alphabet, character, drawing] = _read_image(archive, name)
    keys = sorted(images)
    alphabets = [alphabet for alphabet, _, _ in keys]
    characters = [f"{alphabet}/{character}" for alphabet, character, _ in keys]
    alphabet_names, alphabet_numbers = np.unique(alphabets, return_inverse=True)
    _, character_numbers = np.unique(characters, return_inverse=True)
    return {
        "background": np.stack([images[key] for key in keys]),
        "characters": character_numbers.astype(np.uint8),
        "alphabets": alphabet_numbers.astype(np.uint8),
        "alphabet_names": alphabet_names,
    }


def _run_arrays(folder: Path) -> dict[str, NDArray[np.generic]]:
    support = []
    queries = []
    labels = []
    with ZipFile(folder / "all_runs.zip") as archive:
        names = sorted(archive.namelist())
        # A run has one such file. Each line names a query's image, and the support image of the same character.
        answer_files = [name for name in names if name.endswith("class_labels.txt")]
        for answer_file in answer_files:
            support_folder = f"{PurePosixPath(answer_file).parent}/training/"
            support_names = [name for name in names if name.startswith(support_folder) and name.endswith(".png")]
            pairs = [line.split() for line in archive.read(answer_file).decode().splitlines()]
            support.append([_read_image(archive, name) for name in support_names])
            queries.append([_read_image(archive, query) for query, _ in pairs])
            labels.append([support_names.index(answer) for _, answer in pairs])
    return {"support": np.array(support), "queries": np.array(queries), "labels": np.array(labels, np.uint8)}


def bundle_arrays(folder: str | Path) -> dict[str, NDArray[np.generic]]:
    """Make the bundle's arrays from the three archives in `folder`."""
    return _background_arrays(Path(folder)) | _run_arrays(Path(folder))


if __name__ == "__main__":
    # Any, since mypy would otherwise match the arrays against NumPy's flag `allow_pickle`.
    named_arrays: dict[str, Any] = bundle_arrays(sys.argv[1])
    np.savez_compressed(BUNDLE, **named_arrays)

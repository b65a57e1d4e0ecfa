"""Rebuild the bundled Omniglot: `python -m pl_negsym.data.make_omniglot FOLDER`.

FOLDER holds `images_background_small1.zip`, `images_background_small2.zip` and `all_runs.zip`, from the Omniglot data
set of Lake, Salakhutdinov and Tenenbaum; see OMNIGLOT_CREDIT.md.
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


def _read(archive: ZipFile, name: str) -> NDArray[np.uint8]:
    """An image as packed bits, with 1 for ink."""
    with archive.open(name) as file:
        paper = Image.open(file).convert("F").resize((SIDE, SIDE), Image.Resampling.BOX)
    return np.packbits(1 - np.asarray(paper) / 255 >= _INK_SHARE)


def _background(folder: Path) -> dict[str, Any]:
    # By alphabet, character and drawing, since Greek and Latin are in both sets.
    images: dict[tuple[str, ...], NDArray[np.uint8]] = {}
    for number in (1, 2):
        with ZipFile(folder / f"images_background_small{number}.zip") as archive:
            names = [name for name in archive.namelist() if name.endswith(".png")]
            images |= {PurePosixPath(name).parts[1:]: _read(archive, name) for name in names}
    keys = sorted(images)
    alphabet_names, alphabets = np.unique([key[0] for key in keys], return_inverse=True)
    _, characters = np.unique(["/".join(key[:2]) for key in keys], return_inverse=True)
    return {
        "background": np.stack([images[key] for key in keys]),
        "characters": characters.astype(np.uint8),
        "alphabets": alphabets.astype(np.uint8),
        "alphabet_names": alphabet_names,
    }


def _runs(folder: Path) -> dict[str, Any]:
    support, queries, labels = [], [], []
    with ZipFile(folder / "all_runs.zip") as archive:
        names = sorted(archive.namelist())
        for key in (name for name in names if name.endswith("class_labels.txt")):
            run = PurePosixPath(key).parent
            examples = [name for name in names if name.startswith(f"{run}/training/") and name.endswith(".png")]
            pairs = [line.split() for line in archive.read(key).decode().splitlines()]
            support.append([_read(archive, name) for name in examples])
            queries.append([_read(archive, query) for query, _ in pairs])
            labels.append([examples.index(answer) for _, answer in pairs])
    return {"support": np.array(support), "queries": np.array(queries), "labels": np.array(labels, np.uint8)}


def bundle_arrays(folder: str | Path) -> dict[str, Any]:
    return _background(Path(folder)) | _runs(Path(folder))


if __name__ == "__main__":
    np.savez_compressed(BUNDLE, **bundle_arrays(sys.argv[1]))

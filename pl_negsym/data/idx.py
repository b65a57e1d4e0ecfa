"""The full MNIST and Fashion-MNIST sets, from their IDX files."""

import gzip
import math
import os
import struct
import zlib
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

_FILES = [f"{split}-{part}-ubyte" for split in ("train", "t10k") for part in ("images-idx3", "labels-idx1")]

# The two sets' files have the same names, sizes and headers. Their first labels tell them apart.
_FIRST_LABELS = {
    (5, 0, 4, 1, 9, 2, 1, 3, 1, 4): "MNIST",
    (7, 2, 1, 0, 4, 1, 4, 9, 5, 9): "MNIST",
    (9, 0, 0, 3, 0, 2, 7, 2, 5, 5): "FashionMNIST",
    (9, 2, 1, 1, 6, 1, 4, 6, 5, 7): "FashionMNIST",
}


def _find(root: Path, name: str) -> list[Path] | None:
    """The four files, packed or not, in torchvision's layout or lying in `root` itself."""
    for folder in (root / name / "raw", root / "raw", root):
        spellings = [(file, f"{file}.gz", file.replace("-idx", ".idx")) for file in _FILES]
        found = [[folder / file for file in files if (folder / file).is_file()] for files in spellings]
        if all(found):
            return [paths[0] for paths in found]
    return None


def _read(file: Path, shape: tuple[int, ...]) -> Tensor:
    """The bytes in an IDX file, as rows of this shape."""
    try:
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        header = struct.Struct(f">3sB{1 + len(shape)}I")  # 0, 0 and 8 for bytes; the number of axes; their sizes
        kind, axes, rows, *row_shape = header.unpack_from(content)
    except (EOFError, gzip.BadGzipFile, zlib.error, struct.error) as error:
        raise ValueError(f"{file} is truncated or damaged ({error}). Download it again.") from error
    if kind != b"\0\0\x08" or axes != 1 + len(shape) or tuple(row_shape) != shape:
        wanted = "28x28 images" if shape else "labels"
        raise ValueError(
            f"{file} is not an IDX file of {wanted}. Check that it has its own name, or download it again."
        )
    if len(content) != header.size + rows * math.prod(shape):
        raise ValueError(f"{file} is truncated or damaged: it does not hold its {rows} rows. Download it again.")
    return torch.from_numpy(np.frombuffer(content, np.uint8, offset=header.size).reshape(rows, *shape).copy())


def _read_split(images_file: Path, labels_file: Path, name: str) -> tuple[Tensor, Tensor]:
    images, labels = _read(images_file, (28, 28)), _read(labels_file, ())
    if len(images) != len(labels):
        raise ValueError(
            f"{images_file} holds {len(images)} images, but {labels_file} holds {len(labels)} labels. "
            "Take all four files from one source."
        )
    if (labels > 9).any():
        raise ValueError(f"{labels_file} holds the label {labels.max()}, but {name}'s run from 0 to 9.")
    found = _FIRST_LABELS.get(tuple(labels[:10].tolist()), name)
    if found != name:
        raise ValueError(
            f"{labels_file} belongs to {found}, but {name} was asked for; their files have the same names. "
            "Name another folder, or change fashion= (--fashion)."
        )
    return images, labels.long()


def read_idx(root: str | os.PathLike[str] | None, fashion: bool, download: bool) -> list[tuple[Tensor, Tensor]]:
    """Images (rows, 28, 28) of 0 to 255 and labels, for the training and the test set."""
    name = "FashionMNIST" if fashion else "MNIST"
    folder = Path("~/.cache/pl_negsym" if root is None else root).expanduser()
    files = _find(folder, name)
    if files is None and (download or root is None):
        from torchvision import datasets  # a second that only a download needs

        try:
            getattr(datasets, name)(folder, download=True)
        except RuntimeError as error:
            raise OSError(
                f"These images are not in the bundled extract, and {name} could not be downloaded. "
                "Name a folder that holds its four IDX files (root=, or --data)."
            ) from error
        files = _find(folder, name)
    if files is None:
        raise FileNotFoundError(
            f"{folder} does not hold {', '.join(_FILES)} (packed as .gz or not). "
            "Name the folder that does, or pass download=True."
        )
    return [_read_split(files[0], files[1], name), _read_split(files[2], files[3], name)]

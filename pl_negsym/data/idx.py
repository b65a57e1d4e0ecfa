"""The full MNIST and Fashion-MNIST sets, from the four files in IDX format in which they are published.

An IDX file holds one array of bytes. It opens with the bytes 0, 0 and 8, then the number of axes in one byte, then
the size of each axis in four.
"""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pl_negsym.data.patterns import Split
from pl_negsym.files import StrPath

SIDE = 28
CLASSES = 10

_FILE_NAMES = [
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
]
_MAGIC = b"\0\0\x08"
_DOWNLOAD_FOLDER = "~/.cache/pl_negsym"

# The two sets' files have the same names, sizes and headers. Their first ten labels tell them apart.
_SET_BY_FIRST_LABELS = {
    (5, 0, 4, 1, 9, 2, 1, 3, 1, 4): "MNIST",
    (7, 2, 1, 0, 4, 1, 4, 9, 5, 9): "MNIST",
    (9, 0, 0, 3, 0, 2, 7, 2, 5, 5): "FashionMNIST",
    (9, 2, 1, 1, 6, 1, 4, 6, 5, 7): "FashionMNIST",
}


def _find_file(folder: Path, name: str) -> Path | None:
    """The file under any of its usual spellings, packed or not."""
    for spelling in (name, f"{name}.gz", name.replace("-idx", ".idx")):
        if (folder / spelling).is_file():
            return folder / spelling
    return None


def _find_files(root: Path, set_name: str) -> list[Path] | None:
    """All four files, in torchvision's layout or lying in `root` itself."""
    for folder in (root / set_name / "raw", root / "raw", root):
        candidates = [_find_file(folder, name) for name in _FILE_NAMES]
        files = [file for file in candidates if file is not None]
        if len(files) == len(_FILE_NAMES):
            return files
    return None


def _read_array(file: Path, row_shape: tuple[int, ...]) -> Tensor:
    """The bytes in an IDX file, as (rows, *row_shape)."""
    wanted_axes = 1 + len(row_shape)
    header = struct.Struct(f">3sB{wanted_axes}I")
    try:
        content = file.read_bytes()
        if file.suffix == ".gz":
            content = gzip.decompress(content)
        magic, axes, rows, *found_row_shape = header.unpack_from(content)
    except (EOFError, gzip.BadGzipFile, zlib.error, struct.error) as error:
        raise ValueError(f"{file} is truncated or damaged ({error}). Download it again.") from error
    if magic != _MAGIC or axes != wanted_axes or tuple(found_row_shape) != row_shape:
        wanted = "28x28 images" if row_shape else "labels"
        raise ValueError(
            f"{file} is not an IDX file of {wanted}. Check that it has its own name, or download it again."
        )
    if len(content) != header.size + rows * math.prod(row_shape):
        raise ValueError(f"{file} is truncated or damaged: it does not hold its {rows} rows. Download it again.")
    array = np.frombuffer(content, np.uint8, offset=header.size).reshape(rows, *row_shape)
    return torch.from_numpy(array.copy())  # the buffer is read-only


def _read_split(images_file: Path, labels_file: Path, set_name: str) -> Split:
    """Read images and their labels, and check that the two files belong together and to the named set."""
    images = _read_array(images_file, (SIDE, SIDE))
    labels = _read_array(labels_file, ())
    if len(images) != len(labels):
        raise ValueError(
            f"{images_file} holds {len(images)} images, but {labels_file} holds {len(labels)} labels. "
            "Take all four files from one source."
        )
    if (labels >= CLASSES).any():
        raise ValueError(f"{labels_file} holds the label {labels.max()}, but {set_name}'s run from 0 to 9.")
    first_labels = tuple(labels[:10].tolist())
    found_set = _SET_BY_FIRST_LABELS.get(first_labels)
    if found_set is not None and found_set != set_name:
        raise ValueError(
            f"{labels_file} belongs to {found_set}, but {set_name} was asked for; their files have the same names. "
            "Name another folder, or change fashion= (--fashion)."
        )
    return Split(images, labels.long())


def _download(folder: Path, set_name: str) -> None:
    from torchvision import datasets  # it takes a second to import, and only a download needs it

    try:
        getattr(datasets, set_name)(folder, download=True)
    except RuntimeError as error:
        raise OSError(
            f"These images are not in the bundled extract, and {set_name} could not be downloaded. "
            "Name a folder that holds its four IDX files (root=, or --data)."
        ) from error


def read_idx(root: StrPath | None, fashion: bool, download: bool) -> tuple[Split, Split]:
    """Read the whole training and test set. Their `x` are still images (rows, 28, 28) of bytes from 0 to 255.

    Args:
        root: A folder with the four files, or torchvision's root. `None` is `~/.cache/pl_negsym`.
        fashion: Read Fashion-MNIST.
        download: Download the files to `root` if they are not there. Without a `root` that is always allowed.
    """
    set_name = "FashionMNIST" if fashion else "MNIST"
    folder = Path(_DOWNLOAD_FOLDER if root is None else root).expanduser()
    files = _find_files(folder, set_name)
    may_download = download or root is None
    if files is None and may_download:
        _download(folder, set_name)
        files = _find_files(folder, set_name)
    if files is None:
        raise FileNotFoundError(
            f"{folder} does not hold {', '.join(_FILE_NAMES)} (packed as .gz or not). "
            "Name the folder that does, or pass download=True."
        )
    train_images, train_labels, test_images, test_labels = files
    train = _read_split(train_images, train_labels, set_name)
    test = _read_split(test_images, test_labels, set_name)
    return train, test
